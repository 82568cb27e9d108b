"""Parses the header of a JPEG XL codestream (the compressed image), because imagecodecs does not expose it.

The fields are those of ISO/IEC 18181-1. They are packed bit by bit, and most are present only if a flag before them
is set. So even those that are not needed must be read, in order, to reach the later ones.
"""

from typing import NamedTuple

from imgops.io.metadata.colour_space import SRGB_CHUNKS, ColourChunks, chunks_from_code_points, chunks_from_gamma

ALPHA, SPOT_COLOUR, BLACK, COLOUR_FILTER = 0, 2, 4, 5  # kinds of extra channel; BLACK is CMYK's K

_SIGNATURE = 0x0AFF
_GREY, _XYB = 1, 2  # colour spaces
_CUSTOM = 2  # a white point or primaries whose coordinates follow
_SRGB_PRIMARIES = 1
_ASPECT_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}  # width to height
_WHITE_POINTS = {1: (0.3127, 0.329), 10: (1 / 3, 1 / 3), 11: (0.314, 0.351)}  # x and y of D65, E and DCI
_PRIMARIES = {  # x and y of red, green and blue, in sRGB, BT.2100 and P3
    1: (0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
# imgops keeps a colour space as PNG chunks. By white point and primaries, this has their number in PNG's cICP chunk.
_CODE_POINTS = {(1, 1): 1, (1, 9): 9, (1, 11): 12, (11, 11): 11}
# The gamma of each transfer function that PNG's older chunks can declare: linear, sRGB (None: no power law) and DCI.
_GAMMAS = {8: 1, 13: None, 17: 2.6}


class BitDepth(NamedTuple):
    """The size and kind of a channel's samples."""

    bits: int = 8
    is_float: bool = False


class ExtraChannel(NamedTuple):
    """A channel besides the grey or RGB ones."""

    kind: int = ALPHA
    depth: BitDepth = BitDepth()
    is_premultiplied: bool = False  # the channel is alpha, and the stored colours are multiplied by it


class JpegXlHeader(NamedTuple):
    """The fields of a codestream's header that imgops needs. The defaults are the standard's."""

    rows: int
    columns: int
    orientation: int = 1  # as in EXIF
    is_animated: bool = False
    depth: BitDepth = BitDepth()
    extra_channels: tuple[ExtraChannel, ...] = ()
    is_xyb: bool = True  # the colours are stored in XYB, the colour space of lossy coding
    is_grey: bool = False
    # The colour space, as PNG chunks. It is None if the file has an ICC profile instead, which only libjxl can unpack.
    colour_chunks: ColourChunks | None = SRGB_CHUNKS


class _BitReader:
    """Reads fields from bytes, starting at the lowest bit of each."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0  # in bits

    def read(self, count: int) -> int:
        """Read an unsigned integer of `count` bits. Raise ValueError if the data ends before it does."""
        first_byte, skipped_bits = divmod(self._position, 8)
        self._position += count
        if self._position > 8 * len(self._data):
            raise ValueError("its header is broken off")
        window = int.from_bytes(self._data[first_byte : first_byte + count // 8 + 2], "little")
        return (window >> skipped_bits) & ((1 << count) - 1)

    def read_flag(self) -> bool:
        """Read one bit."""
        return bool(self.read(1))

    def read_u32(self, *encodings: int | tuple[int, int]) -> int:
        """Read the standard's U32, an integer of variable length in which two bits select one of four encodings.

        An encoding is either a constant, or a number of further bits to read and an offset to add to them.
        """
        encoding = encodings[self.read(2)]
        if isinstance(encoding, int):
            return encoding
        count, offset = encoding
        return self.read(count) + offset

    def read_enum(self) -> int:
        """Read the value of an enumeration."""
        return self.read_u32(0, 1, (4, 2), (6, 18))


def _read_size(reader: _BitReader) -> tuple[int, int]:
    """Read the rows and columns of an image. The columns may be given by an aspect ratio."""
    is_in_steps_of_8 = reader.read_flag()

    def read_side() -> int:
        return 8 * (reader.read(5) + 1) if is_in_steps_of_8 else reader.read_u32((9, 1), (13, 1), (18, 1), (30, 1))

    rows = read_side()
    if ratio := _ASPECT_RATIOS.get(reader.read(3)):
        width, height = ratio
        return rows, rows * width // height
    return rows, read_side()


def _skip_preview_size(reader: _BitReader) -> None:
    """Read past the size of the preview image."""
    is_in_steps_of_8 = reader.read_flag()
    encodings = (16, 32, (5, 1), (9, 33)) if is_in_steps_of_8 else ((6, 1), (8, 65), (10, 321), (12, 1345))
    reader.read_u32(*encodings)  # the rows
    if not reader.read(3):  # the aspect ratio
        reader.read_u32(*encodings)  # the columns


def _skip_animation_header(reader: _BitReader) -> None:
    """Read past an animation's timing."""
    reader.read_u32(100, 1000, (10, 1), (30, 1))  # the numerator of the ticks a second
    reader.read_u32(1, 1001, (8, 1), (10, 1))  # their denominator
    reader.read_u32(0, (3, 0), (16, 0), (32, 0))  # the number of loops
    reader.read_flag()  # whether the frames have time codes


def _read_bit_depth(reader: _BitReader) -> BitDepth:
    """Read the size and kind of a channel's samples."""
    is_float = reader.read_flag()
    if not is_float:
        return BitDepth(reader.read_u32(8, 10, 12, (6, 1)))
    bits = reader.read_u32(32, 16, 24, (6, 1))
    reader.read(4)  # how many of them are the exponent's
    return BitDepth(bits, is_float=True)


def _read_extra_channel(reader: _BitReader) -> ExtraChannel:
    """Read the description of one extra channel."""
    is_default = reader.read_flag()
    if is_default:
        return ExtraChannel()
    kind = reader.read_enum()
    depth = _read_bit_depth(reader)
    reader.read_u32(0, 3, 4, (3, 1))  # its subsampling, which the decoder undoes
    name_bytes = reader.read_u32(0, (4, 0), (5, 16), (10, 48))
    reader.read(8 * name_bytes)

    if kind == SPOT_COLOUR:
        reader.read(64)  # its colour and solidity, as four 16-bit floats
    elif kind == COLOUR_FILTER:
        reader.read_u32(1, (2, 0), (4, 3), (8, 19))  # which of the sensor's channels it is
    return ExtraChannel(kind, depth, is_premultiplied=kind == ALPHA and reader.read_flag())


def _read_chromaticities(reader: _BitReader, count: int) -> tuple[float, ...]:
    """Read `count` chromaticity coordinates. Each is stored in millionths, with its sign in the lowest bit."""
    packed = [reader.read_u32((19, 0), (19, 1 << 19), (20, 1 << 20), (21, 1 << 21)) for _ in range(count)]
    return tuple((-(value + 1) if value % 2 else value) / 2e6 for value in packed)


def _read_colour_chunks(reader: _BitReader, colour_space: int) -> ColourChunks:
    """Read the white point, primaries and transfer function. Return the PNG chunks that declare them, if any can."""
    if colour_space == _XYB:
        raise NotImplementedError("its samples are XYB, not RGB")
    white_point = reader.read_enum()
    chromaticities = _read_chromaticities(reader, 2) if white_point == _CUSTOM else _WHITE_POINTS[white_point]
    primaries = _SRGB_PRIMARIES if colour_space == _GREY else reader.read_enum()
    chromaticities += _read_chromaticities(reader, 6) if primaries == _CUSTOM else _PRIMARIES[primaries]

    has_gamma = reader.read_flag()
    if has_gamma:
        return chunks_from_gamma(1e7 / reader.read(24), chromaticities)
    transfer_function = reader.read_enum()
    if (white_point, primaries) in _CODE_POINTS:
        return chunks_from_code_points(_CODE_POINTS[white_point, primaries], transfer_function)
    return chunks_from_gamma(_GAMMAS[transfer_function], chromaticities) if transfer_function in _GAMMAS else ()


def _read_display_fields(reader: _BitReader) -> tuple[int, bool]:
    """Read the optional fields on how to show the image. Return its orientation, and whether it is animated."""
    orientation = reader.read(3) + 1
    has_display_size = reader.read_flag()
    if has_display_size:
        _read_size(reader)
    has_preview = reader.read_flag()
    if has_preview:
        _skip_preview_size(reader)
    is_animated = reader.read_flag()
    if is_animated:
        _skip_animation_header(reader)
    return orientation, is_animated


def parse_header(codestream: bytes) -> JpegXlHeader:
    """Parse the header at the start of a codestream. Raise ValueError if it is missing or broken off."""
    reader = _BitReader(codestream)
    if reader.read(16) != _SIGNATURE:
        raise ValueError("it has no pixels")
    header = JpegXlHeader(*_read_size(reader))
    is_all_default = reader.read_flag()
    if is_all_default:
        return header

    has_display_fields = reader.read_flag()
    if has_display_fields:
        orientation, is_animated = _read_display_fields(reader)
        header = header._replace(orientation=orientation, is_animated=is_animated)

    depth = _read_bit_depth(reader)
    reader.read_flag()  # whether buffers of 16 bits are enough for decoding
    extra_channel_count = reader.read_u32(0, 1, (4, 2), (12, 1))
    extra_channels = tuple(_read_extra_channel(reader) for _ in range(extra_channel_count))
    header = header._replace(depth=depth, extra_channels=extra_channels, is_xyb=reader.read_flag())

    is_srgb = reader.read_flag()
    if is_srgb:
        return header
    has_profile = reader.read_flag()
    colour_space = reader.read_enum()
    colour_chunks = None if has_profile else _read_colour_chunks(reader, colour_space)
    return header._replace(is_grey=colour_space == _GREY, colour_chunks=colour_chunks)
