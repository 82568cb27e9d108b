"""What all the Python functions share: checking and documenting their keywords, and converting their operands.

`make_call` turns a function's arguments into a `Call`, and `open_call` opens that as a job. The keywords come from the
declarations in `core.keywords`, which the command line's options and help use too.
"""

import numbers
import os
import re
import textwrap
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from contextlib import ExitStack, closing
from fractions import Fraction
from functools import cache
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

import numpy as np

from imgops.commands import option_checks
from imgops.commands.arguments import number_as_a
from imgops.commands.command import Command
from imgops.core import option_parsers
from imgops.core.arrays import Array
from imgops.core.cache import Cache
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.keywords import Option, RunKeywords, declared_options, flag, shown_default
from imgops.core.option_types import NumbersLike, PathLike
from imgops.core.options import Options
from imgops.core.source import Source
from imgops.devices import HOST, device_of
from imgops.engine.bands import PassSettings
from imgops.errors import UsageError
from imgops.io import listing
from imgops.io.listing import resolve_option_files
from imgops.io.memory import memory_source
from imgops.pipeline.context import JobContext, require_one_device
from imgops.pipeline.run import open_job
from imgops.resources import usable_cores

F = TypeVar("F", bound=Callable[..., object])

_DOCSTRING_WIDTH = 76


class PillowImage(Protocol):
    """A `PIL.Image.Image`. Naming that class would import Pillow for callers who have only arrays."""

    def getbands(self) -> tuple[str, ...]: ...


ImageLike = Array | PathLike | PillowImage | bytes | BinaryIO
ImageOrNumber = ImageLike | NumbersLike


class Call(NamedTuple):
    """A call of a Python function, with its arguments checked and converted."""

    command: Command
    options: Options
    operands: Sequence[InputFile | Source | FrameSet | Constant]

    @property
    def settings(self) -> PassSettings:
        """The settings for this call's passes over the samples: `jobs` threads, or by default one for each core."""
        return PassSettings(self.options.jobs or usable_cores())


def make_call(command: Command, arguments: Sequence[Any], keywords: Mapping[str, Any], temporaries: ExitStack) -> Call:
    """Check and convert a function's arguments. `temporaries` keeps the copies that are made of pipes."""
    options = parse_keywords(command, keywords)
    match command.operands:
        case "formula":
            return _make_formula_call(command, arguments[0], arguments[1], options)
        case "frames":
            return Call(command, options, [_as_frame_set(arguments[0], options, temporaries)])
    return _make_call_on_a_and_b(command, arguments, options)


def open_call(call: Call, files: ExitStack) -> JobContext:
    """Open the call's inputs and return its job's context. They stay open until `files` is closed."""
    require_one_device(call.operands, call.options)
    cache = files.enter_context(closing(Cache()))
    return open_job(
        call.command.load_operation(call.options),
        resolve_option_files(call.options, files),
        call.operands,
        files,
        cache,
    )


# Keywords


def parse_keywords(command: Command, keywords: Mapping[str, Any]) -> Options:
    """Return the options that these keywords give to the command's Python function."""
    refuse_other_keywords(keywords, command.keywords)
    command_to_run, options = command.parse(keywords)
    if command_to_run is not command:  # only `compare` turns into another command, when it has no op
        raise UsageError("compare needs op=; for a verdict on whether two images are equal, use imgops.verdict")
    return options


def refuse_other_keywords(keywords: Mapping[str, Any], allowed: type) -> None:
    """Raise a UsageError for a keyword that is not in `allowed`, a class of `core.keywords`."""
    for name in keywords:
        if name in declared_options(allowed):
            continue
        from imgops.commands.other_tools import find_our_option

        ours = find_our_option(name, declared_options(allowed))
        advice = f"; use {ours}=" if ours else ""
        if name in declared_options(RunKeywords):
            raise UsageError(f"{name}= ({flag(name)}) does not apply to this function{advice}")
        raise UsageError(f"there is no option {name}={advice}")


def with_keywords(keywords: type) -> Callable[[F], F]:
    """Return a decorator that replaces the line "**options" in a docstring with an entry for each keyword."""

    def decorate(function: F) -> F:
        if function.__doc__:  # python -OO drops it
            before, after = function.__doc__.split("**options\n")
            indent = before[before.rindex("\n") + 1 :]
            entries = "\n".join(_document_keyword(name, option) for name, option in declared_options(keywords).items())
            function.__doc__ = before + entries.replace("\n", "\n" + indent) + "\n" + after
        return function

    return decorate


@cache
def _document_keyword(name: str, option: Option) -> str:
    """Return the lines that describe one keyword, in numpy's style. Flags in its help are respelled as keywords."""
    heading = f"{name} : {option.metavar or 'bool'}"
    default = shown_default(name, option)
    if default is not None:
        heading += f", default {default}"

    text = re.sub(r"--([a-z-]+)", lambda match: f"`{match[1].replace('-', '_')}`", option.help)
    text = text.replace("Repeatable.", "A list gives several.")
    lines = textwrap.wrap(text, _DOCSTRING_WIDTH) if len(text) > _DOCSTRING_WIDTH else [text]
    return "\n    ".join([heading, *lines])


