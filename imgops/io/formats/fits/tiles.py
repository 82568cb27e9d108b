"""Checks and decodes tile-compressed FITS images, as the program fpack writes them. Decoding needs astropy.

Such an image is stored as a binary table that has one row for each tile. The compressed bytes lie in the heap, an area
of PCOUNT bytes after the rows. Keywords that start with T describe the table's columns, and those with Z the image.
"""

import io
import re
from importlib.util import find_spec
from math import prod

from imgops.core.arrays import Array
from imgops.errors import UsageError
from imgops.io.formats.fits.cards import Card, build_card, encode_header, padded_size
from imgops.io.formats.fits.hdus import STORED_TYPES, Hdu
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest

# The keywords that say how the table holds the image.
TILE_KEYWORDS = re.compile(
    r"TFIELDS|THEAP|T(?:TYPE|FORM|SCAL|ZERO|NULL|UNIT|DIM)\d+"
    r"|Z(?:IMAGE|CMPTYPE|BITPIX|NAXIS\d*|TILE\d+|NAME\d+|VAL\d+|QUANTIZ|DITHER0|BLANK|SCALE|ZERO|MASKCMP)"
)
_TABLE_KEYWORDS = ("XTENSION", "BITPIX", "NAXIS", "NAXIS1", "NAXIS2", "PCOUNT", "GCOUNT")
_EMPTY_PRIMARY = {"SIMPLE": True, "BITPIX": 8, "NAXIS": 0, "EXTEND": True}
_COMPRESSIONS = ("RICE_1", "RICE_ONE", "GZIP_1", "GZIP_2", "PLIO_1", "HCOMPRESS_1", "NOCOMPRESS")
_COLUMN_FORMAT = re.compile(r"1?(?:[PQ][BIJKED](?:\(\d+\))?|[IJKED])")  # an array in the heap, or one number
_ADVICE = "unpack it with CFITSIO: funpack -O {file}.fits {file}"


def _tile_lengths(hdu: Hdu) -> list[int]:
    """Return a tile's length along each axis. By default a tile is one row."""
    return [hdu.get_count(f"ZTILE{axis}", length if axis == 1 else 1) for axis, length in enumerate(hdu.lengths, 1)]


def _require_well_formed_table(hdu: Hdu) -> None:
    """Raise ValueError if the table of tiles is malformed. astropy would only warn."""
    hdu.get_count("TFIELDS")  # raises if it is missing
    has_valid_formats = all(_COLUMN_FORMAT.fullmatch(str(hdu.get(f"TFORM{number}"))) for number in hdu.column_numbers)
    if not has_valid_formats or hdu.get_count("GCOUNT") != 1 or not hdu.get_count("PCOUNT"):
        raise ValueError("its table of tiles is malformed")


def require_decodable_tiles(request: ReadRequest, hdu: Hdu) -> None:
    """Raise if astropy is missing, or if the header shows that astropy would misread the image or never finish."""
    if not find_spec("astropy"):
        raise UsageError(
            f"{request.name}: tile-compressed FITS needs the package astropy; add it with: pip install 'imgops[fits]'"
        )
    compression = hdu.get("ZCMPTYPE")
    if compression not in _COMPRESSIONS:
        raise request.unsupported_error(f"the tile compression {compression}", _ADVICE)
    _require_well_formed_table(hdu)

    column_names = {str(hdu.get(f"TTYPE{number}")) for number in hdu.column_numbers}
    integers_vary_by_tile = hdu.bitpix > 0 and not column_names.isdisjoint(("ZBLANK", "ZSCALE"))
    if integers_vary_by_tile or hdu.get("ZMASKCMP") or hdu.get("ZSCALE") is not None:  # astropy misreads these
        raise request.unsupported_error("this way of scaling or masking tiles", _ADVICE)
    if compression == "PLIO_1" and hdu.bitpix == 16 and hdu.get("BZERO"):  # fpack and astropy disagree on this
        raise request.unsupported_error("PLIO compression of unsigned 16-bit samples", _ADVICE)

    request.check_pixel_limit((prod(hdu.lengths),))
    tile_lengths = _tile_lengths(hdu)
    tiles_along_axes = (-(-length // tile) for length, tile in zip(hdu.lengths, tile_lengths, strict=True))
    if 0 in tile_lengths or prod(tiles_along_axes) != hdu.get_count("NAXIS2"):
        raise ValueError("it has another number of tiles than its header says")


def _build_minimal_cards(hdu: Hdu) -> list[Card]:
    """Return only the cards that astropy needs to decode the tiles, so that it has nothing to warn of."""
    keywords = [card.keyword for card in hdu.cards if TILE_KEYWORDS.fullmatch(card.keyword) and card.value is not None]
    values = {keyword: hdu.get(keyword) for keyword in (*_TABLE_KEYWORDS, *keywords)}
    values |= {f"ZTILE{axis}": length for axis, length in enumerate(_tile_lengths(hdu), 1)}
    return [build_card(keyword, value) for keyword, value in values.items()]


def decode_tiles(file: SharedFile, hdu: Hdu) -> Array:
    """Return the whole image's stored values, unscaled. astropy is given a file in memory with only this image."""
    from astropy.io import fits

    primary_header = encode_header(build_card(keyword, value) for keyword, value in _EMPTY_PRIMARY.items())
    table_header = encode_header(_build_minimal_cards(hdu))
    data = file.read(hdu.data_offset, hdu.data_bytes).ljust(padded_size(hdu.data_bytes), b"\0")
    native_type = STORED_TYPES[hdu.bitpix].replace(">", "=")
    with fits.open(io.BytesIO(primary_header + table_header + data), do_not_scale_image_data=True) as hdu_list:
        return hdu_list[1].section[...].astype(native_type, copy=False)
