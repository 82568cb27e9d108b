"""Two ways to map a function over bands on several threads: one for samples in memory, and one for files.

`bands.map_bands` chooses between them. Each yields the results in order, and leaves no thread behind.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from imgops.core.arrays import Array, Region, T
from imgops.engine.lookahead import map_ahead

if TYPE_CHECKING:
    from imgops.engine.bands import BandReader

_MAX_THREADS_FOR_FILES = 8  # each thread holds a band of every input, and reading seldom keeps more of them busy

_PendingBand = tuple[Region, list[Callable[[], Array]]]  # a region, and for each reader a way to get its samples


def map_work_sharing(work: Callable[[Region], T], regions: Sequence[Region], threads: int) -> Generator[T, None, None]:
    """Compute `work(region)` for all the regions, and then yield the results in order. Use it for samples in memory.

    Each thread, the caller's too, takes another region as soon as it is free, so none waits for another.
    """
    results: dict[int, T] = {}

    def compute(index: int) -> None:
        results[index] = work(regions[index])

    with closing(WorkSharingPool(min(threads, max(len(regions), 2)))) as pool:  # a pool needs at least 2 threads
        pool.run_all(compute, range(len(regions)))
    yield from (results[index] for index in range(len(regions)))


def map_while_reading(
    work: Callable[[Region, Sequence[Array]], T],
    regions: Iterable[tuple[Region, Region]],
    readers: Sequence["BandReader"],
    threads: int,
) -> Generator[T, None, None]:
    """Yield `work(region, arrays)` in order, while later regions are being read and computed. Use it for files.

    `regions` has pairs of a region and the same region with its halo, which is what the readers read.
    """
    threads = min(threads, _MAX_THREADS_FOR_FILES)

    def start_reads(read_threads: Sequence[ThreadPoolExecutor | None]) -> Iterator[_PendingBand]:
        for region, with_halo in regions:
            pairs = zip(readers, read_threads, strict=True)
            yield region, [_start_reading(reader, with_halo, thread) for reader, thread in pairs]

    def work_when_read(band: _PendingBand) -> T:
        region, reads = band
        return work(region, [finish_reading() for finish_reading in reads])

    with ExitStack() as pools:
        # A file has a single thread of its own, which keeps its reads in order.
        read_threads = [
            pools.enter_context(ThreadPoolExecutor(1)) if reader.wants_own_thread else None for reader in readers
        ]
        workers = pools.enter_context(ThreadPoolExecutor(threads, "imgops"))
        yield from map_ahead(work_when_read, start_reads(read_threads), workers, ahead=threads + 1)


def _start_reading(reader: "BandReader", region: Region, thread: ThreadPoolExecutor | None) -> Callable[[], Array]:
    """Start to read a region, and return the function with which the thread that computes it gets its samples."""
    if reader.suits_any_thread:  # the samples then arrive in the cache of the core that needs them
        return partial(reader, region)
    if thread:
        return thread.submit(reader, region).result
    samples = reader(region)
    return lambda: samples


class WorkSharingPool:
    """Threads that share a list of tasks with the calling thread.

    They start when they are first needed, and end when the pool is closed or dropped. Keep a pool between calls where
    starting threads would take much of each call.
    """

    def __init__(self, threads: int) -> None:
        """Make a pool of that many threads, the caller's included."""
        self._worker_count = threads - 1
        self._process_id = os.getpid()
        self._executor = ThreadPoolExecutor(self._worker_count, "imgops")

    def run_all(self, work: Callable[[T], None], tasks: Iterable[T]) -> None:
        """Call `work` on every task, and wait for the end. Each thread takes another task as soon as it is free."""
        if self._process_id != os.getpid():  # a forked child has none of the threads
            self._executor = ThreadPoolExecutor(self._worker_count, "imgops")
            self._process_id = os.getpid()
        waiting = deque(tasks)

        def work_until_done(next_task: Callable[[], T]) -> None:
            try:
                while True:
                    try:
                        task = next_task()
                    except IndexError:
                        return
                    work(task)
            finally:
                waiting.clear()  # after an error the other threads stop too

        # The caller and the workers start from opposite ends, so that a core tends to get the samples that it still
        # has in its cache from the previous call.
        workers = [self._executor.submit(work_until_done, waiting.pop) for _ in range(self._worker_count)]
        try:
            work_until_done(waiting.popleft)
        finally:
            for worker in workers:
                if not worker.cancel():  # a worker that has not begun is cancelled, and not waited for
                    worker.result()

    def close(self) -> None:
        """End the threads."""
        self._executor.shutdown()
