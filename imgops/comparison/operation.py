"""The operation behind a verdict: what it requires of its operands, and how the options become its parameters.

This is only the planning. `verdict.py` runs the comparison.
"""

from collections.abc import Mapping, Sequence

from imgops.comparison.formulas import formulas_for
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type
from imgops.core.header import ImageSpec
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe, StoreParams, common_full_scale, have_same_quantization
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.compare import check_tolerance
from imgops.ops.weights import inspect_mask


class VerdictOperation(Operation[VerdictParams]):
    """The operation of `compare` without --op, whose result is a verdict and not an image."""

    takes_several_parts = True
    detects_any_difference = True

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Require operands of one size, with the same units and metadata."""
        return InputRequirements(
            needs_channel_axis=True,
            needs_same_size=True,
            keeps_values_distinct=True,
            needs_same_unit_names=True,
            needs_same_metadata=True,
            refuses_doubtful_alpha=False,
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[VerdictParams]:
        """Check the options against the operands, and return the verdict's parameters."""
        options = aligned.options
        check_tolerance(aligned)
        if options.antialiasing:
            _require_grey_or_rgb(aligned)

        are_tensors = not any(aligned.spec(index).is_image for index in range(len(aligned.main_operands)))
        # Without a known peak, an image's is assumed to be 1. A tensor's peak stays None, and is measured later.
        peak = options.peak or _default_peak(aligned, are_tensors)
        assumes_peak = peak is None and not are_tensors
        if assumes_peak:
            peak = 1.0

        has_limit = options.is_given("tolerance") or options.is_given("rtol") or bool(options.allow or options.min_area)
        looks_at_pixels = options.antialiasing or options.min_area or options.tolerance.unit == "de"
        params = VerdictParams(
            aligned.number,
            options.tolerance,
            options.rtol,
            options.allow,
            options.ignored_rectangles,
            peak=float(peak) if peak else peak,
            counts_samples=are_tensors and not looks_at_pixels,
            antialiasing=options.antialiasing,
            metrics=options.all_metrics,
            requirements=options.require,
            checks_differing_count=not options.require or has_limit,
            assumes_peak_of_one=assumes_peak,
            lists_regions=bool(options.regions or options.min_area),
            min_area=options.min_area or 1,
        )
        # A number is not compared with alpha, unless alpha is treated as data.
        with_alpha = aligned.alpha_mode == "data" or (aligned.alpha_mode == "keep" and aligned.number is None)
        return OperationPlan(params, StoreParams("uint8"), with_alpha)  # the type is a placeholder: nothing is stored

    def inspect_samples(self, recipe: Recipe[VerdictParams], names: Sequence[str]) -> Passes[Recipe[VerdictParams]]:
        """Inspect the operands as every operation does, and then each --ignore image as a mask."""
        recipe = yield from super().inspect_samples(recipe, names)
        for index in recipe.indices_with_role("ignore"):
            recipe = yield from inspect_mask(recipe, index, names[index])
        return recipe

    def build_kernel(
        self, recipe: Recipe[VerdictParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return the verdict's formula as a kernel, which `preload` tests on its device. No verdict runs the kernel."""
        return Kernel(formulas_for(recipe).counted_differences)


def _require_grey_or_rgb(aligned: AlignedInputs) -> None:
    """Raise an OperandError unless the operands suit --antialiasing: two grey or RGB images, neither quantized."""
    if aligned.number or aligned.colour_count not in (1, 3) or any(operand.quant for operand in aligned.main_operands):
        b = "a number" if aligned.number else aligned.name(1)
        raise OperandError(
            f"--antialiasing is for two grey or RGB images without quantization, "
            f"which {aligned.name(0)} and {b} are not; leave it out"
        )


def _default_peak(aligned: AlignedInputs, are_tensors: bool) -> float | None:
    """Return the peak for PSNR and SSIM, which is full scale in the units compared, or None if the samples decide."""
    operands = aligned.main_operands
    a = operands[0]
    if a.quant:
        lowest, highest = INTEGER_RANGES[a.dtype]
        steps = highest - lowest  # operands with the same quantization are compared in steps, others in real values
        return steps if have_same_quantization(operands) else steps * max(a.quant.scales)
    if a.scaling and a.dtype in INTEGER_RANGES and a.scaling.kind == "gdal":
        return a.full_scale * max(map(abs, a.scaling.scales))
    if are_tensors and common_type(*(operand.converted_dtype for operand in operands)) in FLOAT_TYPES:
        return None
    return common_full_scale(operands)
