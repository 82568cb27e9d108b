"""Files in a compared folder that imgops cannot read. A verdict of "equal" must not be taken to cover them."""

import os
from collections.abc import Sequence
from unicodedata import normalize

from imgops.files.listing import Folder
from imgops.files.publish import same_content
from imgops.spec.filetypes import holds_unreadable_samples

_SNIFFED_BYTES = 8000  # as git tells binary files from text


def _with_faults(folder: Folder, causes: dict[str, str]) -> Folder:
    """Return the folder with these of its other files as errors."""
    faults = {
        relative: f"{folder.input(relative).name}: {cause}, or leave it out with --exclude"
        for relative, cause in causes.items()
    }
    passed_over = [relative for relative in folder.passed_over if relative not in faults]
    return folder._replace(faults=folder.faults | faults, passed_over=passed_over)


def _way_to_read(relative: str) -> str:
    return "give its type with --raw" if relative.lower().endswith((".bin", ".raw")) else "save it as NPY or TIFF"


def with_samples_as_faults(folder: Folder) -> Folder:
    """Make an error of each file whose name shows that it holds samples."""
    named = filter(holds_unreadable_samples, folder.passed_over)
    return _with_faults(
        folder, {name: f"holds samples that imgops cannot read; {_way_to_read(name)}" for name in named}
    )


def _is_binary(path: str) -> bool:
    """A dump of bright 8-bit samples has no zero byte, so its name counts too."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return b"\0" in file.read(_SNIFFED_BYTES) or path.lower().endswith(".raw")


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
        path = a.input(relative).path
        copy = relative if relative in same_names else copies.get(_pairing_key(relative, suffixes))
        try:
            if not _is_binary(path):
                continue
            with open(path, "rb") as file:
                if copy is not None and same_content(file, b.input(copy).path):
                    continue
        except OSError as error:
            causes[relative] = f"cannot be compared with its copy: {error.strerror}; make both readable"
            continue
        change = f"{b.name} has no copy of it" if copy is None else f"{b.input(copy).name} has other bytes"
        causes[relative] = f"is a binary file that imgops cannot read, and {change}; {_way_to_read(relative)}"
    return _with_faults(a, causes)


def for_a_verdict(folders: Sequence[Folder], suffixes: Sequence[str]) -> list[Folder]:
    """Return the one or two folders of a verdict, with an error for each file that it cannot vouch for."""
    folders = [with_samples_as_faults(folder) for folder in folders]
    if len(folders) == 2:
        folders[0] = with_changed_binaries_as_faults(folders[0], folders[1], suffixes)
    return folders
