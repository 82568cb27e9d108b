"""Parses and builds the structure of an EXR file, and does its ZIP compression.

A file has one or more parts, each of which is an image. The file starts with each part's header, which is a list of
attributes. Then comes each part's table of offsets, and then the chunks that the offsets point to. A chunk is a tile or
a few rows (scan lines), and is compressed on its own. A tiled part may also hold smaller copies of its image, called
levels. The data window is the rectangle of stored pixels, and the display window the rectangle that is shown.

This is not left to OpenEXR for two reasons. The library prints what it finds wrong, so a file must be checked before
the library sees any of it. It also converts attributes, which must be copied to the output byte for byte.
"""

import struct
from collections.abc import Iterator, Mapping
from itertools import accumulate, product
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from imgops.core.arrays import Array

PIXEL_TYPES = ("uint32", "float16", "float32")  # by their number in the channel list
NO_COMPRESSION, ZIPS, ZIP = 0, 2, 3  # ZIPS is ZIP with a single row in each chunk
# The rows in a chunk, by the number of the compression: none, RLE, ZIPS, ZIP, PIZ, PXR24, B44, B44A, DWAA, DWAB, two of
# HTJ2K, LJ2K and ZSTD.
CHUNK_ROWS = (1, 1, 1, 16, 32, 16, 32, 32, 32, 256, 256, 32, 256, 1)
MAX_NAME_BYTES = 255
OFFSET_BYTES = 8  # of each entry in a table of offsets

_MAGIC = b"v/1\x01"
_VERSION = 2
_TILED, _LONG_NAMES, _DEEP, _MULTIPART = 0x200, 0x400, 0x800, 0x1000  # flags that share a field with the version
_MAX_SHORT_NAME_BYTES = 31
_BOX = struct.Struct("<4i")  # left, top, right and bottom, all inclusive
_CHANNEL = struct.Struct("<iB3xii")  # what follows a channel's name: type, linearity, and sampling across and down
_TILE_DESCRIPTION = struct.Struct("<IIB")  # columns, rows, and a byte of rounding mode × 16 + level mode
_MIPMAP, _RIPMAP = 1, 2  # level modes
_ZIP_BIAS = 128  # ZIP adds this to each difference between neighbouring bytes


class ExrAttribute(NamedTuple):
    """The value of a header's attribute, undecoded."""

    type: bytes  # such as b"float" or b"box2i"
    value: bytes


ExrAttributes = Mapping[bytes, ExrAttribute]  # by name


class ExrChannel(NamedTuple):
    """An entry in a part's list of channels."""

    name: str
    dtype: str
    linear: int = 0  # 1 if perceptually linear, which changes how the lossy compressions B44 and DWA decode
    sampling: tuple[int, int] = (1, 1)  # the channel has a sample for every so many columns and rows


class ExrPart(NamedTuple):
    """The header of one image in a file."""

    attributes: ExrAttributes
    channels: tuple[ExrChannel, ...]  # in stored order, which is by name
    left: int  # with `top`, the position of the data window
    top: int
    columns: int
    rows: int
    tile_size: tuple[int, int] | None  # columns and rows; None if the part is stored in scan lines
    is_deep: bool  # each pixel has any number of samples

    @property
    def name(self) -> str:
        """The part's name, or "" if it has none."""
        return self.attributes[b"name"].value.decode(errors="replace") if b"name" in self.attributes else ""

    @property
    def compression(self) -> int:
        """The number of its compression, such as ZIP."""
        return self.attributes[b"compression"].value[0]

    @property
    def chunk_size(self) -> tuple[int, int]:
        """The columns and rows of a whole chunk."""
        if self.compression >= len(CHUNK_ROWS):
            raise NotImplementedError(f"compression {self.compression} is unknown")
        return self.tile_size or (self.columns, CHUNK_ROWS[self.compression])


class ExrChunk(NamedTuple):
    """A tile or some rows, still compressed."""

    rows: slice  # counted from the data window's corner
    columns: slice
    data: memoryview


