"""The median of each column of a pile of frames."""

from functools import lru_cache

import numpy as np

from imgops.model import Array

_NETWORK_BYTES = 128  # in one column. Up to here, comparing whole frames is faster than sorting each column.
_NETWORK_COLUMNS = 1024  # with fewer, its many calls cost more than they save
_SORTED_SAMPLES = 1 << 17  # at a time, so that turning them stays in the cache

Exchange = tuple[int, int, bool, bool]  # two frames; whether their smaller values are needed, and their larger ones


@lru_cache(maxsize=8)
def _network(frames: int) -> list[Exchange]:
    """Batcher's odd-even merge sort, less the exchanges that have no bearing on the middle frames."""
    pairs, run = [], 1
    while run < frames:
        gap = run
        while gap:
            for start in range(gap % run, frames - gap, 2 * gap):
                lows = range(start, min(start + gap, frames - gap))
                pairs += [(low, low + gap) for low in lows if low // (2 * run) == (low + gap) // (2 * run)]
            gap //= 2
        run *= 2
    needed, exchanges = {(frames - 1) // 2, frames // 2}, []
    for low, high in reversed(pairs):
        if low in needed or high in needed:
            exchanges.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return exchanges[::-1]


def _middles_by_network(pile: Array) -> tuple[Array, Array]:
    frames, spare = list(pile.copy()), np.empty_like(pile[0])
    for low, high, needs_smaller, needs_larger in _network(len(pile)):
        first, second = frames[low], frames[high]
        if needs_smaller:
            frames[low], spare = np.minimum(first, second, out=spare), first
        if needs_larger:
            np.maximum(first, second, out=second)
    return frames[(len(pile) - 1) // 2], frames[len(pile) // 2]


def _middles_by_sorting(pile: Array, counts: Array | None) -> tuple[Array, Array]:
    """`counts` says how many values of each column are no NaN, unless all are."""
    # numpy sorts 32 bits with vector instructions on more processors than it does 8 or 16.
    rows = pile.T.astype(pile.dtype if pile.itemsize >= 4 else np.int32, order="C")
    if counts is not None:
        rows.sort()  # NaN goes last
        columns = np.arange(len(rows))
        return rows[columns, (counts - 1) // 2], rows[columns, counts // 2]
    half = len(pile) // 2
    rows.partition(half)
    return rows[:, half] if len(pile) % 2 else rows[:, :half].max(axis=1), rows[:, half]


def _between(low: Array, high: Array) -> Array:
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.where(low == high, low, low / 2 + high / 2)  # their sum could overflow


def median(pile: Array) -> Array:
    """Of an even count, the mean of the middle two. NaN is left out."""
    frames, columns = pile.shape
    absent = np.isnan(pile) if pile.dtype.kind == "f" else np.False_
    counts = frames - absent.sum(axis=0) if absent.any() else None
    if counts is None and frames * pile.itemsize <= _NETWORK_BYTES and columns >= _NETWORK_COLUMNS:
        low, high = _middles_by_network(pile)
    else:
        step = max(_SORTED_SAMPLES // frames, 1)
        parts = [slice(start, start + step) for start in range(0, columns, step)]
        low, high = np.empty((2, columns), pile.dtype)
        for part in parts:
            low[part], high[part] = _middles_by_sorting(pile[:, part], None if counts is None else counts[part])
    return high if counts is None and frames % 2 else _between(low, high)
