"""`combine`. Its one input is the frames, reduced but not yet rounded; `job/reduce.py` makes that."""

from imgops.operations.home import Call, Decision, Home, Program
from imgops.operations.result import finished
from imgops.operations.samples import samples_of
from imgops.spec.dtypes import FLOATS, full_scale, itemsize, real_type
from imgops.spec.options import Reducing
from imgops.spec.recipe import Combination, Recipe, Store
from imgops.spec.values import Real
from imgops.steps.storing import stored, to_full_scale


def _result_type(method: Reducing, depth: str) -> str:
    if method == "std" or (method == "sum" and depth in FLOATS):
        return real_type(depth)
    if method == "sum":
        return "float64" if itemsize(depth) > 2 else "uint32" if depth.startswith("u") else "int32"
    return depth


class CombineHome(Home):
    def decide(self, call: Call) -> Decision:
        method, frames, has_alpha = call.options["method"], call.given[0].frames, call.alpha is not None
        assert frames
        depth = frames.form.dtype
        store = call.store(_result_type(method, depth), has_alpha, passes_through=method in ("min", "max"))
        return Decision(
            Combination(method, depth),
            store,
            has_alpha,
            same_units=method not in ("sum", "std"),
            unit="kept",
            in_floats=depth in FLOATS or method == "std",
        )

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        operation: Combination = recipe.operation
        reduced, store, alpha = samples_of(recipe, 0), recipe.store.first, None
        if recipe.alpha == "keep":
            alpha = reduced.alpha.minimum(full_scale(operation.depth)) if operation.method == "sum" else reduced.alpha
            alpha = to_full_scale(stored(alpha, Store(operation.depth)).samples, operation.depth, store.dtype)
        return Program(finished(recipe, stored(reduced.stored, store), alpha, reduced.missing, count))
