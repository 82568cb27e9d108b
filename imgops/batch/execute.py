"""Runs a plan: here, on worker processes or on a cluster. Results come in the plan's order."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from imgops.batch import jobs
from imgops.batch.jobs import Crowded, Job
from imgops.batch.plan import Plan
from imgops.errors import OperandError, UsageError, WorkerError, WriteError
from imgops.files.publish import nearest_folder
from imgops.job.passes import merged
from imgops.job.shared import Measurement, shared_statistics
from imgops.resources import usable_cores
from imgops.spec.preview import Preview
from imgops.spec.result import Result
from imgops.spec.verdict import Verdict

Progress = Callable[[str, float, int], None]  # the phase, how many files are done, and how many there are


def _job_of(item: Any) -> Job:
    return item if isinstance(item, Job) else item[0]


class Execution:
    def __init__(self, plan: Plan, resources: ExitStack, fork: bool, progress: Progress | None) -> None:
        self._plan, self._fork, self._progress = plan, fork, progress
        self._task = plan.task
        self._cores = self._task.options["jobs"] or usable_cores()
        self._cluster = None
        if (address := self._task.options["scheduler"]) and "dry_run" not in self._task.options:
            from imgops.batch.cluster import Cluster

            self._cluster = resources.enter_context(closing(Cluster(address, self._landmarks())))

    def _landmarks(self) -> list[str]:
        """Some of the paths that every worker must see."""
        planned = [entry.job for entry in self._plan.entries if entry.job]
        paths = []
        for job in planned[:1] + planned[-1:]:
            if "-" in (job.a.name, job.b and job.b.name):
                raise UsageError("a cluster cannot read standard input; save it to the shared file system")
            paths += [file.path for file in (job.a, job.b) if file and os.path.exists(file.path)]
            if job.output:
                paths.append(nearest_folder(job.output.path))
        return paths

    def _outcomes(self, function: Callable[..., Any], items: Sequence[Any], phase: str) -> Generator[Any, None, None]:
        workers = min(self._cores, len(items))
        if self._cluster:
            yield from self._cluster.ordered_map(partial(function, self._task), items)
        elif workers > 1 and _may_have_children():
            from imgops.batch.pool import ordered_map

            crowd = self._task._replace(threads=self._cores // workers, workers=workers)
            apart = self._task._replace(threads=self._cores)
            with closing(ordered_map(partial(function, crowd), items, workers, self._fork)) as outcomes:
                for item, outcome in zip(items, outcomes, strict=True):
                    if isinstance(outcome, Crowded):
                        [outcome] = ordered_map(partial(function, apart), [item], 1, self._fork)
                    yield outcome
        else:
            task = self._task._replace(threads=self._cores)
            for done, item in enumerate(items):
                if function is jobs.run and (report := self._progress):
                    yield function(task, item, lambda share, done=done: report(phase, done + share, len(items)))
                else:
                    yield function(task, item)

    def _map(self, function: Callable[..., Any], items: Sequence[Any], phase: str) -> Generator[Any, None, None]:
        """function(task, item) for each item, in order. A failure is a Result."""
        with closing(self._outcomes(function, items, phase)) as outcomes:
            for done, (item, outcome) in enumerate(zip(items, outcomes, strict=True), start=1):
                if self._progress:
                    self._progress(phase, done, len(items))
                job = _job_of(item)
                yield (job.result("error", f"{job.a.name}: {outcome}") if isinstance(outcome, WorkerError) else outcome)

    def _share(self, failed: dict[Job, Result]) -> None:
        """--shared: one set of statistics over every file that can be read. The others go into `failed`."""
        members = [entry.job for entry in self._plan.entries if entry.job]

        def over_all(function: Callable[..., Any], phase: str) -> Iterator[tuple[Job, Any]]:
            sound = [job for job in members if job not in failed]
            for job, outcome in zip(sound, self._map(function, sound, phase), strict=True):
                if isinstance(outcome, Result):
                    failed[job] = outcome
                elif outcome is not None:
                    yield job, outcome

        def make_pass(measurement: Measurement) -> Any:
            function = partial(jobs.tally, measurement=measurement)
            if (tally := merged(each for _, each in over_all(function, "measuring"))) is None:
                raise OperandError(next((str(each.message) for each in failed.values()), "--shared found no samples"))
            return tally

        kinds = {kind: job.a.name for job, kind in over_all(jobs.describe, "reading headers")}
        if not kinds:
            return
        self._task = self._task._replace(statistics=shared_statistics(self._task.options, kinds, make_pass))

    def results(self) -> Generator[Result, None, None]:
        options, entries = self._task.options, self._plan.entries
        failed: dict[Job, Result] = {}
        if "dry_run" not in options:
            for output in self._plan.stale:
                try:
                    os.remove(output.path)
                except OSError as error:
                    raise WriteError(f"{output.name}: this old highlight cannot be removed: {error.strerror}") from None
            if "shared" in options and not all(entry.settled for entry in entries):
                self._share(failed)
        due = [entry.job for entry in entries if not entry.settled and entry.job not in failed]
        with closing(self._map(jobs.rehearse if "dry_run" in options else jobs.run, due, "")) as computed:
            for _, job, settled in entries:
                result = (failed.get(job) if job else None) or settled or next(computed)
                if self._cluster and job and job.output and result.output and not _appears(job.output.path):
                    result = job.result(
                        "error", f"{result.output}: a worker wrote it, but it is not here; share the output folder"
                    )
                yield result

    def previews(
        self, failures: Sequence[tuple[Job, Verdict]], most_pixels: int
    ) -> Generator[Preview | Result, None, None]:
        return self._map(partial(jobs.illustrate, most_pixels=most_pixels), failures, "report")


def _appears(path: str) -> bool:
    """Whether a file that another machine wrote is here. Listing its folder refreshes a network mount's cache."""
    folder = os.path.dirname(path)
    return os.path.exists(path) or (os.path.isdir(folder) and os.path.basename(path) in os.listdir(folder))


def _may_have_children() -> bool:
    import multiprocessing

    return not multiprocessing.current_process().daemon
