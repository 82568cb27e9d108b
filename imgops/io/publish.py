"""Writes outputs so that they appear whole or not at all.

`open_output` gives a temporary file, and publishes it (gives it the output's name) only once it is complete. Publishing
makes a hard link, which fails if the name is taken, so a file that appeared meanwhile is kept unless the output has
`may_replace` set. A file system without hard links gets a check and then a rename, which can replace a file that
appears between the two. Where Linux supports O_TMPFILE, the file has no name while it is written, so not even SIGKILL
leaves it behind.
"""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO, NamedTuple

from imgops.errors import WriteError

STANDARD_STREAM = "-"  # the name of standard input or output
NO_ROOM_ERRORS = (errno.ENOSPC, errno.EDQUOT)

_CHUNK_BYTES = 1 << 20  # files are copied and compared in pieces of this size
_MIN_RESERVED_BYTES = 1 << 20  # no space is reserved for smaller files
_FALLOC_FL_KEEP_SIZE = 1
_HAS_NAMELESS_FILES = hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")
_SIDECAR_ENDINGS = (".ovr", ".OVR", ".msk", ".MSK", ".msk.ovr", ".aux.xml")  # GDAL's overviews, mask and statistics

_named_temporaries: dict[str, BinaryIO] = {}  # the temporary files being written that have a name, by path

FileIdentity = tuple[int, int] | str  # the device and inode, or the real path where there are no inodes


class Output(NamedTuple):
    """Where a result is to be written."""

    name: str  # as it is shown in messages
    path: str  # absolute, or STANDARD_STREAM
    may_replace: bool = False  # `open_output` may replace a file at `path`
    exists: bool = False  # a file was at `path` when `OutputGuard` reserved it
    is_baseline: bool = False  # `accept` or a snapshot writes it, so no option can rename it or allow replacing it


class ExistsError(WriteError):
    """A file already exists at the output's path."""


def exists_error(name: str, resumable: bool = False) -> ExistsError:
    """Return the error for an output that exists. If the run is `resumable`, it also suggests --skip-existing."""
    other_way = ", or --skip-existing to keep it" if resumable else ""
    return ExistsError(f"{name}: exists already; use -f/--overwrite to replace it{other_way}")


