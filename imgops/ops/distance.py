"""How far apart two samples are, and whether that is more than the tolerance. Shared by masks and verdicts."""

from fractions import Fraction
from math import floor, inf, lcm

import numpy as np

from imgops.model import Array
from imgops.ops.samples import widen
from imgops.spec.dtypes import FLOATS, RANGES, common_type, integer_type, unsigned
from imgops.spec.recipe import Operand, Recipe
from imgops.spec.resolve import counts_steps
from imgops.spec.values import Real, is_finite


def number_like(number: Real, a: Operand) -> float:
    """The number as it is compared with A: rounded to a float A's type, unless that overflows."""
    value, dtype = float(number), "float32" if a.quant else a.dtype
    with np.errstate(over="ignore"):
        rounded = float(np.dtype(dtype if dtype in FLOATS else "float64").type(value))
    return value if abs(rounded) == inf else rounded


class Distance:
    """|a − b|, exact for integers, where it counts in steps of 1/`unit`; float64 for everything else."""

    def __init__(self, recipe: Recipe, number: tuple[Real, ...] | None, tolerance: Fraction, rtol: Fraction) -> None:
        self._operands = operands = recipe.operands[: 2 if number is None else 1]
        self._tolerance, self._rtol, self.unit = tolerance, rtol, 1
        steps = counts_steps(operands)
        self._origin = operands[0].quant.zero_point if steps and operands[0].quant else 0
        self._work = common_type(*(each.seen_as for each in operands))
        self.exact = self._work in RANGES and (steps or not any(each.quant for each in operands))
        self._number: Array | None = None
        if number is None:
            return
        self.exact = self.exact and all(map(is_finite, number))
        if not self.exact:
            self._number = np.array([number_like(each, operands[0]) for each in number])
            return
        self.unit = unit = lcm(*(Fraction(each).denominator for each in number))
        wholes, (low, high) = [int(each * unit) for each in number], RANGES[operands[0].dtype]
        reached = [*wholes, low * unit, high * unit]
        self._work = integer_type(min(reached), max(reached)) or "object"
        self._number = np.array(wholes, self._work)

    def values(self, inputs: list[Array]) -> tuple[Array, Array]:
        """Both sides in one type, and with one shape."""
        if self.exact:
            sides = [x.astype(self._work, copy=False) for x in inputs]
        else:
            sides = [widen(x, "float64", each.quant) for x, each in zip(inputs, self._operands, strict=True)]
        if self._number is None:
            return sides[0], sides[1]
        a = sides[0] * self.unit if self.unit != 1 else sides[0]
        return a, np.tile(self._number, (a.shape[-2], a.shape[-1] // self._number.size))

    def between(self, a: Array, b: Array) -> Array:
        """The distance. It is infinite from a NaN or an infinity to anything else, and 0 to itself."""
        if self.exact:
            gap = np.maximum(a, b)
            gap -= np.minimum(a, b)
            return gap if gap.dtype == object else gap.view(unsigned(self._work))
        gap = np.abs(a - b)
        if np.isnan(gap.max()):
            undefined = np.isnan(gap)
            gap[undefined] = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, inf)[undefined]
        return gap

    def exceeds(self, gap: Array, a: Array) -> Array:
        """Where the distance is more than tolerance + rtol·|a|."""
        tolerance, rtol = self._tolerance * self.unit, self._rtol
        if not rtol:
            return gap > (floor(tolerance) if self.exact else float(tolerance))
        if not self.exact:
            return (gap > float(tolerance) + float(rtol) * np.abs(a)) | (gap == inf)
        common = lcm(tolerance.denominator, rtol.denominator)
        reach = int(gap.max()) + 1 + tolerance + rtol * 2**34 * self.unit
        work = np.int64 if reach * common < 2**63 else object
        size = np.abs(a.astype(work) - self._origin)
        return gap.astype(work) * common > size * int(rtol * common) + int(tolerance * common)
