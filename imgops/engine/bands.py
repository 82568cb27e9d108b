"""Maps a function over any number of inputs, band by band, with a bounded number of bands in memory.

A *band* is a strip of rows, or a run of pages, that is read and written at once; it is not a spectral band. It is
computed in *blocks* that fit a core's cache. A *halo* is the margin that a window needs around a band or a block.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from math import prod
from typing import Any, Generic, NamedTuple

import numpy as np

from imgops.core.arrays import (
    Array,
    Reader,
    Region,
    T,
    full_region,
    page_numbers,
    read_pages,
    region_shape,
    relative_region,
    to_working,
)
from imgops.core.dtypes import itemsize
from imgops.core.header import Shape
from imgops.core.recipe import Operand
from imgops.core.source import Source
from imgops.devices import HOST, Device, device_of
from imgops.devices.denormals import DenormalError
from imgops.engine.blocks import (
    Block,
    Scratch,
    add_halo,
    ceil_divide,
    limit_to_rows,
    operand_region,
    slice_operand,
    split_into_regions,
)

BAND_BYTES = 2 << 20
BLOCK_BYTES = 4 << 20  # of temporaries. Smaller blocks lose more to the interpreter than they gain from the cache.
_MAX_CACHED_BYTES = 64 << 20  # an input that is broadcast over pages is read only once if it is no larger than this
_DEVICE_BAND_FACTOR = 8  # bands are larger on a device, where each step costs a launch and there is no cache to fit
_MAX_BAND_GROWTH = 8  # bands that are sized to suit the threads grow to about this many times their usual size
_ROWS_PER_HALO_ROW = 8  # bands and blocks are this many times as tall as their halo, so little is computed twice

_spare_scratch: deque[Scratch] = deque(maxlen=64)  # each band borrows one while it is computed


class PassSettings(NamedTuple):
    """How a pass runs. Nothing here changes its result."""

    threads: int = 1
    progress: Callable[[float], None] | None = None  # is called with the fraction of the pass that is done


class BandLayout(NamedTuple):
    """What a pass requires of its bands."""

    halo: int = 0  # each band is read with this many more rows and columns on every side
    row_multiple: int = 1  # each band but a page's last has a multiple of this many rows
    needs_whole_rows: bool = False  # no band is split into columns
    only_rows: Sequence[tuple[int, int]] | None = None  # (start, stop) of the rows to go through; None for all
    sample_bytes: int = 1  # the size of a sample of the result, which matters if that is wider than the inputs'
    has_small_results: bool = False  # the results of all the bands may be held in memory at once
    allows_any_size: bool = False  # the result does not depend on where bands end, so their size may suit the threads
    skips_equal: bool = False  # where A and B have the same opaque pixels, it does not matter what those are


class Band(NamedTuple):
    """One band of every input, as it is passed to the function that `map_bands` maps."""

    block: Block  # the whole band as one block
    shape: Shape  # of the whole pass, on the working axes
    halo: int  # its width in pixels

    def first_row_if_repeated(self) -> "Band | None":
        """Return a band of only the first row if every input repeats one row, as skipped pixels do, and else None."""
        *outer, rows, columns = self.block.region
        arrays = self.block.arrays
        if self.halo or not all(type(array) is np.ndarray and array.strides[-3] == 0 for array in arrays):
            return None
        region = (*outer, slice(rows.start, rows.start + 1), columns)
        first_rows = [array[..., :1, :, :] for array in arrays]
        return self._replace(block=self.block._replace(region=region, arrays=first_rows))

    def blocks(self, sample_bytes: float) -> Iterator[tuple[Region, Block]]:
        """Split the band into blocks that fit the cache, and yield each one's region within the band, and the block.

        `sample_bytes` is how many bytes of temporaries the work needs for each sample. A band on a device is not split.
        """
        band = self.block
        band_shape = (*region_shape(band.region), self.shape[-1])
        if prod(band_shape) * sample_bytes <= BLOCK_BYTES or band.device is not HOST:
            yield full_region(band_shape[:-1]), band
            return

        rows = max(_ROWS_PER_HALO_ROW * self.halo, 1)
        for in_band in split_into_regions(band_shape, int(BLOCK_BYTES / sample_bytes), rows=rows):
            axes = zip(in_band, band.region, strict=True)
            region = tuple([slice(part.start + origin.start, part.stop + origin.start) for part, origin in axes])
            with_halo = add_halo(region, self.halo, self.shape) if self.halo else None
            in_arrays = relative_region(with_halo, band.outer_region) if with_halo else in_band
            arrays = [None if array is None else slice_operand(array, in_arrays) for array in band.arrays]
            yield in_band, Block(region, arrays, with_halo, band.scratch)


class BandReader:
    """Reads regions of one source on the working axes, for one pass over a result of the given shape.

    Call it with a region. It returns numpy arrays, unless the source is on the given device already.
    """

    def __init__(
        self,
        source: Source,
        operand: Operand,
        shape: Shape,
        threads: int,
        device: Device = HOST,
        read: Reader | None = None,
    ) -> None:
        """Start a pass over the source, unless `read` is the reader of one that has been started."""
        self._operand = operand
        self._spec = source.header.spec
        self.suits_any_thread = False  # several threads may call it at once, for regions in any order
        self.in_memory: Array | None = None  # all the samples on the working axes, if they need no more reading
        if source.device_array is not None and device_of(source.device_array) is device:
            self.in_memory = to_working(
                device.xp.reshape(source.device_array, operand.stored_shape), operand.axes, device.xp
            )
        elif source.host_array is not None:
            self._keep_in_memory(source.host_array)
        else:
            is_broadcast_over_pages = operand.shape[:-3] != shape[:-3]  # compares the outer axes
            self._reads_all_at_once = is_broadcast_over_pages and self._spec.nbytes <= _MAX_CACHED_BYTES
            self.suits_any_thread = threads > 1 and source.allows_random_access and not self._reads_all_at_once
            if self.suits_any_thread:  # the source's own readers serve only one thread at a time
                self._read: Reader = lambda region: source.reader()(region)
            else:
                self._read = read or source.reader(threads)
        # Whether `map_while_reading` should give this reader a thread on which to read ahead.
        self.wants_own_thread = self.in_memory is None and not (source.holds_gil or self.suits_any_thread)

    def __call__(self, region: Region) -> Array:
        """Return the source's samples for a region of the result. An axis that is broadcast keeps its length of 1."""
        if self.in_memory is None and self._reads_all_at_once:
            self._keep_in_memory(self._read(full_region(self._spec.shape)))
        if self.in_memory is not None:
            return slice_operand(self.in_memory, region)

        stored_region = list(full_region(self._operand.stored_shape))
        for axis, part in zip(self._operand.axes, operand_region(region, self._operand.shape), strict=False):
            if axis is not None:
                stored_region[axis] = part
        return to_working(self._read_stored(tuple(stored_region)), self._operand.axes)

    def _keep_in_memory(self, samples: Array) -> None:
        """Keep a view of all the source's samples on the working axes, from which later regions are sliced."""
        shape = self._operand.stored_shape
        self.in_memory = to_working(samples if samples.shape == shape else samples.reshape(shape), self._operand.axes)

    def _read_stored(self, region: Region) -> Array:
        """Read a region of the operand's stored shape, in which a stack's pages are unfolded into their named axes."""
        if len(region) == len(self._spec.shape):
            return self._read(region)
        # The source itself has a single axis of pages. The last three axes are rows, columns and channels.
        outer_indices = [range(part.start, part.stop) for part in region[:-3]]
        pages = page_numbers(outer_indices, self._operand.stored_shape[:-3])
        return read_pages(self._read, pages, region[-3:]).reshape(region_shape(region))


