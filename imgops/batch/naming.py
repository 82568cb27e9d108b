"""What an output is called: the format that was asked for, or the one that each result gets in a folder."""

import os
import sys

from imgops import formats
from imgops.batch.model import Batch, Job
from imgops.errors import ImgopsError, UsageError
from imgops.files.pairing import without_containers
from imgops.files.publish import STANDARD_STREAM
from imgops.spec.filetypes import FILE_TYPES, has_image_extension, split_extension
from imgops.spec.options import Options


def is_folder_output(name: str | None, many: bool, options: Options) -> bool:
    if name == STANDARD_STREAM:
        if many or "json" in options or "scheduler" in options:
            raise UsageError("-o - takes one result, and neither --json nor --scheduler; write to a file or folder")
        if sys.stdout is None or sys.stdout.isatty():
            raise UsageError("-o - would print an image on the terminal; pipe it on, or name a file")
        return False
    if name is None or name.endswith(("/", os.sep)) or os.path.isdir(name):
        return name is not None
    if many and (has_image_extension(name) or os.path.exists(name)):
        raise UsageError(f"{name}: these operands give a folder of results, not one file; name a folder, such as out/")
    return many


def automatic_format(batch: Batch, job: Job) -> str:
    """The format of a result for which none was asked: A's if it can be, which takes the headers to know."""
    from imgops.job.write import result_format

    a, *others = job.files
    # These hold whatever comes of them, and their headers are the slow ones to read.
    if not a.path.lower().endswith((".png", ".jpg", ".jpeg")):
        own = formats.format_of(a, batch.options)
        only_tiffs = all(split_extension(file.path)[1].lower() in FILE_TYPES["tif"].extensions for file in others)
        if own in ("npy", "bin") or (own == "tif" and only_tiffs and batch.options["dtype"] != "bfloat16"):
            return own
    try:
        return result_format(batch.verb, batch.options, job.operands, batch.cache, quickly=True)
    except ImgopsError:
        return result_format(batch.verb, batch.options, job.operands, batch.cache, quickly=False)


def name_in_folder(job: Job, extension: str, asked: bool) -> str:
    """The relative name of a result. It keeps A's own spelling of the extension, unless one was `asked` for."""
    if any(file.member == job.title or job.title.endswith(f"/{file.member}") for file in job.files if file.member):
        return f"{without_containers(job.title)}.{extension}"  # a key has no extension
    stem, own = split_extension(job.title)
    same_format = extension in FILE_TYPES and own.lower() in FILE_TYPES[extension].extensions
    keeps_own = same_format and (not asked or own.lower().startswith("ome."))
    return f"{stem}.{own if keeps_own else extension}"
