"""The plan: every job with its output, checked before anything is written."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from imgops.batch import marks, operands
from imgops.batch.outputs import Claims
from imgops.batch.work import Item, Work, gather, split_operands, task_for
from imgops.errors import ImgopsError, UsageError, WriteError
from imgops.formats import Input, format_of, read_header
from imgops.formats.atomic import STANDARD_STREAM, Output, exists_error
from imgops.job.run import Job
from imgops.job.workbench import Task, Workbench
from imgops.spec import rules
from imgops.spec.filetypes import FILE_TYPES, WRITTEN_EXTENSIONS, automatic_format, split_extension
from imgops.spec.header import Header
from imgops.spec.options import Options
from imgops.spec.result import Result


class Entry(NamedTuple):
    title: str  # its place in the tree
    job: Job | None
    settled: Result | None = None  # its result, if the plan has decided that already


class Plan(NamedTuple):
    bench: Workbench
    entries: list[Entry]
    many: bool
    reports: dict[str, Output]  # by option
    stale: list[Output]  # old highlights, which go before new ones come


def asked_extension(name: str | None, options: Options) -> str | None:
    """The format that an output file's name or --format asks for."""
    own = os.path.splitext(name)[1][1:].lower() if name else ""
    if name and own not in WRITTEN_EXTENSIONS:
        if "format" in options and not split_extension(name)[1]:
            return options["format"]
        raise WriteError(
            f"{name}: imgops does not write {f'.{own}' if own else 'a file without an extension'}; "
            "end the name in .png, .tif, .npy or another format's extension, or in / for a folder"
        )
    if (
        own
        and "format" in options
        and not any({own, options["format"]} <= {*kind.extensions} for kind in FILE_TYPES.values())
    ):
        raise UsageError(f"--format {options['format']} contradicts the name {name}; leave it out")
    return own or options["format"]


def _is_folder_output(name: str | None, work: Work, options: Options) -> bool:
    if name == STANDARD_STREAM:
        if work.many or "json" in options or "scheduler" in options:
            raise UsageError("-o - takes one result, and neither --json nor --scheduler; write to a file or folder")
        if sys.stdout is None or sys.stdout.isatty():
            raise UsageError("-o - would print an image on the terminal; pipe it on, or name a file")
        return False
    if name is None or name.endswith(("/", os.sep)) or os.path.isdir(name):
        return name is not None
    if work.many and (split_extension(name)[1] or os.path.exists(name)):
        raise UsageError(f"{name}: these operands give a folder of results, not one file; name a folder, such as out/")
    return work.many


class _Namer:
    """Names the outputs in a folder. Each keeps A's format if it can, which takes the headers to know."""

    def __init__(self, bench: Workbench) -> None:
        self._bench, self._common = bench, dict[Input, Header]()

    def _header(self, file: Input, quickly: bool) -> Header:
        task = self._bench.task
        if file != task.common:
            return read_header(file, task.options, quickly=quickly)
        if file not in self._common:
            self._common[file] = read_header(file, task.options)
        return self._common[file]

    def _format(self, a: Input, b: Input | None, quickly: bool) -> str:
        # These two hold whatever comes of them, and their headers are the slow ones to read.
        if not split_extension(a.path)[1].lower().startswith(("png", "jp")) and (own := format_of(a)) in ("tif", "npy"):
            return own
        headers = [self._header(file, quickly) for file in (a, b) if file]
        if b is None and "lag" in self._bench.task.options:
            headers *= 2
        return automatic_format(
            headers[0], self._bench.recipe(headers + [each.header for each in self._bench.extras()]).form
        )

    def name(self, item: Item) -> tuple[str, str]:
        """The relative name, and its extension."""
        assert item.a
        stem, own = split_extension(item.relative)
        if self._bench.task.mode == "verdict":
            return f"{stem}.png", "png"
        if extension := self._bench.task.extension:
            return f"{stem}.{extension}", extension
        try:
            kind = self._format(item.a, item.b, quickly=True)
        except ImgopsError:
            kind = self._format(item.a, item.b, quickly=False)
        extension = own if own.lower() in FILE_TYPES[kind].extensions else kind
        return f"{stem}.{extension}", kind


def _inputs(work: Work, task: Task) -> Iterator[Input]:
    yield from (file for item in work.items for file in (item.a, item.b) if file)
    origins = (*task.masks, *(origin for field in task.fields for origin in field.origins))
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


def _task(
    verb: str, given: Sequence[str], mode: str, options: Options, temporaries: ExitStack
) -> tuple[Task, Work, bool]:
    """The task, the work, and whether the output is a folder."""
    a_names, b_name = split_operands(mode, given, options)
    number = operands.as_number(b_name) if b_name is not None else None
    task, name = task_for(mode, options, number, temporaries), options["output"]
    if name is None and mode != "verdict" and "dry_run" not in options:
        raise UsageError(f"{verb} needs -o with the file or folder to write, or -o - for standard output")
    if STANDARD_STREAM in (options["report"], options["junit"]):
        raise UsageError("--report and --junit take a file's name, not -")
    work = gather(a_names, None if number else b_name, options, temporaries)
    folder = _is_folder_output(name, work, options)
    extension = asked_extension(None if folder or name == STANDARD_STREAM else name, options)
    if mode == "verdict" and extension not in (None, "png"):
        raise UsageError(f"{name}: a highlight is a PNG; end the name in .png, or use --op ne to write a mask")
    rules.check_encoding(options, extension)
    return task._replace(extension=None if mode == "verdict" else extension, common=work.common), work, folder


def make_plan(verb: str, given: Sequence[str], mode: str, options: Options, resources: ExitStack) -> Plan:
    """`resources` keeps the temporary and open files until the plan has run."""
    task, work, folder = _task(verb, given, mode, options, resources)
    bench, name, verdict = Workbench(task), options["output"], mode == "verdict"
    resources.callback(bench.close)
    # What is wrong with an operand that every job has is said once.
    bench.extras()
    if work.common:
        read_header(work.common, options)
    claims, namer = Claims(lambda: _inputs(work, task)), _Namer(bench)
    tree = os.path.relpath(work.root, os.path.realpath(name)) if folder and work.root and verdict else ""
    entries, stale = [], []
    for item in work.items:
        if item.status or not item.a:
            entries.append(Entry(item.relative, None, _settled(item, str(item.status), item.message)))
            continue
        job, settled = Job(item.a, item.b), None
        try:
            relative, extension = namer.name(item) if folder else ("", task.extension)
        except ImgopsError as error:
            entries.append(Entry(item.relative, None, _settled(item, "error", str(error))))
            continue
        if name is not None:
            output = claims.claim(
                os.path.join(name, relative) if folder else name,
                item.a.name if item.a != work.common or not item.b else item.b.name,
            )
            marked = verdict and output.replace and marks.mark_of(output.path) is not None
            if output.replace and "skip_existing" in options:
                settled = job.result("skipped", output=output.name)
            elif output.replace and not marked and "overwrite" not in options:
                raise exists_error(output.name, resumable=not verdict)
            if marked:
                stale.append(output)
            job = Job(item.a, item.b, output, extension, marks.highlight_mark(tree, relative) if verdict else None)
        entries.append(Entry(item.relative, job, settled))
    reports = {key: claims.claim(options[key], f"--{key}") for key in ("report", "junit") if key in options}
    for output in reports.values():
        if output.replace and "overwrite" not in options and not marks.mark_of(output.path):
            raise exists_error(output.name)
    if tree:
        stale += _old_highlights(name, tree, claims)
    return Plan(bench, entries, work.many, reports, stale)
