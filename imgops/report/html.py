"""The verdicts as one HTML page that works offline, and stays quick however much has failed."""

import json
from collections import Counter
from collections.abc import Sequence
from math import inf
from pathlib import Path

from markupsafe import Markup

from imgops.core.options import Options
from imgops.core.results import MARK
from imgops.report import text
from imgops.report.cases import KINDS, Case, headline, worst_first
from imgops.report.command import command_parts
from imgops.report.kinds import MOST_FAILURES, MOST_PASSES
from imgops.report.markup import NOTHING, anchor, lines, markup, unbroken
from imgops.report.metrics import Column, columns_of
from imgops.report.section import section

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("dom.js", "address.js", "list.js", "values.js", "viewer.js", "gestures.js", "controls.js")
_LARGEST = 1e308  # JSON has no infinity

_FILTER = '<button data-filter="{kind}" class="{kind}" aria-pressed="false"><i></i>{label} <b>{count:,}</b></button>'
_LINK = """\
<a href="#{anchor}" class="{kind}" data-kind="{kind}" data-scores="{scores}">\
<i></i><span>{title}</span><small>{figure}</small></a>"""
_LEFT_OUT = """\
<p id="left-out">Left out of this page: {}.
<code>-o</code> writes every highlight, and <code>--junit</code> lists every pair.</p>"""


def _asset(name: str) -> Markup:
    return Markup((_PAGE / name).read_text("utf-8"))


def _listed(cases: Sequence[Case], columns: Sequence[Column]) -> list[Case]:
    """As many as the page holds. Of those that passed it keeps the added ones, and the worst by the first metric."""

    def interest(case: Case) -> float:
        if case.kind == "added":
            return inf
        return columns[0].badness(case.title) if columns else 0

    ordered = worst_first(cases)
    passes = sorted((case for case in ordered if not case.failed), key=interest, reverse=True)
    failures = [case for case in ordered if case.failed]
    kept = {case.title for case in passes[:MOST_PASSES]}
    return failures[:MOST_FAILURES] + [case for case in ordered if case.title in kept]


def _left_out(cases: Sequence[Case], listed: Sequence[Case]) -> Markup:
    unlisted = Counter(case.failed for case in cases) - Counter(case.failed for case in listed)
    previews = [case.preview for case in listed if case.has_pictures]
    partly_sharp = sum(None in each.crop_of and not each.overview.sharp for each in previews if each)
    omissions = (
        ("", unlisted[True], "more failure"),
        ("", unlisted[False], "more passing pair"),
        ("the pictures of ", previews.count(None), "file"),
        ("the crops of some changes in ", partly_sharp, "pair"),
    )
    said = [lead + text.plural(count, noun) for lead, count, noun in omissions if count]
    return markup(_LEFT_OUT, "; ".join(said)) if said else NOTHING


def _link(case: Case, columns: Sequence[Column]) -> Markup:
    scores, figure = {}, case.kind  # for each order of the list: how bad the case is, and its figure
    if (verdict := case.result.verdict) is not None and verdict.pixels:
        scores["share"] = (verdict.differing or 0) / verdict.pixels, text.share(verdict)
        figure = text.share(verdict) if case.failed else figure
    elif case.failed:
        scores["share"] = 1, figure
    for column in columns:
        if case.title in column.values:
            badness = max(-_LARGEST, min(column.badness(case.title), _LARGEST))
            scores[column.name] = badness, column.cell(case.title)
    title = case.title
    return markup(_LINK, anchor=anchor(title), kind=case.kind, scores=json.dumps(scores), title=title, figure=figure)


def render(operands: Sequence[str], options: Options, cases: Sequence[Case]) -> str:
    columns = columns_of([(case.title, case.result) for case in cases]) if len(cases) > 1 else []
    listed, counts = _listed(cases, columns), Counter(case.kind for case in cases)
    kinds = [kind for kind in KINDS if counts[kind]]
    order = '<option value="{}">Worst {}</option>'
    return markup(
        _asset("report.html"),
        mark=MARK,
        style=_asset("report.css"),
        script=lines(map(_asset, _SCRIPTS)),
        headline=headline(cases),
        outcome="failed" if any(case.failed for case in cases) else "passed",
        command=unbroken(command_parts(operands, options)),
        metrics=lines(markup('<p class="metric">{}</p>', column.summary()) for column in columns),
        filters=lines(markup(_FILTER, kind=kind, label=kind.capitalize(), count=counts[kind]) for kind in kinds),
        orders=lines(markup(order, column.name, text.metric_label(column.name)) for column in columns),
        left_out=_left_out(cases, listed),
        links=lines(_link(case, columns) for case in listed),
        sections=lines(section(case, options) for case in listed),
    )
