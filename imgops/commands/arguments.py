"""A command's arguments, sorted into operands; and the mistakes that the arguments alone show."""

import os
from collections.abc import Sequence

from imgops.batch.gather import Argument
from imgops.commands import option_checks
from imgops.commands.command import Command
from imgops.core import option_values
from imgops.core.inputs import Constant
from imgops.core.options import Options
from imgops.errors import UsageError
from imgops.io import listing
from imgops.io.publish import STANDARD_STREAM


def paths_of(typed: Sequence[str], options: Options) -> list[str]:
    return [path for text in typed for path in listing.expand(text, bool(options.raw))]


def _formula_arguments(given: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
    from imgops.ops.calc.parser import parse_formula

    if len(given) < 2:
        raise UsageError("give a formula and its operands, as in imgops calc 'a - b' a=one.png b=two.png")
    operands: dict[str, Argument] = {}
    for text in given[1:]:
        name, _, operand = text.partition("=")
        if not name.isidentifier() or not operand:
            raise UsageError(f"{text}: expected NAME=OPERAND, such as a=frame.tif; put the formula in quotes")
        if name in operands:
            raise UsageError(f"{text}: {name} is given twice; for several files, give their folder")
        operands[name] = listing.as_number(operand) or paths_of([operand], options)
    if all(isinstance(each, Constant) for each in operands.values()):
        raise UsageError("the operands are all numbers; at least one must be a file or a folder")
    return list(operands.values()), options._replace(formula=parse_formula(given[0], tuple(operands)))


def _folder_of(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))


def _pair_arguments(command: Command, given: Sequence[str], options: Options) -> list[Argument]:
    if len(given) < 2:
        raise UsageError("give two operands, A and B; or one folder or stack, with --lag")
    if option_values.is_numbers(given[0]) and not os.path.lexists(given[0]):
        formula = f"{given[0]} {command.symbol} x"
        raise UsageError(
            f"{given[0]} is a number, but only B may be one; put it last, or use a formula such as "
            f"imgops calc '{formula}' x={given[-1]}"
        )
    a_paths = paths_of(given[:-1], options)
    if number := listing.as_number(given[-1]):
        option_checks.check_number(options)
        return [a_paths, number]
    b_path, *more = paths_of(given[-1:], options)
    # a/*.png b/*.png reaches imgops as many As and one B, which lies beside only some of them.
    beside_b = {_folder_of(path) == _folder_of(b_path) for path in a_paths}
    if more or len(beside_b) == 2:
        raise UsageError(
            f"{b_path} looks like one of several Bs, but B is one file; to pair files by name, give two folders"
        )
    return [a_paths, [b_path]]


def sort_arguments(command: Command, given: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
    """The operands in order, and the options, which now hold the formula if there is one."""
    if options.lag and len(given) != 1:
        raise UsageError("--lag takes one folder or one stack, and no B")
    arguments: list[Argument]
    if command.operands == "formula":
        arguments, options = _formula_arguments(given, options)
    elif command.operands != "a_and_b" or options.lag:
        if not given:
            raise UsageError("give a file or a folder")
        arguments = [paths_of(given, options)]
    else:
        arguments = _pair_arguments(command, given, options)
    if sum(each.count(STANDARD_STREAM) for each in arguments if isinstance(each, list)) > 1:
        raise UsageError("only one operand can be - (standard input)")
    return arguments, options


def combine_hint(command: Command, arguments: Sequence[Argument]) -> str | None:
    """`add lights/*.fits` takes the last frame for B, which is seldom meant."""
    if command.operands != "a_and_b" or len(arguments) != 2:
        return None
    a_paths, b_paths = arguments
    if isinstance(a_paths, Constant) or isinstance(b_paths, Constant) or len(a_paths) < 2:
        return None
    paths = a_paths + b_paths
    alike = len({(_folder_of(path), os.path.splitext(path)[1]) for path in paths}) == 1
    if not alike or b_paths[0] not in (max(paths), max(paths, key=str.casefold), max(paths, key=listing.natural_key)):
        return None
    return (
        f"{b_paths[0]}, the last of these {len(paths)} files, is taken for B and used with each of the others; "
        "to make one picture of them all, use imgops combine"
    )
