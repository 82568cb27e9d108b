"""Applies an image's sidecars, if it has any: the files beside it that GIS programs keep its metadata in.

Every file that is opened passes through here, so `sidecar_source` is imported only when a sidecar is found.
"""

from imgops.core.source import Source
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.geo.find_sidecars import find_sidecars


def apply_sidecars(source: Source, request: ReadRequest) -> Source:
    """Return the source with the georeferencing, nodata, scaling and validity mask from any sidecars."""
    if request.path is None or not source.header.spec.is_image:
        return source
    sidecars = find_sidecars(request.path)
    if not any(sidecars):
        return source
    from imgops.io.formats.sidecar_source import open_with_sidecars  # which imports tifffile

    return open_with_sidecars(source, request, sidecars)
