"""Sums over a sample's neighbours, for lrn and lcn. Each treats its array as a whole picture."""

from collections.abc import Sequence

import numpy as np

from imgops.model import Array

ROWS, COLUMNS, CHANNELS = -3, -2, -1


def window_sum(x: Array, axis: int, weights: Sequence[float]) -> Array:
    """Sum each sample with its neighbours at distance 1, 2, ..., so weighted. Beyond an edge there is nothing.

    Every sum is taken in the same order, so it does not depend on where a block begins.
    """
    total = x.copy("K")
    source, sums = np.moveaxis(x, axis, 0), np.moveaxis(total, axis, 0)
    for distance, weight in enumerate(weights[: len(source) - 1], start=1):
        weighted = source if weight == 1 else source * weight
        sums[distance:] += weighted[:-distance]
        sums[:-distance] += weighted[distance:]
    return total


def planar(x: Array) -> Array:
    """x with each channel contiguous, if it has too few for numpy to loop over them well."""
    if x.shape[-1] == 1 or x.shape[-1] > 16 or x.strides[-1] != x.itemsize:
        return x
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 0)), 0, -1)
