"""What a job is given: inputs, each with its role, and numbers."""

from typing import Any, Literal, NamedTuple

from imgops.spec.header import Header
from imgops.spec.values import Percentage, Real

# "valid" is the mask that a file keeps beside its samples.
Role = Literal["operand", "ignore", "flat", "dark", "flat_dark", "valid"]
FIELDS: tuple[Role, ...] = ("flat", "dark", "flat_dark")
# For each operand as it was given: its numbers, which may be percentages; or None if it is an image.
TypedNumbers = tuple[tuple[Real | Percentage, ...] | None, ...]


class Constant(NamedTuple):
    """A number, or one for each channel."""

    values: tuple[Real | Percentage, ...]


class Frames(NamedTuple):
    """Pictures that are reduced to one: a flat, a dark, or what `combine` is given."""

    name: str
    origins: tuple[Any, ...]  # each an Input, or a Source in memory
    listed: bool = False  # they are those of a folder or a list, even if there is only one


class Given(NamedTuple):
    """One input, as far as a recipe depends on it."""

    role: Role
    header: Header
    frames: Header | None = None  # if it is reduced from frames, one that stands for them all
    pages_of_files: frozenset[int] = frozenset()  # if it is a flat or dark: how many pages its files have
