"""`normalize --method lrn`: x / (k + alpha·Σx²)^beta."""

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


def _normalized(x: Array, operation: Lrn) -> Array:
    """In x's float type; but where float32 would not do, float64 stands in."""
    device = device_of(x)
    axes = (COLUMNS, ROWS) if operation.within else (CHANNELS,)
    if not operation.within:
        x = planar(x)
    base = x * x
    for axis in axes:
        base = window_sum(base, axis, [1] * (operation.size // 2))
    base *= float(operation.alpha / (operation.size ** len(axes) if operation.average else 1))
    base += float(operation.k)
    unsafe = _unsafe(base, operation) if x.dtype == device.xp.float32 else None
    result = x / _power(base, float(operation.beta))
    if unsafe is None:
        return result
    wide = _normalized(device.astype(x, "float64"), operation)
    return device.xp.where(unsafe, device.astype(wide, "float32"), result)


def _unsafe(base: Array, operation: Lrn) -> Array | None:
    top = _SAFE_IN_FLOAT32 ** (1 / max(abs(float(operation.beta)), 1))
    bottom = max(1, float(operation.alpha)) / top
    tiny_alpha = 0 < operation.alpha < 1 / _SAFE_IN_FLOAT32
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