class ExrFile:
    """The parts and chunks of a whole file. The constructor raises ValueError if the file is too short for them."""

    def __init__(self, data: bytes) -> None:
        [flags] = struct.unpack_from("<I", data, len(_MAGIC))
        if flags & ~(_TILED | _LONG_NAMES | _DEEP | _MULTIPART) != _VERSION:
            raise NotImplementedError(f"version {flags:#x} is unknown")
        self._data = memoryview(data)
        self._is_multipart = bool(flags & _MULTIPART)
        self.parts, position = _parse_headers(data, flags)

        self._offset_tables = list[Array]()
        self.end = 0  # the offset after the last chunk, not counting deep parts; 0 if all parts are deep
        for part_index, part in enumerate(self.parts):
            offsets = _parse_offset_table(data, position, part)
            self._offset_tables.append(offsets)
            position += offsets.nbytes
            if not part.is_deep:
                _, _, last_chunk_end = self._read_chunk(part_index, int(offsets.max()))
                self.end = max(self.end, last_chunk_end)

    def iter_chunks(self, part_index: int) -> Iterator[ExrChunk]:
        """Yield the chunks of a part's full-size level, from top to bottom."""
        part = self.parts[part_index]
        part_field = [part_index] if self._is_multipart else []
        offsets = self._offset_tables[part_index].tolist()
        for offset, (rows, columns) in zip(offsets, _chunk_areas(part), strict=False):
            coordinates, data, _ = self._read_chunk(part_index, offset)
            if coordinates != part_field + _chunk_coordinates(part, rows, columns):
                raise ValueError("a chunk is not the one that its table says")
            yield ExrChunk(rows, columns, data)

    def _read_chunk(self, part_index: int, offset: int) -> tuple[list[int], memoryview, int]:
        """Return a chunk's coordinates, data and end offset. In a multipart file, the first coordinate is its part."""
        coordinate_count = 4 if self.parts[part_index].tile_size else 1
        if self._is_multipart:
            coordinate_count += 1
        *coordinates, size = struct.unpack_from(f"<{coordinate_count}iI", self._data, offset)
        start = offset + 4 * (coordinate_count + 1)
        if not 0 < size <= len(self._data) - start:
            raise ValueError("a chunk is empty or ends beyond the file")
        return coordinates, self._data[start : start + size], start + size


def _parse_headers(data: bytes, flags: int) -> tuple[list[ExrPart], int]:
    """Return a file's parts, and the offset after their headers."""
    attributes, position = _parse_attributes(data, len(_MAGIC) + 4)
    parts = [_parse_part(attributes, flags)]
    while flags & _MULTIPART:
        attributes, position = _parse_attributes(data, position)
        if not attributes:  # an empty header ends the list
            break
        parts.append(_parse_part(attributes, flags))
    return parts, position


def _parse_name(data: bytes, position: int) -> tuple[bytes, int]:
    """Return the zero-terminated name at this offset, and the offset after it."""
    end = data.find(b"\0", position, position + MAX_NAME_BYTES + 1)
    if end < 0:
        raise ValueError("a name in its header has no end")
    return data[position:end], end + 1


def _parse_attributes(data: bytes, position: int) -> tuple[ExrAttributes, int]:
    """Return the attributes of the header at this offset, and the offset after it."""
    attributes = dict[bytes, ExrAttribute]()
    while True:
        name, position = _parse_name(data, position)
        if not name:
            return attributes, position
        attribute_type, position = _parse_name(data, position)
        value_start = position + 4
        position = value_start + int.from_bytes(data[position:value_start], "little")
        attributes[name] = ExrAttribute(attribute_type, data[value_start:position])


def _parse_channels(channel_list: bytes) -> Iterator[ExrChannel]:
    """Yield the channels in the value of a `channels` attribute."""
    name, position = _parse_name(channel_list, 0)
    while name:
        pixel_type, linear, across, down = _CHANNEL.unpack_from(channel_list, position)
        if not 0 <= pixel_type < len(PIXEL_TYPES):
            raise ValueError("a channel has no known type")
        yield ExrChannel(name.decode(errors="surrogateescape"), PIXEL_TYPES[pixel_type], linear, (across, down))
        name, position = _parse_name(channel_list, position + _CHANNEL.size)


