"""The files beside an image that say more of it, such as a world file, an .aux.xml or a .msk."""

from imgops.formats.shared.request import Request
from imgops.model import Source
from imgops.spec.sidecars import find_sidecars


def with_sidecars(source: Source, request: Request) -> Source:
    if request.path is None or not source.header.form.picture or not any(found := find_sidecars(request.path)):
        return source
    from imgops.formats.tiff import beside  # only now, as it imports tifffile

    return beside.apply(source, request, found)
