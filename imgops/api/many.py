"""The functions of any number of operands."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from contextlib import ExitStack
from typing import Any, Unpack

import numpy as np

from imgops.api.calls import Call, Operand, Second, as_number, as_origin, as_path, checked, computed
from imgops.devices import HOST, device_of
from imgops.devices.denormals import keeping_denormals
from imgops.errors import UsageError
from imgops.files import listing
from imgops.model import Array
from imgops.resolve import rules
from imgops.spec.given import Constant, Frames
from imgops.spec.options import CalcOptions, CombineOptions, Options


def calc_call(formula: str, operands: Mapping[str, Any], keywords: Mapping[str, Any]) -> Call:
    """The operands are in the mapping's order."""
    verb, options = checked("calc", CalcOptions, keywords)
    if not isinstance(formula, str) or not isinstance(operands, Mapping) or not operands:
        raise UsageError('give a formula and its operands by name, as in calc("a - b", {"a": first, "b": second})')
    options = rules.with_formula(options, formula, list(map(str, operands)))
    given = [as_number(value) or as_origin(value, name, options) for name, value in operands.items()]
    if all(isinstance(each, Constant) for each in given):
        raise UsageError("the operands are all numbers; at least one must be an array, a path or a Pillow image")
    return verb, options, given


@keeping_denormals
def calc(
    formula: str, operands: Mapping[str, Second], *, out: Array | None = None, **options: Unpack[CalcOptions]
) -> Array:
    """Compute a formula over the operands that it names. Nothing wraps on the way.

    >>> calc("a - k * b", {"a": np.uint8([1, 200]), "b": np.uint8([5, 100]), "k": 3}).tolist()
    [-14, -100]
    """
    return computed(*calc_call(formula, operands, options), out)


def _own(frame: Any) -> Any:
    """A frame that stays as it is now. An iterator may give one buffer or Pillow image again, with new samples."""
    if isinstance(frame, np.ndarray) or hasattr(frame, "getbands"):
        return frame.copy()
    device: Any = device_of(frame)
    return frame if device is HOST else device.xp.asarray(device.adopted(frame, "a frame"), copy=True)


def _frames(given: Any, options: Options, temporaries: ExitStack) -> Frames:
    if isinstance(given, Iterator) and not hasattr(given, "read"):
        given = list(map(_own, given))
    if isinstance(given, Mapping):
        raise UsageError("the frames are a mapping; give its values()")
    if isinstance(given, list | tuple | deque | ValuesView):
        if not given or ("along" in options and len(given) > 1):
            raise UsageError("along= takes one stack, not a list" if given else "the list of frames is empty")
        origins = tuple(as_origin(each, f"frame {index}", options) for index, each in enumerate(given))
        return Frames("the frames", origins, listed=True)
    if not isinstance(given, str | os.PathLike):
        return Frames("the array", (as_origin(given, "the array", options),))
    from imgops.batch import folders, gather

    path = as_path(given)
    files = gather.all_files(
        [folders.listed(each, options, temporaries) for each in listing.expand(path, "raw" in options)]
    )
    if "along" in options and len(files) > 1:
        raise UsageError(f"{path} has several files, and along= gives a result for each; use imgops.run for that")
    return Frames(path, tuple(files), listed=os.path.isdir(path))


def combine_call(frames: Any, keywords: Mapping[str, Any], temporaries: ExitStack) -> Call:
    verb, options = checked("combine", CombineOptions, keywords)
    return verb, options, [_frames(frames, options, temporaries)]


@keeping_denormals
def combine(
    frames: "Operand | Iterable[Operand]", *, out: Array | None = None, **options: Unpack[CombineOptions]
) -> Array:
    """Reduce frames to one, sample by sample: a list of them, a folder, a stack, or an array along its first axis.

    >>> combine(np.uint8([[1, 200], [2, 250], [9, 100]]), method="median").tolist()
    [2, 200]
    """
    with ExitStack() as temporaries:
        return computed(*combine_call(frames, options, temporaries), out)
