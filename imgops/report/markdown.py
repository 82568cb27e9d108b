"""Renders a run's verdicts as a Markdown summary that fits in a comment on a pull request."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from imgops.core.options import Options
from imgops.core.results import MARK
from imgops.report.cases import KINDS, Case, format_command, format_headline, sort_failures_first
from imgops.report.metric_table import MetricColumn, build_metric_columns
from imgops.report.text import escape_unprintable, format_differing, format_metric

_MOST_ROWS = 100
_MOST_BYTES = 60_000  # GitHub accepts 65,536 characters
_LONGEST_CODE_SPAN = 600  # in characters


def render(operands: Sequence[str], options: Options, cases: Sequence[Case]) -> str:
    """Return the summary: a headline, the command, the counts, a table of any metrics, and a table of the cases."""
    counts = Counter(case.kind for case in cases)
    lines = [
        f"<!-- {MARK} -->",
        f"### imgops: {format_headline(cases)}",
        "",
        _code_span(format_command(operands, options)),
        "",
        ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind]),
        "",
    ]
    columns = build_metric_columns([(case.title, case.result) for case in cases])
    if columns and len(cases) > 1:
        lines += [*_metric_summary_table(columns), ""]

    # A pair that passed is worth a row only for its metrics.
    notable = [case for case in cases if case.failed or case.kind == "added" or (columns and case.kind == "equal")]
    if columns:
        notable.sort(key=lambda case: columns[0].badness(case.title), reverse=True)
    if notable:
        lines.append(_table_row(["Result", "Pair", *(column.heading for column in columns), "Details"]))
        lines.append(f"|---|---|{'--:|' * len(columns)}---|")
        bytes_left = _MOST_BYTES - len("\n".join(lines).encode())
        lines += _case_rows(sort_failures_first(notable), columns, bytes_left)
    return "\n".join(lines).rstrip() + "\n"


def _metric_summary_table(columns: Sequence[MetricColumn]) -> list[str]:
    """Return the lines of a table with each metric's mean, its worst value, and the pair that has that value."""
    rows = [_table_row(["Metric", "Mean", "Worst", "Worst pair"]), "|---|--:|--:|---|"]
    for column in columns:
        mean = format_metric(column.name, column.mean)
        if column.mean_is_partial:
            mean += f" (of {len(column.finite_values)} finite)"
        worst = column.worst_title
        worst_cells = [column.cell(worst), _code_span(worst)] if worst else ["", ""]
        rows.append(_table_row([column.heading, mean, *worst_cells]))
    return rows


def _case_rows(cases: Sequence[Case], columns: Sequence[MetricColumn], bytes_left: int) -> list[str]:
    """Return a table row for as many of the cases as fit, followed by a line that counts any that do not."""
    rows: list[str] = []
    for case in cases:
        kind = f"**{case.kind}**" if case.failed else case.kind
        metric_cells = [column.cell(case.title) for column in columns]
        row = _table_row([kind, _code_span(case.title), *metric_cells, _details_cell(case)])
        bytes_left -= len(row.encode()) + 1
        if bytes_left < 0 or len(rows) == _MOST_ROWS:
            return [*rows, "", f"{len(cases) - len(rows):,} more are not listed here."]
        rows.append(row)
    return rows


def _details_cell(case: Case) -> str:
    """Return the last cell of a case's row: how many pixels differ, and any message."""
    details = []
    verdict = case.result.verdict
    if verdict is not None and verdict.pixels is not None:
        details.append(format_differing(verdict).replace("<", "&lt;"))
    if case.result.message and case.kind not in ("added", "removed"):
        details.append(_code_span(case.result.message))
    return "; ".join(details)


def _code_span(text: str) -> str:
    """Return a user's text as a code span, in which nothing becomes markup, a link or an @mention.

    Text that is too long loses its middle.
    """
    text = escape_unprintable(text)
    if len(text) > _LONGEST_CODE_SPAN:
        half = _LONGEST_CODE_SPAN // 2
        text = f"{text[:half]}…{text[-half:]}"
    if "`" not in text:
        return f"`{text}`"
    longest_run = max(map(len, re.findall("`+", text)))
    fence = "`" * (longest_run + 1)
    return f"{fence} {text} {fence}"


def _table_row(cells: Iterable[str]) -> str:
    """Return the cells as one row of a table, with the bars in them escaped."""
    # A bar ends a cell even in a code span. Parsers disagree about one after a backslash, so that becomes \x5c.
    escaped = [cell.replace("\\|", r"\x5c|").replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"
