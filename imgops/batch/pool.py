"""An ordered map over worker processes that knows which item each worker has.

The standard executors fail every pending item when one worker dies, and cannot stop a worker in mid-job.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import connection
from typing import Any

from imgops.errors import WorkerError
from imgops.files.publish import discard_temporaries

_QUEUED = 2  # a worker's next item is waiting for it, so that it never idles
_AHEAD = 64  # how far each worker may get past the oldest item that is unfinished
_STOP_SECONDS = 2
_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def _mask_signals(how: str) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(getattr(signal, how), _SIGNALS)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """A new worker inherits this, so no signal finds it without its handlers."""
    _mask_signals("SIG_BLOCK")
    try:
        yield
    finally:
        _mask_signals("SIG_UNBLOCK")


def _quit(*signal_arguments: object) -> None:
    """End at once: with no traceback, and without flushing a copy of the parent's buffers."""
    discard_temporaries()
    os._exit(1)


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    _quit()


def _serve(function: Callable[[Any], Any], pipe: Any, parent: int) -> None:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
        signal.signal(signal.SIGTERM, _quit)
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
        _mask_signals("SIG_UNBLOCK")
        while True:
            pipe.send(function(pipe.recv()))
    finally:
        _quit()


class _Worker:
    def __init__(self, context: Any, function: Callable[[Any], Any]) -> None:
        self.pipe, theirs = connection.Pipe()
        self.items: deque[int] = deque()
        self.process = context.Process(target=_serve, args=(function, theirs, os.getpid()), daemon=True)
        with theirs:
            self.process.start()

    def give(self, index: int, item: Any) -> None:
        self.items.append(index)
        with suppress(OSError):  # if it has died, waiting for its answer shows that
            self.pipe.send(item)

    def end(self) -> None:
        self.process.join(_STOP_SECONDS)
        if self.process.is_alive():
            os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self.process.join()
        self.pipe.close()


def _context(fork: bool) -> Any:
    if fork:
        import multiprocessing

        return multiprocessing.get_context("fork")
    # Unlike spawn's, loky's workers do not import the caller's script again.
    from loky.backend import get_context

    return get_context("loky")


def ordered_map(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int, fork: bool
) -> Generator[Any, None, None]:
    """Each item's outcome in order; a WorkerError for one whose worker died. `fork` is safe only without threads."""
    context, crew = _context(fork), list[_Worker]()
    waiting, finished = deque(range(len(items))), dict[int, Any]()
    try:
        for wanted in range(len(items)):
            while wanted not in finished:
                while waiting and len(crew) < workers:
                    with _signals_deferred():
                        crew.append(_Worker(context, function))
                # Near the end nothing is queued, or one worker would sit on work while another idles.
                for depth in range(1, 1 + (_QUEUED if len(waiting) > workers else 1)):
                    for worker in crew:
                        if len(worker.items) < depth and waiting and waiting[0] < wanted + _AHEAD * workers:
                            worker.give(index := waiting.popleft(), items[index])
                ready = connection.wait([worker.pipe for worker in crew if worker.items])
                for worker in [each for each in crew if each.pipe in ready]:
                    index = worker.items.popleft()
                    try:
                        finished[index] = worker.pipe.recv()
                    except (EOFError, OSError):
                        worker.end()
                        crew.remove(worker)
                        waiting.extendleft(reversed(worker.items))
                        finished[index] = WorkerError(
                            "its worker process was killed or crashed; if memory ran out, use a lower -j"
                        )
            yield finished.pop(wanted)
    finally:
        with _signals_deferred():
            for worker in crew:
                worker.process.terminate()
            for worker in crew:
                worker.end()
