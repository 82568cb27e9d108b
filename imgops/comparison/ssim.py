"""SSIM (Wang et al., 2004), in a pass of its own: it needs the peak, and to know whether alpha counts."""

from functools import cache, reduce
from math import prod
from operator import add
from typing import NamedTuple, Self

import numpy as np

from imgops.comparison.operands import Sides
from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.recipe import Recipe, VerdictParams, counts_steps
from imgops.devices import HOST, device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import either, where
from imgops.kernels.formula import Formula

_REACH, _SIGMA = 5, 1.5
_C1, _C2 = 0.01**2, 0.03**2  # for a range of 1
_TILE = 32  # so many windows are summed by one matrix product


class Windows(NamedTuple):
    size: int
    total: float

    def merge(self, other: Self) -> Self:
        return type(self)(self.size + other.size, self.total + other.total)


def _weights() -> Array:
    weights = np.exp(-0.5 * (np.arange(-_REACH, _REACH + 1) / _SIGMA) ** 2)
    return weights / weights.sum()


@cache
def _banded(dtype: str) -> Array:
    """A matrix whose columns are the Gaussian's weights, each one place further down."""
    columns = [np.pad(_weights(), (start, _TILE - 1 - start)) for start in range(_TILE)]
    return np.stack(columns, axis=1).astype(dtype)


def _window_means(planes: Array) -> Array:
    """The weighted mean of every whole window in each of some planes."""
    if device_of(planes) is HOST:
        return _by_matrix_products(planes)
    # A device may take matrix products in TF32 or less, which would drown the variances.
    weights, (rows, columns) = _weights().tolist(), (size - 2 * _REACH for size in planes.shape[1:])
    down = reduce(add, (planes[:, i : i + rows, :] * weight for i, weight in enumerate(weights)))
    return reduce(add, (down[..., i : i + columns] * weight for i, weight in enumerate(weights)))


def _by_matrix_products(planes: Array) -> Array:
    matrix, (count, rows, columns) = _banded(planes.dtype.name), planes.shape
    down = np.empty((count, rows - 2 * _REACH, columns), planes.dtype)
    for start in range(0, down.shape[1], _TILE):
        tile = planes[:, start : start + len(matrix)]
        np.matmul(matrix[: tile.shape[1], : tile.shape[1] - 2 * _REACH].T, tile, out=down[:, start : start + _TILE])
    lines = down.reshape(-1, columns)
    across = np.empty((len(lines), columns - 2 * _REACH), planes.dtype)
    for start in range(0, across.shape[1], _TILE):
        tile = lines[:, start : start + len(matrix)]
        np.matmul(tile, matrix[: tile.shape[1], : tile.shape[1] - 2 * _REACH], out=across[:, start : start + _TILE])
    return across.reshape(count, -1, across.shape[1])


def _similarity(a: Array, b: Array, peak: float, dtype: str) -> Array:
    """Of each whole window in some planes.

    From the sum and the difference it takes four means and not five, and their rounding errors mostly cancel.
    """
    device = device_of(a)
    a, b = device.astype(a, dtype), device.astype(b, dtype)
    level, contrast = _squared_mean_and_variance(a + b, peak)
    shift, noise = _squared_mean_and_variance(a - b, peak)
    level += 2 * _C1
    contrast += 2 * _C2
    return (level - shift) * (contrast - noise) / ((level + shift) * (contrast + noise))


def _squared_mean_and_variance(planes: Array, peak: float) -> tuple[Array, Array]:
    """Of each whole window, in units of the peak. The planes are changed."""
    planes *= 1 / peak
    mean = _window_means(planes)
    mean *= mean
    planes *= planes
    variance = _window_means(planes)
    variance -= mean
    return mean, variance


class SsimProbe(Measurement):
    """A window that has an ignored or missing sample, or NaN or infinity on both sides, is left out."""

    halo = _REACH
    sample_bytes = 6

    def __init__(self, sides: Sides, channels: int, peak: float) -> None:
        self._sides, self._channels, self._peak = sides, channels, peak
        operands = [side.operand for side in sides.samples]
        stored = (
            len(operands) == 2
            and operands[0].dtype == operands[1].dtype
            and operands[0].working_dtype in INTEGER_RANGES
        )
        plain = stored and not any(each.quant for each in operands)
        a, b = (side.stored.spread(sides.channels) for side in sides.samples) if plain else sides.reals
        absent = sides.absent if plain else either(sides.absent, ~a.test("isfinite"))
        if counts_steps(operands) and operands[0].quant:  # the peak counts steps, and these are real values
            self._peak *= max(operands[0].quant.scales)
        # float32 is enough while no sample lies far above the peak.
        self._work = "float32" if plain and full_scale(operands[0].dtype) <= peak else "float64"
        if absent is None:
            self._formula = Formula(a, b, None)
        else:
            self._formula = Formula(where(absent, 0, a), where(absent, 0, b), absent.spread(sides.channels))

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> Windows:
        if min(block.extent[-2:]) <= 2 * _REACH:
            return Windows(0, 0.0)
        # The halo is the windows' reach, so the whole windows of a block are those centred in its region.
        device, xp = block.device, block.device.xp
        a, b, absent = (
            None if x is None else xp.reshape(xp.moveaxis(x[..., : self._channels], -1, 0), (-1, *x.shape[-3:-1]))
            for x in evaluate(self._formula, self._sides.with_ignored(block))
        )
        assert a is not None and b is not None
        similarity = _similarity(device.packed(a), device.packed(b), self._peak, self._work)
        if absent is not None and device.count(absent):
            similarity = similarity[_window_means(device.astype(absent, "float32")) == 0]
        return Windows(prod(similarity.shape), device.number(xp.sum(similarity)))
