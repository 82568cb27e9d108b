"""Parses and builds the chunks that a PNG file consists of, and checks their checksums.

After the signature, each chunk has the length of its body, a kind of four letters, the body, and a CRC-32 of the kind
and the body. IHDR, the header, comes first, the IDAT chunks hold the compressed pixels, and IEND comes last. PLTE is
the palette, tRNS gives transparency, and acTL, fcTL and fdAT make an animation. A kind that starts with a capital is
critical: a reader must understand it. The others are ancillary.

Before compression each row is filtered: its bytes are replaced by their differences from a prediction, which the row's
filter type makes from the bytes to the left and above.

This module must load without numpy, because `intact` uses it to compare identical files quickly.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, repeat
from typing import NamedTuple

from isal import isal_zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"  # the whole IEND chunk
XMP_KEYWORD = b"XML:com.adobe.xmp\0"  # starts the iTXt chunk that holds XMP
COMMENT_KEYWORD = b"Comment\0"  # starts the tEXt chunk that holds a comment

HEAD_BYTES = 8  # a chunk's length and kind
OVERHEAD_BYTES = 12  # its length, kind and checksum
START_BYTES = 33  # the signature and the IHDR chunk
_KIND_BYTES = _CHECKSUM_BYTES = 4

GREY, RGB, INDEXED, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6  # colour types
NONE, SUB, UP, AVERAGE, PAETH = range(5)  # filter types. NONE and SUB do not refer to the row above.

_CHANNELS = {GREY: 1, RGB: 3, INDEXED: 1, GREY_ALPHA: 2, RGBA: 4}
_VALID_DEPTHS = {GREY: (1, 2, 4, 8, 16), RGB: (8, 16), INDEXED: (1, 2, 4, 8), GREY_ALPHA: (8, 16), RGBA: (8, 16)}
_IHDR_FORMAT = ">IIBBBBB"
# The chunks that decide the samples or their orientation.
_SAMPLE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"eXIf")
# An interlaced image is stored in seven passes, each a sparse grid of its pixels. For each pass, this has its first row
# and column, and its steps down and across.
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_BATCH_BYTES = 2 << 20  # about so many bytes of IDAT chunks are checked and joined at a time
_IDAT_KIND_CHECKSUM = isal_zlib.crc32(b"IDAT")  # the checksum of each IDAT body continues from this

_unpack_checksum = struct.Struct(">I").unpack_from
_unpack_head = struct.Struct(">I4s").unpack_from


class PngLayout(NamedTuple):
    """An image's size and pixel format, as the IHDR chunk declares them."""

    width: int
    height: int
    depth: int  # the bits in a sample
    colour_type: int
    is_interlaced: bool = False

    @classmethod
    def parse(cls, body: bytes) -> "PngLayout":
        """Parse the body of an IHDR chunk. Raise ValueError if the standard does not allow its values."""
        width, height, depth, colour_type, compression, filtering, interlace = struct.unpack(_IHDR_FORMAT, body)
        if depth not in _VALID_DEPTHS.get(colour_type, ()) or compression or filtering or interlace > 1:
            raise ValueError("its header is invalid")
        return cls(width, height, depth, colour_type, bool(interlace))

    @property
    def channels(self) -> int:
        """The number of stored samples in a pixel. A palette index counts as one."""
        return _CHANNELS[self.colour_type]

    @property
    def has_alpha(self) -> bool:
        """Whether each pixel stores an alpha sample."""
        return self.colour_type in (GREY_ALPHA, RGBA)

    @property
    def row_bytes(self) -> int:
        """The size of a row's samples, rounded up to whole bytes."""
        return -(-self.width * self.channels * self.depth // 8)

    @property
    def pixel_bytes(self) -> int:
        """The size of a pixel, but at least 1. A filter looks this many bytes to the left."""
        return max(1, self.channels * self.depth // 8)

    @property
    def filtered_bytes(self) -> int:
        """The size of the decompressed pixel data, in which each row starts with a byte for its filter type."""
        if not self.is_interlaced:
            return self.height * (self.row_bytes + 1)
        return sum(reduced.height * (reduced.row_bytes + 1) for _, reduced in self.reduced_images())

    def reduced_images(self) -> list[tuple[tuple[slice, slice], "PngLayout"]]:
        """Return each interlace pass that has pixels: its rows and columns in the full image, and its own layout.

        The standard calls a pass's pixels a reduced image. An image that is not interlaced has a single pass.
        """
        images = []
        for top, left, down, across in _ADAM7 if self.is_interlaced else [(0, 0, 1, 1)]:
            width = len(range(left, self.width, across))
            height = len(range(top, self.height, down))
            if width and height:
                region = slice(top, None, down), slice(left, None, across)
                images.append((region, PngLayout(width, height, self.depth, self.colour_type)))
        return images

    def signature_and_ihdr(self) -> bytes:
        """Return the first bytes of a file that has this layout."""
        body = struct.pack(
            _IHDR_FORMAT, self.width, self.height, self.depth, self.colour_type, 0, 0, self.is_interlaced
        )
        return SIGNATURE + build_chunk(b"IHDR", body)


class ChunkIndex(NamedTuple):
    """The chunks of a PNG, sorted by their use. All checksums but those of IDAT have been checked."""

    layout: PngLayout
    # The body of the first chunk of each kind but IDAT, fcTL and fdAT. Of the iTXt chunks, only one with XMP counts.
    chunks: dict[bytes, bytes]
    idat_runs: list[tuple[int, int]]  # the start and end of each run of IDAT chunks, as `walk_chunks` gives them
    # The kind and body of each fcTL and fdAT chunk, in order. (IDAT, None) marks where the first IDAT lies among them.
    animation: list[tuple[bytes, memoryview | None]]
    end: int = 0  # the offset after IEND, or the length of the data if that chunk is missing


def build_chunk_parts(kind: bytes, *body_parts: bytes | memoryview) -> list[bytes | memoryview]:
    """Return a chunk as a list of its head, the parts of its body and its checksum, without copying the body."""
    checksum = isal_zlib.crc32(kind)
    for part in body_parts:
        checksum = isal_zlib.crc32(part, checksum)
    head = struct.pack(">I4s", sum(map(len, body_parts)), kind)
    return [head, *body_parts, checksum.to_bytes(_CHECKSUM_BYTES)]


def build_chunk(kind: bytes, body: bytes) -> bytes:
    """Return a whole chunk, with its length and checksum."""
    return b"".join(build_chunk_parts(kind, body))


def _count_run(data: bytes, position: int, length: int) -> int:
    """Count the consecutive whole chunks with the length and kind of the one at `position`, within `_BATCH_BYTES`."""
    stride = length + OVERHEAD_BYTES
    most_chunks = min(len(data) - position, _BATCH_BYTES) // stride
    if most_chunks < 2 or not data.startswith(data[position : position + HEAD_BYTES], position + stride):
        return 1
    batch = memoryview(data)[position : position + most_chunks * stride]
    heads = struct.iter_unpack(f"{HEAD_BYTES}s{stride - HEAD_BYTES}x", batch)
    _, equal_heads = next(groupby(heads))
    return len(list(equal_heads))


def walk_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's kind and the offsets at which its body starts and ends, up to IEND.

    Most writers cut the pixels into hundreds of IDAT chunks of one length. Such a run is yielded as one, from the start
    of its first body to the end of its last. IEND may be missing or cut off; any other broken chunk raises ValueError.
    """
    position = len(SIGNATURE)
    size = len(data)
    kind = b""
    while kind != b"IEND":
        length, kind = _unpack_head(data, position) if position + HEAD_BYTES <= size else (0, b"")
        if position + OVERHEAD_BYTES + length > size or not kind.isalpha():
            if END.startswith(data[position:].rstrip(b"\0")):
                return
            raise ValueError("it ends inside a chunk" if kind.isalpha() or not kind else "a chunk has no name")
        count = _count_run(data, position, length) if kind == b"IDAT" else 1
        start = position + HEAD_BYTES
        position += count * (OVERHEAD_BYTES + length)
        yield kind, start, position - _CHECKSUM_BYTES


def _is_harmless_damage(kind: bytes, body: memoryview, checksum: int, layout: PngLayout) -> bool:
    """Return whether a chunk with a bad checksum can be ignored, because it does not affect the samples."""
    # The damage may be in the kind itself. The checksum then matches under the true kind.
    if any(isal_zlib.crc32(body, isal_zlib.crc32(true_kind)) == checksum for true_kind in _SAMPLE_CHUNKS):
        return False
    is_unused_palette = kind == b"PLTE" and layout.colour_type != INDEXED
    is_ancillary = kind[:1].islower()
    return kind == b"IEND" or is_unused_palette or (is_ancillary and kind not in _SAMPLE_CHUNKS)


def read_layout(start_of_file: bytes) -> PngLayout:
    """Check and parse the IHDR chunk, given at least the first `START_BYTES` of a file."""
    return _parse_ihdr(start_of_file[len(SIGNATURE) : START_BYTES])


@lru_cache(maxsize=16)  # the files of a folder mostly have the same one
def _parse_ihdr(ihdr: bytes) -> PngLayout:
    """Check and parse the whole IHDR chunk."""
    if ihdr[HEAD_BYTES - _KIND_BYTES : HEAD_BYTES] == b"CgBI":
        raise NotImplementedError("it is Apple's CgBI, with other compression, channel order and alpha")
    body = ihdr[HEAD_BYTES : HEAD_BYTES + struct.calcsize(_IHDR_FORMAT)]
    if ihdr != build_chunk(b"IHDR", body):
        raise ValueError("its header is invalid")
    return PngLayout.parse(body)


def index_chunks(data: bytes) -> ChunkIndex:
    """List the chunks of the first PNG in these bytes.

    Raise ValueError for damage that affects the samples, and NotImplementedError for an unknown critical chunk.
    """
    index = ChunkIndex(read_layout(data), chunks={}, idat_runs=[], animation=[])
    view = memoryview(data)
    for kind, start, end in walk_chunks(data):
        if kind == b"IDAT":  # these checksums are checked only when the pixels are read
            if not index.idat_runs:
                index.animation.append((kind, None))
            index.idat_runs.append((start, end))
            continue

        body = view[start:end]
        (checksum,) = _unpack_checksum(data, end)
        if isal_zlib.crc32(view[start - _KIND_BYTES : end]) != checksum:
            if not _is_harmless_damage(kind, body, checksum, index.layout):
                raise ValueError("a checksum does not match")
        elif kind in (b"fcTL", b"fdAT"):
            index.animation.append((kind, body))
        elif kind[:1].isupper() and kind not in (*_SAMPLE_CHUNKS, b"IEND"):
            raise NotImplementedError(f"it needs its chunk {kind.decode()}")
        elif kind != b"iTXt" or data.startswith(XMP_KEYWORD, start):
            index.chunks.setdefault(kind, bytes(body))

    if not index.idat_runs:
        raise ValueError("it has no pixels")
    return index._replace(end=end + _CHECKSUM_BYTES if kind == b"IEND" else len(data))


def read_transparency_key(layout: PngLayout, chunks: dict[bytes, bytes]) -> list[int]:
    """Return the samples of the grey or RGB value that tRNS makes transparent, or an empty list if there is none."""
    body = chunks.get(b"tRNS", b"")
    if layout.colour_type not in (GREY, RGB) or not body:
        return []
    if len(body) != 2 * layout.channels:
        raise ValueError("its transparent colour is invalid")
    return [value & (2**layout.depth - 1) for value in struct.unpack(f">{layout.channels}H", body)]


def read_palette(chunks: dict[bytes, bytes]) -> bytes:
    """Return the palette's RGB triples. Raise ValueError if it is missing or invalid."""
    palette = chunks.get(b"PLTE")
    if not palette or len(palette) % 3:
        raise ValueError("its palette is missing or invalid")
    return palette


def read_idat_run(data: bytes, start: int, end: int) -> list[memoryview]:
    """Return the bodies of one run of IDAT chunks. Raise ValueError if a checksum does not match."""
    view = memoryview(data)
    length, _ = _unpack_head(data, start - HEAD_BYTES)
    bodies = [view[offset : offset + length] for offset in range(start, end + 1, length + OVERHEAD_BYTES)]

    whole_chunks = view[start - HEAD_BYTES : end + _CHECKSUM_BYTES]
    stored_checksums = [checksum for (checksum,) in struct.iter_unpack(f">{HEAD_BYTES + length}xI", whole_chunks)]
    if list(map(isal_zlib.crc32, bodies, repeat(_IDAT_KIND_CHECKSUM))) != stored_checksums:
        raise ValueError("a checksum does not match")
    return bodies


def read_image_data(data: bytes, idat_runs: list[tuple[int, int]]) -> Iterator[bytes]:
    """Yield the compressed pixels, checked, and joined into a few large pieces: a file may have thousands of chunks."""
    batch: list[memoryview] = []
    batch_start = 0
    for start, end in idat_runs:
        if batch and end - batch_start > _BATCH_BYTES:
            yield b"".join(batch)
            batch = []
            batch_start = start
        batch += read_idat_run(data, start, end)
    yield b"".join(batch)


def read_comment(start_of_file: bytes) -> str | None:
    """Return the comment that imgops writes directly after IHDR, if any, given a file's first few hundred bytes."""
    kind_start, body_start = START_BYTES + HEAD_BYTES - _KIND_BYTES, START_BYTES + HEAD_BYTES
    if not start_of_file.startswith(SIGNATURE) or not start_of_file.startswith(b"tEXt" + COMMENT_KEYWORD, kind_start):
        return None
    length = int.from_bytes(start_of_file[START_BYTES:kind_start])
    return start_of_file[body_start + len(COMMENT_KEYWORD) : body_start + length].decode("latin-1")
