"""`compare --op`: a mask, sample by sample."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import ceil, floor

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type
from imgops.core.header import Header, ImageSpec
from imgops.core.option_values import Real, is_finite
from imgops.core.options import Options
from imgops.core.recipe import MaskParams, Recipe
from imgops.errors import OperandError
from imgops.kernels.expression import Relation, Value, constant, either
from imgops.kernels.storing import Stored
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.distance import check_tolerance, distance, number_like, real_values
from imgops.ops.output import finished, mask_store
from imgops.ops.samples import OperandSamples, samples_of

_RELATIONS: dict[str, Relation] = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}
_LARGEST_FLOAT32 = 3.4e38


def _is_grey(spec: ImageSpec) -> bool:
    return spec.shape[-1:] == (1 + spec.alpha,) or len(spec.shape) == 2


def _has_gdal_units(spec: ImageSpec) -> bool:
    return spec.scaling is not None and spec.scaling.kind == "gdal"


def palette_advice(headers: Sequence[Header], number: Sequence[Real] | None) -> str | None:
    """Where a palette's colours meet one value a pixel, its indices were probably meant."""
    meets_one_value = len(number) == 1 if number else any(_is_grey(header.spec) for header in headers)
    for header in headers:
        if header.spec.coloured_palette and meets_one_value:
            return (
                f"{header.name} has a palette with colours, which meet one value a pixel; "
                "use --palette-index for its indices, or --mixed raw for its colours"
            )
    return None


class MaskOperation(Operation[MaskParams]):
    keeps_colour_space = False

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        # A threshold is as likely meant in real values as in stored ones. Between two files, one scale cancels.
        against_a_file = len(specs) > 1
        return InputRequirements(
            channels=options.reduce is not None,
            stored_values=against_a_file,
            keeps_values_distinct=True,
            same_unit_names=True,
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[MaskParams]:
        options = aligned.options
        advice = palette_advice([each.header for each in aligned.inputs[: len(aligned.main_operands)]], aligned.number)
        if advice and options.mixed != "raw":
            raise OperandError(advice)
        if aligned.number and options.mixed == "scale" and not _has_gdal_units(aligned.spec(0)):
            raise OperandError(
                f"--mixed scale does not apply when B is a number and {aligned.name(0)} states no scale; "
                "leave it out, and give a percentage such as 50% for a share of full scale"
            )
        check_tolerance(aligned)
        assert options.op
        params = MaskParams(options.op, aligned.number, options.tolerance, options.true_value, options.reduce)
        store = mask_store(aligned.main_operands, aligned.format)
        if params.reduce:
            return OperationPlan(params, store, alpha=False, colours=1)
        return OperationPlan(params, store, alpha=aligned.alpha == "data")

    def build_kernel(
        self, recipe: Recipe[MaskParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        params = recipe.params
        sides = [samples_of(recipe, index) for index in recipe.with_role("operand")]
        is_near = params.tolerance.amount or params.tolerance.unit == "ulp"
        truth = _near(sides, params) if is_near else _ordered(sides, params)
        if (missing := either(*(side.missing for side in sides))) is not None:
            truth = truth & ~missing
        if params.reduce:
            truth = truth.fold(params.reduce)
            missing = missing and missing.fold("any") & ~truth
        samples = (truth * params.true_value).astype("uint8")
        return Kernel(finished(recipe, Stored(samples), None, missing if recipe.store.masked else None, count))


def _near(sides: Sequence[OperandSamples], params: MaskParams) -> Value:
    apart = distance(sides, params.number, params.tolerance, Fraction(0)).differs
    if sides[0].operand.working_dtype in FLOAT_TYPES:
        apart = apart | real_values(sides, params.number)[0].test("isnan")  # in a mask, not even NaN equals NaN
    return apart if params.op == "ne" else ~apart


def _threshold(op: str, number: Real, dtype: str) -> int:
    """The whole number that integers are compared with in the number's place. At most just outside their type."""
    low, high = INTEGER_RANGES[dtype]
    if op in ("eq", "ne"):
        return int(number) if number % 1 == 0 and low <= number <= high else high + 1
    return min(max(floor(number) if op in ("gt", "le") else ceil(number), low - 1), high + 1)


def _ordered(sides: Sequence[OperandSamples], params: MaskParams) -> Value:
    relation, a, number = _RELATIONS[params.op], sides[0].operand, params.number or ()
    types = ["float32" if side.operand.quant else side.operand.working_dtype for side in sides]
    if all(dtype in INTEGER_RANGES for dtype in types) and all(map(is_finite, number)):
        b = tuple(_threshold(params.op, each, types[0]) for each in number) or sides[1].converted()
        return sides[0].converted().compare(relation, b)
    values = tuple(number_like(each, a) if is_finite(each) or types[0] in FLOAT_TYPES else each for each in number)
    work = common_type(*types, "float32")
    if values and (types[0] in INTEGER_RANGES or any(abs(float(value)) > _LARGEST_FLOAT32 for value in values)):
        work = "float64"
    return sides[0].real(work).compare(relation, constant(values, work) if values else sides[1].real(work))
