"""What a FITS header says of its image's axes, channels, place and exposure, and which cards describe the image."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, takewhile
from math import isfinite
from typing import Any, Literal, NamedTuple

from imgops.core.header import OUTER_AXES
from imgops.io.formats.fits import cards, tiles
from imgops.io.formats.fits.cards import Card, Value
from imgops.io.formats.fits.hdus import Hdu

FIRST_OUTER = 3  # the number of the first axis after columns and rows
RGB, CHANNEL = "RGB", "CHANNEL"  # the CTYPE of colours, and of other channels
EXTENSION = "HDU"  # the CTYPE of a result's axis along which A's extensions lie
EXPOSURES = ("EXPTIME", "EXPOSURE")

_AXIS_NAMES = {RGB: "c", CHANNEL: "c"} | {name.upper(): name for name in OUTER_AXES}  # by CTYPE
_STRUCTURAL = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|INHERIT|BLOCKED|GROUPS|PCOUNT|GCOUNT|BZERO|BSCALE|BLANK"
    r"|CHECKSUM|DATASUM|DATAMIN|DATAMAX"
)
_OF_THE_UNPACKED = re.compile(r"Z(?:SIMPLE|TENSION|EXTEND|BLOCKED|PCOUNT|GCOUNT|HECKSUM|DATASUM)")
_OF_ONE_UNIT = ("EXTNAME", "EXTVER", "EXTLEVEL", "HDUNAME")
_SHOWN = ("OBJECT", "FILTER", "DATE-OBS")


class Axis(NamedTuple):
    """One after the columns and rows."""

    name: str  # "c", one of OUTER_AXES, or "page"; "" if it has length 1 and no meaning
    length: int


class FitsMetadata(NamedTuple):
    cards: tuple[Card, ...]  # all but the structural ones
    axes: tuple[Axis, ...]  # in their stored order, NAXIS3 first
    wcs_of_extensions: tuple[tuple[Card, ...], ...] = ()  # each one's WCS cards, if there are several

    def get(self, keyword: str) -> Value:
        return next((card.value for card in self.cards if card.keyword == keyword), None)

    @property
    def exposure(self) -> float | None:
        """The exposure time in seconds, which some programs write as a string."""
        for keyword in EXPOSURES:
            with suppress(ValueError):
                if isfinite(seconds := float(str(self.get(keyword)))):
                    return seconds
        return None

    @property
    def calibration_frame(self) -> Literal["bias", "dark", "flat"] | None:
        """What IMAGETYP says, in the spellings of camera programs: "Dark Frame", "ZERO", "Master Flat" and so on."""
        stated = str(self.get("IMAGETYP")).lower()
        if re.search("bias|zero|offset", stated):
            return "bias"
        return "dark" if "dark" in stated else "flat" if "flat" in stated else None

    @property
    def bayer_pattern(self) -> str | None:
        return str(self.get("BAYERPAT") or "").strip().upper() or None

    @property
    def row_order(self) -> str | None:
        stated = str(self.get("ROWORDER")).strip().lower()
        return stated if stated in ("top-down", "bottom-up") else None

    def describe(self) -> dict[str, Any]:
        return {"cards": len(self.cards) or None} | {keyword.lower(): self.get(keyword) for keyword in _SHOWN}


def part_name(hdu: Hdu) -> str:
    name = str(hdu.get("EXTNAME", "")).strip().upper()
    return "" if name == "COMPRESSED_IMAGE" else name  # fpack's name for what had none


def channel_keyword(index: int) -> str:
    return f"CHAN{index + 1:04}"


def channel_names(hdu: Hdu) -> tuple[str, ...]:
    stated = (hdu.get(channel_keyword(index)) for index in count())
    return tuple(map(str, takewhile(bool, stated)))


def axis_type(hdu: Hdu, number: int) -> str:
    return str(hdu.get(f"CTYPE{number}", "")).strip().upper()


def outer_axes(hdu: Hdu, extensions: int) -> tuple[Axis, ...]:
    """Those of so many extensions like this one, which lie along a last axis of their own."""
    lengths = hdu.lengths[FIRST_OUTER - 1 :]
    names = [_AXIS_NAMES.get(axis_type(hdu, number), "page") for number in range(FIRST_OUTER, len(hdu.lengths) + 1)]
    if hdu.planes == 3 and lengths[0] == 3 and not axis_type(hdu, FIRST_OUTER):
        names[0] = "c"
    axes = [Axis(name if length > 1 else "", length) for name, length in zip(names, lengths, strict=True)]
    axes += [Axis("page", extensions)] * (extensions > 1)

    # Names count only in the order in which planes are delivered.
    long = [index for index, axis in enumerate(axes) if axis.length > 1]
    pages = long[1:] if long and axes[long[0]].name == "c" else long
    found = [axes[index].name for index in reversed(pages)]
    if found != [name for name in OUTER_AXES if name in found]:
        for index in pages:
            axes[index] = axes[index]._replace(name="page")
    return tuple(axes)


def count_extensions(images: Sequence[Hdu]) -> int:
    """Return how many extensions these images are, or were before imgops wrote them as one unit."""
    first = images[0]
    marked = [length for number, length in enumerate(first.lengths, 1) if axis_type(first, number) == EXTENSION]
    return len(images) * (marked[0] if marked else 1)


def _own_cards(hdu: Hdu) -> list[Card]:
    def is_structural(keyword: str) -> bool:
        if hdu.is_compressed and (tiles.KEYWORDS.fullmatch(keyword) or _OF_THE_UNPACKED.fullmatch(keyword)):
            return True
        return bool(_STRUCTURAL.fullmatch(keyword)) or (keyword == "EXTNAME" and not part_name(hdu))

    own = [card for card in hdu.cards if not is_structural(card.keyword)]
    while own and not own[-1].text.strip():  # room that was left for more cards
        own.pop()
    return own


def describing_cards(primary: Hdu, images: Sequence[Hdu]) -> tuple[Card, ...]:
    """Those on which the images agree, after those that they inherit from the primary header."""
    first = images[0]
    own = cards.agreed(_own_cards(first), map(_own_cards, images[1:]))
    if first is primary or first.get("INHERIT", not primary.has_image) is not True:
        return own
    overridden = {card.keyword for hdu in images for card in hdu.cards if not card.is_commentary}.union(_OF_ONE_UNIT)
    return (*(card for card in _own_cards(primary) if card.keyword not in overridden), *own)
