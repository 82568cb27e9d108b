"""The command that gave the verdicts, spelled out so that a reader knows what "passed" means."""

import shlex
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from imgops.core.inputs import InputFile
from imgops.core.keywords import ALL_OPTIONS, flag
from imgops.core.option_values import Allowance, AxisSelection, RawFormat
from imgops.core.options import Options

# They decide where and how the work is done, and no verdict.
_UNSHOWN = {"output", "report", "junit", "overwrite", "json", "quiet", "jobs", "scheduler", "device"}
_MOST_OPERANDS = 4


def _spelled(value: Any) -> str:
    """A parsed value, as it could have been typed."""
    match value:
        case Fraction():
            decimal = Decimal(value.numerator) / value.denominator
            return f"{decimal:f}" if decimal == value else str(value)
        case Allowance(amount, percent):
            return _spelled(amount) + "%" * percent
        case RawFormat(dtype, shape):
            return f"{dtype}:{'x'.join(map(str, shape))}" if shape else dtype
        case AxisSelection(axis, which):
            return f"{axis}={','.join(which)}"
        case InputFile(name):
            return name
        case tuple() if type(value).__str__ is object.__str__:
            return ",".join(map(_spelled, value))
    return value.header.name if hasattr(value, "header") else str(value)


def flags(options: Options, leave_out: Sequence[str] = ()) -> list[str]:
    """Each option that bears on a verdict, with its value."""
    words = []
    for name in sorted(set(options.given) - _UNSHOWN - set(leave_out)):
        value = getattr(options, name)
        if value is True:
            words.append(flag(name))
        else:
            values = value if ALL_OPTIONS[name].repeatable else [value]
            words += [f"{flag(name)} {shlex.quote(_spelled(each))}" for each in values]
    return words


def command_parts(operands: Sequence[str], options: Options) -> list[str]:
    words = [shlex.quote(operand) for operand in operands]
    if len(words) > _MOST_OPERANDS:
        words[1:-1] = ["…"]
    return ["imgops compare", *words, *flags(options)]


def command(operands: Sequence[str], options: Options) -> str:
    return " ".join(command_parts(operands, options))
