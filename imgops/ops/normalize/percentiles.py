"""Exact percentiles in bounded memory, by radix selection, for `normalize --percentile`.

Each sample has a key: an integer that sorts as the sample does. The key at a given rank is found one digit at a time,
from the most significant. Each pass makes a histogram of the next digit among the keys that begin with the digits found
so far (the prefix), and the histogram shows which digit the rank falls in. Digits have up to 16 bits, so 8- and 16-bit
samples usually need one pass.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import floor
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import ALL_INTEGER_RANGES, FLOAT_TYPES, itemsize
from imgops.devices import device_of
from imgops.engine.measurement import Passes
from imgops.ops.samples import HALF_FLOAT_TYPES
from imgops.ops.statistics import GroupMeasurement


class Percentiles(NamedTuple):
    """The percentiles of one group of samples."""

    values: tuple[Fraction, ...]  # empty if there are no samples
    samples_by_rank: dict[int, float]  # the samples that they lie between; the smallest has the rank 0


def measure_percentiles(
    percents: Sequence[Fraction], dtype: str, groups: int, per_channel: bool
) -> Passes[list[Percentiles]]:
    """Return the percentiles of each of A's groups, interpolated as by numpy's "linear" method."""
    if dtype in HALF_FLOAT_TYPES:
        dtype = "float32"
    key_bits = 8 * itemsize(dtype)
    digit_bits = min(key_bits, _max_digit_bits(groups))

    # Each percentile needs the samples at two adjacent ranks. `ranks`, `prefixes` and `ranks_in_prefix` have a row for
    # each rank that is sought, and a column for each group. `ranks_in_prefix` counts from the prefix's smallest key.
    prefixes = None
    for shift in range(key_bits - digit_bits, -1, -digit_bits):
        histograms = yield DigitMeasurement(per_channel, dtype, digit_bits, shift, prefixes)
        cumulative = np.cumsum(histograms.counts, axis=-1)
        if prefixes is None:  # the first pass also shows how many samples there are, and so which ranks to seek
            sample_counts = cumulative[0, :, -1]
            last_ranks = (sample_counts - 1).tolist()
            ranks = ranks_in_prefix = _ranks_around(percents, last_ranks)
            lowest_prefixes = np.full(ranks.shape, _key_range(dtype)[0] >> shift)
        else:
            lowest_prefixes = prefixes << digit_bits
        # The rank's digit is the number of digits whose keys all come before it, and those keys are skipped.
        is_lower_digit = cumulative <= ranks_in_prefix[..., None]
        prefixes = lowest_prefixes + is_lower_digit.sum(axis=-1)
        skipped = np.max(np.broadcast_to(cumulative, is_lower_digit.shape), axis=-1, where=is_lower_digit, initial=0)
        ranks_in_prefix = ranks_in_prefix - skipped
    assert prefixes is not None  # they are whole keys now

    results = []
    for last_rank, group_ranks, keys in zip(last_ranks, ranks.T.tolist(), prefixes.T.tolist(), strict=True):
        if last_rank < 0:
            results.append(Percentiles((), {}))
            continue
        samples = {rank: _sample_from_key(key, dtype) for rank, key in zip(group_ranks, keys, strict=True)}
        values = tuple(_interpolate(samples, percent / 100 * last_rank) for percent in percents)
        results.append(Percentiles(values, samples))
    return results


def _max_digit_bits(groups: int) -> int:
    """Return how many bits a digit may have. Many groups get shorter digits, to keep their histograms small."""
    if groups <= 4:
        return 16
    return 8 if groups <= 512 else 4


def _ranks_around(percents: Sequence[Fraction], last_ranks: Sequence[int]) -> Array:
    """Return two rows for each percentile: the rank at or below it in each group, and the next rank if there is one."""
    rows = []
    for percent in percents:
        below = [floor(percent / 100 * last_rank) for last_rank in last_ranks]
        rows += [below, [rank + 1 for rank in below]]
    return np.minimum(rows, last_ranks).clip(0)


def _interpolate(samples_by_rank: dict[int, float], position: Fraction) -> Fraction:
    """Return the exact value at a fractional rank, between the samples on either side."""
    rank, share = divmod(position, 1)
    below = Fraction(samples_by_rank[rank])
    return below + share * (Fraction(samples_by_rank[rank + 1]) - below) if share else below


def _key_range(dtype: str) -> tuple[int, int]:
    """Return the smallest and largest key. An integer is its own key, and a float's is a signed integer of its size."""
    return ALL_INTEGER_RANGES[f"int{8 * itemsize(dtype)}" if dtype in FLOAT_TYPES else dtype]


