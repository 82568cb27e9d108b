"""Masks and verdicts, recomputed."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf, isclose, log10, sqrt
from typing import Any, NamedTuple

import numpy as np

from imgops.errors import MismatchError
from imgops.model import Array, Block
from imgops.spec.dtypes import FLOATS, RANGES, common_type
from imgops.spec.recipe import Comparison, Judgement, Recipe
from imgops.spec.resolve import counts_steps
from imgops.spec.values import Real
from imgops.spec.verdict import Verdict
from imgops.verify import cv
from imgops.verify.arithmetic import channel
from imgops.verify.operands import Side, any_missing, is_on, sides_of
from imgops.verify.storing import narrow, size, times, whole_numbers


def _number_for(side: Side, number: Real) -> float:
    dtype = "float32" if side.operand.quant else side.operand.dtype
    rounded = float(narrow(float(number), dtype if dtype in FLOATS else "float64"))
    return float(number) if abs(rounded) == inf else rounded


def _apart(
    a: Array, b: Array | Real, sides: Sequence[Side], tolerance: Fraction, rtol: Fraction
) -> tuple[Array, Array]:
    """The distance, and whether it is beyond the tolerance. Two NaNs are no distance apart."""
    operands = [side.operand for side in sides]
    integers = common_type(*(each.seen_as for each in operands)) in RANGES
    if integers and not isinstance(b, float) and (counts_steps(operands) or not any(each.quant for each in operands)):
        over, under = b.as_integer_ratio() if isinstance(b, Fraction) else (size(b), 1)
        unit = tolerance.denominator * rtol.denominator
        largest = int((size(a) + abs(over) + 1 + tolerance) * (1 + rtol) * under * unit)
        exact, arrays = whole_numbers(largest, a, *([] if isinstance(b, Fraction) else [b]))
        scaled = times(exact, arrays[0], under)
        gap = exact.absdiff(scaled, over if isinstance(b, Fraction) else arrays[1])
        limit: Any = int(tolerance * unit) * under
        if rtol:
            limit = exact.add(exact.multiply(exact.absdiff(scaled, 0), int(rtol * unit)), limit)
        return (gap / under).astype(np.float64, copy=False), times(exact, gap, unit) > limit
    other = b if isinstance(b, np.ndarray) else _number_for(sides[0], b)
    gap = cv.absdiff(a, other)
    gap[np.isnan(gap)] = inf
    gap[cv.compare("eq", a, other) | (np.isnan(a) & np.isnan(other))] = 0
    limit = cv.add(cv.multiply(cv.absdiff(a, 0), float(rtol)), float(tolerance))
    return gap, (gap == inf) | cv.compare("gt", gap, np.where(np.isfinite(a), limit, 0))


def _compared(sides: Sequence[Side]) -> list[Array]:
    """Steps from the zero point under one quantization, and otherwise real values."""
    if (quant := sides[0].operand.quant) and counts_steps([side.operand for side in sides]):
        return [cv.subtract(side.values, quant.zero_point) for side in sides]
    return [side.real for side in sides]


def _holds(operation: Comparison, a: Array, b: Array | Real, sides: Sequence[Side]) -> Array:
    if operation.tolerance:
        differs = _apart(a, b, sides, operation.tolerance, Fraction(0))[1] | np.isnan(a)
        return differs if operation.op == "ne" else ~differs
    if isinstance(b, Fraction) and sides[0].operand.dtype in RANGES and not sides[0].operand.quant:
        exact, [whole] = whole_numbers(size(a) * b.denominator + abs(b.numerator) + b.denominator, a)
        excess = exact.subtract(times(exact, whole, b.denominator), b.numerator)
        return cv.compare(operation.op, excess.clip(-1, 1).astype(np.float64), 0)
    return cv.compare(operation.op, a, b if isinstance(b, np.ndarray) else _number_for(sides[0], b))


def expect_mask(block: Block, recipe: Recipe, operation: Comparison) -> Array:
    sides = sides_of(block, recipe)
    a, *b = _compared(sides) if operation.tolerance else [side.real for side in sides]
    seconds: Sequence[Any] = operation.number or b
    truth = np.concatenate(
        [_holds(operation, channel(a, i, len(seconds)), each, sides) for i, each in enumerate(seconds)], axis=-1
    )
    if (missing := any_missing(sides)) is not None:
        truth &= ~missing
    if operation.reduce:
        truth = getattr(truth, operation.reduce)(axis=-1, keepdims=True)
    return cv.multiply(truth, operation.true_value)


class Recount(NamedTuple):
    pixels: int
    samples: int
    differing: int
    largest: float
    total: float
    squares: float
    edges: tuple[float, ...]  # left, top, and the negatives of right and bottom: each merges by its minimum

    def merge(self, other: "Recount") -> "Recount":
        counts = self.pixels + other.pixels, self.samples + other.samples, self.differing + other.differing
        sums = self.total + other.total, self.squares + other.squares
        return Recount(*counts, max(self.largest, other.largest), *sums, tuple(map(min, self.edges, other.edges)))


class Recounter(NamedTuple):
    """The verifier's probe of a verdict."""

    operation: Judgement
    silhouettes: Sequence[bool]
    halo: int = 0

    def _distances(self, block: Block, recipe: Recipe) -> tuple[Array, Array]:
        operation, count = self.operation, 1 if self.operation.number else 2
        with_alpha = recipe.alpha == "data" or (recipe.alpha == "keep" and count == 2)
        sides = [Side.of(block.arrays[i], recipe.operands[i], recipe.colours, with_alpha) for i in range(count)]
        a, *b = values = _compared(sides)
        if with_alpha and recipe.alpha == "keep" and not any(side.operand.quant for side in sides):
            for x, side in zip(values, sides, strict=True):
                x[..., -1:] = side.alpha_as(common_type(*(each.operand.seen_as for each in sides)))
        seconds: Sequence[Any] = operation.number or b
        parts = [
            _apart(channel(a, i, len(seconds)), each, sides, operation.tolerance, operation.rtol)
            for i, each in enumerate(seconds)
        ]
        gap, differs = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        if (missing := any_missing(sides)) is not None:
            absent = np.sum([side.missing for side in sides if side.missing is not None], axis=0)
            gap[missing], differs[missing] = np.where(absent == 2, 0, inf)[missing], (absent == 1)[missing]
        return gap, differs

    def tally(self, block: Block, recipe: Recipe) -> Recount:
        gap, differs = self._distances(block, recipe)
        y, x = np.ogrid[block.region[-2], block.region[-1]]
        counted = np.ones(gap.shape[:-1], bool)
        for left, top, width, height in self.operation.rectangles:
            counted &= ~((left <= x) & (x < left + width) & (top <= y) & (y < top + height))
        for mask, operand, silhouette in zip(
            block.arrays[::-1], recipe.operands[::-1], self.silhouettes[::-1], strict=False
        ):
            counted &= ~is_on(mask, operand, silhouette)[..., 0]
        kept = gap if counted.all() else gap[counted]
        *_, rows, columns = np.nonzero(differs.any(axis=-1) & counted)
        edges: tuple[float, ...] = (inf,) * 4
        if rows.size:
            edges = tuple(
                map(int, (x[0, columns.min()], y[rows.min(), 0], -x[0, columns.max()] - 1, -y[rows.max(), 0] - 1))
            )
        squares = cv.total(cv.multiply(kept, kept)) if kept.size else 0
        return Recount(
            int(counted.sum()), kept.size, rows.size, float(kept.max(initial=0)), cv.total(kept), squares, edges
        )


def check_verdict(verdict: Verdict, recount: Recount, operation: Judgement, name: str) -> None:
    left, top, right, bottom = recount.edges
    amount, percent = operation.allow or (0, False)
    rmse = sqrt(recount.squares / recount.samples)
    expected = {
        "pixels": recount.pixels,
        "differing": recount.differing,
        "equal": recount.differing * (100 if percent else 1) <= amount * (recount.pixels if percent else 1),
        "max": recount.largest,
        "bbox": (left, top, -right - left, -bottom - top) if recount.differing else None,
        "mae": recount.total / recount.samples,
        "rmse": rmse,
        "psnr": 20 * log10(operation.peak) - 20 * log10(rmse) if 0 < rmse < inf else None,
    }
    for figure, theirs in expected.items():
        ours = getattr(verdict, figure)
        near = (
            isinstance(theirs, float)
            and ours is not None
            and isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9 * (figure == "psnr"))
        )
        if ours != theirs and not near:
            raise MismatchError(f"{name}: verification failed: {figure} is {ours}, but OpenCV makes it {theirs}")
