"""PNG's container: chunks, their checksums, and the metadata in them."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from isal import isal_zlib

from imgops.formats.shared.metadata import exif_block, with_exif
from imgops.spec.header import Metadata

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END = b"\0\0\0\0IEND\xaeB`\x82"
_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_LARGEST_PROFILE = 64 << 20
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_BATCH_BYTES = 2 << 20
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


def walk(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk up to IEND: its kind, and where its body starts and ends."""
    position, kind, size = len(SIGNATURE), b"", len(data)
    while kind != b"IEND":
        if position + 8 > size:
            raise ValueError("it ends before its last chunk")
        length, kind = _chunk_head(data, position)
        yield kind, position + 8, position + 8 + length
        position += 12 + length


def checked(data: bytes, start: int, end: int) -> memoryview:
    """A chunk's body, if its checksum holds."""
    view = memoryview(data)
    if isal_zlib.crc32(view[start - 4 : end]).to_bytes(4) != data[end : end + 4]:
        raise ValueError("it ends inside a chunk" if end + 4 > len(data) else "a checksum does not match")
    return view[start:end]


def image_data(data: bytes, spans: list[tuple[int, int]]) -> Iterator[bytes]:
    """The bodies of these chunks, checked, and joined into a few large pieces: files have thousands."""
    view, crc32, batch, first = memoryview(data), isal_zlib.crc32, [], 0
    for start, end in spans:
        if crc32(view[start - 4 : end]) != _checksum(data, end)[0]:
            raise ValueError("a checksum does not match")
        batch.append(view[start:end])
        if end - first > _BATCH_BYTES:
            yield b"".join(batch)
            batch, first = [], end
    if batch:
        yield b"".join(batch)


def read_metadata(chunks: dict[bytes, bytes]) -> Metadata:
    metadata = Metadata(png_colour=tuple((kind, chunks[kind]) for kind in _COLOUR_CHUNKS if kind in chunks))
    if len(chunks.get(b"pHYs", b"")) == 9:
        across, down, metres = struct.unpack(">IIB", chunks[b"pHYs"])
        if across and down:
            size = (across / 100, down / 100) if metres else (across, down)
            metadata = metadata._replace(resolution=size, unit="cm" if metres else "none")
    if b"iCCP" in chunks:
        inflater = isal_zlib.decompressobj()
        try:
            profile = inflater.decompress(chunks[b"iCCP"].partition(b"\0")[2][1:], _LARGEST_PROFILE)
            metadata = metadata._replace(icc=profile if inflater.eof else None)
        except isal_zlib.error:  # type: ignore[misc]
            pass  # Its checksum held, so it was written like this; the pixels are unaffected.
    return with_exif(metadata, chunks.get(b"eXIf"))


def metadata_chunks(metadata: Metadata, comment: str | None) -> bytes:
    """The chunks that follow IHDR. A comment comes first, where `comment_of` finds it."""
    chunks = [chunk(b"tEXt", b"Comment\0" + comment.encode("ascii"))] if comment else []
    chunks += [chunk(kind, body) for kind, body in metadata.png_colour if not (metadata.icc and kind == b"sRGB")]
    if metadata.icc:
        chunks.append(chunk(b"iCCP", b"ICC profile\0\0" + isal_zlib.compress(metadata.icc)))
    if metadata.resolution:
        sizes = (
            [round(dots / 0.0254) for dots in metadata.dpi] if metadata.dpi else list(map(round, metadata.resolution))
        )
        if min(sizes) > 0 and max(sizes) < 2**31 and (metadata.dpi or sizes[0] != sizes[1]):
            chunks.append(chunk(b"pHYs", struct.pack(">IIB", *sizes, bool(metadata.dpi))))
    if exif := exif_block(metadata):
        chunks.append(chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")))
    return b"".join(chunks)


def comment_of(start: bytes) -> str | None:
    """The comment that imgops wrote, from a file's first few hundred bytes."""
    if not start.startswith(SIGNATURE) or start[37:49] != b"tEXtComment\0":
        return None
    return start[49 : 41 + int.from_bytes(start[33:37])].decode("latin-1")
