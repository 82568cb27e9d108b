"""The reference implementation of absdiff, subtract, add, multiply and divide, and of their activations.

It follows the recipe's choice between exact fractions and floats. Floats are computed in float64 and rounded to the
recipe's float type after each operation. A verb is one of those five commands. Every new verb needs a case in
`_reference_for`, and every new activation an entry in `_activate_in_floats` and, if rational, `_activate_exactly`.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, full_scale
from imgops.core.option_types import Activation, Real
from imgops.core.params import ArithmeticParams, ArithmeticVerb
from imgops.core.recipe import Recipe, StoreParams
from imgops.engine.blocks import Block
from imgops.verify import cv
from imgops.verify.samples import ReferenceSamples, any_of, dequantize, mask_is_on, minimum_alpha
from imgops.verify.storing import (
    Bounds,
    OperationReference,
    bounds_between,
    channel_for_constant,
    choose_exact_arithmetic,
    join_channels,
    max_magnitude,
    multiply_by,
    round_to_float,
    store_for_constant,
    store_quotient,
    store_values,
    store_with_slack,
)

_ACTIVATION_ULPS = 8  # how far off a transcendental activation may be, in units in the last place
_TRANSCENDENTAL = ("sigmoid", "tanh", "soft-relu", "elu")


class _VerbReference(NamedTuple):
    """How the verifier computes one verb.

    Unless the verb is a product or a quotient, formula(k·a, k·b) must equal k·formula(a, b), because `_compute_exactly`
    multiplies both operands by B's denominator.
    """

    # Takes an arithmetic, A and B. The arithmetic is the module `cv`, or its stand-in from `choose_exact_arithmetic`.
    formula: Callable[[Any, Array, Any], Array]
    is_product: bool = False
    is_quotient: bool = False


def _reference_for(verb: ArithmeticVerb) -> _VerbReference:
    """Return a verb's reference formula. A new verb goes here; nothing else in this file looks at a verb's name."""
    match verb:
        case "absdiff":
            return _VerbReference(lambda arithmetic, a, b: arithmetic.absdiff(a, b))
        case "subtract":
            return _VerbReference(lambda arithmetic, a, b: arithmetic.subtract(a, b))
        case "add":
            return _VerbReference(lambda arithmetic, a, b: arithmetic.add(a, b))
        case "multiply":
            return _VerbReference(lambda arithmetic, a, b: arithmetic.multiply(a, b), is_product=True)
        case "divide":
            return _VerbReference(lambda arithmetic, a, b: arithmetic.divide(a, b), is_quotient=True)
    assert_never(verb)


def compute_reference(
    block: Block, recipe: Recipe, params: ArithmeticParams, alpha_only_masks: dict[int, bool]
) -> OperationReference:
    """Return what A op B should give for a block. `alpha_only_masks[1]` says if only a mask B's alpha counts."""
    store = recipe.store.before_alpha
    operands = [ReferenceSamples.from_block(block, recipe, 0)]
    a = operands[0].real_values
    missing = [operands[0].missing]

    b_values: Sequence[Any] = params.number or ()  # one number for all channels, one for each, or a single array
    if not b_values:
        b_samples, b_array, b_missing = _read_b(block, recipe, params)
        operands.append(b_samples)
        missing.append(b_missing)
        b_values = [b_array]
    if params.b_is_mask:
        is_on = _b_is_on(block, recipe, alpha_only_masks[1])
        b_values = [is_on.astype(np.float64)]
        if not params.changes_only_alpha:
            a = np.where(is_on, a, 0)  # off means 0, even for a NaN
        if params.off_is_missing:
            missing.append(~is_on)

    alpha_distance = None
    if params.alpha_rule == "difference":
        common = common_type(*(samples.operand.converted_dtype for samples in operands))
        alpha_distance = cv.absdiff(*(samples.alpha_as(common) for samples in operands))

    if params.changes_only_alpha:
        colours = store_values(a, store)
    else:
        is_quantized = bool(store.quant) or any(operand.quant for operand in recipe.operands)
        parts = []
        for index, b in enumerate(b_values):
            a_channel = channel_for_constant(a, index, len(b_values))
            channel_store = store_for_constant(store, index, len(b_values))
            parts.append(_compute_colours(params, a_channel, b, alpha_distance, channel_store, is_quantized))
        colours = join_channels(parts)
    return OperationReference(colours, any_of(missing), _compute_alpha(params, operands, b_values[0], store.dtype))


def _read_b(block: Block, recipe: Recipe, params: ArithmeticParams) -> tuple[ReferenceSamples, Array, Array | None]:
    """Return B's samples, its real values, and where it is missing. As a mask or alpha factor, B has one channel."""
    if not (params.b_is_mask or params.alpha_rule == "scaled"):
        b = ReferenceSamples.from_block(block, recipe, 1)
        return b, b.real_values, b.missing
    b = ReferenceSamples.from_block_unbroadcast(block, recipe, 1)
    missing = b.missing
    if missing is not None and not b.operand.channels_are_pages:
        missing = np.any(missing, axis=-1, keepdims=True)
    return b, b.real_values[..., :1], missing


