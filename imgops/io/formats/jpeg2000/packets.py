"""Reads the packet headers of a JPEG 2000 tile (T.800, annex B), to learn whether it holds all of its coded data.

An encoder that is given a target size drops the last coding passes of each code block, even with the reversible
(lossless) wavelet. Only the packet headers show that, and OpenJPEG does not report it.

The wavelet transform splits each component (channel) of a tile into resolutions. The lowest has one subband (array of
coefficients), which is a small copy of the image. Each higher one adds three subbands of detail. A subband is cut into
code blocks. Each is compressed by itself, from its highest bit plane down, in up to three coding passes a plane.

A precinct is the code blocks in one rectangle of a resolution. A quality layer adds some passes to the whole image.
There is one packet for each precinct and layer, and its header says how many passes and bytes it adds to each block.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from imgops.io.formats.jpeg2000.markers import Component, ComponentCoding, GridArea, Progression

_START_OF_PACKET, _END_OF_HEADER = b"\xff\x91", b"\xff\x92"  # optional markers
_START_OF_PACKET_BYTES = 6
# Flags of a code block's style: some later passes are stored raw; each pass ends a run of bytes with its own length.
_BYPASS, _TERMINATE_EACH_PASS = 0x01, 0x04
_PASSES_BEFORE_BYPASS = 10
_MOST_BIT_PLANES = 64
# For each progression order, what varies from slowest to fastest: layer, resolution, component and position.
_ORDERS = ("lrcp", "rlcp", "rpcl", "pcrl", "cprl")


class _PacketReader:
    """Reads the bits of packet headers, highest first, and skips the packets' bodies."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0  # of the next byte
        self._byte = 0  # the byte that is being read
        self._unread_bits = 0  # in that byte

    def read(self, count: int = 1) -> int:
        """Read an unsigned integer of `count` bits. Raise ValueError at the end of the data."""
        value = 0
        for _ in range(count):
            if not self._unread_bits:
                if self._position >= len(self._data):
                    raise ValueError("packets are missing")
                # A byte after 0xFF has only seven bits, so that the two cannot form a marker.
                self._unread_bits = 7 if self._byte == 0xFF else 8
                self._byte = self._data[self._position]
                self._position += 1
            self._unread_bits -= 1
            value = (value << 1) | ((self._byte >> self._unread_bits) & 1)
        return value

    def start_packet(self) -> None:
        """Skip the marker segment that may come before a packet."""
        if self._data.startswith(_START_OF_PACKET, self._position):
            self._position += _START_OF_PACKET_BYTES

    def end_packet(self, body_bytes: int) -> None:
        """Skip the rest of the header, and the body. Raise ValueError if the data ends before the body does."""
        if self._byte == 0xFF:  # a header may not end in this byte, so one more follows
            self._position += 1
        self._byte = self._unread_bits = 0
        if self._data.startswith(_END_OF_HEADER, self._position):
            self._position += len(_END_OF_HEADER)
        self._position += body_bytes
        if self._position > len(self._data):
            raise ValueError("a packet ends early")


class _TagTree:
    """A number for each code block, coded as a quadtree in which each node is the minimum of its children."""

    def __init__(self, rows: int, columns: int) -> None:
        root_level = (max(rows, columns) - 1).bit_length()
        self._levels = range(root_level, -1, -1)
        # By a node's level, row and column: the least value that it can have, and whether it has exactly that.
        self._nodes: dict[tuple[int, int, int], tuple[int, bool]] = {}

    def read(self, reader: _PacketReader, row: int, column: int, limit: int) -> int:
        """Return a code block's number, or `limit` if it is at least that. Only the bits that decide this are read."""
        value = 0
        for level in self._levels:
            node = level, row >> level, column >> level
            lower_bound, is_exact = self._nodes.get(node, (0, False))
            value = max(value, lower_bound)
            while not is_exact and value < limit:
                is_exact = bool(reader.read())
                if not is_exact:
                    value += 1
            self._nodes[node] = value, is_exact
            if value >= limit:
                return limit
        return value


def _read_pass_count(reader: _PacketReader) -> int:
    """Read how many coding passes a packet adds to a code block. A field of all ones leads on to the next field."""
    count = 1
    for width in (1, 1, 2, 5):
        field = reader.read(width)
        count += field
        if field < (1 << width) - 1:
            return count
    return count + reader.read(7)


def _ends_codeword_segment(pass_number: int, style: int) -> bool:
    """Return whether a codeword segment (a run of bytes with its own length) ends with this pass, counted from 1."""
    if style & _TERMINATE_EACH_PASS:
        return True
    if not style & _BYPASS or pass_number < _PASSES_BEFORE_BYPASS:
        return False
    return (pass_number - _PASSES_BEFORE_BYPASS) % 3 != 1  # two raw passes and one coded pass take turns


class _CodeBlock:
    """Counts the coding passes of one code block in the packets read so far."""

    def __init__(self, bit_planes: int) -> None:
        self.lossless_passes = 3 * bit_planes - 2  # the first plane has one pass, and each other has three
        self.passes = 0
        self._length_bits = 3  # the width of a length field for a single pass. Packets may increase it.

    def read_length(self, reader: _PacketReader, style: int) -> int:
        """Read how many passes a packet adds to this block, and return their length in bytes."""
        first_pass = self.passes + 1
        last_pass = self.passes + _read_pass_count(reader)
        while reader.read():  # each bit of 1 widens the length fields
            self._length_bits += 1

        may_have_several_lengths = style & (_BYPASS | _TERMINATE_EACH_PASS)
        length = 0
        for pass_number in range(first_pass, last_pass + 1) if may_have_several_lengths else [last_pass]:
            if pass_number == last_pass or _ends_codeword_segment(pass_number, style):
                new_passes = pass_number - self.passes
                length += reader.read(self._length_bits + new_passes.bit_length() - 1)
                self.passes = pass_number
        return length


