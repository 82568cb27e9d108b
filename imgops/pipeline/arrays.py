"""Computes an open job's result into an array, for the Python functions."""

from typing import Any

import numpy as np

from imgops.core.arrays import Array, numpy_type, to_working
from imgops.core.recipe import Recipe
from imgops.devices import HOST, device_of
from imgops.engine.bands import PassSettings
from imgops.errors import OperandError, UsageError
from imgops.pipeline.compute import Computation, compute_bands, prepare, result_on_device
from imgops.pipeline.context import JobContext
from imgops.pipeline.device import device_for


def new_result(recipe: Recipe) -> Array:
    try:
        return np.empty(recipe.array_shape, numpy_type(recipe.store.dtype))
    except (MemoryError, ValueError):
        raise OperandError(
            f"a result of shape {recipe.array_shape} does not fit in memory; imgops.run streams files"
        ) from None


def _require_out(out: Any, recipe: Recipe) -> None:
    shape, dtype = recipe.array_shape, numpy_type(recipe.store.dtype)
    if not isinstance(out, np.ndarray) or not out.flags.writeable or (out.shape, out.dtype) != (shape, dtype):
        raise UsageError(f"out= must be a writable {dtype} array of shape {shape}; dtype= chooses another type")


def _may_fill(out: Array, context: JobContext, recipe: Recipe, pointwise: bool) -> bool:
    """Whether `out` can be written as the work goes: nothing can fail part way, and no sample is read after that."""
    if context.options.verify or any(source.host_array is None or source.derived_from for source in context.sources):
        return False
    target = to_working(out, recipe.array_axes)
    for source, operand in zip(context.sources, recipe.operands, strict=True):
        if source.host_array is not None and np.may_share_memory(source.host_array, out):
            own = to_working(source.host_array, operand.axes)
            same_view = (own.ctypes.data, own.shape, own.strides) == (target.ctypes.data, target.shape, target.strides)
            if not (pointwise and same_view and own.itemsize == out.itemsize):
                return False
    return True


def require_device_out(out: Any, recipe: Recipe, device: Any) -> None:
    shape, dtype = recipe.array_shape, recipe.store.dtype
    if device_of(out) is not device or (out.shape, device.dtype_of(out)) != (shape, dtype):
        raise UsageError(f"out= must be a {dtype} array of shape {shape} on {device.name}; dtype= chooses another type")


def _computed_on_device(context: JobContext, recipe: Recipe, settings: PassSettings, device: Any, out: Any) -> Any:
    if out is not None:
        require_device_out(out, recipe, device)
    computation = prepare(context, recipe, settings, count=False)
    if context.options.verify:  # the verifier needs the samples on the host
        result = device.put(_filled(new_result(recipe), computation))
    else:
        result = result_on_device(computation, device)
    return result if out is None else device.written(result, out)


def _filled(result: Array, computation: Computation) -> Array:
    for _ in compute_bands(computation, into=to_working(result, computation.recipe.array_axes)):
        pass
    return result


def compute_array(context: JobContext, settings: PassSettings, out: Any) -> Any:
    """The result as an array where the operands are, which is `out` if that is given."""
    recipe = context.plan()
    context.require_within_limit()
    if (device := device_for(context)) is not HOST:
        return _computed_on_device(context, recipe, settings, device, out)
    if out is not None:
        _require_out(out, recipe)
    computation = prepare(context, recipe, settings, count=False)
    pointwise = computation.kernel is None or computation.kernel.window is None
    if out is not None and _may_fill(out, context, recipe, pointwise):
        return _filled(out, computation)
    result = _filled(new_result(recipe), computation)
    if out is None:
        return result
    out[...] = result
    return out