def _b_is_on(block: Block, recipe: Recipe, is_alpha_only: bool) -> Array:
    """Return where B, used as a mask, is on. Its missing pixels are off, unless its shape is only in its alpha."""
    b = recipe.operands[1]
    is_on = mask_is_on(block.arrays[1], b, is_alpha_only)
    return is_on if b.mask_index is None or is_alpha_only else is_on & (block.arrays[b.mask_index] != 0)


def _compute_colours(
    params: ArithmeticParams,
    a: Array,
    b: Array | Real,
    alpha_distance: Array | None,
    store: StoreParams,
    is_quantized: bool,
) -> Bounds:
    """Return (a op b) × scale + offset as it is stored, after any activation.

    `alpha_distance` is |A's alpha − B's alpha|, if that counts as a difference. It is then a lower limit on a op b.
    """
    if params.float_dtype:
        bounds = _compute_in_floats(params, a, b, alpha_distance, store, is_quantized)
    else:
        bounds = _compute_exactly(params, a, b, alpha_distance, store)
    if not params.activation:
        return bounds

    activated = _activate(params.activation, params.activation_float_dtype, bounds.low, store)
    if bounds.high is not bounds.low:  # an activation need not be increasing, so either end may give the lower result
        from_high = _activate(params.activation, params.activation_float_dtype, bounds.high, store)
        ends = [activated.low, activated.high, from_high.low, from_high.high]
        activated = bounds_between(activated, from_high)
        activated = activated._replace(low=np.minimum.reduce(ends), high=np.maximum.reduce(ends))
    return activated.add_clipped(bounds.surely_clipped, bounds.maybe_clipped)


def _compute_exactly(
    params: ArithmeticParams, a: Array, b: Array | Real, alpha_distance: Array | None, store: StoreParams
) -> Bounds:
    """Return the stored (a op b) × scale + offset, computed as one fraction of integers.

    Names that end in `_num` and `_den` are numerators and denominators.
    """
    verb = _reference_for(params.verb)
    scale_num, scale_den = params.scale.as_integer_ratio()
    offset_num, offset_den = params.offset.as_integer_ratio()
    b_num: Any
    b_num, b_den = (b, 1) if isinstance(b, np.ndarray) else Fraction(b).as_integer_ratio()

    # An upper bound on every intermediate integer decides whether float64 can hold them.
    if verb.is_product or verb.is_quotient:
        op_bound = (max_magnitude(a) + 1) * (max_magnitude(b_num) + 1)
    else:
        op_bound = max_magnitude(a) + max_magnitude(b_num) + 2**33  # which leaves room for any alpha distance
    constants_bound = abs(scale_num) * offset_den + abs(offset_num) * scale_den + scale_den * offset_den
    exact, (a, b_num, alpha_distance) = choose_exact_arithmetic(
        op_bound * b_den * constants_bound, a, b_num, alpha_distance
    )

    # The operands in the order typed. `left op right` is the quotient, or any other result times b's denominator.
    left, right = a if verb.is_product else multiply_by(exact, a, b_den), b_num
    if params.number_is_a:
        left, right = right, left

    if verb.is_quotient:
        scaled_left = multiply_by(exact, left, scale_num * offset_den)
        numerator = exact.add(scaled_left, exact.multiply(right, offset_num * scale_den))
        return store_quotient(numerator, exact.multiply(right, scale_den * offset_den), store)

    combined = verb.formula(exact, left, right)
    if alpha_distance is not None:
        combined = np.maximum(combined, alpha_distance)
    numerator = multiply_by(exact, combined, scale_num * offset_den)
    if offset_num:
        numerator = exact.add(numerator, offset_num * scale_den * b_den)
    return store_quotient(numerator, b_den * scale_den * offset_den, store)


def _compute_in_floats(
    params: ArithmeticParams, a: Array, b: Any, alpha_distance: Array | None, store: StoreParams, is_quantized: bool
) -> Bounds:
    """Return the stored (a op b) × scale + offset, with each operation rounded to `params.float_dtype`."""
    verb = _reference_for(params.verb)

    def round_step(value: Any) -> Any:
        return round_to_float(value, str(params.float_dtype))

    a = round_step(a)
    b = round_step(b if isinstance(b, np.ndarray) else float(b))
    if params.b_is_weight:
        b = round_step(cv.divide(b, params.scale.denominator))

    if params.number_is_a:
        a, b = b, a
    value = verb.formula(cv, a, b)
    value = round_step(value if alpha_distance is None else np.maximum(value, alpha_distance))
    if not params.b_is_weight:
        value = round_step(cv.multiply(value, round_step(float(params.scale))))
    value = round_step(cv.add(value, round_step(float(params.offset))))
    if verb.is_quotient and store.dtype in INTEGER_RANGES and not is_quantized:
        value = np.where(b == 0, np.nan, value)  # which is stored as 0, and counted as clipped
    return store_values(value, store)


