"""The five verbs and the activations, recomputed."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import lcm
from typing import TYPE_CHECKING, Any, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, full_scale
from imgops.core.option_values import Activation, Real
from imgops.core.recipe import ArithmeticParams, Recipe, StoreParams
from imgops.engine.blocks import Block
from imgops.verify import cv
from imgops.verify.sides import Expected, Side, any_of, dequantized, is_on, least_alpha
from imgops.verify.storing import (
    Bounds,
    between,
    by_channel,
    channel,
    channel_store,
    narrow,
    size,
    stored,
    stored_near,
    stored_quotient,
    times,
    whole_numbers,
)

if TYPE_CHECKING:
    from imgops.core.recipe import ArithmeticVerb

ACTIVATION_ULPS = 8
_TRANSCENDENTAL = ("sigmoid", "tanh", "soft-relu", "elu")


def _combined(verb: "ArithmeticVerb", arithmetic: Any, a: Array, b: Any) -> Array:
    """A op B, by OpenCV's arithmetic or by that of Python's integers."""
    match verb:
        case "absdiff":
            return arithmetic.absdiff(a, b)
        case "subtract":
            return arithmetic.subtract(a, b)
        case "add":
            return arithmetic.add(a, b)
        case "multiply":
            return arithmetic.multiply(a, b)
        case "divide":
            return arithmetic.divide(a, b)
    assert_never(verb)


def _exact(
    params: ArithmeticParams, a: Array, b: Array | Fraction, at_least: Array | None, store: StoreParams
) -> Bounds:
    """One fraction for (a op b) × up/down + plus/per, with b as over/under."""
    verb = params.verb
    (up, down), (plus, per) = params.scale.as_integer_ratio(), params.offset.as_integer_ratio()
    arrays = [a, *([] if isinstance(b, Fraction) else [b]), *([] if at_least is None else [at_least])]
    over, under = b.as_integer_ratio() if isinstance(b, Fraction) else (size(b), 1)
    reach = (size(a) + 1) * (abs(over) + 1) if verb in ("multiply", "divide") else size(a) + abs(over) + 2**33
    exact, arrays = whole_numbers(reach * under * (abs(up) * per + abs(plus) * down + down * per), *arrays)
    a, second = arrays[0], over if isinstance(b, Fraction) else arrays[1]
    if verb == "divide":
        numerator = exact.add(times(exact, a, under * up * per), exact.multiply(second, plus * down))
        return stored_quotient(numerator, exact.multiply(second, down * per), store)
    combined = _combined(verb, exact, a if verb == "multiply" else times(exact, a, under), second)
    numerator = times(exact, combined if at_least is None else np.maximum(combined, arrays[-1]), up * per)
    if plus:
        numerator = exact.add(numerator, plus * down * under)
    return stored_quotient(numerator, under * down * per, store)


def _stepwise(
    params: ArithmeticParams, a: Array, b: Any, at_least: Array | None, store: StoreParams, plain: bool
) -> Bounds:
    work = str(params.work)
    a, b = narrow(a, work), narrow(b if isinstance(b, np.ndarray) else float(b), work)
    if params.weight:
        b = narrow(cv.divide(b, params.scale.denominator), work)
    value = _combined(params.verb, cv, a, b)
    value = narrow(value if at_least is None else np.maximum(value, at_least), work)
    if not params.weight:
        value = narrow(cv.multiply(value, narrow(float(params.scale), work)), work)
    value = narrow(cv.add(value, narrow(float(params.offset), work)), work)
    if params.verb == "divide" and store.dtype in INTEGER_RANGES and plain:
        value = np.where(b == 0, np.nan, value)
    return stored(value, store)


def _rational_activation(activation: Activation, x: Array, store: StoreParams) -> Bounds:
    name, unit = activation.name, lcm(*(parameter.denominator for parameter in activation.parameters))
    first, second, *_ = *(int(parameter * unit) for parameter in activation.parameters), 0, 0
    exact, [x] = whole_numbers((size(x) + 6) * (size(x) + 6 + unit + abs(first) + abs(second)), x)
    if name == "hard-swish":
        return stored_quotient(exact.multiply(x, exact.add(x, 3).clip(0, 6)), 6, store)
    numerators: dict[str, Callable[[], Array]] = {
        "relu": lambda: x.clip(0, None),
        "bounded-relu": lambda: exact.multiply(x, unit).clip(first, second),
        "leaky-relu": lambda: exact.add(exact.multiply(x.clip(0, None), unit), exact.multiply(x.clip(None, 0), first)),
        "linear": lambda: exact.add(exact.multiply(x, first), second),
        "abs": lambda: exact.absdiff(x, 0),
        "square": lambda: exact.multiply(x, x),
    }
    return stored_quotient(numerators[name](), unit, store)


def _expm1(x: Array) -> Array:
    """eˣ − 1 for x ≤ 0, by Kahan's quotient, which keeps its digits near 0."""
    power = cv.exp(x)
    less = cv.subtract(power, 1)
    return np.where(power == 1, x, np.where(x < -1, less, cv.divide(cv.multiply(less, x), cv.log(power))))


