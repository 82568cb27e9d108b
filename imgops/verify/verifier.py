"""The entry point of --verify, which compares a job's bands, PNG or verdict with what OpenCV makes of the same inputs.

Any difference raises a MismatchError. Bands are checked on their way to the encoder, so a wrong result is never
published. "The main code" is the rest of imgops, whose results are checked. A new verb, metric or operation needs a
second implementation in this package: `__init__.py` lists where.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.params import ArithmeticParams, FlatfieldParams, VerdictParams
from imgops.core.recipe import Recipe, Reduction, Statistics
from imgops.core.results import Verdict
from imgops.core.source import Source
from imgops.engine.blocks import ResultBand
from imgops.engine.measurement import Measurement, run_passes
from imgops.errors import MismatchError
from imgops.verify import cv
from imgops.verify.combine import ReferenceReduction
from imgops.verify.inputs import BlockReader, locate_within, redo_selections, run_measurement
from imgops.verify.normalize import halo_width
from imgops.verify.output import ExpectedBlock, compute_expected_block
from imgops.verify.samples import MaskContentMeasurement
from imgops.verify.statistics import confirm_statistics
from imgops.verify.verdict import confirm_verdict

# Takes a key and a function, and returns the function's result, computed once per key. A batch's jobs may share it.
_BatchCache = Callable[[object, Callable[[], Any]], Any]

# By a PNG's number of channels: the index of each channel in OpenCV's decoded image, which is grey, BGR or BGRA.
_OPENCV_CHANNELS = {1: [0], 2: [0, 3], 3: [2, 1, 0], 4: [2, 1, 0, 3]}


class Verifier:
    """Checks the results of one job. `JobContext.make_verifier` makes it, and `files` owns its temporary files."""

    def __init__(self, sources: Sequence[Source], cache: _BatchCache, files: ExitStack) -> None:
        self._job_sources = sources
        self._cache = cache
        self._files = files
        self._name = sources[0].header.name

    def check_bands(
        self, bands: Generator[ResultBand, None, None], recipe: Recipe, statistics: Statistics
    ) -> Generator[ResultBand, None, None]:
        """Check the statistics, and then yield the same bands, each once it has been found correct."""
        checked_samples = 0
        with closing(bands):
            statistics = self._confirm_statistics(statistics, recipe)
            alpha_only_masks = self._find_alpha_only_masks(recipe)
            reader = BlockReader(self._sources, recipe, halo_width(recipe.params))
            for band in bands:
                self._check_band(band, reader, recipe, statistics, alpha_only_masks)
                checked_samples += band.samples.size
                yield band
        if checked_samples != prod(recipe.shape):
            raise self._mismatch(f"only {checked_samples} samples were computed")

    def check_png(self, data: bytes, bands: Sequence[ResultBand], recipe: Recipe) -> None:
        """Raise a MismatchError unless OpenCV reads these bands back from the PNG that they were written to."""
        _, rows, columns, channels = recipe.shape
        order = _OPENCV_CHANNELS[channels]
        decoded = cv.decode_png(data)
        if decoded is None or decoded.size != rows * columns * (max(order) + 1) or decoded.dtype != recipe.store.dtype:
            raise self._mismatch("OpenCV does not read the PNG back as written")

        image = decoded.reshape(1, rows, columns, -1)
        for band in bands:
            read = image[band.region]
            if any((band.samples[..., ours] != read[..., theirs]).any() for ours, theirs in enumerate(order)):
                read = read[..., order]
                self._require_all(band.samples == read, band.region, recipe, band.samples, read, "reads from the PNG")

    def check_verdict(self, verdict: Verdict, recipe: Recipe[VerdictParams]) -> None:
        """Raise a MismatchError unless the verdict's counts, metrics and outcome are those of the inputs."""
        make_pass = partial(self.measure, recipe=recipe)
        confirm_verdict(verdict, recipe, self._find_alpha_only_masks(recipe), make_pass, self._name)

    def measure(self, measurement: Measurement, recipe: Recipe) -> Any:
        """Make one pass over the job's inputs with one of the verifier's measurements, and return its accumulator."""
        return run_measurement(measurement, self._sources, recipe)

    @cached_property
    def _sources(self) -> list[Source]:
        """The job's inputs, as the verifier reads them."""
        return [self._rederive(source) for source in self._job_sources]

    def _rederive(self, source: Source) -> Source:
        """Return the same input, with any reduction of frames or --select redone by the verifier's own code."""
        reduction = source.derived_from
        if not isinstance(reduction, Reduction):
            return redo_selections(source)
        key = "verified", id(reduction)
        return self._cache(key, lambda: ReferenceReduction(reduction, source.header, self._files))

    def _find_alpha_only_masks(self, recipe: Recipe) -> dict[int, bool]:
        """Return, by the input index of each mask (B as a mask, or --ignore), whether its shape is only in alpha."""
        b_is_mask = isinstance(recipe.params, ArithmeticParams) and recipe.params.b_is_mask
        mask_indices = [1] if b_is_mask else recipe.indices_with_role("ignore")
        alpha_only_masks = dict.fromkeys(mask_indices, False)
        for index in mask_indices:
            mask = recipe.operands[index]
            if mask.has_alpha:
                mask_alone = recipe._replace(operands=(mask,), shape=mask.shape)
                content = run_measurement(MaskContentMeasurement(), [self._sources[index]], mask_alone)
                alpha_only_masks[index] = content.is_alpha_only
        return alpha_only_masks

    def _confirm_statistics(self, statistics: Statistics, recipe: Recipe) -> Statistics:
        """Check the main code's statistics, and return them with `verified_ranges` set, which marks them as checked."""
        if statistics.verified_ranges is not None:
            return statistics

        def confirm() -> Statistics:
            return run_passes(confirm_statistics(statistics, recipe, self._name), partial(self.measure, recipe=recipe))

        if not isinstance(recipe.params, FlatfieldParams):
            return confirm()
        # The mean gain is the same for all the files of a batch that have the same recipe.
        return self._cache(("verified", recipe, *statistics.values_by_name.items()), confirm)

    @np.errstate(all="ignore")
    def _check_band(
        self,
        band: ResultBand,
        reader: BlockReader,
        recipe: Recipe,
        statistics: Statistics,
        alpha_only_masks: dict[int, bool],
    ) -> None:
        """Raise a MismatchError unless the band's type, samples, validity mask and clipped count are correct."""
        if band.samples.dtype != recipe.store.dtype:
            raise self._mismatch(f"the result is {band.samples.dtype}")
        min_clipped = max_clipped = 0
        for block in reader.read_blocks(band.region):
            expected = compute_expected_block(block, recipe, statistics, alpha_only_masks)
            in_band = locate_within(block.region, band.region)
            self._check_samples(band.samples[in_band], expected, block.region, recipe)
            if band.missing is not None:
                self._check_mask(band.missing[in_band], expected, block.region, recipe)
            min_clipped += expected.min_clipped
            max_clipped += expected.max_clipped
        if not min_clipped <= band.clipped <= max_clipped:
            raise self._mismatch(f"imgops counts {band.clipped} clipped samples, but OpenCV {min_clipped}")

    def _check_samples(self, actual: Array, expected: ExpectedBlock, region: Region, recipe: Recipe) -> None:
        """Raise a MismatchError unless every sample of a block lies within its bounds."""
        if actual.dtype.kind == "V":  # bfloat16
            actual = actual.astype(np.float32)
        low, high = expected.low, expected.high
        is_correct = actual == low
        if not is_correct.all():
            # Where integers wrap around, `high` may be below `low`, so each bound is accepted by itself.
            is_correct |= (actual == high) | ((low < actual) & (actual < high)) | (np.isnan(low) & np.isnan(actual))
            if expected.undetermined is not None:
                is_correct |= expected.undetermined
        self._require_all(is_correct, region, recipe, actual, low, "computes")

    def _check_mask(self, actual: Array, expected: ExpectedBlock, region: Region, recipe: Recipe) -> None:
        """Raise a MismatchError unless the output's validity mask marks the right pixels of a block as missing."""
        is_correct = actual == expected.missing
        if expected.undetermined is not None:
            is_correct = is_correct | expected.undetermined.any(-1, keepdims=True)
        self._require_all(is_correct, region, recipe, actual, expected.missing, "masks")

    def _require_all(
        self, is_correct: Array, region: Region, recipe: Recipe, actual: Array, expected: Array, action: str
    ) -> None:
        """Raise a MismatchError that names a region's first wrong sample, if any. `action` is what OpenCV did."""
        if is_correct.all():
            return
        first_wrong = tuple(np.argwhere(~is_correct)[0].tolist())
        pixel = [index + part.start for index, part in zip(first_wrong, region, strict=False)]
        raise MismatchError(
            f"{self._name}: verification failed at {_describe_position([*pixel, first_wrong[-1]], recipe)}: "
            f"imgops has {actual[first_wrong]}, but OpenCV {action} {expected[first_wrong]:.17g}; nothing was written"
        )

    def _mismatch(self, cause: str) -> MismatchError:
        """Return the error for a failure that is not about one sample."""
        return MismatchError(f"{self._name}: verification failed: {cause}")


def _describe_position(position: Sequence[int], recipe: Recipe) -> str:
    """Return a position on the working axes in the user's terms: x, y and channel, or an index into a tensor."""
    if not recipe.spec.is_image:
        return f"index {[position[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape))]}"
    *outer, y, x, channel = position
    page = f", page {', '.join(map(str, outer))}" if recipe.shape[0] > 1 else ""
    return f"x={x}, y={y}, channel {channel}{page}"
