"""The formulas that compare A with B: which samples are left out, how far apart the others are, and which differ.

A sample's *distance* is |a − b|. The sample *differs* if that exceeds the tolerance, and a pixel differs if any of its
samples does. The verdict, the metrics and the highlight all use these formulas, so they agree on what differs.
"""

from fractions import Fraction
from functools import cached_property, lru_cache
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, common_type, full_scale
from imgops.core.option_types import Tolerance
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe, are_stored_alike
from imgops.engine.blocks import Block
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, any_of, concat, constant, input_value, where
from imgops.kernels.formula import Formula
from imgops.kernels.storing import to_full_scale
from imgops.ops.compare import real_value_pair, sample_distance
from imgops.ops.samples import OperandSamples
from imgops.ops.weights import mask_is_on, unbroadcast_samples

if TYPE_CHECKING:
    from imgops.ops.colour_difference import ColourDifference


class OperandFormulas:
    """The formulas over one recipe's operands. Each is built when it is first needed.

    A `Value` here is an expression that has not been evaluated yet; a `Formula` is evaluated on a block of samples.
    The formulas read the mask of ignored pixels as an extra input, so first pass a block to `append_ignored_mask`,
    and for the differences then to `add_colour_differences`.
    If B is a number, there is only one operand here, and the number is in `params`.
    """

    def __init__(self, recipe: Recipe[VerdictParams]) -> None:
        self.recipe = recipe
        self.params = recipe.params
        self.channels = recipe.shape[-1]
        self.keeps_alpha = recipe.alpha_mode == "keep" and recipe.spec.has_alpha
        self.operand_samples = [
            OperandSamples(recipe.operands, index, recipe.colour_count, recipe.spec.has_alpha)
            for index in recipe.indices_with_role("operand")
        ]
        self.operands = [samples.operand for samples in self.operand_samples]

        ignores_pixels = self.params.rectangles or recipe.indices_with_role("ignore")
        # These stand for the two arrays that `append_ignored_mask` makes room for after those of the inputs.
        self._colour_differences = input_value(len(recipe.operands), "float32", 1)
        self.ignored = input_value(len(recipe.operands) + 1, "bool", 1) if ignores_pixels else None  # under --ignore

        self.halo = 0  # the margin that a block needs, which is 0 without --antialiasing
        if self.params.antialiasing:
            from imgops.comparison.antialiasing import HALO

            self.halo = HALO

    # Samples that are left out.

    @cached_property
    def _covered_by_ignore_images(self) -> Formula | None:
        """The formula for the pixels that any --ignore image covers, or None if there is no such image."""
        masks = [
            mask_is_on(unbroadcast_samples(self.recipe.operands, index))
            for index in self.recipe.indices_with_role("ignore")
        ]
        return Formula(any_of(*masks)) if masks else None

    def append_ignored_mask(self, block: Block) -> Block:
        """Return the block with two more arrays, of which the last is the mask of its ignored pixels.

        That mask is None without --ignore. The array before it is None, for `add_colour_differences` to replace.
        """
        ignored = None
        if self.ignored is not None:
            ignored = np.zeros((*block.extent, 1), bool)
            top, left = block.outer_region[-2].start, block.outer_region[-1].start
            for rectangle in self.params.rectangles:
                rows, columns = rectangle.slices(left, top)
                ignored[..., rows, columns, :] = True
            ignored = block.device.from_host(ignored)
            if self._covered_by_ignore_images:
                ignored |= evaluate(self._covered_by_ignore_images, block)[0]
        return block._replace(arrays=[*block.arrays, None, ignored])

    @cached_property
    def _colour_difference(self) -> "ColourDifference":
        """The function behind `add_colour_differences`."""
        from imgops.ops.colour_difference import ColourDifference

        return ColourDifference(self.recipe, self.params.number)

    def add_colour_differences(self, block: Block, for_metrics: bool = False) -> Block:
        """Return a block from `append_ignored_mask` with each pixel's CIEDE2000 difference, if the pass needs it."""
        if not (self.params.needs_colour_differences if for_metrics else self.params.tolerance.unit == "de"):
            return block
        return block._replace(arrays=[*block.arrays[:-2], self._colour_difference(block), block.arrays[-1]])

    @cached_property
    def counted_colour_differences(self) -> Formula:
        """The formula for each pixel's colour difference, which is 0 if excluded; and for any excluded pixels."""
        if self.excluded is None:
            return Formula(self._colour_differences, None)
        is_excluded = self.excluded.reduce_channels("any")
        return Formula(where(is_excluded, 0, self._colour_differences), is_excluded)

    @cached_property
    def excluded(self) -> Value | None:
        """The samples that count in no metric, being ignored or missing in either operand. None if none can be."""
        return any_of(self.ignored, *(samples.missing for samples in self.operand_samples))

    def _unless_ignored(self, condition: Value) -> Value:
        """Return the condition, made false at ignored pixels."""
        return condition if self.ignored is None else condition & ~self.ignored

    @cached_property
    def _missing(self) -> Formula | None:
        """The formula behind `count_missing`, or None if neither operand can have missing samples."""
        missing = any_of(*(samples.missing for samples in self.operand_samples))
        if missing is None:
            return None
        return Formula(self._unless_ignored(missing).broadcast_channels(self.channels))

    def count_missing(self, block: Block) -> int:
        """Return how many of the block's samples are missing in either operand, and are not ignored."""
        if not self._missing:
            return 0
        return block.device.count(block.crop(evaluate(self._missing, block)[0]))

    # Differences.

    @cached_property
    def are_stored_alike(self) -> bool:
        """Whether there are two operands, and equal stored samples have equal meanings in them."""
        return are_stored_alike(self.operands)

    @cached_property
    def skips_equal(self) -> bool:
        """Whether the differences can be found without knowing the pixels that are the same in A and B."""
        return self.are_stored_alike and not self.halo and self.excluded is None

    def are_identical_in(self, block: Block) -> bool:
        """Return whether the operands are stored alike and have the same samples here, so that none can differ."""
        if not self.are_stored_alike:
            return False
        a, b = block.arrays[0], block.arrays[1]
        device = block.device

        def are_equal(index: Any) -> bool:
            return device.number(device.xp.all(device.to_working_type(a[index]) == device.to_working_type(b[index])))

        # The first row is tried by itself, because most photographs that differ already differ there.
        return a is b or (are_equal(np.s_[..., :1, :, :]) and are_equal(...))

    @cached_property
    def reals(self) -> tuple[Value, Value]:
        """The real values of A and B, in float64."""
        common_dtype = common_type(*(operand.converted_dtype for operand in self.operands))
        # A kept alpha is brought to one type in both operands, so that opaque equals opaque.
        alpha_dtype = common_dtype if self.keeps_alpha and not any(operand.quant for operand in self.operands) else None
        a, b = real_value_pair(self.operand_samples, self.params.number, alpha_dtype)
        return a.broadcast_channels(self.channels), b.broadcast_channels(self.channels)

    def _missing_in_one(self) -> Value | None:
        """Return the samples that are missing in exactly one operand and are not ignored, or None if none can be."""
        missing = [samples.missing for samples in self.operand_samples if samples.missing is not None]
        in_one = missing[0] ^ missing[1] if len(missing) == 2 else any_of(*missing)
        if in_one is None:
            return None
        if all(operand.dtype in FLOAT_TYPES for operand in self.operands):
            # NaN equals NaN, whether or not both files declare it as their nodata value.
            a, b = self.reals
            in_one = in_one & ~(a.test("isnan") & b.test("isnan"))
        return self._unless_ignored(in_one)

    @cached_property
    def _sample_outputs(self) -> tuple[Value, Value, Value | None]:
        """The outputs `distance`, `sample_differs` and `missing_in_one` of `pixel_differences`."""
        params = self.params
        is_colour_tolerance = params.tolerance.unit == "de"
        tolerance = Tolerance(Fraction(0)) if is_colour_tolerance else params.tolerance
        distance, differs = sample_distance(
            self.operand_samples, params.number, tolerance, params.rtol, self.keeps_alpha
        )
        if is_colour_tolerance:  # colours that are not equal differ if the pixel's difference is large; alpha always
            is_large = (self._colour_differences > params.tolerance.amount).broadcast_channels(self.recipe.colour_count)
            differs = differs & (concat(is_large, constant(1, "bool")) if self.recipe.spec.has_alpha else is_large)
        missing_in_one = self._missing_in_one()
        if self.excluded is not None:
            distance = where(self.excluded, 0, distance)
            differs = differs & ~self.excluded
        if missing_in_one is not None:
            differs = differs | missing_in_one
            missing_in_one = missing_in_one.broadcast_channels(self.channels)
        return distance.broadcast_channels(self.channels), differs.broadcast_channels(self.channels), missing_in_one

    @cached_property
    def pixel_differences(self) -> Formula:
        """The formula for how the operands differ. Its outputs are, in this order:

        distance: each sample's |a − b|, or 0 if the sample is `excluded`.
        sample_differs: whether the sample differs.
        missing_in_one: whether the sample is missing in only one operand, or None if no sample can be. Such a sample
            differs, and the caller must take its distance as infinite.
        pixel_differs: whether any of the pixel's samples differs.
        hidden: whether the pixel differs but is fully transparent in both operands, or None unless both have alpha.
        """
        distance, sample_differs, missing_in_one = self._sample_outputs
        pixel_differs = sample_differs.reduce_channels("any")
        hidden = None
        both_have_alpha = [operand.has_alpha for operand in self.operands] == [True, True]
        if self.recipe.spec.has_alpha and both_have_alpha:
            a, b = self.operand_samples
            hidden = pixel_differs & a.alpha.compare("equal", 0) & b.alpha.compare("equal", 0)
        return Formula(distance, sample_differs, missing_in_one, pixel_differs, hidden)

    @cached_property
    def counted_differences(self) -> Formula:
        """The formula whose outputs the verdict counts. It is `pixel_differences`, unless samples are counted.

        Then each sample is taken as a pixel: `pixel_differs` repeats `sample_differs`, and `hidden` is None.
        """
        if not self.params.counts_samples:
            return self.pixel_differences
        distance, sample_differs, missing_in_one = self._sample_outputs
        pixel_differs, hidden = sample_differs, None
        return Formula(distance, sample_differs, missing_in_one, pixel_differs, hidden)

    @cached_property
    def sample_values(self) -> Formula:
        """The formula for the values that are reported of the worst sample. It has three outputs for each operand.

        They are the stored value, whether it is missing, and the real value (None unless it is quantized or scaled).
        """
        outputs: list[Value | None] = []
        for samples in self.operand_samples:
            real = samples.real("float32") if samples.operand.quant or samples.operand.scaling else None
            missing = samples.missing or constant(0, "bool")
            for value in (samples.stored, missing, real):
                outputs.append(None if value is None else value.broadcast_channels(self.channels))
        return Formula(*outputs)

    # Alpha.

    @cached_property
    def _translucent(self) -> Formula:
        """The formula for the pixels that are less than opaque in either operand, and are not ignored."""
        not_opaque = [
            samples.alpha.compare("not_equal", full_scale(samples.operand.dtype)) for samples in self.operand_samples
        ]
        translucent = any_of(*not_opaque)
        assert translucent is not None
        return Formula(self._unless_ignored(translucent))

    def is_translucent_in(self, block: Block) -> bool:
        """Return whether alpha is kept, and is less than opaque at any pixel of the block that is not ignored."""
        return self.keeps_alpha and block.device.count(evaluate(self._translucent, block)[0]) > 0

    # Antialiasing.

    @cached_property
    def _levels(self) -> Formula:
        """The formula for A and B on a scale of 0 to 255, as `find_forgiven_pixels` takes them.

        A missing sample is NaN. At ignored pixels B takes A's values, so that they look unchanged.
        """
        are_bytes = all(
            samples.operand.full_scale == 255 and samples.operand.dtype == "uint8" and samples.missing is None
            for samples in self.operand_samples
        )
        levels = []
        for samples in self.operand_samples:
            if are_bytes:
                level = samples.converted().broadcast_channels(self.channels)
            else:
                level = _fractions_of_full_scale(samples, self.recipe.colour_count, self.channels) * 255
            levels.append(level if samples.missing is None else where(samples.missing, nan, level))
        a, b = levels
        return Formula(a, b if self.ignored is None else where(self.ignored, a, b))

    def find_forgiven(self, block: Block, pixel_differs: Array) -> Array:
        """Return the mask of the pixels that --antialiasing forgives, given the mask of those that differ."""
        from imgops.comparison.antialiasing import find_forgiven_pixels

        # The rule itself runs on the host.
        levels = evaluate(self._levels, block._replace(scratch=None))
        a, b, pixel_differs = map(block.device.to_host, [*levels, pixel_differs])
        forgiven = np.zeros_like(pixel_differs)
        for page in np.ndindex(pixel_differs.shape[:-3]):
            if pixel_differs[page].any():
                forgiven[page][..., 0] = find_forgiven_pixels(a[page], b[page], pixel_differs[page][..., 0])
        return block.device.from_host(forgiven)


def _fractions_of_full_scale(samples: OperandSamples, colours: int, channels: int) -> Value:
    """Return an operand's channels as fractions of their full scale, in float32."""
    operand = samples.operand
    converted = samples.converted().broadcast_channels(channels)
    if operand.declared_full_scale is None or operand.rescale_to or operand.scaling:
        return to_full_scale(converted, operand.converted_dtype, "float32")
    full_scales = [operand.declared_full_scale] * colours + [full_scale(operand.dtype)] * (channels - colours)
    return converted.astype("float32") / tuple(full_scales)


@lru_cache(maxsize=32)
def formulas_for(recipe: Recipe[VerdictParams]) -> OperandFormulas:
    """Return the recipe's formulas. They are cached, so that the pairs of a batch can share them."""
    return OperandFormulas(recipe)
