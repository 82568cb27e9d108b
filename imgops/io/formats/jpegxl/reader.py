"""From a JPEG XL file to its form, metadata and samples."""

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
from imgops.io.formats.jpegxl.header import ALPHA, BLACK, SPOT_COLOUR, ImageHeader, parse
from imgops.io.formats.shared.boxes import boxes, end_of_first_file
from imgops.io.formats.shared.metadata import with_exif
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import declared_bits, orient, scale_bits, upright, with_plain_alpha
from imgops.io.formats.shared.threaded import DecodedOnThreads

_LARGEST_METADATA = 16 << 20
_SIGNATURE_AND_SIZE_BYTES = 4


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes | memoryview]]:
    """The boxes, with metadata inflated and a codestream's parts as if each were a whole one."""
    for kind, body in [(b"jxlc", memoryview(data))] if data.startswith(BARE_JPEG_XL) else boxes(data):
        if kind == b"jxlp":
            yield b"jxlc", body[4:]
        elif kind == b"brob" and bytes(body[:4]) in (b"Exif", b"xml "):
            try:
                yield bytes(body[:4]), bytes(imagecodecs.brotli_decode(bytes(body[4:]), out=_LARGEST_METADATA))
            except imagecodecs.BrotliError:
                continue  # the pixels are unaffected
        else:
            yield kind, body


def _form(request: ReadRequest, image: ImageHeader) -> ImageSpec:
    """One page's. The decoder passes over some channels in silence, so files that have them are refused."""
    kinds, (bits, floating) = [each.kind for each in image.extras], image.depth
    alpha = kinds == [ALPHA]
    bands = image.grey and all(
        each.kind not in (ALPHA, BLACK, SPOT_COLOUR) and each.depth == image.depth for each in image.extras
    )
    if kinds and not alpha and not bands:
        raise request.unsupported("JPEG XL with " + ("CMYK" if BLACK in kinds else "channels besides colour and alpha"))
    if bits not in (16, 32) if floating else bits > 16:
        raise request.unsupported(f"JPEG XL of {bits}-bit {'floats' if floating else 'integers'}")
    if image.xyb and image.colour is None:  # the decoder would give linear light
        raise request.unsupported("lossy JPEG XL with a colour profile", "convert it to PNG with djxl")
    dtype = f"float{bits}" if floating else "uint8" if bits <= 8 else "uint16"
    shape = 1, image.rows, image.columns, (1 if image.grey else 3) + len(kinds)
    return ImageSpec(shape, dtype, alpha=alpha, bits=None if floating else declared_bits(bits, dtype))


def _metadata(image: ImageHeader, found: dict[bytes, bytes | memoryview], bands: bool) -> Metadata:
    exif = bytes(found.get(b"Exif", b""))
    metadata = Metadata(png_colour=image.colour or (), xmp=bytes(found.get(b"xml ", b"")) or None, bands=bands)
    # The codestream's orientation counts, not EXIF's.
    return with_exif(metadata, exif[4 + int.from_bytes(exif[:4]) :])._replace(orientation=image.orientation)


def _profile_of_repacked_jpeg(data: bytes) -> bytes | None:
    """Rebuild the JPEG to read its profile, since the decoder gives none."""
    from imgops.io.formats.jpeg import segments

    try:
        jpeg = io.BytesIO(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1))
    except (imagecodecs.JpegxlError, ValueError, RuntimeError):
        return None  # an editor has changed the boxes that it is rebuilt from; the pixels are unaffected
    jpeg.seek(len(segments.START))
    return segments.read_metadata(list(segments.up_to_scan(jpeg))).icc


def _decoded(codestream: bytes, planar: bool, **options: Any) -> Array:
    """Decode the samples as they are stored, with the channels before the rows if `planar`."""
    # Older imagecodecs has no such keyword, and puts the channels first whenever there are some besides alpha.
    if planar and "planar" in inspect.signature(imagecodecs.jpegxl_decode).parameters:
        options["planar"] = True
    return imagecodecs.jpegxl_decode(codestream, keeporientation=True, **options)


def _limit_frames(request: ReadRequest, codestream: bytes, spec: ImageSpec, planar: bool) -> None:
    """No header counts the frames. Asked for one past the last, imagecodecs raises or leaves its buffer as it was."""
    _, rows, columns, channels = spec.shape
    allowed = min(request.options.max_pixels // (rows * columns), 2**31)
    shape = (channels, rows, columns) if planar else (rows, columns, channels)[: 2 + (channels > 1)]
    pattern = np.resize(np.arange(101, dtype=spec.dtype), shape)
    try:
        frame = _decoded(codestream, planar, index=allowed, out=pattern.copy())
    except IndexError:
        return
    if not np.array_equal(frame, pattern):
        request.limit((allowed + 1, rows, columns))


def _refuse_further_images(request: ReadRequest, data: bytes) -> None:
    """Raise if another JPEG XL follows the first. The decoder would pass over it.

    A bare codestream does not state its length. Another one is known by the same signature and size at a place up to
    which the file can be decoded.
    """
    if not data.startswith(BARE_JPEG_XL):
        request.refuse_image_at(end_of_first_file(data))
        return
    position = data.rfind(data[:_SIGNATURE_AND_SIZE_BYTES])
    if position == 0:
        return
    try:
        imagecodecs.jpegxl_decode(data[:position], 0)
    except (imagecodecs.JpegxlError, ValueError, RuntimeError):
        return  # the same bytes, by chance, inside the only image
    raise request.several_images()


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    found = list(_boxes(data))
    codestream = b"".join(body for kind, body in found if kind == b"jxlc")
    image = parse(codestream)
    spec = _form(request, image)
    request.limit((max(spec.shape[-1] // 4, 1), image.rows, image.columns))
    _refuse_further_images(request, data)
    bands = bool(image.extras) and not spec.alpha

    def decode(threads: int) -> Array:
        stored = _decoded(codestream, planar=bands, numthreads=threads)
        if bands:
            samples = np.moveaxis(stored.reshape(-1, spec.shape[-1], image.rows, image.columns), 1, -1)
        else:
            samples = stored.reshape(-1, *spec.shape[1:])
        bits = image.depth.bits
        if bits in (1, 2, 4):
            samples, bits = scale_bits(samples, bits), 8
        return with_plain_alpha(samples, bits, image.extras[0].premultiplied) if spec.alpha else samples

    frames = None
    if image.animated:
        _limit_frames(request, codestream, spec, planar=bands)
        frames = decode(1)
    pages = 1 if frames is None else len(frames)
    is_repacked_jpeg = b"jbrd" in dict(found)
    spec = spec._replace(shape=(pages, *spec.shape[1:]), lossy=image.xyb or is_repacked_jpeg)
    metadata = _metadata(image, dict(found), bands)
    if is_repacked_jpeg and image.colour is None:
        metadata = metadata._replace(icc=_profile_of_repacked_jpeg(data))
    header = Header(request.name, spec, "jxl", metadata)
    header, orientation = upright(header, not request.options.no_orient)

    def upright_samples(threads: int) -> Array:
        return orient(decode(threads) if frames is None else frames, orientation)

    return DecodedOnThreads(header, upright_samples, data)
