"""Names each job's output in a folder of results, and decides whether --skip-existing keeps a file that is there.

An output has the relative path of its job. Its format is the one that was asked for. Otherwise it is the format of A,
the first input, if that can hold the result. Finding that out may need the inputs' headers.

Outputs that clash, with each other or with existing files, are refused before anything is written. So a job is named
in advance, by `name_output`, if its output could clash. Most cannot, whatever their format. Such a job names its own
output with `name_own_output` when it runs, and so its headers are read only once.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from imgops.batch.pairing import strip_container_extensions
from imgops.core.filetypes import DUMP_EXTENSIONS, FILE_TYPES, has_image_extension, split_extension
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.errors import ImgopsError, UsageError
from imgops.io import formats
from imgops.io.geo.find_sidecars import find_sidecars
from imgops.io.listing import option_input_files
from imgops.io.output_guard import Destination, resolve_destination
from imgops.io.publish import STANDARD_STREAM, Output

if TYPE_CHECKING:
    from imgops.batch.jobs import Batch, Job, JobOperand
    from imgops.core.source import Source
    from imgops.pipeline.context import JobContext

_TENSOR_ENDINGS = (*DUMP_EXTENSIONS, *(name for name, file_type in FILE_TYPES.items() if file_type.holds_tensors))
# Matches the tensor keys that cannot name an output, whose path must stay inside the output folder on any system.
_UNSAFE_KEY = (
    r"(?:^|/)\.{0,2}(?:/|$)"  # a path component that is empty, "." or ".."
    r"|^[A-Za-z]:(?:/|$)"  # a Windows drive
    r"|[\\\x00-\x1f\x7f]"  # a backslash or a control character
)
_EXTENSIONS = re.compile(r"(?:\.[a-z][a-z0-9]*)+$")  # at the end of a name in lower case, such as ".png" or ".ome.tif"
_MOST_OTHER_ENTRIES = 1000  # an output folder is not listed if it has this many entries more than twice the jobs


class OutputName(NamedTuple):
    """Where one job's result goes in the output folder."""

    relative: str  # its path in that folder
    extension: str
    destination: Destination
    is_kept: bool  # --skip-existing keeps the file that is there


def is_folder_output(name: str | None, has_many_results: bool, options: Options) -> bool:
    """Return whether -o names a folder. Raise a UsageError if what it names cannot take the results."""
    if name is None:
        return False
    if name == STANDARD_STREAM:
        if has_many_results:
            raise UsageError(f"-o - takes one result, but these operands give several; {_suggest_folder()}")
        if options.json or options.scheduler:
            flag = "--json" if options.json else "--scheduler"
            raise UsageError(f"-o - cannot be used with {flag}; leave that out, or name a file after -o")
        if sys.stdout is None or sys.stdout.isatty():
            raise UsageError("-o - would print an image on the terminal; pipe it on, or name a file")
        return False
    if name.endswith(("/", os.sep)) or os.path.isdir(name):
        return True
    if has_many_results and (has_image_extension(name) or os.path.exists(name)):
        raise UsageError(
            f"{name}: these operands give a folder of results, not one file; {_suggest_folder()}, "
            "or make one image of many with imgops combine (their mean, or with --method sum their sum)"
        )
    return has_many_results


def _suggest_folder() -> str:
    """Return the advice to write to a folder, with an example whose name is not that of a file."""
    example = "results" if os.path.isfile("out") else "out"
    return f"name a folder, as in -o {example}/"


