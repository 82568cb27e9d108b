"""The verbs of A op B. Each formula is written once, for exact fractions and for floats alike."""

import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, assert_never

from imgops.spec.dtypes import unsigned

Verb = Literal["absdiff", "subtract", "multiply", "add", "divide"]


class Rule(NamedTuple):
    formula: Callable[[Any, Any], Any]
    result_type: Callable[[str], str] = str  # given the type that holds both operands
    same_units: bool = True  # A and B must be in the same units, so mixed depths are refused
    offsets_cancel: bool = True  # an offset that both files have makes no difference


def rule_of(verb: Verb) -> Rule:
    match verb:
        case "absdiff":
            return Rule(lambda a, b: abs(a - b), unsigned)
        case "subtract":
            return Rule(operator.sub)
        case "add":
            return Rule(operator.add, offsets_cancel=False)
        case "multiply":
            return Rule(operator.mul, same_units=False, offsets_cancel=False)
        case "divide":
            return Rule(operator.truediv, same_units=False, offsets_cancel=False)
    assert_never(verb)
