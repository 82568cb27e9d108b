"""Exact fractions of integer values, so that a formula can scale and divide and still round only once, at the end.

`Exact` has the operators of a float `Value`, so one piece of code can write a formula for either. `storing` turns an
`Exact` into output samples.
"""

import operator
from collections.abc import Callable
from fractions import Fraction
from math import lcm
from typing import Any, TypeAlias, TypeVar

from imgops.kernels.expression import ChannelNumbers, Value, constant, where

ChannelFractions = tuple[Any, ...]  # one fraction, or one for each channel
ExactLike: TypeAlias = "Exact | ChannelNumbers"


def map_channels(function: Callable[..., Any], *constants: ChannelNumbers) -> ChannelFractions:
    """Apply a function to some constants, channel by channel. A single number counts for every channel."""
    columns = [numbers if isinstance(numbers, tuple) else (numbers,) for numbers in constants]
    channels = max(map(len, columns))
    broadcast = (column * (channels // len(column)) for column in columns)
    return tuple(map(function, *broadcast))


class Exact:
    """The rational number `integer × slope / divisor + intercept`, for every sample.

    `integer` and `divisor` are `Value`s of integers: expressions that have not been evaluated yet. `slope` and
    `intercept` are constant fractions, so adding a constant or multiplying by one adds no operation to the formula.
    `divisor` is None, meaning 1, until the number is divided by samples. From then on only +, -, * and / with a
    constant are allowed.
    """

    def __init__(
        self,
        integer: Value,
        slope: ChannelFractions = (1,),
        intercept: ChannelFractions = (0,),
        divisor: Value | None = None,
    ) -> None:
        self.integer = integer
        self.slope = slope
        self.intercept = intercept
        self.divisor = divisor

    @property
    def denominator(self) -> ChannelFractions:
        """The least common denominator of the slope and the intercept. It does not include the divisor."""
        return map_channels(lambda x, y: lcm(x.denominator, y.denominator), self.slope, self.intercept)

    def numerator(self, denominator: ChannelFractions) -> Value:
        """Return the integer `self × denominator × divisor`. Pass a multiple of `self.denominator`."""
        factor = map_channels(operator.mul, self.slope, denominator)
        bias = map_channels(operator.mul, self.intercept, denominator)
        if self.divisor is not None:
            return self.integer * factor + (self.divisor * bias if any(bias) else 0)
        return self.integer * factor + bias if any(factor) else constant(bias)

    def _apply_to_numerators(self, function: Callable[..., Value], *others: ExactLike) -> "Exact":
        """Bring this number and the others to a common denominator, and apply the function to their numerators.

        That is right only if f(k·x, k·y) = k·f(x, y) for any k > 0, as holds for a sum or a maximum.
        """
        terms = [self, *map(as_exact, others)]
        assert all(term.divisor is None for term in terms)
        common = map_channels(lcm, *(term.denominator for term in terms))
        numerator = function(*(term.numerator(common) for term in terms))
        return Exact(numerator, slope=map_channels(Fraction, 1, common))

    def _as_single_fraction(self) -> "Exact":
        """Return the same number as an integer over its denominator, so with a positive slope and no intercept."""
        return self._apply_to_numerators(lambda numerator: numerator)

    def _without_intercept(self) -> "Exact":
        """Return the same number with an intercept of 0. It must have no divisor."""
        assert self.divisor is None
        return self._as_single_fraction() if any(self.intercept) else self

    def __add__(self, other: ExactLike) -> "Exact":
        if isinstance(other, Exact):
            return self._apply_to_numerators(operator.add, other)
        return Exact(self.integer, self.slope, map_channels(operator.add, self.intercept, other), self.divisor)

    def __sub__(self, other: ExactLike) -> "Exact":
        if isinstance(other, Exact):
            return self._apply_to_numerators(operator.sub, other)
        return self + map_channels(operator.neg, other)

    def __mul__(self, other: ExactLike) -> "Exact":
        if isinstance(other, Exact):
            x, y = self._without_intercept(), other._without_intercept()
            return Exact(x.integer * y.integer, map_channels(operator.mul, x.slope, y.slope))
        slope = map_channels(operator.mul, self.slope, other)
        intercept = map_channels(operator.mul, self.intercept, other)
        return Exact(self.integer, slope, intercept, self.divisor)

    def __truediv__(self, other: ExactLike) -> "Exact":
        if not isinstance(other, Exact) and all(map_channels(bool, other)):  # a constant that is 0 in no channel
            return self * map_channels(Fraction, 1, other)
        x, y = self._without_intercept(), as_exact(other)._as_single_fraction()
        return Exact(x.integer, map_channels(Fraction, x.slope, y.slope), divisor=y.integer)

    def __abs__(self) -> "Exact":
        return self._apply_to_numerators(abs)

    def __gt__(self, other: ExactLike) -> Value:
        return (self - other)._as_single_fraction().integer > 0

    def maximum(self, other: ExactLike) -> "Exact":
        """Return the larger of the two numbers for each sample."""
        return self._apply_to_numerators(Value.maximum, other)

    def minimum(self, other: ExactLike) -> "Exact":
        """Return the smaller of the two numbers for each sample."""
        return self._apply_to_numerators(Value.minimum, other)

    def clip(self, low: ExactLike, high: ExactLike) -> "Exact":
        """Return the same as `maximum(low).minimum(high)`."""
        return self._apply_to_numerators(Value.clip, low, high)

    def where(self, condition: Value, otherwise: ExactLike) -> "Exact":
        """Return this number where the condition holds, and `otherwise` elsewhere."""
        return self._apply_to_numerators(lambda x, y: where(condition, x, y), otherwise)


def as_exact(term: ExactLike) -> Exact:
    """Return a constant as an `Exact` that has only an intercept. An `Exact` is returned as it is."""
    if isinstance(term, Exact):
        return term
    return Exact(constant(0), slope=(0,), intercept=map_channels(Fraction, term))


ExactOrFloat = TypeVar("ExactOrFloat", Exact, Value)  # for code that builds the same formula from either type
