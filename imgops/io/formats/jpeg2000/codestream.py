"""What a JPEG 2000 codestream holds: its size and type, whether it is whole, and whether it is lossy."""

from functools import cache, partial
from typing import NamedTuple

from imgops.io.formats.jpeg2000 import markers
from imgops.io.formats.jpeg2000.coding import read_codings, read_progression
from imgops.io.formats.jpeg2000.markers import START, Contents, Size
from imgops.io.formats.shared.request import ReadRequest

_CHROMA_STEPS = ([(1, 1), (2, 2), (2, 2)], [(1, 1), (2, 1), (2, 1)])
# These move the packet headers, reorder the packets or shift their bit planes, which `packets` does not follow.
_UNUSUAL_PACKETS = {markers.POC, markers.PPM, markers.PPT, markers.RGN}
_HIGH_THROUGHPUT = 0x40  # a flag of a code block's style


class Codestream(NamedTuple):
    data: bytes
    end: int  # the offset after its end marker
    shape: tuple[int, int, int]
    bits: int
    signed: bool
    subsampled: bool  # its chroma is, and the decoder then gives RGB
    lossy: bool  # it may be; see `_is_lossy`

    @property
    def dtype(self) -> str:
        return f"{'int' if self.signed else 'uint'}{8 if self.bits <= 8 else 16 if self.bits <= 16 else 32}"


def _is_lossless(size: Size, contents: Contents, number: int) -> bool:
    """Tell from a tile's packet headers that it is lossless. Raise ValueError if they show that packets are missing."""
    from imgops.io.formats.jpeg2000.packets import has_all_passes

    tile = contents.tiles[number]
    headers = tile.segments, contents.main_header
    if any(marker in _UNUSUAL_PACKETS for segments in headers for marker, _ in segments):
        return False
    codings, packets = read_codings(headers, len(size.components)), b"".join(tile.parts)
    try:
        complete = has_all_passes(packets, size.tile_area(number), size.components, codings, read_progression(headers))
    except ValueError:
        # HTJ2K's packet headers are like the usual ones only as long as no refinement passes follow.
        if any(coding.block_style & _HIGH_THROUGHPUT for coding in codings):
            return False
        raise
    return complete and all(coding.reversible for coding in codings)


def _is_lossy(request: ReadRequest, size: Size, contents: Contents) -> bool:
    """Tell whether the file may have lost anything. Raise ValueError if packets are missing.

    Reading the packet headers is slow, and only a mask is read differently for being lossless. So a file counts as
    lossy unless the command has a mask.
    """
    is_lossless = cache(partial(_is_lossless, size, contents))
    for number, tile in contents.tiles.items():
        if not tile.shows_a_cut:
            is_lossless(number)  # for its check that no packet is missing
    return not (request.options.may_be_mask and all(map(is_lossless, contents.tiles)))


def read_codestream(request: ReadRequest, data: bytes, is_ycc: bool) -> Codestream:
    if not data.startswith(START):
        raise ValueError("its pixels are missing")
    size = Size.parse(data)
    left, top, right, bottom = size.image
    shape = max(bottom - top, 0), max(right - left, 0), len(size.components)
    request.limit((max(shape[-1] // 4, 1), *shape[:2]))
    if len({component.depth for component in size.components}) > 1:
        raise request.unsupported("JPEG 2000 whose components differ in depth")
    steps = [(across, down) for _, across, down in size.components]
    subsampled = set(steps) != {(1, 1)}
    if subsampled and (not is_ycc or steps not in _CHROMA_STEPS or left or top):
        raise request.unsupported("JPEG 2000 with subsampled components, other than sYCC's")
    signed, bits = divmod(size.components[0].depth, 128)
    if bits + 1 > 31:
        raise request.unsupported(f"JPEG 2000 of {bits + 1} bits")
    contents = markers.read_contents(data, size)
    return Codestream(data, contents.end, shape, bits + 1, bool(signed), subsampled, _is_lossy(request, size, contents))
