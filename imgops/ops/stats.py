"""Statistics as tallies that merge: range, moments and exact percentiles.

Each is taken of *groups* of samples: one group, or one for each channel.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import floor, inf
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.model import Array, Block, Survey
from imgops.ops.channels import formula_input, missing_in
from imgops.ops.samples import either, widen
from imgops.spec.recipe import Recipe


class Groups(NamedTuple):
    """A tally for each group."""

    tallies: tuple[Any, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(a.merge(b) for a, b in zip(self.tallies, other.tallies, strict=True)))


def left_out(block: Block, recipe: Recipe) -> tuple[Array, Array | None]:
    """A's samples, and which of them statistics leave out: nodata, NaN, infinity and the fully transparent."""
    array, operand = block.arrays[0], recipe.operands[0]
    x = formula_input(array, operand, recipe)
    excluded = missing_in(x, operand, recipe.colours)
    if x.dtype.kind == "f" and not (finite := np.isfinite(x)).all():
        excluded = either(excluded, ~finite)
    if recipe.alpha == "keep" and (clear := array[..., -1:] == 0).any():
        excluded = either(excluded, np.broadcast_to(clear, x.shape))
    return x, excluded


class SampleProbe:
    """Takes a statistic of the samples in each group."""

    halo = 0

    def __init__(self, per_channel: bool) -> None:
        self.per_channel = per_channel

    def measure(self, samples: Array, group: int) -> Any:
        raise NotImplementedError

    def tally(self, block: Block, recipe: Recipe) -> Groups:
        x, excluded = left_out(block, recipe)
        parts = [np.s_[..., channel] for channel in range(x.shape[-1])] if self.per_channel else [np.s_[...]]
        groups = (x[part].ravel("K") if excluded is None else x[part][~excluded[part]] for part in parts)
        return Groups(tuple(self.measure(samples, group) for group, samples in enumerate(groups)))


class Range(NamedTuple):
    low: float = inf
    high: float = -inf

    @property
    def empty(self) -> bool:
        return self.low > self.high

    @property
    def reach(self) -> float:
        return max(-self.low, self.high, 0)

    def merge(self, other: Self) -> Self:
        return type(self)(min(self.low, other.low), max(self.high, other.high))


class RangeProbe(SampleProbe):
    def measure(self, samples: Array, group: int) -> Range:
        if samples.dtype == np.float16:
            samples = widen(samples, "float32")
        return Range(samples.min().item(), samples.max().item()) if samples.size else Range()


class Moments(NamedTuple):
    size: int = 0
    mean: float = 0.0
    scatter: float = 0.0  # the sum of squared distances from the mean

    def merge(self, other: Self) -> Self:
        if not (self.size and other.size):
            return self if self.size else other
        size, shift = self.size + other.size, other.mean - self.mean
        scatter = self.scatter + other.scatter + shift * shift * (self.size * other.size / size)
        return type(self)(size, self.mean + shift * (other.size / size), scatter)


class MomentsProbe(SampleProbe):
    """Moments of the samples, or of their sizes, in each group's unit."""

    def __init__(self, per_channel: bool, units: Sequence[float] | None, absolute: bool = False) -> None:
        super().__init__(per_channel)
        self.units, self.absolute = units, absolute

    def measure(self, samples: Array, group: int) -> Moments:
        if not samples.size:
            return Moments()
        x = widen(samples, "float64")
        if self.units:
            x = x / self.units[group]
        if self.absolute and samples.dtype.kind != "u":
            x = np.abs(x)
        # Measured from one of its own samples, a constant picture has a scatter of exactly 0.
        pivot = float(x[0])
        x = x - pivot
        shift = float(x.sum()) / x.size
        x -= shift
        return Moments(x.size, pivot + shift, float(np.einsum("i,i->", x, x)))


def _keys(samples: Array) -> Array:
    """Unsigned integers that sort as the samples do."""
    bits = samples.view(f"u{samples.itemsize}")
    sign = bits.dtype.type(1 << (8 * samples.itemsize - 1))
    if samples.dtype.kind == "f":
        negative = samples.view(f"i{samples.itemsize}") >> (8 * samples.itemsize - 1)
        return bits ^ (negative.view(bits.dtype) | sign)
    return bits ^ sign if samples.dtype.kind == "i" else bits


