"""Writing PNG: numpy filters each band and ISA-L compresses it, on any thread."""

from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import imagecodecs
import kornia_rs
import numpy as np
from isal import isal_zlib

from imgops.core.arrays import Array, Region
from imgops.io.formats.png.chunks import END, Layout, chunk_parts, image_data, read_outline
from imgops.io.formats.png.filters import NONE, SUB, UP
from imgops.io.formats.png.metadata import metadata_chunks
from imgops.io.formats.shared.deflating import deflate
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest

_ADLER_BASE = 65521
_TRIAL_BYTES = 12 << 10
# Shares of the bytes left. Below the first two ISA-L is as fast; above the last the fixed code is too long.
_DENSE_NOISE, _DENSE_PHOTOGRAPH, _INCOMPRESSIBLE = 0.3, 0.48, 0.85
_FIXED_CODE_SLACK = 1.13


class Piece(NamedTuple):
    deflated: bytes | memoryview
    adler: int
    size: int


def _filter(rows: Array, above: Array, kind: int, pixel_bytes: int, out: Array) -> Array:
    out[:, 0] = kind
    if kind == UP:
        np.subtract(rows, above, out=out[:, 1:])
    elif kind == SUB:
        out[:, 1 : 1 + pixel_bytes] = rows[:, :pixel_bytes]
        np.subtract(rows[:, pixel_bytes:], rows[:, :-pixel_bytes], out=out[:, 1 + pixel_bytes :])
    else:
        out[:, 1:] = rows
    return out


def _trial(rows: Array, pixel_bytes: int) -> tuple[float, int]:
    """The share of the bytes that is left by the best filter, and that filter, judged by a few rows.

    Photographs want Up or Sub; noise, such as a difference, wants none.
    """
    count = max(4, _TRIAL_BYTES // rows.shape[1])
    step = len(rows) // count
    if step < 4:
        return 0, UP
    tried, above = rows[step // 2 :: step], rows[step // 2 - 1 : -1 : step]
    out = np.empty((len(tried), rows.shape[1] + 1), np.uint8)
    return min(
        (len(deflate(_filter(tried, above, kind, pixel_bytes, out).data)) / out.size, kind) for kind in (NONE, SUB, UP)
    )


def _by_fixed_code(picture: Array, share: float, kind: int) -> Piece | None:
    """A whole photograph by kornia-rs, whose one Huffman code takes a fifth less time, if that suits it."""
    least = _DENSE_NOISE if kind == NONE else _DENSE_PHOTOGRAPH
    if not least < share < _INCOMPRESSIBLE or picture.dtype != np.uint8 or picture.shape[-1] == 2:
        return None
    data = kornia_rs.image.Image.from_numpy(picture).encode("png", compress_level=1)
    if len(data) > _FIXED_CODE_SLACK * share * picture.size:
        return None
    stream = b"".join(image_data(data, read_outline(data).spans))
    return Piece(memoryview(stream)[2:-4], int.from_bytes(stream[-4:]), picture.size + len(picture))


def _joined_adler(first: int, second: int, size: int) -> int:
    """The Adler-32 of two pieces in a row, from that of each and the second's size."""
    carried = (first & 0xFFFF) - 1
    low = (carried + (second & 0xFFFF)) % _ADLER_BASE
    return ((first >> 16) + (second >> 16) + size * carried) % _ADLER_BASE << 16 | low


class FastEncoder(Encoder):
    def __init__(self, layout: Layout, start: bytes) -> None:
        self._layout, self._start = layout, start

    def pack(self, region: Region, band: Array) -> Piece:
        layout = self._layout
        stored = np.ascontiguousarray(band, ">u2" if layout.depth == 16 else np.uint8)
        rows = stored.reshape(band.shape[1], -1).view(np.uint8)
        pixel_bytes = layout.pixel_bytes
        share, kind = _trial(rows, pixel_bytes)
        if len(rows) == layout.height and (piece := _by_fixed_code(stored[0], share, kind)):
            return piece
        filtered = np.empty((len(rows), layout.row_bytes + 1), np.uint8)
        # The row above a band belongs to another thread.
        _filter(rows[:1], rows[:0], min(kind, SUB), pixel_bytes, filtered[:1])
        _filter(rows[1:], rows[:-1], kind, pixel_bytes, filtered[1:])
        deflated = deflate(filtered.data, raw=True, last=region[1].stop == layout.height)
        return Piece(deflated, isal_zlib.adler32(filtered.data), filtered.size)

    def write(self, file: BinaryIO, packed: Iterable[Piece]) -> None:
        file.write(self._start)
        adler, left, head = 1, self._layout.height * (self._layout.row_bytes + 1), b"\x78\x01"
        for piece in packed:
            adler, left = _joined_adler(adler, piece.adler, piece.size), left - piece.size
            file.writelines(chunk_parts(b"IDAT", head, piece.deflated, b"" if left else adler.to_bytes(4)))
            head = b""
        file.write(END)


def encoder(target: WriteRequest) -> Encoder:
    _, rows, columns, channels = target.spec.shape
    layout = Layout(columns, rows, 16 if target.spec.dtype == "uint16" else 8, (0, 4, 2, 6)[channels - 1])
    start = layout.start() + metadata_chunks(target.metadata, target.comment)
    if target.options.compression != "small":
        return FastEncoder(layout, start)

    def encode(pages: Array) -> list[bytes | memoryview]:
        room = layout.filtered_bytes * 65 // 64 + 1024  # imagecodecs' own guess leaves out each row's filter
        filters = None, imagecodecs.PNG.FILTER.NONE
        candidates = (imagecodecs.png_encode(pages[0], 7, filter=kind, out=room) for kind in filters)
        return [start, memoryview(min(candidates, key=len))[len(layout.start()) :]]

    return WholeEncoder(target.spec, encode)
