"""The five verbs and the activations, recomputed."""

from collections.abc import Callable
from fractions import Fraction
from math import lcm
from typing import Any

import numpy as np

from imgops.model import Array, Block
from imgops.spec.dtypes import FLOATS, RANGES, common_type
from imgops.spec.exact import RATIONAL_ACTIVATIONS, activation_work
from imgops.spec.recipe import Arithmetic, Operand, Recipe, Store
from imgops.spec.values import Activation, Real
from imgops.verify import cv
from imgops.verify.operands import Side, any_missing, is_on, sides_of
from imgops.verify.storing import (
    Bounds,
    exactly,
    narrow,
    size,
    stored,
    stored_near,
    stored_quotient,
    times,
    whole_numbers,
)

ACTIVATION_ULPS = 8


def _exact(operation: Arithmetic, a: Array, b: Array | Fraction, at_least: Array | None, store: Store) -> Bounds:
    """One fraction for (a op b)·scale + offset, with b as over/under."""
    verb, (up, down), (plus, per) = (
        operation.verb,
        operation.scale.as_integer_ratio(),
        operation.offset.as_integer_ratio(),
    )
    arrays = [a, *([] if isinstance(b, Fraction) else [b]), *([] if at_least is None else [at_least])]
    over, under = b.as_integer_ratio() if isinstance(b, Fraction) else (size(b), 1)
    reach = (size(a) + 1) * (abs(over) + 1) if verb in ("multiply", "divide") else size(a) + abs(over) + 2**33
    exact, arrays = whole_numbers(reach * under * (abs(up) * per + abs(plus) * down + down * per), *arrays)
    a, second = arrays[0], over if isinstance(b, Fraction) else arrays[1]
    if verb == "divide":
        numerator = exact.add(times(exact, a, under * up * per), exact.multiply(second, plus * down))
        return stored_quotient(numerator, exact.multiply(second, down * per), store)
    combined = getattr(exact, verb)(a if verb == "multiply" else times(exact, a, under), second)
    numerator = times(exact, combined if at_least is None else np.maximum(combined, arrays[-1]), up * per)
    if plus:
        numerator = exact.add(numerator, plus * down * under)
    return stored_quotient(numerator, under * down * per, store)


def _stepwise(operation: Arithmetic, a: Array, b: Any, at_least: Array | None, recipe: Recipe) -> Bounds:
    work, store = str(operation.work), recipe.store
    a, b = narrow(a, work), narrow(b if isinstance(b, np.ndarray) else float(b), work)
    if operation.weight:
        b = narrow(cv.divide(b, operation.scale.denominator), work)
    value = getattr(cv, operation.verb)(a, b)
    value = narrow(value if at_least is None else np.maximum(value, at_least), work)
    if not operation.weight:
        value = narrow(cv.multiply(value, narrow(float(operation.scale), work)), work)
    value = narrow(cv.add(value, narrow(float(operation.offset), work)), work)
    plain = not (store.quant or any(operand.quant for operand in recipe.operands))
    if operation.verb == "divide" and store.dtype in RANGES and plain:
        value = np.where(b == 0, 0.0, value)
    return exactly(stored(value, store))


def _rational_activation(activation: Activation, x: Array, store: Store) -> Bounds:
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


def _activated(activation: Activation, x: Array, store: Store) -> Bounds:
    plain_integers = store.dtype in RANGES and not store.quant
    if plain_integers and activation_work(activation, store.dtype):
        return _rational_activation(activation, x, store)
    work = "float64" if plain_integers or store.dtype == "float64" else "float32"
    real = Side(x, x, None, Operand(store.dtype, (), (), 1, quant=store.quant)).real
    value = _real_activation(activation, real, work)
    if activation.name in (*RATIONAL_ACTIVATIONS, "sqrt"):  # IEEE fixes each of their steps
        return exactly(stored(value, store))
    info = np.finfo(work)
    slack = ACTIVATION_ULPS * float(info.eps) * np.abs(value) + (float(info.tiny) if store.dtype in FLOATS else 0)
    return stored_near(value, np.where(real >= 0, 0, slack) if activation.name == "elu" else slack, store)


def _formula(operation: Arithmetic, a: Array, b: Array | Real, at_least: Array | None, recipe: Recipe) -> Bounds:
    if operation.work:
        bounds = _stepwise(operation, a, b, at_least, recipe)
    else:
        bounds = _exact(operation, a, b if isinstance(b, np.ndarray) else Fraction(b), at_least, recipe.store)
    if not operation.activation:
        return bounds
    first = _activated(operation.activation, bounds.low, recipe.store)
    if bounds.high is bounds.low:
        return first
    ends = [*first, *_activated(operation.activation, bounds.high, recipe.store)]
    return Bounds(np.minimum.reduce(ends), np.maximum.reduce(ends))


def by_channel(parts: list[Bounds]) -> Bounds:
    return (
        parts[0] if len(parts) == 1 else Bounds(*(np.concatenate(ends, axis=-1) for ends in zip(*parts, strict=True)))
    )


def channel(x: Array, index: int, count: int) -> Array:
    """All of x if there is only one constant, else the channel that this one is for."""
    return x if count == 1 else x[..., index : index + 1]


def expect(
    block: Block, recipe: Recipe, operation: Arithmetic, silhouette: bool
) -> tuple[Bounds, Array | None, list[Side]]:
    """The bounds, where the result is nodata, and the sides whose alpha counts."""
    if operation.mask:
        a = Side.of(block.arrays[0], recipe.operands[0], recipe.colours, recipe.alpha == "data")
        mask = Side.of(block.arrays[1], recipe.operands[1], recipe.operands[1].colours, False)
        mask = mask._replace(missing=None if mask.missing is None else np.any(mask.missing, axis=-1, keepdims=True))
        on = is_on(block.arrays[1], recipe.operands[1], silhouette)
        return (
            _formula(operation, np.where(on, a.real, 0), on.astype(np.float64), None, recipe),
            any_missing([a, mask]),
            [a],
        )
    sides = sides_of(block, recipe)
    if numbers := operation.number:
        real = sides[0].real
        parts = [
            _formula(operation, channel(real, i, len(numbers)), each, None, recipe) for i, each in enumerate(numbers)
        ]
        return by_channel(parts), any_missing(sides), sides
    at_least = None
    if operation.verb == "absdiff" and recipe.alpha == "keep":
        common = common_type(*(side.operand.seen_as for side in sides))
        at_least = cv.absdiff(*(side.alpha_as(common) for side in sides))
    return _formula(operation, sides[0].real, sides[1].real, at_least, recipe), any_missing(sides), sides
