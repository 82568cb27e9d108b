"""A result's FITS axes, and the cards that are still true of it."""

import re
from collections.abc import Iterator, Sequence
from math import fsum, prod
from typing import NamedTuple

from imgops.core.header import ImageSpec
from imgops.io.formats.fits import cards, meaning, wcs
from imgops.io.formats.fits.cards import CARD_BYTES, Card, card
from imgops.io.formats.fits.meaning import FIRST_OUTER, FitsMetadata
from imgops.io.formats.shared.encoder import WriteRequest

# World coordinates, whose keywords have one or two axis numbers and perhaps the letter of an alternative system.
_OF_AXES = [
    re.compile(r"(?:C(?:TYPE|UNIT|RVAL|DELT|RPIX|ROTA|NAME|RDER|SYER|ZPHS|PERI)|LTV)(\d+)[A-Z]?"),
    re.compile(r"(?:PC|CD|LTM)(\d+)_(\d+)[A-Z]?"),
    re.compile(r"(?:PC|CD)(\d\d\d?)(\d\d\d?)"),
    re.compile(r"(?:PV|PS)(\d+)_\d+[A-Z]?"),
]
_CHANNEL_NAME = re.compile(r"CHAN\d{4}")
_MOST_NAMED_CHANNELS = 9999
# These name another extension, which a result does not have: ESO's error and quality maps, and distortion tables.
_NAMES_AN_EXTENSION = re.compile(r"(?:SCI|ERR|QUAL)DATA|NPOLEXT|(?:HIERARCH )?D2IM.*|AXISCORR")
# A distortion's type, error or parameters. It is prior (P) or sequent (Q), and is of one axis of one system.
_DISTORTION = re.compile(r"(?:HIERARCH )?[CD](?P<stage>[PQ])(?:DIS|ERR)?(?P<axis>\d+[A-Z]?)(?:\..*)?")
_AXIS_TYPE = re.compile(r"CTYPE(?P<axis>\d+)(?P<system>[A-Z]?)")
_NO_CARDS = FitsMetadata((), ())


class ResultAxis(NamedTuple):
    name: str
    length: int
    number: int | None = None  # that of the axis of A whose coordinates it keeps
    skipped: int = 0  # how many planes were cut from that one's start


def _descended(target: WriteRequest, own: FitsMetadata, name: str, length: int) -> list[ResultAxis]:
    """One of the result's axes, as the axes of A that it comes from. Pages may come from several."""
    before = [(number, axis.length) for number, axis in enumerate(own.axes, FIRST_OUTER) if axis.name == name]
    count = prod(each for _, each in before)
    kept = target.kept.get(name)
    is_run = kept is not None and len(kept) == length and kept == tuple(range(kept[0], kept[0] + length))
    if count == length and (kept is None or is_run):
        return [ResultAxis(name, each, number) for number, each in before]
    if kept and is_run and len(before) == 1:
        return [ResultAxis(name, length, before[0][0], kept[0])]
    return [ResultAxis(name, length)]


def result_axes(target: WriteRequest) -> list[ResultAxis]:
    """Those after the columns and rows, NAXIS3 first. A's axes of length 1 stay, as radio astronomers' tools need."""
    own, channels = target.metadata.fits or _NO_CARDS, target.spec.shape[-1]
    wanted = [("c", channels)] * (channels > 1) + list(reversed(target.spec.outer_axes))
    axes = [axis for name, length in wanted for axis in _descended(target, own, name, length)]
    for index, axis in enumerate(own.axes):
        if axis.length == 1:
            axes.insert(index, ResultAxis("", 1, FIRST_OUTER + index))
    return axes


def _renumbered(each: Card, numbers: dict[int, int | None]) -> Card | None:
    """The card under its axes' new numbers, or None if one of them is gone."""
    match = next(filter(None, (pattern.fullmatch(each.keyword) for pattern in _OF_AXES)), None)
    if match is None:
        return each
    keyword = each.keyword
    for group in range(match.re.groups, 0, -1):
        old = int(match[group])
        if (new := numbers.get(old, old)) is None:
            return None
        if new != old:
            keyword = keyword[: match.start(group)] + str(new).zfill(len(match[group])) + keyword[match.end(group) :]
    return each if keyword == each.keyword else each.renamed(keyword)


