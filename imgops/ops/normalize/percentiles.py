"""Exact percentiles in bounded memory: the samples at their ranks are found digit by digit, a pass for each."""

from collections.abc import Sequence
from fractions import Fraction
from math import floor
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, WORKING_RANGES, itemsize
from imgops.devices import device_of
from imgops.engine.measurement import Passes
from imgops.ops.statistics import SampleProbe


def _key_range(dtype: str) -> tuple[int, int]:
    """A sample's key is an integer that sorts as it does: itself, or one made of a float's bits."""
    return WORKING_RANGES[f"int{8 * itemsize(dtype)}" if dtype in FLOAT_TYPES else dtype]


def _flipped(bits: Any, dtype: str) -> Any:
    """From a float's bits to its key, and back: the other bits of a negative float count the wrong way."""
    return bits ^ ((bits >> (8 * itemsize(dtype) - 1)) & _key_range(dtype)[1])


def _sample(key: int, dtype: str) -> float:
    return np.array(_flipped(key, dtype), f"i{itemsize(dtype)}").view(dtype).item() if dtype in FLOAT_TYPES else key


class Histograms(NamedTuple):
    counts: Array  # for each search and group, how often each digit follows that search's prefix

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)


class DigitProbe(SampleProbe):
    """Counts one digit of the keys: `bits` bits, with `below` bits under them."""

    sample_bytes = 1  # a block must be large beside its histograms
    has_large_accumulators = True

    def __init__(self, per_channel: bool, dtype: str, bits: int, below: int, prefixes: Array | None) -> None:
        super().__init__(per_channel)
        self._dtype, self._bits, self._below, self._prefixes = dtype, bits, below, prefixes

    def measure(self, rows: Array, counted: Array | None) -> Histograms:
        device, groups, digits = device_of(rows), rows.shape[0], 2**self._bits
        xp, keys = device.xp, device.astype(rows, self._dtype)
        if self._dtype in FLOAT_TYPES:
            keys = _flipped(device.bits(keys), self._dtype)
        if self._below:
            keys = keys >> self._below
        least = _key_range(self._dtype)[0] >> self._below if self._prefixes is None else 0

        def histogram(chosen: Array | None) -> Array:
            if chosen is None:
                places = device.astype(keys, "int64", copy=True)
                if groups > 1 or least:
                    places += device.put(np.arange(groups)[:, None] * digits - least)
            else:
                group, column = xp.nonzero(chosen)
                places = ((device.astype(keys[group, column], "int64") - least) & (digits - 1)) + group * digits
            return device.histogram(device.flat(places), groups * digits).reshape(groups, digits)

        if self._prefixes is None:
            return Histograms(histogram(counted)[None])
        above = keys >> self._bits
        matches = (above == device.put(prefix[:, None].astype(device.dtype_of(keys))) for prefix in self._prefixes)
        return Histograms(np.stack([histogram(each if counted is None else each & counted) for each in matches]))


class Percentiles(NamedTuple):
    values: tuple[Fraction, ...]  # empty if there are no samples
    ranked: dict[int, float]  # the samples they lie between, by their rank from 0


def percentiles(shares: Sequence[Fraction], dtype: str, groups: int, per_channel: bool) -> Passes[list[Percentiles]]:
    """Each group's percentiles, by numpy's linear rule."""
    seen = "float32" if dtype in FLOAT_TYPES[:2] else dtype
    width = 8 * itemsize(seen)
    bits = min(width, 16 if groups <= 4 else 8 if groups <= 512 else 4)  # many groups get smaller histograms
    prefixes = None  # for each rank that is sought, and each group: the leading digits of its key
    for below in range(width - bits, -1, -bits):
        totals = np.cumsum((yield DigitProbe(per_channel, seen, bits, below, prefixes)).counts, axis=-1)
        if prefixes is None:
            lasts = (totals[0, :, -1] - 1).tolist()
            positions = [[share / 100 * last for last in lasts] for share in shares]
            sought = [[floor(position) + step for position in row] for row in positions for step in (0, 1)]
            ranks = np.minimum(sought, lasts).clip(0)
            starts, within = np.full(ranks.shape, _key_range(seen)[0] >> below), ranks
        else:
            starts = prefixes << bits
        passed = totals <= within[..., None]
        prefixes = starts + passed.sum(axis=-1)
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
