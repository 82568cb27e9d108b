"""TODO"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, Self

import numpy as np

from imgops.core.arrays import T
from imgops.core.arrays import numpy_type as numpy_type
from imgops.core.recipe import Recipe
from imgops.engine.blocks import Block


class Accumulator(Protocol):
    """A statistic of some blocks. It pickles, and merging in order gives that of them all."""

    def merge(self, other: Self) -> Self: ...


class Measurement:
    """One pass of a measurement. It pickles, so that workers can make it."""

    halo = 0
    reads: tuple[int, ...] | None = None  # the inputs that it needs, if not all
    rows: Sequence[tuple[int, int]] | None = None  # the ranges of rows that it needs, if not all
    sample_bytes: float = 8  # what its temporaries take for each sample, which sets the size of a block
    has_large_accumulators = False  # too large to keep one for each band
    formula: Any = None  # its Formula, if a device is to be tried on that first

    def accumulate(self, block: Block, recipe: Recipe[Any]) -> Any:
        raise NotImplementedError

    def is_settled(self, tally: Any) -> bool:
        """Whether the rest of the pass could not change what is made of the tally."""
        return False


Passes = Generator[Measurement, Any, T]  # asks for passes, is sent each one's Tally, and returns what they found


def run_passes(passes: Passes[T], make_pass: Callable[[Measurement], Any]) -> T:
    """Make each pass that a generator asks for, and give what it returns."""
    tally = None
    with np.errstate(all="ignore"):
        while True:
            try:
                probe = passes.send(tally)
            except StopIteration as end:
                return end.value
            tally = make_pass(probe)
