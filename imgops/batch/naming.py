"""What an output is called: the format that was asked for, or the one that each result gets in a folder."""

import os
import sys

from imgops.batch.jobs import Task
from imgops.batch.work import Item, Work
from imgops.errors import ImgopsError, UsageError
from imgops.files.publish import STANDARD_STREAM
from imgops.formats import format_of
from imgops.job.write import result_format
from imgops.spec.filetypes import FILE_TYPES, split_extension
from imgops.spec.header import Input
from imgops.spec.options import Options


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

    def __init__(self, task: Task) -> None:
        self._task = task

    def _format(self, a: Input, b: Input | None, quickly: bool) -> str:
        # These two hold whatever comes of them, and their headers are the slow ones to read.
        if not split_extension(a.path)[1].lower().startswith(("png", "jp")) and (own := format_of(a)) in ("tif", "npy"):
            return own
        task = self._task
        return result_format(
            task.verb, task.options, [each for each in (a, b, task.number) if each], task.cache, quickly
        )

    def name(self, item: Item) -> tuple[str, str]:
        """The relative name, and its extension."""
        assert item.a
        stem, own = split_extension(item.relative)
        if self._task.verb == "verdict":
            return f"{stem}.png", "png"
        if extension := self._task.extension:
            return f"{stem}.{extension}", extension
        try:
            kind = self._format(item.a, item.b, quickly=True)
        except ImgopsError:
            kind = self._format(item.a, item.b, quickly=False)
        extension = own if own.lower() in FILE_TYPES[kind].extensions else kind
        return f"{stem}.{extension}", kind
