"""The median of each column of a pile of frames."""

from functools import lru_cache
from math import inf, nan
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.devices import HOST, device_of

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


def _middles_on_host(pile: Array, counts: Array | None) -> tuple[Array, Array]:
    frames, columns = pile.shape
    if counts is None and frames * pile.itemsize <= _NETWORK_BYTES and columns >= _NETWORK_COLUMNS:
        return _middles_by_network(pile)
    low, high = np.empty((2, columns), pile.dtype)
    step = max(_SORTED_SAMPLES // frames, 1)
    for start in range(0, columns, step):
        part = slice(start, start + step)
        low[part], high[part] = _middles_by_sorting(pile[:, part], None if counts is None else counts[part])
    return low, high


def _middles_on_device(pile: Any, counts: Any) -> tuple[Any, Any]:
    xp, frames = device_of(pile).xp, pile.shape[0]
    if counts is None:
        ranked = xp.sort(pile, axis=0, stable=False)
        return ranked[(frames - 1) // 2, :], ranked[frames // 2, :]
    ranked = xp.sort(xp.where(xp.isnan(pile), inf, pile), axis=0, stable=False)  # the standard gives NaN no place
    ranks = xp.stack([xp.maximum(counts - 1, 0) // 2, counts // 2])
    middles = xp.where(counts > 0, xp.take_along_axis(ranked, ranks, axis=0), nan)
    return middles[0, :], middles[1, :]


def _between(low: Any, high: Any) -> Any:
    device = device_of(low)
    low, high = device.astype(low, "float64"), device.astype(high, "float64")
    return device.xp.where(low == high, low, low * 0.5 + high * 0.5)  # their sum could overflow


def median(pile: Any) -> Any:
    """Of an even count, the mean of the middle two. NaN is left out."""
    device, frames = device_of(pile), pile.shape[0]
    absent = device.nans(pile)
    counts = None if absent is None else frames - device.xp.count_nonzero(absent, axis=0)
    low, high = _middles_on_host(pile, counts) if device is HOST else _middles_on_device(pile, counts)
    return high if counts is None and frames % 2 else _between(low, high)
