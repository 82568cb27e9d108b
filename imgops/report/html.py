"""The verdicts as one HTML page that works offline, and stays quick however much has failed."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from imgops.report import text
from imgops.spec.preview import Picture, Preview
from imgops.spec.result import MARK, Result

PICTURE_BYTES = 12 << 20
MOST_FAILURES, MOST_PASSES = 2000, 1000
# In the order in which they are listed, with their labels.
KINDS = {
    "error": "Error",
    "different": "Different",
    "added": "Added",
    "removed": "Removed",
    "skipped": "Skipped",
    "equal": "Equal",
}


class Case(NamedTuple):
    title: str
    kind: str
    result: Result
    preview: Preview | None


def pixels_for(failures: int) -> int:
    """How large each picture may be. The more pairs fail, the less room each gets."""
    return 4_200_000 if failures <= 6 else 2_100_000 if failures <= 30 else 500_000 if failures <= 150 else 150_000


def within_budget(previews: Iterable[tuple[int, Preview | Result]]) -> dict[int, Preview]:
    """The first previews, by their result's index, until the page is full. The rest are never made."""
    kept: dict[int, Preview] = {}
    room = PICTURE_BYTES
    for index, preview in previews:
        if isinstance(preview, Preview):
            room -= preview.nbytes
            if (room < 0 and kept) or len(kept) == MOST_FAILURES:
                break
            kept[index] = preview
    return kept


def _kind(result: Result) -> str:
    if result.status == "unpaired":
        return "removed" if result.a else "added"
    return "error" if result.status == "mismatch" else result.status


def _data_url(picture: Picture) -> str:
    return f"data:{picture.media_type};base64,{b64encode(picture.data).decode()}"


def render(operands: Sequence[str], results: Sequence[tuple[str, Result]], previews: Mapping[int, Preview]) -> bytes:
    cases = [Case(title, _kind(result), result, previews.get(index)) for index, (title, result) in enumerate(results)]
    cases.sort(key=lambda case: list(KINDS).index(case.kind))
    failing = [case for case in cases if case.kind not in ("equal", "skipped")]
    passing = cases[len(failing) :]
    listed = failing[:MOST_FAILURES]
    assets = files(__package__)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    return (
        environment.from_string((assets / "report.html").read_text("utf-8"))
        .render(
            mark=MARK,
            style=(assets / "report.css").read_text("utf-8"),
            script=(assets / "report.js").read_text("utf-8"),
            operands=operands if len(operands) < 4 else [operands[0], "…", operands[-1]],
            kinds=KINDS,
            counts=Counter(case.kind for case in cases),
            failures=len(failing),
            total=len(cases),
            cases=listed + passing[:MOST_PASSES],
            unlisted_failures=len(failing) - len(listed),
            unlisted_passes=len(passing[MOST_PASSES:]),
            unpictured=sum(case.kind == "different" and not case.preview for case in listed),
            text=text,
            data_url=_data_url,
        )
        .encode()
    )
