"""Works out what a block of any result should be.

`Verifier` compares the real block with this. It calls the operation's reference implementation, and then redoes the
last steps of `ops/output.py`: converting between straight and premultiplied alpha, stretching a 9- to 15-bit photo to
16 bits, moving valid samples off the nodata value, and filling in missing samples.
"""

from math import isnan
from typing import Any, NamedTuple, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, next_to_nodata
from imgops.core.params import (
    ArithmeticParams,
    CalcParams,
    CombineParams,
    CopyParams,
    FlatfieldParams,
    LcnParams,
    LrnParams,
    MaskParams,
    MinMaxParams,
    NormParams,
    VerdictParams,
    ZScoreParams,
)
from imgops.core.recipe import Recipe, Statistics, StoreParams
from imgops.engine.blocks import Block
from imgops.verify import arithmetic, calc, combine, compare, cv, normalize
from imgops.verify.samples import ReferenceSamples, align_quantization, convert_full_scale
from imgops.verify.storing import Bounds, OperationReference, bounds_between, exact_bounds, store_values

_UINT16_WHITE = 65535


class ExpectedBlock(NamedTuple):
    """What a block of the result must be, without its halo."""

    low: Array  # the lowest and the highest accepted value of each sample
    high: Array
    min_clipped: int  # the lowest and the highest accepted count of clipped samples
    max_clipped: int
    missing: Array  # the pixels that the output's validity mask must mark, if it has one
    undetermined: Array | None = None  # the samples for which any value is accepted; None if there are none


def compute_expected_block(
    block: Block, recipe: Recipe, statistics: Statistics, alpha_only_masks: dict[int, bool]
) -> ExpectedBlock:
    """Return what the result must be for a block of the inputs.

    `alpha_only_masks` says, by input index, which masks have their shape only in their alpha.
    """
    store = recipe.store
    if store.quant:
        store = store._replace(quant=align_quantization(store.quant, block.outer_region))
    bounds, missing, alpha, undetermined = _run_reference(
        block, recipe._replace(store=store), statistics, alpha_only_masks
    )
    has_separate_alpha = recipe.spec.has_alpha and recipe.alpha_mode != "data"
    channels = recipe.shape[-1] - has_separate_alpha
    shape = (*block.extent, channels)

    if store.alpha_conversion and alpha is not None:
        bounds = _apply_alpha(bounds, alpha, store)
        alpha = convert_full_scale(alpha, "float64", store.dtype)
    if store.stretch_from:
        ends_in_alpha = recipe.spec.has_alpha and not has_separate_alpha
        bounds = _stretch_to_uint16(bounds, store.stretch_from, channels, ends_in_alpha)
    bounds = _move_off_nodata(bounds, store)
    is_missing: Any = np.broadcast_to(False if missing is None else missing, shape)
    if missing is not None:
        bounds = bounds.map_ends(lambda end: np.where(is_missing, _fill_value(store), end))

    def count_unless_missing(flags: Any) -> int:
        return int(np.count_nonzero((flags & ~is_missing)[block.inner])) if np.any(flags) else 0

    undetermined = np.broadcast_to(undetermined, shape) if np.any(undetermined) else np.False_
    min_clipped = count_unless_missing(bounds.surely_clipped & ~undetermined)
    max_clipped = count_unless_missing(bounds.maybe_clipped) + int(np.count_nonzero(undetermined))

    bounds = bounds.map_ends(lambda end: np.broadcast_to(end, shape))
    if has_separate_alpha and alpha is not None:
        alpha_channel = np.broadcast_to(alpha, (*block.extent, 1))
        bounds = bounds.map_ends(lambda end: np.concatenate([end, alpha_channel], axis=-1))
    undetermined_samples = None
    if undetermined.any():
        never_in_alpha = np.zeros((*block.extent, int(has_separate_alpha)), bool)
        undetermined_samples = np.concatenate([undetermined, never_in_alpha], axis=-1)

    missing_pixels = is_missing
    if store.has_mask:
        any_or_all = np.any if store.masked_where == "any" else np.all
        missing_pixels = any_or_all(is_missing[block.inner][..., : recipe.colour_count], axis=-1, keepdims=True)
    low, high = bounds.low[block.inner], bounds.high[block.inner]
    return ExpectedBlock(low, high, min_clipped, max_clipped, missing_pixels, undetermined_samples)


