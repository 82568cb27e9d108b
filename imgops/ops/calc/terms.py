"""Turns the terms of a `calc` formula into a kernel's steps.

Integers stay exact, and everything else is float64. Integers cannot hold NaN, so each term also carries where it is
missing, and where an integer was divided by zero.
"""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product
from math import inf, isnan
from typing import NamedTuple

from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.params import CONDITIONS, FRACTIONAL, CalcOp, Term
from imgops.kernels.expression import Value, any_of, constant, record_step, where
from imgops.kernels.float32_rewrite import narrow_if_lossless
from imgops.ops.samples import OperandSamples

FLOAT64_EXACT_LIMIT = 2**53  # float64 holds every integer up to here


class TermValue(NamedTuple):
    """What a term evaluates to. In the optional fields, None means nowhere."""

    value: Value
    is_integer: bool  # the term is made only of integers or conditions, even if its size forced it into float64
    missing: Value | None = None  # where the term counts as NaN, whatever `value` holds
    divided_by_zero: Value | None = None  # where the term is not missing, and depends on an integer division by 0
    is_inexact: bool = False  # an intermediate integer was too large to keep exact; set only on the last term

    @property
    def missing_or_nan(self) -> Value | None:
        """Where the term is missing or NaN."""
        value = self.value
        is_never_nan = self.is_integer or (value.op == "constant" and not any(map(isnan, value.detail.values)))
        return any_of(self.missing, None if is_never_nan else narrow_if_lossless([value])[0].test("isnan"))

    @property
    def as_bool(self) -> Value:
        """The value as a condition, which holds wherever it is not 0."""
        return self.value if self.value.dtype == "bool" else self.value.compare("not_equal", 0)

    @property
    def as_number(self) -> Value:
        """The value as a number. A condition is 1 or 0."""
        return self.value.astype("uint8") if self.value.dtype == "bool" else self.value


def evaluate_terms(terms: Sequence[Term], operands: Sequence[OperandSamples], exact_limit: int) -> TermValue:
    """Return the value of the last term.

    An integer that could exceed `exact_limit` is computed in float64, and so is everything that depends on it.
    """
    results: list[TermValue] = []
    is_inexact = False
    for term in terms:
        if term.args:
            result = _apply_operator(term.op, [results[arg] for arg in term.args])
        else:
            result = _evaluate_leaf(term, operands)

        value = result.value
        if not value.is_float and max_magnitude(value) > exact_limit:
            value = _redo_in_float64(value)
            is_inexact = True
        if value.is_float and result.is_integer:
            value = value + 0  # integers have no -0
            result = result._replace(value=value, missing=any_of(result.missing, value.test("isnan")))
        if result.divided_by_zero and (missing := result.missing_or_nan):
            result = result._replace(divided_by_zero=result.divided_by_zero & ~missing)
        results.append(result)
    return results[-1]._replace(is_inexact=is_inexact)


def max_magnitude(integer: Value) -> int:
    """Return the largest absolute value that an integer can have."""
    return max(-integer.low, integer.high)


def _redo_in_float64(integer: Value) -> Value:
    """Return an integer's last step computed in float64. Its arguments were small enough, so it is rounded once."""
    if integer.op in ("add", "subtract", "multiply"):
        return record_step(integer.op, *(arg.astype("float64") for arg in integer.args))
    return integer.astype("float64")


def _evaluate_leaf(term: Term, operands: Sequence[OperandSamples]) -> TermValue:
    """Return the value of a number, an operand or one channel of an operand."""
    if term.op == "number":
        is_integer = all(isinstance(number, Fraction) and number.denominator == 1 for number in term.number)
        return TermValue(constant(term.number, None if is_integer else "float64"), is_integer)
    samples = operands[term.operand]
    is_integer = samples.operand.converted_dtype in INTEGER_RANGES
    if term.channel is not None:
        samples = samples.pick_channel(term.channel)
    return TermValue(samples.converted(None if is_integer else "float64"), is_integer, samples.missing)


