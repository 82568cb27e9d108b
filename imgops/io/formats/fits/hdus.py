"""Finds a FITS file's header and data units (HDUs), reading only their headers."""

import gzip
import io
from collections.abc import Callable, Iterator
from itertools import islice
from math import prod

import numpy as np

from imgops.core.header import Shape
from imgops.io.formats.fits import cards
from imgops.io.formats.fits.cards import BLOCK_BYTES, CARD_BYTES, Card, Value
from imgops.io.formats.identify import GZIP_SIGNATURE
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest

STORED_TYPES = {8: ">u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX
MOST_AXES = 999  # the standard's limit
MOST_HDUS, MOST_CARDS, MOST_PADDING = 10_000, 500_000, 1 << 20
_PIECE_BYTES = 1 << 20

Read = Callable[[int, int], bytes]  # from an offset, so many bytes or as many as there are


class Hdu:
    def __init__(self, header: tuple[Card, ...], offset: int) -> None:
        """`offset` is that of the data."""
        self.cards, self.offset = header, offset
        self._first = {card.keyword: card for card in reversed(header)}
        self.is_primary = header[0].keyword == "SIMPLE"
        self.is_compressed = self.get("XTENSION") == "BINTABLE" and self.get("ZIMAGE") is True
        lengths = self._lengths("NAXIS")
        if self.is_primary and self.get("GROUPS") is True:
            lengths = lengths[1:]
        self.items = prod(lengths) if lengths else 0
        if not self.is_primary or self.get("GROUPS") is True:
            self.items = self.count("GCOUNT", 1) * (self.items + self.count("PCOUNT", 0))
        self.size = self.items * abs(self._bitpix("BITPIX")) // 8

        prefix = "Z" if self.is_compressed else ""
        is_image = self.is_primary or self.is_compressed or self.get("XTENSION") in ("IMAGE", "IUEIMAGE")
        self.lengths = self._lengths(f"{prefix}NAXIS") if is_image else ()  # of the image's axes, NAXIS1 first
        self.bitpix = self._bitpix(f"{prefix}BITPIX")

    def get(self, keyword: str, default: Value = None) -> Value:
        value = self._first[keyword].value if keyword in self._first else None
        return default if value is None else value

    def count(self, keyword: str, default: int | None = None) -> int:
        value = self.get(keyword, default)
        if type(value) is not int or value < 0:
            raise ValueError(f"its {keyword} is {'missing' if value is None else value}")
        return value

    def _lengths(self, keyword: str) -> Shape:
        if (count := self.count(keyword)) > MOST_AXES:
            raise ValueError(f"its {keyword} is {count}, and FITS allows {MOST_AXES}")
        return tuple(self.count(f"{keyword}{axis}") for axis in range(1, count + 1))

    def _bitpix(self, keyword: str) -> int:
        value = self.get(keyword)
        if type(value) is not int or value not in STORED_TYPES:
            raise ValueError(f"its {keyword} is {value}")
        return value

    @property
    def has_image(self) -> bool:
        return bool(self.lengths) and 0 not in self.lengths

    @property
    def planes(self) -> int:
        return prod(self.lengths[2:])

    def verify(self, file: SharedFile) -> None:
        """Hold the data against DATASUM, if there is one: the ones' complement sum of its 32-bit words."""
        stated = str(self.get("DATASUM", "")).strip()
        if not stated.isdecimal():
            return
        total, end = 0, min(self.offset + cards.padded(self.size), file.size)
        for start in range(self.offset, end, _PIECE_BYTES):
            piece = np.zeros(cards.padded(min(_PIECE_BYTES, end - start)), np.uint8)
            file.read_into(start, piece[: min(_PIECE_BYTES, end - start)])
            total += int(piece.view(">u4").sum(dtype=np.uint64))
        if (total - int(stated)) % 0xFFFFFFFF:
            raise ValueError("its samples do not match its DATASUM")


def _records(read: Read, offset: int) -> Iterator[str]:
    """A header's, less its END."""
    while len(block := cards.as_text(read(offset, BLOCK_BYTES))) == BLOCK_BYTES:
        for start in range(0, BLOCK_BYTES, CARD_BYTES):
            if block.startswith(cards.END, start):
                return
            yield block[start : start + CARD_BYTES]
        offset += BLOCK_BYTES
    raise ValueError("it ends in a header")


def _walk(request: ReadRequest, read: Read) -> Iterator[Hdu]:
    """Each HDU, before any of its data is looked at."""
    offset, cards_left = 0, MOST_CARDS
    for _ in range(MOST_HDUS):
        records = list(islice(_records(read, offset), cards_left + 1))
        if (cards_left := cards_left - len(records)) < 0:
            raise request.unsupported(f"FITS with more than {MOST_CARDS} cards", "split it")
        hdu = Hdu(cards.parse(records), offset + cards.padded((len(records) + 1) * CARD_BYTES))
        yield hdu
        if not read(hdu.offset + hdu.size - 1, 1):
            raise ValueError("it is shorter than its headers say")
        offset = hdu.offset + cards.padded(hdu.size)
        if read(offset, 8) != b"XTENSION":
            rest = read(offset, MOST_PADDING + 1)
            if rest.startswith(b"SIMPLE  = "):
                raise request.several_images()
            if rest.strip(b"\0 \r\n") or len(rest) > MOST_PADDING:
                raise ValueError("what follows its last unit is no unit")
            return
    raise request.unsupported(f"FITS with more than {MOST_HDUS} units", "split it")


def _inflated(request: ReadRequest) -> tuple[SharedFile, list[Hdu]]:
    """A gzipped file is inflated only as far as its headers account for, and they are held to --max-pixels."""
    inflated, stream = io.BytesIO(), gzip.GzipFile(fileobj=request.file)

    def read(offset: int, count: int) -> bytes:
        while (lacking := offset + count - inflated.seek(0, 2)) > 0:
            if not inflated.write(stream.read(min(lacking, _PIECE_BYTES))):
                break
        inflated.seek(offset)
        return inflated.read(count)

    found, items = [], 0
    for hdu in _walk(request, read):
        found.append(hdu)
        if items := items + hdu.items:
            request.limit((items,))
    return SharedFile(inflated), found


def find(request: ReadRequest) -> tuple[SharedFile, list[Hdu]]:
    """The file that the HDUs' offsets refer to, and the HDUs. It is as long as they say."""
    is_gzipped = request.file.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE
    request.file.seek(0)
    if is_gzipped:
        return _inflated(request)
    file = SharedFile(request.file)

    def read(offset: int, count: int) -> bytes:
        return file.read(offset, min(count, file.size - offset)) if offset < file.size else b""

    return file, list(_walk(request, read))
