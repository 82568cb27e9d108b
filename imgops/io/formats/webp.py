"""Reads and writes WebP, with libwebp through Pillow and imagecodecs. An animation's frames are read as pages.

A file is a RIFF container: a header, and then chunks that each have a type, a size and a body. "VP8 " holds lossy
pixels, VP8X the size of the canvas, ANIM an animation's settings, and ANMF one of its frames.
"""

import io
from collections.abc import Iterator

import imagecodecs
from PIL import Image
from PIL.WebPImagePlugin import WebPImageFile

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared import pillow
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest, add_durations
from imgops.io.formats.shared.samples import apply_orientation, orient_header
from imgops.io.metadata.exif_xmp import build_exif_block, build_xmp_packet

_FILE_HEADER_BYTES = 12  # "RIFF", a size and "WEBP"
_CHUNK_HEADER_BYTES = 8  # a type and a size
_FRAME_HEADER_BYTES = 16  # in an ANMF chunk, before that frame's own chunks
_FRAME_DURATION_OFFSET = 12  # in that header, after the frame's position and size


def open_source(request: ReadRequest) -> Source:
    """Open a WebP as RGB or RGBA pages."""
    data = request.read_all()
    chunk_offsets = dict(_iter_chunks(data))
    request.refuse_image_appended_at(_declared_file_size(data))
    if vp8x_offset := chunk_offsets.get(b"VP8X"):  # libwebp allocates the canvas on opening, so check its size first
        canvas_width = _read_uint24(data, vp8x_offset + 4) + 1
        canvas_height = _read_uint24(data, vp8x_offset + 7) + 1
        request.check_pixel_limit((1, canvas_height, canvas_width))

    with pillow.open_image(data, WebPImageFile) as image:
        has_alpha = image.mode == "RGBA"
        shape = (getattr(image, "n_frames", 1), image.height, image.width, 4 if has_alpha else 3)
        metadata = add_durations(pillow.read_metadata(image), _read_durations(data))
    request.check_pixel_limit(shape)
    spec = ImageSpec(shape, "uint8", has_alpha=has_alpha, lossy=b"VP8 " in chunk_offsets)
    header, orientation = orient_header(Header(request.name, spec, "webp", metadata), not request.options.no_orient)

    def decode() -> Array:
        if b"ANIM" in chunk_offsets:
            pages = pillow.decode_frames(data, WebPImageFile, spec)
        else:  # unlike Pillow, imagecodecs has no canvas to copy
            pages = imagecodecs.webp_decode(data, hasalpha=has_alpha)[None]
        return apply_orientation(pages, orientation)

    return LazySource(header, decode, data)


def _declared_file_size(data: bytes) -> int:
    """Return the size of the file according to its RIFF header."""
    return _CHUNK_HEADER_BYTES + int.from_bytes(data[4:8], "little")


def _read_uint24(data: bytes, offset: int) -> int:
    """Return the little-endian integer of three bytes at this offset."""
    return int.from_bytes(data[offset : offset + 3], "little")


def _iter_chunks(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's type and the offset of its body, including the chunks inside an animation's frames."""
    end = _declared_file_size(data)
    if end > len(data):
        raise ValueError("it is shorter than its header says")
    position = _FILE_HEADER_BYTES
    while (body_offset := position + _CHUNK_HEADER_BYTES) <= end:
        chunk_type = data[position : position + 4]
        size = int.from_bytes(data[position + 4 : body_offset], "little")
        yield chunk_type, body_offset
        padded_size = size + size % 2
        position = body_offset + (_FRAME_HEADER_BYTES if chunk_type == b"ANMF" else padded_size)


def _read_durations(data: bytes) -> list[float]:
    """Return how long each frame of an animation is shown, in seconds."""
    frame_offsets = (offset for chunk_type, offset in _iter_chunks(data) if chunk_type == b"ANMF")
    return [_read_uint24(data, offset + _FRAME_DURATION_OFFSET) / 1000 for offset in frame_offsets]


def encoder(request: WriteRequest) -> Encoder:
    """Return an encoder for a WebP, which is lossless unless --quality is given."""
    metadata = request.metadata
    quality = request.options.quality
    # In lossless mode, libwebp's "quality" is the effort.
    settings = {"lossless": True, "quality": 25, "method": 1} if quality is None else {"quality": quality}

    def encode(pages: Array) -> list[bytes | memoryview]:
        channels = pages.shape[-1]
        image = Image.fromarray(pages[0] if channels > 1 else pages[0, ..., 0])
        profile = metadata.icc if channels > 2 else None  # grey is stored as RGB, which a grey profile does not suit
        exif = build_exif_block(metadata) or b""
        xmp = build_xmp_packet(metadata) or b""
        file = io.BytesIO()
        # Without `exact`, the colour under transparent pixels is lost.
        image.save(file, "WEBP", exact=True, icc_profile=profile, exif=exif, xmp=xmp, **settings)
        return [file.getbuffer()]

    return WholeEncoder(request.spec, encode)