def _parse_part(attributes: ExrAttributes, flags: int) -> ExrPart:
    """Return the part that a header's attributes describe. Raise ValueError if they do not describe an image."""
    part_type = attributes[b"type"].value if b"type" in attributes else b""
    is_tiled = b"tile" in part_type if flags & (_MULTIPART | _DEEP) else bool(flags & _TILED)
    required = [b"channels", b"compression", b"dataWindow", b"displayWindow"]
    if is_tiled:
        required.append(b"tiles")
    for name in required:
        if name not in attributes:
            raise ValueError(f"its header lacks {name.decode()}")

    channels = tuple(sorted(_parse_channels(attributes[b"channels"].value)))
    left, top, right, bottom = _BOX.unpack(attributes[b"dataWindow"].value)
    tile_size = _TILE_DESCRIPTION.unpack(attributes[b"tiles"].value)[:2] if is_tiled else None
    has_pixels = left <= right and top <= bottom and 0 not in (tile_size or ())
    has_distinct_channels = 0 < len({channel.name for channel in channels}) == len(channels)
    if not has_pixels or not has_distinct_channels:
        raise ValueError("its header describes no image")
    _BOX.unpack(attributes[b"displayWindow"].value)  # raises if it has the wrong size

    columns = right - left + 1
    rows = bottom - top + 1
    return ExrPart(attributes, channels, left, top, columns, rows, tile_size, is_deep=b"deep" in part_type)


def _parse_offset_table(data: bytes, position: int, part: ExrPart) -> Array:
    """Return the offsets of a part's chunks from its table at this position. Raise ValueError if any is invalid."""
    count = count_chunks(part)
    table_end = position + OFFSET_BYTES * count
    if table_end > len(data):
        raise ValueError("it ends in its table of chunks")
    offsets = np.frombuffer(data, "<u8", count, position)
    if offsets.min() < table_end or offsets.max() >= len(data):
        raise ValueError("some of its chunks are missing")
    return offsets


def count_chunks(part: ExrPart) -> int:
    """Return the number of a part's chunks in all its levels. Those of the full-size level are stored first."""
    chunk_columns, chunk_rows = part.chunk_size
    return sum(
        _divide_up(columns, chunk_columns) * _divide_up(rows, chunk_rows) for columns, rows in _level_sizes(part)
    )


def _level_sizes(part: ExrPart) -> list[tuple[int, int]]:
    """Return the columns and rows of each level.

    A mipmap halves the width and height together. A ripmap has every combination of halved widths and heights.
    """
    if part.tile_size:
        _, _, modes = _TILE_DESCRIPTION.unpack(part.attributes[b"tiles"].value)
        rounding_mode, level_mode = divmod(modes, 16)
        round_up = bool(rounding_mode)
        if level_mode == _MIPMAP:
            longest = max(part.columns, part.rows)
            widths = _halve_repeatedly(part.columns, longest, round_up)
            heights = _halve_repeatedly(part.rows, longest, round_up)
            return list(zip(widths, heights, strict=True))
        if level_mode == _RIPMAP:
            widths = _halve_repeatedly(part.columns, part.columns, round_up)
            heights = _halve_repeatedly(part.rows, part.rows, round_up)
            return list(product(widths, heights))
    return [(part.columns, part.rows)]


def _halve_repeatedly(length: int, longest: int, round_up: bool) -> list[int]:
    """Return one side's length at each level: halved each time, but at least 1. The levels end when `longest` is 1."""
    if round_up:
        return [_divide_up(length, 1 << level) for level in range((longest - 1).bit_length() + 1)]
    return [max(length >> level, 1) for level in range(longest.bit_length())]


def _divide_up(dividend: int, divisor: int) -> int:
    """Return the quotient, rounded up."""
    return (dividend + divisor - 1) // divisor


