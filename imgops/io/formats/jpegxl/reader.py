"""Opens a JPEG XL file, which is either a bare codestream or a container of boxes with a codestream and metadata.

The codestream is the compressed image. A still image is decoded when its samples are first read. An animation is
decoded when it is opened, because no header counts its frames.
"""

import inspect
import io
from collections.abc import Iterator
from typing import Any

import imagecodecs
import numpy as np

from imgops.core.arrays import Array
from imgops.core.filetypes import BARE_JPEG_XL
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import Source
from imgops.io.formats.jpegxl.header import ALPHA, BLACK, SPOT_COLOUR, JpegXlHeader, parse_header
from imgops.io.formats.shared.isobmff import end_of_first_file, iter_boxes
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import (
    apply_orientation,
    declared_bits,
    normalise_alpha,
    orient_header,
    scale_to_8_bits,
)
from imgops.io.formats.shared.sources import ThreadedLazySource
from imgops.io.metadata.exif_xmp import merge_exif

# Kinds of box. brob is another box, compressed with Brotli. jbrd marks a repacked JPEG, and allows it to be rebuilt.
_CODESTREAM, _PARTIAL_CODESTREAM, _BROTLI, _JPEG_RECONSTRUCTION = b"jxlc", b"jxlp", b"brob", b"jbrd"
_EXIF, _XMP = b"Exif", b"xml "
_MOST_METADATA_BYTES = 16 << 20
_SIGNATURE_AND_SIZE_BYTES = 4


def _read_boxes(data: bytes) -> Iterator[tuple[bytes, bytes | memoryview]]:
    """Yield each box's kind and body, with compressed metadata unpacked.

    A bare codestream, and each part of a split one, is yielded as a codestream box.
    """
    if data.startswith(BARE_JPEG_XL):
        yield _CODESTREAM, memoryview(data)
        return
    for kind, body in iter_boxes(data):
        if kind == _PARTIAL_CODESTREAM:
            yield _CODESTREAM, body[4:]  # after the part's number
        elif kind == _BROTLI and (inner_kind := bytes(body[:4])) in (_EXIF, _XMP):
            try:
                yield inner_kind, bytes(imagecodecs.brotli_decode(bytes(body[4:]), out=_MOST_METADATA_BYTES))
            except imagecodecs.BrotliError:
                continue  # the pixels are unaffected
        else:
            yield kind, body


def _build_page_spec(request: ReadRequest, image: JpegXlHeader) -> ImageSpec:
    """Return the spec of one page. Raise a ReadError for a kind of image that the decoder would not give faithfully."""
    extra_kinds = [channel.kind for channel in image.extra_channels]
    has_alpha = extra_kinds == [ALPHA]
    extras_are_data = image.is_grey and all(
        channel.kind not in (ALPHA, BLACK, SPOT_COLOUR) and channel.depth == image.depth
        for channel in image.extra_channels
    )
    if extra_kinds and not has_alpha and not extras_are_data:  # the decoder would drop them silently
        what = "CMYK" if BLACK in extra_kinds else "channels besides colour and alpha"
        raise request.unsupported_error(f"JPEG XL with {what}")

    bits, is_float = image.depth
    is_supported_depth = bits in (16, 32) if is_float else bits <= 16
    if not is_supported_depth:
        raise request.unsupported_error(f"JPEG XL of {bits}-bit {'floats' if is_float else 'integers'}")
    if image.is_xyb and image.colour_chunks is None:  # lossy, with a profile: the decoder would give linear light
        srgb = "Gra_D65_Rel_SRG" if image.is_grey else "RGB_D65_SRG_Rel_SRG"  # by default djxl gives linear light too
        advice = f"convert it to sRGB with libjxl: djxl --color_space={srgb} {{file}} {{file}}.png"
        raise request.unsupported_error("lossy JPEG XL with a colour profile", advice)

    colours = 1 if image.is_grey else 3
    shape = 1, image.rows, image.columns, colours + len(extra_kinds)
    if is_float:
        return ImageSpec(shape, f"float{bits}", has_alpha=has_alpha)
    dtype = "uint8" if bits <= 8 else "uint16"
    return ImageSpec(shape, dtype, has_alpha=has_alpha, bits=declared_bits(bits, dtype))


def _read_profile_of_repacked_jpeg(data: bytes) -> bytes | None:
    """Return the ICC profile of the JPEG that this file was made from, by rebuilding that JPEG."""
    from imgops.io.formats.jpeg import segments

    try:
        jpeg = io.BytesIO(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1))
    except (imagecodecs.JpegxlError, ValueError, RuntimeError):
        return None  # an editor has changed the boxes that it is rebuilt from; the pixels are unaffected
    jpeg.seek(len(segments.START))
    return segments.read_metadata(list(segments.read_segments_to_scan(jpeg))).icc


