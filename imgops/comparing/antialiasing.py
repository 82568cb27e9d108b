"""Which differences another rasterizer explains, and which are changes to the page.

A rasterizer moves outlines by up to a pixel and shares their ink out differently. It does not repaint flat areas,
reshape strokes, make or lose ink, or recolour what stays in place. *Probes*, mostly the peaks of the difference, are
examined for those four signs, each in the channel that differs most: a colour fringe is then only one more shift.

A *patch* holds the samples around many probes, as rows × columns × probes. Its sums are whole numbers, so that no
answer depends on which probes are examined together. benchmarks/antialiasing.py measures a change to the constants.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgops.model import Array

# Sizes, as rows and columns. They are wide because text is, and because hinting moves a whole row of it alike.
_WORD = (13, 29)  # a few letters, over which ink adds up
_STROKES = (7, 13)  # enough to measure a shift by, and few enough to share one
_SPOT = (5, 5)  # wider than a smoothed edge
_SPREAD = 3  # a change takes the differing pixels this near with it: about half a letter
HALO = _WORD[0] // 2 + _SPREAD

_ROUNDING = 1  # levels of 255 by which blending and dithering differ, anywhere
_FAINT = 0.04  # a difference below this share of the contrast at its spot is not examined
_SHIFT_X = 1.1  # pixels: a shift of less than one may be snapped to a whole one
_SHIFT_Y = 1.5  # and hinting then moves the tops of letters by another half

# What a shift may leave unexplained, as a share of the contrast. One lost pixel of full ink leaves 0.25.
_MISFIT = 0.11  # smoothing a curve otherwise
_MISFIT_IF_REDRAWN = 0.12  # more where the edges around differ too, as all do under another rasterizer
_MISFIT_PER_ROW = 0.05  # and more for each row that they moved up or down, since hinting also reshapes letters

_INK = 0.2  # the share of its ink that a thin line may gain or lose: Skia's two rasterizers differ by a sixth
_RECOLOURED = 0.95  # the share of a difference's variance which, if it follows the picture, makes it a new colour

_SPOTS_AT_ONCE, _WORDS_AT_ONCE = 8192, 512  # so many fit the processor's cache


class _Probes(NamedTuple):
    y: Array
    x: Array
    channel: Array

    def only(self, which: Array | slice) -> "_Probes":
        return _Probes(self.y[which], self.x[which], self.channel[which])

    def in_groups(self, size: int) -> Iterator["_Probes"]:
        return (self.only(slice(start, start + size)) for start in range(0, len(self.y), size))


def forgiven(a: Array, b: Array, differs: Array) -> Array:
    """Those of the pixels in `differs` that another rasterizer explains.

    `a` and `b` are rows × columns × channels from 0 to 255, with any alpha as the second or fourth channel. The answer
    at a pixel depends only on the rows within HALO of it, and is the same with `a` and `b` swapped.
    """
    if a.dtype != np.uint8:
        a, a_is_colour = _rounded(a)
        b, b_is_colour = _rounded(b)
        differs = differs & a_is_colour & b_is_colour
    a, b = _as_drawn(a), _as_drawn(b)
    changed = np.zeros(differs.shape, bool)
    for many in _choose_probes(a, b, differs).in_groups(_SPOTS_AT_ONCE):
        repainted, faint = _plain_cases(*_patches(a, b, many, _SPOT))
        changed[many.y, many.x] = repainted
        for some in many.only(~repainted & ~faint).in_groups(_WORDS_AT_ONCE):
            word = _Word.of(*_patches(a, b, some, _WORD))
            changed[some.y, some.x] = _is_reshaped(word) | _has_other_ink(word) | _is_recoloured(word)
    return differs & ~_largest_within(changed, _SPREAD)


def _rounded(picture: Array) -> tuple[Array, Array]:
    """A deep picture in 8 bits, and the pixels that this can show: not NaN, and not out of range."""
    in_range = (picture >= 0) & (picture <= 255)
    return np.rint(np.where(in_range, picture, 0)).astype(np.uint8), np.logical_and.reduce(in_range, axis=-1)


def _as_drawn(picture: Array) -> Array:
    """Colour weighed by any alpha, without which the faintest edge pixel would count in full."""
    if picture.shape[-1] in (1, 3) or picture[..., -1].min() == 255:
        return np.ascontiguousarray(picture)
    alpha = picture[..., -1:]
    colour = picture[..., :-1] * alpha.astype(np.uint16) // 255
    return np.concatenate([colour.astype(np.uint8), alpha], axis=-1)


def _largest_within(plane: Array, reach: int) -> Array:
    """For each pixel, the largest value at most `reach` rows and columns away."""
    for _ in range(reach):
        down = plane.copy()
        np.maximum(down[1:], plane[:-1], out=down[1:])
        np.maximum(down[:-1], plane[1:], out=down[:-1])
        plane = down.copy()
        np.maximum(plane[:, 1:], down[:, :-1], out=plane[:, 1:])
        np.maximum(plane[:, :-1], down[:, 1:], out=plane[:, :-1])
    return plane


def _choose_probes(a: Array, b: Array, differs: Array) -> _Probes:
    """The pixels to examine: the peaks of the difference, and those of its slopes that are far from any peak."""
    at = np.flatnonzero(differs)
    in_a, in_b = (picture.reshape(differs.size, -1).take(at, axis=0) for picture in (a, b))
    by_channel = np.ascontiguousarray((np.maximum(in_a, in_b) - np.minimum(in_a, in_b)).T)
    gap = np.zeros(differs.shape, np.uint8)
    gap.ravel()[at] = by_channel.max(axis=0)

    peaks = (gap > _ROUNDING) & (gap == _largest_within(gap, 1))
    chosen = peaks | ((gap > _ROUNDING) & ~_largest_within(peaks, 2))
    # Inside a run every third pixel is enough, since a probe looks at its neighbours too.
    inside_run = chosen[:, :-2] & chosen[:, 2:]
    inside_run[:, ::3] = False
    chosen[:, 1:-1] &= ~inside_run

    is_probe = chosen.take(at)
    y, x = np.divmod(at[is_probe], differs.shape[1])
    return _Probes(y, x, by_channel[:, is_probe].argmax(axis=0))


def _patches(a: Array, b: Array, probes: _Probes, size: tuple[int, int]) -> tuple[Array, Array]:
    """Both pictures around each probe. Beyond their edges the last sample repeats."""
    height, width, channels = a.shape
    down, across = (np.arange(length)[:, None] - length // 2 for length in size)
    rows = np.clip(probes.y + down, 0, height - 1) * width * channels
    columns = np.clip(probes.x + across, 0, width - 1) * channels + probes.channel
    index = rows[:, None] + columns
    return a.take(index), b.take(index)


def _middle(patch: Array, size: tuple[int, int]) -> Array:
    top, left = (patch.shape[0] - size[0]) // 2, (patch.shape[1] - size[1]) // 2
    return patch[top : top + size[0], left : left + size[1]]


def _sum(patch: Array) -> Array:
    return patch.sum(axis=(0, 1), dtype=np.int32).astype(float)


def _dot(p: Array, q: Array) -> Array:
    return np.einsum("yx...,yx...->...", p, q).astype(float)


def _contrast(a: Array, b: Array) -> Array:
    return np.maximum(a, b).max(axis=(0, 1)) - np.minimum(a, b).min(axis=(0, 1))


def _plain_cases(a: Array, b: Array) -> tuple[Array, Array]:
    """The spots that share no level, as in a flat area of another colour, and those too faint to tell anything."""
    repainted = (a.min(axis=(0, 1)) > b.max(axis=(0, 1))) | (b.min(axis=(0, 1)) > a.max(axis=(0, 1)))
    gap = _contrast(_middle(a, (1, 1)), _middle(b, (1, 1)))
    return repainted, gap <= _FAINT * _contrast(a, b)


class _Word(NamedTuple):
    """What the tests share. Slopes are those of the mean of both pictures, times 4."""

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


def _blur_x(patch: Array) -> Array:
    return patch[:, :-2] + 2 * patch[:, 1:-1] + patch[:, 2:]


def _blur_y(patch: Array) -> Array:
    return patch[:-2] + 2 * patch[1:-1] + patch[2:]


def _is_reshaped(word: _Word) -> Array:
    """Whether too much of the difference is left after the shift that explains most of it."""
    # Blurred so, the difference that a shift of one pixel makes equals the slope exactly. All three are times 16.
    difference = _blur_x(_blur_y(_middle(word.difference, _STROKES)))
    slope_x = _blur_y(_middle(word.slope_x, _STROKES)[:, 1:-1])
    slope_y = _blur_x(_middle(word.slope_y, _STROKES)[1:-1])
    shift_x, shift_y = _best_shift(difference, slope_x, slope_y)
    difference, slope_x, slope_y = (_middle(each, (3, 3)) for each in (difference, slope_x, slope_y))
    misfit = abs(difference - shift_x * slope_x - shift_y * slope_y).max(axis=(0, 1)) / 16

    differing_edges = _dot(word.edges, abs(word.difference) > _ROUNDING) / (_sum(word.edges) + 1)
    redrawn = np.minimum(2 * differing_edges, 1)  # a shift along one axis touches only half of the edges
    allowed = _MISFIT + redrawn * (_MISFIT_IF_REDRAWN + _MISFIT_PER_ROW * abs(shift_y))
    return misfit > 2 * _ROUNDING + allowed * word.contrast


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
    down, across = (np.bartlett(length)[1:-1] * (length // 2) for length in _WORD)
    weights = np.rint(np.outer(down, across)).astype(np.int32)
    gained = abs(_dot(weights, word.difference))
    carried = (_SHIFT_X * abs(_dot(weights, word.slope_x)) + _SHIFT_Y * abs(_dot(weights, word.slope_y))) / 4
    return gained > carried + _INK * _dot(weights, word.edges) / 4 + _ROUNDING * weights.sum()


def _is_recoloured(word: _Word) -> Array:
    """Whether the difference is a faint copy of the picture: the same shapes in the same place, in another colour."""
    picture, difference = word.both, word.difference
    samples, picture_sum, difference_sum = len(picture) * picture.shape[1], _sum(picture), _sum(difference)
    picture_variance = _dot(picture, picture) - picture_sum**2 / samples
    difference_variance = _dot(difference, difference) - difference_sum**2 / samples
    covariance = _dot(picture, difference) - picture_sum * difference_sum / samples
    in_both = 4 * difference_variance < picture_variance  # not so the seam that a shift opens between table cells
    return in_both & (covariance**2 > _RECOLOURED * picture_variance * difference_variance)
