"""What happens around a formula: channels are packed and spread, and nodata is set aside."""

from collections.abc import Sequence

import numpy as np

from imgops.channels import copy_channels, fold, packed_like  # noqa
from imgops.model import Array
from imgops.ops.samples import Formula, either, to_full_scale
from imgops.spec.dtypes import full_scale
from imgops.spec.recipe import Operand, Recipe


def alpha_of(x: Array, operand: Operand) -> Array:
    """The operand's alpha, which is opaque if it has none."""
    return x[..., -1:] if operand.alpha else np.full((1,) * x.ndim, full_scale(operand.dtype), x.dtype)


def channels_of(x: Array, operand: Operand, colours: int, with_alpha: bool) -> Array:
    """The operand's colours, and after them its alpha if that is asked for."""
    if not with_alpha:
        return x if x.shape[-1] == operand.colours else x[..., : operand.colours]
    if operand.alpha and operand.colours == colours:
        return x
    joined = np.empty((*x.shape[:-1], colours + 1), x.dtype)
    copy_channels(x[..., : operand.colours], joined[..., :colours])
    joined[..., colours:] = alpha_of(x, operand)
    return joined


def formula_input(x: Array, operand: Operand, recipe: Recipe) -> Array:
    return channels_of(x, operand, recipe.colours, recipe.alpha == "data")


def missing_in(x: Array, operand: Operand, colours: int) -> Array | None:
    """Where these channels of an operand are nodata. An alpha that follows the colours never is."""
    if operand.nodata is None:
        return None
    missing = np.isnan(x) if operand.nodata != operand.nodata else x == x.dtype.type(operand.nodata)
    missing[..., colours:] = False
    return missing


def prepare(arrays: Sequence[Array], recipe: Recipe, like: Array) -> tuple[list[Array], Array | None]:
    """The operands as a formula takes them, and where any of them is nodata."""
    inputs, missing = [], None
    for array, operand in zip(arrays, recipe.operands, strict=False):
        x = packed_like(formula_input(array, operand, recipe), like)
        missing = either(missing, missing_in(x, operand, recipe.colours))
        inputs.append(to_full_scale(x, operand.rescale) if operand.rescale else x)
    return inputs, missing


def apply(formulas: Sequence[Formula], inputs: Sequence[Array], out: Array, missing: Array | None, fill: float) -> int:
    """Run one formula, or one for each channel, where no sample is missing. Count what did not fit."""
    if len(formulas) > 1:
        unfit = 0
        for channel, formula in enumerate(formulas):
            lanes = [np.ascontiguousarray(x[..., channel % x.shape[-1], None]) for x in inputs]
            lane = np.empty_like(out[..., :1], order="C")
            gaps = None if missing is None else missing[..., channel % missing.shape[-1], None]
            unfit += apply([formula], lanes, lane, gaps, fill)
            out[..., channel : channel + 1] = lane
        return unfit
    if missing is None or not missing.any():
        marks = formulas[0](*inputs, out)
        return 0 if marks is None else int(np.count_nonzero(marks))
    present = ~np.broadcast_to(missing, out.shape)
    values = np.empty(np.count_nonzero(present), out.dtype)
    out[...] = fill
    if not values.size:
        return 0
    unfit = apply(formulas, [np.broadcast_to(x, out.shape)[present] for x in inputs], values, None, fill)
    out[present] = values
    return unfit
