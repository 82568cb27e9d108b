"""From a verb or a method to its home. Each is imported only then, to keep start-up short."""

from functools import cache
from typing import Literal, assert_never

from imgops.operations.home import Home
from imgops.operations.verbs import Verb
from imgops.spec.options import Method

OtherVerb = Literal["mask", "normalize", "combine", "calc", "info", "read", "write"]


def _home_of_method(method: Method) -> Home:
    match method:
        case "minmax":
            from imgops.operations.minmax import MinMaxHome

            return MinMaxHome()
        case "zscore" | "l1" | "l2" | "max":
            from imgops.operations.standardize import NormHome, ZScoreHome

            return ZScoreHome() if method == "zscore" else NormHome(method)
        case "lrn":
            from imgops.operations.lrn import LrnHome

            return LrnHome()
        case "lcn":
            from imgops.operations.lcn import LcnHome

            return LcnHome()
        case "flatfield":
            from imgops.operations.flatfield import FlatfieldHome

            return FlatfieldHome()
    assert_never(method)


@cache
def home_of(verb: Verb | OtherVerb, method: Method) -> Home:
    match verb:
        case "normalize":
            return _home_of_method(method)
        case "mask":
            from imgops.operations.comparison import ComparisonHome

            return ComparisonHome()
        case "combine":
            from imgops.operations.combine import CombineHome

            return CombineHome()
        case "calc":
            from imgops.operations.calc import CalcHome

            return CalcHome()
        case "read" | "write" | "info":
            from imgops.operations.copy import CopyHome

            return CopyHome()
    from imgops.operations.arithmetic import ArithmeticHome

    return ArithmeticHome(verb)  # mypy sees to it that only a Verb is left
