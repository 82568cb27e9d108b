"""The parameters of each operation, as planning settled them.

They are plain data that says what the user meant, and no more. The code in `ops` computes from them, and the code in
`verify` does so again independently.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from imgops.core.option_types import Activation, Allowance, Real, Rectangle, Requirement, Tolerance
from imgops.core.results import Metric
from imgops.errors import UsageError

ArithmeticVerb = Literal["absdiff", "subtract", "multiply", "add", "divide"]
CombineMethod = Literal["mean", "median", "min", "max", "sum", "std"]
Relation = Literal["eq", "ne", "gt", "ge", "lt", "le"]


class ArithmeticParams(NamedTuple):
    """The parameters of a verb of A and B: (A verb B) × scale + offset, and then perhaps an activation."""

    verb: ArithmeticVerb
    number: tuple[Real, ...] | None  # the operand that is a number, or one for each channel; None if both are images
    scale: Fraction
    offset: Fraction
    float_dtype: str | None  # the float type to compute in; None for exact integer arithmetic
    activation: Activation | None = None
    activation_float_dtype: str | None = None  # likewise, for the activation
    b_is_weight: bool = False  # B is a weight from 0 to 1, so `scale` is one over its full scale
    b_is_mask: bool = False  # --mask: B is read as on or off
    off_is_missing: bool = False  # where that mask is off, the result is marked as missing instead of being 0
    # B is a weight on premultiplied colours, so B scales alpha too if a pass finds that B is grey
    may_scale_alpha: bool = False
    changes_only_alpha: bool = False  # --to-alpha on straight colours, which stay as they are
    # The result's alpha: the least of the operands' alphas, their sum, or A's alpha "scaled" by B. With "difference"
    # the result has no alpha, and a difference between the alphas shows in its colours.
    alpha_rule: Literal["least", "sum", "scaled", "difference"] = "least"
    needs_opaque_b: bool = False  # B is refused if it has transparent pixels
    number_is_a: bool = False  # the formula is NUMBER verb IMAGE; in all other fields, "A" still means the image
    # What `convert` refuses: values that the result's type would clip; floats whose white is not 1, which it would
    # otherwise scale as if it were; and floats whose white is 1, which it would otherwise round to black.
    refuses_clipping: bool = False
    needs_peak_of_one: bool = False
    refuses_peak_of_one: bool = False


class MaskParams(NamedTuple):
    """The parameters of `compare --op`, whose result is a mask: `true_value` where A op B holds, and 0 elsewhere."""

    op: Relation
    number: tuple[Real, ...] | None  # B's value, or one for each channel; None if B is an image
    tolerance: Tolerance
    true_value: int
    reduce: Literal["any", "all"] | None  # how the channels are folded into one, if they are
    min_area: int = 1  # connected regions of fewer true pixels become false


class VerdictParams(NamedTuple):
    """The parameters of a verdict."""

    number: tuple[Real, ...] | None  # B's value, or one for each channel; None if B is an image
    tolerance: Tolerance
    rtol: Fraction  # the tolerance grows by this share of |A|
    allow: Allowance | None
    rectangles: tuple[Rectangle, ...]  # the areas to ignore
    peak: float | None  # of PSNR and SSIM; None stands for A's largest finite magnitude
    counts_samples: bool  # differences are counted in samples, and not in pixels
    antialiasing: bool
    metrics: tuple[Metric, ...]  # the metrics named by --metrics or --require
    requirements: tuple[Requirement, ...]
    checks_differing_count: bool  # too many differing pixels fail the pair, even if it satisfies the requirements
    assumes_peak_of_one: bool  # A is a float image, whose peak is 1 only if its samples turn out small enough
    lists_regions: bool = False
    min_area: int = 1  # connected regions of fewer differing pixels do not count

    @property
    def needs_colour_differences(self) -> bool:
        """Whether the tolerance or a metric is a CIEDE2000 difference."""
        return self.tolerance.unit == "de" or "deltae" in self.metrics


class MinMaxParams(NamedTuple):
    """The parameters of `normalize --method minmax`, which maps one range onto another."""

    # The range to map from is `source`, or else lies between two percentiles, or else is the samples' full range.
    source: tuple[Fraction, Fraction] | None
    percentile: tuple[Fraction, Fraction] | None
    target: tuple[Fraction, Fraction]  # the range to map onto
    per_channel: bool


class ZScoreParams(NamedTuple):
    """The parameters of `normalize --method zscore`. A mean or deviation that is None is measured."""

    mean: tuple[Fraction, ...] | None  # in A's units
    std: tuple[Fraction, ...] | None
    per_channel: bool


class NormParams(NamedTuple):
    """The parameters of the methods of `normalize` that divide by a norm."""

    kind: Literal["l1", "l2", "max"]
    per_channel: bool


class LrnParams(NamedTuple):
    """The parameters of local response normalization: x / (k + alpha × Σx²)^beta."""

    is_within_channel: bool  # the window is a square within each channel, and does not run across the channels
    size: int
    alpha: Fraction
    beta: Fraction
    k: Fraction
    average: bool  # alpha is divided by the number of samples in the window
    float_dtype: str  # the float type to compute in


class LcnParams(NamedTuple):
    """The parameters of local contrast normalization. A pass over the samples fills in the last two."""

    size: int  # the side of the Gaussian window, in pixels
    sigma: Fraction
    per_channel: bool
    page_minima: bytes = b""  # each page's smallest sample as float64; bytes, so that the recipe stays hashable
    # the power of two that samples are divided by so that their squares fit float64: one, or one for each channel
    units: tuple[float, ...] = ()


class FlatfieldParams(NamedTuple):
    """The parameters of flat-field correction. Its inputs are A, the flat, and perhaps two darks."""

    flat_dark: tuple[Real, ...] | None  # the flat's dark, if that is a number
    input_dtypes: tuple[str, ...]  # each input's type, before any averaging
    full_scales: tuple[int, ...]  # each input's, as its file declares it
    deep_photos: tuple[bool, ...]  # each input's `Header.is_deep_photo`
    mixed: str | None  # the value of --mixed
    dark: tuple[Real, ...] | None = None  # A's dark, if that is a number


class CombineParams(NamedTuple):
    """The parameters of `combine`. Its one input is the frames' reduction, which is not yet rounded."""

    method: CombineMethod
    frame_dtype: str  # the type that holds all the frames