def map_bands(
    sources: Sequence[Source | None],
    operands: Sequence[Operand],
    shape: Shape,
    work: Callable[[Band], T],
    settings: PassSettings,
    layout: BandLayout,
    device: Device = HOST,
) -> Generator[T, None, None]:
    """Yield `work(band)` for each band of the shape, in order. Closing the generator stops all reading.

    `operands` says how each source lies on the working axes. A source that is None is not read. The bands are moved to
    `device`, but one in which the device could flush a denormal to 0 is given to `work` on the host, perhaps again.
    """
    used_sources = [source for source in sources if source]
    # An input may have more channels than the result, and the widest decides how many pixels fit a band.
    channels = max([shape[-1], *[operand.shape[-1] for operand in operands]])
    shape = (*shape[:-1], channels)
    has_device_arrays = any(source.device_array is not None for source in used_sources)
    # A CUDA stream is current on one thread only. Another thread could read an array before it is computed.
    threads = 1 if has_device_arrays else settings.threads
    readers, reader_indices = _open_readers(sources, operands, shape, threads, layout, device)
    process = _BandProcessor(work, readers, reader_indices, shape, layout.halo, device)

    band_samples = _usual_band_samples(used_sources, layout)
    all_in_memory = all(reader.in_memory is not None for reader in readers)
    if layout.allows_any_size and has_device_arrays and device is not HOST:
        band_samples *= _DEVICE_BAND_FACTOR
    elif layout.allows_any_size and all_in_memory and threads > 1:
        band_samples = _band_samples_for_threads(band_samples, prod(shape), threads)
    if 0 < prod(shape) <= band_samples and layout.only_rows is None:  # most images are a single band
        _, only_result = process(full_region(shape[:-1]))
        yield only_result
        if settings.progress:
            settings.progress(1)
        return

    # Image files are decoded a row at a time, so splitting rows would only decode them twice.
    decodes_rows = not all_in_memory and any(source.header.spec.is_image for source in used_sources)
    regions = _band_regions(shape, band_samples, layout, needs_whole_rows=layout.needs_whole_rows or decodes_rows)
    if threads == 1 or prod(shape) <= band_samples:
        results = (process(region) for region in regions)
    else:
        from imgops.engine.threads import map_while_reading, map_work_sharing

        if all_in_memory and layout.has_small_results and not settings.progress:
            results = map_work_sharing(process, list(regions), threads)
        else:
            with_halos = ((region, add_halo(region, layout.halo, shape)) for region in regions)
            results = map_while_reading(process, with_halos, readers, threads)

    pixels_done = 0
    with closing(results):
        for region, result in results:
            yield result
            if settings.progress:
                pixels_done += prod(region_shape(region))
                settings.progress(pixels_done / prod(shape[:-1]))


