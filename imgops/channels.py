"""Moving and folding a few interleaved channels, at which numpy's own loops are slow."""

from functools import reduce

import numpy as np

from imgops.model import Array

FEW = 4  # numpy loops slowly over an innermost axis this short, so such channels are moved one at a time


def _interleaved(x: Array) -> bool:
    return 1 < x.shape[-1] <= FEW and x.strides[-1] == x.itemsize


def copy_channels(source: Array, out: Array) -> None:
    """The same as `out[...] = source`."""
    if not _interleaved(out) or (source.shape == out.shape and source.flags.c_contiguous and out.flags.c_contiguous):
        out[...] = source
        return
    for channel in range(out.shape[-1]):
        out[..., channel] = source[..., channel % source.shape[-1]]


def packed_like(x: Array, out: Array) -> Array:
    """x, copied if need be so that numpy can run along whole rows of it and of out."""
    if not _interleaved(out) or (x.shape[-2:] == out.shape[-2:] and x.strides[-2] == x.shape[-1] * x.itemsize):
        return x
    packed = np.empty(x.shape[:-2] + out.shape[-2:], x.dtype)
    copy_channels(x, packed)
    return packed


def fold(function: np.ufunc, x: Array) -> Array:
    """The same as `function.reduce(x, axis=-1, keepdims=True)`. May be a view of x."""
    if x.shape[-1] > FEW:
        return function.reduce(x, axis=-1, keepdims=True)
    if x.flags.c_contiguous and x.itemsize == 1:  # for bytes, all the windows cost less than one pass in strides
        flat, channels = x.reshape(-1), x.shape[-1]
        windows = reduce(function, (flat[start : flat.size - channels + 1 + start] for start in range(channels)))
        return np.ascontiguousarray(windows[::channels]).reshape(*x.shape[:-1], 1)
    folded = x[..., :1]
    for channel in range(1, x.shape[-1]):
        folded = function(folded, x[..., channel : channel + 1])
    return folded
