"""The one wrapper: it holds a stream of bands, or a verdict, against what OpenCV makes of the same files."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.recipe import ArithmeticParams, FlatfieldParams, Recipe, Statistics, VerdictParams
from imgops.core.results import Verdict
from imgops.core.source import Source
from imgops.engine.blocks import ResultBand
from imgops.engine.measurement import Measurement, run_passes
from imgops.errors import MismatchError
from imgops.verify import cv, normalization
from imgops.verify import verdict as verdicts
from imgops.verify.passes import Pass, measure, within
from imgops.verify.results import expected_result
from imgops.verify.sides import InkProbe
from imgops.verify.sources import Once, made_again
from imgops.verify.statistics import confirmed


class Verifier:
    def __init__(self, sources: Sequence[Source], once: Once, files: ExitStack) -> None:
        self._given, self._once, self._files, self._name = sources, once, files, sources[0].header.name

    @cached_property
    def _sources(self) -> list[Source]:
        return [made_again(source, self._once, self._files) for source in self._given]

    def measure(self, probe: Measurement, recipe: Recipe) -> Any:
        return measure(probe, self._sources, recipe)

    def _silhouettes(self, recipe: Recipe) -> dict[int, bool]:
        """For each mask, whether it is black wherever it shows."""
        multiplies = isinstance(recipe.params, ArithmeticParams) and recipe.params.mask
        found = {}
        for index in [1] if multiplies else recipe.with_role("ignore"):
            mask = recipe.operands[index]
            alone = recipe._replace(operands=(mask,), shape=mask.shape)
            ink = measure(InkProbe(), [self._sources[index]], alone) if mask.alpha else None
            found[index] = ink is not None and ink.has_holes and not ink.shows_colour
        return found

    def _confirmed(self, statistics: Statistics, recipe: Recipe) -> Statistics:
        if statistics.verified_ranges is not None:
            return statistics

        def confirm() -> Statistics:
            return run_passes(confirmed(statistics, recipe, self._name), partial(self.measure, recipe=recipe))

        # The mean gain is the same for all the files that the flat meets in the same way.
        key = "verified", recipe, *statistics.values_by_name.items()
        return self._once(key, confirm) if isinstance(recipe.params, FlatfieldParams) else confirm()

    def bands(
        self, bands: Generator[ResultBand, None, None], recipe: Recipe, statistics: Statistics
    ) -> Generator[ResultBand, None, None]:
        """The same bands, each once it has been found right."""
        with closing(bands):
            statistics, silhouettes = self._confirmed(statistics, recipe), self._silhouettes(recipe)
            through, checked = Pass(self._sources, recipe, normalization.halo(recipe.params)), 0
            for band in bands:
                self._check(band, through, recipe, statistics, silhouettes)
                checked += band.samples.size
                yield band
        if checked != prod(recipe.shape):
            raise self._mismatch(f"only {checked} samples were computed")

    @np.errstate(all="ignore")
    def _check(
        self, band: ResultBand, through: Pass, recipe: Recipe, statistics: Statistics, silhouettes: dict[int, bool]
    ) -> None:
        if band.samples.dtype != recipe.store.dtype:
            raise self._mismatch(f"the result is {band.samples.dtype}")
        fewest = most = 0
        for block in through.blocks(band.region):
            low, high, clipped, missing, is_open = expected_result(block, recipe, statistics, silhouettes)
            place = within(block.region, band.region)
            actual = band.samples[place]
            actual = actual.astype(np.float32) if actual.dtype.kind == "V" else actual
            right = actual == low
            if not right.all():
                # Under wrap the two ends may lie at opposite ends of the type.
                right |= (actual == high) | ((low < actual) & (actual < high)) | (np.isnan(low) & np.isnan(actual))
                right |= is_open is not None and is_open
            self._require(right, block.region, recipe, actual, low, "computes")
            if band.missing is not None:
                right = (band.missing[place] == missing) | (is_open is not None and is_open.any(-1, keepdims=True))
                self._require(right, block.region, recipe, band.missing[place], missing, "masks")
            fewest, most = fewest + clipped[0], most + clipped[1]
        if not fewest <= band.clipped <= most:
            raise self._mismatch(f"imgops counts {band.clipped} clipped samples, but OpenCV {fewest}")

    def _mismatch(self, cause: str) -> MismatchError:
        return MismatchError(f"{self._name}: verification failed: {cause}")

    def _require(self, right: Array, region: Region, recipe: Recipe, actual: Array, expected: Array, verb: str) -> None:
        if right.all():
            return
        at = tuple(np.argwhere(~right)[0].tolist())
        place = [*(index + part.start for index, part in zip(at, region, strict=False)), at[-1]]
        if recipe.spec.is_image:
            page = f", page {', '.join(map(str, place[:-3]))}" if recipe.shape[0] > 1 else ""
            where = f"x={place[-2]}, y={place[-3]}, channel {place[-1]}{page}"
        else:
            where = f"index {[place[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape))]}"
        raise MismatchError(
            f"{self._name}: verification failed at {where}: imgops has {actual[at]}, "
            f"but OpenCV {verb} {expected[at]:.17g}; nothing was written"
        )

    def png(self, data: bytes, bands: Sequence[ResultBand], recipe: Recipe) -> None:
        """Read back the PNG that these bands were written to."""
        decoded, (_, rows, columns, channels) = cv.decode_png(data), recipe.shape
        order = ([0], [0, 3], [2, 1, 0], [2, 1, 0, 3])[channels - 1]  # OpenCV gives grey, BGR or BGRA
        if decoded is None or decoded.size != rows * columns * (max(order) + 1) or decoded.dtype != recipe.store.dtype:
            raise self._mismatch("OpenCV does not read the PNG back as written")
        pages = decoded.reshape(1, rows, columns, -1)
        for region, samples, *_ in bands:
            if any((samples[..., own] != pages[region][..., theirs]).any() for own, theirs in enumerate(order)):
                read = pages[region][..., order]
                self._require(samples == read, region, recipe, samples, read, "reads from the PNG")

    def verdict(self, verdict: Verdict, recipe: Recipe[VerdictParams]) -> None:
        verdicts.check(verdict, recipe, self._silhouettes(recipe), partial(self.measure, recipe=recipe), self._name)
