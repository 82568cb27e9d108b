"""The arithmetic that reduces a frame stack to one frame: mean, median, minimum, maximum, sum or standard deviation.

A frame stack is an array with frames along its first axis. A column here is not an image's: it is the values that one
sample has in all the frames. NaN is left out, and a column of only NaN gives NaN. Floats are added frame after frame,
so the result does not depend on how the frames are cut or grouped. The stack may be on any device, and nothing is
copied from there to the host.
"""

from functools import lru_cache
from math import inf, nan, prod
from typing import Any, NamedTuple, assert_never

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.dtypes import ALL_INTEGER_RANGES, FLOAT_TYPES, INTEGER_RANGES, itemsize, smallest_integer_type
from imgops.core.header import Shape
from imgops.core.params import CombineMethod
from imgops.devices import HOST, Device, device_of

# How many values are reduced at a time on the host, which bounds the temporaries.
_SAMPLES_AT_A_TIME = 1 << 23
_CLIPPED_SAMPLES_AT_A_TIME = 1 << 19  # with a sigma clip
_LOOP_FRAME_SAMPLES = 256  # from this size of frame on, a numpy call for each frame costs little

_NETWORK_BYTES = 128  # in one column. Up to here, a sorting network on whole frames beats sorting each column.
_NETWORK_COLUMNS = 1024  # with fewer, the network's many calls cost more than they save
_SORTED_SAMPLES = 1 << 17  # at a time, so that transposing them stays in the cache


