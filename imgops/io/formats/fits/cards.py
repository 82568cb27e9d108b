"""Parses and builds the cards of a FITS header, which are lines of 80 characters like `KEYWORD = value / comment`.

A card keeps its original text, so that it is copied to the output unchanged. astropy's cards are not used, because they
take 0.3 s to import, and warn of the odd cards that cameras write.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

CARD_BYTES = 80
BLOCK_BYTES = 2880  # headers and data are padded to a multiple of this
_KEYWORD_BYTES = 8
_FIXED_VALUE_BYTES = 20  # in the standard's fixed format, a number or a boolean is aligned right in this width
END = "END".ljust(_KEYWORD_BYTES)

CardValue = str | bool | int | float | None

_COMMENTARY_KEYWORDS = ("", "COMMENT", "HISTORY")
_STRING = re.compile(r" *'((?:[^']|'')*)'")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_REAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[ED][-+]?[0-9]+)?", re.IGNORECASE)
# A table for bytes.translate, which turns control characters into spaces, and whatever is not ASCII into "?".
_TO_PRINTABLE = b" " * 32 + bytes(range(32, 127)) + b" " + b"?" * 128


class Card(NamedTuple):
    """One entry of a header."""

    keyword: str
    text: str  # 80 characters, and 80 more for each CONTINUE line that carries on a long string

    @property
    def is_commentary(self) -> bool:
        """Whether it is free text, and has no value."""
        return self.keyword in _COMMENTARY_KEYWORDS or "=" not in self.text[:CARD_BYTES]

    @property
    def value(self) -> CardValue:
        """Its value, or None. A continued string gives only its first line, and an unknown type the text as written."""
        if self.is_commentary:
            return None
        _, _, field = self.text[:CARD_BYTES].partition("=")
        if string := _STRING.match(field):
            return string[1].replace("''", "'").rstrip()
        written = field.partition("/")[0].strip()  # without the comment
        if _INTEGER.fullmatch(written):
            return int(written)
        if _REAL.fullmatch(written):
            return float(written.upper().replace("D", "E"))
        return {"T": True, "F": False, "": None}.get(written, written)

    @property
    def comparison_key(self) -> object:
        """What is equal in cards that agree: the keyword and value, or the text if it is commentary or continued."""
        return self.text if self.is_commentary or len(self.text) > CARD_BYTES else (self.keyword, self.value)

    def with_keyword(self, keyword: str) -> "Card":
        """Return a copy that has another keyword, and the same value and comment."""
        return Card(keyword, keyword.ljust(_KEYWORD_BYTES) + self.text[_KEYWORD_BYTES:])


def build_card(keyword: str, value: CardValue) -> Card:
    """Return a card in the standard's fixed format. The caller must make sure that a string fits into one card."""
    if isinstance(value, str):
        written = "'" + value.replace("'", "''").ljust(8) + "'"
    elif isinstance(value, bool):
        written = ("T" if value else "F").rjust(_FIXED_VALUE_BYTES)
    else:
        written = repr(value).upper().rjust(_FIXED_VALUE_BYTES)
    return Card(keyword, f"{keyword.ljust(_KEYWORD_BYTES)}= {written}".ljust(CARD_BYTES))


def decode_printable(stored: bytes) -> str:
    """Decode a header's bytes, replacing all but printable ASCII. FITS allows nothing else, and other readers warn."""
    return stored.translate(_TO_PRINTABLE).decode()


def _parse_keyword(record: str) -> str:
    """Return a line's keyword. HIERARCH starts a long keyword, which is all the words before the equals sign."""
    if record.startswith("HIERARCH "):
        return " ".join(record.partition("=")[0].split())
    return record[:_KEYWORD_BYTES].partition("=")[0].strip().upper()


def parse_cards(records: Iterable[str]) -> tuple[Card, ...]:
    """Turn a header's lines of 80 characters into cards, joining each CONTINUE line to the card before it."""
    groups: list[list[str]] = []
    for record in records:
        if groups and record.startswith("CONTINUE"):
            groups[-1].append(record)
        else:
            groups.append([record])
    return tuple(Card(_parse_keyword(group[0]), "".join(group)) for group in groups)


def padded_size(size: int) -> int:
    """Round a number of bytes up to whole blocks."""
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def encode_header(cards: Iterable[Card]) -> bytes:
    """Return a header as it is stored: the cards, END, and padding."""
    text = "".join(card.text for card in cards) + END
    return text.ljust(padded_size(len(text))).encode()


def find_common_cards(cards: Iterable[Card], other_headers: Iterable[Iterable[Card]]) -> tuple[Card, ...]:
    """Return the cards that all the other headers have too, perhaps with another comment."""
    common = tuple(cards)
    for other_cards in map(set, other_headers):
        if not other_cards.issuperset(common):  # values need not be parsed if the texts are equal
            other_keys = {card.comparison_key for card in other_cards}
            common = tuple(card for card in common if card.comparison_key in other_keys)
    return common
