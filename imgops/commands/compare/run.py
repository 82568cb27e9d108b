"""Runs `compare` without --op, whose outputs are highlights and reports.

A highlight is a PNG that shows where a pair differs. Every highlight and report holds a mark: a comment that says that
imgops wrote it. Without --overwrite, a later run replaces or removes only files that have the mark.
"""

import os
import zlib
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from imgops.batch.folders import has_filters
from imgops.batch.gather import Argument, GatheredJobs, gather_jobs
from imgops.batch.jobs import Batch, Job, JobStep, ResultWithPreview
from imgops.batch.workers import Workers
from imgops.commands.compare import jobs as verdict_steps
from imgops.commands.compute import ComputeRun, OutputPlanner, output_file_name
from imgops.commands.option_checks import requested_extension
from imgops.commands.run import Plan
from imgops.core.options import Options
from imgops.core.results import CSV_MARK, MARK, Result
from imgops.errors import UsageError, WriteError
from imgops.io import listing
from imgops.io.output_guard import OutputGuard
from imgops.io.publish import STANDARD_STREAM, Output

if TYPE_CHECKING:
    from imgops.report.preview_data import Preview

_MARK_SEARCH_BYTES = 512  # how much of the start of a file is searched for the mark


class CompareRun(ComputeRun):
    """Gives a verdict for each pair, a highlight for each that fails, and the reports at the end."""

    unpaired_is_error = False

    _junit: Output | None  # the file that --junit names
    _stale_highlights: Sequence[Output]  # from an earlier run; they are removed before new ones are written

    def check_outputs(self, options: Options) -> None:
        """Refuse unsuitable names for --report and --junit. A verdict needs no -o."""
        for name in filter(None, (*options.report, options.junit)):
            if name == STANDARD_STREAM or name.endswith(("/", os.sep)):
                raise UsageError(f"--report and --junit take a file's name, not {name}")
        for name in options.report:
            _, extension = os.path.splitext(name)
            if extension.lower() not in ("", ".html", ".htm", ".md", ".csv"):
                raise UsageError(
                    f"--report {name}: imgops writes no {extension} report; end the name in .html, .md or .csv, "
                    "or use --json or --junit"
                )

    def gather(self, arguments: Sequence[Argument], options: Options) -> GatheredJobs:
        """List and pair the input files, with an error for each file that a verdict would wrongly seem to cover."""
        return gather_jobs(arguments, options, self, for_verdict=True)

    def output_extension(self, options: Options, into_folder: bool) -> str | None:
        """Return "png" if -o asks for highlights, or else None. Refuse any other format."""
        if requested_extension(output_file_name(options, into_folder), options) not in (None, "png"):
            raise UsageError(
                f"{options.output}: a highlight is a PNG; end the name in .png, or use --op ne to write a mask"
            )
        return "png" if options.output else None

    def place_outputs(self, batch: Batch, gathered: GatheredJobs, into_folder: bool) -> Plan:
        """Name the highlights and reports, note the highlights that an earlier run left, and return the plan."""
        options = batch.options
        planner = _HighlightPlanner(batch, gathered, into_folder, self.workers)
        jobs = planner.jobs_with_outputs()
        reports = [planner.claim_report(name, "--report") for name in options.report]
        self._junit = planner.claim_report(options.junit, "--junit") if options.junit else None
        self._stale_highlights = planner.stale_highlights(jobs)
        return Plan(batch, jobs, gathered.has_many_results, gathered.non_image_count, reports=reports)

    def hint(self, arguments: Sequence[Argument]) -> None:
        """Give no warning, because comparing many files with the last of them is not unusual."""

    def results(self) -> Generator[Result, None, None]:
        """Yield each job's result, and then write any reports."""
        if (self.plan.reports or self._junit) and not self.parsed_options.dry_run:
            return self._compare_and_report()
        return self._compare_all(self.plan.batch, {})

    def _compare_all(self, batch: Batch, previews: dict[int, "Preview"]) -> Generator[Result, None, None]:
        """Yield each job's result. The previews that come with failures are put into `previews`, by job number."""
        options = batch.options
        if not options.dry_run:
            _remove_highlights(self._stale_highlights)

        def must_run(job: Job) -> bool:
            if not job.early_result:
                return True
            # A file without a partner is still checked to be decodable if it passes as "added", or goes into a report.
            status = job.early_result.status
            is_decoded = status == "added" or (status == "unpaired" and bool(options.report or options.junit))
            return is_decoded and not options.dry_run

        step: JobStep[Result | ResultWithPreview] = (
            verdict_steps.check_job if options.dry_run else verdict_steps.compare_job
        )
        jobs, warm_up = verdict_steps.settle_identical_pairs(batch, self.plan.jobs, self.workers)
        with closing(self.run_jobs(step, batch, jobs, warm_up, must_run)) as outcomes:
            for index, outcome in enumerate(outcomes):
                if isinstance(outcome, ResultWithPreview):
                    previews[index] = outcome.preview
                    yield outcome.result
                else:
                    yield outcome

    def _compare_and_report(self) -> Generator[Result, None, None]:
        """Yield each job's result, and write the reports after the last."""
        from imgops.report.cases import Case
        from imgops.report.write import ReportKind, early_preview_budget, kind_of_report, write_reports

        batch, jobs = self.plan.batch, self.plan.jobs
        reports: dict[Output, ReportKind] = {output: kind_of_report(output.name) for output in self.plan.reports}
        if self._junit:
            reports[self._junit] = "junit"

        cases: list[Case] = []
        previews: dict[int, Preview] = {}
        with_previews = batch._replace(preview_bytes=early_preview_budget(reports.values(), len(jobs)))
        with closing(self._compare_all(with_previews, previews)) as results:
            for index, (job, result) in enumerate(zip(jobs, results, strict=True)):
                cases.append(Case(job.title, result, batch.options_for(job), previews.get(index)))
                yield result

        def make_previews(indices: Sequence[int], preview_bytes: int) -> Generator["Preview | Result", None, None]:
            failures = [jobs[index]._replace(early_result=cases[index].result) for index in indices]
            return self.workers.map(
                verdict_steps.make_preview, batch._replace(preview_bytes=preview_bytes), failures, "report"
            )

        write_reports(reports, self.arguments, self.parsed_options, cases, make_previews)


