"""How each component of a JPEG 2000 tile is coded, from the COD, COC, QCD and QCC segments (T.800, A.6)."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from imgops.io.formats.jpeg2000.markers import COC, COD, QCC, QCD, Segment

_HAS_PRECINCTS, _REVERSIBLE_WAVELET, _NO_QUANTIZATION = 1, 1, 0
_LARGEST_PRECINCT = 0xFF  # the exponents of its height and width, four bits each


class Coding(NamedTuple):
    """One component's."""

    levels: int  # of the wavelet transform, which has one resolution more
    block_size: tuple[int, int]  # the width and height of a code block
    block_style: int
    precinct_sizes: list[tuple[int, int]]  # the width and height at each resolution
    reversible: bool  # it has the 5/3 wavelet and no quantization, so that it loses nothing unless it is cut short
    bit_planes: list[int]  # how many the coefficients of each subband have, if it is reversible


class Progression(NamedTuple):
    """How a tile's packets follow each other."""

    order: int
    layers: int


def _for_component(
    headers: Sequence[Sequence[Segment]], general: int, specific: int, index: bytes
) -> tuple[int, bytes]:
    """Return the marker and body of the segment that applies to a component, less the component's index.

    An earlier header outranks a later one. Within one, the segment for that component outranks the general one.
    """
    for segments in headers:
        for marker, body in segments:
            if marker == specific and body.startswith(index):
                return marker, body.removeprefix(index)
        for marker, body in segments:
            if marker == general:
                return marker, body
    raise ValueError("its header does not say how it is coded")


def _coding(headers: Sequence[Sequence[Segment]], index: bytes) -> Coding:
    marker, style = _for_component(headers, COD, COC, index)
    parameters = style[5:] if marker == COD else style[1:]  # COD has the progression in between
    levels, block_width, block_height, block_style, wavelet = parameters[:5]
    exponents = parameters[5:] if style[0] & _HAS_PRECINCTS else bytes([_LARGEST_PRECINCT]) * (levels + 1)
    _, quantization = _for_component(headers, QCD, QCC, index)
    guard_bits, quantization_style = divmod(quantization[0], 32)
    return Coding(
        levels,
        block_size=(4 << block_width, 4 << block_height),
        block_style=block_style,
        precinct_sizes=[(1 << (each & 15), 1 << (each >> 4)) for each in exponents],
        reversible=wavelet == _REVERSIBLE_WAVELET and quantization_style == _NO_QUANTIZATION,
        bit_planes=[guard_bits + (each >> 3) - 1 for each in quantization[1:]],
    )


def read_codings(headers: Sequence[Sequence[Segment]], components: int) -> list[Coding]:
    """Return each component's coding. `headers` are the tile's own and then the main one."""
    index_bytes = 1 if components <= 256 else 2
    return [_coding(headers, index.to_bytes(index_bytes)) for index in range(components)]


def read_progression(headers: Sequence[Sequence[Segment]]) -> Progression:
    """Return a tile's progression. `headers` are the tile's own and then the main one."""
    _, body = _for_component(headers, COD, COD, b"")
    return Progression(*struct.unpack_from(">xBH", body))