def reduce_stack(stack: Any, method: CombineMethod, clip: float | None = None, were_integers: bool = False) -> Any:
    """Reduce a whole frame stack, and return one frame.

    With `clip`, values that lie more than `clip` median absolute deviations from the median are left out first.
    `were_integers` says that the files' samples are integers, even if the stack holds them as floats.
    """
    device = device_of(stack)
    frames, column_count = stack.shape[0], prod(stack.shape[1:])
    columns = device.xp.reshape(stack, (frames, column_count))
    samples = _SAMPLES_AT_A_TIME if clip is None else _CLIPPED_SAMPLES_AT_A_TIME
    columns_at_a_time = max(samples // frames, 1) if device is HOST else column_count

    results = []
    for start in range(0, column_count, columns_at_a_time):
        part = columns[:, start : min(start + columns_at_a_time, column_count)]
        if clip is not None:
            part = _sigma_clip(part, clip, were_integers)
        results.append(_reduce_columns(part, method))
    return device.xp.reshape(device.xp.concat(results), stack.shape[1:])


def _reduce_columns(stack: Any, method: CombineMethod) -> Any:
    """Return one value for each column of a two-dimensional frame stack."""
    if method == "median":
        return median(stack)
    device = device_of(stack)
    running = RunningReduction(method, stack.shape[1:], device.dtype_of(stack), stack.shape[0], device)
    running.add(stack)
    return running.result()


def _sigma_clip(stack: Any, clip: float, were_integers: bool) -> Any:
    """Return the stack in floats, with NaN for each value more than `clip` median absolute deviations from the median.

    For integers, the median absolute deviation is taken to be at least 1.
    """
    device = device_of(stack)
    xp = device.xp
    float_type = "float32" if itemsize(device.dtype_of(stack)) <= 2 else "float64"  # a median may end in .5
    values = device.astype(stack, float_type)
    centre = device.astype(median(stack), float_type)
    distances = device.zero_where(xp.abs(values - centre), values == centre)  # so that equal infinities give 0, not NaN
    median_distance = device.astype(median(distances), "float64")
    if were_integers:
        median_distance = xp.maximum(median_distance, 1.0)
    return xp.where(distances > median_distance * clip, nan, values)


# Methods that take the frames as they come


class RunningReduction:
    """Running totals for any method but the median. Call `add` with all the frames in order, and then `result`."""

    def __init__(self, method: CombineMethod, shape: Shape, dtype: str, frames: int, device: Device = HOST) -> None:
        """`shape` and `dtype` are those of a frame, and `frames` is how many will be added."""
        self._method = method
        self._shape = shape
        self._frames = frames
        self._device = device
        self._nan_counts: Any = None  # how many values of each sample were NaN; None until a stack may have one
        if method in ("min", "max"):
            low, high = ALL_INTEGER_RANGES.get(dtype, (nan, nan))  # floats start as NaN, which any value replaces
            self._total = device.full(shape, high if method == "min" else low, dtype)
        elif method == "std":
            # The sums are of differences from each sample's first value, so that a large mean costs no precision.
            self._total = device.full(shape, 0, "float64")
            self._squares = device.full(shape, 0, "float64")
            self._first_values = device.full(shape, nan, "float64")
        else:
            self._total = device.full(shape, 0, _sum_type(dtype, frames))

    def add(self, stack: Any, region: Region = ()) -> None:
        """Add a stack of frames that cover this region, or by default the whole shape."""
        device = self._device
        index = (*region, ...)
        if self._method in ("min", "max"):
            self._total = device.set_at(
                self._total, index, device.update_extreme(self._method, self._total[index], stack)
            )
            return
        is_nan = device.nan_mask(stack)
        if self._method == "std":
            stack = self._subtract_first_values(stack, is_nan, index)
        if is_nan is not None:
            self._count_nans(is_nan, index)
            stack = device.xp.where(is_nan, 0.0, stack)
        self._total = _add_in_order(self._total, index, stack)
        if self._method == "std":
            stack *= stack
            self._squares = _add_in_order(self._squares, index, stack)

    def result(self, region: Region = ()) -> Any:
        """Return the reduced frame over this region, or by default the whole shape."""
        device, xp = self._device, self._device.xp
        index = (*region, ...)
        total = self._total[index]
        match self._method:
            case "min" | "max":
                return total
            case "sum":
                return total if self._nan_counts is None else xp.where(self._count_values(index) > 0, total, nan)
            case "mean":
                return device.astype(total, "float64") / self._count_values(index)
            case "std":
                count = self._count_values(index)
                mean_square = self._squares[index] / count
                variance = xp.maximum(mean_square - xp.square(total / count), 0.0)
                overflowed = xp.isinf(mean_square) & xp.isfinite(total)
                return xp.sqrt(xp.where(overflowed, inf, variance))
            case "median":
                raise ValueError("a median needs all its frames at once")
        assert_never(self._method)

    def _subtract_first_values(self, stack: Any, is_nan: Any, index: Any) -> Any:
        """Subtract from each sample the first value it had that was not NaN, and return that as a new float64 stack."""
        device, xp = self._device, self._device.xp
        values = device.astype(stack, "float64", copy=True)
        first = self._first_values[index]
        is_unknown = device.nan_mask(first)
        if is_unknown is not None:
            earliest = values
            if is_nan is not None:
                first_present = xp.argmin(device.astype(is_nan, "uint8"), axis=0, keepdims=True)
                earliest = xp.take_along_axis(values, first_present, axis=0)
            first = xp.where(is_unknown, earliest[0, ...], first)
            self._first_values = device.set_at(self._first_values, index, first)
        values -= first
        return values

    def _count_nans(self, is_nan: Any, index: Any) -> None:
        """Add a stack's NaNs to each sample's count of values that are left out."""
        if self._nan_counts is None:
            self._nan_counts = self._device.full(self._shape, 0, str(smallest_integer_type(0, self._frames)))
        self._nan_counts = _add_in_order(self._nan_counts, index, self._device.astype(is_nan, "uint8"))

    def _count_values(self, index: Any) -> Any:
        """Return how many values each sample has, as an array: some devices divide by a Python number inexactly."""
        frames = self._device.full((), self._frames, "float64")
        return frames if self._nan_counts is None else frames - self._device.astype(self._nan_counts[index], "float64")


def _sum_type(dtype: str, frames: int) -> str:
    """Return the type for a sum of `frames` frames: float64 for floats, else an integer type that cannot overflow."""
    if dtype in FLOAT_TYPES:
        return "float64"
    low, high = ALL_INTEGER_RANGES[dtype]
    smallest = str(smallest_integer_type(low * frames, high * frames))
    return smallest if smallest in INTEGER_RANGES else "int64"


def _add_in_order(totals: Any, index: Any, stack: Any) -> Any:
    """Add the stack's frames to `totals[index]` one after another, and return the totals."""
    device = device_of(totals)
    total = totals[index]
    frames = stack.shape[0]
    if frames > 1 and device.xp.isdtype(total.dtype, "integral"):  # the order of integers does not matter
        total += device.xp.sum(stack, axis=0, dtype=total.dtype)
    elif frames > 1 and device is HOST and total.size < _LOOP_FRAME_SAMPLES:
        total = np.add.accumulate(np.concatenate([total[None], stack]), axis=0)[-1]  # unlike `sum`, it keeps the order
    else:
        for frame in range(frames):
            total += stack[frame, ...]
    return device.set_at(totals, index, total)


# The median


def median(stack: Any) -> Any:
    """Return the median of each column of a 2-D frame stack. Of an even count it is the mean of the middle two."""
    device = device_of(stack)
    frames = stack.shape[0]
    is_nan = device.nan_mask(stack)
    counts = None if is_nan is None else frames - device.xp.count_nonzero(is_nan, axis=0)  # of values that are not NaN
    low, high = _middles_on_host(stack, counts) if device is HOST else _middles_on_device(stack, counts)
    has_single_middle = counts is None and frames % 2 == 1
    return high if has_single_middle else _midpoint(low, high)


def _midpoint(low: Any, high: Any) -> Any:
    """Return the mean of two arrays, in float64."""
    device = device_of(low)
    low, high = device.astype(low, "float64"), device.astype(high, "float64")
    return device.xp.where(low == high, low, low * 0.5 + high * 0.5)  # their sum could overflow


def _middles_on_host(stack: Array, counts: Array | None) -> tuple[Array, Array]:
    """Return the lower and the upper middle value of each column. For an odd count they are the same.

    `counts` says how many values of each column are not NaN, and is None if there is no NaN.
    """
    frames, columns = stack.shape
    if counts is None and frames * stack.itemsize <= _NETWORK_BYTES and columns >= _NETWORK_COLUMNS:
        return _middles_by_network(stack)
    low, high = np.empty((2, columns), stack.dtype)
    step = max(_SORTED_SAMPLES // frames, 1)
    for start in range(0, columns, step):
        part = slice(start, start + step)
        low[part], high[part] = _middles_by_sorting(stack[:, part], None if counts is None else counts[part])
    return low, high


def _middles_by_sorting(stack: Array, counts: Array | None) -> tuple[Array, Array]:
    """Return each column's two middle values, by turning the columns into rows and sorting or partitioning those."""
    # numpy sorts 32 bits with vector instructions on more processors than it does 8 or 16.
    rows = stack.T.astype(stack.dtype if stack.itemsize >= 4 else np.int32, order="C")
    if counts is not None:
        rows.sort()  # NaN goes last
        every_row = np.arange(len(rows))
        return rows[every_row, (counts - 1) // 2], rows[every_row, counts // 2]
    half = len(stack) // 2
    rows.partition(half)
    high = rows[:, half]
    low = high if len(stack) % 2 else rows[:, :half].max(axis=1)
    return low, high


def _middles_by_network(stack: Array) -> tuple[Array, Array]:
    """Return each column's two middle values, by running a sorting network on whole frames. There must be no NaN."""
    frames, columns = stack.shape
    calls, (low, high) = _network_calls(frames)
    rows = [*stack, *np.empty((frames + 1, columns), stack.dtype)]
    for function, first, second, out in calls:
        function(rows[first], rows[second], out=rows[out])
    return rows[low], rows[high]


@lru_cache(maxsize=8)
def _network_calls(frames: int) -> tuple[list[tuple[np.ufunc, int, int, int]], tuple[int, int]]:
    """Return the calls that run the median's network, and the two rows that then hold the middle values.

    A call is a function, the rows of its two operands and the row of its result. The first `frames` rows are the stack,
    which is never written to. After them come `frames + 1` spare rows.
    """
    row_at = list(range(frames))  # by position in the network
    free_rows = list(range(frames, 2 * frames + 1))
    calls: list[tuple[np.ufunc, int, int, int]] = []
    for low, high, needs_minimum, needs_maximum in _median_network(frames):
        first, second = row_at[low], row_at[high]
        if needs_minimum:  # it goes into another row, because the maximum still needs `first`
            row_at[low] = free_rows.pop()
            calls.append((np.minimum, first, second, row_at[low]))
        if needs_maximum:
            row_at[high] = second if second >= frames else free_rows.pop()
            calls.append((np.maximum, first, second, row_at[high]))
        if needs_minimum and first >= frames:
            free_rows.append(first)
    return calls, (row_at[(frames - 1) // 2], row_at[frames // 2])


class _Comparator(NamedTuple):
    """A step of a sorting network. Of the frames at two indices, `low` gets the minimum and `high` the maximum."""

    low: int
    high: int
    needs_minimum: bool  # a later step, or the result, uses the minimum
    needs_maximum: bool


def _median_network(frames: int) -> list[_Comparator]:
    """Return the steps of a sorting network, without those that have no bearing on the two middle frames."""
    needed = {(frames - 1) // 2, frames // 2}
    comparators = []
    for low, high in reversed(_sorting_network(frames)):
        if low in needed or high in needed:
            comparators.append(_Comparator(low, high, low in needed, high in needed))
            needed |= {low, high}
    return comparators[::-1]


def _sorting_network(length: int) -> list[tuple[int, int]]:
    """Return the pairs of positions that Batcher's odd-even merge sort compares, in order."""
    pairs = []
    run = 1  # the length of the sorted runs that are being merged
    while run < length:
        gap = run
        while gap:
            for start in range(gap % run, length - gap, 2 * gap):
                lows = range(start, min(start + gap, length - gap))
                pairs += [(low, low + gap) for low in lows if low // (2 * run) == (low + gap) // (2 * run)]
            gap //= 2
        run *= 2
    return pairs


def _middles_on_device(stack: Any, counts: Any) -> tuple[Any, Any]:
    """Return each column's two middle values, as `_middles_on_host` does, by sorting with the array API."""
    xp = device_of(stack).xp
    frames = stack.shape[0]
    if counts is None:
        ordered = xp.sort(stack, axis=0, stable=False)
        return ordered[(frames - 1) // 2, :], ordered[frames // 2, :]
    # The array API does not say where NaN is sorted to, so it is replaced by infinity.
    ordered = xp.sort(xp.where(xp.isnan(stack), inf, stack), axis=0, stable=False)
    positions = xp.stack([xp.maximum(counts - 1, 0) // 2, counts // 2])
    middles = xp.where(counts > 0, xp.take_along_axis(ordered, positions, axis=0), nan)
    return middles[0, :], middles[1, :]
