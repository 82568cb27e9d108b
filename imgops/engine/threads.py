"""Two ways to spread bands over threads. Each gives the results in order, and leaves no thread behind."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

from imgops.engine.crew import Crew
from imgops.engine.feed import Feed
from imgops.model import Array, Region, T

_MOST_STREAM_THREADS = 8  # each holds a band of every input, and files are seldom read faster


def shared_out(work: Callable[[Region], T], regions: Sequence[Region], threads: int) -> Generator[T, None, None]:
    """For samples in memory: each thread, this one too, takes the next region when it is free. Nobody waits."""
    results = dict[int, T]()

    def keep(index: int) -> None:
        results[index] = work(regions[index])

    with closing(Crew(min(threads, max(len(regions), 2)))) as crew:
        crew.share(keep, range(len(regions)))
    yield from (results[index] for index in range(len(regions)))


def overlapped(
    work: Callable[[Region, Sequence[Array]], T],
    regions: Iterable[tuple[Region, Region]],
    feeds: Sequence[Feed],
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
