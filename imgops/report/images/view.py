"""Converts an operand's samples to an 8-bit image that people can look at.

Plain 8-bit samples are shown as they are. All others get a linear contrast stretch, which is the same for A and B so
that their brightness can be compared. Transparency shows a chequerboard, and NaN, infinity and nodata are magenta.
"""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from imgops.comparison.planes import PagePlane
from imgops.comparison.row_alignment import read_bands
from imgops.core.arrays import Array, Reader, Region
from imgops.core.channels import copy_channels, reduce_channels
from imgops.core.dtypes import full_scale, itemsize
from imgops.core.header import ImageSpec
from imgops.core.source import Source, SourceWrapper
from imgops.report.images.canvas import Canvas

NOT_FINITE_COLOUR = (255, 0, 255)

_SAMPLED_PIXELS = 1 << 16  # about this many pixels decide the stretch
_OUTLIER_FRACTION = 0.005  # of the values at each end, which do not decide it
_FEWEST_VALUES_FOR_OUTLIERS = 50
_HEADROOM = 0.25  # the stretch reaches towards the outliers by up to this fraction of the range without them

_CHEQUER_SIZE = 8  # in pixels
_CHEQUER_DARK, _CHEQUER_LIGHT = np.float32(215), np.float32(255)

Stretch = tuple[float, float]  # the compared values that are shown as black and as white


class OperandView(NamedTuple):
    """How one operand's plane is displayed. The methods take samples that were read from `source`."""

    plane: PagePlane
    source: Source  # the plane itself, or a `_PlaneWithValues` of it
    colours: slice  # the channels that are shown as grey or RGB
    shows_transparency: bool  # the last channel is alpha, and is shown by blending with a chequerboard
    stretch: Stretch | None = None  # None if the samples are uint8 and are shown as they are

    @property
    def shown_channels(self) -> slice:
        """The channels that are shown, including alpha."""
        return slice(self.colours.start, self.colours.stop + int(self.shows_transparency))

    @property
    def pixel_bytes(self) -> int:
        """The size of one pixel of `source`."""
        spec = self.source.header.spec
        return spec.shape[-1] * itemsize(spec.dtype)

    def stored_values(self, samples: Array) -> Array:
        """Return all channels as the file stores them."""
        spec = self.plane.header.spec
        return samples if self.source is self.plane else samples[..., : spec.shape[-1]].astype(spec.dtype)

    def compared_values(self, samples: Array) -> Array:
        """Return all channels as float64 in the units that the verdict compares, with NaN for missing samples."""
        if self.source is self.plane:
            return self.plane.compared_values(samples)
        return samples[..., self.plane.header.spec.shape[-1] :]

    def colour_values(self, samples: Array) -> Array:
        """Return the compared values of the colour channels that are shown."""
        return self.compared_values(samples)[..., self.colours]

    def is_translucent(self, samples: Array) -> bool:
        """Return whether alpha is shown, and is NaN or less than opaque in any of these pixels."""
        if not self.shows_transparency:
            return False
        return not self.stored_values(samples)[..., -1].min() >= full_scale(self.plane.header.spec.dtype)

    def render(self, samples: Array, top: int = 0, left: int = 0) -> tuple[Array, bool]:
        """Return the samples as a uint8 image of 1 or 3 channels, and whether any of them is not finite.

        `top` and `left` are the samples' position on the canvas, which keeps the chequerboard continuous.
        """
        with np.errstate(all="ignore"):
            if self.stretch:
                image, not_finite = _apply_stretch(self.colour_values(samples), self.stretch)
            else:
                image, not_finite = samples[..., self.colours], None
            if self.is_translucent(samples):
                alpha = self.stored_values(samples)[..., -1:].astype(np.float32)
                opacity = np.nan_to_num(alpha / full_scale(self.plane.header.spec.dtype)).clip(0, 1)
                image = _blend_over_chequerboard(image, opacity, top, left)
        if not_finite is None:
            return image, False

        rgb = np.empty((*image.shape[:2], 3), np.uint8)
        copy_channels(image, rgb)
        rgb[not_finite] = NOT_FINITE_COLOUR
        return rgb, True


class _PlaneWithValues(SourceWrapper):
    """A plane's stored channels followed by their compared values, all in float64.

    It is for planes with a validity mask, or with a quantization that varies with position. Their compared values can
    be computed only while reading, when the samples' region is still known.
    """

    def __init__(self, plane: PagePlane) -> None:
        self._plane = plane
        *size, channels = plane.header.spec.shape
        super().__init__(plane, plane.header._replace(spec=ImageSpec((*size, 2 * channels), "float64")))

    def wrap(self, related: Source) -> None:
        """Return None: this source has no mask, because a missing sample has the value NaN."""

    def reader(self, threads: int = 1) -> Reader:
        """Return a reader that appends the compared values to the channels that it reads."""
        plane = self._plane
        read_samples = plane.reader(threads)
        read_mask = plane.mask.reader(threads) if plane.mask else None

        def read(region: Region) -> Array:
            samples = read_samples(region)
            values = plane.compared_values(samples, region)
            if read_mask:
                values = np.where(read_mask(region), values, np.nan)
            return np.concatenate([samples.astype(np.float64), values], axis=-1)

        return read


