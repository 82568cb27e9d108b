"""Compiles a formula into one loop over contiguous numpy arrays, with numba, for `pipeline.prepared`.

The steps are written out as the Python source of a loop, which numba compiles. The loop is then compared with the
numpy backend on test samples, and is used only if it gives the same results.

The loop walks flat arrays by a *grid*: an integer array with a row for each axis, the innermost first. A row holds the
axis's length, and then each input's stride along it, in samples. An input is *moving* if it advances along the
innermost axis. Otherwise it is broadcast along that axis, and is read just once, before the inner loop.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from math import inf, nan
from typing import Any, NamedTuple, assert_never

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.channels import FEW_CHANNELS
from imgops.core.dtypes import FLOAT_TYPES, itemsize
from imgops.engine.blocks import Block
from imgops.kernels.expression import CROSS_CHANNEL_OPS, TRANSCENDENTAL_OPS, UNBOUNDED
from imgops.kernels.formula import Formula, Step, needed_steps
from imgops.kernels.numpy_backend import NumpyRunner
from imgops.kernels.self_test import find_mismatches, make_test_samples

numba: Any = import_module("numba")  # by name, so that type checking neither needs nor reads it

_MAX_STEPS = 250  # a longer loop would take many seconds to compile
_SELF_TEST_ROWS = 32
_SELF_TEST_COLUMNS = 301  # so that a row has whole SIMD vectors and a remainder

_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
    "bitwise_and": "&", "bitwise_xor": "^", "logical_and": "&", "logical_or": "|", "logical_xor": "^",
}  # fmt: skip

_LOOP_TEMPLATE = """\
def loop(first, last, grid, result, {arrays}):
    {flat_views}
    out, length = result.flat, grid[0, 0]
    while first < last:
        row, start = divmod(first, length)
        stop = min(length, start + last - first)
        first += stop - start
        out_at = row * length * {channels}
        {offsets} = 0
        for axis in range(1, len(grid)):
            row, index = divmod(row, grid[axis, 0])
            {advance_offsets}
        {row_reads}
        for i in range(start, stop):
            {body}
"""


class CompiledLoop(NamedTuple):
    """A compiled formula, with the arguments that stay the same from call to call.

    `function(first, last, grid, result, *inputs, *constants)` computes the pixels in `range(first, last)`.
    """

    function: Callable[..., None]  # it releases the GIL
    pixels: int  # the number of pixels in the whole result
    grid: Array
    constants: tuple[Array, ...]  # those that vary along an axis of the loop, and so are passed as further inputs


@np.errstate(all="ignore")
def compile_loop(formula: Formula, arrays: Sequence[Array], working: Sequence[Array]) -> CompiledLoop | None:
    """Compile a loop for the formula's first output. Return None if numpy has to do the work instead.

    `arrays` are examples of the result and then the inputs, each C-contiguous. `working` has their views on the
    working axes.
    """
    # Add one step, so that the result is a value of its own even if the formula only hands an input on.
    first_output = formula.outputs[0]
    assert first_output is not None
    output = len(formula.steps)
    steps = [*formula.steps, formula.steps[first_output]._replace(op="broadcast", args=(first_output,), detail=None)]
    used_steps = [steps[number] for number in needed_steps(steps, [output])]
    if not _suits_numba(used_steps, arrays):
        return None

    # If a step reads across the channels, they are unrolled in the loop's body. Otherwise they are one more axis.
    unrolls_channels = any(step.op in CROSS_CHANNEL_OPS for step in used_steps)
    if unrolls_channels and not all(map(_has_few_interleaved_channels, working)):
        return None
    steps, constants = _constants_to_inputs(steps, len(arrays) - 1, unrolls_channels)
    arrays = [*arrays, *constants]
    layout = _plan_layout(steps, [*working, *constants], unrolls_channels)
    if layout is None:
        return None

    steps, grid = layout
    inner_strides, axis_lengths = grid[0, 1:], grid[:, 0]
    moving = [bool(stride) for stride in inner_strides]
    array_kinds = tuple((array.dtype.name, array.ndim) for array in arrays)
    function = _compile(loop_source(steps, output, moving), array_kinds)
    if not _passes_self_test(function, steps, output, arrays, moving):
        return None
    return CompiledLoop(function, int(axis_lengths.prod()), grid, tuple(constants))


def _suits_numba(steps: Sequence[Step], arrays: Sequence[Array]) -> bool:
    """Return whether numba can compile these steps soon enough, and match numpy.

    numba has no 16-bit floats. Its transcendental functions are slower than numpy's, and differ in the last bit.
    """
    dtypes = {step.dtype for step in steps} | {array.dtype.name for array in arrays}
    has_the_types = dtypes.isdisjoint({"float16", "bfloat16", UNBOUNDED})
    return has_the_types and len(steps) <= _MAX_STEPS and not any(step.op in TRANSCENDENTAL_OPS for step in steps)


def _has_few_interleaved_channels(array: Array) -> bool:
    """Return whether a pixel's channels lie next to each other in memory, and are few enough to unroll."""
    return array.shape[-1] <= FEW_CHANNELS and _sample_strides(array, array.ndim)[-1] <= 1


