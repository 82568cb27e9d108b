"""What a job is given: inputs, each with its role, and numbers."""

from typing import Any, Literal, NamedTuple

from imgops.spec.header import Header
from imgops.spec.values import Real

# "valid" is the mask that a file keeps beside its samples.
Role = Literal["operand", "ignore", "flat", "dark", "flat_dark", "valid"]
FIELDS: tuple[Role, ...] = ("flat", "dark", "flat_dark")


class Constant(NamedTuple):
    """A number, or one for each channel."""

    values: tuple[Real, ...]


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
