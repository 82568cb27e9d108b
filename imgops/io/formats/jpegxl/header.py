"""The header of a JPEG XL codestream, which imagecodecs does not give. The fields are those of ISO/IEC 18181-1."""

from typing import NamedTuple

from imgops.io.formats.shared.colour import SRGB_CHUNKS, Chunks, code_point_chunks, gamma_chunks

ALPHA, SPOT_COLOUR, BLACK, COLOUR_FILTER = 0, 2, 4, 5
_GREY, _XYB = 1, 2
_CUSTOM = 2
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_WHITES = {1: (0.3127, 0.329), 10: (1 / 3, 1 / 3), 11: (0.314, 0.351)}
_PRIMARIES = {
    1: (0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_CODE_POINTS = {(1, 1): 1, (1, 9): 9, (1, 11): 12, (11, 11): 11}  # by white and primaries
_GAMMAS = {8: 1, 13: None, 17: 2.6}  # of the named curves that PNG's older chunks can state


class Depth(NamedTuple):
    bits: int = 8
    floating: bool = False


class ExtraChannel(NamedTuple):
    kind: int = ALPHA
    depth: Depth = Depth()
    premultiplied: bool = False


class ImageHeader(NamedTuple):
    rows: int
    columns: int
    orientation: int = 1
    animated: bool = False
    depth: Depth = Depth()
    extras: tuple[ExtraChannel, ...] = ()
    xyb: bool = True  # the colours are stored in the space of lossy coding
    grey: bool = False
    colour: Chunks | None = SRGB_CHUNKS  # None for a profile, which only the decoder can unpack


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def take(self, count: int) -> int:
        start, skipped = divmod(self._position, 8)
        self._position += count
        if self._position > 8 * len(self._data):
            raise ValueError("its header is broken off")
        return int.from_bytes(self._data[start : start + count // 8 + 2], "little") >> skipped & (1 << count) - 1

    def flag(self) -> bool:
        return bool(self.take(1))

    def choice(self, *ways: int | tuple[int, int]) -> int:
        """Two bits choose a constant, or a number of bits and what to add to them."""
        way = ways[self.take(2)]
        return way if isinstance(way, int) else self.take(way[0]) + way[1]

    def enum(self) -> int:
        return self.choice(0, 1, (4, 2), (6, 18))


def _size(bits: _Bits) -> tuple[int, int]:
    small = bits.flag()

    def side() -> int:
        return 8 * (bits.take(5) + 1) if small else bits.choice((9, 1), (13, 1), (18, 1), (30, 1))

    rows, ratio = side(), _RATIOS.get(bits.take(3))
    return rows, rows * ratio[0] // ratio[1] if ratio else side()


def _skip_preview_size(bits: _Bits) -> None:
    ways = (16, 32, (5, 1), (9, 33)) if bits.flag() else ((6, 1), (8, 65), (10, 321), (12, 1345))
    bits.choice(*ways)
    if not bits.take(3):
        bits.choice(*ways)


def _skip_timing(bits: _Bits) -> None:
    bits.choice(100, 1000, (10, 1), (30, 1))
    bits.choice(1, 1001, (8, 1), (10, 1))
    bits.choice(0, (3, 0), (16, 0), (32, 0))
    bits.flag()


def _depth(bits: _Bits) -> Depth:
    if not bits.flag():
        return Depth(bits.choice(8, 10, 12, (6, 1)))
    depth = Depth(bits.choice(32, 16, 24, (6, 1)), floating=True)
    bits.take(4)  # how many of them are the exponent's
    return depth


def _extra_channel(bits: _Bits) -> ExtraChannel:
    if bits.flag():
        return ExtraChannel()
    kind, depth = bits.enum(), _depth(bits)
    bits.choice(0, 3, 4, (3, 1))  # its subsampling, which the decoder undoes
    bits.take(8 * bits.choice(0, (4, 0), (5, 16), (10, 48)))  # its name
    if kind == SPOT_COLOUR:
        bits.take(64)
    elif kind == COLOUR_FILTER:
        bits.choice(1, (2, 0), (4, 3), (8, 19))
    return ExtraChannel(kind, depth, kind == ALPHA and bits.flag())


def _coordinates(bits: _Bits, count: int) -> tuple[float, ...]:
    packed = [bits.choice((19, 0), (19, 1 << 19), (20, 1 << 20), (21, 1 << 21)) for _ in range(count)]
    return tuple((-(each + 1) if each % 2 else each) / 2e6 for each in packed)


def _colour(bits: _Bits, space: int) -> Chunks:
    if space == _XYB:
        raise NotImplementedError("its samples are XYB, not RGB")
    white = bits.enum()
    points = _coordinates(bits, 2) if white == _CUSTOM else _WHITES[white]
    primaries = 1 if space == _GREY else bits.enum()
    points += _coordinates(bits, 6) if primaries == _CUSTOM else _PRIMARIES[primaries]
    if bits.flag():
        return gamma_chunks(1e7 / bits.take(24), points)
    curve = bits.enum()
    if (white, primaries) in _CODE_POINTS:
        return code_point_chunks(_CODE_POINTS[white, primaries], curve)
    return gamma_chunks(_GAMMAS[curve], points) if curve in _GAMMAS else ()


def parse(codestream: bytes) -> ImageHeader:
    bits = _Bits(codestream)
    if bits.take(16) != 0x0AFF:
        raise ValueError("it has no pixels")
    header = ImageHeader(*_size(bits))
    if bits.flag():  # all is default
        return header
    if bits.flag():
        orientation = bits.take(3) + 1
        if bits.flag():
            _size(bits)  # at which to show it
        if bits.flag():
            _skip_preview_size(bits)
        if animated := bits.flag():
            _skip_timing(bits)
        header = header._replace(orientation=orientation, animated=animated)
    depth = _depth(bits)
    bits.flag()  # whether 16 bits are enough to decode in
    extras = tuple(_extra_channel(bits) for _ in range(bits.choice(0, 1, (4, 2), (12, 1))))
    header = header._replace(depth=depth, extras=extras, xyb=bits.flag())
    if bits.flag():  # sRGB
        return header
    has_profile, space = bits.flag(), bits.enum()
    return header._replace(grey=space == _GREY, colour=None if has_profile else _colour(bits, space))
