"""Reads ahead, computes on threads and delivers in order, with a bounded number of bands in flight.

A *band* is what is read and written at a time. It is computed in *blocks* that fit a core's cache.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgops.engine.regions import cut, pad, relative, spread, take
from imgops.model import Array, Block, Region, Source, T, extent, to_working, whole
from imgops.spec.dtypes import itemsize
from imgops.spec.header import Shape
from imgops.spec.recipe import Operand, Recipe

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

BAND_BYTES = 2 << 20
BLOCK_BYTES = 512 << 10
_KEPT_BYTES = 64 << 20  # an operand that spreads over pages is read only once if it is no larger
_MOST_STREAM_THREADS = 8  # each holds a band of every operand, and files are seldom read faster
_HALO_ROWS = 8  # a region is this many times as tall as its halo, so that little is computed twice

# Once glibc has seen a block this large freed, it keeps smaller ones for reuse. Otherwise it hands every
# band and temporary back to the system, and faulting them in again takes longer than the arithmetic.
np.empty(31 << 20, np.uint8)


class Pace(NamedTuple):
    """How a pass runs. Nothing here changes its result."""

    threads: int = 1
    progress: Callable[[float], None] | None = None  # told the share of the pass that is done


class Band(NamedTuple):
    region: Region
    frame: Region  # what the arrays cover: the region and its halo
    arrays: list[Array]

    def blocks(self, shape: Shape, sample_bytes: float, halo: int = 0) -> Iterator[tuple[Region, Block]]:
        """Each block, with its place in the band. `sample_bytes` is the size of a kernel's temporaries."""
        sizes = (*extent(self.region), shape[-1])
        if not halo and prod(sizes) * sample_bytes <= BLOCK_BYTES:
            yield whole(sizes[:-1]), Block(self.region, self.arrays)
            return
        for place in cut(sizes, int(BLOCK_BYTES / sample_bytes), rows=_HALO_ROWS * halo or 1):
            corners = zip(place, self.region, strict=True)
            region = tuple([slice(a.start + b.start, a.stop + b.start) for a, b in corners])
            if halo:
                frame = pad(region, halo, shape)
                arrays = [take(array, relative(frame, self.frame)) for array in self.arrays]
                yield place, Block(region, arrays, relative(region, frame))
            else:
                yield place, Block(region, [take(array, place) for array in self.arrays])


class Feed:
    """One pass over a source, on the working axes."""

    def __init__(self, source: Source, operand: Operand, shape: Shape, threads: int) -> None:
        self._operand, self._form = operand, source.header.form
        self.kept = None if source.resident is None else to_working(source.resident, operand.axes)
        self.on_own_thread = self.kept is None and not source.holds_interpreter
        if self.kept is None:
            self._read = source.reader(threads)
            self._repeats = operand.shape[:-3] != shape[:-3] and self._form.nbytes <= _KEPT_BYTES

    def __call__(self, region: Region) -> Array:
        axes = self._operand.axes
        if self.kept is None and self._repeats:
            self.kept = to_working(self._read(whole(self._form.shape)), axes)
        if self.kept is not None:
            return take(self.kept, region)
        stored = list(whole(self._form.shape))
        for axis, part in zip(axes, spread(region, self._operand.shape), strict=False):
            if axis is not None:
                stored[axis] = part
        return to_working(self._read(tuple(stored)), axes)


