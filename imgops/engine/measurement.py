"""The interface for measurements: passes that read the inputs to find a statistic, such as their range or their mean.

A measurement turns each block into an accumulator, and the accumulators are merged in order. Code that needs
statistics is written as a generator that yields measurements and is sent their merged accumulators. Such code need not
know how a pass is run, and a later pass can depend on an earlier one's result.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, Self

import numpy as np

from imgops.core.arrays import T
from imgops.core.recipe import Recipe
from imgops.engine.blocks import Block


class Accumulator(Protocol):
    """A statistic of some blocks. It must be picklable."""

    def merge(self, other: Self) -> Self:
        """Return the statistic of this accumulator's blocks together with the other's, which come after them."""
        ...


class Measurement:
    """Base class for one pass that measures something. It must be picklable, so that workers can run it."""

    halo = 0  # how many more rows and columns each block needs on every side
    reads: tuple[int, ...] | None = None  # the indices of the inputs that it needs, if not all
    rows: Sequence[tuple[int, int]] | None = None  # (start, stop) of the rows that it needs, if not all
    sample_bytes: float = 8  # the bytes of temporaries that it needs for each sample, which set the size of a block
    has_large_accumulators = False  # its accumulators are too large to hold one for every band in memory at once
    skips_equal = False  # opaque pixels that are the same in A and B all count alike, so need not be decoded
    formula: Any = None  # the Formula that it evaluates, if a device must first pass a self-test on that

    def accumulate(self, block: Block, recipe: Recipe[Any]) -> Any:
        """Return the accumulator of one block. `recipe` is the plan of the job, and describes the block's inputs."""
        raise NotImplementedError

    def is_settled(self, accumulator: Any) -> bool:
        """Return whether the pass may stop early, because more blocks could not change what this accumulator shows.

        A measurement that overrides this runs on one thread, so that no band is read in vain.
        """
        return False


# A generator that yields measurements, is sent each one's merged accumulator, and returns what it concludes.
Passes = Generator[Measurement, Any, T]


def run_passes(passes: Passes[T], make_pass: Callable[[Measurement], Any]) -> T:
    """Drive the generator to its end, and return its result.

    `make_pass` runs one measurement over the inputs, and returns the merged accumulator.
    """
    accumulator = None
    with np.errstate(all="ignore"):
        while True:
            try:
                measurement = passes.send(accumulator)
            except StopIteration as end:
                return end.value
            accumulator = make_pass(measurement)
