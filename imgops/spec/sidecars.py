"""Finds the files beside an image that say more of it. `formats/sidecars.py` reads them."""

import os
from typing import NamedTuple


class Sidecars(NamedTuple):
    """The paths of those that exist."""

    world: str | None
    aux: str | None
    mask: str | None


def _first_that_exists(*paths: str) -> str | None:
    """An empty file says nothing. `access` comes first as it is the quickest to say no."""
    return next((p for p in paths if os.access(p, os.F_OK) and os.path.isfile(p) and os.path.getsize(p)), None)


def find_sidecars(path: str) -> Sidecars:
    stem, extension = os.path.splitext(path)
    short = f"{extension[:2]}{extension[-1:]}w"  # .tif has .tfw
    worlds = (short.lower(), short.upper(), f"{extension}w", ".wld") if extension else (".wld",)
    return Sidecars(
        world=_first_that_exists(*(stem + ending for ending in worlds)),
        aux=_first_that_exists(f"{path}.aux.xml"),
        mask=_first_that_exists(f"{path}.msk"),
    )


def has_sidecar(path: str) -> bool:
    return any(find_sidecars(path))
