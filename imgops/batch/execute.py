"""Carries out a plan. Results come in the plan's order."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress

from imgops.batch import jobs
from imgops.batch.jobs import Step
from imgops.batch.model import Job, Previewed
from imgops.batch.plan import Plan
from imgops.batch.workers import Workers
from imgops.errors import WriteError
from imgops.files.publish import Output
from imgops.spec.options import Options
from imgops.spec.result import Result


def _remove_highlights(stale: Sequence[Output]) -> None:
    for output in stale:
        try:
            with suppress(FileNotFoundError):
                os.remove(output.path)
        except OSError as error:
            raise WriteError(f"{output.name}: this old highlight cannot be removed: {error.strerror}") from None


def _appears(path: str) -> bool:
    """Whether a file that another machine wrote is here. Listing its folder refreshes a network mount's cache."""
    folder = os.path.dirname(path)
    return os.path.exists(path) or (os.path.isdir(folder) and os.path.basename(path) in os.listdir(folder))


def _seen_here(job: Job, outcome: Result | Previewed) -> Result | Previewed:
    result = outcome.result if isinstance(outcome, Previewed) else outcome
    if job.output and result.output and not _appears(job.output.path):
        return job.result("error", f"{result.output}: a worker wrote it, but it is not here; share the output folder")
    return outcome


def _reads_unpaired(job: Job, options: Options) -> bool:
    """A file without a partner is decoded if it would pass, or if a report would show it."""
    status = job.known and job.known.status
    return status == "added" or (status == "unpaired" and ("report" in options or "junit" in options))


def execute(plan: Plan, workers: Workers) -> Generator[Result | Previewed, None, None]:
    batch, planned, dry_run = plan.batch, plan.jobs, "dry_run" in plan.batch.options
    if not dry_run:
        _remove_highlights(plan.stale)
    if not dry_run and "shared" in batch.options:
        from imgops.batch.shared import with_statistics

        batch, planned = with_statistics(batch, planned, workers)

    step: Step[Result | Previewed] = jobs.check if dry_run else jobs.write
    warm_up: Step[Result] | None = jobs.check
    if batch.verb == "verdict":
        from imgops.batch import verdicts

        step = verdicts.check if dry_run else verdicts.compare
        planned, warm_up = verdicts.head_start(batch, planned, workers)

    def is_due(job: Job) -> bool:
        return not job.known or (not dry_run and _reads_unpaired(job, batch.options))

    due = list(filter(is_due, planned))
    with closing(workers.map(step, batch, due, warm_up=warm_up)) as outcomes:
        for job in planned:
            if job.known and not is_due(job):
                yield job.known
            else:
                yield _seen_here(job, next(outcomes)) if workers.on_cluster else next(outcomes)
