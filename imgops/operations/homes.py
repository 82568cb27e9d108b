"""From a verb or a method to its home, which is imported only then."""

from functools import cache
from importlib import import_module
from typing import Literal, assert_never

from imgops.operations.home import Home
from imgops.operations.verbs import Verb
from imgops.spec.options import Method

OtherVerb = Literal["mask", "normalize", "combine", "calc", "info", "read", "write"]


def _load(module: str, name: str, *arguments: str) -> Home:
    return getattr(import_module(f"imgops.operations.{module}"), name)(*arguments)


def _home_of_method(method: Method) -> Home:
    match method:
        case "minmax":
            return _load("minmax", "MinMaxHome")
        case "zscore":
            return _load("standardize", "ZScoreHome")
        case "l1" | "l2" | "max":
            return _load("standardize", "NormHome", method)
        case "lrn":
            return _load("lrn", "LrnHome")
        case "lcn":
            return _load("lcn", "LcnHome")
        case "flatfield":
            return _load("flatfield", "FlatfieldHome")
    assert_never(method)


@cache
def home_of(verb: Verb | OtherVerb, method: Method) -> Home:
    match verb:
        case "normalize":
            return _home_of_method(method)
        case "mask":
            return _load("comparison", "ComparisonHome")
        case "combine":
            return _load("combine", "CombineHome")
        case "calc":
            return _load("calc", "CalcHome")
        case "read" | "write" | "info":
            return _load("copy", "CopyHome")
    from imgops.operations.arithmetic import ArithmeticHome

    return ArithmeticHome(verb)  # mypy sees to it that only a Verb is left
