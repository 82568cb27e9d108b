"""The reference implementation of `calc`, term by term in float64, where a missing sample is NaN.

Libraries differ in the last digits of exp, log, asinh and powers, and later terms may magnify that. So each term is an
interval of accepted values, which is a single value until such a function is used. An operator is applied to all ends
of its arguments' intervals. Where that does not bound the result, as in dividing by an interval around 0, the sample is
undetermined and any value is accepted. Integers too large for float64 are held in arrays of Python's integers.

Every new operator or function of `calc` needs an entry in the tables at the end of this file.
"""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.params import CONDITIONS, FRACTIONAL, CalcOp, CalcParams, Term
from imgops.core.recipe import Recipe
from imgops.engine.blocks import Block
from imgops.verify import cv
from imgops.verify.samples import ReferenceSamples, minimum_alpha
from imgops.verify.storing import EXACT_BELOW, OperationReference, bounds_between, round_to_integer, store_values

_COMPARISONS: tuple[CalcOp, ...] = ("eq", "ne", "gt", "ge", "lt", "le")


class _TermInterval(NamedTuple):
    """The values that are accepted for one term."""

    low: Array
    high: Array  # the same object as `low` if only one value is accepted
    is_integer: bool  # the term is a condition, or is computed from integers without a fractional operator
    undetermined: Any = np.False_  # where any value is accepted, even NaN, because rounding errors have no bound
    divided_by_zero: Any = np.False_  # where the term depends on an integer division by 0

    @property
    def ends(self) -> list[Array]:
        """Both ends, or the single value."""
        return [self.low] if self.high is self.low else [self.low, self.high]

    @property
    def spans_zero(self) -> Any:
        """Where the interval includes 0, so that the sign is in doubt. That is nowhere for a single value."""
        return np.False_ if self.high is self.low else (self.low <= 0) & (self.high >= 0)

    @property
    def may_be_infinite(self) -> Any:
        """Where either end is infinite."""
        return np.isinf(self.low) | np.isinf(self.high)


def compute_reference(block: Block, recipe: Recipe, params: CalcParams) -> OperationReference:
    """Return what the formula should give for a block."""
    result = _evaluate_formula(block, recipe, params)
    shape = (*block.extent, result.low.shape[-1])
    ends = [np.broadcast_to(end.astype(np.float64), shape) for end in result.ends]
    is_missing = np.isnan(ends[0])
    if params.is_condition:
        ends = [np.where(is_missing, 0, cv.multiply(end, 255)) for end in ends]

    store = recipe.store.before_alpha
    colours = store_values(ends[0], store)
    if len(ends) > 1:
        colours = bounds_between(colours, store_values(ends[1], store))
    marks_missing = recipe.store.has_mask or recipe.store.nodata is not None
    with_alpha = [ReferenceSamples.from_block_unbroadcast(block, recipe, index) for index in params.alpha_operands]
    return OperationReference(
        colours.add_clipped(result.divided_by_zero, result.divided_by_zero),
        is_missing if marks_missing else None,
        minimum_alpha(with_alpha, store.dtype) if with_alpha else None,
        result.undetermined,
    )


def _evaluate_formula(block: Block, recipe: Recipe, params: CalcParams) -> _TermInterval:
    """Return the formula's last term on a block. Each other term's arrays are dropped after their last use."""
    terms = params.terms
    order = _evaluation_order(terms)
    last_use = {arg: index for index in order for arg in terms[index].args}
    is_exact = bool(params.exact_limit)
    intervals: dict[int, _TermInterval] = {}
    for index in order:
        term = terms[index]
        if term.args:
            intervals[index] = _apply_to_intervals(term.op, [intervals[arg] for arg in term.args], is_exact)
        else:
            intervals[index] = _evaluate_leaf(term, block, recipe, params)
        for arg in set(term.args):
            if last_use[arg] == index:
                del intervals[arg]
    return intervals[order[-1]]


