"""Lists the header and data units (HDUs) that a FITS file consists of, and summarises those that are tables.

The first HDU is the primary one, and the others are called extensions. Each has a header, which is a list of cards
(keywords with values), and then an image, a table or no data. The header gives the size of that data: NAXISn is the
length of axis n, and BITPIX the bits in a value, negative for floats. So listing the HDUs skips their data, unless the
file is gzipped.
"""

import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np

from imgops.core.header import FitsTable, Shape
from imgops.io.formats.fits.cards import (
    BLOCK_BYTES,
    CARD_BYTES,
    END,
    Card,
    CardValue,
    decode_printable,
    padded_size,
    parse_cards,
)
from imgops.io.formats.identify import GZIP_SIGNATURE
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest

STORED_TYPES = {8: ">u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX
_MOST_AXES = _MOST_COLUMNS = 999  # the standard's limits
_MOST_HDUS = 10_000
_MOST_CARDS = 500_000
_MOST_PADDING_BYTES = 1 << 20  # after the last HDU
_PIECE_BYTES = 1 << 20

_TABLE_TYPES = ("BINTABLE", "TABLE", "A3DTABLE")
# The keywords that decide what a column's bytes mean, each with the value that it has if it is left out.
_COLUMN_DEFAULTS: dict[str, CardValue] = {
    "TFORM": "",  # the repeat count and type
    "TUNIT": "",
    "TSCAL": 1,
    "TZERO": 0,
    "TNULL": "",  # the value that means missing
    "TDIM": "",  # the shape of a cell
    "TBCOL": "",  # where the column starts in a table of text
}

_ReadAt = Callable[[int, int], bytes]  # given an offset and a count, returns so many bytes, or as many as there are


class Hdu:
    """One header and data unit: its cards, and where its data lies and what shape that has."""

    def __init__(self, cards: tuple[Card, ...], data_offset: int) -> None:
        """Interpret a header's cards. Raise ValueError if those that declare the data's size are missing or invalid."""
        self.cards = cards
        self.data_offset = data_offset
        self._cards_by_keyword = {card.keyword: card for card in reversed(cards)}  # the first of each counts
        self.is_primary = cards[0].keyword == "SIMPLE"
        self.is_compressed = self.get("XTENSION") == "BINTABLE" and self.get("ZIMAGE") is True
        self.item_count = self._count_items()
        self.data_bytes = self.item_count * abs(self._get_bitpix("BITPIX")) // 8

        # A compressed image is stored as a table, and declares its own shape and type in keywords that start with Z.
        prefix = "Z" if self.is_compressed else ""
        is_image = self.is_primary or self.is_compressed or self.get("XTENSION") in ("IMAGE", "IUEIMAGE")
        # The lengths of the image's axes: columns (NAXIS1), then rows, then any others.
        self.lengths = self._get_lengths(f"{prefix}NAXIS") if is_image else ()
        self.bitpix = self._get_bitpix(f"{prefix}BITPIX")

    def get(self, keyword: str, default: CardValue = None) -> CardValue:
        """Return a keyword's value, or `default` if it is missing or has none."""
        value = self._cards_by_keyword[keyword].value if keyword in self._cards_by_keyword else None
        return default if value is None else value

    def get_count(self, keyword: str, default: int | None = None) -> int:
        """Return a keyword's value. Raise ValueError unless it is an integer of at least 0."""
        value = self.get(keyword, default)
        if type(value) is not int or value < 0:
            raise ValueError(f"its {keyword} is {'missing' if value is None else value}")
        return value

    def _get_lengths(self, keyword: str) -> Shape:
        """Return the axis lengths that NAXIS1, NAXIS2 and so on declare, given the keyword NAXIS or ZNAXIS."""
        axis_count = self.get_count(keyword)
        if axis_count > _MOST_AXES:
            raise ValueError(f"its {keyword} is {axis_count}, and FITS allows {_MOST_AXES}")
        return tuple(self.get_count(f"{keyword}{axis}") for axis in range(1, axis_count + 1))

    def _get_bitpix(self, keyword: str) -> int:
        """Return the value of BITPIX or ZBITPIX. Raise ValueError unless it names a sample type."""
        value = self.get(keyword)
        if type(value) is not int or value not in STORED_TYPES:
            raise ValueError(f"its {keyword} is {value}")
        return value

    def _count_items(self) -> int:
        """Return how many values of the type BITPIX the data holds.

        PCOUNT counts the values beyond the axes, such as a table's arrays of varying length. GCOUNT repeats the whole,
        in an old layout for radio data called "random groups".
        """
        lengths = self._get_lengths("NAXIS")
        has_random_groups = self.is_primary and self.get("GROUPS") is True
        if has_random_groups:
            lengths = lengths[1:]  # NAXIS1 is 0 in them
        items = prod(lengths) if lengths else 0
        if self.is_primary and not has_random_groups:
            return items
        return self.get_count("GCOUNT", 1) * (items + self.get_count("PCOUNT", 0))

    @property
    def has_image(self) -> bool:
        """Whether it holds an image with at least one sample."""
        return bool(self.lengths) and 0 not in self.lengths

    @property
    def plane_shape(self) -> tuple[int, int]:
        """The image's rows and columns. An image with a single axis has one row."""
        rows = self.lengths[1] if len(self.lengths) > 1 else 1
        return rows, self.lengths[0]

    @property
    def plane_count(self) -> int:
        """The number of two-dimensional planes in the image."""
        return prod(self.lengths[2:])

    @property
    def column_numbers(self) -> range:
        """The numbers of a table's columns, which count from 1."""
        return range(1, min(self.get_count("TFIELDS", 0), _MOST_COLUMNS) + 1)

    def check_datasum(self, file: SharedFile) -> None:
        """Raise ValueError if the data does not match its checksum DATASUM, a ones' complement sum of 32-bit words."""
        declared = str(self.get("DATASUM", "")).strip()
        if not declared.isdecimal():
            return
        total = 0
        end = min(self.data_offset + padded_size(self.data_bytes), file.size)
        for start in range(self.data_offset, end, _PIECE_BYTES):
            size = min(_PIECE_BYTES, end - start)
            piece = np.zeros(padded_size(size), np.uint8)
            file.read_into(start, piece[:size])
            total += int(piece.view(">u4").sum(dtype=np.uint64))
        if (total - int(declared)) % 0xFFFFFFFF:
            raise ValueError("its samples do not match its DATASUM")


def _read_records(read_at: _ReadAt, offset: int) -> Iterator[str]:
    """Yield the 80-character lines of the header at this offset, up to but without END."""
    while len(block := decode_printable(read_at(offset, BLOCK_BYTES))) == BLOCK_BYTES:
        for start in range(0, BLOCK_BYTES, CARD_BYTES):
            if block.startswith(END, start):
                return
            yield block[start : start + CARD_BYTES]
        offset += BLOCK_BYTES
    raise ValueError("it ends in a header")


def _require_only_padding(request: ReadRequest, rest: bytes) -> None:
    """Raise if the bytes after the last HDU are another FITS file, or anything else but a little padding."""
    if rest.startswith(b"SIMPLE  = "):
        raise request.several_images_error()
    if rest.strip(b"\0 \r\n") or len(rest) > _MOST_PADDING_BYTES:
        raise ValueError("other bytes follow its last HDU")


def _walk_hdus(request: ReadRequest, read_at: _ReadAt) -> Iterator[Hdu]:
    """Yield each HDU before any of its data is touched, so that the caller can refuse one that is too large."""
    offset = 0
    cards_left = _MOST_CARDS
    for _ in range(_MOST_HDUS):
        records = list(islice(_read_records(read_at, offset), cards_left + 1))
        cards_left -= len(records)
        if cards_left < 0:
            raise request.unsupported_error(
                f"FITS with more than {_MOST_CARDS} header cards", "remove some, or split the file"
            )
        header_bytes = padded_size((len(records) + 1) * CARD_BYTES)  # with END
        hdu = Hdu(parse_cards(records), offset + header_bytes)
        yield hdu

        if not read_at(hdu.data_offset + hdu.data_bytes - 1, 1):
            raise ValueError("it is shorter than its headers say")
        offset = hdu.data_offset + padded_size(hdu.data_bytes)
        if read_at(offset, 8) != b"XTENSION":
            _require_only_padding(request, read_at(offset, _MOST_PADDING_BYTES + 1))
            return
    raise request.unsupported_error(f"FITS with more than {_MOST_HDUS} HDUs", "split it into several files")


def _read_gzipped_hdus(request: ReadRequest) -> tuple[SharedFile, list[Hdu]]:
    """Inflate a gzipped file into memory, and return that copy and its HDUs.

    It is inflated only as far as its headers account for, and each header is checked against --max-pixels before its
    data is inflated.
    """
    inflated = io.BytesIO()
    stream = gzip.GzipFile(fileobj=request.file)

    def read_at(offset: int, count: int) -> bytes:
        while (missing_bytes := offset + count - inflated.seek(0, io.SEEK_END)) > 0:
            if not inflated.write(stream.read(min(missing_bytes, _PIECE_BYTES))):
                break
        inflated.seek(offset)
        return inflated.read(count)

    hdus = []
    total_items = 0
    for hdu in _walk_hdus(request, read_at):
        hdus.append(hdu)
        total_items += hdu.item_count
        if total_items:
            request.check_pixel_limit((total_items,))
    return SharedFile(inflated), hdus


def read_hdus(request: ReadRequest) -> tuple[SharedFile, list[Hdu]]:
    """Return the file that the HDUs' offsets refer to, and the HDUs. Raise ValueError if it is truncated."""
    is_gzipped = request.file.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE
    request.file.seek(0)
    if is_gzipped:
        return _read_gzipped_hdus(request)
    file = SharedFile(request.file)

    def read_at(offset: int, count: int) -> bytes:
        return file.read(offset, min(count, file.size - offset)) if offset < file.size else b""

    return file, list(_walk_hdus(request, read_at))


def _describe_column(hdu: Hdu, number: int) -> str:
    """Return a table column's name, format, unit and scaling as one text, which is equal for equivalent columns."""
    details = []
    for keyword, default in _COLUMN_DEFAULTS.items():
        value = hdu.get(f"{keyword}{number}", default)
        if value == default:
            continue
        # An integer may be written as a float, and a repeat count of 1 may be left out.
        text = f"{value:.17g}" if isinstance(value, float) else str(value).strip()
        if keyword == "TFORM" and text.startswith("1") and text[1:2].isalpha():
            text = text[1:]
        details.append(f"{keyword}={text}")
    name = str(hdu.get(f"TTYPE{number}", "")).strip().upper()
    return f"{name} ({' '.join(details)})"


def _hash_data(file: SharedFile, hdu: Hdu) -> bytes:
    """Return the SHA-256 digest of an HDU's data."""
    import hashlib

    digest = hashlib.sha256()
    end = hdu.data_offset + hdu.data_bytes
    for start in range(hdu.data_offset, end, _PIECE_BYTES):
        digest.update(file.read(start, min(_PIECE_BYTES, end - start)))
    return digest.digest()


def read_tables(file: SharedFile, hdus: Sequence[Hdu], hash_cells: bool) -> tuple[FitsTable, ...]:
    """Summarise the file's tables so that two files can be compared. Tables of compressed images are left out."""
    tables = []
    for hdu in hdus:
        if hdu.get("XTENSION") in _TABLE_TYPES and not hdu.is_compressed:
            columns = tuple(_describe_column(hdu, number) for number in hdu.column_numbers)
            rows = hdu.get_count("NAXIS2", 0)
            tables.append(FitsTable(columns, rows, _hash_data(file, hdu) if hash_cells else None))
    return tuple(tables)
