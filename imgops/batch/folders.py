"""Folders as a batch sees them: with a container's tensors as files, and narrowed by --include and --exclude."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatch

from imgops import formats
from imgops.errors import ImgopsError, ReadError
from imgops.files import listing
from imgops.files.listing import Folder
from imgops.spec.filetypes import CONTAINERS, holds_unreadable_samples
from imgops.spec.header import Input
from imgops.spec.options import Options

_CONTAINER_ENDINGS = tuple(f".{extension}" for extension in CONTAINERS)


def matches(relative: str, globs: Sequence[str]) -> bool:
    return any(fnmatch(relative, glob) or fnmatch(posixpath.basename(relative), glob) for glob in globs)


def is_narrowed(options: Options) -> bool:
    return "include" in options or "exclude" in options


def _is_wanted(options: Options, *names: str) -> bool:
    """A tensor goes by its own name and by its container's."""
    if any(matches(name, options["exclude"]) for name in names):
        return False
    return "include" not in options or any(matches(name, options["include"]) for name in names)


def _tensors(file: Input) -> dict[str, Input]:
    """A container's tensors by key. There are none in any other file, or where one alone stands for the file."""
    is_container = file.member is None and file.path.lower().endswith(_CONTAINER_ENDINGS)
    keys = formats.members(file) if is_container else None
    if not keys or len(keys) == 1:
        return {}
    return {key: Input(f"{file.name}/{key}", file.path, key) for key in sorted(keys, key=listing.natural_key)}


def _wanted_in(relative: str, file: Input, options: Options) -> dict[str, Input]:
    """The file or its tensors, by relative path."""
    if matches(relative, options["exclude"]):
        return {}
    if tensors := _tensors(file):
        found = {f"{relative}/{key}": tensor for key, tensor in tensors.items()}
        return {path: tensor for path, tensor in found.items() if _is_wanted(options, path, relative)}
    return {relative: file} if _is_wanted(options, relative) else {}


def open_folder(name: str, options: Options) -> Folder:
    folder = listing.list_folder(name, options["output"], "raw" in options)
    # An unreadable subfolder may hide files that are included, so only --exclude rules it out.
    faults = {
        relative: message
        for relative, message in folder.faults.items()
        if not matches(relative, options["exclude"]) and not matches(f"{relative}/", options["exclude"])
    }
    files: dict[str, Input] = {}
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
    return folder._replace(files=files, faults=faults, passed_over=passed_over)


def with_unreadable_as_faults(folder: Folder) -> Folder:
    """For a verdict, whose "equal" would otherwise be taken to cover these files too."""
    faults = {}
    for relative in filter(holds_unreadable_samples, folder.passed_over):
        way_out = "give its type with --raw" if relative.lower().endswith(".bin") else "save them as NPY or TIFF"
        faults[relative] = (
            f"{folder.input(relative).name}: holds samples that imgops cannot read; {way_out}, "
            "or leave it out with --exclude"
        )
    passed_over = [relative for relative in folder.passed_over if relative not in faults]
    return folder._replace(faults=folder.faults | faults, passed_over=passed_over)


def open_path(name: str, options: Options, temporaries: ExitStack) -> Folder | Input:
    """What one path stands for. A container of several tensors is a folder."""
    if os.path.isdir(name):
        return open_folder(name, options)
    file = listing.file_input(name, temporaries)
    if not (tensors := _tensors(file)):
        return file
    wanted = {key: tensor for key, tensor in tensors.items() if _is_wanted(options, key)}
    return Folder(name, os.path.realpath(file.path), wanted, {}, [])


def listed(name: str, options: Options, temporaries: ExitStack) -> Folder:
    """One of several paths. A file is a folder that holds it under its own name, unless the filters leave it out."""
    if os.path.isdir(name):
        folder = open_folder(name, options)
        require_images(folder, options)
        return folder
    file, base = listing.file_input(name, temporaries), os.path.basename(name)
    wanted = _wanted_in(name, file, options)
    return Folder(name, file.path, {base + path.removeprefix(name): each for path, each in wanted.items()}, {}, [])


def require_any(found: Sequence[object]) -> None:
    if not found:
        raise ReadError("--include and --exclude leave none of the files")


def require_images(folder: Folder, options: Options) -> None:
    if is_narrowed(options) and not folder.files and not folder.faults:
        raise ReadError(f"{folder.name}: --include and --exclude leave no image in this folder")
    listing.require_images(folder)
