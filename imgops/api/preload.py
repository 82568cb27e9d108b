"""`imgops.preload`, which checks and compiles an array function once for many calls.

The call is planned on placeholders that have the examples' shapes, types and devices. The function that is returned
takes the fast path, a `PreparedCall` that only runs the kernel, if one can be made and accepts the arrays. Otherwise it
falls back on `_GeneralCall`, which opens a job for each call, as the ordinary functions do.
"""

from __future__ import annotations  # so that help() shows the names of type aliases, and not their expansions

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.api.calls import Call, as_number, make_call
from imgops.commands.command import Command
from imgops.commands.registry import COMMANDS, find_command
from imgops.comparison.operation import VerdictOperation
from imgops.comparison.verdict import compare_operands
from imgops.core.cache import Cache
from imgops.core.header import Shape
from imgops.core.inputs import Constant, FrameSet
from imgops.devices import HOST, Device, device_of
from imgops.devices.denormals import keeping_denormals
from imgops.engine.bands import PassSettings
from imgops.errors import OperandError, UsageError
from imgops.io.listing import resolve_option_files
from imgops.io.memory import memory_source
from imgops.kernels.self_test import self_test_device
from imgops.pipeline.arrays import compute_array
from imgops.pipeline.compute import prepare_computation
from imgops.pipeline.context import JobContext, device_for, require_one_device
from imgops.pipeline.prepared import prepare_call
from imgops.pipeline.run import open_job

_RAMP_PERIOD = 101  # a placeholder's samples count up to this and start again


class _ArrayKind(NamedTuple):
    """What an operand must have in common with its example."""

    shape: Shape
    dtype: str
    device: Device

    @classmethod
    def of(cls, value: Any) -> Self | None:
        """Return the kind of an array of any library, or None if the value is not an array."""
        device = device_of(value)
        if device is HOST and not isinstance(value, np.ndarray):
            return None
        return cls(tuple(value.shape), device.dtype_of(value), device)

    def __str__(self) -> str:
        return f"a {self.dtype} array of shape {self.shape} on {self.device.name}"


def _make_placeholder(example: Any) -> Any:
    """Return an array of the example's kind to plan with, because the example's own samples may be anything.

    It is a ramp along the longest axis, broadcast so that it takes almost no memory. A number is returned unchanged.
    """
    kind = _ArrayKind.of(example)
    if kind is None and not as_number(example):
        raise UsageError(f"preload takes arrays and numbers, not {type(example).__name__}; imgops.read gives an array")
    # An ndarray subclass is returned unchanged, so that planning still refuses a masked array.
    is_subclass = isinstance(example, np.ndarray) and type(example) is not np.ndarray
    if kind is None or 0 in kind.shape or is_subclass:
        return example

    longest_axis = kind.shape.index(max(kind.shape)) if kind.shape else None
    ramp_shape = [length if axis == longest_axis else 1 for axis, length in enumerate(kind.shape)]
    ramp = (np.arange(prod(ramp_shape)) % _RAMP_PERIOD).astype(np.uint8).reshape(ramp_shape)
    xp = kind.device.xp
    return xp.broadcast_to(xp.astype(kind.device.from_host(ramp), example.dtype), kind.shape)


