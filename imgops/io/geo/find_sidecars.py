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
def _names_by_lower_case(folder: str, second: int) -> dict[str, str]:
    """Return {lower-case name: name} for a folder's entries other than images, or {} for a large folder.

    A listing costs as much as hundreds of look-ups, so it is cached for all the folder's images. `second` is the
    current time, and only serves to make the cached listing expire.
    """
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, _MOST_LISTED + 1)]
    except OSError:
        return {}
    if len(names) > _MOST_LISTED:
        return {}
    return {name.lower(): name for name in sorted(names) if not has_image_extension(name)}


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
    endings = _sidecar_endings(extension)

    # The usual spellings are looked up afresh, because the cached listing may be a second old.
    usual_endings = ("aux", f"{extension}.aux.xml"), *endings
    candidates = [(kind, stem + ending) for kind, ending in usual_endings if os.access(stem + ending, os.F_OK)]

    folder, stem_name = os.path.split(stem)
    if names := _names_by_lower_case(os.path.abspath(folder), int(time.monotonic())):
        for kind, ending in endings:
            if name := names.get((stem_name + ending).lower()):
                candidates.append((kind, os.path.join(folder, name)))

    # The order is reversed so that the best candidate of each kind overwrites the others.
    return Sidecars(**{kind: sidecar for kind, sidecar in reversed(candidates) if _is_sidecar(sidecar, kind)})


def has_sidecar(path: str) -> bool:
    """Return whether an image has a sidecar of any kind."""
    return any(find_sidecars(path))