def _read_metadata(
    data: bytes, image: JpegXlHeader, bodies: dict[bytes, bytes | memoryview], has_data_channels: bool
) -> Metadata:
    """Return the metadata in the codestream's header and in the boxes, whose `bodies` are given by kind."""
    xmp = bytes(bodies.get(_XMP, b"")) or None
    metadata = Metadata(png_colour=image.colour_chunks or (), xmp=xmp, has_data_channels=has_data_channels)

    exif_box = bytes(bodies.get(_EXIF, b""))
    exif_start = 4 + int.from_bytes(exif_box[:4])  # the box starts with the offset of the block
    metadata = merge_exif(metadata, exif_box[exif_start:])
    metadata = metadata._replace(orientation=image.orientation)  # the codestream's orientation counts, not EXIF's

    if _JPEG_RECONSTRUCTION in bodies and image.colour_chunks is None:
        metadata = metadata._replace(icc=_read_profile_of_repacked_jpeg(data))
    return metadata


def _decode_stored(codestream: bytes, planar: bool, **decoder_options: Any) -> Array:
    """Decode the samples as they are stored, with the channels before the rows if `planar`."""
    # Older imagecodecs has no such keyword, and puts the channels first whenever there are some besides alpha.
    if planar and "planar" in inspect.signature(imagecodecs.jpegxl_decode).parameters:
        decoder_options["planar"] = True
    return imagecodecs.jpegxl_decode(codestream, keeporientation=True, **decoder_options)


def _decode_pages(codestream: bytes, image: JpegXlHeader, spec: ImageSpec, planar: bool, threads: int) -> Array:
    """Decode all frames as pages, rows, columns and channels, with 1, 2 or 4 bits scaled to 8 and alpha divided out."""
    stored = _decode_stored(codestream, planar, numthreads=threads)
    _, rows, columns, channels = spec.shape
    if planar:
        samples = np.moveaxis(stored.reshape(-1, channels, rows, columns), 1, -1)
    else:
        samples = stored.reshape(-1, rows, columns, channels)

    bits = image.depth.bits
    if bits in (1, 2, 4):
        samples = scale_to_8_bits(samples, bits)
        bits = 8
    return normalise_alpha(samples, bits, image.extra_channels[0].is_premultiplied) if spec.has_alpha else samples


def _require_few_enough_frames(request: ReadRequest, codestream: bytes, spec: ImageSpec, planar: bool) -> None:
    """Raise a ReadError if an animation's frames together have more pixels than --max-pixels allows.

    This tries to decode the first frame past the limit. If the animation has no such frame, imagecodecs raises
    IndexError or leaves the output buffer unchanged.
    """
    _, rows, columns, channels = spec.shape
    most_frames = min(request.options.max_pixels // (rows * columns), 2**31)
    shape: tuple[int, ...]
    if planar:
        shape = channels, rows, columns
    elif channels > 1:
        shape = rows, columns, channels
    else:
        shape = rows, columns

    pattern = np.resize(np.arange(101, dtype=spec.dtype), shape)  # arbitrary values that no real frame has
    try:
        frame = _decode_stored(codestream, planar, index=most_frames, out=pattern.copy())
    except IndexError:
        return
    if not np.array_equal(frame, pattern):
        request.check_pixel_limit((most_frames + 1, rows, columns))


def _require_no_further_images(request: ReadRequest, data: bytes) -> None:
    """Raise a ReadError if another image follows the first one, because the decoder would ignore it.

    A bare codestream does not declare its length. So a second one is recognised by a repeat of the first four bytes
    (the signature and the image size), if the bytes before the repeat decode as an image.
    """
    if not data.startswith(BARE_JPEG_XL):
        request.refuse_image_appended_at(end_of_first_file(data))
        return
    position = data.rfind(data[:_SIGNATURE_AND_SIZE_BYTES])
    if position == 0:
        return
    try:
        imagecodecs.jpegxl_decode(data[:position], 0)
    except (imagecodecs.JpegxlError, ValueError, RuntimeError):
        return  # the same bytes occur by chance inside the only image
    raise request.several_images_error()


def open_source(request: ReadRequest) -> Source:
    """Open a JPEG XL file. An animation's frames are its pages."""
    data = request.read_all()
    all_boxes = list(_read_boxes(data))
    codestream = b"".join(body for kind, body in all_boxes if kind == _CODESTREAM)
    image = parse_header(codestream)
    page_spec = _build_page_spec(request, image)
    equivalent_pages = max(page_spec.shape[-1] // 4, 1)  # for --max-pixels, every four channels count as one page
    request.check_pixel_limit((equivalent_pages, image.rows, image.columns))
    _require_no_further_images(request, data)
    has_data_channels = bool(image.extra_channels) and not page_spec.has_alpha

    def decode(threads: int) -> Array:
        return _decode_pages(codestream, image, page_spec, planar=has_data_channels, threads=threads)

    frames = None
    if image.is_animated:
        _require_few_enough_frames(request, codestream, page_spec, planar=has_data_channels)
        frames = decode(threads=1)

    bodies = dict(all_boxes)
    pages = 1 if frames is None else len(frames)
    spec = page_spec._replace(shape=(pages, *page_spec.shape[1:]), lossy=image.is_xyb or _JPEG_RECONSTRUCTION in bodies)
    header = Header(request.name, spec, "jxl", _read_metadata(data, image, bodies, has_data_channels))
    header, orientation = orient_header(header, not request.options.no_orient)

    def decode_upright(threads: int) -> Array:
        return apply_orientation(decode(threads) if frames is None else frames, orientation)

    return ThreadedLazySource(header, decode_upright, data)
