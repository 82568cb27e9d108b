"""The verifier's own way through the sources, and its own view of an operand's channels."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.model import Array, Block, Probe, Region, Source, extent, whole
from imgops.spec.dtypes import full_scale
from imgops.spec.recipe import Operand, Recipe, Store
from imgops.verify import cv
from imgops.verify.storing import narrow, stored

_READ_SAMPLES = 1 << 20
_BLOCK_SAMPLES = 1 << 16


def _halves(region: Region, channels: int, most: int, square: bool) -> Iterator[Region]:
    """The region in order, halved until its parts are small. Under a halo they are kept near square."""
    sizes = extent(region)
    if prod(sizes) * channels <= most or prod(sizes) == 1:
        yield region
        return
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    if square and axis == len(sizes) - 2 and sizes[-1] > sizes[-2]:
        axis += 1
    start, stop = region[axis].start, region[axis].stop
    for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
        yield from _halves((*region[:axis], half, *region[axis + 1 :]), channels, most, square)


def within(region: Region, frame: Region) -> Region:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, frame, strict=True))


class Pass:
    """Blocks of every operand, spread to the result's size."""

    def __init__(self, sources: Sequence[Source], recipe: Recipe, halo: int) -> None:
        self._recipe, self._halo = recipe, halo
        self._sources = [(source.reader(), source.header.form.shape) for source in sources]
        self.channels = max(operand.shape[-1] for operand in recipe.operands)

    def _frame(self, region: Region) -> Region:
        reach = [0] * (len(region) - 2) + [self._halo] * 2
        parts = zip(region, reach, self._recipe.shape, strict=False)
        return tuple(slice(max(part.start - more, 0), min(part.stop + more, size)) for part, more, size in parts)

    def _read(self, frame: Region) -> Iterator[Array]:
        for (read, shape), operand in zip(self._sources, self._recipe.operands, strict=True):
            wanted = dict(zip(operand.axes, frame, strict=False))
            samples = read(
                tuple(
                    wanted.get(axis, slice(0, size)) if size > 1 else slice(0, size) for axis, size in enumerate(shape)
                )
            )
            present = [axis for axis in operand.axes if axis is not None]
            samples = np.moveaxis(samples, present, range(len(present)))
            samples = samples.reshape(samples.shape[: len(present)])
            samples = np.expand_dims(samples, [i for i, axis in enumerate(operand.axes) if axis is None])
            yield np.broadcast_to(samples, (*extent(frame), samples.shape[-1]))

    def blocks(self, band: Region) -> Iterator[Block]:
        outer = self._frame(band)
        arrays = list(self._read(outer))
        for region in _halves(band, self.channels, max(_BLOCK_SAMPLES, 64 * self._halo**2), bool(self._halo)):
            frame = self._frame(region)
            yield Block(region, [x[within(frame, outer)] for x in arrays], within(region, frame))


def measure(probe: Probe, sources: Sequence[Source], recipe: Recipe) -> Any:
    """Make one pass of one of the verifier's probes."""
    through = Pass(sources, recipe, probe.halo)
    bands = _halves(whole(recipe.shape[:-1]), through.channels, _READ_SAMPLES, square=False)
    with np.errstate(all="ignore"):
        tallies = (probe.tally(block, recipe) for band in bands for block in through.blocks(band))
        return reduce(lambda a, b: a.merge(b), tallies)


def full_scale_as(x: Array, old: str, new: str) -> Array:
    if old == new:
        return x
    shares = cv.divide(cv.multiply(x, full_scale(new)), full_scale(old))
    if new == "float16" and old != "float64" and not old.endswith("int32"):
        shares = narrow(shares, "float32")
    return stored(shares, Store(new))


class Side(NamedTuple):
    """One operand's samples, as float64."""

    values: Array  # the channels that are computed, as stored
    alpha: Array  # as stored; opaque if there is none
    missing: Array | None
    operand: Operand

    @classmethod
    def of(cls, x: Array, operand: Operand, colours: int, with_alpha: bool) -> "Side":
        alpha = (
            x[..., -1:].astype(np.float64)
            if operand.alpha
            else np.full((1,) * x.ndim, float(full_scale(operand.dtype)))
        )
        values = np.empty((*x.shape[:-1], colours + with_alpha))
        values[..., :colours] = x[..., : operand.colours]
        values[..., colours:] = alpha
        missing = None
        if operand.nodata is not None:
            value = np.array(operand.nodata).astype(operand.dtype)
            missing = np.isnan(values) if np.isnan(value) else values == value
            missing[..., colours:] = False
        return cls(values, alpha, missing, operand)

    @property
    def real(self) -> Array:
        """The values that the formula is about: dequantized, or brought to the other operand's scale."""
        if quant := self.operand.quant:
            steps = narrow(cv.subtract(self.values, quant.zero_point), "float32")
            return narrow(cv.multiply(steps, narrow(quant.scale, "float32")), "float32")
        return full_scale_as(self.values, self.operand.dtype, self.operand.seen_as)

    def alpha_as(self, dtype: str) -> Array:
        return full_scale_as(self.alpha, self.operand.dtype, dtype)


def sides_of(block: Block, recipe: Recipe) -> list[Side]:
    pairs = zip(block.arrays, recipe.operands, strict=True)
    return [Side.of(x, operand, recipe.colours, recipe.alpha == "data") for x, operand in pairs]


def any_missing(sides: Sequence[Side]) -> Array | None:
    masks = [side.missing for side in sides if side.missing is not None]
    return reduce(np.logical_or, masks) if masks else None


class Ink(NamedTuple):
    """A probe, and its tally: whether a mask shows any colour, and whether any of it is transparent."""

    shows_colour: bool = False
    has_holes: bool = False
    halo: int = 0

    def tally(self, block: Block, recipe: Recipe) -> "Ink":
        x = block.arrays[0]
        return Ink(bool(is_on(x, recipe.operands[0], False).any()), bool(cv.compare("eq", x[..., -1], 0).any()))

    def merge(self, other: "Ink") -> "Ink":
        return Ink(self.shows_colour or other.shows_colour, self.has_holes or other.has_holes)

    @property
    def silhouette(self) -> bool:
        return self.has_holes and not self.shows_colour


def is_on(x: Array, operand: Operand, silhouette: bool) -> Array:
    set_ = cv.compare("ne", x, 0)
    on: Any = set_[..., : operand.colours].any(axis=-1, keepdims=True) | silhouette
    return on & set_[..., -1:] if operand.alpha else on
