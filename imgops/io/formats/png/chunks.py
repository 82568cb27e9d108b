"""PNG's container: chunks, their checksums, and the metadata in them."""

import struct
from collections.abc import Iterator
from itertools import groupby, repeat
from typing import NamedTuple

from isal import isal_zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"
_DECIDING = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"eXIf")  # the samples, or their turn
XMP_KEYWORD = b"XML:com.adobe.xmp\0"
# The passes of an interlaced picture: the first row and column of each, and its steps down and across.
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_BATCH_BYTES = 2 << 20
HEAD_BYTES, FRAME_BYTES = 8, 12  # a chunk's length and kind; and those with its checksum
START_BYTES = 33  # the signature and IHDR
_IDAT_CHECKSUM = isal_zlib.crc32(b"IDAT")  # from which that of a body goes on
_checksum = struct.Struct(">I").unpack_from
_chunk_head = struct.Struct(">I4s").unpack_from


class Layout(NamedTuple):
    """The IHDR chunk."""

    width: int
    height: int
    depth: int
    colour_type: int
    interlaced: bool = False

    @classmethod
    def parse(cls, body: bytes) -> "Layout":
        width, height, depth, colour_type, compression, filtering, interlace = struct.unpack(">IIBBBBB", body)
        if depth not in _DEPTHS.get(colour_type, ()) or compression or filtering or interlace > 1:
            raise ValueError("its header is invalid")
        return cls(width, height, depth, colour_type, bool(interlace))

    @property
    def channels(self) -> int:
        return _CHANNELS[self.colour_type]

    @property
    def row_bytes(self) -> int:
        return -(-self.width * self.channels * self.depth // 8)

    @property
    def pixel_bytes(self) -> int:
        """How far back a filter looks."""
        return max(1, self.channels * self.depth // 8)

    @property
    def filtered_bytes(self) -> int:
        """The size of the inflated stream, in which a filter's number leads each row."""
        return sum(part.height * (part.row_bytes + 1) for _, part in self.passes())

    def passes(self) -> list[tuple[tuple[slice, slice], "Layout"]]:
        """The pictures that the stream holds one after the other, and where the pixels of each belong."""
        found = []
        for top, left, down, across in _ADAM7 if self.interlaced else [(0, 0, 1, 1)]:
            width, height = len(range(left, self.width, across)), len(range(top, self.height, down))
            if width and height:
                place = slice(top, None, down), slice(left, None, across)
                found.append((place, Layout(width, height, self.depth, self.colour_type)))
        return found

    def start(self) -> bytes:
        """The signature and this chunk."""
        return SIGNATURE + chunk(b"IHDR", struct.pack(">IIBBBBB", *self[:4], 0, 0, self.interlaced))


def chunk_parts(kind: bytes, *bodies: bytes | memoryview) -> list[bytes | memoryview]:
    """A chunk, in pieces that need no copy."""
    checksum = isal_zlib.crc32(kind)
    for body in bodies:
        checksum = isal_zlib.crc32(body, checksum)
    return [struct.pack(">I4s", sum(map(len, bodies)), kind), *bodies, checksum.to_bytes(4)]


def chunk(kind: bytes, body: bytes) -> bytes:
    return b"".join(chunk_parts(kind, body))


def _count_alike(data: bytes, position: int, length: int) -> int:
    """How many whole chunks in a row have the length and kind of this one, up to a batch of them."""
    stride = length + FRAME_BYTES
    room = min(len(data) - position, _BATCH_BYTES) // stride
    if room < 2 or not data.startswith(data[position : position + HEAD_BYTES], position + stride):
        return 1
    heads = struct.iter_unpack(f"{HEAD_BYTES}s{stride - HEAD_BYTES}x", memoryview(data)[position:][: room * stride])
    _, alike = next(groupby(heads))
    return len(list(alike))


def walk(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk up to IEND, or to where that is missing: its kind, and where its body starts and ends.

    Most writers cut the pixels into hundreds of IDAT chunks of one length. Such a run comes as one span, from the
    start of its first body to the end of its last.
    """
    position, kind, size = len(SIGNATURE), b"", len(data)
    while kind != b"IEND":
        length, kind = _chunk_head(data, position) if position + HEAD_BYTES <= size else (0, b"")
        if position + FRAME_BYTES + length > size or not kind.isalpha():
            if END.startswith(data[position:].rstrip(b"\0")):
                return
            raise ValueError("it ends inside a chunk" if kind.isalpha() or not kind else "a chunk has no name")
        count = _count_alike(data, position, length) if kind == b"IDAT" else 1
        start = position + HEAD_BYTES
        position += count * (FRAME_BYTES + length)
        yield kind, start, position - 4


class Outline(NamedTuple):
    """A file's chunks. All their checksums have been checked, but for IDAT's."""

    layout: Layout
    chunks: dict[bytes, bytes]  # the first of each kind; of the iTXt chunks, the one with XMP
    spans: list[tuple[int, int]]  # where the runs of IDAT chunks lie
    animation: list[tuple[bytes, memoryview | None]]  # the fcTL and fdAT chunks, and where IDAT is among them
    end: int = 0  # the offset after IEND; the length of the data if that chunk is missing


def _may_be_left_out(kind: bytes, body: memoryview, checksum: int, layout: Layout) -> bool:
    """Whether a chunk with a bad checksum says nothing of the samples. The damage may be in its name."""
    if any(isal_zlib.crc32(body, isal_zlib.crc32(name)) == checksum for name in _DECIDING):
        return False
    return (
        kind == b"IEND"
        or (kind == b"PLTE" and layout.colour_type != 3)
        or (kind[:1].islower() and kind not in _DECIDING)
    )


def read_layout(start_of_file: bytes) -> Layout:
    if start_of_file[12:16] == b"CgBI":
        raise NotImplementedError("it is Apple's CgBI, with other compression, channel order and alpha")
    if start_of_file[8:33] != chunk(b"IHDR", start_of_file[16:29]):
        raise ValueError("its header is invalid")
    return Layout.parse(start_of_file[16:29])


def read_outline(data: bytes) -> Outline:
    outline, view = Outline(read_layout(data), {}, [], []), memoryview(data)
    for kind, start, end in walk(data):
        if kind == b"IDAT":  # their checksums wait until the pixels are wanted
            if not outline.spans:
                outline.animation.append((kind, None))
            outline.spans.append((start, end))
            continue
        body, (checksum,) = view[start:end], _checksum(data, end)
        if isal_zlib.crc32(view[start - 4 : end]) != checksum:
            if not _may_be_left_out(kind, body, checksum, outline.layout):
                raise ValueError("a checksum does not match")
        elif kind in (b"fcTL", b"fdAT"):
            outline.animation.append((kind, body))
        elif kind[:1].isupper() and kind not in (*_DECIDING, b"IEND"):
            raise NotImplementedError(f"it needs its chunk {kind.decode()}")
        elif kind != b"iTXt" or data.startswith(XMP_KEYWORD, start):
            outline.chunks.setdefault(kind, bytes(body))
    if not outline.spans:
        raise ValueError("it has no pixels")
    return outline._replace(end=end + 4 if kind == b"IEND" else len(data))


def transparency_key(layout: Layout, chunks: dict[bytes, bytes]) -> list[int]:
    """The stored grey or colour that is transparent, if there is one."""
    stated = chunks.get(b"tRNS", b"")
    if layout.colour_type not in (0, 2) or not stated:
        return []
    if len(stated) != 2 * layout.channels:
        raise ValueError("its transparent colour is invalid")
    return [value & (2**layout.depth - 1) for value in struct.unpack(f">{layout.channels}H", stated)]


def palette_of(chunks: dict[bytes, bytes]) -> bytes:
    if not (palette := chunks.get(b"PLTE")) or len(palette) % 3:
        raise ValueError("its palette is missing or invalid")
    return palette


def checked_bodies(data: bytes, start: int, end: int) -> list[memoryview]:
    """The bodies of one run of IDAT chunks."""
    view, (length, _) = memoryview(data), _chunk_head(data, start - HEAD_BYTES)
    bodies = [view[first : first + length] for first in range(start, end + 1, length + FRAME_BYTES)]
    stated = struct.iter_unpack(f">{HEAD_BYTES + length}xI", view[start - HEAD_BYTES : end + 4])
    if list(map(isal_zlib.crc32, bodies, repeat(_IDAT_CHECKSUM))) != [checksum for (checksum,) in stated]:
        raise ValueError("a checksum does not match")
    return bodies


def image_data(data: bytes, spans: list[tuple[int, int]]) -> Iterator[bytes]:
    """The bodies of these chunks, checked, and joined into a few large pieces: files have thousands."""
    batch, first = list[memoryview](), 0
    for start, end in spans:
        if batch and end - first > _BATCH_BYTES:
            yield b"".join(batch)
            batch, first = [], start
        batch += checked_bodies(data, start, end)
    yield b"".join(batch)


def comment_of(start: bytes) -> str | None:
    """The comment that imgops wrote, from a file's first few hundred bytes."""
    if not start.startswith(SIGNATURE) or start[37:49] != b"tEXtComment\0":
        return None
    return start[49 : 41 + int.from_bytes(start[33:37])].decode("latin-1")
