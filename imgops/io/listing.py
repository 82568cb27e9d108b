"""Finds the inputs that an argument stands for: a file, a pattern, a folder, a number or standard input.

It also finds the images that options name: the masks of --ignore, and the calibration frames (flats and darks). The
commands call it before they open any image, and it loads without numpy.
"""

import os
import re
import stat
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from imgops.core import option_parsers
from imgops.core.filetypes import CONTAINERS, SIGNATURE_BYTES, format_from_signature, has_image_extension
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.option_types import Rectangle
from imgops.core.options import Options
from imgops.errors import ReadError, UsageError
from imgops.io.publish import NO_ROOM_ERRORS, STANDARD_STREAM, FileIdentity, file_identity

if TYPE_CHECKING:
    from imgops.core.source import Source

_DIGITS = re.compile(r"(\d+)", re.ASCII)
_SYSTEM_FOLDERS = {"@eaDir", "__MACOSX", "$RECYCLE.BIN"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}  # Windows leaves them in folders of images
_COMMON_ENDINGS = (".png", ".tif", ".jpg", ".npy")  # checked first, which halves the time to list a folder
_SIDECAR_ENDINGS = (".msk", ".ovr")  # GDAL's masks and overviews, which are TIFFs inside


class FolderListing(NamedTuple):
    """The files in a folder and its subfolders. Each is known by its relative path, with / as the separator."""

    name: str  # as the user typed it
    path: str  # absolute, with links resolved
    files: dict[str, InputFile]  # the images, in natural order
    faults: dict[str, str]  # an error message for each file or subfolder that cannot be read
    passed_over: list[str]  # the files that are not images
    # The entries of all three fields above, before --include and --exclude. Empty until `batch/folders.py` filters.
    unfiltered: Mapping[str, InputFile] = {}

    def input(self, relative: str) -> InputFile:
        """Return the input file at this relative path, whether or not it exists."""
        return InputFile(os.path.join(self.name, relative), os.path.join(self.path, relative))


def list_folder(name: str, output: str | None = None, raw: bool = False) -> FolderListing:
    """List the files below a folder, except hidden ones and the `output` folder.

    With `raw`, as under --raw, headerless dumps of samples count as images.
    """
    folder = FolderListing(name, os.path.realpath(name), files={}, faults={}, passed_over=[])
    name_prefix, path_prefix, _ = folder.input("")  # adding to these is quicker than joining each path
    images = {}
    for relative, problem in _walk(folder.path, file_identity(output) if output else None):
        if not relative:  # the folder itself cannot be read
            raise ReadError(f"{name}: {problem}")
        file = InputFile(name_prefix + relative, path_prefix + relative)
        if problem:
            folder.faults[relative] = f"{file.name}: {problem}"
        elif _is_image(file.path, raw):
            images[relative] = file
        else:
            folder.passed_over.append(relative)
    return folder._replace(files={relative: images[relative] for relative in sorted(images, key=natural_key)})


def require_no_faults(folder: FolderListing) -> None:
    """Raise a ReadError if anything in the folder cannot be read."""
    if folder.faults:
        raise ReadError(min(folder.faults.values()))


def require_images(folder: FolderListing) -> None:
    """Raise a ReadError if the folder has neither images nor unreadable entries, which might be images."""
    if not folder.files and not folder.faults:
        raise ReadError(f"{folder.name}: there is no image in this folder")