class _HighlightPlanner(OutputPlanner):
    """Plans the outputs for highlights and reports. A file that carries imgops' mark may be replaced."""

    suggests_skip_existing = False

    def __init__(self, batch: Batch, gathered: GatheredJobs, into_folder: bool, workers: Workers) -> None:
        super().__init__(batch, gathered, into_folder, workers)
        self._a_folder = ""  # A's folder, relative to the folder of highlights; "" unless both A and -o are folders
        if into_folder and batch.options.output and gathered.folders:
            self._a_folder = os.path.relpath(gathered.folders[0].path, os.path.realpath(batch.options.output))

    def may_replace_without_overwrite(self, output: Output) -> bool:
        """Return whether the file at the output's path is a highlight or a report that imgops wrote."""
        return _read_mark(output.path) is not None

    def ownership_mark_for(self, relative: str) -> str:
        """Return the mark to embed in the highlight that has this path in the output folder."""
        return _highlight_mark(self._a_folder, relative)

    def claim_report(self, name: str, option: str) -> Output:
        """Return the output for the report that this option names."""
        return self.require_replaceable(self.guard.claim(name, option))

    def stale_highlights(self, jobs: Sequence[Job]) -> list[Output]:
        """Return the highlights that an earlier run left. Call this only after every output has been claimed."""
        options = self.batch.options
        stale = list(_find_earlier_highlights(jobs, self.gathered.has_many_results))
        # Under filters, a highlight without a job may belong to a pair that still exists.
        if self._a_folder and options.output and not has_filters(options):
            stale += _find_orphaned_highlights(options.output, self._a_folder, self.guard)
        return stale


def _remove_highlights(stale: Sequence[Output]) -> None:
    """Remove these files. Raise a WriteError if one exists and cannot be removed."""
    for output in stale:
        try:
            with suppress(FileNotFoundError):
                os.remove(output.path)
        except OSError as error:
            raise WriteError(f"{output.name}: this old highlight cannot be removed: {error.strerror}") from None


def _highlight_mark(a_folder: str, relative: str) -> str:
    """Return the comment for a highlight, with a checksum of A's folder and of the highlight's relative path.

    So a highlight that was renamed, or was made for another folder, does not match and is never removed.
    """
    origin = os.fsencode(f"{a_folder}\0{relative}")
    return f"{MARK} {zlib.crc32(origin):08x}"


def _read_mark(path: str) -> str | None:
    """Return the mark of a highlight or a report that imgops wrote, or None for any other file."""
    from imgops.io.formats.png.chunks import read_comment

    try:
        with open(path, "rb") as file:
            start = file.read(_MARK_SEARCH_BYTES)
    except OSError:
        return None
    if start.startswith(b"<") and f"<!-- {MARK} -->".encode() in start:
        return MARK
    if start.removeprefix(BOM_UTF8).startswith(CSV_MARK.encode()):
        return MARK
    comment = read_comment(start)
    return comment if comment and comment.startswith(MARK) else None


def _find_earlier_highlights(jobs: Sequence[Job], has_many_results: bool) -> Iterator[Output]:
    """Yield the highlights that an earlier run made for these same jobs."""
    legacy_marks = () if has_many_results else (_highlight_mark("", ""),)  # version 0.1 used this for one pair
    for job in jobs:
        if job.output and job.output.may_replace and _read_mark(job.output.path) in (job.ownership_mark, *legacy_marks):
            yield job.output


def _find_orphaned_highlights(output_folder: str, a_folder: str, guard: OutputGuard) -> Iterator[Output]:
    """Yield the highlights that an earlier run over the same folder made for files that are no longer paired."""
    if not os.path.isdir(output_folder):
        return
    for relative, file in listing.list_folder(output_folder).files.items():
        if not relative.endswith(".png") or guard.is_claimed(file.path) or os.path.realpath(file.path) != file.path:
            continue
        if _read_mark(file.path) == _highlight_mark(a_folder, relative) and not guard.input_name_at(file.path):
            yield Output(file.name, file.path)
