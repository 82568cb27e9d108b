"""What is done with one job of a verdict."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from imgops.batch.jobs import Batch, Job, JobStep, Previewed, attempt, opened, settings_for
from imgops.batch.workers import Workers
from imgops.commands.compare.identical import may_be_identical, verdict_if_identical
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.results import Result, Verdict
from imgops.errors import ImgopsError

if TYPE_CHECKING:
    from imgops.report.preview_data import Preview

_FIRST_PAIRS = 256


def _result(job: Job, verdict: Verdict, **details: Any) -> Result:
    return job.result("equal" if verdict.equal else "different", verdict.message, verdict=verdict, **details)


def _alone(batch: Batch, job: Job, *files: InputFile) -> Job:
    """Return a job on one file, without the options that are about a pair."""
    is_a = job.result("").a == files[0].name
    own = batch.options.for_operand(0 if is_a else 1)
    given = tuple(name for name in own.given if name in ("max_pixels", "layout", "raw"))
    return job._replace(operands=files, options=Options(given, own.layout, raw=own.raw, max_pixels=own.max_pixels))


def require_decodable(batch: Batch, job: Job, file: InputFile) -> None:
    """Decode every sample of the file, by holding it against itself."""
    from imgops.comparison.verdict import judge

    with opened(batch, _alone(batch, job, file, file)) as context:
        judge(context, settings_for(batch, context))


def _if_identical(batch: Batch, job: Job) -> Result | None:
    verdict = verdict_if_identical(job, batch.options_of(job))
    return None if verdict is None else _result(job, verdict)


def compare(batch: Batch, job: Job) -> Result | Previewed:
    if job.early_result:
        require_decodable(batch, job, job.files[0])
        return job.early_result
    if result := _if_identical(batch, job):
        return result
    from imgops.comparison.verdict import judge

    with opened(batch, job) as context:
        settings = settings_for(batch, context)
        if job.output or batch.preview_room:
            context = context.for_several_passes(settings.threads)
        verdict = judge(context, settings)
        result = _result(job, verdict)
        if batch.options.verify:
            checked = "the figures" if verdict.pixels else "nothing, as the headers decide"
            result = result._replace(verified=True, checked=checked)
        if job.output and not verdict.equal:
            from imgops.report.images.highlight import write_highlight

            write_highlight(context, verdict, job.output, job.mark)
            result = result._replace(output=job.output.name)
        if batch.preview_room and not verdict.equal:
            from imgops.report.images.preview import preview

            with suppress(ImgopsError, MemoryError):  # the verdict stands without its pictures
                return Previewed(result, preview(context, verdict, batch.preview_room))
    return result


def check(batch: Batch, job: Job) -> Result:
    """--dry-run: the verdict, if the headers decide it."""
    from imgops.comparison.verdict import check_pair

    with opened(batch, job) as context:
        verdict = check_pair(context)
    if verdict is not None:
        return _result(job, verdict)
    return job.result("skipped", "dry run", output=job.output and job.output.name)


def head_start(batch: Batch, jobs: Sequence[Job], workers: Workers) -> tuple[list[Job], JobStep[Result] | None]:
    """The jobs, some of them settled; and the step that warms up for the rest, unless none seems to need decoding.

    Importing the decoders takes as long as finding a few hundred pairs identical, so the two are done side by side.
    """
    first = jobs[:_FIRST_PAIRS]
    likely = [may_be_identical(job, batch.options_of(job)) for job in first]
    if all(likely) or not any(likely):
        return list(jobs), None if all(likely) else check
    found = workers.map_beside(_if_identical, batch, first, lambda: attempt(check, batch, first[likely.index(False)]))
    settled = [job._replace(early_result=result) if result else job for job, result in zip(first, found, strict=True)]
    return [*settled, *jobs[_FIRST_PAIRS:]], check


def illustrate(batch: Batch, job: Job) -> "Preview":
    """The pictures of a job whose result is known: a pair that failed, or a file without a partner."""
    from imgops.report.images.preview import preview

    assert job.early_result and batch.preview_room
    verdict = job.early_result.verdict
    if verdict is None:
        job, verdict = _alone(batch, job, job.files[0]), Verdict(False)
    with opened(batch, job) as context:
        return preview(context.for_several_passes(), verdict, batch.preview_room)
