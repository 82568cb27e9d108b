"""Frames, reduced again by the verifier's own code: frame by frame, in float64."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from math import prod
from typing import Any, assert_never

import numpy as np

from imgops.model import Array, Block, Region, Source, extent, whole
from imgops.spec.dtypes import RANGES, full_scale
from imgops.spec.header import Shape
from imgops.spec.options import Reducing
from imgops.spec.recipe import Combination, Recipe, Store
from imgops.spec.reduction import FramesFile, Reduction
from imgops.verify import cv
from imgops.verify.passes import halves, page_number
from imgops.verify.sides import Expected, Side, full_scale_as
from imgops.verify.storing import stored, stored_near

Again = Callable[[Source], Source]  # the verifier's own version of a source
Frames = Callable[[], Iterator[tuple[int, Region, Array]]]  # goes through each band of each frame, with its number

_IN_MEMORY_BYTES = 96 << 20
_BAND_SAMPLES = 1 << 18
_SORTED_SAMPLES = 1 << 22
_STD_DOUBT = 1e-9  # the order of its sums is not fixed


def _bands(shape: Shape, most: int) -> list[Region]:
    return list(halves(whole(shape), 1, most)) if prod(shape) else []


def _meant(file: FramesFile, samples: Array, mask: Array | None, depth: str) -> Array:
    """Samples with their channels last, in the units that are meant, and with NaN for those that are missing."""
    operand = file.operand
    side = Side.of_samples(samples, operand, mask, operand.colours, operand.alpha)
    values = side.unrounded if side.missing is None else np.where(side.missing, np.nan, side.unrounded)
    return np.concatenate([values[..., :-1], side.alpha_as(depth)], axis=-1) if operand.alpha else values


def _of_tensor(source: Source, file: FramesFile, reduction: Reduction) -> Iterator[tuple[int, Region, Array]]:
    read, rank = source.reader(), len(source.header.form.shape)
    axis = 0 if file.along != ("c",) else rank - 3 if reduction.layout == "nchw" else rank - 1
    for index, band in product(range(file.frames), _bands(reduction.shape, _BAND_SAMPLES)):
        samples = read((*band[:axis], slice(index, index + 1), *band[axis:]) if file.along else band)
        yield index, band, _meant(file, samples.reshape(-1, 1), None, reduction.depth).reshape(extent(band))


def _of_picture(
    source: Source, mask: Source | None, file: FramesFile, reduction: Reduction
) -> Iterator[tuple[int, Region, Array]]:
    read, read_mask, form = source.reader(), mask and mask.reader(), source.header.form
    outer, channels = dict(form.outer_axes), form.shape[-1]
    reduced, kept = ([axis for axis in outer if (axis in file.along) == wanted] for wanted in (True, False))
    planes = list(halves(whole(form.shape[1:3]), channels, _BAND_SAMPLES))
    picks = [list(range(channels))]  # the channels of each frame that a page has
    if "c" in file.along:
        picks = [[colour, *[-1] * form.alpha] for colour in range(file.operand.colours)]
    for number, indices in enumerate(product(*(range(outer[axis]) for axis in reduced))):
        for result_page, others in enumerate(product(*(range(outer[axis]) for axis in kept))):
            place = dict(zip(reduced + kept, indices + others, strict=True))
            page = page_number([place[axis] for axis in outer], list(outer.values()))
            for plane in planes:
                samples = read((slice(page, page + 1), *plane, slice(0, channels)))
                valid = read_mask((slice(page, page + 1), *plane, slice(0, 1))) if read_mask else None
                values = _meant(file, samples, valid, reduction.depth)
                band = (slice(result_page, result_page + 1), *plane, slice(0, reduction.shape[-1]))
                for offset, pick in enumerate(picks):
                    yield number * len(picks) + offset, band, values[..., pick]


def _all_frames(reduction: Reduction, again: Again) -> Iterator[tuple[int, Region, Array]]:
    before = 0
    for file in reduction.files:
        with file.open() as given:
            if given.header.form.picture:
                mask = again(given.mask) if given.mask and file.operand.valid else None
                frames = _of_picture(again(given), mask, file, reduction)
            else:
                frames = _of_tensor(again(given), file, reduction)
            for number, band, values in frames:
                yield before + number, band, values
        before += file.frames


def _median(columns: Array) -> Array:
    """Of each column, without its NaNs."""
    absent = np.isnan(columns)
    ordered, last = cv.sorted_columns(np.where(absent, np.inf, columns)), (~absent).sum(axis=0, keepdims=True) - 1
    low, high = (np.take_along_axis(ordered, place, 0)[0] for place in (last // 2, (last + 1) // 2))
    middle = np.where(low == high, low, cv.add(cv.divide(low, 2), cv.divide(high, 2)))
    return np.where(last[0] < 0, np.nan, middle)


def _without_outliers(columns: Array, reduction: Reduction) -> Array:
    centre = _median(columns)
    distances = np.where(columns == centre, 0, cv.absdiff(columns, centre))
    typical = _median(distances).clip(1 if reduction.depth in RANGES else 0, None)
    return np.where(cv.compare("gt", distances, cv.multiply(typical, reduction.clip)), np.nan, columns)


class Reducer:
    """Its arrays are in memory, or in temporary files that `files` keeps."""

    def __init__(self, reduction: Reduction, again: Again, files: ExitStack) -> None:
        self._reduction, self._files = reduction, files
        self._frames: Frames = lambda: _all_frames(reduction, again)

    def _array(self, shape: Shape, value: float | None = None, dtype: str = "float64") -> Array:
        if prod(shape) * np.dtype(dtype).itemsize <= _IN_MEMORY_BYTES:
            array = np.empty(shape, dtype)
        else:
            import tempfile

            array = np.memmap(self._files.enter_context(tempfile.TemporaryFile()), dtype, shape=shape)  # noqa: SIM115
        if value is not None:
            array[...] = value
        return array

    def _mean(self, frames: Frames, divide: bool = True) -> Array:
        total, count = (self._array(self._reduction.shape, 0) for _ in range(2))
        for _, band, values in frames():
            present = ~np.isnan(values)
            total[band] = cv.add(total[band], np.where(present, values, 0))
            count[band] += present
        for band in _bands(total.shape, _BAND_SAMPLES):
            total[band] = cv.divide(total[band], count[band]) if divide else np.where(count[band], total[band], np.nan)
        return total

    def _extreme(self, frames: Frames, op: str) -> Array:
        best = self._array(self._reduction.shape, np.nan)
        for _, band, values in frames():
            best[band] = np.where(cv.compare(op, values, best[band]) | np.isnan(best[band]), values, best[band])
        return best

    def _std(self, frames: Frames) -> Array:
        """From the distances to the smallest value, which keep their digits on a high level."""
        level = self._extreme(frames, "lt")

        def distances(power: int) -> Iterator[tuple[int, Region, Array]]:
            for number, band, values in frames():
                distance = cv.subtract(values, level[band])
                yield number, band, distance if power == 1 else cv.multiply(distance, distance)

        rest, squares = self._mean(lambda: distances(1)), self._mean(lambda: distances(2))
        for band in _bands(level.shape, _BAND_SAMPLES):
            variance = cv.subtract(squares[band], cv.multiply(rest[band], rest[band]))
            overflowed = np.isinf(squares[band]) & np.isfinite(rest[band])
            level[band] = np.where(overflowed, np.inf, cv.sqrt(variance.clip(0, None)))
        return level

    def _running(self, method: Reducing, frames: Frames) -> Array:
        match method:
            case "mean" | "sum":
                return self._mean(frames, divide=method == "mean")
            case "min" | "max":
                return self._extreme(frames, "lt" if method == "min" else "gt")
            case "std":
                return self._std(frames)
            case "median":
                raise ValueError("a median needs all its frames at once")
        assert_never(method)

    def _ranked(self) -> Array:
        reduction, count = self._reduction, self._reduction.frames
        plain = not any(file.operand.units or file.operand.premultiply for file in reduction.files)
        narrow = plain and reduction.depth not in ("uint32", "int32", "float64")
        pile = self._array((count, *reduction.shape), dtype="float32" if narrow else "float64")
        for number, band, values in self._frames():
            pile[(slice(number, number + 1), *band)] = values
        result = self._array(reduction.shape)
        for band in _bands(reduction.shape, max(_SORTED_SAMPLES // count, 1)):
            columns = pile[(slice(None), *band)].reshape(count, -1).astype(np.float64)
            columns = columns if reduction.clip is None else _without_outliers(columns, reduction)
            if reduction.method == "median":
                result[band] = _median(columns).reshape(extent(band))
            else:
                pile[(slice(None), *band)] = columns.reshape(count, *extent(band))
        if reduction.method == "median":
            return result
        bands = _bands(reduction.shape, _BAND_SAMPLES)
        return self._running(
            reduction.method,
            lambda: ((n, band, np.asarray(pile[n][band], np.float64)) for n, band in product(range(count), bands)),
        )

    @np.errstate(all="ignore")
    def reduced(self) -> Array:
        reduction = self._reduction
        result = self._ranked() if reduction.ranks else self._running(reduction.method, self._frames)
        if reduction.alpha_axis is not None:
            alpha: Any = (*[slice(None)] * reduction.alpha_axis, -1)
            result[alpha] = self._extreme(self._frames, "lt")[alpha]
        return result


def expect(block: Block, recipe: Recipe, operation: Combination) -> Expected:
    """The result of `combine`, given the frames' reduction."""
    side, store = Side.of(block, recipe, 0), recipe.store.first
    x = side.values
    bounds = stored_near(x, _STD_DOUBT * x, store) if operation.method == "std" else stored(x, store)
    alpha = side.alpha.clip(None, full_scale(operation.depth)) if operation.method == "sum" else side.alpha
    alpha = full_scale_as(stored(alpha, Store(operation.depth)).low, operation.depth, store.dtype)
    return Expected(bounds, side.missing, alpha)
