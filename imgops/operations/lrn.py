"""`normalize --method lrn`: x / (k + alpha·Σx²)^beta."""

from math import sqrt

from imgops.devices import device_of
from imgops.devices.denormals import SMALLEST_SAFE
from imgops.model import Array, Block
from imgops.operations.home import Call, Decision, Program
from imgops.operations.normalization import NormalizationHome, decision, normalized
from imgops.operations.samples import samples_of
from imgops.operations.windows import CHANNELS, COLUMNS, ROWS, planar, window_sum
from imgops.spec.dtypes import RANGES, common_type, itemsize, real_type
from imgops.spec.recipe import Lrn, Recipe
from imgops.spec.values import Real
from imgops.steps.expression import given, where
from imgops.steps.formula import Formula
from imgops.steps.run import run

_SAFE_IN_FLOAT32 = 1e25  # beyond this, or below its inverse, a step on the way would overflow or lose digits
_SAFE_IN_FLOAT64 = 1e280
_RESCALING = 2.0**600  # brings the square of any float64 that is not safe into the safe range


class LrnHome(NormalizationHome):
    by_neighbours = True

    def decide(self, call: Call) -> Decision:
        options, a = call.options, call.sides[0]
        if a.quant or "quant_out" in options:
            work = "float32"
        elif options["dtype"] in RANGES:
            work = "float64"
        else:
            work = common_type(a.dtype, options["dtype"] or "float32", "float32")
        constants = options["alpha"], options["beta"], options["k"]
        operation = Lrn(options["region"] == "within", options["size"] or 5, *constants, "average" in options, work)
        return decision(call, operation, real_type(a.dtype) if a.dtype in RANGES and not a.quant else a.dtype)

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        operation: Lrn = recipe.operation
        a = samples_of(recipe, 0)
        reals = Formula(a.real(operation.work) if a.missing is None else where(a.missing, 0, a.real(operation.work)))

        def window(block: Block) -> Array:
            x = block.arrays[0] if len(reals.steps) == 1 else run(reals, block._replace(scratch=None))[0]
            device, result = block.device, _normalized(x, operation)
            if device.flushes(operation.work):
                device.require_no_denormals([(device.xp.abs(result) < SMALLEST_SAFE[operation.work]) & (x != 0)])
            return block.crop(result)

        values = given(len(recipe.operands), operation.work, recipe.channels)
        halo = operation.size // 2 if operation.within else 0
        return Program(normalized(recipe, values, count), window, halo, 2 * itemsize(operation.work))


def _sums_of_squares(x: Array, operation: Lrn) -> Array:
    """Return the sum of the squares in each sample's window."""
    sums = x * x
    for axis in (COLUMNS, ROWS) if operation.within else (CHANNELS,):
        sums = window_sum(sums, axis, [1] * (operation.size // 2))
    return sums


def _alpha(operation: Lrn) -> float:
    """Return what the sum of squares is multiplied by."""
    window = operation.size**2 if operation.within else operation.size
    return float(operation.alpha / window if operation.average else operation.alpha)


def _normalized(x: Array, operation: Lrn) -> Array:
    """Compute lrn in x's float type, and by a slower way where a step would overflow or lose digits."""
    device = device_of(x)
    if not operation.within:
        x = planar(x)
    base = _sums_of_squares(x, operation)
    base *= _alpha(operation)
    base += float(operation.k)
    is_float32 = x.dtype == device.xp.float32
    unsafe = _unsafe(base, operation, _SAFE_IN_FLOAT32 if is_float32 else _SAFE_IN_FLOAT64)
    result = x / _power(base, float(operation.beta))
    if unsafe is None:
        return result
    if is_float32:
        wide = _normalized(device.astype(x, "float64"), operation)
        return device.xp.where(unsafe, device.astype(wide, "float32"), result)
    if operation.alpha:  # a NaN is then the samples' own, and not 0 times a sum that overflowed
        unsafe = unsafe & ~device.xp.isnan(base)
    if not device.number(device.xp.any(unsafe)):
        return result
    return device.xp.where(unsafe, _rescaled(x, operation), result)


def _rescaled(x: Array, operation: Lrn) -> Array:
    """Compute lrn of float64 samples of any size, from the fourth root of the base, which always fits float64."""
    device = device_of(x)
    xp, sums = device.xp, _sums_of_squares(x, operation)
    huge, tiny = sums > _SAFE_IN_FLOAT64, sums < 1 / _SAFE_IN_FLOAT64
    sums = xp.where(huge, _sums_of_squares(x / _RESCALING, operation), sums)
    sums = xp.where(tiny, _sums_of_squares(x * _RESCALING, operation), sums)
    # The true sum is now sums × root_unit⁴, and `root` is the base's square root over root_unit.
    root_unit = xp.where(huge, sqrt(_RESCALING), xp.where(tiny, 1 / sqrt(_RESCALING), xp.ones_like(sums)))
    root = xp.hypot(sqrt(operation.k) / root_unit, sqrt(_alpha(operation)) * device.sqrt(sums) * root_unit)
    half_power = xp.pow(device.sqrt(root) * device.sqrt(root_unit), 2 * float(operation.beta))
    return x / half_power / half_power


def _unsafe(base: Array, operation: Lrn, safe: float) -> Array | None:
    """Return where the base or its power may lie outside 1 / safe to safe, or None if that is nowhere."""
    top = safe ** (1 / max(abs(float(operation.beta)), 1))
    bottom = max(1, float(operation.alpha)) / top
    tiny_alpha = 0 < operation.alpha < 1 / safe
    device = device_of(base)
    low_enough = device.number(device.xp.max(base)) < top
    if low_enough and (operation.k > bottom or device.number(device.xp.min(base)) > bottom) and not tiny_alpha:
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
