"""What the methods of `normalize` share: their base class, plan and last steps, and the window sums of lrn and lcn."""

from collections.abc import Sequence
from sys import float_info
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import ImageSpec
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.recipe import Recipe
from imgops.devices import device_of
from imgops.errors import OperandError
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, any_of
from imgops.kernels.storing import to_output_type
from imgops.ops.base import AlignedInputs, InputRequirements, Operation, OperationPlan, P
from imgops.ops.output import OutputFormula, build_output_formula, minimum_alpha
from imgops.ops.samples import samples_of_input

ROWS, COLUMNS, CHANNELS = -3, -2, -1  # the last three working axes
_MAX_PLANAR_CHANNELS = 16  # with more than this, numpy loops over interleaved channels well enough


class NormalizeOperation(Operation[P]):
    """Base class for the methods of `normalize`."""

    measures_statistics = True
    always_needs_channel_axis = False  # the method must know a tensor's channel axis even without --per-channel

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Ask for a tensor's channel axis to be known if channels are treated separately."""
        is_per_channel = options.per_channel or len(options.mean) > 1 or len(options.std) > 1
        return InputRequirements(needs_channel_axis=self.always_needs_channel_axis or is_per_channel)


def plan_normalization(aligned: AlignedInputs, params: P, dtype: str) -> OperationPlan[P]:
    """Return the plan of a method that computes in floats and keeps A's alpha. `dtype` is the default result type."""
    has_alpha = aligned.alpha_mode is not None
    return OperationPlan(params, aligned.choose_store(dtype, has_alpha), has_alpha, computes_in_floats=True)


def build_normalized_formula(
    recipe: Recipe, value: Exact | Value, marks_clipped: bool, missing: Value | None = None
) -> OutputFormula:
    """Return the formula that stores `value` with A's alpha. The result is missing where A is, and at `missing`."""
    a = samples_of_input(recipe, 0)
    colours = to_output_type(value, recipe.store.before_alpha)
    return build_output_formula(recipe, colours, minimum_alpha([a], recipe), any_of(a.missing, missing), marks_clipped)


def require_finite(values: Sequence[Real], statistic: str, name: str) -> None:
    """Raise an OperandError if a statistic overflows float64, because dividing by it would turn every sample into 0."""
    if any(max(value, -value) > float_info.max for value in values):
        raise OperandError(
            f"{name}: the {statistic} is too large for float64; "
            "scale the samples down first, as with imgops multiply FILE 1e-100"
        )


def window_sum(samples: Any, axis: int, weights: Sequence[float]) -> Array:
    """Return each sample plus its weighted neighbours on both sides along an axis, with zeros past the ends.

    `axis` counts from the end, so it is negative. `weights` are for the distances 1, 2 and so on. Every sum is taken in
    the same order, so it does not depend on where a block begins.
    """
    device = device_of(samples)
    total = device.xp.asarray(samples, copy=True)
    trailing_axes = [slice(None)] * (-1 - axis)
    for distance, weight in enumerate(weights[: samples.shape[axis] - 1], start=1):
        weighted = samples if weight == 1 else samples * weight
        later = (..., slice(distance, None), *trailing_axes)
        earlier = (..., slice(None, -distance), *trailing_axes)
        total = device.add_at(total, later, weighted[earlier])
        total = device.add_at(total, earlier, weighted[later])
    return total


def make_planar(samples: Array) -> Array:
    """Return a copy of the same shape in which each channel is contiguous, which is quicker to loop over.

    Only a numpy array with a few interleaved channels is copied. Any other array is returned as it is.
    """
    if not isinstance(samples, np.ndarray):
        return samples
    is_interleaved = samples.shape[-1] != 1 and samples.strides[-1] == samples.itemsize
    if not is_interleaved or samples.shape[-1] > _MAX_PLANAR_CHANNELS:
        return samples
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(samples, -1, 0)), 0, -1)
