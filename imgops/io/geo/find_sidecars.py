"""Finds an image's sidecars: the files that GDAL reads along with it, such as a world file, an .aux.xml or a .msk.

This runs for every image file, so it must stay cheap and load without numpy or tifffile. `sidecars.py` parses them.
"""

import os
import re
import time
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from imgops.core.filetypes import FILE_TYPES, has_image_extension

# A folder with more entries is not searched. As in GDAL, only endings in all lower or all upper case are then found.
_MOST_LISTED = 1000
_CLOCK_TICK_NANOSECONDS = 3 * 10**9  # two changes closer than this may get one time stamp; FAT counts in steps of 2 s

# Data tables, LaTeX files and annotations have the same endings as these kinds of sidecar, so the start of such a file
# must contain the pattern.
_SIGNATURES = {
    "mapinfo": rb'(?i)type\s+"?raster',
    "erdas_aux": rb"\AEHFA_HEADER_TAG",
    "arcgis_xml": rb"<metadata\b",
    "rpc": rb"(?i)line_?off",
}
_SIGNATURE_BYTES = 4096


class Sidecars(NamedTuple):
    """The path of each kind of sidecar of an image, or None where it has none."""

    world: str | None = None  # .tfw, .wld and the like: an affine transform
    aux: str | None = None  # .aux.xml: georeferencing, nodata, scale, offset and names
    mask: str | None = None  # .msk: a TIFF that marks the missing pixels
    rpc: str | None = None  # .RPB, _RPC.TXT or .RPC: a satellite's camera model
    mapinfo: str | None = None  # .tab: control points and a coordinate system
    erdas_aux: str | None = None  # .aux: a binary file, which is searched but not parsed
    arcgis_xml: str | None = None  # .xml: an EPSG code


_NO_SIDECARS = Sidecars()


@lru_cache(maxsize=64)
def _sidecar_endings(extension: str) -> list[tuple[str, str]]:
    """Return the (kind, ending) pairs to look for beside an image that has this extension, best first.

    A kind is a field of `Sidecars` other than `aux`. An ending follows the image's stem, as ".tfw" and ".tif.msk" do.
    """
    lower = extension.lower()
    is_tiff, is_jpeg, is_jp2 = (lower[1:] in FILE_TYPES[kind].extensions for kind in ("tif", "jpg", "jp2"))
    world_endings = (f"{lower[:2]}{lower[-1]}w", f"{lower}w") if lower else ()  # .tif has .tfw and .tifw
    after_stem = {
        "world": (*world_endings, ".wld"),
        "rpc": (".rpb", "_rpc.txt", ".rpc") if is_tiff or is_jp2 else (),
        "mapinfo": (".tab",) if is_tiff or is_jpeg else (),
        "arcgis_xml": (".xml",) if is_tiff else (),
        "erdas_aux": (".aux",),
    }
    after_extension = {"mask": (".msk",), "erdas_aux": (".aux",)}

    candidates = []
    for prefix, endings_by_kind in (("", after_stem), (extension, after_extension)):
        for kind, endings in endings_by_kind.items():
            for ending in endings:
                candidates += [(kind, prefix + ending), (kind, prefix + ending.upper())]
    return candidates


@lru_cache(maxsize=64)
def _sidecar_suffixes(extension: str) -> frozenset[str]:
    """Return what follows the last dot, in lower case, in the names that an image's sidecars may have."""
    return frozenset({"xml", *(ending.lower().rpartition(".")[2] for _, ending in _sidecar_endings(extension))})


class _Listing(NamedTuple):
    """The entries of a folder other than images."""

    names: dict[str, str]  # by their spelling in lower case
    suffixes: frozenset[str] = frozenset()  # what follows their last dots, in lower case
    # The folder's `_version`, if the listing is whole and any later change is sure to give the folder another version.
    version: tuple[int, ...] | None = None


def _version(folder: str) -> tuple[int, ...]:
    """Return a folder's device, inode, modification time and change time, or () if it cannot be found.

    One of those changes when an entry is added to the folder, or the folder is replaced.
    """
    try:
        status = os.stat(folder)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=64)
def _list_folder(folder: str, second: int) -> _Listing:
    """Return a folder's entries other than images, or none for a large folder.

    A listing costs as much as hundreds of look-ups, so it is cached for all the folder's images. `second` is the
    current time, and only serves to make the cached listing expire.
    """
    version = _version(folder)
    has_settled = bool(version) and version[-2] > 0 and max(version[-2:]) < time.time_ns() - _CLOCK_TICK_NANOSECONDS
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, _MOST_LISTED + 1)]
    except OSError:
        return _Listing({})
    if len(names) > _MOST_LISTED:
        return _Listing({})
    by_lower_case = {name.lower(): name for name in sorted(names) if not has_image_extension(name)}
    suffixes = frozenset(name.rpartition(".")[2] for name in by_lower_case)
    return _Listing(by_lower_case, suffixes, version if has_settled else None)


def _is_sidecar(path: str, kind: str) -> bool:
    """Return whether the path is a non-empty file that matches the kind's pattern in `_SIGNATURES`, if it has one."""
    try:
        if not (os.path.isfile(path) and os.path.getsize(path)):
            return False
        if kind not in _SIGNATURES:
            return True
        with open(path, "rb") as file:
            return bool(re.search(_SIGNATURES[kind], file.read(_SIGNATURE_BYTES)))
    except OSError:
        return False


def find_sidecars(path: str) -> Sidecars:
    """Return an image's sidecars. As in GDAL, the case of their names does not matter, except for an .aux.xml."""
    stem, extension = os.path.splitext(path)
    folder, stem_name = os.path.split(stem)
    # `abspath` would drop "link/..", which need not lead back to where it started.
    folder_path = folder if os.path.isabs(folder) else os.path.join(os.getcwd(), folder)
    listing = _list_folder(folder_path, int(time.monotonic()))
    if listing.suffixes.isdisjoint(_sidecar_suffixes(extension)) and listing.version == _version(folder_path):
        return _NO_SIDECARS

    # The usual spellings are looked up afresh, because the cached listing may be a second old.
    endings = _sidecar_endings(extension)
    usual_endings = ("aux", f"{extension}.aux.xml"), *endings
    candidates = [(kind, stem + ending) for kind, ending in usual_endings if os.access(stem + ending, os.F_OK)]

    if names := listing.names:
        for kind, ending in endings:
            if name := names.get((stem_name + ending).lower()):
                candidates.append((kind, os.path.join(folder, name)))

    # The order is reversed so that the best candidate of each kind overwrites the others.
    return Sidecars(**{kind: sidecar for kind, sidecar in reversed(candidates) if _is_sidecar(sidecar, kind)})


def has_sidecar(path: str) -> bool:
    """Return whether an image has a sidecar of any kind."""
    return any(find_sidecars(path))
