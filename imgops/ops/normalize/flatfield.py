"""`normalize --method flatfield`, which corrects for uneven illumination and sensor response.

Each sample becomes (A − dark) / gain × mean(gain). The gain is the flat frame minus the flat's own dark, or minus A's
dark if it has none. Either dark may be a number. A sample whose gain is not above 0 is dead, and becomes NaN, or 0 in
an integer result.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import frexp, nan
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, full_scale, may_differ_in_units
from imgops.core.inputs import CALIBRATION_ROLES, Constant, FrameSet, Role
from imgops.core.option_types import Real
from imgops.core.params import FlatfieldParams
from imgops.core.recipe import Recipe, Statistics
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, build_normalized_formula, plan_normalization, require_finite
from imgops.ops.samples import samples_of_input
from imgops.ops.statistics import RangeMeasurement, Ranges, rows_by_group

_MAX_FLOAT64_EXPONENT = 1023


class FlatfieldOperation(NormalizeOperation[FlatfieldParams]):
    """Corrects A by its calibration frames: the flat, and perhaps the dark and the flat's dark."""

    always_needs_channel_axis = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[FlatfieldParams]:
        """Check that the dark suits the flat too, and keep A's type and unit."""
        options = aligned.options
        a = aligned.main_operands[0]
        if isinstance(options.dark, FrameSet) and not options.flat_dark:
            _require_same_exposure(aligned)

        file_headers = [info.frame_header or info.header for info in aligned.inputs]  # from before any averaging
        params = FlatfieldParams(
            flat_dark=_numbers_of(options.flat_dark),
            input_dtypes=tuple(header.spec.dtype for header in file_headers),
            full_scales=tuple(header.spec.full_scale for header in file_headers),
            deep_photos=tuple(header.is_deep_photo for header in file_headers),
            mixed=options.mixed,
            dark=_numbers_of(options.dark),
        )
        return plan_normalization(aligned, params, a.dtype)._replace(unit="kept")

    def inspect_samples(self, recipe: Recipe[FlatfieldParams], names: Sequence[str]) -> Passes[Recipe[FlatfieldParams]]:
        """Refuse a dark whose full scale is not that of the image it is subtracted from, unless --mixed is given.

        Under --mixed scale, return the recipe with the factor that brings each calibration frame to A's full scale.
        """
        recipe = yield from super().inspect_samples(recipe, names)
        params = recipe.params
        frame_indices = _calibration_indices(recipe)
        has_dark = len(frame_indices) > 1 or (any(params.dark or ()) and params.flat_dark is None)
        if params.mixed == "raw" or not has_dark:  # without a dark, the flat's own scale cancels
            return recipe

        [flat] = recipe.indices_with_role("flat")
        flat_darks = recipe.indices_with_role("flat_dark")
        for index in flat_darks:
            if params.mixed is None and (yield from _depths_differ(params, flat, index)):
                raise _mixed_depths_error(params, names, flat, index)

        flat_uses_dark_of_a = params.flat_dark is None and not flat_darks
        for index in frame_indices:
            if not (yield from _depths_differ(params, 0, index)):
                continue
            if params.mixed == "scale":
                factor = params.full_scales[0] / params.full_scales[index]
                recipe = recipe.with_operand(index, recipe.operands[index]._replace(full_scale_factor=factor))
            elif recipe.operands[index].role == "dark" or (index == flat and flat_uses_dark_of_a):
                raise _mixed_depths_error(params, names, 0, index)
        return recipe

    def measure(self, recipe: Recipe[FlatfieldParams], names: Sequence[str]) -> Passes[Statistics]:
        """Return each channel's mean gain. Raise an OperandError if most samples are dead."""
        finite_count, total, dead_count = yield GainMeasurement(_calibration_indices(recipe))
        if 2 * dead_count.sum() > finite_count.sum() or not finite_count.any():
            raise _dim_flat_error(recipe, names[1])
        require_finite(total.tolist(), "sum of the flat", names[1])
        return Statistics({"gain": tuple((total / finite_count).tolist())}, dead_samples=int(dead_count.sum()))

    def build_kernel(
        self, recipe: Recipe[FlatfieldParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel for (A − dark) × mean gain / gain, in float64."""
        signal = samples_of_input(recipe, 0).stored.astype("float64")
        dark = _dark_of_a(recipe)
        if dark is not None:
            signal = signal - dark

        gain = divisor = _gain(recipe)
        means = statistics["gain"]
        if "float64" in recipe.params.input_dtypes:
            # A power of two near the mean cancels exactly, and keeps the product from overflowing or underflowing.
            units = tuple(2.0 ** min(frexp(mean)[1], _MAX_FLOAT64_EXPONENT) for mean in means)
            means = tuple(mean / unit for mean, unit in zip(means, units, strict=True))
            divisor = gain / units

        value = signal * means / divisor  # dividing last keeps exact ties exact
        value = where(gain <= 0, nan if recipe.store.dtype in FLOAT_TYPES else 0, value)
        marks_missing = recipe.store.nodata is not None or recipe.store.has_mask
        missing = value.test("isnan") if marks_missing else None
        return Kernel(build_normalized_formula(recipe, value, marks_clipped, missing))


def _numbers_of(dark: FrameSet | Constant | None) -> Any:
    """Return the values of a dark that is a number, whose percentages have been converted, or else None."""
    return dark.values if isinstance(dark, Constant) else None


def _calibration_indices(recipe: Recipe) -> tuple[int, ...]:
    """Return the indices of the inputs that are calibration frames."""
    return tuple(index for index, operand in enumerate(recipe.operands) if operand.role in CALIBRATION_ROLES)


def _calibration_frame(recipe: Recipe, role: Role) -> Value | None:
    """Return the frame with this role in float64, with NaN where it is missing, or None if there is no such frame."""
    indices = recipe.indices_with_role(role)
    if not indices:
        return None
    samples = samples_of_input(recipe, indices[0])
    values = samples.stored.astype("float64")
    if samples.operand.full_scale_factor != 1:
        values = values * samples.operand.full_scale_factor
    return values if samples.missing is None else where(samples.missing, nan, values)


def _dark_of_a(recipe: Recipe[FlatfieldParams]) -> Value | tuple[Real, ...] | None:
    """Return what --dark takes off A: a frame or numbers, or None without that option."""
    return recipe.params.dark or _calibration_frame(recipe, "dark")


def _gain(recipe: Recipe[FlatfieldParams]) -> Value:
    """Return the flat minus its own dark, which may be a number, or else minus A's dark if there is one."""
    flat = _calibration_frame(recipe, "flat")
    assert flat is not None
    dark = recipe.params.flat_dark or _calibration_frame(recipe, "flat_dark") or _dark_of_a(recipe)
    return flat if dark is None else flat - dark


class GainSums(NamedTuple):
    """The counts and the sum of the gain's finite samples, for each channel."""

    finite_count: Array
    total: Array
    dead_count: Array  # how many of the finite samples are not above 0

    def merge(self, other: Self) -> Self:
        """Return the counts and sums of both together."""
        return type(self)(*map(np.add, self, other))


@lru_cache(maxsize=4)
def _gain_formula(recipe: Recipe[FlatfieldParams]) -> Formula:
    """Return a formula with the outputs (gain, is_finite, is_dead). The gain is 0 where it is not finite."""
    gain = _gain(recipe)
    is_finite = gain.test("isfinite")
    return Formula(where(is_finite, gain, 0), is_finite, is_finite & (gain <= 0))


class GainMeasurement(Measurement):
    """Measures the `GainSums`. It reads only the calibration frames."""

    def __init__(self, frame_indices: tuple[int, ...]) -> None:
        self.reads = frame_indices

    def accumulate(self, block: Block, recipe: Recipe[FlatfieldParams]) -> GainSums:
        """Return the counts and sums of one block."""
        gain, is_finite, is_dead = (rows_by_group(output, True) for output in evaluate(_gain_formula(recipe), block))
        device = block.device

        def count_rows(mask: Array) -> Array:  # numpy counts along an axis many times more slowly
            return np.array([device.count(mask[row, :]) for row in range(mask.shape[0])])

        return GainSums(count_rows(is_finite), device.to_host(device.xp.sum(gain, axis=1)), count_rows(is_dead))


def _require_same_exposure(aligned: AlignedInputs) -> None:
    """Raise an OperandError if the flat's and the dark's exposures differ by over 10%. A bias frame is exempt."""
    flat, dark = (info.header for info in aligned.inputs if info.role in ("flat", "dark"))
    flat_time, dark_time = flat.metadata.exposure, dark.metadata.exposure
    if flat_time is None or dark_time is None or dark.metadata.is_bias:
        return
    if abs(flat_time - dark_time) > max(flat_time, dark_time) / 10:
        raise OperandError(
            f"{flat.name} was exposed for {flat_time:g} s but {dark.name} for {dark_time:g} s, so that dark does not "
            "fit the flat; give the flat's own with --flat-dark, or --flat-dark 0 if the flat is calibrated already"
        )


def _dim_flat_error(recipe: Recipe[FlatfieldParams], name: str) -> OperandError:
    """Return the error for a flat whose gain is mostly not above 0. It names the option that was taken off the flat."""
    params = recipe.params
    has_own_dark = params.flat_dark or recipe.indices_with_role("flat_dark")
    option = "--flat-dark" if has_own_dark else "--dark"
    if not (has_own_dark or params.dark or recipe.indices_with_role("dark")):
        return OperandError(f"--flat {name} is not above 0 in most samples; give an image of an evenly lit field")

    is_number = params.flat_dark if has_own_dark else params.dark
    advice = f"give a smaller {option}" if is_number else "check that the two are not swapped"
    return OperandError(
        f"--flat {name} is no brighter than {option} in most samples; {advice}, "
        "or give --flat-dark 0 if the flat is calibrated already"
    )


class _ZeroToOneMeasurement(RangeMeasurement):
    """Measures an input's range, but stops at the first sample outside 0 to 1."""

    def __init__(self, index: int) -> None:
        super().__init__(per_channel=False, index=index)
        self.reads = (index,)

    def is_settled(self, ranges: Ranges) -> bool:
        """Return whether a sample lies outside 0 to 1, which stops the pass."""
        return ranges.low[0] < 0 or ranges.high[0] > 1


def _depths_differ(params: FlatfieldParams, first: int, second: int) -> Passes[bool]:
    """Return whether two inputs seem to have different full scales.

    For integers and floats together that takes a pass: they differ if the floats all lie within 0 to 1.
    """
    first_type, second_type = params.input_dtypes[first], params.input_dtypes[second]
    if (first_type in INTEGER_RANGES) == (second_type in INTEGER_RANGES):
        bit_depth_matters = params.mixed == "scale" or params.deep_photos[first] or params.deep_photos[second]
        full_scales_differ = params.full_scales[first] != params.full_scales[second]
        return may_differ_in_units(first_type, second_type) or (bit_depth_matters and full_scales_differ)

    measurement = _ZeroToOneMeasurement(second if second_type in FLOAT_TYPES else first)
    ranges = yield measurement
    is_within_zero_to_one = not measurement.is_settled(ranges)
    return is_within_zero_to_one and ranges.high[0] > 0  # zeros are zeros in any unit


def _mixed_depths_error(params: FlatfieldParams, names: Sequence[str], first: int, second: int) -> OperandError:
    """Return the error for two inputs whose depths differ."""

    def describe(index: int) -> str:
        dtype, white = params.input_dtypes[index], params.full_scales[index]
        if dtype in FLOAT_TYPES:
            return "floats within 0 to 1"
        return dtype if white == full_scale(dtype) else f"white at {white}"

    return OperandError(
        f"{names[first]} is {describe(first)} but {names[second]} is {describe(second)}, so their units may differ; "
        "use --mixed raw for values as stored, or --mixed scale to match full scales"
    )
