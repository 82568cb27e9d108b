"""Parses the marker segments of a JPEG 2000 codestream: its size, its tiles, and how each component is coded.

The codestream is the compressed image itself, and a component is one of its channels. It has a main header, then the
tiles in one or more parts each, and then an end marker. Each part has a header of its own, and packets of coded data,
which `packets` explains. A header consists of segments: a marker (0xFF and one more byte), a length and a body.

OpenJPEG silently fills a missing tile with zeros, so `split_codestream` checks that none is missing. The names are
those of ITU-T T.800, annex A.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

START, END = b"\xff\x4f\xff\x51", b"\xff\xd9"  # start of codestream and the SIZ marker; end of codestream
_START_OF_TILE_PART, _START_OF_DATA = b"\xff\x90", b"\xff\x93"

# Markers of segments, by the byte after 0xFF.
_COD, _COC = 0x52, 0x53  # the coding style: of all components, and of one
_QCD, _QCC = 0x5C, 0x5D  # the quantization: of all components, and of one
RGN, POC = 0x5E, 0x5F  # a region that is coded more exactly; a change in the order of packets
PPM, PPT = 0x60, 0x61  # packet headers that have been moved to the main header, or to a tile's

_TILE_PART_FIELDS = struct.Struct(">4xHIBB")  # its tile, its length, its number in the tile, and the tile's part count
_SIZ_FIELDS_START, _SIZ_COMPONENTS_START = 8, 42  # offsets in the codestream
_HAS_PRECINCTS = 1  # a flag of the coding style
_REVERSIBLE_WAVELET = 1  # the 5/3 wavelet, which works in integers and loses nothing
_NO_QUANTIZATION = 0
_LARGEST_PRECINCT = 0xFF  # the default: log2 of its height and width, in four bits each


class MarkerSegment(NamedTuple):
    """One entry of the main header, or of a tile's."""

    marker: int  # the byte after 0xFF
    body: bytes


TileHeaders = Sequence[Sequence[MarkerSegment]]  # a tile's own header, and then the main one


class GridArea(NamedTuple):
    """A rectangle of samples, at full or reduced resolution. `right` and `bottom` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def is_empty(self) -> bool:
        """Whether the area has no width or no height."""
        return self.left >= self.right or self.top >= self.bottom

    def cell_ranges(self, width: int, height: int) -> tuple[range, range]:
        """Return the rows and columns of the cells that the area touches in a grid with cells of this size."""
        if self.is_empty:
            return range(0), range(0)
        rows = range(self.top // height, -(-self.bottom // height))
        columns = range(self.left // width, -(-self.right // width))
        return rows, columns

    def clip_to_cell(self, row: int, column: int, width: int, height: int) -> "GridArea":
        """Return the part of the area that lies in the cell at this row and column of a grid of this cell size."""
        return GridArea(
            left=max(self.left, column * width),
            top=max(self.top, row * height),
            right=min(self.right, (column + 1) * width),
            bottom=min(self.bottom, (row + 1) * height),
        )

    def translate(self, across: int, down: int) -> "GridArea":
        """Return the area moved by these distances."""
        return GridArea(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def downsample(self, across: int, down: int) -> "GridArea":
        """Return the area on a grid that is coarser by these factors, rounding each edge up as the standard does."""
        return GridArea(
            -(-self.left // across), -(-self.top // down), -(-self.right // across), -(-self.bottom // down)
        )


class Component(NamedTuple):
    """The sample type and subsampling of one channel."""

    depth: int  # the number of bits less one, plus 128 if the samples are signed
    step_across: int  # the component has a sample in every so many columns of the image
    step_down: int


class SizeSegment(NamedTuple):
    """The SIZ segment: the components, and where the image and tiles lie on the full-resolution reference grid."""

    image: GridArea
    tile_width: int
    tile_height: int
    tile_left: int  # of the first tile
    tile_top: int
    components: list[Component]

    @classmethod
    def parse(cls, codestream: bytes) -> "SizeSegment":
        """Parse the segment at the start of a codestream. Raise ValueError if it has no tile size or no component."""
        right, bottom, left, top, *tiling, count = struct.unpack_from(">8IH", codestream, _SIZ_FIELDS_START)
        tile_width, tile_height, tile_left, tile_top = tiling
        component_list = codestream[_SIZ_COMPONENTS_START : _SIZ_COMPONENTS_START + 3 * count]
        components = [Component(*fields) for fields in struct.iter_unpack("BBB", component_list)]
        if not (tile_width and tile_height and components):
            raise ValueError("its header is invalid")
        return cls(GridArea(left, top, right, bottom), tile_width, tile_height, tile_left, tile_top, components)

    @property
    def _image_on_tile_grid(self) -> GridArea:
        """The image's area, measured from the corner of the first tile."""
        return self.image.translate(-self.tile_left, -self.tile_top)

    @property
    def tile_count(self) -> int:
        """The number of tiles that cover the image."""
        rows, columns = self._image_on_tile_grid.cell_ranges(self.tile_width, self.tile_height)
        return len(rows) * len(columns)

    def tile_area(self, number: int) -> GridArea:
        """Return the part of the image that a tile covers. Tiles are numbered row by row."""
        image = self._image_on_tile_grid
        _, columns = image.cell_ranges(self.tile_width, self.tile_height)
        row, column = divmod(number, len(columns))
        area = image.clip_to_cell(row, column, self.tile_width, self.tile_height)
        return area.translate(self.tile_left, self.tile_top)


