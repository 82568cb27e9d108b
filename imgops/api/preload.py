"""`imgops.preload`: an array function whose checking and compiling are done once."""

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
from imgops.comparison.verdict import judge
from imgops.core.cache import Cache
from imgops.core.header import Shape
from imgops.core.inputs import Constant, FrameSet
from imgops.devices import HOST, Device, device_of
from imgops.devices.denormals import keeping_denormals
from imgops.engine.bands import PassSettings
from imgops.errors import OperandError, UsageError
from imgops.io.memory import memory_source
from imgops.io.option_files import with_files
from imgops.kernels.self_test import self_test_device
from imgops.pipeline.arrays import compute_array
from imgops.pipeline.compute import prepare
from imgops.pipeline.context import JobContext
from imgops.pipeline.device import device_for, require_one_device
from imgops.pipeline.prepared import prepare_call
from imgops.pipeline.run import open_job


class _Kind(NamedTuple):
    """What an operand has in common with its example."""

    shape: Shape
    dtype: str
    device: Device

    @classmethod
    def of(cls, x: Any) -> Self | None:
        """None if it is no array."""
        device = device_of(x)
        if device is HOST and not isinstance(x, np.ndarray):
            return None
        return cls(tuple(x.shape), device.dtype_of(x), device)

    def __str__(self) -> str:
        return f"a {self.dtype} array of shape {self.shape} on {self.device.name}"


def _stand_in(example: Any) -> Any:
    """An array like the example, whose own samples may be anything. It has a ramp, and takes no memory."""
    kind = _Kind.of(example)
    if kind is None and not as_number(example):
        raise UsageError(f"preload takes arrays and numbers, not {type(example).__name__}; imgops.read gives an array")
    is_subclass = isinstance(example, np.ndarray) and type(example) is not np.ndarray  # a masked one is to be refused
    if kind is None or 0 in kind.shape or is_subclass:
        return example
    longest = max(range(len(kind.shape)), key=kind.shape.__getitem__, default=None)
    lengths = [size if axis == longest else 1 for axis, size in enumerate(kind.shape)]
    ramp = (np.arange(prod(lengths)) % 101).astype(np.uint8).reshape(lengths)
    xp = kind.device.xp
    return xp.broadcast_to(xp.astype(kind.device.put(ramp), example.dtype), kind.shape)


def _with_stand_ins(command: Command, arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
    """Return the arguments with a stand-in for each array, and the examples: one for each operand or frame."""
    match command.operands:
        case "formula":
            if len(arguments) != 2 or not isinstance(arguments[1], Mapping):
                raise UsageError(
                    'give a formula and examples by name, as in preload("calc", "a - b", {"a": a, "b": b})'
                )
            formula, named = arguments
            return (formula, {name: _stand_in(each) for name, each in named.items()}), list(named.values())
        case "frames":
            if len(arguments) != 1:
                raise UsageError(f"preload of {command.name} takes one example: a stack, or a list of frames")
            if isinstance(frames := arguments[0], list | tuple):
                return (list(map(_stand_in, frames)),), list(frames)
        case "only_a" if len(arguments) != 1:
            raise UsageError(f"preload of {command.name} takes an example for A")
        case "a_and_b" if len(arguments) != 2:
            raise UsageError(f"preload of {command.name} takes an example for A and one for B")
    return list(map(_stand_in, arguments)), list(arguments)


class _GeneralCall:
    """The call for any operands that are like the examples. The pictures that its options name are read once."""

    def __init__(self, call: Call, examples: Sequence[Any]) -> None:
        require_one_device(call.operands, call.options)
        self.operands = call.operands
        self._operation = call.command.operation(call.options)
        self._settings = call.settings
        self._frames = call.operands[0] if isinstance(call.operands[0], FrameSet) else None
        self._kinds = [_Kind.of(each) for each in examples]

        kept_open = ExitStack()
        weakref.finalize(self, kept_open.close)
        self._cache = kept_open.enter_context(closing(Cache()))
        self._options = with_files(call.options, kept_open)

    def open(self, operands: Sequence[Any], files: ExitStack) -> JobContext:
        """Open a job on these operands."""
        return open_job(self._operation, self._options, operands, files, self._cache)

    def _bound(self, given: Sequence[Any]) -> list[Any]:
        """The operands, with these arrays in place of the examples. Numbers may be left out."""
        if self._frames and self._frames.listed:
            if len(given) != 1 or not isinstance(given[0], list | tuple):
                raise UsageError("this was preloaded for one list of frames")
            given = given[0]
        arrays = [position for position, kind in enumerate(self._kinds) if kind]
        if len(given) not in (len(arrays), len(self._kinds)):
            raise UsageError(f"this was preloaded for {len(arrays)} array{'s' * (len(arrays) != 1)}, not {len(given)}")
        operands: list[Any] = list(self._frames.origins if self._frames else self.operands)
        positions = arrays if len(given) == len(arrays) else range(len(given))
        for position, value in zip(positions, given, strict=True):
            example, kind = operands[position], self._kinds[position]
            if isinstance(example, Constant):
                if str(as_number(value)) != str(example):  # as text, so that NaN is like NaN
                    raise OperandError("a preloaded call keeps its numbers; preload it again for other ones")
            elif (found := _Kind.of(value)) != kind:
                raise OperandError(
                    f"{example.header.name} is {found or 'no array'}, but the example was {kind}; "
                    "preload the call again for such operands"
                )
            else:
                operands[position] = memory_source(value, example.header.name, self._options.for_reading())
        return [self._frames._replace(origins=tuple(operands))] if self._frames else operands

    @keeping_denormals
    def __call__(self, *given: Any, out: Any = None) -> Any:
        is_verdict = isinstance(self._operation, VerdictOperation)
        if is_verdict and out is not None:
            raise UsageError("out= does not apply to a verdict")
        with ExitStack() as files:
            context = self.open(self._bound(given), files)
            return judge(context, self._settings) if is_verdict else compute_array(context, self._settings, out)


def _check_kernel(context: JobContext, settings: PassSettings) -> None:
    """Plan the job and build its kernel, so that any refusal comes now, and test that kernel on its device."""
    recipe = context.plan()
    if not prod(recipe.shape):
        return
    if context.operation.measures_statistics:  # the stand-in's serve to build a kernel
        kernel = prepare(context, recipe, settings, count=False).kernel
    else:
        kernel = context.operation.build_kernel(recipe, {}, count=False)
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
        *others, last = (name for name, each in COMMANDS.items() if each.can_preload)
        raise UsageError(f"preload has no verb {verb!r}; choose from {', '.join(others)} and {last}")
    arguments, examples = _with_stand_ins(command, operands)

    with ExitStack() as files:
        call = make_call(command, arguments, options, files)
        general = _GeneralCall(call, examples)
        context = general.open(call.operands, files)
        _check_kernel(context, call.settings)
        if isinstance(context.operation, VerdictOperation):
            return general
        prepared = prepare_call(context, [each for each in examples if _Kind.of(each)], call.settings, use_numba=True)
    if prepared is None:
        return general
    accepts, run = prepared.accepts, prepared.run

    def preloaded(*arrays: Any, out: Any = None) -> Any:
        return run(arrays, out) if accepts(arrays, out) else general(*arrays, out=out)

    return preloaded
