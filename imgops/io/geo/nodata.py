"""Parses nodata values, which GDAL stores as text both in a TIFF tag and in an .aux.xml."""

import re
from math import isfinite
from typing import Any

import numpy as np

# Microsoft's C library prints NaN as -1.#IND, 1.#QNAN0 or -nan(ind), and infinity as 1.#INF00.
_NAN = re.compile(r"[-+]?(?:1\.#(?:ind|[qs]nan)|nan)")
_INFINITY = re.compile(r"([-+]?)(?:1\.#)?inf")
DECIMAL_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


class NonNumericNodata(ValueError):
    """A nodata value is a word, such as "None". GDAL reads that as 0, which the file's writer is unlikely to mean."""


def parse_leading_number(text: str) -> float:
    """Return the number that a nodata text begins with, as GDAL does. A comma may stand for the decimal point."""
    normalised = text.strip().lower().replace(",", ".")
    if _NAN.match(normalised):
        return np.nan
    if infinity := _INFINITY.match(normalised):
        return float(f"{infinity[1]}inf")
    if decimal := DECIMAL_NUMBER.match(normalised):
        return float(decimal[0])
    raise NonNumericNodata(f"the nodata value {text[:40]!r}")


def parse_nodata(text: str, dtype: np.dtype[Any]) -> float | None:
    """Return the nodata value in a text, or None if no sample of this type can have that value."""
    value = parse_leading_number(text)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return int(value) if value.is_integer() and limits.min <= value <= limits.max else None

    # A value close to the type's largest magnitude stands for it: writers round it up or down when they print it.
    largest = float(np.finfo(dtype).max)
    if isfinite(value) and abs(value) > largest * (1 - 1e-5):
        if abs(value) < largest * (1 + 1e-5):
            return largest if value > 0 else -largest
        return None
    return value