class CodedTile:
    """The headers and packets of one tile, collected from its parts."""

    def __init__(self) -> None:
        self.segments: list[MarkerSegment] = []
        self.parts: list[memoryview] = []  # the packets of each part
        self.declared_parts = 0  # 0 if the writer did not count them
        self.has_declared_lengths = True

    @property
    def declares_its_size(self) -> bool:
        """Whether its headers give the number and lengths of its parts, so that they reveal if any data is missing."""
        return bool(self.declared_parts) and self.has_declared_lengths


class CodestreamParts(NamedTuple):
    """A codestream, split up."""

    main_header: list[MarkerSegment]
    tiles: dict[int, CodedTile]  # by number
    end: int  # the offset after the end marker


class ComponentCoding(NamedTuple):
    """How one component of a tile is coded, according to the COD, COC, QCD and QCC segments."""

    levels: int  # of the wavelet transform, which has one resolution more than that
    block_size: tuple[int, int]  # the width and height of a code block, the unit that is compressed by itself
    block_style: int  # flags that say how code blocks are compressed
    precinct_sizes: list[tuple[int, int]]  # for each resolution, the width and height of a group of code blocks
    is_reversible: bool  # the wavelet is reversible and nothing is quantized, so only dropping data loses anything
    bit_planes: list[int]  # for each subband of the wavelet, the bits in a coefficient; valid if `is_reversible`


class Progression(NamedTuple):
    """The order of a tile's packets, and its number of quality layers, each of which refines the one before."""

    order: int  # an index into `packets._ORDERS`
    layers: int


def _read_segments(codestream: bytes, position: int, until: bytes) -> tuple[list[MarkerSegment], int]:
    """Return the segments from this offset up to the marker `until`, and the offset of that marker."""
    segments = []
    while not codestream.startswith(until, position):
        length_start = position + 2  # the length counts itself, but not the marker
        body_start = position + 4
        if body_start > len(codestream) or codestream[position] != 0xFF:
            raise ValueError("a header is broken off")
        end = length_start + int.from_bytes(codestream[length_start:body_start])
        segments.append(MarkerSegment(codestream[position + 1], codestream[body_start:end]))
        position = end
    return segments, position


def _require_all_tiles(tiles: dict[int, CodedTile], tile_count: int) -> None:
    """Raise ValueError unless the tiles are exactly those of the image, and each has all the parts that it declares."""
    present = sum(number < tile_count for number in tiles)
    if present < tile_count or present < len(tiles):
        raise ValueError(f"it has {present} of its {tile_count} tiles")
    for number, tile in tiles.items():
        if len(tile.parts) < tile.declared_parts:  # some writers declare one too few, which OpenJPEG forgives
            raise ValueError(f"a part of tile {number} is missing")


