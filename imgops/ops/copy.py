"""The operation that leaves samples as they are, for `read`, `write` and `info`."""

from collections.abc import Mapping, Sequence

from imgops.core.header import ImageSpec
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.params import CopyParams
from imgops.core.recipe import Recipe, StoreParams
from imgops.kernels.storing import OutputValue, to_output_type
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.output import build_output_formula, minimum_alpha
from imgops.ops.samples import OperandSamples


class CopyOperation(Operation[CopyParams]):
    """Copies A. Only the kind of alpha and the marking of missing samples may change, to suit the output's format."""

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Accept a fourth channel that may or may not be alpha. Only --per-channel needs a tensor's channel axis."""
        return InputRequirements(needs_channel_axis=options.per_channel, refuses_doubtful_alpha=False)

    def plan(self, aligned: AlignedInputs) -> OperationPlan[CopyParams]:
        """Keep A's type, alpha and units."""
        dtype = aligned.main_operands[0].dtype
        has_alpha = aligned.alpha_mode is not None
        if aligned.output_format:
            store = aligned.choose_store(dtype, has_alpha, passes_through=True)
        else:  # an array cannot mark what is missing, so it gets the stored values
            store = StoreParams(dtype)
        return OperationPlan(CopyParams(), store, has_alpha, keeps_scaling=True, unit="kept")

    def build_kernel(
        self, recipe: Recipe[CopyParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel that copies all channels together, unless the colours are multiplied or divided by alpha."""
        store = recipe.store
        copies_alpha = recipe.spec.has_alpha and not store.alpha_conversion
        a = OperandSamples(recipe.operands, 0, recipe.colour_count, with_alpha=copies_alpha)
        missing = a.missing if store.nodata is not None or store.has_mask else None
        if store.alpha_conversion:
            colours = to_output_type(a.stored, store.before_alpha)
            return Kernel(build_output_formula(recipe, colours, minimum_alpha([a], recipe), missing, marks_clipped))
        return Kernel(build_output_formula(recipe, OutputValue(a.stored), None, missing, marks_clipped))


class InfoOperation(CopyOperation):
    """The operation of `info`: a copy that also accepts a file with several parts, and reads the first part."""

    takes_several_parts = True
