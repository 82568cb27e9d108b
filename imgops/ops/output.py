"""What follows every formula: the output's kind of alpha, missing samples, and the alpha channel."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from math import isnan, nan, prod

from imgops.core.dtypes import FLOAT_TYPES, full_scale, next_to_nodata
from imgops.core.recipe import Operand, Recipe, StoreParams
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, concat, constant, either, where
from imgops.kernels.formula import Formula
from imgops.kernels.storing import Stored, stored, to_full_scale
from imgops.ops.samples import OperandSamples


def mask_store(sides: Sequence[Operand], output_format: str | None, dtype: str = "uint8") -> StoreParams:
    """Return how a mask of true and false is stored. A TIFF also marks where an input was missing."""
    marks_missing = output_format == "tif" and any(side.has_missing for side in sides)
    return StoreParams(dtype, masked=marks_missing, masked_where="any")


def least_alpha(sides: Sequence[OperandSamples], recipe: Recipe) -> Value | None:
    """The smallest of their alphas, if the result keeps one."""
    if recipe.alpha == "data" or not recipe.spec.alpha:
        return None
    alphas = [side.alpha_as(recipe.store.before_alpha.dtype) for side in sides if side.operand.alpha]
    return reduce(Value.minimum, alphas) if alphas else sides[0].alpha_as(recipe.store.before_alpha.dtype)


def _met_with_alpha(colours: Value, alpha: Value, store: StoreParams) -> Stored:
    if store.by_alpha == "multiply":
        return stored(colours * alpha, store)
    clear = alpha.compare("equal", 0)
    samples, clipped = stored(where(clear, 0, colours / alpha), store)
    return Stored(samples, either(clipped, clear & colours.compare("not_equal", 0)))


def _stretched(result: Stored, store: StoreParams, channels: int, ends_in_alpha: bool) -> Stored:
    """Bring a deep photo's full scale to that of the type. An alpha is read at the type's already."""
    assert store.stretch_from
    factor = Fraction(full_scale(store.dtype), store.stretch_from)
    factors = (*[factor] * (channels - 1), Fraction(1)) if ends_in_alpha else factor
    samples, clipped = stored(Exact(result.samples) * factors, StoreParams(store.dtype))
    return Stored(samples, either(result.clipped, clipped))


def _off_nodata(samples: Value, store: StoreParams) -> tuple[Value, Value | None]:
    """The samples, with any that would be taken for nodata moved beside it; and where those are."""
    if store.nodata is None or isnan(store.nodata):
        return samples, None
    taken = samples.compare("equal", constant(store.nodata, store.dtype))
    beside = constant(next_to_nodata(store.nodata, store.dtype), store.dtype)
    return where(taken, beside, samples).astype(store.dtype), taken


def finished(recipe: Recipe, result: Stored, alpha: Value | None, missing: Value | None, count: bool) -> Formula:
    """The formula of the whole result, given its colours and its alpha as `recipe.store.first` has them.

    Its outputs: the samples; where they were clipped; where they gave way to nodata; which pixels are missing.
    """
    store, channels = recipe.store, recipe.shape[-1] - (alpha is not None)
    if store.by_alpha and alpha is not None:
        result = _met_with_alpha(result.samples, alpha, store)
        alpha = to_full_scale(alpha, store.before_alpha.dtype, store.dtype)
    if store.stretch_from:
        result = _stretched(result, store, channels, ends_in_alpha=recipe.spec.alpha and alpha is None)
    samples, nodata_collisions = _off_nodata(result.samples, store)
    clipped = either(result.clipped, nodata_collisions)
    if nodata_collisions is not None and result.clipped is not None:
        nodata_collisions = nodata_collisions & ~result.clipped
    if missing is not None:
        blank = store.nodata if store.nodata is not None else nan if store.dtype in FLOAT_TYPES else 0
        samples = where(missing, constant(blank, store.dtype), samples).astype(store.dtype)
        clipped, nodata_collisions = (
            None if each is None else each & ~missing for each in (clipped, nodata_collisions)
        )
    samples = samples.spread(channels) if alpha is None else concat(samples.spread(channels), alpha.astype(store.dtype))
    counted = [each.spread(channels) if count and each is not None else None for each in (clipped, nodata_collisions)]
    masked = None
    if store.masked and missing is not None:
        masked = missing.pick(0, min(missing.channels, recipe.colours)).fold(store.masked_where)
    return Formula(samples, *counted, masked, samples=prod(recipe.shape))