def _flip_if_negative(bits: Any, dtype: str) -> Any:
    """Convert a float's bits to its key, or back. Negative floats sort in reverse, so all but their sign is flipped."""
    ones_if_negative = bits >> (8 * itemsize(dtype) - 1)
    _, all_but_sign = _key_range(dtype)
    return bits ^ (ones_if_negative & all_but_sign)


def _sample_from_key(key: int, dtype: str) -> float:
    """Return the sample that has this key."""
    if dtype not in FLOAT_TYPES:
        return key
    return np.array(_flip_if_negative(key, dtype), f"i{itemsize(dtype)}").view(dtype).item()


class Histograms(NamedTuple):
    """How often each digit follows each prefix."""

    counts: Array  # its axes are the ranks that are sought (of length 1 in the first pass), the groups and the digits

    def merge(self, other: Self) -> Self:
        """Return the sum of both histograms."""
        return type(self)(self.counts + other.counts)


class DigitMeasurement(GroupMeasurement):
    """Measures the `Histograms` of the digit above a key's lowest `shift` bits. The first pass has no `prefixes`."""

    sample_bytes = 1  # a block must be large compared with its histograms
    has_large_accumulators = True

    def __init__(self, per_channel: bool, dtype: str, digit_bits: int, shift: int, prefixes: Array | None) -> None:
        super().__init__(per_channel)
        self._dtype = dtype
        self._digit_bits = digit_bits
        self._shift = shift
        self._prefixes = prefixes

    def accumulate_rows(self, rows: Array, counted: Array | None) -> Histograms:
        """Return the histograms of one block: one for each prefix and group."""
        device = device_of(rows)
        keys = device.astype(rows, self._dtype)
        if self._dtype in FLOAT_TYPES:
            keys = _flip_if_negative(device.bits(keys), self._dtype)
        if self._shift:
            keys = keys >> self._shift
        if self._prefixes is None:
            return Histograms(self._count_last_digits(keys, counted)[None])

        leading_digits = keys >> self._digit_bits
        histograms = []
        for prefix in self._prefixes:
            matches = leading_digits == device.from_host(prefix[:, None].astype(device.dtype_of(keys)))
            histograms.append(self._count_last_digits(keys, matches if counted is None else matches & counted))
        return Histograms(np.stack(histograms))

    def _count_last_digits(self, keys: Array, selected: Array | None) -> Array:
        """Return a histogram of the lowest digit for each row of keys. If `selected` is None, all keys count."""
        device = device_of(keys)
        groups = keys.shape[0]
        digits = 2**self._digit_bits
        # Only the first digit has a sign.
        lowest_digit = _key_range(self._dtype)[0] >> self._shift if self._prefixes is None else 0

        # All groups are counted in one call, each in its own run of bins.
        if selected is None:
            bins = device.astype(keys, "int64", copy=True)
            if groups > 1 or lowest_digit:
                bins += device.from_host(np.arange(groups)[:, None] * digits - lowest_digit)
        else:
            group, column = device.xp.nonzero(selected)
            bins = ((device.astype(keys[group, column], "int64") - lowest_digit) & (digits - 1)) + group * digits
        return device.histogram(device.ravel(bins), groups * digits).reshape(groups, digits)
