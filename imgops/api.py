"""The Python functions. Keywords are the command line's flags, with the same defaults."""

import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np

from imgops.engine.stream import Pace
from imgops.errors import OperandError, UsageError
from imgops.files import listing
from imgops.files.named import with_files
from imgops.job.inputs import Cache, Inputs, open_inputs, require_within_limit
from imgops.job.memory import memory_source
from imgops.job.write import computation_of, write_result
from imgops.model import Array, Source, to_working
from imgops.resolve import rules
from imgops.resources import usable_cores
from imgops.spec import values
from imgops.spec.given import Constant
from imgops.spec.header import Input
from imgops.spec.option import flag
from imgops.spec.options import (
    ArithmeticOptions,
    MaskOptions,
    MultiplyOptions,
    NormalizeOptions,
    Options,
    ReadOptions,
    RunOptions,
    VerdictOptions,
    WriteOptions,
)
from imgops.spec.recipe import Recipe
from imgops.spec.result import Result
from imgops.spec.values import Numbers, PathLike
from imgops.spec.verdict import Verdict

if TYPE_CHECKING:
    from PIL.Image import Image

Operand: TypeAlias = "Array | PathLike | Image"
Second: TypeAlias = "Operand | Numbers"


def _checked(verb: str, group: type, given: Mapping[str, Any]) -> tuple[str, Options]:
    for name in given:
        if name not in group.__annotations__:
            known = name in RunOptions.__annotations__
            raise UsageError(
                f"{name}= ({flag(name)}) does not apply to this function" if known else f"there is no option {name}="
            )
    return rules.check(verb, given)


def _number(value: Any) -> Constant | None:
    """B as numbers, if it is a scalar, a flat sequence of them or their text. An array never is."""
    if isinstance(value, str):
        return listing.as_number(value)
    scalars = value if isinstance(value, tuple | list) else [value]
    if not scalars or not all(isinstance(each, numbers.Number | str) for each in scalars):
        return None
    try:
        return Constant(values.reals(scalars))
    except ValueError as error:
        raise UsageError(f"B is {value!r}: {error}") from None


def _origin(value: Any, name: str, options: Options) -> Input | Source:
    if isinstance(value, str | os.PathLike):
        path = _path(value)
        return Input(path, path)
    if isinstance(value, int | float | Fraction) or value is None:
        raise UsageError(f"{name} is {value!r}, but must be an array, a path or a Pillow image")
    return memory_source(value, name, options)


def _path(value: Any) -> str:
    try:
        return values.path(value)
    except ValueError as error:
        raise UsageError(f"{value!r}: {error}") from None


def _open(verb: str, options: Options, given: Sequence[Any], files: ExitStack) -> tuple[Inputs, Pace]:
    number = _number(given[1]) if len(given) > 1 and type(given[1]) is not np.ndarray else None
    if number:
        rules.check_number(options)
    options = with_files(options, files, memory_source)
    operands = [_origin(given[0], "A", options), *(number or _origin(b, "B", options) for b in given[1:])]
    inputs = open_inputs(verb, options, operands, files, files.enter_context(closing(Cache())))
    return inputs, Pace(options["jobs"] or usable_cores())


def _new_result(recipe: Recipe) -> Array:
    try:
        return np.empty(recipe.array_shape, recipe.store.dtype)
    except (MemoryError, ValueError):
        raise OperandError(
            f"a result of shape {recipe.array_shape} does not fit in memory; imgops.run streams files"
        ) from None


def _is_same_view(a: Array, b: Array) -> bool:
    return (a.ctypes.data, a.shape, a.strides, a.itemsize) == (b.ctypes.data, b.shape, b.strides, b.itemsize)


def _require_out(out: Any, recipe: Recipe) -> None:
    shape, dtype = recipe.array_shape, np.dtype(recipe.store.dtype)
    if not isinstance(out, np.ndarray) or not out.flags.writeable or (out.shape, out.dtype) != (shape, dtype):
        raise UsageError(f"out= must be a writable {dtype} array of shape {shape}; dtype= chooses another type")


def _compute(verb: str, group: type, given: Sequence[Any], out: Array | None, keywords: Mapping[str, Any]) -> Array:
    mode, options = _checked(verb, group, keywords)
    if mode == "verdict":
        raise UsageError("compare needs op=; for a verdict on whether two images are equal, use imgops.verdict")
    with ExitStack() as files:
        inputs, pace = _open(mode, options, given, files)
        recipe, sources = inputs.recipe(), inputs.sources
        require_within_limit(sources[0], options)
        result, overlapping = None, []
        if out is not None:
            _require_out(out, recipe)
            arrays = [source.resident for source in sources]
            overlapping = [each for each in arrays if each is not None and np.may_share_memory(each, out)]
            # Writing straight into out needs that nothing can fail part way, and that no sample is read after.
            can_fail = "verify" in options or any(each is None for each in arrays)
            pointwise = options["method"] not in ("lrn", "lcn")
            if not can_fail and all(pointwise and _is_same_view(each, out) for each in overlapping):
                result = out
        if result is None:
            result, overlapping = _new_result(recipe), []
        computation = computation_of(inputs, recipe, pace, count=False)
        for _ in computation.bands(into=to_working(result, recipe.array_axes), buffered=bool(overlapping)):
            pass
    if out is None or out is result:
        return result
    out[...] = result
    return out