class _BandProcessor(Generic[T]):
    """Reads one band, moves it to the device, and calls a pass's `work` on it. Any thread may call it."""

    def __init__(
        self,
        work: Callable[[Band], T],
        readers: Sequence[BandReader],
        reader_indices: Sequence[int | None],
        shape: Shape,
        halo: int,
        device: Device,
    ) -> None:
        self._work = work
        self._readers = readers
        self._reader_indices = reader_indices
        self._shape = shape
        self._halo = halo
        self._device = device

    def __call__(self, region: Region, arrays: Sequence[Array] | None = None) -> tuple[Region, T]:
        """Return the region and its band's result. `arrays` has each reader's samples, if they are read already."""
        device = self._device
        with_halo = add_halo(region, self._halo, self._shape)
        arrays = arrays or [reader(with_halo) for reader in self._readers]
        if device is not HOST:
            arrays = [device.from_host(array) for array in arrays]
            try:
                device.require_no_denormals(device.near_denormal_masks(arrays))
                return region, self._call_work(region, with_halo, arrays)
            except DenormalError:
                arrays = [device.to_host(array) for array in arrays]
        return region, self._call_work(region, with_halo, arrays)

    def _call_work(self, region: Region, with_halo: Region, arrays: Sequence[Any]) -> T:
        """Call `work` on a band of the readers' arrays, with borrowed scratch buffers and numpy's warnings off."""
        inputs = [None if index is None else arrays[index] for index in self._reader_indices]
        try:
            scratch = _spare_scratch.pop()
        except IndexError:
            scratch = Scratch()
        block = Block(region, inputs, with_halo if self._halo else None, scratch)
        with np.errstate(all="ignore"):
            result = self._work(Band(block, self._shape, self._halo))
        _spare_scratch.append(scratch)
        return result


