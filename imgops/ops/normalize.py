"""The formulas of minmax, zscore, the norms and flatfield, given what was measured."""

from fractions import Fraction
from math import ceil, floor, inf, isnan

import numpy as np

from imgops.model import Array
from imgops.ops.arithmetic import integer_formula
from imgops.ops.samples import Formula, Unfit, store_reals, widen
from imgops.spec.dtypes import RANGES
from imgops.spec.exact import integer_form
from imgops.spec.recipe import Store
from imgops.spec.values import Real


def _integer_stretch(
    dtype: str, low: Fraction, high: Fraction, target: tuple[Fraction, Fraction], store: Store, count: bool
) -> Formula | None:
    least, most = RANGES[dtype]
    span = target[1] - target[0]
    if low == high or high <= least or low >= most:
        # No sample lies inside the range, so each gets one end or the other.
        threshold = floor(low) if low == high else (least - 1 if high <= least else most)
        form = integer_form(None, (0, 1), Fraction(0), span, target[0])
        step = form and integer_formula(form, store, count)
        return step and (lambda x, out: step(x > threshold, out))
    ends = max(floor(low), least), min(ceil(high), most)
    slope = span / (high - low)
    form = integer_form(None, ends, Fraction(0), slope, target[0] - low * slope)
    line = form and integer_formula(form, store, count, clamp=(min(target), max(target)))
    typed = np.dtype(dtype).type
    return line and (lambda x, out: line(x.clip(typed(ends[0]), typed(ends[1])), out))


def minmax(dtype: str, low: Real, high: Real, target: tuple[Fraction, Fraction], store: Store, count: bool) -> Formula:
    """Stretch low..high over the target, clamping outside it. Integers are exact while 64 bits allow."""
    if isnan(low):  # nothing was there to measure
        low = high = Fraction(0)
    if dtype in RANGES and (exact := _integer_stretch(dtype, Fraction(low), Fraction(high), target, store, count)):
        return exact
    shrink = 0.5 if float(high) - float(low) == inf else 1
    start, width = float(low) * shrink, float(high) * shrink - float(low) * shrink
    first, last = map(float, target)

    def formula(x: Array, out: Array) -> Unfit:
        wide = widen(x, "float64")
        share = (wide if shrink == 1 else wide * shrink) - start
        if width:
            share /= width
        else:
            share = np.sign(share)
        share.clip(0, 1, out=share)
        if first:
            share = first * (1 - share) + last * share  # which hits both ends exactly
        elif last != 1:
            share *= last
        return store_reals(share, out, store, count)

    return formula


def standardize(mean: Real, divisor: Real, store: Store, count: bool) -> Formula:
    """(x − mean) / divisor, and 0 if the divisor is 0. NaN and infinity stay what they are."""
    centre, spread = (0.0 if isnan(value) else float(value) for value in (mean, divisor))

    def formula(x: Array, out: Array) -> Unfit:
        wide = widen(x, "float64")
        if not spread:
            return store_reals(np.where(np.isfinite(wide), 0.0, wide), out, store, count)
        values = wide - centre
        values /= spread
        return store_reals(values, out, store, count)

    return formula


def flatfield(x: Array, gain: Array, dark: Array | None, mean_gain: Array) -> Array:
    values = widen(x, "float64")
    # Dividing last keeps exact ties exact.
    values = (values if dark is None else values - dark) * mean_gain
    values /= gain
    if not gain.min() > 0:
        np.copyto(values, 0, where=gain <= 0)
    return values
