"""The last steps of every operation's formula, which turn its colours into the samples that are written.

They convert between straight and premultiplied alpha, stretch a 9- to 15-bit photo to 16 bits, keep valid samples off
the nodata value, fill in missing samples and append the alpha channel.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from math import isnan, nan, prod

from imgops.core.dtypes import FLOAT_TYPES, full_scale, next_to_nodata
from imgops.core.recipe import Operand, Recipe, StoreParams
from imgops.core.results import ClipCause
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, any_of, concat, constant, where
from imgops.kernels.formula import Formula
from imgops.kernels.storing import OutputValue, to_full_scale, to_output_type
from imgops.ops.samples import OperandSamples


class OutputFormula(Formula):
    """The formula of a whole result. It has these outputs, and each but the first is None if it can be true nowhere.

    - samples: what is written.
    - clipped: where a valid sample did not fit, or was moved off the nodata value.
    - missing_pixels: what the output's validity mask marks as missing. None if the output has no such mask.
    """

    # For each cause of clipping that may occur: a formula whose one output is where it does. They are kept apart, so
    # that they need only be run on the few blocks in which something is clipped.
    clip_causes: dict[ClipCause, Formula]


def build_output_formula(
    recipe: Recipe, colours: OutputValue, alpha: Value | None, missing: Value | None, marks_clipped: bool
) -> OutputFormula:
    """Return the formula of the whole result, given its colours and alpha in the type of `recipe.store.before_alpha`.

    `alpha` is None if the result has none, or has it among `colours`. `missing` is where the result is missing.
    Clipped samples are marked only with `marks_clipped`.
    """
    store = recipe.store
    channels = recipe.shape[-1] if alpha is None else recipe.shape[-1] - 1

    lost_under_alpha = None
    if store.alpha_conversion and alpha is not None:
        colours, lost_under_alpha = _apply_alpha(colours.samples, alpha, store)
        alpha = to_full_scale(alpha, store.before_alpha.dtype, store.dtype)
    if store.stretch_from:
        ends_in_alpha = recipe.spec.has_alpha and alpha is None
        colours = _stretch_to_full_scale(colours, store, channels, ends_in_alpha)

    samples, nodata_collisions = _move_off_nodata(colours.samples, store)
    if missing is not None:
        samples = where(missing, constant(_fill_value(store), store.dtype), samples).astype(store.dtype)
    samples = samples.broadcast_channels(channels)
    if alpha is not None:
        samples = concat(samples, alpha.astype(store.dtype))

    def mark_valid(flag: Value | None) -> Value | None:
        flag = _except_where(flag, missing)
        return flag.broadcast_channels(channels) if marks_clipped and flag is not None else None

    missing_pixels = None
    if store.has_mask and missing is not None:
        missing_colours = missing.slice_channels(0, min(missing.channels, recipe.colour_count))
        missing_pixels = missing_colours.reduce_channels(store.masked_where)
    clipped = mark_valid(any_of(colours.clipped, nodata_collisions))
    formula = OutputFormula(samples, clipped, missing_pixels, sample_count=prod(recipe.shape))

    causes: dict[ClipCause, Value | None] = {
        "nodata": mark_valid(_except_where(nodata_collisions, colours.clipped)),
        "undefined": mark_valid(colours.undefined),
        "transparent": mark_valid(lost_under_alpha),
    }
    formula.clip_causes = {
        cause: Formula(flag, sample_count=formula.sample_count) for cause, flag in causes.items() if flag is not None
    }
    return formula


def minimum_alpha(operands: Sequence[OperandSamples], recipe: Recipe) -> Value | None:
    """Return the smallest of the operands' alphas. Return None if the result has no alpha, or treats it as data."""
    if recipe.alpha_mode == "data" or not recipe.spec.has_alpha:
        return None
    dtype = recipe.store.before_alpha.dtype
    alphas = [samples.alpha_as(dtype) for samples in operands if samples.operand.has_alpha]
    return reduce(Value.minimum, alphas) if alphas else operands[0].alpha_as(dtype)


def store_for_mask(operands: Sequence[Operand], output_format: str | None, dtype: str = "uint8") -> StoreParams:
    """Return how a true/false result is stored. A TIFF also gets a validity mask if an input may be missing."""
    marks_missing = output_format == "tif" and any(operand.has_missing for operand in operands)
    return StoreParams(dtype, has_mask=marks_missing, masked_where="any")


def _apply_alpha(colours: Value, alpha: Value, store: StoreParams) -> tuple[OutputValue, Value | None]:
    """Multiply or divide the colours by alpha, as the output's format needs. Return them stored, and which were lost.

    A colour that is divided by an alpha of 0 becomes 0. Unless it was 0 already, it is lost, and counts as clipped.
    """
    if store.alpha_conversion == "multiply":
        return to_output_type(colours * alpha, store), None
    is_transparent = alpha.compare("equal", 0)
    is_lost = is_transparent & colours.compare("not_equal", 0)
    stored = to_output_type(where(is_transparent, 0, colours / alpha), store)
    return stored._replace(clipped=any_of(stored.clipped, is_lost)), is_lost


def _stretch_to_full_scale(colours: OutputValue, store: StoreParams, channels: int, ends_in_alpha: bool) -> OutputValue:
    """Scale a 9- to 15-bit photo's samples up to the type's full scale, except alpha, which has that already."""
    assert store.stretch_from
    factor = Fraction(full_scale(store.dtype), store.stretch_from)
    factors = (factor,) * (channels - 1) + (Fraction(1),) if ends_in_alpha else factor
    return to_output_type(Exact(colours.samples) * factors, StoreParams(store.dtype)).after(colours)


def _move_off_nodata(samples: Value, store: StoreParams) -> tuple[Value, Value | None]:
    """Replace samples that equal the nodata value by an adjacent value. Return the samples, and which were replaced."""
    if store.nodata is None or isnan(store.nodata):
        return samples, None
    collides = samples.compare("equal", constant(store.nodata, store.dtype))
    adjacent = constant(next_to_nodata(store.nodata, store.dtype), store.dtype)
    return where(collides, adjacent, samples).astype(store.dtype), collides


def _fill_value(store: StoreParams) -> float:
    """Return what a missing sample is stored as: the nodata value, or else NaN in floats and 0 in integers."""
    if store.nodata is not None:
        return store.nodata
    return nan if store.dtype in FLOAT_TYPES else 0


def _except_where(flag: Value | None, excluded: Value | None) -> Value | None:
    """Return where `flag` is true and `excluded` is not. None means nowhere."""
    return flag if flag is None or excluded is None else flag & ~excluded
