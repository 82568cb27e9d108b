"""The verdicts as a Markdown summary that fits a comment on a pull request."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from imgops.core.options import Options
from imgops.core.results import MARK
from imgops.report import text
from imgops.report.cases import KINDS, Case, headline, worst_first
from imgops.report.command import command
from imgops.report.metrics import Column, columns_of

_MOST_ROWS = 100
_MOST_BYTES = 60_000  # GitHub takes 65,536 characters
_LONGEST_TEXT = 600


def _code(words: str) -> str:
    """A user's text as a code span: no markup, link or @mention is made of anything in one."""
    words = text.printable(words)
    if len(words) > _LONGEST_TEXT:
        words = f"{words[: _LONGEST_TEXT // 2]}…{words[-_LONGEST_TEXT // 2 :]}"
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    return f"{fence} {words} {fence}" if "`" in words else f"`{words}`"


def _row(cells: Iterable[str]) -> str:
    # A bar ends a cell even in a code span. Parsers disagree on one that follows a backslash, so that is spelled out.
    return "| " + " | ".join(cell.replace("\\|", r"\x5c|").replace("|", r"\|") for cell in cells) + " |"


def _details(case: Case) -> str:
    verdict, parts = case.result.verdict, []
    if verdict is not None and verdict.pixels is not None:
        parts.append(text.count_line(verdict).replace("<", "&lt;"))
    if case.result.message and case.kind not in ("added", "removed"):
        parts.append(_code(case.result.message))
    return "; ".join(parts)


def _metric_summary(columns: Sequence[Column]) -> list[str]:
    rows = [_row(["Metric", "Mean", "Worst", "Worst pair"]), "|---|--:|--:|---|"]
    for column in columns:
        mean = text.metric_number(column.name, column.mean)
        if column.mean_is_partial:
            mean += f" (of {len(column.finite)} finite)"
        worst = [column.cell(column.worst), _code(column.worst)] if column.worst else ["", ""]
        rows.append(_row([column.heading, mean, *worst]))
    return [*rows, ""]


def render(operands: Sequence[str], options: Options, cases: Sequence[Case]) -> str:
    counts = Counter(case.kind for case in cases)
    columns = columns_of([(case.title, case.result) for case in cases])
    lines = [f"<!-- {MARK} -->", f"### imgops: {headline(cases)}", "", _code(command(operands, options)), ""]
    lines += [", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind]), ""]
    if columns and len(cases) > 1:
        lines += _metric_summary(columns)

    notable = [case for case in cases if case.failed or case.kind == "added" or (columns and case.kind == "equal")]
    if columns:
        notable.sort(key=lambda case: columns[0].badness(case.title), reverse=True)
    if notable:
        lines.append(_row(["Result", "Pair", *(column.heading for column in columns), "Details"]))
        lines.append(f"|---|---|{'--:|' * len(columns)}---|")
    room = _MOST_BYTES - len("\n".join(lines).encode())
    for listed, case in enumerate(worst_first(notable)):
        result = f"**{case.kind}**" if case.failed else case.kind
        row = _row([result, _code(case.title), *(column.cell(case.title) for column in columns), _details(case)])
        room -= len(row.encode()) + 1
        if room < 0 or listed == _MOST_ROWS:
            lines += ["", f"{len(notable) - listed:,} more are not listed here."]
            break
        lines.append(row)
    return "\n".join(lines).rstrip() + "\n"
