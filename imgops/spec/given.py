"""What may be given as an operand, besides a file or samples in memory."""

from typing import Any, NamedTuple

from imgops.spec.values import Real


class Constant(NamedTuple):
    """A number, or one for each channel."""

    values: tuple[Real, ...]


class Frames(NamedTuple):
    """Pictures that are reduced to one: a flat, a dark, or what `combine` is given."""

    name: str
    origins: tuple[Any, ...]  # each an Input, or a Source in memory
