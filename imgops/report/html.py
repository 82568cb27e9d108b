"""The verdicts as one HTML page that works offline, and stays quick however much has failed."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from imgops.report import text
from imgops.report.cases import KINDS, Case, headline, worst_first
from imgops.report.command import command, flags
from imgops.report.kinds import MOST_FAILURES, MOST_PASSES
from imgops.report.metrics import Column, columns_of
from imgops.spec.options import Options
from imgops.spec.preview import Preview
from imgops.spec.result import MARK

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("dom.js", "address.js", "list.js", "values.js", "viewer.js", "gestures.js", "controls.js")
_LARGEST = 1e308  # JSON has no infinity


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _anchor(title: str) -> str:
    """A pair is known by its name, so that a link outlives a rerun."""
    return f"pair={quote(title)}"


def _geometry(preview: Preview) -> dict[str, Any]:
    """What the script needs to know besides the pictures."""
    return {
        "whole": preview.overview.box,
        "reduction": preview.reduction,
        "changes": preview.changes,
        "cropOf": preview.crop_of,
        "sides": {pane: side._asdict() for pane, side in preview.sides.items()},
        "runs": preview.runs,
    }


def _scores(case: Case, columns: Sequence[Column]) -> dict[str, tuple[float, str]]:
    """For each order of the list: how bad the case is, and its figure."""
    scores = {}
    if (verdict := case.result.verdict) is not None and verdict.pixels:
        scores["share"] = (verdict.differing or 0) / verdict.pixels, text.share(verdict)
    for column in columns:
        if case.title in column.values:
            scores[column.name] = max(-_LARGEST, min(column.badness(case.title), _LARGEST)), column.cell(case.title)
    return scores


def _listed(cases: Sequence[Case], columns: Sequence[Column]) -> list[Case]:
    """As many as the page holds. Of those that passed, the added ones and the worst by a metric come first."""
    ordered = worst_first(cases)
    passes = [case for case in ordered if not case.failed]
    passes.sort(
        key=lambda case: inf if case.kind == "added" else columns[0].badness(case.title) if columns else 0, reverse=True
    )
    kept = {case.title for case in passes[:MOST_PASSES]}
    return [case for case in ordered if case.failed][:MOST_FAILURES] + [case for case in ordered if case.title in kept]


def _left_out(cases: Sequence[Case], listed: Sequence[Case]) -> list[str]:
    unlisted = Counter(case.failed for case in cases) - Counter(case.failed for case in listed)
    previews = [case.preview for case in listed if case.kind in ("different", "added", "removed")]
    counted = (
        (unlisted[True], "more failure"),
        (unlisted[False], "more passing pair"),
    )
    parts = [text.plural(count, noun) for count, noun in counted if count]
    if unpictured := previews.count(None):
        parts.append(f"the pictures of {text.plural(unpictured, 'file')}")
    if partly := sum(None in preview.crop_of and not preview.overview.sharp for preview in previews if preview):
        parts.append(f"sharp crops of some changes in {text.plural(partly, 'pair')}")
    return parts


def render(operands: Sequence[str], options: Options, cases: Sequence[Case]) -> str:
    columns = columns_of([(case.title, case.result) for case in cases])
    listed, common_flags = _listed(cases, columns), flags(options)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    return environment.get_template("report.html").render(
        mark=MARK,
        style=(_PAGE / "report.css").read_text("utf-8"),
        script="\n".join((_PAGE / name).read_text("utf-8") for name in _SCRIPTS),
        headline=headline(cases),
        failed=any(case.failed for case in cases),
        command=command(operands, options),
        counts={kind: count for kind in KINDS if (count := sum(case.kind == kind for case in cases))},
        columns=columns if len(cases) > 1 else [],
        cases=listed,
        left_out=_left_out(cases, listed),
        rule_flags=lambda case: (
            [] if case.options == options else [each for each in flags(case.options) if each not in common_flags]
        ),
        scores=lambda case: _scores(case, columns),
        text=text,
        anchor=_anchor,
        geometry=_geometry,
        base64=_base64,
    )
