"""Runs a step on each of many jobs: in this process, on worker processes (`pool.py`) or on a cluster (`cluster.py`).

A step is a function `step(batch, job)`. Its outcome is what it returns, or a Result that holds the error if it raises.
The outcomes always come in the jobs' order.
"""

import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from imgops.batch.jobs import Batch, Job, JobStep, NeedsMoreMemory, T, attempt_step
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import UsageError, WorkerError
from imgops.io.publish import STANDARD_STREAM, nearest_existing_folder
from imgops.resources import has_memory_ulimit, usable_cores

if TYPE_CHECKING:
    from imgops.batch.cluster import Cluster

# A function that is called with the name of the phase, how many files are done, and how many there are.
ProgressCallback = Callable[[str, float, int], None]

_MOST_PROCESSES_ON_WINDOWS = 60  # Windows cannot wait for more pipes at once
_PLANNING_CHUNK_SIZE = 256  # jobs per message, as planning one job takes less time than sending it to a worker
_MOST_PLANNED_SERIALLY = 1000  # planning so many jobs takes less time than starting workers


class _Deferred:
    """The outcome of a job that needs too much memory for one of many workers, and is yet to be run separately."""


def _attempt_or_defer(step: JobStep[T], batch: Batch, job: Job) -> T | Result | _Deferred:
    """Return the step's outcome, or _Deferred if the job needs more than a worker's share of the memory."""
    try:
        return attempt_step(step, batch, job)
    except NeedsMoreMemory:
        return _Deferred()


def _attempt_each(step: JobStep[T], batch: Batch, jobs: Sequence[Job]) -> list[T | Result]:
    """Run the step on the jobs one after another, and return their outcomes."""
    return [attempt_step(step, batch, job) for job in jobs]