def _with_reference_moved(kept: list[Card], number: int, skipped: int) -> list[Card]:
    """Cutting planes from an axis's start moves its reference pixel, which is 0 if no card gives it."""
    of_axis = re.compile(rf"(?:C(?:TYPE|UNIT|RVAL|DELT|RPIX)|(?:CD|PC)\d+_){number}([A-Z]?)")
    systems = {match[1] for each in kept if (match := of_axis.fullmatch(each.keyword))}
    values = {each.keyword: each.value for each in kept}
    references = sorted(f"CRPIX{number}{system}" for system in systems)
    if f"LTV{number}" in values or f"LTM{number}_{number}" in values:  # IRAF's offset from the detector's pixels
        references.append(f"LTV{number}")
    moved = []
    for keyword in references:
        if isinstance(reference := values.get(keyword, 0), int | float):
            moved.append(card(keyword, float(reference - skipped)))
    return _updated(kept, moved)


def _updated(kept: Sequence[Card], changes: Sequence[Card]) -> list[Card]:
    """Each change takes the place of the card with its keyword, or comes last."""
    by_keyword, present = {each.keyword: each for each in changes}, {each.keyword for each in kept}
    return [by_keyword.get(each.keyword, each) for each in kept] + [
        new for new in changes if new.keyword not in present
    ]


def _on_result_axes(kept: Sequence[Card], own: FitsMetadata, axes: Sequence[ResultAxis]) -> list[Card]:
    numbers: dict[int, int | None] = dict.fromkeys(range(FIRST_OUTER, FIRST_OUTER + max(len(own.axes), len(axes))))
    numbers |= {axis.number: number for number, axis in enumerate(axes, FIRST_OUTER) if axis.number}
    if any(old != new for old, new in numbers.items()):
        kept = [each for each in kept if not each.keyword.startswith(("WCSAXES", "WCSDIM"))]
    renumbered = [new for each in kept if (new := _renumbered(each, numbers))]
    for number, axis in enumerate(axes, FIRST_OUTER):
        if axis.skipped:
            renumbered = _with_reference_moved(renumbered, number, axis.skipped)
    return renumbered


def _axis_types(target: WriteRequest, axes: Sequence[ResultAxis]) -> Iterator[Card]:
    """The CTYPE cards without which the axes would read back as other ones."""
    looks_like_rgb = prod(axis.length for axis in axes) == 3 and axes[0].length == 3
    is_rgb = target.spec.shape[-1] == 3 and not target.metadata.bands
    outermost_pages = [axis for axis in axes if axis.name == "page"][-1:]
    extensions = next((axis for axis in outermost_pages if axis.length == target.spec.extensions), None)
    for number, axis in enumerate(axes, FIRST_OUTER):
        if axis.name == "c" and not (is_rgb and looks_like_rgb):
            yield card(f"CTYPE{number}", meaning.RGB if is_rgb else meaning.CHANNEL)
        elif axis == extensions:
            yield card(f"CTYPE{number}", meaning.EXTENSION)
        elif axis.name not in ("", "c", "page") or (axis.name == "page" and looks_like_rgb):
            yield card(f"CTYPE{number}", axis.name.upper())


def _fits_a_card(new: Card) -> bool:
    return len(new.text) == CARD_BYTES and new.text.isascii() and new.text.isprintable()


def _channel_names(names: Sequence[str]) -> list[Card]:
    """None unless FITS can hold them all."""
    named = [card(meaning.channel_keyword(index), name) for index, name in enumerate(names)]
    fit = all(map(_fits_a_card, named))
    return named if fit and all(names) and len(names) <= _MOST_NAMED_CHANNELS else []


def _total_exposure(target: WriteRequest, own: FitsMetadata) -> list[Card]:
    """A sum's cards of exposure, where every frame has them. Planes of one file are frames unless they are spectral."""
    frames = [own, *(other.fits for other in target.others)]
    reduced = [
        axis.length
        for number, axis in enumerate(own.axes, FIRST_OUTER)
        if target.kept.get(axis.name) == ()
        and axis.name != "c"
        and str(own.get(f"CTYPE{number}") or "").upper() in ("", "PAGE", "P", "T", "Z", "TIME")
    ]
    totals = []
    for keyword in meaning.EXPOSURES:
        times = [frame and frame.get(keyword) for frame in frames]
        if all(isinstance(time, int | float) for time in times):
            totals.append(card(keyword, fsum(times) * prod(reduced)))  # type: ignore[arg-type]
    return totals


def _mean_exposure(target: WriteRequest, own: FitsMetadata) -> list[Card]:
    """Return a card with the frames' mean exposure time, if their times differ, but by no more than a tenth.

    Some cameras record the time as measured. A master dark without it could not be checked against its lights.
    """
    frames = [own, *(other.fits for other in target.others)]
    times = [seconds for frame in frames if frame and (seconds := frame.exposure) is not None]
    if len(times) < len(frames) or not min(times) < max(times) <= min(times) * 1.1:
        return []
    return [card("EXPTIME", fsum(times) / len(times))]