def build_views(canvas: Canvas) -> dict[int, OperandView]:
    """Return a view of each operand that has the canvas's page, by its index. They share any stretch."""
    views = {index: _build_view(plane, canvas.channel) for index, plane in canvas.planes.items()}
    if all(map(_needs_no_stretch, views.values())):
        return views
    with np.errstate(all="ignore"):
        stretch = _choose_stretch([view for view in views.values() if view.plane.rows * view.plane.columns])
    return {index: view._replace(stretch=stretch) for index, view in views.items()}


def _build_view(plane: PagePlane, channel: int | None) -> OperandView:
    """Return a view, without a stretch, of one channel of the plane, or of all of them if `channel` is None."""
    spec = plane.header.spec
    source = _PlaneWithValues(plane) if plane.mask or plane.values_depend_on_position else plane
    if channel is None:
        return OperandView(plane, source, slice(0, spec.colour_count), spec.has_alpha)
    channel = min(channel, spec.shape[-1] - 1)
    return OperandView(plane, source, slice(channel, channel + 1), shows_transparency=False)


def _needs_no_stretch(view: OperandView) -> bool:
    """Return whether the view's samples are uint8, and each of the 256 levels is compared as just that value."""
    if view.source.header.spec.dtype != "uint8":
        return False
    channels = view.plane.header.spec.shape[-1]
    levels = np.broadcast_to(np.arange(256, dtype=np.uint8)[None, :, None], (1, 256, channels))
    return bool((view.colour_values(levels) == levels[..., view.colours]).all())


def _choose_stretch(views: Sequence[OperandView]) -> Stretch:
    """Return one stretch for all the views, which covers their values except for outliers."""
    limits: list[float] = []
    for view in views:
        limits += _range_without_outliers(view) or ()
    if len(set(limits)) > 1:
        return min(limits), max(limits)
    return _full_range(views)  # the images are uniform but for outliers, so the outliers are all there is to see


def _range_without_outliers(view: OperandView) -> Stretch | None:
    """Return the range of a subsample of the values, without outliers such as hot pixels, or None if none is finite."""
    # An odd stride visits every colour of a Bayer mosaic.
    stride = ceil(sqrt(view.plane.rows * view.plane.columns / _SAMPLED_PIXELS)) | 1
    sampled = [_finite_values(view, band[::stride, ::stride]) for band in read_bands(view.source)]
    if not sampled:
        return None
    values = np.sort(np.concatenate(sampled))
    if not values.size:
        return None

    outliers = ceil(_OUTLIER_FRACTION * values.size) if values.size >= _FEWEST_VALUES_FOR_OUTLIERS else 0
    low, high = float(values[outliers]), float(values[-1 - outliers])
    headroom = _HEADROOM * high - _HEADROOM * low
    return max(float(values[0]), low - headroom), min(float(values[-1]), high + headroom)


def _full_range(views: Sequence[OperandView]) -> Stretch:
    """Return the smallest and the largest finite value in all the views, or zeros if there is none."""
    limits = []
    for view in views:
        for band in read_bands(view.source):
            values = _finite_values(view, band)
            if values.size:
                limits += [float(values.min()), float(values.max())]
    return min(limits, default=0), max(limits, default=0)


def _finite_values(view: OperandView, samples: Array) -> Array:
    """Return the finite values among the colours that are shown, as a flat array."""
    values = view.colour_values(samples)
    return values[np.isfinite(values)]


def _apply_stretch(values: Array, stretch: Stretch) -> tuple[Array, Array | None]:
    """Return the values mapped to uint8, and the mask of the pixels that are not finite (None if there are none)."""
    black, white = stretch
    # Everything is halved, so that no difference can overflow.
    low, high = black / 2, white / 2
    levels = values * 0.5
    levels -= low
    levels /= (high - low) / 255 or 1
    levels += 0.5

    finite = np.isfinite(values)
    not_finite = None if finite.all() else ~reduce_channels(np.logical_and, finite)[..., 0]
    return levels.clip(0, 255, out=levels).astype(np.uint8), not_finite


def _blend_over_chequerboard(image: Array, opacity: Array, top: int, left: int) -> Array:
    """Return the image drawn with this opacity, from 0 to 1, over the canvas's chequerboard at `top` and `left`."""
    rows, columns = np.ogrid[top : top + image.shape[0], left : left + image.shape[1]]
    is_dark = (rows // _CHEQUER_SIZE % 2 == 1) ^ (columns // _CHEQUER_SIZE % 2 == 1)
    board = np.where(is_dark, _CHEQUER_DARK, _CHEQUER_LIGHT)[..., None]
    return ((image - board) * opacity + (board + 0.5)).astype(np.uint8)
