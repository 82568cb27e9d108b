"""Pictures for people: an operand as 8-bit RGB, and the highlight of what changed."""

from math import inf
from typing import NamedTuple

import numpy as np

from imgops.channels import copy_channels, packed_like
from imgops.model import Array
from imgops.spec.dtypes import full_scale
from imgops.spec.header import Form

_ONLY_IN_ONE = (255, 140, 150)
_OUTLINE = (0, 90, 255)
_CHEQUER = 8
_SMALLEST_OUTLINED = 200  # in a smaller picture a red pixel is plain to see


class Range(NamedTuple):
    low: float = inf
    high: float = -inf

    @property
    def empty(self) -> bool:
        return self.low > self.high

    def merge(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


def as_rgb(x: Array, form: Form, stretch: Range | None, top: int) -> Array:
    """Rows of a page, from row `top`, for viewing. Transparency shows a chequerboard."""
    colour = x[..., : 3 if x.shape[-1] - form.alpha >= 3 else 1]
    if stretch is not None:
        low, high = (0.0, 0.0) if stretch.empty else (stretch.low / 2, stretch.high / 2)
        shares = (colour.astype(np.float64) / 2 - low) / (high - low or 1)
        colour = np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)
    rgb = np.empty((*x.shape[:-1], 3), np.uint8)
    copy_channels(colour, rgb)
    if form.alpha and x[..., -1].min() < full_scale(form.dtype):
        alpha = np.rint(np.nan_to_num(x[..., -1:] / full_scale(form.dtype)).clip(0, 1) * 255).astype(np.uint8)
        rows, columns = np.ogrid[top : top + x.shape[0], : x.shape[1]]
        board = (255 - 40 * ((rows // _CHEQUER + columns // _CHEQUER) % 2)).astype(np.uint16)[..., None]
        cover = packed_like(alpha, rgb).astype(np.uint16)
        rgb[...] = (rgb * cover + board * (255 - cover) + 127) // 255
    return rgb


class Outlines:
    """Frames around the cells of a coarse grid that hold a change, so that one pixel can be found."""

    def __init__(self, rows: int, columns: int) -> None:
        side = max(rows, columns)
        self._cell, self._pen = max(8, side // 96), max(1, side // 700)
        self._shown = side >= _SMALLEST_OUTLINED
        self._cells = np.zeros((-(-rows // self._cell), -(-columns // self._cell)), bool)

    def note(self, changed: Array, top: int) -> None:
        rows = np.flatnonzero(changed.any(axis=1))
        if rows.size:
            cells = np.logical_or.reduceat(changed[rows], np.arange(0, changed.shape[1], self._cell), axis=1)
            np.logical_or.at(self._cells[:, : cells.shape[1]], (rows + top) // self._cell, cells)

    def draw(self, picture: Array, top: int) -> None:
        """Draw on rows of the picture, once all changes have been noted."""
        pen, (rows, columns) = self._pen, picture.shape[:2]
        first, last = max(0, (top - pen) // self._cell - 1), (top + rows + pen) // self._cell + 2
        if not self._shown or not self._cells[first:last].any():
            return
        padded = np.pad(self._cells, 1)
        tall = padded[:-2] | padded[1:-1] | padded[2:]
        near = np.pad(tall[:, :-2] | tall[:, 1:-1] | tall[:, 2:], 1, mode="edge")
        ys = (np.arange(top - pen, top + rows + pen) // self._cell + 1).clip(0, near.shape[0] - 1)
        xs = (np.arange(-pen, columns + pen) // self._cell + 1).clip(0, near.shape[1] - 1)
        inside = near[:, xs][ys]
        core = inside[: -2 * pen] & inside[2 * pen :]
        picture[inside[pen:-pen, pen:-pen] & ~(core[:, : -2 * pen] & core[:, 2 * pen :])] = _OUTLINE


def paint_red(picture: Array, changed: Array) -> None:
    """The same as `picture[changed] = (255, 0, 0)`, which is slow where much has changed."""
    full = np.negative(changed.view(np.uint8))
    picture[..., 0] |= full
    picture[..., 1] &= ~full
    picture[..., 2] &= ~full


def highlight(a: Array, b: Array, changed: Array, outlines: Outlines, top: int, shape: tuple[int, int]) -> Array:
    """Changes in red over a faded A. Each array covers the top left of `shape`, as far as its picture reaches."""
    picture = np.full((*shape, 3), 255, np.uint8)
    for side in (a, b):
        picture[: side.shape[0], : side.shape[1]] = _ONLY_IN_ONE
    both = np.s_[: changed.shape[0], : changed.shape[1]]
    grey = a[both][..., 0].astype(np.uint16) + a[both][..., 2] + a[both][..., 1] * np.uint16(2)
    copy_channels((grey // 16 + 192).astype(np.uint8)[..., None], picture[both])
    outlines.draw(picture, top)
    if changed.any():
        paint_red(picture[both], changed)
    return picture
