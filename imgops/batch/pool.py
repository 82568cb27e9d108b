"""Maps a function over items on worker processes, and yields the outcomes in order.

The standard executors fail every pending item when one worker dies, and cannot stop a worker in the middle of a job.
This pool knows which item each worker has, so a death fails only that item. Each worker has two pipes to the parent:
one for items and outcomes, and one on which a thread waits for the order to stop.
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from math import inf
from multiprocessing import connection
from typing import Any

from imgops.errors import WorkerError
from imgops.io.publish import discard_temporaries
from imgops.resources import reuse_freed_memory

_LOOKAHEAD_PER_WORKER = 64  # times the number of workers: how far past the oldest unfinished item the pool may run
_QUEUED_SECONDS = 0.06  # quick items are queued for a worker up to this much work
_MOST_QUEUED = 32
_SHORTEST_SECONDS = 1e-5  # that an item is taken to need, even if the clock is too coarse to show it
_STOP_SECONDS = 2  # how long a worker has to stop before it is killed
# A terminal sends these to every process. Workers ignore them, and the parent decides what they do.
_TERMINAL_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGHUP") if hasattr(signal, name)]


def ordered_map(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    workers: int,
    fork: bool,
    meanwhile: Callable[[], object] | None = None,
) -> Generator[Any, None, None]:
    """Yield `function(item)` for each item in order, or a WorkerError for an item whose worker died.

    `fork` is safe only without threads. `meanwhile` is called in this process, once the workers have their first items.
    """
    pool = _ProcessPool(function, items, workers, fork)
    try:
        if meanwhile:
            pool.dispatch(oldest=0)
            meanwhile()
        yield from map(pool.wait_for_outcome, range(len(items)))
    finally:
        pool.close()


class _ProcessPool:
    """Hands the items to workers, which it starts as they are needed, and keeps each outcome until it is asked for."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], size: int, fork: bool) -> None:
        self._function = function
        self._messages = items  # what is sent to a worker for each item
        if fork:  # forked workers have the items already, so an index is enough
            self._function = lambda index: function(items[index])
            self._messages = range(len(items))
        self._size = size
        self._fork = fork
        self._workers: list[_Worker] = []
        self._unsent = deque(range(len(items)))  # the indices of the items that no worker has
        self._outcomes: dict[int, Any] = {}  # by index
        self._seconds_per_item = inf  # a moving average of the time that the workers report

    def wait_for_outcome(self, index: int) -> Any:
        """Keep the workers busy until this item is finished, and return its outcome."""
        while index not in self._outcomes:
            self.dispatch(oldest=index)
            self._let_outcomes_gather()
            self._collect_outcomes()
            self.dispatch(oldest=index)  # before the caller spends time on the outcomes
        return self._outcomes.pop(index)

    def dispatch(self, oldest: int) -> None:
        """Start any missing workers, and send items to those that have room. `oldest` is the first unfinished index."""
        unsent = self._unsent
        while unsent and len(self._workers) < self._size:
            self._workers.append(_Worker(self._function, self._fork))

        index_limit = oldest + _LOOKAHEAD_PER_WORKER * self._size
        for queued in range(self._queue_length()):
            for worker in self._workers:
                if len(worker.pending) <= queued and unsent and unsent[0] < index_limit:
                    index = unsent.popleft()
                    worker.send(index, self._messages[index])

    def _queue_length(self) -> int:
        """Return how many items a worker should hold, so that it need not wait for the parent.

        Only forked workers hold several, because they are sent indices: a whole item could fill the pipe and block both
        ends. The queues shrink near the end, where one worker would hold work that another could do.
        """
        unsent_for_each = len(self._unsent) / self._size
        if not self._fork or unsent_for_each <= 1:
            return 1
        return max(2, int(min(_QUEUED_SECONDS / self._seconds_per_item, unsent_for_each / 2, _MOST_QUEUED)))

    def _let_outcomes_gather(self) -> None:
        """Sleep while the workers do half of the items that they hold, because each waking takes a core from them."""
        shortest_queue = min(len(worker.pending) for worker in self._workers)
        if shortest_queue > 2:
            time.sleep(min(self._seconds_per_item * shortest_queue, _QUEUED_SECONDS) / 2)

    def _collect_outcomes(self) -> None:
        """Wait until a worker answers or dies, and store every outcome that is ready."""
        timeout = None
        while busy := {worker.pipe: worker for worker in self._workers if worker.pending}:
            ready_pipes = set(connection.wait(busy, timeout))
            if not ready_pipes:
                return
            for pipe, worker in busy.items():
                if pipe in ready_pipes:
                    self._receive_outcome(worker)
            timeout = 0

    def _receive_outcome(self, worker: "_Worker") -> None:
        """Store the outcome of a worker's oldest item, which is an error if the worker has died."""
        index = worker.pending.popleft()
        try:
            self._outcomes[index], seconds = worker.pipe.recv()
        except (EOFError, OSError):
            worker.join()
            self._workers.remove(worker)
            self._unsent.extendleft(reversed(worker.pending))  # the items that it had not started
            self._outcomes[index] = WorkerError(
                "its worker process was killed or crashed; if memory ran out, run again with a lower -j"
            )
        else:
            earlier = seconds if self._seconds_per_item == inf else self._seconds_per_item
            self._seconds_per_item = max(0.75 * earlier + 0.25 * seconds, _SHORTEST_SECONDS)

    def close(self) -> None:
        """Stop all the workers, even in the middle of an item, and wait until they are gone."""
        for worker in self._workers:
            worker.request_stop()
        for worker in self._workers:
            worker.join()


