"""What to compute, as the user meant it: plain data that the core and the verifier both follow.

All work happens on *working axes*: any outer axes (at least one), then rows, columns and channels.
"""

from fractions import Fraction
from typing import NamedTuple

from imgops.spec.header import Form, Shape
from imgops.spec.values import Activation, Allowance, Quant, Real, Rectangle

Axes = tuple[int | None, ...]  # for each working axis, the stored axis behind it, if any


class Operand(NamedTuple):
    """How one source's samples enter the work."""

    dtype: str
    axes: Axes
    shape: Shape  # on the working axes; 1 where it spreads
    colours: int  # the channels that are no alpha come first
    alpha: bool = False  # the next channel is an alpha that is used
    nodata: float | None = None
    quant: Quant | None = None
    rescale: str | None = None  # --mixed scale: the type whose full scale it takes on

    @property
    def seen_as(self) -> str:
        return self.rescale or self.dtype


class Store(NamedTuple):
    """How a value becomes a sample of the result."""

    dtype: str
    rounding: str = "even"
    wrap: bool = False
    quant: Quant | None = None
    nodata: bool = False  # the type's nodata value is reserved


class Arithmetic(NamedTuple):
    verb: str
    number: tuple[Real, ...] | None  # B: one number, or one for each channel
    scale: Fraction
    offset: Fraction
    work: str | None  # the float type to compute in; None for exact integers
    activation: Activation | None = None
    weight: bool = False  # the scale is one over B's full scale
    mask: bool = False


class Comparison(NamedTuple):
    op: str
    number: tuple[Real, ...] | None
    tolerance: Fraction
    true_value: int
    reduce: str | None


class Judgement(NamedTuple):
    number: tuple[Real, ...] | None
    tolerance: Fraction
    rtol: Fraction
    allow: Allowance | None
    rectangles: tuple[Rectangle, ...]
    peak: float


class MinMax(NamedTuple):
    source: tuple[Fraction, Fraction] | None
    percentile: tuple[Fraction, Fraction] | None
    target: tuple[Fraction, Fraction]
    per_channel: bool


class ZScore(NamedTuple):
    mean: tuple[Fraction, ...] | None  # in A's units
    std: tuple[Fraction, ...] | None
    per_channel: bool


class Norm(NamedTuple):
    kind: str
    per_channel: bool


class Lrn(NamedTuple):
    within: bool
    size: int
    alpha: Fraction
    beta: Fraction
    k: Fraction
    average: bool
    work: str


class Lcn(NamedTuple):
    size: int
    sigma: Fraction
    per_channel: bool


class Flatfield(NamedTuple):
    """Its operands are A, the flat and perhaps the dark."""


class Copy(NamedTuple):
    """The samples as they are, for `read` and `write`."""


Normalization = MinMax | ZScore | Norm | Lrn | Lcn | Flatfield
Operation = Arithmetic | Comparison | Judgement | Normalization | Copy


class Recipe(NamedTuple):
    operation: Operation
    operands: tuple[Operand, ...]
    shape: Shape  # the result on the working axes
    colours: int  # the colour channels that the operands are spread to
    alpha: str | None  # "keep" or "data" if an operand has an alpha that is used
    store: Store
    form: Form  # the result as a picture if it can be one, else as a tensor
    array_shape: Shape  # the result as an array
    array_axes: Axes

    @property
    def channels(self) -> int:
        """How many channels go through the formula."""
        return self.colours + (self.alpha == "data")


class Statistics(NamedTuple):
    """What was measured before computing."""

    figures: dict[str, tuple[Real, ...]]  # each has one value, or one for each channel; NaN without samples
    ranked: tuple[dict[int, float], ...] = ()  # the samples that percentiles lie between, by rank
