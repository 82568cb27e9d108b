"""Runs a formula's steps with numpy.

Each step is one call that writes to an `out` array. Temporaries share a few buffers, and the last step writes straight
into the result. Where numpy's own function is slow, as for `where` and for float16 casts, a faster one that gives the
same bits takes its place.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, numpy_type
from imgops.core.channels import FEW_CHANNELS, copy_channels, reduce_channels
from imgops.engine.blocks import Block
from imgops.kernels.expression import UNBOUNDED, ConstantNumbers
from imgops.kernels.formula import Step, last_uses, needed_steps

_RARE_CONDITION = 32  # a condition is rare if it holds in at most one of this many samples


class _Instruction(NamedTuple):
    """A step that is ready to run: what to call, on which values, and into which buffer."""

    number: int  # of its step
    function: Callable[..., Any]
    args: tuple[int, ...]  # the step numbers of its operands
    buffer: int  # the index of the scratch buffer that it writes to
    dtype: np.dtype[Any]
    channels: int
    released: tuple[int, ...]  # the operands that no later step needs


class NumpyRunner:
    """A formula's steps, prepared once and then called with any number of blocks of numpy arrays.

    `sample_bytes` is the memory that its temporaries take for each sample, from which callers choose a block size.
    """

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int | None]) -> None:
        steps = list(steps)
        self._outputs = list(outputs)
        for position, output in enumerate(outputs):
            if output is not None and steps[output].op in ("input", "constant"):  # an output needs the block's shape
                self._outputs[position] = len(steps)
                steps.append(Step("broadcast", (output,), steps[output].dtype, steps[output].channels))

        order = needed_steps(steps, self._outputs)
        self._inputs = [(number, steps[number].detail) for number in order if steps[number].op == "input"]
        self._first_input: int = next((index for _, index in self._inputs), 0)  # an index into a block's arrays
        self._initial_values: list[Any] = [None] * len(steps)  # by step number; None except for scalar constants
        self._axis_constants: list[tuple[int, Array, int]] = []  # the other constants: step number, values and axis
        for number in order:
            if steps[number].op == "constant":
                self._add_constant(number, steps[number].detail, numpy_type(steps[number].dtype))

        computed = [number for number in order if steps[number].op not in ("input", "constant")]
        self._instructions = self._build_instructions(steps, computed)
        self.sample_bytes = self._temporary_bytes()

    def _add_constant(self, number: int, constant: ConstantNumbers, dtype: np.dtype[Any]) -> None:
        """Convert a constant step's numbers to an array, and keep it for every call."""
        with np.errstate(over="ignore"):
            values = np.array(constant.values, dtype)
        if len(values) == 1:
            self._initial_values[number] = values.reshape(())
        else:
            self._axis_constants.append((number, values, constant.axis))

    def _build_instructions(self, steps: Sequence[Step], order: Sequence[int]) -> list[_Instruction]:
        """Return an instruction for each step in `order`, using as few buffers as possible.

        A step takes the buffer of an operand that is not needed again, or else a free one, or else a new one.
        """
        last_use = last_uses(steps, order)
        buffers: dict[int, int] = {}  # by step number
        free_buffers: list[int] = []
        buffer_count = 0
        instructions = []
        for number in order:
            step = steps[number]
            temporaries = {*step.args} & buffers.keys()
            released = tuple(arg for arg in temporaries if last_use[arg] == number and arg not in self._outputs)
            overwritable = [arg for arg in released if _may_overwrite(step, arg, steps[arg])]
            if overwritable:
                buffer = buffers[max(overwritable, key=step.args.index)]
            elif free_buffers:
                buffer = free_buffers.pop()
            else:
                buffer = buffer_count
                buffer_count += 1
            buffers[number] = buffer
            free_buffers += [buffers[arg] for arg in released if buffers[arg] != buffer]

            function = _step_function(step, [steps[arg] for arg in step.args])
            dtype = numpy_type(step.dtype)
            instructions.append(_Instruction(number, function, step.args, buffer, dtype, step.channels, released))
        return instructions

    def _temporary_bytes(self) -> int:
        """Return the bytes that the buffers take for each sample, if the first output goes straight to the result."""
        widths: dict[int, int] = {}
        for instruction in self._instructions:
            if instruction.number != self._outputs[0]:
                widths[instruction.buffer] = max(widths.get(instruction.buffer, 0), instruction.dtype.itemsize)
        return sum(widths.values())

    def __call__(self, block: Block, out: Array | None = None) -> list[Any]:
        """Return the outputs for a block. If `out` is passed, the first output is written to it.

        If the block has scratch buffers, the outputs are valid only until those are next used.
        """
        extent = block.extent
        arrays = block.arrays
        # Temporaries get the memory layout of the result, or of the first input: channels in planes, or interleaved.
        template = arrays[self._first_input] if out is None else out
        is_planar = template.shape[-1] > 1 and abs(template.strides[-1]) > abs(template.strides[-2]) > 0

        values = self._initial_values.copy()
        for number, index in self._inputs:
            values[number] = arrays[index] if is_planar else _with_contiguous_rows(arrays[index], extent[-1])
        for number, constant, axis in self._axis_constants:
            if axis != -1:  # take the block's part of it; a region has no channel axis, hence the + 1
                values[number] = constant[block.outer_region[axis + 1]].reshape(-1, *[1] * (-1 - axis))
            elif is_planar or len(constant) > FEW_CHANNELS:
                values[number] = constant
            else:  # repeat a few channels along the columns, so that numpy can loop over whole rows
                values[number] = np.tile(constant, (extent[-1], 1))

        written_to_out = self._outputs[0] if out is not None else None
        for number, function, args, buffer, dtype, channels, released in self._instructions:
            if number == written_to_out:
                target = out
            else:
                shape = (*extent[:-2], channels, *extent[-2:]) if is_planar else (*extent, channels)
                uses_scratch = block.scratch and dtype != UNBOUNDED
                target = block.scratch.array(buffer, shape, dtype) if uses_scratch else np.empty(shape, dtype)
                if is_planar:
                    target = np.moveaxis(target, -3, -1)
            function(*[values[arg] for arg in args], out=target)
            values[number] = target
            for arg in released:  # an array that is not from the scratch would otherwise live until the last step
                values[arg] = None
        return [None if output is None else values[output] for output in self._outputs]


