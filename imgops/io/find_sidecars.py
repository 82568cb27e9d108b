"""Finds the files beside an image that say more of it. `formats/sidecars.py` reads them."""

import os
import re
import time
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from imgops.core.filetypes import FILE_TYPES, has_image_extension

_MOST_LISTED = 1000  # in a larger folder GDAL, too, tries only lower and upper case
_SIGNATURE_BYTES = 4096


class Sidecars(NamedTuple):
    """The paths of those that exist."""

    world: str | None = None
    aux: str | None = None
    mask: str | None = None
    rpc: str | None = None
    mapinfo: str | None = None
    erdas_aux: str | None = None
    arcgis_xml: str | None = None


# Tables of data, LaTeX and annotations have these endings too.
_SIGNATURES = {
    "mapinfo": rb'(?i)type\s+"?raster',
    "erdas_aux": rb"\AEHFA_HEADER_TAG",
    "arcgis_xml": rb"<metadata\b",
    "rpc": rb"(?i)line_?off",
}


@lru_cache(maxsize=64)
def _endings(extension: str) -> list[tuple[str, str]]:
    """Return each kind of sidecar that GDAL looks for, with what follows the image's stem in its name, best first."""
    lower = extension.lower()
    is_tiff, is_jpeg, is_jp2 = (lower[1:] in FILE_TYPES[kind].extensions for kind in ("tif", "jpg", "jp2"))
    worlds = (f"{lower[:2]}{lower[-1]}w", f"{lower}w") if lower else ()  # .tif has .tfw and .tifw
    after_stem = {
        "world": (*worlds, ".wld"),
        "rpc": (".rpb", "_rpc.txt", ".rpc") if is_tiff or is_jp2 else (),
        "mapinfo": (".tab",) if is_tiff or is_jpeg else (),
        "arcgis_xml": (".xml",) if is_tiff else (),
        "erdas_aux": (".aux",),
    }
    after_name = {"mask": (".msk",), "erdas_aux": (".aux",)}
    return [
        (kind, start + spelling)
        for start, kinds in (("", after_stem), (extension, after_name))
        for kind, endings in kinds.items()
        for ending in endings
        for spelling in (ending, ending.upper())
    ]


@lru_cache(maxsize=64)
def _names_by_lower_case(folder: str, second: int) -> dict[str, str]:
    """Return the names in a folder, other than images', unless it is large. `second` makes the answer expire.

    A listing costs as much as hundreds of look-ups, so one serves all the folder's images.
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
    """Tell whether a path that exists is a sidecar of this kind. An empty file says nothing."""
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
    """Return an image's sidecars. As for GDAL, the case of their names does not matter, except for an .aux.xml."""
    stem, extension = os.path.splitext(path)
    endings = _endings(extension)
    # The usual spellings are looked up afresh, as the listing may be a second old.
    usual = ("aux", f"{extension}.aux.xml"), *endings
    existing = [(kind, stem + ending) for kind, ending in usual if os.access(stem + ending, os.F_OK)]
    folder, stem_name = os.path.split(stem)
    if names := _names_by_lower_case(os.path.abspath(folder), int(time.monotonic())):
        listed = ((kind, names.get((stem_name + ending).lower())) for kind, ending in endings)
        existing += [(kind, os.path.join(folder, name)) for kind, name in listed if name]
    return Sidecars(**{kind: each for kind, each in reversed(existing) if _is_sidecar(each, kind)})


def has_sidecar(path: str) -> bool:
    return any(find_sidecars(path))
