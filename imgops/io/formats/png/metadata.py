"""The chunks that hold a PNG's resolution, colour space, EXIF and XMP."""

import struct

from isal import isal_zlib

from imgops.core.header import Metadata
from imgops.io.formats.png.chunks import XMP_KEYWORD, chunk
from imgops.io.formats.shared.deflating import deflate
from imgops.io.formats.shared.metadata import exif_block, with_exif, xmp_packet

_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_LARGEST_METADATA = 64 << 20


def _inflate_metadata(stream: bytes) -> bytes | None:
    inflater = isal_zlib.decompressobj()
    try:
        inflated = inflater.decompress(stream, _LARGEST_METADATA)
    except isal_zlib.error:  # type: ignore[misc]
        return None  # Its checksum held, so it was written like this; the pixels are unaffected.
    return inflated if inflater.eof else None


def read_metadata(chunks: dict[bytes, bytes]) -> Metadata:
    metadata = Metadata(png_colour=tuple((kind, chunks[kind]) for kind in _COLOUR_CHUNKS if kind in chunks))
    if len(chunks.get(b"pHYs", b"")) == 9:
        across, down, metres = struct.unpack(">IIB", chunks[b"pHYs"])
        if across and down:
            size = (across / 100, down / 100) if metres else (across, down)
            metadata = metadata._replace(resolution=size, unit="cm" if metres else "none")
    if b"iCCP" in chunks:
        metadata = metadata._replace(icc=_inflate_metadata(chunks[b"iCCP"].partition(b"\0")[2][1:]))
    if text := chunks.get(b"iTXt", b"").removeprefix(XMP_KEYWORD):
        packet = text[2:].split(b"\0", 2)[-1]  # after the language and the translated keyword
        metadata = metadata._replace(xmp=_inflate_metadata(packet) if text[0] else packet)
    return with_exif(metadata, chunks.get(b"eXIf"))


def metadata_chunks(metadata: Metadata, comment: str | None) -> bytes:
    """The chunks that follow IHDR. A comment comes first, where `comment_of` finds it."""
    chunks = [chunk(b"tEXt", b"Comment\0" + comment.encode("ascii"))] if comment else []
    chunks += [chunk(kind, body) for kind, body in metadata.png_colour if not (metadata.icc and kind == b"sRGB")]
    if metadata.icc:
        chunks.append(chunk(b"iCCP", b"ICC profile\0\0" + deflate(metadata.icc)))
    if metadata.resolution:
        sizes = (
            [round(dots / 0.0254) for dots in metadata.dpi] if metadata.dpi else list(map(round, metadata.resolution))
        )
        if min(sizes) > 0 and max(sizes) < 2**31 and (metadata.dpi or sizes[0] != sizes[1]):
            chunks.append(chunk(b"pHYs", struct.pack(">IIB", *sizes, bool(metadata.dpi))))
    if xmp := xmp_packet(metadata):
        chunks.append(chunk(b"iTXt", XMP_KEYWORD + bytes(4) + xmp))
    if exif := exif_block(metadata):
        chunks.append(chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")))
    return b"".join(chunks)