def absdiff(a: Operand, b: Second, *, out: Array | None = None, **options: Unpack[ArithmeticOptions]) -> Array:
    """|A − B|. The result of signed integers is unsigned, so that it always fits.

    >>> absdiff(np.uint8([1, 200]), np.uint8([5, 100])).tolist()
    [4, 100]
    """
    return _compute("absdiff", ArithmeticOptions, (a, b), out, options)


def subtract(a: Operand, b: Second, *, out: Array | None = None, **options: Unpack[ArithmeticOptions]) -> Array:
    """A − B, saturating, in the smallest type that holds both.

    >>> subtract(np.uint8([1, 200]), 5).tolist(), subtract(np.uint8([1]), 5, dtype="int16").tolist()
    ([0, 195], [-4])
    """
    return _compute("subtract", ArithmeticOptions, (a, b), out, options)


def add(a: Operand, b: Second, *, out: Array | None = None, **options: Unpack[ArithmeticOptions]) -> Array:
    """A + B, saturating, in the smallest type that holds both.

    >>> add(np.uint8([1, 200]), np.uint8([2, 100]), scale="1/2").tolist()
    [2, 150]
    """
    return _compute("add", ArithmeticOptions, (a, b), out, options)


def multiply(a: Operand, b: Second, *, out: Array | None = None, **options: Unpack[MultiplyOptions]) -> Array:
    """A × B. A uint8 or uint16 B is a weight whose full scale means 1, unless `scale` is given.

    >>> multiply(np.uint8([200, 200]), np.uint8([255, 51])).tolist()
    [200, 40]
    """
    return _compute("multiply", MultiplyOptions, (a, b), out, options)


def divide(a: Operand, b: Second, *, out: Array | None = None, **options: Unpack[ArithmeticOptions]) -> Array:
    """A / B. Integers give floats, unless B is a number.

    >>> divide(np.uint8([1, 6]), np.uint8([4, 4])).tolist(), divide(np.uint8([6]), 4).tolist()
    ([0.25, 1.5], [2])
    """
    return _compute("divide", ArithmeticOptions, (a, b), out, options)


def compare(a: Operand, b: Second, *, out: Array | None = None, **options: Unpack[MaskOptions]) -> Array:
    """A uint8 mask: 255 where `A op B` holds, else 0.

    >>> compare(np.uint8([1, 2, 3]), 1.5, op="gt").tolist()
    [0, 255, 255]
    """
    return _compute("compare", MaskOptions, (a, b), out, options)


def normalize(a: Operand, *, out: Array | None = None, **options: Unpack[NormalizeOptions]) -> Array:
    """Normalize by `method`. minmax and flatfield keep A's type; the others give floats.

    >>> normalize(np.uint8([[10, 20, 60]])).tolist()
    [[0, 51, 255]]
    """
    return _compute("normalize", NormalizeOptions, (a,), out, options)


def verdict(a: Operand, b: Second, **options: Unpack[VerdictOptions]) -> Verdict:
    """Whether B equals the reference A, with the figures. The verdict is true only if they are equal.

    >>> result = verdict(np.uint8([[0, 10]]), np.uint8([[9, 12]]), tolerance=2)
    >>> result.equal, result.differing, result.max
    (False, 1, 9)
    """
    from imgops.comparing.verdict import judge

    with ExitStack() as files:
        return judge(*_open(*_checked("compare", VerdictOptions, options), (a, b), files))


def read(path: PathLike, **options: Unpack[ReadOptions]) -> Array:
    """A file's true samples, as H×W, H×W×C or P×H×W×C, in RGB order and with any alpha last."""
    return _compute("read", ReadOptions, (_path(path),), None, options)


def write(path: PathLike, array: Operand, **options: Unpack[WriteOptions]) -> None:
    """Write samples in the format of the path's extension, whole or not at all. Replacing needs `overwrite`."""
    from imgops.files.claims import Claims
    from imgops.files.extension import asked_extension
    from imgops.files.publish import exists_error

    name, (mode, checked) = _path(path), _checked("write", WriteOptions, options)
    extension = asked_extension(name, checked)
    rules.check_encoding(checked, extension)
    origin = _origin(array, "the array", checked)
    output = Claims(lambda: [origin] if isinstance(origin, Input) else []).claim(name, name)
    if output.replace and "overwrite" not in checked:
        raise exists_error(name)
    with ExitStack() as files:
        write_result(open_inputs(mode, checked, [origin], files, Cache()), output, extension, Pace(usable_cores()))


def _arguments(given: Sequence[Any]) -> Iterator[str]:
    for position, value in enumerate(given):
        if isinstance(value, str | os.PathLike):
            yield _path(value)
        elif position and (number := _number(value)):
            yield (
                "+" + ",".join(map(str, number.values)) if number.values[0] >= 0 else ",".join(map(str, number.values))
            )
        elif isinstance(value, list | tuple):
            yield from map(_path, value)
        else:
            raise UsageError("imgops.run takes paths and numbers; the other functions take arrays")


def run(verb: str, *operands: PathLike | Sequence[PathLike] | Numbers, **options: Unpack[RunOptions]) -> list[Result]:
    """Do what `imgops VERB OPERANDS...` does, and give a Result for each file or pair.

    A plan that is refused raises. A bad file does not: look at each result's `status`.
    """
    from imgops.runner import Run

    if verb in ("info", "read", "write"):
        raise UsageError(f"imgops.run has no verb {verb!r}")
    verb, checked = _checked(verb, RunOptions, options)
    with (
        Run(verb, list(_arguments(operands)), checked) as planned,
        closing(planned.results()) as results,
    ):
        return list(results)
