"""What to compute, as the user meant it: plain data that the core and the verifier both follow.

All work happens on *working axes*: any outer axes (at least one), then rows, columns and channels.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from math import isfinite
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

from imgops.core.dtypes import INTEGER_RANGES, common_type, full_scale
from imgops.core.header import Header, ImageSpec, Scaling, Shape
from imgops.core.inputs import Role
from imgops.core.option_values import Activation, Allowance, Quantization, Real, Rectangle, Requirement, Tolerance
from imgops.core.results import Metric
from imgops.errors import UsageError

if TYPE_CHECKING:  # the standard TypeVar takes a default only from Python 3.13 on
    from typing_extensions import TypeVar

    P = TypeVar("P", bound="OperationParams", default="OperationParams", covariant=True)
else:
    from typing import TypeVar

    P = TypeVar("P", covariant=True)

ArithmeticVerb = Literal["absdiff", "subtract", "multiply", "add", "divide"]
CombineMethod = Literal["mean", "median", "min", "max", "sum", "std"]

Axes = tuple[int | None, ...]  # for each working axis, the stored axis behind it, if any
Rounding = Literal["even", "up", "away", "zero", "floor"]
Relation = Literal["eq", "ne", "gt", "ge", "lt", "le"]


class Operand(NamedTuple):
    """How one input's samples enter the work."""

    role: Role
    dtype: str
    stored: Shape  # its own shape, with a stack's pages unfolded into their named axes
    axes: Axes
    shape: Shape  # on the working axes; 1 where it spreads
    colours: int  # the channels that are no alpha come first
    alpha: bool = False  # the next channel is an alpha that is used
    nodata: float | None = None
    valid: int | None = None  # the input that is 0 where this one is missing
    quant: Quantization | None = None
    scaling: Scaling | None = None  # its real values are meant
    needs_float64: bool = False  # those need float64 to be told apart
    rescale: str | None = None  # the type whose full scale it takes on
    premultiply: bool = False  # its colours are multiplied by its alpha, to meet ones that are so already
    maximum: int | None = None  # the full scale that its file declares, if that is below its type's
    dequantize: bool = False  # its real values are compared even where both sides have one quantization
    from_file: bool = False
    paged: bool = False  # its channels are pages of its file. As a mask, each is on or off by itself.
    lossy: bool = False  # as a mask, it is on only from half of full scale
    silhouette: bool = False  # as a mask, it is black wherever it shows. Only its samples can tell.
    factor: float = 1  # as a flat or dark, what brings it to A's full scale. Only its samples can tell.

    @property
    def working_dtype(self) -> str:
        """The type in which a formula meets it, unless it is quantized."""
        dtype = self.rescale or self.dtype
        if self.scaling or self.premultiply:
            return "float64" if dtype == "float64" or self.needs_float64 else "float32"
        return dtype

    @property
    def full_scale(self) -> int:
        """The stored value that means white. Its alpha is opaque at its type's full scale all the same."""
        return self.maximum or full_scale(self.dtype)

    @property
    def has_missing(self) -> bool:
        return self.nodata is not None or self.valid is not None


def counts_steps(operands: Sequence[Operand]) -> bool:
    """Whether both sides of a comparison have one quantization, so that differences count its steps."""
    quants = [each.quant[:3] if each.quant and not each.dequantize else None for each in operands]
    integers = common_type(*(each.dtype for each in operands)) in INTEGER_RANGES
    return integers and len(operands) == 2 and quants[0] is not None and quants[0] == quants[1]


def common_full_scale(operands: Sequence[Operand]) -> int | None:
    """Return full scale in the units in which the operands meet. A float A states none."""
    a = operands[0]
    if a.dtype not in INTEGER_RANGES:
        return None
    if a.scaling:
        return 1 if a.scaling.kind == "pnm" else None
    if any(each.rescale for each in operands):
        return full_scale(a.rescale or a.dtype)
    declared = [each.maximum for each in operands if each.maximum]
    common = common_type(*(each.dtype for each in operands if each.dtype in INTEGER_RANGES))
    return max(declared) if declared else full_scale(common if common in INTEGER_RANGES else a.dtype)


class StoreParams(NamedTuple):
    """How a value becomes a sample of the result."""

    dtype: str
    rounding: Rounding = "even"
    wrap: bool = False
    quant: Quantization | None = None
    nodata: float | None = None  # what a missing sample becomes, and no valid one may be
    masked: bool = False  # a mask beside the samples says which pixels are missing
    by_alpha: Literal["multiply", "divide"] | None = None  # what the output's kind of alpha does to the colours
    masked_where: Literal["all", "any"] = "all"  # which of a pixel's samples must be missing for the mask to mark it
    stretch_from: int | None = None  # a deep photo's full scale, which is brought to that of the type

    @property
    def before_alpha(self) -> "StoreParams":
        """Where the formula's own result goes: into floats, if it has yet to meet its alpha."""
        return StoreParams("float64") if self.by_alpha else self


