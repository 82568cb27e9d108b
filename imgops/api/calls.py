"""What every function does with its arguments: check the keywords, open the operands, and fill an array."""

import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np

from imgops.devices import HOST, device_of
from imgops.engine.stream import PassSettings
from imgops.errors import OperandError, UsageError
from imgops.files import listing
from imgops.files.named import with_files
from imgops.job.cache import Cache
from imgops.job.compute import Computation, bands, prepare, result_on_device
from imgops.job.device import device_for, require_one_device
from imgops.job.inputs import Inputs, open_inputs
from imgops.job.memory import memory_source
from imgops.model import Array, Source, numpy_type, to_working
from imgops.resolve import rules
from imgops.resources import usable_cores
from imgops.spec import values
from imgops.spec.given import Constant
from imgops.spec.header import Input
from imgops.spec.option import flag
from imgops.spec.options import Options, RunOptions, VerdictOptions
from imgops.spec.recipe import Recipe
from imgops.spec.values import Numbers, PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

Operand: TypeAlias = "Array | PathLike | Image | bytes | BinaryIO"
Second: TypeAlias = "Operand | Numbers"
Call = tuple[str, Options, list[Any]]  # the verb, its options and its operands


def checked(command: str, group: type, keywords: Mapping[str, Any]) -> tuple[str, Options]:
    """The verb and the parsed options, of which this function takes only one group."""
    for name in keywords:
        if name not in group.__annotations__:
            known = name in RunOptions.__annotations__
            raise UsageError(
                f"{name}= ({flag(name)}) does not apply to this function" if known else f"there is no option {name}="
            )
    return rules.check(command, keywords)


def as_number(value: Any) -> Constant | None:
    """An operand as numbers, if it is a scalar, a flat sequence of them or their text. An array never is."""
    if type(value) is np.ndarray:
        return None
    if isinstance(value, str):
        return listing.as_number(value)
    scalars = value if isinstance(value, tuple | list) else [value]
    if not scalars or not all(isinstance(each, numbers.Number | str) for each in scalars):
        return None
    try:
        return Constant(values.operand_numbers(scalars))
    except ValueError as error:
        raise UsageError(f"the operand {value!r}: {error}") from None


def as_path(value: Any) -> str:
    try:
        return values.path(value)
    except ValueError as error:
        raise UsageError(f"{value!r}: {error}") from None


def as_origin(value: Any, name: str, options: Options) -> Input | Source:
    if type(value) is not np.ndarray:
        if isinstance(value, str | os.PathLike):
            return listing.named_input(as_path(value))
        if isinstance(value, int | float | Fraction) or value is None:
            raise UsageError(f"{name} is {value!r}, but must be an array, a path or a Pillow image")
    return memory_source(value, name, options)


def a_and_b(given: Sequence[Any], options: Options) -> list[Input | Source | Constant]:
    """A, and B if there is one."""
    operands: list[Input | Source | Constant] = [as_origin(given[0], "A", options)]
    for b in given[1:]:
        if number := as_number(b):
            rules.check_number(options)
        operands.append(number or as_origin(b, "B", options))
    return operands


def array_call(command: str, group: type, given: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
    verb, options = checked(command, group, keywords)
    if verb == "verdict" and group is not VerdictOptions:
        raise UsageError("compare needs op=; for a verdict on whether two images are equal, use imgops.verdict")
    return verb, options, a_and_b(given, options)


@contextmanager
def opened(verb: str, options: Options, operands: Sequence[Any]) -> Iterator[tuple[Inputs, PassSettings]]:
    require_one_device(operands, options)
    with ExitStack() as files, closing(Cache()) as cache:
        inputs = open_inputs(verb, with_files(options, files, memory_source), operands, files, cache)
        yield inputs, PassSettings(options["jobs"] or usable_cores())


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


def _may_fill(out: Array, inputs: Inputs, recipe: Recipe, pointwise: bool) -> bool:
    """Whether `out` can be written as the work goes: nothing can fail part way, and no sample is read after that."""
    if "verify" in inputs.options or any(source.resident is None or source.made_from for source in inputs.sources):
        return False
    target = to_working(out, recipe.array_axes)
    for source, operand in zip(inputs.sources, recipe.operands, strict=True):
        if source.resident is not None and np.may_share_memory(source.resident, out):
            own = to_working(source.resident, operand.axes)
            same_view = (own.ctypes.data, own.shape, own.strides) == (target.ctypes.data, target.shape, target.strides)
            if not (pointwise and same_view and own.itemsize == out.itemsize):
                return False
    return True


def require_device_out(out: Any, recipe: Recipe, device: Any) -> None:
    shape, dtype = recipe.array_shape, recipe.store.dtype
    if device_of(out) is not device or (out.shape, device.dtype_of(out)) != (shape, dtype):
        raise UsageError(f"out= must be a {dtype} array of shape {shape} on {device.name}; dtype= chooses another type")


def _computed_on_device(inputs: Inputs, recipe: Recipe, settings: PassSettings, device: Any, out: Any) -> Any:
    if out is not None:
        require_device_out(out, recipe, device)
    computation = prepare(inputs, recipe, settings, count=False)
    if "verify" in inputs.options:  # the verifier needs the samples on the host
        result = device.put(_filled(new_result(recipe), computation))
    else:
        result = result_on_device(computation, device)
    return result if out is None else device.written(result, out)


def _filled(result: Array, computation: Computation) -> Array:
    for _ in bands(computation, into=to_working(result, computation.recipe.array_axes)):
        pass
    return result


def result_of(inputs: Inputs, settings: PassSettings, out: Any) -> Any:
    """The result as an array where the operands are, which is `out` if that is given."""
    recipe = inputs.recipe()
    inputs.require_within_limit()
    if (device := device_for(inputs)) is not HOST:
        return _computed_on_device(inputs, recipe, settings, device, out)
    if out is not None:
        _require_out(out, recipe)
    computation = prepare(inputs, recipe, settings, count=False)
    pointwise = computation.program is None or computation.program.window is None
    if out is not None and _may_fill(out, inputs, recipe, pointwise):
        return _filled(out, computation)
    result = _filled(new_result(recipe), computation)
    if out is None:
        return result
    out[...] = result
    return out


def computed(verb: str, options: Options, operands: Sequence[Any], out: Any) -> Any:
    with opened(verb, options, operands) as (inputs, settings):
        return result_of(inputs, settings, out)
