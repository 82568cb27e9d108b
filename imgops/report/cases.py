"""A run's verdicts as every report lists them: each with a name of its own and a kind."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from imgops.core.options import Options
from imgops.core.results import Result
from imgops.report.preview_data import Preview
from imgops.report.text import printable

# In the order in which they are listed.
KINDS = ("error", "different", "added", "removed", "skipped", "equal")


class Case(NamedTuple):
    """One pair, or one file that has no partner."""

    title: str
    result: Result
    options: Options  # this pair's, with those of its rules
    preview: Preview | None = None
    no_preview: str | None = None  # why none could be made

    @property
    def kind(self) -> str:
        status = self.result.status
        if status == "unpaired":
            return "removed" if self.result.a else "added"
        return "error" if status == "mismatch" else status

    @property
    def failed(self) -> bool:
        return self.result.status not in ("equal", "added", "skipped")

    @property
    def has_pictures(self) -> bool:
        return self.kind in ("different", "added", "removed")


def distinct_titles(titled: Sequence[tuple[str, Result]]) -> list[str]:
    """The titles, with no two alike: those that clash give way to A's path, and then get a number."""
    uses = Counter(title for title, _ in titled)
    titles: dict[str, None] = {}
    last_number = Counter[str]()
    for given, result in titled:
        title = stem = printable(given if uses[given] == 1 else result.a or result.b or given)
        while title in titles:
            last_number[stem] += 1
            title = f"{stem} ({last_number[stem] + 1})"
        titles[title] = None
    return list(titles)


def worst_first(cases: Sequence[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: (not case.failed, KINDS.index(case.kind)))


def headline(cases: Sequence[Case]) -> str:
    kinds = Counter("failed" if case.failed else case.kind for case in cases)
    if kinds["failed"]:
        return f"{kinds['failed']:,} of {len(cases):,} failed"
    if kinds["skipped"]:
        return f"{len(cases) - kinds['skipped']:,} passed, {kinds['skipped']:,} skipped"
    return f"All {len(cases):,} passed"
