"""Interprets a FITS header: what the image's axes and channels are, how it was exposed, and which cards describe it.

A FITS file is a list of header and data units (HDUs): the primary one, and then "extensions". A header is a list of
cards, each a keyword with a value. Structural cards say how the data is stored. The writer makes those anew, and copies
the other, descriptive ones.

Axes are numbered from 1. NAXISn is the length of axis n, and CTYPEn says what lies along it. The first two axes are the
columns and rows, and any others are called outer axes.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, takewhile
from math import isfinite
from typing import Literal, NamedTuple

from imgops.core.header import OUTER_AXES
from imgops.io.formats.fits.cards import Card, CardValue, find_common_cards
from imgops.io.formats.fits.hdus import Hdu
from imgops.io.formats.fits.tiles import TILE_KEYWORDS

FIRST_OUTER_AXIS = 3
EXPOSURE_KEYWORDS = ("EXPTIME", "EXPOSURE")
# Values of CTYPE, and what lies along such an axis.
RGB_CTYPE = "RGB"  # red, green and blue
CHANNEL_CTYPE = "CHANNEL"  # any other channels
EXTENSION_CTYPE = "HDU"  # the extensions of an input, which imgops wrote as one HDU

_AXIS_NAMES_BY_CTYPE = {RGB_CTYPE: "c", CHANNEL_CTYPE: "c"} | {name.upper(): name for name in OUTER_AXES}
_STRUCTURAL_KEYWORDS = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|INHERIT|BLOCKED|GROUPS|PCOUNT|GCOUNT|BZERO|BSCALE|BLANK"
    r"|CHECKSUM|DATASUM|DATAMIN|DATAMAX"
)
# In these keywords a compressed image keeps the structural cards that it had before it was compressed.
_SAVED_STRUCTURAL_KEYWORDS = re.compile(r"Z(?:SIMPLE|TENSION|EXTEND|BLOCKED|PCOUNT|GCOUNT|HECKSUM|DATASUM)")
_NEVER_INHERITED_KEYWORDS = ("EXTNAME", "EXTVER", "EXTLEVEL", "HDUNAME")
_INFO_KEYWORDS = ("OBJECT", "FILTER", "DATE-OBS")


class FitsAxis(NamedTuple):
    """An outer axis of an image."""

    # "c" for channels, one of OUTER_AXES, or "page" if its meaning is unknown. It is "" if the length is 1, or if
    # --page picks a single plane.
    name: str
    length: int


class FitsMetadata(NamedTuple):
    """The descriptive cards and outer axes of an image, or of several extensions that are read as one stack."""

    cards: tuple[Card, ...]
    axes: tuple[FitsAxis, ...]  # in their stored order, NAXIS3 first
    wcs_of_extensions: tuple[tuple[Card, ...], ...] = ()  # each one's cards of world coordinates; () for a single image

    def get(self, keyword: str) -> CardValue:
        """Return the value of the first card with this keyword, or None."""
        return next((card.value for card in self.cards if card.keyword == keyword), None)

    @property
    def exposure(self) -> float | None:
        """The exposure time in seconds, which some programs write as a string."""
        for keyword in EXPOSURE_KEYWORDS:
            with suppress(ValueError):
                seconds = float(str(self.get(keyword)))
                if isfinite(seconds):
                    return seconds
        return None

    @property
    def calibration_frame(self) -> Literal["bias", "dark", "flat"] | None:
        """The kind of calibration image in IMAGETYP, in any spelling: "Dark Frame", "ZERO", "Master Flat".

        A bias is taken with no exposure time, a dark with the shutter closed, and a flat of an evenly lit field.
        """
        image_type = str(self.get("IMAGETYP")).lower()
        if re.search("bias|zero|offset", image_type):
            return "bias"
        if "dark" in image_type:
            return "dark"
        return "flat" if "flat" in image_type else None

    @property
    def bayer_pattern(self) -> str | None:
        """The pattern of the sensor's colour filters, such as "RGGB", if it is declared."""
        return str(self.get("BAYERPAT") or "").strip().upper() or None

    @property
    def row_order(self) -> str | None:
        """The order of the rows, "top-down" or "bottom-up", if it is declared."""
        row_order = str(self.get("ROWORDER")).strip().lower()
        return row_order if row_order in ("top-down", "bottom-up") else None

    def describe(self) -> dict[str, CardValue]:
        """Return what `imgops info` shows of the header."""
        return {"cards": len(self.cards) or None} | {keyword.lower(): self.get(keyword) for keyword in _INFO_KEYWORDS}


