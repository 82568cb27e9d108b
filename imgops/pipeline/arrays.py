"""Computes an open job's result into an array, for the Python functions.

The result is an array of the operands' library, on their device. The caller may supply it as `out=`, which may even be
one of the operands. The bands go straight into `out` where that is safe. Otherwise the result is finished in a new
array, and then copied to `out`.
"""

from typing import Any

import numpy as np

from imgops.core.arrays import Array, numpy_type, to_working
from imgops.core.recipe import Recipe
from imgops.devices import HOST, Device, device_of
from imgops.engine.bands import PassSettings
from imgops.errors import OperandError, UsageError
from imgops.pipeline.compute import Computation, compute_bands, compute_on_device, prepare_computation
from imgops.pipeline.context import JobContext, device_for


def compute_array(context: JobContext, settings: PassSettings, out: Any) -> Any:
    """Plan and compute an open job, and return the result as an array. That is `out`, unless `out` is None."""
    recipe = context.plan()
    context.require_within_max_pixels()
    device = device_for(context)
    if device is not HOST:
        return _compute_device_array(context, recipe, settings, device, out)

    if out is not None:
        _require_numpy_out(out, recipe)
    computation = prepare_computation(context, recipe, settings, marks_clipped=False)
    is_elementwise = computation.kernel is None or computation.kernel.window_function is None
    if out is not None and _can_fill_directly(out, context, recipe, is_elementwise):
        return _compute_into(out, computation)

    result = _compute_into(new_result(recipe), computation)
    if out is None:
        return result
    out[...] = result
    return out


def _compute_device_array(context: JobContext, recipe: Recipe, settings: PassSettings, device: Device, out: Any) -> Any:
    """Compute the result as an array of a device other than the host, and return it. It is copied to any `out`."""
    if out is not None:
        require_device_out(out, recipe, device)
    computation = prepare_computation(context, recipe, settings, marks_clipped=False)
    if context.options.verify:  # the verifier needs the samples on the host
        result = device.from_host(_compute_into(new_result(recipe), computation))
    else:
        result = compute_on_device(computation, device)
    return result if out is None else device.write_out(result, out)


def new_result(recipe: Recipe) -> Array:
    """Return an uninitialised numpy array of the result's shape and type, or raise if it does not fit in memory."""
    try:
        return np.empty(recipe.array_shape, numpy_type(recipe.store.dtype))
    except (MemoryError, ValueError):  # numpy raises the second if the size overflows
        raise OperandError(
            f"a result of shape {recipe.array_shape} does not fit in memory; imgops.run streams files"
        ) from None


def _compute_into(result: Array, computation: Computation) -> Array:
    """Compute every band into a numpy array, and return that array."""
    for _ in compute_bands(computation, into=to_working(result, computation.recipe.array_axes)):
        pass
    return result


def _can_fill_directly(out: Array, context: JobContext, recipe: Recipe, is_elementwise: bool) -> bool:
    """Return whether bands can be written to `out` as they are computed.

    Nothing may fail part of the way through, as reading a file or verifying can. And no sample may be read after it
    has been overwritten, so `out` may overlap an input only sample for sample, in an elementwise operation.
    """
    all_are_plain_arrays = all(source.host_array is not None and not source.derived_from for source in context.sources)
    if context.options.verify or not all_are_plain_arrays:
        return False
    target = to_working(out, recipe.array_axes)
    for source, operand in zip(context.sources, recipe.operands, strict=True):
        if source.host_array is not None and np.may_share_memory(source.host_array, out):
            view = to_working(source.host_array, operand.axes)
            has_same_layout = (view.shape, view.strides, view.itemsize) == (target.shape, target.strides, out.itemsize)
            if not (is_elementwise and has_same_layout and view.ctypes.data == target.ctypes.data):
                return False
    return True


def _require_numpy_out(out: Any, recipe: Recipe) -> None:
    """Raise a UsageError unless `out` is a writable numpy array of the result's shape and type."""
    shape, dtype = recipe.array_shape, numpy_type(recipe.store.dtype)
    if not isinstance(out, np.ndarray) or not out.flags.writeable or (out.shape, out.dtype) != (shape, dtype):
        raise UsageError(f"out= must be a writable {dtype} array of shape {shape}; dtype= chooses another type")


def require_device_out(out: Any, recipe: Recipe, device: Device) -> None:
    """Raise a UsageError unless `out` is an array on this device, of the result's shape and type."""
    shape, dtype = recipe.array_shape, recipe.store.dtype
    if device_of(out) is not device or (out.shape, device.dtype_of(out)) != (shape, dtype):
        raise UsageError(f"out= must be a {dtype} array of shape {shape} on {device.name}; dtype= chooses another type")
