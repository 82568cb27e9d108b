"""Pieces of HTML in which a user's text stays text."""

from collections.abc import Iterable
from urllib.parse import quote

from markupsafe import Markup

from imgops.report.text import printable

NOTHING = Markup()


def markup(template: str, /, *values: object, **named: object) -> Markup:
    """Like `str.format`, but every value is escaped, unless it is Markup."""

    def shown(value: object) -> object:
        return printable(value) if type(value) is str else value

    return Markup(template).format(*map(shown, values), **{name: shown(value) for name, value in named.items()})


def lines(pieces: Iterable[Markup]) -> Markup:
    return Markup("\n").join(filter(None, pieces))


def unbroken(parts: Iterable[str]) -> Markup:
    """The parts of a command, which a line should not end within."""
    return Markup(" ").join(markup('<span class="unbroken">{}</span>', part) for part in parts)


def anchor(title: str) -> str:
    """A pair is known by its name, so that a link outlives a rerun."""
    return f"pair={quote(title)}"
