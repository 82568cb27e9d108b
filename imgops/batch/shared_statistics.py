"""Measures one set of statistics over all the files of a batch, for --shared.

`pipeline.shared_statistics` decides which passes are needed. This module has the workers make each pass over every
file, and handles the files that fail. When a run is resumed, it checks that the outputs which exist were made with the
same statistics.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from imgops.batch.jobs import Batch, Job, JobStep, open_context, write_job
from imgops.batch.workers import Workers
from imgops.core.recipe import Statistics
from imgops.core.results import Result
from imgops.engine.bands import PassSettings
from imgops.errors import OperandError, WriteError
from imgops.io.publish import ExistsError
from imgops.pipeline.compute import merge_accumulators
from imgops.pipeline.shared_statistics import FileMeasurement, SampleKind, find_sample_kind, measure_shared_statistics

_MOST_RECOMPUTED = 32  # how many of the outputs that --skip-existing keeps are checked


def add_shared_statistics(batch: Batch, jobs: Sequence[Job], workers: Workers) -> tuple[Batch, list[Job]]:
    """Return the batch with its statistics, and the jobs, with an error for each file that could not be measured."""
    measurer = _BatchMeasurer(batch, jobs, workers)
    batch = batch._replace(statistics=measurer.measure_statistics())
    _check_kept_outputs(batch, measurer.jobs, workers)
    return batch, measurer.jobs


class _BatchMeasurer:
    """Makes passes over all the files that can be read.

    A file that fails before the first measurement is complete is dropped, and its job gets the error as its result.
    One that fails later stops the command, because its samples are part of the statistics by then.
    """

    def __init__(self, batch: Batch, jobs: Sequence[Job], workers: Workers) -> None:
        self.jobs = list(jobs)  # a job is replaced here when its file fails
        self._batch = batch
        self._workers = workers
        # The jobs that have not failed yet. A file is measured even if its output is kept or cannot be written.
        self._readable_indices = list(range(len(jobs)))
        self._has_measured = False  # true once a pass over the samples is complete

    def measure_statistics(self) -> Statistics | None:
        """Return the statistics of all the files together, or None if no file's header can be read."""
        names_by_kind = {kind: job.names[0] for job, kind in self._map_readable(_read_sample_kind, "reading headers")}
        if not names_by_kind:
            return None
        return measure_shared_statistics(self._batch.operation, self._batch.options, names_by_kind, self._make_pass)

    def _make_pass(self, measurement: FileMeasurement) -> Any:
        """Measure every readable file, and return the merged accumulator. Raise an OperandError if none has samples."""
        outcomes = self._map_readable(partial(_measure_file, measurement), "measuring")
        total = merge_accumulators(accumulator for _, accumulator in outcomes if accumulator is not None)
        if total is None:
            early_results = (job.early_result for job in self.jobs if job.early_result)
            errors = (result.message for result in early_results if result.status == "error")
            raise OperandError(next(errors, "--shared found no samples"))
        self._has_measured = True
        return total

    def _map_readable(self, step: JobStep[Any], phase: str) -> Iterator[tuple[Job, Any]]:
        """Run a step on each job that has not failed yet, and yield the job and outcome of each that succeeds."""
        indices = self._readable_indices
        self._readable_indices = []
        jobs = [self.jobs[index] for index in indices]

        outcomes = self._workers.map(step, self._batch, jobs, phase, warm_up=_read_sample_kind, needs_every_job=True)
        with closing(outcomes):
            for index, job, outcome in zip(indices, jobs, outcomes, strict=True):
                has_failed = isinstance(outcome, Result)
                if not has_failed:
                    self._readable_indices.append(index)
                    yield job, outcome
                elif self._has_measured:
                    raise OperandError(f"{outcome.message}; nothing was written, as it is part of the statistics")
                elif not job.early_result or job.has_early_status("skipped"):
                    self.jobs[index] = job._replace(early_result=outcome)


def _read_sample_kind(batch: Batch, job: Job) -> SampleKind:
    """Return the properties of the job's file that must agree between files that share statistics."""
    with open_context(batch, job) as context:
        return find_sample_kind(context)


def _measure_file(measurement: FileMeasurement, batch: Batch, job: Job) -> Any:
    """Return one file's accumulator for a pass, or None if the file has no samples."""
    with open_context(batch, job) as context:
        return measurement(context, PassSettings(batch.threads))


def _check_kept_outputs(batch: Batch, jobs: Sequence[Job], workers: Workers) -> None:
    """Raise a WriteError if the outputs that --skip-existing keeps are not what the new statistics give.

    Only an evenly spaced selection of those outputs is recomputed.
    """
    kept = [job for job in jobs if job.has_early_status("skipped")]
    stride = 1 + len(kept) // (_MOST_RECOMPUTED + 1)
    selected = kept[::stride]
    with closing(workers.map(_reproduces_output, batch, selected, "checking", needs_every_job=True)) as outcomes:
        for job, outcome in zip(selected, outcomes, strict=True):
            if isinstance(outcome, Result):
                raise WriteError(f"{outcome.message}; it was being recomputed, to check the outputs that exist")
            if not outcome and job.output:
                raise WriteError(
                    f"{job.output.name}: was made with other statistics or options than these files give now; "
                    "use -f/--overwrite in place of --skip-existing"
                )


def _reproduces_output(batch: Batch, job: Job) -> bool:
    """Return whether computing the job again gives the same bytes as its existing output."""
    assert job.output
    try:  # publishing without `may_replace` succeeds over an existing file only if that has the same content
        write_job(batch, job._replace(output=job.output._replace(may_replace=False)))
    except ExistsError:
        return False
    return True
