"""Maps a function over items on a Dask cluster, and yields the outcomes in order, as `pool.py` does on one machine.

The workers must share the file system: only paths and results are sent, never samples. Items are submitted in chunks,
and only a limited number of chunks is at the scheduler at a time.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

from imgops.errors import UsageError, WorkerError
from imgops.version import VERSION

_CONNECT_SECONDS = 5
_TIMEOUT_SECONDS = 30  # how long to wait for a scheduler that is silent, or has lost all its workers
_CHUNKS_PER_THREAD = 3  # at most this many chunks are at the scheduler for each worker thread
_FEWEST_ROUNDS = 4  # a round is all the chunks that may be at the scheduler at once; chunks shrink to give this many
_LARGEST_CHUNK = 16  # items
_CHUNKS_BETWEEN_RECOUNTS = 64  # how often the worker threads are counted again, as workers may come and go
_RUN_AGAIN = "run this again when the cluster is back"


class Cluster:
    """A connection to a Dask scheduler."""

    def __init__(self, address: str, paths: Sequence[str]) -> None:
        """Connect, and raise a WorkerError unless every worker has this version of imgops and sees these paths."""
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs the package dask; add it with: pip install 'imgops[dask]'") from None
        self._address = address
        self._client: Any = None
        try:
            self._connect(distributed)
            self._check_workers(paths)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Disconnect from the scheduler."""
        if self._client is not None:
            with suppress(OSError):  # a scheduler that is frozen does not answer
                self._client.close(timeout=_CONNECT_SECONDS)

    def ordered_map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Generator[Any, None, None]:
        """Yield `function(item)` for each item in order, or a WorkerError for an item that fails on the cluster.

        Dask itself redoes the tasks of a worker that dies. Raise a WorkerError if the whole cluster is lost.
        """
        # The function is stored on the cluster as a task's result. So it is sent to each worker only once, and its
        # batch's cache lasts there from one chunk to the next.
        remote_function = self._client.submit(_unwrap, [function], pure=False)
        submitted: deque[tuple[Any, Sequence[Any]]] = deque()  # (future, chunk), in order

        def submit(chunk: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
            return self._client.submit(_run_chunk, remote_function, _OpaqueItems(chunk), VERSION, pure=False), chunk

        try:
            most_submitted = self._most_chunks_submitted()
            chunk_size = max(1, min(_LARGEST_CHUNK, len(items) // (_FEWEST_ROUNDS * most_submitted)))
            starts = deque(range(0, len(items), chunk_size))
            while starts or submitted:
                while starts and len(submitted) < most_submitted:
                    start = starts.popleft()
                    submitted.append(submit(items[start : start + chunk_size]))

                future, chunk = submitted.popleft()
                outcomes = self._wait_for_chunk(future)
                if not isinstance(outcomes, Exception):
                    yield from outcomes
                elif len(chunk) == 1:
                    yield outcomes
                else:  # retry the items one by one, so that only the one that kills workers fails
                    submitted.extendleft(submit([item]) for item in reversed(chunk))

                if len(starts) % _CHUNKS_BETWEEN_RECOUNTS == 0:
                    most_submitted = self._most_chunks_submitted()
        except OSError as error:
            raise self._connection_error(error) from None

    def _wait_for_chunk(self, future: Any) -> list[Any] | Exception:
        """Return a chunk's outcomes, or a WorkerError if its task failed. Raise if the whole cluster is gone."""
        workers_last_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                pass
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:
                if future.status == "error":
                    return WorkerError(f"it failed on the cluster ({type(error).__name__}: {error})")

            if self._client.status != "running" or future.status == "cancelled":
                raise ConnectionError  # `ordered_map` reports it like any other lost connection
            if self._count_threads():
                workers_last_seen = time.monotonic()
            elif time.monotonic() - workers_last_seen > _TIMEOUT_SECONDS:
                raise WorkerError(f"--scheduler {self._address}: all its workers are gone; {_RUN_AGAIN}")

    def _connect(self, distributed: Any) -> None:
        """Create the Dask client. Raise a WorkerError if no scheduler answers."""
        try:
            self._client = distributed.Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise WorkerError(
                f"--scheduler {self._address}: no scheduler answers ({error}); check the address"
            ) from None

    def _wait_for_workers(self) -> None:
        """Wait a few seconds for the first worker to join, and raise a WorkerError if none does."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while not self._count_threads():
            if time.monotonic() > deadline:
                raise WorkerError(
                    f"--scheduler {self._address}: it has no workers; start some with: dask worker {self._address}"
                )
            time.sleep(0.1)

    def _check_workers(self, paths: Sequence[str]) -> None:
        """Raise a WorkerError unless there are workers, and each has this version of imgops and sees the paths."""
        try:
            self._wait_for_workers()
            answers = self._client.run(_make_inspector(), paths, on_error="return", callback_timeout=_TIMEOUT_SECONDS)
        except OSError as error:
            raise self._connection_error(error) from None

        for worker, answer in answers.items():
            if isinstance(answer, OSError):
                continue  # it has just died, and will get no jobs
            version, missing_paths = (None, []) if isinstance(answer, Exception) else answer
            if version != VERSION:
                installed = f"imgops {version}" if version else "no imgops that it can run"
                raise WorkerError(
                    f"the worker {worker} has {installed}, and this is version {VERSION}; install the same on all"
                )
            if missing_paths:
                raise WorkerError(
                    f"the worker {worker} cannot see {missing_paths[0]}; mount the files at the same path on all"
                )

    def _count_threads(self) -> int:
        """Return how many worker threads the cluster has now."""
        return sum(self._client.nthreads(callback_timeout=_TIMEOUT_SECONDS).values())

    def _most_chunks_submitted(self) -> int:
        """Return how many chunks may be at the scheduler at once."""
        return _CHUNKS_PER_THREAD * max(1, self._count_threads())

    def _connection_error(self, error: OSError) -> WorkerError:
        """Return the error to raise when the scheduler has timed out or the connection is lost."""
        timed_out = isinstance(error, TimeoutError)
        cause = f"there was no answer for {_TIMEOUT_SECONDS} seconds" if timed_out else "the connection was lost"
        return WorkerError(f"--scheduler {self._address}: {cause}; {_RUN_AGAIN}")


class _OpaqueItems(deque[Any]):
    """A chunk in a type that Dask passes on unchanged. Dask would search a list or tuple for tasks, and rebuild it."""


def _make_inspector() -> Callable[[Sequence[str]], tuple[str | None, list[str]]]:
    """Return the function to run on each worker: it gives the imgops version there, or None, and the missing paths.

    A nested function is pickled as its code, so it runs on a worker that has another imgops or none.
    """

    def inspect(paths: Sequence[str]) -> tuple[str | None, list[str]]:
        import os

        try:
            from imgops.version import VERSION as version
        except ImportError:
            return None, []
        return version, [path for path in paths if not os.path.exists(path)]

    return inspect


def _run_chunk(function: Callable[[Any], Any], items: Sequence[Any], version: str) -> list[Any]:
    """Return `function(item)` for each item. This runs on a worker, which must have the client's `version`."""
    if version != VERSION:  # a worker that joined after the check
        raise WorkerError(f"a worker has imgops {VERSION}, not {version}")
    return [function(item) for item in items]


def _unwrap(wrapped: list[Any]) -> Any:
    """Return the only element of a list. As a task, this stores that element on the cluster."""
    return wrapped[0]
