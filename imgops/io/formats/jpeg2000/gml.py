"""A grid that GMLJP2 states, as Sentinel-2's files do."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import tifffile

from imgops.io.formats.tiff.tags import GEO_KEYS, PIXEL_SCALE, TIEPOINTS

_UTM = re.compile(r"EPSG\b.*\b(32[67](?:0[1-9]|[1-5]\d|60))$")  # on WGS 84, whose axes are east, then north


def as_geotiff(box: bytes) -> bytes | None:
    """The grid as a GeoJP2 box would hold it; None unless it is UTM with north up."""
    try:
        root = ElementTree.fromstring(box[box.index(b"<gml") : box.rindex(b">") + 1])
        [grid] = root.findall(".//{*}RectifiedGrid")
        x, y = map(float, grid.findtext("{*}origin//{*}pos", "").split())
        (across, shear_down), (shear_across, down) = (
            map(float, (vector.text or "").split()) for vector in grid.findall("{*}offsetVector")
        )
    except (ValueError, ElementTree.ParseError):
        return None
    system = _UTM.search(next((each.get("srsName", "") for each in grid.iter() if each.get("srsName")), ""))
    if not system or shear_down or shear_across or not down < 0 < across:
        return None
    corner = x - across / 2, y - down / 2  # GML's origin is the first pixel's centre
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, int(system[1]))  # projected, pixels as areas
    tags = [
        (PIXEL_SCALE, "d", 3, (across, -down, 0)),
        (TIEPOINTS, "d", 6, (0, 0, 0, *corner, 0)),
        (GEO_KEYS, "H", 16, keys),
    ]
    tifffile.imwrite(file := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=[(*tag, True) for tag in tags])
    return file.getvalue()
