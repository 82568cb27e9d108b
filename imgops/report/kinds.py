"""What a plan needs to know of reports: their kinds, and how much the page holds."""

from collections.abc import Iterable
from typing import Literal

ReportKind = Literal["html", "markdown", "junit"]

MOST_FAILURES, MOST_PASSES = 2000, 1000
PICTURE_BYTES = 12 << 20
_FEW = 6  # so many previews each get all the room that one can use


def kind_of_report(name: str) -> ReportKind:
    """What --report writes under this name."""
    return "markdown" if name.lower().endswith(".md") else "html"


def room_for(previews: int) -> int:
    """How many bytes each of so many previews may take."""
    return PICTURE_BYTES // max(previews, _FEW)


def early_room(kinds: Iterable[ReportKind], pairs: int) -> int | None:
    """A preview's room, if it does not depend on how many pairs fail. It is then made while the pair is decoded."""
    return room_for(pairs) if "html" in kinds and pairs <= _FEW else None
