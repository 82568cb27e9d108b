"""Outputs appear whole or not at all: they are written to a temporary file and then published."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO, NamedTuple

from imgops.errors import WriteError

STANDARD_STREAM = "-"
_CHUNK = 1 << 20
_NAMELESS = hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")
_KEEP_SIZE = 1
_SIDECAR_ENDINGS = (".ovr", ".OVR", ".msk", ".MSK", ".msk.ovr", ".aux.xml")
_temporaries: dict[str, BinaryIO] = {}  # the files being written that have a name


class Output(NamedTuple):
    name: str  # as it is shown
    path: str  # absolute, or STANDARD_STREAM
    replace: bool = False  # a file that is there may be replaced


class ExistsError(WriteError):
    """Another file is in the output's place."""


def exists_error(name: str, resumable: bool = False) -> ExistsError:
    other_way = ", or --skip-existing to keep it" if resumable else ""
    return ExistsError(f"{name}: exists already; use -f/--overwrite to replace it{other_way}")


def nearest_folder(path: str) -> str:
    """The output's folder is made only when there is something to put in it."""
    folder = os.path.dirname(path)
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):  # on Windows the drive may be missing
        folder = os.path.dirname(folder)
    return folder


def _make_folders(existing: str, wanted: str) -> None:
    """Unlike `os.makedirs`, at any depth."""
    for name in os.path.relpath(wanted, existing).split(os.sep):
        existing = os.path.join(existing, name)
        with suppress(FileExistsError):
            os.mkdir(existing)


def _hidden_name(folder: str) -> str:
    return os.path.join(folder, f".imgops-{os.urandom(8).hex()}.tmp")


def discard_temporaries() -> None:
    """For a process that is about to end without unwinding."""
    for path, file in list(_temporaries.items()):
        with suppress(OSError, ValueError):  # Windows removes no file that is open
            os.close(file.fileno())
        with suppress(OSError):
            os.remove(path)


def _temporary(folder: str) -> tuple[BinaryIO, str | None]:
    """An open file, and its path. On Linux it has none, so that not even SIGKILL leaves it behind."""
    if _NAMELESS:
        with suppress(OSError):  # not every file system has them
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b"), None
    path = _hidden_name(folder)
    _temporaries[path] = open(path, "x+b")  # noqa: SIM115 - _into_file closes it
    return _temporaries[path], path


def _link(file: BinaryIO, temporary: str | None, path: str) -> None:
    """Give the file a further name, unless that is taken."""
    if temporary is None:
        # With a folder descriptor, which an absolute path ignores, Python calls linkat and follows the link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
        return
    try:
        os.link(temporary, path)
    except OSError:  # FAT and many network file systems have no links
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "File exists") from None
        file.close()
        os.rename(temporary, path)


def same_content(file: BinaryIO, path: str) -> bool:
    """Return whether the file at this path has the same bytes as an open one."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as other:
        file.seek(0)
        while (chunk := file.read(_CHUNK)) == other.read(_CHUNK):
            if not chunk:
                return True
    return False


def old_sidecars(output: Output) -> list[str]:
    """Return the files that describe the samples now in an output's place: GDAL's overviews, mask and statistics."""
    names = dict.fromkeys([output.path, os.path.abspath(output.name)])  # they differ where it is a link
    return [name + ending for name in names for ending in _SIDECAR_ENDINGS if os.access(name + ending, os.F_OK)]


def _remove_old_sidecars(output: Output) -> None:
    """Remove them as GDAL does, which would otherwise show the old file when zoomed out."""
    for path in old_sidecars(output):
        try:
            with suppress(FileNotFoundError):  # it was found under two names
                os.remove(path)
        except OSError as error:
            raise WriteError(
                f"{output.name}: was written, but {os.path.basename(path)}, which describes the file before it, "
                f"cannot be removed: {error.strerror}; remove it by hand"
            ) from None


@contextmanager
def _into_file(output: Output, sync: bool) -> Iterator[BinaryIO]:
    folder = nearest_folder(output.path)
    file, temporary = _temporary(folder)
    try:
        yield file
        file.flush()
        if sync:
            os.fsync(file.fileno())
        if temporary is not None:
            os.close(os.dup(file.fileno()))  # a network file system reports a full disk only on closing
        if folder != os.path.dirname(output.path):
            _make_folders(folder, os.path.dirname(output.path))
        with suppress(FileExistsError):
            _link(file, temporary, output.path)
            return
        if not output.replace:
            # A job that is redone after its worker died may find its own result.
            if not same_content(file, output.path):
                raise exists_error(output.name)
            return
        if temporary is None:
            temporary = _hidden_name(folder)
            _temporaries[temporary] = file
            _link(file, None, temporary)
        file.close()
        with suppress(OSError):
            os.chmod(temporary, stat.S_IMODE(os.stat(output.path).st_mode))
        os.replace(temporary, output.path)
        _remove_old_sidecars(output)
    finally:
        with suppress(OSError):
            file.close()
        if temporary is not None:
            with suppress(FileNotFoundError):
                os.remove(temporary)
            del _temporaries[temporary]


@contextmanager
def _into_standard_output() -> Iterator[BinaryIO]:
    import tempfile

    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        while chunk := memoryview(file.read(_CHUNK)):
            while chunk:  # an unbuffered pipe may take only a part
                chunk = chunk[sys.stdout.buffer.write(chunk) :]
        sys.stdout.buffer.flush()


@cache
def _fallocate() -> Any:
    import ctypes

    function = ctypes.CDLL(None).fallocate
    function.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long
    return function


def _reserve(file: BinaryIO, size: int) -> None:
    """ext4 writes into reserved space with a fifth less work: 0.73 ms in place of 0.90 for 3 MB.

    Where a file system cannot reserve, this does nothing, whereas `os.posix_fallocate` would write every block.
    """
    if sys.platform == "linux":
        _fallocate()(file.fileno(), _KEEP_SIZE, 0, size)


@contextmanager
def publishing(output: Output, least_size: int = 0, *, sync: bool = False) -> Iterator[BinaryIO]:
    """A file to write, seek in and read back. It becomes the output if the block ends without an error.

    With `sync` it is on the disk by then, so that not even a power cut leaves half of it.
    """
    try:
        with _into_standard_output() if output.path == STANDARD_STREAM else _into_file(output, sync) as file:
            if isinstance(file.name, int):  # libraries take a file's name for text
                file.raw.name = output.name  # type: ignore[attr-defined]
            # Before a file replaces another, ext4 flushes it against power cuts, unless its space was reserved.
            if least_size >= _CHUNK and not os.path.lexists(output.path):
                _reserve(file, least_size)
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "choose another output"
        raise WriteError(f"{output.name}: cannot be written: {error.strerror or error}; {advice}") from None


# MERGED:
# Whether two paths lead to the same file or folder.


Identity = tuple[int, int] | str


def identity(path: str) -> Identity | None:
    """The device and inode, which no path or link can disguise; None if nothing is there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not status.st_ino:  # some of Windows' network and virtual drives have no inodes
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino
