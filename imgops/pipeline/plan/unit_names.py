"""Whether two files name the same unit, however they spell it."""

import re
import unicodedata
from functools import lru_cache

# Before these symbols the case of a prefix matters: mJy is a billionth of MJy.
_CASED_PREFIX = re.compile(r"[mp](?:jy|w|ev|hz|pa|v|j|n|k|gy|sv|bq|ohm)")
# A word with its power, such as "/cm^2", "s-1" or "per pixel"; or a number, or any sign but that of multiplication.
_FACTOR = re.compile(
    r"(?P<per>/\s*|\b(?i:per)\s+)?(?P<word>[^\W\d_]+)(?:\*\*|\^)?(?P<power>[-+]?\d{1,3})?|\d+(?:\.\d+)?|[^\s_.*·]"
)
_NOT_STATED = ("", "unknown", "undefined", "unspecified")
_PREFIXES = {"kilo": "k", "centi": "c", "milli": "m", "micro": "u", "nano": "n", "pico": "p", "mega": "M"}
_SYMBOLS = {
    "metre": "m", "meter": "m", "micron": "um", "foot": "ft", "feet": "ft", "inch": "in", "inche": "in",
    "second": "s", "sec": "s", "minute": "min", "hour": "h", "day": "d", "electron": "e", "count": "ct",
    "pixel": "pix", "degree": "deg", "kelvin": "k", "jansky": "jy", "watt": "w", "steradian": "sr", "percent": "%",
    "angstrom": "å", "msec": "ms", "hr": "h",
}  # fmt: skip
_IN_METRES = {"km": 1e3, "m": 1, "dm": 0.1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "pm": 1e-12, "å": 1e-10}
_IN_METRES |= {"in": 0.0254, "ft": 0.3048}
_IN_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}


def _symbol(word: str) -> str:
    """Return one spelling for a word: its symbol if it has one, in the singular and in lower case."""
    if word == "Mm":  # megametres, whereas MM is mm in a header that is all capitals
        return word
    lower = word.lower().replace("μ", "u")
    if len(lower) > 2:  # ms is not the plural of m
        lower = lower.removesuffix("s")
    if _CASED_PREFIX.fullmatch(lower):
        return word[0] + lower[1:]
    for name, prefix in _PREFIXES.items():
        if lower.startswith(name) and lower.removeprefix(name) in _SYMBOLS:
            return prefix + _SYMBOLS[lower.removeprefix(name)]
    return _SYMBOLS.get(lower, lower)


def _factor(match: re.Match[str]) -> str:
    """Return one spelling for a factor, so that "/s" and "s**-1" both give "s-1"."""
    if not match["word"]:
        return match[0]
    power = int(match["power"] or 1) * (-1 if match["per"] else 1)
    return _symbol(match["word"]) + ("" if power == 1 else str(power))


@lru_cache(maxsize=64)
def _spelling(name: str) -> str:
    """Return one spelling for all the names of a unit, or "" for a name that states none."""
    if name.lower() in _NOT_STATED:
        return ""
    plain = unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")  # superscripts become plain digits
    without_charge = re.sub(r"\b[eE]-(?!\d)", "e", plain)  # electrons are also written e-
    return " ".join(map(_factor, _FACTOR.finditer(without_charge)))


def same_unit(first: str, second: str) -> bool:
    """Return whether two names stand for one unit. A name that states none agrees with any."""
    return len({_spelling(first), _spelling(second)} - {""}) < 2


def in_base_unit(size: float, unit: str) -> tuple[float, str]:
    """Return a length in metres or a time in seconds. A size in any other unit stays in that."""
    symbol = _spelling(unit)
    for base, factors in (("m", _IN_METRES), ("s", _IN_SECONDS)):
        if symbol in factors:
            return size * factors[symbol], base
    return size, symbol
