"""`normalize --method minmax`: stretch a range over another, clamping outside it."""

import operator
from collections.abc import Sequence
from fractions import Fraction
from math import floor, inf, isnan, nan

from imgops.model import Passes
from imgops.operations.home import Call, Decision, Program
from imgops.operations.normalization import NormalizationHome, decision, normalized
from imgops.operations.samples import samples_of
from imgops.operations.statistics import RangeProbe
from imgops.spec.dtypes import RANGES, full_scale
from imgops.spec.recipe import MinMax, Recipe, Statistics
from imgops.spec.values import Real
from imgops.steps.exact import Exact, Fractions, each
from imgops.steps.expression import Value, constant, where
from imgops.steps.storing import stored


class MinMaxHome(NormalizationHome):
    def decide(self, call: Call) -> Decision:
        options, dtype = call.options, call.sides[0].dtype
        target = options["to"] or (Fraction(0), Fraction(full_scale(options["dtype"] or dtype)))
        operation = MinMax(options["from_"], options["percentile"], target, "per_channel" in options)
        return decision(call, operation, dtype)._replace(in_floats=dtype not in RANGES)

    def measure(self, recipe: Recipe, names: Sequence[str]) -> Passes[Statistics]:
        operation: MinMax = recipe.operation
        ranked: tuple[dict[int, float], ...] = ()
        ends: list[tuple[Real, ...]]
        if operation.source:
            ends = [operation.source]
        elif operation.percentile:
            from imgops.operations.percentiles import percentiles

            groups = recipe.channels if operation.per_channel else 1
            found = yield from percentiles(
                operation.percentile, recipe.operands[0].dtype, groups, operation.per_channel
            )
            ends, ranked = [group.values or (nan, nan) for group in found], tuple(group.ranked for group in found)
        else:
            ranges = zip(*(end.tolist() for end in (yield RangeProbe(operation.per_channel))), strict=True)
            ends = [(Fraction(low), Fraction(high)) if low <= high else (nan, nan) for low, high in ranges]
        low, high = zip(*ends, strict=True)
        return Statistics({"low": low, "high": high}, ranked)

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        # Where nothing was there to measure, any range serves.
        low, high = (tuple(Fraction(0 if isnan(end) else end) for end in figures[name]) for name in ("low", "high"))
        x, target = samples_of(recipe, 0).stored, recipe.operation.target
        if not x.is_float:
            exact = _of_integers(x, low, high, target)
            if not stored(exact, recipe.store.first).samples.too_wide:
                return Program(normalized(recipe, exact, count))
        return Program(normalized(recipe, _of_floats(x.astype("float64"), low, high, target), count))


def _of_integers(x: Value, low: Fractions, high: Fractions, target: tuple[Fraction, Fraction]) -> Exact:
    least, most = RANGES[x.dtype]

    def with_room(start: Fraction, end: Fraction) -> tuple[Fraction | int, Fraction | int]:
        """Where no sample can lie inside the range, each gets one end or the other, as from a range of one step."""
        if start < end and start < most and end > least:
            return start, end
        threshold = min(max(floor(start), least - 1), most) if start == end else least - 1 if end <= least else most
        return threshold, threshold + 1

    start, end = zip(*each(with_room, low, high), strict=True)
    inside = Exact(x).clip(each(max, start, least), each(min, end, most))
    return (inside - start) / each(operator.sub, end, start) * (target[1] - target[0]) + target[0]


def _of_floats(x: Value, low: Fractions, high: Fractions, target: tuple[Fraction, Fraction]) -> Value:
    # Where the width of the range would overflow, everything is halved.
    shrink = each(lambda start, end: 0.5 if float(end) - float(start) == inf else 1.0, low, high)
    start, end = (each(lambda value, factor: float(value) * factor, ends, shrink) for ends in (low, high))
    widths = each(operator.sub, end, start)
    along = (x * shrink if min(shrink) < 1 else x) - start
    share = along / each(lambda width: width or 1, widths)
    if not all(widths):  # a range of one value gives the low end, and anything above it the high end
        share = where((along > 0) & constant(widths, "float64").compare("equal", 0), 1, share)
    share = share.clip(0, 1)
    first, last = target
    if first:
        return (share.like(1) - share) * first + share * last  # which hits both ends exactly
    return share if last == 1 else share * last
