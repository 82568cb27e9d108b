"""The sample types that imgops supports, by their numpy names. This module does not import numpy."""

from functools import cache
from math import frexp, isnan, ldexp

INTEGER_RANGES = {
    "uint8": (0, 2**8 - 1),
    "int8": (-(2**7), 2**7 - 1),
    "uint16": (0, 2**16 - 1),
    "int16": (-(2**15), 2**15 - 1),
    "uint32": (0, 2**32 - 1),
    "int32": (-(2**31), 2**31 - 1),
}
FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
DTYPES = (*INTEGER_RANGES, *FLOAT_TYPES)
# Intermediate results may also have 64 bits.
ALL_INTEGER_RANGES = INTEGER_RANGES | {"int64": (-(2**63), 2**63 - 1), "uint64": (0, 2**64 - 1)}
LARGEST_FLOATS = {"float16": 65504, "bfloat16": 3.4028235e38, "float32": 3.4028235e38, "float64": 1.79e308}
SIGNIFICAND_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


@cache
def itemsize(dtype: str) -> int:
    """Return how many bytes a sample of this type takes. For Python integers ("object") that is an estimate."""
    if dtype in ("bool", "object"):
        return 1 if dtype == "bool" else 64
    bits = int(dtype.removeprefix("u").removeprefix("b").removeprefix("int").removeprefix("float"))
    return bits // 8


def full_scale(dtype: str) -> int:
    """Return the value that means white in this type: its largest integer, or 1 for floats."""
    return INTEGER_RANGES[dtype][1] if dtype in INTEGER_RANGES else 1


def unsigned(dtype: str) -> str:
    """Return the unsigned type of the same width as a signed integer type. Any other is returned unchanged."""
    return f"u{dtype}" if dtype.startswith("int") else dtype


def smallest_integer_type(low: int, high: int) -> str | None:
    """Return the smallest integer type that holds `low` to `high`, or None if 64 bits are too few."""
    return next((name for name, (lo, hi) in ALL_INTEGER_RANGES.items() if lo <= low and high <= hi), None)


def _can_hold(wide: str, narrow: str) -> bool:
    """Return whether the type `wide` holds every value of the type `narrow` exactly."""
    if narrow in FLOAT_TYPES:
        return wide == narrow or (wide in FLOAT_TYPES and itemsize(wide) > itemsize(narrow))
    if wide in FLOAT_TYPES:
        return SIGNIFICAND_BITS[wide] >= 8 * itemsize(narrow)
    return INTEGER_RANGES[wide][0] <= INTEGER_RANGES[narrow][0] and INTEGER_RANGES[narrow][1] <= INTEGER_RANGES[wide][1]


@cache
def common_type(*dtypes: str) -> str:
    """Return the smallest sample type that holds every value of all these types."""
    return next(wide for wide in DTYPES if all(_can_hold(wide, narrow) for narrow in dtypes))


def may_differ_in_units(a: str, b: str) -> bool:
    """Return whether the types are two of uint8, uint16 and float, in which white is usually 255, 65535 and 1."""
    kinds = {"float" if dtype in FLOAT_TYPES else dtype for dtype in (a, b)}
    return len(kinds) == 2 and kinds <= {"uint8", "uint16", "float"}


def float32_keeps_distinct(largest: int, scale: float, offset: float) -> bool:
    """Return whether float32 keeps sample × scale + offset distinct for all integer samples up to ±`largest`."""
    return largest * abs(scale) + abs(offset) <= 2**22 * abs(scale)


def default_nodata(dtype: str) -> float:
    """Return the value that marks a missing sample in a result of this type, unless another is chosen.

    That is NaN for floats, the smallest value for signed integers and the largest for unsigned ones.
    """
    if dtype in FLOAT_TYPES:
        return float("nan")
    low, high = INTEGER_RANGES[dtype]
    return low if low < 0 else high


def next_to_nodata(nodata: float, dtype: str) -> float:
    """Return the nearby value that is stored in place of a valid result which happens to equal `nodata`."""
    if dtype in INTEGER_RANGES:
        return nodata - 1 if nodata == INTEGER_RANGES[dtype][1] else nodata + 1
    if isnan(nodata) or not nodata:
        return 2.0 ** (-14 if dtype == "float16" else -126)  # the smallest normal number
    fraction, exponent = frexp(nodata)
    bits = min(SIGNIFICAND_BITS[dtype], 20)  # GDAL would treat a closer float as nodata too
    return nodata - ldexp(1 if fraction > 0 else -1, exponent - bits)


def float_result_type(*dtypes: str) -> str:
    """Return the type of a result that has fractions: float32, or float64 if an operand is float64."""
    return "float64" if "float64" in dtypes else "float32"
