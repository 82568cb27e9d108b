"""The reference implementation of `combine`, and of the averaging of calibration frames.

A frame is one of the images that are combined, and a band is a strip of a frame. `ReferenceReduction` reduces the
frames again, in float64 with NaN for a missing sample, and the verifier reads it in place of the job's own reduced
source. `compute_reference` then works out how `combine` should store those values.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from math import prod
from typing import assert_never

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, region_shape
from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.header import Header, Shape, channel_axis
from imgops.core.params import CombineParams
from imgops.core.recipe import FrameFile, Recipe, Reduction, StoreParams
from imgops.core.source import Source
from imgops.engine.blocks import Block
from imgops.io.formats.shared.file_arrays import TemporaryArray
from imgops.verify import cv
from imgops.verify.inputs import flat_page_index, locate_within, redo_selections, split_region
from imgops.verify.samples import ReferenceSamples, convert_full_scale
from imgops.verify.storing import OperationReference, store_values, store_with_slack

_FrameBands = Iterator[tuple[int, Region, Array]]  # the frame's index, one band of that frame, and the band's values
_FrameReader = Callable[[], _FrameBands]  # starts a pass over all the frames

_BAND_SAMPLES = 1 << 18  # how many samples of one frame are read at once
_READ_SAMPLES = 1 << 22  # how many samples of the stack of all frames are read at once
_SORTED_SAMPLES = 1 << 18  # how many samples of that stack are sorted at once
_STD_RELATIVE_SLACK = 1e-9  # the order of a standard deviation's sums is not fixed


def compute_reference(block: Block, recipe: Recipe, params: CombineParams) -> OperationReference:
    """Return what `combine` should store for a block of the reduced frames."""
    reduced = ReferenceSamples.from_block(block, recipe, 0)
    store = recipe.store.before_alpha
    values = reduced.stored_values
    if params.method == "std":
        colours = store_with_slack(values, _STD_RELATIVE_SLACK * values, store)
    else:
        colours = store_values(values, store)
    alpha = reduced.alpha.clip(None, full_scale(params.frame_dtype)) if params.method == "sum" else reduced.alpha
    alpha_in_frame_type = store_values(alpha, StoreParams(params.frame_dtype)).low
    alpha = convert_full_scale(alpha_in_frame_type, params.frame_dtype, store.dtype)
    return OperationReference(colours, reduced.missing, alpha)


class ReferenceReduction(Source):
    """The verifier's own reduction of frames, computed whole on construction. `files` owns any temporary file."""

    def __init__(self, reduction: Reduction, header: Header, files: ExitStack) -> None:
        self.header = header._replace(spec=header.spec._replace(dtype="float64"))
        name = f"--verify of {header.name}"
        self._samples = TemporaryArray(reduction.shape, "float64", files, name)
        with np.errstate(all="ignore"), ExitStack() as working_files:
            _Reducer(reduction, name, working_files).write_result(self._samples)

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region of the finished reduction."""
        return self._samples.read


class _Reducer:
    """Reduces frames band by band. To bound memory, every array of a frame's size or more is a `TemporaryArray`."""

    def __init__(self, reduction: Reduction, name: str, files: ExitStack) -> None:
        self._reduction = reduction
        self._name = name
        self._files = files
        self._bands = _split_into_bands(reduction.shape, _BAND_SAMPLES)

    def write_result(self, out: TemporaryArray) -> None:
        """Write the reduction to an array of a frame's shape. Every new method of `combine` needs a case here."""
        method = self._reduction.method
        match method:
            case "mean" | "sum":
                self._write_sum(self._frames_without_outliers(), out, divide=method == "mean")
            case "min" | "max":
                self._write_extreme(self._frames_without_outliers(), out, "lt" if method == "min" else "gt")
            case "std":
                self._write_std(self._frames_without_outliers(), out)
            case "median":
                self._write_median(out)
            case _:
                assert_never(method)
        if self._reduction.alpha_axis is not None:
            self._write_minimum_alpha(out, self._reduction.alpha_axis)

    def _write_sum(self, read_frames: _FrameReader, out: TemporaryArray, divide: bool) -> None:
        """Write the frames' sum to `out`, or with `divide` their mean."""
        as_one_term = ((index, band, values[None]) for index, band, values in read_frames())
        for band, (total,), count in self._sum_terms(as_one_term, 1):
            out.write(band, cv.divide(total, count) if divide else np.where(count, total, np.nan))

    def _write_extreme(self, read_frames: _FrameReader, out: TemporaryArray, op: str) -> None:
        """Write the frames' minimum to `out` if `op` is "lt", or their maximum if it is "gt"."""
        for band in self._bands:
            out.write(band, np.full(region_shape(band), np.nan))
        for _, band, values in read_frames():
            best = out.read(band)
            out.write(band, np.where(cv.compare(op, values, best) | np.isnan(best), values, best))

    def _write_std(self, read_frames: _FrameReader, out: TemporaryArray) -> None:
        """Write the frames' standard deviation to `out`."""
        # `out` first holds the minimum. Distances from it keep their digits where the values share a large offset.
        self._write_extreme(read_frames, out, "lt")

        def distances_and_squares() -> _FrameBands:
            for index, band, values in read_frames():
                distance = cv.subtract(values, out.read(band))
                yield index, band, np.stack([distance, cv.multiply(distance, distance)])

        for band, sums, count in self._sum_terms(distances_and_squares(), 2):
            mean, mean_square = cv.divide(sums, count)
            variance = cv.subtract(mean_square, cv.multiply(mean, mean))
            overflowed = np.isinf(mean_square) & np.isfinite(mean)
            out.write(band, np.where(overflowed, np.inf, cv.sqrt(variance.clip(0, None))))

    def _write_median(self, out: TemporaryArray) -> None:
        """Write the frames' median to `out`, without the outliers under --sigma-clip."""
        for band, columns in self._read_columns(self._stack_frames()):
            if self._reduction.clip is not None:
                columns = _drop_outliers(columns, *_medians_and_limits(columns, self._reduction))
            out.write(band, _column_medians(columns).reshape(region_shape(band)))

    def _write_minimum_alpha(self, out: TemporaryArray, axis: int) -> None:
        """Replace the alpha in `out`, which is the last index along `axis`, by the smallest of the frames' alphas."""
        minimum = self._new_temporary()
        self._write_extreme(self._read_frames, minimum, "lt")
        for band in self._bands:
            is_alpha = np.ogrid[band][axis] == self._reduction.shape[axis] - 1
            out.write(band, np.where(is_alpha, minimum.read(band), out.read(band)))

    def _sum_terms(self, frames: _FrameBands, terms: int) -> Iterator[tuple[Region, Array, Array]]:
        """Sum several quantities over the frames at once. Yield each band, its sums, and how many frames went in.

        The quantities, such as x and x², lie along a leading axis of length `terms`. A frame is left out wherever its
        first quantity is NaN.
        """
        count_type = np.min_scalar_type(self._reduction.frame_count).name
        sums = self._new_temporary(terms)
        counts = self._new_temporary(dtype=count_type)
        all_terms = slice(0, terms)
        for band in self._bands:
            sums.write((all_terms, *band), np.zeros((terms, *region_shape(band))))
            counts.write(band, np.zeros(region_shape(band), count_type))

        for _, band, values in frames:
            is_present = ~np.isnan(values[0])
            region = (all_terms, *band)
            sums.write(region, cv.add(sums.read(region), np.where(is_present, values, 0)))
            counts.write(band, counts.read(band) + is_present)

        for band in self._bands:
            yield band, sums.read((all_terms, *band)), counts.read(band)

    def _read_frames(self) -> _FrameBands:
        """Yield every band of every frame of every file."""
        first_index = 0
        for file in self._reduction.files:
            with file.open() as source:
                if source.header.spec.is_image:
                    mask = redo_selections(source.mask) if source.mask and file.operand.mask_index else None
                    bands = _read_image_frames(redo_selections(source), mask, file, self._reduction)
                else:
                    bands = _read_tensor_frames(redo_selections(source), file, self._reduction)
                for index, band, values in bands:
                    yield first_index + index, band, values
            first_index += file.frame_count

    def _frames_without_outliers(self) -> _FrameReader:
        """Return a function that reads the frames, with NaN for the outliers under --sigma-clip."""
        if self._reduction.clip is None:
            return self._read_frames
        stack = self._stack_frames()
        medians_and_limits = self._new_temporary(2)
        both = slice(0, 2)
        for band, columns in self._read_columns(stack):
            pair = np.stack(_medians_and_limits(columns, self._reduction))
            medians_and_limits.write((both, *band), pair.reshape(2, *region_shape(band)))

        def read_frames() -> _FrameBands:
            for band in self._bands:
                medians, limits = medians_and_limits.read((both, *band))
                for index in range(self._reduction.frame_count):
                    [values] = stack.read((slice(index, index + 1), *band)).astype(np.float64)
                    yield index, band, _drop_outliers(values, medians, limits)

        return read_frames

    def _stack_frames(self) -> TemporaryArray:
        """Return a copy of all the frames in one array, along its first axis."""
        stack = self._new_temporary(self._reduction.frame_count, dtype=_stack_type(self._reduction))
        for index, band, values in self._read_frames():
            stack.write((slice(index, index + 1), *band), values[None])
        return stack

    def _read_columns(self, stack: TemporaryArray) -> Iterator[tuple[Region, Array]]:
        """Yield small bands, each with a float64 matrix that has a row for each frame and a column for each sample."""
        count = self._reduction.frame_count
        # Each frame costs one read of the file, so much more is read at once than is sorted at once.
        for large_band in _split_into_bands(self._reduction.shape, max(_READ_SAMPLES // count, 1)):
            samples = stack.read((slice(0, count), *large_band))
            for band in split_region(large_band, count, _SORTED_SAMPLES):
                part = samples[(slice(None), *locate_within(band, large_band))]
                yield band, part.astype(np.float64).reshape(count, -1)

    def _new_temporary(self, *leading: int, dtype: str = "float64") -> TemporaryArray:
        """Return a new array of a frame's shape, with any leading axes before it."""
        return TemporaryArray((*leading, *self._reduction.shape), dtype, self._files, self._name)


def _split_into_bands(shape: Shape, max_samples: int) -> list[Region]:
    """Return regions of at most `max_samples` that cover an array, in order."""
    return list(split_region(full_region(shape), 1, max_samples)) if prod(shape) else []


def _read_tensor_frames(source: Source, file: FrameFile, reduction: Reduction) -> _FrameBands:
    """Yield every band of the frames in a tensor, which lie along its first axis or its channels, or are all of it."""
    read = source.reader()
    axis = channel_axis(len(source.header.spec.shape), reduction.layout) if file.along == ("c",) else 0
    for index, band in product(range(file.frame_count), _split_into_bands(reduction.shape, _BAND_SAMPLES)):
        samples = read((*band[:axis], slice(index, index + 1), *band[axis:]) if file.along else band)
        values = _frame_values(samples.reshape(-1, 1), None, file, reduction)
        yield index, band, values.reshape(region_shape(band))


def _read_image_frames(source: Source, mask: Source | None, file: FrameFile, reduction: Reduction) -> _FrameBands:
    """Yield every band of the frames in an image, which lie along some of its outer axes, its channels, or both."""
    read = source.reader()
    read_mask = mask.reader() if mask else None
    spec = source.header.spec
    channels = spec.shape[-1]
    areas = list(split_region(full_region(spec.shape[1:3]), channels, _BAND_SAMPLES))  # of rows and columns

    # A page holds one frame, or one for each colour channel, which then all share its alpha.
    channels_of_frames = [list(range(channels))]
    if "c" in file.along:
        channels_of_frames = [
            [colour, -1] if spec.has_alpha else [colour] for colour in range(file.operand.colour_count)
        ]

    for reduced_index, result_page, page in _list_pages(dict(spec.outer_axes), file.along):
        for area in areas:
            samples = read((slice(page, page + 1), *area, slice(0, channels)))
            validity = read_mask((slice(page, page + 1), *area, slice(0, 1))) if read_mask else None
            values = _frame_values(samples, validity, file, reduction)
            band = (slice(result_page, result_page + 1), *area, slice(0, reduction.shape[-1]))
            for offset, frame_channels in enumerate(channels_of_frames):
                yield reduced_index * len(channels_of_frames) + offset, band, values[..., frame_channels]


def _list_pages(lengths: dict[str, int], along: tuple[str, ...]) -> Iterator[tuple[int, int, int]]:
    """Yield for each page: its flat index along the reduced axes, its page in the result, and its page in the file.

    `lengths` has the file's outer axes by name, and `along` names those that are reduced.
    """
    reduced_axes = [axis for axis in lengths if axis in along]
    kept_axes = [axis for axis in lengths if axis not in along]
    for reduced_index, reduced in enumerate(product(*(range(lengths[axis]) for axis in reduced_axes))):
        for result_page, kept in enumerate(product(*(range(lengths[axis]) for axis in kept_axes))):
            index_by_axis = dict(zip(reduced_axes + kept_axes, reduced + kept, strict=True))
            page = flat_page_index([index_by_axis[axis] for axis in lengths], list(lengths.values()))
            yield reduced_index, result_page, page


def _frame_values(array: Array, validity: Array | None, file: FrameFile, reduction: Reduction) -> Array:
    """Return the real values of samples that have their channels last, with NaN for those that are missing."""
    operand = file.operand
    samples = ReferenceSamples.from_array(array, operand, validity, operand.colour_count, operand.has_alpha)
    values = samples.fill_missing(samples.unrounded_values, np.nan)
    if not operand.has_alpha:
        return values
    return np.concatenate([values[..., :-1], samples.alpha_as(reduction.frame_dtype)], axis=-1)


def _stack_type(reduction: Reduction) -> str:
    """Return a compact type that holds every frame's values exactly, and NaN if any can be missing."""
    operands = {file.operand for file in reduction.files}
    if any(operand.scaling or operand.premultiply for operand in operands):
        return "float64"
    if reduction.frame_dtype in INTEGER_RANGES and not any(operand.has_missing for operand in operands):
        return reduction.frame_dtype
    return "float64" if reduction.frame_dtype in ("uint32", "int32", "float64") else "float32"


def _column_medians(columns: Array) -> Array:
    """Return the median of each column without its NaNs, or NaN if it has nothing else."""
    is_nan = np.isnan(columns)
    ascending = cv.sort_columns(np.where(is_nan, np.inf, columns))
    last_row = (~is_nan).sum(axis=0, keepdims=True) - 1
    [lower] = np.take_along_axis(ascending, last_row // 2, 0)
    [upper] = np.take_along_axis(ascending, (last_row + 1) // 2, 0)
    medians = np.where(lower == upper, lower, cv.add(cv.divide(lower, 2), cv.divide(upper, 2)))
    return np.where(last_row[0] < 0, np.nan, medians)


def _medians_and_limits(columns: Array, reduction: Reduction) -> tuple[Array, Array]:
    """Return each column's median, and the largest distance from it that --sigma-clip keeps.

    That limit is a multiple of the median absolute deviation. For integers the deviation is taken to be at least 1.
    """
    medians = _column_medians(columns)
    distances = np.where(columns == medians, 0, cv.absdiff(columns, medians))
    deviations = _column_medians(distances).clip(1 if reduction.frame_dtype in INTEGER_RANGES else 0, None)
    return medians, cv.multiply(deviations, reduction.clip)


def _drop_outliers(values: Array, medians: Array, limits: Array) -> Array:
    """Return the values with NaN in place of those that are too far from their median."""
    return np.where(cv.compare("gt", cv.absdiff(values, medians), limits), np.nan, values)
