"""A picture read as a weight, or as on and off: for `multiply` and for --ignore."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from imgops.core.recipe import ArithmeticParams, Operand, Recipe
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import P
from imgops.ops.samples import OperandSamples


def own_samples(operands: Sequence[Operand], index: int) -> OperandSamples:
    return OperandSamples(operands, index, operands[index].colours)


def switched_on(mask: OperandSamples) -> Value:
    """Where a mask is on: it has colour and is not fully transparent. A silhouette needs no colour."""
    operand, shows = mask.operand, mask.alpha.compare("not_equal", 0)
    if operand.silhouette:
        return shows
    # Lossy compression turns black into noise.
    lit = mask.colours > operand.full_scale // 2 if operand.lossy else mask.colours.compare("not_equal", 0)
    lit = lit if mask.missing_colours is None else lit & ~mask.missing_colours
    lit = lit if operand.paged else lit.fold("any")
    return lit & shows if operand.alpha else lit


class Look(NamedTuple):
    """What a mask or a weight looks like."""

    largest: float
    on: bool
    transparent: bool
    coloured: bool

    def merge(self, other: Self) -> Self:
        return type(self)(*map(max, self, other))  # type: ignore[arg-type]


@lru_cache(maxsize=16)
def _look_formula(operands: tuple[Operand, ...], index: int, checks_grey: bool) -> Formula:
    mask = own_samples(operands, index)
    colours = mask.colours if mask.missing is None else where(mask.missing, 0, mask.colours)
    by_alpha = [switched_on(mask), mask.alpha.compare("equal", 0)] if operands[index].alpha else [None, None]
    return Formula(colours, *by_alpha, colours.compare("not_equal", colours.pick(0, 1)) if checks_grey else None)


class LookProbe(Measurement):
    sample_bytes = 2

    def __init__(self, index: int, bright: float, has_alpha: bool, checks_grey: bool) -> None:
        self.reads, self._bright, self._has_alpha, self._checks_grey = (index,), bright, has_alpha, checks_grey

    def accumulate(self, block: Block, recipe: Recipe) -> Look:
        colours, *truths = evaluate(_look_formula(recipe.operands, (self.reads or ())[0], self._checks_grey), block)
        device = block.device
        found = [truth is not None and device.number(device.xp.any(truth)) for truth in truths]
        return Look(device.number(device.xp.max(colours)), *found)

    def is_settled(self, tally: Look) -> bool:
        return tally.largest >= self._bright and (tally.on or not self._has_alpha) and not self._checks_grey


class Translucency(NamedTuple):
    found: bool

    def merge(self, other: Self) -> Self:
        return type(self)(self.found or other.found)


class TranslucencyProbe(Measurement):
    """Finds out whether an input has an alpha that is less than opaque, in all its rows or only in some."""

    sample_bytes = 1

    def __init__(self, index: int, opaque: float, rows: Sequence[tuple[int, int]] | None = None) -> None:
        self.reads, self.rows, self._index, self._opaque = (index,), rows, index, opaque

    def accumulate(self, block: Block, recipe: Recipe) -> Translucency:
        device, alpha = block.device, block.arrays[self._index][..., -1]
        return Translucency(device.number(device.xp.min(device.widened(alpha))) != self._opaque)

    def is_settled(self, tally: Translucency) -> bool:
        return tally.found


def inspect_mask(recipe: Recipe[P], index: int, name: str) -> Passes[Recipe[P]]:
    """Find out whether it is a silhouette, and refuse a lossy one that is too dim to be on anywhere."""
    operand = recipe.operands[index]
    if not (operand.alpha or operand.lossy):
        return recipe
    half = operand.full_scale / 2 if operand.lossy else 0
    look = yield LookProbe(index, half, operand.alpha, checks_grey=False)
    silhouette = look.transparent and not look.on
    if 0 < look.largest < half and not silhouette:
        raise OperandError(
            f"{name} is compressed with loss, so it is on only from half of full scale, but it reaches only "
            f"{look.largest}; save the mask as a PNG, or brighten it with imgops normalize"
        )
    return recipe.with_operand(index, silhouette=silhouette)


def inspect_weight(
    recipe: Recipe[ArithmeticParams], index: int, name: str, bright: bool, checks_grey: bool
) -> Passes[Look]:
    """Refuse a weight that should be `bright` but looks like labels."""
    full = recipe.params.scale.denominator
    look = yield LookProbe(index, full / 8 * bright, has_alpha=False, checks_grey=checks_grey)
    if bright and 0 < look.largest < full / 8:
        raise OperandError(
            f"{name} reaches only {look.largest} of {full}, so it looks like labels or shallower data and not a "
            f"weight; use --mask for on and off, or --scale to say what a step is worth (1/{full} for a weight)"
        )
    return look
