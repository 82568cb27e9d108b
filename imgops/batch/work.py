"""From operands to the list of what is to be done, before any output is named."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from imgops.errors import UsageError
from imgops.files import listing, pairing
from imgops.files.listing import Folder
from imgops.files.publish import STANDARD_STREAM
from imgops.spec.header import Input
from imgops.spec.options import Options


class Item(NamedTuple):
    """A file or pair; or, with a status, something that is only to be reported."""

    relative: str  # its place in the output tree
    a: Input | None
    b: Input | None = None
    status: str | None = None
    message: str | None = None


class Work(NamedTuple):
    items: list[Item]
    many: bool  # the operands could stand for several results, so the output is a folder
    common: Input | None = None
    root: str | None = None  # the folder whose tree the output mirrors
    idle: Sequence[Input] = ()  # inputs that no item has: the frames of a folder too short for --lag


def split_operands(verb: str, given: Sequence[str], options: Options) -> tuple[Sequence[str], str | None]:
    """The As, and B."""
    if list(given).count(STANDARD_STREAM) > 1:
        raise UsageError("only one operand can be - (standard input)")
    if "lag" in options and len(given) != 1:
        raise UsageError("--lag takes one folder or one stack, and no B")
    if verb == "normalize" or "lag" in options:
        if not given:
            raise UsageError("give a file or a folder")
        return given, None
    if len(given) < 2:
        raise UsageError("give two operands, A and B; or one folder or stack, with --lag")
    return given[:-1], given[-1]


def _faults(folder: Folder, side: str) -> list[Item]:
    items = []
    for relative, cause in folder.faults:
        place = folder.input(relative)
        a, b = (place, None) if side == "a" else (None, place)
        items.append(Item(relative, a, b, "error", f"{place.name}: {cause}"))
    return items


def _paired(a: Folder, b: Folder, options: Options) -> list[Item]:
    suffixes, names = options["suffix"], (a.files, b.files)
    if suffixes and a.path == b.path:
        names = pairing.sides_in_one_folder(a.files, suffixes)
    pairs, lone_as, lone_bs = pairing.by_name(*names, suffixes)
    if not pairs:
        hint = " ".join(f"--suffix={each}" for each in pairing.likely_suffixes(*names)) or "--suffix"
        raise UsageError(
            f"no file in {a.name} has a partner in {b.name}; if their names differ by an ending, use {hint}"
        )
    status = "skipped" if options["unpaired"] == "skip" else "unpaired"
    return [
        *(Item(first, a.input(first), b.input(second)) for first, second in pairs),
        *(
            Item(name, a.input(name), None, status, f"{a.input(name).name}: has no partner in {b.name}")
            for name in lone_as
        ),
        *(
            Item(name, None, b.input(name), status, f"{b.input(name).name}: has no partner in {a.name}")
            for name in lone_bs
        ),
    ]


def _lagged(folder: Folder, lag: int) -> list[Item]:
    if not (pairs := pairing.by_lag(folder.files, lag)):
        raise UsageError(
            f"{folder.name}: no folder here has more than {lag} frame{'s' * (lag > 1)}, so --lag {lag} leaves none"
        )
    return [Item(frame, folder.input(frame), folder.input(earlier)) for frame, earlier in pairs]


def _one_b(a_names: Sequence[str], b_name: str | None, temporaries: ExitStack) -> Input | None:
    if b_name is None:
        return None
    b_names = listing.expand(b_name)
    listing.refuse_two_patterns(a_names, b_names)
    return listing.file_input(b_names[0], temporaries)


def gather(a_given: Sequence[str], b_name: str | None, options: Options, temporaries: ExitStack) -> Work:
    """`b_name` is None if there is no B or it is a number."""
    a_names = [name for each in a_given for name in listing.expand(each)]
    a, b = (
        listing.list_folder(name, options["output"]) if name and os.path.isdir(name) else None
        for name in (a_names[0], b_name)
    )
    if len(a_names) > 1:
        if folder := next((name for name in (*a_names, b_name) if name and os.path.isdir(name)), None):
            raise UsageError(
                f"{folder} is a folder, which cannot go with several As; give two folders, or files and one B"
            )
        if "lag" in options:
            raise UsageError("--lag takes one folder or one stack, not a pattern")
    common, idle = None, []
    if a and b:
        items = _paired(a, b, options)
    elif a and "lag" in options:
        items = _lagged(a, options["lag"])
        used = {file for item in items for file in (item.a, item.b)}
        idle = [file for file in map(a.input, a.files) if file not in used]
    elif a:
        common = _one_b((), b_name, temporaries)
        items = [Item(name, a.input(name), common) for name in a.files]
    elif b:
        common = listing.file_input(a_names[0], temporaries)
        items = [Item(name, common, b.input(name)) for name in b.files]
    else:
        common = _one_b(a_names, b_name, temporaries)
        items = [Item(os.path.basename(name), listing.file_input(name, temporaries), common) for name in a_names]
        return Work(items, len(items) > 1, common if len(items) > 1 else None)
    items += (_faults(a, "a") if a else []) + (_faults(b, "b") if b else [])
    if any(item.status for item in items):
        items.sort(key=lambda item: listing.natural_key(item.relative))
    return Work(items, True, common, (a or b).path, idle)  # type: ignore[union-attr]