def _real_activation(activation: Activation, x: Array, work: str) -> Array:
    first, second, *_ = *(narrow(float(parameter), work) for parameter in activation.parameters), 0, 0

    def step(function: Any, *operands: Any) -> Array:
        return narrow(function(*operands), work)

    def tanh(y: Array) -> Array:
        less = _expm1(cv.multiply(np.abs(y), -2))
        return np.copysign(cv.divide(less, cv.add(less, 2)), y)

    def log1p(y: Array) -> Array:
        more = cv.add(y, 1)
        return np.where(more == 1, y, cv.divide(cv.multiply(cv.log(more), y), cv.subtract(more, 1)))

    functions: dict[str, Callable[[], Array]] = {
        "relu": lambda: x.clip(0, None),
        "bounded-relu": lambda: x.clip(first, second),
        "leaky-relu": lambda: np.where(x > 0, x, step(cv.multiply, x, first)),
        "linear": lambda: step(cv.add, step(cv.multiply, x, first), second),
        "hard-swish": lambda: step(cv.divide, step(cv.multiply, x, step(cv.add, x, 3).clip(0, 6)), 6),
        "abs": lambda: cv.absdiff(x, 0),
        "square": lambda: step(cv.multiply, x, x),
        "sqrt": lambda: step(cv.sqrt, x),
        "sigmoid": lambda: cv.divide(1, cv.add(cv.exp(-x), 1)),
        "tanh": lambda: cv.multiply(tanh(step(cv.multiply, x, second)), first),
        "soft-relu": lambda: cv.add(x.clip(0, None), log1p(cv.exp(-np.abs(x)))),
        "elu": lambda: np.where(x >= 0, x, cv.multiply(_expm1(x.clip(None, 0)), first)),
    }
    return functions[activation.name]()


def _activated(activation: Activation, work: str | None, x: Array, store: StoreParams) -> Bounds:
    if not work:
        return _rational_activation(activation, x, store)
    real = dequantized(x, store.quant) if store.quant else x
    value = _real_activation(activation, real, work)
    if activation.name not in _TRANSCENDENTAL:  # IEEE fixes each of their steps
        return stored(value, store)
    info = np.finfo(work)
    slack = ACTIVATION_ULPS * float(info.eps) * np.abs(value) + (float(info.tiny) if store.dtype in FLOAT_TYPES else 0)
    return stored_near(value, np.where(real >= 0, 0, slack) if activation.name == "elu" else slack, store)


def _formula(
    params: ArithmeticParams, a: Array, b: Array | Real, at_least: Array | None, store: StoreParams, recipe: Recipe
) -> Bounds:
    if params.work:
        plain = not (store.quant or any(operand.quant for operand in recipe.operands))
        bounds = _stepwise(params, a, b, at_least, store, plain)
    else:
        bounds = _exact(params, a, b if isinstance(b, np.ndarray) else Fraction(b), at_least, store)
    if not params.activation:
        return bounds
    result = _activated(params.activation, params.activation_work, bounds.low, store)
    if bounds.high is not bounds.low:
        other = _activated(params.activation, params.activation_work, bounds.high, store)
        ends = [*result[:2], *other[:2]]
        result = between(result, other)._replace(low=np.minimum.reduce(ends), high=np.maximum.reduce(ends))
    return result.also_clipped(bounds.clipped, bounds.may_be_clipped)


def _alpha(params: ArithmeticParams, sides: list[Side], factor: Any, dtype: str) -> Array:
    """The result's alpha, before it is fitted. `factor` is what B multiplies by."""
    b_counts = not params.mask and not (params.alpha == "scaled" and sides[-1].operand.premultiply)
    own = least_alpha(sides if b_counts else sides[:1], dtype)
    if params.alpha == "sum":
        return cv.multiply(cv.add(*(side.alpha_as("float64") for side in sides)), full_scale(dtype))
    if params.alpha != "scaled":
        return own
    if params.mask:
        return np.where((factor != 0).any(axis=-1, keepdims=True), own, 0)
    product = cv.multiply(own, factor)
    return cv.divide(product, params.scale.denominator) if params.weight else cv.multiply(product, params.scale)


def expect(block: Block, recipe: Recipe, params: ArithmeticParams, silhouettes: dict[int, bool]) -> Expected:
    store, at_least = recipe.store.before_alpha, None
    sides = [Side.of(block, recipe, 0)]
    a, missing = sides[0].real, list[Any]([sides[0].missing])
    seconds: Sequence[Any] = params.number or ()
    if not seconds:
        one_channel = params.mask or params.alpha == "scaled"
        sides.append(b := Side.own(block, recipe, 1) if one_channel else Side.of(block, recipe, 1))
        folds = one_channel and b.missing is not None and not b.operand.paged
        missing.append(np.any(b.missing, axis=-1, keepdims=True) if folds else b.missing)
        seconds = [b.real[..., :1] if one_channel else b.real]
    if params.mask:
        on = is_on(block.arrays[1], recipe.operands[1], silhouettes[1])
        valid = recipe.operands[1].valid
        on = on if valid is None or silhouettes[1] else on & (block.arrays[valid] != 0)
        seconds, a = [on.astype(np.float64)], a if params.colours_stay else np.where(on, a, 0)
        missing.append(~on if params.off_is_missing else None)
    if params.alpha == "difference":
        common = common_type(*(side.operand.working_dtype for side in sides))
        at_least = cv.absdiff(*(side.alpha_as(common) for side in sides))
    count = len(seconds)
    parts = [
        _formula(params, channel(a, i, count), b, at_least, channel_store(store, i, count), recipe)
        for i, b in enumerate(() if params.colours_stay else seconds)
    ]
    bounds = by_channel(parts) if parts else stored(a, store)
    alpha = _alpha(params, sides, seconds[0], store.dtype)
    if params.alpha in ("sum", "scaled") and not params.mask:
        alpha = stored(alpha.clip(0, full_scale(store.dtype)), StoreParams(store.dtype)).low
    return Expected(bounds, any_of(missing), alpha)
