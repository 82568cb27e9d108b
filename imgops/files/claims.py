"""Guards the places that will be written: no two results in one, no input replaced, nothing replaced unasked."""

import errno
import os
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, cached_property

from imgops.errors import WriteError
from imgops.files.identity import Identity, identity
from imgops.files.publish import STANDARD_STREAM, Output
from imgops.spec.header import Input


class NameTooLongError(WriteError):
    """It concerns one output only, so a batch can go on."""


def _key(path: str) -> str:
    """The form in which the file system compares names."""
    return unicodedata.normalize("NFC", path).casefold() if sys.platform in ("darwin", "win32") else path


class Claims:
    def __init__(self, inputs: Callable[[], Iterable[Input]]) -> None:
        self._inputs = inputs
        self._owners: dict[str, str] = {}
        self._real_folder = cache(os.path.realpath)

    @cached_property
    def _input_names(self) -> dict[Identity | None, str]:
        """Needed only if an output exists."""
        names: dict[Identity | None, str] = {}
        for each in self._inputs():
            if each.name == STANDARD_STREAM:  # it may have been redirected from a file
                status = os.fstat(0)
                names[status.st_dev, status.st_ino] = each.name
            elif found := identity(each.path):
                names[found] = each.name
        return names

    def input_at(self, path: str) -> str | None:
        return self._input_names.get(identity(path))

    def _follow(self, name: str) -> tuple[str, os.stat_result | None]:
        """Where a name leads, and what is there."""
        folder, base = os.path.split(name)
        path = os.path.join(self._real_folder(folder), base)
        try:
            if stat.S_ISLNK((status := os.lstat(path)).st_mode):
                path = os.path.realpath(path)  # write through the link, as other tools do
                status = os.stat(path)
        except FileNotFoundError:
            return path, None
        except OSError as error:
            kind = NameTooLongError if error.errno == errno.ENAMETOOLONG else WriteError
            raise kind(f"{name}: cannot be written: {error.strerror}; choose another output") from None
        return path, status

    def claim(self, name: str, owner: str) -> Output:
        """Reserve a path for one result. `replace` says whether a file is there; whether it may go is not judged."""
        if name == STANDARD_STREAM:
            return Output(name, name)
        path, status = self._follow(name)
        key = _key(path)
        if key in self._owners:
            raise WriteError(
                f"{name}: both {self._owners[key]} and {owner} would be written here; rename one, or run them apart"
            )
        self._owners[key] = owner
        if status and (clash := self.input_at(path)):
            also = "" if clash == name else f" ({clash})"
            raise WriteError(f"{name}: is an input{also}, and imgops never replaces one; choose another output")
        if status and not stat.S_ISREG(status.st_mode):
            raise WriteError(f"{name}: is no regular file; choose another output, or -o - for standard output")
        return Output(name, path, replace=status is not None)

    def has(self, path: str) -> bool:
        return _key(path) in self._owners
