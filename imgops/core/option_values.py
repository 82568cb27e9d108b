"""Parsers for option values. Each takes the command line's text or the natural Python value."""

import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, cast, get_args

from imgops.core.dtypes import DTYPES
from imgops.core.results import METRICS, Metric

Number = int | float | Fraction | str
Numbers = Number | Sequence[Number]
PathLike = str | os.PathLike[str]
LAYOUTS = ("nhwc", "nchw")
MetadataKind = Literal["units", "place", "spacing", "channels", "color", "exposure", "tables"]
METADATA_KINDS: tuple[MetadataKind, ...] = get_args(MetadataKind)
Real = Fraction | float  # a float only for NaN and the infinities
_FINITE = r"[-+]?(?:\d+/\d+|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)"
_REAL = rf"(?:{_FINITE}%?|[-+]?(?:inf|nan))"
_LARGEST = int(sys.float_info.max)
_FLOAT32_RANGE = (2.0**-126, 3.4e38)

ActivationName = Literal[
    "relu", "bounded-relu", "leaky-relu", "linear", "sigmoid", "tanh", "soft-relu", "elu", "hard-swish", "abs", "sqrt",
    "square",
]  # fmt: skip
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


class Quantization(NamedTuple):
    """Each has one value, or one for each index along an axis."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = -1  # the working axis, from the end, once the operand is known
    files: tuple[str, ...] = ()  # those that the values were read from

    @property
    def length(self) -> int:
        return max(len(self.scales), len(self.zero_points))

    def __str__(self) -> str:
        files = iter(self.files)
        parts = (self.scales, self.zero_points)
        return ",".join(repr(part[0]) if len(part) == 1 else next(files, f"{len(part)} values") for part in parts)


class Percentage(NamedTuple):
    """A number that was typed with %. What it is a share of is known only once the image is."""

    percent: Fraction

    def of(self, whole: Fraction | int) -> Fraction:
        return self.percent * whole / 100

    def __str__(self) -> str:
        return f"{float(self.percent):.15g}%"


class Tolerance(NamedTuple):
    amount: Fraction  # with the unit %, it is in percent as an option, and in the image's own units in a recipe
    unit: Literal["step", "ulp", "real", "%"] | None = None

    def __str__(self) -> str:
        return f"{float(self.amount):.15g}{self.unit or ''}"


class Requirement(NamedTuple):
    metric: Metric
    at_least: bool  # or else at most
    limit: float

    def __str__(self) -> str:
        return f"{self.metric}{'>=' if self.at_least else '<='}{self.limit:.15g}"


class Activation(NamedTuple):
    name: ActivationName
    parameters: tuple[Fraction, ...]


class Allowance(NamedTuple):
    amount: Fraction
    percent: bool

    def admits(self, differing: int, counted: int) -> bool:
        return differing <= (self.amount * counted / 100 if self.percent else self.amount)


class Rectangle(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class AxisSelection(NamedTuple):
    """--select: what to keep along one axis, in the order wanted."""

    axis: str
    which: tuple[str, ...]  # indices, ranges and names, as they were typed


class RawFormat(NamedTuple):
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
    """Parse numbers that may be NaN or infinite."""
    special = ("inf", "nan")
    return tuple(
        float(item) if str(item).lower().lstrip("+- ") in special else fraction(item) for item in _items(value)
    )


def amount(value: Any) -> Fraction | Percentage:
    """Parse a finite number or a percentage."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return Percentage(fraction(value.strip()[:-1]))
    return fraction(value)


def factor(value: Any) -> Fraction:
    """Parse a finite number, where 120% is 1.2."""
    number = amount(value)
    return number.of(1) if isinstance(number, Percentage) else number


def share(value: Any) -> Fraction:
    """Parse a factor that is not negative."""
    return non_negative(factor(value))


def operand_numbers(value: Any) -> tuple[Real | Percentage, ...]:
    """Parse the numbers of an operand, which may be NaN, infinite or percentages."""
    return tuple(amount(item) if isinstance(item, str) and "%" in item else real(item) for item in _items(value))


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


def _quant_part(value: Any) -> tuple[Fraction | float, ...]:
    """A scale or a zero point: a number, or an array or .npy file of them."""
    if isinstance(value, str | os.PathLike) and str(value).lower().endswith(".npy"):
        import numpy as np

        try:
            value = np.load(value, allow_pickle=False)
        except (OSError, EOFError) as error:
            raise ValueError(f"{value} cannot be read: {getattr(error, 'strerror', error)}") from None
    if not getattr(value, "shape", None):
        return fractions(value) if isinstance(value, list | tuple) else (fraction(value),)
    if max(value.shape) != math.prod(value.shape) or not max(value.shape):
        raise ValueError(f"expected a row of values, not the shape {tuple(value.shape)}")
    return tuple(map(float, value.reshape(-1).tolist()))


def quant(value: Any) -> Quantization:
    if len(items := _items(value)) != 2:
        raise ValueError("expected a scale and a zero point, with a comma between them")
    scales, zero_points = map(_quant_part, items)
    if not all(_FLOAT32_RANGE[0] <= scale <= _FLOAT32_RANGE[1] for scale in scales):
        raise ValueError("the scale must be above 0 and fit float32")
    if not all(abs(float(zero)) <= 2**32 and zero % 1 == 0 for zero in zero_points):
        raise ValueError("the zero point must be a whole number of at most 32 bits")
    if len({len(scales), len(zero_points)} - {1}) > 1:
        raise ValueError(f"there are {len(scales)} scales but {len(zero_points)} zero points")
    files = tuple(str(item) for item in items if str(item).lower().endswith(".npy"))
    return Quantization(tuple(map(float, scales)), tuple(map(int, zero_points)), files=files)


