"""Renders a run's verdicts as one HTML page that works offline, and stays quick however many pairs have failed.

The page's template, style sheet and scripts are in `page/`, and are copied into it whole, as are the images. The page
has a list of links and a section for each case. Without scripts, a section shows its images itself. With them, the
viewer reads the section's images and `data-` attributes.

All text goes into the page through `_fill`, which escapes it.
"""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from imgops.core.options import Options
from imgops.core.results import MARK, NEED_A_PEAK, Result, Verdict
from imgops.report import text
from imgops.report.cases import (
    KINDS,
    MOST_FAILURES,
    MOST_PASSES,
    Case,
    command_parts,
    format_headline,
    format_options,
    sort_failures_first,
)
from imgops.report.metric_table import MetricColumn, build_metric_columns
from imgops.report.preview_data import Preview, PreviewArea

_PAGE_FOLDER = Path(__file__).with_name("page")
_SCRIPTS = ("dom.js", "address.js", "list.js", "values.js", "viewer.js", "gestures.js", "controls.js")
_LARGEST_SCORE = 1e308  # stands in for infinity, which JSON does not have
_EMPTY = Markup()

# Templates for `_fill`.
_FILTER = '<button data-filter="{kind}" class="{kind}" aria-pressed="false"><i></i>{label} <b>{count:,}</b></button>'
_SORT_OPTION = '<option value="{}">Worst {}</option>'
_LINK = """\
<a href="#{anchor}" class="{kind}" data-kind="{kind}" data-scores="{scores}">\
<i></i><span>{title}</span><small>{note}</small></a>"""
_LEFT_OUT = """\
<p id="left-out">Left out of this page: {}.
<code>-o</code> writes every highlight, and <code>--junit</code> lists every pair.</p>"""
_SECTION = """\
<section id="{anchor}" class="{kind}">
<h2><span class="badge">{badge}</span> {title}</h2>
{parts}
</section>"""
_STATISTIC = "<div><dt>{}</dt><dd>{} <small>{}</small></dd></div>"
_PREVIEW = """\
{plane}
<div class="pictures" data-geometry="{geometry}" data-a="{a}" data-b="{b}">
{areas}
</div>
<p class="note">{legend} {notes}</p>"""
_LEGEND_KEY = '<span class="key"><i style="background:rgb({} {} {})"></i>{}</span>'
_AREA = """\
<div class="area {classes}" data-crop="{crop}" data-box="{box}"><h3>{heading}</h3><div class="row">
{panes}
</div></div>"""
_PANE = """\
<figure style="--width:{width};--height:{height}"><figcaption>{label}</figcaption>
<img loading="lazy" alt="{label}" data-pane="{pane}"{samples} src="{source}"></figure>"""
_SAMPLE_ATTRIBUTES = ' data-type="{}" data-stored="{}" data-compared="{}"'


def render(operands: Sequence[str], options: Options, cases: Sequence[Case]) -> str:
    """Return the whole page. `operands` and `options` are the command's, and the cases' titles must be distinct."""
    columns = build_metric_columns([(case.title, case.result) for case in cases]) if len(cases) > 1 else []
    listed = _choose_listed_cases(cases, columns)
    counts = Counter(case.kind for case in cases)
    filters = [_fill(_FILTER, kind=kind, label=kind.capitalize(), count=counts[kind]) for kind in KINDS if counts[kind]]
    return _fill(
        _read_asset("report.html"),
        mark=MARK,
        style=_read_asset("report.css"),
        script=_join_lines(map(_read_asset, _SCRIPTS)),
        headline=format_headline(cases),
        outcome="failed" if any(case.failed for case in cases) else "passed",
        command=_join_unbreakable(command_parts(operands, options)),
        metrics=_join_lines(_fill('<p class="metric">{}</p>', column.summary()) for column in columns),
        filters=_join_lines(filters),
        orders=_join_lines(_fill(_SORT_OPTION, column.name, text.metric_label(column.name)) for column in columns),
        left_out=_render_omissions(cases, listed),
        links=_join_lines(_render_link(case, columns) for case in listed),
        sections=_join_lines(_render_section(case, options) for case in listed),
    )


