"""The short ways of an elementwise formula. Whatever they are not made for, they leave to the `general` call."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np

from imgops.api.calls import new_result, require_device_out
from imgops.devices import device_of
from imgops.devices.denormals import thread_flushes_denormals
from imgops.job.device import device_for
from imgops.job.inputs import Inputs
from imgops.model import Array, Block, from_working, numpy_type, to_working, whole
from imgops.spec.given import Constant
from imgops.spec.recipe import Recipe
from imgops.steps.formula import Formula
from imgops.steps.run import device_runner

_BYTES_FOR_A_THREAD = 2 << 20  # of operands and result. With less, waking it takes longer than it saves.
_TURNS = 4  # for each thread, so that one that is held up leaves its share to the others


def is_elementwise(inputs: Inputs, recipe: Recipe, arrays: Sequence[Any]) -> bool:
    """Whether the formula is all there is to the call, and meets the caller's arrays as they are."""
    home, names = inputs.home, inputs.names
    looks_first = any(next(passes(recipe, names), None) for passes in (home.inspect, home.measure))
    if looks_first or "verify" in inputs.options:
        return False
    as_given = list(inputs.sources) == [each for each in inputs.operands if not isinstance(each, Constant)]
    return as_given and all(
        (device_of(x), x.shape) == (device_for(inputs), operand.stored) and _has_type(x, operand.dtype)
        for x, operand in zip(arrays, recipe.operands, strict=True)
    )


def _has_type(x: Any, dtype: str) -> bool:
    return x.dtype == numpy_type(dtype) if isinstance(x, np.ndarray) else device_of(x).dtype_of(x) == dtype


def on_device(formula: Formula, recipe: Recipe, examples: Sequence[Any], general: Any) -> Callable[..., Any]:
    """All the samples at once, in plain array code that `torch.compile` can follow."""
    device: Any = device_of(examples[0])
    runner, xp, region = device_runner(formula, device), device.xp, whole(recipe.shape[:-1])
    kinds = [(type(x), x.shape, x.dtype, x.device) for x in examples]
    device.stored_type(recipe.store.dtype)
    if runner.may_flush():
        return general
    constants = runner.constants()
    device.wait()  # so that they are ready for any stream

    def call(*arrays: Any, out: Any = None) -> Any:
        if len(arrays) != len(kinds) or thread_flushes_denormals() or runner.may_flush():  # it can differ by thread
            return general(*arrays, out=out)
        for x, (library, shape, dtype, where) in zip(arrays, kinds, strict=True):
            if type(x) is not library or x.shape != shape or x.dtype != dtype or x.device != where:
                return general(*arrays, out=out)
        if out is not None:
            require_device_out(out, recipe, device)
        working = [
            to_working(device.adopted(x, "an operand"), operand.axes, xp)
            for x, operand in zip(arrays, recipe.operands, strict=True)
        ]
        with device.quietly():
            samples = device.narrowed(runner(Block(region, working), constants)[0], recipe.store.dtype)
        result = from_working(samples, recipe.array_axes, recipe.array_shape, xp)
        return result if out is None else device.written(result, out)

    return call


def on_numba(formula: Formula, recipe: Recipe, cores: int, general: Any) -> Callable[..., Any]:
    """One compiled loop, for contiguous arrays and an `out` that is apart from them."""
    try:
        from imgops.engine.crew import Crew
        from imgops.steps.on_numba import compiled_loop
    except ImportError:  # it is an extra
        return general

    stored = [new_result(recipe), *(np.empty(each.stored, numpy_type(each.dtype)) for each in recipe.operands)]
    axes = [recipe.array_axes, *(operand.axes for operand in recipe.operands)]
    if not all(x.ndim for x in stored):
        return general
    if (loop := compiled_loop(formula, stored, list(map(to_working, stored, axes)))) is None:
        return general
    function, pixels, grid, tables = loop
    (shape, dtype), *kinds = [(x.shape, x.dtype) for x in stored]
    threads = max(min(cores, sum(x.nbytes for x in stored) // _BYTES_FOR_A_THREAD), 1)
    turn = ceil(pixels / (threads * _TURNS))
    parts = [(first, min(first + turn, pixels)) for first in range(0, pixels, turn)]
    crew = Crew(threads) if threads > 1 else None

    def suits(out: Any, arrays: Sequence[Array]) -> bool:
        fits = type(out) is np.ndarray and out.shape == shape and out.dtype == dtype and out.flags.carray
        return fits and not any([np.may_share_memory(x, out) for x in arrays])  # noqa: C419 - a generator is slower

    def call(*arrays: Any, out: Any = None) -> Any:
        if len(arrays) != len(kinds) or thread_flushes_denormals():
            return general(*arrays, out=out)
        for x, (own_shape, own_type) in zip(arrays, kinds):  # noqa: B905 - `strict` costs a tenth of the call
            if type(x) is not np.ndarray or x.shape != own_shape or x.dtype != own_type or not x.flags.c_contiguous:
                return general(*arrays, out=out)
        if out is None:
            out = np.empty(shape, dtype)
        elif not suits(out, arrays):
            return general(*arrays, out=out)
        if crew:
            crew.share(lambda part: function(*part, grid, out, *arrays, *tables), parts)
        else:
            function(0, pixels, grid, out, *arrays, *tables)
        return out

    return call
