"""Decides which differing pixels --antialiasing forgives: those that drawing with another rasterizer would explain.

Another rasterizer moves outlines by about a pixel, and distributes their *ink* (the summed brightness) differently. It
does not repaint flat areas, add or lose ink, or reshape, recolour or slant strokes. *Test points*, mostly the local
maxima of the distance |a − b|, are examined for those signs of a real change. Each is examined in the channel that
differs most there, so that a colour fringe looks like one more shift. Differing pixels that are not near a real change
are forgiven. In this file, a *difference* is the signed b − a.

A *patch* holds one channel's samples around many test points, as rows × columns × points. Sums over patches are
taken in integers, so that no answer depends on which points are examined together.

Run benchmarks/antialiasing.py to measure the effect of any change to the rules or the thresholds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array

# Sizes of patches, as rows and columns. They are wide because text is, and because hinting moves a whole line alike.
_SPOT = (5, 5)  # wider than a smoothed edge
_WORD = (13, 25)  # a few letters, over which the amount of ink stays the same
_STROKES = (7, 13)  # enough strokes to measure a shift by, and few enough to have the same shift

_CHANGE_RADIUS = 3  # differing pixels this near a real change are not forgiven either: about half a letter
HALO = max(_WORD) // 2 + _CHANGE_RADIUS  # how far away a pixel can affect whether another is forgiven

# How many test points are examined at once: few enough for their patches to stay in the processor's cache.
_SPOTS_AT_ONCE = 4096
_WORDS_AT_ONCE = 1024

_ROUNDING = 1  # levels out of 255 by which blending and dithering may differ anywhere

# Outside flat areas, a distance of up to this fraction of the contrast, or this many levels, proves nothing.
_FAINT_FRACTION = 0.04
_FAINT_LEVELS = 3

_MOST_SHIFT_X = 1.1  # in pixels: a shift of less than one may be snapped to a whole one
_MOST_SHIFT_Y = 1.5  # hinting then moves the tops of letters by another half

# How much difference a shift may leave unexplained, as a fraction of the contrast. One lost black pixel leaves 0.25.
_MISFIT = 0.11  # for smoothing a curve differently
_MISFIT_IF_REDRAWN = 0.12  # added where the surrounding edges differ too, as all do under another rasterizer
_MISFIT_PER_ROW = 0.05  # added for each row that those edges moved up or down: hinting also reshapes letters

_MOST_INK_CHANGE = 0.2  # the fraction that a thin line may gain or lose: Skia's two rasterizers differ by a sixth
_MOST_SLANT = 0.12  # in pixels sideways for each row: italics lean by about 0.2

# The fraction of a difference's variance that a new colour, or a slant, must explain to be taken as its cause.
_EXPLAINED_BY_COLOUR = 0.95
_EXPLAINED_BY_SLANT = 2 / 3


class _TestPoints(NamedTuple):
    """The pixels to examine, and the channel in which to examine each. The three arrays have the same length."""

    y: Array
    x: Array
    channel: Array

    def subset(self, which: Array | slice) -> "_TestPoints":
        """Return the points that a boolean mask or a slice selects."""
        return _TestPoints(self.y[which], self.x[which], self.channel[which])

    def split(self, size: int) -> Iterator["_TestPoints"]:
        """Yield the points in groups of at most this many."""
        return (self.subset(slice(start, start + size)) for start in range(0, len(self.y), size))


def find_forgiven_pixels(a: Array, b: Array, differs: Array) -> Array:
    """Return the mask of those pixels in `differs` that another rasterizer would explain.

    `a` and `b` are rows × columns × channels from 0 to 255, with any alpha as the second or fourth channel. The answer
    at a pixel depends only on the pixels within HALO of it, and is the same with `a` and `b` swapped.
    """
    if a.dtype != np.uint8:
        a, a_in_range = _round_to_uint8(a)
        b, b_in_range = _round_to_uint8(b)
        differs = differs & a_in_range & b_in_range
    a, b = _premultiply(a), _premultiply(b)

    # Small patches settle many points cheaply. Only the rest need the large ones.
    changed = np.zeros(differs.shape, bool)  # the test points that show a real change
    for points in _choose_test_points(a, b, differs).split(_SPOTS_AT_ONCE):
        spot_a, spot_b = _cut_patches(a, b, points, _SPOT)
        repainted = _is_repainted(spot_a, spot_b)
        changed[points.y, points.x] = repainted
        undecided = points.subset(~repainted & ~_is_faint(spot_a, spot_b))
        for group in undecided.split(_WORDS_AT_ONCE):
            changed[group.y, group.x] = _is_changed(*_cut_patches(a, b, group, _WORD))
    return differs & ~_dilate(changed, _CHANGE_RADIUS)


def _round_to_uint8(image: Array) -> tuple[Array, Array]:
    """Return a float image rounded to uint8, and the mask of the pixels whose samples are all from 0 to 255."""
    in_range = (image >= 0) & (image <= 255)
    return np.rint(np.where(in_range, image, 0)).astype(np.uint8), np.logical_and.reduce(in_range, axis=-1)


def _premultiply(image: Array) -> Array:
    """Return the image with its colours multiplied by any alpha. Else the faintest edge pixel would count in full."""
    if image.shape[-1] in (1, 3) or image[..., -1].min() == 255:
        return np.ascontiguousarray(image)
    alpha = image[..., -1:]
    colours = image[..., :-1] * alpha.astype(np.uint16) // 255
    return np.concatenate([colours.astype(np.uint8), alpha], axis=-1)


def _dilate(plane: Array, radius: int) -> Array:
    """Return, for each pixel, the largest value that is at most `radius` rows and columns away."""
    for _ in range(radius):
        vertical = plane.copy()
        np.maximum(vertical[1:], plane[:-1], out=vertical[1:])
        np.maximum(vertical[:-1], plane[1:], out=vertical[:-1])
        plane = vertical.copy()
        np.maximum(plane[:, 1:], vertical[:, :-1], out=plane[:, 1:])
        np.maximum(plane[:, :-1], vertical[:, 1:], out=plane[:, :-1])
    return plane


def _choose_test_points(a: Array, b: Array, differs: Array) -> _TestPoints:
    """Return the pixels to examine: the local maxima of the distance, and differing pixels far from any maximum."""
    flat_indices = np.flatnonzero(differs)
    pixels_a = a.reshape(differs.size, -1).take(flat_indices, axis=0)
    pixels_b = b.reshape(differs.size, -1).take(flat_indices, axis=0)
    distances_by_channel = np.ascontiguousarray((np.maximum(pixels_a, pixels_b) - np.minimum(pixels_a, pixels_b)).T)
    distances = np.zeros(differs.shape, np.uint8)
    distances.ravel()[flat_indices] = distances_by_channel.max(axis=0)

    beyond_rounding = distances > _ROUNDING
    maxima = beyond_rounding & (distances == _dilate(distances, 1))
    far_from_maxima = beyond_rounding & ~_dilate(maxima, 2)
    is_chosen = (maxima | far_from_maxima).take(flat_indices)
    y, x = np.divmod(flat_indices[is_chosen], differs.shape[1])
    return _TestPoints(y, x, distances_by_channel[:, is_chosen].argmax(axis=0))


def _cut_patches(a: Array, b: Array, points: _TestPoints, size: tuple[int, int]) -> tuple[Array, Array]:
    """Return the patches of A and of B around the test points. Beyond an edge of the image, its last sample repeats."""
    height, width, channels = a.shape
    down, across = (np.arange(length)[:, None] - length // 2 for length in size)
    row_offsets = np.clip(points.y + down, 0, height - 1) * width * channels
    column_offsets = np.clip(points.x + across, 0, width - 1) * channels + points.channel
    flat_indices = row_offsets[:, None] + column_offsets
    return a.take(flat_indices), b.take(flat_indices)


# The signs of a real change. Each `_is_` or `_has_` function takes patches, and returns a boolean for each test point.


def _is_repainted(a: Array, b: Array) -> Array:
    """Return whether one patch is wholly brighter than the other, as in a flat area that has another colour."""
    return (a.min(axis=(0, 1)) > b.max(axis=(0, 1))) | (b.min(axis=(0, 1)) > a.max(axis=(0, 1)))


def _is_faint(a: Array, b: Array) -> Array:
    """Return whether the patches differ too little at their centre, for their contrast, to show a change."""
    at_centre = _contrast(_centre(a, (1, 1)), _centre(b, (1, 1)))
    return at_centre <= np.maximum(_FAINT_FRACTION * _contrast(a, b), _FAINT_LEVELS)


def _is_changed(a: Array, b: Array) -> Array:
    """Return whether word-sized patches differ, at their centre or all over, in a way that no rasterizer explains."""
    word = _measure_word(a, b)
    return _is_reshaped(word) | _has_other_ink(word) | _is_recoloured(word) | _is_slanted(word)


class _WordFeatures(NamedTuple):
    """The arrays that the tests of word-sized patches share. All but `contrast` are patches, less a 1-pixel border."""

    contrast: Array  # the range of both images over the strokes at the centre; one value for each test point
    both: Array  # a + b, which is twice the mean of both images
    difference: Array  # b − a
    slope_x: Array  # the horizontal gradient of the mean of both images, times 4
    slope_y: Array  # the vertical gradient, likewise
    edges: Array  # |slope_x| + |slope_y|


def _measure_word(a: Array, b: Array) -> _WordFeatures:
    """Return the sums, differences and gradients of the word-sized patches of A and B."""
    contrast = _contrast(_centre(a, _STROKES), _centre(b, _STROKES))
    both = np.add(a, b, dtype=np.int32)
    difference = np.subtract(b, a, dtype=np.int32)
    slope_x = both[1:-1, 2:] - both[1:-1, :-2]
    slope_y = both[2:, 1:-1] - both[:-2, 1:-1]
    edges = abs(slope_x) + abs(slope_y)
    return _WordFeatures(contrast, both[1:-1, 1:-1], difference[1:-1, 1:-1], slope_x, slope_y, edges)


def _is_reshaped(word: _WordFeatures) -> Array:
    """Return whether too much difference is left at the centre after the shift that explains most of it."""
    # With these blurs, the difference made by a shift of one pixel equals the slope exactly. All three are times 16.
    difference = _blur_x(_blur_y(_centre(word.difference, _STROKES)))
    slope_x = _blur_y(_centre(word.slope_x, _STROKES)[:, 1:-1])
    slope_y = _blur_x(_centre(word.slope_y, _STROKES)[1:-1])
    shift_x, shift_y = _fit_shift(difference, slope_x, slope_y)
    difference, slope_x, slope_y = (_centre(patch, (3, 3)) for patch in (difference, slope_x, slope_y))
    misfit = abs(difference - shift_x * slope_x - shift_y * slope_y).max(axis=(0, 1)) / 16

    differing_edges = _dot(word.edges, abs(word.difference) > _ROUNDING) / (_sum(word.edges) + 1)
    redrawn = np.minimum(2 * differing_edges, 1)  # a shift along one axis touches only half of the edges
    allowed = _MISFIT + redrawn * (_MISFIT_IF_REDRAWN + _MISFIT_PER_ROW * abs(shift_y))
    return misfit > 2 * _ROUNDING + allowed * word.contrast


def _fit_shift(difference: Array, slope_x: Array, slope_y: Array) -> tuple[Array, Array]:
    """Return the x and y shift that best explains the difference (Lucas–Kanade), limited to what a rasterizer does."""
    xx, xy, yy = _dot(slope_x, slope_x), _dot(slope_x, slope_y), _dot(slope_y, slope_y)
    xd, yd = _dot(slope_x, difference), _dot(slope_y, difference)
    damping = (xx + yy) / 300 + 1  # any shift along a straight edge fits equally well, so this favours none
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    shift_x = (yy * xd - xy * yd) / determinant
    shift_y = (xx * yd - xy * xd) / determinant
    return shift_x.clip(-_MOST_SHIFT_X, _MOST_SHIFT_X), shift_y.clip(-_MOST_SHIFT_Y, _MOST_SHIFT_Y)


def _has_other_ink(word: _WordFeatures) -> Array:
    """Return whether more ink was gained or lost than a shift could move into or out of the patch."""
    # The weights fade towards the border, so that it matters little whether a stroke falls just inside or outside.
    down, across = (np.bartlett(length)[1:-1] * (length // 2) for length in _WORD)
    weights = np.rint(np.outer(down, across)).astype(np.int32)

    ink_change = abs(_dot(weights, word.difference))
    moved_across = _MOST_SHIFT_X * abs(_dot(weights, word.slope_x))
    moved_down = _MOST_SHIFT_Y * abs(_dot(weights, word.slope_y))
    # The ink of thin strokes is proportional to their edges.
    stroke_allowance = _MOST_INK_CHANGE * _dot(weights, word.edges) / 4
    return ink_change > (moved_across + moved_down) / 4 + stroke_allowance + _ROUNDING * weights.sum()


def _is_recoloured(word: _WordFeatures) -> Array:
    """Return whether the difference is a faint copy of the image, as when the same shapes have another colour."""
    image, difference = word.both, word.difference
    area = _area(image)
    image_sum, difference_sum = _sum(image), _sum(difference)
    image_variance = _dot(image, image) - image_sum**2 / area
    difference_variance = _dot(difference, difference) - difference_sum**2 / area
    covariance = _dot(image, difference) - image_sum * difference_sum / area

    # This rules out a shape that only one image has, such as the seam that a shift opens between table cells.
    shapes_are_in_both = 4 * difference_variance < image_variance
    return shapes_are_in_both & (covariance**2 > _EXPLAINED_BY_COLOUR * image_variance * difference_variance)


def _is_slanted(word: _WordFeatures) -> Array:
    """Return whether strokes that are upright in one image lean in the other, as in italics.

    Small italics move no stroke by a whole pixel, so the other tests take each piece of them for a shift.
    """
    difference = _blur_x(word.difference)
    slope = word.slope_x[:, 1:-1]
    rows = np.arange(len(slope), dtype=np.int32) - len(slope) // 2
    lean = slope * rows[:, None, None]  # the difference that a slant of one pixel for each row would make

    # Fit the lean to the difference, leaving out the part of it that is a plain shift.
    slope_energy = _dot(slope, slope) + 1
    overlap = _dot(slope, lean)
    lean_energy = _dot(lean, lean) - overlap**2 / slope_energy + 1
    slant = (_dot(lean, difference) - overlap * _dot(slope, difference) / slope_energy) / lean_energy
    explained = slant**2 * lean_energy

    is_upright = slope_energy > _dot(word.slope_y, word.slope_y)  # a curve that moves up or down seems to lean too
    is_visible = np.sqrt(explained / _area(slope)) / 4 > _FAINT_FRACTION * word.contrast + _ROUNDING
    is_the_cause = explained > _EXPLAINED_BY_SLANT * _dot(difference, difference)
    return is_upright & is_visible & (abs(slant) > _MOST_SLANT) & is_the_cause


# Arithmetic on patches.


def _centre(patch: Array, size: tuple[int, int]) -> Array:
    """Return the middle of a patch, with this many rows and columns."""
    rows, columns = size
    top, left = (patch.shape[0] - rows) // 2, (patch.shape[1] - columns) // 2
    return patch[top : top + rows, left : left + columns]


def _area(patch: Array) -> int:
    """Return how many samples a patch has for each test point."""
    return patch.shape[0] * patch.shape[1]


def _sum(patch: Array) -> Array:
    """Return the sum of the samples for each test point, as floats."""
    return patch.sum(axis=(0, 1), dtype=np.int32).astype(float)


def _dot(first: Array, second: Array) -> Array:
    """Return the dot product of two patches for each test point, as floats."""
    return np.einsum("yx...,yx...->...", first, second).astype(float)


def _contrast(a: Array, b: Array) -> Array:
    """Return, for each test point, the brightest sample of both patches minus the darkest."""
    return np.maximum(a, b).max(axis=(0, 1)) - np.minimum(a, b).min(axis=(0, 1))


def _blur_x(patch: Array) -> Array:
    """Return the patch filtered along its rows with the weights 1, 2, 1. It loses its first and last column."""
    return patch[:, :-2] + 2 * patch[:, 1:-1] + patch[:, 2:]


def _blur_y(patch: Array) -> Array:
    """Return the patch filtered down its columns with the weights 1, 2, 1. It loses its first and last row."""
    return patch[:-2] + 2 * patch[1:-1] + patch[2:]