def _compute_alpha(params: ArithmeticParams, operands: list[ReferenceSamples], factor: Any, dtype: str) -> Array:
    """Return the result's alpha by `params.alpha_rule`. The rule "scaled" multiplies by `factor`, B's value."""
    b_includes_its_alpha = params.b_is_mask or (params.alpha_rule == "scaled" and operands[-1].operand.premultiply)
    smallest = minimum_alpha(operands[:1] if b_includes_its_alpha else operands, dtype)
    if params.alpha_rule == "sum":
        alpha = cv.multiply(cv.add(*(samples.alpha_as("float64") for samples in operands)), full_scale(dtype))
    elif params.alpha_rule != "scaled":
        return smallest
    elif params.b_is_mask:
        return np.where((factor != 0).any(axis=-1, keepdims=True), smallest, 0)
    else:
        product = cv.multiply(smallest, factor)
        alpha = (
            cv.divide(product, params.scale.denominator) if params.b_is_weight else cv.multiply(product, params.scale)
        )
    return store_values(alpha.clip(0, full_scale(dtype)), StoreParams(dtype)).low


def _activate(activation: Activation, float_type: str | None, samples: Array, store: StoreParams) -> Bounds:
    """Apply an activation to stored samples and store them again. With `float_type` None it is computed exactly."""
    if not float_type:
        return _activate_exactly(activation, samples, store)
    x = dequantize(samples, store.quant) if store.quant else samples
    value = _activate_in_floats(activation, x, float_type)
    if activation.name not in _TRANSCENDENTAL:  # the others have only one correct result in IEEE arithmetic
        return store_values(value, store)

    limits = np.finfo(float_type)
    underflow_slack = float(limits.tiny) if store.dtype in FLOAT_TYPES else 0
    slack = _ACTIVATION_ULPS * float(limits.eps) * np.abs(value) + underflow_slack
    if activation.name == "elu":
        slack = np.where(x >= 0, 0, slack)  # there it is x itself
    return store_with_slack(value, slack, store)


def _activate_exactly(activation: Activation, x: Array, store: StoreParams) -> Bounds:
    """Return the stored value of a rational activation of integers."""
    denominator = lcm(*(parameter.denominator for parameter in activation.parameters))
    numerators = [int(parameter * denominator) for parameter in activation.parameters]
    first, second = [*numerators, 0, 0][:2]  # it has up to two parameters
    x_bound = max_magnitude(x) + 6
    exact, [x] = choose_exact_arithmetic(x_bound * (x_bound + denominator + abs(first) + abs(second)), x)
    if activation.name == "hard-swish":
        return store_quotient(exact.multiply(x, exact.add(x, 3).clip(0, 6)), 6, store)

    # Each activation, multiplied by `denominator`. That is 1 for an activation without parameters.
    times_denominator: dict[str, Callable[[], Array]] = {
        "relu": lambda: x.clip(0, None),
        "bounded-relu": lambda: exact.multiply(x, denominator).clip(first, second),
        "leaky-relu": lambda: exact.add(
            exact.multiply(x.clip(0, None), denominator), exact.multiply(x.clip(None, 0), first)
        ),
        "linear": lambda: exact.add(exact.multiply(x, first), second),
        "abs": lambda: exact.absdiff(x, 0),
        "square": lambda: exact.multiply(x, x),
    }
    return store_quotient(times_denominator[activation.name](), denominator, store)


def _activate_in_floats(activation: Activation, x: Array, float_type: str) -> Array:
    """Return any activation of floats. Each operation whose result IEEE defines exactly is rounded to `float_type`."""
    parameters = [round_to_float(float(parameter), float_type) for parameter in activation.parameters]
    first, second = [*parameters, 0, 0][:2]  # it has up to two parameters

    def step(function: Callable[..., Array], *operands: Any) -> Array:
        return round_to_float(function(*operands), float_type)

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
        "tanh": lambda: cv.multiply(_tanh(step(cv.multiply, x, second)), first),
        "soft-relu": lambda: cv.add(x.clip(0, None), _log1p(cv.exp(-np.abs(x)))),
        "elu": lambda: np.where(x >= 0, x, cv.multiply(_expm1(x.clip(None, 0)), first)),
    }
    return functions[activation.name]()


def _expm1(x: Array) -> Array:
    """Return eˣ − 1 for x ≤ 0, by Kahan's quotient, which keeps its digits near 0."""
    power = cv.exp(x)
    naive = cv.subtract(power, 1)
    return np.where(power == 1, x, np.where(x < -1, naive, cv.divide(cv.multiply(naive, x), cv.log(power))))


def _log1p(x: Array) -> Array:
    """Return ln(1 + x), corrected for the rounding of the sum, which keeps its digits near 0."""
    one_plus_x = cv.add(x, 1)
    return np.where(one_plus_x == 1, x, cv.divide(cv.multiply(cv.log(one_plus_x), x), cv.subtract(one_plus_x, 1)))


def _tanh(x: Array) -> Array:
    """Return the hyperbolic tangent, from e^(−2|x|) − 1, which cannot overflow."""
    decay = _expm1(cv.multiply(np.abs(x), -2))
    return np.copysign(cv.divide(decay, cv.add(decay, 2)), x)
