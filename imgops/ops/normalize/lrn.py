"""`normalize --method lrn`: local response normalization, x / (k + alpha·Σx²)^beta.

The sum runs over neighbouring channels, or with --region within over a square of pixels. The term in brackets is called
the base here. Where it would overflow or lose digits, float32 falls back on float64, and float64 on rescaled samples.
"""

from collections.abc import Mapping
from math import sqrt

from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES, common_type, float_result_type, itemsize
from imgops.core.option_types import Real
from imgops.core.params import LrnParams
from imgops.core.recipe import Recipe
from imgops.devices import device_of
from imgops.devices.denormals import SMALLEST_SAFE
from imgops.engine.blocks import Block
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import input_value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import (
    CHANNELS,
    COLUMNS,
    ROWS,
    NormalizeOperation,
    build_normalized_formula,
    make_planar,
    plan_normalization,
    window_sum,
)
from imgops.ops.samples import samples_of_input

_DEFAULT_SIZE = 5
_SAFE_IN_FLOAT32 = 1e25  # beyond this, or below its inverse, an intermediate value would overflow or lose digits
_SAFE_IN_FLOAT64 = 1e280
_RESCALING = 2.0**600  # brings the square of any float64 that is not safe into the safe range


class LrnOperation(NormalizeOperation[LrnParams]):
    """Divides each sample by a power of the sum of its neighbours' squares."""

    always_needs_channel_axis = True
    is_slow = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[LrnParams]:
        """Choose the float type to compute in. The result has A's type, except that plain integers give floats."""
        options = aligned.options
        a = aligned.main_operands[0]
        if a.quant or options.quant_out:
            float_type = "float32"
        elif options.dtype in INTEGER_RANGES:
            float_type = "float64"
        else:
            float_type = common_type(a.dtype, options.dtype or "float32", "float32")

        is_within = options.region == "within"
        size = options.size or _DEFAULT_SIZE
        params = LrnParams(is_within, size, options.alpha, options.beta, options.k, options.average, float_type)
        dtype = float_result_type(a.dtype) if a.dtype in INTEGER_RANGES and not a.quant else a.dtype
        return plan_normalization(aligned, params, dtype)

    def build_kernel(
        self, recipe: Recipe[LrnParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel whose window function computes lrn. A missing neighbour counts as 0."""
        params = recipe.params
        a = samples_of_input(recipe, 0)
        real_values = a.real(params.float_dtype)
        conversion = Formula(real_values if a.missing is None else where(a.missing, 0, real_values))
        needs_conversion = len(conversion.steps) > 1  # the first step is the input itself

        def normalize_block(block: Block) -> Array:
            x = evaluate(conversion, block._replace(scratch=None))[0] if needs_conversion else block.arrays[0]
            result = _compute_lrn(x, params)
            device = block.device
            if device.flushes_denormals(params.float_dtype):
                may_have_underflowed = (device.xp.abs(result) < SMALLEST_SAFE[params.float_dtype]) & (x != 0)
                device.require_no_denormals([may_have_underflowed])
            return block.crop(result)

        window_result = input_value(len(recipe.operands), params.float_dtype, recipe.channel_count)
        return Kernel(
            build_normalized_formula(recipe, window_result, marks_clipped),
            normalize_block,
            halo=params.size // 2 if params.is_within_channel else 0,
            window_sample_bytes=2 * itemsize(params.float_dtype),
        )


def _compute_lrn(x: Array, params: LrnParams) -> Array:
    """Return lrn in x's float type, computed by a slower way where a value would overflow or lose digits."""
    device = device_of(x)
    xp = device.xp
    if not params.is_within_channel:
        x = make_planar(x)
    base = _sums_of_squares(x, params)
    base *= _effective_alpha(params)
    base += float(params.k)

    is_float32 = x.dtype == xp.float32
    is_unsafe = _find_unsafe_bases(base, params, _SAFE_IN_FLOAT32 if is_float32 else _SAFE_IN_FLOAT64)
    result = x / _power(base, float(params.beta))
    if is_unsafe is None:
        return result

    if is_float32:
        from_float64 = _compute_lrn(device.astype(x, "float64"), params)
        return xp.where(is_unsafe, device.astype(from_float64, "float32"), result)
    if params.alpha:  # a NaN base then comes from a NaN sample, and not from 0 × a sum that overflowed
        is_unsafe = is_unsafe & ~xp.isnan(base)
    if not device.number(xp.any(is_unsafe)):
        return result
    return xp.where(is_unsafe, _compute_lrn_rescaled(x, params), result)


def _compute_lrn_rescaled(x: Array, params: LrnParams) -> Array:
    """Return lrn of float64 samples of any size, from the fourth root of the base, which always fits float64."""
    device = device_of(x)
    xp = device.xp
    sums = _sums_of_squares(x, params)
    is_huge = sums > _SAFE_IN_FLOAT64
    is_tiny = sums < 1 / _SAFE_IN_FLOAT64
    sums = xp.where(is_huge, _sums_of_squares(x / _RESCALING, params), sums)
    sums = xp.where(is_tiny, _sums_of_squares(x * _RESCALING, params), sums)

    # The true sum is now sums × root_unit⁴, and `root` is the base's square root over root_unit.
    root_unit = xp.where(is_huge, sqrt(_RESCALING), xp.where(is_tiny, 1 / sqrt(_RESCALING), xp.ones_like(sums)))
    root = xp.hypot(sqrt(params.k) / root_unit, sqrt(_effective_alpha(params)) * device.sqrt(sums) * root_unit)
    fourth_root = device.sqrt(root) * device.sqrt(root_unit)
    half_power = xp.pow(fourth_root, 2 * float(params.beta))
    return x / half_power / half_power


def _sums_of_squares(x: Array, params: LrnParams) -> Array:
    """Return the sum of the squares in each sample's window."""
    sums = x * x
    for axis in (COLUMNS, ROWS) if params.is_within_channel else (CHANNELS,):
        sums = window_sum(sums, axis, [1] * (params.size // 2))
    return sums


def _effective_alpha(params: LrnParams) -> float:
    """Return what the sum of squares is multiplied by: alpha, divided by the window's sample count under --average."""
    window_samples = params.size**2 if params.is_within_channel else params.size
    return float(params.alpha / window_samples if params.average else params.alpha)


def _find_unsafe_bases(base: Array, params: LrnParams, limit: float) -> Array | None:
    """Return where the base or its power may lie outside 1 / limit to limit, or None if that is nowhere."""
    highest = limit ** (1 / max(abs(float(params.beta)), 1))
    lowest = max(1, float(params.alpha)) / highest
    alpha_is_tiny = 0 < params.alpha < 1 / limit

    device = device_of(base)
    all_low_enough = device.number(device.xp.max(base)) < highest
    if all_low_enough and (params.k > lowest or device.number(device.xp.min(base)) > lowest) and not alpha_is_tiny:
        return None
    return ~((base > lowest) & (base < highest)) | alpha_is_tiny


def _power(base: Array, beta: float) -> Array:
    """Return base ** beta. The usual exponents 0.5 and 0.75 take square roots, which are faster."""
    device = device_of(base)
    if beta not in (0.5, 0.75):
        return base if beta == 1 else device.xp.pow(base, beta)
    power = device.sqrt(base)
    if beta == 0.75:
        power *= device.sqrt(power)
    return power
