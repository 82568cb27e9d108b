"""A side's samples as 8-bit pictures for people, on one stretch for both sides."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from imgops.comparison.pair import Plane
from imgops.comparison.rows import bands_of
from imgops.core.arrays import Array, Reader, Region
from imgops.core.channels import copy_channels, fold
from imgops.core.dtypes import full_scale, itemsize
from imgops.core.header import ImageSpec
from imgops.core.source import Source, SourceWrapper
from imgops.report.images.canvas import Canvas

NOT_FINITE = (255, 0, 255)
_SAMPLED_PIXELS = 1 << 16
_OUTLIERS = 0.005  # at each end, this share of the samples does not decide the stretch
_HEADROOM = 0.25
_CHEQUER = 8

Stretch = tuple[float, float]  # the values, as compared, that are black and white


class _WithValues(SourceWrapper):
    """A plane's channels, followed by the same as compared: for where a sample alone does not tell its value."""

    def __init__(self, plane: Plane) -> None:
        self._plane, spec = plane, plane.header.spec
        super().__init__(plane, plane.header._replace(spec=ImageSpec((*spec.shape[:3], 2 * spec.shape[3]), "float64")))

    def wrap(self, view: Source) -> None:
        """There is no mask: a missing sample has the value NaN."""

    def reader(self, threads: int = 1) -> Reader:
        plane = self._plane
        read_samples, read_mask = plane.reader(threads), plane.mask and plane.mask.reader(threads)

        def read(region: Region) -> Array:
            samples = read_samples(region)
            values = plane.as_compared(samples, region)
            if read_mask:
                values = np.where(read_mask(region), values, np.nan)
            return np.concatenate([samples.astype(np.float64), values], axis=-1)

        return read


class View(NamedTuple):
    plane: Plane
    source: Source  # of the samples that its methods take
    colours: slice  # the channels that are shown
    alpha: bool  # the last channel is shown as transparency
    stretch: Stretch | None = None

    @property
    def shown(self) -> slice:
        return slice(self.colours.start, self.colours.stop + self.alpha)

    @property
    def pixel_bytes(self) -> int:
        spec = self.source.header.spec
        return spec.shape[-1] * itemsize(spec.dtype)

    def stored(self, samples: Array) -> Array:
        spec = self.plane.header.spec
        return samples if self.source is self.plane else samples[..., : spec.shape[-1]].astype(spec.dtype)

    def compared(self, samples: Array) -> Array:
        if self.source is self.plane:
            return self.plane.as_compared(samples)
        return samples[..., self.plane.header.spec.shape[-1] :]

    def is_translucent(self, samples: Array) -> bool:
        return self.alpha and not self.stored(samples)[..., -1].min() >= full_scale(self.plane.header.spec.dtype)

    def values(self, samples: Array) -> Array:
        return self.compared(samples)[..., self.colours]

    def picture(self, samples: Array, top: int = 0, left: int = 0) -> tuple[Array, bool]:
        """Rows × columns × 1 or 3, and whether any is not finite. Transparency shows a chequerboard."""
        with np.errstate(all="ignore"):
            picture, not_finite = samples[..., self.colours], None
            if self.stretch:
                picture, not_finite = _stretched(self.values(samples), self.stretch)
            if self.is_translucent(samples):
                cover = self.stored(samples)[..., -1:].astype(np.float32) / full_scale(self.plane.header.spec.dtype)
                picture = _over_chequers(picture, np.nan_to_num(cover).clip(0, 1), top, left)
        if not_finite is not None:
            picture = as_rgb(picture)
            picture[not_finite] = NOT_FINITE
        return picture, not_finite is not None


def as_rgb(picture: Array) -> Array:
    """A copy with three channels."""
    rgb = np.empty((*picture.shape[:2], 3), np.uint8)
    copy_channels(picture, rgb)
    return rgb


def _stretched(values: Array, stretch: Stretch) -> tuple[Array, Array | None]:
    """The picture, and which pixels are not finite, if any."""
    low, high = stretch[0] / 2, stretch[1] / 2  # halves, whose difference cannot overflow
    levels = values * 0.5
    levels -= low
    levels /= (high - low) / 255 or 1
    levels += 0.5
    finite = np.isfinite(values)
    not_finite = None if finite.all() else ~fold(np.logical_and, finite)[..., 0]
    return levels.clip(0, 255, out=levels).astype(np.uint8), not_finite


def _over_chequers(picture: Array, cover: Array, top: int, left: int) -> Array:
    rows, columns = np.ogrid[top : top + picture.shape[0], left : left + picture.shape[1]]
    dark = (rows // _CHEQUER % 2 == 1) ^ (columns // _CHEQUER % 2 == 1)
    board = np.where(dark, np.float32(215), np.float32(255))[..., None]
    return ((picture - board) * cover + (board + 0.5)).astype(np.uint8)


def _finite(view: View, samples: Array) -> Array:
    values = view.values(samples)
    return values[np.isfinite(values)]


def _robust_range(view: View) -> Stretch | None:
    """The range of a sample of the values, less those that lie far outside the rest, as a hot pixel does."""
    stride = ceil(sqrt(view.plane.rows * view.plane.columns / _SAMPLED_PIXELS)) | 1  # odd, to see all of a mosaic
    sampled = [_finite(view, band[::stride, ::stride]) for band in bands_of(view.source)]
    if not sampled or not (values := np.sort(np.concatenate(sampled))).size:
        return None
    outliers = ceil(_OUTLIERS * values.size) if values.size >= 50 else 0
    low, high = float(values[outliers]), float(values[-1 - outliers])
    headroom = _HEADROOM * high - _HEADROOM * low
    return max(float(values[0]), low - headroom), min(float(values[-1]), high + headroom)


def _whole_range(views: Sequence[View]) -> Stretch:
    bands = (_finite(view, band) for view in views for band in bands_of(view.source))
    ends = [float(end) for values in bands if values.size for end in (values.min(), values.max())]
    return min(ends, default=0), max(ends, default=0)


def _shared_stretch(views: Sequence[View]) -> Stretch:
    ends = [end for view in views for end in _robust_range(view) or ()]
    # In a flat picture the few other values are all there is to see.
    return (min(ends), max(ends)) if len(set(ends)) > 1 else _whole_range(views)


def _needs_no_stretch(view: View) -> bool:
    """Whether its samples are bytes that mean what they say."""
    spec = view.plane.header.spec
    if view.source.header.spec.dtype != "uint8":
        return False
    levels = np.broadcast_to(np.arange(256, dtype=np.uint8)[None, :, None], (1, 256, spec.shape[-1]))
    return bool((view.values(levels) == levels[..., view.colours]).all())


def views_of(canvas: Canvas) -> dict[int, View]:
    """A view for each side that has this page."""
    views = {}
    for side, plane in canvas.planes.items():
        spec, source = plane.header.spec, _WithValues(plane) if plane.mask or plane.needs_region else plane
        if canvas.channel is None:
            views[side] = View(plane, source, slice(0, spec.colours), spec.alpha)
        else:
            channel = min(canvas.channel, spec.shape[-1] - 1)
            views[side] = View(plane, source, slice(channel, channel + 1), alpha=False)
    if all(map(_needs_no_stretch, views.values())):
        return views
    with np.errstate(all="ignore"):
        stretch = _shared_stretch([view for view in views.values() if view.plane.rows * view.plane.columns])
    return {side: view._replace(stretch=stretch) for side, view in views.items()}
