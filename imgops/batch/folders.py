"""Folders as a batch sees them: with a container's tensors as files, and narrowed by --include and --exclude."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatch
from unicodedata import normalize

from imgops.core.filetypes import CONTAINERS
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.errors import ImgopsError, ReadError, UsageError
from imgops.io import formats, listing
from imgops.io.listing import Folder

_CONTAINER_ENDINGS = tuple(f".{extension}" for extension in CONTAINERS)


def matches(relative: str, globs: Sequence[str]) -> bool:
    """Return whether the path or its last part matches a glob, or is spelled like one, as card[1].png is."""
    if not globs:
        return False
    path = normalize("NFC", relative)
    names, patterns = (path, posixpath.basename(path)), [normalize("NFC", glob) for glob in globs]
    return any(name == pattern or fnmatch(name, pattern) for pattern in patterns for name in names)


def is_narrowed(options: Options) -> bool:
    return options.is_given("include") or options.is_given("exclude")


def _is_wanted(options: Options, *names: str) -> bool:
    """A tensor goes by its own name and by its container's."""
    if any(matches(name, options.exclude) for name in names):
        return False
    return not options.is_given("include") or any(matches(name, options.include) for name in names)


def _tensors(file: InputFile) -> dict[str, InputFile]:
    """A container's tensors by key. There are none in any other file, or where one alone stands for the file."""
    is_container = file.member is None and file.path.lower().endswith(_CONTAINER_ENDINGS)
    keys = formats.members(file) if is_container else None
    if not keys or len(keys) == 1:
        return {}
    return {key: InputFile(f"{file.name}/{key}", file.path, key) for key in sorted(keys, key=listing.natural_key)}


def _wanted_in(relative: str, file: InputFile, options: Options) -> dict[str, InputFile]:
    """The file or its tensors, by relative path."""
    if matches(relative, options.exclude):
        return {}
    if tensors := _tensors(file):
        found = {f"{relative}/{key}": tensor for key, tensor in tensors.items()}
        return {path: tensor for path, tensor in found.items() if _is_wanted(options, path, relative)}
    return {relative: file} if _is_wanted(options, relative) else {}


def open_folder(name: str, options: Options) -> Folder:
    folder = listing.list_folder(name, options.output, bool(options.raw))
    # An unreadable subfolder may hide files that are included, so only --exclude rules it out.
    faults = {
        relative: message
        for relative, message in folder.faults.items()
        if not matches(relative, options.exclude) and not matches(f"{relative}/", options.exclude)
    }
    files: dict[str, InputFile] = {}
    takes_all = not is_narrowed(options)
    for relative, file in folder.files.items():
        if takes_all and not relative.lower().endswith(_CONTAINER_ENDINGS):
            files[relative] = file
            continue
        try:
            files |= _wanted_in(relative, file, options)
        except ImgopsError as error:
            faults[relative] = str(error)
    passed_over = [relative for relative in folder.passed_over if _is_wanted(options, relative)]
    unfiltered = folder.files | {relative: folder.input(relative) for relative in (*folder.passed_over, *folder.faults)}
    return folder._replace(files=files, faults=faults, passed_over=passed_over, unfiltered=unfiltered)


def _unfiltered_names(folders: Sequence[Folder]) -> Iterator[str]:
    """Yield the relative path of every file, and then of every tensor, which takes opening the containers."""
    for folder in folders:
        yield from folder.unfiltered
    for folder in folders:
        for relative, file in folder.unfiltered.items():
            with suppress(ImgopsError):  # it is reported as an error of its own, unless it is left out
                yield from (f"{relative}/{key}" for key in _tensors(file))


def first_unmatched(globs: Iterable[str], folders: Sequence[Folder]) -> str | None:
    """Return the first glob that matches no file of these folders, whatever --include and --exclude leave of them."""
    for glob in globs:
        if not any(matches(name, [glob]) for name in _unfiltered_names(folders)):
            return glob
    return None


def require_includes_to_match(folders: Sequence[Folder], options: Options) -> None:
    """Refuse an --include that matches no file: what a misspelt one was meant for would be left out unnoticed."""
    if (glob := first_unmatched(options.include, folders)) is not None:
        names = list(dict.fromkeys(folder.name for folder in folders))
        where = " or ".join(names) if len(names) < 4 else "those given"
        raise UsageError(f"--include {glob} matches no file of {where}; correct it, or leave it out")


def open_path(name: str, options: Options, temporaries: ExitStack) -> Folder | InputFile:
    """What one path stands for. A container of several tensors is a folder."""
    if os.path.isdir(name):
        return open_folder(name, options)
    file = listing.file_input(name, temporaries)
    if not (tensors := _tensors(file)):
        return file
    wanted = {key: tensor for key, tensor in tensors.items() if _is_wanted(options, key)}
    return Folder(name, os.path.realpath(file.path), wanted, {}, [], tensors)


def listed(name: str, options: Options, temporaries: ExitStack) -> Folder:
    """One of several paths. A file is a folder that holds it under its own name, unless the filters leave it out."""
    if os.path.isdir(name):
        folder = open_folder(name, options)
        require_images(folder, options)
        return folder
    file, base = listing.file_input(name, temporaries), os.path.basename(name)
    wanted = _wanted_in(name, file, options)
    files = {base + path.removeprefix(name): each for path, each in wanted.items()}
    return Folder(name, file.path, files, {}, [], {name: file})


def require_any(found: Sequence[object]) -> None:
    if not found:
        raise ReadError("--include and --exclude leave none of the files")


def require_images(folder: Folder, options: Options) -> None:
    if is_narrowed(options) and not folder.files and not folder.faults:
        raise ReadError(f"{folder.name}: --include and --exclude leave no image in this folder")
    listing.require_images(folder)
