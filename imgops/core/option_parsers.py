"""Parsers for the values of options.

Each takes the command line's text or the natural Python value. It raises a ValueError that says what was expected, and
the caller adds the option's name.
"""

import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, cast

from imgops.core.dtypes import DTYPES
from imgops.core.option_types import (
    METADATA_KINDS,
    Activation,
    ActivationName,
    Allowance,
    AxisSelection,
    Border,
    MetadataKind,
    Percentage,
    Quantization,
    RawFormat,
    Real,
    Rectangle,
    Requirement,
    Tolerance,
)
from imgops.core.results import METRICS, Metric

LAYOUTS = ("nhwc", "nchw")
_FINITE = r"[-+]?(?:\d+/\d+|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)"
_REAL = rf"(?:{_FINITE}%?|[-+]?(?:inf|nan))"
_LARGEST_FLOAT = int(sys.float_info.max)
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-126, 3.4e38  # of a quantization: the range of normal float32 numbers

# For each activation: (the names of its parameters, their defaults). The defaults are None if values must be given.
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


def is_numbers(text: str) -> bool:
    """Return whether the text is one number, or several with commas between them."""
    return re.fullmatch(rf"{_REAL}(?:, ?{_REAL})*", text, re.ASCII | re.IGNORECASE) is not None


def parse_number(value: Any) -> Fraction:
    """Parse a finite number exactly as it is written, so that 0.1 is one tenth."""
    if isinstance(value, numbers.Rational) and not isinstance(value, bool):
        result = Fraction(int(value.numerator), int(value.denominator))
    else:
        text = str(value).strip()
        if not re.fullmatch(_FINITE, text, re.ASCII | re.IGNORECASE):
            raise ValueError("expected a number such as 2, 0.5 or 1/256")
        if re.search("/0+$", text):
            raise ValueError("the denominator is zero")
        result = Fraction(text)
    if abs(result.numerator) > _LARGEST_FLOAT * result.denominator:
        raise ValueError("the number is too large")
    return result


def _split_items(value: Any) -> list[Any]:
    """Return the items of a comma-separated text or of a Python sequence. A single value is one item."""
    if isinstance(value, str):
        return value.split(",")
    return list(value) if isinstance(value, Iterable) else [value]


def parse_numbers(value: Any) -> tuple[Fraction, ...]:
    """Parse one or more finite numbers."""
    if not (items := _split_items(value)):
        raise ValueError("expected at least one number")
    return tuple(map(parse_number, items))


def parse_reals(value: Any) -> tuple[Real, ...]:
    """Parse numbers that may be NaN or infinite."""
    special = ("inf", "nan")
    return tuple(
        float(item) if str(item).lower().lstrip("+- ") in special else parse_number(item)
        for item in _split_items(value)
    )


