"""How an EXR file is put together: headers of attributes, tables of offsets, and chunks of pixels.

OpenEXR prints what it finds wrong, so a file's structure is checked here before the library sees any of it. It also
converts attributes, which are to carry over byte for byte.
"""

import struct
from collections.abc import Iterator, Mapping
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

TYPES = ("uint32", "float16", "float32")  # by their number in the channel list
NO_COMPRESSION, ZIPS, ZIP = 0, 2, 3
# By a compression's number: none, RLE, ZIPS, ZIP, PIZ, PXR24, B44, B44A, DWAA, DWAB, two of HTJ2K, LJ2K, ZSTD.
CHUNK_ROWS = (1, 1, 1, 16, 32, 16, 32, 32, 32, 256, 256, 32, 256, 1)

_MAGIC, _VERSION = b"v/1\x01", 2
_TILED, _LONG_NAMES, _DEEP, _MULTIPART = 0x200, 0x400, 0x800, 0x1000
_LONGEST_SHORT_NAME, LONGEST_NAME = 31, 255
_BOX, _CHANNEL, _TILES = struct.Struct("<4i"), struct.Struct("<iB3xii"), struct.Struct("<IIB")
_MIPMAP, _RIPMAP = 1, 2


class Attribute(NamedTuple):
    kind: bytes
    value: bytes


Attributes = Mapping[bytes, Attribute]


class Channel(NamedTuple):
    name: str
    dtype: str
    linear: int = 0  # a hint that decides how B44 and DWA are decoded
    sampling: tuple[int, int] = (1, 1)


class Part(NamedTuple):
    attributes: Attributes
    channels: tuple[Channel, ...]  # as they are stored, which is by name
    left: int
    top: int
    columns: int
    rows: int
    tile: tuple[int, int] | None  # its columns and rows
    deep: bool

    @property
    def name(self) -> str:
        return self.attributes[b"name"].value.decode(errors="replace") if b"name" in self.attributes else ""

    @property
    def compression(self) -> int:
        return self.attributes[b"compression"].value[0]

    @property
    def chunk_size(self) -> tuple[int, int]:
        """Columns and rows."""
        if self.compression >= len(CHUNK_ROWS):
            raise NotImplementedError(f"compression {self.compression} is unknown")
        return self.tile or (self.columns, CHUNK_ROWS[self.compression])


class Chunk(NamedTuple):
    rows: slice  # from the data window's corner
    columns: slice
    data: memoryview


def _name_at(data: bytes, position: int) -> tuple[bytes, int]:
    """A name, and where it ends."""
    if (end := data.find(b"\0", position, position + LONGEST_NAME + 1)) < 0:
        raise ValueError("a name in its header has no end")
    return data[position:end], end + 1


def _attributes_at(data: bytes, position: int) -> tuple[Attributes, int]:
    attributes = dict[bytes, Attribute]()
    while True:
        name, position = _name_at(data, position)
        if not name:
            return attributes, position
        kind, position = _name_at(data, position)
        start = position + 4
        position = start + int.from_bytes(data[position:start], "little")
        attributes[name] = Attribute(kind, data[start:position])


def _channels(listed: bytes) -> Iterator[Channel]:
    name, position = _name_at(listed, 0)
    while name:
        kind, linear, across, down = _CHANNEL.unpack_from(listed, position)
        if not 0 <= kind < len(TYPES):
            raise ValueError("a channel has no known type")
        yield Channel(name.decode(errors="surrogateescape"), TYPES[kind], linear, (across, down))
        name, position = _name_at(listed, position + _CHANNEL.size)


def _part(attributes: Attributes, flags: int) -> Part:
    kind = attributes[b"type"].value if b"type" in attributes else b""
    tiled = b"tile" in kind if flags & (_MULTIPART | _DEEP) else bool(flags & _TILED)
    needed = [b"channels", b"compression", b"dataWindow", b"displayWindow"] + [b"tiles"] * tiled
    if missing := [name for name in needed if name not in attributes]:
        raise ValueError(f"its header lacks {missing[0].decode()}")
    channels = tuple(sorted(_channels(attributes[b"channels"].value)))
    left, top, right, bottom = _BOX.unpack(attributes[b"dataWindow"].value)
    tile = _TILES.unpack(attributes[b"tiles"].value)[:2] if tiled else None
    names = {channel.name for channel in channels}
    if right < left or bottom < top or 0 in (tile or ()) or not 0 < len(names) == len(channels):
        raise ValueError("its header describes no picture")
    _BOX.unpack(attributes[b"displayWindow"].value)
    return Part(attributes, channels, left, top, right - left + 1, bottom - top + 1, tile, b"deep" in kind)


def _level_sizes(size: int, longest: int, round_up: bool) -> list[int]:
    if round_up:
        return [-(-size >> level) for level in range((longest - 1).bit_length() + 1)]
    return [max(size >> level, 1) for level in range(longest.bit_length())]


