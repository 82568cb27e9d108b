"""A source whose samples are many frames reduced to one image, computed as it is read. `scan.py` makes it.

A frame stack is an array with the frames along its first axis. How a region is computed, in bounded memory, depends on
the files and on the method:

- If the files are few and allow random access, they stay open, and each region is made straight from them.
- Otherwise they are read one after another, into running totals for a slab: as large a part of the result as memory
  allows. The regions that follow are served from that slab.
- A median or a sigma clip needs all of a sample's values at once. So files that cannot stay open are first copied into
  one temporary frame stack.
- Frames that all lie on one device are reduced there, as soon as the source is made.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, numpy_type, region_shape, relative_region
from imgops.core.dtypes import INTEGER_RANGES, itemsize
from imgops.core.header import Header, Shape
from imgops.core.recipe import Reduction
from imgops.core.source import Source
from imgops.devices import HOST, Device, device_of
from imgops.devices.denormals import DenormalError
from imgops.io.formats.shared.file_arrays import TemporaryArray
from imgops.pipeline.frames.reading import (
    CHUNK_SAMPLES,
    FrameChunk,
    FrameReader,
    read_files_in_turn,
    split_region,
    stack_dtype,
)
from imgops.pipeline.frames.reducers import RunningReduction, reduce_stack

SLAB_BYTES = 128 << 20  # the limit for a slab's running totals, or for the frame stacks of all threads together
_LEAST_PART_SAMPLES = 1 << 17  # a region is divided among threads only into parts of at least this size
_STACK_BYTES = 4 << 20  # the size of the frame stack that one thread holds, unless there are many frames
_LEAST_READ_BYTES = 512 << 10  # with many frames, that stack grows so that this much of each is read at a time
_DEVICE_SAMPLES = 1 << 24  # the most samples in a frame stack on a device, which bounds the temporaries
_MOST_THREADS = 8


class ReducedSource(Source):
    """The mean, median or other reduction of some frames. It is float64 unless each result is one frame's value."""

    is_streamed = True
    # Set only to keep reads on the caller's thread, where Ctrl-C can stop a long one. A read starts its own threads.
    holds_gil = True
    band_bytes = 8 << 20

    def __init__(
        self,
        header: Header,
        reduction: Reduction,
        open_sources: Sequence[Source],
        all_are_streamed: bool,
        files: ExitStack,
    ) -> None:
        """Set up the reduction.

        `open_sources` has each file's source if the files stay open, and is otherwise empty. `all_are_streamed` says
        that every file can be read in parts. Closing `files` removes any temporary file.
        """
        self._reduction = reduction
        self.derived_from = reduction  # so that --verify can reduce the frames again in its own way
        self._files = files
        self._stack_dtype = stack_dtype(reduction)
        self.header = header._replace(spec=header.spec._replace(dtype=_result_dtype(reduction, self._stack_dtype)))
        self._is_image = header.spec.is_image
        self._frame_count = reduction.frame_count
        self._frame_samples = prod(reduction.shape)
        self._samples_done = 0
        self._readers = [  # empty unless the files stay open
            FrameReader(source, file, reduction, self._stack_dtype)
            for source, file in zip(open_sources, reduction.files, strict=False)
        ]

        bytes_per_total = 24 if reduction.method == "std" else 8  # a deviation needs three float64 for each sample
        # A file that is decoded whole would be decoded again for each slab, so then there is only one slab.
        self._slab_samples = SLAB_BYTES // bytes_per_total if all_are_streamed else max(self._frame_samples, 1)
        self.buffer_bytes = min(self._slab_samples, self._frame_samples) * bytes_per_total
        self._slab: _RegionTotals | None = None
        self._temporary_stack: TemporaryArray | None = None

        devices = {device_of(source.device_array) for source in open_sources}
        if len(devices) == 1 and HOST not in devices:
            self.device_array = self._reduce_on_device(devices.pop())

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that computes a region of the result from the frames."""
        threads = min(threads, _MOST_THREADS)

        @np.errstate(all="ignore")
        def read(wanted: Region) -> Array:
            # An image is always reduced with all its channels, its last axis. The wanted ones are picked at the end.
            region = (*wanted[:-1], slice(0, self._reduction.shape[-1])) if self._is_image else wanted
            out = np.empty(region_shape(region), numpy_type(self.header.spec.dtype))
            if out.size and (self._readers or self._reduction.needs_all_frames):
                self._fill_by_random_access(out, region, threads)
            elif out.size:
                out[...] = self._slab_covering(region, threads).result(region)
            return out[..., wanted[-1]] if self._is_image else out

        return read

    def _fill_by_random_access(self, out: Array, region: Region, threads: int) -> None:
        """Compute a region into `out`, part by part, from the open files or from the temporary frame stack."""
        needs_whole_stack = self._reduction.needs_all_frames
        if needs_whole_stack:
            if not self._readers and self._temporary_stack is None:
                self._temporary_stack = self._copy_to_temporary_stack(threads)
            stack_bytes = min(max(_STACK_BYTES, _LEAST_READ_BYTES * self._frame_count), SLAB_BYTES // 4)
            part_samples = max(stack_bytes // (itemsize(self._stack_dtype) * self._frame_count), 1)
            threads = min(threads, SLAB_BYTES // stack_bytes)
        else:
            part_samples = min(max(out.size // threads, _LEAST_PART_SAMPLES), CHUNK_SAMPLES)
        reduce_part = self._reduce_from_whole_stack if needs_whole_stack else self._reduce_from_running_totals

        @np.errstate(all="ignore")
        def fill(part: Region) -> None:
            out[relative_region(part, region)] = reduce_part(part)

        parts = split_region(region, part_samples, needs_whole_rows=self._is_image and bool(self._readers))
        if threads > 1 and len(parts) > 1:
            from imgops.engine.threads import map_work_sharing

            list(map_work_sharing(fill, parts, threads))
        else:
            for part in parts:
                fill(part)
        self._report_progress(out.size * self._frame_count)

    def _reduce_from_running_totals(self, region: Region) -> Array:
        """Return the result over a region, by adding each open file's frames to running totals."""
        totals = _RegionTotals(region, self._reduction, self._stack_dtype, self._frame_count)
        for reader in self._readers:
            for chunk in reader.read_chunks(region):
                totals.add(chunk)
        return totals.result(region)

    def _reduce_from_whole_stack(self, region: Region) -> Array:
        """Return the result over a region, by gathering all the frames there into one stack."""
        if self._temporary_stack:
            stack = self._temporary_stack.read((slice(0, self._frame_count), *region))
        else:
            stack = self._read_whole_stack(region)
        return _reduce_with_alpha(stack, region, self._reduction)

    def _read_whole_stack(self, region: Region) -> Array:
        """Return the frames of all the open files over a region, as one stack."""
        stack = np.empty((self._frame_count, *region_shape(region)), numpy_type(self._stack_dtype))
        frames_before = 0
        for reader, file in zip(self._readers, self._reduction.files, strict=True):
            for chunk in reader.read_chunks(region):
                start = frames_before + chunk.first_frame
                stack[(slice(start, start + len(chunk.stack)), *relative_region(chunk.region, region))] = chunk.stack
            frames_before += file.frame_count
        return stack

    def _slab_covering(self, region: Region, threads: int) -> "_RegionTotals":
        """Return finished totals that cover a region. If the last slab does not, all files are read for a new one."""
        if self._slab is None or not _covers(self._slab.region, region):
            self._slab = None  # so that two are never held
            slab_region = _extend_to_slab(region, self._reduction.shape, self._slab_samples)
            slab = _RegionTotals(slab_region, self._reduction, self._stack_dtype, self._frame_count)
            with closing(self._read_files_with_progress(slab_region, threads)) as chunks:
                for chunk in chunks:
                    slab.add(chunk)
            self._slab = slab
        return self._slab

    def _copy_to_temporary_stack(self, threads: int) -> TemporaryArray:
        """Copy every frame into one temporary stack, which allows random access, and return it."""
        shape = self._reduction.shape
        temporary = TemporaryArray((self._frame_count, *shape), self._stack_dtype, self._files, self.header.name)
        with closing(self._read_files_with_progress(full_region(shape), threads)) as chunks:
            for first_frame, region, stack in chunks:
                temporary.write((slice(first_frame, first_frame + len(stack)), *region), stack)
        return temporary

    def _read_files_with_progress(self, region: Region, threads: int) -> Generator[FrameChunk, None, None]:
        """Yield the chunks of one file after another over a region, and report progress after each."""
        with closing(read_files_in_turn(self._reduction, self._stack_dtype, region, threads)) as chunks:
            for chunk in chunks:
                yield chunk
                self._report_progress(chunk.stack.size)

    def _report_progress(self, samples: int) -> None:
        """Add `samples` to the count of the frames' samples that are done, and call `progress` with their fraction."""
        self._samples_done += samples
        if self.progress:
            uses_temporary_stack = self._reduction.needs_all_frames and not self._readers
            passes = 2 if uses_temporary_stack else 1  # it is written, and then read
            self.progress(min(self._samples_done / (passes * self._frame_count * self._frame_samples), 1))

    @np.errstate(all="ignore")
    def _reduce_on_device(self, device: Device) -> Any:
        """Return the whole result as an array on the frames' device.

        Only a part with denormals that the device would flush is computed on the host.
        """
        shape, dtype = self._reduction.shape, self.header.spec.dtype
        result = device.empty(shape, dtype)
        if not self._frame_samples:
            return result
        part_samples = max(_DEVICE_SAMPLES // self._frame_count, 1)
        for part in split_region(full_region(shape), part_samples, needs_whole_rows=False):
            try:
                stacks = [reader.read_on_device(part) for reader in self._readers]
            except DenormalError:
                reduced = device.from_host(self.reader()(part))
            else:
                stack = stacks[0] if len(stacks) == 1 else device.xp.concat(stacks)
                reduced = device.to_stored_type(_reduce_with_alpha(stack, part, self._reduction), dtype)
            result = device.set_at(result, (*part, ...), reduced)
        return result


class _RegionTotals:
    """The running totals of one region, and the minimum of the frames' alphas if the reduction has an `alpha_axis`."""

    def __init__(self, region: Region, reduction: Reduction, dtype: str, frames: int) -> None:
        self.region = region
        self._reduction = reduction
        shape = region_shape(region)
        self._totals = RunningReduction(reduction.method, shape, dtype, frames)
        self._minimum = RunningReduction("min", shape, dtype, frames) if _alpha_index(region, reduction) else None

    def add(self, chunk: FrameChunk) -> None:
        """Add a chunk of frames that lies within the region."""
        within = relative_region(chunk.region, self.region)
        self._totals.add(chunk.stack, within)
        if self._minimum:
            self._minimum.add(chunk.stack, within)

    def result(self, part: Region) -> Array:
        """Return the result over a part of the region, once all the frames have been added."""
        within = relative_region(part, self.region)
        result = self._totals.result(within)
        if self._minimum and (alpha := _alpha_index(part, self._reduction)):
            result[alpha] = self._minimum.result(within)[alpha]
        return result


def _reduce_with_alpha(stack: Any, region: Region, reduction: Reduction) -> Any:
    """Reduce the stack of all the frames over a region, with the minimum for alpha if there is an `alpha_axis`."""
    result = reduce_stack(stack, reduction.method, reduction.clip, reduction.frame_dtype in INTEGER_RANGES)
    alpha = _alpha_index(region, reduction)
    if alpha is None:
        return result
    device = device_of(stack)
    smallest = reduce_stack(stack[(slice(None), *alpha)], "min")
    return device.set_at(result, alpha, device.astype(smallest, device.dtype_of(result)))


def _alpha_index(region: Region, reduction: Reduction) -> tuple[Any, ...] | None:
    """Return the numpy index that picks alpha out of a region's array.

    Return None if the region does not include alpha, or if alpha is reduced in the same way as the colours.
    """
    axis = reduction.alpha_axis
    if axis is None or region[axis].stop < reduction.shape[axis]:
        return None
    earlier_axes = (slice(None),) * axis
    return (*earlier_axes, slice(-1, None), ...)


def _result_dtype(reduction: Reduction, dtype: str) -> str:
    """Return the frame stacks' `dtype` if each result is one frame's value, as a minimum is, and otherwise float64."""
    # Integers have no NaN to leave out, so an odd number of frames always has a middle one.
    picks_middle = reduction.method == "median" and reduction.frame_count % 2 == 1 and dtype in INTEGER_RANGES
    picks_one_value = reduction.clip is None and (reduction.method in ("min", "max") or picks_middle)
    return dtype if picks_one_value else "float64"


def _extend_to_slab(region: Region, shape: Shape, samples: int) -> Region:
    """Return a slab of about `samples` samples that contains the region and what follows it.

    The slab grows along the first axis of which a single index has at most `samples`. It spans all the later axes.
    """
    for axis, length in enumerate(shape):
        samples_per_index = prod(shape[axis + 1 :])
        if samples_per_index <= samples or axis == len(shape) - 1:
            whole_axis_fits = samples_per_index * length <= samples
            start = 0 if whole_axis_fits else region[axis].start
            stop = max(region[axis].stop, min(start + samples // samples_per_index, length))
            return (*region[:axis], slice(start, stop), *full_region(shape[axis + 1 :]))
    return region


def _covers(slab: Region, region: Region) -> bool:
    """Return whether a region lies wholly within a slab."""
    return all(
        outer.start <= inner.start and inner.stop <= outer.stop for outer, inner in zip(slab, region, strict=True)
    )
