"""Names each job's output in a folder of results, and decides whether --skip-existing keeps a file that is there.

An output has the relative path of its job. Its format is the one that was asked for. Otherwise it is the format of A,
the first input, if that can hold the result. Finding that out may need the inputs' headers.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from imgops.batch.jobs import Batch, Job, JobOperand
from imgops.batch.pairing import strip_container_extensions
from imgops.core.filetypes import DUMP_EXTENSIONS, FILE_TYPES, has_image_extension, split_extension
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.errors import ImgopsError, UsageError
from imgops.io import formats
from imgops.io.geo.find_sidecars import find_sidecars
from imgops.io.listing import option_input_files
from imgops.io.output_guard import Destination, resolve_destination
from imgops.io.publish import STANDARD_STREAM

if TYPE_CHECKING:
    from imgops.core.source import Source

_TENSOR_ENDINGS = (*DUMP_EXTENSIONS, *(name for name, file_type in FILE_TYPES.items() if file_type.holds_tensors))
# Matches the tensor keys that cannot name an output, whose path must stay inside the output folder on any system.
_UNSAFE_KEY = re.compile(
    r"(?:^|/)\.{0,2}(?:/|$)"  # a path component that is empty, "." or ".."
    r"|^[A-Za-z]:(?:/|$)"  # a Windows drive
    r"|[\\\x00-\x1f\x7f]"  # a backslash or a control character
)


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
        if has_many_results or options.json or options.scheduler:
            raise UsageError("-o - takes one result, and neither --json nor --scheduler; write to a file or folder")
        if sys.stdout is None or sys.stdout.isatty():
            raise UsageError("-o - would print an image on the terminal; pipe it on, or name a file")
        return False
    if name.endswith(("/", os.sep)) or os.path.isdir(name):
        return True
    if has_many_results and (has_image_extension(name) or os.path.exists(name)):
        raise UsageError(f"{name}: these operands give a folder of results, not one file; name a folder, such as out/")
    return has_many_results


def name_output(folder: str, batch: Batch, job: Job) -> OutputName:
    """Return the name and format of a job's output. `folder` is the real path of the output folder.

    All the file access that planning needs for one job is done here, so that workers can do it in parallel.
    """
    extension = batch.extension or _choose_format(batch, job)
    relative = _relative_name(job, extension, is_format_requested=bool(batch.extension))
    subfolder, _, base_name = relative.rpartition("/")
    if subfolder:
        folder = batch.cache.get_or_create(
            ("folder", subfolder), lambda: os.path.realpath(os.path.join(folder, subfolder))
        )

    assert batch.options.output
    destination = resolve_destination(os.path.join(batch.options.output, relative), os.path.join(folder, base_name))
    is_file = destination.mode is not None and stat.S_ISREG(destination.mode)
    is_kept = is_file and can_skip_existing(destination.path, batch, job)
    return OutputName(relative, extension, destination, is_kept)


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
    a, *others = job.files
    if not a.path.lower().endswith((".png", ".jpg", ".jpeg")):
        # If A is NPY, a raw dump or TIFF, its format can hold the result, so the slow reading of headers is skipped.
        # The exception is a TIFF with a tensor operand or --dtype bfloat16, whose rank or type it may not hold.
        a_format = formats.detect_format(a, batch.options.for_reading())
        has_only_images = not any(file.path.lower().endswith(_TENSOR_ENDINGS) for file in others)
        tiff_can_hold = has_only_images and batch.options.dtype != "bfloat16"
        if a_format in ("npy", "bin") or (a_format == "tif" and tiff_can_hold):
            return a_format
    try:
        return _format_from_headers(batch, job, quickly=True)
    except ImgopsError:  # perhaps only because a quickly read header lacked something, such as the orientation
        return _format_from_headers(batch, job, quickly=False)


def _format_from_headers(batch: Batch, job: Job, quickly: bool) -> str:
    """Plan the job from its headers, and return its result's format. `quickly` skips what follows a PNG's pixels."""
    from imgops.core.source import HeaderOnly
    from imgops.pipeline.encoding import automatic_extension
    from imgops.pipeline.run import open_job

    options = batch.options
    read_options = options.for_reading()

    def replace_by_header(operand: JobOperand) -> "JobOperand | Source":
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
        if drive or _UNSAFE_KEY.search(key):
            container = tensor.name.removesuffix(f"/{key}")
            raise UsageError(
                f"{container}: the key {key!r} cannot be a file's name in a folder; "
                "leave it out with --exclude, and give that tensor alone with a file to write"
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
