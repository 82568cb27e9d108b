"""The Python functions that work on files: `read`, `write`, and `run` for a whole command."""

from __future__ import annotations  # so that help() shows the names of type aliases, and not their expansions

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, Unpack

from imgops.api.calls import (
    Call,
    ImageLike,
    as_input,
    as_number,
    as_path,
    open_call,
    parse_keywords,
    refuse_other_keywords,
    with_keywords,
)
from imgops.commands.arguments import number_as_a
from imgops.commands.option_checks import check_encoding, requested_extension
from imgops.commands.registry import COMMANDS, find_verb
from imgops.core.arrays import Array
from imgops.core.inputs import InputFile
from imgops.core.keywords import ReadKeywords, RunKeywords, WriteKeywords
from imgops.core.option_types import NumbersLike, PathLike
from imgops.core.results import Result
from imgops.devices.denormals import keeping_denormals
from imgops.errors import UsageError
from imgops.io.output_guard import OutputGuard
from imgops.io.publish import Output, exists_error
from imgops.pipeline.arrays import compute_array
from imgops.pipeline.run import write_file


def claim_output(path: PathLike, operands: Sequence[Any], overwrite: bool) -> Output:
    """Return the output for a path. Raise if it is one of the operands, or exists and may not be replaced."""
    name = as_path(path)
    input_files = [operand for operand in operands if isinstance(operand, InputFile)]
    output = OutputGuard(lambda: input_files).claim(name, name)
    if output.exists and not overwrite:
        raise exists_error(name)
    return output._replace(may_replace=output.exists)


@with_keywords(ReadKeywords)
@keeping_denormals
def read(path: ImageLike, **options: Unpack[ReadKeywords]) -> Array:
    """Read an image or tensor file into an array.

    Parameters
    ----------
    path : path, bytes, binary file or Pillow image
        The file to read.
    **options

    Returns
    -------
    array
        The samples in their own type, in RGB order with any alpha last. The shape is H×W for a grey image, and
        otherwise H×W×C after any outer axes.

    Examples
    --------
    >>> read(b"P2 3 1 255  0 128 255").tolist()
    [[0, 128, 255]]
    """
    command = COMMANDS["read"]
    parsed = parse_keywords(command, options)
    call = Call(command, parsed, [as_input(path, "the file", parsed)])
    with ExitStack() as files:
        return compute_array(open_call(call, files), call.settings, None)


@with_keywords(WriteKeywords)
@keeping_denormals
def write(path: PathLike, array: ImageLike, **options: Unpack[WriteKeywords]) -> None:
    """Write an array to a file, which appears whole or not at all.

    Parameters
    ----------
    path : path
        The file to write. Its extension chooses the format.
    array : array, path, bytes, binary file or Pillow image
        The samples, in RGB order with any alpha last.
    **options

    Returns
    -------
    None

    Examples
    --------
    >>> write("ramp.png", np.uint8([[0, 128, 255]]))
    >>> read("ramp.png").tolist()
    [[0, 128, 255]]
    """
    command = COMMANDS["write"]
    parsed = parse_keywords(command, options)
    extension = requested_extension(as_path(path), parsed)
    check_encoding(parsed, extension)
    call = Call(command, parsed.for_output(extension), [as_input(array, "the array", parsed)])
    output = claim_output(path, call.operands, parsed.overwrite)
    with ExitStack() as files:
        write_file(open_call(call, files), output, extension, call.settings)


def _as_command_line(operands: Sequence[Any]) -> Iterator[str]:
    """Yield the command-line arguments that stand for the operands of `run`."""
    for operand in operands:
        if isinstance(operand, str | os.PathLike):
            yield as_path(operand)
        elif isinstance(operand, Mapping):
            yield from (_as_assignment(name, value) for name, value in operand.items())
        elif _is_list_of_paths(operand):
            yield from map(as_path, operand)
        elif number := as_number(operand):
            text = ",".join(map(str, number.values))
            yield text if text.startswith("-") else f"+{text}"  # with a sign, 20 cannot be confused with a file "20"
        else:
            raise UsageError("imgops.run takes paths and numbers; the other functions take arrays")


def _is_list_of_paths(operand: Any) -> bool:
    """Return whether an operand of `run` lists files, and not a number for each channel, such as ["10%", 0, 0]."""
    return isinstance(operand, list | tuple) and all(
        isinstance(item, os.PathLike) or (isinstance(item, str) and not number_as_a(item)) for item in operand
    )


def _as_assignment(name: str, value: Any) -> str:
    """Return the argument NAME=OPERAND for one operand of a formula."""
    arguments = list(_as_command_line([value]))
    if len(arguments) != 1:
        raise UsageError(f"{name} must be one path or number; for several files, give their folder or a pattern")
    return f"{name}={arguments[0]}"


@with_keywords(RunKeywords)
@keeping_denormals
def run(
    verb: str,
    *operands: PathLike | Sequence[PathLike] | NumbersLike | Mapping[str, PathLike | NumbersLike],
    **options: Unpack[RunKeywords],
) -> list[Result]:
    """Do what `imgops VERB OPERANDS...` does on the command line, over files and folders and with their metadata.

    Parameters
    ----------
    verb : str
        Any verb of the command line except "info". Each takes the keywords that are among its flags. For "combine",
        `method` is as in `imgops.combine`.
    *operands : paths and numbers
        As on the command line. For "calc" they are the formula and a mapping from its names to paths and numbers.
    **options

    Returns
    -------
    list of Result
        One for each file or pair. A bad file raises no error, so look at each result's `status`. A command that
        cannot be planned does raise.

    Examples
    --------
    >>> write("frame.png", np.uint8([[10, 250]]))
    >>> [result] = run("add", "frame.png", 20, output="brighter.png")
    >>> result.status, result.output, result.clipped
    ('ok', 'brighter.png', 1)
    """
    command = find_verb(verb)
    if command is None or command.load_run_class is None:
        raise UsageError(f"imgops.run has no verb {verb!r}")
    refuse_other_keywords(options, RunKeywords)
    command, parsed = command.parse(options)
    assert command.load_run_class
    with (
        command.load_run_class()(command, list(_as_command_line(operands)), parsed) as command_run,
        closing(command_run.results()) as results,
    ):
        return list(results)
