"""Holds a device or a compiled loop against numpy, on a few thousand samples that favour the hard cases."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from imgops.core.arrays import Array, full_region, numpy_type
from imgops.core.dtypes import FLOAT_TYPES, WORKING_RANGES
from imgops.core.header import Shape
from imgops.engine.blocks import Block
from imgops.errors import MismatchError
from imgops.kernels.formula import Formula, Step
from imgops.kernels.inexact import is_inexact
from imgops.kernels.on_numpy import Runner

_SAMPLES = 8192
_ULPS = 16  # by which two libraries' functions may differ, as each may be a few off


def _hard_values(dtype: str) -> Array:
    if dtype not in FLOAT_TYPES:
        low, high = WORKING_RANGES.get(dtype, (0, 1))
        values = (low, low + 1, -2, -1, 0, 1, 2, 3, high // 2, high // 2 + 1, high - 1, high)
        return np.array([value for value in values if low <= value <= high], dtype)
    limits = np.finfo("float32" if dtype == "bfloat16" else dtype)
    ties = (0.5, 1.5, 2.5, 255.5)
    sizes = np.array([0, 1, *ties, 2.0**31, 1e20, limits.tiny / 8, limits.tiny, limits.max, np.inf, np.nan])
    return np.concatenate([sizes, -sizes]).astype(numpy_type(dtype))


@np.errstate(all="ignore")
def hard_samples(shape: Shape, dtype: str, seed: int) -> Array:
    """Half are the type's limits, ties, denormals, NaN and infinity. The others are random, and of every size."""
    random = np.random.default_rng(seed)
    if dtype in FLOAT_TYPES:
        ordinary = random.standard_normal(shape) * 10.0 ** random.integers(-2, 5, shape)
    else:
        low, high = WORKING_RANGES.get(dtype, (0, 1))
        shifts = random.integers(0, high.bit_length(), shape) * random.integers(0, 2, shape)
        ordinary = random.integers(low, high, shape, endpoint=True) >> shifts
    hard = random.choice(_hard_values(dtype), shape)
    return np.where(random.random(shape) < 0.5, hard, ordinary.astype(hard.dtype))


def disagreeing(found: Array, expected: Array, ulps: int = 0) -> Array:
    """Where they differ by more than so many units in the last place. NaN is like NaN, and 0 like −0."""
    if expected.dtype.name not in FLOAT_TYPES:
        return found != expected
    x, y = found.astype(np.float64), expected.astype(np.float64)
    near = np.abs(x - y) <= ulps * np.spacing(np.abs(expected)).astype(np.float64)
    return ~((x == y) | near | (np.isnan(x) & np.isnan(y)))


def _parts(formula: Formula) -> Iterator[tuple[list[Step], Sequence[int | None], int]]:
    """Steps, their outputs and their tolerance. Inexact steps are tried alone, so that all the rest must be exact."""
    exact = [step._replace(op="spread", args=step.args[:1]) if is_inexact(step) else step for step in formula.steps]
    yield exact, formula.outputs, 0
    inexact = {(step.op, step.dtype, len(step.args)) for step in formula.steps if is_inexact(step)}
    for op, dtype, count in sorted(inexact):
        inputs = [Step("input", (), dtype, 1, index) for index in range(count)]
        yield [*inputs, Step(op, tuple(range(count)), dtype, 1)], [count], _ULPS


def _hard_block(steps: Sequence[Step]) -> Block:
    """Its samples lie along an axis of their own, before any that a constant runs along."""
    axes = max([3, *(-step.detail.axis for step in steps if step.op == "constant")])
    extent = (max(_SAMPLES // max(step.channels for step in steps), 1), *[1] * (axes - 1))
    inputs = {step.detail: step for step in steps if step.op == "input"}
    arrays = [
        hard_samples((*extent, inputs[index].channels), inputs[index].dtype, index) if index in inputs else None
        for index in range(max(inputs, default=0) + 1)
    ]
    return Block(full_region(extent), arrays if inputs else [np.zeros((*extent, 1))])


def _pixels_with_denormals(block: Block, underflows: Sequence[Any], device: Any) -> Array:
    """Return where a real call would notice a denormal that the device flushes, and so compute on the host."""
    pixels = np.zeros((*block.extent, 1), bool)
    for mask in [*device.denormal_masks(x for x in block.arrays if x is not None), *underflows]:
        pixels |= device.get(mask).any(axis=-1, keepdims=True)
    return pixels


@np.errstate(all="ignore")
def self_test_device(formula: Formula, device: Any) -> None:
    """Refuse the device unless it computes this formula as numpy does, apart from denormals that it flushes."""
    from imgops.kernels.on_array_api import DeviceRunner

    if ("tried", device) in formula.prepared or not device.holds_samples:
        return
    for steps, outputs, ulps in _parts(formula):
        block = _hard_block(steps)
        moved = block._replace(arrays=[device.put(array) for array in block.arrays])
        results, underflows = DeviceRunner(steps, outputs, device).outputs_and_underflows(moved)
        left_to_host = _pixels_with_denormals(moved, underflows, device)
        for on_device, expected in zip(results, Runner(steps, outputs)(block), strict=True):
            if on_device is None:
                continue
            found = device.get(on_device)
            if (wrong := disagreeing(found, expected, ulps) & ~left_to_host).any():
                at = np.unravel_index(wrong.argmax(), wrong.shape)
                operands = [str(x[at[:-1]][at[-1] % x.shape[-1]]) for x in block.arrays if x is not None]
                raise MismatchError(
                    f"{device.name} fails the trial of this formula: for {' and '.join(operands)} it gives "
                    f"{found[at]!s} where numpy gives {expected[at]!s}; compute on another device, or with numpy"
                )
    formula.prepared["tried", device] = True
