"""The samples as they are, for `read` and `write`."""

from collections.abc import Sequence

from imgops.operations.home import Call, Decision, Home, Needs, Program
from imgops.operations.result import finished, least_alpha
from imgops.operations.samples import Samples
from imgops.spec.header import Form
from imgops.spec.options import Options
from imgops.spec.recipe import Copy, Recipe, Store
from imgops.spec.values import Real
from imgops.steps.storing import Stored, stored


class CopyHome(Home):
    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        return Needs(channels="per_channel" in options, sure_alpha=False)

    def decide(self, call: Call) -> Decision:
        dtype, has_alpha = call.sides[0].dtype, call.alpha is not None
        # An array has nowhere to say what is missing, so it gets the stored values.
        store = call.store(dtype, has_alpha, passes_through=True) if call.format else Store(dtype)
        return Decision(Copy(), store, has_alpha, same_units=True, unit="kept")

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        store = recipe.store
        a = Samples(recipe.operands, 0, recipe.colours, with_alpha=recipe.form.alpha and not store.by_alpha)
        missing = a.missing if store.nodata is not None or store.masked else None
        if store.by_alpha:
            return Program(finished(recipe, stored(a.stored, store.first), least_alpha([a], recipe), missing, count))
        return Program(finished(recipe, Stored(a.stored), None, missing, count))
