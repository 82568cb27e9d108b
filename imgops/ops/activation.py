"""The activation functions, applied to a result that has been fitted already."""

from math import lcm
from typing import Any

import numpy as np

from imgops.model import Array
from imgops.ops.samples import Formula, Unfit, divide_rounding, either, store_integers, store_reals, widen
from imgops.spec.dtypes import RANGES
from imgops.spec.exact import RATIONAL_ACTIVATIONS, activation_work
from imgops.spec.recipe import Store
from imgops.spec.values import Activation


def _rational(name: str, x: Array, parameters: list[Any], unit: int) -> tuple[Array, int]:
    """A numerator and a denominator, so that integers stay exact. The parameters come multiplied by `unit`."""
    if name == "bounded-relu":
        return (x * unit).clip(*parameters), unit
    if name == "leaky-relu":
        return np.where(x > 0, x * unit, x * parameters[0]), unit
    if name == "linear":
        return x * parameters[0] + parameters[1], unit
    if name == "hard-swish":
        return x * (x + 3).clip(0, 6), 6
    if name == "relu":
        return np.maximum(x, 0), 1
    return (np.abs(x) if name == "abs" else x * x), 1


def _real(name: str, x: Array, parameters: list[Any]) -> Array:
    if name in RATIONAL_ACTIVATIONS:
        numerator, denominator = _rational(name, x, parameters, 1)
        return numerator if denominator == 1 else numerator / denominator
    if name == "sigmoid":
        return 1 / (1 + np.exp(-x))
    if name == "tanh":
        return parameters[0] * np.tanh(parameters[1] * x)
    if name == "soft-relu":
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # a large x gives x, not infinity
    if name == "elu":
        return np.where(x >= 0, x, parameters[0] * np.expm1(x))
    return np.sqrt(x)


def activated(formula: Formula, activation: Activation, store: Store, count: bool) -> Formula:
    """The formula, followed by the activation of what it stored."""
    name, parameters = activation
    plain_integers = store.dtype in RANGES and not store.quant
    exact = activation_work(activation, store.dtype) if plain_integers else None
    work = "float64" if plain_integers or store.dtype == "float64" else "float32"
    unit = lcm(*(parameter.denominator for parameter in parameters))
    wholes = [int(parameter * unit) for parameter in parameters]

    def with_activation(*arrays: Array) -> Unfit:
        unfit, out = formula(*arrays), arrays[-1]
        if exact:
            values = divide_rounding(*_rational(name, out.astype(exact), wholes, unit), store.rounding)
            return either(unfit, store_integers(values, out, store, count))
        reals = [np.dtype(work).type(float(parameter)) for parameter in parameters]
        return either(unfit, store_reals(_real(name, widen(out, work, store.quant), reals), out, store, count))

    return with_activation
