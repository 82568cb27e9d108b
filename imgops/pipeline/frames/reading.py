"""Reads files as frame stacks: arrays with frames along the first axis, all of one type, and NaN for what is missing.

`FrameReader` reads one open file in chunks of a bounded size. `read_files_in_turn` goes through all the files of a
reduction, so that only a few are open however many there are. `source.ReducedSource` uses both.

Regions are in the coordinates of one frame. A band is a part of a region, such as a strip of rows.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from math import nan, prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, read_pages, region_shape
from imgops.core.dtypes import INTEGER_RANGES, common_type, itemsize
from imgops.core.recipe import FrameFile, Operand, Reduction
from imgops.core.source import Source
from imgops.devices import device_of
from imgops.engine.blocks import Block, split_into_regions
from imgops.errors import ReadError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import where
from imgops.kernels.formula import Formula
from imgops.ops.samples import OperandSamples
from imgops.pipeline.frames.agreement import tensor_frame_axis

CHUNK_SAMPLES = 1 << 19  # about how many samples one FrameChunk has
_DECODED_AHEAD_BYTES = 64 << 20  # the limit for the samples of the files that are decoded at the same time


class FrameChunk(NamedTuple):
    """Some consecutive frames, over one region."""

    first_frame: int  # its index in the file, or among all the files' frames if it is from `read_files_in_turn`
    region: Region
    stack: Array


def stack_dtype(reduction: Reduction) -> str:
    """Return the type of a reduction's frame stacks. It is a float type if samples are scaled or may be missing."""
    operands = {file.operand for file in reduction.files}
    if any(operand.scaling or operand.premultiply for operand in operands):
        return "float64"
    stays_integer = reduction.frame_dtype in INTEGER_RANGES and not any(operand.has_missing for operand in operands)
    return reduction.frame_dtype if stays_integer else common_type(reduction.frame_dtype, "float32")


def split_region(region: Region, samples: int, needs_whole_rows: bool) -> list[Region]:
    """Split a region into consecutive parts of about `samples` samples. `needs_whole_rows` is only for an image."""
    shape = region_shape(region)
    if prod(shape) <= samples:
        return [region]
    if needs_whole_rows:
        parts = [(*part, slice(0, shape[-1])) for part in split_into_regions(shape, samples, needs_whole_rows=True)]
    else:
        # `split_into_regions` takes working axes and never splits channels, so add two outer axes and one channel.
        parts = [part[2:] for part in split_into_regions((1, 1, *shape, 1), samples)]
    return [_offset_region(part, region) for part in parts]


def _offset_region(part: Region, whole: Region) -> Region:
    """Shift `part`, which is counted from the corner of `whole`, into the coordinates in which `whole` is given."""
    pairs = zip(part, whole, strict=True)
    return tuple([slice(span.start + outer.start, span.stop + outer.start) for span, outer in pairs])


@lru_cache(maxsize=16)
def _build_conversion(operand: Operand, dtype: str, alpha_type: str) -> Formula | None:
    """Return the formula that turns a file's samples and any validity mask into a frame stack of `dtype`.

    Return None if the samples serve as they are. Alpha is brought to the full scale of `alpha_type`.
    """
    is_converted = operand.scaling or operand.rescale_to or operand.premultiply
    if operand.dtype == dtype and not (operand.has_missing or is_converted):
        return None
    samples = OperandSamples([operand], 0, operand.colour_count, operand.has_alpha)
    values = samples.converted(dtype, alpha_type=alpha_type)
    return Formula(values if samples.missing is None else where(samples.missing, nan, values))


