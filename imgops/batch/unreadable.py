"""Files in a compared folder that imgops cannot read. A verdict of "equal" must not be taken to cover them."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING
from unicodedata import normalize

from imgops.core.filetypes import holds_unreadable_samples
from imgops.core.inputs import InputFile
from imgops.io.listing import Folder
from imgops.io.publish import same_content

if TYPE_CHECKING:
    from imgops.io.formats.unreadable import Unreadable

_SNIFFED_BYTES = 8000  # as git tells binary files from text


def _with_faults(folder: Folder, causes: dict[str, str]) -> Folder:
    """Return the folder with these of its other files as errors."""
    faults = {relative: f"{folder.input(relative).name}: {cause}" for relative, cause in causes.items()}
    passed_over = [relative for relative in folder.passed_over if relative not in faults]
    return folder._replace(faults=folder.faults | faults, passed_over=passed_over)


def _first_bytes(path: str) -> bytes:
    if not os.path.isfile(path):  # opening a pipe would wait for a writer
        return b""
    with open(path, "rb") as file:
        return file.read(_SNIFFED_BYTES)


def _known_format(name: str, start: bytes) -> "Unreadable | None":
    from imgops.io.formats.identify import gunzipped
    from imgops.io.formats.unreadable import describe_unreadable

    return describe_unreadable(name, gunzipped(start) or start)


def _way_out(name: str, known: "Unreadable | None") -> str:
    """Say how to go on. A converter's command comes last, so that it can be copied."""
    if name.lower().endswith((".bin", ".raw")):  # a dump's first samples may look like a short signature
        return "give its type with --raw, or leave it out with --exclude"
    if known:
        return f"leave it out with --exclude and, on each side, {known.advice}"
    return "save it as NPY or TIFF, or leave it out with --exclude"


def _why_samples_are_unread(file: InputFile) -> str:
    try:
        known = _known_format(file.name, _first_bytes(file.path))
    except OSError:
        known = None
    samples = f"{known.title} samples" if known else "samples"
    return f"holds {samples} that imgops cannot read; {_way_out(file.name, known)}"


def with_samples_as_faults(folder: Folder) -> Folder:
    """Make an error of each file whose name shows that it holds samples."""
    named = filter(holds_unreadable_samples, folder.passed_over)
    return _with_faults(folder, {name: _why_samples_are_unread(folder.input(name)) for name in named})


def _why_binary_is_unread(file: InputFile, copy: InputFile | None, other_folder: str) -> str | None:
    """Describe a binary file whose copy is missing or has other bytes. Return None for any other file."""
    if not os.path.isfile(file.path):
        return None
    start = _first_bytes(file.path)
    known = _known_format(file.name, start)
    # Bright 8-bit samples have no zero byte, so a dump's name and a known format count too.
    is_binary = b"\0" in start or file.name.lower().endswith(".raw") or (known and not known.is_text)
    if not is_binary:
        return None
    with open(file.path, "rb") as opened:
        if copy and same_content(opened, copy.path):
            return None
    what = f"a binary file ({known.title})" if known else "a binary file"
    change = f"{copy.name} has other bytes" if copy else f"{other_folder} has no copy of it"
    return f"is {what} that imgops cannot read, and {change}; {_way_out(file.name, known)}"


def _pairing_key(relative: str, suffixes: Sequence[str]) -> tuple[str, str]:
    stem, extension = os.path.splitext(normalize("NFC", relative))
    suffix = max((each for each in suffixes if stem.endswith(each)), key=len, default="")
    return stem.removesuffix(suffix), extension.lower()


def with_changed_binaries_as_faults(a: Folder, b: Folder, suffixes: Sequence[str]) -> Folder:
    """Make an error of each binary file of A whose copy in B is missing or has other bytes."""
    if not a.passed_over:
        return a
    own, others = a.passed_over, list(b.unfiltered)
    suffixes = [normalize("NFC", each) for each in suffixes]
    if suffixes and a.path == b.path:  # one folder is given for both, and the last suffix marks the Bs
        marked = {name for name in others if _pairing_key(name, ())[0].endswith(suffixes[-1])}
        own, others = [name for name in own if name not in marked], sorted(marked)
    copies, same_names = {_pairing_key(name, suffixes): name for name in others}, set(others)
    causes = {}
    for relative in own:
        copy = relative if relative in same_names else copies.get(_pairing_key(relative, suffixes))
        try:
            if cause := _why_binary_is_unread(a.input(relative), b.input(copy) if copy else None, b.name):
                causes[relative] = cause
        except OSError as error:
            causes[relative] = (
                f"cannot be compared with its copy: {error.strerror}; "
                "make both readable, or leave it out with --exclude"
            )
    return _with_faults(a, causes)


def for_a_verdict(folders: Sequence[Folder], suffixes: Sequence[str]) -> list[Folder]:
    """Return the one or two folders of a verdict, with an error for each file that it cannot vouch for."""
    folders = [with_samples_as_faults(folder) for folder in folders]
    if len(folders) == 2:
        folders[0] = with_changed_binaries_as_faults(folders[0], folders[1], suffixes)
    return folders
