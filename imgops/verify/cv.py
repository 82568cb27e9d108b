"""The verifier's arithmetic: OpenCV's functions, wrapped to broadcast as numpy's do.

Everything is float64, the one type in which OpenCV's arithmetic is plain IEEE in every version. Libraries differ in the
last digits of exp, log, asinh and powers, so the `approximate_*` functions also give the error that is allowed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.opencv import cv2

EPSILON = 2.0**-52  # of float64
_SMALLEST_NORMAL = 2.0**-1022
_LOG_2 = 0.6931471805599453
_FUNCTION_ULPS = 16  # by how many units in the last place a library's exp, log, asinh or pow may differ from this one
_MAX_EXPONENT = 1400  # e to this power overflows float64, but its square root does not
_SHORTEST_ROW = 5  # OpenCV mistakes a shorter array for a cv::Scalar
_COMPARISONS = {"eq": cv2.CMP_EQ, "gt": cv2.CMP_GT, "ge": cv2.CMP_GE, "lt": cv2.CMP_LT, "le": cv2.CMP_LE}


def _as_row(x: Array) -> Array:
    """Return the samples as a float64 matrix of one row, padded with repeats if it is below `_SHORTEST_ROW`."""
    row = np.ascontiguousarray(x, np.float64).reshape(1, -1)
    return row if row.size >= _SHORTEST_ROW else np.pad(row, ((0, 0), (0, _SHORTEST_ROW)), mode="wrap")


def _broadcasting(function: Callable[..., Any]) -> Callable[..., Array]:
    """Wrap an elementwise OpenCV function so that it takes numbers and arrays of any shapes that broadcast."""

    def call(*operands: Any) -> Array:
        arrays = np.broadcast_arrays(*(x if isinstance(x, np.ndarray) else float(x) for x in operands))
        return function(*map(_as_row, arrays))[0, : arrays[0].size].reshape(arrays[0].shape)

    return call


add = _broadcasting(cv2.add)
subtract = _broadcasting(cv2.subtract)
absdiff = _broadcasting(cv2.absdiff)
multiply = _broadcasting(cv2.multiply)
divide = _broadcasting(cv2.divide)
sqrt = _broadcasting(cv2.sqrt)
log = _broadcasting(cv2.log)
exp = _broadcasting(cv2.exp)


def compare(op: str, a: Any, b: Any) -> Array:
    """Return where a op b holds. With a NaN only "ne" does, which is enforced here because OpenCV 4 is inconsistent."""
    if op == "ne":
        return ~compare("eq", a, b)
    holds = _broadcasting(lambda x, y: cv2.compare(x, y, _COMPARISONS[op]))(a, b)
    return (holds != 0) & ~(np.isnan(a) | np.isnan(b))


def floor_divmod(x: Array, y: Array) -> tuple[Array, Array]:
    """Return x // y and x % y, as Python defines them for floats. Division by zero follows IEEE."""
    remainder = np.fmod(x, y)  # which is exact, and has the sign of x
    has_wrong_sign = (remainder != 0) & ((remainder < 0) != (y < 0))
    nearly_integer = subtract(divide(subtract(x, remainder), y), has_wrong_sign)
    below = np.floor(nearly_integer)
    quotient = add(below, nearly_integer - below > 0.5)

    true_quotient = divide(x, y)
    quotient = np.where(y == 0, true_quotient, np.where(quotient == 0, np.copysign(0, true_quotient), quotient))
    remainder = np.where(remainder == 0, np.copysign(0, y), np.where(has_wrong_sign, add(remainder, y), remainder))
    return quotient, remainder


def total(x: Array) -> float:
    """Return the sum of all samples."""
    return float(cv2.sumElems(np.ascontiguousarray(x, np.float64).reshape(1, -1))[0]) if x.size else 0.0


def min_max(x: Array) -> tuple[float, float]:
    """Return the smallest and the largest sample. All of them must be finite."""
    smallest, largest, _, _ = cv2.minMaxLoc(_as_row(x))
    return smallest, largest


def label_regions(mask: Array) -> tuple[Array, Array]:
    """Return the label of each pixel's 8-connected region, and each label's x, y, width, height and area.

    The label 0 is that of the false pixels.
    """
    _, labels, boxes_and_areas, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
    return labels, boxes_and_areas


def sort_columns(x: Array) -> Array:
    """Return a matrix with each column sorted in ascending order. It must have no NaNs."""
    return cv2.sort(np.ascontiguousarray(x.T, np.float64), cv2.SORT_EVERY_ROW | cv2.SORT_ASCENDING).T


def filter_last_axis(x: Array, taps: Array) -> Array:
    """Return weighted sums along the last axis, with zeros beyond its ends."""
    rows = np.ascontiguousarray(x, np.float64).reshape(-1, x.shape[-1])
    return cv2.sepFilter2D(rows, cv2.CV_64F, taps, np.ones(1), borderType=cv2.BORDER_CONSTANT).reshape(x.shape)


