"""A command's arguments, sorted into operands; and the mistakes that the arguments alone show."""

import os
from collections.abc import Sequence

from imgops.errors import UsageError
from imgops.files import listing
from imgops.files.publish import STANDARD_STREAM
from imgops.resolve import rules
from imgops.spec import values
from imgops.spec.given import Constant
from imgops.spec.options import Options

Argument = Constant | list[str]  # one operand: a number, or the paths that were typed for it or match its pattern


def paths_of(typed: Sequence[str], options: Options) -> list[str]:
    return [path for text in typed for path in listing.expand(text, "raw" in options)]


def _formula_arguments(given: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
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
    return list(operands.values()), rules.with_formula(options, given[0], list(operands))


def _folder_of(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))


def _pair_arguments(verb: str, given: Sequence[str], options: Options) -> list[Argument]:
    if len(given) < 2:
        raise UsageError("give two operands, A and B; or one folder or stack, with --lag")
    if values.is_numbers(given[0]) and not os.path.lexists(given[0]):
        formula = f"{given[0]} {'/' if verb == 'divide' else '-'} x"
        raise UsageError(
            f"{given[0]} is a number, but only B may be one; put it last, or use a formula such as "
            f"imgops calc '{formula}' x={given[-1]}"
        )
    a_paths = paths_of(given[:-1], options)
    if number := listing.as_number(given[-1]):
        rules.check_number(options)
        return [a_paths, number]
    b_path, *more = paths_of(given[-1:], options)
    # a/*.png b/*.png reaches imgops as many As and one B, which lies beside only some of them.
    beside_b = {_folder_of(path) == _folder_of(b_path) for path in a_paths}
    if more or len(beside_b) == 2:
        raise UsageError(
            f"{b_path} looks like one of several Bs, but B is one file; to pair files by name, give two folders"
        )
    return [a_paths, [b_path]]


def sort_arguments(verb: str, given: Sequence[str], options: Options) -> tuple[list[Argument], Options]:
    """The operands in order, and the options, which now hold the formula if there is one."""
    if "lag" in options and len(given) != 1:
        raise UsageError("--lag takes one folder or one stack, and no B")
    arguments: list[Argument]
    if verb == "calc":
        arguments, options = _formula_arguments(given, options)
    elif verb in ("normalize", "combine") or "lag" in options:
        if not given:
            raise UsageError("give a file or a folder")
        arguments = [paths_of(given, options)]
    else:
        arguments = _pair_arguments(verb, given, options)
    if sum(each.count(STANDARD_STREAM) for each in arguments if isinstance(each, list)) > 1:
        raise UsageError("only one operand can be - (standard input)")
    return arguments, options


def combine_hint(verb: str, arguments: Sequence[Argument]) -> str | None:
    """`add lights/*.fits` takes the last frame for B, which is seldom meant."""
    if verb in ("verdict", "calc") or len(arguments) != 2:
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
