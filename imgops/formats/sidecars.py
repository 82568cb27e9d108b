"""The files beside an image that say more of it: a world file, an .aux.xml or a .msk."""

from imgops.formats.shared.protocol import Request
from imgops.model import Source


def with_sidecars(source: Source, request: Request) -> Source:
    return source