def _sample(key: int, dtype: np.dtype[Any]) -> float:
    sign = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind != "u":
        key ^= sign if dtype.kind == "i" or key & sign else 2 * sign - 1
    return np.array(key, f"u{dtype.itemsize}").view(dtype).item()


class Histograms(NamedTuple):
    """For each prefix of the keys, how often each next digit follows it. Trailing zeros are left off."""

    counts: dict[int, Array]

    def merge(self, other: Self) -> Self:
        merged = {}
        for prefix, mine in self.counts.items():
            short, long = sorted((mine, other.counts[prefix]), key=len)
            merged[prefix] = long.copy()
            merged[prefix][: len(short)] += short
        return type(self)(merged)


class DigitProbe(SampleProbe):
    """One digit of a radix selection: `bits` bits, with `below` bits under them."""

    bulky = True  # its tallies are too large to keep one for each band

    def __init__(self, per_channel: bool, dtype: str, bits: int, below: int, prefixes: list[set[int]] | None) -> None:
        super().__init__(per_channel)
        self.dtype, self.bits, self.below, self.prefixes = dtype, bits, below, prefixes

    def measure(self, samples: Array, group: int) -> Histograms:
        digits = _keys(samples.astype(self.dtype, copy=False))
        if self.below:
            digits = digits >> self.below
        if self.prefixes is None:
            return Histograms({0: np.bincount(digits.astype(np.intp))})
        above = digits >> self.bits
        chosen = {prefix: digits[above == prefix] & (2**self.bits - 1) for prefix in self.prefixes[group]}
        return Histograms({prefix: np.bincount(each.astype(np.intp)) for prefix, each in chosen.items()})


class Percentiles(NamedTuple):
    values: tuple[Fraction, ...]  # empty if there are no samples
    ranked: dict[int, float]  # the samples they lie between, by their rank from 0


def percentiles(shares: Sequence[Fraction], dtype: str, groups: int, per_channel: bool) -> Survey[list[Percentiles]]:
    """Exact percentiles by numpy's linear rule, in one pass for every 16 bits of the type."""
    width = 8 * np.dtype(dtype).itemsize
    bits = min(width, 16 if groups <= 16 else 8)  # many groups get smaller histograms and more passes
    positions: list[list[Fraction]] = []
    searches: list[dict[int, tuple[int, int]]] = []  # rank: the key's prefix so far, and the rank within it
    for below in range(width - bits, -1, -bits):
        prefixes = [{prefix for prefix, _ in search.values()} for search in searches] or None
        tally = yield DigitProbe(per_channel, dtype, bits, below, prefixes)
        if not searches:
            for histograms in tally.tallies:
                last = int(histograms.counts[0].sum()) - 1
                positions.append([share / 100 * last for share in shares] if last >= 0 else [])
                ranks = {min(floor(position) + step, last) for position in positions[-1] for step in (0, 1)}
                searches.append({rank: (0, rank) for rank in ranks})
        for search, histograms in zip(searches, tally.tallies, strict=True):
            totals = {prefix: np.cumsum(counts) for prefix, counts in histograms.counts.items()}
            for rank, (prefix, rest) in search.items():
                digit = int(np.searchsorted(totals[prefix], rest, side="right"))
                search[rank] = prefix << bits | digit, rest - (int(totals[prefix][digit - 1]) if digit else 0)
    found = [{rank: _sample(key, np.dtype(dtype)) for rank, (key, _) in search.items()} for search in searches]
    return [
        Percentiles(tuple(_between(ranked, position) for position in places), ranked)
        for ranked, places in zip(found, positions, strict=True)
    ]


def _between(ranked: dict[int, float], position: Fraction) -> Fraction:
    rank, share = divmod(position, 1)
    below = Fraction(ranked[rank])
    return below + share * (Fraction(ranked[rank + 1]) - below) if share else below
