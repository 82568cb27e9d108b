"""Full scale, which is the peak of PSNR and SSIM and what a percentage is a share of.

Integers have one by their type or their file. A float image has the full scale 1 only if its samples bear that out:
depths, elevations and counts are floats too.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import common_type
from imgops.core.recipe import Operand, Recipe
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import where
from imgops.kernels.formula import Formula
from imgops.ops.samples import OperandSamples
from imgops.ops.statistics import in_groups


class SquareSums(NamedTuple):
    """How many finite samples A has, and the sum of their squares: in all, or for each colour channel."""

    counts: Array
    squares: Array

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts, self.squares + other.squares)

    def has_peak_of_one(self, channels: Sequence[int] = (0,)) -> bool:
        """Return whether the root mean square of these channels is at most 1, which allows for a few highlights."""
        return bool(self.squares[list(channels)].sum() <= self.counts[list(channels)].sum())


@lru_cache(maxsize=16)
def _finite_samples(operands: tuple[Operand, ...]) -> Formula:
    a = OperandSamples(operands, 0, operands[0].colours)
    values = a.converted("float64")
    counted = values.test("isfinite")
    if a.missing is not None:
        counted = counted & ~a.missing
    return Formula(where(counted, values, 0), counted)


@lru_cache(maxsize=16)
def _all_samples(operands: tuple[Operand, ...]) -> Formula | None:
    """Return A's samples as float32 or wider, or None if some of them may be missing."""
    a = OperandSamples(operands, 0, operands[0].colours)
    return Formula(a.converted(common_type(a.operand.working_dtype, "float32"))) if a.missing is None else None


def square_sums(block: Block, recipe: Recipe, per_channel: bool = False) -> SquareSums:
    """Return A's `SquareSums` in one block."""
    device = block.device
    if formula := _all_samples(recipe.operands):
        values = in_groups(block.crop(evaluate(formula, block)[0]), per_channel)
        squares = device.get(device.dot(values, values)).astype(np.float64)
        if np.isfinite(squares).all():  # then so is every sample, and none needs a test of its own
            return SquareSums(np.full(squares.shape, values.shape[1]), squares)
    values, counted = (in_groups(block.crop(x), per_channel) for x in evaluate(_finite_samples(recipe.operands), block))
    return SquareSums(device.get(device.xp.count_nonzero(counted, axis=1)), device.get(device.dot(values, values)))


class SquareSumProbe(Measurement):
    """Measures A's `SquareSums`."""

    reads = (0,)

    def __init__(self, per_channel: bool = False) -> None:
        self._per_channel = per_channel

    def accumulate(self, block: Block, recipe: Recipe) -> SquareSums:
        return square_sums(block, recipe, self._per_channel)


def no_peak(name: str) -> str:
    """Return the start of a message about a float image whose full scale is not known."""
    return f"{name} holds floats with a root mean square above 1, so its full scale is not known"


def require_peak_of_one(name: str) -> Passes[None]:
    """Refuse a percentage of a float image whose full scale is not known."""
    if not (yield SquareSumProbe()).has_peak_of_one():
        raise OperandError(f"{no_peak(name)}; give a number in its own units in place of the percentage")
