"""`compare` without --op: which pixels differ, and the figures."""

from collections.abc import Sequence
from math import inf, log10, prod, sqrt
from typing import NamedTuple, Self

import numpy as np

from imgops.errors import OperandError
from imgops.model import Array, Block, Region, extent
from imgops.ops.alpha import switched_on
from imgops.ops.channels import channels_of, fold, missing_in, packed_like
from imgops.ops.distance import Distance
from imgops.ops.samples import to_full_scale
from imgops.spec.dtypes import common_type
from imgops.spec.recipe import Judgement, Recipe
from imgops.spec.verdict import Sample, Verdict

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are outside


class Differences(NamedTuple):
    """The tally of a verdict."""

    pixels: int
    differing: int = 0
    hidden: int = 0  # differing pixels that are fully transparent on both sides
    largest: float = 0
    worst: Sample | None = None
    box: Box | None = None
    total: float = 0
    squares: float = 0

    def merge(self, other: Self) -> Self:
        worse = other if other.largest > self.largest else self
        box = self.box or other.box
        if self.box and other.box:
            (left, top, right, bottom) = zip(self.box, other.box, strict=True)
            box = min(left), min(top), max(right), max(bottom)
        counts = self.pixels + other.pixels, self.differing + other.differing, self.hidden + other.hidden
        sums = self.total + other.total, self.squares + other.squares
        return type(self)(*counts, worse.largest, worse.worst, box, *sums)


def _sums(gap: Array) -> tuple[float, float]:
    """The sum of the distances, and of their squares."""
    flat = gap.ravel("K")
    if flat.dtype == np.uint8 and flat.size >= 256:
        # float32 sums of 256 squared bytes are exact, so their order does not matter.
        whole_runs = flat.size // 256 * 256
        runs, rest = flat[:whole_runs].reshape(-1, 256).astype(np.float32), flat[whole_runs:].astype(np.int64)
        total = (runs @ np.ones(256, np.float32)).sum(dtype=np.float64) + rest.sum()
        return float(total), float(np.vecdot(runs, runs).sum(dtype=np.float64) + rest @ rest)
    wide = flat.astype(np.float64, copy=False)
    return float(wide.sum()), float(np.einsum("i,i->", wide, wide))


