"""What each normalization measures, as the passes it asks for."""

from fractions import Fraction
from math import frexp, ldexp, nan, sqrt
from typing import NamedTuple

import numpy as np

from imgops.errors import OperandError
from imgops.model import Array, Block, Survey
from imgops.ops.channels import formula_input, missing_in
from imgops.ops.local import ContrastProbe
from imgops.ops.samples import widen
from imgops.ops.stats import Groups, Moments, MomentsProbe, RangeProbe, percentiles
from imgops.spec.recipe import Lcn, MinMax, Norm, Operation, Recipe, Statistics, ZScore
from imgops.spec.values import Real


def survey(operation: Operation, dtype: str, channels: int) -> Survey[Statistics]:
    """Measure samples of this type, in one file or in many."""
    figures: dict[str, tuple[Real, ...]] = {}
    if isinstance(operation, MinMax):
        return (yield from _range(operation, dtype, channels))
    if isinstance(operation, ZScore):
        if operation.mean is None or operation.std is None:
            units, moments = yield from _moments(dtype, operation.per_channel, absolute=False)
            pairs = list(zip(units, moments, strict=True))
            figures["mean"] = tuple(unit * each.mean if each.size else nan for unit, each in pairs)
            figures["std"] = tuple(unit * sqrt(each.scatter / each.size) if each.size else nan for unit, each in pairs)
        figures |= {name: given for name, given in (("mean", operation.mean), ("std", operation.std)) if given}
    elif isinstance(operation, Norm) and operation.kind == "max":
        figures["norm"] = tuple(each.reach for each in (yield RangeProbe(operation.per_channel)).tallies)
    elif isinstance(operation, Norm):
        units, moments = yield from _moments(dtype, operation.per_channel, absolute=True)
        sizes = [m.size * m.mean if operation.kind == "l1" else sqrt(m.scatter + m.size * m.mean**2) for m in moments]
        figures["norm"] = tuple(unit * size for unit, size in zip(units, sizes, strict=True))
    elif isinstance(operation, Lcn):
        figures["contrast"] = tuple(each.mean for each in (yield ContrastProbe(operation)).tallies)
    return Statistics(figures)


def _range(operation: MinMax, dtype: str, channels: int) -> Survey[Statistics]:
    ranked: tuple[dict[int, float], ...] = ()
    ends: list[tuple[Real, ...]]
    if operation.source:
        ends = [operation.source]
    elif operation.percentile:
        groups = channels if operation.per_channel else 1
        found = yield from percentiles(operation.percentile, dtype, groups, operation.per_channel)
        ends, ranked = [each.values or (nan, nan) for each in found], tuple(each.ranked for each in found)
    else:
        ranges = (yield RangeProbe(operation.per_channel)).tallies
        ends = [(nan, nan) if each.empty else tuple(map(Fraction, each)) for each in ranges]
    low, high = zip(*ends, strict=True)
    return Statistics({"low": low, "high": high}, ranked)


def _moments(dtype: str, per_channel: bool, absolute: bool) -> Survey[tuple[list[float], tuple[Moments, ...]]]:
    units = None
    if dtype == "float64":  # its squares may overflow or vanish, unless they are taken in a unit near its size
        units = [ldexp(0.5, frexp(each.reach)[1]) for each in (yield RangeProbe(per_channel)).tallies]
    moments = (yield MomentsProbe(per_channel, units, absolute)).tallies
    return units or [1.0] * len(moments), moments


def gain_and_dark(block: Block, recipe: Recipe) -> tuple[Array, Array | None]:
    """The flat less the dark, and the dark, in float64. Nodata is NaN."""
    fields = []
    for array, operand in zip(block.arrays[1:], recipe.operands[1:], strict=True):
        x = formula_input(array, operand, recipe)
        missing, wide = missing_in(x, operand, recipe.colours), widen(x, "float64")
        fields.append(wide if missing is None else np.where(missing, np.nan, wide))
    return (fields[0] - fields[1], fields[1]) if len(fields) == 2 else (fields[0], None)


class Gain(NamedTuple):
    """A probe of the flat and the dark, and its tally for one channel."""

    size: int = 0
    total: float = 0.0
    dead: int = 0

    @property
    def halo(self) -> int:
        return 0

    def merge(self, other: "Gain") -> "Gain":
        return Gain(self.size + other.size, self.total + other.total, self.dead + other.dead)

    def tally(self, block: Block, recipe: Recipe) -> Groups:
        gain, _ = gain_and_dark(block, recipe)
        planes = (gain[..., channel] for channel in range(gain.shape[-1]))
        finite = (plane[np.isfinite(plane)] for plane in planes)
        return Groups(tuple(Gain(x.size, float(x.sum()), int(np.count_nonzero(x <= 0))) for x in finite))


def survey_flat(name: str) -> Survey[Statistics]:
    gains = (yield Gain()).tallies
    if 2 * sum(each.dead for each in gains) > sum(each.size for each in gains) or not any(each.size for each in gains):
        raise OperandError(
            f"--flat {name} is no brighter than the dark in most samples; check that the two are not swapped"
        )
    return Statistics({"gain": tuple(each.total / each.size if each.size else nan for each in gains)})
