"""Converts GMLJP2 georeferencing, which Sentinel-2's files have, to a GeoTIFF that the TIFF code can interpret.

A JPEG 2000 file gives its place on the map either in GML, an XML language (GMLJP2), or as a tiny GeoTIFF (GeoJP2).
"""

import io
import re
from xml.etree import ElementTree

import numpy as np
import tifffile

from imgops.io.formats.tiff.tags import GEO_KEYS, PIXEL_SCALE, TIEPOINTS

# The EPSG codes of the Universal Transverse Mercator zones on WGS 84. Their axes are known to be east, then north.
_UTM = re.compile(r"EPSG\b.*\b(32[67](?:0[1-9]|[1-5]\d|60))$")


def _build_geotiff(epsg_code: int, corner: tuple[float, float], pixel_width: float, pixel_height: float) -> bytes:
    """Return a GeoTIFF of one pixel, with north up and its top left corner at this point of a projected system."""
    geo_keys = (  # each key has its ID, 0 for a value in place, a count of 1, and the value
        *(1, 1, 0, 3),  # the version, and the number of keys
        *(1024, 0, 1, 1),  # GTModelTypeGeoKey: projected
        *(1025, 0, 1, 1),  # GTRasterTypeGeoKey: pixels are areas
        *(3072, 0, 1, epsg_code),  # ProjectedCSTypeGeoKey
    )
    tags = [
        (PIXEL_SCALE, "d", 3, (pixel_width, pixel_height, 0)),
        (TIEPOINTS, "d", 6, (0, 0, 0, *corner, 0)),
        (GEO_KEYS, "H", len(geo_keys), geo_keys),
    ]
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((1, 1), np.uint8), extratags=[(*tag, True) for tag in tags])
    return file.getvalue()


def convert_gml_to_geotiff(box: bytes) -> bytes | None:
    """Return a GeoTIFF with the grid that a box of GML describes, or None unless the grid is UTM with north up."""
    try:
        root = ElementTree.fromstring(box[box.index(b"<gml") : box.rindex(b">") + 1])
        [grid] = root.findall(".//{*}RectifiedGrid")
        x, y = map(float, grid.findtext("{*}origin//{*}pos", "").split())
        column_vector, row_vector = grid.findall("{*}offsetVector")
        x_per_column, y_per_column = map(float, (column_vector.text or "").split())
        x_per_row, y_per_row = map(float, (row_vector.text or "").split())
    except (ValueError, ElementTree.ParseError):
        return None

    system_names = (element.get("srsName", "") for element in grid.iter())
    utm = _UTM.search(next(filter(None, system_names), ""))
    is_north_up = not y_per_column and not x_per_row and y_per_row < 0 < x_per_column
    if not utm or not is_north_up:
        return None
    corner = x - x_per_column / 2, y - y_per_row / 2  # GML's origin is the centre of the first pixel
    return _build_geotiff(int(utm[1]), corner, x_per_column, -y_per_row)
