"""Takes a step with each of many jobs: here, on worker processes or on a cluster. Outcomes keep the jobs' order."""

import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from imgops.batch.jobs import Batch, Job, JobStep, NeedsMoreMemory, T, attempt
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import UsageError, WorkerError
from imgops.io.publish import STANDARD_STREAM, nearest_folder
from imgops.resources import has_memory_ulimit, usable_cores

if TYPE_CHECKING:
    from imgops.batch.cluster import Cluster

Progress = Callable[[str, float, int], None]  # the phase, how many files are done, and how many there are

_MOST_ON_WINDOWS = 60  # it cannot wait for more pipes at once
_QUICK_CHUNK = 256  # a quick step takes less time than sending its job
_FEW_QUICK = 1000  # and so many take less than starting workers


class _Deferred:
    """The outcome of a job that is yet to be run, apart from the others."""


def _attempt_or_defer(step: JobStep[T], batch: Batch, job: Job) -> T | Result | _Deferred:
    try:
        return attempt(step, batch, job)
    except NeedsMoreMemory:
        return _Deferred()


def _attempt_each(step: JobStep[T], batch: Batch, jobs: Sequence[Job]) -> list[T | Result]:
    return [attempt(step, batch, job) for job in jobs]


class Workers:
    def __init__(self, options: Options, fork: bool, progress: Progress | None) -> None:
        """`fork` is for a process that is imgops' own, and has started no thread."""
        self._options, self._fork, self._progress = options, fork, progress
        self._cores = options.jobs or usable_cores()
        self._cluster: Cluster | None = None
        # Native libraries end the process when an allocation fails, OpenBLAS with the exit code of "different".
        self._isolates = fork and has_memory_ulimit()

    @property
    def on_cluster(self) -> bool:
        return self._cluster is not None

    def connect(self, jobs: Sequence[Job]) -> None:
        """Connect to the cluster, if one is to be used. Its workers must see the first job's files and the last's."""
        if self._options.scheduler is None or self._options.dry_run:
            return
        from imgops.batch.cluster import Cluster

        files = [file for job in (jobs[0], jobs[-1]) for file in job.files]
        if any(file.name == STANDARD_STREAM for file in files):
            raise UsageError("a cluster cannot read standard input; save it to the shared file system")
        paths = [file.path for file in files if os.path.exists(file.path)]
        if self._options.output:
            paths.append(nearest_folder(os.path.join(os.path.realpath(self._options.output), "")))
        self._cluster = Cluster(self._options.scheduler, paths)

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    def _processes(self, tasks: int) -> int:
        """How many to start; none if the work stays in this one."""
        if self._options.device:  # each would need the device's memory and start-up for itself
            return 0
        processes = min(self._cores, tasks, _MOST_ON_WINDOWS if sys.platform == "win32" else tasks)
        if processes < 2 and not self._isolates:
            return 0
        import multiprocessing

        return 0 if multiprocessing.current_process().daemon else processes  # a daemon may have no children

    def _in_pool(
        self,
        function: Callable[[Any], Any],
        tasks: Sequence[Any],
        size: int,
        meanwhile: Callable[[], Any] | None = None,
    ) -> Generator[Any, None, None]:
        from imgops.batch.pool import ordered_map

        return ordered_map(function, tasks, size, self._fork, meanwhile)

    def _here(self, step: JobStep[T], batch: Batch, jobs: Sequence[Job], phase: str) -> Generator[Any, None, None]:
        for done, job in enumerate(jobs):
            within = self._progress and partial(self._tell, phase, len(jobs), done)
            yield attempt(step, batch._replace(threads=self._cores, progress=within), job)

    def _tell(self, phase: str, total: int, done: int, share_of_next: float = 0) -> None:
        if self._progress:
            self._progress(phase, done + share_of_next, total)

    def _again(self, step: JobStep[T], batch: Batch, job: Job) -> Any:
        """Redo one job, with all the cores and memory for itself."""
        function = partial(attempt, step, batch._replace(threads=self._cores))
        [outcome] = self._cluster.ordered_map(function, [job]) if self._cluster else self._in_pool(function, [job], 1)
        return outcome

    def map(
        self,
        step: JobStep[T],
        batch: Batch,
        jobs: Sequence[Job],
        phase: str = "",
        *,
        warm_up: JobStep[Any] | None = None,
        essential: bool = False,
    ) -> Generator[T | Result, None, None]:
        """Each job's outcome; a Result where it failed.

        `warm_up` is tried on the first job before workers are forked, so that they share what it imports and opens.
        A job whose worker dies is an error; but an `essential` one is redone, and stops the batch if that fails too.
        """
        if self._cluster:
            outcomes = self._cluster.ordered_map(partial(attempt, step, batch), jobs)
        elif processes := self._processes(len(jobs)):
            if warm_up and self._fork and not self._isolates:
                attempt(warm_up, batch, jobs[0])
            shared = batch._replace(threads=self._cores // processes, workers=processes)
            outcomes = self._in_pool(partial(_attempt_or_defer, step, shared), jobs, processes)
        else:
            outcomes = self._here(step, batch, jobs, phase)
        with closing(outcomes):
            for done, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True), start=1):
                if isinstance(outcome, _Deferred) or (essential and isinstance(outcome, WorkerError)):
                    outcome = self._again(step, batch, job)
                if isinstance(outcome, WorkerError):
                    if essential:
                        raise WorkerError(f"{job.names[0]}: {outcome}; nothing was written, as all depend on it")
                    outcome = job.result("error", f"{job.names[0]}: {outcome}")
                self._tell(phase, len(jobs), done)
                yield outcome

    def map_quick(self, step: JobStep[T], batch: Batch, jobs: Sequence[Job]) -> Generator[T | Result, None, None]:
        """Like `map`, for a step of planning, which reads no more than headers."""
        yield from _attempt_each(step, batch, jobs[:1])  # here, so that forked workers share its imports
        chunks = [jobs[start : start + _QUICK_CHUNK] for start in range(1, len(jobs), _QUICK_CHUNK)]
        function = partial(_attempt_each, step, batch)
        if len(jobs) > _FEW_QUICK and self._cluster:
            outcomes = self._cluster.ordered_map(function, chunks)
        elif len(jobs) > _FEW_QUICK and (processes := self._processes(len(chunks))):
            outcomes = self._in_pool(function, chunks, processes)
        else:
            outcomes = (function(chunk) for chunk in chunks)
        with closing(outcomes):
            for number, (chunk, outcome) in enumerate(zip(chunks, outcomes, strict=True)):
                if isinstance(outcome, WorkerError):
                    raise WorkerError(f"while the headers from {chunk[0].names[0]} on were read, {outcome}")
                self._tell("planning", len(jobs), 1 + number * _QUICK_CHUNK + len(chunk))
                yield from outcome

    def map_beside(
        self, step: JobStep[T], batch: Batch, jobs: Sequence[Job], meanwhile: Callable[[], Any]
    ) -> list[T | Result | None]:
        """A step that may be left out, on the cores that `meanwhile` leaves idle. It gives None where it was."""
        outcomes: list[T | Result | None] = [None] * len(jobs)
        spare = self._processes(len(jobs)) - 1
        if spare > 0 and self._fork and not self._isolates and not self._cluster:
            chunks = [jobs[first::spare] for first in range(spare)]
            for first, chunk in enumerate(self._in_pool(partial(_attempt_each, step, batch), chunks, spare, meanwhile)):
                if not isinstance(chunk, WorkerError):
                    outcomes[first::spare] = chunk
        return outcomes