def _apply_operator(op: CalcOp, args: Sequence[TermValue]) -> TermValue:
    """Return the value of an operator or function of earlier terms."""
    if op == "where":
        return _apply_where(*args)
    divided_by_zero = any_of(*(arg.divided_by_zero for arg in args))
    if op == "isnan":
        is_nan = args[0].missing_or_nan or constant(0, "bool")
        return TermValue(is_nan, is_integer=True, missing=None, divided_by_zero=divided_by_zero)

    # A condition, or NaN ** 0, turns NaN into a number, so the NaN is kept as `missing`. Other ops propagate it.
    may_lose_nan = op in CONDITIONS or op == "**"
    missing = any_of(*(arg.missing_or_nan if may_lose_nan else arg.missing for arg in args))
    if op in _LOGICAL_OPERATORS:
        holds = _LOGICAL_OPERATORS[op](*(arg.as_bool for arg in args))
        return TermValue(holds, is_integer=True, missing=missing, divided_by_zero=divided_by_zero)

    in_integers = op not in FRACTIONAL and all(arg.is_integer for arg in args)
    numbers = [arg.as_number if in_integers else arg.as_number.astype("float64") for arg in args]
    if op in CONDITIONS and not in_integers:
        numbers = narrow_if_lossless(numbers)
    if in_integers and op in ("//", "%"):
        value, divisor_is_zero = _integer_division(op, *numbers)
        return TermValue(
            value, is_integer=True, missing=missing, divided_by_zero=any_of(divided_by_zero, divisor_is_zero)
        )
    return TermValue(_NUMERIC_OPERATORS[op](*numbers), in_integers or op in CONDITIONS, missing, divided_by_zero)


def _apply_where(condition: TermValue, then: TermValue, otherwise: TermValue) -> TermValue:
    """Return where(condition, then, otherwise). A branch that is not chosen cannot make the result missing."""
    holds = condition.as_bool

    def of_chosen_branch(in_then: Value | None, in_otherwise: Value | None) -> Value | None:
        return any_of(
            None if in_then is None else holds & in_then, None if in_otherwise is None else ~holds & in_otherwise
        )

    x, y = then.as_number, otherwise.as_number
    can_multiply = y.always_equals(0) and not x.is_float  # a product is faster than a `where`
    return TermValue(
        x * holds if can_multiply else where(holds, x, y),
        then.is_integer and otherwise.is_integer,
        any_of(condition.missing_or_nan, of_chosen_branch(then.missing, otherwise.missing)),
        any_of(condition.divided_by_zero, of_chosen_branch(then.divided_by_zero, otherwise.divided_by_zero)),
    )


def _integer_division(op: CalcOp, x: Value, y: Value) -> tuple[Value, Value | None]:
    """Return (x // y or x % y, divisor_is_zero). The first is 0 where y is 0. The second is None if y never is."""
    if not y.is_float and not y.low <= 0 <= y.high:
        return _NUMERIC_OPERATORS[op](x, y), None
    is_zero = y.compare("equal", 0)
    if y.always_equals(0):
        return x * 0, is_zero
    safe_divisor = where(is_zero, 1 if y.high > 0 else -1, y)  # the sign keeps it within y's range
    return where(is_zero, 0, _NUMERIC_OPERATORS[op](x, safe_divisor)), is_zero


def _power(x: Value, y: Value) -> Value:
    """Return x ** y, by a product or a square root for the constant exponents 2 and 0.5."""
    exponents = y.detail.values if y.op == "constant" else None
    if exponents == (2,):
        return x * x
    if exponents == (0.5,):
        # numpy would take the root too, but that gives −0 for −0 and NaN for −∞, where Python's power gives 0 and ∞.
        return where(x.compare("equal", -inf), inf, (x + 0).apply("sqrt"))
    return record_step("pow", x, y)


def _clip(x: Value, low: Value, high: Value) -> Value:
    """Return min(max(x, low), high). That is a single step only for constant limits that are in order and not NaN."""
    if low.op == high.op == "constant" and all(a <= b for a, b in product(low.detail.values, high.detail.values)):
        return x.clip(low, high)
    return x.maximum(low).minimum(high)


_NUMERIC_OPERATORS: dict[CalcOp, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": lambda x, y: record_step("floor_divide", x, y) if x.is_float or y.is_float else x // y,
    "%": operator.mod,
    "**": _power,
    "negative": operator.neg,
    "positive": lambda x: x,
    "abs": abs,
    "min": Value.minimum,
    "max": Value.maximum,
    "clip": _clip,
    "round": lambda x: x.apply("round") if x.is_float else x,
    "floor": lambda x: x.apply("floor") if x.is_float else x,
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
_LOGICAL_OPERATORS: dict[CalcOp, Callable[..., Value]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}
