"""The operation of `combine`, which rounds and stores the mean, median or other reduction of many frames.

The reducing itself is done by `pipeline.frames`, whose source is this operation's only input.
"""

from collections.abc import Mapping

from imgops.core.dtypes import FLOAT_TYPES, float_result_type, full_scale, itemsize
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.params import CombineMethod, CombineParams
from imgops.core.recipe import Recipe, StoreParams
from imgops.kernels.storing import to_full_scale, to_output_type
from imgops.ops.base import AlignedInputs, Kernel, Operation, OperationPlan
from imgops.ops.output import build_output_formula
from imgops.ops.samples import samples_of_input


class CombineOperation(Operation[CombineParams]):
    """Stores frames that have been reduced to one image but not yet rounded."""

    is_slow = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[CombineParams]:
        """Choose the result's type from the method and the frames' type."""
        method = aligned.options.combine_method
        frame_header = aligned.inputs[0].frame_header
        assert frame_header
        frame_type = frame_header.spec.dtype
        has_alpha = aligned.alpha_mode is not None
        dtype = _result_type(method, frame_type)
        return OperationPlan(
            CombineParams(method, frame_type),
            aligned.choose_store(dtype, has_alpha, passes_through=method in ("min", "max")),
            has_alpha,
            keeps_scaling=method not in ("sum", "std"),
            unit="kept",
            computes_in_floats=frame_type in FLOAT_TYPES or method == "std",
        )

    def advice_for_type(self, recipe: Recipe[CombineParams], options: Options, dtype: str) -> str | None:
        """Advise the frames' own type if the format holds it. A sum or a deviation is in the same units."""
        return f"give --dtype {dtype} to round and clip it" if recipe.params.frame_dtype == dtype else None

    def build_kernel(
        self, recipe: Recipe[CombineParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel that stores the colours, and brings alpha from the frames' full scale to the result's."""
        params = recipe.params
        store = recipe.store.before_alpha
        reduced = samples_of_input(recipe, 0)
        alpha = None
        if recipe.alpha_mode == "keep":
            alpha = reduced.alpha.minimum(full_scale(params.frame_dtype)) if params.method == "sum" else reduced.alpha
            alpha_in_frame_type = to_output_type(alpha, StoreParams(params.frame_dtype)).samples
            alpha = to_full_scale(alpha_in_frame_type, params.frame_dtype, store.dtype)
        colours = to_output_type(reduced.stored, store)
        return Kernel(build_output_formula(recipe, colours, alpha, reduced.missing, marks_clipped))


def _result_type(method: CombineMethod, frame_type: str) -> str:
    """Return the default result type: a float for std, a wider type for a sum, and otherwise the frames' type."""
    if method == "std" or (method == "sum" and frame_type in FLOAT_TYPES):
        return float_result_type(frame_type)
    if method != "sum":
        return frame_type
    if itemsize(frame_type) > 2:
        return "float64"
    return "uint32" if frame_type.startswith("u") else "int32"
