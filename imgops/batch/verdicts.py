"""What is done with one job of a verdict."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from imgops.batch.identical import may_be_identical, verdict_if_identical
from imgops.batch.jobs import Step, attempt, opened, settings_for
from imgops.batch.model import Batch, Job, Previewed
from imgops.batch.workers import Workers
from imgops.errors import ImgopsError
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.result import Result
from imgops.spec.verdict import Verdict

if TYPE_CHECKING:
    from imgops.spec.preview import Preview

_FIRST_PAIRS = 256


def _result(job: Job, verdict: Verdict, **details: Any) -> Result:
    return job.result("equal" if verdict.equal else "different", verdict.message, verdict=verdict, **details)


def _alone(batch: Batch, job: Job, *files: Input) -> Job:
    """A job on one file, without the options that are about a pair."""
    options = Options({name: batch.options[name] for name in ("max_pixels", "layout", "raw") if name in batch.options})
    is_a = job.result("").a == files[0].name
    for name in options.keys() & {"layout", "raw"}:  # these may have a value for each side
        options[name] = options[name][:1] if is_a else options[name][-1:]
    return job._replace(operands=files, options=options)


def require_decodable(batch: Batch, job: Job, file: Input) -> None:
    """Decode every sample of the file, by holding it against itself."""
    from imgops.comparing.verdict import judge

    with opened(batch, _alone(batch, job, file, file)) as inputs:
        judge(inputs, settings_for(batch, inputs))


def _if_identical(batch: Batch, job: Job) -> Result | None:
    verdict = verdict_if_identical(job, batch.options_of(job))
    return None if verdict is None else _result(job, verdict)


def compare(batch: Batch, job: Job) -> Result | Previewed:
    if job.known:
        require_decodable(batch, job, job.files[0])
        return job.known
    if result := _if_identical(batch, job):
        return result
    from imgops.comparing.verdict import judge

    with opened(batch, job) as inputs:
        settings = settings_for(batch, inputs)
        if job.output or batch.preview_room:
            inputs = inputs.for_several_passes(settings.threads)
        verdict = judge(inputs, settings)
        result = _result(job, verdict)
        if "verify" in batch.options:
            checked = "the figures" if verdict.pixels else "nothing, as the headers decide"
            result = result._replace(verified=True, checked=checked)
        if job.output and not verdict.equal:
            from imgops.comparing.highlight import write_highlight

            write_highlight(inputs, verdict, job.output, job.mark)
            result = result._replace(output=job.output.name)
        if batch.preview_room and not verdict.equal:
            from imgops.comparing.preview import preview

            with suppress(ImgopsError, MemoryError):  # the verdict stands without its pictures
                return Previewed(result, preview(inputs, verdict, batch.preview_room))
    return result


def check(batch: Batch, job: Job) -> Result:
    """--dry-run: the verdict, if the headers decide it."""
    from imgops.comparing.verdict import check_pair

    with opened(batch, job) as inputs:
        verdict = check_pair(inputs)
    if verdict is not None:
        return _result(job, verdict)
    return job.result("skipped", "dry run", output=job.output and job.output.name)


def head_start(batch: Batch, jobs: Sequence[Job], workers: Workers) -> tuple[list[Job], Step[Result] | None]:
    """The jobs, some of them settled; and the step that warms up for the rest, unless none seems to need decoding.

    Importing the decoders takes as long as finding a few hundred pairs identical, so the two are done side by side.
    """
    first = jobs[:_FIRST_PAIRS]
    likely = [may_be_identical(job, batch.options_of(job)) for job in first]
    if all(likely) or not any(likely):
        return list(jobs), None if all(likely) else check
    found = workers.map_beside(_if_identical, batch, first, lambda: attempt(check, batch, first[likely.index(False)]))
    settled = [job._replace(known=result) if result else job for job, result in zip(first, found, strict=True)]
    return [*settled, *jobs[_FIRST_PAIRS:]], check


def illustrate(batch: Batch, job: Job) -> "Preview":
    """The pictures of a job whose result is known: a pair that failed, or a file without a partner."""
    from imgops.comparing.preview import preview

    assert job.known and batch.preview_room
    verdict = job.known.verdict
    if verdict is None:
        job, verdict = _alone(batch, job, job.files[0]), Verdict(False)
    with opened(batch, job) as inputs:
        return preview(inputs.for_several_passes(), verdict, batch.preview_room)
