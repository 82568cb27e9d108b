"""Exact percentiles in bounded memory: the samples at their ranks are found digit by digit, a pass for each."""

from collections.abc import Sequence
from fractions import Fraction
from math import floor
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.model import Array, Passes
from imgops.operations.statistics import SampleProbe
from imgops.spec.dtypes import FLOATS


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
    counts: Array  # for each search and group, how often each digit follows that search's prefix

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)


class DigitProbe(SampleProbe):
    """Counts one digit of the keys: `bits` bits, with `below` bits under them."""

    sample_bytes = 1  # a block must be large beside its histograms
    large_tallies = True

    def __init__(self, per_channel: bool, dtype: np.dtype[Any], bits: int, below: int, prefixes: Array | None) -> None:
        super().__init__(per_channel)
        self._dtype, self._bits, self._below, self._prefixes = dtype, bits, below, prefixes

    def measure(self, rows: Array, counted: Array | None) -> Histograms:
        keys, digits = _keys(rows.astype(self._dtype, copy=False)), 2**self._bits
        if self._below:
            keys = keys >> self._below
        starts = np.arange(len(rows))[:, None] * digits

        def histogram(chosen: Array | None) -> Array:
            if chosen is None:
                places = (keys + starts.astype(np.uint32) if len(rows) > 1 else keys).ravel()
            else:
                groups, columns = np.nonzero(chosen)
                places = (keys[groups, columns] & (digits - 1)).astype(np.intp) + starts[groups, 0]
            return np.bincount(places.astype(np.intp), minlength=len(rows) * digits).reshape(len(rows), digits)

        if self._prefixes is None:
            return Histograms(histogram(counted)[None])
        above = keys >> self._bits
        matches = (above == prefix[:, None].astype(keys.dtype) for prefix in self._prefixes)
        return Histograms(np.stack([histogram(each if counted is None else each & counted) for each in matches]))


class Percentiles(NamedTuple):
    values: tuple[Fraction, ...]  # empty if there are no samples
    ranked: dict[int, float]  # the samples they lie between, by their rank from 0


def percentiles(shares: Sequence[Fraction], dtype: str, groups: int, per_channel: bool) -> Passes[list[Percentiles]]:
    """Each group's percentiles, by numpy's linear rule."""
    seen = np.dtype("float32" if dtype in FLOATS[:2] else dtype)
    width = 8 * seen.itemsize
    bits = min(width, 16 if groups <= 4 else 8 if groups <= 512 else 4)  # many groups get smaller histograms
    prefixes = None  # for each rank that is sought, and each group: the leading digits of its key
    for below in range(width - bits, -1, -bits):
        totals = np.cumsum((yield DigitProbe(per_channel, seen, bits, below, prefixes)).counts, axis=-1)
        if prefixes is None:
            lasts = (totals[0, :, -1] - 1).tolist()
            positions = [[share / 100 * last for last in lasts] for share in shares]
            sought = [[floor(position) + step for position in row] for row in positions for step in (0, 1)]
            ranks = np.minimum(sought, lasts).clip(0)
            prefixes, within = np.zeros(ranks.shape, np.uint64), ranks
        passed = totals <= within[..., None]
        prefixes = prefixes << np.uint64(bits) | passed.sum(axis=-1).astype(np.uint64)
        within = within - np.max(np.broadcast_to(totals, passed.shape), axis=-1, where=passed, initial=0)
    assert prefixes is not None
    found = []
    for last, places, own_ranks, keys in zip(
        lasts, zip(*positions, strict=True), ranks.T.tolist(), prefixes.T.tolist(), strict=True
    ):
        ranked = {rank: _sample(key, seen) for rank, key in zip(own_ranks, keys, strict=True) if last >= 0}
        found.append(Percentiles(tuple(_between(ranked, position) for position in places if ranked), ranked))
    return found


def _between(ranked: dict[int, float], position: Fraction) -> Fraction:
    rank, share = divmod(position, 1)
    below = Fraction(ranked[rank])
    return below + share * (Fraction(ranked[rank + 1]) - below) if share else below
