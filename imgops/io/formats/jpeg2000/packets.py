"""Reads the packet headers of a JPEG 2000 tile (T.800, annex B), to learn how much of its coded data it holds.

An encoder that is given a rate drops the last coding passes of each code block, also with the reversible wavelet.
Only the packet headers show that, and OpenJPEG does not tell.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from imgops.io.formats.jpeg2000.coding import Coding, Progression
from imgops.io.formats.jpeg2000.markers import Area, Component

_START_OF_PACKET, _START_OF_PACKET_BYTES, _END_OF_HEADER = b"\xff\x91", 6, b"\xff\x92"
_BYPASS, _TERMINATE_EACH_PASS = 0x01, 0x04  # flags of a code block's style
_PASSES_BEFORE_BYPASS = 10
_MOST_BIT_PLANES = 64
# For each progression order, what varies slowest to fastest: layer, resolution, component and position.
_ORDERS = ("lrcp", "rlcp", "rpcl", "pcrl", "cprl")


class _Bits:
    """The bits of packet headers. A byte after 0xFF has only seven, so that no marker can arise."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0
        self._byte = self._unread = 0

    def take(self, count: int = 1) -> int:
        value = 0
        for _ in range(count):
            if not self._unread:
                if self._position >= len(self._data):
                    raise ValueError("packets are missing")
                self._unread = 7 if self._byte == 0xFF else 8
                self._byte = self._data[self._position]
                self._position += 1
            self._unread -= 1
            value = value << 1 | self._byte >> self._unread & 1
        return value

    def start_packet(self) -> None:
        if self._data.startswith(_START_OF_PACKET, self._position):
            self._position += _START_OF_PACKET_BYTES

    def end_packet(self, body_bytes: int) -> None:
        """Skip the rest of the header, and the body."""
        self._position += self._byte == 0xFF
        self._byte = self._unread = 0
        if self._data.startswith(_END_OF_HEADER, self._position):
            self._position += len(_END_OF_HEADER)
        self._position += body_bytes
        if self._position > len(self._data):
            raise ValueError("a packet ends early")


class _TagTree:
    """A number for each code block, coded as a quadtree in which each node is the smallest of those below it."""

    def __init__(self, rows: int, columns: int) -> None:
        self._shifts = range((max(rows, columns) - 1).bit_length(), -1, -1)  # from the root down
        self._nodes: dict[tuple[int, int, int], tuple[int, bool]] = {}  # at least how large, and whether exactly so

    def read(self, bits: _Bits, row: int, column: int, limit: int) -> int:
        """Return a code block's number, or `limit` if it is at least that."""
        value = 0
        for shift in self._shifts:
            node = shift, row >> shift, column >> shift
            at_least, is_known = self._nodes.get(node, (0, False))
            value = max(value, at_least)
            while not is_known and value < limit:
                is_known = bool(bits.take())
                value += not is_known
            self._nodes[node] = value, is_known
            if value >= limit:
                return limit
        return value


def _read_pass_count(bits: _Bits) -> int:
    """Read how many coding passes a packet adds to a code block. A field of all ones leads on to the next."""
    count = 1
    for width in (1, 1, 2, 5):
        field = bits.take(width)
        count += field
        if field < (1 << width) - 1:
            return count
    return count + bits.take(7)


def _ends_segment(number: int, style: int) -> bool:
    """Tell whether the coder is ended after the pass with this number, from 1, so that a length is given there."""
    if style & _TERMINATE_EACH_PASS:
        return True
    # In bypass mode two raw passes and one coded pass take turns.
    return bool(style & _BYPASS) and number >= _PASSES_BEFORE_BYPASS and (number - _PASSES_BEFORE_BYPASS) % 3 != 1


class _CodeBlock:
    def __init__(self, bit_planes: int) -> None:
        self.full_passes = 3 * bit_planes - 2  # the first plane has one pass, and each other has three
        self.passes, self._length_bits = 0, 3

    def read_length(self, bits: _Bits, style: int) -> int:
        """Read what a packet adds to this block, and return its length in bytes."""
        first, last = self.passes + 1, self.passes + _read_pass_count(bits)
        while bits.take():
            self._length_bits += 1
        length = 0
        for number in range(first, last + 1) if style & (_BYPASS | _TERMINATE_EACH_PASS) else [last]:
            if number == last or _ends_segment(number, style):
                length += bits.take(self._length_bits + (number - self.passes).bit_length() - 1)
                self.passes = number
        return length