def _substitute_placeholders(command: Command, arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
    """Return the arguments with a placeholder for each array, and a flat list of the original operands or frames."""
    match command.operands:
        case "formula":
            if len(arguments) != 2 or not isinstance(arguments[1], Mapping):
                raise UsageError(
                    'give a formula and examples by name, as in preload("calc", "a - b", {"a": a, "b": b})'
                )
            formula, examples_by_name = arguments
            placeholders = {name: _make_placeholder(example) for name, example in examples_by_name.items()}
            return [formula, placeholders], list(examples_by_name.values())
        case "frames":
            if len(arguments) != 1:
                raise UsageError(f"preload of {command.name} takes one example: a stack, or a list of frames")
            [frames] = arguments
            if isinstance(frames, list | tuple):
                return [list(map(_make_placeholder, frames))], list(frames)
        case "only_a" if len(arguments) != 1:
            raise UsageError(f"preload of {command.name} takes an example for A")
        case "a_and_b" if len(arguments) != 2:
            raise UsageError(f"preload of {command.name} takes an example for A and one for B")
    return list(map(_make_placeholder, arguments)), list(arguments)


class _GeneralCall:
    """A preloaded function that opens a job for each call, and takes any operands that are like the examples.

    The options are parsed once, and images that options name, such as a flat, are read once.
    """

    def __init__(self, call: Call, examples: Sequence[Any]) -> None:
        require_one_device(call.operands, call.options)
        self._operands = call.operands
        self._operation = call.command.load_operation(call.options)
        self._settings = call.settings
        self._frames = call.operands[0] if isinstance(call.operands[0], FrameSet) else None
        self._kinds = [_ArrayKind.of(example) for example in examples]  # None for a number

        kept_open = ExitStack()  # closed when this function is garbage-collected
        weakref.finalize(self, kept_open.close)
        self._cache = kept_open.enter_context(closing(Cache()))
        self._options = resolve_option_files(call.options, kept_open)

    @keeping_denormals
    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        """Return the array or the verdict for these arguments."""
        is_verdict = isinstance(self._operation, VerdictOperation)
        if is_verdict and out is not None:
            raise UsageError("out= does not apply to a verdict")
        with ExitStack() as files:
            context = self.open(self._bind_operands(arguments), files)
            return (
                compare_operands(context, self._settings) if is_verdict else compute_array(context, self._settings, out)
            )

    def open(self, operands: Sequence[Any], files: ExitStack) -> JobContext:
        """Open a job on these operands, and return its context."""
        return open_job(self._operation, self._options, operands, files, self._cache)

    def _bind_operands(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the operands with these arguments in place of the examples. Raise if one is unlike its example.

        The arguments are either the arrays alone, or all the operands with the same numbers as before.
        """
        if self._frames and self._frames.is_list:
            if len(arguments) != 1 or not isinstance(arguments[0], list | tuple):
                raise UsageError("this was preloaded for one list of frames")
            arguments = arguments[0]

        # Which operand each argument is for: by default the operands that are arrays.
        positions: Sequence[int] = [position for position, kind in enumerate(self._kinds) if kind]
        if len(arguments) != len(positions):
            if len(arguments) != len(self._kinds):
                arrays = "array" if len(positions) == 1 else "arrays"
                raise UsageError(f"this was preloaded for {len(positions)} {arrays}, not {len(arguments)}")
            positions = range(len(arguments))

        operands: list[Any] = list(self._frames.origins if self._frames else self._operands)
        for position, value in zip(positions, arguments, strict=True):
            example = operands[position]
            if isinstance(example, Constant):
                if str(as_number(value)) != str(example):  # compared as text, so that NaN equals NaN
                    raise OperandError("a preloaded call keeps its numbers; preload it again for other ones")
                continue
            kind = _ArrayKind.of(value)
            if kind != self._kinds[position]:
                raise OperandError(
                    f"{example.header.name} is {kind or 'not an array'}, but the example was {self._kinds[position]}; "
                    "preload the call again for such operands"
                )
            operands[position] = memory_source(value, example.header.name, self._options.for_reading())
        return [self._frames._replace(origins=tuple(operands))] if self._frames else operands


def _check_kernel(context: JobContext, settings: PassSettings) -> None:
    """Plan the job, build its kernel and self-test it on any non-numpy device, so that errors are raised now."""
    recipe = context.plan()
    if not prod(recipe.shape):  # an empty result needs no kernel
        return
    if context.operation.measures_statistics:  # the placeholder's statistics are good enough to build a kernel
        kernel = prepare_computation(context, recipe, settings, marks_clipped=False).kernel
    else:
        kernel = context.operation.build_kernel(recipe, {}, marks_clipped=False)
    if kernel and (device := device_for(context)) is not HOST:
        self_test_device(kernel.formula, device)


@keeping_denormals
def preload(verb: str, *operands: Any, **options: Any) -> Callable[..., Any]:
    """Check and compile an array function once, for many calls on operands of one shape, type and device.

    Parameters
    ----------
    verb : str
        The name of an array function, such as "absdiff", "calc" or "verdict".
    *operands : arrays and numbers
        Examples of that function's arguments. The arrays' values are not used, but numbers are kept. For "calc", give
        the formula and a mapping of examples.
    **options
        The keywords of that function.

    Returns
    -------
    callable
        It takes the arrays and perhaps `out`, and returns what the function would. It refuses arrays that are unlike
        the examples.

    Examples
    --------
    >>> halved = preload("absdiff", np.zeros(2, np.uint8), np.zeros(2, np.uint8), scale="1/2")
    >>> halved(np.uint8([1, 200]), np.uint8([5, 100])).tolist()
    [2, 50]
    """
    command = find_command(verb)
    if command is None or not command.can_preload:
        *others, last = (name for name, candidate in COMMANDS.items() if candidate.can_preload)
        raise UsageError(f"preload has no verb {verb!r}; choose from {', '.join(others)} and {last}")
    arguments, examples = _substitute_placeholders(command, operands)

    with ExitStack() as files:
        call = make_call(command, arguments, options, files)
        general = _GeneralCall(call, examples)
        context = general.open(call.operands, files)
        _check_kernel(context, call.settings)
        if isinstance(context.operation, VerdictOperation):
            return general
        example_arrays = [example for example in examples if _ArrayKind.of(example)]
        prepared = prepare_call(context, example_arrays, call.settings, use_numba=True)
    if prepared is None:
        return general
    accepts, run = prepared.accepts, prepared.run  # looked up once, not in every call

    def preloaded(*arrays: Any, out: Any = None) -> Any:
        return run(arrays, out) if accepts(arrays, out) else general(*arrays, out=out)

    return preloaded
