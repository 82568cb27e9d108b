"""The reference implementation of the CIEDE2000 colour difference, as Sharma, Wu and Dalal (2005) write it.

OpenCV has no such function, and its L*a*b* is too coarse, so this is the textbook's formula in float64.
"""

from collections.abc import Sequence

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.option_types import Real
from imgops.core.recipe import common_full_scale
from imgops.verify.samples import ReferenceSamples

SLACK = 0.003  # how far the main code's float32 may be from this

_XYZ_FROM_RGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_WHITE = np.array([0.95047, 1, 1.08883])


def colour_differences(operands: Sequence[ReferenceSamples], number: tuple[Real, ...] | None, colours: int) -> Array:
    """Return each pixel's ΔE as one channel. It is infinite where NaN or an infinity meets something else."""
    descriptions = [samples.operand for samples in operands]
    is_scaled_to_one = any(
        (operand.rescale_to or operand.scaling) and operand.converted_dtype in FLOAT_TYPES for operand in descriptions
    )
    white = 1 if is_scaled_to_one else common_full_scale(descriptions) or 1
    arrays = [samples.real_values[..., :colours] for samples in operands]
    if number:
        arrays.append(np.array(number[:colours], np.float64))
    a, b = np.broadcast_arrays(*arrays)
    are_same = ((a == b) | (np.isnan(a) & np.isnan(b))).all(-1)
    difference = _ciede2000(*_lab(a / white), *_lab(b / white))
    return np.where(are_same, 0, np.nan_to_num(difference, nan=np.inf, posinf=np.inf))[..., None]


def _lab(srgb: Array) -> tuple[Array, Array, Array]:
    """Return L*, a* and b* of sRGB or grey pixels whose white is 1."""
    light = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    xyz = np.broadcast_to(light, (*light.shape[:-1], 3)) @ _XYZ_FROM_RGB.T / _WHITE
    x, y, z = np.moveaxis(np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116), -1, 0)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def _ciede2000(l1: Array, a1: Array, b1: Array, l2: Array, a2: Array, b2: Array) -> Array:
    """Return the difference of two colours. Angles are in degrees."""

    def cosine(angle: Array) -> Array:
        return np.cos(np.radians(angle))

    def saturation(chroma: Array) -> Array:
        return np.sqrt(chroma**7 / (chroma**7 + 25.0**7))

    g = (1 - saturation((np.hypot(a1, b1) + np.hypot(a2, b2)) / 2)) / 2
    c1, c2 = np.hypot(a1 * (1 + g), b1), np.hypot(a2 * (1 + g), b2)
    h1, h2 = np.degrees(np.arctan2(b1, a1 * (1 + g))) % 360, np.degrees(np.arctan2(b2, a2 * (1 + g))) % 360
    turn = (h2 - h1 + 180) % 360 - 180
    mean_l, mean_c = (l1 + l2) / 2, (c1 + c2) / 2
    mean_h = np.where(c1 * c2 == 0, h1 + h2, h1 + turn / 2) % 360

    t = 1 - 0.17 * cosine(mean_h - 30) + 0.24 * cosine(2 * mean_h)
    t += 0.32 * cosine(3 * mean_h + 6) - 0.20 * cosine(4 * mean_h - 63)
    lightness = (l2 - l1) / (1 + 0.015 * (mean_l - 50) ** 2 / np.sqrt(20 + (mean_l - 50) ** 2))
    chroma = (c2 - c1) / (1 + 0.045 * mean_c)
    hue = 2 * np.sqrt(c1 * c2) * np.sin(np.radians(turn / 2)) / (1 + 0.015 * mean_c * t)
    rotation = -2 * saturation(mean_c) * np.sin(np.radians(60 * np.exp(-(((mean_h - 275) / 25) ** 2))))
    return np.sqrt(lightness**2 + chroma**2 + hue**2 + rotation * chroma * hue)
