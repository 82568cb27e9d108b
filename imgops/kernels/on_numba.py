"""Compiles a formula into one loop over contiguous numpy arrays, with numba. It gives numpy's bits, or is not used."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.channels import FEW
from imgops.engine.blocks import Block
from imgops.kernels.expression import UNBOUNDED
from imgops.kernels.formula import Formula, Step, needed
from imgops.kernels.inexact import TRANSCENDENTAL
from imgops.kernels.loop_source import loop_source
from imgops.kernels.on_numpy import Runner
from imgops.kernels.self_test import disagreeing, hard_samples

numba: Any = import_module("numba")  # by name, so that type checking neither needs nor reads it

_ACROSS_CHANNELS = ("channels", "concat", "any", "all")
_MOST_STEPS = 250  # a longer loop would take many seconds to compile
_TRIAL_ROWS, _TRIAL_LENGTH = 32, 301  # so that a row has whole vectors, and a rest


class Loop(NamedTuple):
    """`function(first, last, grid, result, *inputs, *tables)` computes those pixels. It frees the GIL."""

    function: Callable[..., None]
    pixels: int
    grid: Array
    tables: tuple[Array, ...]


@lru_cache(maxsize=64)
def _compiled(source: str, arrays: tuple[tuple[str, int], ...]) -> Callable[..., None]:
    """`arrays` has the type and rank of the result, and then of each input."""
    result, *inputs = (
        numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C", readonly=position > 0)
        for position, (dtype, rank) in enumerate(arrays)
    )
    scope: dict[str, Any] = {"np": np, "inf": inf, "nan": nan}
    exec(source, scope)
    signature = numba.void(numba.intp, numba.intp, numba.intp[:, ::1], result, *inputs)
    # Not `parallel`: numba's own threads abort the process after a fork, or when two threads call at once.
    return numba.njit(signature, nogil=True, error_model="numpy")(scope["loop"])


def _strides(x: Array, rank: int) -> list[int]:
    """In samples, and 0 where it spreads."""
    own = [stride // x.itemsize if size > 1 else 0 for size, stride in zip(x.shape, x.strides, strict=True)]
    return [0] * (rank - x.ndim) + own


def _grid(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> Array:
    """The axes in the order of the first array's memory, the innermost first. Those that run on are joined."""
    axes: list[list[int]] = []
    for axis in sorted((axis for axis, size in enumerate(shape) if size > 1), key=strides[0].__getitem__):
        along = [each[axis] for each in strides[1:]]
        if axes and along == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1][0] *= shape[axis]
        else:
            axes.append([shape[axis], *along])
    return np.array(axes or [[1] + [0] * (len(strides) - 1)], np.intp)


def _tables_as_inputs(steps: Sequence[Step], inputs: int, by_pixel: bool) -> tuple[list[Step], list[Array]]:
    """Constants that run along an axis of the loop become further inputs."""
    changed, tables = list(steps), list[Array]()
    for number, step in enumerate(steps):
        if step.op == "constant" and len(step.detail.values) > 1 and not (by_pixel and step.detail.axis == -1):
            changed[number] = step._replace(op="input", detail=inputs + len(tables))
            tables.append(np.array(step.detail.values, step.dtype).reshape(-1, *[1] * (-1 - step.detail.axis)))
    return changed if by_pixel else [step._replace(channels=1) for step in changed], tables


def _passes_trial(
    function: Callable[..., None], steps: Sequence[Step], output: int, arrays: Sequence[Array], moving: Sequence[bool]
) -> bool:
    """`arrays` are like those that it takes: the result, and then the inputs."""
    channels = {step.detail: step.channels for step in steps if step.op == "input"}
    inputs = [
        hard_samples((1, _TRIAL_ROWS, _TRIAL_LENGTH if moves else 1, channels.get(index, 1)), x.dtype.name, index)
        for index, (x, moves) in enumerate(zip(arrays[1:], moving, strict=True))
    ]
    [expected] = Runner(steps, [output])(Block(full_region((1, _TRIAL_ROWS, _TRIAL_LENGTH)), inputs))
    found = np.empty(expected.shape, expected.dtype)
    grid = np.array([[_TRIAL_LENGTH] + [0] * len(inputs), [_TRIAL_ROWS, *(x[0, 0].size for x in inputs)]], np.intp)
    ranked = [x.reshape(-1, *[1] * (like.ndim - 1)) for x, like in zip([found, *inputs], arrays, strict=True)]
    function(0, _TRIAL_ROWS * _TRIAL_LENGTH, grid, *ranked)
    return not disagreeing(found, expected).any()


def _suits_numba(steps: Sequence[Step], arrays: Sequence[Array]) -> bool:
    """It has no 16-bit floats, and its functions would be slower than numpy's and differ in the last bit."""
    dtypes = {step.dtype for step in steps} | {x.dtype.name for x in arrays}
    has_the_types = dtypes.isdisjoint({"float16", "bfloat16", UNBOUNDED})
    return has_the_types and len(steps) <= _MOST_STEPS and not any(step.op in TRANSCENDENTAL for step in steps)


@np.errstate(all="ignore")
def compiled_loop(formula: Formula, arrays: Sequence[Array], working: Sequence[Array]) -> Loop | None:
    """The loop for the formula's first output; None where numpy is to do the work.

    `arrays` are a result and the inputs, each C-contiguous, and `working` their views on the working axes.
    """
    # One more step, so that the result is a value of its own even if the formula only hands an input on.
    first, output, shape = formula.outputs[0], len(formula.steps), working[0].shape
    assert first is not None
    steps = [*formula.steps, formula.steps[first]._replace(op="spread", args=(first,), detail=None)]
    used = [steps[number] for number in needed(steps, [output])]
    if not _suits_numba(used, arrays):
        return None

    # Where a step looks across the channels they are written out. Otherwise they are one more axis.
    by_pixel = any(step.op in _ACROSS_CHANNELS for step in used)
    interleaved = all(x.shape[-1] <= FEW and _strides(x, x.ndim)[-1] <= 1 for x in working)
    if by_pixel and not interleaved:
        return None
    steps, tables = _tables_as_inputs(steps, len(arrays) - 1, by_pixel)
    arrays, working = [*arrays, *tables], [*working, *tables]
    grid = _grid(shape[:-1] if by_pixel else shape, [_strides(x, len(shape)) for x in working])
    pixel_sizes = [x.shape[-1] if by_pixel else 1 for x in working[1:]]
    if not by_pixel and len(grid) > 1 and grid[0, 0] <= FEW and grid[0, 1:].max() <= 1:
        # So short a row is written out too, as if it were a pixel's channels.
        (channels, *strides), grid = grid[0].tolist(), grid[1:]
        pixel_sizes = [channels if stride else 1 for stride in strides]
        steps = [step._replace(channels=pixel_sizes[step.detail] if step.op == "input" else channels) for step in steps]
    if any(stride not in (0, size) for stride, size in zip(grid[0, 1:], pixel_sizes, strict=True)):
        return None  # an input has another layout than the result

    moving = [bool(stride) for stride in grid[0, 1:]]
    function = _compiled(loop_source(steps, output, moving), tuple((x.dtype.name, x.ndim) for x in arrays))
    if not _passes_trial(function, steps, output, arrays, moving):
        return None
    return Loop(function, int(grid[:, 0].prod()), grid, tuple(tables))
