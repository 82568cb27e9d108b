"""The sample types, by their numpy names."""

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
WORKING_RANGES = INTEGER_RANGES | {"int64": (-(2**63), 2**63 - 1), "uint64": (0, 2**64 - 1)}
SIGNIFICAND_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


@cache
def itemsize(dtype: str) -> int:
    return {"bool": 1, "object": 64}.get(dtype) or int(dtype.lstrip("uintbfloa")) // 8


def full_scale(dtype: str) -> int:
    return INTEGER_RANGES[dtype][1] if dtype in INTEGER_RANGES else 1


def unsigned(dtype: str) -> str:
    return f"u{dtype}" if dtype.startswith("int") else dtype


def integer_type(low: int, high: int) -> str | None:
    """The smallest integer type of up to 64 bits that holds low to high."""
    return next((name for name, (lo, hi) in WORKING_RANGES.items() if lo <= low and high <= hi), None)


def _holds(wide: str, narrow: str) -> bool:
    if narrow in FLOAT_TYPES:
        return wide == narrow or (wide in FLOAT_TYPES and itemsize(wide) > itemsize(narrow))
    if wide in FLOAT_TYPES:
        return SIGNIFICAND_BITS[wide] >= 8 * itemsize(narrow)
    return INTEGER_RANGES[wide][0] <= INTEGER_RANGES[narrow][0] and INTEGER_RANGES[narrow][1] <= INTEGER_RANGES[wide][1]


@cache
def common_type(*dtypes: str) -> str:
    """The smallest sample type that holds every value of them all."""
    return next(wide for wide in DTYPES if all(_holds(wide, narrow) for narrow in dtypes))


def depths_are_mixed(a: str, b: str) -> bool:
    """Whether the two types leave it open if their values are in the same units."""
    kinds = {"float" if dtype in FLOAT_TYPES else dtype for dtype in (a, b)}
    return len(kinds) == 2 and kinds <= {"uint8", "uint16", "float"}


def float32_keeps_distinct(largest: int, scale: float, offset: float) -> bool:
    """Return whether integers up to this magnitude all stay distinct as sample × scale + offset in float32."""
    return largest * abs(scale) + abs(offset) <= 2**22 * abs(scale)


def nodata_value(dtype: str) -> float:
    """What marks a missing sample in a result of this type."""
    if dtype in FLOAT_TYPES:
        return float("nan")
    low, high = INTEGER_RANGES[dtype]
    return low or high


def next_to_nodata(nodata: float, dtype: str) -> float:
    """What a valid sample becomes that would be taken for nodata."""
    if dtype in INTEGER_RANGES:
        return nodata - 1 if nodata == INTEGER_RANGES[dtype][1] else nodata + 1
    if isnan(nodata) or not nodata:
        return 2.0 ** (-14 if dtype == "float16" else -126)
    fraction, exponent = frexp(nodata)
    bits = min(SIGNIFICAND_BITS[dtype], 20)  # GDAL takes a float that is any closer for nodata too
    return nodata - ldexp(1 if fraction > 0 else -1, exponent - bits)


def real_type(*dtypes: str) -> str:
    """The type of a result that has fractions: float32, or float64 if an operand is."""
    return "float64" if "float64" in dtypes else "float32"