def _constants_to_inputs(
    steps: Sequence[Step], input_count: int, unrolls_channels: bool
) -> tuple[list[Step], list[Array]]:
    """Turn the constants that vary along an axis of the loop into inputs. Return the new steps and those arrays.

    Unless the channels are unrolled, they are an axis of the loop, and so every new step has a single channel.
    """
    new_steps = list(steps)
    constants: list[Array] = []
    for number, step in enumerate(steps):
        if step.op != "constant":
            continue
        values, axis = step.detail
        is_written_in_source = len(values) == 1 or (unrolls_channels and axis == -1)
        if not is_written_in_source:
            new_steps[number] = step._replace(op="input", detail=input_count + len(constants))
            constants.append(np.array(values, step.dtype).reshape(-1, *[1] * (-1 - axis)))
    if not unrolls_channels:
        new_steps = [step._replace(channels=1) for step in new_steps]
    return new_steps, constants


def _plan_layout(
    steps: list[Step], working: Sequence[Array], unrolls_channels: bool
) -> tuple[list[Step], Array] | None:
    """Return the steps, with the channels that the loop's body handles at a time, and the loop's grid.

    `working` has the result and then the inputs. Return None if an input has another memory layout than the result.
    """
    shape = working[0].shape
    strides = [_sample_strides(array, len(shape)) for array in working]
    grid = _build_grid(shape[:-1] if unrolls_channels else shape, strides)
    pixel_sizes = [array.shape[-1] if unrolls_channels else 1 for array in working[1:]]

    inner_length, *inner_strides = grid[0].tolist()
    if not unrolls_channels and len(grid) > 1 and inner_length <= FEW_CHANNELS and max(inner_strides) <= 1:
        # So short an innermost axis is unrolled too, as if it were a pixel's channels.
        grid = grid[1:]
        pixel_sizes = [inner_length if stride else 1 for stride in inner_strides]
        steps = [
            step._replace(channels=pixel_sizes[step.detail] if step.op == "input" else inner_length) for step in steps
        ]

    if any(stride not in (0, size) for stride, size in zip(grid[0, 1:], pixel_sizes, strict=True)):
        return None
    return steps, grid


