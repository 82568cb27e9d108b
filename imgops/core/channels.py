"""Fast copies and reductions for arrays with a few interleaved channels, on which numpy's own loops are slow."""

import numpy as np

from imgops.core.arrays import Array

FEW_CHANNELS = 4  # numpy loops slowly over an innermost axis this short, so such channels are handled one at a time


def copy_channels(source: Array, out: Array) -> None:
    """Do the same as `out[...] = source`, one channel at a time where that is faster."""
    has_few_interleaved = 1 < out.shape[-1] <= FEW_CHANNELS and out.strides[-1] == out.itemsize
    if not has_few_interleaved or (source.shape == out.shape and source.flags.c_contiguous and out.flags.c_contiguous):
        out[...] = source
        return
    is_grey_to_rgb = (
        out.shape[-1] == 3 and source.shape == (*out.shape[:-1], 1) and source.dtype == out.dtype == np.uint8
    )
    if is_grey_to_rgb and source.size % 2 == 0 and source.flags.c_contiguous and out.flags.c_contiguous:
        _triple_bytes(source.reshape(-1), out.reshape(-1))
        return
    for channel in range(out.shape[-1]):
        out[..., channel] = source[..., channel % source.shape[-1]]  # a single channel is broadcast


def _triple_bytes(source: Array, out: Array) -> None:
    """Write each of an even number of bytes three times. Two bytes x and y give the three words xx, xy and yy."""
    pairs = source.view("<u2")
    words = out.view("<u2").reshape(-1, 3)
    words[:, 0] = (pairs & 0xFF) * 0x0101
    words[:, 1] = pairs
    words[:, 2] = (pairs >> 8) * 0x0101


def reduce_channels(function: np.ufunc, array: Array) -> Array:
    """Return the same as `function.reduce(array, axis=-1, keepdims=True)`, which may be a view of the array.

    For a boolean array, the function must be `np.logical_or` or `np.logical_and`.
    """
    if array.shape[-1] > FEW_CHANNELS:
        return function.reduce(array, axis=-1, keepdims=True)
    if array.flags.c_contiguous and array.dtype == bool and array.shape[-1] > 1:
        return _reduce_booleans(array, is_or=function is np.logical_or)
    result = array[..., :1]
    for channel in range(1, array.shape[-1]):
        result = function(result, array[..., channel : channel + 1])
    return result


def _reduce_booleans(mask: Array, is_or: bool) -> Array:
    """Return where any (if `is_or`) or all of the two to four channels of a contiguous boolean array are true."""
    channels = mask.shape[-1]
    if channels != 3:  # a pixel can be read as one integer
        pixels = mask.view(f"u{channels}")
        return pixels != 0 if is_or else pixels == int.from_bytes(b"\1" * channels)

    # Reducing every run of three samples, and then keeping the runs that are pixels, beats three strided passes.
    samples = mask.reshape(-1).view(np.uint8)
    function = np.bitwise_or if is_or else np.bitwise_and
    runs = function(samples[:-2], samples[1:-1])
    function(runs, samples[2:], out=runs)
    return np.ascontiguousarray(runs[::3]).view(bool).reshape(*mask.shape[:-1], 1)
