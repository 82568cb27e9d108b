"""One pair's section of the page. Without scripts it shows its pictures itself; with them, the viewer reads it."""

import json
from base64 import b64encode
from collections.abc import Iterator

from markupsafe import Markup

from imgops.core.options import Options
from imgops.core.results import NEED_A_PEAK, Result, Verdict
from imgops.report import text
from imgops.report.cases import Case
from imgops.report.command import flags
from imgops.report.markup import NOTHING, anchor, lines, markup, unbroken
from imgops.report.preview_data import Area, Preview

_FIGURE = """\
<figure style="--width:{width};--height:{height}"><figcaption>{label}</figcaption>
<img loading="lazy" alt="{label}" data-pane="{pane}"{values} src="{source}"></figure>"""
_AREA = """\
<div class="area {classes}" data-crop="{crop}" data-box="{box}"><h3>{heading}</h3><div class="row">
{figures}
</div></div>"""
_PICTURES = """\
{plane}
<div class="pictures" data-geometry="{geometry}" data-a="{a}" data-b="{b}">
{areas}
</div>
<p class="note">{legend} {notes}</p>"""
_SECTION = """\
<section id="{anchor}" class="{kind}">
<h2><span class="badge">{badge}</span> {title}</h2>
{parts}
</section>"""


def _figures(verdict: Verdict) -> Iterator[tuple[str, str, str]]:
    """Each has a label, a number and a remark."""
    if verdict.pixels:
        yield f"Differing {verdict.unit}s", f"{verdict.differing:,}", f"of {verdict.pixels:,} ({text.share(verdict)})"
    if verdict.forgiven:
        yield "Forgiven", f"{verdict.forgiven:,}", ""
    if worst := verdict.worst:
        where = f"at {text.place(worst)}: {text.values(worst)}"
        if text.worst_is_of_the_rest(verdict):
            yield "Largest remaining difference", "", where
        else:
            yield "Largest difference", text.number(verdict.max), where
    if verdict.bbox:
        x, y, width, height = verdict.bbox
        yield "Bounding box", f"{width}×{height}", f"at {x}, {y}"
    for name in text.shown_metrics(verdict):
        value = text.metric_value(verdict, name)
        unit = "" if value is None else text.metric_unit(name)
        peak = f" (peak {text.number(verdict.peak)})" if name in NEED_A_PEAK and verdict.peak is not None else ""
        yield text.metric_label(name), text.metric_number(name, value), unit + peak


def _base64(data: bytes) -> Markup:
    return Markup(b64encode(data).decode())


def _figure(area: Area, pane: str, label: str, reduction: int) -> Markup:
    picture, values = area.pictures[pane], NOTHING
    if found := area.values.get(pane):
        packed = _base64(found.stored), _base64(found.compared or b"")
        values = markup(' data-type="{}" data-stored="{}" data-compared="{}"', found.dtype, *packed)
    width, height = (max(1, length // reduction) for length in area.box[2:])
    source = markup("data:{};base64,{}", picture.media_type, _base64(picture.data))
    return markup(_FIGURE, label=label, pane=pane, values=values, width=width, height=height, source=source)


def _areas(preview: Preview, labels: dict[str, str]) -> Iterator[Markup]:
    """The crops, and last the overview."""

    def shown(area: Area, heading: str, crop: int | None = None) -> Markup:
        reduction = preview.reduction if crop is None else 1
        figures = lines(_figure(area, pane, labels[pane], reduction) for pane in area.pictures)
        classes = ("overview" if crop is None else "detail") + " sharp" * area.sharp
        box = ",".join(map(str, area.box))
        return markup(
            _AREA, classes=classes, crop="" if crop is None else crop, box=box, heading=heading, figures=figures
        )

    for change, crop in zip(preview.changes, preview.crop_of, strict=True):
        if crop is not None:
            yield shown(preview.crops[crop], f"Change at x={change.x}, y={change.y}", crop)
    yield shown(preview.overview, "The whole picture")


def _plane(preview: Preview) -> Markup:
    others = [f"{name} ({count:,})" for name, count in preview.other_planes]
    if preview.unlisted_planes:
        others.append(f"and {preview.unlisted_planes:,} more")
    remarks = f"Also different: {'; '.join(others)}. " if others else ""
    if preview.unsearched_pages:
        remarks += f"Not searched for this list: {text.plural(preview.unsearched_pages, 'page')}."
    return markup('<p class="plane">Showing <b>{}</b>. {}</p>', preview.plane, remarks) if preview.plane else NOTHING


def _notes(preview: Preview) -> Iterator[str]:
    """How the pictures differ from the files."""
    if preview.stretch:
        black, white = map(text.number, preview.stretch)
        where = ", on both sides" if len(preview.sides) > 1 else ""
        yield f"Stretched to 8 bits: {black} is black and {white} is white{where}."
    if any(values.compared for area in (preview.overview, *preview.crops) for values in area.values.values()):
        yield "A value in brackets is what the stored one is compared as."
    if not preview.overview.sharp:
        loss = f"Reduced {preview.reduction} times" if preview.reduction > 1 else "Compressed as JPEG"
        yield f"{loss}, except in the crops around changes." if preview.crops else f"{loss}."
        if None in preview.crop_of:
            yield f"There was room for {len(preview.crops)} of {len(preview.changes)} crops."


def _pictures(preview: Preview, result: Result) -> Markup:
    labels = {"a": "A" if result.a else "B", "b": "B", "highlight": "Highlight"}  # a lone file is the first side
    geometry = {
        "whole": preview.overview.box,
        "reduction": preview.reduction,
        "changes": preview.changes,
        "cropOf": preview.crop_of,
        "sides": {pane: side._asdict() for pane, side in preview.sides.items()},
        "runs": preview.runs,
    }
    key = '<span class="key"><i style="background:rgb({} {} {})"></i>{}</span>'
    return markup(
        _PICTURES,
        plane=_plane(preview),
        geometry=json.dumps(geometry, separators=(",", ":")),
        a=result.a or result.b,
        b=result.b or "",
        areas=lines(_areas(preview, labels)),
        legend=lines(markup(key, *colour, meaning) for meaning, colour in preview.legend),
        notes=" ".join(_notes(preview)),
    )


def section(case: Case, options: Options) -> Markup:
    """`options` are the command's."""
    result, parts = case.result, []
    if result.message:
        parts.append(markup('<p class="message">{}</p>', result.message))
    own_flags = flags(case.options, leave_out=["rules"])
    if result.verdict is not None and own_flags != flags(options, leave_out=["rules"]):
        parts.append(markup('<p class="command">By its rules: {}</p>', unbroken(own_flags or ["an exact comparison"])))
    if result.verdict is not None and (figures := list(_figures(result.verdict))):
        entries = lines(markup("<div><dt>{}</dt><dd>{} <small>{}</small></dd></div>", *figure) for figure in figures)
        parts.append(markup("<dl>{}</dl>", entries))
    if case.preview:
        parts.append(_pictures(case.preview, result))
    if case.no_preview:
        parts.append(markup('<p class="message">No pictures could be made: {}</p>', case.no_preview))
    badge = "Added, allowed" if result.status == "added" else case.kind.capitalize()
    return markup(
        _SECTION, anchor=anchor(case.title), kind=case.kind, badge=badge, title=case.title, parts=lines(parts)
    )
