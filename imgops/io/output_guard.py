"""Guards the places that will be written: no two results in one, no input replaced, nothing replaced unasked."""

import os
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from imgops.core.inputs import InputFile
from imgops.errors import WriteError
from imgops.io.publish import STANDARD_STREAM, Identity, Output, identity, old_sidecars


class Destination(NamedTuple):
    """Where an output's name leads."""

    name: str
    path: str
    mode: int | None = None  # of what is there


def locate(name: str, path: str) -> Destination:
    """`path` is the name with its folder resolved. A link is written through, as other tools do."""
    try:
        if stat.S_ISLNK(mode := os.lstat(path).st_mode):
            path = os.path.realpath(path)
            mode = os.stat(path).st_mode
    except FileNotFoundError:
        return Destination(name, path)
    except OSError as error:
        raise WriteError(f"{name}: cannot be written: {error.strerror}; choose another output") from None
    return Destination(name, path, mode)


def _key(path: str) -> str:
    """The form in which the file system compares names."""
    return unicodedata.normalize("NFC", path).casefold() if sys.platform in ("darwin", "win32") else path


class OutputGuard:
    def __init__(self, inputs: Callable[[], Iterable[InputFile]]) -> None:
        self._inputs = inputs
        self._owners: dict[str, str] = {}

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

    def claim(self, name: str, owner: str) -> Output:
        """Reserve a path for one result. `replace` says whether a file is there; whether it may go is not judged."""
        if name == STANDARD_STREAM:
            return Output(name, name)
        folder, base = os.path.split(name)
        return self.claim_place(locate(name, os.path.join(os.path.realpath(folder), base)), owner)

    def claim_place(self, place: Destination, owner: str) -> Output:
        name, path, mode = place
        key = _key(path)
        if key in self._owners:
            raise WriteError(
                f"{name}: both {self._owners[key]} and {owner} would be written here; rename one, or run them apart"
            )
        self._owners[key] = owner
        if mode is None:
            return Output(name, path)
        if clash := self.input_at(path):
            also = "" if clash == name else f" ({clash})"
            raise WriteError(f"{name}: is an input{also}, and imgops never replaces one; choose another output")
        if not stat.S_ISREG(mode):
            raise WriteError(f"{name}: is no regular file; choose another output, or -o - for standard output")
        output = Output(name, path, replace=True)
        if sidecar := next(filter(None, map(self.input_at, old_sidecars(output))), None):
            raise WriteError(f"{name}: replacing it would remove {sidecar}, which is an input; choose another output")
        return output

    def has(self, path: str) -> bool:
        return _key(path) in self._owners