class ArithmeticParams(NamedTuple):
    verb: ArithmeticVerb
    number: tuple[Real, ...] | None  # B: one number, or one for each channel
    scale: Fraction
    offset: Fraction
    work: str | None  # the float type to compute in; None for exact integers
    activation: Activation | None = None
    activation_work: str | None = None
    weight: bool = False  # the scale is one over B's full scale
    mask: bool = False
    off_is_missing: bool = False
    may_cover: bool = False  # B is a weight on premultiplied colours, so its alpha is "scaled" if B is grey
    colours_stay: bool = False  # --to-alpha on straight colours
    alpha: Literal["least", "sum", "scaled", "difference"] = "least"  # what becomes of alpha that is kept
    needs_opaque_b: bool = False  # B is refused if it has transparent pixels


class MaskParams(NamedTuple):
    op: Relation
    number: tuple[Real, ...] | None
    tolerance: Tolerance
    true_value: int
    reduce: Literal["any", "all"] | None


class VerdictParams(NamedTuple):
    number: tuple[Real, ...] | None
    tolerance: Tolerance
    rtol: Fraction
    allow: Allowance | None
    rectangles: tuple[Rectangle, ...]
    peak: float | None  # None for A's largest finite magnitude
    counts_samples: bool  # and not pixels
    antialiasing: bool
    metrics: tuple[Metric, ...]
    requirements: tuple[Requirement, ...]
    limits_differing: bool  # the count of differing pixels decides too, and not only the requirements
    assumes_peak: bool  # the peak is 1 only if A's samples are small enough


class MinMaxParams(NamedTuple):
    source: tuple[Fraction, Fraction] | None
    percentile: tuple[Fraction, Fraction] | None
    target: tuple[Fraction, Fraction]
    per_channel: bool


class ZScoreParams(NamedTuple):
    mean: tuple[Fraction, ...] | None  # in A's units
    std: tuple[Fraction, ...] | None
    per_channel: bool


class NormParams(NamedTuple):
    kind: Literal["l1", "l2", "max"]
    per_channel: bool


class LrnParams(NamedTuple):
    within: bool
    size: int
    alpha: Fraction
    beta: Fraction
    k: Fraction
    average: bool
    work: str


class LcnParams(NamedTuple):
    size: int
    sigma: Fraction
    per_channel: bool
    floors: bytes = b""  # each page's smallest sample as float64, once the core has looked
    units: tuple[float, ...] = ()  # the power of two that it divides the samples by: one, or one for each channel


class FlatfieldParams(NamedTuple):
    """Its inputs are A, the flat, and perhaps the dark and the flat's dark."""

    flat_dark: tuple[Real, ...] | None  # if that is a number
    depths: tuple[str, ...]  # each input's type before it was averaged
    full_scales: tuple[int, ...]  # each input's, as its file declares it
    deep_photos: tuple[bool, ...]  # whether each input is one, and so needs --mixed against another full scale
    mixed: str | None


class CombineParams(NamedTuple):
    """`combine`. Its input is the frames' reduction."""

    method: CombineMethod
    depth: str  # the type that holds all the frames


class CopyParams(NamedTuple):
    """The samples as they are, for `read` and `write`."""


CalcFunction = Literal["abs", "min", "max", "clip", "where", "round", "floor", "sqrt", "exp", "log", "asinh", "isnan"]
CalcOperator = Literal["+", "-", "*", "/", "//", "%", "**", "negative", "positive", "and", "or", "not"]
CalcOp = Literal["number", "operand", Relation, CalcFunction, CalcOperator]
CONDITIONS: frozenset[CalcOp] = frozenset({"eq", "ne", "gt", "ge", "lt", "le", "and", "or", "not", "isnan"})
FRACTIONAL: frozenset[CalcOp] = frozenset({"/", "**", "sqrt", "exp", "log", "asinh"})  # even of whole numbers


class Term(NamedTuple):
    """A part of the formula of `calc`."""

    op: CalcOp
    args: tuple[int, ...] = ()  # earlier terms
    number: tuple[Real, ...] = ()  # one, or one for each channel
    operand: int = 0  # the place of its name
    channel: Any = None  # the one that is picked, as it was typed; in a recipe, its index