def parse_amount(value: Any) -> Fraction | Percentage:
    """Parse a finite number, or a percentage whose base planning decides later."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return Percentage(parse_number(value.strip()[:-1]))
    return parse_number(value)


def parse_factor(value: Any) -> Fraction:
    """Parse a finite number, where 120% is 1.2."""
    number = parse_amount(value)
    return number.of(1) if isinstance(number, Percentage) else number


def parse_non_negative_factor(value: Any) -> Fraction:
    """Parse a factor that is not negative."""
    return parse_non_negative(parse_factor(value))


def parse_operand_numbers(value: Any) -> tuple[Real | Percentage, ...]:
    """Parse the numbers of an operand, which may be NaN, infinite or percentages."""
    return tuple(
        parse_amount(item) if isinstance(item, str) and "%" in item else parse_real(item)
        for item in _split_items(value)
    )


def parse_non_negative(value: Any) -> Fraction:
    """Parse a finite number that is 0 or more."""
    if (number := parse_number(value)) < 0:
        raise ValueError("it cannot be negative")
    return number


def parse_positive(value: Any) -> Fraction:
    """Parse a finite number that is above 0."""
    if float(number := parse_number(value)) <= 0:
        raise ValueError("it must be above 0")
    return number


def parse_non_negatives(value: Any) -> tuple[Fraction, ...]:
    """Parse one or more finite numbers that are 0 or more."""
    return tuple(map(parse_non_negative, parse_numbers(value)))


def integer_parser(low: int, high: int | None = None) -> Callable[[Any], int]:
    """Return a parser for integers from `low` to `high`, both included."""

    def parse(value: Any) -> int:
        number = parse_number(value)
        if number.denominator != 1 or number < low or (high is not None and number > high):
            raise ValueError(f"expected a whole number from {low}" + (f" to {high}" if high else " up"))
        return int(number)

    return parse


def parse_window_size(value: Any) -> int:
    """Parse the size of a window, which must be odd."""
    if (size := integer_parser(1, 9999)(value)) % 2 == 0:
        raise ValueError(f"an even window has no centre; use {size - 1} or {size + 1}")
    return size


def parse_pair(value: Any) -> tuple[Fraction, Fraction]:
    """Parse exactly two numbers."""
    ends = parse_numbers(value)
    if len(ends) != 2:
        raise ValueError("expected two numbers with a comma between them")
    return ends[0], ends[1]


def parse_interval(value: Any) -> tuple[Fraction, Fraction]:
    """Parse LO,HI, where LO is at most HI."""
    low, high = parse_pair(value)
    if low > high:
        raise ValueError("the low end comes first")
    return low, high


def parse_percentiles(value: Any) -> tuple[Fraction, Fraction]:
    """Parse an interval within 0 to 100."""
    low, high = parse_interval(value)
    if low < 0 or high > 100:
        raise ValueError("percentiles run from 0 to 100")
    return low, high


def _parse_scales_or_zero_points(value: Any) -> tuple[Fraction | float, ...]:
    """Parse a number, or a list, an array or an .npy file of numbers."""
    if isinstance(value, str | os.PathLike) and str(value).lower().endswith(".npy"):
        import numpy as np

        try:
            value = np.load(value, allow_pickle=False)
        except (OSError, EOFError) as error:
            raise ValueError(f"{value} cannot be read: {getattr(error, 'strerror', error)}") from None
    if not getattr(value, "shape", None):  # it is not an array, or has no axes
        return parse_numbers(value) if isinstance(value, list | tuple) else (parse_number(value),)
    length = max(value.shape)
    if length != math.prod(value.shape) or not length:
        raise ValueError(f"expected a row of values, not the shape {tuple(value.shape)}")
    return tuple(map(float, value.reshape(-1).tolist()))


def parse_quantization(value: Any) -> Quantization:
    """Parse SCALE,ZERO. Either may have a value for each index along an axis."""
    if len(items := _split_items(value)) != 2:
        raise ValueError("expected a scale and a zero point, with a comma between them")
    scales, zero_points = map(_parse_scales_or_zero_points, items)
    if not all(_SMALLEST_SCALE <= scale <= _LARGEST_SCALE for scale in scales):
        raise ValueError("the scale must be above 0 and fit float32")
    if not all(abs(float(zero)) <= 2**32 and zero % 1 == 0 for zero in zero_points):
        raise ValueError("the zero point must be a whole number of at most 32 bits")
    if len(scales) != len(zero_points) and 1 not in (len(scales), len(zero_points)):
        raise ValueError(f"there are {len(scales)} scales but {len(zero_points)} zero points")
    files = tuple(str(item) for item in items if str(item).lower().endswith(".npy"))
    return Quantization(tuple(map(float, scales)), tuple(map(int, zero_points)), files=files)


def parse_tolerance(value: Any) -> Tolerance:
    """Parse a number that may have the unit step, ulp, real, de or %."""
    for unit in ("step", "ulp", "real", "de", "%"):
        if isinstance(value, str) and (match := re.fullmatch(rf"(.+?) ?{unit}s?", value.strip().lower())):
            size = parse_non_negative(match[1])
            # A tolerance of 0 means equality in any unit, and comparing the stored values tests that exactly.
            return Tolerance(size) if unit in ("real", "de", "%") and not size else Tolerance(size, unit)
    return Tolerance(parse_non_negative(value))


def parse_metrics(value: Any) -> tuple[Metric, ...]:
    """Parse the names of metrics, and drop any repeats."""
    names = tuple(dict.fromkeys(name.strip().lower() for text in parse_strings(value) for name in text.split(",")))
    if unknown := [name for name in names if name not in METRICS]:
        raise ValueError(f"there is no metric {unknown[0]!r}; expected some of {', '.join(METRICS)}")
    return cast(tuple[Metric, ...], names)


def parse_metadata_kinds(value: Any) -> tuple[MetadataKind, ...]:
    """Parse the kinds of metadata that --ignore-metadata names."""
    names = [
        name.strip().lower().replace("colour", "color") for item in _split_items(value) for name in str(item).split(",")
    ]
    if unknown := [name for name in names if name not in (*METADATA_KINDS, "all")]:
        raise ValueError(f"there is no kind {unknown[0]!r}; expected all, or some of {', '.join(METADATA_KINDS)}")
    return tuple(kind for kind in METADATA_KINDS if kind in names or "all" in names)


def _parse_requirement(text: str) -> Requirement:
    """Parse one condition such as "sqnr>=30"."""
    if not (match := re.fullmatch(r"\s*(\w+)\s*([<>]=)(.+)", text)):
        raise ValueError("expected METRIC>=X or METRIC<=X, in quotes, as a shell takes > for a redirection")
    metric, relation, limit_text = match.groups()
    limit = float(parse_real(limit_text.strip()))
    if math.isnan(limit):
        raise ValueError("nothing meets nan")
    return Requirement(parse_metrics(metric)[0], relation == ">=", limit)


def parse_requirements(value: Any) -> tuple[Requirement, ...]:
    """Parse the conditions of --require."""
    return tuple(_parse_requirement(part) for text in parse_strings(value) for part in text.split(","))


def parse_real(value: Any) -> Real:
    """Parse one number, which may be NaN or infinite."""
    [number] = parse_reals([value])
    return number


def parse_activation(value: Any) -> Activation:
    """Parse the name of an activation function, followed by a colon and its parameters if it has any."""
    text, colon, given = str(value).partition(":")
    if text not in ACTIVATIONS:
        raise ValueError(f"expected one of {', '.join(ACTIVATIONS)}")
    name = cast(ActivationName, text)
    names, defaults = ACTIVATIONS[name]
    expected_count = len(names.split(",")) if names else 0
    parameters = parse_numbers(given) if colon else tuple(map(Fraction, defaults or ()))
    if len(parameters) != expected_count:
        raise ValueError(f"write it as {name}:{names}" if names else f"{name} takes no parameters")
    return Activation(name, parse_interval(parameters) if name == "bounded-relu" else parameters)


def parse_allowance(value: Any) -> Allowance:
    """Parse --allow: a count of pixels, or a percentage of them."""
    if isinstance(value, str) and value.endswith("%"):
        if (percent := parse_non_negative(value[:-1])) > 100:
            raise ValueError("a share cannot pass 100%")
        return Allowance(percent, is_percentage=True)
    if (count := parse_non_negative(value)).denominator != 1:
        raise ValueError("expected a whole number of pixels, or a share such as 0.1%")
    return Allowance(count, is_percentage=False)


def parse_path(value: Any) -> str:
    """Parse a path, or any other text that is not empty."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("expected a path")
    return text


