"""Holds each band of a result against what OpenCV makes of the same inputs."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from imgops.errors import MismatchError
from imgops.model import Array, Block, Region, Source
from imgops.spec.dtypes import nodata_value
from imgops.spec.recipe import Arithmetic, Comparison, Recipe, Statistics
from imgops.verify import arithmetic, comparison, cv, normalization
from imgops.verify.operands import Pass, within
from imgops.verify.storing import Bounds, exactly


def _place(at: Sequence[int], recipe: Recipe) -> str:
    if not recipe.form.picture:
        return f"index {[at[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape))]}"
    return f"x={at[-2]}, y={at[-3]}, channel {at[-1]}" + (f", page {at[0]}" if recipe.shape[0] > 1 else "")


class Checker:
    def __init__(
        self, sources: Sequence[Source], recipe: Recipe, statistics: Statistics | None, span: float, silhouette: bool
    ) -> None:
        self._recipe, self._name = recipe, sources[0].header.name
        self._figures, self._span, self._silhouette = (statistics.figures if statistics else {}, span, silhouette)
        self._pass = Pass(sources, recipe, normalization.halo(recipe.operation))
        self._checked = 0
        self._kept: list[tuple[Region, Array]] | None = None

    def _expected(self, block: Block) -> Bounds:
        recipe, operation = self._recipe, self._recipe.operation
        if isinstance(operation, Comparison):
            return exactly(comparison.expect_mask(block, recipe, operation))
        if isinstance(operation, Arithmetic):
            bounds, missing, sides = arithmetic.expect(block, recipe, operation, self._silhouette)
        else:
            bounds, missing, sides = normalization.expect(block, recipe, self._figures, self._span)
        if missing is not None:
            bounds = bounds.each(lambda x: np.where(missing, nodata_value(recipe.store.dtype), x))
        if recipe.alpha == "keep" and recipe.form.alpha:
            alpha = reduce(np.minimum, [side.alpha_as(recipe.store.dtype) for side in sides if side.operand.alpha])
            bounds = bounds.each(lambda x: np.concatenate([x, alpha], axis=-1))
        return bounds.each(lambda x: x[block.inner or ...])

    def _fail(self, wrong: Array, region: Region, actual: Array, expected: Array, verb: str) -> MismatchError:
        at = tuple(np.argwhere(wrong)[0].tolist())
        place = _place([*(i + part.start for i, part in zip(at, region, strict=False)), at[-1]], self._recipe)
        return MismatchError(
            f"{self._name}: verification failed at {place}: imgops has {actual[at]}, "
            f"but OpenCV {verb} {expected[at]:.17g}; nothing was written"
        )

    def check(self, region: Region, band: Array) -> None:
        """Bands come in order."""
        if band.dtype != self._recipe.store.dtype:
            raise MismatchError(f"{self._name}: verification failed: the result is {band.dtype}")
        with np.errstate(all="ignore"):
            for block in self._pass.blocks(region):
                actual, (low, high) = band[within(block.region, region)], self._expected(block)
                right = actual == low
                if not right.all():
                    # Under wrap the two ends may lie at opposite ends of the type.
                    right |= (actual == high) | ((low < actual) & (actual < high)) | (np.isnan(low) & np.isnan(actual))
                    if not right.all():
                        raise self._fail(~right, block.region, actual, low, "computes")
        self._checked += band.size
        if self._kept is not None:
            self._kept.append((region, band))

    def finish(self) -> None:
        if self._checked != prod(self._recipe.shape):
            raise MismatchError(f"{self._name}: verification failed: only {self._checked} samples were computed")

    def keep_bands(self) -> None:
        """Remember the bands, for `check_png`."""
        self._kept = []

    def check_png(self, data: bytes) -> None:
        decoded, (_, rows, columns, channels) = cv.decode_png(data), self._recipe.shape
        order = ([0], [0, 3], [2, 1, 0], [2, 1, 0, 3])[channels - 1]  # OpenCV gives grey, BGR or BGRA
        if (
            decoded is None
            or decoded.size != rows * columns * (max(order) + 1)
            or decoded.dtype != self._recipe.store.dtype
        ):
            raise MismatchError(f"{self._name}: verification failed: OpenCV does not read the PNG back as written")
        pages = decoded.reshape(1, rows, columns, -1)
        for region, band in self._kept or ():
            if any((band[..., own] != pages[region][..., theirs]).any() for own, theirs in enumerate(order)):
                read = pages[region][..., order]
                raise self._fail(band != read, region, band, read, "reads from the PNG")
