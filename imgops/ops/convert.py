"""The operation of `convert`, which writes the same image in another format or sample type.

It is computed and verified as the arithmetic (A − 0) × factor, because that already handles alpha, missing samples and
rounding. The factor is 1, except under --mixed scale, which maps A's full scale onto that of the new type.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import inf

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, LARGEST_FLOATS, full_scale, may_differ_in_units
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import ImageSpec
from imgops.core.options import Options
from imgops.core.params import ArithmeticParams
from imgops.core.recipe import Operand, Recipe
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.ops.arithmetic.operation import ArithmeticOperation
from imgops.ops.arithmetic.rule import SUBTRACTION
from imgops.ops.base import AlignedInputs, InputRequirements, OperationPlan
from imgops.ops.statistics import RangeMeasurement, SquareSumMeasurement, unknown_peak_message

_ZERO = (Fraction(0),)  # subtracting it keeps the sign of −0, which adding it would lose


class ConvertOperation(ArithmeticOperation):
    """Copies A. A new type that would clip its values, or leave a black image, is refused by default."""

    def __init__(self) -> None:
        super().__init__(SUBTRACTION)

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Under --mixed scale, ask for the real values of a raster that has a scale or offset."""
        return InputRequirements(refuses_scaled_files=options.mixed == "scale", keeps_values_distinct=True)

    def plan(self, aligned: AlignedInputs) -> OperationPlan[ArithmeticParams]:
        """Choose the new type and the factor, and say what `inspect_samples` has to check."""
        options, a = aligned.options, aligned.main_operands[0]
        rescales = options.mixed == "scale" and not a.scaling  # real values have no full scale
        dtype = options.dtype or (_type_for_format(a.dtype, aligned.output_format) if rescales else None)
        factor = Fraction(full_scale(dtype or a.dtype), a.full_scale) if rescales else Fraction(1)

        plan = super().plan(
            aligned._replace(options=options._replace(scale=factor, dtype=dtype), numbers=(None, _ZERO))
        )
        if rescales and factor != 1:
            plan = plan._replace(unit="lost")
        is_deliberate = options.is_given("overflow")
        fills_integers = a.dtype in FLOAT_TYPES and plan.store.dtype in INTEGER_RANGES
        params = plan.params._replace(
            refuses_clipping=not (is_deliberate or rescales),
            needs_peak_of_one=fills_integers and rescales and not is_deliberate,
            refuses_peak_of_one=fills_integers and not (is_deliberate or options.mixed),
        )
        return plan._replace(params=params, warning=_brightness_warning(aligned, plan.store.dtype))

    def inspect_samples(
        self, recipe: Recipe[ArithmeticParams], names: Sequence[str]
    ) -> Passes[Recipe[ArithmeticParams]]:
        """Refuse values that the new type would clip, and floats that would come out all black or all white."""
        params, name, dtype = recipe.params, names[0], recipe.store.dtype
        if params.needs_peak_of_one and not (yield SquareSumMeasurement()).has_peak_of_one():
            raise OperandError(f"{unknown_peak_message(name)}; {_stretch_advice(dtype)}")
        if not params.refuses_clipping or not _may_not_fit(recipe.operands[0], dtype):
            return recipe

        ranges = yield RangeMeasurement(per_channel=True)
        low, high = _converted_range(recipe.operands[0], ranges.low, ranges.high)
        lowest, highest = _limits(dtype)
        fits = lowest - 0.5 < low and high < highest + 0.5
        looks_normalized = False
        if recipe.operands[0].dtype in FLOAT_TYPES and (params.refuses_peak_of_one or not fits):
            looks_normalized = (yield SquareSumMeasurement()).has_peak_of_one()

        if params.refuses_peak_of_one and looks_normalized and high > 0:
            raise OperandError(
                f"{name} holds floats whose white is 1, so as {dtype} it would be black; "
                f"add --mixed scale to make white {highest}, or --mixed raw to round the values as they are"
            )
        if not fits:
            a = recipe.operands[0]
            has_full_scale = a.dtype in INTEGER_RANGES and not a.scaling and (low >= 0 or lowest < 0)
            rescaling = "add --mixed scale to keep its brightness" if has_full_scale else _stretch_advice(dtype)
            raise OperandError(
                f"{name} has values from {low:g} to {high:g}, which {dtype} would clip; "
                f"{rescaling}, or add --overflow saturate to clip them"
            )
        return recipe

    def advice_for_type(self, recipe: Recipe[ArithmeticParams], options: Options, dtype: str) -> str | None:
        """Advise the options that keep the image's brightness, if it has a full scale."""
        a = recipe.operands[0]
        if a.scaling or a.dtype.startswith("int"):
            return _stretch_advice(dtype)
        return f"give --dtype {dtype} --mixed scale to keep its brightness"


def _type_for_format(dtype: str, file_format: str | None) -> str:
    """Return A's type if the format holds it, and otherwise the format's widest."""
    if file_format is None or dtype in FILE_TYPES[file_format].dtypes:
        return dtype
    kind = FILE_TYPES[file_format]
    return "float32" if kind.holds_floats else kind.dtypes[-1]


def _limits(dtype: str) -> tuple[float, float]:
    """Return the lowest and the highest finite value of a type."""
    return INTEGER_RANGES.get(dtype) or (-LARGEST_FLOATS[dtype], LARGEST_FLOATS[dtype])


def _may_not_fit(a: Operand, dtype: str) -> bool:
    """Return whether A's type has values that the new type lacks."""
    (low, high), (lowest, highest) = _limits(a.converted_dtype), _limits(dtype)
    return low < lowest or high > highest


def _converted_range(a: Operand, lows: Sequence[float], highs: Sequence[float]) -> tuple[float, float]:
    """Return the range of A's values after any scale and offset, given the stored range of each channel."""
    ends = []
    for channel, (low, high) in enumerate(zip(lows[: a.colour_count], highs, strict=False)):
        scale, offset = (a.scaling.scales[channel], a.scaling.offsets[channel]) if a.scaling else (1, 0)
        if low < inf:  # otherwise the channel has no valid sample
            ends += [low * scale + offset, high * scale + offset]
    return min(ends, default=0), max(ends, default=0)


def _stretch_advice(dtype: str) -> str:
    """Return the advice for samples that have no full scale to convert from."""
    return f"use imgops normalize with --dtype {dtype} to stretch its range"


def _brightness_warning(aligned: AlignedInputs, dtype: str) -> str | None:
    """Return a warning if integers keep their values in a type whose white differs, so the image looks different."""
    a, file_format = aligned.main_operands[0], aligned.output_format
    is_for_viewing = file_format is not None and not FILE_TYPES[file_format].holds_tensors
    is_widened = may_differ_in_units(a.dtype, dtype) and not _may_not_fit(a, dtype)
    if not (is_for_viewing and is_widened) or aligned.options.mixed or aligned.inputs[0].header.is_deep_photo:
        return None
    return (
        f"the values are unchanged, but white is {a.full_scale} in the input and {full_scale(dtype)} in {dtype}; "
        "add --mixed scale to keep the brightness, or --mixed raw if this is meant"
    )
