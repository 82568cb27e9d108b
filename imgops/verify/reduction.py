"""Frames, reduced again by the verifier's own code: frame by frame, in float64."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from math import prod
from typing import assert_never

import numpy as np

from imgops.core.arrays import Array, Region, full_region, region_shape
from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.header import Shape, channel_axis
from imgops.core.recipe import CombineParams, FramesFile, Recipe, Reduction, StoreParams
from imgops.core.source import Source
from imgops.engine.blocks import Block
from imgops.io.formats.shared.temporary import Temporary
from imgops.verify import cv
from imgops.verify.passes import halves, page_number, within
from imgops.verify.sides import Expected, Side, full_scale_as
from imgops.verify.storing import stored, stored_near

Again = Callable[[Source], Source]  # the verifier's own version of a source
Frames = Callable[[], Iterator[tuple[int, Region, Array]]]  # goes through each band of each frame, with its number

_BAND_SAMPLES = 1 << 18
_READ_SAMPLES = 1 << 22
_SORTED_SAMPLES = 1 << 18
_STD_DOUBT = 1e-9  # the order of its sums is not fixed


def _bands(shape: Shape, most: int) -> list[Region]:
    return list(halves(full_region(shape), 1, most)) if prod(shape) else []


def _meant(file: FramesFile, samples: Array, mask: Array | None, depth: str) -> Array:
    """Samples with their channels last, in the units that are meant, and with NaN for those that are missing."""
    operand = file.operand
    side = Side.of_samples(samples, operand, mask, operand.colours, operand.alpha)
    values = side.unrounded if side.missing is None else np.where(side.missing, np.nan, side.unrounded)
    return np.concatenate([values[..., :-1], side.alpha_as(depth)], axis=-1) if operand.alpha else values


def _of_tensor(source: Source, file: FramesFile, reduction: Reduction) -> Iterator[tuple[int, Region, Array]]:
    read, rank = source.reader(), len(source.header.spec.shape)
    axis = 0 if file.along != ("c",) else channel_axis(rank, reduction.layout)
    for index, band in product(range(file.frames), _bands(reduction.shape, _BAND_SAMPLES)):
        samples = read((*band[:axis], slice(index, index + 1), *band[axis:]) if file.along else band)
        yield index, band, _meant(file, samples.reshape(-1, 1), None, reduction.depth).reshape(region_shape(band))


def _of_picture(
    source: Source, mask: Source | None, file: FramesFile, reduction: Reduction
) -> Iterator[tuple[int, Region, Array]]:
    read, read_mask, spec = source.reader(), mask and mask.reader(), source.header.spec
    outer, channels = dict(spec.outer_axes), spec.shape[-1]
    reduced, kept = ([axis for axis in outer if (axis in file.along) == wanted] for wanted in (True, False))
    planes = list(halves(full_region(spec.shape[1:3]), channels, _BAND_SAMPLES))
    picks = [list(range(channels))]  # the channels of each frame that a page has
    if "c" in file.along:
        picks = [[colour, *[-1] * spec.alpha] for colour in range(file.operand.colours)]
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
            if given.header.spec.is_image:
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


def _centres_and_limits(columns: Array, reduction: Reduction) -> tuple[Array, Array]:
    """Return each column's median, and the largest distance from it that --sigma-clip keeps."""
    centres = _median(columns)
    distances = np.where(columns == centres, 0, cv.absdiff(columns, centres))
    typical = _median(distances).clip(1 if reduction.depth in INTEGER_RANGES else 0, None)
    return centres, cv.multiply(typical, reduction.clip)


def _without_outliers(values: Array, centres: Array, limits: Array) -> Array:
    """Return the values with NaN in place of those that are too far from their centre."""
    return np.where(cv.compare("gt", cv.absdiff(values, centres), limits), np.nan, values)


