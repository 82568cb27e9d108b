"""`calc`, recomputed term by term in float64, where a missing sample is NaN.

Libraries differ in the last digits of exp, log, asinh and powers, and later terms may magnify that. So each term is a
span of values that pass, which is one value until such a function is met.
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
from imgops.core.recipe import CONDITIONS, FRACTIONAL, CalcOp, CalcParams, Recipe, Term
from imgops.engine.blocks import Block
from imgops.verify import cv, functions
from imgops.verify.sides import Expected, Side, least_alpha
from imgops.verify.storing import EXACT_BELOW, between, rounded, stored


class Span(NamedTuple):
    low: Array
    high: Array  # the same array where only one value passes
    whole: bool
    open: Any = np.False_  # where a last digit could make it anything, NaN too
    by_zero: Any = np.False_

    @property
    def ends(self) -> list[Array]:
        return [self.low] if self.high is self.low else [self.low, self.high]

    @property
    def is_near_zero(self) -> Any:
        """Where it might be 0, or might have either sign."""
        return np.False_ if self.high is self.low else (self.low <= 0) & (self.high >= 0)

    @property
    def may_be_infinite(self) -> Any:
        return np.isinf(self.low) | np.isinf(self.high)


def _holds(truth: Callable[..., Any], *args: Array) -> Array:
    """1 or 0, and NaN where an argument is."""
    return np.where(reduce(np.logical_or, map(np.isnan, args)), np.nan, truth(*args))


def _larger(x: Array, y: Array) -> Array:
    return np.where(cv.compare("gt", y, x) | np.isnan(y), y, x)


def _smaller(x: Array, y: Array) -> Array:
    return np.where(cv.compare("lt", y, x) | np.isnan(y), y, x)


_EXACT: dict[CalcOp, Callable[..., Array]] = {
    "+": cv.add,
    "-": cv.subtract,
    "*": cv.multiply,
    "/": cv.divide,
    "//": lambda x, y: functions.floor_division(x, y)[0],
    "%": lambda x, y: functions.floor_division(x, y)[1],
    "negative": lambda x: cv.multiply(x, -1),
    "positive": lambda x: x,
    "abs": lambda x: cv.absdiff(x, 0),
    "min": _smaller,
    "max": _larger,
    "clip": lambda x, low, high: _smaller(_larger(x, low), high),
    "round": lambda x: rounded(x, "even"),
    "floor": lambda x: rounded(x, "floor"),
    "sqrt": cv.sqrt,
    "where": lambda holds, x, y: np.where(np.isnan(holds), np.nan, np.where(holds != 0, x, y)),
    "isnan": lambda x: np.isnan(x).astype(np.float64),
    "and": partial(_holds, lambda x, y: (x != 0) & (y != 0)),
    "or": partial(_holds, lambda x, y: (x != 0) | (y != 0)),
    "not": partial(_holds, lambda x: x == 0),
    **{op: partial(_holds, partial(cv.compare, op)) for op in ("eq", "ne", "gt", "ge", "lt", "le")},
}
_NEAR: dict[CalcOp, Callable[..., functions.Near]] = {
    "exp": functions.exp,
    "log": functions.log,
    "asinh": functions.asinh,
    "**": functions.power,
}
_PYTHON: dict[CalcOp, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda x, y: x // y if y else 0,
    "%": lambda x, y: x % y if y else 0,
    "negative": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "clip": lambda x, low, high: min(max(x, low), high),
    "and": lambda x, y: bool(x and y),
    "or": lambda x, y: bool(x or y),
    "not": operator.not_,
    **dict.fromkeys(("positive", "round", "floor"), int),
    **{op: getattr(operator, op) for op in ("eq", "ne", "gt", "ge", "lt", "le")},
}


def _by_python(op: CalcOp, *args: Array) -> Array:
    """A term of whole numbers that float64 cannot hold."""

    def one(*numbers: Any) -> Any:
        absent = [number != number for number in numbers]
        if op == "isnan":
            return absent[0]
        if op == "where":
            return np.nan if absent[0] else numbers[1 if numbers[0] else 2]
        return np.nan if any(absent) else _PYTHON[op](*map(int, numbers))

    result = np.frompyfunc(one, len(args), 1)(*args)
    return result if _is_large(result.astype(np.float64)) else result.astype(np.float64)


def _is_large(x: Array) -> bool:
    return bool((np.abs(x) >= EXACT_BELOW).any())


def _values(op: CalcOp, args: Sequence[Array], whole: bool, exact: bool) -> list[Array]:
    """What passes for these arguments: one value, or the two ends of a span."""
    if op in _NEAR:
        value, slack = _NEAR[op](*args)
        return [value - slack, value + slack]
    if any(arg.dtype == object for arg in args):
        return [_by_python(op, *args)]
    value = _EXACT[op](*args)
    if whole and op in ("//", "%"):
        value = np.where((args[1] == 0) & ~np.isnan(args[0]), 0, value)
    if exact and _is_large(value):
        return [_by_python(op, *args)]
    if whole:
        return [cv.add(value, 0)]  # which has no -0
    return [value, value] if op in ("min", "max", "clip") else [value]  # of 0 and -0, these may give either


def _has_a_turn(op: CalcOp, args: Sequence[Span]) -> Any:
    """Where the values at the ends of the arguments' spans do not enclose those between."""
    if op in ("and", "or", "not", "where"):
        return reduce(np.logical_or, [arg.is_near_zero & (arg.low < arg.high) for arg in args[: 1 + (op != "where")]])
    if op in ("eq", "ne"):
        x, y = args
        return (x.low <= y.high) & (y.low <= x.high) & ((x.low < x.high) | (y.low < y.high))
    if op == "**":
        base, power = args
        zero_or_infinite = (base.low == 0) | base.may_be_infinite
        return base.is_near_zero | ((base.low < 0) & (power.low < power.high)) | (zero_or_infinite & power.is_near_zero)
    if op == "*" and not all(arg.whole for arg in args):
        x, y = args
        return (x.is_near_zero & y.may_be_infinite) | (y.is_near_zero & x.may_be_infinite)
    if op in ("/", "//"):
        dividend, divisor = args
        return divisor.is_near_zero | (dividend.is_near_zero & (divisor.low == 0))
    if op == "%":
        first, *others = (functions.floor_division(*ends)[0] for ends in product(*(arg.ends for arg in args)))
        return reduce(np.logical_or, [(each < first) | (each > first) for each in others], args[1].is_near_zero)
    return np.False_