def _may_overwrite(step: Step, operand_number: int, operand: Step) -> bool:
    """Return whether a step can write into the buffer of this operand, once nothing else needs the operand."""
    if step.op == "where" and operand_number == step.args[0]:
        return False  # `_where` reads the condition after it has begun to write
    is_free_cast = step.op == "astype" and (operand.dtype, step.dtype) == ("bool", "uint8")
    return operand.channels == step.channels and (operand.dtype == step.dtype or is_free_cast)


def _with_contiguous_rows(array: Array, columns: int) -> Array:
    """Return the array, or a copy with contiguous rows if numpy would otherwise loop over just a few channels."""
    channels = array.shape[-1]
    if not 1 < channels <= FEW_CHANNELS:
        return array
    if array.shape[-2] == columns and array.strides[-2:] == (channels * array.itemsize, array.itemsize):
        return array
    contiguous = np.empty((*array.shape[:-2], columns, channels), array.dtype)
    copy_channels(array, contiguous)
    return contiguous


def _step_function(step: Step, args: Sequence[Step]) -> Callable[..., Any]:
    """Return the function that computes a step. It is called with the operands' arrays and `out`."""
    if callable(step.detail):  # `tables` has replaced the step by a look-up, so its op does not apply
        return step.detail

    # numpy vectorizes the maximum or minimum of integers and a constant only as a clip.
    if step.op in ("maximum", "minimum") and args[1].op == "constant" and "int" in step.dtype:
        limits = np.iinfo(step.dtype)
        scalar = np.dtype(step.dtype).type
        if step.op == "maximum":
            return lambda x, low, out: np.clip(x, low, scalar(limits.max), out=out)
        return lambda x, high, out: np.clip(x, scalar(limits.min), high, out=out)

    special_functions: dict[str, Callable[..., Any]] = {
        "astype": _cast,
        "where": _where,
        "round": np.rint,
        "bits": lambda x, out: np.copyto(out, x.view(out.dtype)),
        "broadcast": lambda x, out: copy_channels(np.atleast_1d(x), out),
        "slice": lambda x, out: copy_channels(x[..., step.detail : step.detail + step.channels], out),
        "concat": partial(_concat, widths=[arg.channels for arg in args]),
        "any": lambda x, out: np.copyto(out, reduce_channels(np.logical_or, x)),
        "all": lambda x, out: np.copyto(out, reduce_channels(np.logical_and, x)),
    }
    return special_functions.get(step.op) or getattr(np, step.op)


def _where(condition: Array, then: Array, otherwise: Array, out: Array) -> None:
    """Write `np.where(condition, then, otherwise)` to `out`, which may be the same array as either choice."""
    true_count = np.count_nonzero(condition)
    false_count = condition.size - true_count
    can_select_bits = then.dtype == otherwise.dtype == out.dtype != UNBOUNDED
    if can_select_bits and min(true_count, false_count) > condition.size // _RARE_CONDITION:
        # A masked copy branches for each sample, and takes up to twenty times as long where the choice is noisy.
        then_bits, otherwise_bits, out_bits = (array.view(f"u{out.itemsize}") for array in (then, otherwise, out))
        np.bitwise_xor((then_bits ^ otherwise_bits) * condition.view(np.uint8), otherwise_bits, out=out_bits)
        return

    # Copy one choice whole, and then the other where it applies. The first is the one already in `out`, if there is
    # one, and otherwise the more common. A masked copy takes time even if it copies nothing.
    if np.may_share_memory(then, out) or (true_count > false_count and not np.may_share_memory(otherwise, out)):
        np.copyto(out, then)
        if false_count:
            np.copyto(out, otherwise, where=~condition)
    else:
        np.copyto(out, otherwise)
        if true_count:
            np.copyto(out, then, where=condition)