def _evaluation_order(terms: Sequence[Term]) -> list[int]:
    """Return the terms' indices in an order in which few results are held at once.

    The parser lists all the operands of `a < b < c` or `min(a, b, c)` before anything that uses them. Here each term
    follows right after its arguments. The largest argument comes first, so that the others are not held meanwhile.
    """
    tree_sizes: list[int] = []
    for term in terms:
        tree_sizes.append(1 + sum(tree_sizes[arg] for arg in term.args))
    ordered: dict[int, None] = {}  # used as an ordered set
    pending = [len(terms) - 1]
    while pending:  # not by recursion, because a formula may be thousands of terms deep
        if unvisited := [arg for arg in terms[pending[-1]].args if arg not in ordered]:
            pending.append(max(unvisited, key=tree_sizes.__getitem__))
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _evaluate_leaf(term: Term, block: Block, recipe: Recipe, params: CalcParams) -> _TermInterval:
    """Return the single value of a number, an operand or one channel of an operand."""
    if term.op == "number":
        is_integer = all(isinstance(number, Fraction) and number.denominator == 1 for number in term.number)
        values = np.array(term.number, np.float64)
        if params.exact_limit and _exceeds_float64(values):
            values = np.array(list(map(int, term.number)), object)
        return _TermInterval(values, values, is_integer)

    if term.channel is None:
        samples = ReferenceSamples.from_block(block, recipe, term.operand, with_alpha=params.with_alpha)
        channels = slice(None)
    else:
        # An alpha can be picked even under --alpha-channel drop.
        operand = recipe.operands[term.operand]
        stores_alpha = operand.shape[-1] > operand.colour_count
        recipe = recipe.with_operand(term.operand, operand._replace(has_alpha=stores_alpha))
        samples = ReferenceSamples.from_block(block, recipe, term.operand, operand.colour_count, with_alpha=True)
        channels = slice(term.channel, term.channel + 1)
    values = samples.unrounded_values[..., channels]
    if samples.missing is not None:
        values = np.where(samples.missing[..., channels], np.nan, values)
    return _TermInterval(values, values, samples.operand.converted_dtype in INTEGER_RANGES)


def _apply_to_intervals(op: CalcOp, args: Sequence[_TermInterval], is_exact: bool) -> _TermInterval:
    """Return the interval of an operator or function of earlier terms. With `is_exact`, no integer may be rounded."""
    value_args = args[1:] if op == "where" else args
    is_integer = op in CONDITIONS or (op not in FRACTIONAL and all(arg.is_integer for arg in value_args))
    corners = product(*(arg.ends for arg in args))
    values = [value for corner in corners for value in _apply_to_values(op, corner, is_integer, is_exact)]

    undetermined = _inherit_flags(op, args, [arg.undetermined for arg in args])
    divided_by_zero = _inherit_flags(op, args, [arg.divided_by_zero for arg in args])
    if is_integer and op in ("//", "%"):
        divided_by_zero = divided_by_zero | (args[1].low == 0)
    # A division by zero does not count where the value is NaN. `np.isnan` would refuse an array of Python's integers.
    divided_by_zero = divided_by_zero & (values[0] == values[0]) if np.any(divided_by_zero) else np.False_
    if len(values) == 1:
        return _TermInterval(values[0], values[0], is_integer, undetermined, divided_by_zero)

    low, high = reduce(np.minimum, values), reduce(np.maximum, values)
    if op == "abs":
        low = np.where(args[0].spans_zero, 0, low)
    only_some_are_nan = np.isnan(low) & ~np.isnan(reduce(np.fmin, values))
    undetermined = undetermined | only_some_are_nan | _may_leave_interval(op, args)
    return _TermInterval(low, high, is_integer, undetermined, divided_by_zero)


def _inherit_flags(op: CalcOp, args: Sequence[_TermInterval], flags: Sequence[Any]) -> Any:
    """Return where any argument's flag is set. In where(), only the condition and the chosen branch count."""
    if op == "where":
        in_condition, in_then, in_otherwise = flags
        return in_condition | np.where(args[0].low != 0, in_then, in_otherwise)
    return reduce(np.logical_or, flags)


def _may_leave_interval(op: CalcOp, args: Sequence[_TermInterval]) -> Any:
    """Return where the results at the ends of the arguments' intervals may not enclose the results between them."""
    if op in ("and", "or", "not", "where"):
        conditions = args[:1] if op == "where" else args
        return reduce(np.logical_or, [arg.spans_zero & (arg.low < arg.high) for arg in conditions])
    if op in ("eq", "ne"):
        x, y = args
        overlap = (x.low <= y.high) & (y.low <= x.high)
        return overlap & ((x.low < x.high) | (y.low < y.high))
    if op == "**":
        base, exponent = args
        base_is_zero_or_infinite = (base.low == 0) | base.may_be_infinite
        may_be_nan = (base.low < 0) & (exponent.low < exponent.high)
        return base.spans_zero | may_be_nan | (base_is_zero_or_infinite & exponent.spans_zero)
    if op == "*" and not all(arg.is_integer for arg in args):
        x, y = args
        return (x.spans_zero & y.may_be_infinite) | (y.spans_zero & x.may_be_infinite)
    if op in ("/", "//"):
        dividend, divisor = args
        return divisor.spans_zero | (dividend.spans_zero & (divisor.low == 0))
    if op == "%":  # the remainder jumps wherever the quotient does
        dividend, divisor = args
        first, *others = (cv.floor_divmod(x, y)[0] for x, y in product(dividend.ends, divisor.ends))
        return reduce(np.logical_or, [(other < first) | (other > first) for other in others], divisor.spans_zero)
    return np.False_


