"""--shared: one set of statistics over all the files, measured by the workers."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from imgops.batch import jobs
from imgops.batch.jobs import Batch, Job, JobStep
from imgops.batch.workers import Workers
from imgops.core.results import Result
from imgops.engine.bands import PassSettings
from imgops.errors import OperandError, WriteError
from imgops.io.publish import ExistsError
from imgops.pipeline.measure import merged
from imgops.pipeline.shared_statistics import FileMeasurement, kind_of, shared_statistics

_MOST_RECOMPUTED = 32  # of the outputs that a resume keeps


def _kind(batch: Batch, job: Job) -> Any:
    with jobs.opened(batch, job) as context:
        return kind_of(context)


def _tally(measurement: FileMeasurement, batch: Batch, job: Job) -> Any:
    """One file's part in a pass; None if it has no samples."""
    with jobs.opened(batch, job) as context:
        return measurement(context, PassSettings(batch.threads))


class _Measuring:
    """Passes over the files that can be read. The others get their error for a result."""

    def __init__(self, batch: Batch, planned: Sequence[Job], workers: Workers) -> None:
        self.jobs, self._batch, self._workers = list(planned), batch, workers
        # A file counts even where its output is kept, or has a name that cannot be written.
        self._members = list(range(len(planned)))
        self._has_measured = False

    def _over_all(self, step: JobStep[Any], phase: str) -> Iterator[tuple[Job, Any]]:
        indices, self._members = self._members, []
        members = [self.jobs[index] for index in indices]
        with closing(self._workers.map(step, self._batch, members, phase, warm_up=_kind, essential=True)) as outcomes:
            for index, job, outcome in zip(indices, members, outcomes, strict=True):
                if not isinstance(outcome, Result):
                    self._members.append(index)
                    yield job, outcome
                elif self._has_measured:
                    raise OperandError(f"{outcome.message}; nothing was written, as it is part of the statistics")
                elif not job.early_result or job.early_result.status == "skipped":
                    self.jobs[index] = job._replace(early_result=outcome)

    def _make_pass(self, measurement: FileMeasurement) -> Any:
        tallies = self._over_all(partial(_tally, measurement), "measuring")
        if (tally := merged(each for _, each in tallies if each is not None)) is None:
            errors = (
                job.early_result.message for job in self.jobs if job.early_result and job.early_result.status == "error"
            )
            raise OperandError(next(errors, "--shared found no samples"))
        self._has_measured = True
        return tally

    def statistics(self) -> Any:
        kinds = {kind: job.names[0] for job, kind in self._over_all(_kind, "reading headers")}
        return shared_statistics(self._batch.operation, self._batch.options, kinds, self._make_pass) if kinds else None


def _gives_the_same_bytes(batch: Batch, job: Job) -> bool:
    assert job.output
    try:  # publishing lets a file stand that has the very same content
        jobs.write(batch, job._replace(output=job.output._replace(replace=False)))
    except ExistsError:
        return False
    return True


def _refuse_other_statistics(batch: Batch, planned: Sequence[Job], workers: Workers) -> None:
    """A resume keeps outputs only if today's statistics would give them too."""
    kept = [job for job in planned if job.early_result and job.early_result.status == "skipped"]
    sample = kept[:: 1 + len(kept) // (_MOST_RECOMPUTED + 1)]
    with closing(workers.map(_gives_the_same_bytes, batch, sample, "checking", essential=True)) as outcomes:
        for job, outcome in zip(sample, outcomes, strict=True):
            if isinstance(outcome, Result):
                raise WriteError(f"{outcome.message}; it was being recomputed, to check the outputs that exist")
            if not outcome and job.output:
                raise WriteError(
                    f"{job.output.name}: was made with other statistics or options than these files give now; "
                    "use -f/--overwrite in place of --skip-existing"
                )


def with_statistics(batch: Batch, planned: Sequence[Job], workers: Workers) -> tuple[Batch, list[Job]]:
    """The batch with its statistics, and the jobs, with an error for each file that could not be measured."""
    measuring = _Measuring(batch, planned, workers)
    batch = batch._replace(statistics=measuring.statistics())
    _refuse_other_statistics(batch, measuring.jobs, workers)
    return batch, measuring.jobs
