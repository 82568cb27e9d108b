"""What each operand is: a file, several, a pattern, a folder, a number or standard input."""

import os
import re
import stat
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from imgops.errors import ReadError, UsageError
from imgops.files.publish import STANDARD_STREAM
from imgops.spec import values
from imgops.spec.filetypes import SIGNATURE_BYTES, recognise, split_extension
from imgops.spec.given import Constant
from imgops.spec.header import Input

_DIGITS = re.compile(r"(\d+)", re.ASCII)


class Folder(NamedTuple):
    name: str
    path: str
    files: list[str]  # relative, with /, in natural order
    faults: list[tuple[str, str]]  # the subfolders that cannot be walked, and why

    def input(self, relative: str) -> Input:
        return Input(os.path.join(self.name, relative), os.path.join(self.path, relative))


def natural_key(relative: str) -> tuple[str, str]:
    """Sorts f2 before f10, and keeps a subfolder's files together."""
    # Each number is led by its length, so that text order is the numbers' order.
    folded = _DIGITS.sub(lambda run: f"0{chr(256 + len(digits := run[0].lstrip('0')))}{digits}", relative.casefold())
    return folded.replace("/", "\0"), relative


def _is_image(path: str) -> bool:
    """By its extension, or failing that by its content."""
    if split_extension(path)[1]:
        return True
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return recognise(file.read(SIGNATURE_BYTES)) is not None
    except OSError:
        return True  # it may be one, and reading it will say what is wrong


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def list_folder(name: str, output: str | None = None) -> Folder:
    """Every image below a folder, passing over what is hidden and the output folder."""
    folder = Folder(name, os.path.realpath(name), [], [])
    skipped = _identity(output) if output else None
    pending: list[tuple[str, tuple[object, ...]]] = [("", (_identity(name),))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            with os.scandir(os.path.join(folder.path, prefix)) as scan:
                entries = [entry for entry in scan if not entry.name.startswith(".")]
        except OSError as error:
            if not prefix:
                raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
            folder.faults.append((prefix[:-1], f"cannot be read: {error.strerror}"))
            continue
        for entry in entries:
            relative = prefix + entry.name
            try:
                is_folder = entry.is_dir()
            except OSError as error:
                folder.faults.append((relative, f"cannot be read: {error.strerror}"))
                continue
            if not is_folder:
                if _is_image(entry.path):
                    folder.files.append(relative)
            elif (identity := _identity(entry.path)) in ancestors:
                folder.faults.append((relative, "is a link to a folder that contains it; remove the link"))
            elif identity != skipped or identity is None:
                pending.append((f"{relative}/", (*ancestors, identity)))
    if not folder.files and not folder.faults:
        raise ReadError(f"{name}: there is no image in this folder")
    folder.files.sort(key=natural_key)
    return folder


def is_pattern(text: str) -> bool:
    return ("*" in text or "?" in text) and not os.path.lexists(text)


def expand(text: str) -> list[str]:
    """The files that an argument stands for. Only * and ? are special."""
    if not is_pattern(text):
        return [text]
    import glob

    matches = glob.glob(text.replace("[", "[[]"), recursive=True)
    if not (images := [name for name in matches if not os.path.isdir(name) and _is_image(name)]):
        raise ReadError(f"{text}: no image matches this pattern")
    return sorted(images, key=natural_key)


def as_number(text: str) -> Constant | None:
    if not values.is_numbers(text):
        return None
    if os.path.lexists(text):
        raise UsageError(f"{text} is both a number and a path; write ./{text} for the path, or the number another way")
    try:
        return Constant(values.reals(text))
    except ValueError as error:
        raise UsageError(f"B is {text}: {error}") from None


def file_input(name: str, temporaries: ExitStack) -> Input:
    """A file. Standard input and pipes are first copied to a temporary file, as decoders must seek."""
    if name != STANDARD_STREAM:
        try:
            mode = os.stat(name).st_mode
        except OSError:
            mode = 0  # opening it will say why
        if not stat.S_ISFIFO(mode):
            return Input(name, os.path.join(os.getcwd(), name))
    elif sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- stands for standard input, but nothing is piped in")
    import shutil
    import tempfile

    path = os.path.join(temporaries.enter_context(tempfile.TemporaryDirectory(prefix="imgops-")), "input")
    try:
        with open(path, "wb") as copy, ExitStack() as pipes:
            shutil.copyfileobj(
                sys.stdin.buffer if name == STANDARD_STREAM else pipes.enter_context(open(name, "rb")), copy
            )
    except OSError as error:
        raise ReadError(f"{name}: cannot be copied to a temporary file: {error.strerror}") from None
    return Input(name, path)


def files_in(name: str, temporaries: ExitStack) -> tuple[Input, ...]:
    """All the files that one argument stands for, or an error."""
    if not os.path.isdir(name):
        return tuple(file_input(each, temporaries) for each in expand(name))
    folder = list_folder(name)
    if folder.faults:
        relative, cause = folder.faults[0]
        raise ReadError(f"{folder.input(relative).name}: {cause}")
    return tuple(map(folder.input, folder.files))


def refuse_two_patterns(a_names: Sequence[str], b_names: Sequence[str]) -> None:
    """`a/*.png b/*.png` reaches imgops as many As and one B, which is never what was meant."""
    beside_b = {
        os.path.dirname(os.path.abspath(name)) == os.path.dirname(os.path.abspath(b_names[0])) for name in a_names
    }
    if len(b_names) > 1 or len(beside_b) == 2:
        raise UsageError(
            f"{b_names[0]} looks like one of several Bs, but B is one file; to pair files by name, give two folders"
        )
