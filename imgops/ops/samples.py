"""The first steps of every formula: an input's colours, its alpha and where it is missing, as symbolic `Value`s.

Nothing here reads a sample. A `Value` only records the steps that a kernel will later run on each block.
"""

from collections.abc import Sequence
from copy import copy
from math import isnan

from imgops.core.dtypes import full_scale
from imgops.core.recipe import Operand, Recipe
from imgops.kernels.expression import Value, any_of, concat, constant, input_value
from imgops.kernels.storing import dequantize, to_full_scale

HALF_FLOAT_TYPES = ("float16", "bfloat16")  # these are widened to float32 before they are tested or measured


class OperandSamples:
    """The samples of `operands[index]`, as they enter a formula.

    `stored`, `converted`, `real` and `missing` cover the operand's own colour channels. If `with_alpha` is true, they
    cover `colour_count` colour channels, to which grey is broadcast, and then the alpha.
    """

    def __init__(self, operands: Sequence[Operand], index: int, colour_count: int, with_alpha: bool = False) -> None:
        operand = operands[index]
        self.operand = operand
        self._all_channels = input_value(index, operand.dtype, operand.shape[-1])
        self._colour_count = colour_count
        self._includes_alpha = with_alpha
        self.colours = self._all_channels.slice_channels(0, operand.colour_count)  # as stored
        if operand.has_alpha:
            self.alpha = self._all_channels.slice_channels(operand.shape[-1] - 1, operand.shape[-1])
        else:
            self.alpha = constant(full_scale(operand.dtype), operand.dtype)

    @property
    def stored(self) -> Value:
        """The channels exactly as they are stored."""
        return self._append_alpha(self.colours, self.alpha)

    def converted(self, dtype: str | None = None, alpha_type: str | None = None) -> Value:
        """Return the channels rescaled, scaled and offset, or premultiplied as the operand asks, but not dequantized.

        Their type is `dtype`, and alpha has the full scale of `alpha_type`. Both default to `operand.converted_dtype`.
        """
        operand = self.operand
        dtype = dtype or operand.converted_dtype
        colours = self.colours
        if operand.rescale_to:
            colours = to_full_scale(colours, operand.dtype, operand.rescale_to, operand.declared_full_scale)
        if operand.scaling:
            colours = colours.astype("float64") * operand.scaling.scales + operand.scaling.offsets
        if operand.premultiply:
            colours = colours.astype("float64") * self.alpha_as("float64")

        alpha_type = alpha_type or operand.converted_dtype
        alpha = self.alpha if alpha_type == operand.dtype else self.alpha_as(alpha_type)
        return self._append_alpha(colours.astype(dtype), alpha.astype(dtype))

    def real(self, float_type: str) -> Value:
        """Return the channels' real values in a float type: dequantized if they are quantized, or else converted."""
        quant = self.operand.quant
        return (dequantize(self.stored, quant) if quant else self.converted()).astype(float_type)

    def alpha_as(self, dtype: str) -> Value:
        """Return the alpha in this type and at its full scale. An operand without alpha is opaque."""
        if not self.operand.has_alpha:
            return constant(full_scale(dtype), dtype)
        return to_full_scale(self.alpha, self.operand.dtype, dtype)

    @property
    def missing_colours(self) -> Value | None:
        """Which colour samples are missing, by the nodata value or the validity mask; None if none can be."""
        operand = self.operand
        is_nodata = is_masked = None
        if operand.nodata is not None:
            colours = self.colours.astype("float32") if operand.dtype in HALF_FLOAT_TYPES else self.colours
            nodata = constant(operand.nodata, operand.dtype)
            is_nodata = colours.test("isnan") if isnan(operand.nodata) else colours.compare("equal", nodata)
        if operand.mask_index is not None:
            is_masked = input_value(operand.mask_index, "uint8", 1).compare("equal", 0)
        return any_of(is_nodata, is_masked)

    @property
    def missing(self) -> Value | None:
        """Which samples are missing; None if none can be. An alpha never is."""
        missing = self.missing_colours
        if missing is None or not self._includes_alpha:
            return missing
        return concat(missing.broadcast_channels(self._colour_count), constant(0, "bool"))

    def pick_channel(self, index: int) -> "OperandSamples":
        """Return one stored channel as a grey operand. If that is the alpha, it has no units and is never missing."""
        picked = copy(self)
        picked.colours = self._all_channels.slice_channels(index, index + 1)
        picked._colour_count = 1
        picked._includes_alpha = False

        scaling = self.operand.scaling
        is_alpha = index >= self.operand.colour_count
        if is_alpha:
            picked.colours = to_full_scale(picked.colours, self.operand.dtype, self.operand.converted_dtype)
            picked.operand = Operand(
                "operand", picked.colours.dtype, stored_shape=(), axes=(), shape=(), colour_count=1
            )
        elif scaling:
            channel = slice(index, index + 1)
            scaling = scaling._replace(scales=scaling.scales[channel], offsets=scaling.offsets[channel])
            picked.operand = self.operand._replace(scaling=scaling)
        return picked

    def _append_alpha(self, colours: Value, alpha: Value) -> Value:
        """Return the colours followed by the alpha if that was asked for, and otherwise the colours alone."""
        if not self._includes_alpha:
            return colours
        stores_all_channels = self.operand.has_alpha and self.operand.colour_count == self._colour_count
        if stores_all_channels and colours is self.colours and alpha is self.alpha:
            return self._all_channels  # which saves splitting and joining them
        return concat(colours.broadcast_channels(self._colour_count), alpha)


def samples_of_input(recipe: Recipe, index: int) -> OperandSamples:
    """Return an input's samples, with the channels that go through the recipe's formula."""
    return OperandSamples(recipe.operands, index, recipe.colour_count, recipe.alpha_mode == "data")
