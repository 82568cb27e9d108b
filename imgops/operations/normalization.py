"""What the methods of `normalize` have in common."""

from collections.abc import Sequence
from sys import float_info

from imgops.errors import OperandError
from imgops.operations.home import Call, Decision, Home, Needs
from imgops.operations.result import finished, least_alpha
from imgops.operations.samples import samples_of
from imgops.spec.header import Form
from imgops.spec.options import Options
from imgops.spec.recipe import Recipe
from imgops.spec.values import Real
from imgops.steps.exact import Exact
from imgops.steps.expression import Value, either
from imgops.steps.formula import Formula
from imgops.steps.storing import stored


class NormalizationHome(Home):
    by_neighbours = False

    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        several = any(len(options[name] or ()) > 1 for name in ("mean", "std"))
        return Needs(channels=self.by_neighbours or several or "per_channel" in options)


def decision(call: Call, operation: object, dtype: str) -> Decision:
    """Alpha passes through."""
    has_alpha = call.alpha is not None
    return Decision(operation, call.store(dtype, has_alpha), has_alpha, in_floats=True)


def require_finite(values: Sequence[Real], statistic: str, name: str) -> None:
    """Refuse a statistic that overflows float64, because dividing by it would turn every sample into 0."""
    if any(max(value, -value) > float_info.max for value in values):
        raise OperandError(f"{name}: the {statistic} is too large for float64; scale the samples down first")


def normalized(recipe: Recipe, value: Exact | Value, count: bool, missing: Value | None = None) -> Formula:
    """The whole formula, given the value of each sample."""
    a = samples_of(recipe, 0)
    return finished(
        recipe, stored(value, recipe.store.first), least_alpha([a], recipe), either(a.missing, missing), count
    )
