"""Reduces a *pile*: an array with frames along its first axis. NaN is left out; where only NaN is, NaN is the result.

Floats are added frame after frame, so the result does not depend on how the frames are cut or grouped.
"""

from typing import Any, assert_never

import numpy as np

from imgops.model import Array, Region
from imgops.operations.medians import median
from imgops.spec.header import Shape
from imgops.spec.options import Reducing

_RANKED_SAMPLES, _CLIPPED_SAMPLES = 1 << 21, 1 << 19  # at a time, which bounds the temporaries
_WIDE = 256  # samples, from which a call for each frame costs little


def _add_in_order(total: Array, pile: Array) -> None:
    if total.dtype.kind != "f" and len(pile) > 1:
        total += np.add.reduce(pile, axis=0, dtype=total.dtype)
    elif total.size >= _WIDE or len(pile) == 1:
        for frame in pile:
            total += frame
    else:
        total[...] = np.add.accumulate(np.concatenate([total[None], pile]), axis=0)[-1]


def _total_type(dtype: np.dtype[Any], frames: int) -> str:
    if dtype.kind == "f":
        return "float64"
    return f"{dtype.kind}{4 if frames << 8 * dtype.itemsize <= 2**32 else 8}"


class Running:
    """A reduction that takes its frames as they come: any but the median. `frames` is how many will."""

    def __init__(self, method: Reducing, shape: Shape, dtype: np.dtype[Any], frames: int) -> None:
        self._method, self._frames, self._has_nan = method, frames, dtype.kind == "f"
        self._left_out: Array | None = None
        if method in ("min", "max"):
            self._extreme = np.fmin if method == "min" else np.fmax
            start = np.nan if self._has_nan else getattr(np.iinfo(dtype), "max" if method == "min" else "min")
            self._total = np.full(shape, start, dtype)
        elif method == "std":
            # Sums of the distances from the first value keep their digits on a high level.
            self._total, self._squares, self._first = np.zeros(shape), np.zeros(shape), np.full(shape, np.nan)
        else:
            self._total = np.zeros(shape, _total_type(dtype, frames))

    def add(self, pile: Array, place: Region = ()) -> None:
        """Take in frames that cover this part of the shape."""
        total = self._total[(*place, ...)]
        if self._method in ("min", "max"):
            self._extreme(total, pile[0] if len(pile) == 1 else self._extreme.reduce(pile, axis=0), out=total)
            return
        absent = np.isnan(pile) if self._has_nan else np.False_
        if self._method == "std":
            pile = pile - self._first_values(pile, absent, place)
        if absent.any():
            if self._left_out is None:
                self._left_out = np.zeros(self._total.shape, np.min_scalar_type(self._frames))
            left_out = self._left_out[(*place, ...)]
            left_out += absent.sum(axis=0, dtype=left_out.dtype)
            pile = np.where(absent, 0, pile)
        _add_in_order(total, pile)
        if self._method == "std":
            _add_in_order(self._squares[(*place, ...)], np.square(pile, out=pile))

    def _first_values(self, pile: Array, absent: Any, place: Region) -> Array:
        first = self._first[(*place, ...)]
        if (unknown := np.isnan(first)).any():
            found = np.take_along_axis(pile, absent.argmin(axis=0, keepdims=True), 0) if absent.any() else pile
            np.copyto(first, found[0], where=unknown)
        return first

    def result(self, place: Region = ()) -> Array:
        total = self._total[(*place, ...)]
        count: Any = self._frames if self._left_out is None else self._frames - self._left_out[(*place, ...)]
        match self._method:
            case "min" | "max":
                return total
            case "sum":
                return total if self._left_out is None else np.where(count, total, np.nan)
            case "mean":
                return total / count
            case "std":
                squares = self._squares[(*place, ...)] / count
                variance = np.maximum(squares - np.square(total / count), 0)
                return np.sqrt(np.where(np.isinf(squares) & np.isfinite(total), np.inf, variance))
            case "median":
                raise ValueError("a median needs all its frames at once")
        assert_never(self._method)


def _clipped(pile: Array, deviations: float, whole: bool) -> Array:
    """The pile, with NaN for each value that lies too many median absolute deviations from the median."""
    values = pile.astype(np.float32 if pile.itemsize <= 2 else np.float64)  # which holds their halves too
    centre = median(pile).astype(values.dtype)
    distances = np.where(values == centre, 0, np.abs(values - centre))  # for infinities too
    typical = median(distances).astype(np.float64)
    np.copyto(values, np.nan, where=distances > deviations * (np.maximum(typical, 1) if whole else typical))
    return values


def reduced(pile: Array, method: Reducing, clip: float | None = None, whole: bool = False) -> Array:
    """One frame from a whole pile. `clip` is as in a Reduction, and `whole` says that the samples were integers."""
    columns, parts = pile.reshape(len(pile), -1), []
    step = max((_RANKED_SAMPLES if clip is None else _CLIPPED_SAMPLES) // len(pile), 1)
    for start in range(0, columns.shape[1], step):
        part = columns[:, start : start + step]
        part = part if clip is None else _clipped(part, clip, whole)
        if method == "median":
            parts.append(median(part))
        else:
            running = Running(method, part.shape[1:], part.dtype, len(part))
            running.add(part)
            parts.append(running.result())
    return np.concatenate(parts).reshape(pile.shape[1:])
