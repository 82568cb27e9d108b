"""The samples as they are, for `read` and `write`."""

from collections.abc import Mapping, Sequence

from imgops.core.header import ImageSpec
from imgops.core.option_values import Real
from imgops.core.options import Options
from imgops.core.recipe import CopyParams, Recipe, StoreParams
from imgops.kernels.storing import Stored, stored
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.output import finished, least_alpha
from imgops.ops.samples import OperandSamples


class CopyOperation(Operation[CopyParams]):
    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        return InputRequirements(channels=options.per_channel, sure_alpha=False)

    def plan(self, aligned: AlignedInputs) -> OperationPlan[CopyParams]:
        dtype, has_alpha = aligned.main_operands[0].dtype, aligned.alpha is not None
        # An array has nowhere to say what is missing, so it gets the stored values.
        store = aligned.store(dtype, has_alpha, passes_through=True) if aligned.format else StoreParams(dtype)
        return OperationPlan(CopyParams(), store, has_alpha, same_units=True, unit="kept")

    def build_kernel(
        self, recipe: Recipe[CopyParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        store = recipe.store
        a = OperandSamples(recipe.operands, 0, recipe.colours, with_alpha=recipe.spec.alpha and not store.by_alpha)
        missing = a.missing if store.nodata is not None or store.masked else None
        if store.by_alpha:
            return Kernel(
                finished(recipe, stored(a.stored, store.before_alpha), least_alpha([a], recipe), missing, count)
            )
        return Kernel(finished(recipe, Stored(a.stored), None, missing, count))


class InfoOperation(CopyOperation):
    """Gives `info` the samples to take its statistics of. Of a file with several parts it gives the first."""

    takes_several_parts = True
