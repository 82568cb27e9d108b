"""Checks outputs' paths before anything is written: no two results share one, and no input is replaced."""

import os
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from imgops.core.inputs import InputFile
from imgops.errors import WriteError
from imgops.io.publish import STANDARD_STREAM, FileIdentity, Output, file_identity, find_old_sidecars


class Destination(NamedTuple):
    """Where an output's name leads once links are followed."""

    name: str  # as it is shown in messages
    path: str
    mode: int | None = None  # the `st_mode` of what is there, or None if nothing is


def resolve_destination(name: str, path: str) -> Destination:
    """Return where an output would be written. In `path`, the caller has already resolved the links among the folders.

    If the output is a symbolic link, its target is written, as other tools do.
    """
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            link, path = path, os.path.realpath(path)
            mode = os.stat(link).st_mode  # if /dev/stdout leads to a pipe, that has no path
    except FileNotFoundError:
        return Destination(name, path)
    except OSError as error:
        raise WriteError(f"{name}: cannot be written: {error.strerror}; choose another output") from None
    return Destination(name, path, mode)


def _comparable_path(path: str) -> str:
    """Return a path as the platform's file system compares it, ignoring case and Unicode form on macOS and Windows."""
    return unicodedata.normalize("NFC", path).casefold() if sys.platform in ("darwin", "win32") else path


class OutputGuard:
    """Keeps track of the paths that one run will write, and refuses those that it must not."""

    def __init__(self, inputs: Callable[[], Iterable[InputFile]]) -> None:
        """Make the guard. `inputs` lists the run's input files, and is not called before `input_name_at` needs them."""
        self._list_inputs = inputs
        self._owners: dict[str, str] = {}  # for each claimed path, the name of what will be written there

    def claim(self, name: str, owner: str) -> Output:
        """Resolve an output's name, and reserve its path as `claim_destination` does."""
        if name == STANDARD_STREAM:
            return Output(name, name)
        folder, base_name = os.path.split(name)
        destination = resolve_destination(name, os.path.join(os.path.realpath(folder), base_name))
        return self.claim_destination(destination, owner)

    def claim_destination(self, destination: Destination, owner: str) -> Output:
        """Reserve a path for one result, which messages call `owner`. Raise a WriteError if it must not be written.

        If a file is already there, the output has `exists` set. The caller sets `may_replace` if the user allows that.
        """
        name, path, mode = destination
        key = _comparable_path(path)
        if key in self._owners:
            raise WriteError(
                f"{name}: both {self._owners[key]} and {owner} would be written here; "
                "rename one, or write them to different places"
            )
        self._owners[key] = owner
        if mode is None:
            return Output(name, path)

        if input_name := self.input_name_at(path):
            alias = "" if input_name == name else f" ({input_name})"
            raise WriteError(f"{name}: is an input{alias}, and imgops never replaces one; choose another output")
        if stat.S_ISDIR(mode):
            raise WriteError(f"{name}: a folder has this name; move it away, or choose another output")
        if not stat.S_ISREG(mode):
            raise WriteError(f"{name}: is no regular file; name a file, or send an image to standard output with -o -")
        output = Output(name, path, exists=True)
        for sidecar_path in find_old_sidecars(output):
            if sidecar := self.input_name_at(sidecar_path):
                raise WriteError(
                    f"{name}: replacing it would remove {sidecar}, which is an input; choose another output"
                )
        return output

    def is_claimed(self, path: str) -> bool:
        """Return whether this resolved path has been reserved for a result."""
        return _comparable_path(path) in self._owners

    def input_name_at(self, path: str) -> str | None:
        """Return the name of the input that is the same file as this path, if there is one."""
        return self._input_names.get(file_identity(path))

    @cached_property
    def _input_names(self) -> dict[FileIdentity | None, str]:
        """The name of each input that exists, by its identity."""
        names: dict[FileIdentity | None, str] = {}
        for file in self._list_inputs():
            if file.name == STANDARD_STREAM:  # it may have been redirected from a file
                status = os.fstat(0)
                names[status.st_dev, status.st_ino] = file.name
            elif identity := file_identity(file.path):
                names[identity] = file.name
        return names
