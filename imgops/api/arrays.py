"""The Python functions that return an array or a verdict.

For small numpy arrays, planning a call takes longer than computing it. So the plan is kept as a `PreparedCall`, which
is cached by the arrays' shapes and types, the numbers and the keywords.
"""

from __future__ import annotations  # so that help() shows the names of type aliases, and not their expansions

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from imgops.api.calls import ImageLike, ImageOrNumber, make_call, open_call, with_keywords
from imgops.commands.command import Command
from imgops.commands.registry import COMMANDS
from imgops.core.arrays import Array
from imgops.core.keywords import (
    ArithmeticKeywords,
    CalcKeywords,
    CombineKeywords,
    MaskKeywords,
    MultiplyKeywords,
    NormalizeKeywords,
    VerdictKeywords,
)
from imgops.core.option_types import PathLike
from imgops.core.results import Verdict
from imgops.devices.denormals import keeping_denormals
from imgops.errors import UsageError
from imgops.pipeline.arrays import compute_array
from imgops.pipeline.prepared import MOST_SAMPLES_FOR_NUMPY, PreparedCall, prepare_call

_HASHABLE_KEYWORD_TYPES = {bool, int, float, str}


@keeping_denormals
def _compute(command: Command, arguments: Sequence[Any], out: Array | None, keywords: Mapping[str, Any]) -> Array:
    """Return the result of a command as an array."""
    if prepared := _prepare_if_small(command, arguments, keywords):
        arrays = [argument for argument in arguments if type(argument) is np.ndarray]
        if out is None or prepared.accepts(arrays, out):
            return prepared.run(arrays, out)
    with ExitStack() as files:
        call = make_call(command, arguments, keywords, files)
        return compute_array(open_call(call, files), call.settings, out)


