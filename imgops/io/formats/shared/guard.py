"""What guards every read: one clear message for whatever a decoder raises, and an error if the file changes."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from imgops.errors import ImgopsError, ReadError


class Watch:
    """Tells whether an open file has been written to. Renaming, linking or replacing it leaves its bytes alone."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path = file, path
        self._seen = os.fstat(file.fileno())

    def changed(self) -> bool:
        if self._file.closed:  # what is read now was read before
            return False
        seen, now = self._seen, os.fstat(self._file.fileno())
        if (now.st_size, now.st_mtime_ns) != (seen.st_size, seen.st_mtime_ns):
            return True
        if now.st_ctime_ns == seen.st_ctime_ns:
            return False
        # A writer can put the modification time back, but not the change time. Harmless things move that too.
        if _standing(now) == _standing(seen) and self._is_at_its_path(now):
            return True
        self._seen = now
        return False

    def _is_at_its_path(self, status: os.stat_result) -> bool:
        try:
            return os.path.samestat(status, os.stat(self._path))
        except OSError:
            return False


def _standing(status: os.stat_result) -> tuple[int, ...]:
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid


def _explained(error: Exception, name: str, title: str) -> ReadError:
    if isinstance(error, MemoryError):
        return ReadError(f"{name}: there is not enough memory to decode it; TIFF and NPY are streamed")
    if isinstance(error, NotImplementedError):
        return ReadError(f"{name}: this kind of {title} cannot be read ({error}); save it another way")
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # that is a seek to a damaged offset
        return ReadError(f"{name}: cannot be read: {error.strerror}")
    cause = " ".join(str(error).split())[:160] or type(error).__name__
    return ReadError(f"{name}: the {title} file is damaged or cut off ({cause}); get a whole copy")


@contextmanager
def reading(name: str, title: str, watch: Watch | None = None) -> Iterator[None]:
    """Guard a piece of reading. A change to the file outranks any other error, as it may be the cause."""

    def require_unchanged() -> None:
        if watch and watch.changed():
            raise ReadError(f"{name}: changed while it was read; run again when nothing writes to it")

    try:
        yield
    except Exception as error:
        require_unchanged()
        if isinstance(error, ImgopsError):
            raise
        raise _explained(error, name, title) from error
    require_unchanged()
