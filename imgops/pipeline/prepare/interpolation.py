"""Interpolates a page at new positions, so that missing and transparent samples do not bleed into their neighbours.

Each sample is weighted by whether it has a value, and by its alpha. The weighted samples and the weights are both
interpolated, and then divided. `resize.py` and `align.py` say where the new positions are.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES, common_type, full_scale
from imgops.core.header import ImageSpec
from imgops.pipeline.prepare.pages import Page, store_as

_OPENCV_TYPES = ("uint8", "uint16", "int16", "float32", "float64")  # which it interpolates and rounds as they are
_MOST_CHANNELS = 4  # that OpenCV takes at once
_LEAST_WEIGHT = 1e-6


class Resampling(NamedTuple):
    """Two ways to get an array of rows, columns and channels at the same new positions."""

    interpolate: Callable[[Array], Array]  # with OpenCV, so for its types and at most four channels
    pick_nearest: Callable[[Array], Array]  # for any array
    averages: bool = False  # a new pixel is the mean of an area, so it has a value if any sample there has one


def resample_page(page: Page, spec: ImageSpec, resampling: Resampling) -> Page:
    """Return a page at the new positions, in its own type."""
    valid = page.valid_samples(spec)
    colours, alpha = page.samples[..., : spec.colour_count], page.samples[..., spec.colour_count :]
    is_opaque = not spec.has_alpha or bool((alpha == full_scale(spec.dtype)).all())
    has_plain_range = spec.full_scale == full_scale(spec.dtype) and spec.nodata is None
    mask = None if page.mask is None else resampling.pick_nearest(page.mask)
    if valid is None and not spec.has_alpha and has_plain_range and spec.dtype in _OPENCV_TYPES:
        return Page(_interpolate(page.samples, resampling), mask)

    float_type = common_type(spec.dtype, "float32")
    values = colours.astype(float_type)
    weights = None
    if valid is not None:
        weights = valid.astype(float_type)
        values = np.where(valid, values, 0)
    if not is_opaque and not spec.premultiplied:
        opacity = alpha.astype(float_type) / full_scale(spec.dtype)
        weights = opacity if weights is None else weights * opacity

    if weights is None:
        samples = store_as(_interpolate(values, resampling), spec)
    else:
        total_weights = _interpolate(weights, resampling)
        has_value = total_weights > _LEAST_WEIGHT
        if valid is not None and not resampling.averages:
            has_value = has_value & resampling.pick_nearest(valid)
        means = np.where(has_value, _interpolate(values * weights, resampling) / total_weights, 0)
        # Elsewhere the nearest sample is missing or transparent, and is kept as it is.
        samples = np.where(has_value, store_as(means, spec), resampling.pick_nearest(colours))
        if valid is not None and resampling.averages and spec.dtype not in INTEGER_RANGES:
            samples = _with_infinities(samples, colours, spec, resampling)
        if mask is not None:
            mask = np.maximum(mask, has_value.any(-1, keepdims=True))

    if spec.has_alpha:
        new_alpha = resampling.pick_nearest(alpha) if is_opaque else _interpolate_alpha(alpha, spec, resampling)
        samples = np.concatenate([samples, new_alpha], axis=-1)
    return Page(samples, mask)


def _with_infinities(means: Array, colours: Array, spec: ImageSpec, resampling: Resampling) -> Array:
    """Return the means of areas, but infinite where an area has an infinity, which unlike NaN is not missing."""
    for infinity in (-inf, inf):
        if infinity != spec.nodata and (is_infinite := colours == infinity).any():
            means[_interpolate(is_infinite.astype(np.float32), resampling) > 0] = infinity
    return means


def _interpolate_alpha(alpha: Array, spec: ImageSpec, resampling: Resampling) -> Array:
    """Return alpha at the new positions, without the overshoot of a bicubic."""
    # Transparency is interpolated in place of opacity, so that an opaque area of floats stays exactly opaque.
    opaque = full_scale(spec.dtype)
    transparency = _interpolate(opaque - alpha.astype(common_type(spec.dtype, "float32")), resampling)
    return store_as((opaque - transparency).clip(0, opaque), spec, is_colour=False)


def _interpolate(array: Array, resampling: Resampling) -> Array:
    """Return an array of any number of channels at the new positions."""
    groups = []
    for first in range(0, array.shape[-1], _MOST_CHANNELS):
        group = resampling.interpolate(np.ascontiguousarray(array[..., first : first + _MOST_CHANNELS]))
        groups.append(group.reshape(*group.shape[:2], -1))  # OpenCV drops the axis of a single channel
    return groups[0] if len(groups) == 1 else np.concatenate(groups, axis=-1)
