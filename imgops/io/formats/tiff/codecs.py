"""Decodes one strip or tile. tifffile does that, but for the cases here, which it would read wrongly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import imagecodecs
import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tiff import geo
from imgops.io.formats.tiff.colour import RGB, YCBCR

OLD_JPEG, JPEG, _LERC, _WEBP = 6, 7, 34887, 50001
Decoder = Callable[[bytes, int], Array]  # given the bytes and the index, it gives rows, columns and samples
# Asked for the colour space that it is told the stream has, libjpeg converts nothing.
_UNCONVERTED = {1: "GRAYSCALE", 2: "UNKNOWN", 3: "RGB", 4: "CMYK"}


def whole_jpeg(page: Any, data: bytes) -> bytes:
    """A strip or tile as a JPEG of its own, if its pixels are whole. The decoder would make up what is missing."""
    from imgops.io.formats.jpeg.stream import whole_stream

    return whole_stream(data, page.jpegtables)


def _by_tifffile(page: Any, data: bytes, index: int) -> Array:
    return page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0][0]


def _jpeg(page: Any, data: bytes, index: int) -> Array:
    if page.jpegheader:  # the tiles are pieces of one stream
        return _by_tifffile(page, data, index)
    stream, samples = whole_jpeg(page, data), page.shaped[-1]
    if samples == 3 and page.photometric in (RGB, YCBCR):
        return _by_tifffile(page, stream, index)
    space = _UNCONVERTED.get(samples, "UNKNOWN")
    return np.atleast_3d(imagecodecs.jpeg_decode(stream, colorspace=space, outcolorspace=space))


def _old_jpeg(page: Any, data: bytes, index: int) -> Array:
    return _by_tifffile(page, whole_jpeg(page, data), index)


def _with_alpha(colours: Array, shown: Array | bool) -> Array:
    alpha = np.where(np.broadcast_to(shown, colours.shape[:2]), np.uint8(255), np.uint8(0))
    return np.dstack([colours, alpha])


def _webp(page: Any, data: bytes, index: int) -> Array:
    """WebP leaves out an alpha that is all opaque."""
    samples = imagecodecs.webp_decode(data)
    return _with_alpha(samples, True) if samples.shape[-1] == page.shaped[-1] - 1 else samples


def _lerc(page: Any, data: bytes, index: int) -> Array:
    """LERC keeps a mask of valid pixels. libtiff uses it for NaN, and for alpha that is only 0 or 255."""
    samples, valid = imagecodecs.lerc_decode(data, masks=True)
    if valid is not None and valid.ndim == 3:  # a plane and a mask for each sample
        samples, valid = np.moveaxis(samples, 0, -1), np.moveaxis(valid, 0, -1)
    samples = np.atleast_3d(samples)
    if valid is not None:
        valid = np.atleast_3d(valid)
        samples = np.where(valid, samples, samples.dtype.type(np.nan if samples.dtype.kind == "f" else 0))
    if samples.dtype == np.uint8 and samples.shape[-1] == page.shaped[-1] - 1:
        return _with_alpha(samples, True if valid is None else valid[..., 0])
    return samples


def decoder(request: ReadRequest, page: Any) -> Decoder:
    try:
        page.decode(None, 0)  # which also prepares it for threads
    except (ValueError, NotImplementedError) as error:
        raise request.unsupported(f"this TIFF's encoding ({error})") from None
    if page.compression == _LERC and page.parent.byteorder == ">" and page.dtype.itemsize > 1:
        raise request.unsupported("LERC in a big-endian TIFF", "save it again with GDAL")
    # GDAL stores such integers in the other byte order than the file states, and only a GeoTIFF shows who wrote it.
    from_gdal = geo.is_geotiff(page.parent.pages.first)
    if page.bitspersample == 24 and page.dtype.kind != "f" and from_gdal == (page.parent.byteorder == ">"):
        raise request.unsupported("this byte order for 24-bit integers", "save it with 32 bits")
    decoders = {OLD_JPEG: _old_jpeg, JPEG: _jpeg, _WEBP: _webp, _LERC: _lerc}
    return partial(decoders.get(page.compression, _by_tifffile), page)
