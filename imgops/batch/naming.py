"""What an output is called: the format that was asked for, or the one that each result gets in a folder."""

import os
import sys

from imgops.batch.work import Item, Work
from imgops.errors import ImgopsError, UsageError, WriteError
from imgops.formats import Input, format_of, read_header
from imgops.formats.atomic import STANDARD_STREAM
from imgops.job.workbench import Workbench
from imgops.spec.filetypes import FILE_TYPES, WRITTEN_EXTENSIONS, automatic_format, split_extension
from imgops.spec.header import Header
from imgops.spec.options import Options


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


def is_folder_output(name: str | None, work: Work, options: Options) -> bool:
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


class Namer:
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
