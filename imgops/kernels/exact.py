"""Exact fractions of integer values. They have a float value's operators, so one formula serves for both."""

import operator
from collections.abc import Callable
from fractions import Fraction
from math import lcm
from typing import Any, TypeAlias, TypeVar

from imgops.kernels.expression import Constant, Value, constant, where

Fractions = tuple[Any, ...]  # one, or one for each channel
Term: TypeAlias = "Exact | Constant"


def each(function: Callable[..., Any], *constants: Constant) -> Fractions:
    """The function of some constants, channel by channel."""
    columns = [given if isinstance(given, tuple) else (given,) for given in constants]
    channels = max(map(len, columns))
    return tuple(map(function, *(column * (channels // len(column)) for column in columns)))


class Exact:
    """whole × slope / divisor + intercept. Constants fold into the slope and the intercept, and cost no step.

    Once it has a divisor, it meets only constants.
    """

    def __init__(
        self, whole: Value, slope: Fractions = (1,), intercept: Fractions = (0,), divisor: Value | None = None
    ) -> None:
        self.whole, self.slope, self.intercept, self.divisor = whole, slope, intercept, divisor

    @property
    def denominator(self) -> Fractions:
        """The constant by which `numerator` is to be divided, besides any divisor."""
        return each(lambda slope, intercept: lcm(slope.denominator, intercept.denominator), self.slope, self.intercept)

    def numerator(self, denominator: Fractions) -> Value:
        """The value, times a multiple of its denominator and times any divisor."""
        factor, bias = each(operator.mul, self.slope, denominator), each(operator.mul, self.intercept, denominator)
        if self.divisor is not None:
            return self.whole * factor + (self.divisor * bias if any(bias) else 0)
        return self.whole * factor + bias if any(factor) else constant(bias)

    def _combined(self, function: Callable[..., Value], *others: Term) -> "Exact":
        """A function that scales as its operands do, taken of numerators over one denominator."""
        terms = [self, *map(_exact, others)]
        assert all(term.divisor is None for term in terms)
        common = each(lcm, *(term.denominator for term in terms))
        return Exact(function(*(term.numerator(common) for term in terms)), each(Fraction, 1, common))

    def _as_product(self) -> tuple[Value, Fractions]:
        """A whole value, and the constant that it is multiplied by."""
        plain = self._combined(lambda x: x) if any(self.intercept) else self
        return plain.whole, plain.slope

    def __add__(self, other: Term) -> "Exact":
        if isinstance(other, Exact):
            return self._combined(operator.add, other)
        return Exact(self.whole, self.slope, each(operator.add, self.intercept, other), self.divisor)

    def __sub__(self, other: Term) -> "Exact":
        return self._combined(operator.sub, other) if isinstance(other, Exact) else self + each(operator.neg, other)

    def __mul__(self, other: Term) -> "Exact":
        if isinstance(other, Exact):
            (x, first), (y, second) = self._as_product(), other._as_product()
            return Exact(x * y, each(operator.mul, first, second))
        slope, intercept = each(operator.mul, self.slope, other), each(operator.mul, self.intercept, other)
        return Exact(self.whole, slope, intercept, self.divisor)

    def __truediv__(self, other: Term) -> "Exact":
        if not isinstance(other, Exact) and all(each(bool, other)):
            return self * each(Fraction, 1, other)
        (x, first), (y, second) = self._as_product(), _exact(other)._combined(lambda x: x)._as_product()
        return Exact(x, each(Fraction, first, second), divisor=y)

    def __abs__(self) -> "Exact":
        return self._combined(abs)

    def __gt__(self, other: Term) -> Value:
        return (self - other)._combined(lambda x: x).whole > 0

    def maximum(self, other: Term) -> "Exact":
        return self._combined(Value.maximum, other)

    def minimum(self, other: Term) -> "Exact":
        return self._combined(Value.minimum, other)

    def clip(self, low: Term, high: Term) -> "Exact":
        return self._combined(Value.clip, low, high)

    def where(self, condition: Value, otherwise: Term) -> "Exact":
        """This value where the condition holds."""
        return self._combined(lambda x, y: where(condition, x, y), otherwise)


def _exact(term: Term) -> Exact:
    return term if isinstance(term, Exact) else Exact(constant(0), (0,), each(Fraction, term))


Real = TypeVar("Real", Exact, Value)  # what a formula is written in: exact fractions, or floats
