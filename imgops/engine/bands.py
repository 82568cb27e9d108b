"""Goes through any number of inputs side by side, with a bounded number of bands in flight.

A *band* is what is read and written at a time. It is computed in *blocks* that fit a core's cache.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region, T, full_region, region_shape, relative_region
from imgops.core.dtypes import itemsize
from imgops.core.header import Shape
from imgops.core.recipe import Operand
from imgops.core.source import Source
from imgops.devices import HOST, Device
from imgops.devices.denormals import DenormalError
from imgops.engine.band_reader import BandReader
from imgops.engine.blocks import Block, Scratch
from imgops.engine.regions import cut, pad, take, within_rows

BAND_BYTES = 2 << 20
BLOCK_BYTES = 4 << 20  # of temporaries. Smaller blocks lose more to the interpreter than they gain from the cache.
_LONGER_ON_DEVICES = 8  # each step costs a launch there, and no cache is to be fitted
_HALO_ROWS = 8  # a region is this many times as tall as its halo, so that little is computed twice
_spare_scratch: deque[Scratch] = deque(maxlen=64)  # as many as there have been bands at work at once


class PassSettings(NamedTuple):
    """How a pass runs. Nothing here changes its result."""

    threads: int = 1
    progress: Callable[[float], None] | None = None  # told the share of the pass that is done


class BandLayout(NamedTuple):
    """What a pass asks of its bands."""

    halo: int = 0  # so many more rows and columns on every side
    rows: int = 1  # each band but a page's last has a multiple of this many rows
    whole_rows: bool = False
    only_rows: Sequence[tuple[int, int]] | None = None  # the ranges of rows to go through, if not all
    sample_bytes: int = 1  # of its result, if that is wider than the inputs
    small_results: bool = False  # what is made of the bands may all be kept
    any_size: bool = False  # the result does not depend on the cuts, so they may suit the threads


class Band(NamedTuple):
    whole: Block
    shape: Shape  # of the whole pass
    halo: int

    def blocks(self, sample_bytes: float) -> Iterator[tuple[Region, Block]]:
        """Each block, with its place in the band. `sample_bytes` is what the temporaries take for each sample."""
        band, sizes = self.whole, (*region_shape(self.whole.region), self.shape[-1])
        if prod(sizes) * sample_bytes <= BLOCK_BYTES or band.device is not HOST:
            yield full_region(sizes[:-1]), band
            return
        for place in cut(sizes, int(BLOCK_BYTES / sample_bytes), rows=_HALO_ROWS * self.halo or 1):
            corners = zip(place, band.region, strict=True)
            region = tuple([slice(part.start + corner.start, part.stop + corner.start) for part, corner in corners])
            frame = pad(region, self.halo, self.shape) if self.halo else None
            within = relative_region(frame, band.frame) if frame else place
            arrays = [None if array is None else take(array, within) for array in band.arrays]
            yield place, Block(region, arrays, frame, band.scratch)


def _feeds(
    sources: Sequence[Source | None], operands: Sequence[Operand], shape: Shape, threads: int, device: Device
) -> tuple[list[BandReader], list[int | None]]:
    """The feeds, and which of them each input takes. A source that is given twice is read once."""
    feeds, numbers = list[BandReader](), dict[object, int]()
    for source, operand in zip(sources, operands, strict=True):
        if source and (source, operand.axes) not in numbers:
            numbers[source, operand.axes] = len(feeds)
            feeds.append(BandReader(source, operand, shape, threads, device))
    return feeds, [numbers.get((source, each.axes)) for source, each in zip(sources, operands, strict=True)]


def _band_samples(sources: Sequence[Source], cuts: BandLayout) -> int:
    widest = max([cuts.sample_bytes, *[itemsize(source.header.spec.dtype) for source in sources]])
    return max([BAND_BYTES, *[source.band_bytes for source in sources]]) // widest


def _even_turns(samples: int, total: int, threads: int) -> int:
    """A size of band that gives each thread the same few long turns."""
    turns = threads * -(-total // (8 * samples * threads))
    return max(total // max(turns, 1) * 9 // 8, samples // 2)


def map_bands(
    sources: Sequence[Source | None],
    operands: Sequence[Operand],
    shape: Shape,
    work: Callable[[Band], T],
    settings: PassSettings,
    cuts: BandLayout,
    device: Device = HOST,
) -> Generator[T, None, None]:
    """What `work` makes of each band of the shape, in order. Closing the generator stops all reading.

    A source that is None is not read. The bands are on the device, wherever their sources are. If the device would
    flush a denormal in one, `work` is given that band again on the host.
    """
    read = [source for source in sources if source]
    shape = (*shape[:-1], max([shape[-1], *[operand.shape[-1] for operand in operands]]))
    has_device_arrays = any(source.device_array is not None for source in read)
    if has_device_arrays:
        # A CUDA stream is current on one thread only. Another thread could read an array before it is computed.
        settings = settings._replace(threads=1)
    feeds, numbers = _feeds(sources, operands, shape, settings.threads, device)
    in_memory = not [feed for feed in feeds if feed.kept is None]
    samples = _band_samples(read, cuts)
    if has_device_arrays and cuts.any_size and device is not HOST:
        samples *= _LONGER_ON_DEVICES
    elif in_memory and cuts.any_size and settings.threads > 1:
        samples = _even_turns(samples, prod(shape), settings.threads)
    # Picture files are decoded a row at a time, so cutting rows would only decode them twice.
    whole_rows = cuts.whole_rows or (not in_memory and any(source.header.spec.is_image for source in read))
    rows = cuts.rows * max(1, -(-_HALO_ROWS * cuts.halo // cuts.rows))
    regions = cut(shape, samples, rows=rows, whole_rows=whole_rows)
    if cuts.only_rows is not None:
        regions = within_rows(regions, cuts.only_rows)

    def work_on(region: Region, frame: Region, fed: Sequence[Any]) -> T:
        arrays: list[Any] = [None if number is None else fed[number] for number in numbers]
        try:
            scratch = _spare_scratch.pop()
        except IndexError:
            scratch = Scratch()
        with np.errstate(all="ignore"):
            result = work(Band(Block(region, arrays, frame if cuts.halo else None, scratch), shape, cuts.halo))
        _spare_scratch.append(scratch)
        return result

    def finish(region: Region, fed: Sequence[Array] | None = None) -> tuple[Region, T]:
        frame = pad(region, cuts.halo, shape)
        fed = fed or [feed(frame) for feed in feeds]
        if device is not HOST:
            fed = [device.put(array) for array in fed]
            try:
                device.require_no_denormals(device.denormal_masks(fed))
                return region, work_on(region, frame, fed)
            except DenormalError:
                fed = [device.get(array) for array in fed]
        return region, work_on(region, frame, fed)

    if settings.threads == 1 or prod(shape) <= samples:
        finished = (finish(region) for region in regions)
    else:
        from imgops.engine import threads

        if in_memory and cuts.small_results and not settings.progress:
            finished = threads.shared_out(finish, list(regions), settings.threads)
        else:
            framed = ((region, pad(region, cuts.halo, shape)) for region in regions)
            finished = threads.overlapped(finish, framed, feeds, settings.threads)
    done = 0
    with closing(finished):
        for region, result in finished:
            yield result
            if settings.progress:
                done += prod(region_shape(region))
                settings.progress(done / prod(shape[:-1]))
