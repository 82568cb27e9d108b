"""The steps whose last bits differ between libraries, and tables that give numpy's bits for them on any device."""

from collections.abc import Sequence

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, itemsize
from imgops.engine.blocks import Block
from imgops.kernels.formula import Step
from imgops.kernels.on_numpy import Runner

TRANSCENDENTAL = ("asinh", "exp", "expm1", "log", "log1p", "pow", "tanh")
INEXACT = (*TRANSCENDENTAL, "sqrt")  # PyTorch's float64 root on the CPU is not always the nearest float


def is_inexact(step: Step) -> bool:
    return step.op in INEXACT and step.dtype in FLOAT_TYPES


def _origins(steps: Sequence[Step]) -> list[frozenset[int] | None]:
    """For each step, the integers of up to 16 bits that it is a function of; None if there is more to it."""
    origins: list[frozenset[int] | None] = []
    for number, step in enumerate(steps):
        found = [origins[arg] for arg in step.args]
        if step.op == "constant":
            origins.append(frozenset() if len(step.detail.values) == 1 else None)
        elif step.dtype in INTEGER_RANGES and itemsize(step.dtype) <= 2:
            origins.append(frozenset([number]))
        elif None in found or step.op in ("input", "channels", "concat", "any", "all"):
            origins.append(None)
        else:
            origins.append(frozenset(origin for each in found for origin in each or ()))
    return origins


def _table(steps: Sequence[Step], number: int, origin: int) -> Array:
    """What numpy makes of the step, for each bit pattern of its origin."""
    dtype = steps[origin].dtype
    alone = [step._replace(channels=1) for step in steps[: number + 1]]
    alone[origin] = Step("input", (), dtype, 1, 0)
    samples = np.arange(256 ** itemsize(dtype)).astype(dtype).reshape(1, 1, -1, 1)
    with np.errstate(all="ignore"):
        [table] = Runner(alone, [number])(Block((slice(0, 1), slice(0, 1), slice(0, samples.size)), [samples]))
    return table.ravel()


def tabulated(steps: Sequence[Step]) -> tuple[list[Step], dict[int, Array]]:
    """The steps, and a table for each inexact one that depends on one small integer. That is then its only operand.

    So a quantized activation has the same bits everywhere.
    """
    changed, tables = list(steps), {}
    for number, (step, origins) in enumerate(zip(steps, _origins(steps), strict=True)):
        if is_inexact(step) and origins and len(origins) == 1:
            changed[number], tables[number] = step._replace(args=tuple(origins)), _table(steps, number, *origins)
    return changed, tables
