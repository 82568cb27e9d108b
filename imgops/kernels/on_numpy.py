"""Runs a formula's steps on numpy: in buffers that are used again, the last step straight into the result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, numpy_type
from imgops.core.channels import FEW, copy_channels, fold
from imgops.engine.blocks import Block
from imgops.kernels.expression import UNBOUNDED, Numbers
from imgops.kernels.float16 import narrow_half, widen_half
from imgops.kernels.formula import Step, needed

_SELDOM = 32  # a condition that holds in fewer than one of so many samples


def _cast(x: Array, out: Array) -> None:
    if x.dtype == np.float16:
        x = widen_half(x)
    elif x.dtype == bool:
        x = x.view(np.uint8)
    if out.dtype == np.float16 and x.dtype == np.float32 and x.shape == out.shape:
        narrow_half(x, out)
    else:
        np.copyto(out, x, casting="unsafe")


def _where(condition: Array, then: Array, otherwise: Array, out: Array) -> None:
    chosen = np.count_nonzero(condition)
    alike = then.dtype == otherwise.dtype == out.dtype != UNBOUNDED
    if alike and chosen > condition.size // _SELDOM:
        # A masked copy branches for each sample, and takes up to twenty times as long where the choice is noisy.
        first, second, bits = (x.view(f"u{out.itemsize}") for x in (then, otherwise, out))
        np.bitwise_xor((first ^ second) * condition.view(np.uint8), second, out=bits)
    elif np.may_share_memory(then, out):
        np.copyto(out, otherwise, where=~condition)
    else:
        np.copyto(out, otherwise)
        if chosen:  # a copy that does nothing still takes time
            np.copyto(out, then, where=condition)


def _concat(*parts: Array, out: Array, widths: Sequence[int]) -> None:
    start = 0
    for part, width in zip(parts, widths, strict=True):
        copy_channels(np.atleast_1d(part), out[..., start : start + width])
        start += width


def _function(step: Step, args: Sequence[Step]) -> Callable[..., Any]:
    """What carries out a step, given its operands and `out`."""
    if callable(step.detail):  # a look-up table, whose operands are no longer those of its op
        return step.detail
    against_a_number = step.op in ("maximum", "minimum") and args[1].op == "constant" and "int" in step.dtype
    if against_a_number:  # for integers, numpy vectorizes that only as a clip
        limits, typed = np.iinfo(step.dtype), np.dtype(step.dtype).type
        if step.op == "maximum":
            return lambda x, low, out: np.clip(x, low, typed(limits.max), out=out)
        return lambda x, high, out: np.clip(x, typed(limits.min), high, out=out)
    own: dict[str, Callable[..., Any]] = {
        "astype": _cast,
        "where": _where,
        "round": np.rint,
        "bits": lambda x, out: np.copyto(out, x.view(out.dtype)),
        "spread": lambda x, out: copy_channels(np.atleast_1d(x), out),
        "channels": lambda x, out: copy_channels(x[..., step.detail : step.detail + step.channels], out),
        "concat": partial(_concat, widths=[arg.channels for arg in args]),
        "any": lambda x, out: np.copyto(out, fold(np.logical_or, x)),
        "all": lambda x, out: np.copyto(out, fold(np.logical_and, x)),
    }
    return own.get(step.op) or getattr(np, step.op)


def _may_overwrite(step: Step, number: int, operand: Step) -> bool:
    """Whether a step can take the buffer of this operand, once nothing else needs that."""
    if step.op == "where" and number == step.args[0]:
        return False  # its condition is read after it has begun to write
    is_free_cast = step.op == "astype" and (operand.dtype, step.dtype) == ("bool", "uint8")
    return operand.channels == step.channels and (operand.dtype == step.dtype or is_free_cast)


class _Instruction(NamedTuple):
    number: int  # of its step
    function: Callable[..., Any]
    args: tuple[int, ...]
    buffer: int
    dtype: np.dtype[Any]
    channels: int
    spent: tuple[int, ...]  # the values that no later step needs


class Runner:
    """Steps, ready to run. A step whose detail is a function is carried out by that."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[int | None]) -> None:
        steps, self._outputs = list(steps), list(outputs)
        for position, output in enumerate(outputs):
            if output is not None and steps[output].op in ("input", "constant"):  # it has to take the block's shape
                self._outputs[position] = len(steps)
                steps.append(Step("spread", (output,), *steps[output][2:4]))
        order = needed(steps, self._outputs)
        self._inputs = [(number, steps[number].detail) for number in order if steps[number].op == "input"]
        self._values: list[Any] = [None] * len(steps)
        self._tables: list[tuple[int, Array, int]] = []
        for number in order:
            if steps[number].op == "constant":
                self._keep_constant(number, steps[number].detail, numpy_type(steps[number].dtype))
        self._instructions = self._in_buffers(steps, [n for n in order if steps[n].op not in ("input", "constant")])
        buffers = {each.buffer: 0 for each in self._instructions}
        for each in self._instructions:
            if each.number != self._outputs[0]:
                buffers[each.buffer] = max(buffers[each.buffer], each.dtype.itemsize)
        self.sample_bytes = sum(buffers.values())  # what its temporaries take for each sample

    def _keep_constant(self, number: int, numbers: Numbers, dtype: np.dtype[Any]) -> None:
        with np.errstate(over="ignore"):
            values = np.array(numbers.values, dtype)
        if len(values) == 1:
            self._values[number] = values.reshape(())
        else:
            self._tables.append((number, values, numbers.axis))

    def _in_buffers(self, steps: Sequence[Step], order: Sequence[int]) -> list[_Instruction]:
        """Give each step a buffer: that of an operand which is not needed again, or else one that is free."""
        last_use = {arg: number for number in order for arg in steps[number].args}
        buffers: dict[int, int] = {}
        free: list[int] = []
        instructions, count = [], 0
        for number in order:
            step = steps[number]
            done = [
                arg for arg in {*step.args} & buffers.keys() if last_use[arg] == number and arg not in self._outputs
            ]
            alike = [arg for arg in done if _may_overwrite(step, arg, steps[arg])]
            if alike:
                buffers[number] = buffers[max(alike, key=step.args.index)]
            elif free:
                buffers[number] = free.pop()
            else:
                buffers[number], count = count, count + 1
            free += [buffers[arg] for arg in done if buffers[arg] != buffers[number]]
            function = _function(step, [steps[arg] for arg in step.args])
            dtype = numpy_type(step.dtype)
            instructions.append(
                _Instruction(number, function, step.args, buffers[number], dtype, step.channels, tuple(done))
            )
        return instructions

    def __call__(self, block: Block, out: Array | None = None) -> list[Any]:
        """The outputs, the first in `out` if that is given. In a block with scratch they last until its next use."""
        extent, arrays, values = block.extent, block.arrays, self._values.copy()
        like = arrays[self._inputs[0][1] if self._inputs else 0] if out is None else out
        planar = like.shape[-1] > 1 and abs(like.strides[-1]) > abs(like.strides[-2]) > 0
        for number, index in self._inputs:
            values[number] = arrays[index] if planar else _packed(arrays[index], extent[-1])
        for number, table, axis in self._tables:
            if axis == -1:
                values[number] = table if planar or len(table) > FEW else np.tile(table, (extent[-1], 1))
            else:
                values[number] = table[block.frame[axis + 1]].reshape(-1, *[1] * (-1 - axis))
        first = self._outputs[0] if out is not None else None
        for number, function, args, buffer, dtype, channels, spent in self._instructions:
            if number == first:
                target = out
            else:
                shape = (*extent[:-2], channels, *extent[-2:]) if planar else (*extent, channels)
                reused = block.scratch and dtype != UNBOUNDED
                target = block.scratch.array(buffer, shape, dtype) if reused else np.empty(shape, dtype)
                target = np.moveaxis(target, -3, -1) if planar else target
            function(*[values[arg] for arg in args], out=target)
            values[number] = target
            for arg in spent:  # an array that is not from the scratch would otherwise live until the last step
                values[arg] = None
        return [None if output is None else values[output] for output in self._outputs]


def _packed(x: Array, columns: int) -> Array:
    """x, copied if need be so that numpy can run along whole rows of its few channels."""
    channels = x.shape[-1]
    if not 1 < channels <= FEW or (x.shape[-2] == columns and x.strides[-2:] == (channels * x.itemsize, x.itemsize)):
        return x
    packed = np.empty((*x.shape[:-2], columns, channels), x.dtype)
    copy_channels(x, packed)
    return packed