def find_free_names(folder: str, jobs: Sequence[Job]) -> set[str]:
    """Return the titles of the jobs whose outputs cannot clash in any format, given the output folder's real path.

    They are the jobs whose name, without its extensions, belongs to no other job and to no existing file.
    """
    if any(map(_find_naming_tensor, jobs)):  # a tensor's output is named after its key
        return set()
    locations = [job.title.rpartition("/") for job in jobs]
    subfolders = {subfolder for subfolder, _, _ in locations}
    real_folders = {subfolder: os.path.realpath(os.path.join(folder, subfolder)) for subfolder in subfolders}
    stems = [_comparable_stem(real_folders[subfolder], name) for subfolder, _, name in locations]

    uses = Counter(stems)
    most_entries = 2 * len(jobs) + _MOST_OTHER_ENTRIES
    for real_folder in {*real_folders.values()}:
        try:
            with os.scandir(real_folder) as listing:
                entries = list(islice(listing, most_entries))
        except FileNotFoundError:
            continue
        except OSError:  # naming each output in advance reports the cause
            return set()
        # An output that is a link is written to the link's target, which may have any name.
        if len(entries) == most_entries or any(entry.is_symlink() for entry in entries):
            return set()
        uses.update(_comparable_stem(real_folder, entry.name) for entry in entries)
    return {job.title for job, stem in zip(jobs, stems, strict=True) if uses[stem] == 1}


def _comparable_stem(folder: str, name: str) -> str:
    """Return a file's path without its extensions, in a form that ignores case and Unicode form, as some disks do."""
    path = unicodedata.normalize("NFC", f"{folder}/{name}").casefold()
    return _EXTENSIONS.sub("", path)


def name_output(folder: str, batch: Batch, job: Job) -> OutputName:
    """Return the name and format of a job's output, before the job runs. `folder` is the output folder's real path.

    All the file access that planning needs for one job is done here, so that workers can do it in parallel.
    """
    extension = batch.extension or _choose_format(batch, job)
    relative, destination = _locate_output(folder, batch, job, extension)
    is_file = destination.mode is not None and stat.S_ISREG(destination.mode)
    is_kept = is_file and can_skip_existing(destination.path, batch, job)
    return OutputName(relative, extension, destination, is_kept)


def name_own_output(batch: Batch, job: Job, context: JobContext) -> Job:
    """Return a job that has only an `output_folder` with its output and its format, now that its inputs are open."""
    from imgops.pipeline.encoding import automatic_extension

    assert job.output_folder
    a_format = context.inputs[0].header.format
    extension = a_format if a_format and _surely_holds_result(a_format, batch, job) else automatic_extension(context)
    _, destination = _locate_output(job.output_folder, batch, job, extension)
    output = Output(destination.name, destination.path, may_replace=batch.options.overwrite)
    return job._replace(output=output, extension=extension, output_folder=None)


def _locate_output(folder: str, batch: Batch, job: Job, extension: str) -> tuple[str, Destination]:
    """Return the path of a job's output within the output folder, and where that leads."""
    relative = _relative_name(job, extension, is_format_requested=bool(batch.extension))
    subfolder, _, base_name = relative.rpartition("/")
    if subfolder:
        folder = batch.cache.get_or_create(
            ("folder", subfolder), lambda: os.path.realpath(os.path.join(folder, subfolder))
        )
    assert batch.options.output
    return relative, resolve_destination(os.path.join(batch.options.output, relative), os.path.join(folder, base_name))


def _relative_name(job: Job, extension: str, is_format_requested: bool) -> str:
    """Return a result's path in the output folder.

    If the format is A's, the name keeps A's spelling of the extension, such as .TIFF. A format that the user requested
    gets the spelling that was requested, except that an extension such as .ome.tif stays.
    """
    if _find_naming_tensor(job):
        return f"{strip_container_extensions(job.title)}.{extension}"  # a key has no extension to replace
    stem, a_extension = split_extension(job.title)
    is_same_format = extension in FILE_TYPES and a_extension.lower() in FILE_TYPES[extension].extensions
    keeps_spelling = is_same_format and (not is_format_requested or a_extension.lower().startswith("ome."))
    return f"{stem}.{a_extension if keeps_spelling else extension}"


