"""Sums over a sample's neighbours, for lrn and lcn. Each treats its array as a whole picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.devices import device_of

ROWS, COLUMNS, CHANNELS = -3, -2, -1


def window_sum(x: Any, axis: int, weights: Sequence[float]) -> Array:
    """Sum each sample with its neighbours at distance 1, 2, ..., so weighted. Beyond an edge there is nothing.

    Every sum is taken in the same order, so it does not depend on where a block begins.
    """
    device = device_of(x)
    total, inner = device.xp.asarray(x, copy=True), [slice(None)] * (-1 - axis)
    for distance, weight in enumerate(weights[: x.shape[axis] - 1], start=1):
        weighted = x if weight == 1 else x * weight
        later, earlier = (..., slice(distance, None), *inner), (..., slice(None, -distance), *inner)
        total = device.added(total, later, weighted[earlier])
        total = device.added(total, earlier, weighted[later])
    return total


def planar(x: Array) -> Array:
    """x with each channel contiguous, if it has too few for numpy to loop over them well."""
    if not isinstance(x, np.ndarray) or x.shape[-1] == 1 or x.shape[-1] > 16 or x.strides[-1] != x.itemsize:
        return x
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 0)), 0, -1)
