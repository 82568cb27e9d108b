"""The functions of any number of operands."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np  # noqa: F401 - for the examples

from imgops.api.calls import Second, as_number, as_origin, checked, computed
from imgops.errors import UsageError
from imgops.model import Array
from imgops.resolve import rules
from imgops.spec.given import Constant
from imgops.spec.options import CalcOptions, Options


Call = tuple[str, Options, list[Any]]  # the verb, its options and its operands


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


def calc(
    formula: str, operands: Mapping[str, Second], *, out: Array | None = None, **options: Unpack[CalcOptions]
) -> Array:
    """Compute a formula over the operands that it names. Nothing wraps on the way.

    >>> calc("a - k * b", {"a": np.uint8([1, 200]), "b": np.uint8([5, 100]), "k": 3}).tolist()
    [-14, -100]
    """
    return computed(*calc_call(formula, operands, options), out)