def _open_readers(
    sources: Sequence[Source | None],
    operands: Sequence[Operand],
    shape: Shape,
    threads: int,
    layout: BandLayout,
    device: Device,
) -> tuple[list[BandReader], list[int | None]]:
    """Return the readers for a pass, and the index of each input's reader, or None for an input that is not read.

    Inputs that are the same source on the same axes share a reader, so that the source is read once.
    """
    readers = _open_pair(sources, operands, shape, threads, layout)
    index_by_key: dict[object, int] = {(sources[index], operands[index].axes): index for index in range(len(readers))}
    reader_indices = []
    # Files that are decoded piece by piece are read at the same time, so they divide the threads between them.
    decoded = {source for source in sources if source and source.is_streamed and source.buffer_bytes}
    for source, operand in zip(sources, operands, strict=True):
        key = source, operand.axes
        if source and key not in index_by_key:
            index_by_key[key] = len(readers)
            own_threads = max(threads // len(decoded), 1) if source in decoded else threads
            readers.append(BandReader(source, operand, shape, own_threads, device))
        reader_indices.append(index_by_key.get(key))
    return readers, reader_indices


def _open_pair(
    sources: Sequence[Source | None], operands: Sequence[Operand], shape: Shape, threads: int, layout: BandLayout
) -> list[BandReader]:
    """Return the readers of A and B if reading them together saves time, and otherwise an empty list."""
    if len(sources) < 2 or layout.only_rows is not None:
        return []
    a, b = sources[:2]
    if not a or not b or a is b or not operands[0].shape[:-1] == operands[1].shape[:-1] == shape[:-1]:
        return []
    pair = a.paired_readers(b, threads, layout.skips_equal)
    if pair is None:
        return []
    readers = [
        BandReader(a, operands[0], shape, threads, read=pair.a),
        BandReader(b, operands[1], shape, threads, read=pair.b),
    ]
    for reader in readers:
        reader.wants_own_thread = not pair.share_work
    return readers


def _usual_band_samples(sources: Sequence[Source], layout: BandLayout) -> int:
    """Return how many samples of the widest type fit in BAND_BYTES, or in a source's `band_bytes` if that is more."""
    sample_bytes = max([layout.sample_bytes, *[itemsize(source.header.spec.dtype) for source in sources]])
    band_bytes = max([BAND_BYTES, *[source.band_bytes for source in sources]])
    return band_bytes // sample_bytes


def _band_samples_for_threads(usual_samples: int, total_samples: int, threads: int) -> int:
    """Return a band size, in samples, that gives every thread the same small number of large bands."""
    bands = threads * ceil_divide(total_samples, _MAX_BAND_GROWTH * usual_samples * threads)
    with_slack = total_samples // max(bands, 1) * 9 // 8  # because bands end on whole rows or pages
    return max(with_slack, usual_samples // 2)


def _band_regions(shape: Shape, samples: int, layout: BandLayout, needs_whole_rows: bool) -> Iterator[Region]:
    """Return the regions of a pass's bands, each of about `samples` samples."""
    # The smallest multiple of `layout.row_multiple` that is tall enough for the halo.
    rows = layout.row_multiple * max(1, ceil_divide(_ROWS_PER_HALO_ROW * layout.halo, layout.row_multiple))
    regions = split_into_regions(shape, samples, rows=rows, needs_whole_rows=needs_whole_rows)
    return regions if layout.only_rows is None else limit_to_rows(regions, layout.only_rows)
