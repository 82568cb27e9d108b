"""Writes a result as a FITS file with one header and one image, a band of rows at a time. Channels become planes.

Most of this module builds the header, which is a list of cards (keywords with values). Structural cards say how the
data is stored, and are made anew. Descriptive cards come from the first operand, here called the input, if they are
still true of the result. The input may have had "extensions", which are further images or tables in a FITS file.

The cards of the world coordinate system (WCS, see `wcs.py`) give the coordinates along each axis. Their keywords
contain axis numbers, so they are renumbered or dropped when the result has other axes than the input.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from math import fsum, isnan, prod
from typing import BinaryIO, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.header import ImageSpec
from imgops.io.formats.fits.cards import (
    BLOCK_BYTES,
    CARD_BYTES,
    Card,
    build_card,
    encode_header,
    find_common_cards,
    padded_size,
)
from imgops.io.formats.fits.hdus import STORED_TYPES
from imgops.io.formats.fits.metadata import (
    CHANNEL_CTYPE,
    EXPOSURE_KEYWORDS,
    EXTENSION_CTYPE,
    FIRST_OUTER_AXIS,
    RGB_CTYPE,
    FitsMetadata,
    channel_keyword,
)
from imgops.io.formats.fits.scaling import OFFSET_INTEGERS, flip_top_bit
from imgops.io.formats.fits.wcs import WCS_KEYWORDS
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.file_arrays import write_region

_BITPIX_BY_DTYPE = {np.dtype(stored).name: bitpix for bitpix, stored in STORED_TYPES.items()}
_NO_METADATA = FitsMetadata(cards=(), axes=())
_CHANNEL_NAME_KEYWORD = re.compile(r"CHAN\d{4}")
_SECTION_KEYWORD = re.compile(r"(?:DATA|TRIM|BIAS|CCD|DET|AMP)SEC")  # rectangles of pixels, which a crop makes untrue
_MOST_NAMED_CHANNELS = 9999
_FRAME_CTYPES = ("", "PAGE", "P", "T", "Z", "TIME")  # axis types whose planes are separate exposures, not a spectrum
_LARGEST_EXPOSURE_RATIO = 1.1

# The WCS keywords that contain one or two axis numbers, which the patterns capture. A header may have alternative
# coordinate systems, each marked by a final letter.
_AXIS_KEYWORDS = [
    re.compile(r"(?:C(?:TYPE|UNIT|RVAL|DELT|RPIX|ROTA|NAME|RDER|SYER|ZPHS|PERI)|LTV)(\d+)[A-Z]?"),
    re.compile(r"(?:PC|CD|LTM)(\d+)_(\d+)[A-Z]?"),
    re.compile(r"(?:PC|CD)(\d\d\d?)(\d\d\d?)"),
    re.compile(r"(?:PV|PS)(\d+)_\d+[A-Z]?"),
]
_CTYPE_KEYWORD = re.compile(r"CTYPE(?P<axis>\d+)(?P<system>[A-Z]?)")
# A distortion's type, error or parameters. It applies to one axis of one system, before (P) or after (Q) the matrix.
_DISTORTION_KEYWORD = re.compile(r"(?:HIERARCH )?[CD](?P<stage>[PQ])(?:DIS|ERR)?(?P<axis>\d+[A-Z]?)(?:\..*)?")
# These name another extension, which a result does not have: maps of errors and quality, and distortion tables.
_EXTENSION_REFERENCE_KEYWORD = re.compile(r"(?:SCI|ERR|QUAL)DATA|NPOLEXT|(?:HIERARCH )?D2IM.*|AXISCORR")


class _ResultAxis(NamedTuple):
    """An axis of the result after its columns and rows."""

    name: str  # "c" for channels, one of OUTER_AXES, "page", or "" for an axis of length 1
    length: int
    input_number: int | None = None  # the number of the input's axis whose coordinates it keeps, if any
    skipped_planes: int = 0  # how many were cut from the start of that axis


class FitsEncoder(Encoder):
    """Writes the header, and then each band at its position among the planes."""

    def __init__(self, target: WriteRequest) -> None:
        self._spec = spec = target.spec
        # BITPIX is the bits in a value, negative for floats. BZERO is added to each stored value on reading.
        self._bitpix, self._zero = OFFSET_INTEGERS.get(spec.dtype) or (_BITPIX_BY_DTYPE[spec.dtype], 0)
        pages, rows, columns, self._channels = spec.shape
        self._stored_shape = pages, self._channels, rows, columns

        input_metadata = target.metadata.fits or _NO_METADATA
        axes = _find_result_axes(target, input_metadata)
        structural_cards = self._build_structural_cards([columns, rows, *(axis.length for axis in axes)])
        self._header = encode_header(structural_cards + _build_descriptive_cards(target, input_metadata, axes))
        self.least_size = len(self._header) + padded_size(spec.nbytes)

    def _build_structural_cards(self, lengths: list[int]) -> list[Card]:
        """Return the cards that declare the data's type, its axes of these lengths, and its missing value."""
        cards = [build_card("SIMPLE", True), build_card("BITPIX", self._bitpix), build_card("NAXIS", len(lengths))]
        cards += [build_card(f"NAXIS{number}", length) for number, length in enumerate(lengths, 1)]
        if self._zero:
            cards += [build_card("BSCALE", 1), build_card("BZERO", self._zero)]
        if self._spec.nodata is not None and self._bitpix > 0:
            cards.append(build_card("BLANK", int(self._spec.nodata) - self._zero))
        return cards

    def pack(self, region: Region, band: Array) -> tuple[Region, Array]:
        """Return a band's region and values as they are stored: big-endian, with the channels before the rows."""
        planes = band.transpose(0, 3, 1, 2)
        nodata = self._spec.nodata
        if self._bitpix < 0 and nodata is not None and not isnan(nodata):  # among floats, only NaN means missing
            planes = np.where(planes == planes.dtype.type(nodata), np.nan, planes)
        stored_type = STORED_TYPES[self._bitpix]
        stored = flip_top_bit(planes, stored_type) if self._zero else planes.astype(stored_type, order="C")
        pages, rows, columns = region[:3]
        return (pages, slice(0, self._channels), rows, columns), stored

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        """Write the header and the packed bands, and pad the data to whole blocks."""
        file.write(self._header)
        data_offset = file.tell()
        for region, stored in packed:
            write_region(file, data_offset, self._stored_shape, region, stored)
        file.seek(data_offset + self._spec.nbytes)
        file.write(bytes(-self._spec.nbytes % BLOCK_BYTES))


