"""The verifier's own reading of an input's samples: their real values, their alpha and which are missing.

It checks `ops/samples.py`, and `ops/weights.py` for the masks that a user gives. A validity mask is another thing: it
belongs to an image, and is 0 where that image's pixels are missing.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.dtypes import full_scale
from imgops.core.option_types import Quantization
from imgops.core.recipe import Operand, Recipe, StoreParams
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.verify import cv
from imgops.verify.storing import round_to_float, store_values


class ReferenceSamples(NamedTuple):
    """One input's samples in a block, as float64."""

    stored_values: Array  # the colour channels, followed by the alpha if that goes through the formula too
    alpha: Array  # as stored; opaque if there is none
    missing: Array | None  # true for each stored value that is missing; None if the input cannot have any
    operand: Operand  # its quantization has been through `align_quantization`
    colours: int  # how many of the channels are colours

    @classmethod
    def from_block(
        cls, block: Block, recipe: Recipe, index: int, colours: int = 0, with_alpha: bool | None = None
    ) -> Self:
        """Return the samples of the input at `index`, broadcast to `colours` channels, and then alpha if `with_alpha`.

        The defaults, 0 and None, stand for the channels that go through the recipe's formula.
        """
        operand = recipe.operands[index]
        if operand.quant:
            operand = operand._replace(quant=align_quantization(operand.quant, block.outer_region))
        validity = None if operand.mask_index is None else block.arrays[operand.mask_index]
        if with_alpha is None:
            with_alpha = recipe.alpha_mode == "data"
        return cls.from_array(block.arrays[index], operand, validity, colours or recipe.colour_count, with_alpha)

    @classmethod
    def from_block_unbroadcast(cls, block: Block, recipe: Recipe, index: int) -> Self:
        """Return an input's samples with only its own colour channels."""
        return cls.from_block(block, recipe, index, recipe.operands[index].colour_count, with_alpha=False)

    @classmethod
    def from_array(cls, array: Array, operand: Operand, validity: Array | None, colours: int, with_alpha: bool) -> Self:
        """Return the samples of a channels-last array, broadcast to `colours`. `validity` is 0 where missing."""
        if operand.has_alpha:
            alpha = array[..., -1:].astype(np.float64)
        else:
            alpha = np.full((1,) * array.ndim, float(full_scale(operand.dtype)))
        values = np.empty((*array.shape[:-1], colours + with_alpha))
        values[..., :colours] = array[..., : operand.colour_count]
        values[..., colours:] = alpha
        if not operand.has_missing:
            return cls(values, alpha, None, operand, colours)

        missing = np.zeros(values.shape, bool)
        if operand.nodata is not None:
            missing |= _is_nodata(values, operand.nodata, array.dtype)
        if validity is not None:
            missing |= validity == 0
        missing[..., colours:] = False
        return cls(values, alpha, missing, operand, colours)

    @property
    def unrounded_values(self) -> Array:
        """The values dequantized, rescaled, scaled and offset, or premultiplied, as the operand asks."""
        operand = self.operand
        if operand.quant:
            return dequantize(self.stored_values, operand.quant)
        values = self.stored_values
        if operand.rescale_to:
            values = convert_full_scale(values, operand.dtype, operand.rescale_to, operand.declared_full_scale)
            # A declared full scale does not apply to alpha.
            values[..., self.colours :] = self.alpha_as(operand.rescale_to)
        if not (operand.scaling or operand.premultiply):
            return values

        colours = values[..., : self.colours]
        if operand.scaling:
            colours = cv.add(cv.multiply(colours, np.array(operand.scaling.scales)), np.array(operand.scaling.offsets))
        if operand.premultiply:
            colours = cv.multiply(colours, self.alpha_as("float64"))
        converted = np.empty_like(values)
        converted[..., : self.colours] = colours
        converted[..., self.colours :] = self.alpha_as(operand.converted_dtype)
        return converted

    @property
    def real_values(self) -> Array:
        """The `unrounded_values`, rounded to the type in which they enter the formula."""
        if self.operand.scaling or self.operand.premultiply:
            return round_to_float(self.unrounded_values, self.operand.converted_dtype)
        return self.unrounded_values

    def alpha_as(self, dtype: str) -> Array:
        """Return the alpha at the full scale of another type."""
        return convert_full_scale(self.alpha, self.operand.dtype, dtype)

    def fill_missing(self, values: Array, fill_value: float) -> Array:
        """Return `values` with `fill_value` wherever this input's sample is missing."""
        return values if self.missing is None else np.where(self.missing, fill_value, values)

    def present_and_finite(self) -> Array:
        """Return which stored values are neither missing, NaN nor infinite."""
        is_finite = np.isfinite(self.stored_values)
        return is_finite if self.missing is None else is_finite & ~self.missing