def _walk(root: str, skipped_folder: FileIdentity | None) -> Iterator[tuple[str, str | None]]:
    """Yield (relative path, None) for each file below `root`, and (relative path, problem) for what cannot be listed.

    Links to folders are followed, unless they lead back to a folder that contains them.
    """
    # For each folder still to be listed: its relative path, and the identities of itself and the folders above it.
    pending: list[tuple[str, tuple[FileIdentity | None, ...]]] = [("", (file_identity(root),))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            with os.scandir(os.path.join(root, prefix)) as scan:
                entries = [entry for entry in scan if not _is_hidden(entry)]
        except OSError as error:
            yield prefix.removesuffix("/"), f"cannot be read: {error.strerror}"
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
                continue
            subfolder = file_identity(entry.path)
            if subfolder and subfolder in ancestors:
                yield relative, "is a link to a folder that contains it; remove the link"
            elif skipped_folder is None or subfolder != skipped_folder:
                pending.append((f"{relative}/", (*ancestors, subfolder)))


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    """Return whether a folder's entry is left out of its listing: a dot file, a system file or a sidecar."""
    name = entry.name
    return name.startswith(".") or name in _SYSTEM_FOLDERS or name.lower() in _SYSTEM_FILES or _is_sidecar(entry.path)


def _is_sidecar(path: str) -> bool:
    """Return whether a path is GDAL's mask or overviews for a file that exists, as a.tif.msk is for a.tif."""
    return path.lower().endswith(_SIDECAR_ENDINGS) and os.path.isfile(os.path.splitext(path)[0])


def _is_image(path: str, raw: bool) -> bool:
    """Return whether a file is an image, judging by its extension or, failing that, by its first bytes."""
    if path.endswith(_COMMON_ENDINGS) or has_image_extension(path, raw):
        return True
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return format_from_signature(file.read(SIGNATURE_BYTES)) is not None
    except OSError:
        return True  # it may be one, and reading it will say what is wrong


def natural_key(relative: str) -> tuple[str, str]:
    """Return a key for sorting paths that ignores case, puts f2 before f10, and keeps a subfolder's files together."""
    return _DIGITS.sub(_sortable_number, relative.casefold()).replace("/", "\0"), relative


def _sortable_number(number: re.Match[str]) -> str:
    """Return a number as text that sorts numerically: "0", a character for its count of digits, and the digits."""
    digits = number[0].lstrip("0")
    return f"0{chr(256 + len(digits))}{digits}"


def is_pattern(text: str) -> bool:
    """Return whether an argument has wildcards, and is not itself the name of a file."""
    return ("*" in text or "?" in text) and not os.path.lexists(text)


def expand_pattern(text: str, raw: bool = False) -> list[str]:
    """Return the images that a pattern matches, in natural order, or just the argument if it is not a pattern.

    Only * and ? are special. With `raw`, headerless dumps count as images. Raise a ReadError if no image matches.
    """
    if not is_pattern(text):
        return [text]
    import glob

    # macOS stores accents apart from their letters, and most keyboards type them as one character.
    spellings = dict.fromkeys([text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)])
    matches = []
    try:
        for spelling in spellings:
            matches += glob.glob(spelling.replace("[", "[[]"), recursive=True)
    except RecursionError:
        raise ReadError(f"{text}: the tree is too deep for a pattern; name its folder instead") from None
    if len(spellings) > 1:  # a file system that treats both forms as equal finds a file under each
        distinct = {(unicodedata.normalize("NFC", name), file_identity(name)): name for name in matches}
        matches = list(distinct.values())

    images = [name for name in matches if not os.path.isdir(name) and not _is_sidecar(name) and _is_image(name, raw)]
    if not images:
        raise ReadError(f"{text}: no image matches this pattern")
    return sorted(images, key=natural_key)


def parse_constant(text: str) -> Constant | None:
    """Return the operand for an argument that is one or more numbers, or None for any other argument."""
    if not option_parsers.is_numbers(text):
        return None
    if os.path.lexists(text):
        number = f"{text[0]}0{text[1:]}" if text.startswith(("+", "-")) else f"+{text}"
        raise UsageError(f"{text} is both a number and a path; write ./{text} for the path, or {number} for the number")
    try:
        return Constant(option_parsers.parse_operand_numbers(text))
    except ValueError as error:
        raise UsageError(f"the operand {text}: {error}") from None


def parse_input_name(name: str) -> InputFile:
    """Return the input that a name stands for: a file, or one tensor in a container, as in ref.npz/conv1."""
    for extension in CONTAINERS:
        stem, separator, key = name.partition(f".{extension}/")
        if separator and os.path.isfile(path := f"{stem}.{extension}"):
            return InputFile(name, path, key)
    return InputFile(name, name)