def _trace_axis(target: WriteRequest, input_metadata: FitsMetadata, name: str, length: int) -> list[_ResultAxis]:
    """Return the FITS axes that one axis of the result is written as. Pages may stand for several input axes.

    An axis keeps the input's coordinates if the result has that whole axis, or a consecutive range of it.
    """
    input_axes = [
        _ResultAxis(name, axis.length, number)
        for number, axis in enumerate(input_metadata.axes, FIRST_OUTER_AXIS)
        if axis.name == name
    ]
    indices = target.kept.get(name)  # None if the axis was not narrowed
    is_range = (
        indices is not None and len(indices) == length and indices == tuple(range(indices[0], indices[0] + length))
    )
    if prod(axis.length for axis in input_axes) == length and (indices is None or is_range):
        return input_axes
    if indices and is_range and len(input_axes) == 1:
        return [input_axes[0]._replace(length=length, skipped_planes=indices[0])]
    return [_ResultAxis(name, length)]


def _find_result_axes(target: WriteRequest, input_metadata: FitsMetadata) -> list[_ResultAxis]:
    """Return the result's axes after its columns and rows, NAXIS3 first."""
    channels = target.spec.shape[-1]
    axes = _trace_axis(target, input_metadata, "c", channels) if channels > 1 else []
    for name, length in reversed(target.spec.outer_axes):
        axes += _trace_axis(target, input_metadata, name, length)
    # The input's axes of length 1 stay, because radio astronomers' tools need them.
    for index, axis in enumerate(input_metadata.axes):
        if axis.length == 1:
            axes.insert(index, _ResultAxis("", 1, FIRST_OUTER_AXIS + index))
    return axes


def _set_cards(cards: Sequence[Card], changes: Sequence[Card]) -> list[Card]:
    """Return the cards with each change in place of the card that has its keyword, or else added at the end."""
    changes_by_keyword = {change.keyword: change for change in changes}
    keywords = {card.keyword for card in cards}
    replaced = [changes_by_keyword.get(card.keyword, card) for card in cards]
    return replaced + [change for change in changes if change.keyword not in keywords]


def _is_valid_card(card: Card) -> bool:
    """Return whether a new card fits into 80 characters, all of which are printable ASCII."""
    return len(card.text) == CARD_BYTES and card.text.isascii() and card.text.isprintable()


def _select_extension_wcs(target: WriteRequest, input_metadata: FitsMetadata) -> tuple[Card, ...]:
    """Return the WCS cards of the input's extensions that the result has, or of the first if they were combined.

    Return no cards if those extensions differ in their WCS, because the cards that they share would alone describe
    another place.
    """
    pages = prod(axis.length for axis in input_metadata.axes if axis.name == "page")
    pages_per_extension = pages // len(input_metadata.wcs_of_extensions)
    kept_pages = target.kept.get("page", range(pages)) or [0]
    systems = [input_metadata.wcs_of_extensions[page // pages_per_extension] for page in kept_pages]
    keys = [{card.comparison_key for card in system} for system in systems]
    return systems[0] if all(system_keys == keys[0] for system_keys in keys) else ()


def _select_input_cards(target: WriteRequest, input_metadata: FitsMetadata) -> list[Card]:
    """Return the input's cards on which all the combined files agree, and its WCS cards whether they agree or not."""
    other_headers = (other.fits.cards if other.fits else () for other in target.other_metadata)
    common = set(find_common_cards(input_metadata.cards, other_headers))
    if not input_metadata.wcs_of_extensions:
        return [card for card in input_metadata.cards if card in common or WCS_KEYWORDS.fullmatch(card.keyword)]
    without_wcs = [card for card in input_metadata.cards if card in common and not WCS_KEYWORDS.fullmatch(card.keyword)]
    return [*without_wcs, *_select_extension_wcs(target, input_metadata)]


def _renumber_card(card: Card, new_numbers: dict[int, int | None]) -> Card | None:
    """Return the card with the axis numbers in its keyword changed, or None if one of its axes maps to None."""
    matches = (pattern.fullmatch(card.keyword) for pattern in _AXIS_KEYWORDS)
    match = next(filter(None, matches), None)
    if match is None:
        return card
    keyword = card.keyword
    for group in range(match.re.groups, 0, -1):  # from the right, so that the earlier positions stay valid
        old_number = int(match[group])
        new_number = new_numbers.get(old_number, old_number)
        if new_number is None:
            return None
        if new_number != old_number:
            digits = str(new_number).zfill(len(match[group]))
            keyword = keyword[: match.start(group)] + digits + keyword[match.end(group) :]
    return card if keyword == card.keyword else card.with_keyword(keyword)


def _drop_extension_references(cards: Sequence[Card]) -> list[Card]:
    """Return the cards without those that need another extension.

    Such a card names an extension, or belongs to a distortion or an axis whose values are looked up in a table.
    """
    lookup_distortions: set[tuple[str, str]] = set()  # the stage and axis of each
    tabulated_axes: set[tuple[int, str]] = set()  # the number and system of each
    for card in cards:
        if card.keyword.startswith(("CPDIS", "CQDIS")) and str(card.value).lower() == "lookup":
            lookup_distortions.add((card.keyword[1], card.keyword[len("CPDIS") :]))
        elif (ctype := _CTYPE_KEYWORD.fullmatch(card.keyword)) and str(card.value).endswith("-TAB"):
            tabulated_axes.add((int(ctype["axis"]), ctype["system"]))

    def needs_extension(card: Card) -> bool:
        if lookup_distortions and (distortion := _DISTORTION_KEYWORD.fullmatch(card.keyword)):
            return distortion.group("stage", "axis") in lookup_distortions
        card_system = card.keyword[-1:] if card.keyword[-1:].isalpha() else ""
        for number, system in tabulated_axes:
            is_of_axis = _renumber_card(card, {number: None}) is None
            if is_of_axis and system == card_system:
                return True
        return _EXTENSION_REFERENCE_KEYWORD.fullmatch(card.keyword) is not None

    return [card for card in cards if not needs_extension(card)]


def _shift_reference_pixel(cards: list[Card], axis_number: int, skipped_planes: int) -> list[Card]:
    """Return the cards with an axis's reference pixel (CRPIX) moved back by the planes cut from the axis's start."""
    axis_keyword = re.compile(rf"(?:C(?:TYPE|UNIT|RVAL|DELT|RPIX)|(?:CD|PC)\d+_){axis_number}(?P<system>[A-Z]?)")
    systems = {match["system"] for card in cards if (match := axis_keyword.fullmatch(card.keyword))}
    values = {card.keyword: card.value for card in cards}
    keywords = sorted(f"CRPIX{axis_number}{system}" for system in systems)
    if f"LTV{axis_number}" in values or f"LTM{axis_number}_{axis_number}" in values:
        keywords.append(f"LTV{axis_number}")  # the IRAF software's offset from the detector's pixels

    changes = []
    for keyword in keywords:
        reference = values.get(keyword, 0)  # the standard's default
        if isinstance(reference, int | float):
            changes.append(build_card(keyword, float(reference - skipped_planes)))
    return _set_cards(cards, changes)


def _adapt_wcs_to_axes(cards: Sequence[Card], input_metadata: FitsMetadata, axes: Sequence[_ResultAxis]) -> list[Card]:
    """Return the cards with the input's outer axes given their numbers in the result, or dropped if they are gone."""
    axis_count = max(len(input_metadata.axes), len(axes))
    # By each axis's number in the input, its number in the result, or None if it is gone.
    new_numbers: dict[int, int | None] = dict.fromkeys(range(FIRST_OUTER_AXIS, FIRST_OUTER_AXIS + axis_count))
    for number, axis in enumerate(axes, FIRST_OUTER_AXIS):
        if axis.input_number:
            new_numbers[axis.input_number] = number
    if any(old != new for old, new in new_numbers.items()):
        cards = [card for card in cards if not card.keyword.startswith(("WCSAXES", "WCSDIM"))]  # these count the axes

    renumbered = [new_card for card in cards if (new_card := _renumber_card(card, new_numbers))]
    for number, axis in enumerate(axes, FIRST_OUTER_AXIS):
        if axis.skipped_planes:
            renumbered = _shift_reference_pixel(renumbered, number, axis.skipped_planes)
    return renumbered


def _update_unit(cards: list[Card], spec: ImageSpec) -> list[Card]:
    """Return the cards with BUNIT, the samples' unit, only if all channels share one. It is added if missing."""
    unit = spec.unit_names[0] if len(set(spec.unit_names)) == 1 else ""
    if not unit or spec.has_scale:  # a GeoTIFF's scale is not written, so the values would not be in that unit
        return [card for card in cards if card.keyword != "BUNIT"]
    if any(card.keyword == "BUNIT" for card in cards):
        return cards
    new_card = build_card("BUNIT", unit)
    return [*cards, new_card] if _is_valid_card(new_card) else cards


def _build_total_exposure_cards(target: WriteRequest, input_metadata: FitsMetadata) -> list[Card]:
    """Return a card with a sum's total exposure time, for each keyword of exposure that all its files have."""
    frames_per_file = 1
    for number, axis in enumerate(input_metadata.axes, FIRST_OUTER_AXIS):
        is_summed = target.kept.get(axis.name) == () and axis.name != "c"  # a reduced axis keeps no indices
        if is_summed and str(input_metadata.get(f"CTYPE{number}") or "").upper() in _FRAME_CTYPES:
            frames_per_file *= axis.length

    files = [input_metadata, *(other.fits for other in target.other_metadata)]
    cards = []
    for keyword in EXPOSURE_KEYWORDS:
        values = [file.get(keyword) for file in files if file]
        times = [value for value in values if isinstance(value, int | float)]
        if len(times) == len(files):
            cards.append(build_card(keyword, fsum(times) * frames_per_file))
    return cards


def _build_mean_exposure_cards(target: WriteRequest, input_metadata: FitsMetadata) -> list[Card]:
    """Return a card with the files' mean exposure time if their times differ, but by no more than a tenth; else none.

    Some cameras record the time as measured, so it varies a little. A combination of their dark frames needs a time, to
    be checked against the images that it is subtracted from.
    """
    files = [input_metadata, *(other.fits for other in target.other_metadata)]
    times = [seconds for file in files if file and (seconds := file.exposure) is not None]
    if len(times) < len(files) or not min(times) < max(times) <= min(times) * _LARGEST_EXPOSURE_RATIO:
        return []
    return [build_card("EXPTIME", fsum(times) / len(times))]


def _update_exposure(cards: list[Card], target: WriteRequest, input_metadata: FitsMetadata) -> list[Card]:
    """Return the cards with the result's exposure time: the total for a sum, and otherwise the common or mean time."""
    if not target.is_sum_of_frames:
        return _set_cards(cards, _build_mean_exposure_cards(target, input_metadata))
    totals = _build_total_exposure_cards(target, input_metadata)
    stale_keywords = set(EXPOSURE_KEYWORDS) - {card.keyword for card in totals}
    return _set_cards([card for card in cards if card.keyword not in stale_keywords], totals)


def _build_ctype_cards(target: WriteRequest, axes: Sequence[_ResultAxis]) -> Iterator[Card]:
    """Yield the CTYPE cards, which say what lies along an axis, wherever the reader would otherwise guess wrong."""
    would_read_as_rgb = prod(axis.length for axis in axes) == 3 and axes[0].length == 3
    is_rgb = target.spec.shape[-1] == 3 and not target.metadata.has_data_channels
    page_axes = [axis for axis in axes if axis.name == "page"]
    extension_axis = page_axes[-1] if page_axes and page_axes[-1].length == target.spec.fits_extension_count else None

    for number, axis in enumerate(axes, FIRST_OUTER_AXIS):
        if axis.name == "c" and not (is_rgb and would_read_as_rgb):
            yield build_card(f"CTYPE{number}", RGB_CTYPE if is_rgb else CHANNEL_CTYPE)
        elif axis == extension_axis:
            yield build_card(f"CTYPE{number}", EXTENSION_CTYPE)
        elif axis.name not in ("", "c", "page") or (axis.name == "page" and would_read_as_rgb):
            yield build_card(f"CTYPE{number}", axis.name.upper())


def _build_channel_name_cards(names: Sequence[str]) -> list[Card]:
    """Return a card for each channel's name, or none at all unless every channel has a name that FITS can hold."""
    if not all(names) or len(names) > _MOST_NAMED_CHANNELS:
        return []
    cards = [build_card(channel_keyword(index), name) for index, name in enumerate(names)]
    return cards if all(map(_is_valid_card, cards)) else []


def _build_descriptive_cards(
    target: WriteRequest, input_metadata: FitsMetadata, axes: Sequence[_ResultAxis]
) -> list[Card]:
    """Return all of the result's cards but the structural ones."""
    cards = _select_input_cards(target, input_metadata)
    cards = _drop_extension_references(cards)
    cards = _adapt_wcs_to_axes(cards, input_metadata, axes)
    if corner := target.spec.placement.crop_corner:
        cards = [card for card in cards if not _SECTION_KEYWORD.fullmatch(card.keyword)]
        for axis_number, skipped in enumerate(corner, 1):
            cards = _shift_reference_pixel(cards, axis_number, skipped) if skipped else cards
    cards = _update_unit(cards, target.spec)
    if target.frame_count:
        cards = _set_cards(cards, [build_card("NCOMBINE", target.frame_count)])
    cards = _update_exposure(cards, target, input_metadata)
    cards = [card for card in cards if not _CHANNEL_NAME_KEYWORD.fullmatch(card.keyword)]

    # Describe the result's axes, channels and row order, wherever the input's cards do not already do so.
    new_cards = [*_build_ctype_cards(target, axes), *_build_channel_name_cards(target.spec.channel_names)]
    if row_order := target.spec.placement.row_order:
        new_cards.append(build_card("ROWORDER", row_order.upper()))
    keywords_with_values = {card.keyword for card in cards if card.value}
    return _set_cards(cards, [card for card in new_cards if card.keyword not in keywords_with_values])