def read_part_name(hdu: Hdu) -> str:
    """Return the name by which `--select part=` picks an HDU: its EXTNAME in upper case, or "" if it has none."""
    name = str(hdu.get("EXTNAME", "")).strip().upper()
    return "" if name == "COMPRESSED_IMAGE" else name  # the compressor fpack's name for an unnamed image


def channel_keyword(index: int) -> str:
    """Return the keyword that holds a channel's name: CHAN0001 for index 0."""
    return f"CHAN{index + 1:04}"


def read_channel_names(hdu: Hdu) -> tuple[str, ...]:
    """Return the channels' names, up to the first that is missing."""
    names = (hdu.get(channel_keyword(index)) for index in count())
    return tuple(map(str, takewhile(bool, names)))


def read_ctype(hdu: Hdu, axis_number: int) -> str:
    """Return an axis's CTYPE in upper case, or "" if it has none."""
    return str(hdu.get(f"CTYPE{axis_number}", "")).strip().upper()


def _unname_misordered_axes(axes: list[FitsAxis]) -> tuple[FitsAxis, ...]:
    """Rename the axes to "page", unless their names are in the order in which imgops delivers planes.

    That order is channels innermost, and then OUTER_AXES from the inside out. An innermost channel axis keeps its name.
    """
    page_indices = [index for index, axis in enumerate(axes) if axis.length > 1]
    if page_indices and axes[page_indices[0]].name == "c":
        del page_indices[0]
    outermost_first = [axes[index].name for index in reversed(page_indices)]
    if outermost_first == [name for name in OUTER_AXES if name in outermost_first]:
        return tuple(axes)
    return tuple(axis._replace(name="page") if index in page_indices else axis for index, axis in enumerate(axes))


def read_outer_axes(hdu: Hdu, extension_count: int = 1) -> tuple[FitsAxis, ...]:
    """Return an image's outer axes, named by their CTYPE. A stack of several extensions gets one more axis."""
    lengths = hdu.lengths[FIRST_OUTER_AXIS - 1 :]
    ctypes = [read_ctype(hdu, number) for number in range(FIRST_OUTER_AXIS, len(hdu.lengths) + 1)]
    names = [_AXIS_NAMES_BY_CTYPE.get(ctype, "page") for ctype in ctypes]
    if hdu.plane_count == 3 and lengths[0] == 3 and not ctypes[0]:  # three planes of no declared type are colours
        names[0] = "c"

    axes = [FitsAxis(name if length > 1 else "", length) for name, length in zip(names, lengths, strict=True)]
    if extension_count > 1:
        axes.append(FitsAxis("page", extension_count))
    return _unname_misordered_axes(axes)


def count_extensions(images: Sequence[Hdu]) -> int:
    """Return how many extensions these images are, or were before imgops wrote them as one HDU."""
    first = images[0]
    for number, length in enumerate(first.lengths, 1):
        if read_ctype(first, number) == EXTENSION_CTYPE:
            return len(images) * length
    return len(images)


def _non_structural_cards(hdu: Hdu) -> list[Card]:
    """Return an HDU's own descriptive cards, without any blank ones at the end."""

    def is_structural(keyword: str) -> bool:
        if hdu.is_compressed and (TILE_KEYWORDS.fullmatch(keyword) or _SAVED_STRUCTURAL_KEYWORDS.fullmatch(keyword)):
            return True
        return bool(_STRUCTURAL_KEYWORDS.fullmatch(keyword)) or (keyword == "EXTNAME" and not read_part_name(hdu))

    cards = [card for card in hdu.cards if not is_structural(card.keyword)]
    while cards and not cards[-1].text.strip():  # these are room that was left for more cards
        cards.pop()
    return cards


def read_descriptive_cards(primary: Hdu, images: Sequence[Hdu]) -> tuple[Card, ...]:
    """Return the descriptive cards that the images inherit from the primary header, then those that they all have."""
    first = images[0]
    common = find_common_cards(_non_structural_cards(first), map(_non_structural_cards, images[1:]))
    # Unless INHERIT says otherwise, extensions inherit from a primary HDU that has no image.
    if first is primary or first.get("INHERIT", not primary.has_image) is not True:
        return common

    overridden = {card.keyword for hdu in images for card in hdu.cards if not card.is_commentary}
    overridden.update(_NEVER_INHERITED_KEYWORDS)
    inherited = [card for card in _non_structural_cards(primary) if card.keyword not in overridden]
    return (*inherited, *common)
