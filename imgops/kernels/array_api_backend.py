"""Runs a formula's steps on a device of any Array API library, such as PyTorch or CuPy, with numpy's results.

Nothing here reads from the device or waits for it, unless the device flushes denormals and a step could give one.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, assert_never

from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.header import Shape
from imgops.devices.library import LibraryDevice
from imgops.engine.blocks import Block
from imgops.kernels.formula import Step, last_uses, needed_steps
from imgops.kernels.tables import tabulate_inexact_steps
from imgops.kernels.underflow import UnderflowCheck, underflow_checks


class _DeviceInstruction(NamedTuple):
    """A step that is ready to run: what to call, and on which values."""

    number: int  # of its step
    function: Callable[..., Any]
    args: tuple[int, ...]
    released: tuple[int, ...]  # the operands that no later step needs


class DeviceRunner:
    """A formula's steps, prepared once and then called with any number of blocks on one device.

    If the steps need a type that the device lacks, the constructor raises an OperandError, before any work is queued.
    """

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int | None], device: LibraryDevice) -> None:
        steps, tables = tabulate_inexact_steps(steps)
        order = needed_steps(steps, outputs)
        for number in order:
            device.working_type(steps[number].dtype)  # raises if the device lacks the type

        self._device = device
        self._steps = steps
        self._tables = tables
        self._order = order
        self._outputs = outputs
        self._inputs = [(number, steps[number].detail) for number in order if steps[number].op == "input"]
        self._constant_steps = [number for number in order if steps[number].op == "constant"]
        self._float_types = [dtype for dtype in FLOAT_TYPES if any(steps[number].dtype == dtype for number in order)]
        self._instructions = self._build_instructions()
        self._output_may_be_view = [output is not None and self._may_be_view(output) for output in outputs]

        self._constants_by_stream: dict[Hashable, dict[int, Any]] = {}
        self._checks_by_flushed_types: dict[tuple[str, ...], dict[int, UnderflowCheck]] = {}

    def _build_instructions(self) -> list[_DeviceInstruction]:
        """Return an instruction for each needed step, other than inputs and constants."""
        last_use = last_uses(self._steps, self._order)
        instructions = []
        for number in self._order:
            step = self._steps[number]
            if not step.args:  # an input or a constant
                continue
            released = tuple(arg for arg in step.args if last_use[arg] == number and arg not in self._outputs)
            if number in self._tables:  # `constants` puts the table under the step's own number, so pass that too
                instructions.append(_DeviceInstruction(number, self._look_up, (number, *step.args), released))
            else:
                function = _step_function(step, [self._steps[arg] for arg in step.args], self._device)
                instructions.append(_DeviceInstruction(number, function, step.args, released))
        return instructions

    def _may_be_view(self, number: int) -> bool:
        """Return whether a step's array could share its memory with an input or a constant."""
        step = self._steps[number]
        working_type = self._device.working_type
        if step.op == "astype" and working_type(step.dtype) != working_type(self._steps[step.args[0]].dtype):
            return False
        if step.op in ("astype", "bits", "slice", "broadcast"):
            return self._may_be_view(step.args[0])
        return not step.args

    def _look_up(self, table: Any, samples: Any) -> Any:
        """Return the table's entry for the bit pattern of each integer sample."""
        device, xp = self._device, self._device.xp
        indices = device.astype(samples, "int32") & (table.shape[0] - 1)
        return xp.reshape(xp.take(table, device.ravel(indices)), samples.shape)

    def constants(self) -> dict[int, Any]:
        """Return the constants and tables as arrays on the device, by step number. They are made once for each stream.

        They are not left as Python numbers, because CUDA would multiply by such a number's reciprocal to divide by it.
        """
        device = self._device
        stream = device.current_stream()
        if stream not in self._constants_by_stream:
            arrays = {}
            for number in self._order:
                step = self._steps[number]
                if number in self._tables:
                    arrays[number] = device.from_host(self._tables[number])
                elif step.op == "constant":
                    arrays[number] = device.from_numbers(step.detail.values, step.dtype)
            self._constants_by_stream[stream] = arrays
        return self._constants_by_stream[stream]

    def _underflow_checks(self) -> dict[int, UnderflowCheck]:
        """Return a check for each step whose result the device could flush to 0."""
        flushed = tuple([dtype for dtype in self._float_types if self._device.flushes_denormals(dtype)])
        if not flushed:
            return {}
        if flushed not in self._checks_by_flushed_types:
            checks = underflow_checks(self._steps, self._order, self._tables, flushed, self._device)
            self._checks_by_flushed_types[flushed] = checks
        return self._checks_by_flushed_types[flushed]

    def may_flush(self) -> bool:
        """Return whether the device could flush an input's sample, or an intermediate value, to 0."""
        flushes_inputs = any(self._device.flushes_denormals(self._steps[number].dtype) for number, _ in self._inputs)
        return flushes_inputs or bool(self._underflow_checks())

    def __call__(self, block: Block, constants: dict[int, Any] | None = None) -> list[Any]:
        """Return the outputs, as new arrays of the block's shape, in the types that the device computes them in.

        The caller must have checked that the inputs have no nonzero sample below SMALLEST_SAFE in a type that the
        device flushes. DenormalError is raised if a step underflows. `constants` defaults to `self.constants()`.
        """
        outputs, underflows = self.outputs_and_underflows(block, constants)
        self._device.require_no_denormals(underflows)
        return outputs

    def outputs_and_underflows(
        self, block: Block, constants: dict[int, Any] | None = None
    ) -> tuple[list[Any], list[Any]]:
        """Return the outputs, and for each checked step where the device may have flushed its result to 0."""
        device, steps = self._device, self._steps
        checks = self._underflow_checks()
        underflows = []

        values = dict(self.constants() if constants is None else constants)
        for number in self._constant_steps:
            axis = steps[number].detail.axis
            if axis != -1:  # take the block's part of it; a region has no channel axis, hence the + 1
                in_block = values[number][block.outer_region[axis + 1]]
                values[number] = device.xp.reshape(in_block, (-1, *[1] * (-1 - axis)))
            if number in checks:
                underflows.append(checks[number](values[number]))
        for number, index in self._inputs:
            values[number] = device.astype(block.arrays[index], steps[number].dtype)

        for number, function, args, released in self._instructions:
            values[number] = function(*[values[arg] for arg in args])
            if number in checks:
                underflows.append(checks[number](values[number], *[values[arg] for arg in args]))
            for arg in released:
                values[arg] = None

        outputs = [
            None
            if output is None
            else self._as_new_array(values[output], (*block.extent, steps[output].channels), may_be_view)
            for output, may_be_view in zip(self._outputs, self._output_may_be_view, strict=True)
        ]
        return outputs, underflows

    def _as_new_array(self, array: Any, shape: Shape, may_be_view: bool) -> Any:
        """Return the array in this shape and with memory of its own, copying it only if need be."""
        xp = self._device.xp
        if may_be_view or array.shape != shape:
            return xp.asarray(xp.broadcast_to(array, shape), copy=True)
        return array