@contextmanager
def open_output(output: Output, least_size: int = 0, *, sync: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file to write, seek in and read back. It becomes the output if the block raises no error.

    `least_size` is a lower bound of the file's size in bytes, for reserving disk space. With `sync` the file is on the
    disk before it is published, so that not even a power cut leaves half of it.
    """
    try:
        with _open_standard_output() if output.path == STANDARD_STREAM else _open_file_output(output, sync) as file:
            if isinstance(file.name, int):  # libraries expect a file's name to be text
                file.raw.name = output.name  # type: ignore[attr-defined]
            # ext4 flushes a file that replaces another, to guard against power cuts. Reserving space would prevent
            # that flush, so it is done only for a new output.
            if least_size >= _MIN_RESERVED_BYTES and not os.path.lexists(output.path):
                _reserve_space(file, least_size)
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = _advice_for_failed_write(output, error)
        raise WriteError(f"{output.name}: cannot be written: {error.strerror or error}; {advice}") from None


def _advice_for_failed_write(output: Output, error: OSError) -> str:
    """Return what the user can do about an error in writing an output."""
    if error.errno in NO_ROOM_ERRORS:
        return "free some space"
    if output.is_baseline:
        return "check that you can create files in its folder"
    return "choose another output"


def _name_taken_error(output: Output) -> ExistsError:
    """Return the error for an output whose name another file has taken since the run was planned."""
    if output.is_baseline:
        return ExistsError(f"{output.name}: another program has just written it; run this again to compare with that")
    return exists_error(output.name)


@contextmanager
def _open_standard_output() -> Iterator[BinaryIO]:
    """Yield a temporary file, and copy it to standard output if the block raises no error."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        while unwritten := memoryview(file.read(_CHUNK_BYTES)):
            while unwritten:  # an unbuffered pipe may take only a part
                written = sys.stdout.buffer.write(unwritten)
                unwritten = unwritten[written:]
        sys.stdout.buffer.flush()


@contextmanager
def _open_file_output(output: Output, sync: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file on the output's file system, and publish it if the block raises no error."""
    # The output's own folder is made only when there is something to put in it.
    folder = nearest_existing_folder(output.path)
    file, temporary_path = _create_temporary(folder)
    try:
        yield file

        file.flush()
        if sync:
            os.fsync(file.fileno())
        if temporary_path is not None:
            os.close(os.dup(file.fileno()))  # a network file system reports a full disk only on closing
        if folder != os.path.dirname(output.path):
            _make_folders(folder, os.path.dirname(output.path))

        with suppress(FileExistsError):
            _link(file, temporary_path, output.path)
            return

        if not output.may_replace:
            # The same bytes are no error: a job that is redone after its worker died may find its own result.
            # `_link` has closed the file only if another one appeared at the very moment of renaming it.
            if file.closed or not has_same_content(file, output.path):
                raise _name_taken_error(output)
            return

        if temporary_path is None:  # only a file that has a name can replace another
            temporary_path = _random_hidden_path(folder)
            _named_temporaries[temporary_path] = file
            _link(file, None, temporary_path)
        file.close()
        _replace_output(temporary_path, output)
    finally:
        with suppress(OSError):
            file.close()
        if temporary_path is not None:
            with suppress(FileNotFoundError):
                os.remove(temporary_path)
            del _named_temporaries[temporary_path]


def _create_temporary(folder: str) -> tuple[BinaryIO, str | None]:
    """Create a temporary file in a folder. Return the open file and its path, which is None for a nameless file."""
    if _HAS_NAMELESS_FILES:
        with suppress(OSError):  # not every file system supports them
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b"), None
    path = _random_hidden_path(folder)
    _named_temporaries[path] = open(path, "x+b")  # noqa: SIM115 - `_open_file_output` closes it
    return _named_temporaries[path], path


def _random_hidden_path(folder: str) -> str:
    """Return a new path for a hidden temporary file in a folder."""
    return os.path.join(folder, f".imgops-{os.urandom(8).hex()}.tmp")


def discard_temporaries() -> None:
    """Remove the temporary files that are being written, in a process that is about to exit without cleaning up."""
    for path, file in list(_named_temporaries.items()):
        with suppress(OSError, ValueError):  # Windows cannot remove an open file
            os.close(file.fileno())
        with suppress(OSError):
            os.remove(path)


def _reserve_space(file: BinaryIO, size: int) -> None:
    """Reserve disk space for a file on Linux, without changing its size.

    ext4 writes into reserved space with a fifth less work: 0.73 ms in place of 0.90 for 3 MB. Where a file system
    cannot reserve, this does nothing, whereas `os.posix_fallocate` would write every block.
    """
    if sys.platform == "linux":
        _load_fallocate()(file.fileno(), _FALLOC_FL_KEEP_SIZE, 0, size)


@cache
def _load_fallocate() -> Callable[[int, int, int, int], int]:
    """Return the C library's `fallocate(descriptor, mode, offset, length)`."""
    import ctypes

    fallocate = ctypes.CDLL(None).fallocate
    fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long
    return fallocate


def _link(file: BinaryIO, temporary_path: str | None, path: str) -> None:
    """Make a temporary file appear at `path`. Raise FileExistsError if something is there.

    `temporary_path` is None for a nameless file. Where hard links fail, a named file is closed and renamed instead.
    """
    if temporary_path is None:
        # With a folder descriptor, which an absolute path ignores, Python calls linkat and follows the link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
        return
    try:
        os.link(temporary_path, path)
    except OSError:  # FAT and many network file systems have no links
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "File exists") from None
        file.close()
        os.rename(temporary_path, path)


def _replace_output(temporary_path: str, output: Output) -> None:
    """Replace an existing output with a temporary file, keeping its permissions, and remove its old sidecars."""
    with suppress(OSError):
        os.chmod(temporary_path, stat.S_IMODE(os.stat(output.path).st_mode))
    os.replace(temporary_path, output.path)

    # GDAL, too, removes the old sidecars. It would otherwise show the old file's overviews when zoomed out.
    for path in find_old_sidecars(output):
        try:
            with suppress(FileNotFoundError):  # it was found under two names
                os.remove(path)
        except OSError as error:
            raise WriteError(
                f"{output.name}: was written, but {os.path.basename(path)}, which describes the file before it, "
                f"cannot be removed: {error.strerror}; remove it by hand"
            ) from None


def find_old_sidecars(output: Output) -> list[str]:
    """Return the paths of the sidecars that are removed when an output replaces a file, because they describe it."""
    folder, base_name = os.path.split(output.name)
    as_named = os.path.join(os.path.realpath(folder), base_name)
    paths = dict.fromkeys([output.path, as_named])  # they differ if the output is a link
    return [path + ending for path in paths for ending in _SIDECAR_ENDINGS if os.access(path + ending, os.F_OK)]


def nearest_existing_folder(path: str) -> str:
    """Return the innermost folder above this path that exists."""
    folder = os.path.dirname(path)
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):  # on Windows the drive may be missing
        folder = os.path.dirname(folder)
    return folder


def _make_folders(existing: str, wanted: str) -> None:
    """Make every folder from `existing` down to `wanted`. Unlike the recursive `os.makedirs`, it works at any depth."""
    folder = existing
    for name in os.path.relpath(wanted, existing).split(os.sep):
        folder = os.path.join(folder, name)
        with suppress(FileExistsError):
            os.mkdir(folder)


def has_same_content(file: BinaryIO, path: str) -> bool:
    """Return whether the file at this path has the same bytes as an open one."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as other:
        file.seek(0)
        while (chunk := file.read(_CHUNK_BYTES)) == other.read(_CHUNK_BYTES):
            if not chunk:
                return True
    return False


def file_identity(path: str) -> FileIdentity | None:
    """Return a value that is equal for all paths and links to the same file or folder, or None if nothing is there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not status.st_ino:  # some of Windows' network and virtual drives have no inodes
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino
