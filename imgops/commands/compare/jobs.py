"""The steps that workers run on one job of a verdict: comparing a pair, checking its headers, and making a preview.

Most pairs of screenshots have the same bytes. Two such PNGs are found equal without decoding them, and without loading
numpy, which is why the code that handles samples is imported inside the functions.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from imgops.batch.jobs import Batch, Job, JobStep, ResultWithPreview, attempt_step, open_context, pass_settings_for
from imgops.batch.lone_file import job_on_one_file, require_decodable
from imgops.batch.workers import Workers
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.results import Result, Verdict
from imgops.errors import ImgopsError
from imgops.io.geo.find_sidecars import has_sidecar

if TYPE_CHECKING:
    from imgops.report.preview_data import Preview

_PAIRS_CHECKED_EARLY = 256  # about as many as can be found identical while the decoders are imported

# These options change neither the verdict of two identical files nor its metrics. With any other, the pair is decoded.
_OPTIONS_SAFE_FOR_IDENTICAL_FILES = {
    *("output", "overwrite", "report", "junit", "json", "quiet", "jobs", "scheduler", "prune"),
    *("suffix", "unpaired", "include", "exclude", "lag", "rules"),
    *("tolerance", "rtol", "allow", "antialiasing", "max_pixels", "ignore_metadata"),
}


def compare_job(batch: Batch, job: Job) -> Result | ResultWithPreview:
    """Return the result of a pair's verdict. If it fails, write its highlight and make its preview, as requested.

    A job that comes here with an early result is a file without a partner, which is only checked to be decodable.
    """
    if job.early_result:
        require_decodable(batch, job, job.files[0])
        return job.early_result
    if result := _result_if_identical(batch, job):
        return result
    from imgops.comparison.verdict import compare_operands

    with open_context(batch, job) as context:
        settings = pass_settings_for(batch, context)
        if job.output or batch.preview_bytes:
            context = context.cache_sources(settings.threads)
        verdict = compare_operands(context, settings)
        result = _verdict_result(job, verdict)
        if batch.options.verify:  # `compare_operands` has done that, and would have raised on a mismatch
            checked = "the counts and metrics" if verdict.pixels else "nothing, as the headers decide"
            result = result._replace(verified=True, checked=checked)
        if verdict.equal:
            return result

        if job.output:
            from imgops.report.images.highlight import write_highlight

            write_highlight(context, verdict, job.output, job.ownership_mark)
            result = result._replace(output=job.output.name)
        if batch.preview_bytes:
            from imgops.report.images.preview import build_preview

            with suppress(ImgopsError, MemoryError):  # the verdict is valid without a preview
                return ResultWithPreview(result, build_preview(context, verdict, batch.preview_bytes))
    return result


def check_job(batch: Batch, job: Job) -> Result:
    """Check a pair's headers, as --dry-run does. Return its verdict if they decide it, or else a "skipped" result."""
    from imgops.comparison.verdict import verdict_from_headers

    with open_context(batch, job) as context:
        verdict = verdict_from_headers(context)
    if verdict is not None:
        return _verdict_result(job, verdict)
    return job.make_result("skipped", "dry run", output=job.output.name if job.output else None)


def make_preview(batch: Batch, job: Job) -> "Preview":
    """Return the report's images for a job whose result is known: a pair that failed, or a file without a partner."""
    from imgops.report.images.preview import build_preview

    assert job.early_result and batch.preview_bytes
    verdict = job.early_result.verdict
    if verdict is None:  # a file without a partner
        job = job_on_one_file(batch, job, job.files[0])
        verdict = Verdict(equal=False)
    with open_context(batch, job) as context:
        return build_preview(context.cache_sources(), verdict, batch.preview_bytes)


def _verdict_result(job: Job, verdict: Verdict) -> Result:
    """Return the job's Result for this verdict."""
    return job.make_result(
        "equal" if verdict.equal else "different",
        verdict.message,
        verdict=verdict,
        clipped=verdict.clipped,
        clipped_by_cause={"matched": verdict.clipped} if verdict.clipped else None,
    )


# Identical files


def settle_identical_pairs(
    batch: Batch, jobs: Sequence[Job], workers: Workers
) -> tuple[list[Job], JobStep[Result] | None]:
    """Save time by having idle cores find identical pairs among the first jobs while this process imports the decoders.

    That is done only if some of the first pairs may be identical and others must be decoded. Return the jobs, with an
    early result for each identical pair that was found, and the step that `Workers.map` should run before it forks, so
    that the workers inherit the imported decoders. That step is None if all the first pairs may be identical, so that
    no decoder is imported in vain.
    """
    first_jobs = jobs[:_PAIRS_CHECKED_EARLY]
    may_be_identical = [_may_be_identical(job, batch.options_for(job)) for job in first_jobs]
    if all(may_be_identical):
        return list(jobs), None
    if not any(may_be_identical):
        return list(jobs), check_job

    job_to_decode = first_jobs[may_be_identical.index(False)]  # checking its headers imports the decoders
    results = workers.map_on_spare_cores(
        _result_if_identical, batch, first_jobs, meanwhile=lambda: attempt_step(check_job, batch, job_to_decode)
    )
    settled = [
        job._replace(early_result=result) if result else job for job, result in zip(first_jobs, results, strict=True)
    ]
    return [*settled, *jobs[_PAIRS_CHECKED_EARLY:]], check_job


def _result_if_identical(batch: Batch, job: Job) -> Result | None:
    """Return the "equal" result of two identical PNGs, or None if the pair must be decoded."""
    verdict = verdict_if_identical(job, batch.options_for(job))
    return None if verdict is None else _verdict_result(job, verdict)


def verdict_if_identical(job: Job, options: Options) -> Verdict | None:
    """Return the verdict of two intact PNGs with the same bytes, or None if the pair must be decoded.

    It also returns None for a file that is damaged or cannot be read, because decoding gives the proper error.
    """
    if not _may_be_identical(job, options):
        return None
    from imgops.io.formats.png.chunks import read_layout
    from imgops.io.formats.png.intact import count_pixels_if_intact

    a_path, b_path = (file.path for file in job.files)
    try:
        with open(a_path, "rb", buffering=0) as a_file, open(b_path, "rb", buffering=0) as b_file:
            data = a_file.read()
            if data != b_file.read():
                return None
    except OSError:
        return None

    pixels = count_pixels_if_intact(data)
    if pixels is None or pixels > options.max_pixels or has_sidecar(a_path) or has_sidecar(b_path):
        return None
    forgiven = 0 if options.antialiasing else None
    peak = 65535 if read_layout(data).depth == 16 else 255
    return Verdict(True, pixels, differing=0, max=0, mae=0.0, rmse=0.0, forgiven=forgiven, peak=peak)


def _may_be_identical(job: Job, options: Options) -> bool:
    """Return whether the operands are two PNG files of the same size, and the options allow skipping the decoding."""
    pngs = [file for file in job.operands if isinstance(file, InputFile) and file.name.lower().endswith(".png")]
    amount, unit = options.tolerance
    # The ordinary path may refuse these tolerances for integer images, and identical files must give that error too.
    tolerance_may_be_refused = unit in ("step", "ulp", "de") or (unit is None and 0 < amount < 1)
    if len(pngs) != 2 or not _OPTIONS_SAFE_FOR_IDENTICAL_FILES.issuperset(options.given) or tolerance_may_be_refused:
        return False
    a, b = pngs
    try:
        return os.path.getsize(a.path) == os.path.getsize(b.path) > 0  # a pipe's size is 0
    except OSError:
        return False
