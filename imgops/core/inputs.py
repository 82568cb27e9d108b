"""What a job is given: inputs, each with its role, and numbers."""

from typing import Any, Literal, NamedTuple

from imgops.core.header import Header
from imgops.core.option_values import Percentage, Real

# "valid" is the mask that a file keeps beside its samples.
Role = Literal["operand", "ignore", "flat", "dark", "flat_dark", "valid"]
CALIBRATION_ROLES: tuple[Role, ...] = ("flat", "dark", "flat_dark")
# For each operand as it was given: its numbers, which may be percentages; or None if it is an image.
NumberOperands = tuple[tuple[Real | Percentage, ...] | None, ...]


class Constant(NamedTuple):
    """A number, or one for each channel."""

    values: tuple[Real | Percentage, ...]


class FrameSet(NamedTuple):
    """Pictures that are reduced to one: a flat, a dark, or what `combine` is given."""

    name: str
    origins: tuple[Any, ...]  # each an Input, or a Source in memory
    listed: bool = False  # they are those of a folder or a list, even if there is only one


class InputInfo(NamedTuple):
    """One input, as far as a recipe depends on it."""

    role: Role
    header: Header
    frames: Header | None = None  # if it is reduced from frames, one that stands for them all
    pages_of_files: frozenset[int] = frozenset()  # if it is a flat or dark: how many pages its files have


class InputFile(NamedTuple):
    """A file to read."""

    name: str  # as it was typed
    path: str
    member: str | None = None  # the key of one tensor in a container
