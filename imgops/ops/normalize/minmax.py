"""`normalize --method minmax`, which maps a range of samples linearly onto a target range, and clamps outside it.

The range is given by --from, by two percentiles, or else by A's smallest and largest samples. Its `low` and `high` ends
are tuples here, with one value or one for each channel.
"""

import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import floor, inf, isnan, nan

from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.params import MinMaxParams
from imgops.core.recipe import Recipe, Statistics
from imgops.engine.measurement import Passes
from imgops.kernels.exact import ChannelFractions, Exact, map_channels
from imgops.kernels.expression import Value, constant, where
from imgops.kernels.storing import to_output_type
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, build_normalized_formula, plan_normalization
from imgops.ops.samples import samples_of_input
from imgops.ops.statistics import RangeMeasurement


class MinMaxOperation(NormalizeOperation[MinMaxParams]):
    """Stretches a range of A's samples over the target range."""

    def plan(self, aligned: AlignedInputs) -> OperationPlan[MinMaxParams]:
        """Keep A's type, and by default take 0 to the result's full scale as the target."""
        options = aligned.options
        dtype = aligned.main_operands[0].dtype
        target = options.to or (Fraction(0), Fraction(full_scale(options.dtype or dtype)))
        params = MinMaxParams(options.from_, options.percentile, target, options.per_channel)
        return plan_normalization(aligned, params, dtype)._replace(computes_in_floats=dtype not in INTEGER_RANGES)

    def advice_for_type(self, recipe: Recipe[MinMaxParams], options: Options, dtype: str) -> str | None:
        """Advise --dtype alone, because the range is stretched to the new type's full scale unless --to is given."""
        return None if options.to else f"give --dtype {dtype}"

    def measure(self, recipe: Recipe[MinMaxParams], names: Sequence[str]) -> Passes[Statistics]:
        """Return the ends of the range to stretch, for all channels or for each. They are NaN if no sample counts."""
        params = recipe.params
        ranked: tuple[dict[int, float], ...] = ()
        ends: list[tuple[Real, ...]]
        if params.source:
            ends = [params.source]
        elif params.percentile:
            from imgops.ops.normalize.percentiles import measure_percentiles

            groups = recipe.channel_count if params.per_channel else 1
            dtype = recipe.operands[0].dtype
            percentiles = yield from measure_percentiles(params.percentile, dtype, groups, params.per_channel)
            ends = [group.values or (nan, nan) for group in percentiles]
            ranked = tuple(group.samples_by_rank for group in percentiles)
        else:
            ranges = yield RangeMeasurement(params.per_channel)
            pairs = zip(ranges.low.tolist(), ranges.high.tolist(), strict=True)
            ends = [(Fraction(low), Fraction(high)) if low <= high else (nan, nan) for low, high in pairs]
        low, high = zip(*ends, strict=True)
        return Statistics({"low": low, "high": high}, ranked)

    def build_kernel(
        self, recipe: Recipe[MinMaxParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel that is exact for integers if 64 bits are enough, and otherwise computes in float64."""
        low, high = _as_fractions(statistics["low"]), _as_fractions(statistics["high"])
        samples = samples_of_input(recipe, 0).stored
        target = recipe.params.target
        if not samples.is_float:
            exact = _stretch_integers(samples, low, high, target)
            if not to_output_type(exact, recipe.store.before_alpha).samples.exceeds_64_bits:
                return Kernel(build_normalized_formula(recipe, exact, marks_clipped))
        stretched = _stretch_floats(samples.astype("float64"), low, high, target)
        return Kernel(build_normalized_formula(recipe, stretched, marks_clipped))


def _as_fractions(ends: Sequence[Real]) -> ChannelFractions:
    """Return the ends as fractions, with 0 for NaN: where there was nothing to measure, any range serves."""
    return tuple(Fraction(0 if isnan(end) else end) for end in ends)


def _stretch_integers(
    samples: Value, low: ChannelFractions, high: ChannelFractions, target: tuple[Fraction, Fraction]
) -> Exact:
    """Return integer samples mapped from low..high onto the target range, as exact fractions."""
    type_min, type_max = INTEGER_RANGES[samples.dtype]

    def usable_range(start: Fraction, end: Fraction) -> tuple[Fraction | int, Fraction | int]:
        """Return the range, or if no sample can lie inside it, a range of width 1 that gives the same results."""
        if start < end and start < type_max and end > type_min:
            return start, end
        if start == end:
            threshold = min(max(floor(start), type_min - 1), type_max)
        else:
            threshold = type_min - 1 if end <= type_min else type_max
        return threshold, threshold + 1

    starts, ends = zip(*map_channels(usable_range, low, high), strict=True)
    clamped = Exact(samples).clip(map_channels(max, starts, type_min), map_channels(min, ends, type_max))
    target_low, target_high = target
    return (clamped - starts) / map_channels(operator.sub, ends, starts) * (target_high - target_low) + target_low


def _stretch_floats(
    samples: Value, low: ChannelFractions, high: ChannelFractions, target: tuple[Fraction, Fraction]
) -> Value:
    """Return float64 samples mapped from low..high onto the target range."""
    # Where the width of the range would overflow, everything is halved.
    factors = map_channels(lambda start, end: 0.5 if float(end) - float(start) == inf else 1.0, low, high)
    starts = map_channels(lambda start, factor: float(start) * factor, low, factors)
    ends = map_channels(lambda end, factor: float(end) * factor, high, factors)
    if min(factors) < 1:
        samples = samples * factors

    widths = map_channels(operator.sub, ends, starts)
    above_start = samples - starts
    share = above_start / map_channels(lambda width: width or 1, widths)
    if not all(widths):  # where low equals high, only larger samples get the target's high end
        share = where((above_start > 0) & constant(widths, "float64").compare("equal", 0), 1, share)
    share = share.clip(0, 1)

    target_low, target_high = target
    if target_low:
        return (share.constant_like(1) - share) * target_low + share * target_high  # which hits both ends exactly
    return share if target_high == 1 else share * target_high
