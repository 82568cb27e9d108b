"""The verifier's own view of an input's channels, and of what they mean."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.dtypes import full_scale
from imgops.core.option_values import Quantization
from imgops.core.recipe import Operand, Recipe, StoreParams
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.verify import cv
from imgops.verify.storing import Bounds, narrow, stored


class Expected(NamedTuple):
    """What an operation should give for a block, as `recipe.store.first` has it."""

    colours: Bounds
    missing: Array | None = None
    alpha: Array | None = None  # used if the result keeps one
    open: Any = False  # where a function's last digit could make the value anything


def placed(quant: Quantization, frame: Region) -> Any:
    """The quantization with its scales and zero points as arrays that lie as a block does."""

    def lying(values: Sequence[float]) -> Array:
        row = np.array(values, np.float64)
        if quant.axis == -1 or len(row) == 1:
            return row
        return np.expand_dims(row[frame[len(frame) + 1 + quant.axis]], tuple(range(1, -quant.axis)))

    return quant._replace(scales=lying(quant.scales), zero_points=lying(quant.zero_points))  # type: ignore[arg-type]


def dequantized(x: Array, quant: Any) -> Array:
    """The quantization has been `placed`."""
    steps = narrow(cv.subtract(x, quant.zero_points), "float32")
    return narrow(cv.multiply(steps, narrow(quant.scales, "float32")), "float32")


def full_scale_as(x: Array, old: str, new: str, maximum: int | None = None) -> Array:
    if old == new and maximum is None:
        return x
    shares = cv.divide(cv.multiply(x, full_scale(new)), maximum or full_scale(old))
    if new.endswith("float16") and old != "float64" and not old.endswith("int32"):
        shares = narrow(shares, "float32")
    return stored(shares, StoreParams(new)).low


def _is_nodata(values: Array, nodata: float, stored_as: np.dtype[Any]) -> Array:
    value = np.array(nodata).astype(stored_as).astype(np.float64)
    return np.isnan(values) if np.isnan(value) else values == value


class Side(NamedTuple):
    """One input's samples, as float64."""

    values: Array  # the channels that are computed, as stored
    alpha: Array  # as stored; opaque if there is none
    missing: Array | None
    operand: Operand  # with its quantization `placed`
    colours: int

    @classmethod
    def of(cls, block: Block, recipe: Recipe, index: int, colours: int = 0, with_alpha: bool | None = None) -> Self:
        """By default with the channels that go through the recipe's formula."""
        operand = recipe.operands[index]
        operand = operand._replace(quant=operand.quant and placed(operand.quant, block.frame))
        mask = None if operand.valid is None else block.arrays[operand.valid]
        with_alpha = recipe.alpha == "data" if with_alpha is None else with_alpha
        return cls.of_samples(block.arrays[index], operand, mask, colours or recipe.colours, with_alpha)

    @classmethod
    def of_samples(cls, x: Array, operand: Operand, mask: Array | None, colours: int, with_alpha: bool) -> Self:
        """`mask` is 0 where they are missing."""
        opaque = np.full((1,) * x.ndim, float(full_scale(operand.dtype)))
        alpha = x[..., -1:].astype(np.float64) if operand.alpha else opaque
        values = np.empty((*x.shape[:-1], colours + with_alpha))
        values[..., :colours] = x[..., : operand.colours]
        values[..., colours:] = alpha
        if not operand.has_missing:
            return cls(values, alpha, None, operand, colours)
        missing = np.zeros(values.shape, bool)
        if operand.nodata is not None:
            missing |= _is_nodata(values, operand.nodata, x.dtype)
        if mask is not None:
            missing |= mask == 0
        missing[..., colours:] = False
        return cls(values, alpha, missing, operand, colours)

    @classmethod
    def own(cls, block: Block, recipe: Recipe, index: int) -> Self:
        """With just its own colours."""
        return cls.of(block, recipe, index, recipe.operands[index].colours, with_alpha=False)

    @property
    def unrounded(self) -> Array:
        """The values that the formula is about: dequantized, in real units, or brought to the others' scale."""
        operand = self.operand
        if operand.quant:
            return dequantized(self.values, operand.quant)
        x = self.values
        if operand.rescale:
            x = full_scale_as(x, operand.dtype, operand.rescale, operand.maximum)
            x[..., self.colours :] = self.alpha_as(operand.rescale)  # which no declared maximum applies to
        if not (operand.scaling or operand.premultiply):
            return x
        colours = x[..., : self.colours]
        if operand.scaling:
            colours = cv.add(cv.multiply(colours, np.array(operand.scaling.scales)), np.array(operand.scaling.offsets))
        if operand.premultiply:
            colours = cv.multiply(colours, self.alpha_as("float64"))
        x = np.empty_like(x)
        x[..., : self.colours], x[..., self.colours :] = colours, self.alpha_as(operand.working_dtype)
        return x

    @property
    def real(self) -> Array:
        """The same, in the type in which the formula meets them."""
        converted = self.operand.scaling or self.operand.premultiply
        return narrow(self.unrounded, self.operand.working_dtype) if converted else self.unrounded

    def alpha_as(self, dtype: str) -> Array:
        return full_scale_as(self.alpha, self.operand.dtype, dtype)


def least_alpha(sides: Sequence[Side], dtype: str) -> Array:
    return reduce(
        np.minimum, [side.alpha_as(dtype) for side in [each for each in sides if each.operand.alpha] or sides]
    )


def any_of(truths: Iterable[Array | None]) -> Array | None:
    present = [truth for truth in truths if truth is not None]
    return reduce(np.logical_or, present) if present else None


def is_on(x: Array, operand: Operand, silhouette: bool) -> Array:
    colours = x[..., : operand.colours]
    lit = cv.compare("ge", colours, operand.full_scale / 2) if operand.lossy else cv.compare("ne", colours, 0)
    if operand.nodata is not None:
        lit &= ~_is_nodata(colours.astype(np.float64), operand.nodata, x.dtype)
    on: Any = (lit if operand.paged else lit.any(axis=-1, keepdims=True)) | silhouette
    return on & cv.compare("ne", x[..., -1:], 0) if operand.alpha else on


class Ink(NamedTuple):
    """Whether a mask shows any colour, and whether any of it is transparent."""

    shows_colour: bool
    has_holes: bool

    def merge(self, other: Self) -> Self:
        return type(self)(self.shows_colour or other.shows_colour, self.has_holes or other.has_holes)


class InkProbe(Measurement):
    def accumulate(self, block: Block, recipe: Recipe) -> Ink:
        x = block.arrays[0]
        return Ink(bool(is_on(x, recipe.operands[0], False).any()), bool(cv.compare("eq", x[..., -1], 0).any()))