class _Subband:
    """The code blocks that one subband has in one precinct."""

    def __init__(self, rows: int, columns: int, bit_planes: int, style: int) -> None:
        self._rows = rows
        self._columns = columns
        self._bit_planes = bit_planes
        self._style = style
        self._first_layers = _TagTree(rows, columns)  # the layer in which each block first has data
        self._zero_planes = _TagTree(rows, columns)  # how many of each block's top bit planes are all zero
        self.blocks: dict[tuple[int, int], _CodeBlock] = {}  # the blocks that have had data so far, by row and column

    def read_length(self, reader: _PacketReader, layer: int) -> int:
        """Read this subband's part of a packet's header, and return how many bytes it has in the body."""
        length = 0
        for position in product(range(self._rows), range(self._columns)):
            if position in self.blocks:
                is_included = bool(reader.read())
            else:
                is_included = self._first_layers.read(reader, *position, limit=layer + 1) <= layer
                if is_included:
                    zero_planes = self._zero_planes.read(reader, *position, limit=_MOST_BIT_PLANES)
                    self.blocks[position] = _CodeBlock(self._bit_planes - zero_planes)
            if is_included:
                length += self.blocks[position].read_length(reader, self._style)
        return length


class _Precinct(NamedTuple):
    """A rectangle of one component at one resolution. It has a packet in each layer."""

    component: int
    resolution: int
    position: tuple[int, int]  # the row and column of its corner, at the image's full size
    subbands: list[_Subband]


def _subband_areas(component_area: GridArea, levels: int, resolution: int) -> list[GridArea]:
    """Return the areas of a resolution's subbands: one for the lowest, else the details across, down and diagonal."""
    if resolution == 0:
        return [component_area.downsample(1 << levels, 1 << levels)]
    half_step = 1 << (levels - resolution)
    step = 2 * half_step
    shifts = (half_step, 0), (0, half_step), (half_step, half_step)
    return [component_area.translate(-across, -down).downsample(step, step) for across, down in shifts]


def _build_precincts(tile: GridArea, index: int, component: Component, coding: ComponentCoding) -> Iterator[_Precinct]:
    """Yield the precincts that the component with this index has in a tile, at each resolution."""
    component_area = tile.downsample(component.step_across, component.step_down)
    for resolution, (width, height) in enumerate(coding.precinct_sizes):
        scale = 1 << (coding.levels - resolution)
        subband_areas = _subband_areas(component_area, coding.levels, resolution)
        first_subband = max(3 * resolution - 2, 0)
        # Above the lowest resolution a subband is half as large as the resolution, and so is its part of a precinct.
        part_size = (width // 2, height // 2) if resolution else (width, height)
        block_width, block_height = map(min, coding.block_size, part_size)

        precinct_rows, precinct_columns = component_area.downsample(scale, scale).cell_ranges(width, height)
        for row, column in product(precinct_rows, precinct_columns):
            subbands = []
            for number, area in enumerate(subband_areas, start=first_subband):
                part = area.clip_to_cell(row, column, *part_size)
                block_rows, block_columns = part.cell_ranges(block_width, block_height)
                bit_planes = coding.bit_planes[number] if coding.is_reversible else 0
                subbands.append(_Subband(len(block_rows), len(block_columns), bit_planes, coding.block_style))
            top = max(row * height * scale * component.step_down, tile.top)
            left = max(column * width * scale * component.step_across, tile.left)
            yield _Precinct(index, resolution, (top, left), subbands)


def _order_packets(precincts: list[_Precinct], progression: Progression) -> list[tuple[_Precinct, int]]:
    """Return the precinct and layer of each packet, in the order in which they are stored."""

    def sort_key(packet: tuple[_Precinct, int]) -> list[object]:
        precinct, layer = packet
        keys = {"l": layer, "r": precinct.resolution, "c": precinct.component, "p": precinct.position}
        return [keys[letter] for letter in _ORDERS[progression.order]]

    return sorted(product(precincts, range(progression.layers)), key=sort_key)


def has_all_passes(
    packets: bytes,
    tile: GridArea,
    components: Sequence[Component],
    codings: Sequence[ComponentCoding],
    progression: Progression,
) -> bool:
    """Return whether each code block that has any data has all its passes. Raise ValueError if packets are missing."""
    precincts: list[_Precinct] = []
    for index, (component, coding) in enumerate(zip(components, codings, strict=True)):
        for precinct in _build_precincts(tile, index, component, coding):
            precincts.append(precinct)
            # A packet has at least one byte. This stops a header that claims millions of them.
            if len(precincts) * max(progression.layers, 1) > len(packets):
                raise ValueError("packets are missing")

    reader = _PacketReader(packets)
    for precinct, layer in _order_packets(precincts, progression):
        reader.start_packet()
        has_data = reader.read()
        body_bytes = sum(subband.read_length(reader, layer) for subband in precinct.subbands) if has_data else 0
        reader.end_packet(body_bytes)

    subbands = (subband for precinct in precincts for subband in precinct.subbands)
    return all(block.passes >= block.lossless_passes for subband in subbands for block in subband.blocks.values())
