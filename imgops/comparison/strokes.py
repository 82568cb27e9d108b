"""The signs that a difference is a change to the page, and not the work of another rasterizer.

A *patch* holds one channel's samples around many places, as rows × columns × places. Its sums are whole numbers, so
that no answer depends on which places are examined together. benchmarks/antialiasing.py measures a change here.
"""

from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array

# Sizes, as rows and columns. They are wide because text is, and because hinting moves a whole row of it alike.
SPOT = (5, 5)  # wider than a smoothed edge
WORD = (13, 25)  # a few letters, over which ink adds up
_STROKES = (7, 13)  # enough to measure a shift by, and few enough to share one

ROUNDING = 1  # levels of 255 by which blending and dithering differ, anywhere
_FAINT, _FAINT_LEVELS = 0.04, 3  # outside flat areas, so small a share of the contrast or so few levels tell nothing
_SHIFT_X = 1.1  # pixels: a shift of less than one may be snapped to a whole one
_SHIFT_Y = 1.5  # and hinting then moves the tops of letters by another half

# What a shift may leave unexplained, as a share of the contrast. One lost pixel of full ink leaves 0.25.
_MISFIT = 0.11  # for smoothing a curve otherwise
_MISFIT_IF_REDRAWN = 0.12  # more where the edges around differ too, as all do under another rasterizer
_MISFIT_PER_ROW = 0.05  # and more for each row that they moved up or down, since hinting also reshapes letters

_INK = 0.2  # the share of its ink that a thin line may gain or lose: Skia's two rasterizers differ by a sixth
_SLANT = 0.12  # pixels sideways for each row: italics lean by about 0.2

# How much of a difference's variance must follow from a new colour, or from a slant, for that to be its cause.
_RECOLOURED = 0.95
_SLANTED = 2 / 3


def is_repainted(a: Array, b: Array) -> Array:
    """Whether two spots share no level, as in a flat area of another colour."""
    return (a.min(axis=(0, 1)) > b.max(axis=(0, 1))) | (b.min(axis=(0, 1)) > a.max(axis=(0, 1)))


def is_faint(a: Array, b: Array) -> Array:
    """Whether two spots hardly differ at their middle."""
    return _contrast(_middle(a, (1, 1)), _middle(b, (1, 1))) <= np.maximum(_FAINT * _contrast(a, b), _FAINT_LEVELS)


def is_changed(a: Array, b: Array) -> Array:
    """Whether two words differ, at their middle or all over, in a way that no rasterizer explains."""
    word = _Word.of(a, b)
    return _is_reshaped(word) | _has_other_ink(word) | _is_recoloured(word) | _is_slanted(word)


class _Word(NamedTuple):
    """What the signs share. Slopes are those of the mean of both pictures, times 4."""

    contrast: Array
    both: Array  # a + b
    difference: Array  # b − a
    slope_x: Array
    slope_y: Array
    edges: Array

    @classmethod
    def of(cls, a: Array, b: Array) -> "_Word":
        contrast = _contrast(_middle(a, _STROKES), _middle(b, _STROKES))
        both, difference = np.add(a, b, dtype=np.int32), np.subtract(b, a, dtype=np.int32)
        slope_x, slope_y = both[1:-1, 2:] - both[1:-1, :-2], both[2:, 1:-1] - both[:-2, 1:-1]
        return cls(contrast, both[1:-1, 1:-1], difference[1:-1, 1:-1], slope_x, slope_y, abs(slope_x) + abs(slope_y))


def _is_reshaped(word: _Word) -> Array:
    """Whether too much of the difference is left after the shift that explains most of it."""
    # Blurred so, the difference that a shift of one pixel makes equals the slope exactly. All three are times 16.
    difference = _blur_x(_blur_y(_middle(word.difference, _STROKES)))
    slope_x = _blur_y(_middle(word.slope_x, _STROKES)[:, 1:-1])
    slope_y = _blur_x(_middle(word.slope_y, _STROKES)[1:-1])
    shift_x, shift_y = _best_shift(difference, slope_x, slope_y)
    difference, slope_x, slope_y = (_middle(each, (3, 3)) for each in (difference, slope_x, slope_y))
    misfit = abs(difference - shift_x * slope_x - shift_y * slope_y).max(axis=(0, 1)) / 16

    differing_edges = _dot(word.edges, abs(word.difference) > ROUNDING) / (_sum(word.edges) + 1)
    redrawn = np.minimum(2 * differing_edges, 1)  # a shift along one axis touches only half of the edges
    allowed = _MISFIT + redrawn * (_MISFIT_IF_REDRAWN + _MISFIT_PER_ROW * abs(shift_y))
    return misfit > 2 * ROUNDING + allowed * word.contrast


