"""The activation functions, applied to a result that has been fitted already."""

from typing import assert_never

from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.option_values import Activation
from imgops.core.recipe import StoreParams
from imgops.kernels.exact import Exact, Real
from imgops.kernels.expression import Value, either, input_value
from imgops.kernels.storing import Stored, dequantized, stored


def _rational(x: Real, activation: Activation) -> Real | None:
    """The function, if exact fractions can hold its values."""
    parameters = activation.parameters
    match activation.name:
        case "relu":
            return x.maximum(0)
        case "bounded-relu":
            return x.clip(*parameters)
        case "leaky-relu":
            return x.where(x > 0, x * parameters[0])
        case "linear":
            return x * parameters[0] + parameters[1]
        case "hard-swish":
            return x * (x + 3).clip(0, 6) / 6
        case "abs":
            return abs(x)
        case "square":
            return x * x
    return None


def _of_floats(x: Value, activation: Activation) -> Value:
    parameters = activation.parameters
    match activation.name:
        case "sigmoid":
            growth = (-x).apply("exp") + 1
            return x.like(1) / growth
        case "tanh":
            return (x * parameters[1]).apply("tanh") * parameters[0]
        case "soft-relu":
            return x.maximum(0) + (-abs(x)).apply("exp").apply("log1p")  # a large x gives x, not infinity
        case "elu":
            return x.where(x >= 0, x.apply("expm1") * parameters[0])
        case "sqrt":
            return x.apply("sqrt")
        case "relu" | "bounded-relu" | "leaky-relu" | "linear" | "hard-swish" | "abs" | "square":
            result = _rational(x, activation)
            assert result is not None
            return result
    assert_never(activation.name)


def is_rational(activation: Activation) -> bool:
    return _rational(input_value(0, "float64", 1), activation) is not None


def activation_work(activation: Activation, store: StoreParams) -> str | None:
    """The float type in which it is computed; None for exact fractions."""
    if store.dtype not in INTEGER_RANGES or store.quant:
        return "float64" if store.dtype == "float64" else "float32"
    exact = _rational(Exact(input_value(0, store.dtype, 1)), activation)
    return "float64" if exact is None or stored(exact, store).samples.too_wide else None


def activated(result: Stored, activation: Activation, work: str | None, store: StoreParams) -> Stored:
    x = result.samples
    if work:
        value: Exact | Value | None = _of_floats(
            (dequantized(x, store.quant) if store.quant else x).astype(work), activation
        )
    else:
        value = _rational(Exact(x), activation)
    assert value is not None
    samples, clipped = stored(value, store)
    return Stored(samples, either(result.clipped, clipped))