def _concat(*parts: Array, out: Array, widths: Sequence[int]) -> None:
    """Write the parts to `out` side by side along the channel axis. `widths` has each one's number of channels."""
    start = 0
    for part, width in zip(parts, widths, strict=True):
        copy_channels(np.atleast_1d(part), out[..., start : start + width])
        start += width


def _cast(samples: Array, out: Array) -> None:
    """Write the samples to `out`, converted to its type."""
    if samples.dtype == np.float16:
        samples = widen_half(samples)
    elif samples.dtype == bool:
        samples = samples.view(np.uint8)
    if out.dtype == np.float16 and samples.dtype == np.float32 and samples.shape == out.shape:
        narrow_half(samples, out)
    else:
        np.copyto(out, samples, casting="unsafe")


# Bit patterns of float16.
_HALF_SIGN = 0x8000
_HALF_INFINITY = 0x7C00  # larger magnitudes are NaN
_HALF_NEGATIVE_INFINITY = 0xFC00
# Bit patterns of float32.
_EXPONENT_MASK = np.uint32(0x7F80_0000)
_SMALLEST_NORMAL_HALF = np.uint32(0x3880_0000)  # 2⁻¹⁴
_SMALLEST_OVERFLOW = 0x477F_F000  # 65520, the smallest float32 that rounds to float16's infinity

_EXTRA_FRACTION_BITS = 13  # float32 has 23 bits of fraction, and float16 has 10
_BIAS_FACTOR = np.float32(2.0**112)  # the two exponent biases differ by 112
_MIN_SAMPLES_FOR_BIT_CASTS = 4096  # below this, the extra calls cost more than they save


def widen_half(halves: Array) -> Array:
    """Return the same bits as `halves.astype(np.float32)`, but faster.

    numpy's float16 casts go one sample at a time, whereas it vectorizes the integer operations used here.
    `numkong.astype` is faster still, but it gives some NaNs other bits than numpy does, and NumKong 7.2.4 lacks it.
    """
    if halves.size < _MIN_SAMPLES_FOR_BIT_CASTS:
        return halves.astype(np.float32)
    highest = halves.view(np.uint16).max()
    has_negatives = highest >= _HALF_SIGN
    if highest >= _HALF_NEGATIVE_INFINITY:  # there is a negative infinity or NaN
        return halves.astype(np.float32)
    highest_positive = halves.view(np.int16).max() if has_negatives else highest
    if highest_positive >= _HALF_INFINITY:  # there is a positive infinity or NaN
        return halves.astype(np.float32)

    bits = halves.view(np.int16).astype(np.int32).view(np.uint32)
    bits <<= _EXTRA_FRACTION_BITS
    if has_negatives:
        bits &= 0x8FFF_E000  # clear the exponent's top three bits, into which the sign was extended
    floats = bits.view(np.float32)
    floats *= _BIAS_FACTOR
    return floats


def narrow_half(floats: Array, out: Array) -> None:
    """Write float32 samples to a float16 `out`, with the same bits as `out[...] = floats`. See `widen_half` for why."""
    # Negative numbers have the highest bit patterns, so one test finds them as well as overflow and NaN.
    may_have_negatives = floats.view(np.uint32).max() >= _SMALLEST_OVERFLOW
    magnitudes = np.abs(floats) if may_have_negatives else floats
    is_small = floats.size < _MIN_SAMPLES_FOR_BIT_CASTS
    if is_small or (may_have_negatives and magnitudes.view(np.uint32).max() >= _SMALLEST_OVERFLOW):
        out[...] = floats
        return

    # Adding 2¹³ times the value's own power of two makes the processor round it to float16's precision.
    power = magnitudes.view(np.uint32) & _EXPONENT_MASK
    power.clip(_SMALLEST_NORMAL_HALF, _EXPONENT_MASK, out=power)
    power += _EXTRA_FRACTION_BITS << 23
    rounded = magnitudes + power.view(np.float32)

    # The low bits of `rounded` are float16's significand with its leading 1, which carries into the exponent.
    power >>= _EXTRA_FRACTION_BITS
    power += rounded.view(np.uint32)
    bits = out.view(np.uint16)
    # The exponent is too high by 126: 112 from the biases, the 13 that were added, and the leading 1.
    np.subtract(power.astype(np.uint16), (126 << 10) & 0xFFFF, out=bits)
    if may_have_negatives:
        bits |= np.signbit(floats).astype(np.uint16) << 15
