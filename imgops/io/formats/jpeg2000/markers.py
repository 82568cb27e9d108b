"""Splits a JPEG 2000 codestream into its main header and its tiles, and checks that no tile is missing.

OpenJPEG fills a missing tile with zeros and says nothing. The names are those of ITU-T T.800, annex A.
"""

import struct
from typing import NamedTuple

SIZ, COD, COC, QCD, QCC, RGN, POC, PPM, PPT = 0x51, 0x52, 0x53, 0x5C, 0x5D, 0x5E, 0x5F, 0x60, 0x61
START, END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_START_OF_TILE_PART, _START_OF_DATA = b"\xff\x90", b"\xff\x93"
_TILE_PART = struct.Struct(">4xHIBB")  # its tile, its length, its number in the tile, and how many the tile has


class Segment(NamedTuple):
    marker: int  # the byte after 0xFF
    body: bytes


class Area(NamedTuple):
    """A rectangle, of which `right` and `bottom` are just outside."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def is_empty(self) -> bool:
        return self.left >= self.right or self.top >= self.bottom

    def cells(self, width: int, height: int) -> tuple[range, range]:
        """Return the rows and columns that it touches in a grid whose cells have this size."""
        if self.is_empty:
            return range(0), range(0)
        return range(self.top // height, -(-self.bottom // height)), range(self.left // width, -(-self.right // width))

    def within_cell(self, row: int, column: int, width: int, height: int) -> "Area":
        """Return its part in one cell of such a grid."""
        left, top = max(self.left, column * width), max(self.top, row * height)
        return Area(left, top, min(self.right, (column + 1) * width), min(self.bottom, (row + 1) * height))

    def moved(self, across: int, down: int) -> "Area":
        return Area(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def reduced(self, across: int, down: int) -> "Area":
        """Return it on a grid that is so many times coarser, rounding up as the standard does."""
        return Area(-(-self.left // across), -(-self.top // down), -(-self.right // across), -(-self.bottom // down))


class Component(NamedTuple):
    depth: int  # the number of bits less one, plus 128 if the samples are signed
    step_across: int
    step_down: int


class Size(NamedTuple):
    """The SIZ segment."""

    image: Area
    tile_width: int
    tile_height: int
    tile_left: int
    tile_top: int
    components: list[Component]

    @classmethod
    def parse(cls, codestream: bytes) -> "Size":
        right, bottom, left, top, *tiling, count = struct.unpack_from(">8IH", codestream, 8)
        components = [Component(*each) for each in struct.iter_unpack("BBB", codestream[42 : 42 + 3 * count])]
        width, height, tile_left, tile_top = tiling
        if not (width and height and components):
            raise ValueError("its header is invalid")
        return cls(Area(left, top, right, bottom), width, height, tile_left, tile_top, components)

    @property
    def tile_count(self) -> int:
        rows, columns = self._from_first_tile.cells(self.tile_width, self.tile_height)
        return len(rows) * len(columns)

    def tile_area(self, number: int) -> Area:
        _, columns = self._from_first_tile.cells(self.tile_width, self.tile_height)
        area = self._from_first_tile.within_cell(*divmod(number, len(columns)), self.tile_width, self.tile_height)
        return area.moved(self.tile_left, self.tile_top)

    @property
    def _from_first_tile(self) -> Area:
        """The image, counted from the corner of the first tile."""
        return self.image.moved(-self.tile_left, -self.tile_top)


class Tile:
    """What the parts of one tile hold."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.parts: list[memoryview] = []  # the packets in each
        self.stated_parts = 0  # 0 if the writer did not count them
        self.has_stated_lengths = True

    @property
    def shows_a_cut(self) -> bool:
        """Whether its headers alone would reveal that some of it is missing."""
        return bool(self.stated_parts) and self.has_stated_lengths


class Contents(NamedTuple):
    main_header: list[Segment]
    tiles: dict[int, Tile]
    end: int  # the offset after the end marker


def _header(codestream: bytes, position: int, until: bytes) -> tuple[list[Segment], int]:
    """Return the segments from this offset up to a marker, and the offset of that marker."""
    segments = []
    while not codestream.startswith(until, position):
        if position + 4 > len(codestream) or codestream[position] != 0xFF:
            raise ValueError("a header is broken off")
        end = position + 2 + int.from_bytes(codestream[position + 2 : position + 4])
        segments.append(Segment(codestream[position + 1], codestream[position + 4 : end]))
        position = end
    return segments, position


def read_contents(codestream: bytes, size: Size) -> Contents:
    """Walk the codestream to its end marker. Raise ValueError if a tile, or a part that it counts, is missing."""
    main_header, position = _header(codestream, 2, until=_START_OF_TILE_PART)
    tiles: dict[int, Tile] = {}
    while codestream.startswith(_START_OF_TILE_PART, position):
        number, length, part, stated_parts = _TILE_PART.unpack_from(codestream, position)
        segments, header_end = _header(codestream, position + _TILE_PART.size, until=_START_OF_DATA)
        data_start = header_end + len(_START_OF_DATA)
        # The last part need not state its length. The end marker cannot occur among its packets.
        position = position + length if length else codestream.find(END, data_start)
        if position < data_start:
            raise ValueError("its pixels end early")
        tile = tiles.setdefault(number, Tile())
        if part != len(tile.parts):
            raise ValueError(f"a part of tile {number} is missing")
        tile.segments += segments
        tile.parts.append(memoryview(codestream)[data_start:position])
        tile.stated_parts = stated_parts or tile.stated_parts
        tile.has_stated_lengths = bool(length)
    if not codestream.startswith(END, position):
        raise ValueError("its pixels end early")
    if (present := sum(number < size.tile_count for number in tiles)) < size.tile_count or present < len(tiles):
        raise ValueError(f"it has {present} of its {size.tile_count} tiles")
    for number, tile in tiles.items():
        if len(tile.parts) < tile.stated_parts:  # some writers state one too few, which OpenJPEG forgives
            raise ValueError(f"a part of tile {number} is missing")
    return Contents(main_header, tiles, position + len(END))
