"""Writes a run's reports, and shares out the room for the pictures in them."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import assert_never

from imgops.core.options import Options
from imgops.core.results import Result
from imgops.io.publish import Output, publishing
from imgops.report.cases import Case, distinct_titles, worst_first
from imgops.report.kinds import MOST_FAILURES, ReportKind, room_for
from imgops.report.preview_data import Preview

# Makes the previews of the cases with these indices, each in so many bytes. A failure is a Result.
MakePreviews = Callable[[Sequence[int], int], Generator[Preview | Result, None, None]]


def _with_previews(cases: Sequence[Case], make_previews: MakePreviews) -> list[Case]:
    listed = worst_first(cases)[:MOST_FAILURES]
    pictured = {case.title for case in listed if case.has_pictures}
    due = [index for index, case in enumerate(cases) if case.title in pictured and not case.preview]
    complete = list(cases)
    if due:
        with closing(make_previews(due, room_for(len(pictured)))) as previews:
            for index, preview in zip(due, previews, strict=True):
                if isinstance(preview, Preview):
                    complete[index] = cases[index]._replace(preview=preview)
                else:
                    complete[index] = cases[index]._replace(no_preview=preview.message)
    return complete


def write_reports(
    reports: Mapping[Output, ReportKind],
    operands: Sequence[str],
    options: Options,
    cases: Sequence[Case],
    make_previews: MakePreviews,
) -> None:
    titles = distinct_titles([(case.title, case.result) for case in cases])
    cases = [case._replace(title=title) for case, title in zip(cases, titles, strict=True)]
    # The page comes last, so that the others are there even if its pictures are interrupted.
    for output, kind in sorted(reports.items(), key=lambda report: report[1] == "html"):
        if kind == "junit":
            from imgops.report import junit

            text = junit.render(operands, cases)
        elif kind == "markdown":
            from imgops.report import markdown

            text = markdown.render(operands, options, cases)
        elif kind == "html":
            from imgops.report import html

            text = html.render(operands, options, _with_previews(cases, make_previews))
        else:
            assert_never(kind)
        with publishing(output) as file:
            file.write(text.encode())
