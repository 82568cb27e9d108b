"""`normalize --method lcn`: local contrast normalization (Jarrett et al., 2009)."""

from collections.abc import Sequence
from functools import lru_cache
from math import exp, inf, nan
from typing import NamedTuple, Self

import numpy as np

from imgops.channels import fold
from imgops.devices import HOST, device_of
from imgops.model import Array, Block, Passes, Probe, Region
from imgops.operations.home import Call, Decision, Program
from imgops.operations.normalization import NormalizationHome, decision, normalized
from imgops.operations.samples import Samples
from imgops.operations.statistics import Moments, in_groups
from imgops.operations.windows import CHANNELS, COLUMNS, ROWS, planar, window_sum
from imgops.spec.dtypes import real_type
from imgops.spec.recipe import Lcn, Operand, Recipe, Statistics
from imgops.spec.values import Real
from imgops.steps.expression import either, given, where
from imgops.steps.formula import Formula
from imgops.steps.run import run


class LcnHome(NormalizationHome):
    by_neighbours = True

    def decide(self, call: Call) -> Decision:
        operation = Lcn(call.options["size"] or 9, call.options["sigma"], "per_channel" in call.options)
        return decision(call, operation, real_type(call.sides[0].dtype))

    def inspect(self, recipe: Recipe, names: Sequence[str]) -> Passes[Recipe]:
        """Find each page's smallest sample. Unless that is taken off, a flat picture is noise divided by noise."""
        parts = (yield FloorProbe()).parts
        floors = np.full((*recipe.shape[:-3], 1, 1, parts[0][1].shape[-1]), inf)
        for pages, lows in parts:
            floors[pages] = np.fmin(floors[pages], lows)
        return recipe._replace(operation=recipe.operation._replace(floors=floors.tobytes()))

    def measure(self, recipe: Recipe, names: Sequence[str]) -> Passes[Statistics]:
        return Statistics({"contrast": tuple((yield ContrastProbe(_halo(recipe.operation))).mean.tolist())})

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        least = np.array(figures["contrast"], np.float64)

        def window(block: Block) -> Array:
            distance, deviation = _contrast(block, recipe)
            xp = block.device.xp
            divisor = xp.maximum(deviation, block.device.put(least))
            return distance / (divisor if least.all() else xp.where(divisor == 0, inf, divisor))

        values = given(len(recipe.operands), "float64", recipe.channels)
        return Program(normalized(recipe, values, count), window, _halo(recipe.operation))


def _halo(operation: Lcn) -> int:
    return operation.size - 1  # the window is applied twice


@lru_cache(maxsize=16)
def _samples_formula(operands: tuple[Operand, ...], colours: int, with_alpha: bool, blank: float) -> Formula:
    a = Samples(operands, 0, colours, with_alpha)
    x = a.stored.astype("float64")
    absent = either(a.missing, ~x.test("isfinite") if a.stored.is_float else None)
    return Formula(x if absent is None else where(absent, blank, x))


def _samples(block: Block, recipe: Recipe, blank: float) -> Array:
    """A in float64, with `blank` for all that the windows leave out."""
    block = block._replace(arrays=[planar(block.arrays[0]), *block.arrays[1:]], scratch=None)
    return run(_samples_formula(recipe.operands, recipe.colours, recipe.alpha == "data", blank), block)[0]


def _channel_sums(x: Array) -> Array:
    device = device_of(x)
    return fold(np.add, x) if device is HOST else device.xp.sum(x, axis=-1, keepdims=True)


def _contrast(block: Block, recipe: Recipe) -> tuple[Array, Array]:
    """The block's distance from the local mean, and the local deviation."""
    operation: Lcn = recipe.operation
    x, device = _samples(block, recipe, nan), block.device
    xp = device.xp
    x -= device.put(np.frombuffer(operation.floors).reshape(*recipe.shape[:-3], 1, 1, -1)[block.region[:-2]])
    spread = 2 * float(operation.sigma) * float(operation.sigma)
    weights = [exp(-(i * i) / spread) if spread else 0.0 for i in range(1, operation.size // 2 + 1)]
    absent = xp.isnan(x)
    complete = not device.number(xp.any(absent))

    def smooth(z: Array) -> Array:
        summed = z if operation.per_channel else _channel_sums(z)
        return window_sum(window_sum(summed, COLUMNS, weights), ROWS, weights)

    if complete:
        # All rows far from the top and the bottom have the same weights, so one of them stands for all.
        rows, reach = x.shape[ROWS], len(weights)
        few = min(rows, 2 * reach + 1)
        stand_ins = np.maximum(np.minimum(np.arange(rows), reach), np.arange(rows) - (rows - few))
        total = xp.take(smooth(device.full((few, *x.shape[COLUMNS:]), 1, "float64")), device.put(stand_ins), axis=0)
    else:
        total = smooth(device.astype(~absent, "float64"))

    def local_mean(z: Array) -> Array:
        sums = smooth(z if complete else xp.where(absent, 0, z))
        sums /= total
        return sums

    x -= local_mean(x)
    return block.crop(x), xp.sqrt(block.crop(local_mean(x * x)))


class Floors(NamedTuple):
    """The smallest finite samples of blocks, by the pages they belong to."""

    parts: tuple[tuple[Region, Array], ...]

    def merge(self, other: Self) -> Self:
        (pages, mine), (next_pages, theirs) = self.parts[-1], other.parts[0]
        if pages != next_pages:
            return type(self)(self.parts + other.parts)
        return type(self)((*self.parts[:-1], (pages, np.fmin(mine, theirs)), *other.parts[1:]))


class FloorProbe(Probe):
    def tally(self, block: Block, recipe: Recipe) -> Floors:
        axes = (ROWS, COLUMNS) if recipe.operation.per_channel else (ROWS, COLUMNS, CHANNELS)
        lows = block.device.xp.min(_samples(block, recipe, inf), axis=axes, keepdims=True)
        return Floors(((block.region[:-2], block.device.get(lows)),))


class ContrastProbe(Probe):
    """The mean of the local deviation."""

    sample_bytes = 16

    def __init__(self, halo: int) -> None:
        self.halo = halo

    def tally(self, block: Block, recipe: Recipe) -> Moments:
        distance, deviation = _contrast(block, recipe)
        device, xp = block.device, block.device.xp
        counted = ~xp.isnan(distance)
        if not recipe.operation.per_channel:
            counted = fold(np.logical_or, counted) if device is HOST else xp.any(counted, axis=-1, keepdims=True)
        if recipe.alpha == "keep":
            counted = counted & (device.widened(block.crop(block.arrays[0])[..., -1:]) != 0)
        complete = device.number(xp.all(counted))
        return Moments.of(in_groups(deviation, True), None if complete else in_groups(counted, True))
