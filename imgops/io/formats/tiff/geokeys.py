"""GeoTIFF's keys, which state a coordinate system, and the three tags that hold them."""

from enum import IntEnum
from typing import Any

from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.tags import Tag

Keys = dict[int, Any]  # each value is a code, a tuple of floats, or text

USER_DEFINED = 32767  # stands in place of a code
PROJECTED_MODEL, GEOGRAPHIC_MODEL = 1, 2
_LAST_STORED_KEY = 65535


class Key(IntEnum):
    """The keys that imgops knows by name."""

    MODEL = 1024
    RASTER_TYPE = 1025
    GEOGRAPHIC = 2048
    GEOGRAPHIC_CITATION = 2049
    DATUM = 2050
    PRIME_MERIDIAN_CODE = 2051
    ANGLE_UNIT_CODE = 2054
    ANGLE_UNIT = 2055  # in radians
    ELLIPSOID = 2056
    SEMI_MAJOR_AXIS = 2057
    SEMI_MINOR_AXIS = 2058
    INVERSE_FLATTENING = 2059
    PRIME_MERIDIAN = 2061
    TOWGS84 = 2062
    PROJECTED = 3072
    PROJECTED_CITATION = 3073
    PROJECTION = 3074
    METHOD = 3075
    LENGTH_UNIT_CODE = 3076
    LENGTH_UNIT = 3077  # in metres
    STANDARD_PARALLEL_1 = 3078
    STANDARD_PARALLEL_2 = 3079
    CENTRAL_MERIDIAN = 3080
    LATITUDE_OF_ORIGIN = 3081
    FALSE_EASTING = 3082
    FALSE_NORTHING = 3083
    SCALE_FACTOR = 3092
    VERTICAL = 4096
    VERTICAL_CITATION = 4097
    VERTICAL_DATUM = 4098
    EPOCH = 5120
    # GeoTIFF has no keys for these, and they are never written.
    SRS = _LAST_STORED_KEY + 1  # the text that an .aux.xml gives
    AXES_SWAPPED = _LAST_STORED_KEY + 2  # the grid's x is the northing or the latitude
    DATUM_NAME = _LAST_STORED_KEY + 3
    OTHER_CLAUSES = _LAST_STORED_KEY + 4  # the part of a text that imgops does not interpret
    WKT2_NUMBERS = _LAST_STORED_KEY + 5


def read_keys(page: Any) -> Keys:
    """Return the keys that a TIFF page states."""
    directory = tags.numbers(page, tags.GEO_KEYS)
    doubles, text = tags.numbers(page, tags.GEO_DOUBLES), tags.text(page, tags.GEO_TEXT).encode()
    keys: Keys = {}
    for at in range(4, len(directory) - 3, 4):
        key, location, count, value = directory[at : at + 4]
        if location == tags.GEO_DOUBLES:
            keys[key] = doubles[value : value + count]
        elif location == tags.GEO_TEXT:
            keys[key] = text[value : value + count].decode(errors="replace").removesuffix("|")
        elif key and value and not location:  # 0 is "undefined"
            keys[key] = value
    return keys


def key_tags(keys: Keys) -> list[Tag]:
    """Return the tags that store these keys."""
    stored = {int(key): value for key, value in keys.items() if key <= _LAST_STORED_KEY}
    # GDAL reads a vertical system only from GeoTIFF 1.1, and old programs know only 1.0.
    minor_revision = int(Key.VERTICAL in stored)
    directory, doubles, text = [1, 1, minor_revision, len(stored)], list[float](), b""
    for key, value in sorted(stored.items()):
        if isinstance(value, str):
            encoded = f"{value}|".encode()
            directory += key, tags.GEO_TEXT, len(encoded), len(text)
            text += encoded
        elif isinstance(value, tuple):
            directory += key, tags.GEO_DOUBLES, len(value), len(doubles)
            doubles += value
        else:
            directory += key, 0, 1, value
    found = [tags.number_tag(tags.GEO_KEYS, tags.SHORT, tuple(directory))] if stored else []
    if doubles:
        found.append(tags.number_tag(tags.GEO_DOUBLES, tags.DOUBLE, tuple(doubles)))
    if text:
        found.append(tags.text_tag(tags.GEO_TEXT, text))
    return found