def filter_planes(x: Array, taps: Array) -> Array:
    """Filter an array of (..., rows, columns, channels) with `taps` along its rows and its columns, padding with 0."""
    for axis in (-3, -2):
        x = filter_last_axis(x.swapaxes(axis, -1), taps).swapaxes(axis, -1)
    return x


def decode_png(data: bytes) -> Array | None:
    """Return a PNG's samples, or None if OpenCV cannot read it.

    The colour profile is removed first, because libpng would print warnings about it.
    """
    position = 8  # after the signature
    parts = [data[:position]]
    while position < len(data):
        length = int.from_bytes(data[position : position + 4])
        chunk_type = data[position + 4 : position + 8]
        end = position + 8 + length + 4  # the header, the data and the CRC
        if chunk_type != b"iCCP":
            parts.append(data[position:end])
        position = end
    return cv2.imdecode(np.frombuffer(b"".join(parts), np.uint8), cv2.IMREAD_UNCHANGED)


class Approximation(NamedTuple):
    """A function's value, and how far from it another library's correct result may lie."""

    value: Array
    slack: Array


def approximate_exp(x: Array) -> Approximation:
    """Return e to the power x, for any x."""
    power = _exp_of_any(x)
    slack = _slack_of(power, _FUNCTION_ULPS + np.abs(np.nan_to_num(x)).clip(0, _MAX_EXPONENT))
    return Approximation(power, slack + _subnormal_slack(power))


def approximate_log(x: Array) -> Approximation:
    """Return the natural logarithm of any x."""
    logarithm = _log_of_any(x)
    return Approximation(logarithm, _slack_of(logarithm))


def approximate_asinh(x: Array) -> Approximation:
    """Return the inverse hyperbolic sine, ln(x + √(x² + 1)), in forms that keep their digits for tiny and huge x."""
    magnitude = np.abs(x)
    square = multiply(magnitude, magnitude)
    excess = add(magnitude, divide(square, add(sqrt(add(square, 1)), 1)))  # the logarithm is of 1 + this
    argument = add(excess, 1)
    if_moderate = np.where(
        argument == 1, excess, multiply(_log_of_any(argument), divide(excess, subtract(argument, 1)))
    )
    if_huge = add(_log_of_any(magnitude), _LOG_2)
    value = np.copysign(np.where(magnitude > 1e100, if_huge, if_moderate), x)
    return Approximation(value, _slack_of(value))


def approximate_power(x: Array, y: Array) -> Approximation:
    """Return x ** y, as exp(y·ln|x|) with the right sign. It is NaN for a finite negative x and a fractional y."""
    exponent = np.where((y == 0) | (np.abs(x) == 1), 0, multiply(_log_of_any(np.abs(x)), y))
    magnitude = _exp_of_any(exponent)
    is_negative = np.signbit(x) & (np.abs(np.fmod(y, 2)) == 1)
    is_undefined = np.isnan(x) | np.isnan(y) | ((x < 0) & np.isfinite(x) & (y != np.trunc(y)))
    value = np.where(is_undefined, np.nan, np.where(is_negative, -magnitude, magnitude))
    slack = _slack_of(value, _FUNCTION_ULPS * (1 + np.abs(np.nan_to_num(exponent)).clip(0, _MAX_EXPONENT)))
    return Approximation(value, slack + _subnormal_slack(magnitude))


def _slack_of(value: Array, ulps: Array | int = _FUNCTION_ULPS) -> Array:
    """Return the size of so many units in the value's last place, or 0 where it is not finite."""
    return np.where(np.isfinite(value), np.abs(value) * (ulps * EPSILON), 0)


def _subnormal_slack(magnitude: Array) -> Array:
    """Return four times the smallest positive float64 where a result is subnormal, and 0 elsewhere."""
    return (magnitude < _SMALLEST_NORMAL) * (_SMALLEST_NORMAL * 4 * EPSILON)


def _exp_of_any(x: Array) -> Array:
    """Return exp(x) as exp(x / 2)², because OpenCV's own loses the results at both ends of float64's range."""
    root = exp(np.nan_to_num(x).clip(-_MAX_EXPONENT, _MAX_EXPONENT) / 2)
    return np.where(np.isnan(x), np.nan, multiply(root, root))


def _log_of_any(x: Array) -> Array:
    """Return ln(x), also for 0, negative and subnormal numbers, infinity and NaN, where OpenCV's own is undefined."""
    is_tiny = x < _SMALLEST_NORMAL
    if_positive = subtract(log(np.where(is_tiny, x * 2.0**64, x)), is_tiny * (64 * _LOG_2))
    return np.select([x == 0, x == np.inf, x > 0], [-np.inf, np.inf, if_positive], np.nan)
