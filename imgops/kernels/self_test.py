"""Compares a device with numpy on a few thousand test samples, before its results for a formula are trusted.

The numba backend tests its compiled loops with `make_test_samples` and `find_mismatches` too.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from imgops.core.arrays import Array, full_region, numpy_type
from imgops.core.dtypes import ALL_INTEGER_RANGES, FLOAT_TYPES
from imgops.core.header import Shape
from imgops.devices.host import COMPUTE_ON_HOST, Device
from imgops.engine.blocks import Block
from imgops.errors import MismatchError
from imgops.kernels.formula import Formula, Step
from imgops.kernels.numpy_backend import NumpyRunner
from imgops.kernels.tables import is_inexact

if TYPE_CHECKING:
    from imgops.devices.library import LibraryDevice

_SAMPLES = 8192
_INEXACT_ULPS = 16  # by how much two libraries' inexact functions may differ, as each may be a few units off


@np.errstate(all="ignore")
def self_test_device(formula: Formula, device: Device) -> None:
    """Raise a MismatchError unless the device, which is not the host, computes this formula as numpy does.

    Pixels in which the device may flush a value to 0 are left out. Success is cached for each device.
    """
    if ("self-tested", device) in formula.cache or not device.holds_samples:
        return
    for steps, outputs, ulps in _test_cases(formula):
        _compare_with_numpy(steps, outputs, ulps, cast("LibraryDevice", device))
    formula.cache["self-tested", device] = True


def _test_cases(formula: Formula) -> Iterator[tuple[list[Step], Sequence[int | None], int]]:
    """Yield the parts of a formula to test: their steps, their outputs, and the tolerance in units in the last place.

    A step is inexact if its last bits may differ between libraries. First comes the whole formula, with each inexact
    step replaced by its first operand, and that must match exactly. Then each kind of inexact step is tested alone.
    """
    exact = [step._replace(op="broadcast", args=step.args[:1]) if is_inexact(step) else step for step in formula.steps]
    yield exact, formula.outputs, 0

    inexact_kinds = {(step.op, step.dtype, len(step.args)) for step in formula.steps if is_inexact(step)}
    for op, dtype, arity in sorted(inexact_kinds):
        steps = [Step("input", (), dtype, channels=1, detail=index) for index in range(arity)]
        steps.append(Step(op, tuple(range(arity)), dtype, channels=1))
        yield steps, [len(steps) - 1], _INEXACT_ULPS


def _compare_with_numpy(
    steps: Sequence[Step], outputs: Sequence[int | None], ulps: int, device: "LibraryDevice"
) -> None:
    """Run the steps on the device and with numpy, and raise a MismatchError that names the first difference."""
    from imgops.kernels.array_api_backend import DeviceRunner

    host_block = _make_test_block(steps)
    device_block = host_block._replace(arrays=[device.from_host(array) for array in host_block.arrays])
    device_outputs, underflows = DeviceRunner(steps, outputs, device).outputs_and_underflows(device_block)
    near_underflow = _pixels_near_underflow(device_block, underflows, device)

    for device_output, expected in zip(device_outputs, NumpyRunner(steps, outputs)(host_block), strict=True):
        if device_output is None:
            continue
        actual = device.to_host(device_output)
        wrong = find_mismatches(actual, expected, ulps) & ~near_underflow
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            pixel, channel = index[:-1], index[-1]
            inputs = [array for array in host_block.arrays if array is not None]
            operands = [str(array[pixel][channel % array.shape[-1]]) for array in inputs]
            raise MismatchError(
                f"{device.name} fails the self-test of this formula: for {' and '.join(operands)} it gives "
                f"{actual[index]!s} where numpy gives {expected[index]!s}; {COMPUTE_ON_HOST}"
            )


def _pixels_near_underflow(block: Block, underflows: Sequence[Any], device: Device) -> Array:
    """Return the pixels that a device which flushes denormals is not trusted with.

    In those, a step underflows or an input is nonzero and below SMALLEST_SAFE, which also covers small normal numbers.
    """
    pixels = np.zeros((*block.extent, 1), bool)
    tiny_inputs = device.near_denormal_masks(array for array in block.arrays if array is not None)
    for mask in [*tiny_inputs, *underflows]:
        pixels |= device.to_host(mask).any(axis=-1, keepdims=True)
    return pixels


def _make_test_block(steps: Sequence[Step]) -> Block:
    """Return a block with test samples for each input of the steps.

    The samples lie along a first axis of their own, before any axis along which a constant varies.
    """
    rank = max([3, *(-step.detail.axis for step in steps if step.op == "constant")])
    pixels = max(_SAMPLES // max(step.channels for step in steps), 1)
    extent = (pixels, *[1] * (rank - 1))

    inputs = {step.detail: step for step in steps if step.op == "input"}
    if not inputs:
        return Block(full_region(extent), [np.zeros((*extent, 1))])
    arrays: list[Array | None] = [None] * (max(inputs) + 1)
    for index, step in inputs.items():
        arrays[index] = make_test_samples((*extent, step.channels), step.dtype, seed=index)
    return Block(full_region(extent), arrays)


@np.errstate(all="ignore")
def make_test_samples(shape: Shape, dtype: str, seed: int) -> Array:
    """Return test samples of which half are edge cases of the type, and half are random numbers of all magnitudes."""
    random = np.random.default_rng(seed)
    if dtype in FLOAT_TYPES:
        ordinary = random.standard_normal(shape) * 10.0 ** random.integers(-2, 5, shape)
    else:
        low, high = ALL_INTEGER_RANGES.get(dtype, (0, 1))
        shifts = random.integers(0, high.bit_length(), shape) * random.integers(0, 2, shape)
        ordinary = random.integers(low, high, shape, endpoint=True) >> shifts
    edge_cases = random.choice(_edge_cases(dtype), shape)
    return np.where(random.random(shape) < 0.5, edge_cases, ordinary.astype(edge_cases.dtype))


def _edge_cases(dtype: str) -> Array:
    """Return a type's limits and values near 0. For floats, add rounding ties, a denormal, infinity and NaN."""
    if dtype not in FLOAT_TYPES:
        low, high = ALL_INTEGER_RANGES.get(dtype, (0, 1))
        values = (low, low + 1, -2, -1, 0, 1, 2, 3, high // 2, high // 2 + 1, high - 1, high)
        return np.array([value for value in values if low <= value <= high], dtype)
    limits = np.finfo("float32" if dtype == "bfloat16" else dtype)
    ties = (0.5, 1.5, 2.5, 255.5)
    magnitudes = np.array([0, 1, *ties, 2.0**31, 1e20, limits.tiny / 8, limits.tiny, limits.max, np.inf, np.nan])
    return np.concatenate([magnitudes, -magnitudes]).astype(numpy_type(dtype))


def find_mismatches(actual: Array, expected: Array, ulps: int = 0) -> Array:
    """Return where two arrays differ. Floats may be `ulps` units in the last place apart, or both be NaN."""
    if expected.dtype.name not in FLOAT_TYPES:
        return actual != expected
    x, y = actual.astype(np.float64), expected.astype(np.float64)
    is_near = np.abs(x - y) <= ulps * np.spacing(np.abs(expected)).astype(np.float64)
    return ~((x == y) | is_near | (np.isnan(x) & np.isnan(y)))
