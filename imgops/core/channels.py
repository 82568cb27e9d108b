"""Moving and folding a few interleaved channels, at which numpy's own loops are slow."""

import numpy as np

from imgops.core.arrays import Array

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


def fold(function: np.ufunc, x: Array) -> Array:
    """The same as `function.reduce(x, axis=-1, keepdims=True)`, for `and` and `or` if x is bool. May be a view of x."""
    if x.shape[-1] > FEW:
        return function.reduce(x, axis=-1, keepdims=True)
    if x.flags.c_contiguous and x.dtype == bool and x.shape[-1] > 1:
        return _fold_truths(function is np.logical_or, x)
    folded = x[..., :1]
    for channel in range(1, x.shape[-1]):
        folded = function(folded, x[..., channel : channel + 1])
    return folded


def _fold_truths(any_of: bool, x: Array) -> Array:
    channels = x.shape[-1]
    if channels != 3:  # a pixel is one word
        words = x.view(f"u{channels}")
        return words != 0 if any_of else words == int.from_bytes(b"\1" * channels)
    # Folding every three neighbours, and then picking those that are pixels, costs less than three passes in strides.
    flat, function = x.reshape(-1).view(np.uint8), np.bitwise_or if any_of else np.bitwise_and
    windows = function(flat[:-2], flat[1:-1])
    function(windows, flat[2:], out=windows)
    return np.ascontiguousarray(windows[::3]).view(bool).reshape(*x.shape[:-1], 1)
