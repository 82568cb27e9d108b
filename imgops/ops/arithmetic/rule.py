"""What sets one verb of A and B apart from the others. `commands/registry.py` has each verb's rule."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from imgops.core.recipe import ArithmeticVerb


class ArithmeticRule(NamedTuple):
    """A verb's formula, and the properties that decide its types, units and alpha."""

    verb: ArithmeticVerb
    formula: Callable[[Any, Any], Any]  # it is given exact fractions or floats, which have the same operators
    result_type: Callable[[str], str] = str  # is given the type that holds both operands
    sign_of_b: Literal[1, -1, 0] = 0  # 1 for A + B, -1 for A - B, and 0 for anything else
    is_difference: bool = False  # an offset that both files have cancels, and their scale holds for the result
    b_is_factor: bool = False  # so B need not be in A's units, and the number 120% is 1.2
    b_may_be_weight: bool = False  # a uint8 or uint16 B counts from 0 to 1
    divides: bool = False  # integer images give floats, and a B of 0 has no result
    # The result's alpha: the least of the operands', their sum if they are premultiplied, or none because their
    # difference counts like that of a colour.
    alpha: Literal["least", "sum", "difference"] = "least"