def _run_reference(
    block: Block, recipe: Recipe, statistics: Statistics, alpha_only_masks: dict[int, bool]
) -> OperationReference:
    """Call the reference implementation of the recipe's operation. A new operation gets its case here."""
    params = recipe.params
    assert not isinstance(params, VerdictParams)  # a verdict stores no result
    match params:
        case ArithmeticParams():
            return arithmetic.compute_reference(block, recipe, params, alpha_only_masks)
        case CalcParams():
            return calc.compute_reference(block, recipe, params)
        case CombineParams():
            return combine.compute_reference(block, recipe, params)
        case MaskParams():
            return compare.compute_reference(block, recipe, params)
        case MinMaxParams() | ZScoreParams() | NormParams() | LrnParams() | LcnParams() | FlatfieldParams():
            return normalize.compute_reference(block, recipe, params, statistics)
        case CopyParams():
            a = ReferenceSamples.from_block(block, recipe, 0)
            return OperationReference(exact_bounds(a.stored_values), None, a.alpha)
    assert_never(params)


def _apply_alpha(colours: Bounds, alpha: Array, store: StoreParams) -> Bounds:
    """Multiply or divide the colours by alpha, and store them. A colour divided by 0 becomes 0, and is clipped."""
    if store.alpha_conversion == "multiply":
        divides_by_zero = np.zeros(alpha.shape, bool)
        ends = [cv.multiply(end, alpha) for end in (colours.low, colours.high)]
    else:
        divides_by_zero = alpha == 0
        ends = [np.where(divides_by_zero, 0, cv.divide(end, alpha)) for end in (colours.low, colours.high)]
    bounds = bounds_between(store_values(np.minimum(*ends), store), store_values(np.maximum(*ends), store))
    may_be_black = (colours.low <= 0) & (colours.high >= 0)
    is_black = (colours.low == 0) & (colours.high == 0)
    return bounds.add_clipped(divides_by_zero & ~may_be_black, divides_by_zero & ~is_black)


def _stretch_to_uint16(bounds: Bounds, white: int, channels: int, ends_in_alpha: bool) -> Bounds:
    """Scale the colours of a 9- to 15-bit photo so that `white` becomes 65535. Alpha already has that full scale."""
    whites = np.full(channels, white, np.float64)
    if ends_in_alpha:
        whites[-1] = _UINT16_WHITE

    def stretch(end: Array) -> Bounds:
        return store_values(cv.divide(cv.multiply(end, _UINT16_WHITE), whites), StoreParams("uint16"))

    stretched = bounds_between(stretch(bounds.low), stretch(bounds.high))
    return stretched.add_clipped(bounds.surely_clipped, bounds.maybe_clipped)


def _move_off_nodata(bounds: Bounds, store: StoreParams) -> Bounds:
    """Return bounds that accept the value adjacent to nodata wherever a valid sample may equal the nodata value."""
    nodata = store.nodata
    if nodata is None or isnan(nodata):
        return bounds
    adjacent = next_to_nodata(nodata, store.dtype)
    low, high = bounds.low, bounds.high
    collides = (low == nodata) & (high == nodata)
    may_collide = (low == nodata) | (high == nodata) | ((low < nodata) & (nodata < high))
    low = np.where(collides | (may_collide & (adjacent < low)), adjacent, low)
    high = np.where(collides | (may_collide & (adjacent > high)), adjacent, high)
    return bounds._replace(low=low, high=high).add_clipped(collides, may_collide)


def _fill_value(store: StoreParams) -> float:
    """Return what a missing sample must be stored as."""
    if store.nodata is not None:
        return store.nodata
    return np.nan if store.dtype in FLOAT_TYPES else 0
