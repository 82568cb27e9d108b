"""What to compute, as the user meant it: plain data that the core and the verifier both follow.

All work happens on *working axes*: any outer axes (at least one), then rows, columns and channels.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from imgops.spec.dtypes import RANGES, common_type, full_scale
from imgops.spec.given import Role
from imgops.spec.header import Form, Shape, Units
from imgops.spec.values import Activation, Allowance, Quant, Real, Rectangle, Requirement, Tolerance

if TYPE_CHECKING:
    from imgops.operations.verbs import Verb
    from imgops.spec.options import Reducing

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
    quant: Quant | None = None
    units: Units | None = None  # its real values are meant
    fine: bool = False  # those need float64 to be told apart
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
    def seen_as(self) -> str:
        """The type in which a formula meets it, unless it is quantized."""
        dtype = self.rescale or self.dtype
        if self.units or self.premultiply:
            return "float64" if dtype == "float64" or self.fine else "float32"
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
    integers = common_type(*(each.dtype for each in operands)) in RANGES
    return integers and len(operands) == 2 and quants[0] is not None and quants[0] == quants[1]


def common_full_scale(operands: Sequence[Operand]) -> int | None:
    """Return full scale in the units in which the operands meet. A float A states none."""
    a = operands[0]
    if a.dtype not in RANGES:
        return None
    if a.units:
        return 1 if a.units.kind == "pnm" else None
    if any(each.rescale for each in operands):
        return full_scale(a.rescale or a.dtype)
    declared = [each.maximum for each in operands if each.maximum]
    common = common_type(*(each.dtype for each in operands if each.dtype in RANGES))
    return max(declared) if declared else full_scale(common if common in RANGES else a.dtype)


class Store(NamedTuple):
    """How a value becomes a sample of the result."""

    dtype: str
    rounding: Rounding = "even"
    wrap: bool = False
    quant: Quant | None = None
    nodata: float | None = None  # what a missing sample becomes, and no valid one may be
    masked: bool = False  # a mask beside the samples says which pixels are missing
    by_alpha: Literal["multiply", "divide"] | None = None  # what the output's kind of alpha does to the colours
    masked_where: Literal["all", "any"] = "all"  # which of a pixel's samples must be missing for the mask to mark it
    stretch_from: int | None = None  # a deep photo's full scale, which is brought to that of the type

    @property
    def first(self) -> "Store":
        """Where the formula's own result goes: into floats, if it has yet to meet its alpha."""
        return Store("float64") if self.by_alpha else self


class Arithmetic(NamedTuple):
    verb: "Verb"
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


class Comparison(NamedTuple):
    op: Relation
    number: tuple[Real, ...] | None
    tolerance: Tolerance
    true_value: int
    reduce: Literal["any", "all"] | None


class Judgement(NamedTuple):
    number: tuple[Real, ...] | None
    tolerance: Tolerance
    rtol: Fraction
    allow: Allowance | None
    rectangles: tuple[Rectangle, ...]
    peak: float | None  # None for A's largest finite magnitude
    counts_samples: bool  # and not pixels
    antialiasing: bool
    metrics: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    limits_differing: bool  # the count of differing pixels decides too, and not only the requirements
    assumes_peak: bool  # the peak is 1 only if A's samples are small enough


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
    kind: Literal["l1", "l2", "max"]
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
    floors: bytes = b""  # each page's smallest sample as float64, once the core has looked
    units: tuple[float, ...] = ()  # the power of two that it divides the samples by: one, or one for each channel


class Flatfield(NamedTuple):
    """Its inputs are A, the flat, and perhaps the dark and the flat's dark."""

    flat_dark: tuple[Real, ...] | None  # if that is a number
    depths: tuple[str, ...]  # each input's type before it was averaged
    full_scales: tuple[int, ...]  # each input's, as its file declares it
    deep_photos: tuple[bool, ...]  # whether each input is one, and so needs --mixed against another full scale
    mixed: str | None


class Combination(NamedTuple):
    """`combine`. Its input is the frames' reduction."""

    method: "Reducing"
    depth: str  # the type that holds all the frames


class Copy(NamedTuple):
    """The samples as they are, for `read` and `write`."""


Function = Literal["abs", "min", "max", "clip", "where", "round", "floor", "sqrt", "exp", "log", "asinh", "isnan"]
Operator = Literal["+", "-", "*", "/", "//", "%", "**", "negative", "positive", "and", "or", "not"]
Op = Literal["number", "operand", Relation, Function, Operator]
CONDITIONS: frozenset[Op] = frozenset({"eq", "ne", "gt", "ge", "lt", "le", "and", "or", "not", "isnan"})
FRACTIONAL: frozenset[Op] = frozenset({"/", "**", "sqrt", "exp", "log", "asinh"})  # even of whole numbers


class Term(NamedTuple):
    """A part of the formula of `calc`."""

    op: Op
    args: tuple[int, ...] = ()  # earlier terms
    number: tuple[Real, ...] = ()  # one, or one for each channel
    operand: int = 0  # the place of its name
    channel: Any = None  # the one that is picked, as it was typed; in a recipe, its index


class Calculation(NamedTuple):
    """`calc`. Its inputs are the operands that are no numbers."""

    terms: tuple[Term, ...]  # the last is the result
    with_alpha: bool  # alpha goes through the formula, as one more channel
    alphas: tuple[int, ...]  # the inputs whose smallest alpha is the result's
    exact_to: int | None  # how large a whole number may grow on the way, if the formula is exact

    @property
    def is_condition(self) -> bool:
        return self.terms[-1].op in CONDITIONS


Operation = Arithmetic | Calculation | Combination | Comparison | MinMax | ZScore | Norm | Lrn | Lcn | Flatfield | Copy


class Recipe(NamedTuple):
    operation: Any  # an Operation, or a Judgement
    operands: tuple[Operand, ...]  # one for each input
    shape: Shape  # the result on the working axes
    colours: int  # the colour channels that the operands are spread to
    alpha: str | None  # "keep" or "data" if an operand has an alpha that is used
    store: Store
    form: Form  # the result as a picture if it can be one, else as a tensor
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

    def with_operand(self, index: int, **changes: Any) -> "Recipe":
        operands = list(self.operands)
        operands[index] = operands[index]._replace(**changes)
        return self._replace(operands=tuple(operands))


class Statistics(NamedTuple):
    """What was measured before computing."""

    figures: dict[str, tuple[Real, ...]]  # each has one value, or one for each channel; NaN without samples
    ranked: tuple[dict[int, float], ...] = ()  # the samples that percentiles lie between, by rank
    verified_ranges: tuple[tuple[float, float], ...] | None = None  # once confirmed: lcn's least and greatest samples
    dead_samples: int = 0  # where a flat is not above its dark
