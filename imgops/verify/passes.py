"""The verifier's own way through the inputs."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, region_shape
from imgops.core.recipe import Operand, Recipe
from imgops.core.source import Source
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement

_READ_SAMPLES = 1 << 20
_BLOCK_SAMPLES = 1 << 16


def halves(region: Region, channels: int, most: int, square: bool = False) -> Iterator[Region]:
    """The region in order, halved until its parts are small. Under a halo they are kept near square."""
    sizes = region_shape(region)
    if prod(sizes) * channels <= most or prod(sizes) == 1:
        yield region
        return
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    if square and axis == len(sizes) - 2 and sizes[-1] > sizes[-2]:
        axis += 1
    start, stop = region[axis].start, region[axis].stop
    for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
        yield from halves((*region[:axis], half, *region[axis + 1 :]), channels, most, square)


def within(region: Region, frame: Region) -> Region:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, frame, strict=True))


def page_number(indices: Sequence[int], lengths: Sequence[int]) -> int:
    return sum(index * prod(lengths[axis + 1 :]) for axis, index in enumerate(indices))


def _stored(read: Reader, source: Source, operand: Operand, frame: Region) -> Array:
    """What lies under a frame of the result, on the input's own axes."""
    wanted = dict(zip(operand.axes, frame, strict=False))
    region = [
        wanted.get(axis, slice(0, size)) if size > 1 else slice(0, size) for axis, size in enumerate(operand.stored)
    ]
    if len(region) == len(source.header.spec.shape):
        return read(tuple(region))
    places = product(*(range(part.start, part.stop) for part in region[:-3]))
    numbers = [page_number(place, operand.stored[:-3]) for place in places]
    return np.concatenate([read((slice(n, n + 1), *region[-3:])) for n in numbers]).reshape(region_shape(tuple(region)))


class Pass:
    """Blocks of every input, spread to the result's size."""

    def __init__(self, sources: Sequence[Source], recipe: Recipe, halo: int) -> None:
        self._recipe, self._halo = recipe, halo
        self._sources = [(source.reader(), source) for source in sources]
        self.channels = max(operand.shape[-1] for operand in recipe.operands)

    def _frame(self, region: Region) -> Region:
        reach = [0] * (len(region) - 2) + [self._halo] * 2
        parts = zip(region, reach, self._recipe.shape, strict=False)
        return tuple(slice(max(part.start - more, 0), min(part.stop + more, size)) for part, more, size in parts)

    def _read(self, frame: Region) -> Iterator[Array]:
        for (read, source), operand in zip(self._sources, self._recipe.operands, strict=True):
            present = [axis for axis in operand.axes if axis is not None]
            samples = np.moveaxis(_stored(read, source, operand, frame), present, range(len(present)))
            samples = samples.reshape(samples.shape[: len(present)])
            samples = np.expand_dims(samples, [i for i, axis in enumerate(operand.axes) if axis is None])
            yield np.broadcast_to(samples, (*region_shape(frame), samples.shape[-1]))

    def blocks(self, band: Region) -> Iterator[Block]:
        outer = self._frame(band)
        arrays = list(self._read(outer))
        for region in halves(band, self.channels, max(_BLOCK_SAMPLES, 64 * self._halo**2), bool(self._halo)):
            frame = self._frame(region)
            yield Block(region, [x[within(frame, outer)] for x in arrays], frame)


def measure(probe: Measurement, sources: Sequence[Source], recipe: Recipe) -> Any:
    """Make one pass of one of the verifier's probes."""
    through = Pass(sources, recipe, probe.halo)
    bands = halves(full_region(recipe.shape[:-1]), through.channels, _READ_SAMPLES)
    with np.errstate(all="ignore"):
        tallies = (probe.accumulate(block, recipe) for band in bands for block in through.blocks(band))
        return reduce(lambda a, b: a.merge(b), tallies)