def _chunk_count(part: Part) -> int:
    """That of all levels. The full-size level's chunks come first."""
    round_up, mode = divmod(_TILES.unpack(part.attributes[b"tiles"].value)[2], 16) if part.tile else (0, 0)
    sides, levels = (part.columns, part.rows), [(part.columns, part.rows)]
    if mode == _MIPMAP:
        levels = list(zip(*(_level_sizes(side, max(sides), bool(round_up)) for side in sides), strict=True))
    elif mode == _RIPMAP:
        levels = list(product(*(_level_sizes(side, side, bool(round_up)) for side in sides)))  # type: ignore[arg-type]
    chunk_columns, chunk_rows = part.chunk_size
    return sum(-(-columns // chunk_columns) * -(-rows // chunk_rows) for columns, rows in levels)


class Structure:
    """A whole file's parts. It is known to be no shorter than they need."""

    def __init__(self, data: bytes) -> None:
        (flags,) = struct.unpack_from("<I", data, len(_MAGIC))
        if flags & ~(_TILED | _LONG_NAMES | _DEEP | _MULTIPART) != _VERSION:
            raise NotImplementedError(f"version {flags:#x} is unknown")
        self._data, self._multipart = memoryview(data), bool(flags & _MULTIPART)
        self.parts = list[Part]()
        position = 8
        while not self.parts or self._multipart:
            attributes, position = _attributes_at(data, position)
            if self.parts and not attributes:
                break
            self.parts.append(_part(attributes, flags))
        self._tables = []
        self.end = 0  # the offset after the last chunk
        for number, part in enumerate(self.parts):
            count = _chunk_count(part)
            if position + 8 * count > len(data):
                raise ValueError("it ends in its table of chunks")
            self._tables.append(table := np.frombuffer(data, "<u8", count, position))
            position += 8 * count
            if table.min() < position or table.max() >= len(data):
                raise ValueError("some of its chunks are missing")
            if not part.deep:
                place, last_chunk = self._chunk_at(number, int(table.max()))
                self.end = max(self.end, int(table.max()) + 4 * (len(place) + 1) + len(last_chunk))

    def _chunk_at(self, number: int, offset: int) -> tuple[list[int], memoryview]:
        """What a chunk says of its part and place, and its bytes."""
        fields = self._multipart + (4 if self.parts[number].tile else 1)
        *place, size = struct.unpack_from(f"<{fields}iI", self._data, offset)
        start = offset + 4 * (fields + 1)
        if not 0 < size <= len(self._data) - start:
            raise ValueError("a chunk is empty or ends beyond the file")
        return place, self._data[start : start + size]

    def chunks(self, number: int) -> Iterator[Chunk]:
        """Those of a part's full-size level, top to bottom."""
        part = self.parts[number]
        for offset, (rows, columns) in zip(self._tables[number].tolist(), chunk_areas(part), strict=False):
            place, data = self._chunk_at(number, offset)
            if place != [number] * self._multipart + _place(part, rows, columns):
                raise ValueError("a chunk is not the one that its table says")
            yield Chunk(rows, columns, data)


def chunk_areas(part: Part) -> Iterator[tuple[slice, slice]]:
    columns, rows = part.chunk_size
    for top, left in product(range(0, part.rows, rows), range(0, part.columns, columns)):
        yield slice(top, min(top + rows, part.rows)), slice(left, min(left + columns, part.columns))


def _place(part: Part, rows: slice, columns: slice) -> list[int]:
    """How a chunk names its place: by a tile's indices and level, or by its first row."""
    if part.tile:
        return [columns.start // part.tile[0], rows.start // part.tile[1], 0, 0]
    return [part.top + rows.start]


def packed_chunk(part: Part, chunk: Chunk) -> bytes:
    place = _place(part, chunk.rows, chunk.columns)
    return struct.pack(f"<{len(place)}iI", *place, len(chunk.data)) + chunk.data


def packed_table(header: bytes, sizes: list[int]) -> bytes:
    """The offsets of chunks of these sizes that follow the header and this table."""
    offsets = accumulate(sizes[:-1], initial=len(header) + 8 * len(sizes))
    return struct.pack(f"<{len(sizes)}Q", *offsets)


def packed_header(part: Part) -> bytes:
    """The start of a file of this part alone, of one level. Its fields outrank its attributes."""
    names = [channel.name.encode(errors="surrogateescape") for channel in part.channels]
    listed = [
        name + b"\0" + _CHANNEL.pack(TYPES.index(channel.dtype), channel.linear, *channel.sampling)
        for name, channel in zip(names, part.channels, strict=True)
    ]
    window = Attribute(b"box2i", _BOX.pack(part.left, part.top, part.left + part.columns - 1, part.top + part.rows - 1))
    attributes = {
        b"displayWindow": window,
        b"pixelAspectRatio": Attribute(b"float", struct.pack("<f", 1)),
        b"screenWindowCenter": Attribute(b"v2f", struct.pack("<2f", 0, 0)),
        b"screenWindowWidth": Attribute(b"float", struct.pack("<f", 1)),
        **part.attributes,
        b"channels": Attribute(b"chlist", b"".join(listed) + b"\0"),
        b"dataWindow": window,
        b"lineOrder": Attribute(b"lineOrder", b"\0"),
        b"type": Attribute(b"string", b"tiledimage" if part.tile else b"scanlineimage"),
    }
    if part.tile:
        attributes[b"tiles"] = Attribute(b"tiledesc", _TILES.pack(*part.tile, 0))
    longest = max(map(len, [*names, *attributes, *(kind for kind, _ in attributes.values())]))
    flags = _VERSION | _TILED * bool(part.tile) | _LONG_NAMES * (longest > _LONGEST_SHORT_NAME)
    fields = [
        name + b"\0" + kind + b"\0" + struct.pack("<I", len(value)) + value
        for name, (kind, value) in sorted(attributes.items())
    ]
    return _MAGIC + struct.pack("<I", flags) + b"".join(fields) + b"\0"


def compression_attribute(compression: int) -> Attributes:
    return {b"compression": Attribute(b"compression", bytes([compression]))}
