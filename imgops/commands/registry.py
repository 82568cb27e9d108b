"""The list of all commands. The command line, the Python functions, `preload` and planning all work from it.

Operations and the code that runs commands are imported only when they are asked for, so that --help loads no numpy.
"""

import operator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from imgops.commands import help_texts, option_checks
from imgops.commands.command import Command, CommandName
from imgops.commands.help_texts import Help
from imgops.core import keywords
from imgops.core.dtypes import unsigned
from imgops.core.options import Options
from imgops.ops.arithmetic.rule import SUBTRACTION, ArithmeticRule

if TYPE_CHECKING:
    from imgops.commands.run import Run
    from imgops.ops.base import Operation

# The options that commands take when they run on files, in addition to those of their Python functions.
_FILTERS = ("include", "exclude")
_RUNNING = (*_FILTERS, "dry_run", "device", "scheduler", "json", "quiet")
_WRITING = (*_RUNNING, "output", "overwrite", "skip_existing", "format", "quality", "compression", "strip")
_PAIRING = ("suffix", "unpaired")
_LAG = ("lag", "along")


def _arithmetic_operation(rule: ArithmeticRule, options: Options) -> "Operation[Any]":
    """Import and return the operation for one arithmetic verb."""
    from imgops.ops.arithmetic.operation import ArithmeticOperation

    return _shared_instance(ArithmeticOperation, rule)


def _mask_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of `compare --op`."""
    from imgops.ops.compare import MaskOperation

    return _shared_instance(MaskOperation)


def _verdict_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of a verdict."""
    from imgops.comparison.operation import VerdictOperation

    return _shared_instance(VerdictOperation)


def _combine_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of `combine`."""
    from imgops.ops.combine import CombineOperation

    return _shared_instance(CombineOperation)


def _calc_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of `calc`."""
    from imgops.ops.calc.operation import CalcOperation

    return _shared_instance(CalcOperation)


def _normalize_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation for the chosen method of `normalize`."""
    from imgops.ops.normalize.methods import operation_for

    return operation_for(options.method)


def _copy_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of `read` and `write`."""
    from imgops.ops.copy import CopyOperation

    return _shared_instance(CopyOperation)


def _convert_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of `convert`."""
    from imgops.ops.convert import ConvertOperation

    return _shared_instance(ConvertOperation)


def _info_operation(options: Options) -> "Operation[Any]":
    """Import and return the operation of `info`."""
    from imgops.ops.copy import InfoOperation

    return _shared_instance(InfoOperation)


@cache
def _shared_instance(operation_class: type["Operation[Any]"], *arguments: object) -> "Operation[Any]":
    """Return the same instance of an operation every time, because recipes and kernels are cached per instance."""
    return operation_class(*arguments)


def _compute_run() -> type["Run"]:
    """Import and return the class that runs a command which writes a file for each job."""
    from imgops.commands.compute import ComputeRun

    return ComputeRun


def _compare_run() -> type["Run"]:
    """Import and return the class that runs `compare` without --op."""
    from imgops.commands.compare.run import CompareRun

    return CompareRun


def _accept_run() -> type["Run"]:
    """Import and return the class that runs `accept`."""
    from imgops.commands.accept import AcceptRun

    return AcceptRun


def _arithmetic_command(rule: ArithmeticRule, help: Help, keyword_class: type = keywords.ArithmeticKeywords) -> Command:
    """Return the command for an arithmetic verb, which takes the operands A and B."""
    return Command(
        rule.verb,
        "a_and_b",
        keyword_class,
        partial(_arithmetic_operation, rule),
        file_options=(*_WRITING, *_PAIRING, *_LAG),
        load_run_class=_compute_run,
        help=help,
    )


# This is `compare` without --op, and `imgops.verdict`. It has no help, so it is not a verb of the command line.
_VERDICT = Command(
    "verdict",
    "a_and_b",
    keywords.VerdictKeywords,
    _verdict_operation,
    file_options=(*_RUNNING, *_PAIRING, *_LAG, "output", "overwrite", "rules", "report", "junit"),
    option_variants=keywords.VerdictFileKeywords,
    takes_number_as_a=False,
    load_run_class=_compare_run,
)

_ALL_COMMANDS = [
    _arithmetic_command(
        ArithmeticRule("absdiff", lambda a, b: abs(a - b), unsigned, is_difference=True, alpha="difference"),
        help=help_texts.ABSDIFF,
    ),
    _arithmetic_command(
        SUBTRACTION,
        help=help_texts.SUBTRACT,
    ),
    _arithmetic_command(
        ArithmeticRule("add", operator.add, sign_of_b=1, alpha="sum"),
        help=help_texts.ADD,
    ),
    _arithmetic_command(
        ArithmeticRule("divide", operator.truediv, b_is_factor=True, divides=True),
        help=help_texts.DIVIDE,
    ),
    _arithmetic_command(
        ArithmeticRule("multiply", operator.mul, b_is_factor=True, b_may_be_weight=True),
        keyword_class=keywords.MultiplyKeywords,
        help=help_texts.MULTIPLY,
    ),
    Command(
        "compare",
        "a_and_b",
        keywords.MaskKeywords,
        _mask_operation,
        file_options=(*_WRITING, *_PAIRING, *_LAG),
        load_run_class=_compute_run,
        without_op=_VERDICT,
        help=help_texts.COMPARE,
    ),
    Command(
        "normalize",
        "only_a",
        keywords.NormalizeKeywords,
        _normalize_operation,
        file_options=(*_WRITING, "shared"),
        check=option_checks.check_normalize,
        load_run_class=_compute_run,
        help=help_texts.NORMALIZE,
    ),
    _VERDICT,
    Command(
        "accept",
        "two_folders",
        keywords.VerdictKeywords,
        _verdict_operation,
        file_options=(*_RUNNING, "suffix", "rules", "prune"),
        load_run_class=_accept_run,
        can_preload=False,
        help=help_texts.ACCEPT,
    ),
    Command(
        "calc",
        "formula",
        keywords.CalcKeywords,
        _calc_operation,
        file_options=(*_WRITING, *_PAIRING),
        load_run_class=_compute_run,
        help=help_texts.CALC,
    ),
    Command(
        "combine",
        "frames",
        keywords.CombineKeywords,
        _combine_operation,
        file_options=_WRITING,
        check=option_checks.check_combine,
        load_run_class=_compute_run,
        help=help_texts.COMBINE,
    ),
    Command(
        "convert",
        "only_a",
        keywords.ConvertKeywords,
        _convert_operation,
        file_options=_WRITING,
        load_run_class=_compute_run,
        can_preload=False,
        help=help_texts.CONVERT,
    ),
    Command(
        "info",
        "files",
        keywords.InfoKeywords,
        _info_operation,
        file_options=(*_FILTERS, "shared", "json"),
        can_preload=False,
        help=help_texts.INFO,
    ),
    Command("read", "only_a", keywords.ReadKeywords, _copy_operation, can_preload=False),
    Command("write", "only_a", keywords.WriteKeywords, _copy_operation, can_preload=False),
]

COMMANDS: dict[CommandName, Command] = {command.name: command for command in _ALL_COMMANDS}
_OTHER_NAMES = {"diff": "compare"}


def find_verb(name: object) -> Command | None:
    """Return the command for a verb of the command line, or None if there is no such verb."""
    command = find_command(_OTHER_NAMES.get(name, name) if isinstance(name, str) else name)
    return command if command and command.help else None


def find_command(name: object) -> Command | None:
    """Return the command that a user names, or None if there is no such command."""
    return next((command for command in _ALL_COMMANDS if command.name == name), None) if isinstance(name, str) else None