def _choose_format(batch: Batch, job: Job) -> str:
    """Return the format of a result for which none was requested. It is A's if that can hold the result."""
    a = job.files[0]
    if not a.path.lower().endswith((".png", ".jpg", ".jpeg")):
        a_format = formats.detect_format(a, batch.options.for_reading())
        if _surely_holds_result(a_format, batch, job):
            return a_format
    try:
        return _format_from_headers(batch, job, quickly=True)
    except ImgopsError:  # perhaps only because a quickly read header lacked something, such as the orientation
        return _format_from_headers(batch, job, quickly=False)


def _surely_holds_result(a_format: str, batch: Batch, job: Job) -> bool:
    """Return whether A's format can hold the job's result whatever the headers say, so that it needs no planning.

    NPY and raw dumps can. So can TIFF, except with a tensor operand or --dtype bfloat16.
    """
    if a_format != "tif":
        return a_format in ("npy", "bin")
    has_tensor = any(file.path.lower().endswith(_TENSOR_ENDINGS) for file in job.files[1:])
    return not has_tensor and batch.options.dtype != "bfloat16"


def _format_from_headers(batch: Batch, job: Job, quickly: bool) -> str:
    """Plan the job from its headers, and return its result's format. `quickly` skips what follows a PNG's pixels."""
    from imgops.core.source import HeaderOnly
    from imgops.pipeline.encoding import automatic_extension
    from imgops.pipeline.run import open_job

    options = batch.options
    read_options = options.for_reading()

    def replace_by_header(operand: JobOperand) -> JobOperand | Source:
        if not isinstance(operand, InputFile) or options.page is not None or options.raw:
            return operand
        if operand in batch.cache.common:
            return batch.cache.get_or_create(
                ("header", operand), lambda: HeaderOnly(formats.read_header(operand, read_options))
            )
        return HeaderOnly(formats.read_header(operand, read_options, quickly=quickly))

    with ExitStack() as files:
        operands = list(map(replace_by_header, job.operands))
        return automatic_extension(open_job(batch.operation, options, operands, files, batch.cache))


def _find_naming_tensor(job: Job) -> InputFile | None:
    """Return the tensor in a container after whose key the job's output is named, or None if there is none."""
    tensors = (file for file in job.files if file.member is not None)
    return next((tensor for tensor in tensors if f"/{job.title}".endswith(f"/{tensor.member}")), None)


def require_safe_tensor_keys(jobs: Iterable[Job]) -> None:
    """Raise a UsageError if a tensor's key would give its output a name outside the output folder, or no name."""
    for job in jobs:
        tensor = _find_naming_tensor(job)
        if tensor is None:
            continue
        key = str(tensor.member)
        drive, _ = os.path.splitdrive(key)
        if drive or re.search(_UNSAFE_KEY, key):
            container = tensor.name.removesuffix(f"/{key}")
            raise UsageError(
                f"{container}: the key {key!r} cannot be a file's name in a folder; "
                f"leave it out with --exclude, or give it alone, as {tensor.name!r} with -o FILE.npy"
            )


def can_skip_existing(path: str, batch: Batch, job: Job) -> bool:
    """Return whether --skip-existing keeps this output: it is complete, and no older than any of its inputs."""
    if not batch.options.skip_existing or not formats.is_complete_output(path):
        return False
    option_files_time = batch.cache.get_or_create(
        "last change", lambda: _last_modified(option_input_files(batch.options))
    )
    return os.stat(path).st_mtime_ns >= max(option_files_time, _last_modified(job.files))


def _last_modified(files: Iterable[InputFile]) -> int:
    """Return when any of these files, or a sidecar of one, was last modified, in nanoseconds."""
    latest = 0
    for file in files:
        for path in filter(None, (file.path, *find_sidecars(file.path))):
            with suppress(OSError):  # an input that is gone leaves nothing to redo its output from
                latest = max(latest, os.stat(path).st_mtime_ns)
    return latest