class _Subband:
    """The code blocks that one subband has in one precinct."""

    def __init__(self, rows: int, columns: int, bit_planes: int, style: int) -> None:
        self._rows, self._columns, self._bit_planes, self._style = rows, columns, bit_planes, style
        self._first_layers, self._zero_planes = _TagTree(rows, columns), _TagTree(rows, columns)
        self.blocks: dict[tuple[int, int], _CodeBlock] = {}  # those that a packet has had data for

    def read_length(self, bits: _Bits, layer: int) -> int:
        """Read this subband's part of a packet's header, and return how many bytes it has in the body."""
        length = 0
        for place in product(range(self._rows), range(self._columns)):
            if place in self.blocks:
                is_included = bool(bits.take())
            elif is_included := self._first_layers.read(bits, *place, limit=layer + 1) <= layer:
                zero_planes = self._zero_planes.read(bits, *place, limit=_MOST_BIT_PLANES)
                self.blocks[place] = _CodeBlock(self._bit_planes - zero_planes)
            if is_included:
                length += self.blocks[place].read_length(bits, self._style)
        return length


class _Precinct(NamedTuple):
    component: int
    resolution: int
    position: tuple[int, int]  # the row and column of its corner, at the image's full size
    subbands: list[_Subband]


def _subband_areas(samples: Area, levels: int, resolution: int) -> list[Area]:
    """Return where the subbands of a resolution lie: LL for the lowest, and HL, LH and HH for each other."""
    if resolution == 0:
        return [samples.reduced(1 << levels, 1 << levels)]
    half_step = 1 << levels - resolution
    shifts = (half_step, 0), (0, half_step), (half_step, half_step)
    return [samples.moved(-across, -down).reduced(2 * half_step, 2 * half_step) for across, down in shifts]


def _precincts(tile: Area, index: int, component: Component, coding: Coding) -> Iterator[_Precinct]:
    """Yield the precincts of one component, at each resolution."""
    samples = tile.reduced(component.step_across, component.step_down)
    for resolution, (width, height) in enumerate(coding.precinct_sizes):
        scale = 1 << coding.levels - resolution
        areas = _subband_areas(samples, coding.levels, resolution)
        # Above the lowest resolution a subband is half as large as the resolution, and so is its part of a precinct.
        part_size = (width // 2, height // 2) if resolution else (width, height)
        block_width, block_height = map(min, coding.block_size, part_size)
        first_subband = max(3 * resolution - 2, 0)
        for row, column in product(*samples.reduced(scale, scale).cells(width, height)):
            subbands = []
            for number, area in enumerate(areas, start=first_subband):
                rows, columns = area.within_cell(row, column, *part_size).cells(block_width, block_height)
                bit_planes = coding.bit_planes[number] if coding.reversible else 0
                subbands.append(_Subband(len(rows), len(columns), bit_planes, coding.block_style))
            top, left = row * height * scale * component.step_down, column * width * scale * component.step_across
            yield _Precinct(index, resolution, (max(top, tile.top), max(left, tile.left)), subbands)


def has_all_passes(
    packets: bytes, tile: Area, components: Sequence[Component], codings: Sequence[Coding], progression: Progression
) -> bool:
    """Tell whether each code block that has any data has all of it. Raise ValueError if packets are missing."""
    precincts = list[_Precinct]()
    for index, (component, coding) in enumerate(zip(components, codings, strict=True)):
        for precinct in _precincts(tile, index, component, coding):
            precincts.append(precinct)
            # A packet has at least one byte. This stops a header that claims millions of them.
            if len(precincts) * max(progression.layers, 1) > len(packets):
                raise ValueError("packets are missing")

    def rank(packet: tuple[_Precinct, int]) -> list[object]:
        precinct, layer = packet
        keys = {"l": layer, "r": precinct.resolution, "c": precinct.component, "p": precinct.position}
        return [keys[letter] for letter in _ORDERS[progression.order]]

    bits = _Bits(packets)
    for precinct, layer in sorted(product(precincts, range(progression.layers)), key=rank):
        bits.start_packet()
        has_data = bits.take()
        bits.end_packet(sum(subband.read_length(bits, layer) for subband in precinct.subbands) if has_data else 0)
    blocks = (block for precinct in precincts for subband in precinct.subbands for block in subband.blocks.values())
    return all(block.passes >= block.full_passes for block in blocks)
