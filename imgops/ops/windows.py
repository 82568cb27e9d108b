"""Weighted sums over square windows of numpy arrays, for SSIM and for local contrast normalization.

The window is separable, so it is applied down the columns and then along the rows. Each of those is a product with a
banded matrix, which BLAS computes several times faster than numpy adds shifted copies.
"""

from functools import lru_cache
from typing import Any, Literal

import numpy as np

from imgops.core.arrays import Array

# How many windows one matrix product sums, down and across. Larger tiles multiply more zeros; these were the fastest.
_TILE_ROWS, _TILE_COLUMNS = 8, 16


def sum_whole_windows(planes: Array, weights: tuple[float, ...]) -> Array:
    """Return the weighted sum of each window that lies wholly inside an array of planes × rows × columns.

    `weights` are those along one axis. The samples must be finite, because they are also multiplied by zeros.
    """
    planes = np.ascontiguousarray(planes)
    count, rows, columns = planes.shape
    margin = len(weights) - 1
    dtype = planes.dtype

    # Each direction takes one batched product for all the whole tiles, and another for the windows that are left over.
    down = np.empty((count, rows - margin, columns), dtype)
    tiled_rows = down.shape[1] // _TILE_ROWS * _TILE_ROWS
    if tiled_rows:
        tiles = _overlapping_tiles(planes, _TILE_ROWS, margin)
        out = down[:, :tiled_rows].reshape(count, -1, _TILE_ROWS, columns)
        np.matmul(_banded_matrix(weights, _TILE_ROWS, dtype, order="F").T, tiles, out=out)
    if rest := down.shape[1] - tiled_rows:
        np.matmul(_banded_matrix(weights, rest, dtype, order="F").T, planes[:, tiled_rows:], out=down[:, tiled_rows:])

    all_rows = down.reshape(-1, columns)
    across = np.empty((len(all_rows), columns - margin), dtype)
    tiled_columns = across.shape[1] // _TILE_COLUMNS * _TILE_COLUMNS
    if tiled_columns:
        tiles = _overlapping_tiles(all_rows, _TILE_COLUMNS, margin).swapaxes(0, 1)
        results = across[:, :tiled_columns].reshape(len(across), -1, _TILE_COLUMNS).swapaxes(0, 1)
        np.matmul(tiles, _banded_matrix(weights, _TILE_COLUMNS, dtype), out=results)
    if rest := across.shape[1] - tiled_columns:
        np.matmul(all_rows[:, tiled_columns:], _banded_matrix(weights, rest, dtype), out=across[:, tiled_columns:])
    return across.reshape(count, -1, across.shape[1])


def _overlapping_tiles(array: Array, step: int, margin: int) -> Array:
    """Return a view of a contiguous array with its second axis cut into tiles of `step + margin`, one every `step`."""
    first, second, *rest = array.shape
    first_stride, second_stride, *rest_strides = array.strides
    shape = first, (second - margin) // step, step + margin, *rest
    strides = first_stride, step * second_stride, second_stride, *rest_strides
    return np.ndarray(shape, array.dtype, array, strides=strides)  # `sliding_window_view` takes 7 times as long


@lru_cache(maxsize=64)
def _banded_matrix(
    weights: tuple[float, ...], windows: int, dtype: np.dtype[Any], order: Literal["C", "F"] = "C"
) -> Array:
    """Return a matrix with a column of the weights for each window, one row lower than in the column before."""
    columns = [np.pad(weights, (start, windows - 1 - start)) for start in range(windows)]
    return np.stack(columns, axis=1).astype(dtype, order)