class Workers:
    """Decides where a command's jobs run, runs them there and reports the progress."""

    def __init__(self, options: Options, fork: bool, progress: ProgressCallback | None) -> None:
        """`fork` lets workers be forked, which is safe only in imgops' own process, before any thread starts."""
        self._options = options
        self._fork = fork
        self._progress = progress
        self._cores = options.jobs or usable_cores()
        self._cluster: Cluster | None = None
        # Native libraries end the process when an allocation fails, and OpenBLAS then exits with 1, which for imgops
        # means "different". So under a memory ulimit even a single job runs in a worker, whose death can be reported.
        self._must_isolate = fork and has_memory_ulimit()

    @property
    def on_cluster(self) -> bool:
        """Whether the jobs run on a Dask cluster."""
        return self._cluster is not None

    def connect(self, jobs: Sequence[Job]) -> None:
        """Connect to the cluster of --scheduler, if any, and check that its workers share this file system.

        The check looks for the output folder, and for the input files of the first and the last job.
        """
        if self._options.scheduler is None or self._options.dry_run:
            return
        from imgops.batch.cluster import Cluster

        files = [*jobs[0].files, *jobs[-1].files]
        if any(file.name == STANDARD_STREAM for file in files):
            raise UsageError("a cluster cannot read standard input; save it to the shared file system")
        paths = [file.path for file in files if os.path.exists(file.path)]
        if self._options.output:
            paths.append(nearest_existing_folder(os.path.join(os.path.realpath(self._options.output), "")))
        self._cluster = Cluster(self._options.scheduler, paths)

    def close(self) -> None:
        """Disconnect from the cluster, if there is one."""
        if self._cluster:
            self._cluster.close()

    def map(
        self,
        step: JobStep[T],
        batch: Batch,
        jobs: Sequence[Job],
        phase: str = "",
        *,
        warm_up: JobStep[Any] | None = None,
        needs_every_job: bool = False,
    ) -> Generator[T | Result, None, None]:
        """Run the step on every job, and yield the outcomes in order. `phase` labels the progress bar.

        `warm_up` is a cheap step that is run on the first job before workers are forked, so that they inherit what it
        imports and opens. A job whose worker dies gets an error as its outcome. With `needs_every_job`, such a job is
        run again instead, and a second death raises a WorkerError.
        """
        if self._cluster:
            outcomes = _map_on_cluster(self._cluster, step, batch, jobs)
        elif processes := self._count_processes(len(jobs)):
            if warm_up and self._fork and not self._must_isolate:
                attempt_step(warm_up, batch, jobs[0])
            worker_batch = batch._replace(threads=self._cores // processes, workers=processes)
            outcomes = self._map_in_pool(partial(_attempt_or_defer, step, worker_batch), jobs, processes)
        else:
            outcomes = self._map_in_this_process(step, batch, jobs, phase)

        with closing(outcomes):
            for done, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True), start=1):
                if isinstance(outcome, _Deferred) or (needs_every_job and isinstance(outcome, WorkerError)):
                    outcome = self._run_separately(step, batch, job)
                if isinstance(outcome, WorkerError):
                    if needs_every_job:
                        raise WorkerError(
                            f"{job.names[0]}: {outcome}; nothing was written, as every result depends on it"
                        )
                    outcome = job.make_result("error", f"{job.names[0]}: {outcome}{_note_on_resuming(batch)}")
                self._report_progress(phase, len(jobs), done)
                yield outcome

    def map_planning(self, step: JobStep[T], batch: Batch, jobs: Sequence[Job]) -> Generator[T | Result, None, None]:
        """Run a quick step, which reads no more than headers, on every job, and yield the outcomes in order.

        Workers are used only for very many jobs, and get them in chunks. Raise a WorkerError if a worker dies.
        """
        yield from _attempt_each(step, batch, jobs[:1])  # in this process, so that forked workers share its imports

        starts = range(1, len(jobs), _PLANNING_CHUNK_SIZE)
        chunks = [jobs[start : start + _PLANNING_CHUNK_SIZE] for start in starts]
        run_chunk = partial(_attempt_each, step, batch)
        is_worth_workers = len(jobs) > _MOST_PLANNED_SERIALLY
        if is_worth_workers and self._cluster:
            chunk_outcomes = self._cluster.ordered_map(run_chunk, chunks)
        elif is_worth_workers and (processes := self._count_processes(len(chunks))):
            chunk_outcomes = self._map_in_pool(run_chunk, chunks, processes)
        else:
            chunk_outcomes = (run_chunk(chunk) for chunk in chunks)

        with closing(chunk_outcomes):
            for start, chunk, outcomes in zip(starts, chunks, chunk_outcomes, strict=True):
                if isinstance(outcomes, WorkerError):
                    raise WorkerError(f"while the headers from {chunk[0].names[0]} on were read, {outcomes}")
                self._report_progress("planning", len(jobs), start + len(chunk))
                yield from outcomes

    def map_on_spare_cores(
        self, step: JobStep[T], batch: Batch, jobs: Sequence[Job], meanwhile: Callable[[], Any]
    ) -> list[T | Result | None]:
        """Run the step on the cores that would be idle while this process runs `meanwhile()`, and return the outcomes.

        This only saves time: `compare` looks for identical files while it imports its decoders. The caller must be able
        to do without it. If no worker can be forked onto a spare core, nothing runs, not even `meanwhile`. The outcome
        is None for each job that was not run, or whose worker died.
        """
        outcomes: list[T | Result | None] = [None] * len(jobs)
        spare_cores = self._count_processes(len(jobs)) - 1  # one core is for `meanwhile`
        if spare_cores > 0 and self._fork and not self._must_isolate and not self._cluster:
            chunks = [jobs[first::spare_cores] for first in range(spare_cores)]
            run_chunk = partial(_attempt_each, step, batch)
            for first, chunk_outcomes in enumerate(self._map_in_pool(run_chunk, chunks, spare_cores, meanwhile)):
                if not isinstance(chunk_outcomes, WorkerError):
                    outcomes[first::spare_cores] = chunk_outcomes
        return outcomes

    def _count_processes(self, tasks: int) -> int:
        """Return how many worker processes to start for so many tasks, or 0 if the work stays in this process."""
        if self._options.device:  # each process would need the device's memory and start-up for itself
            return 0
        processes = min(self._cores, tasks)
        if sys.platform == "win32":
            processes = min(processes, _MOST_PROCESSES_ON_WINDOWS)
        if processes < 2 and not self._must_isolate:
            return 0
        import multiprocessing

        return 0 if multiprocessing.current_process().daemon else processes  # a daemon may have no children

    def _map_in_pool(
        self,
        function: Callable[[Any], Any],
        tasks: Sequence[Any],
        processes: int,
        meanwhile: Callable[[], Any] | None = None,
    ) -> Generator[Any, None, None]:
        """Yield `function(task)` for each task, computed by a new pool of worker processes."""
        from imgops.batch.pool import ordered_map

        return ordered_map(function, tasks, processes, self._fork, meanwhile)

    def _map_in_this_process(
        self, step: JobStep[T], batch: Batch, jobs: Sequence[Job], phase: str
    ) -> Generator[Any, None, None]:
        """Yield each job's outcome, running one job at a time with all the cores as threads."""
        for done, job in enumerate(jobs):
            job_progress = partial(self._report_progress, phase, len(jobs), done) if self._progress else None
            yield attempt_step(step, batch._replace(threads=self._cores, progress=job_progress), job)

    def _run_separately(self, step: JobStep[T], batch: Batch, job: Job) -> Any:
        """Run a job again that was deferred or whose worker died, in a new process or cluster task. Return its outcome.

        The job gets all the cores. It is not held to one worker's share of the memory, so it cannot be deferred again.
        """
        function = partial(attempt_step, step, batch._replace(threads=self._cores))
        if self._cluster:
            [outcome] = self._cluster.ordered_map(function, [job])
        else:
            [outcome] = self._map_in_pool(function, [job], processes=1)
        return outcome

    def _report_progress(self, phase: str, total: int, done: int, fraction_of_next: float = 0) -> None:
        """Tell any progress callback that `done` of `total` jobs are finished, and a fraction of the next one."""
        if self._progress:
            self._progress(phase, done + fraction_of_next, total)


def _map_on_cluster(
    cluster: "Cluster", step: JobStep[T], batch: Batch, jobs: Sequence[Job]
) -> Generator[T | Result | WorkerError, None, None]:
    """Yield the outcomes of a step on a cluster. If the cluster is lost, raise a WorkerError on how to resume."""
    try:
        yield from cluster.ordered_map(partial(attempt_step, step, batch), jobs)
    except WorkerError as error:
        raise WorkerError(f"{error}{_note_on_resuming(batch)}") from None


def _note_on_resuming(batch: Batch) -> str:
    """Return the end of the advice to run a command again: the flag that it then needs, if any.

    A verdict has no such flag. Under --overwrite it would keep the outputs of an earlier command.
    """
    from imgops.comparison.operation import VerdictOperation

    options = batch.options
    if isinstance(batch.operation, VerdictOperation) or options.overwrite or options.skip_existing or options.dry_run:
        return ""
    return " (add --skip-existing to keep the results so far)"
