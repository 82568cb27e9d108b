"""Outputs appear whole or not at all: they are written to a temporary file and then published."""

import ctypes
import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from imgops.errors import WriteError

STANDARD_STREAM = "-"
_CHUNK = 1 << 20
_NAMELESS = hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_KEEP_SIZE = 1
_temporaries: set[str] = set()


class Output(NamedTuple):
    name: str  # as it is shown
    path: str  # absolute, or STANDARD_STREAM
    replace: bool = False  # a file is there, and may be replaced


def exists_error(name: str, resumable: bool = False) -> WriteError:
    other_way = ", or --skip-existing to keep it" if resumable else ""
    return WriteError(f"{name}: exists already; use -f/--overwrite to replace it{other_way}")


def nearest_folder(path: str) -> str:
    """The output's folder is made only when there is something to put in it."""
    folder = os.path.dirname(path)
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return folder


def _hidden_name(folder: str) -> str:
    _temporaries.add(path := os.path.join(folder, f".imgops-{os.urandom(8).hex()}.tmp"))
    return path


def discard_temporaries() -> None:
    """For a process that is about to end without unwinding."""
    for path in list(_temporaries):
        with suppress(OSError):
            os.remove(path)


def _temporary(folder: str) -> tuple[BinaryIO, str | None]:
    """An open file, and its path. On Linux it has none, so that not even SIGKILL leaves it behind."""
    if _NAMELESS:
        with suppress(OSError):  # not every file system has them
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b"), None
    path = _hidden_name(folder)
    return open(path, "x+b"), path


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


def _same_content(file: BinaryIO, path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as other:
        file.seek(0)
        while (chunk := file.read(_CHUNK)) == other.read(_CHUNK):
            if not chunk:
                return True
    return False


@contextmanager
def _into_file(output: Output) -> Iterator[BinaryIO]:
    folder = nearest_folder(output.path)
    file, temporary = _temporary(folder)
    try:
        yield file
        file.flush()
        if folder != os.path.dirname(output.path):
            os.makedirs(os.path.dirname(output.path), exist_ok=True)
        if output.replace:
            if temporary is None:
                temporary = _hidden_name(folder)
                _link(file, None, temporary)
            file.close()
            with suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(output.path).st_mode))
            os.replace(temporary, output.path)
            return
        if temporary is not None:
            os.close(os.dup(file.fileno()))  # a network file system reports a full disk only on closing
        try:
            _link(file, temporary, output.path)
        except FileExistsError:
            # A job that is redone after its worker died may find its own result.
            if not _same_content(file, output.path):
                raise exists_error(output.name) from None
    finally:
        with suppress(OSError):
            file.close()
        if temporary is not None:
            with suppress(FileNotFoundError):
                os.remove(temporary)
            _temporaries.discard(temporary)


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


def _reserve(file: BinaryIO, size: int) -> None:
    """Linux writes a third faster into space that is reserved. Python's own call would imitate it slowly."""
    if _LIBC and size >= _CHUNK:
        _LIBC.fallocate(file.fileno(), _KEEP_SIZE, ctypes.c_long(0), ctypes.c_long(size))


@contextmanager
def publishing(output: Output, least_size: int = 0) -> Iterator[BinaryIO]:
    """A file to write, seek in and read back. It becomes the output if the block ends without an error."""
    try:
        with _into_standard_output() if output.path == STANDARD_STREAM else _into_file(output) as file:
            if isinstance(file.name, int):  # libraries take a file's name for text
                file.raw.name = output.name  # type: ignore[attr-defined]
            # Before a file replaces another, ext4 flushes it against power cuts, unless its space was reserved.
            _reserve(file, 0 if output.replace else least_size)
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "choose another output"
        raise WriteError(f"{output.name}: cannot be written: {error.strerror or error}; {advice}") from None
