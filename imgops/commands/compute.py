"""Runs a command that writes a file for each job: arithmetic, masks, `normalize`, `combine` and `calc`."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from imgops.batch import jobs as job_steps
from imgops.batch import naming
from imgops.batch.gather import Argument, GatheredJobs, gather_frame_jobs, gather_jobs
from imgops.batch.jobs import Batch, Job, JobStep, ResultWithPreview
from imgops.batch.workers import Workers
from imgops.commands.arguments import combine_hint, parse_operands
from imgops.commands.option_checks import check_encoding, requested_extension
from imgops.commands.run import Plan, Run
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import SyntaxMistake, UsageError
from imgops.io.listing import resolve_option_files
from imgops.io.output_guard import OutputGuard, resolve_destination
from imgops.io.publish import STANDARD_STREAM, Output, exists_error

Outcome = TypeVar("Outcome", bound=Result | ResultWithPreview)


class ComputeRun(Run):
    """Plans an output for each file or pair, and has the workers compute and write them.

    `CompareRun` overrides the methods that `make_plan` calls, to plan highlights and reports instead.
    """

    def make_plan(self) -> Plan:
        """Parse the operands, list and pair their files, and give each job its output."""
        arguments, options = parse_operands(self.command, self.arguments, self.parsed_options)
        self.check_outputs(options)
        options = resolve_option_files(options, self)
        gathered = self.gather(arguments, options)
        into_folder = naming.is_folder_output(options.output, gathered.has_many_results, options)
        extension = self.output_extension(options, into_folder)
        batch, gathered = self.start_batch(options, gathered)
        plan = self.place_outputs(batch._replace(extension=extension), gathered, into_folder)
        return plan._replace(hint=self.hint(arguments))

    def check_outputs(self, options: Options) -> None:
        """Refuse output options that are missing or do not apply, before any folder is listed."""
        if not options.output and not options.dry_run:
            title = f"{self.command.name} --op" if options.op else self.command.name
            raise SyntaxMistake(f"{title} needs -o with the file or folder to write, or -o - for standard output")
        if options.unpaired == "allow-added":
            raise UsageError("--unpaired allow-added applies only to compare without --op; use --unpaired skip")

    def gather(self, arguments: Sequence[Argument], options: Options) -> GatheredJobs:
        """List and pair the input files, and return a job for each result."""
        if self.command.operands == "frames":
            return gather_frame_jobs(arguments, options, self)
        return gather_jobs(arguments, options, self)

    def output_extension(self, options: Options, into_folder: bool) -> str | None:
        """Return the file extension that -o or --format asks for, or None if it is to be chosen for each result."""
        extension = requested_extension(output_file_name(options, into_folder), options)
        check_encoding(options, extension)
        return extension

    def place_outputs(self, batch: Batch, gathered: GatheredJobs, into_folder: bool) -> Plan:
        """Give each job its output file, and return the plan."""
        jobs = OutputPlanner(batch, gathered, into_folder, self.workers).jobs_with_outputs()
        return Plan(batch, jobs, gathered.has_many_results, gathered.non_image_count)

    def hint(self, arguments: Sequence[Argument]) -> str | None:
        """Return a warning if the operands look like a mistake."""
        return combine_hint(self.command, arguments)

    def results(self) -> Generator[Result, None, None]:
        """Measure any --shared statistics, then write each job's output, or under --dry-run only check the job."""
        batch, jobs = self.plan.batch, self.plan.jobs
        if batch.options.shared and not batch.options.dry_run:
            from imgops.batch.shared_statistics import add_shared_statistics

            batch, jobs = add_shared_statistics(batch, jobs, self.workers)
        step = job_steps.check_job if batch.options.dry_run else job_steps.write_job
        yield from self.run_jobs(
            step, batch, jobs, warm_up=job_steps.check_job, must_run=lambda job: not job.early_result
        )

    def run_jobs(
        self,
        step: JobStep[Outcome],
        batch: Batch,
        jobs: Sequence[Job],
        warm_up: JobStep[Result] | None,
        must_run: Callable[[Job], bool],
    ) -> Generator[Outcome | Result, None, None]:
        """Yield one outcome for every job, in order, sending to the workers only the jobs that `must_run` selects.

        A selected job's outcome is what `step` gives. Every other job must have an early result, which is its outcome.
        `warm_up` is passed to `Workers.map`.
        """
        jobs_to_run = list(filter(must_run, jobs))
        with closing(self.workers.map(step, batch, jobs_to_run, warm_up=warm_up)) as outcomes:
            for job in jobs:
                if job.early_result and not must_run(job):
                    yield job.early_result
                elif self.workers.on_cluster:
                    yield _error_if_output_is_missing(job, next(outcomes))
                else:
                    yield next(outcomes)


def output_file_name(options: Options, into_folder: bool) -> str | None:
    """Return what -o names, unless that is a folder or standard output."""
    return None if into_folder or options.output == STANDARD_STREAM else options.output


