"""What a channel may be called, and what an index, a range or a name stands for."""

import re
from collections.abc import Sequence

from imgops.core.header import Header


def channel_names(header: Header) -> tuple[str, ...]:
    """What its channels may be called: by the file's names, or else R, G, B and A. Those without a name have ""."""
    spec = header.spec
    if not spec.is_image:
        return ()
    colours = spec.colours
    is_rgb = colours >= 3 and not header.metadata.bands and (not spec.paged_channels or header.format == "fits")
    letters = (*("RGB" if is_rgb else ""), *[""] * (colours - 3 * is_rgb), *"A" * spec.alpha)
    return tuple(own or letter for own, letter in zip(spec.channel_names or letters, letters, strict=True))


def _in_layers(which: str, names: Sequence[str]) -> list[int]:
    """All of an EXR's layer; or the one channel whose name ends so, as R for diffuse.R."""
    layer = [index for index, name in enumerate(names) if name.rpartition(".")[0] == which]
    ending = [index for index, name in enumerate(names) if name.rpartition(".")[2] == which]
    return layer or (ending if len(ending) == 1 else [])


def _numbered(which: str, length: int) -> list[int]:
    if re.fullmatch(r"\d{1,18}", which, re.ASCII) and int(which) < length:
        return [int(which)]
    if match := re.fullmatch(r"(\d{0,18}):(\d{0,18})", which, re.ASCII):
        start, stop = int(match[1] or 0), int(match[2] or length)
        return list(range(start, stop)) if stop <= length else []
    return []


def indices_of(which: str, length: int, named_by: Header | None = None) -> list[int]:
    """Nothing if it is not there. For channels, `named_by` is their file."""
    if (numbered := _numbered(which, length)) or named_by is None:
        return numbered
    names = channel_names(named_by)
    # Among bands that are called 1, 2 and 3, it would be a trap if only the last went by its name.
    if which.isdecimal() and any(name.isdecimal() and _numbered(name, length) for name in names):
        return []
    same = [index for index, name in enumerate(names) if name == which]
    if not same and named_by.format == "exr" and (in_layers := _in_layers(which, names)):
        return in_layers
    same = same or [index for index, name in enumerate(names) if name.casefold() == which.casefold()]
    return same if len(same) == 1 else []
