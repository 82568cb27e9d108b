"""The cards of a FITS header. They stay the text that they are, so that they carry over unchanged.

astropy's own take 0.3 s to import, and warn of the odd cards that cameras write.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

CARD_BYTES, BLOCK_BYTES = 80, 2880
END = "END".ljust(8)

Value = str | bool | int | float | None

_COMMENTARY = ("", "COMMENT", "HISTORY")
_STRING = re.compile(r" *'((?:[^']|'')*)'")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_REAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[ED][-+]?[0-9]+)?", re.IGNORECASE)
_PRINTABLE = bytes(byte if 32 <= byte < 127 else ord("?" if byte > 127 else " ") for byte in range(256))


class Card(NamedTuple):
    keyword: str
    text: str  # 80 characters, and as many again for each CONTINUE

    @property
    def is_commentary(self) -> bool:
        return self.keyword in _COMMENTARY or "=" not in self.text[:CARD_BYTES]

    @property
    def value(self) -> Value:
        """None if it has none. What is neither a string, a number nor a truth value is given as it is written."""
        if self.is_commentary:
            return None
        field = self.text[:CARD_BYTES].partition("=")[2]
        if string := _STRING.match(field):
            return string[1].replace("''", "'").rstrip()
        written = field.partition("/")[0].strip()
        if _INTEGER.fullmatch(written):
            return int(written)
        if _REAL.fullmatch(written):
            return float(written.upper().replace("D", "E"))
        return {"T": True, "F": False, "": None}.get(written, written)

    @property
    def statement(self) -> object:
        """What two cards that agree have in common. Their comments may differ."""
        return self.text if self.is_commentary or len(self.text) > CARD_BYTES else (self.keyword, self.value)

    def renamed(self, keyword: str) -> "Card":
        return Card(keyword, keyword.ljust(8) + self.text[8:])


def card(keyword: str, value: Value) -> Card:
    """A card in the fixed format. A string must fit it."""
    if isinstance(value, str):
        written = "'" + value.replace("'", "''").ljust(8) + "'"
    elif isinstance(value, bool):
        written = ("T" if value else "F").rjust(20)
    else:
        written = repr(value).upper().rjust(20)
    return Card(keyword, f"{keyword:8}= {written}".ljust(CARD_BYTES))


def as_text(stored: bytes) -> str:
    """FITS allows only printable ASCII, and other readers warn of anything else."""
    return stored.translate(_PRINTABLE).decode()


def parse(records: Iterable[str]) -> tuple[Card, ...]:
    groups: list[list[str]] = []
    for record in records:
        if groups and record.startswith("CONTINUE"):
            groups[-1].append(record)
        else:
            groups.append([record])
    return tuple(Card(_keyword(group[0]), "".join(group)) for group in groups)


def _keyword(record: str) -> str:
    if record.startswith("HIERARCH "):
        return " ".join(record.partition("=")[0].split())
    return record[:8].partition("=")[0].strip().upper()


def packed(cards: Iterable[Card]) -> bytes:
    """A whole header."""
    text = "".join(each.text for each in cards) + END
    return text.ljust(padded(len(text))).encode()


def padded(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def agreed(cards: Iterable[Card], others: Iterable[Iterable[Card]]) -> tuple[Card, ...]:
    """The cards that all the other headers have too."""
    kept = tuple(cards)
    for other in map(set, others):
        if not other.issuperset(kept):
            statements = {each.statement for each in other}
            kept = tuple(each for each in kept if each.statement in statements)
    return kept