class ParsedFormula(NamedTuple):
    names: tuple[str, ...]
    terms: tuple[Term, ...]  # the last is the result

    def with_numbers(self, numbers: Sequence[tuple[Any, ...] | None]) -> "ParsedFormula":
        """The formula of only the operands that are no numbers, given the numbers of the others."""
        left = [place for place, number in enumerate(numbers) if number is None]

        def placed(term: Term) -> Term:
            if (number := numbers[term.operand]) is None:
                return term._replace(operand=left.index(term.operand))
            if term.channel is not None:
                raise UsageError(f"{self.names[term.operand]} is a number, so it has no channel to pick")
            return Term("number", number=number)

        terms = tuple(placed(term) if term.op == "operand" else term for term in self.terms)
        return ParsedFormula(tuple(self.names[place] for place in left), terms)


class CalcParams(NamedTuple):
    """`calc`. Its inputs are the operands that are no numbers."""

    terms: tuple[Term, ...]  # the last is the result
    with_alpha: bool  # alpha goes through the formula, as one more channel
    alphas: tuple[int, ...]  # the inputs whose smallest alpha is the result's
    exact_to: int | None  # how large a whole number may grow on the way, if the formula is exact

    @property
    def is_condition(self) -> bool:
        return self.terms[-1].op in CONDITIONS


OperationParams = (
    ArithmeticParams
    | CalcParams
    | CombineParams
    | MaskParams
    | MinMaxParams
    | ZScoreParams
    | NormParams
    | LrnParams
    | LcnParams
    | FlatfieldParams
    | CopyParams
    | VerdictParams
)


class Recipe(NamedTuple, Generic[P]):
    params: P
    operands: tuple[Operand, ...]  # one for each input
    shape: Shape  # the result on the working axes
    colours: int  # the colour channels that the operands are spread to
    alpha: str | None  # "keep" or "data" if an operand has an alpha that is used
    store: StoreParams
    spec: ImageSpec  # the result as a picture if it can be one, else as a tensor
    array_shape: Shape  # the result as an array
    array_axes: Axes
    needs_peak_of_one: bool = False  # a percentage was taken of 1, which is full scale only for small float samples

    @property
    def channels(self) -> int:
        """How many channels go through the formula."""
        return self.colours + (self.alpha == "data")

    def with_role(self, role: Role) -> list[int]:
        """The numbers of the inputs that have this role."""
        return [index for index, operand in enumerate(self.operands) if operand.role == role]

    def with_operand(self, index: int, **changes: Any) -> "Recipe[P]":
        operands = list(self.operands)
        operands[index] = operands[index]._replace(**changes)
        return self._replace(operands=tuple(operands))


class Statistics(NamedTuple):
    """What was measured before computing."""

    values_by_name: dict[str, tuple[Real, ...]]  # each has one value, or one for each channel; NaN without samples
    ranked: tuple[dict[int, float], ...] = ()  # the samples that percentiles lie between, by rank
    verified_ranges: tuple[tuple[float, float], ...] | None = None  # once confirmed: lcn's least and greatest samples
    dead_samples: int = 0  # where a flat is not above its dark

    def as_plain_numbers(self) -> dict[str, Any]:
        """Return each statistic as an int or a float, or as a list with one of those for each channel."""

        def plain(value: Real) -> float:
            is_whole = isfinite(value) and value == int(value) and abs(float(value)) < 2**53
            return int(value) if is_whole else float(value)

        by_name = self.values_by_name.items()
        return {name: plain(values[0]) if len(values) == 1 else list(map(plain, values)) for name, values in by_name}


# MERGED:
# How frames are reduced to one picture: plain data that the core and the verifier both follow.


class FramesFile(NamedTuple):
    """A file or an array, with one frame or several."""

    open: Callable[[], AbstractContextManager[Any]]  # gives its Source
    header: Header
    along: tuple[str, ...]  # the axes along which its frames lie. A tensor's first axis is "page".
    frames: int
    operand: Operand  # what its channels are, and what they mean


class Reduction(NamedTuple):
    """A sample that is NaN or missing is left out. Where none is left, the result is NaN."""

    files: Sequence[FramesFile]
    shape: Shape  # of each frame, and of the result
    layout: str
    depth: str  # the type that holds all the frames. Alpha is at its full scale.
    method: CombineMethod
    clip: float | None  # values farther than so many median absolute deviations from the median are dropped
    alpha_axis: int | None  # if the last index along it is an alpha, which gets the smallest of the frames'
    first: ImageSpec  # the first file's, of which the result's metadata speaks
    kept: Mapping[str, tuple[int, ...]]  # as in a Target

    @property
    def frames(self) -> int:
        return sum(file.frames for file in self.files)

    @property
    def ranks(self) -> bool:
        """Whether it needs all the values of a sample at once."""
        return self.method == "median" or self.clip is not None