class CopyParams(NamedTuple):
    """Stands for copying the samples unchanged, as `read` and `write` do. That has no parameters."""


CalcFunction = Literal["abs", "min", "max", "clip", "where", "round", "floor", "sqrt", "exp", "log", "asinh", "isnan"]
CalcOperator = Literal["+", "-", "*", "/", "//", "%", "**", "negative", "positive", "and", "or", "not"]
CalcOp = Literal["number", "operand", Relation, CalcFunction, CalcOperator]


# The operations of `calc` that give true or false.
CONDITIONS: frozenset[CalcOp] = frozenset({"eq", "ne", "gt", "ge", "lt", "le", "and", "or", "not", "isnan"})


# The operations that give fractions even for integers.
FRACTIONAL: frozenset[CalcOp] = frozenset({"/", "**", "sqrt", "exp", "log", "asinh"})


class Term(NamedTuple):
    """One node of a formula of `calc`: a number, an operand, or an operation on earlier terms."""

    op: CalcOp
    args: tuple[int, ...] = ()  # the indices of the earlier terms that it is computed from
    number: tuple[Real, ...] = ()  # for a number: one value, or one for each channel
    operand: int = 0  # for an operand: its index in `ParsedFormula.names`
    channel: Any = None  # for x[3] or x["nir"]: the channel as it was typed, and in a recipe its index


class ParsedFormula(NamedTuple):
    """A formula of `calc`, with the names of its operands."""

    names: tuple[str, ...]
    terms: tuple[Term, ...]  # the last is the result

    def with_numbers(self, numbers: Sequence[tuple[Any, ...] | None]) -> "ParsedFormula":
        """Return the formula with the operands that are numbers written into it.

        `numbers` has an entry for each name: that operand's values, or None if it is an image.
        """
        image_indices = [index for index, number in enumerate(numbers) if number is None]

        def substituted(term: Term) -> Term:
            if (number := numbers[term.operand]) is None:
                return term._replace(operand=image_indices.index(term.operand))
            if term.channel is not None:
                raise UsageError(f"{self.names[term.operand]} is a number, so it has no channel to pick")
            return Term("number", number=number)

        terms = tuple(substituted(term) if term.op == "operand" else term for term in self.terms)
        return ParsedFormula(tuple(self.names[index] for index in image_indices), terms)


class CalcParams(NamedTuple):
    """The parameters of `calc`. Its inputs are the operands that are not numbers."""

    terms: tuple[Term, ...]  # the last is the result
    with_alpha: bool  # alpha goes through the formula, as one more channel
    alpha_operands: tuple[int, ...]  # the indices of the inputs whose smallest alpha becomes the result's
    exact_limit: (
        int | None
    )  # the largest integer that a step may reach, if the formula is exact; None if it uses floats

    @property
    def is_condition(self) -> bool:
        """Whether the formula gives true or false, and so a mask."""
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