def split_codestream(codestream: bytes, size: SizeSegment) -> CodestreamParts:
    """Split a codestream into its main header and its tiles. Raise ValueError if a tile or a part of one is missing."""
    main_header, position = _read_segments(codestream, 2, until=_START_OF_TILE_PART)  # after the first marker
    tiles: dict[int, CodedTile] = {}
    while codestream.startswith(_START_OF_TILE_PART, position):
        tile_number, length, part_number, declared_parts = _TILE_PART_FIELDS.unpack_from(codestream, position)
        segments, header_end = _read_segments(codestream, position + _TILE_PART_FIELDS.size, until=_START_OF_DATA)
        data_start = header_end + len(_START_OF_DATA)
        # The last part need not declare its length. The end marker cannot occur among its packets.
        position = position + length if length else codestream.find(END, data_start)
        if position < data_start:
            raise ValueError("its pixels end early")

        tile = tiles.setdefault(tile_number, CodedTile())
        if part_number != len(tile.parts):
            raise ValueError(f"a part of tile {tile_number} is missing")
        tile.segments += segments
        tile.parts.append(memoryview(codestream)[data_start:position])
        tile.declared_parts = declared_parts or tile.declared_parts
        tile.has_declared_lengths = bool(length)

    if not codestream.startswith(END, position):
        raise ValueError("its pixels end early")
    _require_all_tiles(tiles, size.tile_count)
    return CodestreamParts(main_header, tiles, position + len(END))


def _find_segment(headers: TileHeaders, general_marker: int, component_marker: int, index: bytes) -> MarkerSegment:
    """Return the segment that applies to the component with this index, without that index at the start of its body.

    A tile's header outranks the main one. Within a header, the segment for that component outranks the general one.
    """
    for segments in headers:
        for marker, body in segments:
            if marker == component_marker and body.startswith(index):
                return MarkerSegment(marker, body.removeprefix(index))
        for segment in segments:
            if segment.marker == general_marker:
                return segment
    raise ValueError("its header does not say how it is coded")


def _read_coding(headers: TileHeaders, index: bytes) -> ComponentCoding:
    """Return how the component with this index is coded."""
    marker, style = _find_segment(headers, _COD, _COC, index)
    parameters = style[5:] if marker == _COD else style[1:]  # after a byte of flags, and in COD the progression
    levels, block_width_exponent, block_height_exponent, block_style, wavelet = parameters[:5]
    precinct_exponents = parameters[5:] if style[0] & _HAS_PRECINCTS else bytes([_LARGEST_PRECINCT]) * (levels + 1)

    quantization = _find_segment(headers, _QCD, _QCC, index).body
    guard_bits, quantization_style = divmod(quantization[0], 32)
    subband_exponents = [byte >> 3 for byte in quantization[1:]]
    return ComponentCoding(
        levels,
        block_size=(4 << block_width_exponent, 4 << block_height_exponent),
        block_style=block_style,
        precinct_sizes=[(1 << (exponents & 15), 1 << (exponents >> 4)) for exponents in precinct_exponents],
        is_reversible=wavelet == _REVERSIBLE_WAVELET and quantization_style == _NO_QUANTIZATION,
        bit_planes=[guard_bits + exponent - 1 for exponent in subband_exponents],
    )


def read_codings(headers: TileHeaders, component_count: int) -> list[ComponentCoding]:
    """Return how each component of a tile is coded."""
    index_bytes = 1 if component_count <= 256 else 2
    return [_read_coding(headers, index.to_bytes(index_bytes)) for index in range(component_count)]


def read_progression(headers: TileHeaders) -> Progression:
    """Return a tile's progression."""
    body = _find_segment(headers, _COD, _COD, b"").body
    return Progression(*struct.unpack_from(">xBH", body))
