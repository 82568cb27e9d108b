"""The numbers of the TIFF tags that imgops reads or writes itself, and helpers to read and build such tags."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

# These stand for tifffile.TiffPage and tifffile.TiffFile, whose attributes are typed too loosely to be of use here.
TiffPage: TypeAlias = Any
TiffFile: TypeAlias = Any

PHOTOMETRIC = 262  # the colour space
STRIP_OFFSETS = 273
ORIENTATION = 274
X_RESOLUTION = 282
Y_RESOLUTION = 283
RESOLUTION_UNIT = 296
COLOUR_MAP = 320
SUB_IFDS = 330  # points to images outside the list of pages
INK_SET = 332
EXTRA_SAMPLES = 338
XMP = 700
TEXTURE_FORMAT = 33302  # Pixar's mark of a texture
GEL_ENCODING = 33445  # of Molecular Dynamics' gel scans
ICC_PROFILE = 34675
DNG_VERSION = 50706  # marks a camera's raw file

# GeoTIFF's and GDAL's tags, which `geotiff.py` explains.
PIXEL_SCALE = 33550
TIEPOINTS = 33922
MATRIX = 34264
GEO_KEYS = 34735
GEO_DOUBLES = 34736
GEO_TEXT = 34737
GDAL_METADATA = 42112
NODATA = 42113
RPC = 50844
GEOTIFF_TAGS = (PIXEL_SCALE, TIEPOINTS, MATRIX, RPC, GEO_KEYS, GDAL_METADATA, NODATA)  # any one makes a file a GeoTIFF

# The types of a tag's values.
BYTE = 1
ASCII = 2
SHORT = 3
LONG = 4
DOUBLE = 12
LONG8 = 16

UNCOMPRESSED = 1  # a value of the Compression tag
RESOLUTION_UNITS = {1: "none", 2: "inch", 3: "cm"}  # the values of the ResolutionUnit tag


class ExtraTag(NamedTuple):
    """A tag to write, in the form that tifffile's `extratags` takes."""

    code: int
    type: int
    length: int  # the number of values; 0 for text, which tifffile measures
    value: Any
    first_page_only: bool = True


def text_tag(code: int, text: str | bytes) -> ExtraTag:
    """Return a tag that holds a text, which is written as UTF-8."""
    return ExtraTag(code, ASCII, 0, text.encode() if isinstance(text, str) else text)


def number_tag(code: int, value_type: int, values: tuple[float, ...]) -> ExtraTag:
    """Return a tag that holds numbers of a type such as SHORT or DOUBLE."""
    return ExtraTag(code, value_type, len(values), values)


def read_numbers(page: TiffPage, code: int) -> tuple[Any, ...]:
    """Return the numbers in a page's tag as a flat tuple, which is empty if the page lacks the tag."""
    return tuple(np.ravel(page.tags[code].value).tolist()) if code in page.tags else ()


def read_text(page: TiffPage, code: int) -> str:
    """Return the text in a page's tag, or "" if the page lacks the tag."""
    value = page.tags.valueof(code, "")
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