# The list of cases.


def _choose_listed_cases(cases: Sequence[Case], columns: Sequence[MetricColumn]) -> list[Case]:
    """Return as many cases as the page holds, failures first.

    If too many cases passed, the added files are kept first, and then the worst pairs by the first metric.
    """

    def priority(case: Case) -> float:
        if case.kind == "added":
            return inf
        return columns[0].badness(case.title) if columns else 0

    ordered = sort_failures_first(cases)
    failures = [case for case in ordered if case.failed]
    passes = [case for case in ordered if not case.failed]
    kept_titles = {case.title for case in sorted(passes, key=priority, reverse=True)[:MOST_PASSES]}
    return failures[:MOST_FAILURES] + [case for case in ordered if case.title in kept_titles]


def _render_omissions(cases: Sequence[Case], listed: Sequence[Case]) -> Markup:
    """Return a paragraph that says which cases, previews and crops the page leaves out, if it leaves out any."""
    unlisted_failures = sum(case.failed for case in cases) - sum(case.failed for case in listed)
    unlisted_passes = len(cases) - len(listed) - unlisted_failures
    previews = [case.preview for case in listed if case.needs_preview]
    missing_previews = previews.count(None)
    missing_crops = sum(  # previews in which some change has no crop, and cannot be seen sharply in the overview
        None in preview.crop_indices and not preview.overview.is_sharp for preview in previews if preview
    )

    omissions = []
    if unlisted_failures:
        omissions.append(text.format_count(unlisted_failures, "more failure"))
    if unlisted_passes:
        omissions.append(text.format_count(unlisted_passes, "more passing pair"))
    if missing_previews:
        omissions.append(f"the images of {text.format_count(missing_previews, 'file')}")
    if missing_crops:
        omissions.append(f"the crops of some changes in {text.format_count(missing_crops, 'pair')}")
    return _fill(_LEFT_OUT, "; ".join(omissions)) if omissions else _EMPTY


def _render_link(case: Case, columns: Sequence[MetricColumn]) -> Markup:
    """Return a case's entry in the list, with the scores by which the page's script can sort it."""
    note = case.kind
    # For each sort order, which is a metric or the "share" of differing pixels: how bad the case is, and its note.
    scores: dict[str, tuple[float, str]] = {}
    verdict = case.result.verdict
    if verdict is not None and verdict.pixels:
        percentage = text.format_percentage(verdict)
        scores["share"] = (verdict.differing or 0) / verdict.pixels, percentage
        if case.failed:
            note = percentage
    elif case.failed:
        scores["share"] = 1, note

    for column in columns:
        if case.title in column.values:
            badness = max(-_LARGEST_SCORE, min(column.badness(case.title), _LARGEST_SCORE))
            scores[column.name] = badness, column.cell(case.title)
    return _fill(
        _LINK, anchor=_anchor(case.title), kind=case.kind, scores=json.dumps(scores), title=case.title, note=note
    )


# The section of one case.


def _render_section(case: Case, command_options: Options) -> Markup:
    """Return a case's section: its message, any options that --rules changed for it, its statistics and its preview."""
    result = case.result
    parts = []
    if result.message:
        parts.append(_fill('<p class="message">{}</p>', result.message))

    if result.verdict is not None:
        case_flags = format_options(case.options, leave_out=["rules"])
        if case_flags != format_options(command_options, leave_out=["rules"]):
            flags = _join_unbreakable(case_flags or ["an exact comparison"])
            parts.append(_fill('<p class="command">By its rules: {}</p>', flags))
        if statistics := [_fill(_STATISTIC, *statistic) for statistic in _list_statistics(result.verdict)]:
            parts.append(_fill("<dl>{}</dl>", _join_lines(statistics)))

    if case.preview:
        parts.append(_render_preview(case.preview, result))
    if case.preview_error:
        parts.append(_fill('<p class="message">No images could be made: {}</p>', case.preview_error))

    badge = "Added, allowed" if result.status == "added" else case.kind.capitalize()
    return _fill(
        _SECTION, anchor=_anchor(case.title), kind=case.kind, badge=badge, title=case.title, parts=_join_lines(parts)
    )