def _prepare_if_small(command: Command, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> PreparedCall | None:
    """Return the cached prepared call for small numpy arrays and numbers, or None if the call must open a job."""
    kinds: list[Any] = []  # for each argument, (shape, dtype) or the number itself
    for argument in arguments:
        if type(argument) is np.ndarray and 0 < argument.size <= MOST_SAMPLES_FOR_NUMPY:
            kinds.append((argument.shape, argument.dtype))
        elif type(argument) in (int, float):
            kinds.append(argument)
        else:
            return None
    may_name_files = "quant_axis" in keywords  # scales may then come from .npy files, which can change between calls
    if may_name_files or not _HASHABLE_KEYWORD_TYPES.issuperset(map(type, keywords.values())):
        return None
    return _prepare_once(command, *kinds, **keywords)


@lru_cache(maxsize=256, typed=True)
def _prepare_once(command: Command, /, *kinds: Any, **keywords: Any) -> PreparedCall | None:
    """Plan a call on arrays of zeros, or return None if it cannot be prepared. A kind is (shape, dtype) or a number."""
    examples = [np.zeros(*kind) if isinstance(kind, tuple) else kind for kind in kinds]
    arrays = [example for example in examples if isinstance(example, np.ndarray)]
    with ExitStack() as files:
        call = make_call(command, examples, keywords, files)
        return prepare_call(open_call(call, files), arrays, call.settings)


@with_keywords(ArithmeticKeywords)
def absdiff(
    a: ImageOrNumber, b: ImageOrNumber, *, out: Array | None = None, **options: Unpack[ArithmeticKeywords]
) -> Array:
    """Return the absolute difference of two images, |A − B|.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image; or numbers, if B is an image
        The first image.
    b : the same, or numbers
        The second image. It is broadcast over A. Give one number for all channels, or one for each channel; "20%" is a
        percentage.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        It has the smallest type that holds both operands. For signed integers that is made unsigned, so that the
        result always fits.

    Examples
    --------
    >>> absdiff(np.uint8([1, 200]), np.uint8([5, 100])).tolist()
    [4, 100]
    """
    return _compute(COMMANDS["absdiff"], (a, b), out, options)


@with_keywords(ArithmeticKeywords)
def subtract(
    a: ImageOrNumber, b: ImageOrNumber, *, out: Array | None = None, **options: Unpack[ArithmeticKeywords]
) -> Array:
    """Return A − B. Values that do not fit the type saturate, and do not wrap around.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image; or numbers, if B is an image
        The image to subtract from.
    b : the same, or numbers
        What to subtract. It is broadcast over A. Give one number for all channels, or one for each channel; "20%" is a
        percentage.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        It has the smallest type that holds both operands, unless `dtype` names another.

    Examples
    --------
    >>> subtract(np.uint8([1, 200]), 5).tolist()
    [0, 195]
    >>> subtract(np.uint8([1, 200]), 5, dtype="int16").tolist()
    [-4, 195]
    """
    return _compute(COMMANDS["subtract"], (a, b), out, options)


@with_keywords(ArithmeticKeywords)
def add(
    a: ImageOrNumber, b: ImageOrNumber, *, out: Array | None = None, **options: Unpack[ArithmeticKeywords]
) -> Array:
    """Return A + B. Values that do not fit the type saturate, and do not wrap around.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image; or numbers, if B is an image
        The first image.
    b : the same, or numbers
        What to add. It is broadcast over A. Give one number for all channels, or one for each channel; "20%" is a
        percentage.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        It has the smallest type that holds both operands, unless `dtype` names another.

    Examples
    --------
    >>> add(np.uint8([1, 200]), np.uint8([2, 100])).tolist()
    [3, 255]
    >>> add(np.uint8([1, 200]), np.uint8([2, 100]), scale="1/2").tolist()
    [2, 150]
    """
    return _compute(COMMANDS["add"], (a, b), out, options)


@with_keywords(MultiplyKeywords)
def multiply(
    a: ImageOrNumber, b: ImageOrNumber, *, out: Array | None = None, **options: Unpack[MultiplyKeywords]
) -> Array:
    """Return A × B. A uint8 or uint16 B is a weight whose full scale means 1, unless `scale` is given.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image; or numbers, if B is an image
        The image to multiply.
    b : the same, or numbers
        The weight, mask or factor. It is broadcast over A. Give one number for all channels, or one for each channel;
        "20%" is a percentage.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        It has A's type if B is a weight, a mask or a number, and otherwise the smallest type that holds both.

    Examples
    --------
    >>> multiply(np.uint8([200, 200]), np.uint8([255, 51])).tolist()
    [200, 40]
    >>> multiply(np.uint8([100, 200]), 1.5).tolist()
    [150, 255]
    """
    return _compute(COMMANDS["multiply"], (a, b), out, options)


@with_keywords(ArithmeticKeywords)
def divide(
    a: ImageOrNumber, b: ImageOrNumber, *, out: Array | None = None, **options: Unpack[ArithmeticKeywords]
) -> Array:
    """Return A / B.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image; or numbers, if B is an image
        The dividend.
    b : the same, or numbers
        The divisor. It is broadcast over A. Give one number for all channels, or one for each channel; "20%" is a
        percentage.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        Two integer images give floats. If B is a number, the result has A's type.

    Examples
    --------
    >>> divide(np.uint8([1, 6]), np.uint8([4, 4])).tolist()
    [0.25, 1.5]
    >>> divide(np.uint8([6]), 4).tolist()
    [2]
    """
    return _compute(COMMANDS["divide"], (a, b), out, options)


@with_keywords(MaskKeywords)
def compare(a: ImageOrNumber, b: ImageOrNumber, *, out: Array | None = None, **options: Unpack[MaskKeywords]) -> Array:
    """Return a mask of where `A op B` holds. To ask whether two images are equal, use `verdict`.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image; or numbers, if B is an image
        The left side of the comparison.
    b : the same, or numbers
        The right side. It is broadcast over A. Give one number for all channels, or one for each channel; "20%" is a
        percentage.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        A uint8 mask that is 255 where the comparison holds, and 0 elsewhere.

    Examples
    --------
    >>> compare(np.uint8([1, 2, 3]), 1.5, op="gt").tolist()
    [0, 255, 255]
    """
    return _compute(COMMANDS["compare"], (a, b), out, options)


@with_keywords(NormalizeKeywords)
def normalize(a: ImageLike, *, out: Array | None = None, **options: Unpack[NormalizeKeywords]) -> Array:
    """Stretch, standardize or correct an image. By default its range is stretched to that of its type.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image
        The image to normalize.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        The methods minmax and flatfield keep A's type, and the others give floats.

    Examples
    --------
    >>> normalize(np.uint8([[10, 20, 60]])).tolist()
    [[0, 51, 255]]
    >>> normalize(np.uint8([[10, 30]]), method="zscore").tolist()
    [[-1.0, 1.0]]
    """
    return _compute(COMMANDS["normalize"], (a,), out, options)


@with_keywords(CalcKeywords)
def calc(
    formula: str, operands: Mapping[str, ImageOrNumber], *, out: Array | None = None, **options: Unpack[CalcKeywords]
) -> Array:
    """Compute a formula over images and numbers. Whole numbers stay exact, and nothing wraps around on the way.

    Parameters
    ----------
    formula : str
        It may have + - * / // % **, comparisons, and, or, not, x[3] or x["nir"] for a channel, the constant nan,
        and the functions abs, min, max, clip, where, round, floor, sqrt, exp, log, asinh and isnan.
    operands : mapping
        For each name in the formula: an array, a path, bytes, a binary file, a Pillow image or numbers.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        A formula of whole numbers gives a type that holds every possible result. A condition gives a uint8
        mask, and any other formula gives floats.

    Examples
    --------
    >>> calc("a - k * b", {"a": np.uint8([1, 200]), "b": np.uint8([5, 100]), "k": 3}).tolist()
    [-14, -100]
    """
    return _compute(COMMANDS["calc"], (formula, operands), out, options)


@with_keywords(CombineKeywords)
def combine(
    frames: ImageLike | Iterable[ImageLike], *, out: Array | None = None, **options: Unpack[CombineKeywords]
) -> Array:
    """Reduce many frames to one, sample by sample. By default that is their mean.

    Parameters
    ----------
    frames : iterable of images, path or array
        A list of frames; a folder, pattern or stack file; or an array with the frames along its first axis.
    out : array, optional
        Where to put the result. It must have the result's shape and type, and may be one of the operands.
    **options

    Returns
    -------
    array
        It has the shape of one frame, and the frames' type except for a sum or a standard deviation.

    Examples
    --------
    >>> combine(np.uint8([[1, 200], [2, 250], [9, 100]]), method="median").tolist()
    [2, 200]
    """
    return _compute(COMMANDS["combine"], (frames,), out, options)


@with_keywords(VerdictKeywords)
@keeping_denormals
def verdict(
    a: ImageLike, b: ImageOrNumber, *, highlight: PathLike | None = None, **options: Unpack[VerdictKeywords]
) -> Verdict:
    """Tell whether B equals the reference A, and measure how far apart they are.

    Parameters
    ----------
    a : array, path, bytes, binary file or Pillow image
        The reference.
    b : the same, or numbers
        The image to check.
    highlight : path, optional
        If they differ, a PNG that shows the changes is written here. The file must not exist yet.
    **options

    Returns
    -------
    Verdict
        It is true only if they are equal. Its fields have the count of differing pixels, their bounding box and the
        metrics. Images of unequal size are different, and raise no error.

    Examples
    --------
    >>> result = verdict(np.uint8([[0, 10]]), np.uint8([[9, 12]]), tolerance=2)
    >>> result.equal, result.differing, result.max
    (False, 1, 9)
    """
    from imgops.comparison.verdict import compare_operands

    with ExitStack() as files:
        call = make_call(COMMANDS["verdict"], (a, b), options, files)
        context = open_call(call, files)
        if highlight is None:
            return compare_operands(context, call.settings)

        from imgops.api.files import claim_output
        from imgops.report.images.highlight import write_highlight

        output = claim_output(highlight, context.operands, overwrite=False)
        if not output.name.lower().endswith(".png"):
            raise UsageError(f"{output.name}: a highlight is a PNG; end the name in .png")
        context = context.cache_sources(call.settings.threads)
        result = compare_operands(context, call.settings)
        if not result.equal:
            write_highlight(context, result, output, None)
        return result
