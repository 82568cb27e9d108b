"""The functions of --activation, such as relu and sigmoid.

They are applied to a result that has already been rounded and fitted to its type, and their values are then stored in
that type again. Those that need only + − × / and comparisons ("rational") are exact on integers.
"""

from typing import assert_never

from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.option_types import Activation
from imgops.core.recipe import StoreParams
from imgops.kernels.exact import Exact, ExactOrFloat
from imgops.kernels.expression import Value, input_value
from imgops.kernels.storing import OutputValue, dequantize, to_output_type


def apply_activation(
    result: OutputValue, activation: Activation, float_type: str | None, store: StoreParams
) -> OutputValue:
    """Return the activation of stored samples, computed in `float_type`, or exactly if that is None."""
    value: Exact | Value | None
    if float_type:
        real_values = dequantize(result.samples, store.quant) if store.quant else result.samples
        value = _float_activation(real_values.astype(float_type), activation)
    else:
        value = _rational_activation(Exact(result.samples), activation)
    assert value is not None
    return to_output_type(value, store).after(result)


def choose_activation_type(activation: Activation, store: StoreParams) -> str | None:
    """Return the float type to compute the activation in, or None if exact fractions of 64-bit integers can do it."""
    if store.dtype not in INTEGER_RANGES or store.quant:
        return "float64" if store.dtype == "float64" else "float32"
    exact = _rational_activation(Exact(input_value(0, store.dtype, 1)), activation)
    return "float64" if exact is None or to_output_type(exact, store).samples.exceeds_64_bits else None


def is_rational(activation: Activation) -> bool:
    """Return whether exact fractions can hold the activation's values."""
    return _rational_activation(input_value(0, "float64", 1), activation) is not None


def _rational_activation(x: ExactOrFloat, activation: Activation) -> ExactOrFloat | None:
    """Return the activation of exact fractions or floats, or None if the function is not a rational one."""
    parameters = activation.parameters
    match activation.name:
        case "relu":
            return x.maximum(0)
        case "bounded-relu":
            return x.clip(*parameters)
        case "leaky-relu":
            return x.where(x > 0, x * parameters[0])
        case "linear":
            slope, intercept = parameters
            return x * slope + intercept
        case "hard-swish":
            return x * (x + 3).clip(0, 6) / 6
        case "abs":
            return abs(x)
        case "square":
            return x * x
    return None


def _float_activation(x: Value, activation: Activation) -> Value:
    """Return the activation of floats, whether or not the function is a rational one."""
    parameters = activation.parameters
    match activation.name:
        case "sigmoid":
            return x.constant_like(1) / ((-x).apply("exp") + 1)
        case "tanh":
            output_scale, input_scale = parameters
            return (x * input_scale).apply("tanh") * output_scale
        case "soft-relu":
            return x.maximum(0) + (-abs(x)).apply("exp").apply("log1p")  # a large x gives x, not infinity
        case "elu":
            return x.where(x >= 0, x.apply("expm1") * parameters[0])
        case "sqrt":
            return x.apply("sqrt")
        case "relu" | "bounded-relu" | "leaky-relu" | "linear" | "hard-swish" | "abs" | "square":
            result = _rational_activation(x, activation)
            assert result is not None
            return result
    assert_never(activation.name)
