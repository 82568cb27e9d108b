"""Finds where a formula underflows, for devices that flush denormals to 0.

Looking at a step's result takes several passes over memory. So a lower bound on the size of every value other than 0
is carried through the formula, and only the steps that could fall below the normal numbers are looked at.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf, log
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, SIGNIFICAND_BITS, WORKING_RANGES
from imgops.devices.denormals import SMALLEST_NORMAL, SMALLEST_SAFE
from imgops.devices.library import LibraryDevice
from imgops.kernels.formula import Step

Check = Callable[..., Any]  # takes a step's result and its operands, and gives True where the result may be wrong

# A result of these that is not 0 is at least as large as the last bit of the smaller operand, or of 1.
_LOSE_LEADING_BITS = ("add", "subtract", "remainder", "floor_divide", "log", "log1p", "expm1", "tanh", "asinh")


def _smallest_denormal(dtype: str) -> float:
    return SMALLEST_NORMAL[dtype] * 2.0 ** (1 - SIGNIFICAND_BITS[dtype])


def _smallest_size(values: Sequence[float] | Array) -> float:
    """Return the smallest magnitude among the values that are not 0."""
    sizes = np.abs(np.asarray(values, np.float64))
    return float(np.min(sizes, where=sizes > 0, initial=inf))


def _largest_size(step: Step, steps: Sequence[Step]) -> float:
    """Return an upper bound on the magnitude of a step's values. It is known only for constants and integers."""
    if step.op == "constant":
        return max(1, *map(abs, step.detail.values))
    if step.op in ("astype", "spread"):
        return _largest_size(steps[step.args[0]], steps)
    return WORKING_RANGES[step.dtype][1] + 1 if step.dtype in WORKING_RANGES else inf


def _lower_bound(step: Step, steps: Sequence[Step], bounds: Mapping[int, float], flushed: Collection[str]) -> float:
    """Return a lower bound on the magnitude of a float step's values other than 0, from those of its operands."""
    of_operands = [bounds[arg] for arg in step.args]
    match step.op:
        case "input":  # smaller samples never reach a device that flushes them
            return SMALLEST_SAFE[step.dtype] if step.dtype in flushed else _smallest_denormal(step.dtype)
        case "constant":
            return _smallest_size(step.detail.values)
        case "multiply":
            return of_operands[0] * of_operands[1]
        case "divide":
            return of_operands[0] / _largest_size(steps[step.args[1]], steps)
        case "exp" | "pow":
            return 0
        case op if op in _LOSE_LEADING_BITS:
            return min(of_operands) * 2.0 ** -SIGNIFICAND_BITS[step.dtype]
    return min(of_operands)


def _check(step: Step, device: LibraryDevice) -> Check | None:
    """Return what finds the step's underflows, or None if it has none unless its operands do."""
    xp, smallest_normal = device.xp, SMALLEST_NORMAL[step.dtype]

    def vanishes(result: Any) -> Any:
        return xp.abs(result) < smallest_normal

    match step.op:
        case "constant":  # a denormal one spoils every sample
            return lambda result: xp.ones_like(result, dtype=xp.bool)
        case "add":
            return lambda result, x, y: vanishes(result) & (x != -y)
        case "subtract":
            return lambda result, x, y: vanishes(result) & (x != y)
        case "multiply":
            return lambda result, x, y: vanishes(result) & (x != 0) & (y != 0)
        case "divide" | "pow":
            return lambda result, x, y: vanishes(result) & (x != 0) & xp.isfinite(y)
        case "astype":
            return lambda result, x: vanishes(result) & (x != 0)
        case "exp":
            rounds_to_zero = log(_smallest_denormal(step.dtype)) - 1
            return lambda result, x: vanishes(result) & (x > rounds_to_zero)
        case "remainder" | "floor_divide":  # it is the remainder on the way that would underflow
            return lambda result, x, y: device.near_denormal(x) | device.near_denormal(y)
    return None


def underflow_checks(
    steps: Sequence[Step],
    order: Sequence[int],
    tables: Mapping[int, Array],
    flushed: Collection[str],
    device: LibraryDevice,
) -> dict[int, Check]:
    """Return a check for each step in `order` that could give a denormal in one of the `flushed` types.

    `tables` has the values of the steps that are looked up instead of computed.
    """
    bounds, checks = dict[int, float](), dict[int, Check]()
    for number in order:
        step = steps[number]
        if step.dtype not in FLOAT_TYPES:
            bounds[number] = 1
            continue
        bound = _smallest_size(tables[number]) if number in tables else _lower_bound(step, steps, bounds, flushed)
        if step.dtype in flushed and bound < SMALLEST_NORMAL[step.dtype]:
            if number in tables:
                checks[number] = lambda result, *operands: device.near_denormal(result)
            elif check := _check(step, device):
                checks[number] = check
            if number in checks:
                bound = SMALLEST_NORMAL[step.dtype]  # or the check fails, and nothing that follows is used
        bounds[number] = min(bound, 1)  # which is also a bound on a root or a rounded value
    return checks
