"""WebP, by libwebp through Pillow and imagecodecs."""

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
from imgops.io.formats.shared.metadata import exif_block, with_durations, xmp_packet
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import orient, upright

_FRAME_HEADER = 16


def _stated_length(data: bytes) -> int:
    return 8 + int.from_bytes(data[4:8], "little")


def _chunks(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Each chunk's kind, and where its body starts. The chunks inside an animation's frames are among them."""
    position, end = 12, _stated_length(data)
    if end > len(data):
        raise ValueError("it is shorter than its header says")
    while position + 8 <= end:
        kind, size = data[position : position + 4], int.from_bytes(data[position + 4 : position + 8], "little")
        yield kind, position + 8
        position += 8 + (_FRAME_HEADER if kind == b"ANMF" else size + size % 2)


def _durations(data: bytes) -> list[float]:
    """Return how long each frame is shown, in seconds. A frame's header has it after its place and size."""
    frames = (start for kind, start in _chunks(data) if kind == b"ANMF")
    return [int.from_bytes(data[start + 12 : start + 15], "little") / 1000 for start in frames]


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    chunks = dict(_chunks(data))
    request.refuse_image_at(_stated_length(data))
    if start := chunks.get(b"VP8X"):  # libwebp allocates the canvas on opening
        request.limit(tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (start + 4, start + 7)))
    with pillow.opened(data, WebPImageFile) as image:
        alpha = image.mode == "RGBA"
        spec = ImageSpec((getattr(image, "n_frames", 1), image.height, image.width, 3 + alpha), "uint8", alpha=alpha)
        metadata = with_durations(pillow.metadata_of(image), _durations(data))
    header = Header(request.name, spec._replace(lossy=b"VP8 " in chunks), "webp", metadata)
    request.limit(spec.shape)
    header, orientation = upright(header, not request.options.no_orient)

    def decode() -> Array:
        if b"ANIM" in chunks:
            return orient(pillow.decode_frames(data, WebPImageFile, spec), orientation)
        return orient(imagecodecs.webp_decode(data, hasalpha=alpha)[None], orientation)  # with no canvas to copy

    return LazySource(header, decode, data)


def encoder(target: WriteRequest) -> Encoder:
    quality, metadata = target.options.quality, target.metadata

    def encode(pages: Array) -> list[bytes | memoryview]:
        image, file = Image.fromarray(pages[0] if pages.shape[-1] > 1 else pages[0, ..., 0]), io.BytesIO()
        profile = metadata.icc if pages.shape[-1] > 2 else None  # grey is stored as RGB
        # Without `exact`, the colour under transparent pixels is lost. For lossless, quality is the effort.
        settings = {"lossless": True, "quality": 25, "method": 1} if quality is None else {"quality": quality}
        exif, xmp = exif_block(metadata) or b"", xmp_packet(metadata) or b""
        image.save(file, "WEBP", exact=True, icc_profile=profile, exif=exif, xmp=xmp, **settings)
        return [file.getbuffer()]

    return WholeEncoder(target.spec, encode)
