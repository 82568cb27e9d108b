"""What a block of any result should be: the operation's twin, then the output's kind of alpha and missing samples."""

from math import isnan
from typing import Any, NamedTuple, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, next_to_nodata
from imgops.core.recipe import (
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
    Recipe,
    Statistics,
    StoreParams,
    VerdictParams,
    ZScoreParams,
)
from imgops.engine.blocks import Block
from imgops.verify import arithmetic, calculation, comparison, cv, normalization, reduction
from imgops.verify.sides import Expected, Side, full_scale_as, placed
from imgops.verify.storing import Bounds, between, exactly, stored


class Result(NamedTuple):
    low: Array
    high: Array
    clipped: tuple[int, int]  # the fewest samples that can have been, and the most
    missing: Array  # the pixels that a mask marks
    open: Array | None = None  # the samples that any value passes for


def _of_operation(block: Block, recipe: Recipe, statistics: Statistics, silhouettes: dict[int, bool]) -> Expected:
    params = recipe.params
    assert not isinstance(params, VerdictParams)  # a verdict stores no result
    match params:
        case ArithmeticParams():
            return arithmetic.expect(block, recipe, params, silhouettes)
        case CalcParams():
            return calculation.expect(block, recipe, params)
        case CombineParams():
            return reduction.expect(block, recipe, params)
        case MaskParams():
            return comparison.expect(block, recipe, params)
        case MinMaxParams() | ZScoreParams() | NormParams() | LrnParams() | LcnParams() | FlatfieldParams():
            return normalization.expect(block, recipe, params, statistics)
        case CopyParams():
            a = Side.of(block, recipe, 0)
            return Expected(exactly(a.values), None, a.alpha)
    assert_never(params)


def _met_with_alpha(colours: Bounds, alpha: Array, store: StoreParams) -> Bounds:
    if store.by_alpha == "multiply":
        ends, clear = [cv.multiply(end, alpha) for end in colours[:2]], np.zeros(alpha.shape, bool)
    else:
        ends = [np.where(alpha == 0, 0, cv.divide(end, alpha)) for end in colours[:2]]
        clear = alpha == 0
    bounds = between(stored(np.minimum(*ends), store), stored(np.maximum(*ends), store))
    may_be_black = (colours.low <= 0) & (colours.high >= 0)
    is_black = (colours.low == 0) & (colours.high == 0)
    return bounds.also_clipped(clear & ~may_be_black, clear & ~is_black)


def _stretched(bounds: Bounds, white: int, channels: int, ends_in_alpha: bool) -> Bounds:
    """Bring a deep photo's white to 65535. An alpha is opaque at that already."""
    whites = np.array([white] * (channels - ends_in_alpha) + [65535] * ends_in_alpha, np.float64)
    low, high = (stored(cv.divide(cv.multiply(end, 65535), whites), StoreParams("uint16")) for end in bounds[:2])
    return between(low, high).also_clipped(bounds.clipped, bounds.may_be_clipped)


def _off_nodata(bounds: Bounds, store: StoreParams) -> Bounds:
    if store.nodata is None or isnan(store.nodata):
        return bounds
    nodata, beside = store.nodata, next_to_nodata(store.nodata, store.dtype)
    surely = (bounds.low == nodata) & (bounds.high == nodata)
    perhaps = (bounds.low == nodata) | (bounds.high == nodata) | ((bounds.low < nodata) & (nodata < bounds.high))
    low = np.where(surely | (perhaps & (beside < bounds.low)), beside, bounds.low)
    high = np.where(surely | (perhaps & (beside > bounds.high)), beside, bounds.high)
    return bounds._replace(low=low, high=high).also_clipped(surely, perhaps)


def expected_result(block: Block, recipe: Recipe, statistics: Statistics, silhouettes: dict[int, bool]) -> Result:
    store = recipe.store._replace(quant=recipe.store.quant and placed(recipe.store.quant, block.frame))
    bounds, missing, alpha, is_open = _of_operation(block, recipe._replace(store=store), statistics, silhouettes)
    keeps_alpha = recipe.spec.alpha and recipe.alpha != "data"
    if store.by_alpha and alpha is not None:
        bounds, alpha = _met_with_alpha(bounds, alpha, store), full_scale_as(alpha, "float64", store.dtype)
    if store.stretch_from:
        bounds = _stretched(
            bounds, store.stretch_from, recipe.shape[-1] - keeps_alpha, recipe.spec.alpha and not keeps_alpha
        )
    bounds, shape = _off_nodata(bounds, store), (*block.extent, recipe.shape[-1] - keeps_alpha)
    absent: Any = np.broadcast_to(False if missing is None else missing, shape)
    if missing is not None:
        blank = store.nodata if store.nodata is not None else np.nan if store.dtype in FLOAT_TYPES else 0
        bounds = bounds.each(lambda x: np.where(absent, blank, x))
    is_open = np.broadcast_to(is_open, shape) if np.any(is_open) else np.False_
    surely, perhaps = bounds.clipped & ~is_open, bounds.may_be_clipped
    fewest, most = (
        int(np.count_nonzero((truth & ~absent)[block.inner])) if np.any(truth) else 0 for truth in (surely, perhaps)
    )
    bounds = bounds.each(lambda x: np.broadcast_to(x, shape))
    if keeps_alpha and alpha is not None:
        bounds = bounds.each(lambda x: np.concatenate([x, np.broadcast_to(alpha, (*shape[:-1], 1))], axis=-1))
    open_samples = None
    if is_open.any():
        most += int(np.count_nonzero(is_open))
        open_samples = np.concatenate([is_open, np.zeros((*shape[:-1], int(keeps_alpha)), bool)], axis=-1)
    pixels = absent
    if store.masked:
        fold = np.any if store.masked_where == "any" else np.all
        pixels = fold(absent[block.inner][..., : recipe.colours], axis=-1, keepdims=True)
    return Result(bounds.low[block.inner], bounds.high[block.inner], (fewest, most), pixels, open_samples)