def tolerance(value: Any) -> Tolerance:
    for unit in ("step", "ulp", "real", "%"):
        if isinstance(value, str) and (match := re.fullmatch(rf"(.+?) ?{unit}s?", value.strip().lower())):
            size = non_negative(match[1])
            # No distance at all is the same in any unit, and stored values are the surer way to find it.
            return Tolerance(size) if unit in ("real", "%") and not size else Tolerance(size, unit)
    return Tolerance(non_negative(value))


def metrics(value: Any) -> tuple[Metric, ...]:
    names = tuple(dict.fromkeys(name.strip().lower() for text in texts(value) for name in text.split(",")))
    if unknown := [name for name in names if name not in METRICS]:
        raise ValueError(f"there is no metric {unknown[0]!r}; expected some of {', '.join(METRICS)}")
    return cast(tuple[Metric, ...], names)


def metadata_kinds(value: Any) -> tuple[MetadataKind, ...]:
    """Parse the kinds of metadata that --ignore-metadata names."""
    names = [name.strip().lower().replace("colour", "color") for item in _items(value) for name in str(item).split(",")]
    if unknown := [name for name in names if name not in (*METADATA_KINDS, "all")]:
        raise ValueError(f"there is no kind {unknown[0]!r}; expected all, or some of {', '.join(METADATA_KINDS)}")
    return tuple(kind for kind in METADATA_KINDS if kind in names or "all" in names)


def _requirement(text: str) -> Requirement:
    if not (match := re.fullmatch(r"\s*(\w+)\s*([<>]=)(.+)", text)):
        raise ValueError("expected METRIC>=X or METRIC<=X, in quotes, as a shell takes > for a redirection")
    [limit] = map(float, reals([match[3].strip()]))
    if math.isnan(limit):
        raise ValueError("nothing meets nan")
    return Requirement(metrics(match[1])[0], match[2] == ">=", limit)


def requirements(value: Any) -> tuple[Requirement, ...]:
    return tuple(_requirement(part) for text in texts(value) for part in text.split(","))


def real(value: Any) -> Real:
    [number] = reals([value])
    return number


def activation(value: Any) -> Activation:
    text, colon, given = str(value).partition(":")
    if not (name := next((known for known in get_args(ActivationName) if known == text), None)):
        raise ValueError(f"expected one of {', '.join(ACTIVATIONS)}")
    names, defaults = ACTIVATIONS[name]
    parameters = fractions(given) if colon else tuple(map(Fraction, defaults or ()))
    if len(parameters) != (names.count(",") + 1 if names else 0):
        raise ValueError(f"write it as {name}:{names}" if names else f"{name} takes no parameters")
    return Activation(name, interval(parameters) if name == "bounded-relu" else parameters)


def allowance(value: Any) -> Allowance:
    if isinstance(value, str) and value.endswith("%"):
        if (percent := non_negative(value[:-1])) > 100:
            raise ValueError("a share cannot pass 100%")
        return Allowance(percent, percent=True)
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
    in_memory = isinstance(value, bytes) or hasattr(value, "__array_interface__") or hasattr(value, "__dlpack__")
    return value if in_memory else path(value)


def _ignored_area(value: Any) -> Any:
    if not (isinstance(value, tuple | list) or (isinstance(value, str) and "," in value and is_numbers(value))):
        return picture(value)
    if len(items := _items(value)) != 4:
        raise ValueError("expected X,Y,W,H or a mask file")
    (x, y), (width, height) = map(fraction, items[:2]), map(positive, items[2:])
    # A browser gives fractions, and negative corners for what reaches past the page.
    left, top = max(math.floor(x), 0), max(math.floor(y), 0)
    right, bottom = math.ceil(x + width), math.ceil(y + height)
    if right <= left or bottom <= top:
        raise ValueError("it lies wholly before the picture's top left corner")
    return Rectangle(left, top, right - left, bottom - top)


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


def _dump(value: Any) -> RawFormat:
    dtype, colon, sizes = str(getattr(value, "__name__", value)).strip().lower().partition(":")
    if dtype not in (known := (*DTYPES, "int64", "bool")):
        raise ValueError(f"expected a type, one of {', '.join(known)}, and perhaps a shape as in int8:1x3x224x224")
    return RawFormat(dtype, tuple(map(whole(1), re.split("[x×]", sizes))) if colon else None)


def dumps(value: Any) -> tuple[RawFormat, ...]:
    return _one_or_two([_dump(item) for item in _items(value)])


def _selected(which: Any) -> str:
    """One index, range or name, given in Python, as the command line spells it."""
    if not isinstance(which, slice | range):
        return str(which).strip()
    if which.step not in (None, 1):
        raise ValueError("a range has no step; list the indices")
    return f"{which.start or 0}:{'' if which.stop is None else which.stop}"


def _selection(axis: str, which: Any) -> AxisSelection:
    items = tuple(map(_selected, [which] if isinstance(which, range) else _items(which)))
    if not axis or not items or not all(items):
        raise ValueError("expected AXIS=WHICH, such as t=0:10 or c=GFP")
    return AxisSelection(axis.strip().lower(), items)


def selections(value: Any) -> tuple[AxisSelection, ...]:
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
