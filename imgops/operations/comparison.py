"""`compare --op`: a mask, sample by sample."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor

from imgops.errors import OperandError
from imgops.operations.distance import check_tolerance, distance, number_like, real_values
from imgops.operations.home import Call, Decision, Home, Needs, Program
from imgops.operations.result import finished, mask_store
from imgops.operations.samples import Samples, samples_of
from imgops.spec.dtypes import FLOATS, RANGES, common_type
from imgops.spec.header import Form, Header
from imgops.spec.options import Options
from imgops.spec.recipe import Comparison, Recipe
from imgops.spec.values import Real, is_finite
from imgops.steps.expression import Relation, Value, constant, either
from imgops.steps.storing import Stored

_RELATIONS: dict[str, Relation] = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}
_LARGEST_FLOAT32 = 3.4e38


def _is_grey(form: Form) -> bool:
    return form.shape[-1:] == (1 + form.alpha,) or len(form.shape) == 2


def _has_gdal_units(form: Form) -> bool:
    return form.units is not None and form.units.kind == "gdal"


def palette_advice(headers: Sequence[Header], number: Sequence[Real] | None) -> str | None:
    """Where a palette's colours meet one value a pixel, its indices were probably meant."""
    meets_one_value = len(number) == 1 if number else any(_is_grey(header.form) for header in headers)
    for header in headers:
        if header.form.coloured_palette and meets_one_value:
            return (
                f"{header.name} has a palette with colours, which meet one value a pixel; "
                "use --palette-index for its indices, or --mixed raw for its colours"
            )
    return None


class ComparisonHome(Home):
    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        # A threshold is as likely meant in real values as in stored ones. Between two files, one scale cancels.
        against_a_file = len(forms) > 1
        return Needs(channels="reduce" in options, stored_values=against_a_file, tells_apart=True, same_unit_names=True)

    def decide(self, call: Call) -> Decision:
        options = call.options
        advice = palette_advice([each.header for each in call.given[: len(call.sides)]], call.number)
        if advice and options["mixed"] != "raw":
            raise OperandError(advice)
        if call.number and options["mixed"] == "scale" and not _has_gdal_units(call.form(0)):
            raise OperandError(
                f"--mixed scale does not apply when B is a number and {call.name(0)} states no scale; "
                "leave it out, and give a percentage such as 50% for a share of full scale"
            )
        check_tolerance(call)
        operation = Comparison(
            options["op"], call.number, options["tolerance"], options["true_value"], options["reduce"]
        )
        store = mask_store(call.sides, call.format)
        if operation.reduce:
            return Decision(operation, store, alpha=False, colours=1)
        return Decision(operation, store, alpha=call.alpha == "data")

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        operation: Comparison = recipe.operation
        sides = [samples_of(recipe, index) for index in recipe.with_role("operand")]
        is_near = operation.tolerance.amount or operation.tolerance.unit == "ulp"
        truth = _near(sides, operation) if is_near else _ordered(sides, operation)
        if (missing := either(*(side.missing for side in sides))) is not None:
            truth = truth & ~missing
        if operation.reduce:
            truth = truth.fold(operation.reduce)
            missing = missing and missing.fold("any") & ~truth
        samples = (truth * operation.true_value).astype("uint8")
        return Program(finished(recipe, Stored(samples), None, missing if recipe.store.masked else None, count))


def _near(sides: Sequence[Samples], operation: Comparison) -> Value:
    apart = distance(sides, operation.number, operation.tolerance, Fraction(0)).differs
    if sides[0].operand.seen_as in FLOATS:
        apart = apart | real_values(sides, operation.number)[0].test("isnan")  # in a mask, not even NaN equals NaN
    return apart if operation.op == "ne" else ~apart


def _threshold(op: str, number: Real, dtype: str) -> int:
    """The whole number that integers are compared with in the number's place. At most just outside their type."""
    low, high = RANGES[dtype]
    if op in ("eq", "ne"):
        return int(number) if number % 1 == 0 and low <= number <= high else high + 1
    return min(max(floor(number) if op in ("gt", "le") else ceil(number), low - 1), high + 1)


def _ordered(sides: Sequence[Samples], operation: Comparison) -> Value:
    relation, a, number = _RELATIONS[operation.op], sides[0].operand, operation.number or ()
    types = ["float32" if side.operand.quant else side.operand.seen_as for side in sides]
    if all(dtype in RANGES for dtype in types) and all(map(is_finite, number)):
        b = tuple(_threshold(operation.op, each, types[0]) for each in number) or sides[1].converted()
        return sides[0].converted().compare(relation, b)
    values = tuple(number_like(each, a) if is_finite(each) or types[0] in FLOATS else each for each in number)
    work = common_type(*types, "float32")
    if values and (types[0] in RANGES or any(abs(float(value)) > _LARGEST_FLOAT32 for value in values)):
        work = "float64"
    return sides[0].real(work).compare(relation, constant(values, work) if values else sides[1].real(work))
