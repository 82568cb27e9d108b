"""The five formulas, on the one exact path for integers and the one path for floats."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from imgops.model import Array
from imgops.ops.samples import Formula, Unfit, divide_rounding, either, store_integers, store_reals, widen
from imgops.spec.dtypes import FLOATS, RANGES
from imgops.spec.exact import IntegerForm
from imgops.spec.recipe import Arithmetic, Operand, Store
from imgops.spec.values import Real

_UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}


def _combine(verb: str, a: Array, b: Any, out: Array | None = None) -> Array:
    if verb != "absdiff":
        return _UFUNCS[verb](a, b, out=out)
    if a.dtype.kind == "u":
        out = np.maximum(a, b, out=out)
        return np.subtract(out, np.minimum(a, b), out=out)
    out = np.subtract(a, b, out=out)
    return np.abs(out, out=out)


def _floor_instead(form: IntegerForm, rounding: str) -> IntegerForm | None:
    """The form that gives the same when floored, if a larger bias does that and still fits."""
    low, high = form.bounds
    ties_go_up = rounding == "up" or (rounding == "away" and low >= 0)
    if rounding == "floor" or (rounding == "zero" and low >= 0):
        return form
    half = form.denominator // 2
    has_room = max(high, form.bias) + half <= np.iinfo(form.work).max
    if has_room and (ties_go_up or (rounding != "zero" and form.denominator % 2)):  # odd has no ties
        return form._replace(bias=form.bias + half, bounds=(low + half, high + half))
    return None


def _round(value: Fraction, rounding: str) -> int:
    return int(divide_rounding(np.array([value.numerator], object), value.denominator, rounding)[0])


def integer_formula(
    form: IntegerForm, store: Store, count: bool, clamp: tuple[Fraction, Fraction] | None = None
) -> Formula:
    """Compute an IntegerForm exactly and round it once. `clamp` bounds the value before that."""
    if form.verb == "divide":
        return _integer_quotient(form, store, count)
    rounding = store.rounding
    if store.dtype in RANGES and (floored := _floor_instead(form, rounding)):
        form, rounding = floored, "floor"
    verb, gain, number, factor, bias, denominator, (low, high), work = form
    bounds = low // denominator, high // denominator if rounding == "floor" else -(-high // denominator)
    if clamp and store.dtype in RANGES:
        ends = [_round(end, store.rounding) for end in clamp]
        bounds = min(max(ends[0], bounds[0]), bounds[1]), max(min(ends[1], bounds[1]), bounds[0])
    typed = np.dtype(work).type

    def formula(*arrays: Array) -> Unfit:
        values, out = arrays[0].astype(work), arrays[-1]
        if gain != 1:
            values *= gain
        if verb:
            b = arrays[1].astype(work, copy=False) if number is None else typed(number)
            values = _combine(verb, values, b, values if verb != "absdiff" and values.shape == out.shape else None)
        if factor != 1:
            values *= factor
        if bias:
            values += bias
        if store.dtype in FLOATS:
            reals = values / float(denominator) if denominator != 1 or clamp else values
            return store_reals(reals.clip(float(clamp[0]), float(clamp[1])) if clamp else reals, out, store, count)
        if denominator != 1:
            values = divide_rounding(values, denominator, rounding)
        if clamp:
            values.clip(typed(bounds[0]), typed(bounds[1]), out=values)
        return store_integers(values, out, store, count, bounds)

    return formula


def _integer_quotient(form: IntegerForm, store: Store, count: bool) -> Formula:
    # While float32 holds both sides, its one rounding is the right one.
    small = max(*map(abs, form.bounds), form.denominator << 16) < 2**24 and np.dtype(form.work).itemsize <= 2
    real = "float32" if small and store.dtype == "float32" else "float64"

    def formula(*arrays: Array) -> Unfit:
        a, out = arrays[0].astype(form.work), arrays[-1]
        b = arrays[1].astype(form.work) if form.number is None else np.zeros_like(a)
        numerator = a * form.factor + b * form.bias if form.bias or form.factor != 1 else a
        if form.denominator != 1:
            b *= form.denominator
        if store.dtype in FLOATS:
            return store_reals(numerator.astype(real) / b.astype(real), out, store, count)
        by_zero = b == 0
        values = divide_rounding(numerator * np.sign(b), np.abs(b) + by_zero, store.rounding)
        unfit = store_integers(values, out, store, count)
        return either(unfit, np.broadcast_to(by_zero, out.shape)) if count else None

    return formula


def real_formula(
    operation: Arithmetic, operands: Sequence[Operand], number: Real | None, store: Store, count: bool
) -> Formula:
    """Compute in the operation's float type, a step at a time: (a op b) · scale + offset."""
    verb, work = operation.verb, str(operation.work)
    typed = np.dtype(work).type
    with np.errstate(over="ignore"):
        scale, offset = typed(float(operation.scale)), typed(float(operation.offset))
        constant = None if number is None else typed(float(number))
    full_weight = typed(operation.scale.denominator)
    quants = [each.quant for each in operands]
    zero_for_undefined = verb == "divide" and store.dtype in RANGES and not (store.quant or any(quants))

    def formula(*arrays: Array) -> Unfit:
        a, out = widen(arrays[0], work, quants[0]), arrays[-1]
        b = widen(arrays[1], work, quants[1]) if constant is None else constant
        if operation.weight:
            b = b / full_weight  # first, so that a full weight leaves A as it is
        values = _combine(verb, a, b, out if out.dtype == work else None)
        if scale != 1 and not operation.weight:
            values *= scale
        if offset:
            values += offset
        if zero_for_undefined:
            np.copyto(values, np.nan, where=b == 0)
        return store_reals(values, out, store, count)

    return formula
