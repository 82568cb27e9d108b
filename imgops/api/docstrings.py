"""Writes each keyword into its function's docstring, from the declarations that the command line's help uses too."""

import re
import textwrap
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from imgops.core.keywords import Option, declared_options, shown_default

F = TypeVar("F", bound=Callable[..., object])

_WIDTH = 76


@cache
def _entry(name: str, option: Option) -> str:
    """Return the lines that describe one keyword, in numpy's style."""
    default = shown_default(name, option)
    heading = f"{name} : {option.metavar or 'bool'}" + ("" if default is None else f", default {default}")
    text = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", option.help)
    text = text.replace("Repeatable.", "A list gives several.")
    return "\n    ".join([heading, *(textwrap.wrap(text, _WIDTH) if len(text) > _WIDTH else [text])])


def with_keywords(keywords: type) -> Callable[[F], F]:
    """Return a decorator that replaces the line "**options" in a docstring with an entry for each keyword."""

    def decorate(function: F) -> F:
        if function.__doc__:  # python -OO drops it
            before, after = function.__doc__.split("**options\n")
            indent = before[before.rindex("\n") + 1 :]
            entries = "\n".join(_entry(name, option) for name, option in declared_options(keywords).items())
            function.__doc__ = before + entries.replace("\n", "\n" + indent) + "\n" + after
        return function

    return decorate
