"""`normalize --method minmax`: stretch a range over another, clamping outside it."""

import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import floor, inf, isnan, nan

from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.option_values import Real
from imgops.core.recipe import MinMaxParams, Recipe, Statistics
from imgops.engine.measurement import Passes
from imgops.kernels.exact import Exact, Fractions, each
from imgops.kernels.expression import Value, constant, where
from imgops.kernels.storing import stored
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, normalization_plan, normalized
from imgops.ops.samples import samples_of
from imgops.ops.statistics import RangeProbe


class MinMaxOperation(NormalizeOperation[MinMaxParams]):
    def plan(self, aligned: AlignedInputs) -> OperationPlan[MinMaxParams]:
        options, dtype = aligned.options, aligned.main_operands[0].dtype
        target = options.to or (Fraction(0), Fraction(full_scale(options.dtype or dtype)))
        params = MinMaxParams(options.from_, options.percentile, target, options.per_channel)
        return normalization_plan(aligned, params, dtype)._replace(in_floats=dtype not in INTEGER_RANGES)

    def measure(self, recipe: Recipe[MinMaxParams], names: Sequence[str]) -> Passes[Statistics]:
        params = recipe.params
        ranked: tuple[dict[int, float], ...] = ()
        ends: list[tuple[Real, ...]]
        if params.source:
            ends = [params.source]
        elif params.percentile:
            from imgops.ops.normalize.percentiles import percentiles

            groups = recipe.channels if params.per_channel else 1
            found = yield from percentiles(params.percentile, recipe.operands[0].dtype, groups, params.per_channel)
            ends, ranked = [group.values or (nan, nan) for group in found], tuple(group.ranked for group in found)
        else:
            ranges = zip(*(end.tolist() for end in (yield RangeProbe(params.per_channel))), strict=True)
            ends = [(Fraction(low), Fraction(high)) if low <= high else (nan, nan) for low, high in ranges]
        low, high = zip(*ends, strict=True)
        return Statistics({"low": low, "high": high}, ranked)

    def build_kernel(
        self, recipe: Recipe[MinMaxParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        # Where nothing was there to measure, any range serves.
        low, high = (tuple(Fraction(0 if isnan(end) else end) for end in statistics[name]) for name in ("low", "high"))
        x, target = samples_of(recipe, 0).stored, recipe.params.target
        if not x.is_float:
            exact = _of_integers(x, low, high, target)
            if not stored(exact, recipe.store.before_alpha).samples.too_wide:
                return Kernel(normalized(recipe, exact, count))
        return Kernel(normalized(recipe, _of_floats(x.astype("float64"), low, high, target), count))


def _of_integers(x: Value, low: Fractions, high: Fractions, target: tuple[Fraction, Fraction]) -> Exact:
    least, most = INTEGER_RANGES[x.dtype]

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
