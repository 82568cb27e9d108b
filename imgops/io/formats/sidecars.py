"""The files beside an image that say more of it, such as a world file, an .aux.xml or a .msk."""

from imgops.core.source import Source
from imgops.io.find_sidecars import find_sidecars
from imgops.io.formats.shared.request import ReadRequest


def with_sidecars(source: Source, request: ReadRequest) -> Source:
    if request.path is None or not source.header.spec.is_image or not any(found := find_sidecars(request.path)):
        return source
    from imgops.io.formats.tiff import beside  # only now, as it imports tifffile

    return beside.apply(source, request, found)
