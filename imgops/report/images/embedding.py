"""Pictures and samples as the bytes that a report embeds."""

import io
import zlib

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.header import ImageSpec, Metadata
from imgops.core.options import WriteOptions
from imgops.io.formats import open_encoder
from imgops.io.formats.png.chunks import Layout, chunk
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.report.images.view import View
from imgops.report.preview_data import Picture, Values

_SMALL_PIXELS = 1 << 15  # it takes little time to compress so few well
_NARROWEST_FILTERED = 16  # in shorter rows filters gain nothing
_PALETTE_TYPE = 3
_TRIAL_ROWS, _TRIAL_STEP = 8, 128
_BROWSER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")


def _encoded(picture: Array, kind: str, options: WriteOptions) -> bytes:
    spec = ImageSpec((1, *picture.shape), "uint8")
    encoder, file = open_encoder(WriteRequest("the report", kind, spec, Metadata(), options)), io.BytesIO()
    packed = picture.ravel().reshape(spec.shape)  # the codecs mind even the strides of axes of length 1
    encoder.write(file, [encoder.pack(full_region(spec.shape[:3]), packed)])
    return file.getvalue()


def as_png(picture: Array) -> Picture:
    rows, columns = picture.shape[:2]
    small = rows * columns <= _SMALL_PIXELS and columns >= _NARROWEST_FILTERED
    return Picture(
        "image/png", _encoded(picture, "png", WriteOptions(compression="small") if small else WriteOptions())
    )


def as_jpeg(picture: Array) -> Picture:
    return Picture("image/jpeg", _encoded(picture, "jpg", WriteOptions(quality=80)))


def likely_png_bytes(picture: Array) -> float:
    """Judged by a few of its rows, so that no time is spent on a photograph that will not fit."""
    trial = picture[np.arange(len(picture)) % _TRIAL_STEP < _TRIAL_ROWS]
    return len(_encoded(trial, "png", WriteOptions())) * len(picture) / len(trial)


def as_palette_png(indices: Array, palette: Array) -> Picture:
    """It is a grey PNG of the indices under another header, with as much of the palette as it uses."""
    start = Layout(indices.shape[1], len(indices), 8, _PALETTE_TYPE).start()
    colours = chunk(b"PLTE", palette[: int(indices.max()) + 1].tobytes())
    return Picture("image/png", start + colours + as_png(indices[..., None]).data[len(start) :])


def _deflated(samples: Array) -> bytes:
    return zlib.compress(samples.astype(samples.dtype.newbyteorder("<")).tobytes(), 1)


def values_of(view: View, samples: Array) -> Values | None:
    """None if the pixels of their picture are the samples themselves."""
    if not view.stretch and not view.is_translucent(samples):
        return None
    stored = view.stored(samples)[..., view.shown]
    if stored.dtype.name not in _BROWSER_TYPES:
        stored = stored.astype(np.float32)
    with np.errstate(all="ignore"):
        compared = view.compared(samples)[..., view.shown]
        same = np.array_equal(compared, stored, equal_nan=True)
        return Values(stored.dtype.name, _deflated(stored), None if same else _deflated(compared.astype(np.float32)))
