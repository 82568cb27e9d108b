"""Reports the files in compared folders that imgops cannot read, so that "equal" is not taken to cover them.

Files that are not images are normally passed over. For a verdict, two kinds become errors: a file whose name shows
that it holds samples (pixel or tensor data), and a binary file in folder A whose copy in folder B is missing or has
other bytes.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING
from unicodedata import normalize

from imgops.batch.pairing import make_pairing_key, normalize_suffixes
from imgops.core.filetypes import holds_unreadable_samples
from imgops.core.inputs import InputFile
from imgops.io.listing import FolderListing
from imgops.io.publish import has_same_content

if TYPE_CHECKING:
    from imgops.io.formats.unreadable import UnreadableFormat

_SNIFFED_BYTES = 8000  # as many as git reads to distinguish binary files from text


def flag_unreadable_files(folders: Sequence[FolderListing], suffixes: Sequence[str]) -> list[FolderListing]:
    """Return the listings of a verdict's one or two folders, with an error for each file that it cannot cover."""
    flagged = [_flag_sample_files(folder) for folder in folders]
    if len(flagged) == 2:
        a, b = flagged
        return [_flag_changed_binaries(a, b, suffixes), b]
    return flagged


def _flag_sample_files(folder: FolderListing) -> FolderListing:
    """Return the folder with an error for each unreadable file whose name shows that it holds samples."""
    names = filter(holds_unreadable_samples, folder.passed_over)
    return _add_errors(folder, {name: _describe_sample_file(folder.input(name)) for name in names})


def _flag_changed_binaries(a: FolderListing, b: FolderListing, suffixes: Sequence[str]) -> FolderListing:
    """Return A with an error for each unreadable binary file whose copy in B is missing or has other bytes."""
    if not a.passed_over:
        return a
    suffixes = normalize_suffixes(suffixes)
    a_names = a.passed_over
    b_names = list(b.unfiltered)
    if suffixes and a.path == b.path:  # one folder is given for both, and the last suffix marks the Bs
        names_with_suffix = {name for name in b_names if _stem_ends_with(name, suffixes[-1])}
        a_names = [name for name in a_names if name not in names_with_suffix]
        b_names = sorted(names_with_suffix)
    b_name_set = set(b_names)
    b_names_by_key = {_file_key(name, suffixes): name for name in b_names}

    causes = {}
    for relative in a_names:
        copy_name = relative if relative in b_name_set else b_names_by_key.get(_file_key(relative, suffixes))
        copy = b.input(copy_name) if copy_name else None
        try:
            if cause := _describe_changed_binary(a.input(relative), copy, b.name):
                causes[relative] = cause
        except OSError as error:
            causes[relative] = (
                f"cannot be compared with its copy: {error.strerror}; "
                "make both readable, or leave it out with --exclude"
            )
    return _add_errors(a, causes)


def _file_key(relative: str, suffixes: Sequence[str]) -> tuple[str, str]:
    """Return the stem and extension by which a file is paired. The extension need not be that of an image."""
    stem, extension = os.path.splitext(normalize("NFC", relative))
    return make_pairing_key(stem, extension, suffixes)


def _stem_ends_with(relative: str, suffix: str) -> bool:
    """Return whether a file's name has this suffix before its extension."""
    stem, _ = _file_key(relative, ())
    return stem.endswith(suffix)


def _add_errors(folder: FolderListing, causes: dict[str, str]) -> FolderListing:
    """Return the folder with these files as errors, and no longer as passed over. `causes` is by relative path."""
    faults = {relative: f"{folder.input(relative).name}: {cause}" for relative, cause in causes.items()}
    non_images = [relative for relative in folder.passed_over if relative not in faults]
    return folder._replace(faults=folder.faults | faults, passed_over=non_images)


def _describe_sample_file(file: InputFile) -> str:
    """Return the error message for a file of samples that imgops cannot read."""
    try:
        known_format = _identify_format(file.name, _read_start(file.path))
    except OSError:
        known_format = None
    samples = f"{known_format.title} samples" if known_format else "samples"
    return f"holds {samples} that imgops cannot read; {_suggest_remedy(file.name, known_format)}"


def _describe_changed_binary(file: InputFile, copy: InputFile | None, other_folder: str) -> str | None:
    """Return the error message for a binary file whose copy is missing or has other bytes, and otherwise None."""
    if not os.path.isfile(file.path):
        return None
    start = _read_start(file.path)
    known_format = _identify_format(file.name, start)
    # A zero byte shows that a file is binary. Bright 8-bit samples have none, so the name and the format count too.
    is_binary = b"\0" in start or file.name.lower().endswith(".raw") or (known_format and not known_format.is_text)
    if not is_binary:
        return None
    with open(file.path, "rb") as stream:
        if copy and has_same_content(stream, copy.path):
            return None

    what = f"a binary file ({known_format.title})" if known_format else "a binary file"
    change = f"{copy.name} has other bytes" if copy else f"{other_folder} has no copy of it"
    return f"is {what} that imgops cannot read, and {change}; {_suggest_remedy(file.name, known_format)}"


def _read_start(path: str) -> bytes:
    """Return the first bytes of a regular file, or no bytes for anything else."""
    if not os.path.isfile(path):  # opening a pipe would wait for a writer
        return b""
    with open(path, "rb") as file:
        return file.read(_SNIFFED_BYTES)


def _identify_format(name: str, start: bytes) -> "UnreadableFormat | None":
    """Return the unsupported format that a file's name or first bytes show, even if it is gzipped, or None."""
    from imgops.io.formats.identify import gunzip_start
    from imgops.io.formats.unreadable import describe_unreadable

    return describe_unreadable(name, gunzip_start(start) or start)


def _suggest_remedy(name: str, known_format: "UnreadableFormat | None") -> str:
    """Return the advice that ends an error message. A converter's command comes last, so that it can be copied."""
    if name.lower().endswith((".bin", ".raw")):  # a dump's first samples may look like a short signature
        return "give its type with --raw, or leave it out with --exclude"
    if known_format:
        return f"leave it out with --exclude and, for the copy in each folder, {known_format.advice}"
    return "save it as NPY or TIFF with another program, or leave it out with --exclude"
