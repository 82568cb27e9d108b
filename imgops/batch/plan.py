"""The plan: every job with its output, checked before anything is written."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from imgops.batch.jobs import Job, Task
from imgops.batch.naming import Namer, is_folder_output
from imgops.batch.work import Item, Work, gather, split_operands
from imgops.errors import ImgopsError, UsageError
from imgops.files import listing, marks
from imgops.files.claims import Claims
from imgops.files.extension import asked_extension
from imgops.files.named import with_files
from imgops.files.publish import STANDARD_STREAM, Output, exists_error
from imgops.formats import read_header
from imgops.job.inputs import Cache, open_shared
from imgops.job.memory import memory_source
from imgops.resolve import rules
from imgops.spec.given import Frames
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.result import Result


class Entry(NamedTuple):
    title: str  # its place in the tree
    job: Job | None
    settled: Result | None = None  # its result, if the plan has decided that already


class Plan(NamedTuple):
    task: Task
    entries: list[Entry]
    many: bool
    reports: dict[str, Output]  # by option
    stale: list[Output]  # old highlights, which go before new ones come


def _inputs(work: Work, task: Task) -> Iterator[Input]:
    yield from (file for item in work.items for file in (item.a, item.b) if file)
    fields = [each for each in task.options.values() if isinstance(each, Frames)]
    origins = (*task.options["ignore"], *(origin for field in fields for origin in field.origins))
    yield from (origin for origin in origins if isinstance(origin, Input))
    yield from work.idle


def _settled(item: Item, status: str, message: str | None) -> Result:
    return Result(item.a and item.a.name, item.b and item.b.name, None, status, message)


def _old_highlights(folder: str, tree: str, claims: Claims) -> Iterator[Output]:
    """The highlights that an earlier run over this tree made for files that are no longer paired."""
    for parent, _, names in os.walk(folder):
        for name in (os.path.join(parent, each) for each in names if each.endswith(".png")):
            relative, path = os.path.relpath(name, folder).replace(os.sep, "/"), os.path.realpath(name)
            own = not claims.has(path) and marks.mark_of(path) == marks.highlight_mark(tree, relative)
            if own and not os.path.islink(name) and not claims.input_at(os.stat(path)):
                yield Output(name, path)


def _task(verb: str, given: Sequence[str], options: Options, temporaries: ExitStack) -> tuple[Task, Work, bool]:
    """The task, the work, and whether the output is a folder."""
    a_names, b_name = split_operands(verb, given, options)
    number = listing.as_number(b_name) if b_name is not None else None
    if number is not None:
        rules.check_number(options)
    options, name = with_files(options, temporaries, memory_source), options["output"]
    if name is None and verb != "verdict" and "dry_run" not in options:
        raise UsageError(
            f"{'compare --op' if verb == 'mask' else verb} needs -o with the file or folder to write, or -o - for standard output"
        )
    if STANDARD_STREAM in (options["report"], options["junit"]):
        raise UsageError("--report and --junit take a file's name, not -")
    work = gather(a_names, None if number else b_name, options, temporaries)
    folder = is_folder_output(name, work, options)
    extension = asked_extension(None if folder or name == STANDARD_STREAM else name, options)
    if verb == "verdict" and extension not in (None, "png"):
        raise UsageError(f"{name}: a highlight is a PNG; end the name in .png, or use --op ne to write a mask")
    rules.check_encoding(options, extension)
    cache = temporaries.enter_context(closing(Cache([work.common] if work.common else [])))
    return Task(verb, options, cache, number, None if verb == "verdict" else extension), work, folder


class _Planner:
    def __init__(self, task: Task, work: Work, folder: bool) -> None:
        self._options, self._work, self._folder = task.options, work, folder
        self._extension, self._verdict = task.extension, task.verb == "verdict"
        self._claims, self._namer = Claims(lambda: _inputs(work, task)), Namer(task)
        self._marked: list[Output] = []
        sweeps = self._verdict and folder and work.root
        self._tree = os.path.relpath(str(work.root), os.path.realpath(self._options["output"])) if sweeps else ""

    def entry(self, item: Item) -> Entry:
        if item.status or not item.a:
            lone = (item.a or item.b) if item.status == "unpaired" else None  # a report shows it, paired with itself
            return Entry(item.relative, lone and Job(lone, lone), _settled(item, str(item.status), item.message))
        if (name := self._options["output"]) is None:
            return Entry(item.relative, Job(item.a, item.b))
        relative, extension = "", self._extension
        if self._folder:
            try:
                relative, extension = self._namer.name(item)
            except ImgopsError as error:
                return Entry(item.relative, None, _settled(item, "error", str(error)))
            name = os.path.join(name, relative)
        output = self._claims.claim(name, (item.b if item.b and item.a == self._work.common else item.a).name)
        job = Job(
            item.a, item.b, output, extension, marks.highlight_mark(self._tree, relative) if self._verdict else None
        )
        if output.replace:
            if "skip_existing" in self._options:
                return Entry(item.relative, job, job.result("skipped", output=output.name))
            if self._verdict and marks.mark_of(output.path):
                self._marked.append(output)
            elif "overwrite" not in self._options:
                raise exists_error(output.name, resumable=not self._verdict)
        return Entry(item.relative, job)

    def report(self, key: str) -> Output:
        output = self._claims.claim(self._options[key], f"--{key}")
        if output.replace and "overwrite" not in self._options and not marks.mark_of(output.path):
            raise exists_error(output.name)
        return output

    def stale(self) -> list[Output]:
        """Once everything is claimed: the highlights of earlier runs."""
        unclaimed = _old_highlights(self._options["output"], self._tree, self._claims) if self._tree else ()
        return [*self._marked, *unclaimed]


def make_plan(verb: str, given: Sequence[str], options: Options, resources: ExitStack) -> Plan:
    """`resources` keeps the temporary and open files until the plan has run."""
    task, work, folder = _task(verb, given, options, resources)
    # What is wrong with an operand that every job has is said once.
    open_shared(task.options, task.cache)
    if work.common:
        read_header(work.common, options)
    planner = _Planner(task, work, folder)
    entries = list(map(planner.entry, work.items))
    reports = {key: planner.report(key) for key in ("report", "junit") if key in options}
    return Plan(task, entries, work.many, reports, planner.stale())
