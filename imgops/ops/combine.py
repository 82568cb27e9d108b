"""`combine`. Its one input is the frames, reduced but not yet rounded; `job/reduce.py` makes that."""

from collections.abc import Mapping

from imgops.core.dtypes import FLOAT_TYPES, full_scale, itemsize, real_type
from imgops.core.option_values import Real
from imgops.core.recipe import CombineMethod, CombineParams, Recipe, StoreParams
from imgops.kernels.storing import stored, to_full_scale
from imgops.ops.base import AlignedInputs, Kernel, Operation, OperationPlan
from imgops.ops.output import finished
from imgops.ops.samples import samples_of


def _result_type(method: CombineMethod, depth: str) -> str:
    if method == "std" or (method == "sum" and depth in FLOAT_TYPES):
        return real_type(depth)
    if method == "sum":
        return "float64" if itemsize(depth) > 2 else "uint32" if depth.startswith("u") else "int32"
    return depth


class CombineOperation(Operation[CombineParams]):
    is_slow = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[CombineParams]:
        method, frames, has_alpha = aligned.options.combine_method, aligned.inputs[0].frames, aligned.alpha is not None
        assert frames
        depth = frames.spec.dtype
        store = aligned.store(_result_type(method, depth), has_alpha, passes_through=method in ("min", "max"))
        return OperationPlan(
            CombineParams(method, depth),
            store,
            has_alpha,
            same_units=method not in ("sum", "std"),
            unit="kept",
            in_floats=depth in FLOAT_TYPES or method == "std",
        )

    def build_kernel(
        self, recipe: Recipe[CombineParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        params = recipe.params
        reduced, store, alpha = samples_of(recipe, 0), recipe.store.before_alpha, None
        if recipe.alpha == "keep":
            alpha = reduced.alpha.minimum(full_scale(params.depth)) if params.method == "sum" else reduced.alpha
            alpha = to_full_scale(stored(alpha, StoreParams(params.depth)).samples, params.depth, store.dtype)
        return Kernel(finished(recipe, stored(reduced.stored, store), alpha, reduced.missing, count))
