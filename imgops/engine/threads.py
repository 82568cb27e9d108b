"""Two ways to spread bands over threads. Each gives the results in order, and leaves no thread behind."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

from imgops.core.arrays import Array, Region, T
from imgops.engine.band_reader import BandReader

_MOST_STREAM_THREADS = 8  # each holds a band of every input, and files are seldom read faster


def shared_out(work: Callable[[Region], T], regions: Sequence[Region], threads: int) -> Generator[T, None, None]:
    """For samples in memory: each thread, this one too, takes the next region when it is free. Nobody waits."""
    results = dict[int, T]()

    def keep(index: int) -> None:
        results[index] = work(regions[index])

    with closing(WorkSharingPool(min(threads, max(len(regions), 2)))) as crew:
        crew.share(keep, range(len(regions)))
    yield from (results[index] for index in range(len(regions)))


def overlapped(
    work: Callable[[Region, Sequence[Array]], T],
    regions: Iterable[tuple[Region, Region]],
    feeds: Sequence[BandReader],
    threads: int,
) -> Generator[T, None, None]:
    """For files: reading, computing and the caller's use of a result all go on at once. A region has its frame."""
    threads = min(threads, _MOST_STREAM_THREADS)
    pending: deque[Future[T]] = deque()

    def when_read(region: Region, reads: Sequence[Future[Array] | Array]) -> T:
        return work(region, [read.result() if isinstance(read, Future) else read for read in reads])

    with ExitStack() as pools:
        # A file has a thread of its own, which keeps its reads in order.
        readers = [pools.enter_context(ThreadPoolExecutor(1)) if feed.on_own_thread else None for feed in feeds]
        pool = pools.enter_context(ThreadPoolExecutor(threads, "imgops"))
        for region, frame in regions:
            reads = [
                reader.submit(feed, frame) if reader else feed(frame)
                for feed, reader in zip(feeds, readers, strict=True)
            ]
            pending.append(pool.submit(when_read, region, reads))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


# MERGED:
# Threads that share out work in memory. A crew may be kept, where starting threads would take much of a call.


class WorkSharingPool:
    """The threads start when they are first needed, and end when the crew is closed or dropped."""

    def __init__(self, threads: int) -> None:
        """`threads` counts the caller's."""
        self._helpers = threads - 1
        self._process, self._pool = os.getpid(), ThreadPoolExecutor(self._helpers, "imgops")

    def share(self, work: Callable[[T], None], parts: Iterable[T]) -> None:
        """Each thread, this one too, takes another part when it is free."""
        if self._process != os.getpid():  # a forked child has none of the threads
            self._pool = ThreadPoolExecutor(self._helpers, "imgops")
            self._process = os.getpid()
        waiting = deque(parts)

        def take_turns(take: Callable[[], T]) -> None:
            try:
                while True:
                    try:
                        part = take()
                    except IndexError:
                        return
                    work(part)
            finally:
                waiting.clear()  # after an error the others stop too

        # From opposite ends, so that a core meets the samples that it has cached from the call before.
        helpers = [self._pool.submit(take_turns, waiting.pop) for _ in range(self._helpers)]
        try:
            take_turns(waiting.popleft)
        finally:
            for helper in helpers:
                if not helper.cancel():  # one that has not begun is not waited for
                    helper.result()

    def close(self) -> None:
        self._pool.shutdown()