def _sample_strides(array: Array, rank: int) -> list[int]:
    """Return the array's strides in samples, for that many axes. The stride is 0 along an axis that is broadcast."""
    axes = zip(array.shape, array.strides, strict=True)
    return [0] * (rank - array.ndim) + [stride // array.itemsize if size > 1 else 0 for size, stride in axes]


def _build_grid(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> Array:
    """Return the grid for a result of this shape, given the strides of the result and then of each input.

    The axes are in the order of the result's memory. Neighbours that are contiguous in every input are merged.
    """
    result_strides, *input_strides = strides
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    rows: list[list[int]] = []  # each is [length, *strides]
    for axis in sorted(long_axes, key=lambda axis: result_strides[axis]):
        along_axis = [of_input[axis] for of_input in input_strides]
        continues_last_axis = bool(rows) and along_axis == [rows[-1][0] * stride for stride in rows[-1][1:]]
        if continues_last_axis:
            rows[-1][0] *= shape[axis]
        else:
            rows.append([shape[axis], *along_axis])
    single_pixel = [1] + [0] * len(input_strides)
    return np.array(rows or [single_pixel], np.intp)


def loop_source(steps: Sequence[Step], output: int, moving: Sequence[bool]) -> str:
    """Return the source of the function `loop`, which has a variable for each channel of each step.

    `moving` says which inputs advance along the innermost axis. Every value is cast to its step's type, because numba
    widens integers. The source is safe to execute, as nothing gets into it but numbers and the names of ops and types.
    """
    variables: dict[int, list[str]] = {}
    row_reads: list[str] = []
    body: list[str] = []
    for number in needed_steps(steps, [output]):
        step = steps[number]
        variables[number] = [f"v{number}_{channel}" for channel in range(step.channels)]
        for channel, variable in enumerate(variables[number]):
            if step.op != "input":
                operands = [steps[arg] for arg in step.args]
                expression = _step_source(step, operands, [variables[arg] for arg in step.args], channel)
                scalar_type = "bool_" if step.dtype == "bool" else step.dtype
                body.append(f"{variable} = np.{scalar_type}({expression})")
            elif moving[step.detail]:
                body.append(f"{variable} = flat{step.detail}[at{step.detail} + i * {step.channels} + {channel}]")
            else:
                row_reads.append(f"{variable} = flat{step.detail}[at{step.detail} + {channel}]")

    channels = steps[output].channels
    for channel, variable in enumerate(variables[output]):
        body.append(f"out[out_at + i * {channels} + {channel}] = {variable}")

    inputs = range(len(moving))
    return _LOOP_TEMPLATE.format(
        arrays=", ".join(f"array{index}" for index in inputs),
        flat_views="; ".join(f"flat{index} = array{index}.flat" for index in inputs),
        channels=channels,
        offsets=" = ".join(f"at{index}" for index in inputs),
        advance_offsets="; ".join(f"at{index} += index * grid[axis, {index + 1}]" for index in inputs),
        row_reads="; ".join(row_reads),
        body="; ".join(body),
    )


def _step_source(step: Step, args: Sequence[Step], variables: Sequence[Sequence[str]], channel: int) -> str:
    """Return the Python expression for one channel of a step. `variables` names each operand's channels."""
    op = step.op
    is_float = step.dtype in FLOAT_TYPES
    operands = [names[channel % len(names)] for names in variables]
    x, y, z = [*operands, "", "", ""][:3]  # "" for operands that the op lacks
    match op:
        case "constant":
            return repr(step.detail.values[channel % len(step.detail.values)])
        case "astype" | "broadcast":
            return x
        case "slice":
            return variables[0][step.detail + channel]
        case "concat":
            return [name for names in variables for name in names][channel]
        case "any" | "all":
            return (" | " if op == "any" else " & ").join(variables[0])
        case "bits":
            return f"np.{args[0].dtype}({x}).view(np.{step.dtype})"
        case "where":
            return f"{y} if {x} else {z}"
        case "maximum" | "minimum" if is_float:
            return f"{x} if ({x} {'>' if op == 'maximum' else '<'} {y}) | ({x} != {x}) else {y}"
        case "clip" if is_float and args[1].op == args[2].op == "constant":
            return f"{z} if {x} > {z} else {y} if {x} < {y} else {x}"
        case "clip":
            return f"np.minimum(np.maximum({x}, {y}), {z})"
        case "floor_divide" if not is_float and args[1].op != "constant" and itemsize(step.dtype) <= 4:
            float_type = "np.float32" if itemsize(step.dtype) <= 2 else "np.float64"  # exact here, and vectorized
            return f"np.floor({float_type}({x}) / {float_type}({y}))"
        case "round":
            return f"np.rint({x})"
        case "abs" | "negative" | "floor" | "trunc" | "sqrt" | "isnan" | "isfinite" | "logical_not":
            return f"np.{op}({x})"
        case "maximum" | "minimum" | "copysign":
            return f"np.{op}({x}, {y})"
        case (
            "add" | "subtract" | "multiply" | "divide" | "floor_divide" | "remainder"
            | "equal" | "not_equal" | "less" | "less_equal" | "greater" | "greater_equal"
            | "bitwise_and" | "bitwise_xor" | "logical_and" | "logical_or" | "logical_xor"
        ):  # fmt: skip
            return f"{x} {_OPERATORS[op]} {y}"
        case "input" | "asinh" | "exp" | "expm1" | "log" | "log1p" | "pow" | "tanh":
            raise AssertionError(f"{op} is no expression of a loop")
    assert_never(op)


@lru_cache(maxsize=64)
def _compile(source: str, array_kinds: tuple[tuple[str, int], ...]) -> Callable[..., None]:
    """Compile a loop's source. `array_kinds` has the type and rank of the result, and then of each input."""
    result, *inputs = (
        numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C", readonly=position > 0)
        for position, (dtype, rank) in enumerate(array_kinds)
    )
    scope: dict[str, Any] = {"np": np, "inf": inf, "nan": nan}
    exec(source, scope)
    signature = numba.void(numba.intp, numba.intp, numba.intp[:, ::1], result, *inputs)
    # Not `parallel`: numba's own threads abort the process after a fork, or when two threads call at once.
    return numba.njit(signature, nogil=True, error_model="numpy")(scope["loop"])


def _passes_self_test(
    function: Callable[..., None], steps: Sequence[Step], output: int, arrays: Sequence[Array], moving: Sequence[bool]
) -> bool:
    """Return whether a compiled loop gives numpy's results on test samples.

    `arrays` have the types and ranks that the loop was compiled for: the result's, and then the inputs'.
    """
    rows, columns = _SELF_TEST_ROWS, _SELF_TEST_COLUMNS
    input_channels = {step.detail: step.channels for step in steps if step.op == "input"}
    inputs = []
    for index, (array, is_moving) in enumerate(zip(arrays[1:], moving, strict=True)):
        shape = (1, rows, columns if is_moving else 1, input_channels.get(index, 1))
        inputs.append(make_test_samples(shape, array.dtype.name, seed=index))
    [expected] = NumpyRunner(steps, [output])(Block(full_region((1, rows, columns)), inputs))

    actual = np.empty(expected.shape, expected.dtype)
    # The loop does not read the strides in the grid's first row, because they are built into its source.
    row_strides = [samples[0, 0].size for samples in inputs]
    grid = np.array([[columns] + [0] * len(inputs), [rows, *row_strides]], np.intp)
    in_compiled_ranks = [
        samples.reshape(-1, *[1] * (array.ndim - 1)) for samples, array in zip([actual, *inputs], arrays, strict=True)
    ]
    function(0, rows * columns, grid, *in_compiled_ranks)
    return not find_mismatches(actual, expected).any()
