"""Lists the input files that a path stands for, and applies the filters --include and --exclude.

`io.listing` walks the file system. This module adds containers, such as .npz files: each tensor in one counts as a
file with the path CONTAINER/KEY. A container with only one tensor counts as an ordinary file.
"""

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
from imgops.io.listing import FolderListing

_CONTAINER_ENDINGS = tuple(f".{extension}" for extension in CONTAINERS)
_MOST_FOLDERS_NAMED = 3  # in a message


def open_folder(name: str, options: Options) -> FolderListing:
    """List a folder, with the filters applied and each container replaced by its tensors."""
    folder = listing.list_folder(name, options.output, bool(options.raw))
    # An unreadable subfolder may hide files that are included, so only --exclude rules it out.
    faults = {
        relative: message
        for relative, message in folder.faults.items()
        if not matches_any(relative, options.exclude) and not matches_any(f"{relative}/", options.exclude)
    }

    files: dict[str, InputFile] = {}
    is_unfiltered = not has_filters(options)
    for relative, file in folder.files.items():
        if is_unfiltered and not relative.lower().endswith(_CONTAINER_ENDINGS):
            files[relative] = file
            continue
        try:
            files |= _select_inputs(relative, file, options)
        except ImgopsError as error:
            faults[relative] = str(error)

    non_images = [relative for relative in folder.passed_over if _passes_filters(options, relative)]
    unfiltered = folder.files | {relative: folder.input(relative) for relative in (*folder.passed_over, *folder.faults)}
    return folder._replace(files=files, faults=faults, passed_over=non_images, unfiltered=unfiltered)


def open_path(name: str, options: Options, temporaries: ExitStack) -> FolderListing | InputFile:
    """Return the folder or the file that an operand names. A container of several tensors is a folder."""
    if os.path.isdir(name):
        return open_folder(name, options)
    file = listing.resolve_input_file(name, temporaries)
    tensors = _list_tensors(file)
    if not tensors:
        return file
    selected = {key: tensor for key, tensor in tensors.items() if _passes_filters(options, key)}
    return FolderListing(name, os.path.realpath(file.path), selected, faults={}, passed_over=[], unfiltered=tensors)


def open_as_folder(name: str, options: Options, temporaries: ExitStack) -> FolderListing:
    """Return a folder listing for any path, so that a list of files and folders can be treated alike.

    The listing for a file holds that file, or its tensors, under its base name, unless the filters leave it out. A real
    folder without images is refused.
    """
    if os.path.isdir(name):
        folder = open_folder(name, options)
        require_images(folder, options)
        return folder
    file = listing.resolve_input_file(name, temporaries)
    base_name = os.path.basename(name)
    selected = _select_inputs(name, file, options)
    files = {base_name + path.removeprefix(name): selected_file for path, selected_file in selected.items()}
    return FolderListing(name, file.path, files, faults={}, passed_over=[], unfiltered={name: file})


def _list_tensors(file: InputFile) -> dict[str, InputFile]:
    """Return a container's tensors by key, in natural order. The dict is empty unless the file holds several."""
    is_container = file.member is None and file.path.lower().endswith(_CONTAINER_ENDINGS)
    keys = formats.list_tensor_keys(file) if is_container else None
    if not keys or len(keys) == 1:
        return {}
    return {key: InputFile(f"{file.name}/{key}", file.path, key) for key in sorted(keys, key=listing.natural_key)}


def _select_inputs(relative: str, file: InputFile, options: Options) -> dict[str, InputFile]:
    """Return the file if it passes the filters, or for a container the tensors that do, by relative path."""
    if matches_any(relative, options.exclude):
        return {}
    if tensors := _list_tensors(file):
        by_path = {f"{relative}/{key}": tensor for key, tensor in tensors.items()}
        return {path: tensor for path, tensor in by_path.items() if _passes_filters(options, path, relative)}
    return {relative: file} if _passes_filters(options, relative) else {}


def has_filters(options: Options) -> bool:
    """Return whether --include or --exclude was given."""
    return options.is_given("include") or options.is_given("exclude")


def matches_any(relative: str, globs: Sequence[str]) -> bool:
    """Return whether the path or its base name matches one of the globs.

    A glob also matches its own text, so that a name with brackets, such as card[1].png, can be given as it is.
    """
    if not globs:
        return False
    path = normalize("NFC", relative)
    names = (path, posixpath.basename(path))
    patterns = [normalize("NFC", glob) for glob in globs]
    return any(name == pattern or fnmatch(name, pattern) for pattern in patterns for name in names)


def _passes_filters(options: Options, *names: str) -> bool:
    """Return whether an input is included and not excluded. A tensor has two names: its own and its container's."""
    if any(matches_any(name, options.exclude) for name in names):
        return False
    return not options.is_given("include") or any(matches_any(name, options.include) for name in names)


def _unfiltered_names(folders: Sequence[FolderListing]) -> Iterator[str]:
    """Yield the relative path of every file and tensor. Tensors come last, as listing them opens the containers."""
    for folder in folders:
        yield from folder.unfiltered
    for folder in folders:
        for relative, file in folder.unfiltered.items():
            with suppress(ImgopsError):  # a damaged container gets its own error, unless the filters leave it out
                yield from (f"{relative}/{key}" for key in _list_tensors(file))


def find_unmatched_glob(globs: Iterable[str], folders: Sequence[FolderListing]) -> str | None:
    """Return the first glob that matches no file of these folders, counting the files that the filters leave out."""
    for glob in globs:
        if not any(matches_any(name, [glob]) for name in _unfiltered_names(folders)):
            return glob
    return None


def require_includes_to_match(folders: Sequence[FolderListing], options: Options) -> None:
    """Raise a UsageError if an --include matches no file. A misspelt one would otherwise leave files out unnoticed."""
    glob = find_unmatched_glob(options.include, folders)
    if glob is not None:
        names = list(dict.fromkeys(folder.name for folder in folders))
        where = " or ".join(names) if len(names) <= _MOST_FOLDERS_NAMED else "those given"
        raise UsageError(f"--include {glob} matches no file of {where}; correct it, or leave it out")


def require_some_selected(files: Sequence[object]) -> None:
    """Raise a ReadError if the filters have left this list of files empty."""
    if not files:
        raise ReadError("--include and --exclude leave none of the files")


def require_images(folder: FolderListing, options: Options) -> None:
    """Raise a ReadError if the folder has neither an image nor an unreadable entry to report."""
    if has_filters(options) and not folder.files and not folder.faults:
        raise ReadError(f"{folder.name}: --include and --exclude leave no image in this folder")
    listing.require_images(folder)
