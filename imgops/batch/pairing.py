"""Which file goes with which: pure functions of relative names."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from imgops.core.filetypes import CONTAINERS, split_extension
from imgops.errors import UsageError

Pair = tuple[str, str]
_CONTAINER = re.compile(rf"\.(?:{'|'.join(CONTAINERS)})/", re.IGNORECASE)


def without_containers(relative: str) -> str:
    """The path of a tensor, as if its container were a folder: run.npz/conv1 gives run/conv1."""
    return _CONTAINER.sub("/", relative)


def _parts(name: str, suffixes: Sequence[str]) -> tuple[str, str]:
    """The stem less any suffix, and the extension, in the form in which they are compared."""
    stem, extension = split_extension(without_containers(unicodedata.normalize("NFC", name)))
    suffix = max((each for each in suffixes if stem.endswith(each)), key=len, default="")
    return stem.removesuffix(suffix), extension.lower()


def pairing_stem(name: str, suffixes: Sequence[str]) -> str:
    """Return what all the names that can pair with this one have in common."""
    return _parts(name, [unicodedata.normalize("NFC", each) for each in suffixes])[0]


def by_name(
    a: Sequence[str], b: Sequence[str], suffixes: Sequence[str] = ()
) -> tuple[list[Pair], list[str], list[str]]:
    """The pairs, then the As and the Bs that have no partner."""
    suffixes = [unicodedata.normalize("NFC", each) for each in suffixes]
    keys: list[Callable[[str], object]] = [lambda name: _parts(name, suffixes), lambda name: _parts(name, suffixes)[0]]
    partners: dict[str, str] = {} if suffixes else {name: name for name in set(a) & set(b)}
    for key in keys:
        taken = set(partners.values())
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate(([n for n in a if n not in partners], [n for n in b if n not in taken])):
            for name in names:
                groups[key(name)][side].append(name)
        for firsts, seconds in groups.values():
            if firsts and seconds and len(firsts) + len(seconds) > 2:
                raise UsageError(
                    f"{' and '.join(firsts)} in A could pair with {' and '.join(seconds)} in B in more than one way; "
                    "rename or remove one"
                )
            if firsts and seconds:
                partners[firsts[0]] = seconds[0]
    taken = set(partners.values())
    pairs = [(name, partners[name]) for name in a if name in partners]
    return pairs, [name for name in a if name not in partners], [name for name in b if name not in taken]


def sides_in_one_folder(names: Sequence[str], suffixes: Sequence[str]) -> list[list[str]]:
    """The files without any of the suffixes, then those with each. Otherwise each would pair with itself."""
    sides: dict[str, list[str]] = {unicodedata.normalize("NFC", suffix): [] for suffix in ("", *suffixes)}
    for name in names:
        sides[max(filter(_parts(name, ())[0].endswith, sides), key=len)].append(name)
    return list(sides.values())


def likely_suffixes(a: Sequence[str], b: Sequence[str]) -> list[str]:
    """The endings that would make the first A pair with some B."""
    if not a or not b:
        return []
    stem, stems = _parts(a[0], ())[0], [_parts(name, ())[0] for name in b]
    other = max(stems, key=lambda each: len(os.path.commonprefix([stem, each])))
    common = os.path.commonprefix([stem, other])
    if common not in (stem, other):
        common = common[: max(*map(common.rfind, "_-. "), 0)]
    return [each[len(common) :] for each in (stem, other) if each != common] if posixpath.basename(common) else []


def by_lag(names: Sequence[str], lag: int) -> list[Pair]:
    """Each frame with the one so many before it in the same subfolder."""
    seen: dict[str, list[str]] = defaultdict(list)
    pairs = []
    for name in names:
        frames = seen[posixpath.dirname(name)]
        frames.append(name)
        if len(frames) > lag:
            pairs.append((name, frames[-1 - lag]))
    return pairs
