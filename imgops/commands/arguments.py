"""Parses a command's positional arguments into operands, and refuses the mistakes that the arguments alone show.

Each operand becomes a number or a list of paths, with patterns expanded. `batch/gather.py` makes jobs of them.
"""

import os
from collections.abc import Sequence

from imgops.batch.gather import Argument
from imgops.commands import option_checks
from imgops.commands.command import Command
from imgops.core.filetypes import WRITTEN_EXTENSIONS, split_extension
from imgops.core.inputs import Constant
from imgops.core.options import Options
from imgops.errors import SyntaxMistake, UsageError
from imgops.io import listing
from imgops.io.publish import STANDARD_STREAM


def parse_operands(command: Command, arguments: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
    """Return the operands in order, and the options, which now hold the parsed formula if there is one."""
    if options.lag and len(arguments) != 1:
        raise UsageError("--lag takes one folder or one stack, and no B")

    operands: list[Argument]
    if command.operands == "formula":
        operands, options = _parse_formula_operands(arguments, options)
    elif command.operands == "a_and_b" and not options.lag:
        operands, options = _parse_a_and_b(command, arguments, options)
    elif arguments:
        operands = [expand_patterns(arguments, options)]
    else:
        raise UsageError("give a file or a folder")

    path_lists = [operand for operand in operands if isinstance(operand, list)]
    if sum(paths.count(STANDARD_STREAM) for paths in path_lists) > 1:
        raise UsageError("only one operand can be - (standard input)")
    return operands, options


def expand_patterns(arguments: Sequence[str], options: Options) -> list[str]:
    """Return the paths, with each pattern among them replaced by the images that match it."""
    return [path for argument in arguments for path in listing.expand_pattern(argument, bool(options.raw))]


def _parse_formula_operands(arguments: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
    """Parse FORMULA NAME=OPERAND..., and return the operands and the options with the parsed formula."""
    from imgops.ops.calc.parser import parse_formula

    if len(arguments) < 2:
        raise UsageError("give a formula and its operands, as in imgops calc 'a - b' a=one.png b=two.png -o out.tif")
    formula, *assignments = arguments

    operands: dict[str, Argument] = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        if not name.isidentifier() or not value:
            raise SyntaxMistake(f"{assignment}: expected NAME=OPERAND")
        if name in operands:
            raise UsageError(f"{assignment}: {name} is given twice; for several files, give their folder")
        operands[name] = listing.parse_constant(value) or expand_patterns([value], options)
    if all(isinstance(operand, Constant) for operand in operands.values()):
        raise UsageError("the operands are all numbers; at least one must be a file or a folder")
    return list(operands.values()), options._replace(formula=parse_formula(formula, tuple(operands)))


def _parse_a_and_b(command: Command, arguments: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
    """Parse A... B, or NUMBER B..., and return the two operands and the options that go with them."""
    if len(arguments) < 2:
        raise UsageError("give two operands, A and B; or one folder or stack, with --lag")
    first, *rest = arguments
    if number := number_as_a(first):
        command.require_number_as_a()
        if any(map(number_as_a, rest)):
            raise UsageError("A and B are both numbers; one of them must be a file or a folder")
        return [number, expand_patterns(rest, options)], option_checks.options_for_number(options, is_a=True)

    *a_arguments, b_argument = arguments
    a_paths = expand_patterns(a_arguments, options)
    if number := listing.parse_constant(b_argument):
        return [a_paths, number], option_checks.options_for_number(options, is_a=False)

    b_path, *more_b_paths = expand_patterns([b_argument], options)
    # The shell turns a/*.png b/*.png into many As and one B, whose folder then holds some of the As but not all.
    is_in_b_folder = [_folder_of(path) == _folder_of(b_path) for path in a_paths]
    if more_b_paths or (any(is_in_b_folder) and not all(is_in_b_folder)):
        raise UsageError(
            f"{b_path} looks like one of several Bs, but B is one file; to pair files by name, give two folders"
        )
    return [a_paths, [b_path]], options


def number_as_a(text: str) -> Constant | None:
    """Return the number that the first operand spells, or None. A folder such as 2024 is a path, and not a number."""
    return None if os.path.lexists(text) else listing.parse_constant(text)


def looks_like_output(argument: str) -> bool:
    """Return whether the last operand seems to be meant as the output: it does not exist, and is named like one."""
    is_named_like_output = argument.endswith("/") or split_extension(argument)[1].lower() in WRITTEN_EXTENSIONS
    is_pattern_or_assignment = any(character in argument for character in "*?=")
    names_tensor = listing.parse_input_name(argument).member is not None
    return is_named_like_output and not (is_pattern_or_assignment or names_tensor or os.path.lexists(argument))


def combine_hint(command: Command, operands: Sequence[Argument]) -> str | None:
    """Return a warning that suggests `combine`, if B is just the last of a series of similar files.

    `add lights/*.fits` takes the last frame for B and adds it to each of the others, which is seldom meant.
    """
    if command.operands != "a_and_b" or len(operands) != 2:
        return None
    a_paths, b_paths = operands
    if isinstance(a_paths, Constant) or isinstance(b_paths, Constant) or len(a_paths) < 2:
        return None

    paths = a_paths + b_paths
    folders_and_extensions = {(_folder_of(path), os.path.splitext(path)[1]) for path in paths}
    if len(folders_and_extensions) > 1:
        return None
    # The shell sorts a pattern's matches with or without regard to case, and imgops sorts them in natural order.
    last_in_any_order = (max(paths), max(paths, key=str.casefold), max(paths, key=listing.natural_key))
    if b_paths[0] not in last_in_any_order:
        return None
    return (
        f"{b_paths[0]}, the last of these {len(paths)} files, is taken for B and used with each of the others; "
        "to make one image of them all, use imgops combine"
    )


def _folder_of(path: str) -> str:
    """Return the absolute path of the folder that holds a file."""
    return os.path.dirname(os.path.abspath(path))
