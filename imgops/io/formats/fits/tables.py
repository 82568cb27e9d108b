"""A FITS file's tables, as far as a verdict compares them."""

from collections.abc import Sequence

from imgops.core.header import FitsTable
from imgops.io.formats.fits.cards import Value
from imgops.io.formats.fits.hdus import Hdu
from imgops.io.formats.shared.regions import SharedFile

_TABLE_TYPES = ("BINTABLE", "TABLE", "A3DTABLE")
_MOST_COLUMNS = 999  # the standard's limit
_PIECE_BYTES = 1 << 20
# The cards that decide what a column's bytes mean, each with its value where it is left out.
_COLUMN_CARDS: dict[str, Value] = {
    "TFORM": "",
    "TUNIT": "",
    "TSCAL": 1,
    "TZERO": 0,
    "TNULL": "",
    "TDIM": "",
    "TBCOL": "",
}


def _describe_column(hdu: Hdu, number: int) -> str:
    details = []
    for prefix, default in _COLUMN_CARDS.items():
        value = hdu.get(f"{prefix}{number}", default)
        if value != default:
            # A repeat count of 1 may be left out, and a whole number may be written as a float.
            text = f"{value:.17g}" if isinstance(value, float) else str(value).strip()
            details.append(f"{prefix}={text[1:] if prefix == 'TFORM' and _repeats_once(text) else text}")
    return f"{str(hdu.get(f'TTYPE{number}', '')).strip().upper()} ({' '.join(details)})"


def _repeats_once(column_format: str) -> bool:
    return column_format.startswith("1") and column_format[1:2].isalpha()


def _digest(file: SharedFile, hdu: Hdu) -> bytes:
    import hashlib

    digest, end = hashlib.sha256(), hdu.offset + hdu.size
    for start in range(hdu.offset, end, _PIECE_BYTES):
        digest.update(file.read(start, min(_PIECE_BYTES, end - start)))
    return digest.digest()


def read_tables(file: SharedFile, units: Sequence[Hdu], with_cells: bool) -> tuple[FitsTable, ...]:
    """Return the file's tables, less those that hold a compressed image. `with_cells` also hashes their bytes."""
    tables = []
    for hdu in units:
        if hdu.get("XTENSION") in _TABLE_TYPES and not hdu.is_compressed:
            numbers = range(1, min(hdu.count("TFIELDS", 0), _MOST_COLUMNS) + 1)
            columns = tuple(_describe_column(hdu, number) for number in numbers)
            tables.append(FitsTable(columns, hdu.count("NAXIS2", 0), _digest(file, hdu) if with_cells else None))
    return tuple(tables)
