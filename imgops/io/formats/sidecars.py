"""Applies an image's sidecars, such as a world file, an .aux.xml or a .msk, if it has any.

Every file that is opened passes through here, so the code that reads them is imported only when one is found.
"""

from imgops.core.source import Source
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.geo.find_sidecars import find_sidecars


def apply_sidecars(source: Source, request: ReadRequest) -> Source:
    """Return the source with the georeferencing, nodata, scaling and mask from its sidecars, or else unchanged."""
    if request.path is None or not source.header.spec.is_image:
        return source
    sidecars = find_sidecars(request.path)
    if not any(sidecars):
        return source
    from imgops.io.formats.sidecar_source import open_with_sidecars  # which imports tifffile

    return open_with_sidecars(source, request, sidecars)