class _Worker:
    """The parent's handle on one worker process, which is started when the handle is made."""

    def __init__(self, function: Callable[[Any], Any], fork: bool) -> None:
        self.pending: deque[int] = deque()  # the indices of the items that the worker has not answered yet
        self.pipe, child_pipe = connection.Pipe()
        child_stop_pipe, self._stop_pipe = connection.Pipe(duplex=False)
        inherited_pipes = [self.pipe, self._stop_pipe] if fork else []  # the parent's ends, which the child closes
        arguments = (function, child_pipe, child_stop_pipe, inherited_pipes)
        with child_pipe, child_stop_pipe:
            self._process = _fork_worker(arguments) if fork else _spawn_worker(arguments)

    def send(self, index: int, message: Any) -> None:
        """Give the worker the item with this index."""
        self.pending.append(index)
        with suppress(OSError):  # if it has died, waiting for its answer shows that
            self.pipe.send(message)

    def request_stop(self) -> None:
        """Ask the worker to exit now."""
        with suppress(OSError):
            self._stop_pipe.send_bytes(b"stop")

    def join(self) -> None:
        """Wait for the worker to exit, kill it if that takes too long, and close its pipes."""
        self._process.join(_STOP_SECONDS)
        if self._process.is_alive():
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.join()
        self.pipe.close()
        self._stop_pipe.close()


def _fork_worker(arguments: tuple[Any, ...]) -> Any:
    """Fork a process that runs `_serve(*arguments)`, and return it."""
    import multiprocessing

    process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments, daemon=True)
    _set_signals_blocked(True)
    try:
        process.start()
    finally:
        _set_signals_blocked(False)
    return process


def _spawn_worker(arguments: tuple[Any, ...]) -> Any:
    """Start a new interpreter that runs `_serve(*arguments)`, and return its process."""
    from concurrent.futures import ThreadPoolExecutor

    from loky.backend import get_context

    # loky's workers do not import the caller's script again, as the workers of multiprocessing's "spawn" do.
    process = get_context("loky").Process(target=_serve, args=arguments, daemon=True)
    # The process is started on another thread, because neither imgops nor loky may change the caller's signal mask.
    with ThreadPoolExecutor(1, initializer=_set_signals_blocked, initargs=(True,)) as starter:
        starter.submit(process.start).result()
    return process


def _set_signals_blocked(blocked: bool) -> None:
    """Block or unblock the signals that stop a process, for this thread alone.

    A new worker inherits the block, so no signal reaches it before it has installed its handlers.
    """
    if sys.platform != "win32":
        action = signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK
        signal.pthread_sigmask(action, {*_TERMINAL_SIGNALS, signal.SIGTERM})


def _serve(function: Callable[[Any], Any], pipe: Any, stop_pipe: Any, inherited_pipes: Sequence[Any]) -> None:
    """Run as a worker process: answer each message on the pipe with `function(message)` and the time it took."""
    try:
        for parents_end in inherited_pipes:
            parents_end.close()

        for number in _TERMINAL_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _exit_now)
        threading.Thread(target=_exit_on_request, args=(stop_pipe,), daemon=True).start()
        _set_signals_blocked(False)

        sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115 - errors are reported in the outcomes
        reuse_freed_memory()
        os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # the other cores have workers of their own
        while True:
            message = pipe.recv()
            start = time.perf_counter()
            outcome = function(message)
            pipe.send((outcome, time.perf_counter() - start))
    finally:
        _exit_now()


def _exit_on_request(stop_pipe: Any) -> None:
    """Wait until the parent asks this worker to stop, or is gone, and then exit.

    The request comes through a pipe because on Windows a signal leaves no time to clean up.
    """
    with suppress(EOFError, OSError):
        stop_pipe.recv_bytes()
    _exit_now()


def _exit_now(*signal_arguments: object) -> None:
    """Remove unfinished outputs and exit, with no traceback and without flushing a copy of the parent's buffers."""
    discard_temporaries()
    os._exit(1)
