"""How frames are reduced to one picture: plain data that the core and the verifier both follow."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from imgops.spec.header import Form, Header, Shape
from imgops.spec.options import Reducing
from imgops.spec.recipe import Operand


class FramesFile(NamedTuple):
    """A file or an array, with one frame or several."""

    open: Callable[[], AbstractContextManager[Any]]  # gives its Source
    header: Header
    along: tuple[str, ...]  # the axes along which its frames lie. A tensor's first axis is "page".
    frames: int
    operand: Operand  # what its channels are, and what they mean


class Reduction(NamedTuple):
    """A sample that is NaN or missing is left out. Where none is left, the result is NaN."""

    files: Sequence[FramesFile]
    shape: Shape  # of each frame, and of the result
    layout: str
    depth: str  # the type that holds all the frames. Alpha is at its full scale.
    method: Reducing
    clip: float | None  # values farther than so many median absolute deviations from the median are dropped
    alpha_axis: int | None  # if the last index along it is an alpha, which gets the smallest of the frames'
    first: Form  # the first file's, of which the result's metadata speaks
    kept: Mapping[str, tuple[int, ...]]  # as in a Target

    @property
    def frames(self) -> int:
        return sum(file.frames for file in self.files)

    @property
    def ranks(self) -> bool:
        """Whether it needs all the values of a sample at once."""
        return self.method == "median" or self.clip is not None
