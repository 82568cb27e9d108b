"""Decides which files of two folders form pairs, or which frames of one folder do. It looks only at relative paths.

Names are compared in Unicode's composed form (NFC), without any --suffix, and with the extension in lower case. So
with `--suffix _mask`, cat.png pairs with cat_mask.PNG, or failing that with cat_mask.tif.
"""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from imgops.core.filetypes import CONTAINERS, split_extension
from imgops.errors import UsageError

NamePair = tuple[str, str]  # the relative paths of A and B

_CONTAINER_EXTENSION = re.compile(rf"\.(?:{'|'.join(CONTAINERS)})/", re.IGNORECASE)
_WORD_SEPARATORS = "_-. "


def strip_container_extensions(relative: str) -> str:
    """Return the path of a tensor as if its container were a folder: run.npz/conv1 gives run/conv1."""
    return _CONTAINER_EXTENSION.sub("/", relative)


def normalize_suffixes(suffixes: Sequence[str]) -> list[str]:
    """Return the suffixes in the Unicode form in which names are compared."""
    return [unicodedata.normalize("NFC", suffix) for suffix in suffixes]


def make_pairing_key(stem: str, extension: str, suffixes: Sequence[str]) -> tuple[str, str]:
    """Return the key that two paired files have in common: the stem without its --suffix, and the lower-case extension.

    If several suffixes fit, the longest is removed. The stem and the suffixes must be in NFC.
    """
    longest = max((suffix for suffix in suffixes if stem.endswith(suffix)), key=len, default="")
    return stem.removesuffix(longest), extension.lower()


def _image_key(name: str, suffixes: Sequence[str]) -> tuple[str, str]:
    """Return the stem and extension by which an image or a tensor is paired. The suffixes must be in NFC."""
    stem, extension = split_extension(strip_container_extensions(unicodedata.normalize("NFC", name)))
    return make_pairing_key(stem, extension, suffixes)


def _image_stem(name: str, suffixes: Sequence[str] = ()) -> str:
    """Return the stem of an image's pairing key. The suffixes must be in NFC."""
    stem, _ = _image_key(name, suffixes)
    return stem


def pairing_stem(name: str, suffixes: Sequence[str]) -> str:
    """Return the name without its extension and --suffix. Two names can pair only if this stem is the same."""
    return _image_stem(name, normalize_suffixes(suffixes))


def pair_by_name(
    a_names: Sequence[str], b_names: Sequence[str], suffixes: Sequence[str] = ()
) -> tuple[list[NamePair], list[str], list[str]]:
    """Return the pairs, the As that have no partner, and the Bs that have none.

    Identical names pair first, unless there are suffixes. Of the rest, names pair by stem and extension, and then by
    stem alone. Raise a UsageError if a name could pair in more than one way.
    """
    suffixes = normalize_suffixes(suffixes)
    partners: dict[str, str] = {} if suffixes else {name: name for name in set(a_names) & set(b_names)}

    for make_key in (_image_key, _image_stem):
        unpaired_a, unpaired_b = _find_unpaired(a_names, b_names, partners)
        partners |= _pair_by_key(unpaired_a, unpaired_b, make_key, suffixes)

    pairs = [(name, partners[name]) for name in a_names if name in partners]
    return pairs, *_find_unpaired(a_names, b_names, partners)


def _find_unpaired(
    a_names: Sequence[str], b_names: Sequence[str], partners: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Return the As and the Bs that are not in `partners`, which maps As to Bs."""
    paired_b = set(partners.values())
    return [name for name in a_names if name not in partners], [name for name in b_names if name not in paired_b]


def _pair_by_key(
    a_names: Sequence[str],
    b_names: Sequence[str],
    make_key: Callable[[str, Sequence[str]], object],
    suffixes: Sequence[str],
) -> dict[str, str]:
    """Map each A to the B that has the same key, if any. Raise a UsageError if that is ambiguous."""
    a_groups: dict[object, list[str]] = defaultdict(list)
    b_groups: dict[object, list[str]] = defaultdict(list)
    for name in a_names:
        a_groups[make_key(name, suffixes)].append(name)
    for name in b_names:
        b_groups[make_key(name, suffixes)].append(name)

    partners = {}
    for key, a_group in a_groups.items():
        b_group = b_groups.get(key)
        if not b_group:
            continue
        if len(a_group) > 1 or len(b_group) > 1:
            raise UsageError(
                f"{' and '.join(a_group)} in A could pair with {' and '.join(b_group)} in B in more than one way; "
                "rename or remove one"
            )
        partners[a_group[0]] = b_group[0]
    return partners


def group_by_suffix(names: Sequence[str], suffixes: Sequence[str]) -> list[list[str]]:
    """Return the names that have none of the suffixes, and then a list of names for each suffix.

    This divides a folder that is given for several operands, in which each file would otherwise pair with itself.
    """
    groups: dict[str, list[str]] = {suffix: [] for suffix in normalize_suffixes(["", *suffixes])}
    for name in names:
        stem = _image_stem(name)
        longest_suffix = max(filter(stem.endswith, groups), key=len)
        groups[longest_suffix].append(name)
    return list(groups.values())


def suggest_suffixes(a_names: Sequence[str], b_names: Sequence[str]) -> list[str]:
    """Return the values of --suffix that would make the first A pair with the B whose name is most like it."""
    if not a_names or not b_names:
        return []
    a_stem = _image_stem(a_names[0])
    b_stem = max(map(_image_stem, b_names), key=lambda stem: len(os.path.commonprefix([a_stem, stem])))

    common = os.path.commonprefix([a_stem, b_stem])
    if common not in (a_stem, b_stem):  # both have a suffix, and it should not start in the middle of a word
        last_separator = max(common.rfind(separator) for separator in _WORD_SEPARATORS)
        common = common[: max(last_separator, 0)]
    if not posixpath.basename(common):  # the file names have nothing in common
        return []
    return [stem.removeprefix(common) for stem in (a_stem, b_stem) if stem != common]


def pair_by_lag(names: Sequence[str], lag: int) -> list[NamePair]:
    """Return each frame paired with the one that is `lag` frames before it in the same subfolder."""
    frames_by_folder: dict[str, list[str]] = defaultdict(list)
    pairs = []
    for name in names:
        frames = frames_by_folder[posixpath.dirname(name)]
        frames.append(name)
        if len(frames) > lag:
            pairs.append((name, frames[-1 - lag]))
    return pairs
