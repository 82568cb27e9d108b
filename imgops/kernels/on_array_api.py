"""Runs a formula's steps on a device of any Array API library.

Nothing here reads from the device or waits for it, unless it flushes denormals and a step could give one.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, assert_never

from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.header import Shape
from imgops.devices.library import LibraryDevice
from imgops.engine.blocks import Block
from imgops.kernels.formula import Step, needed
from imgops.kernels.inexact import tabulated
from imgops.kernels.underflow import Check, underflow_checks


def _signs_differ(remainder: Any, y: Any) -> Any:
    """Return where C's remainder is not Python's, which has the sign of the divisor."""
    return (remainder != 0) & ((remainder < 0) != (y < 0))


def _float_remainder(device: LibraryDevice, x: Any, y: Any) -> Any:
    """Return x % y by numpy's algorithm."""
    xp, remainder = device.xp, device.fmod(x, y)
    return xp.copysign(xp.where(_signs_differ(remainder, y), remainder + y, remainder), y)


def _float_floor_divide(device: LibraryDevice, x: Any, y: Any) -> Any:
    """Return x // y by numpy's algorithm. floor(x / y), which CuPy takes, makes 1 // 0.1 ten instead of nine."""
    xp, remainder = device.xp, device.fmod(x, y)
    nearly_whole = (x - remainder) / y
    nearly_whole = xp.where(_signs_differ(remainder, y), nearly_whole - 1, nearly_whole)
    below = xp.floor(nearly_whole)
    whole = xp.where(nearly_whole - below > 0.5, below + 1, below)
    quotient = x / y
    return xp.where(y == 0, quotient, xp.copysign(whole, quotient))


def _function(step: Step, args: Sequence[Step], device: LibraryDevice) -> Callable[..., Any]:
    """What carries out a step. Its operands may have length 1 along any axis, that of the channels too."""
    xp, op = device.xp, step.op

    def with_channels(x: Any) -> Any:
        return xp.broadcast_to(x, (*x.shape[:-1], args[0].channels))

    def concat(*parts: Any) -> Any:
        extent = xp.broadcast_arrays(*[part[..., :1] for part in parts])[0].shape[:-1]
        return xp.concat(
            [xp.broadcast_to(x, (*extent, arg.channels)) for x, arg in zip(parts, args, strict=True)], axis=-1
        )

    match op:
        case "input" | "constant" | "spread":
            return lambda x: x
        case "astype":
            return partial(device.astype, dtype=step.dtype)
        case "bits":
            return device.bits
        case "sqrt":
            return device.sqrt
        case "channels":
            return lambda x: with_channels(x)[..., step.detail : step.detail + step.channels]
        case "concat":
            return concat
        case "any" | "all":
            return partial(getattr(xp, op), axis=-1, keepdims=True)
        # Libraries differ in the sign of a result of 0, so for floats numpy's choice is spelled out.
        case "maximum" if step.dtype in FLOAT_TYPES:
            return lambda x, y: xp.where((x > y) | xp.isnan(x), x, y)
        case "minimum" if step.dtype in FLOAT_TYPES:
            return lambda x, y: xp.where((x < y) | xp.isnan(x), x, y)
        case "remainder" if step.dtype in FLOAT_TYPES:
            return partial(_float_remainder, device)
        case "floor_divide" if step.dtype in FLOAT_TYPES:
            return partial(_float_floor_divide, device)
        case "clip" if step.dtype in FLOAT_TYPES and args[1].op == args[2].op == "constant":
            return lambda x, low, high: xp.where(x > high, high, xp.where(x < low, low, x))
        case "clip":
            return lambda x, low, high: xp.minimum(xp.maximum(x, low), high)
        case (
            "abs" | "asinh" | "exp" | "expm1" | "floor" | "log" | "log1p" | "negative" | "round" | "tanh"
            | "trunc" | "equal" | "not_equal" | "less" | "less_equal" | "greater" | "greater_equal"
            | "add" | "subtract" | "multiply" | "divide" | "floor_divide" | "remainder" | "pow" | "copysign"
            | "maximum" | "minimum" | "where" | "bitwise_and" | "bitwise_xor"
            | "logical_and" | "logical_or" | "logical_xor" | "logical_not" | "isnan" | "isfinite"
        ):  # fmt: skip
            return getattr(xp, op)
    assert_never(op)


class _Instruction(NamedTuple):
    number: int  # of its step
    function: Callable[..., Any]
    args: tuple[int, ...]
    spent: tuple[int, ...]  # the values that no later step needs