class OutputPlanner:
    """Gives each job its output file, and refuses a file that is an input, is another job's, or may not be replaced.

    The planner of `compare` overrides `may_replace_without_overwrite` and `ownership_mark_for`.
    """

    suggests_skip_existing = True  # in the error for an output that exists

    def __init__(self, batch: Batch, gathered: GatheredJobs, into_folder: bool, workers: Workers) -> None:
        self.batch = batch
        self.gathered = gathered
        self.guard = OutputGuard(lambda: _all_inputs(gathered))
        self._into_folder = into_folder
        self._workers = workers

    def jobs_with_outputs(self) -> list[Job]:
        """Return the jobs, each with its output unless it has its result already."""
        jobs, name = self.gathered.jobs, self.batch.options.output
        if name is None:
            return jobs
        if not self._into_folder:
            return [self._plan_single_file(job, name) for job in jobs]
        folder = os.path.realpath(name)
        # This raises for a fault in the folder itself, which every job would otherwise report.
        resolve_destination(name, os.path.join(folder, os.curdir))
        pending = [job for job in jobs if not job.early_result]
        naming.require_safe_tensor_keys(pending)
        # A format that was asked for needs no headers, so then every output is named here.
        free_names = set() if self.batch.extension else naming.find_free_names(folder, pending)
        to_name = [job for job in pending if job.title not in free_names]

        with closing(self._workers.map_planning(partial(naming.name_output, folder), self.batch, to_name)) as names:

            def plan(job: Job) -> Job:
                if job.title in free_names:
                    return job._replace(output_folder=folder)
                return self._plan_in_folder(job, next(names))

            return [job if job.early_result else plan(job) for job in jobs]

    def may_replace_without_overwrite(self, output: Output) -> bool:
        """Return whether a file that already exists at the output's path is allowed although --overwrite is not given.

        It is under --skip-existing, which keeps a file that is complete and up to date, and replaces any other.
        """
        return self.batch.options.skip_existing

    def ownership_mark_for(self, relative: str) -> str | None:
        """Return the comment to embed in an output, by which a later run can tell that imgops wrote the file.

        `relative` is the output's path in the output folder. Only the highlights of `compare` get such a mark.
        """
        return None

    def require_replaceable(self, output: Output) -> Output:
        """Return the output with `may_replace` set as the options allow. Raise if it exists and must be kept."""
        if self.batch.options.overwrite:
            return output._replace(may_replace=True)  # also a file that another run puts there meanwhile
        if not output.exists:
            return output
        if not self.may_replace_without_overwrite(output):
            raise exists_error(output.name, resumable=self.suggests_skip_existing)
        return output._replace(may_replace=True)

    def _assign_output(self, job: Job, output: Output, relative: str, extension: str | None, is_kept: bool) -> Job:
        """Return the job with its output, and with a "skipped" result if --skip-existing keeps the file there."""
        early_result = job.make_result("skipped", output=output.name) if is_kept else None
        output = self.require_replaceable(output)
        return Job(
            job.title, job.operands, early_result, job.options, output, extension, self.ownership_mark_for(relative)
        )

    def _plan_single_file(self, job: Job, name: str) -> Job:
        """Return the job with the file that -o names as its output."""
        output = self.guard.claim(name, job.title)
        is_kept = output.exists and naming.can_skip_existing(output.path, self.batch, job)
        return self._assign_output(job, output, os.path.basename(output.name), self.batch.extension, is_kept)

    def _plan_in_folder(self, job: Job, output_name: naming.OutputName | Result) -> Job:
        """Return the job with its output in the output folder, or with the error that naming that output gave."""
        if isinstance(output_name, Result):
            return job._replace(early_result=output_name)
        # An error about two jobs with one output names each job by a file that is its own.
        owner = next((file.name for file in job.files if file not in self.gathered.common_files), job.names[0])
        output = self.guard.claim_destination(output_name.destination, owner)
        return self._assign_output(job, output, output_name.relative, output_name.extension, output_name.is_kept)


def _all_inputs(gathered: GatheredJobs) -> set[InputFile]:
    """Return every file that the command reads or lists, none of which may be replaced."""
    in_jobs = (file for job in gathered.jobs for file in job.files)
    in_folders = (file for folder in gathered.folders for file in folder.files.values())  # --lag leaves some in no job
    return {*in_jobs, *in_folders, *gathered.option_files}


def _is_visible(path: str) -> bool:
    """Return whether a file that another machine wrote is here. Listing its folder refreshes a mount's cache."""
    folder = os.path.dirname(path)
    return os.path.exists(path) or (os.path.isdir(folder) and os.path.basename(path) in os.listdir(folder))


def _error_if_output_is_missing(job: Job, outcome: Outcome | Result) -> Outcome | Result:
    """Return the outcome of a job that ran on a cluster, or an error if its output cannot be seen from here."""
    result = outcome.result if isinstance(outcome, ResultWithPreview) else outcome
    assert isinstance(result, Result)
    if result.output and not _is_visible(os.path.realpath(result.output)):
        return job.make_result(
            "error", f"{result.output}: a worker wrote it, but it is not here; share the output folder"
        )
    return outcome
