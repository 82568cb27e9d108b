"""The prepared call: an elementwise job that is planned once, and then run on any number of arrays of one kind.

`imgops.preload` and the Python functions use it on arrays that are already in memory. It runs the kernel's formula
straight on them, without the sources, bands and generators of the general way (`arrays.compute_array`). That is much
quicker when the arrays are small.
"""

from collections.abc import Sequence
from math import ceil, prod
from typing import TYPE_CHECKING, Any

import numpy as np

from imgops.core.arrays import Array, from_working, full_region, numpy_type, to_working
from imgops.core.inputs import Constant
from imgops.core.recipe import Recipe
from imgops.devices import HOST, device_of
from imgops.devices.denormals import thread_flushes_denormals
from imgops.engine.bands import PassSettings
from imgops.engine.blocks import Block
from imgops.kernels.evaluate import device_runner, numpy_runner
from imgops.kernels.formula import Formula
from imgops.pipeline.arrays import new_result, require_device_out
from imgops.pipeline.compute import prepare_computation
from imgops.pipeline.context import JobContext, device_for

if TYPE_CHECKING:
    from imgops.kernels.numba_backend import CompiledLoop

MOST_SAMPLES_FOR_NUMPY = 1 << 17  # beyond this the temporaries leave the cache, and bands are quicker
_BYTES_FOR_A_THREAD = 2 << 20  # of operands and result. For less, waking a thread takes longer than it saves.
_PARTS_FOR_A_THREAD = 4  # so that a thread that is held up leaves its share to the others


class PreparedCall:
    """Base class for a job whose checks, recipe and kernel are ready. Each subclass runs it with one library."""

    def accepts(self, arrays: Sequence[Any], out: Any) -> bool:
        """Return whether `run` can take these operands and this `out`. If not, they need the general way."""
        raise NotImplementedError

    def run(self, arrays: Sequence[Any], out: Any) -> Any:
        """Compute the result of operands that `accepts` has passed. Return it in `out`, or in a new array for None."""
        raise NotImplementedError


class _HostCall(PreparedCall):
    """Base class for the calls that take numpy arrays."""

    needs_contiguous_operands = False

    def __init__(self, recipe: Recipe) -> None:
        self._operand_kinds = [(operand.stored_shape, numpy_type(operand.dtype)) for operand in recipe.operands]
        self._shape = recipe.array_shape
        self._dtype = numpy_type(recipe.store.dtype)

    def accepts(self, arrays: Sequence[Any], out: Any) -> bool:
        """Accept numpy arrays of the planned shapes and types, and a contiguous `out` that does not overlap them."""
        if len(arrays) != len(self._operand_kinds) or thread_flushes_denormals():
            return False
        if out is not None and not (
            type(out) is np.ndarray and out.shape == self._shape and out.dtype == self._dtype and out.flags.carray
        ):
            return False
        for array, (shape, dtype) in zip(arrays, self._operand_kinds):  # noqa: B905 - the lengths are checked above
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return False
            if self.needs_contiguous_operands and not array.flags.c_contiguous:
                return False
            if out is not None and np.may_share_memory(array, out):
                return False
        return True


class _NumpyCall(_HostCall):
    """Runs the formula with numpy, on all the samples as one block."""

    def __init__(self, recipe: Recipe, formula: Formula) -> None:
        super().__init__(recipe)
        self._runner = numpy_runner(formula)
        self._region = full_region(recipe.shape[:-1])
        self._operand_axes = [operand.axes for operand in recipe.operands]
        self._result_axes = recipe.array_axes

    @np.errstate(all="ignore")
    def run(self, arrays: Sequence[Array], out: Array | None) -> Array:
        result = np.empty(self._shape, self._dtype) if out is None else out
        block = Block(self._region, list(map(to_working, arrays, self._operand_axes)))
        self._runner(block, to_working(result, self._result_axes))
        return result


class _NumbaCall(_HostCall):
    """Runs one compiled loop over the pixels, on several threads if the arrays are large."""

    needs_contiguous_operands = True

    def __init__(self, recipe: Recipe, loop: "CompiledLoop", threads: int) -> None:
        from imgops.engine.threads import WorkSharingPool

        super().__init__(recipe)
        self._function, self._pixels, self._grid, self._constants = loop
        self._pool = WorkSharingPool(threads) if threads > 1 else None
        size = ceil(self._pixels / (threads * _PARTS_FOR_A_THREAD))
        self._pixel_ranges = [(first, min(first + size, self._pixels)) for first in range(0, self._pixels, size)]

    def run(self, arrays: Sequence[Array], out: Array | None) -> Array:
        result = np.empty(self._shape, self._dtype) if out is None else out
        if self._pool:
            self._run_on_threads(arrays, result)
        else:
            self._function(0, self._pixels, self._grid, result, *arrays, *self._constants)
        return result

    def _run_on_threads(self, arrays: Sequence[Array], result: Array) -> None:
        """Fill `result` by running the compiled loop on each range of pixels, on whichever thread is free."""
        assert self._pool
        self._pool.run_all(
            lambda pixel_range: self._function(*pixel_range, self._grid, result, *arrays, *self._constants),
            self._pixel_ranges,
        )


