"""`normalize --method lrn`: x / (k + alpha·Σx²)^beta."""

from collections.abc import Mapping
from math import sqrt

from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES, common_type, itemsize, real_type
from imgops.core.option_values import Real
from imgops.core.recipe import LrnParams, Recipe
from imgops.devices import device_of
from imgops.devices.denormals import SMALLEST_SAFE
from imgops.engine.blocks import Block
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import input_value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, normalization_plan, normalized
from imgops.ops.normalize.windows import CHANNELS, COLUMNS, ROWS, planar, window_sum
from imgops.ops.samples import samples_of

_SAFE_IN_FLOAT32 = 1e25  # beyond this, or below its inverse, a step on the way would overflow or lose digits
_SAFE_IN_FLOAT64 = 1e280
_RESCALING = 2.0**600  # brings the square of any float64 that is not safe into the safe range


class LrnOperation(NormalizeOperation[LrnParams]):
    by_neighbours = True
    is_slow = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[LrnParams]:
        options, a = aligned.options, aligned.main_operands[0]
        if a.quant or options.quant_out:
            work = "float32"
        elif options.dtype in INTEGER_RANGES:
            work = "float64"
        else:
            work = common_type(a.dtype, options.dtype or "float32", "float32")
        constants = options.alpha, options.beta, options.k
        params = LrnParams(options.region == "within", options.size or 5, *constants, options.average, work)
        return normalization_plan(
            aligned, params, real_type(a.dtype) if a.dtype in INTEGER_RANGES and not a.quant else a.dtype
        )

    def build_kernel(
        self, recipe: Recipe[LrnParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        params = recipe.params
        a = samples_of(recipe, 0)
        reals = Formula(a.real(params.work) if a.missing is None else where(a.missing, 0, a.real(params.work)))

        def window(block: Block) -> Array:
            x = block.arrays[0] if len(reals.steps) == 1 else evaluate(reals, block._replace(scratch=None))[0]
            device, result = block.device, _normalized(x, params)
            if device.flushes(params.work):
                device.require_no_denormals([(device.xp.abs(result) < SMALLEST_SAFE[params.work]) & (x != 0)])
            return block.crop(result)

        values = input_value(len(recipe.operands), params.work, recipe.channels)
        halo = params.size // 2 if params.within else 0
        return Kernel(normalized(recipe, values, count), window, halo, 2 * itemsize(params.work))


def _sums_of_squares(x: Array, params: LrnParams) -> Array:
    """Return the sum of the squares in each sample's window."""
    sums = x * x
    for axis in (COLUMNS, ROWS) if params.within else (CHANNELS,):
        sums = window_sum(sums, axis, [1] * (params.size // 2))
    return sums


def _alpha(params: LrnParams) -> float:
    """Return what the sum of squares is multiplied by."""
    window = params.size**2 if params.within else params.size
    return float(params.alpha / window if params.average else params.alpha)


def _normalized(x: Array, params: LrnParams) -> Array:
    """Compute lrn in x's float type, and by a slower way where a step would overflow or lose digits."""
    device = device_of(x)
    if not params.within:
        x = planar(x)
    base = _sums_of_squares(x, params)
    base *= _alpha(params)
    base += float(params.k)
    is_float32 = x.dtype == device.xp.float32
    unsafe = _unsafe(base, params, _SAFE_IN_FLOAT32 if is_float32 else _SAFE_IN_FLOAT64)
    result = x / _power(base, float(params.beta))
    if unsafe is None:
        return result
    if is_float32:
        wide = _normalized(device.astype(x, "float64"), params)
        return device.xp.where(unsafe, device.astype(wide, "float32"), result)
    if params.alpha:  # a NaN is then the samples' own, and not 0 times a sum that overflowed
        unsafe = unsafe & ~device.xp.isnan(base)
    if not device.number(device.xp.any(unsafe)):
        return result
    return device.xp.where(unsafe, _rescaled(x, params), result)


def _rescaled(x: Array, params: LrnParams) -> Array:
    """Compute lrn of float64 samples of any size, from the fourth root of the base, which always fits float64."""
    device = device_of(x)
    xp, sums = device.xp, _sums_of_squares(x, params)
    huge, tiny = sums > _SAFE_IN_FLOAT64, sums < 1 / _SAFE_IN_FLOAT64
    sums = xp.where(huge, _sums_of_squares(x / _RESCALING, params), sums)
    sums = xp.where(tiny, _sums_of_squares(x * _RESCALING, params), sums)
    # The true sum is now sums × root_unit⁴, and `root` is the base's square root over root_unit.
    root_unit = xp.where(huge, sqrt(_RESCALING), xp.where(tiny, 1 / sqrt(_RESCALING), xp.ones_like(sums)))
    root = xp.hypot(sqrt(params.k) / root_unit, sqrt(_alpha(params)) * device.sqrt(sums) * root_unit)
    half_power = xp.pow(device.sqrt(root) * device.sqrt(root_unit), 2 * float(params.beta))
    return x / half_power / half_power


def _unsafe(base: Array, params: LrnParams, safe: float) -> Array | None:
    """Return where the base or its power may lie outside 1 / safe to safe, or None if that is nowhere."""
    top = safe ** (1 / max(abs(float(params.beta)), 1))
    bottom = max(1, float(params.alpha)) / top
    tiny_alpha = 0 < params.alpha < 1 / safe
    device = device_of(base)
    low_enough = device.number(device.xp.max(base)) < top
    if low_enough and (params.k > bottom or device.number(device.xp.min(base)) > bottom) and not tiny_alpha:
        return None
    return ~((base > bottom) & (base < top)) | tiny_alpha


def _power(base: Array, beta: float) -> Array:
    """The usual exponents take roots, which are faster."""
    device = device_of(base)
    if beta not in (0.5, 0.75):
        return base if beta == 1 else device.xp.pow(base, beta)
    power = device.sqrt(base)
    if beta == 0.75:
        power *= device.sqrt(power)
    return power