def _wcs_of_kept_extensions(target: WriteRequest, own: FitsMetadata) -> tuple[Card, ...]:
    """Return the WCS cards of the extensions that the result has, or of the first if they are combined.

    A part of a WCS would point somewhere else, so extensions that differ in theirs leave none.
    """
    pages = prod(axis.length for axis in own.axes if axis.name == "page")
    pages_each = pages // len(own.wcs_of_extensions)
    kept_pages = target.kept.get("page", range(pages)) or [0]
    first, *others = (own.wcs_of_extensions[page // pages_each] for page in kept_pages)
    statements = [{each.statement for each in system} for system in (first, *others)]
    return first if all(each == statements[0] for each in statements) else ()


def _agreed_cards(target: WriteRequest, own: FitsMetadata) -> Sequence[Card]:
    """Return the cards on which all the frames agree, and the first frame's whole WCS."""
    agreed = set(cards.agreed(own.cards, (other.fits.cards if other.fits else () for other in target.others)))
    if not own.wcs_of_extensions:
        return [each for each in own.cards if each in agreed or wcs.KEYWORDS.fullmatch(each.keyword)]
    others = [each for each in own.cards if each in agreed and not wcs.KEYWORDS.fullmatch(each.keyword)]
    return [*others, *_wcs_of_kept_extensions(target, own)]


def _without_references(kept: Sequence[Card]) -> list[Card]:
    """Drop the cards that refer to another extension, and the coordinates of axes that are looked up in a table."""
    by_lookup, tabulated = set[tuple[str, str]](), set[tuple[int, str]]()
    for each in kept:
        if each.keyword.startswith(("CPDIS", "CQDIS")) and str(each.value).lower() == "lookup":
            by_lookup.add((each.keyword[1], each.keyword[5:]))
        elif (axis_type := _AXIS_TYPE.fullmatch(each.keyword)) and str(each.value).endswith("-TAB"):
            tabulated.add((int(axis_type["axis"]), axis_type["system"]))

    def refers_elsewhere(each: Card) -> bool:
        if by_lookup and (distortion := _DISTORTION.fullmatch(each.keyword)):
            return distortion.group("stage", "axis") in by_lookup
        system = each.keyword[-1:] if each.keyword[-1:].isalpha() else ""
        if any(own == system and _renumbered(each, {axis: None}) is None for axis, own in tabulated):
            return True
        return _NAMES_AN_EXTENSION.fullmatch(each.keyword) is not None

    return [each for each in kept if not refers_elsewhere(each)]


def _with_unit(kept: Sequence[Card], spec: ImageSpec) -> list[Card]:
    """Keep BUNIT only if it is the result's unit. A unit from a file of another format is written anew."""
    unit = spec.unit_names[0] if len(set(spec.unit_names)) == 1 else ""
    if not unit or spec.has_scale:  # GDAL's scale is not written, and without it the values are not in that unit
        return [each for each in kept if each.keyword != "BUNIT"]
    if any(each.keyword == "BUNIT" for each in kept) or not _fits_a_card(new := card("BUNIT", unit)):
        return list(kept)
    return [*kept, new]


def carried_cards(target: WriteRequest, axes: Sequence[ResultAxis]) -> list[Card]:
    """Return the cards of a result, but for those of its structure."""
    own = target.metadata.fits or _NO_CARDS
    kept = _on_result_axes(_without_references(_agreed_cards(target, own)), own, axes)
    kept = _with_unit(kept, target.spec)
    if target.frames:
        kept = _updated(kept, [card("NCOMBINE", target.frames)])
    if target.total:
        totals = _total_exposure(target, own)
        stale = set(meaning.EXPOSURES) - {each.keyword for each in totals}
        kept = _updated([each for each in kept if each.keyword not in stale], totals)
    else:
        kept = _updated(kept, _mean_exposure(target, own))
    kept = [each for each in kept if not _CHANNEL_NAME.fullmatch(each.keyword)]

    stated = {each.keyword for each in kept if each.value}
    new = [*_axis_types(target, axes), *_channel_names(target.spec.channel_names)]
    if row_order := target.spec.place.row_order:
        new.append(card("ROWORDER", row_order.upper()))
    return _updated(kept, [each for each in new if each.keyword not in stated])
