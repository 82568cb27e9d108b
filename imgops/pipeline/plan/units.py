"""Checks that the inputs' samples are in the same units, and compares the names of units.

Samples may differ in their type's depth, in a declared bit depth or maximum value, or in GDAL's scale and offset. Such
inputs are refused unless --mixed says what to do. Names of units are compared in a canonical spelling, so that
"metres per second" and "m s-1" agree.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from shlex import quote

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, may_differ_in_units
from imgops.core.header import Header, Scaling
from imgops.core.inputs import InputInfo
from imgops.core.options import Options
from imgops.errors import Disagreement, OperandError
from imgops.ops.base import InputRequirements

# Scales, offsets and depths

_USE_MIXED = "use --mixed raw for values as stored, or --mixed scale"
TO_REAL_VALUES = "imgops calc x x=FILE --mixed scale"  # the command that applies a file's scale and offset
_MOST_DESCRIBED_CHANNELS = 8
_QUANTIZED_TYPES = ("int8", "uint8", "int16", "uint16")


def require_same_scale(
    inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements, are_frames: bool = False
) -> None:
    """Raise an OperandError if the inputs differ in scale, offset or depth, and --mixed does not say what to do."""
    takes_quantization = not (are_frames or options.formula)  # --quant-a and --quant-b need an A and a B
    with_units = [  # the indices of the operands that are not weights or masks
        index
        for index, info in enumerate(inputs)
        if info.role == "operand" and index not in requirements.unitless_operands
    ]
    is_quantized = options.is_quantized
    for (first_index, first), (second_index, second) in combinations(enumerate(inputs), 2):
        if first_index not in with_units:
            continue
        a, b = first.header, second.frame_header or second.header
        if second_index in with_units and not options.mixed:
            _require_same_scaling(a, b, requirements.offsets_cancel)
            if not is_quantized:
                if requirements.needs_same_depth:
                    _require_comparable_types(a, b, takes_quantization)
                _require_deep_photo_to_match(a, b)
        if second.role == "dark" and options.mixed != "raw":
            _require_dark_with_same_scaling(a, b, options)

    # Some operations would give another result on stored values than on real ones, even if all the scales agree.
    if requirements.refuses_scaled_files and not options.mixed:
        for index in with_units:
            header = inputs[index].header
            if header.spec.has_scale:
                raise OperandError(f"{header.name} has {_describe_scaling(header)}; {_USE_MIXED} for real values")


def scalings_agree(first: Scaling | None, second: Scaling | None) -> bool:
    """Return whether two scalings agree. One that is absent, or of another kind, agrees with any."""
    if first is None or second is None or first.kind != second.kind:
        return True
    return first.agrees_with(second)


def _describe_scaling(header: Header) -> str:
    """Return a file's maximum value, or its distinct scales and offsets, in words for a message."""
    scaling = header.spec.scaling
    assert scaling
    if scaling.kind == "pnm":
        return f"the maximum value {scaling.maximum}"

    def list_distinct(values: Sequence[float]) -> str:
        return ", ".join(f"{value:g}" for value in dict.fromkeys(values[:_MOST_DESCRIBED_CHANNELS]))

    return f"scale {list_distinct(scaling.scales)} and offset {list_distinct(scaling.offsets)}"


def _require_same_scaling(a: Header, b: Header, offsets_cancel: bool) -> None:
    """Raise if two files have different scalings, or share an offset that the operation does not cancel."""
    first, second = a.spec.scaling, b.spec.scaling
    if not scalings_agree(first, second):
        meaning = "real values" if first and first.kind == "gdal" else "fractions of each maximum"
        raise Disagreement(
            f"{a.name} has {_describe_scaling(a)} but {b.name} has {_describe_scaling(b)}; {_USE_MIXED} for {meaning}"
        )
    if first and second and first.kind == second.kind and any(first.offsets) and not offsets_cancel:
        raise OperandError(
            f"{a.name} and {b.name} have {_describe_scaling(a)}, and the offset would not cancel; "
            f"{_USE_MIXED} for real values"
        )


def _require_dark_with_same_scaling(a: Header, dark: Header, options: Options) -> None:
    """Raise an OperandError if a dark has another scale or offset than A, or another maximum without --mixed scale."""
    if scalings_agree(a.spec.scaling, dark.spec.scaling):
        return
    cause = f"{a.name} has {_describe_scaling(a)} but its dark {dark.name} has {_describe_scaling(dark)}"
    if a.spec.has_scale or dark.spec.has_scale:
        raise OperandError(
            f"{cause}; convert the image, the flat and the dark to real values with {TO_REAL_VALUES}, "
            "or use --mixed raw for values as stored"
        )
    if not options.mixed:
        raise OperandError(f"{cause}; {_USE_MIXED} to match full scales")


def require_frames_stored_alike(first: Header, other: Header, frames_name: str, options: Options) -> None:
    """Raise an OperandError if two frames of a flat or dark differ in type or units. They are averaged as stored."""
    a, b = first.spec, other.spec
    if a.dtype != b.dtype:
        cause = f"{first.name} is {a.dtype} but {other.name} is {b.dtype}"
    elif options.mixed == "raw":
        return
    elif not scalings_agree(a.scaling, b.scaling):
        cause = f"{first.name} has {_describe_scaling(first)} but {other.name} has {_describe_scaling(other)}"
    elif (first.is_deep_photo or other.is_deep_photo) and a.full_scale != b.full_scale:
        cause = f"{first.name} is white at {a.full_scale} but {other.name} at {b.full_scale}"
    else:
        return
    raise OperandError(
        f"{cause}, and the frames of a flat or dark must be alike; leave one out, or average them first with "
        f"imgops combine {quote(frames_name)} --mixed scale"
    )