def _stack_type(reduction: Reduction) -> str:
    """Return the smallest type that holds every frame's values exactly, and NaN if any can be missing."""
    operands = {file.operand for file in reduction.files}
    if any(operand.scaling or operand.premultiply for operand in operands):
        return "float64"
    if reduction.depth in INTEGER_RANGES and not any(operand.has_missing for operand in operands):
        return reduction.depth
    return "float64" if reduction.depth in ("uint32", "int32", "float64") else "float32"


class _Reducer:
    """Reduces frames band by band. Every array of a frame's size or more is a Temporary, which bounds the memory."""

    def __init__(self, reduction: Reduction, again: Again, name: str, files: ExitStack) -> None:
        self._reduction, self._name, self._files = reduction, name, files
        self._frames: Frames = lambda: _all_frames(reduction, again)
        self._bands = _bands(reduction.shape, _BAND_SAMPLES)

    def _temporary(self, *leading: int, dtype: str = "float64") -> Temporary:
        """Make an array of a frame's shape, with any leading axes before it."""
        return Temporary((*leading, *self._reduction.shape), dtype, self._files, self._name)

    def _sums(self, frames: Frames, terms: int) -> Iterator[tuple[Region, Array, Array]]:
        """Add up frames whose values have a leading axis of so many terms, and yield each band's sums and counts.

        A sample is left out where its first term is NaN.
        """
        count_type = np.min_scalar_type(self._reduction.frames).name
        sums, counts, all_terms = self._temporary(terms), self._temporary(dtype=count_type), slice(0, terms)
        for band in self._bands:
            sums.write((all_terms, *band), np.zeros((terms, *region_shape(band))))
            counts.write(band, np.zeros(region_shape(band), count_type))
        for _, band, values in frames():
            present, region = ~np.isnan(values[0]), (all_terms, *band)
            sums.write(region, cv.add(sums.read(region), np.where(present, values, 0)))
            counts.write(band, counts.read(band) + present)
        for band in self._bands:
            yield band, sums.read((all_terms, *band)), counts.read(band)

    def _total(self, frames: Frames, out: Temporary, divide: bool) -> None:
        """Write the frames' sum to `out`, or with `divide` their mean."""

        def one_term() -> Iterator[tuple[int, Region, Array]]:
            return ((number, band, values[None]) for number, band, values in frames())

        for band, (total,), count in self._sums(one_term, 1):
            out.write(band, cv.divide(total, count) if divide else np.where(count, total, np.nan))

    def _extreme(self, frames: Frames, out: Temporary, op: str) -> None:
        """Write the frames' minimum to `out` if `op` is "lt", or their maximum if it is "gt"."""
        for band in self._bands:
            out.write(band, np.full(region_shape(band), np.nan))
        for _, band, values in frames():
            best = out.read(band)
            out.write(band, np.where(cv.compare(op, values, best) | np.isnan(best), values, best))

    def _std(self, frames: Frames, out: Temporary) -> None:
        """Write the frames' standard deviation to `out`."""
        # Distances from the minimum keep their digits where the values share a large offset.
        self._extreme(frames, out, "lt")

        def distances_and_squares() -> Iterator[tuple[int, Region, Array]]:
            for number, band, values in frames():
                distance = cv.subtract(values, out.read(band))
                yield number, band, np.stack([distance, cv.multiply(distance, distance)])

        for band, sums, count in self._sums(distances_and_squares, 2):
            mean, mean_square = cv.divide(sums, count)
            variance = cv.subtract(mean_square, cv.multiply(mean, mean))
            overflowed = np.isinf(mean_square) & np.isfinite(mean)
            out.write(band, np.where(overflowed, np.inf, cv.sqrt(variance.clip(0, None))))

    def _stack(self) -> Temporary:
        """Copy all the frames into one array, along its first axis."""
        stack = self._temporary(self._reduction.frames, dtype=_stack_type(self._reduction))
        for number, band, values in self._frames():
            stack.write((slice(number, number + 1), *band), values[None])
        return stack

    def _columns(self, stack: Temporary) -> Iterator[tuple[Region, Array]]:
        """Yield small bands, each with a float64 matrix that has a row for each frame and a column for each sample."""
        count = self._reduction.frames
        # Each frame costs one read of the file, so much more is read at once than is sorted at once.
        for large_band in _bands(self._reduction.shape, max(_READ_SAMPLES // count, 1)):
            samples = stack.read((slice(0, count), *large_band))
            for band in halves(large_band, count, _SORTED_SAMPLES):
                part = samples[(slice(None), *within(band, large_band))]
                yield band, part.astype(np.float64).reshape(count, -1)

    def _median(self, out: Temporary) -> None:
        """Write the frames' median to `out`, without the outliers under --sigma-clip."""
        for band, columns in self._columns(self._stack()):
            if self._reduction.clip is not None:
                columns = _without_outliers(columns, *_centres_and_limits(columns, self._reduction))
            out.write(band, _median(columns).reshape(region_shape(band)))

    def _kept_frames(self) -> Frames:
        """Return the frames, with NaN for the outliers under --sigma-clip."""
        if self._reduction.clip is None:
            return self._frames
        stack, centres_and_limits, both = self._stack(), self._temporary(2), slice(0, 2)
        for band, columns in self._columns(stack):
            found = np.stack(_centres_and_limits(columns, self._reduction))
            centres_and_limits.write((both, *band), found.reshape(2, *region_shape(band)))

        def frames() -> Iterator[tuple[int, Region, Array]]:
            for band in self._bands:
                centres, limits = centres_and_limits.read((both, *band))
                for number in range(self._reduction.frames):
                    [values] = stack.read((slice(number, number + 1), *band)).astype(np.float64)
                    yield number, band, _without_outliers(values, centres, limits)

        return frames

    def _take_least_alpha(self, out: Temporary, axis: int) -> None:
        """Replace the last index along that axis of `out` by the frames' minimum."""
        least = self._temporary()
        self._extreme(self._frames, least, "lt")
        for band in self._bands:
            is_alpha = np.ogrid[band][axis] == self._reduction.shape[axis] - 1
            out.write(band, np.where(is_alpha, least.read(band), out.read(band)))

    def write_to(self, out: Temporary) -> None:
        """Write the reduction to an array of a frame's shape."""
        method = self._reduction.method
        match method:
            case "mean" | "sum":
                self._total(self._kept_frames(), out, divide=method == "mean")
            case "min" | "max":
                self._extreme(self._kept_frames(), out, "lt" if method == "min" else "gt")
            case "std":
                self._std(self._kept_frames(), out)
            case "median":
                self._median(out)
            case _:
                assert_never(method)
        if self._reduction.alpha_axis is not None:
            self._take_least_alpha(out, self._reduction.alpha_axis)


@np.errstate(all="ignore")
def reduced(reduction: Reduction, again: Again, name: str, files: ExitStack) -> Temporary:
    """Return the frames' reduction in float64. `files` keeps the temporary file of a large one."""
    name = f"--verify of {name}"
    result = Temporary(reduction.shape, "float64", files, name)
    with ExitStack() as working_files:
        _Reducer(reduction, again, name, working_files).write_to(result)
    return result


def expect(block: Block, recipe: Recipe, params: CombineParams) -> Expected:
    """The result of `combine`, given the frames' reduction."""
    side, store = Side.of(block, recipe, 0), recipe.store.before_alpha
    x = side.values
    bounds = stored_near(x, _STD_DOUBT * x, store) if params.method == "std" else stored(x, store)
    alpha = side.alpha.clip(None, full_scale(params.depth)) if params.method == "sum" else side.alpha
    alpha = full_scale_as(stored(alpha, StoreParams(params.depth)).low, params.depth, store.dtype)
    return Expected(bounds, side.missing, alpha)