def parse_image(value: Any) -> Any:
    """Parse a path. An image in memory, which only Python can give, is returned unchanged."""
    in_memory = isinstance(value, bytes) or hasattr(value, "__array_interface__") or hasattr(value, "__dlpack__")
    return value if in_memory else parse_path(value)


def geometry_as_rectangle(text: str) -> str | None:
    """Return ImageMagick's WxH+X+Y as X,Y,W,H, or None if the text is something else."""
    if not (geometry := re.fullmatch(r"(\d+)x(\d+)(?:\+(\d+)\+(\d+))?", text)):
        return None
    width, height, x, y = geometry.groups("0")
    return f"{x},{y},{width},{height}"


def parse_crop(value: Any) -> Rectangle | Border:
    """Parse X,Y,W,H, or the width of a border."""
    if isinstance(value, str) and (rectangle := geometry_as_rectangle(value)):
        raise ValueError(f"write ImageMagick's geometry as X,Y,W,H: --crop {rectangle}")
    items = _split_items(value)
    if len(items) == 1:
        return Border(integer_parser(0)(items[0]))
    if len(items) != 4:
        raise ValueError("expected X,Y,W,H, or one number for a border on every side")
    return Rectangle(*map(integer_parser(0), items[:2]), *map(integer_parser(1), items[2:]))