def _require_comparable_types(a: Header, b: Header, takes_quantization: bool) -> None:
    """Raise an OperandError if two files have types whose units may differ, such as uint8 and uint16."""
    if not may_differ_in_units(a.spec.dtype, b.spec.dtype):
        return
    message = (
        f"{a.name} is {a.spec.dtype} but {b.name} is {b.spec.dtype}, so their units may differ; "
        f"{_USE_MIXED} to match full scales"
    )
    advice = quantization_advice(a, b) if takes_quantization else None
    raise OperandError(f"{message}; {advice}" if advice else message)


def quantization_advice(a: Header, b: Header) -> str | None:
    """Return a hint at --quant-a or --quant-b if one operand is floats and the other a tensor of short integers."""
    for option, integers, floats in (("--quant-a", a, b), ("--quant-b", b, a)):
        may_be_quantized = not (integers.spec.is_image or integers.spec.is_boolean)
        if may_be_quantized and integers.spec.dtype in _QUANTIZED_TYPES and floats.spec.dtype in FLOAT_TYPES:
            return f"if {integers.name} is quantized, give {option} SCALE,ZERO_POINT"
    return None


def _require_deep_photo_to_match(a: Header, b: Header) -> None:
    """Raise an OperandError if a photo of 9 to 15 bits is combined with an integer image of another full scale.

    A 16-bit file may hold such a photo stretched to 65535, or with its values unchanged. Its header does not say which.
    """
    are_integer_images = all(spec.is_image and spec.dtype in INTEGER_RANGES for spec in (a.spec, b.spec))
    if (a.is_deep_photo or b.is_deep_photo) and are_integer_images and a.spec.full_scale != b.spec.full_scale:
        raise OperandError(
            f"{a.name} is white at {a.spec.full_scale} but {b.name} at {b.spec.full_scale}; "
            f"{_USE_MIXED} to match full scales"
        )


# Names of units

# Before these symbols the case of a prefix matters: mJy is a billionth of MJy.
_CASED_PREFIX = r"[mp](?:jy|w|ev|hz|pa|v|j|n|k|gy|sv|bq|ohm)"
# One factor of a unit: a word with its power, such as "/cm^2", "s-1" or "per pixel"; or a number; or any other single
# character, except those that only separate factors.
_FACTOR = r"(?P<per>/\s*|\b(?i:per)\s+)?(?P<word>[^\W\d_]+)(?:\*\*|\^)?(?P<power>[-+]?\d{1,3})?|\d+(?:\.\d+)?|[^\s_.*·]"
_NAMES_FOR_NO_UNIT = ("", "unknown", "undefined", "unspecified")
_PREFIXES = {"kilo": "k", "centi": "c", "milli": "m", "micro": "u", "nano": "n", "pico": "p", "mega": "M"}
# Words are looked up without a final s, so "inches" is found as "inche".
_SYMBOLS = {
    "metre": "m", "meter": "m", "micron": "um", "foot": "ft", "feet": "ft", "inch": "in", "inche": "in",
    "second": "s", "sec": "s", "minute": "min", "hour": "h", "day": "d", "electron": "e", "count": "ct",
    "pixel": "pix", "degree": "deg", "kelvin": "k", "jansky": "jy", "watt": "w", "steradian": "sr", "percent": "%",
    "angstrom": "å", "msec": "ms", "hr": "h",
}  # fmt: skip
_IN_METRES = {"km": 1e3, "m": 1, "dm": 0.1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "pm": 1e-12, "å": 1e-10}
_IN_METRES |= {"in": 0.0254, "ft": 0.3048}
_IN_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}


def same_unit(first: str, second: str) -> bool:
    """Return whether two names stand for one unit. A name that declares none agrees with any."""
    first, second = _canonical_unit(first), _canonical_unit(second)
    return not first or not second or first == second


def to_base_unit(size: float, unit: str) -> tuple[float, str]:
    """Convert a length to (metres, "m") or a time to (seconds, "s"). Any other unit only gets its canonical name."""
    symbol = _canonical_unit(unit)
    for base, factors in (("m", _IN_METRES), ("s", _IN_SECONDS)):
        if symbol in factors:
            return size * factors[symbol], base
    return size, symbol


@lru_cache(maxsize=64)
def _canonical_unit(name: str) -> str:
    """Return one spelling for all the names of a unit, or "" for a name that declares none."""
    if name.lower() in _NAMES_FOR_NO_UNIT:
        return ""
    plain = unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")  # superscripts become plain digits
    without_charge = re.sub(r"\b[eE]-(?!\d)", "e", plain)  # electrons are also written e-
    return " ".join(map(_canonical_factor, re.finditer(_FACTOR, without_charge)))


def _canonical_factor(match: re.Match[str]) -> str:
    """Return one spelling for a factor of a unit, so that "/s" and "s**-1" both give "s-1"."""
    if not match["word"]:  # a number or a sign
        return match[0]
    power = int(match["power"] or 1)
    if match["per"]:
        power = -power
    symbol = _canonical_word(match["word"])
    return symbol if power == 1 else f"{symbol}{power}"


def _canonical_word(word: str) -> str:
    """Return one spelling for a word: its symbol if it has one, in the singular and in lower case."""
    if word == "Mm":  # megametres, whereas MM is mm in a header that is all capitals
        return word
    lower = word.lower().replace("μ", "u")
    if len(lower) > 2:  # ms is not the plural of m
        lower = lower.removesuffix("s")
    if re.fullmatch(_CASED_PREFIX, lower):
        return word[0] + lower[1:]
    for name, prefix in _PREFIXES.items():
        if lower.startswith(name) and lower.removeprefix(name) in _SYMBOLS:
            return prefix + _SYMBOLS[lower.removeprefix(name)]
    return _SYMBOLS.get(lower, lower)
