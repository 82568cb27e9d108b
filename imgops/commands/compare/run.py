"""Runs `compare` without --op. It differs from a command that computes in its outputs: highlights and reports."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from imgops.batch.folders import is_narrowed
from imgops.batch.gather import Argument, Gathered, gather
from imgops.batch.jobs import Batch, Job, JobStep, Previewed
from imgops.batch.workers import Workers
from imgops.commands.compare import highlights
from imgops.commands.compare import jobs as verdict_steps
from imgops.commands.compute import ComputeRun, OutputPlanner, output_file_name
from imgops.commands.option_checks import asked_extension
from imgops.commands.run import Plan
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import UsageError, WriteError
from imgops.io.publish import STANDARD_STREAM, Output

if TYPE_CHECKING:
    from imgops.report.preview_data import Preview


class CompareRun(ComputeRun):
    """Gives a verdict for each pair, a highlight for each that fails, and the reports at the end."""

    unpaired_is_error = False

    _junit: Output | None
    _stale_highlights: Sequence[Output]  # from an earlier run; they are removed before new ones are written

    def check_outputs(self, options: Options) -> None:
        for name in filter(None, (*options.report, options.junit)):
            if name == STANDARD_STREAM or name.endswith(("/", os.sep)):
                raise UsageError(f"--report and --junit take a file's name, not {name}")
        for name in options.report:
            if (extension := os.path.splitext(name)[1]).lower() not in ("", ".html", ".htm", ".md"):
                raise UsageError(
                    f"--report {name}: imgops writes no {extension} report; end the name in .html or .md, "
                    "or use --json or --junit"
                )

    def gather(self, arguments: Sequence[Argument], options: Options) -> Gathered:
        return gather(arguments, options, self, for_verdict=True)

    def output_extension(self, options: Options, into_folder: bool) -> str | None:
        if asked_extension(output_file_name(options, into_folder), options) not in (None, "png"):
            raise UsageError(
                f"{options.output}: a highlight is a PNG; end the name in .png, or use --op ne to write a mask"
            )
        return "png" if options.output else None

    def place_outputs(self, batch: Batch, gathered: Gathered, into_folder: bool) -> Plan:
        planner, options = _HighlightPlanner(batch, gathered, into_folder, self.workers), batch.options
        jobs = planner.jobs_with_outputs()
        reports = [planner.claim_report(name, "--report") for name in options.report]
        self._junit = planner.claim_report(options.junit, "--junit") if options.junit else None
        self._stale_highlights = planner.stale_highlights(jobs)
        return Plan(batch, jobs, gathered.many, gathered.passed_over, reports=reports)

    def hint(self, arguments: Sequence[Argument]) -> None:
        """Comparing many files with the last of them is nothing unusual."""

    def results(self) -> Generator[Result, None, None]:
        if (self.plan.reports or self._junit) and not self.given_options.dry_run:
            return self._verdicts_and_reports()
        return self._verdicts(self.plan.batch, {})

    def _verdicts(self, batch: Batch, previews: dict[int, "Preview"]) -> Generator[Result, None, None]:
        """Yield each job's result. The previews that come with failures are put into `previews`, by job number."""
        options = batch.options
        if not options.dry_run:
            _remove_highlights(self._stale_highlights)

        def is_pending(job: Job) -> bool:
            if not job.early_result:
                return True
            # A file without a partner is still decoded if it would pass, or if a report would show it.
            status = job.early_result.status
            is_read = status == "added" or (status == "unpaired" and bool(options.report or options.junit))
            return is_read and not options.dry_run

        step: JobStep[Result | Previewed] = verdict_steps.check if options.dry_run else verdict_steps.compare
        jobs, warm_up = verdict_steps.head_start(batch, self.plan.jobs, self.workers)
        with closing(self.run_jobs(step, batch, jobs, warm_up, is_pending)) as outcomes:
            for index, outcome in enumerate(outcomes):
                if isinstance(outcome, Previewed):
                    previews[index] = outcome.preview
                    yield outcome.result
                else:
                    yield outcome

    def _verdicts_and_reports(self) -> Generator[Result, None, None]:
        """Yield each job's result, and write the reports after the last."""
        from imgops.report.cases import Case
        from imgops.report.kinds import ReportKind, early_room, kind_of_report
        from imgops.report.write import write_reports

        batch, jobs = self.plan.batch, self.plan.jobs
        reports: dict[Output, ReportKind] = {output: kind_of_report(output.name) for output in self.plan.reports}
        if self._junit:
            reports[self._junit] = "junit"

        cases: list[Case] = []
        previews: dict[int, Preview] = {}
        with_previews = batch._replace(preview_room=early_room(reports.values(), len(jobs)))
        with closing(self._verdicts(with_previews, previews)) as results:
            for index, (job, result) in enumerate(zip(jobs, results, strict=True)):
                cases.append(Case(job.title, result, batch.options_of(job), previews.get(index)))
                yield result

        def make_previews(indices: Sequence[int], room: int) -> Generator["Preview | Result", None, None]:
            failures = [jobs[index]._replace(early_result=cases[index].result) for index in indices]
            return self.workers.map(verdict_steps.illustrate, batch._replace(preview_room=room), failures, "report")

        write_reports(reports, self.arguments, self.given_options, cases, make_previews)


class _HighlightPlanner(OutputPlanner):
    """Places highlights and reports. Each carries a mark, by which a rerun knows that it may replace the file."""

    can_resume = False

    def __init__(self, batch: Batch, gathered: Gathered, into_folder: bool, workers: Workers) -> None:
        super().__init__(batch, gathered, into_folder, workers)
        self._tree = ""  # the path of A's folder, relative to the folder of highlights
        if into_folder and batch.options.output and gathered.folders:
            self._tree = os.path.relpath(gathered.folders[0].path, os.path.realpath(batch.options.output))

    def may_replace(self, output: Output) -> bool:
        return highlights.mark_of(output.path) is not None

    def mark_for(self, relative: str) -> str:
        return highlights.highlight_mark(self._tree, relative)

    def claim_report(self, name: str, option: str) -> Output:
        """Return the output for the report that this option names."""
        return self.permitted(self.guard.claim(name, option))

    def stale_highlights(self, jobs: Sequence[Job]) -> list[Output]:
        """Return the highlights that an earlier run left. Every output must have been claimed before."""
        options = self.batch.options
        stale = list(highlights.earlier_highlights(jobs, self.gathered.many))
        if self._tree and options.output and not is_narrowed(options):  # a pair that is filtered out is not gone
            stale += highlights.orphaned_highlights(options.output, self._tree, self.guard)
        return stale


def _remove_highlights(stale: Sequence[Output]) -> None:
    for output in stale:
        try:
            with suppress(FileNotFoundError):
                os.remove(output.path)
        except OSError as error:
            raise WriteError(f"{output.name}: this old highlight cannot be removed: {error.strerror}") from None