def _carried(op: CalcOp, args: Sequence[Span], marks: Sequence[Any]) -> Any:
    """Where any argument that counts is marked. Of `where`, only the chosen branch counts."""
    if op == "where":
        return marks[0] | np.where(args[0].low != 0, marks[1], marks[2])
    return reduce(np.logical_or, marks)


def _applied(op: CalcOp, args: Sequence[Span], exact: bool) -> Span:
    whole = op in CONDITIONS or (op not in FRACTIONAL and all(arg.whole for arg in args[op == "where" :]))
    is_open, by_zero = _carried(op, args, [x.open for x in args]), _carried(op, args, [x.by_zero for x in args])
    if whole and op in ("//", "%"):
        by_zero = by_zero | (args[1].low == 0)
    values = [value for ends in product(*(arg.ends for arg in args)) for value in _values(op, ends, whole, exact)]
    by_zero = by_zero & (values[0] == values[0]) if np.any(by_zero) else np.False_  # not where it is NaN
    if len(values) == 1:
        return Span(values[0], values[0], whole, is_open, by_zero)
    low, high = reduce(np.minimum, values), reduce(np.maximum, values)
    if op == "abs":
        low = np.where(args[0].is_near_zero, 0, low)
    only_some_are_nan = np.isnan(low) & ~np.isnan(reduce(np.fmin, values))
    return Span(low, high, whole, is_open | only_some_are_nan | _has_a_turn(op, args), by_zero)


def _leaf(term: Term, block: Block, recipe: Recipe, params: CalcParams) -> Span:
    if term.op == "number":
        whole = all(isinstance(number, Fraction) and number.denominator == 1 for number in term.number)
        x = np.array(term.number, np.float64)
        if params.exact_to and _is_large(x):
            x = np.array(list(map(int, term.number)), object)
        return Span(x, x, whole)
    if term.channel is None:
        side, channels = Side.of(block, recipe, term.operand, with_alpha=params.with_alpha), slice(None)
    else:
        own = recipe.operands[term.operand]
        any_alpha = recipe.with_operand(term.operand, alpha=own.shape[-1] > own.colours)  # even one that is dropped
        side = Side.of(block, any_alpha, term.operand, own.colours, with_alpha=True)
        channels = slice(term.channel, term.channel + 1)
    x = side.unrounded[..., channels]
    x = x if side.missing is None else np.where(side.missing[..., channels], np.nan, x)
    return Span(x, x, side.operand.working_dtype in INTEGER_RANGES)


def _evaluation_order(terms: Sequence[Term]) -> list[int]:
    """Return the terms' numbers in an order in which few results are held at once.

    The parser lists all the operands of `a < b < c` or `min(a, b, c)` before anything that uses them. Here each term
    follows right after its arguments. The largest argument comes first, so that the others are not held meanwhile.
    """
    sizes: list[int] = []
    for term in terms:
        sizes.append(1 + sum(sizes[arg] for arg in term.args))
    ordered: dict[int, None] = {}
    pending = [len(terms) - 1]
    while pending:  # not by recursion, because a formula may be thousands of terms deep
        if waiting := [arg for arg in terms[pending[-1]].args if arg not in ordered]:
            pending.append(max(waiting, key=sizes.__getitem__))
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _evaluated(block: Block, recipe: Recipe, params: CalcParams) -> Span:
    """Evaluate the formula on a block, dropping each term's arrays after their last use."""
    terms, order = params.terms, _evaluation_order(params.terms)
    last_use = {arg: number for number in order for arg in terms[number].args}
    spans: dict[int, Span] = {}
    for number in order:
        term = terms[number]
        if term.args:
            spans[number] = _applied(term.op, [spans[arg] for arg in term.args], bool(params.exact_to))
        else:
            spans[number] = _leaf(term, block, recipe, params)
        for arg in set(term.args):
            if last_use[arg] == number:
                del spans[arg]
    return spans[order[-1]]


def expect(block: Block, recipe: Recipe, params: CalcParams) -> Expected:
    result = _evaluated(block, recipe, params)
    store, shape = recipe.store, (*block.extent, result.low.shape[-1])
    ends = [np.broadcast_to(end.astype(np.float64), shape) for end in result.ends]
    absent = np.isnan(ends[0])
    if params.is_condition:
        ends = [np.where(absent, 0, cv.multiply(end, 255)) for end in ends]
    first, *last = (stored(end, store.before_alpha) for end in ends)
    bounds = between(first, last[0]) if last else first
    marks_missing = store.masked or store.nodata is not None
    alphas = [Side.own(block, recipe, index) for index in params.alphas]
    return Expected(
        bounds.also_clipped(result.by_zero, result.by_zero),
        absent if marks_missing else None,
        least_alpha(alphas, store.before_alpha.dtype) if alphas else None,
        result.open,
    )
