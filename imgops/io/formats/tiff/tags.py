"""The numbers of the TIFF tags that imgops reads or writes itself."""

from typing import Any, NamedTuple

import numpy as np

PHOTOMETRIC, STRIP_OFFSETS, ORIENTATION = 262, 273, 274
X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
COLOUR_TABLE, SUB_IFDS, INK_SET, EXTRA_SAMPLES = 320, 330, 332, 338
TEXTURE_FORMAT = 33302  # Pixar's
XMP, ICC_PROFILE, DNG_VERSION, GEL_ENCODING = 700, 34675, 50706, 33445
PIXEL_SCALE, TIEPOINTS, MATRIX, RPC = 33550, 33922, 34264, 50844
GEO_KEYS, GEO_DOUBLES, GEO_TEXT = 34735, 34736, 34737
GDAL_METADATA, NODATA = 42112, 42113
# Any of these makes a file a GeoTIFF.
GEO = (PIXEL_SCALE, TIEPOINTS, MATRIX, RPC, GEO_KEYS, GDAL_METADATA, NODATA)

TEXT, SHORT, LONG, BYTES, DOUBLE = 2, 3, 4, 1, 12
RESOLUTION_UNITS = {1: "none", 2: "inch", 3: "cm"}


class Tag(NamedTuple):
    """A tag to write, as tifffile takes it."""

    code: int
    type: int
    length: int  # 0 for text
    value: Any
    first_page_only: bool = True


def text_tag(code: int, text: str | bytes) -> Tag:
    return Tag(code, TEXT, 0, text.encode() if isinstance(text, str) else text)


def number_tag(code: int, kind: int, values: tuple[Any, ...]) -> Tag:
    return Tag(code, kind, len(values), values)


def numbers(page: Any, code: int) -> tuple[Any, ...]:
    return tuple(np.ravel(page.tags[code].value).tolist()) if code in page.tags else ()


def text(page: Any, code: int) -> str:
    value = page.tags.valueof(code, "")
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