class FrameReader:
    """Reads the frames of one open file. Several threads may use it at once if its source allows random access.

    It steps through the file along the frames' axes. A step is one frame, unless an image's channels are frames too:
    then a step gives one frame for each colour.
    """

    def __init__(self, source: Source, file: FrameFile, reduction: Reduction, dtype: str) -> None:
        self._source = source
        self._file = file
        self._spec = spec = source.header.spec
        self._conversion = _build_conversion(file.operand, dtype, reduction.frame_dtype)
        self._channels_are_frames = spec.is_image and "c" in file.along
        if spec.is_image:
            outer_lengths = dict(spec.outer_axes)
            frame_axes = [position for position, name in enumerate(outer_lengths) if name in file.along]
            pages = np.arange(spec.shape[0]).reshape(tuple(outer_lengths.values()))
            # `_page_table[step, page of the result]` is the page of the file to read.
            self._page_table = np.moveaxis(pages, frame_axes, range(len(frame_axes))).reshape(-1, reduction.shape[0])
            self._step_count = len(self._page_table)
        else:
            self._frame_axis = tensor_frame_axis(spec, file.along[0], reduction.layout) if file.along else None
            self._step_count = file.frame_count

    def read_chunks(self, region: Region, threads: int = 1) -> Iterator[FrameChunk]:
        """Yield all the file's frames over a region, in the order in which the file is cheapest to read."""
        read = self._source.reader(threads)
        read_mask = self._source.mask.reader() if self._source.mask and self._file.operand.mask_index else None
        frames_per_step = self._file.frame_count // self._step_count
        all_bands = split_region(region, max(CHUNK_SAMPLES // frames_per_step, 1), self._spec.is_image)

        # Finish each page of the file before the next. If a page is only one band, a chunk may have room for several.
        for _, group in groupby(all_bands, lambda band: band[:1]):  # by the first axis, which has an image's pages
            bands = list(group)
            step_samples = frames_per_step * prod(region_shape(bands[0]))
            steps_per_chunk = max(CHUNK_SAMPLES // step_samples, 1) if len(bands) == 1 else 1
            for start in range(0, self._step_count, steps_per_chunk):
                steps = slice(start, min(start + steps_per_chunk, self._step_count))
                for band in bands:
                    if self._spec.is_image:
                        stack = self._read_image_frames(read, read_mask, steps, band)
                    else:
                        stack = self._read_tensor_frames(read, steps, band)
                    yield FrameChunk(start * frames_per_step, band, stack)

    def read_on_device(self, region: Region) -> Any:
        """Return all the frames of another library's array over a region, as a stack on that array's device.

        Raise a DenormalError if they have denormals that the device would flush to zero.
        """
        device = device_of(self._source.device_array)

        def read(part: Region) -> Any:
            samples = self._source.device_array[(*part, ...)]
            device.require_no_denormals(device.near_denormal_masks([samples]))
            return samples

        return device.to_working_type(self._read_tensor_frames(read, slice(0, self._step_count), region))

    def _read_tensor_frames(self, read: Reader, steps: slice, band: Region) -> Array:
        """Return a range of a tensor's frames over one band, as a stack."""
        axis = self._frame_axis
        # Without a frame axis, the whole tensor is one frame.
        stack = read(band)[None, ...] if axis is None else read((*band[:axis], steps, *band[axis:]))
        xp = device_of(stack).xp
        if axis:
            stack = xp.moveaxis(stack, axis, 0)
        if not self._conversion:
            return stack
        as_one_row = xp.reshape(stack, (1, 1, -1, 1))  # a formula needs working axes
        return xp.reshape(self._convert(as_one_row), stack.shape)

    def _read_image_frames(self, read: Reader, read_mask: Reader | None, steps: slice, band: Region) -> Array:
        """Return the frames of a range of an image's steps over one band, as a stack."""
        result_pages, rows, columns, _ = band
        channels = self._spec.shape[-1]
        pages = self._page_table[steps, result_pages].ravel().tolist()
        arrays = [read_pages(read, pages, (rows, columns, slice(0, channels)))]
        if read_mask:
            arrays.append(read_pages(read_mask, pages, (rows, columns, slice(0, 1))))
        stack = self._convert(*arrays).reshape(-1, *region_shape((result_pages, rows, columns)), channels)
        return self._split_channels_into_frames(stack, band) if self._channels_are_frames else stack

    def _convert(self, *arrays: Array) -> Array:
        """Return samples in the stack's type and units, with NaN for missing ones. A validity mask may follow."""
        if self._conversion is None:
            return arrays[0]
        return evaluate(self._conversion, Block(full_region(arrays[0].shape[:-1]), list(arrays)))[0]

    def _split_channels_into_frames(self, stack: Array, band: Region) -> Array:
        """Return a stack in which each colour channel is a grey frame, with any alpha of its pixel."""
        colours = self._file.operand.colour_count
        planes = np.moveaxis(stack[..., :colours], -1, 1)[..., None]  # steps, colours, pages, rows, columns, 1
        if self._spec.has_alpha:
            alpha = np.broadcast_to(stack[:, None, ..., colours:], planes.shape)
            planes = np.concatenate([planes, alpha], axis=-1)
        return planes.reshape(-1, *region_shape(band))


def read_files_in_turn(
    reduction: Reduction, dtype: str, region: Region, threads: int
) -> Generator[FrameChunk, None, None]:
    """Open each file in order and yield its chunks over a region, with the frames numbered across all the files."""
    frames_before = 0
    with closing(_read_each_file(reduction, dtype, region, threads)) as chunks_by_file:
        for file, chunks in zip(reduction.files, chunks_by_file, strict=True):
            for chunk in chunks:
                yield chunk._replace(first_frame=frames_before + chunk.first_frame)
            frames_before += file.frame_count


def _read_each_file(
    reduction: Reduction, dtype: str, region: Region, threads: int
) -> Generator[Iterable[FrameChunk], None, None]:
    """Yield each file's chunks as one iterable. Small files are decoded in parallel; a large one gets all threads."""

    def read_file(file: FrameFile, threads: int) -> Generator[FrameChunk, None, None]:
        with file.open() as source:
            if source.header.spec != file.header.spec:
                raise ReadError(f"{file.header.name} changed while it was read; run the command again")
            yield from FrameReader(source, file, reduction, dtype).read_chunks(region, threads)

    @np.errstate(all="ignore")
    def read_whole_file(file: FrameFile) -> list[FrameChunk]:
        return list(read_file(file, 1))

    largest_bytes = max(file.frame_count for file in reduction.files) * prod(region_shape(region)) * itemsize(dtype)
    files_at_once = min(threads, len(reduction.files), _DECODED_AHEAD_BYTES // largest_bytes)
    if files_at_once < 2:
        for file in reduction.files:
            with closing(read_file(file, threads)) as chunks:
                yield chunks
        return
    from concurrent.futures import ThreadPoolExecutor

    from imgops.engine.lookahead import map_ahead

    with ThreadPoolExecutor(files_at_once, "imgops") as pool:
        yield from map_ahead(read_whole_file, reduction.files, pool, files_at_once)