# Operands


def as_number(value: Any) -> Constant | None:
    """Return a Constant if the operand is a number, a flat list or tuple of numbers, or their text. Otherwise None.

    An array is an image even if it has only one element, and gives None.
    """
    if type(value) is np.ndarray:
        return None
    if isinstance(value, str):
        return listing.parse_constant(value)
    scalars = value if isinstance(value, tuple | list) else [value]
    if not scalars or not all(isinstance(scalar, numbers.Number | str) for scalar in scalars):
        return None
    try:
        return Constant(option_parsers.parse_operand_numbers(scalars))
    except ValueError as error:
        raise UsageError(f"the operand {value!r}: {error}") from None


def as_path(value: Any) -> str:
    """Return a path as a string. Raise a UsageError if the value is not a valid path."""
    try:
        return option_parsers.parse_path(value)
    except ValueError as error:
        raise UsageError(f"{value!r}: {error}") from None


def as_input(value: Any, name: str, options: Options) -> InputFile | Source:
    """Return the file that a path names, or a source for an image in memory, which messages will call `name`."""
    if type(value) is not np.ndarray:  # an array, the usual case, skips the slower checks
        if isinstance(value, str | os.PathLike):
            return listing.parse_input_name(as_path(value))
        if isinstance(value, int | float | Fraction) or value is None:
            raise UsageError(f"{name} is {value!r}, but must be an array, a path or a Pillow image")
    return memory_source(value, name, options.for_reading())


def _make_call_on_a_and_b(command: Command, arguments: Sequence[Any], options: Options) -> Call:
    """Return the call on A, and on B if there is one. One of the two may be a number."""
    if len(arguments) == 1:
        return Call(command, options, [as_input(arguments[0], "A", options)])
    a, b = arguments
    if number := as_number(b):
        return Call(command, option_checks.options_for_number(options, is_a=False), [as_input(a, "A", options), number])
    if number := number_as_a(a) if isinstance(a, str) else as_number(a):
        command.require_number_as_a()
        return Call(command, option_checks.options_for_number(options, is_a=True), [number, as_input(b, "B", options)])
    return Call(command, options, [as_input(a, "A", options), as_input(b, "B", options)])


def _make_formula_call(command: Command, formula: Any, values_by_name: Any, options: Options) -> Call:
    """Parse the formula of `calc`, and return its call, with the operands in the mapping's order."""
    from imgops.ops.calc.parser import parse_formula

    if not isinstance(formula, str) or not isinstance(values_by_name, Mapping) or not values_by_name:
        raise UsageError('give a formula and its operands by name, as in calc("a - b", {"a": first, "b": second})')
    options = options._replace(formula=parse_formula(formula, tuple(map(str, values_by_name))))
    operands = [as_number(value) or as_input(value, name, options) for name, value in values_by_name.items()]
    if all(isinstance(operand, Constant) for operand in operands):
        raise UsageError("the operands are all numbers; at least one must be an array, a path or a Pillow image")
    return Call(command, options, operands)


def _as_frame_set(frames: Any, options: Options, temporaries: ExitStack) -> FrameSet:
    """Return the operand of `combine`, given a collection or iterator of frames, a path, or one stack in memory."""
    if isinstance(frames, Iterator) and not hasattr(frames, "read"):  # a file object is an iterator too
        frames = list(map(_copy_frame, frames))
    if isinstance(frames, Mapping):
        raise UsageError("the frames are a mapping; give its values()")

    if isinstance(frames, list | tuple | deque | ValuesView):
        if not frames:
            raise UsageError("the list of frames is empty")
        if options.along and len(frames) > 1:
            raise UsageError("along= takes one stack, not a list")
        inputs = tuple(as_input(frame, f"frame {index}", options) for index, frame in enumerate(frames))
        return FrameSet("the frames", inputs, is_list=True)
    if isinstance(frames, str | os.PathLike):
        return _list_frame_files(as_path(frames), options, temporaries)
    return FrameSet("the array", (as_input(frames, "the array", options),))


def _list_frame_files(path: str, options: Options, temporaries: ExitStack) -> FrameSet:
    """Return the frames that a folder, a pattern or a stack file stands for."""
    from imgops.batch.folders import open_as_folder
    from imgops.batch.gather import require_all_files

    folders = [open_as_folder(name, options, temporaries) for name in listing.expand_pattern(path, bool(options.raw))]
    files = require_all_files(folders)
    if options.along and len(files) > 1:
        raise UsageError(f"{path} has several files, and along= gives a result for each; use imgops.run for that")
    return FrameSet(path, tuple(files), is_list=os.path.isdir(path))


def _copy_frame(frame: Any) -> Any:
    """Return a copy of an array or Pillow image, because an iterator may yield the same one again with new samples."""
    if isinstance(frame, np.ndarray) or hasattr(frame, "getbands"):
        return frame.copy()
    device = device_of(frame)
    return frame if device is HOST else device.xp.asarray(device.checked_user_array(frame, "a frame"), copy=True)
