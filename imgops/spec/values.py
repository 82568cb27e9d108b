"""Parsers for option values. Each takes the command line's text or the natural Python value."""

import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from imgops.spec.dtypes import DTYPES

Number = int | float | Fraction | str
Numbers = Number | Sequence[Number]
PathLike = str | os.PathLike[str]
LAYOUTS = ("nhwc", "nchw")
Real = Fraction | float  # a float only for NaN and the infinities
_FINITE = r"[-+]?(?:\d+/\d+|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)"
_REAL = rf"(?:{_FINITE}|[-+]?(?:inf|nan))"
_LARGEST = int(sys.float_info.max)
_FLOAT32_RANGE = (2.0**-126, 3.4e38)

# Each activation's parameters, and their defaults where it may go without.
ACTIVATIONS: dict[str, tuple[str, tuple[int, ...] | None]] = {
    "relu": ("", ()),
    "bounded-relu": ("LO,HI", None),
    "leaky-relu": ("A", None),
    "linear": ("A,B", None),
    "sigmoid": ("", ()),
    "tanh": ("A,B", (1, 1)),
    "soft-relu": ("", ()),
    "elu": ("A", (1,)),
    "hard-swish": ("", ()),
    "abs": ("", ()),
    "sqrt": ("", ()),
    "square": ("", ()),
}


class Quant(NamedTuple):
    scale: float
    zero_point: int


class Activation(NamedTuple):
    name: str
    parameters: tuple[Fraction, ...]


class Allowance(NamedTuple):
    amount: Fraction
    percent: bool


