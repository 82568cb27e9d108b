"""The names of an image's channels, and how an index, a range or a name that a user typed is resolved."""

import re
from collections.abc import Sequence

from imgops.core.header import Header


def channel_names(header: Header) -> tuple[str, ...]:
    """Return the name of each channel: the file's own, or else R, G, B and A. An unnamed channel gets ""."""
    spec = header.spec
    if not spec.is_image:
        return ()
    colours = spec.colour_count
    is_interleaved = not spec.channels_are_pages or header.format == "fits"  # FITS stores even RGB as planes
    is_rgb = colours >= 3 and not header.metadata.has_data_channels and is_interleaved
    defaults = [""] * colours
    if is_rgb:
        defaults[:3] = "RGB"
    if spec.has_alpha:
        defaults.append("A")
    return tuple(name or default for name, default in zip(spec.channel_names or defaults, defaults, strict=True))


def _indices_in_layers(item: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the EXR channels that `item` stands for, where each name is LAYER.CHANNEL.

    "diffuse" gives all the channels of that layer. "R" gives diffuse.R, unless another layer has an R too.
    """
    in_layer = [index for index, name in enumerate(names) if name.rpartition(".")[0] == item]
    by_last_part = [index for index, name in enumerate(names) if name.rpartition(".")[2] == item]
    return in_layer or (by_last_part if len(by_last_part) == 1 else [])


def _parse_index_or_range(item: str, length: int) -> list[int]:
    """Return the indices that "3" or "2:5" stands for, or [] if the item is neither or is not within `length`."""
    if re.fullmatch(r"\d{1,18}", item, re.ASCII) and int(item) < length:
        return [int(item)]
    if match := re.fullmatch(r"(\d{0,18}):(\d{0,18})", item, re.ASCII):
        start, stop = int(match[1] or 0), int(match[2] or length)
        return list(range(start, stop)) if stop <= length else []
    return []


def resolve_selection(item: str, length: int, named_by: Header | None = None) -> list[int]:
    """Return the indices that one item of --select stands for along an axis, or [] if it is absent or ambiguous.

    To look up channels by name too, give their file's header as `named_by`.
    """
    numbered = _parse_index_or_range(item, length)
    if numbered or named_by is None:
        return numbered
    names = channel_names(named_by)
    # With channels named 1, 2 and 3, "1" and "2" are indices. So "3" must not silently be taken for a name.
    if item.isdecimal() and any(name.isdecimal() and _parse_index_or_range(name, length) for name in names):
        return []
    matches = [index for index, name in enumerate(names) if name == item]
    if not matches and named_by.format == "exr" and (in_layers := _indices_in_layers(item, names)):
        return in_layers
    matches = matches or [index for index, name in enumerate(names) if name.casefold() == item.casefold()]
    return matches if len(matches) == 1 else []