def _chunk_areas(part: ExrPart) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and columns of each chunk of the full-size level, in the order of the table of offsets."""
    columns, rows = part.chunk_size
    for top, left in product(range(0, part.rows, rows), range(0, part.columns, columns)):
        yield slice(top, min(top + rows, part.rows)), slice(left, min(left + columns, part.columns))


def _chunk_coordinates(part: ExrPart, rows: slice, columns: slice) -> list[int]:
    """Return the numbers that say where a chunk belongs: a tile's indices and level, or else its first row."""
    if part.tile_size:
        tile_columns, tile_rows = part.tile_size
        return [columns.start // tile_columns, rows.start // tile_rows, 0, 0]  # the full size is level (0, 0)
    return [part.top + rows.start]


def pack_header(part: ExrPart) -> bytes:
    """Return the start of a file that has only this part, with one level. The part's fields override its attributes."""
    channel_names = [channel.name.encode(errors="surrogateescape") for channel in part.channels]
    channel_list = b"".join(
        name + b"\0" + _CHANNEL.pack(PIXEL_TYPES.index(channel.dtype), channel.linear, *channel.sampling)
        for name, channel in zip(channel_names, part.channels, strict=True)
    )
    right = part.left + part.columns - 1
    bottom = part.top + part.rows - 1
    window = ExrAttribute(b"box2i", _BOX.pack(part.left, part.top, right, bottom))
    attributes = {
        # Defaults for the attributes that every file must have.
        b"displayWindow": window,
        b"pixelAspectRatio": ExrAttribute(b"float", struct.pack("<f", 1)),
        b"screenWindowCenter": ExrAttribute(b"v2f", struct.pack("<2f", 0, 0)),
        b"screenWindowWidth": ExrAttribute(b"float", struct.pack("<f", 1)),
        **part.attributes,
        b"channels": ExrAttribute(b"chlist", channel_list + b"\0"),
        b"dataWindow": window,
        b"lineOrder": ExrAttribute(b"lineOrder", b"\0"),
        b"type": ExrAttribute(b"string", b"tiledimage" if part.tile_size else b"scanlineimage"),
    }

    flags = _VERSION
    if part.tile_size:
        attributes[b"tiles"] = ExrAttribute(b"tiledesc", _TILE_DESCRIPTION.pack(*part.tile_size, 0))
        flags |= _TILED
    type_names = [attribute.type for attribute in attributes.values()]
    if max(map(len, [*channel_names, *attributes, *type_names])) > _MAX_SHORT_NAME_BYTES:
        flags |= _LONG_NAMES

    packed_attributes = b"".join(
        name + b"\0" + attribute.type + b"\0" + struct.pack("<I", len(attribute.value)) + attribute.value
        for name, attribute in sorted(attributes.items())
    )
    return _MAGIC + struct.pack("<I", flags) + packed_attributes + b"\0"


def pack_offset_table(header: bytes, chunk_sizes: list[int]) -> bytes:
    """Return the table of offsets for packed chunks of these sizes, which follow the header and the table itself."""
    offsets = accumulate(chunk_sizes[:-1], initial=len(header) + OFFSET_BYTES * len(chunk_sizes))
    return struct.pack(f"<{len(chunk_sizes)}Q", *offsets)


def pack_chunk(part: ExrPart, chunk: ExrChunk) -> bytes:
    """Return a chunk as a file of one part stores it: its coordinates, its size and its data."""
    coordinates = _chunk_coordinates(part, chunk.rows, chunk.columns)
    return struct.pack(f"<{len(coordinates)}iI", *coordinates, len(chunk.data)) + chunk.data


def compression_attribute(compression: int) -> ExrAttributes:
    """Return the one attribute that declares this compression."""
    return {b"compression": ExrAttribute(b"compression", bytes([compression]))}


def row_dtype(channels: tuple[ExrChannel, ...], columns: int) -> np.dtype[Any]:
    """Return the structured type of one row of an uncompressed chunk, which has each channel's samples in turn."""
    return np.dtype([(channel.name, np.dtype(channel.dtype).newbyteorder("<"), (columns,)) for channel in channels])


def compress_zip(rows: Array) -> memoryview:
    """Return a chunk's rows in ZIP compression, or uncompressed if that is not smaller, as the format requires.

    ZIP puts the bytes at even offsets before those at odd ones, and deflates the differences between neighbours.
    """
    from imgops.io.formats.shared.deflating import deflate

    uncompressed = rows.view(np.uint8)
    reordered = np.concatenate([uncompressed[0::2], uncompressed[1::2]])
    reordered[1:] = np.diff(reordered) + np.uint8(_ZIP_BIAS)
    compressed = deflate(reordered.data)
    return memoryview(compressed) if len(compressed) < uncompressed.size else uncompressed.data


def decompress_zip(data: memoryview, size: int) -> Array:
    """Undo `compress_zip`, and return the chunk's `size` bytes."""
    differences = np.empty(size, np.uint8)
    if len(imagecodecs.deflate_decode(data, out=differences.data)) != size:  # type: ignore[arg-type]
        raise ValueError("a chunk holds too few samples")
    differences[1:] -= np.uint8(_ZIP_BIAS)
    reordered = imagecodecs.delta_decode(differences, out=differences)

    # Interleave the two halves, as the low and high bytes of 16-bit words.
    words = reordered[size // 2 :].astype("<u2")
    words <<= 8
    words |= reordered[: size // 2]
    return words.view(np.uint8)
