"""`imgops.preload`: an array function with its checking and compiling done once."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.api.calls import Call, array_call, as_number, result_of
from imgops.api.direct import is_elementwise, on_device, on_numba
from imgops.api.many import calc_call, combine_call
from imgops.comparing.home import VERDICT
from imgops.comparing.sides import sides_of
from imgops.comparing.verdict import judge
from imgops.devices import HOST, Device, device_of
from imgops.devices.denormals import keeping_denormals
from imgops.engine.stream import PassSettings
from imgops.errors import OperandError, UsageError
from imgops.files.named import with_files
from imgops.job.cache import Cache
from imgops.job.compute import prepare
from imgops.job.device import device_for, require_one_device
from imgops.job.inputs import Inputs, open_inputs
from imgops.job.memory import memory_source
from imgops.operations.home import Program
from imgops.resources import usable_cores
from imgops.spec.given import Constant, Frames
from imgops.spec.header import Shape
from imgops.spec.options import ArithmeticOptions, MaskOptions, MultiplyOptions, NormalizeOptions, VerdictOptions
from imgops.steps.trial import try_device

_GROUPS: dict[str, type] = {
    **dict.fromkeys(("absdiff", "subtract", "add", "divide"), ArithmeticOptions),
    "multiply": MultiplyOptions,
    "compare": MaskOptions,
    "normalize": NormalizeOptions,
    "verdict": VerdictOptions,
}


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


def _call(verb: str, operands: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Call, list[Any]]:
    """The call with stand-ins for its arrays; and the examples, one for each of its operands."""
    if verb == "calc":
        if len(operands) != 2 or not isinstance(operands[1], Mapping):
            raise UsageError('give a formula and examples by name, as in preload("calc", "a - b", {"a": a, "b": b})')
        formula, named = operands
        stand_ins = {name: _stand_in(each) for name, each in named.items()}
        return calc_call(formula, stand_ins, keywords), list(named.values())
    if verb == "combine":
        if len(operands) != 1:
            raise UsageError("preload of combine takes one example: a stack, or a list of frames")
        listed = isinstance(operands[0], list | tuple)
        examples = list(operands[0] if listed else operands)
        frames = list(map(_stand_in, examples))
        return combine_call(frames if listed else frames[0], keywords, ExitStack()), examples  # arrays need no files
    if not isinstance(verb, str) or verb not in _GROUPS:
        raise UsageError(f"preload has no verb {verb!r}; choose from {', '.join(_GROUPS)}, calc and combine")
    count, wanted = (1, "an example for A") if verb == "normalize" else (2, "an example for A and one for B")
    if len(operands) != count:
        raise UsageError(f"preload of {verb} takes {wanted}")
    command = "compare" if verb == "verdict" else verb
    return array_call(command, _GROUPS[verb], list(map(_stand_in, operands)), keywords), list(operands)


class _Preloaded:
    """The call for any operands that are like the examples. The pictures that its options name are read once."""

    def __init__(self, call: Call, examples: Sequence[Any]) -> None:
        self._verb, options, self.operands = call
        require_one_device(self.operands, options)
        self._frames = self.operands[0] if isinstance(self.operands[0], Frames) else None
        self._kinds = [_Kind.of(each) for each in examples]
        self.settings, kept = PassSettings(options["jobs"] or usable_cores()), ExitStack()
        weakref.finalize(self, kept.close)
        self._cache = kept.enter_context(closing(Cache()))
        self._options = with_files(options, kept, memory_source)

    def open(self, operands: Sequence[Any], files: ExitStack) -> Inputs:
        return open_inputs(self._verb, self._options, operands, files, self._cache)

    def _bound(self, given: Sequence[Any]) -> list[Any]:
        """The operands, with these arrays in place of the examples. Numbers may be left out."""
        if self._frames and self._frames.listed:
            if len(given) != 1 or not isinstance(given[0], list | tuple):
                raise UsageError("this was preloaded for one list of frames")
            given = given[0]
        arrays = [position for position, kind in enumerate(self._kinds) if kind]
        if len(given) not in (len(arrays), len(self._kinds)):
            raise UsageError(f"this was preloaded for {len(arrays)} array{'s' * (len(arrays) != 1)}, not {len(given)}")
        operands = list(self._frames.origins if self._frames else self.operands)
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
                operands[position] = memory_source(value, example.header.name, self._options)
        return [self._frames._replace(origins=tuple(operands))] if self._frames else operands

    @keeping_denormals
    def __call__(self, *given: Any, out: Any = None) -> Any:
        if self._verb == "verdict" and out is not None:
            raise UsageError("out= does not apply to a verdict")
        with ExitStack() as files:
            inputs = self.open(self._bound(given), files)
            return judge(inputs, self.settings) if self._verb == "verdict" else result_of(inputs, self.settings, out)


@keeping_denormals
def preload(verb: str, *operands: Any, **options: Any) -> Callable[..., Any]:
    """The array function of that name, for operands with the shape, type and device of these examples.

    The callable takes the arrays and `out=`. For "calc", give the formula and a mapping of examples.

    >>> halved = preload("absdiff", np.zeros(2, np.uint8), np.zeros(2, np.uint8), scale="1/2")
    >>> halved(np.uint8([1, 200]), np.uint8([5, 100])).tolist()
    [2, 50]
    """
    call, examples = _call(verb, operands, options)
    general = _Preloaded(call, examples)
    with ExitStack() as files:
        inputs = general.open(general.operands, files)
        device, recipe = device_for(inputs), inputs.recipe(home=VERDICT if verb == "verdict" else None)
        if not prod(recipe.shape):
            return general
        if verb == "verdict":
            program: Program | None = Program(sides_of(recipe).counted)
        elif verb == "normalize":  # its formula follows from statistics, for which the stand-in's serve
            program = prepare(inputs, recipe, general.settings, count=False).program
        else:
            program = inputs.home.program(recipe, {}, False)
        assert program is not None
        if device is not HOST:
            try_device(program.formula, device)
        arrays = [each for each in examples if _Kind.of(each)]
        if verb == "verdict" or program.window or not is_elementwise(inputs, recipe, arrays):
            return general
    if device is not HOST:
        return on_device(program.formula, recipe, arrays, general)
    return on_numba(program.formula, recipe, general.settings.threads, general)
