"""Which differences another rasterizer explains, and which are changes to the page.

A rasterizer moves outlines by up to a pixel and shares their ink out differently. It does not repaint flat areas, make
or lose ink, or reshape, recolour or slant strokes. *Probes*, mostly the peaks of the difference, are examined for those
signs, each in the channel that differs most: a colour fringe is then only one more shift.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgops.comparison.strokes import ROUNDING, SPOT, WORD, is_changed, is_faint, is_repainted
from imgops.core.arrays import Array

_SPREAD = 3  # a change takes the differing pixels this near with it: about half a letter
HALO = max(WORD) // 2 + _SPREAD

_SPOTS_AT_ONCE, _WORDS_AT_ONCE = 4096, 1024  # few enough to stay in the processor's cache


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
    at a pixel depends only on the pixels within HALO of it, and is the same with `a` and `b` swapped.
    """
    if a.dtype != np.uint8:
        a, a_is_colour = _rounded(a)
        b, b_is_colour = _rounded(b)
        differs = differs & a_is_colour & b_is_colour
    a, b = _as_drawn(a), _as_drawn(b)
    changed = np.zeros(differs.shape, bool)
    for many in _choose_probes(a, b, differs).in_groups(_SPOTS_AT_ONCE):
        spots = _patches(a, b, many, SPOT)
        changed[many.y, many.x] = repainted = is_repainted(*spots)
        for some in many.only(~repainted & ~is_faint(*spots)).in_groups(_WORDS_AT_ONCE):
            changed[some.y, some.x] = is_changed(*_patches(a, b, some, WORD))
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

    peaks = (gap > ROUNDING) & (gap == _largest_within(gap, 1))
    chosen = peaks | ((gap > ROUNDING) & ~_largest_within(peaks, 2))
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