class DeviceRunner:
    """Steps, ready to run. Work that needs a type which the device lacks is refused here, before any is queued."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int | None], device: LibraryDevice) -> None:
        self._device, self._outputs = device, outputs
        self._steps, self._tables = steps, tables = tabulated(steps)
        self._order = order = needed(steps, self._outputs)
        for number in order:
            device.working_type(steps[number].dtype)
        self._inputs = [(number, steps[number].detail) for number in order if steps[number].op == "input"]
        self._fixed = [number for number in order if steps[number].op == "constant" or number in tables]
        self._made: dict[Hashable, dict[int, Any]] = {}
        self._float_types = [dtype for dtype in FLOAT_TYPES if any(steps[number].dtype == dtype for number in order)]
        self._checks: dict[tuple[str, ...], dict[int, Check]] = {}  # by the types that are flushed
        last_use = {arg: number for number in order for arg in steps[number].args}
        self._instructions = []
        for number in [each for each in order if steps[each].args]:
            step = steps[number]
            spent = tuple(arg for arg in step.args if last_use[arg] == number and arg not in self._outputs)
            if number in tables:  # its own value is the table, until it is run
                self._instructions.append(_Instruction(number, self._look_up, (number, *step.args), spent))
            else:
                function = _function(step, [steps[arg] for arg in step.args], device)
                self._instructions.append(_Instruction(number, function, step.args, spent))
        self._shared = [output is not None and self._may_share_memory(output) for output in self._outputs]

    def _may_share_memory(self, number: int) -> bool:
        """Whether the step's value could be a view of an input's or a constant's."""
        step, working_type = self._steps[number], self._device.working_type
        if step.op == "astype" and working_type(step.dtype) != working_type(self._steps[step.args[0]].dtype):
            return False
        if step.op in ("astype", "bits", "channels", "spread"):
            return self._may_share_memory(step.args[0])
        return not step.args

    def _look_up(self, table: Any, x: Any) -> Any:
        device, xp = self._device, self._device.xp
        places = device.astype(x, "int32") & (table.shape[0] - 1)
        return xp.reshape(xp.take(table, device.flat(places)), x.shape)

    def constants(self) -> dict[int, Any]:
        """Arrays on the device, made once. CUDA would turn division by a Python number into a multiplication."""
        device, queue = self._device, self._device.queue()
        if queue not in self._made:
            self._made[queue] = {
                number: device.put(self._tables[number])
                if number in self._tables
                else device.numbers(self._steps[number].detail.values, self._steps[number].dtype)
                for number in self._fixed
            }
        return self._made[queue]

    def _underflow_checks(self) -> dict[int, Check]:
        """Return a check for each step whose result the device could flush to 0."""
        flushed = tuple([dtype for dtype in self._float_types if self._device.flushes(dtype)])
        if not flushed:
            return {}
        if flushed not in self._checks:
            self._checks[flushed] = underflow_checks(self._steps, self._order, self._tables, flushed, self._device)
        return self._checks[flushed]

    def may_flush(self) -> bool:
        """Return whether the device could take an operand, or a value on the way, for 0."""
        flushes_operands = any(self._device.flushes(self._steps[number].dtype) for number, _ in self._inputs)
        return flushes_operands or bool(self._underflow_checks())

    def __call__(self, block: Block, constants: dict[int, Any] | None = None) -> list[Any]:
        """Return the outputs, as new arrays of the block's shape, in the types that the device computes them in.

        The caller has checked the block's `denormal_masks`. DenormalError is raised if a step underflows.
        """
        outputs, underflows = self.outputs_and_underflows(block, constants)
        self._device.require_no_denormals(underflows)
        return outputs

    def outputs_and_underflows(
        self, block: Block, constants: dict[int, Any] | None = None
    ) -> tuple[list[Any], list[Any]]:
        """Return the outputs, and masks that are true where the device may have flushed a step's result to 0."""
        device, steps, checks, underflows = self._device, self._steps, self._underflow_checks(), []
        values = dict(self.constants() if constants is None else constants)
        for number in self._fixed:
            if steps[number].op != "constant":
                continue
            if (axis := steps[number].detail.axis) != -1:
                values[number] = device.xp.reshape(values[number][block.frame[axis + 1]], (-1, *[1] * (-1 - axis)))
            if number in checks:
                underflows.append(checks[number](values[number]))
        for number, index in self._inputs:
            values[number] = device.astype(block.arrays[index], steps[number].dtype)
        for number, function, args, spent in self._instructions:
            values[number] = function(*[values[arg] for arg in args])
            if number in checks:
                underflows.append(checks[number](values[number], *[values[arg] for arg in args]))
            for arg in spent:
                values[arg] = None
        outputs = [
            None if output is None else self._own(values[output], (*block.extent, steps[output].channels), shared)
            for output, shared in zip(self._outputs, self._shared, strict=True)
        ]
        return outputs, underflows

    def _own(self, x: Any, shape: Shape, shared: bool) -> Any:
        xp = self._device.xp
        return xp.asarray(xp.broadcast_to(x, shape), copy=True) if shared or x.shape != shape else x
