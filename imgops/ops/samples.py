"""An input as a formula meets it: its colours in the units that are meant, its alpha, and where it is missing."""

from collections.abc import Sequence
from copy import copy
from math import isnan

from imgops.core.dtypes import FLOAT_TYPES, full_scale
from imgops.core.recipe import Operand, Recipe
from imgops.kernels.expression import Value, concat, constant, either, input_value
from imgops.kernels.storing import dequantized, to_full_scale


class OperandSamples:
    def __init__(self, operands: Sequence[Operand], index: int, colours: int, with_alpha: bool = False) -> None:
        """Its channels are the colours, spread to so many, and then its alpha if that is asked for."""
        self.operand = operand = operands[index]
        self._all = input_value(index, operand.dtype, operand.shape[-1])
        self._colours, self._with_alpha = colours, with_alpha
        self.colours = self._all.pick(0, operand.colours)
        self.alpha = constant(full_scale(operand.dtype), operand.dtype)
        if operand.alpha:
            self.alpha = self._all.pick(operand.shape[-1] - 1, operand.shape[-1])

    def channel(self, index: int) -> "OperandSamples":
        """Only that one of its stored channels, as a colour. An alpha has no units, and is never missing."""
        one, units = copy(self), self.operand.scaling
        one.colours, one._colours, one._with_alpha = self._all.pick(index, index + 1), 1, False
        if index >= self.operand.colours:
            one.colours = to_full_scale(one.colours, self.operand.dtype, self.operand.working_dtype)
            one.operand = Operand("operand", one.colours.dtype, (), (), (), colours=1)
        elif units:
            one.operand = self.operand._replace(
                scaling=units._replace(scales=units.scales[index:][:1], offsets=units.offsets[index:][:1])
            )
        return one

    def alpha_as(self, dtype: str) -> Value:
        if not self.operand.alpha:
            return constant(full_scale(dtype), dtype)
        return to_full_scale(self.alpha, self.operand.dtype, dtype)

    def _joined(self, colours: Value, alpha: Value) -> Value:
        if not self._with_alpha:
            return colours
        has_them_all = self.operand.alpha and self.operand.colours == self._colours
        if has_them_all and colours is self.colours and alpha is self.alpha:
            return self._all
        return concat(colours.spread(self._colours), alpha)

    @property
    def stored(self) -> Value:
        return self._joined(self.colours, self.alpha)

    def converted(self, dtype: str | None = None, alpha_type: str | None = None) -> Value:
        """The channels in the units that are meant, but not dequantized. Their type is `dtype`, or `seen_as`.

        Alpha is at the full scale of `alpha_type`, or of `seen_as`.
        """
        operand, x = self.operand, self.colours
        dtype = dtype or operand.working_dtype
        if operand.rescale:
            x = to_full_scale(x, operand.dtype, operand.rescale, operand.maximum)
        if operand.scaling:
            x = x.astype("float64") * operand.scaling.scales + operand.scaling.offsets
        if operand.premultiply:
            x = x.astype("float64") * self.alpha_as("float64")
        alpha_type = alpha_type or operand.working_dtype
        alpha = self.alpha if alpha_type == operand.dtype else self.alpha_as(alpha_type)
        return self._joined(x.astype(dtype), alpha.astype(dtype))

    def real(self, work: str) -> Value:
        """The channels' real values, in a float type."""
        quant = self.operand.quant
        return (dequantized(self.stored, quant) if quant else self.converted()).astype(work)

    @property
    def missing_colours(self) -> Value | None:
        operand, by_value = self.operand, None
        if operand.nodata is not None:
            x = self.colours.astype("float32") if operand.dtype in FLOAT_TYPES[:2] else self.colours
            marked = constant(operand.nodata, operand.dtype)
            by_value = x.test("isnan") if isnan(operand.nodata) else x.compare("equal", marked)
        by_mask = None if operand.valid is None else input_value(operand.valid, "uint8", 1).compare("equal", 0)
        return either(by_value, by_mask)

    @property
    def missing(self) -> Value | None:
        """Which of its channels are missing. An alpha never is."""
        colours = self.missing_colours
        if colours is None or not self._with_alpha:
            return colours
        return concat(colours.spread(self._colours), constant(0, "bool"))


def samples_of(recipe: Recipe, index: int) -> OperandSamples:
    """An input with the channels that go through the recipe's formula."""
    return OperandSamples(recipe.operands, index, recipe.colours, recipe.alpha == "data")
