"""The functions that give an array or a verdict."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np  # noqa: F401 - for the examples

from imgops.api.calls import Operand, Second, array_call, computed, opened
from imgops.api.repeated import short_way
from imgops.devices.denormals import keeping_denormals
from imgops.errors import UsageError
from imgops.model import Array
from imgops.spec.options import ArithmeticOptions, MaskOptions, MultiplyOptions, NormalizeOptions, VerdictOptions
from imgops.spec.values import PathLike
from imgops.spec.verdict import Verdict


@keeping_denormals
def _compute(command: str, group: type, given: Sequence[Any], out: Array | None, keywords: Mapping[str, Any]) -> Array:
    if out is None and command != "normalize" and (function := short_way(command, group, given, keywords)):
        return function(*given)
    return computed(*array_call(command, group, given, keywords), out)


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


@keeping_denormals
def verdict(a: Operand, b: Second, *, highlight: PathLike | None = None, **options: Unpack[VerdictOptions]) -> Verdict:
    """Whether B equals the reference A, with the figures. The verdict is true only if they are equal.

    If it is not, a PNG that shows the changes is written to `highlight`, which must not exist yet.

    >>> result = verdict(np.uint8([[0, 10]]), np.uint8([[9, 12]]), tolerance=2)
    >>> result.equal, result.differing, result.max
    (False, 1, 9)
    """
    from imgops.comparing.verdict import judge

    with opened(*array_call("compare", VerdictOptions, (a, b), options)) as (inputs, settings):
        if highlight is None:
            return judge(inputs, settings)
        from imgops.api.files import claimed
        from imgops.comparing.highlight import write_highlight

        output, inputs = (
            claimed(highlight, inputs.operands, overwrite=False),
            inputs.for_several_passes(settings.threads),
        )
        if not output.name.lower().endswith(".png"):
            raise UsageError(f"{output.name}: a highlight is a PNG; end the name in .png")
        if not (result := judge(inputs, settings)):
            write_highlight(inputs, result, output, None)
        return result