class Rectangle(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Selection(NamedTuple):
    """--select: what to keep along one axis, in the order wanted."""

    axis: str
    which: tuple[str, ...]  # indices, ranges and names, as they were typed


class Dump(NamedTuple):
    """--raw: how to read a file that has no header."""

    dtype: str
    shape: tuple[int, ...] | None


def is_numbers(text: str) -> bool:
    """Whether the text is one number, or several with commas between them."""
    return re.fullmatch(rf"{_REAL}(?:, ?{_REAL})*", text, re.ASCII | re.IGNORECASE) is not None


def fraction(value: Any) -> Fraction:
    """A finite number, exactly as written: 0.1 is one tenth."""
    if isinstance(value, numbers.Rational) and not isinstance(value, bool):
        result = Fraction(int(value.numerator), int(value.denominator))
    elif not re.fullmatch(_FINITE, text := str(value).strip(), re.ASCII | re.IGNORECASE):
        raise ValueError("expected a number such as 2, 0.5 or 1/256")
    elif re.search("/0+$", text):
        raise ValueError("the denominator is zero")
    else:
        result = Fraction(text)
    if abs(result.numerator) > _LARGEST * result.denominator:
        raise ValueError("the number is too large")
    return result


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.split(",")
    return list(value) if isinstance(value, Iterable) else [value]


def fractions(value: Any) -> tuple[Fraction, ...]:
    if not (items := _items(value)):
        raise ValueError("expected at least one number")
    return tuple(map(fraction, items))


def reals(value: Any) -> tuple[Real, ...]:
    """The numbers of an operand, which may be NaN or infinite."""
    special = ("inf", "nan")
    return tuple(
        float(item) if str(item).lower().lstrip("+- ") in special else fraction(item) for item in _items(value)
    )


def is_finite(number: Real) -> bool:
    return isinstance(number, Fraction) or math.isfinite(number)


def non_negative(value: Any) -> Fraction:
    if (number := fraction(value)) < 0:
        raise ValueError("it cannot be negative")
    return number


def positive(value: Any) -> Fraction:
    if float(number := fraction(value)) <= 0:
        raise ValueError("it must be above 0")
    return number


def spreads(value: Any) -> tuple[Fraction, ...]:
    return tuple(map(non_negative, fractions(value)))


def whole(low: int, high: int | None = None) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = fraction(value)
        if number.denominator != 1 or number < low or (high is not None and number > high):
            raise ValueError(f"expected a whole number from {low}" + (f" to {high}" if high else " up"))
        return int(number)

    return parse


def window(value: Any) -> int:
    if (size := whole(1, 9999)(value)) % 2 == 0:
        raise ValueError(f"an even window has no centre; use {size - 1} or {size + 1}")
    return size


def pair(value: Any) -> tuple[Fraction, Fraction]:
    ends = fractions(value)
    if len(ends) != 2:
        raise ValueError("expected two numbers with a comma between them")
    return ends[0], ends[1]


def interval(value: Any) -> tuple[Fraction, Fraction]:
    low, high = pair(value)
    if low > high:
        raise ValueError("the low end comes first")
    return low, high


def percentiles(value: Any) -> tuple[Fraction, Fraction]:
    low, high = interval(value)
    if low < 0 or high > 100:
        raise ValueError("percentiles run from 0 to 100")
    return low, high


def quant(value: Any) -> Quant:
    scale, zero_point = pair(value)
    if not _FLOAT32_RANGE[0] <= scale <= _FLOAT32_RANGE[1]:
        raise ValueError("the scale must be above 0 and fit float32")
    if zero_point.denominator != 1 or abs(zero_point) > 2**32:
        raise ValueError("the zero point must be a whole number of at most 32 bits")
    return Quant(float(scale), int(zero_point))


def activation(value: Any) -> Activation:
    name, colon, given = str(value).partition(":")
    if name not in ACTIVATIONS:
        raise ValueError(f"expected one of {', '.join(ACTIVATIONS)}")
    names, defaults = ACTIVATIONS[name]
    parameters = fractions(given) if colon else tuple(map(Fraction, defaults or ()))
    if len(parameters) != (names.count(",") + 1 if names else 0):
        raise ValueError(f"write it as {name}:{names}" if names else f"{name} takes no parameters")
    return Activation(name, interval(parameters) if name == "bounded-relu" else parameters)


def allowance(value: Any) -> Allowance:
    if isinstance(value, str) and value.endswith("%"):
        if (share := non_negative(value[:-1])) > 100:
            raise ValueError("a share cannot pass 100%")
        return Allowance(share, percent=True)
    if (count := non_negative(value)).denominator != 1:
        raise ValueError("expected a whole number of pixels, or a share such as 0.1%")
    return Allowance(count, percent=False)


def path(value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("expected a path")
    return text


def picture(value: Any) -> Any:
    """A path, or from Python a picture in memory."""
    return value if hasattr(value, "__array_interface__") else path(value)


def _ignored_area(value: Any) -> Any:
    if not (isinstance(value, tuple | list) or (isinstance(value, str) and "," in value and is_numbers(value))):
        return picture(value)
    if len(items := _items(value)) != 4:
        raise ValueError("expected X,Y,W,H or a mask file")
    return Rectangle(*map(whole(0), items[:2]), *map(whole(1), items[2:]))


def ignored_areas(value: Any) -> tuple[Any, ...]:
    """Rectangles and masks: one, or a sequence of them."""
    several = isinstance(value, tuple | list) and not any(isinstance(item, numbers.Real) for item in value)
    return tuple(map(_ignored_area, value if several else [value]))


def texts(value: Any) -> tuple[str, ...]:
    return tuple(map(path, value if isinstance(value, tuple | list) else [value]))


def _one_or_two(items: Sequence[Any]) -> tuple[Any, ...]:
    if len(items) not in (1, 2):
        raise ValueError("expected one, or one for A and one for B")
    return tuple(items)


def layouts(value: Any) -> tuple[str, ...]:
    names = [str(item).strip().lower() for item in _items(value)]
    if not set(names) <= set(LAYOUTS):
        raise ValueError(f"expected {' or '.join(LAYOUTS)}")
    return _one_or_two(names)


def _dump(value: Any) -> Dump:
    dtype, colon, sizes = str(getattr(value, "__name__", value)).strip().lower().partition(":")
    if dtype not in (known := (*DTYPES, "int64", "bool")):
        raise ValueError(f"expected a type, one of {', '.join(known)}, and perhaps a shape as in int8:1x3x224x224")
    return Dump(dtype, tuple(map(whole(1), re.split("[x×]", sizes))) if colon else None)


def dumps(value: Any) -> tuple[Dump, ...]:
    return _one_or_two([_dump(item) for item in _items(value)])


def _selected(which: Any) -> str:
    """One index, range or name, given in Python, as the command line spells it."""
    if not isinstance(which, slice | range):
        return str(which).strip()
    if which.step not in (None, 1):
        raise ValueError("a range has no step; list the indices")
    return f"{which.start or 0}:{'' if which.stop is None else which.stop}"


def _selection(axis: str, which: Any) -> Selection:
    items = tuple(map(_selected, [which] if isinstance(which, range) else _items(which)))
    if not axis or not items or not all(items):
        raise ValueError("expected AXIS=WHICH, such as t=0:10 or c=GFP")
    return Selection(axis.strip().lower(), items)


def selections(value: Any) -> tuple[Selection, ...]:
    """One "t=0:10", several of them, or a mapping such as {"t": range(10), "c": "GFP"}."""
    pairs = value.items() if isinstance(value, Mapping) else (text.partition("=")[::2] for text in texts(value))
    chosen = tuple(_selection(*pair) for pair in pairs)
    if len({each.axis for each in chosen}) < len(chosen):
        raise ValueError("an axis is selected twice; join them with a comma, as in t=0,5")
    return chosen


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("expected True or False")
    return bool(value)