def _best_shift(difference: Array, slope_x: Array, slope_y: Array) -> tuple[Array, Array]:
    """The least-squares fit of Lucas and Kanade, held to what a rasterizer may do."""
    xx, xy, yy = _dot(slope_x, slope_x), _dot(slope_x, slope_y), _dot(slope_y, slope_y)
    xd, yd = _dot(slope_x, difference), _dot(slope_y, difference)
    damping = (xx + yy) / 300 + 1  # along a straight edge any shift fits: prefer none
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    shift_x, shift_y = (yy * xd - xy * yd) / determinant, (xx * yd - xy * xd) / determinant
    return shift_x.clip(-_SHIFT_X, _SHIFT_X), shift_y.clip(-_SHIFT_Y, _SHIFT_Y)


def _has_other_ink(word: _Word) -> Array:
    """Whether more ink came or went than a shift can carry in or out. The edges of thin strokes measure their ink."""
    # The weights fade towards the rim, so that it matters little on which side of it a stroke falls.
    down, across = (np.bartlett(length)[1:-1] * (length // 2) for length in WORD)
    weights = np.rint(np.outer(down, across)).astype(np.int32)
    gained = abs(_dot(weights, word.difference))
    carried = (_SHIFT_X * abs(_dot(weights, word.slope_x)) + _SHIFT_Y * abs(_dot(weights, word.slope_y))) / 4
    return gained > carried + _INK * _dot(weights, word.edges) / 4 + ROUNDING * weights.sum()


def _is_recoloured(word: _Word) -> Array:
    """Whether the difference is a faint copy of the picture: the same shapes in the same place, in another colour."""
    picture, difference = word.both, word.difference
    samples, picture_sum, difference_sum = _samples(picture), _sum(picture), _sum(difference)
    picture_variance = _dot(picture, picture) - picture_sum**2 / samples
    difference_variance = _dot(difference, difference) - difference_sum**2 / samples
    covariance = _dot(picture, difference) - picture_sum * difference_sum / samples
    in_both = 4 * difference_variance < picture_variance  # not so the seam that a shift opens between table cells
    return in_both & (covariance**2 > _RECOLOURED * picture_variance * difference_variance)


def _is_slanted(word: _Word) -> Array:
    """Whether upright strokes lean. Small italics move no stroke by a whole pixel, so every part passes as a shift."""
    difference, slope = _blur_x(word.difference), word.slope_x[:, 1:-1]
    rows = np.arange(len(slope), dtype=np.int32) - len(slope) // 2
    lean = slope * rows[:, None, None]  # the difference that a slant of one pixel for each row would make

    # Fit the lean to the difference, less the part of it that is a plain shift.
    slope_energy, overlap = _dot(slope, slope) + 1, _dot(slope, lean)
    lean_energy = _dot(lean, lean) - overlap**2 / slope_energy + 1
    slant = (_dot(lean, difference) - overlap * _dot(slope, difference) / slope_energy) / lean_energy
    explained = slant**2 * lean_energy

    upright = slope_energy > _dot(word.slope_y, word.slope_y)  # a curve that moves up or down seems to lean too
    visible = np.sqrt(explained / _samples(slope)) / 4 > _FAINT * word.contrast + ROUNDING
    return upright & visible & (abs(slant) > _SLANT) & (explained > _SLANTED * _dot(difference, difference))


def _middle(patch: Array, size: tuple[int, int]) -> Array:
    top, left = (patch.shape[0] - size[0]) // 2, (patch.shape[1] - size[1]) // 2
    return patch[top : top + size[0], left : left + size[1]]


def _sum(patch: Array) -> Array:
    return patch.sum(axis=(0, 1), dtype=np.int32).astype(float)


def _dot(p: Array, q: Array) -> Array:
    return np.einsum("yx...,yx...->...", p, q).astype(float)


def _contrast(a: Array, b: Array) -> Array:
    return np.maximum(a, b).max(axis=(0, 1)) - np.minimum(a, b).min(axis=(0, 1))


def _samples(patch: Array) -> int:
    return patch.shape[0] * patch.shape[1]


def _blur_x(patch: Array) -> Array:
    return patch[:, :-2] + 2 * patch[:, 1:-1] + patch[:, 2:]


def _blur_y(patch: Array) -> Array:
    return patch[:-2] + 2 * patch[1:-1] + patch[2:]
