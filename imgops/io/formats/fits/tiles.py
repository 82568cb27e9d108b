"""Tile-compressed images, as fpack writes them. astropy decodes them, with the extra `fits`."""

import io
import re
from importlib.util import find_spec
from itertools import starmap
from math import prod

from imgops.core.arrays import Array
from imgops.errors import UsageError
from imgops.io.formats.fits import cards
from imgops.io.formats.fits.hdus import STORED_TYPES, Hdu
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest

# The cards that say how the table holds the image.
KEYWORDS = re.compile(
    r"TFIELDS|THEAP|T(?:TYPE|FORM|SCAL|ZERO|NULL|UNIT|DIM)\d+"
    r"|Z(?:IMAGE|CMPTYPE|BITPIX|NAXIS\d*|TILE\d+|NAME\d+|VAL\d+|QUANTIZ|DITHER0|BLANK|SCALE|ZERO|MASKCMP)"
)
_COMPRESSIONS = ("RICE_1", "RICE_ONE", "GZIP_1", "GZIP_2", "PLIO_1", "HCOMPRESS_1", "NOCOMPRESS")
_COLUMN_FORMAT = re.compile(r"1?(?:[PQ][BIJKED](?:\(\d+\))?|[IJKED])")
_MOST_COLUMNS = 999


def _tile_lengths(hdu: Hdu) -> list[int]:
    """By default a tile is one row."""
    return [hdu.count(f"ZTILE{axis}", length if axis == 1 else 1) for axis, length in enumerate(hdu.lengths, 1)]


def _column_names(hdu: Hdu) -> set[str]:
    """Those of a table that is well formed, as astropy only warns of one that is not."""
    numbers = range(1, min(hdu.count("TFIELDS"), _MOST_COLUMNS) + 1)
    has_formats = all(_COLUMN_FORMAT.fullmatch(str(hdu.get(f"TFORM{number}"))) for number in numbers)
    if not has_formats or hdu.count("GCOUNT") != 1 or not hdu.count("PCOUNT"):
        raise ValueError("its table of tiles is malformed")
    return {str(hdu.get(f"TTYPE{number}")) for number in numbers}


def check(request: ReadRequest, hdu: Hdu) -> None:
    """Refuse from the header what would be decoded wrongly, or for ever."""
    if not find_spec("astropy"):
        raise UsageError(
            f"{request.name}: tile-compressed FITS needs the extra 'fits'; install imgops[fits], which adds astropy"
        )
    if hdu.get("ZCMPTYPE") not in _COMPRESSIONS:
        raise request.unsupported(f"the tile compression {hdu.get('ZCMPTYPE')}", "unpack it with funpack")
    columns = _column_names(hdu)
    integers_vary_by_tile = hdu.bitpix > 0 and not columns.isdisjoint(("ZBLANK", "ZSCALE"))
    if integers_vary_by_tile or hdu.get("ZMASKCMP") or hdu.get("ZSCALE") is not None:  # astropy misreads these
        raise request.unsupported("this way of scaling or masking tiles", "unpack it with funpack")
    if hdu.get("ZCMPTYPE") == "PLIO_1" and hdu.bitpix == 16 and hdu.get("BZERO"):  # fpack and astropy disagree on it
        raise request.unsupported("PLIO compression of unsigned 16-bit samples", "unpack it with funpack")
    request.limit((prod(hdu.lengths),))
    sides = _tile_lengths(hdu)
    counts = (-(-length // side) for length, side in zip(hdu.lengths, sides, strict=True))
    if 0 in sides or prod(counts) != hdu.count("NAXIS2"):
        raise ValueError("it has another number of tiles than its header says")


def decode(file: SharedFile, hdu: Hdu) -> Array:
    """The stored numbers, unscaled."""
    from astropy.io import fits

    # astropy gets a header of only what it needs, and so has nothing to warn of.
    primary = [cards.card("SIMPLE", True), cards.card("BITPIX", 8), cards.card("NAXIS", 0), cards.card("EXTEND", True)]
    stated = [card.keyword for card in hdu.cards if KEYWORDS.fullmatch(card.keyword) and card.value is not None]
    needed = dict.fromkeys(["XTENSION", "BITPIX", "NAXIS", "NAXIS1", "NAXIS2", "PCOUNT", "GCOUNT", *stated])
    header = {keyword: hdu.get(keyword) for keyword in needed}
    header |= {f"ZTILE{axis}": side for axis, side in enumerate(_tile_lengths(hdu), 1)}
    data = file.read(hdu.offset, hdu.size).ljust(cards.padded(hdu.size), b"\0")
    alone = cards.packed(primary) + cards.packed(starmap(cards.card, header.items())) + data
    with fits.open(io.BytesIO(alone), do_not_scale_image_data=True) as units:
        return units[1].section[...].astype(STORED_TYPES[hdu.bitpix].replace(">", "="), copy=False)
