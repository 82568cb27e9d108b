"""What an argument stands for: a file, a pattern, a folder, a number or standard input."""

import os
import re
import stat
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from imgops.core import option_values
from imgops.core.filetypes import CONTAINERS, SIGNATURE_BYTES, has_image_extension, recognise
from imgops.core.inputs import Constant, InputFile
from imgops.errors import ReadError, UsageError
from imgops.io.publish import STANDARD_STREAM, Identity, identity

_DIGITS = re.compile(r"(\d+)", re.ASCII)
_SYSTEM_FOLDERS = {"@eaDir", "__MACOSX", "$RECYCLE.BIN"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}  # Windows leaves them in folders of images
_USUAL_ENDINGS = (".png", ".tif", ".jpg", ".npy")  # looked at first, which halves the time to list a folder
_SIDECARS = (".msk", ".ovr")  # GDAL's masks and overviews, which are TIFFs inside


class Folder(NamedTuple):
    """What is below a folder, by relative paths with /."""

    name: str
    path: str
    files: dict[str, InputFile]  # the images, in natural order
    faults: dict[str, str]  # what cannot be read, with a message
    passed_over: list[str]  # the files that are no images
    unfiltered: Mapping[str, InputFile] = {}  # the images, and the rest too, before --include and --exclude chose

    def input(self, relative: str) -> InputFile:
        return InputFile(os.path.join(self.name, relative), os.path.join(self.path, relative))


def natural_key(relative: str) -> tuple[str, str]:
    """Sorts f2 before f10, and keeps a subfolder's files together."""
    return _DIGITS.sub(_led_by_length, relative.casefold()).replace("/", "\0"), relative


def _led_by_length(number: re.Match[str]) -> str:
    """Text that sorts as the number does."""
    digits = number[0].lstrip("0")
    return f"0{chr(256 + len(digits))}{digits}"


def _is_image(path: str, raw: bool) -> bool:
    """By its extension, or failing that by its content."""
    if path.endswith(_USUAL_ENDINGS) or has_image_extension(path, raw):
        return True
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return recognise(file.read(SIGNATURE_BYTES)) is not None
    except OSError:
        return True  # it may be one, and reading it will say what is wrong


def _is_sidecar(path: str) -> bool:
    return path.lower().endswith(_SIDECARS) and os.path.isfile(os.path.splitext(path)[0])


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    return name.startswith(".") or name in _SYSTEM_FOLDERS or name.lower() in _SYSTEM_FILES or _is_sidecar(entry.path)


def _walk(root: str, skipped: Identity | None) -> Iterator[tuple[str, str | None]]:
    """The relative path of each file; or of something that cannot be walked, with the cause."""
    pending: list[tuple[str, tuple[Identity | None, ...]]] = [("", (identity(root),))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            with os.scandir(os.path.join(root, prefix)) as scan:
                entries = [entry for entry in scan if not _is_hidden(entry)]
        except OSError as error:
            yield prefix[:-1], f"cannot be read: {error.strerror}"
            continue
        for entry in entries:
            relative = prefix + entry.name
            try:
                is_folder = entry.is_dir()
            except OSError as error:
                yield relative, f"cannot be read: {error.strerror}"
                continue
            if not is_folder:
                yield relative, None
            elif (subfolder := identity(entry.path)) and subfolder in ancestors:
                yield relative, "is a link to a folder that contains it; remove the link"
            elif subfolder != skipped or skipped is None:
                pending.append((f"{relative}/", (*ancestors, subfolder)))


def list_folder(name: str, output: str | None = None, raw: bool = False) -> Folder:
    """Everything below a folder but what is hidden and the output folder. With `raw`, dumps are images too."""
    folder, files = Folder(name, os.path.realpath(name), {}, {}, []), {}
    name_start, path_start, _ = folder.input("")
    for relative, cause in _walk(folder.path, identity(output) if output else None):
        found = InputFile(name_start + relative, path_start + relative)
        if not relative:
            raise ReadError(f"{name}: {cause}")
        if cause:
            folder.faults[relative] = f"{found.name}: {cause}"
        elif _is_image(found.path, raw):
            files[relative] = found
        else:
            folder.passed_over.append(relative)
    return folder._replace(files={relative: files[relative] for relative in sorted(files, key=natural_key)})


def refuse_faults(folder: Folder) -> None:
    if folder.faults:
        raise ReadError(min(folder.faults.values()))


def require_images(folder: Folder) -> None:
    if not folder.files and not folder.faults:
        raise ReadError(f"{folder.name}: there is no image in this folder")


def is_pattern(text: str) -> bool:
    return ("*" in text or "?" in text) and not os.path.lexists(text)


def expand(text: str, raw: bool = False) -> list[str]:
    """The files that an argument stands for. Only * and ? are special."""
    if not is_pattern(text):
        return [text]
    import glob

    try:
        # macOS stores accents apart from their letters, and most keyboards type them as one character.
        spellings = dict.fromkeys([text, *(unicodedata.normalize(spec, text) for spec in ("NFC", "NFD"))])
        found = [name for each in spellings for name in glob.glob(each.replace("[", "[[]"), recursive=True)]
    except RecursionError:
        raise ReadError(f"{text}: the tree is too deep for a pattern; name its folder instead") from None
    if len(spellings) > 1:  # a file system that takes both forms for one finds a file under each
        found = list({(unicodedata.normalize("NFC", name), identity(name)): name for name in found}.values())
    images = [name for name in found if not os.path.isdir(name) and not _is_sidecar(name) and _is_image(name, raw)]
    if not images:
        raise ReadError(f"{text}: no image matches this pattern")
    return sorted(images, key=natural_key)


def as_number(text: str) -> Constant | None:
    if not option_values.is_numbers(text):
        return None
    if os.path.lexists(text):
        raise UsageError(f"{text} is both a number and a path; write ./{text} for the path, or the number another way")
    try:
        return Constant(option_values.operand_numbers(text))
    except ValueError as error:
        raise UsageError(f"the operand {text}: {error}") from None


def named_input(name: str) -> InputFile:
    """A file, or one tensor that is named as results name it: ref.npz/conv1."""
    for extension in CONTAINERS:
        stem, found, key = name.partition(f".{extension}/")
        if found and os.path.isfile(path := f"{stem}.{extension}"):
            return InputFile(name, path, key)
    return InputFile(name, name)


def file_input(name: str, temporaries: ExitStack) -> InputFile:
    """A file. Standard input and pipes are first copied to a temporary file, as decoders must seek."""
    if name != STANDARD_STREAM:
        try:
            mode = os.stat(name).st_mode
        except OSError:
            mode = 0  # opening it will say why
        if not stat.S_ISFIFO(mode):
            file = named_input(name)
            return file._replace(path=os.path.join(os.getcwd(), file.path))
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
    return InputFile(name, path)


def files_in(name: str, temporaries: ExitStack) -> tuple[InputFile, ...]:
    """All the files that one argument stands for, or an error."""
    if not os.path.isdir(name):
        return tuple(file_input(each, temporaries) for each in expand(name))
    folder = list_folder(name)
    refuse_faults(folder)
    require_images(folder)
    return tuple(folder.files.values())
