"""An ordered map over worker processes that knows which item each worker has.

The standard executors fail every pending item when one worker dies, and cannot stop a worker in mid-job.
"""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing import connection
from typing import Any

from imgops.errors import WorkerError
from imgops.io.publish import discard_temporaries
from imgops.resources import reuse_freed_memory

_AHEAD = 64  # how far each worker may get past the oldest item that is unfinished
_STOP_SECONDS = 2
# A terminal sends these to every process, and the parent decides what they do.
_LEFT_TO_PARENT = [getattr(signal, name) for name in ("SIGINT", "SIGHUP") if hasattr(signal, name)]


def _block_signals(block: bool) -> None:
    """For this thread alone. A new worker inherits that, so no signal finds it without its handlers."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if block else signal.SIG_UNBLOCK, {*_LEFT_TO_PARENT, signal.SIGTERM})


def _quit(*signal_arguments: object) -> None:
    """End at once: with no traceback, and without flushing a copy of the parent's buffers."""
    discard_temporaries()
    os._exit(1)


def _quit_when_told(leash: Any) -> None:
    """Or when the parent is gone. A signal would not do: on Windows it leaves no time to clean up."""
    with suppress(EOFError, OSError):
        leash.recv_bytes()
    _quit()


def _serve(function: Callable[[Any], Any], pipe: Any, leash: Any, inherited: Sequence[Any]) -> None:
    try:
        for parents_end in inherited:
            parents_end.close()
        for number in _LEFT_TO_PARENT:
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _quit)
        threading.Thread(target=_quit_when_told, args=(leash,), daemon=True).start()
        _block_signals(False)
        sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115 - what goes wrong is in the outcomes
        reuse_freed_memory()
        while True:
            pipe.send(function(pipe.recv()))
    finally:
        _quit()


class _Worker:
    def __init__(self, function: Callable[[Any], Any], fork: bool) -> None:
        self.items: deque[int] = deque()
        self.pipe, their_pipe = connection.Pipe()
        their_leash, self._leash = connection.Pipe(duplex=False)
        arguments = function, their_pipe, their_leash, [self.pipe, self._leash] if fork else []
        with their_pipe, their_leash:
            self._process = _forked(arguments) if fork else _started_afresh(arguments)

    def give(self, index: int, message: Any) -> None:
        self.items.append(index)
        with suppress(OSError):  # if it has died, waiting for its answer shows that
            self.pipe.send(message)

    def tell_to_stop(self) -> None:
        with suppress(OSError):
            self._leash.send_bytes(b"stop")

    def wait(self) -> None:
        self._process.join(_STOP_SECONDS)
        if self._process.is_alive():
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.join()
        self.pipe.close()
        self._leash.close()


def _forked(arguments: tuple[Any, ...]) -> Any:
    import multiprocessing

    process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments, daemon=True)
    _block_signals(True)
    try:
        process.start()
    finally:
        _block_signals(False)
    return process


def _started_afresh(arguments: tuple[Any, ...]) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    from loky.backend import get_context

    # Unlike spawn's, loky's workers do not import the caller's script again.
    process = get_context("loky").Process(target=_serve, args=arguments, daemon=True)
    # On a thread, as the caller's signal mask is not for imgops or loky to change.
    with ThreadPoolExecutor(1, initializer=_block_signals, initargs=(True,)) as starter:
        starter.submit(process.start).result()
    return process


class _Pool:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], size: int, fork: bool) -> None:
        self._function, self._messages, self._size, self._fork = function, items, size, fork
        if fork:  # the workers have the items already
            self._function, self._messages = lambda index: function(items[index]), range(len(items))
        self._workers: list[_Worker] = []
        self._waiting = deque(range(len(items)))
        self._finished: dict[int, Any] = {}

    def hand_out(self, oldest: int) -> None:
        waiting = self._waiting
        while waiting and len(self._workers) < self._size:
            self._workers.append(_Worker(self._function, self._fork))
        # A second item waits for each worker, so that it never idles. Not near the end, or one would sit on work that
        # another could do; and only as an index, since a whole item could fill the pipe and block both ends.
        for depth in range(2 if self._fork and len(waiting) > self._size else 1):
            for worker in self._workers:
                if len(worker.items) <= depth and waiting and waiting[0] < oldest + _AHEAD * self._size:
                    index = waiting.popleft()
                    worker.give(index, self._messages[index])

    def _collect(self) -> None:
        ready = connection.wait([worker.pipe for worker in self._workers if worker.items])
        for worker in [each for each in self._workers if each.pipe in ready]:
            index = worker.items.popleft()
            try:
                self._finished[index] = worker.pipe.recv()
            except (EOFError, OSError):
                worker.wait()
                self._workers.remove(worker)
                self._waiting.extendleft(reversed(worker.items))
                self._finished[index] = WorkerError(
                    "its worker process was killed or crashed; if memory ran out, use a lower -j"
                )

    def outcome(self, index: int) -> Any:
        while index not in self._finished:
            self.hand_out(oldest=index)
            self._collect()
        return self._finished.pop(index)

    def close(self) -> None:
        for worker in self._workers:
            worker.tell_to_stop()
        for worker in self._workers:
            worker.wait()


def ordered_map(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    workers: int,
    fork: bool,
    meanwhile: Callable[[], object] | None = None,
) -> Generator[Any, None, None]:
    """Each item's outcome in order; a WorkerError for one whose worker died.

    `fork` is safe only without threads. `meanwhile` is called here, once the workers have their first items.
    """
    pool = _Pool(function, items, workers, fork)
    try:
        if meanwhile:
            pool.hand_out(oldest=0)
            meanwhile()
        yield from map(pool.outcome, range(len(items)))
    finally:
        pool.close()
