"""The same ordered map on a Dask cluster that shares the file system. Paths and results travel, never pixels."""

import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

from imgops.errors import UsageError, WorkerError
from imgops.version import VERSION

_CONNECT_SECONDS = 5
_PATIENCE_SECONDS = 30  # with a scheduler that is silent, or has no workers
_CHUNKS_A_THREAD = 3  # the window: at most this many tasks are at the scheduler for each worker thread
_LARGEST_CHUNK = 16


def _inspector() -> Callable[[Sequence[str]], tuple[str | None, list[str]]]:
    # A nested function travels as its code, so it runs on a worker that has another imgops or none.
    def inspect(paths: Sequence[str]) -> tuple[str | None, list[str]]:
        import os

        try:
            from imgops.version import VERSION as version
        except ImportError:
            return None, []
        return version, [path for path in paths if not os.path.exists(path)]

    return inspect


def _run_chunk(function: Callable[[Any], Any], items: Sequence[Any], version: str) -> list[Any]:
    if version != VERSION:  # a worker that joined after the check
        raise WorkerError(f"a worker has imgops {VERSION}, not {version}")
    return [function(item) for item in items]


def _kept(wrapped: list[Any]) -> Any:
    return wrapped[0]


class Cluster:
    def __init__(self, address: str, paths: Sequence[str]) -> None:
        """Connect, and make sure that every worker has this imgops and sees these paths."""
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs the extra 'dask'; install imgops[dask]") from None
        self._address = address
        self._client: Any = None
        try:
            self._connect(distributed, paths)
        except BaseException:
            self.close()
            raise

    def _connect(self, distributed: Any, paths: Sequence[str]) -> None:
        try:
            self._client = distributed.Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise WorkerError(
                f"--scheduler {self._address}: no scheduler answers ({error}); check the address"
            ) from None
        try:
            deadline = time.monotonic() + _CONNECT_SECONDS
            while not self._threads():
                if time.monotonic() > deadline:
                    raise WorkerError(f"--scheduler {self._address}: it has no workers; start some with dask worker")
                time.sleep(0.1)
            answers = self._client.run(_inspector(), paths, on_error="return", callback_timeout=_PATIENCE_SECONDS)
        except OSError as error:
            raise self._lost(error) from None
        for worker, answer in answers.items():
            if isinstance(answer, OSError):
                continue  # it has just died, and will get no jobs
            version, unseen = (None, []) if isinstance(answer, Exception) else answer
            if version != VERSION:
                has = f"imgops {version}" if version else "no imgops that it can run"
                raise WorkerError(
                    f"the worker {worker} has {has}, and this is version {VERSION}; install the same on all"
                )
            if unseen:
                raise WorkerError(
                    f"the worker {worker} cannot see {unseen[0]}; mount the files at the same path on all"
                )

    def _lost(self, error: OSError) -> WorkerError:
        silent = isinstance(error, TimeoutError)
        cause = f"there was no answer for {_PATIENCE_SECONDS} seconds" if silent else "the connection was lost"
        return WorkerError(f"--scheduler {self._address}: {cause}; resume with --skip-existing")

    def close(self) -> None:
        if self._client is not None:
            with suppress(OSError):  # a scheduler that is frozen does not say goodbye
                self._client.close(timeout=_CONNECT_SECONDS)

    def _threads(self) -> int:
        return sum(self._client.nthreads(callback_timeout=_PATIENCE_SECONDS).values())

    def _outcomes(self, future: Any) -> list[Any] | Exception:
        """A chunk's outcomes, or why it failed. Raises if the cluster as a whole is gone."""
        alive = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                pass
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt | SystemExit):
                    raise
                if future.status == "error":
                    return WorkerError(f"it failed on the cluster ({type(error).__name__}: {error})")
            if self._client.status != "running" or future.status == "cancelled":
                raise ConnectionError  # worded by ordered_map, like any other lost connection
            if self._threads():
                alive = time.monotonic()
            elif time.monotonic() - alive > _PATIENCE_SECONDS:
                raise WorkerError(f"--scheduler {self._address}: all its workers are gone; resume with --skip-existing")

    def ordered_map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Generator[Any, None, None]:
        """Each item's outcome in order. Dask redoes the tasks of a worker that dies."""
        # As a task's result the function reaches each worker once, and keeps there what its jobs share.
        shared = self._client.submit(_kept, [function], pure=False)
        window: deque[tuple[Any, Sequence[Any]]] = deque()

        def submit(chunk: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
            return self._client.submit(_run_chunk, shared, _Opaque(chunk), VERSION, pure=False), chunk

        try:
            threads = max(1, self._threads())
            size = max(1, min(_LARGEST_CHUNK, len(items) // (4 * _CHUNKS_A_THREAD * threads)))
            starts = deque(range(0, len(items), size))
            while starts or window:
                while starts and len(window) < _CHUNKS_A_THREAD * threads:
                    start = starts.popleft()
                    window.append(submit(items[start : start + size]))
                future, chunk = window.popleft()
                outcomes = self._outcomes(future)
                if not isinstance(outcomes, Exception):
                    yield from outcomes
                elif len(chunk) == 1:
                    yield outcomes
                else:  # find the file that kills workers, and spare the rest
                    window.extendleft(submit([item]) for item in reversed(chunk))
                if len(starts) % 64 == 0:
                    threads = max(1, self._threads())
        except OSError as error:
            raise self._lost(error) from None


class _Opaque(deque[Any]):
    """Dask searches lists and tuples for tasks, and rebuilds them; it leaves other containers alone."""
