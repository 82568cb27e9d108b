"""What the HTML, Markdown and JUnit reports share: the list of cases, and the command line that produced them.

A case is one pair's result, under a title that no other case has. The command line is rebuilt from the parsed options,
so that the reader of a report knows what "passed" means.
"""

import shlex
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from imgops.core.inputs import InputFile
from imgops.core.keywords import ALL_OPTIONS, flag
from imgops.core.option_types import Allowance, AxisSelection, RawFormat
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.report.preview_data import Preview
from imgops.report.text import escape_unprintable

KINDS = ("error", "different", "added", "removed", "skipped", "equal")  # in the order in which reports list them

# How many cases the HTML page lists.
MOST_FAILURES = 2000
MOST_PASSES = 1000

# These options decide where and how the work is done, and cannot change a verdict.
_UNSHOWN_OPTIONS = {"output", "report", "junit", "overwrite", "json", "quiet", "jobs", "scheduler", "device"}
_MOST_SHOWN_OPERANDS = 4


class Case(NamedTuple):
    """One entry of a report: a pair, or a file that has no partner."""

    title: str
    result: Result
    options: Options  # this pair's, including those from any rules that match it
    preview: Preview | None = None
    preview_error: str | None = None  # why no preview could be made

    @property
    def kind(self) -> str:
        """The heading, from KINDS, under which the case is listed. A --verify mismatch counts as an error."""
        status = self.result.status
        if status == "unpaired":
            return "removed" if self.result.a else "added"  # A is the baseline, so a file that only A has was removed
        return "error" if status == "mismatch" else status

    @property
    def failed(self) -> bool:
        """Whether the case counts as a failure. An added file does, unless --unpaired allows or skips it."""
        return self.result.status not in ("equal", "added", "skipped")

    @property
    def needs_preview(self) -> bool:
        """Whether the HTML page should show images of the case."""
        return self.kind in ("different", "added", "removed")


def distinct_titles(titled_results: Sequence[tuple[str, Result]]) -> list[str]:
    """Return the titles, escaped and unique. A repeated title becomes its file's path, numbered if that repeats too."""
    uses = Counter(title for title, _ in titled_results)
    repeats = Counter[str]()
    titles: dict[str, None] = {}  # used as an ordered set
    for title, result in titled_results:
        if uses[title] > 1:
            title = result.a or result.b or title
        unique_title = stem = escape_unprintable(title)
        while unique_title in titles:
            repeats[stem] += 1
            unique_title = f"{stem} ({repeats[stem] + 1})"
        titles[unique_title] = None
    return list(titles)


def sort_failures_first(cases: Sequence[Case]) -> list[Case]:
    """Return the cases with the failures first, and within that in the order of KINDS. Ties keep their order."""
    return sorted(cases, key=lambda case: (not case.failed, KINDS.index(case.kind)))


def format_headline(cases: Sequence[Case]) -> str:
    """Return the outcome of the whole run in a few words, such as "3 of 40 failed"."""
    counts = Counter("failed" if case.failed else case.kind for case in cases)
    if counts["failed"]:
        return f"{counts['failed']:,} of {len(cases):,} failed"
    if counts["skipped"]:
        return f"{len(cases) - counts['skipped']:,} passed, {counts['skipped']:,} skipped"
    return f"All {len(cases):,} passed"


def format_command(operands: Sequence[str], options: Options) -> str:
    """Return the `imgops compare` command line, with only the options that can affect a verdict."""
    return " ".join(command_parts(operands, options))


def command_parts(operands: Sequence[str], options: Options) -> list[str]:
    """Return the command line as a list of the command, each operand and each option. Many operands are abridged."""
    quoted_operands = [shlex.quote(operand) for operand in operands]
    if len(quoted_operands) > _MOST_SHOWN_OPERANDS:
        quoted_operands[1:-1] = ["…"]
    return ["imgops compare", *quoted_operands, *format_options(options)]


def format_options(options: Options, leave_out: Sequence[str] = ()) -> list[str]:
    """Return each given option that can affect a verdict as it would be typed, such as "--tolerance 2"."""
    formatted = []
    for name in sorted(set(options.given) - _UNSHOWN_OPTIONS - set(leave_out)):
        setting = getattr(options, name)
        if setting is True:
            formatted.append(flag(name))
        else:
            values = setting if ALL_OPTIONS[name].repeatable else [setting]
            formatted += [f"{flag(name)} {shlex.quote(_format_option_value(value))}" for value in values]
    return formatted


def _format_option_value(value: Any) -> str:
    """Return an option's parsed value as it could have been typed."""
    match value:
        case Fraction():
            decimal = Decimal(value.numerator) / value.denominator
            return f"{decimal:f}" if decimal == value else str(value)
        case Allowance(amount, percent):
            return _format_option_value(amount) + ("%" if percent else "")
        case RawFormat(dtype, shape):
            return f"{dtype}:{'x'.join(map(str, shape))}" if shape else dtype
        case AxisSelection(axis, which):
            return f"{axis}={','.join(which)}"
        case InputFile(name):
            return name
        case tuple() if type(value).__str__ is object.__str__:  # not a named tuple that formats itself
            return ",".join(map(_format_option_value, value))
    return value.header.name if hasattr(value, "header") else str(value)  # a Source has a header
