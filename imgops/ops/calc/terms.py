"""The terms of `calc`, as steps. Whole numbers stay exact integers, and the rest is float64."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product
from math import inf, isnan
from typing import NamedTuple

from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.recipe import CONDITIONS, FRACTIONAL, CalcOp, Term
from imgops.kernels.expression import Value, constant, either, step, where
from imgops.kernels.float32_rewrite import narrowed_alike
from imgops.ops.samples import OperandSamples

FLOAT64_HOLDS = 2**53  # every whole number up to here


class Evaluated(NamedTuple):
    value: Value
    whole: bool
    missing: Value | None = None  # where it counts as NaN, whatever the value holds
    by_zero: Value | None = None  # where a whole number was divided by 0 on the way to it, and it is not missing
    inexact: bool = False  # a whole number on the way to it was too large to keep exact

    @property
    def absent(self) -> Value | None:
        """Where it is missing or NaN."""
        x = self.value
        is_a_number = self.whole or (x.op == "constant" and not any(map(isnan, x.detail.values)))
        return either(self.missing, None if is_a_number else narrowed_alike([x])[0].test("isnan"))

    @property
    def truth(self) -> Value:
        return self.value if self.value.dtype == "bool" else self.value.compare("not_equal", 0)

    @property
    def number(self) -> Value:
        return self.value.astype("uint8") if self.value.dtype == "bool" else self.value


def reach(x: Value) -> int:
    """How far from 0 an integer can be."""
    return max(-x.low, x.high)


def _rounded(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.is_float else x


def _power(x: Value, y: Value) -> Value:
    fixed = y.detail.values if y.op == "constant" else None
    if fixed == (2,):
        return x * x
    if fixed == (0.5,):  # numpy would take the root too, but unlike Python's power that has −0, and NaN for −∞
        return where(x.compare("equal", -inf), inf, (x + 0).apply("sqrt"))
    return step("pow", x, y)


def _clip(x: Value, low: Value, high: Value) -> Value:
    """A single step serves for fixed limits only if they are in order, and no NaN."""
    if low.op == high.op == "constant" and all(a <= b for a, b in product(low.detail.values, high.detail.values)):
        return x.clip(low, high)
    return x.maximum(low).minimum(high)


_ON_NUMBERS: dict[CalcOp, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": lambda x, y: step("floor_divide", x, y) if x.is_float or y.is_float else x // y,
    "%": operator.mod,
    "**": _power,
    "negative": operator.neg,
    "positive": lambda x: x,
    "abs": abs,
    "min": Value.minimum,
    "max": Value.maximum,
    "clip": _clip,
    "round": _rounded(lambda x: x.apply("round")),
    "floor": _rounded(lambda x: x.apply("floor")),
    "sqrt": lambda x: x.apply("sqrt"),
    "exp": lambda x: x.apply("exp"),
    "log": lambda x: x.apply("log"),
    "asinh": lambda x: x.apply("asinh"),
    "eq": lambda x, y: x.compare("equal", y),
    "ne": lambda x, y: x.compare("not_equal", y),
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
}
_ON_TRUTHS: dict[CalcOp, Callable[..., Value]] = {"and": operator.and_, "or": operator.or_, "not": operator.invert}


def _leaf(term: Term, sides: Sequence[OperandSamples]) -> Evaluated:
    if term.op == "number":
        whole = all(isinstance(each, Fraction) and each.denominator == 1 for each in term.number)
        return Evaluated(constant(term.number, None if whole else "float64"), whole)
    side = sides[term.operand] if term.channel is None else sides[term.operand].channel(term.channel)
    whole = sides[term.operand].operand.working_dtype in INTEGER_RANGES
    return Evaluated(side.converted(None if whole else "float64"), whole, side.missing)


def _where(condition: Evaluated, then: Evaluated, otherwise: Evaluated) -> Evaluated:
    holds = condition.truth

    def chosen(first: Value | None, second: Value | None) -> Value | None:
        return either(first and holds & first, second and ~holds & second)

    x, y = then.number, otherwise.number
    return Evaluated(
        x * holds if y.equals_always(0) and not x.is_float else where(holds, x, y),  # which needs no branch
        then.whole and otherwise.whole,
        either(condition.absent, chosen(then.missing, otherwise.missing)),
        either(condition.by_zero, chosen(then.by_zero, otherwise.by_zero)),
    )


def _whole_division(op: CalcOp, x: Value, y: Value) -> tuple[Value, Value | None]:
    """x // y or x % y, which is 0 where y is; and where that is."""
    if not y.is_float and not y.low <= 0 <= y.high:
        return _ON_NUMBERS[op](x, y), None
    zero = y.compare("equal", 0)
    if y.equals_always(0):
        return x * 0, zero
    divisor = where(zero, 1 if y.high > 0 else -1, y)  # which keeps it within y's range
    return where(zero, 0, _ON_NUMBERS[op](x, divisor)), zero


def _applied(op: CalcOp, args: Sequence[Evaluated]) -> Evaluated:
    if op == "where":
        return _where(*args)
    by_zero = either(*(arg.by_zero for arg in args))
    if op == "isnan":
        return Evaluated(args[0].absent or constant(0, "bool"), True, None, by_zero)
    # Other steps hand a NaN on by themselves.
    missing = either(*(arg.absent if op in CONDITIONS or op == "**" else arg.missing for arg in args))
    if op in _ON_TRUTHS:
        return Evaluated(_ON_TRUTHS[op](*(arg.truth for arg in args)), True, missing, by_zero)
    whole = op not in FRACTIONAL and all(arg.whole for arg in args)
    numbers = [arg.number if whole else arg.number.astype("float64") for arg in args]
    if op in CONDITIONS and not whole:
        numbers = narrowed_alike(numbers)
    if whole and op in ("//", "%"):
        value, zero = _whole_division(op, *numbers)
        return Evaluated(value, True, missing, either(by_zero, zero))
    return Evaluated(_ON_NUMBERS[op](*numbers), whole or op in CONDITIONS, missing, by_zero)


def _in_float64(x: Value) -> Value:
    """An integer step, made in float64 instead. Its operands were small enough, so it is rounded just once."""
    if x.op in ("add", "subtract", "multiply"):
        return step(x.op, *(arg.astype("float64") for arg in x.args))
    return x.astype("float64")


def evaluated(terms: Sequence[Term], sides: Sequence[OperandSamples], exact_to: int) -> Evaluated:
    """The last term. A whole number that could pass `exact_to` goes on in float64, and so does all that is made of it.

    `sides` has the samples of each operand.
    """
    done, inexact = list[Evaluated](), False
    for term in terms:
        result = _applied(term.op, [done[arg] for arg in term.args]) if term.args else _leaf(term, sides)
        x = result.value
        too_large = not x.is_float and reach(x) > exact_to
        if too_large:
            x = _in_float64(x)
        inexact = inexact or too_large
        if x.is_float and result.whole:
            x = x + 0  # whole numbers have no -0
            result = result._replace(value=x, missing=either(result.missing, x.test("isnan")))
        if result.by_zero and (absent := result.absent):
            result = result._replace(by_zero=result.by_zero & ~absent)
        done.append(result)
    return done[-1]._replace(inexact=inexact)