def _step_function(step: Step, args: Sequence[Step], device: LibraryDevice) -> Callable[..., Any]:
    """Return the function that computes a step. Its operands may have length 1 along any axis, the channels' too."""
    xp = device.xp
    op = step.op
    is_float = step.dtype in FLOAT_TYPES

    def slice_channels(x: Any) -> Any:
        all_channels = xp.broadcast_to(x, (*x.shape[:-1], args[0].channels))
        return all_channels[..., step.detail : step.detail + step.channels]

    def concat(*parts: Any) -> Any:
        extent = xp.broadcast_arrays(*[part[..., :1] for part in parts])[0].shape[:-1]
        full_parts = [xp.broadcast_to(part, (*extent, arg.channels)) for part, arg in zip(parts, args, strict=True)]
        return xp.concat(full_parts, axis=-1)

    match op:
        case "input" | "constant" | "broadcast":
            return lambda x: x
        case "astype":
            return partial(device.astype, dtype=step.dtype)
        case "bits":
            return device.bits
        case "sqrt":
            return device.sqrt
        case "slice":
            return slice_channels
        case "concat":
            return concat
        case "any" | "all":
            return partial(getattr(xp, op), axis=-1, keepdims=True)
        # Libraries differ in whether these give 0 or −0, so for floats numpy's choice is spelled out.
        case "maximum" if is_float:
            return lambda x, y: xp.where((x > y) | xp.isnan(x), x, y)
        case "minimum" if is_float:
            return lambda x, y: xp.where((x < y) | xp.isnan(x), x, y)
        case "remainder" if is_float:
            return partial(_float_remainder, device)
        case "floor_divide" if is_float:
            return partial(_float_floor_divide, device)
        case "clip" if is_float and args[1].op == args[2].op == "constant":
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


def _float_remainder(device: LibraryDevice, x: Any, y: Any) -> Any:
    """Return x % y by numpy's algorithm."""
    xp = device.xp
    remainder = device.fmod(x, y)
    return xp.copysign(xp.where(_has_wrong_sign(remainder, y), remainder + y, remainder), y)


def _float_floor_divide(device: LibraryDevice, x: Any, y: Any) -> Any:
    """Return x // y by numpy's algorithm. CuPy takes floor(x / y), which makes 1 // 0.1 ten instead of nine."""
    xp = device.xp
    remainder = device.fmod(x, y)
    nearly_integer = (x - remainder) / y
    nearly_integer = xp.where(_has_wrong_sign(remainder, y), nearly_integer - 1, nearly_integer)
    floor = xp.floor(nearly_integer)
    integer = xp.where(nearly_integer - floor > 0.5, floor + 1, floor)
    quotient = x / y
    return xp.where(y == 0, quotient, xp.copysign(integer, quotient))


def _has_wrong_sign(remainder: Any, divisor: Any) -> Any:
    """Return where C's remainder differs from Python's, which has the sign of the divisor."""
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))
