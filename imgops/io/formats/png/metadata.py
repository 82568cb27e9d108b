"""Reads and writes the chunks that hold a PNG's resolution, colour space, EXIF and XMP.

pHYs holds the resolution, iCCP an ICC colour profile, eXIf the EXIF block, and an iTXt (text) chunk the XMP.
"""

import struct
from functools import lru_cache

from isal import isal_zlib

from imgops.core.header import Metadata
from imgops.io.formats.png.chunks import COMMENT_KEYWORD, XMP_KEYWORD, build_chunk
from imgops.io.formats.shared.deflating import deflate
from imgops.io.metadata.exif_xmp import build_exif_block, build_xmp_packet, merge_exif

_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")  # each declares a colour space without an ICC profile
_METADATA_CHUNKS = {*_COLOUR_CHUNKS, b"pHYs", b"iCCP", b"iTXt", b"eXIf"}
_MOST_METADATA_BYTES = 64 << 20
_PHYS = struct.Struct(">IIB")  # the pHYs chunk: pixels a unit across and down, and whether the unit is the metre
_METRES_IN_AN_INCH = 0.0254


def _inflate_metadata(stream: bytes) -> bytes | None:
    """Decompress an ICC profile or an XMP packet. Return None if it is broken or too large."""
    inflater = isal_zlib.decompressobj()
    try:
        inflated = inflater.decompress(stream, _MOST_METADATA_BYTES)
    except isal_zlib.error:  # type: ignore[misc]
        return None  # The chunk's checksum matched, so it was written like this, and the pixels are unaffected.
    return inflated if inflater.eof else None


def read_metadata(chunks: dict[bytes, bytes]) -> Metadata:
    """Return the metadata in a file's chunks, given the body of each by its kind."""
    return _parse_chunks(tuple([(kind, body) for kind, body in chunks.items() if kind in _METADATA_CHUNKS]))


@lru_cache(maxsize=4)
def _parse_chunks(kinds_and_bodies: tuple[tuple[bytes, bytes], ...]) -> Metadata:
    """Return the metadata in these chunks. Files with the same chunks get one object, and so share their plan."""
    chunks = dict(kinds_and_bodies)
    metadata = Metadata(png_colour=tuple((kind, chunks[kind]) for kind in _COLOUR_CHUNKS if kind in chunks))
    if len(chunks.get(b"pHYs", b"")) == _PHYS.size:
        across, down, is_per_metre = _PHYS.unpack(chunks[b"pHYs"])
        if across and down:
            resolution = (across / 100, down / 100) if is_per_metre else (across, down)
            metadata = metadata._replace(resolution=resolution, resolution_unit="cm" if is_per_metre else "none")

    if b"iCCP" in chunks:
        _, _, after_name = chunks[b"iCCP"].partition(b"\0")
        metadata = metadata._replace(icc=_inflate_metadata(after_name[1:]))  # after the compression method

    if text := chunks.get(b"iTXt", b"").removeprefix(XMP_KEYWORD):
        is_compressed = text[0]
        packet = text[2:].split(b"\0", 2)[-1]  # after the compression method, language and translated keyword
        metadata = metadata._replace(xmp=_inflate_metadata(packet) if is_compressed else packet)
    return merge_exif(metadata, chunks.get(b"eXIf"))


def _build_resolution_chunk(metadata: Metadata) -> bytes:
    """Return the pHYs chunk, or no bytes if the resolution is unknown, out of range, or says only "square pixels"."""
    if not metadata.resolution:
        return b""
    if metadata.dpi:
        across, down = (round(dots / _METRES_IN_AN_INCH) for dots in metadata.dpi)
    else:
        across, down = map(round, metadata.resolution)
    is_in_range = 0 < across < 2**31 and 0 < down < 2**31
    if not is_in_range or (not metadata.dpi and across == down):
        return b""
    return build_chunk(b"pHYs", _PHYS.pack(across, down, bool(metadata.dpi)))


def build_metadata_chunks(metadata: Metadata, comment: str | None) -> bytes:
    """Return the chunks that follow the header chunk. A comment comes first, where `read_comment` looks for it."""
    chunks = []
    if comment:
        chunks.append(build_chunk(b"tEXt", COMMENT_KEYWORD + comment.encode("ascii")))
    for kind, body in metadata.png_colour:
        if not (metadata.icc and kind == b"sRGB"):  # a file may not have both
            chunks.append(build_chunk(kind, body))
    if metadata.icc:
        chunks.append(build_chunk(b"iCCP", b"ICC profile\0\0" + deflate(metadata.icc)))
    chunks.append(_build_resolution_chunk(metadata))
    if xmp := build_xmp_packet(metadata):
        chunks.append(build_chunk(b"iTXt", XMP_KEYWORD + bytes(4) + xmp))  # uncompressed, and in no language
    if exif := build_exif_block(metadata):
        chunks.append(build_chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")))
    return b"".join(chunks)
