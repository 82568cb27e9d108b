"""The types of parsed option values. `option_parsers.py` makes them from what the user gave."""

import math
import os
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, get_args

from imgops.core.results import Metric

NumberLike = int | float | Fraction | str  # a number as a Python caller may give it
NumbersLike = NumberLike | Sequence[NumberLike]
PathLike = str | os.PathLike[str]
MetadataKind = Literal["units", "place", "spacing", "channels", "color", "exposure", "tables"]
METADATA_KINDS: tuple[MetadataKind, ...] = get_args(MetadataKind)
Real = Fraction | float  # an exact number; it is a float only for NaN and the infinities


ActivationName = Literal[
    "relu", "bounded-relu", "leaky-relu", "linear", "sigmoid", "tanh", "soft-relu", "elu", "hard-swish", "abs", "sqrt",
    "square",
]  # fmt: skip


class Quantization(NamedTuple):
    """How integers stand for real values: real = (sample - zero point) × scale."""

    scales: tuple[float, ...]  # one for all samples, or one for each index along `axis`
    zero_points: tuple[int, ...]  # likewise
    axis: int = -1  # the working axis that they vary along, counted from the end; planning fills it in
    files: tuple[str, ...] = ()  # the .npy files that the values were read from

    @property
    def length(self) -> int:
        """How many scales or zero points there are: 1 unless they vary along an axis."""
        return max(len(self.scales), len(self.zero_points))

    def __str__(self) -> str:
        """Spell it as it was typed: a scale and a zero point, each a number or the name of a file."""
        files = iter(self.files)
        texts = []
        for values in (self.scales, self.zero_points):
            texts.append(repr(values[0]) if len(values) == 1 else next(files, f"{len(values)} values"))
        return ",".join(texts)


class Percentage(NamedTuple):
    """A number that was typed with %. Planning decides what it is a share of."""

    percent: Fraction

    def of(self, whole: Fraction | int) -> Fraction:
        """Return this percentage of `whole`."""
        return self.percent * whole / 100

    def __str__(self) -> str:
        return f"{float(self.percent):.15g}%"


class Tolerance(NamedTuple):
    """How far apart two samples may be and still count as equal."""

    amount: Fraction  # with the unit "%" it is in percent at first, and planning converts it to sample values
    # quantization steps, representable floats, dequantized values, a share of full scale or a CIEDE2000 difference;
    # None for sample values
    unit: Literal["step", "ulp", "real", "%", "de"] | None = None

    def __str__(self) -> str:
        return f"{float(self.amount):.15g}{self.unit or ''}"


class Requirement(NamedTuple):
    """One condition of --require, such as sqnr>=30."""

    metric: Metric
    at_least: bool  # True for >=, and False for <=
    limit: float

    def __str__(self) -> str:
        return f"{self.metric}{'>=' if self.at_least else '<='}{self.limit:.15g}"


class Activation(NamedTuple):
    """An activation function with its parameters, such as bounded-relu:0,6."""

    name: ActivationName
    parameters: tuple[Fraction, ...]


class Allowance(NamedTuple):
    """How many differing pixels --allow lets pass."""

    amount: Fraction
    is_percentage: bool  # the amount is a percentage of the pixels, and not a count

    def admits(self, differing: int, counted: int) -> bool:
        """Return whether `differing` pixels out of `counted` are within the allowance."""
        return differing <= (self.amount * counted / 100 if self.is_percentage else self.amount)


class Rectangle(NamedTuple):
    """An area of pixels, with x and y at its top left corner."""

    x: int
    y: int
    width: int
    height: int

    def slices(self, left: int = 0, top: int = 0) -> tuple[slice, slice]:
        """Return its rows and columns in an array whose first pixel lies at `left` and `top`."""
        x, y = self.x - left, self.y - top
        return slice(max(y, 0), max(y + self.height, 0)), slice(max(x, 0), max(x + self.width, 0))


class Border(NamedTuple):
    """A margin of this many pixels on every side of an image."""

    width: int


class AxisSelection(NamedTuple):
    """What --select keeps along one axis, in the order wanted."""

    axis: str
    which: tuple[str, ...]  # indices, ranges and names, as they were typed


class RawFormat(NamedTuple):
    """The type and shape that --raw gives to a file without a header."""

    dtype: str
    shape: tuple[int, ...] | None  # if None, the file takes another operand's shape, or else has one axis


def is_finite(number: Real) -> bool:
    """Return whether a number is neither NaN nor infinite."""
    return isinstance(number, Fraction) or math.isfinite(number)
