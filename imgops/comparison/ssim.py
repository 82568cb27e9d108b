"""Measures the structural similarity index, SSIM (Wang et al., 2004), over Gaussian windows of 11×11 samples.

It takes a pass of its own, because it needs two results of the verdict's pass: the peak, and whether alpha counts.
In this file, `planes` is an array of planes × rows × columns, with one plane for each channel of each page.
"""

from functools import cache, reduce
from math import prod
from operator import add
from typing import NamedTuple, Self

import numpy as np

from imgops.comparison.formulas import OperandFormulas
from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe, have_same_quantization
from imgops.devices import HOST, device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import any_of, where
from imgops.kernels.formula import Formula
from imgops.ops.windows import sum_whole_windows

_RADIUS = 5  # of a window, in pixels
_SIGMA = 1.5  # of its Gaussian weights
_C1, _C2 = 0.01**2, 0.03**2  # the paper's stabilizing constants, for a peak of 1
_LARGEST_UNSCALED_PEAK = 65535


class SsimSum(NamedTuple):
    """The accumulator for SSIM: a number of windows, and the sum of their similarities."""

    windows: int
    total: float

    def merge(self, other: Self) -> Self:
        return type(self)(self.windows + other.windows, self.total + other.total)


class SsimMeasurement(Measurement):
    """Sums the SSIM of every window that lies wholly inside the image, in the first `channels` channels.

    A window is left out if it has a sample that is ignored, is missing, or is NaN or infinite in both operands.
    """

    halo = _RADIUS
    sample_bytes = 14

    def __init__(self, formulas: OperandFormulas, channels: int, peak: float) -> None:
        self._formulas = formulas
        self._channels = channels
        self._peak = peak
        operands = formulas.operands
        if have_same_quantization(operands) and operands[0].quant:
            # The peak is in quantization steps, but the values are real.
            self._peak *= max(operands[0].quant.scales)

        b_is_number = len(operands) == 1
        are_plain_integers = (
            not b_is_number
            and operands[0].dtype == operands[1].dtype
            and operands[0].converted_dtype in INTEGER_RANGES
            and not any(operand.quant for operand in operands)
        )
        if are_plain_integers:
            a, b = (samples.stored.broadcast_channels(formulas.channels) for samples in formulas.operand_samples)
            excluded = formulas.excluded
        else:
            a, b = formulas.reals
            # Testing A is enough: if only one operand were not finite somewhere, this pass would not be made.
            excluded = any_of(formulas.excluded, ~a.test("isfinite"))

        # float32 is precise enough as long as no sample can lie far above the peak.
        self._dtype = "float32" if are_plain_integers and full_scale(operands[0].dtype) <= peak else "float64"
        # The formula's outputs are A, B, and the samples to leave out (None if there can be none).
        if excluded is None:
            self._formula = Formula(a, b, None)
        else:
            self._formula = Formula(
                where(excluded, 0, a), where(excluded, 0, b), excluded.broadcast_channels(formulas.channels)
            )

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> SsimSum:
        """Return the sum over the whole windows in the block with its halo. Their centres lie in the block's region."""
        if min(block.extent[-2:]) <= 2 * _RADIUS:
            return SsimSum(0, 0.0)
        device = block.device
        xp = device.xp

        def as_planes(samples: Array) -> Array:
            channels_first = xp.moveaxis(samples[..., : self._channels], -1, 0)
            return xp.reshape(channels_first, (-1, *samples.shape[-3:-1]))

        a, b, excluded = evaluate(self._formula, self._formulas.append_ignored_mask(block))
        similarity = _similarity(
            device.contiguous(as_planes(a)), device.contiguous(as_planes(b)), self._peak, self._dtype
        )
        if excluded is not None:
            excluded = as_planes(excluded)
            if device.count(excluded):
                similarity = similarity[_window_means(device.astype(excluded, "float32")) == 0]
        return SsimSum(prod(similarity.shape), device.number(xp.sum(similarity)))


def _similarity(a: Array, b: Array, peak: float, dtype: str) -> Array:
    """Return the SSIM of each whole window in the planes `a` and `b`, computed in `dtype`.

    The usual formula is rewritten in terms of a + b and a − b. That takes four window means instead of five, and
    their rounding errors mostly cancel.
    """
    device = device_of(a)
    a, b = device.astype(a, dtype), device.astype(b, dtype)
    sums, differences = a + b, a - b
    if not 1 <= peak <= _LARGEST_UNSCALED_PEAK:  # the products of squares below could overflow or underflow
        sums *= 1 / peak
        differences *= 1 / peak
        peak = 1
    sum_mean2, sum_var = _squared_mean_and_variance(sums)
    diff_mean2, diff_var = _squared_mean_and_variance(differences)
    sum_mean2 += 2 * _C1 * peak**2
    sum_var += 2 * _C2 * peak**2
    numerator = sum_mean2 - diff_mean2
    numerator *= sum_var - diff_var
    # The denominator is (sum_mean2 + diff_mean2) * (sum_var + diff_var), computed in place to stay in the cache.
    sum_mean2 += diff_mean2
    sum_var += diff_var
    sum_mean2 *= sum_var
    numerator /= sum_mean2
    return numerator


def _squared_mean_and_variance(planes: Array) -> tuple[Array, Array]:
    """Return each whole window's squared mean and variance. `planes` is overwritten."""
    squared_mean = _window_means(planes)
    squared_mean *= squared_mean
    planes *= planes
    variance = _window_means(planes)
    variance -= squared_mean
    return squared_mean, variance


def _window_means(planes: Array) -> Array:
    """Return the Gaussian-weighted mean of each whole window, by filtering down the columns and then along the rows."""
    if device_of(planes) is HOST:
        return sum_whole_windows(planes, _gaussian_weights())

    # A device may compute matrix products in TF32 or less, whose errors would be larger than the variances.
    weights = _gaussian_weights()
    rows, columns = (length - 2 * _RADIUS for length in planes.shape[1:])
    down = reduce(add, (planes[:, i : i + rows, :] * weight for i, weight in enumerate(weights)))
    return reduce(add, (down[..., i : i + columns] * weight for i, weight in enumerate(weights)))


@cache
def _gaussian_weights() -> tuple[float, ...]:
    """Return a window's weights along one axis. They add up to 1."""
    weights = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA) ** 2)
    return tuple((weights / weights.sum()).tolist())