def _list_statistics(verdict: Verdict) -> Iterator[tuple[str, str, str]]:
    """Yield a label, a value and a remark for each count and metric of a verdict that is worth showing."""
    if verdict.pixels:
        remark = f"of {verdict.pixels:,} ({text.format_percentage(verdict)})"
        yield f"Differing {verdict.unit}s", f"{verdict.differing:,}", remark
    if verdict.forgiven:
        yield "Forgiven", f"{verdict.forgiven:,}", ""
    if verdict.worst:
        remark = f"at {text.format_position(verdict.worst)}: {text.format_sample_values(verdict.worst)}"
        if text.worst_skips_forgiven(verdict):
            yield "Largest remaining difference", "", remark
        else:
            yield "Largest difference", text.format_number(verdict.max), remark
    if verdict.bbox:
        x, y, width, height = verdict.bbox
        yield "Bounding box", f"{width}×{height}", f"at {x}, {y}"
    for name in text.metrics_to_show(verdict):
        value = text.metric_value(verdict, name)
        remark = "" if value is None else text.metric_unit(name)
        if name in NEED_A_PEAK and verdict.peak is not None:
            remark += f" (peak {text.format_number(verdict.peak)})"
        yield text.metric_label(name), text.format_metric(name, value), remark


# The preview within a section.


def _render_preview(preview: Preview, result: Result) -> Markup:
    """Return a preview's crops and then its overview, with a legend and notes."""
    # A file without a partner is in pane "a", even if it is B.
    labels = {"a": "A" if result.a else "B", "b": "B", "highlight": "Highlight"}
    areas = []
    for change, crop_index in zip(preview.changes, preview.crop_indices, strict=True):
        if crop_index is not None:
            left, top = preview.corner
            areas.append(
                _render_area(preview, crop_index, f"Change at x={left + change.x}, y={top + change.y}", labels)
            )
    areas.append(_render_area(preview, None, "The whole image", labels))

    return _fill(
        _PREVIEW,
        plane=_render_plane_note(preview),
        geometry=json.dumps(_geometry_for_script(preview), separators=(",", ":")),
        a=result.a or result.b,
        b=result.b or "",
        areas=_join_lines(areas),
        legend=_join_lines(_fill(_LEGEND_KEY, *colour, meaning) for meaning, colour in preview.legend),
        notes=" ".join(_list_display_notes(preview)),
    )


def _geometry_for_script(preview: Preview) -> dict[str, Any]:
    """Return the layout of a preview's canvas, under the keys that `page/viewer.js` and `page/values.js` read."""
    panes = {
        pane: {
            "columns": info.columns,
            "length": info.folded_length,
            "channels": info.channel_names,
            "plain": info.pixels_are_samples,
        }
        for pane, info in preview.panes.items()
    }
    return {
        "whole": preview.overview.box,
        "reduction": preview.reduction,
        "changes": preview.changes,
        "cropOf": preview.crop_indices,
        "sides": panes,
        "runs": preview.row_runs,
        "corner": preview.corner,
    }


def _render_area(preview: Preview, crop_index: int | None, heading: str, labels: dict[str, str]) -> Markup:
    """Return the panes of one crop, or of the overview if `crop_index` is None, under a heading."""
    if crop_index is None:
        area, reduction, classes = preview.overview, preview.reduction, "overview"
    else:
        area, reduction, classes = preview.crops[crop_index], 1, "detail"
    if area.is_sharp:
        classes += " sharp"
    return _fill(
        _AREA,
        classes=classes,
        crop="" if crop_index is None else crop_index,
        box=",".join(map(str, area.box)),
        heading=heading,
        panes=_join_lines(_render_pane(area, pane, labels[pane], reduction) for pane in area.images),
    )