@cache
def _pool(threads: int, process: int) -> "ThreadPoolExecutor":
    """Threads that stay, for each process: those of a parent do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "imgops")


def sweep(
    sources: Sequence[Source],
    recipe: Recipe,
    work: Callable[[Band], T],
    pace: Pace,
    *,
    halo: int = 0,
    rows: int = 1,
    whole_rows: bool = False,
    light: bool = False,
    any_cut: bool = False,
) -> Generator[T, None, None]:
    """Give what `work` makes of each band, in order. Closing the generator stops all reading.

    `light` says that the outcomes are small enough to keep, and `any_cut` that they do not depend on the cuts.
    """
    operands, threads = recipe.operands, pace.threads
    shape = (*recipe.shape[:-1], max([recipe.shape[-1], *[each.shape[-1] for each in operands]]))
    twins = len(sources) > 1 and sources[0] is sources[1] and operands[0].axes == operands[1].axes
    feeds = [Feed(*each, shape, threads) for each in zip(sources, operands, strict=True)][twins:]
    in_memory = not [feed for feed in feeds if feed.kept is None]
    widest = max([itemsize(recipe.store.dtype), *[itemsize(each.dtype) for each in operands]])
    samples = max([BAND_BYTES, *[source.band_bytes for source in sources]]) // widest
    if in_memory and any_cut and threads > 1:
        turns = threads * -(-prod(shape) // (8 * samples * threads))  # the same number for each thread
        samples = max(prod(shape) // max(turns, 1) * 9 // 8, samples // 2)
    # Picture files are decoded a row at a time, so cutting rows would only decode them twice.
    whole_rows = whole_rows or (not in_memory and any(source.header.form.picture for source in sources))
    regions = cut(shape, samples, rows=rows * max(1, -(-_HALO_ROWS * halo // rows)), whole_rows=whole_rows)

    def finish(region: Region, reads: Sequence[Callable[[Region], Array]] = feeds) -> tuple[Region, T]:
        frame = pad(region, halo, shape)
        arrays = [read(frame) for read in reads]
        with np.errstate(all="ignore"):
            return region, work(Band(region, frame, arrays[:twins] + arrays))

    if threads == 1 or prod(shape) <= samples:
        finished = (finish(region) for region in regions)
    elif in_memory and light and not pace.progress:
        finished = _shared_out(finish, list(regions), threads)
    else:
        finished = _overlapped(finish, regions, feeds, lambda region: pad(region, halo, shape), threads)
    done = 0
    try:
        for region, outcome in finished:
            yield outcome
            if pace.progress:
                done += prod(extent(region))
                pace.progress(done / prod(shape[:-1]))
    finally:
        finished.close()


def _shared_out(finish: Callable[[Region], T], regions: list[Region], threads: int) -> Generator[T, None, None]:
    """Each thread, this one too, takes the next region when it is free. Nobody waits between regions."""
    waiting, outcomes = deque(enumerate(regions)), dict[int, T]()

    def take_turns() -> None:
        try:
            while True:
                try:
                    index, region = waiting.popleft()
                except IndexError:
                    return
                outcomes[index] = finish(region)
        finally:
            waiting.clear()  # after an error the others stop too

    helpers = [_pool(threads, os.getpid()).submit(take_turns) for _ in range(min(threads, len(regions)) - 1)]
    try:
        take_turns()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    yield from (outcomes[index] for index in range(len(regions)))


def _overlapped(
    finish: Callable[..., T],
    regions: Iterator[Region],
    feeds: Sequence[Feed],
    frame_of: Callable[[Region], Region],
    threads: int,
) -> Generator[T, None, None]:
    """Reading, computing and whatever the caller does with an outcome all go on at once."""
    from concurrent.futures import ThreadPoolExecutor, wait

    threads = min(threads, _MOST_STREAM_THREADS)
    pool = _pool(threads, os.getpid())
    pending: deque[Future[T]] = deque()

    def ahead(feed: Feed, reader: ThreadPoolExecutor | None, region: Region) -> Callable[[Region], Array]:
        if reader is None:
            samples = feed(frame_of(region))
            return lambda frame: samples
        read = reader.submit(feed, frame_of(region))
        return lambda frame: read.result()

    with ExitStack() as stack:
        # A file has a thread of its own, which keeps its reads in order.
        readers = [stack.enter_context(ThreadPoolExecutor(1)) if feed.on_own_thread else None for feed in feeds]
        stack.callback(wait, pending)
        for region in regions:
            pending.append(
                pool.submit(finish, region, [ahead(*each, region) for each in zip(feeds, readers, strict=True)])
            )
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
