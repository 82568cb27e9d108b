"""What each result is called in a folder of outputs, and what is there already."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from imgops import formats
from imgops.batch.model import Batch, Job
from imgops.errors import ImgopsError, UsageError
from imgops.files.claims import Place, locate
from imgops.files.named import files_of
from imgops.files.pairing import without_containers
from imgops.files.publish import STANDARD_STREAM
from imgops.spec.filetypes import DUMP_EXTENSIONS, FILE_TYPES, has_image_extension, split_extension
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.sidecars import find_sidecars

_TENSOR_ENDINGS = (*DUMP_EXTENSIONS, *(name for name, kind in FILE_TYPES.items() if kind.tensors))
# An output's path must stay inside the output folder on any system.
_UNSAFE_KEY = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|^[A-Za-z]:(?:/|$)|[\\\x00-\x1f\x7f]")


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


def _automatic_format(batch: Batch, job: Job) -> str:
    """The format of a result for which none was asked: A's if it can be, which takes the headers to know."""
    from imgops.job.write import result_format

    a, *others = job.files
    if not a.path.lower().endswith((".png", ".jpg", ".jpeg")):
        # These hold whatever comes of them, and their headers are the slow ones to read. Only a tensor can be too
        # much for a TIFF, by its rank or its type.
        own = formats.format_of(a, batch.options)
        only_pictures = not any(file.path.lower().endswith(_TENSOR_ENDINGS) for file in others)
        if own in ("npy", "bin") or (own == "tif" and only_pictures and batch.options["dtype"] != "bfloat16"):
            return own
    try:
        return result_format(batch.verb, batch.options, job.operands, batch.cache, quickly=True)
    except ImgopsError:
        return result_format(batch.verb, batch.options, job.operands, batch.cache, quickly=False)


def _named_after_tensor(job: Job) -> Input | None:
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
    place: Place
    is_kept: bool


def _last_change(files: Iterable[Input]) -> int:
    """Return when any of these files, or a sidecar of one, was last modified, in nanoseconds."""
    latest = 0
    for file in files:
        for path in filter(None, (file.path, *find_sidecars(file.path))):
            with suppress(OSError):  # an input that is gone leaves nothing to redo its output from
                latest = max(latest, os.stat(path).st_mtime_ns)
    return latest


def is_kept(path: str, batch: Batch, job: Job) -> bool:
    """Return whether --skip-existing leaves this output: it is whole, and no older than any of its inputs."""
    if "skip_existing" not in batch.options or not formats.is_whole(path):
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
    place = locate(os.path.join(batch.options["output"], relative), os.path.join(folder, base))
    is_file = place.mode is not None and stat.S_ISREG(place.mode)
    return Named(relative, extension, place, is_file and is_kept(place.path, batch, job))
