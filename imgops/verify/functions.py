"""The functions of `calc` in float64, from OpenCV's arithmetic. Each that IEEE does not fix says how far off it is."""

import numpy as np

from imgops.core.arrays import Array
from imgops.verify import cv
from imgops.verify.storing import EPSILON

Near = tuple[Array, Array]  # a value, and how far a right one may lie from it
_ULPS = 16
_LOG_2 = 0.6931471805599453
_SMALLEST = 2.0**-1022


def _near(x: Array, ulps: Array | int = _ULPS) -> Near:
    return x, np.where(np.isfinite(x), np.abs(x) * (ulps * EPSILON), 0)


def _exp(x: Array) -> Array:
    """OpenCV's own loses the results at both ends of the range."""
    half = cv.exp(np.nan_to_num(x).clip(-1400, 1400) / 2)
    return np.where(np.isnan(x), np.nan, cv.multiply(half, half))


def _log(x: Array) -> Array:
    """OpenCV's own is undefined for 0, negative and subnormal numbers, infinity and NaN."""
    tiny = x < _SMALLEST
    ordinary = cv.subtract(cv.log(np.where(tiny, x * 2.0**64, x)), tiny * (64 * _LOG_2))
    return np.select([x == 0, x == np.inf, x > 0], [-np.inf, np.inf, ordinary], np.nan)


def exp(x: Array) -> Near:
    power, slack = _near(_exp(x), _ULPS + np.abs(np.nan_to_num(x)).clip(0, 1400))
    return power, slack + (power < _SMALLEST) * (_SMALLEST * 4 * EPSILON)


def log(x: Array) -> Near:
    return _near(_log(x))


def asinh(x: Array) -> Near:
    size = np.abs(x)
    square = cv.multiply(size, size)
    excess = cv.add(size, cv.divide(square, cv.add(cv.sqrt(cv.add(square, 1)), 1)))  # the logarithm is of 1 + this
    more = cv.add(excess, 1)
    small = np.where(more == 1, excess, cv.multiply(_log(more), cv.divide(excess, cv.subtract(more, 1))))
    return _near(np.copysign(np.where(size > 1e100, cv.add(_log(size), _LOG_2), small), x))


def power(x: Array, y: Array) -> Near:
    exponent = np.where((y == 0) | (np.abs(x) == 1), 0, cv.multiply(_log(np.abs(x)), y))
    size = _exp(exponent)
    signed = np.where(np.signbit(x) & (np.abs(np.fmod(y, 2)) == 1), -size, size)
    undefined = np.isnan(x) | np.isnan(y) | ((x < 0) & np.isfinite(x) & (y != np.trunc(y)))
    value, slack = _near(
        np.where(undefined, np.nan, signed), _ULPS * (1 + np.abs(np.nan_to_num(exponent)).clip(0, 1400))
    )
    return value, slack + (size < _SMALLEST) * (_SMALLEST * 4 * EPSILON)


def floor_division(x: Array, y: Array) -> tuple[Array, Array]:
    """x // y and x % y, as Python has them for floats. By zero they follow IEEE."""
    rest = np.fmod(x, y)  # which is exact
    beyond = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = cv.subtract(cv.divide(cv.subtract(x, rest), y), beyond)
    below = np.floor(quotient)
    quotient, plain = cv.add(below, quotient - below > 0.5), cv.divide(x, y)
    rest = np.where(rest == 0, np.copysign(0, y), np.where(beyond, cv.add(rest, y), rest))
    return np.where(y == 0, plain, np.where(quotient == 0, np.copysign(0, plain), quotient)), rest