class Judge:
    """The probe of a verdict. The operands after A and B are masks of what to ignore."""

    halo = 0

    def __init__(self, recipe: Recipe, operation: Judgement, silhouettes: Sequence[bool]) -> None:
        self._operation, self._silhouettes = operation, silhouettes
        self._sides = 2 if operation.number is None else 1
        # A number says nothing about alpha, unless alpha is data.
        self._with_alpha = recipe.alpha == "data" or (recipe.alpha == "keep" and self._sides == 2)
        self._distance = Distance(recipe, operation.number, operation.tolerance, operation.rtol)
        self.channels = recipe.colours + self._with_alpha

    def _ignored(self, block: Block, recipe: Recipe) -> Array | None:
        if not (self._operation.rectangles or self._silhouettes):
            return None
        ignored = np.zeros((*extent(block.region), 1), bool)
        top, left = block.region[-2].start, block.region[-1].start
        for x, y, width, height in self._operation.rectangles:
            rows = slice(max(y - top, 0), max(y + height - top, 0))
            ignored[..., rows, max(x - left, 0) : max(x + width - left, 0), :] = True
        masks = zip(block.arrays[self._sides :], recipe.operands[self._sides :], self._silhouettes, strict=True)
        for mask in masks:
            ignored |= switched_on(*mask)
        return ignored

    def _inputs(self, block: Block, recipe: Recipe) -> tuple[list[Array], list[Array], list[Array | None]]:
        """Each side as stored, as compared, and where it is nodata."""
        operands = recipe.operands[: self._sides]
        pairs = zip(block.arrays, operands, strict=False)
        stored = [channels_of(x, each, recipe.colours, self._with_alpha) for x, each in pairs]
        widest = max(stored, key=lambda x: x.shape[-1])
        stored = [np.broadcast_to(x, widest.shape) if x.shape != widest.shape else x for x in stored]
        stored = [packed_like(x, widest) for x in stored]
        inputs = [to_full_scale(x, each.seen_as) for x, each in zip(stored, operands, strict=True)]
        quantized = any(each.quant for each in operands)
        if recipe.alpha == "keep" and inputs[0].dtype != inputs[-1].dtype and not quantized:
            common = common_type(*(each.seen_as for each in operands))
            inputs = [x.astype(common) for x in inputs]
            for x, raw in zip(inputs, stored, strict=True):
                x[..., -1:] = to_full_scale(raw[..., -1:], common)
        return (stored, inputs, [missing_in(x, each, recipe.colours) for x, each in zip(stored, operands, strict=True)])

    def _gaps(self, inputs: list[Array], missing: list[Array | None], ignored: Array | None) -> tuple[Array, Array]:
        """Each sample's distance, and whether it differs."""
        a, b = self._distance.values(inputs)
        gap = self._distance.between(a, b)
        if ignored is not None:
            np.copyto(gap, 0, where=ignored)
        differs = self._distance.exceeds(gap, a)
        if self._distance.unit != 1 or gap.dtype == object:
            gap = (gap / self._distance.unit).astype(np.float64, copy=False)
        if any(each is not None and each.any() for each in missing):
            first, second = (np.zeros(gap.shape, bool) if each is None else each for each in [*missing, None][:2])
            lone = first ^ second if ignored is None else (first ^ second) & ~ignored
            gap = np.where(lone, inf, np.where(first | second, 0, gap))
            differs = lone | (differs & ~(first | second))
        return gap, differs

    def changed(self, block: Block, recipe: Recipe) -> tuple[Array, Array | None]:
        """Which samples differ, and which pixels are ignored."""
        _, inputs, missing = self._inputs(block, recipe)
        ignored = self._ignored(block, recipe)
        return self._gaps(inputs, missing, ignored)[1], ignored

    def tally(self, block: Block, recipe: Recipe) -> Differences:
        ignored, operands = self._ignored(block, recipe), recipe.operands
        pixels = prod(extent(block.region)) - (0 if ignored is None else int(np.count_nonzero(ignored)))
        stored, inputs, missing = self._inputs(block, recipe)
        same_meaning = self._sides == 2 and operands[0].quant == operands[1].quant
        same_meaning = same_meaning and operands[0].nodata is None and operands[1].nodata is None
        if same_meaning and (inputs[0] is inputs[1] or (inputs[0] == inputs[1]).all()):
            return Differences(pixels)
        gap, differs = self._gaps(inputs, missing, ignored)
        at = np.unravel_index(gap.argmax(), gap.shape)
        if not (largest := gap[at].item()) and not differs.any():
            return Differences(pixels)
        total, squares = _sums(gap)
        changed = fold(np.logical_or, differs)
        differing, hidden = int(np.count_nonzero(changed)), 0
        if self._with_alpha and self._sides == 2:
            hidden = int(np.count_nonzero(changed & (stored[0][..., -1:] == 0) & (stored[1][..., -1:] == 0)))
        worst = self._sample(tuple(map(int, at)), block.region, stored, missing, recipe)
        box = _box(changed, block.region) if differing else None
        return Differences(pixels, differing, hidden, largest, worst, box, total, squares)

    def _sample(
        self, at: tuple[int, ...], region: Region, stored: list[Array], missing: list[Array | None], recipe: Recipe
    ) -> Sample:
        values = [
            None if gaps is not None and gaps[at] else x[at].item() for x, gaps in zip(stored, missing, strict=True)
        ]
        if number := self._operation.number:
            value = number[at[-1] % len(number)]
            values.append(int(value) if value % 1 == 0 else float(value))
        place = (*(index + part.start for index, part in zip(at, region, strict=False)), at[-1])
        index = None
        if not recipe.form.picture:
            index = tuple(place[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape)))
        return Sample(place[-2], place[-3], place[-1], place[:-3], values[0], values[1], index)

    def verdict(self, tally: Differences | None, name: str) -> Verdict:
        if tally is None:
            raise OperandError(f"{name} has no samples, so there is nothing to compare")
        if not tally.pixels:
            raise OperandError(f"--ignore covers every pixel of {name}, so nothing would be compared")
        amount, percent = self._operation.allow or (0, False)
        equal = tally.differing <= (amount * tally.pixels / 100 if percent else amount)
        samples = tally.pixels * self.channels
        rmse = sqrt(tally.squares / samples)
        psnr = 20 * (log10(self._operation.peak) - log10(rmse)) if 0 < rmse < inf else None
        bbox = None
        if tally.box:
            left, top, right, bottom = tally.box
            bbox = left, top, right - left, bottom - top
        message = None
        if 0 < tally.differing == tally.hidden:
            message = "only the colour under fully transparent pixels differs"
        figures = tally.pixels, tally.differing, tally.largest, bbox, tally.total / samples, rmse, psnr
        return Verdict(equal, *figures, tally.worst, message)


def _box(changed: Array, region: Region) -> Box:
    planes = changed.reshape(-1, *changed.shape[-3:-1]).view(np.uint8)
    plane = planes[0] if len(planes) == 1 else planes.max(axis=0)
    rows, columns = np.flatnonzero(plane.max(axis=1)), np.flatnonzero(plane.max(axis=0))
    top, left = region[-2].start, region[-1].start
    return left + int(columns[0]), top + int(rows[0]), left + int(columns[-1]) + 1, top + int(rows[-1]) + 1
