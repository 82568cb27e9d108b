"""GeoTIFF's GeoKeys, in which imgops holds every coordinate system, whatever file it comes from.

A GeoKey is a numbered property of a coordinate system, such as its datum. `formats/tiff/geotiff.py` reads and writes
the TIFF tags that store them.
"""

from enum import IntEnum
from typing import Any

GeoKeys = dict[int, Any]  # each value is a code (an int), a tuple of floats, or text

USER_DEFINED = 32767  # the value of a key that has no EPSG code; a key can hold only lower codes
PROJECTED_MODEL = 1  # this and the next are the values of GeoKey.MODEL
GEOGRAPHIC_MODEL = 2
LAST_STORED_KEY = 65535  # a file holds a key's number in 16 bits


class GeoKey(IntEnum):
    """The GeoKeys that imgops interprets. Their names, in lower case, appear in messages and in `info`."""

    MODEL = 1024  # whether the system is projected or geographic
    RASTER_TYPE = 1025  # whether coordinates refer to a pixel's corner or to its centre
    GEOGRAPHIC = 2048  # the code of the geographic system
    GEOGRAPHIC_CITATION = 2049  # a citation is free text that describes the system
    DATUM = 2050
    PRIME_MERIDIAN_CODE = 2051
    ANGLE_UNIT_CODE = 2054
    ANGLE_UNIT = 2055  # in radians
    ELLIPSOID = 2056
    SEMI_MAJOR_AXIS = 2057
    SEMI_MINOR_AXIS = 2058
    INVERSE_FLATTENING = 2059
    PRIME_MERIDIAN = 2061
    TOWGS84 = 2062  # the three or seven parameters of the datum shift
    PROJECTED = 3072  # the code of the projected system
    PROJECTED_CITATION = 3073
    PROJECTION = 3074  # the code of a method together with its parameters, such as a UTM zone
    METHOD = 3075  # the code of the projection method, such as transverse Mercator
    LENGTH_UNIT_CODE = 3076
    LENGTH_UNIT = 3077  # in metres
    STANDARD_PARALLEL_1 = 3078
    STANDARD_PARALLEL_2 = 3079
    CENTRAL_MERIDIAN = 3080
    LATITUDE_OF_ORIGIN = 3081
    FALSE_EASTING = 3082
    FALSE_NORTHING = 3083
    SCALE_FACTOR = 3092
    VERTICAL = 4096  # the code of the vertical system
    VERTICAL_CITATION = 4097
    VERTICAL_DATUM = 4098
    EPOCH = 5120

    # The rest are imgops's own. GeoTIFF has no such keys, so they are never written.
    SRS = LAST_STORED_KEY + 1  # the system as text, as a sidecar gives it
    AXES_SWAPPED = LAST_STORED_KEY + 2  # the grid's x is the northing or the latitude
    DATUM_NAME = LAST_STORED_KEY + 3
    OTHER_CLAUSES = LAST_STORED_KEY + 4  # the part of the SRS text that imgops does not interpret
    WKT2_NUMBERS = LAST_STORED_KEY + 5  # the defining numbers of a WKT 2 text that also has an EPSG code
