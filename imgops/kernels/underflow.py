"""Gives `array_api_backend` the checks that notice when a device has flushed a step's denormal result to 0.

Checking a step's result takes several passes over memory. So each step gets a lower bound on the magnitude of its
nonzero values, and only the steps whose bound is below the normal numbers are checked.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf, log
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import ALL_INTEGER_RANGES, FLOAT_TYPES, SIGNIFICAND_BITS
from imgops.devices.denormals import SMALLEST_NORMAL, SMALLEST_SAFE
from imgops.devices.library import LibraryDevice
from imgops.kernels.formula import Step

# Takes a step's result and its operands, and returns a boolean array that is true where the result may be wrong.
UnderflowCheck = Callable[..., Any]

# A nonzero result of these ops is no smaller than the last bit of the smallest operand (or of 1, if that is smaller).
_OPS_THAT_LOSE_LEADING_BITS = ("add", "subtract", "remainder", "floor_divide", "log", "log1p", "expm1", "tanh", "asinh")


def underflow_checks(
    steps: Sequence[Step],
    order: Sequence[int],
    tables: Mapping[int, Array],
    flushed: Collection[str],
    device: LibraryDevice,
) -> dict[int, UnderflowCheck]:
    """Return a check for each step in `order` that could give a denormal in one of the `flushed` types.

    `tables` has the look-up table of each step that is looked up instead of computed. Both dicts are by step number.
    """
    bounds: dict[int, float] = {}
    checks: dict[int, UnderflowCheck] = {}
    for number in order:
        step = steps[number]
        if step.dtype not in FLOAT_TYPES:
            bounds[number] = 1
            continue
        bound = _smallest_magnitude(tables[number]) if number in tables else _lower_bound(step, steps, bounds, flushed)
        if step.dtype in flushed and bound < SMALLEST_NORMAL[step.dtype]:
            if number in tables:
                checks[number] = lambda result, *operands: device.near_denormal(result)
            elif check := _build_check(step, device):
                checks[number] = check
            if number in checks:
                bound = SMALLEST_NORMAL[step.dtype]  # a smaller result fails the check, and is not used
        bounds[number] = min(bound, 1)  # a bound of at most 1 also holds for a root or a rounded value
    return checks


def _build_check(step: Step, device: LibraryDevice) -> UnderflowCheck | None:
    """Return the check for a step's underflows, or None if it can give a denormal only when an operand is one."""
    xp = device.xp
    smallest_normal = SMALLEST_NORMAL[step.dtype]

    def is_below_normal(result: Any) -> Any:
        return xp.abs(result) < smallest_normal

    match step.op:
        case "constant":  # a denormal constant spoils every sample
            return lambda result: xp.ones_like(result, dtype=xp.bool)
        case "add":
            return lambda result, x, y: is_below_normal(result) & (x != -y)
        case "subtract":
            return lambda result, x, y: is_below_normal(result) & (x != y)
        case "multiply":
            return lambda result, x, y: is_below_normal(result) & (x != 0) & (y != 0)
        case "divide" | "pow":
            return lambda result, x, y: is_below_normal(result) & (x != 0) & xp.isfinite(y)
        case "astype":
            return lambda result, x: is_below_normal(result) & (x != 0)
        case "exp":
            rounds_to_zero = log(_smallest_denormal(step.dtype)) - 1
            return lambda result, x: is_below_normal(result) & (x > rounds_to_zero)
        case "remainder" | "floor_divide":  # what would underflow is the intermediate remainder
            return lambda result, x, y: device.near_denormal(x) | device.near_denormal(y)
    return None


def _lower_bound(step: Step, steps: Sequence[Step], bounds: Mapping[int, float], flushed: Collection[str]) -> float:
    """Return a lower bound on the magnitude of a float step's nonzero values, given the earlier steps' `bounds`."""
    operand_bounds = [bounds[arg] for arg in step.args]
    match step.op:
        case "input":  # smaller samples never reach a device that flushes them
            return SMALLEST_SAFE[step.dtype] if step.dtype in flushed else _smallest_denormal(step.dtype)
        case "constant":
            return _smallest_magnitude(step.detail.values)
        case "multiply":
            return operand_bounds[0] * operand_bounds[1]
        case "divide":
            return operand_bounds[0] / _largest_magnitude(steps[step.args[1]], steps)
        case "exp" | "pow":
            return 0
        case op if op in _OPS_THAT_LOSE_LEADING_BITS:
            return min(operand_bounds) * 2.0 ** -SIGNIFICAND_BITS[step.dtype]
    return min(operand_bounds)


def _largest_magnitude(step: Step, steps: Sequence[Step]) -> float:
    """Return an upper bound on the magnitude of a step's values. It is infinite except for constants and integers."""
    if step.op == "constant":
        return max(1, *map(abs, step.detail.values))
    if step.op in ("astype", "broadcast"):
        return _largest_magnitude(steps[step.args[0]], steps)
    return ALL_INTEGER_RANGES[step.dtype][1] + 1 if step.dtype in ALL_INTEGER_RANGES else inf


def _smallest_magnitude(values: Sequence[float] | Array) -> float:
    """Return the smallest magnitude among the values that are not 0."""
    magnitudes = np.abs(np.asarray(values, np.float64))
    return float(np.min(magnitudes, where=magnitudes > 0, initial=inf))


def _smallest_denormal(dtype: str) -> float:
    """Return the smallest positive number of a float type."""
    return SMALLEST_NORMAL[dtype] * 2.0 ** (1 - SIGNIFICAND_BITS[dtype])