class _DeviceCall(PreparedCall):
    """Runs the formula with another array library, on all the samples at once, in code that `torch.compile` traces."""

    def __init__(self, recipe: Recipe, formula: Formula, examples: Sequence[Any]) -> None:
        self._recipe = recipe
        device = device_of(examples[0])
        self._device = device
        self._runner = device_runner(formula, self._device)
        self._region = full_region(recipe.shape[:-1])
        self._operand_kinds = [(type(array), array.shape, array.dtype, array.device) for array in examples]
        self._constants = self._runner.constants()
        device.wait()  # so that the constants are ready for any stream

    def accepts(self, arrays: Sequence[Any], out: Any) -> bool:
        """Accept arrays of the examples' library, shapes, types and device. `run` checks `out`."""
        # Whether denormals are flushed can differ from thread to thread.
        if len(arrays) != len(self._operand_kinds) or thread_flushes_denormals() or self._runner.may_flush():
            return False
        for array, (library, shape, dtype, device) in zip(arrays, self._operand_kinds, strict=True):
            if type(array) is not library or array.shape != shape or array.dtype != dtype or array.device != device:
                return False
        return True

    def run(self, arrays: Sequence[Any], out: Any) -> Any:
        recipe, device = self._recipe, self._device
        if out is not None:
            require_device_out(out, recipe, device)
        working = [
            to_working(device.checked_user_array(array, "an operand"), operand.axes, device.xp)
            for array, operand in zip(arrays, recipe.operands, strict=True)
        ]
        with device.ignore_float_errors():
            samples = self._runner(Block(self._region, working), self._constants)[0]
            samples = device.to_stored_type(samples, recipe.store.dtype)
        result = from_working(samples, recipe.array_axes, recipe.array_shape, device.xp)
        return result if out is None else device.write_out(result, out)


def _needs_passes(context: JobContext, recipe: Recipe) -> bool:
    """Return whether the operation must look at the samples before it can compute."""
    operation, names = context.operation, context.names
    return any(next(passes(recipe, names), None) for passes in (operation.inspect_samples, operation.measure))


def _has_dtype(array: Any, dtype: str) -> bool:
    """Return whether an array of any library has this sample type."""
    if isinstance(array, np.ndarray):
        return array.dtype == numpy_type(dtype)
    return device_of(array).dtype_of(array) == dtype


def _takes_arrays_unchanged(context: JobContext, recipe: Recipe, examples: Sequence[Any]) -> bool:
    """Return whether the formula's inputs are the arrays themselves, and not selected, converted or moved first."""
    if list(context.sources) != [operand for operand in context.operands if not isinstance(operand, Constant)]:
        return False
    device = device_for(context)
    return all(
        device_of(array) is device and array.shape == operand.stored_shape and _has_dtype(array, operand.dtype)
        for array, operand in zip(examples, recipe.operands, strict=True)
    )


def _compiled_call(recipe: Recipe, formula: Formula, cores: int) -> PreparedCall | None:
    """Compile the formula with numba. Return None if that is not installed or cannot do it."""
    try:
        from imgops.kernels.numba_backend import compile_loop
    except ImportError:  # numba is an optional dependency
        return None
    # Empty arrays in the shapes and types of the result and then the operands, for the loop to be compiled for.
    stored = [new_result(recipe)]
    stored += [np.empty(operand.stored_shape, numpy_type(operand.dtype)) for operand in recipe.operands]
    axes = [recipe.array_axes, *(operand.axes for operand in recipe.operands)]
    if not all(array.ndim for array in stored):
        return None
    loop = compile_loop(formula, stored, list(map(to_working, stored, axes)))
    threads = min(cores, sum(array.nbytes for array in stored) // _BYTES_FOR_A_THREAD)
    return None if loop is None else _NumbaCall(recipe, loop, max(threads, 1))


def prepare_call(
    context: JobContext, examples: Sequence[Any], settings: PassSettings, use_numba: bool = False
) -> PreparedCall | None:
    """Plan an open job for any arrays that have the examples' shapes, types and device.

    Return None if the job needs the general way. It does if it is not elementwise, is verified, must measure, select or
    convert its arrays first, is empty, may lose denormals on its device, or is too large for one numpy block.
    """
    recipe = context.plan()
    if not prod(recipe.shape) or context.options.verify or _needs_passes(context, recipe):
        return None
    if not _takes_arrays_unchanged(context, recipe, examples):
        return None
    kernel = prepare_computation(context, recipe, settings, marks_clipped=False).kernel
    if kernel is None or kernel.window_function:
        return None

    device = device_for(context)
    if device is not HOST:
        device.stored_type(recipe.store.dtype)  # raises if the library lacks the type
        may_flush = device_runner(kernel.formula, device).may_flush()
        return None if may_flush else _DeviceCall(recipe, kernel.formula, examples)
    if use_numba and (compiled := _compiled_call(recipe, kernel.formula, settings.threads)):
        return compiled
    return _NumpyCall(recipe, kernel.formula) if prod(recipe.shape) <= MOST_SAMPLES_FOR_NUMPY else None
