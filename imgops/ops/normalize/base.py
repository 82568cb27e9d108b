"""What the methods of `normalize` have in common."""

from collections.abc import Sequence
from sys import float_info

from imgops.core.header import ImageSpec
from imgops.core.option_values import Real
from imgops.core.options import Options
from imgops.core.recipe import Recipe
from imgops.errors import OperandError
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, either
from imgops.kernels.formula import Formula
from imgops.kernels.storing import stored
from imgops.ops.base import AlignedInputs, InputRequirements, Operation, OperationPlan, P
from imgops.ops.output import finished, least_alpha
from imgops.ops.samples import samples_of


class NormalizeOperation(Operation[P]):
    measures_statistics = True
    by_neighbours = False

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        several = len(options.mean) > 1 or len(options.std) > 1
        return InputRequirements(channels=self.by_neighbours or several or options.per_channel)


def normalization_plan(aligned: AlignedInputs, params: P, dtype: str) -> OperationPlan[P]:
    """Alpha passes through."""
    has_alpha = aligned.alpha is not None
    return OperationPlan(params, aligned.store(dtype, has_alpha), has_alpha, in_floats=True)


def require_finite(values: Sequence[Real], statistic: str, name: str) -> None:
    """Refuse a statistic that overflows float64, because dividing by it would turn every sample into 0."""
    if any(max(value, -value) > float_info.max for value in values):
        raise OperandError(f"{name}: the {statistic} is too large for float64; scale the samples down first")


def normalized(recipe: Recipe, value: Exact | Value, count: bool, missing: Value | None = None) -> Formula:
    """The whole formula, given the value of each sample."""
    a = samples_of(recipe, 0)
    return finished(
        recipe, stored(value, recipe.store.before_alpha), least_alpha([a], recipe), either(a.missing, missing), count
    )