def _apply_to_values(op: CalcOp, args: Sequence[Array], is_integer: bool, is_exact: bool) -> list[Array]:
    """Return what is accepted for one value of each argument: a single value, or the two ends of an interval."""
    if op in _APPROXIMATE_OPERATORS:
        value, slack = _APPROXIMATE_OPERATORS[op](*args)
        return [value - slack, value + slack]
    if any(arg.dtype == object for arg in args):
        return [_apply_to_python_integers(op, *args)]

    value = _IEEE_OPERATORS[op](*args)
    if is_integer and op in ("//", "%"):
        dividend, divisor = args
        value = np.where((divisor == 0) & ~np.isnan(dividend), 0, value)
    if is_exact and _exceeds_float64(value):
        return [_apply_to_python_integers(op, *args)]
    if is_integer:
        return [cv.add(value, 0)]  # integers have no -0
    if op in ("min", "max", "clip"):  # of 0 and -0 these may give either, so the result counts as an interval
        return [value, value]
    return [value]


def _apply_to_python_integers(op: CalcOp, *args: Array) -> Array:
    """Return an operator's exact result on integers of any size. It is float64 again if that can hold it."""

    def apply_to_sample(*numbers: Any) -> Any:
        is_nan = [number != number for number in numbers]
        if op == "isnan":
            return is_nan[0]
        if op == "where":
            return np.nan if is_nan[0] else numbers[1 if numbers[0] else 2]
        return np.nan if any(is_nan) else _PYTHON_OPERATORS[op](*map(int, numbers))

    result = np.frompyfunc(apply_to_sample, len(args), 1)(*args)
    as_floats = result.astype(np.float64)
    return result if _exceeds_float64(as_floats) else as_floats


def _exceeds_float64(integers: Array) -> bool:
    """Return whether any of the integers is too large for exact arithmetic in float64."""
    return bool((np.abs(integers) >= EXACT_BELOW).any())


def _evaluate_condition(condition: Callable[..., Any], *args: Array) -> Array:
    """Return 1 where a condition holds and 0 where it does not, but NaN where any argument is NaN."""
    return np.where(reduce(np.logical_or, map(np.isnan, args)), np.nan, condition(*args))


def _maximum(x: Array, y: Array) -> Array:
    """Return the larger value, or NaN if either is."""
    return np.where(cv.compare("gt", y, x) | np.isnan(y), y, x)


def _minimum(x: Array, y: Array) -> Array:
    """Return the smaller value, or NaN if either is."""
    return np.where(cv.compare("lt", y, x) | np.isnan(y), y, x)


# The operators that have only one correct result in float64.
_IEEE_OPERATORS: dict[CalcOp, Callable[..., Array]] = {
    "+": cv.add,
    "-": cv.subtract,
    "*": cv.multiply,
    "/": cv.divide,
    "//": lambda x, y: cv.floor_divmod(x, y)[0],
    "%": lambda x, y: cv.floor_divmod(x, y)[1],
    "negative": lambda x: cv.multiply(x, -1),
    "positive": lambda x: x,
    "abs": lambda x: cv.absdiff(x, 0),
    "min": _minimum,
    "max": _maximum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "round": lambda x: round_to_integer(x, "even"),
    "floor": lambda x: round_to_integer(x, "floor"),
    "sqrt": cv.sqrt,
    "where": lambda holds, x, y: np.where(np.isnan(holds), np.nan, np.where(holds != 0, x, y)),
    "isnan": lambda x: np.isnan(x).astype(np.float64),
    "and": partial(_evaluate_condition, lambda x, y: (x != 0) & (y != 0)),
    "or": partial(_evaluate_condition, lambda x, y: (x != 0) | (y != 0)),
    "not": partial(_evaluate_condition, lambda x: x == 0),
    **{op: partial(_evaluate_condition, partial(cv.compare, op)) for op in _COMPARISONS},
}
# The operators whose last digits differ between libraries.
_APPROXIMATE_OPERATORS: dict[CalcOp, Callable[..., cv.Approximation]] = {
    "exp": cv.approximate_exp,
    "log": cv.approximate_log,
    "asinh": cv.approximate_asinh,
    "**": cv.approximate_power,
}
# The integer operators again, for one sample of Python's integers.
_PYTHON_OPERATORS: dict[CalcOp, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda x, y: x // y if y else 0,
    "%": lambda x, y: x % y if y else 0,
    "negative": operator.neg,
    "positive": int,
    "round": int,
    "floor": int,
    "abs": abs,
    "min": min,
    "max": max,
    "clip": lambda x, low, high: min(max(x, low), high),
    "and": lambda x, y: bool(x and y),
    "or": lambda x, y: bool(x or y),
    "not": operator.not_,
    **{op: getattr(operator, op) for op in _COMPARISONS},
}
