"""What sets one verb of A and B apart from the others. `commands/registry.py` has each verb's rule.

Every command imports this module, so it must load without numpy.
"""

import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from imgops.core.params import ArithmeticVerb


class ArithmeticRule(NamedTuple):
    """A verb's formula, and the properties that decide its types, units and alpha."""

    verb: ArithmeticVerb
    formula: Callable[[Any, Any], Any]  # called with A and B as exact fractions or floats, which share their operators
    result_type: Callable[[str], str] = str  # from the operands' common type to the result's; `str` keeps it
    sign_of_b: Literal[1, -1, 0] = 0  # 1 for A + B, -1 for A - B, and 0 for anything else
    is_difference: bool = False  # an offset that both files have cancels, and their scale applies to the result
    b_is_factor: bool = False  # B need not be in A's units, and the number 120% means 1.2
    b_may_be_weight: bool = False  # a uint8 or uint16 B is a weight, whose full scale means 1
    divides: bool = False  # integer images give floats, and a B of 0 has no result
    # What becomes of the operands' alphas. "least": the result gets the smaller. "sum": they are added if A is
    # premultiplied. "difference": the result has no alpha, and each of its colours is at least |A's alpha − B's alpha|.
    alpha: Literal["least", "sum", "difference"] = "least"


SUBTRACTION = ArithmeticRule("subtract", operator.sub, sign_of_b=-1, is_difference=True)  # `convert` uses it too
