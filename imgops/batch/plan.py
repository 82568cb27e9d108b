"""The plan: every job with its output, checked before anything is written."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from imgops import formats
from imgops.batch import highlights, naming
from imgops.batch.arguments import combine_hint, sort_arguments
from imgops.batch.folders import is_narrowed
from imgops.batch.gather import Gathered, gather, gather_frames
from imgops.batch.jobs import with_files
from imgops.batch.model import Batch, Job
from imgops.batch.workers import Workers
from imgops.errors import UsageError
from imgops.files.claims import Claims, NameTooLongError
from imgops.files.extension import asked_extension
from imgops.files.named import files_of
from imgops.files.publish import STANDARD_STREAM, Output, exists_error
from imgops.job.inputs import Cache
from imgops.resolve import rules
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.result import Result


class Plan(NamedTuple):
    batch: Batch
    jobs: list[Job]
    many: bool  # the operands could stand for several results
    passed_over: int = 0  # the files in its folders that are no images
    hint: str | None = None  # of a likely mistake
    reports: Sequence[Output] = ()
    junit: Output | None = None
    stale: Sequence[Output] = ()  # old highlights, which go before new ones come


def named_files(options: Options, jobs: Sequence[Job]) -> Iterator[Input]:
    """The files that options and rules name."""
    if "rules" in options:
        yield Input(options["rules"], options["rules"])
    for each in {id(own): own for own in (options, *(job.options for job in jobs if job.options))}.values():
        yield from files_of(each)


def _all_inputs(options: Options, gathered: Gathered) -> Iterator[Input]:
    yield from named_files(options, gathered.jobs)
    yield from {file for job in gathered.jobs for file in job.files}.union(
        *(folder.files.values() for folder in gathered.folders)  # --lag may leave some of them in no job
    )


def start_batch(
    verb: str, options: Options, gathered: Gathered, workers: Workers, resources: ExitStack
) -> tuple[Batch, list[Job]]:
    """Open what the jobs share, so that what is wrong with it is said once; and give each job its options."""
    batch = Batch(verb, options, resources.enter_context(closing(Cache(gathered.common))))
    if any(files_of(options)):
        from imgops.job.inputs import open_shared

        open_shared(options, batch.cache)
    for file in gathered.common:
        formats.read_header(file, options)
    jobs = gathered.jobs
    if "rules" in options:
        from imgops.batch.rule_file import with_rules

        jobs = with_rules(jobs, options, resources)
    workers.connect(jobs)
    return batch, jobs


def _check_options(verb: str, options: Options) -> None:
    if verb != "verdict" and "output" not in options and "dry_run" not in options:
        command = "compare --op" if verb == "mask" else verb
        raise UsageError(f"{command} needs -o with the file or folder to write, or -o - for standard output")
    if verb != "verdict" and options["unpaired"] == "allow-added":
        raise UsageError("--unpaired allow-added applies only to compare without --op; use --unpaired skip")
    if STANDARD_STREAM in (*options["report"], options["junit"]):
        raise UsageError("--report and --junit take a file's name, not -")


def _extension(verb: str, options: Options, into_folder: bool) -> str | None:
    name = options["output"]
    extension = asked_extension(None if into_folder or name == STANDARD_STREAM else name, options)
    if verb == "verdict" and extension not in (None, "png"):
        raise UsageError(f"{name}: a highlight is a PNG; end the name in .png, or use --op ne to write a mask")
    rules.check_encoding(options, extension)
    return "png" if verb == "verdict" and name else extension


def _is_whole(batch: Batch, job: Job) -> bool:
    assert job.output
    return formats.is_whole(job.output.path)


class _Outputs:
    """Gives each job and report its place."""

    def __init__(self, batch: Batch, gathered: Gathered, into_folder: bool, workers: Workers) -> None:
        self._batch, self._options, self._workers = batch, batch.options, workers
        self._into_folder, self._gathered = into_folder, gathered
        self._claims = Claims(lambda: _all_inputs(batch.options, gathered))
        self._tree = ""  # where the folder that highlights are of lies, seen from theirs
        if batch.verb == "verdict" and into_folder and gathered.folders:
            self._tree = os.path.relpath(gathered.folders[0].path, os.path.realpath(self._options["output"]))

    def _claim(self, name: str, owner: str) -> Output:
        output = self._claims.claim(name, owner)
        if "overwrite" in self._options:
            return output._replace(replace=True)  # also a file that another run puts there meanwhile
        is_verdict = self._batch.verb == "verdict"
        if not output.replace or "skip_existing" in self._options or (is_verdict and highlights.mark_of(output.path)):
            return output
        raise exists_error(output.name, resumable=not is_verdict)

    def _place(self, job: Job, extension: str | Result | None) -> Job:
        if isinstance(extension, Result):
            return job._replace(known=extension)
        name = self._options["output"]
        relative = os.path.basename(name)
        if self._into_folder:
            assert extension
            relative = naming.name_in_folder(job, extension, asked=bool(self._batch.extension))
            name = os.path.join(name, relative)
        owner = next(file.name for file in job.files if file not in self._gathered.common)
        try:
            output = self._claim(name, owner)
        except NameTooLongError as error:
            return job._replace(known=job.result("error", str(error)))
        mark = highlights.highlight_mark(self._tree, relative) if self._batch.verb == "verdict" else None
        return job._replace(output=output, extension=extension, mark=mark)

    def _skip_whole(self, jobs: list[Job]) -> None:
        """--skip-existing. A power cut may have left an output empty or short, and that one is redone."""
        existing = [index for index, job in enumerate(jobs) if job.output and job.output.replace]
        answers = list(self._workers.map_quick(_is_whole, self._batch, [jobs[index] for index in existing]))
        for index, whole in zip(existing, answers, strict=True):
            job = jobs[index]
            if isinstance(whole, Result):
                jobs[index] = job._replace(known=whole)
            elif whole and job.output:
                jobs[index] = job._replace(known=job.result("skipped", output=job.output.name))

    def placed_jobs(self) -> list[Job]:
        jobs, batch = self._gathered.jobs, self._batch
        if "output" not in self._options:
            return jobs
        due = [job for job in jobs if not job.known]
        extensions: Generator[str | Result | None, None, None] = (batch.extension for _ in due)
        if self._into_folder and not batch.extension:
            extensions = self._workers.map_quick(naming.automatic_format, batch, due)
        with closing(extensions):
            placed = [job if job.known else self._place(job, next(extensions)) for job in jobs]
        if "skip_existing" in self._options:
            self._skip_whole(placed)
        return placed

    def reports(self) -> tuple[list[Output], Output | None]:
        reports = [self._claim(name, "--report") for name in self._options["report"]]
        return reports, self._claim(self._options["junit"], "--junit") if "junit" in self._options else None

    def stale_highlights(self, jobs: Sequence[Job]) -> list[Output]:
        """To be asked once everything is claimed."""
        if self._batch.verb != "verdict":
            return []
        stale = list(highlights.earlier_highlights(jobs, self._gathered.many))
        if self._tree and not is_narrowed(self._options):  # a pair that is left out is not gone
            stale += highlights.orphaned_highlights(self._options["output"], self._tree, self._claims)
        return stale


def make_plan(verb: str, given: Sequence[str], options: Options, workers: Workers, resources: ExitStack) -> Plan:
    """`resources` keeps the temporary and open files until the plan has run."""
    arguments, options = sort_arguments(verb, given, options)
    _check_options(verb, options)
    options = with_files(options, resources)
    if verb == "combine":
        gathered = gather_frames(arguments, options, resources)
    else:
        gathered = gather(verb, arguments, options, resources)
    into_folder = naming.is_folder_output(options["output"], gathered.many, options)
    extension = _extension(verb, options, into_folder)
    batch, jobs = start_batch(verb, options, gathered, workers, resources)
    batch = batch._replace(extension=extension)

    outputs = _Outputs(batch, gathered._replace(jobs=jobs), into_folder, workers)
    jobs = outputs.placed_jobs()
    reports, junit = outputs.reports()
    stale = outputs.stale_highlights(jobs)
    return Plan(batch, jobs, gathered.many, gathered.passed_over, combine_hint(verb, arguments), reports, junit, stale)
