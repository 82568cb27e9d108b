"""Writes a formula's steps as the text of one loop over pixels, for numba to compile."""

from collections.abc import Sequence
from typing import assert_never

from imgops.core.dtypes import FLOAT_TYPES, itemsize
from imgops.kernels.formula import Step, needed

_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
    "bitwise_and": "&", "bitwise_xor": "^", "logical_and": "&", "logical_or": "|", "logical_xor": "^",
}  # fmt: skip

# `grid` has a row for each axis, the innermost first: its length, and then each input's stride along it.
_LOOP = """\
def loop(first, last, grid, result, {arrays}):
    {flat}
    out, length = result.flat, grid[0, 0]
    while first < last:
        row, start = divmod(first, length)
        stop = min(length, start + last - first)
        first += stop - start
        out_at = row * length * {channels}
        {starts} = 0
        for axis in range(1, len(grid)):
            row, index = divmod(row, grid[axis, 0])
            {moves}
        {fixed}
        for i in range(start, stop):
            {body}
"""


def _expression(step: Step, args: Sequence[Step], values: Sequence[Sequence[str]], channel: int) -> str:
    """One channel of a step. `values` has the names of each operand's channels."""
    op, is_float = step.op, step.dtype in FLOAT_TYPES
    x, y, z, *_ = (*(names[channel % len(names)] for names in values), "", "", "")
    match op:
        case "constant":
            return repr(step.detail.values[channel % len(step.detail.values)])
        case "astype" | "spread":
            return x
        case "channels":
            return values[0][step.detail + channel]
        case "concat":
            return [name for names in values for name in names][channel]
        case "any" | "all":
            return (" | " if op == "any" else " & ").join(values[0])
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
            real = "np.float32" if itemsize(step.dtype) <= 2 else "np.float64"  # exact here, and vectorized
            return f"np.floor({real}({x}) / {real}({y}))"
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


def loop_source(steps: Sequence[Step], output: int, moving: Sequence[bool]) -> str:
    """The function `loop`, with each channel written out. An input that is not `moving` has one pixel a row.

    Every value is cast to its step's type, as numba widens integers. Only steps' names and numbers get into the text.
    """
    names: dict[int, list[str]] = {}
    fixed, body = list[str](), list[str]()
    for number in needed(steps, [output]):
        step = steps[number]
        names[number] = [f"v{number}_{channel}" for channel in range(step.channels)]
        for channel, name in enumerate(names[number]):
            if step.op != "input":
                text = _expression(step, [steps[arg] for arg in step.args], [names[arg] for arg in step.args], channel)
                body.append(f"{name} = np.{'bool_' if step.dtype == 'bool' else step.dtype}({text})")
            elif moving[step.detail]:
                body.append(f"{name} = flat{step.detail}[at{step.detail} + i * {step.channels} + {channel}]")
            else:
                fixed.append(f"{name} = flat{step.detail}[at{step.detail} + {channel}]")
    channels, inputs = steps[output].channels, range(len(moving))
    body += [f"out[out_at + i * {channels} + {channel}] = {name}" for channel, name in enumerate(names[output])]
    return _LOOP.format(
        arrays=", ".join(f"array{index}" for index in inputs),
        flat="; ".join(f"flat{index} = array{index}.flat" for index in inputs),
        channels=channels,
        starts=" = ".join(f"at{index}" for index in inputs),
        moves="; ".join(f"at{index} += index * grid[axis, {index + 1}]" for index in inputs),
        fixed="; ".join(fixed),
        body="; ".join(body),
    )
