"""Whether two files name the same unit, however they spell it."""

import re
from functools import lru_cache

# Before these symbols the case of a prefix matters: mJy is a billionth of MJy.
_CASED_PREFIX = re.compile(r"[mp](?:jy|w|ev|hz|pa|v|j|n|gy|sv|bq|ohm)")
_PREFIXES = {"kilo": "k", "centi": "c", "milli": "m", "micro": "u", "nano": "n", "pico": "p", "mega": "M"}
_SYMBOLS = {
    "metre": "m", "meter": "m", "micron": "um", "foot": "ft", "feet": "ft", "inch": "in", "inche": "in",
    "second": "s", "sec": "s", "minute": "min", "hour": "h", "day": "d", "electron": "e", "count": "ct",
    "pixel": "pix", "degree": "deg", "kelvin": "k", "jansky": "jy", "watt": "w", "steradian": "sr", "percent": "%",
}  # fmt: skip
_IN_METRES = {"km": 1e3, "m": 1, "dm": 0.1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "pm": 1e-12, "å": 1e-10}
_IN_METRES |= {"in": 0.0254, "ft": 0.3048}
_IN_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}


def _symbol(word: str) -> str:
    """Return one spelling for a word: its symbol if it has one, in the singular and in lower case."""
    lower = word.lower().replace("µ", "u").replace("μ", "u")
    if len(lower) > 2:  # ms is not the plural of m
        lower = lower.removesuffix("s")
    if _CASED_PREFIX.fullmatch(lower):
        return word[0] + lower[1:]
    for name, prefix in _PREFIXES.items():
        if lower.startswith(name) and lower.removeprefix(name) in _SYMBOLS:
            return prefix + _SYMBOLS[lower.removeprefix(name)]
    return _SYMBOLS.get(lower, lower)


@lru_cache(maxsize=64)
def _spelling(name: str) -> tuple[str, ...]:
    without_charge = re.sub(r"\be-(?!\d)", "e", name)  # electrons are also written e-
    return tuple(map(_symbol, re.findall(r"[^\W\d_]+|[^\s_]", without_charge)))


def same_unit(first: str, second: str) -> bool:
    """Return whether two names stand for one unit. An empty name agrees with any."""
    return not first or not second or _spelling(first) == _spelling(second)


def in_base_unit(size: float, unit: str) -> tuple[float, str]:
    """Return a length in metres or a time in seconds. A size in any other unit stays in that."""
    symbol = " ".join(_spelling(unit))
    for base, factors in (("m", _IN_METRES), ("s", _IN_SECONDS)):
        if symbol in factors:
            return size * factors[symbol], base
    return size, symbol
