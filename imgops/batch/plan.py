"""The plan: every job with its output, checked before anything is written."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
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
from imgops.files.claims import Claims, locate
from imgops.files.extension import asked_extension
from imgops.files.named import files_of
from imgops.files.publish import STANDARD_STREAM, Output, exists_error
from imgops.job.cache import Cache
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
    every_file: Sequence[Input] = ()  # for `accept`: all that its folders hold, whatever the filters


def _all_inputs(gathered: Gathered) -> set[Input]:
    in_jobs = (file for job in gathered.jobs for file in job.files)
    in_folders = (file for folder in gathered.folders for file in folder.files.values())  # --lag leaves some in no job
    return {*in_jobs, *in_folders, *gathered.named}


def _under_rules(gathered: Gathered, options: Options, resources: ExitStack, must_match: bool) -> Gathered:
    from imgops.batch.rule_file import read_rules, require_rules_to_match, with_rules

    found = read_rules(options, resources)
    if must_match and len(gathered.folders) == 2:
        require_rules_to_match(options["rules"], found, gathered.folders)
    named = [Input(options["rules"], options["rules"]), *(file for rule in found for file in files_of(rule.options))]
    return gathered._replace(jobs=with_rules(gathered.jobs, options, found), named=[*gathered.named, *named])


def start_batch(
    verb: str, options: Options, gathered: Gathered, workers: Workers, resources: ExitStack, rules_must_match: bool
) -> tuple[Batch, Gathered]:
    """Open what the jobs share, so that what is wrong with it is said once; and give each job its options."""
    batch = Batch(verb, options, resources.enter_context(closing(Cache(gathered.common))))
    if "device" in options and "scheduler" not in options:  # on a cluster it is the workers that have it
        from imgops.job.device import require_device

        require_device(options)
    gathered = gathered._replace(named=list(files_of(options)))
    if gathered.named:
        from imgops.job.opening import open_named

        open_named(options, batch.cache)
    for file in gathered.common:
        if "raw" in options:  # its type may depend on its place among the operands
            formats.format_of(file, options)
        else:
            formats.read_header(file, options)
    if "rules" in options:
        gathered = _under_rules(gathered, options, resources, rules_must_match)
    workers.connect(gathered.jobs)
    return batch, gathered


def _check_options(verb: str, options: Options) -> None:
    if verb != "verdict" and "output" not in options and "dry_run" not in options:
        command = "compare --op" if verb == "mask" else verb
        raise UsageError(f"{command} needs -o with the file or folder to write, or -o - for standard output")
    if verb != "verdict" and options["unpaired"] == "allow-added":
        raise UsageError("--unpaired allow-added applies only to compare without --op; use --unpaired skip")
    for name in filter(None, (*options["report"], options["junit"])):
        if name == STANDARD_STREAM or name.endswith(("/", os.sep)):
            raise UsageError(f"--report and --junit take a file's name, not {name}")
    for name in options["report"]:
        if (extension := os.path.splitext(name)[1]).lower() not in ("", ".html", ".htm", ".md"):
            raise UsageError(
                f"--report {name}: imgops writes no {extension} report; end the name in .html or .md, "
                "or use --json or --junit"
            )


def _extension(verb: str, options: Options, into_folder: bool) -> str | None:
    name = options["output"]
    extension = asked_extension(None if into_folder or name == STANDARD_STREAM else name, options)
    if verb == "verdict" and extension not in (None, "png"):
        raise UsageError(f"{name}: a highlight is a PNG; end the name in .png, or use --op ne to write a mask")
    rules.check_encoding(options, extension)
    return "png" if verb == "verdict" and name else extension


class _Outputs:
    """Gives each job and report its place."""

    def __init__(self, batch: Batch, gathered: Gathered, into_folder: bool, workers: Workers) -> None:
        self._batch, self._options, self._workers = batch, batch.options, workers
        self._into_folder, self._gathered = into_folder, gathered
        self._claims = Claims(lambda: _all_inputs(gathered))
        self._tree = ""  # where the folder that highlights are of lies, seen from theirs
        if batch.verb == "verdict" and into_folder and gathered.folders:
            self._tree = os.path.relpath(gathered.folders[0].path, os.path.realpath(self._options["output"]))

    def _permitted(self, output: Output) -> Output:
        """Refuse to replace a file unasked."""
        if "overwrite" in self._options:
            return Output(output.name, output.path, replace=True)  # also a file that another run puts there meanwhile
        is_verdict = self._batch.verb == "verdict"
        if not output.replace or "skip_existing" in self._options or (is_verdict and highlights.mark_of(output.path)):
            return output
        raise exists_error(output.name, resumable=not is_verdict)

    def _with_output(self, job: Job, output: Output, relative: str, extension: str | None, is_kept: bool) -> Job:
        known = job.result("skipped", output=output.name) if is_kept else None
        mark = highlights.highlight_mark(self._tree, relative) if self._batch.verb == "verdict" else None
        return Job(job.title, job.operands, known, job.options, self._permitted(output), extension, mark)

    def _into_file(self, job: Job) -> Job:
        output = self._claims.claim(self._options["output"], job.title)
        is_kept = output.replace and naming.is_kept(output.path, self._batch, job)
        return self._with_output(job, output, os.path.basename(output.name), self._batch.extension, is_kept)

    def _in_folder(self, job: Job, named: naming.Named | Result) -> Job:
        if isinstance(named, Result):
            return job._replace(known=named)
        owner = next((file.name for file in job.files if file not in self._gathered.common), job.names[0])
        output = self._claims.claim_place(named.place, owner)
        return self._with_output(job, output, named.relative, named.extension, named.is_kept)

    def placed_jobs(self) -> list[Job]:
        jobs, name = self._gathered.jobs, self._options["output"]
        if name is None:
            return jobs
        if not self._into_folder:
            return list(map(self._into_file, jobs))
        folder = os.path.realpath(name)
        locate(name, os.path.join(folder, os.curdir))  # what is wrong with the folder itself is said once
        due = [job for job in jobs if not job.known]
        naming.require_keys_as_names(due)
        with closing(self._workers.map_quick(partial(naming.name_output, folder), self._batch, due)) as names:
            return [job if job.known else self._in_folder(job, next(names)) for job in jobs]

    def reports(self) -> tuple[list[Output], Output | None]:
        reports = [self._permitted(self._claims.claim(name, "--report")) for name in self._options["report"]]
        junit = self._options["junit"]
        return reports, junit and self._permitted(self._claims.claim(junit, "--junit"))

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
    batch, gathered = start_batch(verb, options, gathered, workers, resources, rules_must_match=True)
    batch = batch._replace(extension=extension)

    outputs = _Outputs(batch, gathered, into_folder, workers)
    jobs = outputs.placed_jobs()
    reports, junit = outputs.reports()
    stale = outputs.stale_highlights(jobs)
    return Plan(batch, jobs, gathered.many, gathered.passed_over, combine_hint(verb, arguments), reports, junit, stale)