def align_quantization(quant: Quantization, region: Region) -> Any:
    """Return the quantization with its scales and zero points as arrays that broadcast over a block of this region."""

    def as_array(values: Sequence[float]) -> Array:
        array = np.array(values, np.float64)
        if quant.axis == -1 or len(array) == 1:
            return array
        along_axis = region[len(region) + 1 + quant.axis]  # the region lacks the channel axis
        return np.expand_dims(array[along_axis], tuple(range(1, -quant.axis)))

    return quant._replace(scales=as_array(quant.scales), zero_points=as_array(quant.zero_points))  # type: ignore[arg-type]


def dequantize(values: Array, quant: Any) -> Array:
    """Return (values − zero point) × scale, computed as in float32. `quant` comes from `align_quantization`."""
    steps = round_to_float(cv.subtract(values, quant.zero_points), "float32")
    return round_to_float(cv.multiply(steps, round_to_float(quant.scales, "float32")), "float32")


def convert_full_scale(values: Array, old_type: str, new_type: str, maximum: int | None = None) -> Array:
    """Return values converted to another type so that white stays white.

    `maximum` is the old value of white if that is below the old type's full scale, such as 4095 in a uint16.
    """
    if old_type == new_type and maximum is None:
        return values
    scaled = cv.divide(cv.multiply(values, full_scale(new_type)), maximum or full_scale(old_type))
    if new_type.endswith("float16") and old_type != "float64" and not old_type.endswith("int32"):
        scaled = round_to_float(scaled, "float32")  # the main code computes these in float32, and so rounds twice
    return store_values(scaled, StoreParams(new_type)).low


def _is_nodata(values: Array, nodata: float, stored_type: np.dtype[Any]) -> Array:
    """Return where values equal the nodata value, once that is rounded to their stored type. NaN matches NaN."""
    marker = np.array(nodata).astype(stored_type).astype(np.float64)
    return np.isnan(values) if np.isnan(marker) else values == marker


def minimum_alpha(operands: Sequence[ReferenceSamples], dtype: str) -> Array:
    """Return the smallest of the operands' alphas, at the full scale of `dtype`. It is opaque if none has one."""
    with_alpha = [samples for samples in operands if samples.operand.has_alpha] or operands
    return reduce(np.minimum, [samples.alpha_as(dtype) for samples in with_alpha])


def any_of(flags: Iterable[Array | None]) -> Array | None:
    """Return where any of the boolean arrays is true. None, given or returned, stands for all false."""
    arrays = [flag for flag in flags if flag is not None]
    return reduce(np.logical_or, arrays) if arrays else None


def mask_is_on(mask: Array, operand: Operand, is_alpha_only: bool) -> Array:
    """Return where a user's mask is neither black, nodata nor fully transparent.

    With `is_alpha_only` only the alpha counts. In a lossy file, anything below half of full scale counts as black.
    """
    colours = mask[..., : operand.colour_count]
    is_on: Any = cv.compare("ge", colours, operand.full_scale / 2) if operand.lossy else cv.compare("ne", colours, 0)
    if operand.nodata is not None:
        is_on &= ~_is_nodata(colours.astype(np.float64), operand.nodata, mask.dtype)
    if not operand.channels_are_pages:
        is_on = is_on.any(axis=-1, keepdims=True)
    is_on = is_on | is_alpha_only
    return is_on & cv.compare("ne", mask[..., -1:], 0) if operand.has_alpha else is_on


class MaskContent(NamedTuple):
    """What a pass has found in a mask that has alpha."""

    has_visible_colour: bool
    has_transparent_pixels: bool

    @property
    def is_alpha_only(self) -> bool:
        """Whether the mask is black wherever it is visible, so that its shape lies only in its alpha."""
        return self.has_transparent_pixels and not self.has_visible_colour

    def merge(self, other: Self) -> Self:
        """Return what was found in either set of blocks."""
        return type(self)(
            self.has_visible_colour or other.has_visible_colour,
            self.has_transparent_pixels or other.has_transparent_pixels,
        )


class MaskContentMeasurement(Measurement):
    """Measures the `MaskContent` of the recipe's first input."""

    def accumulate(self, block: Block, recipe: Recipe) -> MaskContent:
        """Return what one block of the mask contains."""
        mask = block.arrays[0]
        is_on = mask_is_on(mask, recipe.operands[0], is_alpha_only=False)
        is_transparent = cv.compare("eq", mask[..., -1], 0)
        return MaskContent(bool(is_on.any()), bool(is_transparent.any()))
