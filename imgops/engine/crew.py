"""Threads that share out work in memory. A crew may be kept, where starting threads would take much of a call."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from imgops.model import T


class Crew:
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