def resolve_input_file(name: str, temporaries: ExitStack) -> InputFile:
    """Return the input that a name stands for, with an absolute path.

    Standard input and pipes are copied to a temporary file, because decoders must seek. Closing `temporaries` removes
    the copy.
    """
    if name == STANDARD_STREAM:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("- stands for standard input, but nothing is piped in")
    elif not _is_pipe(name):
        file = parse_input_name(name)
        return file._replace(path=os.path.join(os.getcwd(), file.path))
    return InputFile(name, _copy_to_temporary_file(name, temporaries))


def _is_pipe(path: str) -> bool:
    """Return whether a path leads to a pipe."""
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False  # opening it will say what is wrong


def _copy_to_temporary_file(name: str, temporaries: ExitStack) -> str:
    """Copy standard input or a pipe to a temporary file, and return that file's path."""
    import shutil
    import tempfile

    folder = temporaries.enter_context(tempfile.TemporaryDirectory(prefix="imgops-"))
    path = os.path.join(folder, "input")
    try:
        with open(path, "wb") as copy:
            if name == STANDARD_STREAM:
                shutil.copyfileobj(sys.stdin.buffer, copy)
            else:
                with open(name, "rb") as pipe:
                    shutil.copyfileobj(pipe, copy)
    except OSError as error:
        advice = "; set TMPDIR to a folder with more room" if error.errno in NO_ROOM_ERRORS else ""
        raise ReadError(f"{name}: cannot be copied to a temporary file: {error.strerror}{advice}") from None
    return path


def _resolve_all_files(name: str, temporaries: ExitStack) -> tuple[InputFile, ...]:
    """Return all inputs that a file's name, a pattern or a folder stands for. There is at least one."""
    if not os.path.isdir(name):
        return tuple(resolve_input_file(match, temporaries) for match in expand_pattern(name))
    folder = list_folder(name)
    require_no_faults(folder)
    require_images(folder)
    return tuple(folder.files.values())


def resolve_option_files(options: Options, temporaries: ExitStack) -> Options:
    """Return the options with the images of --ignore, --flat, --dark and --flat-dark ready to be read.

    A path becomes one or more `InputFile`s, and an image in memory a `Source`. `temporaries` keeps the copies of pipes.
    """
    if not options.ignore and not options.flat:
        return options

    def resolve_area(area: object) -> object:
        if isinstance(area, Rectangle):
            return area
        if isinstance(area, str):
            return resolve_input_file(area, temporaries)
        return _open_in_memory(area, "the mask", options)

    def resolve_frames(frames: FrameSet) -> FrameSet:
        [image] = frames.origins
        if isinstance(image, str):
            return frames._replace(origins=_resolve_all_files(image, temporaries))
        return frames._replace(origins=(_open_in_memory(image, frames.name, options),))

    dark, flat_dark = options.dark, options.flat_dark
    return options._replace(
        flat=resolve_frames(options.flat) if options.flat else None,
        dark=resolve_frames(dark) if isinstance(dark, FrameSet) else dark,
        flat_dark=resolve_frames(flat_dark) if isinstance(flat_dark, FrameSet) else flat_dark,
        ignore=tuple(map(resolve_area, options.ignore)),
    )


def _open_in_memory(image: object, name: str, options: Options) -> "Source":
    """Return the source for an image that was passed in from Python."""
    from imgops.io.memory import memory_source  # late, because it loads numpy

    return memory_source(image, name, options.for_reading())


def option_input_files(options: Options) -> Iterator[InputFile]:
    """Yield every input file named in options that have been through `resolve_option_files`."""
    origins = list[object](options.ignore)
    for _, frames in options.calibration_frames:
        origins += frames.origins
    yield from (origin for origin in origins if isinstance(origin, InputFile))

    for quantization in (options.quant_a, options.quant_b, options.quant_out):
        if quantization:
            yield from (InputFile(name, name) for name in quantization.files)
