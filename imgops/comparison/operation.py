"""What a verdict asks of its operands, and the defaults that depend on them."""

from collections.abc import Mapping, Sequence

from imgops.comparison.operands import sides_of
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type
from imgops.core.header import ImageSpec
from imgops.core.option_values import Real
from imgops.core.options import Options
from imgops.core.recipe import Recipe, StoreParams, VerdictParams, common_full_scale, counts_steps
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.distance import check_tolerance
from imgops.ops.weights import inspect_mask


class VerdictOperation(Operation[VerdictParams]):
    takes_several_parts = True
    detects_any_difference = True

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        return InputRequirements(
            channels=True,
            same_size=True,
            keeps_values_distinct=True,
            same_unit_names=True,
            same_metadata=True,
            sure_alpha=False,
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[VerdictParams]:
        options = aligned.options
        check_tolerance(aligned)
        if options.antialiasing and (
            aligned.number or aligned.colours not in (1, 3) or any(s.quant for s in aligned.main_operands)
        ):
            b = "a number" if aligned.number else aligned.name(1)
            raise OperandError(
                f"--antialiasing is for two grey or RGB pictures, which {aligned.name(0)} and {b} are not"
            )
        tensors = not any(aligned.spec(index).is_image for index in range(len(aligned.main_operands)))
        peak = options.peak or _peak(aligned, tensors)
        assumes_peak = peak is None and not tensors
        has_limit = options.is_given("tolerance") or options.is_given("rtol") or options.allow is not None
        params = VerdictParams(
            aligned.number,
            options.tolerance,
            options.rtol,
            options.allow,
            options.ignored_rectangles,
            1.0 if assumes_peak else peak and float(peak),
            counts_samples=tensors and not options.antialiasing,
            antialiasing=options.antialiasing,
            metrics=options.all_metrics,
            requirements=options.require,
            limits_differing=not options.require or has_limit,
            assumes_peak=assumes_peak,
        )
        # A number says nothing about alpha, unless alpha is data.
        with_alpha = aligned.alpha == "data" or (aligned.alpha == "keep" and aligned.number is None)
        return OperationPlan(params, StoreParams("uint8"), with_alpha)

    def inspect_samples(self, recipe: Recipe[VerdictParams], names: Sequence[str]) -> Passes[Recipe[VerdictParams]]:
        recipe = yield from super().inspect_samples(recipe, names)
        for index in recipe.with_role("ignore"):
            recipe = yield from inspect_mask(recipe, index, names[index])
        return recipe

    def build_kernel(
        self, recipe: Recipe[VerdictParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        """Return the formula that tells which samples differ. A verdict counts its outputs, and stores none."""
        return Kernel(sides_of(recipe).counted)


def _peak(aligned: AlignedInputs, tensors: bool) -> float | None:
    """Return full scale in the units that are compared, or None where only the samples can tell."""
    a, common = aligned.main_operands[0], common_type(*(side.working_dtype for side in aligned.main_operands))
    if a.quant:
        steps = INTEGER_RANGES[a.dtype][1] - INTEGER_RANGES[a.dtype][0]
        return steps if counts_steps(aligned.main_operands) else steps * max(a.quant.scales)
    if a.scaling and a.dtype in INTEGER_RANGES and a.scaling.kind == "gdal":
        return a.full_scale * max(map(abs, a.scaling.scales))
    return None if tensors and common in FLOAT_TYPES else common_full_scale(aligned.main_operands)
