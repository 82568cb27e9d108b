"""Integer formulas as one fraction of whole numbers, and the type that is wide enough for it."""

from fractions import Fraction
from math import lcm
from typing import NamedTuple

from imgops.spec.dtypes import RANGES, integer_type
from imgops.spec.values import Activation

Interval = tuple[int, int]
RATIONAL_ACTIVATIONS = ("relu", "bounded-relu", "leaky-relu", "linear", "hard-swish", "abs", "square")


class IntegerForm(NamedTuple):
    """(combine(a·gain, b) · factor + bias) / denominator; for divide, (a·factor + bias·b) / (denominator·b)."""

    verb: str | None  # None when a number has been folded into the constants
    gain: int
    number: int | None  # stands for b
    factor: int
    bias: int
    denominator: int
    bounds: Interval  # of the numerator
    work: str


def _times(x: Interval, y: Interval) -> Interval:
    products = [i * j for i in x for j in y]
    return min(products), max(products)


def _combined(verb: str | None, a: Interval, b: Interval) -> Interval:
    if verb == "add":
        return a[0] + b[0], a[1] + b[1]
    if verb == "subtract":
        return a[0] - b[1], a[1] - b[0]
    if verb == "absdiff":
        return 0, max(a[1] - b[0], b[1] - a[0])
    return _times(a, b) if verb == "multiply" else a


def _folded(verb: str, number: Fraction, scale: Fraction, offset: Fraction) -> tuple[Fraction, Fraction]:
    if verb in ("add", "subtract"):
        return scale, offset + scale * (number if verb == "add" else -number)
    return (scale * number if verb == "multiply" else scale / number), offset


def integer_form(
    verb: str | None, a: Interval, b: Interval | Fraction, scale: Fraction, offset: Fraction
) -> IntegerForm | None:
    """The form of (a verb b) · scale + offset, or None if it could pass 64 bits."""
    gain, number = 1, None
    if isinstance(b, Fraction):
        if verb == "absdiff" or (verb == "divide" and b == 0):
            gain, number, scale = b.denominator, b.numerator, scale / b.denominator
        elif verb:
            scale, offset = _folded(verb, b, scale, offset)
            verb = None
        a, b = _times(a, (gain, gain)), (number or 0, number or 0)
    denominator = lcm(scale.denominator, offset.denominator)
    factor, bias = int(scale * denominator), int(offset * denominator)
    combined = _combined(verb, a, b)
    scaled = _times(combined, (factor, factor))
    # A negative divisor moves its sign to the numerator, so both signs must fit.
    signs = (-1, 1) if verb == "divide" and b[0] < 0 else (1, 1)
    divisors = _times(b, signs) if verb == "divide" else (1, 1)
    added = _times(b if verb == "divide" else divisors, (bias, bias))
    bounds = _times(_combined("add", scaled, added), signs)
    reached = (*a, *b, *combined, *scaled, *added, *bounds, *_times(divisors, (denominator,) * 2))
    constants = (gain, factor, bias, denominator)
    work = integer_type(min(*reached, *constants), max(*reached, *constants))
    return IntegerForm(verb, gain, number, factor, bias, denominator, bounds, work) if work else None


def activation_work(activation: Activation, dtype: str) -> str | None:
    """The integer type in which this activation of such samples is exact, if there is one."""
    if activation.name not in RATIONAL_ACTIVATIONS:
        return None
    if activation.name == "square":
        return "uint64" if dtype == "uint32" else "int64"
    unit = lcm(*(parameter.denominator for parameter in activation.parameters))
    largest = max(6, unit, *(int(abs(parameter) * unit) for parameter in activation.parameters))
    return "int64" if largest * (max(-RANGES[dtype][0], RANGES[dtype][1]) + 1) < 2**63 else None
