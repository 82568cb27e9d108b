"""Encodes a preview's 8-bit images as PNG or JPEG, and its samples as deflated bytes, for the HTML page to embed."""

import io
import zlib

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.header import ImageSpec, Metadata
from imgops.core.options import WriteOptions
from imgops.io.formats import open_encoder
from imgops.io.formats.png.chunks import PngLayout, build_chunk
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.report.images.view import OperandView
from imgops.report.preview_data import EncodedImage, EncodedSamples

_SMALL_IMAGE_PIXELS = 1 << 15  # up to this many, the best compression takes little time
_NARROWEST_FILTERED = 16  # in rows shorter than this, PNG's filters gain nothing
_PALETTE_COLOUR_TYPE = 3  # in PNG's IHDR chunk
_JPEG_QUALITY = 80
_SAMPLED_ROWS, _SAMPLING_PERIOD = 8, 128  # a PNG's size is estimated from the first 8 of every 128 rows
_BROWSER_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")


def encode_png(image: Array) -> EncodedImage:
    """Return a uint8 image of rows × columns × channels as a PNG. A small one is compressed harder."""
    rows, columns = image.shape[:2]
    is_worth_compressing_hard = rows * columns <= _SMALL_IMAGE_PIXELS and columns >= _NARROWEST_FILTERED
    options = WriteOptions(compression="small") if is_worth_compressing_hard else WriteOptions()
    return EncodedImage("image/png", _encode(image, "png", options))


def encode_jpeg(image: Array) -> EncodedImage:
    """Return a uint8 image of rows × columns × channels as a JPEG."""
    return EncodedImage("image/jpeg", _encode(image, "jpg", WriteOptions(quality=_JPEG_QUALITY)))


def encode_palette_png(indices: Array, palette: Array) -> EncodedImage:
    """Return rows × columns of palette indices as a PNG, with the palette up to the highest index in use.

    The indices are encoded as a grey PNG, whose header is then replaced by a palette header and the palette.
    """
    rows, columns = indices.shape
    header = PngLayout(columns, rows, 8, _PALETTE_COLOUR_TYPE).signature_and_ihdr()
    palette_chunk = build_chunk(b"PLTE", palette[: int(indices.max()) + 1].tobytes())
    grey_png = encode_png(indices[..., None]).data
    return EncodedImage("image/png", header + palette_chunk + grey_png[len(header) :])


def estimate_png_bytes(image: Array) -> float:
    """Estimate an image's size as a PNG from a few of its rows, to waste no time on a photograph that will not fit."""
    sampled = image[np.arange(len(image)) % _SAMPLING_PERIOD < _SAMPLED_ROWS]
    return len(_encode(sampled, "png", WriteOptions())) * len(image) / len(sampled)


def _encode(image: Array, file_format: str, options: WriteOptions) -> bytes:
    """Return the bytes of a file in this format that holds the uint8 image."""
    spec = ImageSpec((1, *image.shape), "uint8")
    encoder = open_encoder(WriteRequest("the report", file_format, spec, Metadata(), options))
    contiguous = image.ravel().reshape(spec.shape)  # the codecs need standard strides, even on axes of length 1
    file = io.BytesIO()
    encoder.write(file, [encoder.pack(full_region(spec.shape[:3]), contiguous)])
    return file.getvalue()


def encode_samples(view: OperandView, samples: Array) -> EncodedSamples | None:
    """Return the shown channels' values for the page to display, or None if the 8-bit image has the same values."""
    if not view.stretch and not view.is_translucent(samples):
        return None
    stored = view.stored_values(samples)[..., view.shown_channels]
    if stored.dtype.name not in _BROWSER_DTYPES:
        stored = stored.astype(np.float32)
    with np.errstate(all="ignore"):
        compared = view.compared_values(samples)[..., view.shown_channels]
        are_same = np.array_equal(compared, stored, equal_nan=True)
        compared_bytes = None if are_same else _deflate(compared.astype(np.float32))
        return EncodedSamples(stored.dtype.name, _deflate(stored), compared_bytes)


def _deflate(samples: Array) -> bytes:
    """Return the samples as little-endian bytes, compressed by zlib at its quickest level."""
    return zlib.compress(samples.astype(samples.dtype.newbyteorder("<")).tobytes(), 1)
