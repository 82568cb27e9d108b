"""Reduces a *pile*: an array with frames along its first axis. NaN is left out; where only NaN is, NaN is the result.

Floats are added frame after frame, so the result does not depend on how the frames are cut or grouped. The pile may be
on any device, and nothing is read from that.
"""

from math import inf, nan, prod
from typing import Any, assert_never

import numpy as np

from imgops.core.arrays import Region
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, WORKING_RANGES, integer_type, itemsize
from imgops.core.header import Shape
from imgops.core.recipe import CombineMethod
from imgops.devices import HOST, Device, device_of
from imgops.pipeline.frames.medians import median

_RANKED_SAMPLES, _CLIPPED_SAMPLES = 1 << 21, 1 << 19  # at a time on the host, which bounds the temporaries
_WIDE = 256  # samples, from which a call for each frame costs little


def _total_type(dtype: str, frames: int) -> str:
    if dtype in FLOAT_TYPES:
        return "float64"
    low, high = WORKING_RANGES[dtype]
    smallest = str(integer_type(low * frames, high * frames))
    return smallest if smallest in INTEGER_RANGES else "int64"


def _added_in_order(totals: Any, index: Any, pile: Any) -> Any:
    """The totals, with each frame added at that index."""
    device, total, frames = device_of(totals), totals[index], pile.shape[0]
    if frames > 1 and device.xp.isdtype(total.dtype, "integral"):  # whose order does not matter
        total += device.xp.sum(pile, axis=0, dtype=total.dtype)
    elif frames > 1 and device is HOST and total.size < _WIDE:
        total = np.add.accumulate(np.concatenate([total[None], pile]), axis=0)[-1]
    else:
        for frame in range(frames):
            total += pile[frame, ...]
    return device.assigned(totals, index, total)


class Running:
    """A reduction that takes its frames as they come: any but the median. `frames` is how many will."""

    def __init__(self, method: CombineMethod, shape: Shape, dtype: str, frames: int, device: Device = HOST) -> None:
        self._method, self._shape, self._frames, self._device = method, shape, frames, device
        self._left_out: Any = None  # how many values of each sample, once there may be any
        if method in ("min", "max"):
            low, high = WORKING_RANGES.get(dtype, (nan, nan))
            self._total = device.full(shape, high if method == "min" else low, dtype)
        elif method == "std":
            # Sums of the distances from the first value keep their digits on a high level.
            self._total, self._squares, self._first = (device.full(shape, start, "float64") for start in (0, 0, nan))
        else:
            self._total = device.full(shape, 0, _total_type(dtype, frames))

    def add(self, pile: Any, place: Region = ()) -> None:
        """Take in frames that cover this part of the shape."""
        device, index = self._device, (*place, ...)
        if self._method in ("min", "max"):
            self._total = device.assigned(self._total, index, device.extreme(self._method, self._total[index], pile))
            return
        absent = device.nans(pile)
        if self._method == "std":
            pile = self._distances_from_first(pile, absent, index)
        if absent is not None:
            self._count_left_out(absent, index)
            pile = device.xp.where(absent, 0.0, pile)
        self._total = _added_in_order(self._total, index, pile)
        if self._method == "std":
            pile *= pile
            self._squares = _added_in_order(self._squares, index, pile)

    def _count_left_out(self, absent: Any, index: Any) -> None:
        if self._left_out is None:
            self._left_out = self._device.full(self._shape, 0, str(integer_type(0, self._frames)))
        self._left_out = _added_in_order(self._left_out, index, self._device.astype(absent, "uint8"))

    def _distances_from_first(self, pile: Any, absent: Any, index: Any) -> Any:
        """From each sample's first value that is no NaN, in a new array."""
        device, xp = self._device, self._device.xp
        values, first = device.astype(pile, "float64", copy=True), self._first[index]
        if (unknown := device.nans(first)) is not None:
            earliest = values
            if absent is not None:
                first_present = xp.argmin(device.astype(absent, "uint8"), axis=0, keepdims=True)
                earliest = xp.take_along_axis(values, first_present, axis=0)
            first = xp.where(unknown, earliest[0, ...], first)
            self._first = device.assigned(self._first, index, first)
        values -= first
        return values

    def result(self, place: Region = ()) -> Any:
        device, xp, index = self._device, self._device.xp, (*place, ...)
        total = self._total[index]
        match self._method:
            case "min" | "max":
                return total
            case "sum":
                return total if self._left_out is None else xp.where(self._count(index) > 0, total, nan)
            case "mean":
                return device.astype(total, "float64") / self._count(index)
            case "std":
                count = self._count(index)
                squares = self._squares[index] / count
                variance = xp.maximum(squares - xp.square(total / count), 0.0)
                overflowed = xp.isinf(squares) & xp.isfinite(total)
                return xp.sqrt(xp.where(overflowed, inf, variance))
            case "median":
                raise ValueError("a median needs all its frames at once")
        assert_never(self._method)

    def _count(self, index: Any) -> Any:
        """How many values each sample has. Not a Python number, by which some devices divide inexactly."""
        frames = self._device.full((), self._frames, "float64")
        return frames if self._left_out is None else frames - self._device.astype(self._left_out[index], "float64")


def _clipped(pile: Any, deviations: float, whole: bool) -> Any:
    """The pile, with NaN for each value that lies too many median absolute deviations from the median."""
    device = device_of(pile)
    xp, holds_halves = device.xp, "float32" if itemsize(device.dtype_of(pile)) <= 2 else "float64"
    values, centre = device.astype(pile, holds_halves), device.astype(median(pile), holds_halves)
    distances = device.zeroed(xp.abs(values - centre), values == centre)  # for infinities too
    typical = device.astype(median(distances), "float64")
    limit = (xp.maximum(typical, 1.0) if whole else typical) * deviations
    return xp.where(distances > limit, nan, values)


def _reduced_columns(pile: Any, method: CombineMethod) -> Any:
    if method == "median":
        return median(pile)
    device = device_of(pile)
    running = Running(method, pile.shape[1:], device.dtype_of(pile), pile.shape[0], device)
    running.add(pile)
    return running.result()


def reduced(pile: Any, method: CombineMethod, clip: float | None = None, whole: bool = False) -> Any:
    """One frame from a whole pile. `clip` is as in a Reduction, and `whole` says that the samples were integers."""
    device, frames, count = device_of(pile), pile.shape[0], prod(pile.shape[1:])
    columns, results = device.xp.reshape(pile, (frames, count)), []
    samples = _RANKED_SAMPLES if clip is None else _CLIPPED_SAMPLES
    step = max(samples // frames, 1) if device is HOST else count
    for start in range(0, count, step):
        part = columns[:, start : min(start + step, count)]
        results.append(_reduced_columns(part if clip is None else _clipped(part, clip, whole), method))
    return device.xp.reshape(device.xp.concat(results), pile.shape[1:])
