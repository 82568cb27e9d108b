"""Calls on small arrays, whose checking takes longer than their arithmetic. It is done once for each kind of call."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from imgops.api.calls import array_call, new_result, opened
from imgops.api.direct import is_elementwise
from imgops.model import Array, Block, to_working, whole
from imgops.steps.run import numpy_runner

_MOST_SAMPLES = 1 << 17
_PLAIN = {bool, int, float, str}


def short_way(
    command: str, group: type, given: Sequence[Any], keywords: Mapping[str, Any]
) -> Callable[..., Any] | None:
    """A function of `given`, if the call is small and elementwise."""
    kinds: list[Any] = []
    for each in given:
        if type(each) is np.ndarray and 0 < each.size <= _MOST_SAMPLES:
            kinds.append((each.shape, each.dtype))  # a NamedTuple would add a twentieth to the call
        elif type(each) in (int, float):
            kinds.append(each)
        else:
            return None
    names_files = "quant_axis" in keywords  # which may have changed since the last call
    if names_files or not _PLAIN.issuperset(map(type, keywords.values())):
        return None
    return _prepared(command, group, *kinds, **keywords)


@lru_cache(maxsize=256, typed=True)
def _prepared(command: str, group: type, /, *kinds: Any, **keywords: Any) -> Callable[..., Any] | None:
    examples = [np.zeros(*kind) if isinstance(kind, tuple) else kind for kind in kinds]
    with opened(*array_call(command, group, examples, keywords)) as (inputs, _):
        recipe = inputs.recipe()
        arrays = [each for each in examples if isinstance(each, np.ndarray)]
        small_and_here = prod(recipe.shape) <= _MOST_SAMPLES and "device" not in inputs.options
        if not (small_and_here and is_elementwise(inputs, recipe, arrays)):
            return None
        runner = numpy_runner(inputs.home.program(recipe, {}, False).formula)
    region, axes = whole(recipe.shape[:-1]), [operand.axes for operand in recipe.operands]

    @np.errstate(all="ignore")
    def call(*given: Any) -> Array:
        result = new_result(recipe)
        runner(Block(region, list(map(to_working, given, axes))), to_working(result, recipe.array_axes))
        return result

    return call