def _parse_ignored_area(value: Any) -> Any:
    """Parse X,Y,W,H into a rectangle of whole pixels. Anything else is taken for a mask."""
    is_list_of_numbers = isinstance(value, str) and "," in value and is_numbers(value)
    if not (is_list_of_numbers or isinstance(value, tuple | list)):
        return parse_image(value)
    if len(items := _split_items(value)) != 4:
        raise ValueError("expected X,Y,W,H or a mask file")
    x, y = map(parse_number, items[:2])
    width, height = map(parse_positive, items[2:])
    # The bounding boxes that browsers report have fractions, and negative corners if they reach past the page.
    left, top = max(math.floor(x), 0), max(math.floor(y), 0)
    right, bottom = math.ceil(x + width), math.ceil(y + height)
    if right <= left or bottom <= top:
        raise ValueError("it lies wholly before the image's top left corner")
    return Rectangle(left, top, right - left, bottom - top)


def parse_ignored_areas(value: Any) -> tuple[Any, ...]:
    """Parse one rectangle or mask, or a sequence of them."""
    has_several = isinstance(value, tuple | list) and not any(isinstance(item, numbers.Real) for item in value)
    return tuple(map(_parse_ignored_area, value if has_several else [value]))


def parse_strings(value: Any) -> tuple[str, ...]:
    """Parse one text or path, or a list of them."""
    return tuple(map(parse_path, value if isinstance(value, tuple | list) else [value]))


def _require_one_or_two(items: Sequence[Any]) -> tuple[Any, ...]:
    """Return the items if there is one for all operands, or one for A and one for B."""
    if len(items) not in (1, 2):
        raise ValueError("expected one, or one for A and one for B")
    return tuple(items)


def parse_layouts(value: Any) -> tuple[str, ...]:
    """Parse one layout, or one for A and one for B."""
    names = [str(item).strip().lower() for item in _split_items(value)]
    if not set(names) <= set(LAYOUTS):
        raise ValueError(f"expected {' or '.join(LAYOUTS)}")
    return _require_one_or_two(names)


def _parse_raw_format(value: Any) -> RawFormat:
    """Parse TYPE or TYPE:SHAPE, such as int8:1x3x224x224."""
    dtype, colon, sizes = str(getattr(value, "__name__", value)).strip().lower().partition(":")
    if dtype not in (known := (*DTYPES, "int64", "bool")):
        raise ValueError(f"expected a type, one of {', '.join(known)}, and perhaps a shape as in int8:1x3x224x224")
    return RawFormat(dtype, tuple(map(integer_parser(1), re.split("[x×]", sizes))) if colon else None)


def parse_raw_formats(value: Any) -> tuple[RawFormat, ...]:
    """Parse one format of raw files, or one for A and one for B."""
    return _require_one_or_two([_parse_raw_format(item) for item in _split_items(value)])


def _as_selection_text(which: Any) -> str:
    """Return an index, a range or a name from Python as the command line spells it."""
    if not isinstance(which, slice | range):
        return str(which).strip()
    if which.step not in (None, 1):
        raise ValueError("a range has no step; list the indices")
    return f"{which.start or 0}:{'' if which.stop is None else which.stop}"


def _parse_selection(axis: str, which: Any) -> AxisSelection:
    """Parse the indices, ranges and names to keep along one axis."""
    items = tuple(map(_as_selection_text, [which] if isinstance(which, range) else _split_items(which)))
    if not axis or not items or not all(items):
        raise ValueError("expected AXIS=WHICH, such as t=0:10 or c=GFP")
    return AxisSelection(axis.strip().lower(), items)


def parse_selections(value: Any) -> tuple[AxisSelection, ...]:
    """Parse "t=0:10", a list of such texts, or a mapping such as {"t": range(10), "c": "GFP"}."""
    if isinstance(value, Mapping):
        chosen = tuple(_parse_selection(axis, which) for axis, which in value.items())
    else:
        parts = (text.partition("=") for text in parse_strings(value))
        chosen = tuple(_parse_selection(axis, which) for axis, _, which in parts)
    if len({each.axis for each in chosen}) < len(chosen):
        raise ValueError("an axis is selected twice; join them with a comma, as in t=0,5")
    return chosen


def parse_switch(value: Any) -> bool:
    """Parse True or False."""
    if value not in (True, False):
        raise ValueError("expected True or False")
    return bool(value)
