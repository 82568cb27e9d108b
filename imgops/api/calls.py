"""What every Python function does with its arguments: it checks the keywords and converts the operands."""

import numbers
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from contextlib import ExitStack, closing
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from imgops.commands import option_checks
from imgops.commands.command import Command
from imgops.core import option_values
from imgops.core.arrays import Array
from imgops.core.cache import Cache
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.keywords import RunKeywords, declared_options, flag
from imgops.core.option_values import Numbers, PathLike
from imgops.core.options import Options
from imgops.core.source import Source
from imgops.devices import HOST, device_of
from imgops.engine.bands import PassSettings
from imgops.errors import UsageError
from imgops.io import listing
from imgops.io.memory import memory_source
from imgops.io.option_files import with_files
from imgops.pipeline.context import JobContext
from imgops.pipeline.device import require_one_device
from imgops.pipeline.run import open_job
from imgops.resources import usable_cores


class PillowImage(Protocol):
    """A `PIL.Image.Image`. Naming that class would import Pillow for callers who have only arrays."""

    def getbands(self) -> tuple[str, ...]: ...


ImageLike = Array | PathLike | PillowImage | bytes | BinaryIO
ImageOrNumber = ImageLike | Numbers


class Call(NamedTuple):
    """A call of a Python function, with its arguments checked and converted."""

    command: Command
    options: Options
    operands: Sequence[InputFile | Source | FrameSet | Constant]

    @property
    def settings(self) -> PassSettings:
        """How its passes run: on as many threads as `jobs` allows."""
        return PassSettings(self.options.jobs or usable_cores())


def refuse_other_keywords(keywords: Mapping[str, Any], allowed: type) -> None:
    """Raise for a keyword that is not in this class of `core.keywords`."""
    for name in keywords:
        if name in declared_options(allowed):
            continue
        if name in declared_options(RunKeywords):
            raise UsageError(f"{name}= ({flag(name)}) does not apply to this function")
        raise UsageError(f"there is no option {name}=")


def parse_keywords(command: Command, keywords: Mapping[str, Any]) -> Options:
    """Return the options that these keywords give to the command's Python function."""
    refuse_other_keywords(keywords, command.keywords)
    meant, options = command.parse(keywords)
    if meant is not command:
        raise UsageError("compare needs op=; for a verdict on whether two images are equal, use imgops.verdict")
    return options


def as_number(value: Any) -> Constant | None:
    """An operand as numbers, if it is a scalar, a flat sequence of them or their text. An array never is."""
    if type(value) is np.ndarray:
        return None
    if isinstance(value, str):
        return listing.as_number(value)
    scalars = value if isinstance(value, tuple | list) else [value]
    if not scalars or not all(isinstance(each, numbers.Number | str) for each in scalars):
        return None
    try:
        return Constant(option_values.operand_numbers(scalars))
    except ValueError as error:
        raise UsageError(f"the operand {value!r}: {error}") from None


def as_path(value: Any) -> str:
    try:
        return option_values.path(value)
    except ValueError as error:
        raise UsageError(f"{value!r}: {error}") from None


def as_origin(value: Any, name: str, options: Options) -> InputFile | Source:
    if type(value) is not np.ndarray:
        if isinstance(value, str | os.PathLike):
            return listing.named_input(as_path(value))
        if isinstance(value, int | float | Fraction) or value is None:
            raise UsageError(f"{name} is {value!r}, but must be an array, a path or a Pillow image")
    return memory_source(value, name, options.for_reading())


def _a_and_b(arguments: Sequence[Any], options: Options) -> list[InputFile | Source | Constant]:
    """Convert A, and B if there is one."""
    operands: list[InputFile | Source | Constant] = [as_origin(arguments[0], "A", options)]
    for b in arguments[1:]:
        if number := as_number(b):
            option_checks.check_number(options)
        operands.append(number or as_origin(b, "B", options))
    return operands


def _formula_call(command: Command, formula: Any, named: Any, options: Options) -> Call:
    """Parse a formula, and convert its operands in the mapping's order."""
    from imgops.ops.calc.parser import parse_formula

    if not isinstance(formula, str) or not isinstance(named, Mapping) or not named:
        raise UsageError('give a formula and its operands by name, as in calc("a - b", {"a": first, "b": second})')
    options = options._replace(formula=parse_formula(formula, tuple(map(str, named))))
    operands = [as_number(value) or as_origin(value, name, options) for name, value in named.items()]
    if all(isinstance(each, Constant) for each in operands):
        raise UsageError("the operands are all numbers; at least one must be an array, a path or a Pillow image")
    return Call(command, options, operands)


def _own(frame: Any) -> Any:
    """A frame that stays as it is now. An iterator may give one buffer or Pillow image again, with new samples."""
    if isinstance(frame, np.ndarray) or hasattr(frame, "getbands"):
        return frame.copy()
    device: Any = device_of(frame)
    return frame if device is HOST else device.xp.asarray(device.adopted(frame, "a frame"), copy=True)


def _frames(given: Any, options: Options, temporaries: ExitStack) -> FrameSet:
    if isinstance(given, Iterator) and not hasattr(given, "read"):
        given = list(map(_own, given))
    if isinstance(given, Mapping):
        raise UsageError("the frames are a mapping; give its values()")
    if isinstance(given, list | tuple | deque | ValuesView):
        if not given or (options.along and len(given) > 1):
            raise UsageError("along= takes one stack, not a list" if given else "the list of frames is empty")
        origins = tuple(as_origin(each, f"frame {index}", options) for index, each in enumerate(given))
        return FrameSet("the frames", origins, listed=True)
    if not isinstance(given, str | os.PathLike):
        return FrameSet("the array", (as_origin(given, "the array", options),))
    from imgops.batch import folders, gather

    path = as_path(given)
    files = gather.all_files(
        [folders.listed(each, options, temporaries) for each in listing.expand(path, bool(options.raw))]
    )
    if options.along and len(files) > 1:
        raise UsageError(f"{path} has several files, and along= gives a result for each; use imgops.run for that")
    return FrameSet(path, tuple(files), listed=os.path.isdir(path))


def make_call(command: Command, arguments: Sequence[Any], keywords: Mapping[str, Any], temporaries: ExitStack) -> Call:
    """Check and convert a function's arguments. `temporaries` keeps the copies that are made of pipes."""
    options = parse_keywords(command, keywords)
    match command.operands:
        case "formula":
            return _formula_call(command, arguments[0], arguments[1], options)
        case "frames":
            return Call(command, options, [_frames(arguments[0], options, temporaries)])
    return Call(command, options, _a_and_b(arguments, options))


def open_call(call: Call, files: ExitStack) -> JobContext:
    """Open the call's inputs, which stay open until `files` is closed."""
    require_one_device(call.operands, call.options)
    cache = files.enter_context(closing(Cache()))
    return open_job(call.command.operation(call.options), with_files(call.options, files), call.operands, files, cache)