def _render_pane(area: PreviewArea, pane: str, label: str, reduction: int) -> Markup:
    """Return one image of an area as a <figure>, with the image and any samples embedded in base64."""
    sample_attributes = _EMPTY
    if samples := area.samples.get(pane):
        stored, compared = _base64(samples.stored), _base64(samples.compared or b"")
        sample_attributes = _fill(_SAMPLE_ATTRIBUTES, samples.dtype, stored, compared)
    image = area.images[pane]
    return _fill(
        _PANE,
        label=label,
        pane=pane,
        samples=sample_attributes,
        width=max(1, area.box.width // reduction),
        height=max(1, area.box.height // reduction),
        source=_fill("data:{};base64,{}", image.media_type, _base64(image.data)),
    )


def _render_plane_note(preview: Preview) -> Markup:
    """Return a paragraph that names the page and channel shown and the others that differ, if there are several."""
    if not preview.plane_name:
        return _EMPTY
    others = [f"{name} ({count:,})" for name, count in preview.other_planes]
    if preview.unlisted_planes:
        others.append(f"and {preview.unlisted_planes:,} more")
    remarks = f"Also different: {'; '.join(others)}. " if others else ""
    if preview.unsearched_pages:
        remarks += f"Not searched for this list: {text.format_count(preview.unsearched_pages, 'page')}."
    return _fill('<p class="plane">Showing <b>{}</b>. {}</p>', preview.plane_name, remarks)


def _list_display_notes(preview: Preview) -> Iterator[str]:
    """Yield a sentence for each way in which the images on the page differ from the files."""
    if preview.stretch:
        black, white = map(text.format_number, preview.stretch)
        where = ", on both sides" if len(preview.panes) > 1 else ""
        yield f"Stretched to 8 bits: {black} is black and {white} is white{where}."

    areas = (preview.overview, *preview.crops)
    if any(samples.compared for area in areas for samples in area.samples.values()):
        yield "A value in brackets is what the stored one is compared as."

    if not preview.overview.is_sharp:
        loss = f"Reduced {preview.reduction} times" if preview.reduction > 1 else "Compressed as JPEG"
        yield f"{loss}, except in the crops around changes." if preview.crops else f"{loss}."
        if None in preview.crop_indices:
            yield f"There was room for {len(preview.crops)} of {len(preview.changes)} crops."


# Building blocks.


def _fill(template: str, /, *values: object, **named_values: object) -> Markup:
    """Fill in a template as `str.format` does, but escape every value that is not already Markup."""

    def make_printable(value: object) -> object:
        return text.escape_unprintable(value) if type(value) is str else value

    printable_named = {name: make_printable(value) for name, value in named_values.items()}
    return Markup(template).format(*map(make_printable, values), **printable_named)


def _join_lines(pieces: Iterable[Markup]) -> Markup:
    """Return the pieces that are not empty, each on a line of its own."""
    return Markup("\n").join(filter(None, pieces))


def _join_unbreakable(parts: Iterable[str]) -> Markup:
    """Return the parts of a command line, marked up so that a line wraps between them and not within one."""
    return Markup(" ").join(_fill('<span class="unbroken">{}</span>', part) for part in parts)


def _anchor(title: str) -> str:
    """Return the id of a case's section. It depends only on the title, so that a link still works after a rerun."""
    return f"pair={quote(title)}"


def _base64(data: bytes) -> Markup:
    """Return the bytes in base64, which needs no escaping."""
    return Markup(b64encode(data).decode())


def _read_asset(name: str) -> Markup:
    """Return the text of a file in `page/`, to be put on the page as it is."""
    return Markup((_PAGE_FOLDER / name).read_text("utf-8"))
