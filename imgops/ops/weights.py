"""Images that are used as a weight or as an on/off mask, by `multiply` and by --ignore.

This says where a mask is on, and has the passes that check a mask, a weight or an alpha before it is used. A mask here
is an image that the user gives, not a file's validity mask. An *alpha-only* mask is one that is black wherever it is
visible, so that only its alpha shows a shape.
"""

from collections.abc import Sequence
from functools import lru_cache
from shlex import quote
from typing import NamedTuple, Self

from imgops.core.params import ArithmeticParams
from imgops.core.recipe import Operand, Recipe
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import P
from imgops.ops.samples import OperandSamples

_DIMMEST_WEIGHT = 1 / 8  # a weight whose largest sample is below this share of full scale is taken for labels


def unbroadcast_samples(operands: Sequence[Operand], index: int) -> OperandSamples:
    """Return an input's samples with its own colour channels, however many the other inputs have."""
    return OperandSamples(operands, index, operands[index].colour_count)


def mask_is_on(mask: OperandSamples) -> Value:
    """Return where a mask is on, which is where it is neither black, missing nor fully transparent.

    An alpha-only mask is on wherever it is not fully transparent. Channels that are stored as pages are on or off one
    by one; otherwise any channel turns the whole pixel on.
    """
    operand = mask.operand
    is_visible = mask.alpha.compare("not_equal", 0)
    if operand.is_alpha_only_mask:
        return is_visible

    # Lossy compression turns black into noise, so there a mask is on only from half of full scale.
    is_on = mask.colours > operand.full_scale // 2 if operand.lossy else mask.colours.compare("not_equal", 0)
    if mask.missing_colours is not None:
        is_on = is_on & ~mask.missing_colours
    if not operand.channels_are_pages:
        is_on = is_on.reduce_channels("any")
    return is_on & is_visible if operand.has_alpha else is_on


class MaskSummary(NamedTuple):
    """What a pass has found in a mask or a weight."""

    largest: float  # the largest colour sample
    is_on_anywhere: bool  # measured only for an input with alpha
    has_transparent_pixels: bool  # some alpha is 0
    is_coloured: bool  # some pixel's channels differ; measured only with `checks_grey`

    def merge(self, other: Self) -> Self:
        """Return the summary of both: the larger sample, and each flag that is true in either."""
        return type(self)(*map(max, self, other))  # type: ignore[arg-type]


@lru_cache(maxsize=16)
def _summary_formula(operands: tuple[Operand, ...], index: int, checks_grey: bool) -> Formula:
    """Return a formula with the outputs (colours, is_on, is_transparent, is_coloured). Those not needed are None."""
    mask = unbroadcast_samples(operands, index)
    colours = mask.colours if mask.missing is None else where(mask.missing, 0, mask.colours)
    is_on = is_transparent = None
    if operands[index].has_alpha:
        is_on = mask_is_on(mask)
        is_transparent = mask.alpha.compare("equal", 0)
    is_coloured = colours.compare("not_equal", colours.slice_channels(0, 1)) if checks_grey else None
    return Formula(colours, is_on, is_transparent, is_coloured)


class MaskSummaryMeasurement(Measurement):
    """Measures the `MaskSummary` of the input at `index`. `checks_grey` asks it to measure `is_coloured` too."""

    sample_bytes = 2

    def __init__(self, index: int, bright_enough: float, has_alpha: bool, checks_grey: bool) -> None:
        self.reads = (index,)
        self._index = index
        self._bright_enough = bright_enough
        self._has_alpha = has_alpha
        self._checks_grey = checks_grey

    def accumulate(self, block: Block, recipe: Recipe) -> MaskSummary:
        """Return the summary of one block."""
        device = block.device
        colours, *flags = evaluate(_summary_formula(recipe.operands, self._index, self._checks_grey), block)
        is_on, is_transparent, is_coloured = [flag is not None and device.number(device.xp.any(flag)) for flag in flags]
        return MaskSummary(device.number(device.xp.max(colours)), is_on, is_transparent, is_coloured)

    def is_settled(self, summary: MaskSummary) -> bool:
        """Stop the pass once a sample reaches `bright_enough`, unless later blocks could change another answer."""
        may_be_alpha_only = self._has_alpha and not summary.is_on_anywhere
        return summary.largest >= self._bright_enough and not may_be_alpha_only and not self._checks_grey


def inspect_mask(recipe: Recipe[P], index: int, name: str) -> Passes[Recipe[P]]:
    """Return the recipe with `is_alpha_only_mask` set if the mask at `index` is alpha-only.

    Raise an OperandError if the mask is lossy and not black, but too dim to be on anywhere.
    """
    operand = recipe.operands[index]
    if not (operand.has_alpha or operand.lossy):
        return recipe
    threshold = operand.full_scale / 2 if operand.lossy else 0
    summary = yield MaskSummaryMeasurement(index, threshold, operand.has_alpha, checks_grey=False)
    is_alpha_only = summary.has_transparent_pixels and not summary.is_on_anywhere
    if 0 < summary.largest < threshold and not is_alpha_only:
        # Brightening it, or saving it without loss, would turn the compression's noise on too.
        raise OperandError(
            f"{name} is compressed with loss, so it is on only from half of full scale, but it reaches only "
            f"{summary.largest}; make a clean mask of it with "
            f"imgops compare {quote(name)} {summary.largest / 2:g} --op gt --reduce any -o mask.png"
        )
    return recipe.with_operand(index, operand._replace(is_alpha_only_mask=is_alpha_only))


def inspect_weight(
    params: ArithmeticParams, index: int, name: str, must_be_bright: bool, checks_grey: bool
) -> Passes[MaskSummary]:
    """Return the summary of the weight at `index`. Raise an OperandError if it `must_be_bright` but is nearly black."""
    white = params.scale.denominator
    threshold = white * _DIMMEST_WEIGHT if must_be_bright else 0
    summary = yield MaskSummaryMeasurement(index, threshold, has_alpha=False, checks_grey=checks_grey)
    if 0 < summary.largest < threshold:
        raise OperandError(
            f"{name} reaches only {summary.largest} of {white}, so it looks like labels or data of fewer bits, "
            "and not a weight; use --mask for on and off, or --scale 1/N if its white is N "
            f"(--scale 1/{white} for a dim weight)"
        )
    return summary


class Translucency(NamedTuple):
    """Whether any pixel was found to be less than opaque."""

    found: bool

    def merge(self, other: Self) -> Self:
        """Return whether either has found such a pixel."""
        return type(self)(self.found or other.found)


class TranslucencyMeasurement(Measurement):
    """Finds out whether an input's alpha is anywhere below `opaque`. `rows` limits the pass to those row ranges."""

    sample_bytes = 1

    def __init__(self, index: int, opaque: float, rows: Sequence[tuple[int, int]] | None = None) -> None:
        self.reads = (index,)
        self.rows = rows
        self._index = index
        self._opaque = opaque

    def accumulate(self, block: Block, recipe: Recipe) -> Translucency:
        """Return whether one block has such an alpha."""
        device = block.device
        alpha = block.arrays[self._index][..., -1]
        return Translucency(device.number(device.xp.min(device.to_working_type(alpha))) != self._opaque)

    def is_settled(self, translucency: Translucency) -> bool:
        """Stop the pass at the first pixel that is not opaque."""
        return translucency.found
