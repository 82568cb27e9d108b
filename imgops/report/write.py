"""Writes the report files at the end of a `compare` run, and divides the HTML page's byte budget among the previews."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Literal, assert_never

from imgops.core.options import Options
from imgops.core.results import Result
from imgops.io.publish import Output, open_output
from imgops.report.cases import MOST_FAILURES, Case, distinct_titles, sort_failures_first
from imgops.report.preview_data import Preview

ReportKind = Literal["html", "markdown", "csv", "junit"]

# Takes the indices of some cases and the byte budget of one preview. Yields each one's preview, or an error's Result.
MakePreviews = Callable[[Sequence[int], int], Generator[Preview | Result, None, None]]

TOTAL_PREVIEW_BYTES = 12 << 20
_FEWEST_SHARES = 6  # one preview has no use for more than a sixth of the total


def kind_of_report(name: str) -> ReportKind:
    """Return the kind of report that --report writes under this file name."""
    if name.lower().endswith(".csv"):
        return "csv"
    return "markdown" if name.lower().endswith(".md") else "html"


def _preview_budget(previews: int) -> int:
    """Return how many bytes each preview may take on a page that has this many."""
    return TOTAL_PREVIEW_BYTES // max(previews, _FEWEST_SHARES)


def early_preview_budget(kinds: Iterable[ReportKind], pairs: int) -> int | None:
    """Return each preview's byte budget if it is known before the run, so that no pair need be decoded a second time.

    The budget depends on how many pairs fail, unless there are only a few pairs. Return None if there are more, or if
    no report is HTML.
    """
    return _preview_budget(pairs) if "html" in kinds and pairs <= _FEWEST_SHARES else None


def write_reports(
    reports: Mapping[Output, ReportKind],
    operands: Sequence[str],
    options: Options,
    cases: Sequence[Case],
    make_previews: MakePreviews,
) -> None:
    """Render and write each report. `operands` and `options` are the command's, which the reports quote."""
    titles = distinct_titles([(case.title, case.result) for case in cases])
    cases = [case._replace(title=title) for case, title in zip(cases, titles, strict=True)]

    # The HTML page comes last, so that the other reports exist even if making its previews is interrupted.
    for output in sorted(reports, key=lambda output: reports[output] == "html"):
        kind = reports[output]
        if kind == "junit":
            from imgops.report import junit

            text = junit.render(operands, cases)
        elif kind == "markdown":
            from imgops.report import markdown

            text = markdown.render(operands, options, cases)
        elif kind == "csv":
            from imgops.report import csv_table

            text = csv_table.render(cases)
        elif kind == "html":
            from imgops.report import html

            text = html.render(operands, options, _add_previews(cases, make_previews))
        else:
            assert_never(kind)
        with open_output(output) as file:
            file.write(text.encode())


def _add_previews(cases: Sequence[Case], make_previews: MakePreviews) -> list[Case]:
    """Return the cases, having made the previews that the page needs and that they do not have yet."""
    listed = sort_failures_first(cases)[:MOST_FAILURES]
    previewed_titles = {case.title for case in listed if case.needs_preview}
    pending = [index for index, case in enumerate(cases) if case.title in previewed_titles and not case.preview]

    completed = list(cases)
    if pending:
        with closing(make_previews(pending, _preview_budget(len(previewed_titles)))) as outcomes:
            for index, outcome in zip(pending, outcomes, strict=True):
                if isinstance(outcome, Preview):
                    completed[index] = cases[index]._replace(preview=outcome)
                else:
                    completed[index] = cases[index]._replace(preview_error=outcome.message)
    return completed
