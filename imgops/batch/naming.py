"""What each result is called in a folder of outputs, and what is there already."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from imgops.batch.jobs import Batch, Job, JobOperand
from imgops.batch.pairing import without_containers
from imgops.core.filetypes import DUMP_EXTENSIONS, FILE_TYPES, has_image_extension, split_extension
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.errors import ImgopsError, UsageError
from imgops.io import formats
from imgops.io.find_sidecars import find_sidecars
from imgops.io.option_files import files_of
from imgops.io.output_guard import Destination, locate
from imgops.io.publish import STANDARD_STREAM

if TYPE_CHECKING:
    from imgops.core.source import Source

_TENSOR_ENDINGS = (*DUMP_EXTENSIONS, *(name for name, kind in FILE_TYPES.items() if kind.tensors))
# An output's path must stay inside the output folder on any system.
_UNSAFE_KEY = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|^[A-Za-z]:(?:/|$)|[\\\x00-\x1f\x7f]")


def is_folder_output(name: str | None, many: bool, options: Options) -> bool:
    if name == STANDARD_STREAM:
        if many or options.json or options.scheduler:
            raise UsageError("-o - takes one result, and neither --json nor --scheduler; write to a file or folder")
        if sys.stdout is None or sys.stdout.isatty():
            raise UsageError("-o - would print an image on the terminal; pipe it on, or name a file")
        return False
    if name is None or name.endswith(("/", os.sep)) or os.path.isdir(name):
        return name is not None
    if many and (has_image_extension(name) or os.path.exists(name)):
        raise UsageError(f"{name}: these operands give a folder of results, not one file; name a folder, such as out/")
    return many


def _format_from_headers(batch: Batch, job: Job, quickly: bool) -> str:
    """Plan the job from its headers, and return its result's format. `quickly` is as for `formats.read_header`."""
    from imgops.core.source import HeaderOnly
    from imgops.pipeline.encoding import automatic_extension
    from imgops.pipeline.run import open_job

    options, read_options = batch.options, batch.options.for_reading()

    def header_only(operand: JobOperand) -> "JobOperand | Source":
        if not isinstance(operand, InputFile) or options.page is not None or options.raw:
            return operand
        if operand in batch.cache.common:
            return batch.cache.once(("header", operand), lambda: HeaderOnly(formats.read_header(operand, read_options)))
        return HeaderOnly(formats.read_header(operand, read_options, quickly=quickly))

    with ExitStack() as files:
        operands = list(map(header_only, job.operands))
        return automatic_extension(open_job(batch.operation, options, operands, files, batch.cache))


def _automatic_format(batch: Batch, job: Job) -> str:
    """The format of a result for which none was asked: A's if it can be, which takes the headers to know."""
    a, *others = job.files
    if not a.path.lower().endswith((".png", ".jpg", ".jpeg")):
        # These hold whatever comes of them, and their headers are the slow ones to read. Only a tensor can be too
        # much for a TIFF, by its rank or its type.
        own = formats.format_of(a, batch.options.for_reading())
        only_pictures = not any(file.path.lower().endswith(_TENSOR_ENDINGS) for file in others)
        if own in ("npy", "bin") or (own == "tif" and only_pictures and batch.options.dtype != "bfloat16"):
            return own
    try:
        return _format_from_headers(batch, job, quickly=True)
    except ImgopsError:
        return _format_from_headers(batch, job, quickly=False)


def _named_after_tensor(job: Job) -> InputFile | None:
    """Return the tensor whose key ends the job's title, and so the name of its output."""
    tensors = (file for file in job.files if file.member is not None)
    return next((file for file in tensors if f"/{job.title}".endswith(f"/{file.member}")), None)


def require_keys_as_names(jobs: Iterable[Job]) -> None:
    """Refuse a tensor whose key would give its output a name outside the output folder, or no name."""
    for tensor in filter(None, map(_named_after_tensor, jobs)):
        key = str(tensor.member)
        if _UNSAFE_KEY.search(key) or os.path.splitdrive(key)[0]:
            raise UsageError(
                f"{tensor.name.removesuffix(f'/{key}')}: the key {key!r} cannot be a file's name in a folder; "
                "leave it out with --exclude, and give that tensor alone with a file to write"
            )


def _relative_name(job: Job, extension: str, asked: bool) -> str:
    """The relative name of a result. It keeps A's own spelling of the extension, unless one was `asked` for."""
    if _named_after_tensor(job):
        return f"{without_containers(job.title)}.{extension}"  # a key has no extension
    stem, own = split_extension(job.title)
    same_format = extension in FILE_TYPES and own.lower() in FILE_TYPES[extension].extensions
    keeps_own = same_format and (not asked or own.lower().startswith("ome."))
    return f"{stem}.{own if keeps_own else extension}"


class Named(NamedTuple):
    relative: str
    extension: str
    place: Destination
    is_kept: bool


def _last_change(files: Iterable[InputFile]) -> int:
    """Return when any of these files, or a sidecar of one, was last modified, in nanoseconds."""
    latest = 0
    for file in files:
        for path in filter(None, (file.path, *find_sidecars(file.path))):
            with suppress(OSError):  # an input that is gone leaves nothing to redo its output from
                latest = max(latest, os.stat(path).st_mtime_ns)
    return latest


def is_kept(path: str, batch: Batch, job: Job) -> bool:
    """Return whether --skip-existing leaves this output: it is whole, and no older than any of its inputs."""
    if not batch.options.skip_existing or not formats.is_whole(path):
        return False
    of_options = batch.cache.once("last change", lambda: _last_change(files_of(batch.options)))
    return os.stat(path).st_mtime_ns >= max(of_options, _last_change(job.files))


def name_output(folder: str, batch: Batch, job: Job) -> Named:
    """All that planning reads for one job, so that workers can do it. `folder` is the output's real path."""
    extension = batch.extension or _automatic_format(batch, job)
    relative = _relative_name(job, extension, asked=bool(batch.extension))
    subfolder, _, base = relative.rpartition("/")
    if subfolder:
        folder = batch.cache.once(("folder", subfolder), lambda: os.path.realpath(os.path.join(folder, subfolder)))
    assert batch.options.output
    place = locate(os.path.join(batch.options.output, relative), os.path.join(folder, base))
    is_file = place.mode is not None and stat.S_ISREG(place.mode)
    return Named(relative, extension, place, is_file and is_kept(place.path, batch, job))
