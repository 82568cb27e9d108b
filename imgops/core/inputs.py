"""What a job is given: files, sets of frames and numbers, and the role that each input has."""

from typing import Any, Literal, NamedTuple

from imgops.core.header import Header
from imgops.core.option_types import Percentage, Real

# What an input is for. An "operand" is A, B or an image in a formula. "ignore" is a mask of --ignore, and "valid" the
# mask that marks a file's missing pixels. The others are the calibration images of flat-field correction.
Role = Literal["operand", "ignore", "flat", "dark", "flat_dark", "valid"]
CALIBRATION_ROLES: tuple[Role, ...] = ("flat", "dark", "flat_dark")
# For each operand in the order given: its numbers, which may be percentages, or None if it is an image.
NumberOperands = tuple[tuple[Real | Percentage, ...] | None, ...]


class Constant(NamedTuple):
    """An operand that is a number, or one number for each channel."""

    values: tuple[Real | Percentage, ...]


class FrameSet(NamedTuple):
    """Images that are reduced to one: the input of `combine`, a flat or a dark."""

    name: str  # for messages
    origins: tuple[Any, ...]  # each is an InputFile, or a Source for an image in memory
    # the files came from a folder or a list, so even a single file is one frame and not a stack of frames
    is_list: bool = False


class InputInfo(NamedTuple):
    """One input as planning sees it: its role and its header."""

    role: Role
    header: Header
    frame_header: Header | None = None  # if the input is reduced from frames: one header that stands for all of them
    # if the input is a flat or a dark: the page counts of the files that were averaged
    pages_of_files: frozenset[int] = frozenset()


class InputFile(NamedTuple):
    """A file to read."""

    name: str  # as it was typed
    path: str
    member: str | None = None  # the key of one tensor, if the file is a container such as an NPZ
