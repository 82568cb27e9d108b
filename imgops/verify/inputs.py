"""The verifier's own way to read its inputs: cutting them into blocks, broadcasting them, and applying --select.

It uses the same file readers as the rest of imgops, but none of its code for cutting or selecting. A band is a strip of
the image that is read at once, a block is a part of a band that is computed at once, and a halo is the margin that a
sliding window needs around a block. The working axes are any outer axes, then rows, columns and channels.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, region_shape
from imgops.core.header import Header, ImageSpec, channel_axis
from imgops.core.recipe import Operand, Recipe
from imgops.core.source import Source, SourceSelection
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement

_READ_SAMPLES = 1 << 20  # how many samples a measurement reads at once
_BLOCK_SAMPLES = 1 << 16  # how many are computed at once


def split_region(region: Region, channels: int, max_samples: int, keep_square: bool = False) -> Iterator[Region]:
    """Yield a region's parts in order, halving it along its outermost axis until each has at most `max_samples`.

    With `keep_square`, columns are halved in place of rows where there are more of them, which keeps halos small.
    """
    sizes = region_shape(region)
    if prod(sizes) * channels <= max_samples or prod(sizes) == 1:
        yield region
        return
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    if keep_square and axis == len(sizes) - 2 and sizes[-1] > sizes[-2]:
        axis += 1
    start, stop = region[axis].start, region[axis].stop
    middle = (start + stop) // 2
    for half in (slice(start, middle), slice(middle, stop)):
        yield from split_region((*region[:axis], half, *region[axis + 1 :]), channels, max_samples, keep_square)


def locate_within(inner: Region, outer: Region) -> Region:
    """Return the slices that pick the inner region from an array that covers the outer one."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def flat_page_index(indices: Sequence[int], lengths: Sequence[int]) -> int:
    """Return a page's number in a stack from its indices along the outer axes, as `np.ravel_multi_index` would."""
    return sum(index * prod(lengths[axis + 1 :]) for axis, index in enumerate(indices))


class BlockReader:
    """Reads all inputs for one pass, as blocks on the working axes that are broadcast to the result's size."""

    def __init__(self, sources: Sequence[Source], recipe: Recipe, halo: int) -> None:
        self._recipe = recipe
        self._halo = halo
        self._readers_and_sources = [(source.reader(), source) for source in sources]
        self.channels = max(operand.shape[-1] for operand in recipe.operands)

    def read_blocks(self, band: Region) -> Iterator[Block]:
        """Read a band of the result's pixels at once, and yield it in blocks that each have their halo."""
        padded_band = self._add_halo(band)
        arrays = list(self._read_inputs(padded_band))
        max_samples = max(_BLOCK_SAMPLES, 64 * self._halo**2)
        for region in split_region(band, self.channels, max_samples, keep_square=bool(self._halo)):
            padded = self._add_halo(region)
            yield Block(region, [array[locate_within(padded, padded_band)] for array in arrays], padded)

    def _add_halo(self, region: Region) -> Region:
        """Return the region with more rows and columns on each side, as far as the image has them."""
        margins = [0] * (len(region) - 2) + [self._halo] * 2
        axes = zip(region, margins, self._recipe.shape, strict=False)
        return tuple(slice(max(part.start - margin, 0), min(part.stop + margin, size)) for part, margin, size in axes)

    def _read_inputs(self, region: Region) -> Iterator[Array]:
        """Yield each input's samples for a region of the result, moved to the working axes and broadcast."""
        for (read, source), operand in zip(self._readers_and_sources, self._recipe.operands, strict=True):
            samples = _read_stored(read, source, operand, region)
            used_axes = [axis for axis in operand.axes if axis is not None]
            samples = np.moveaxis(samples, used_axes, range(len(used_axes)))
            samples = samples.reshape(samples.shape[: len(used_axes)])  # the other stored axes have length 1
            samples = np.expand_dims(samples, [index for index, axis in enumerate(operand.axes) if axis is None])
            yield np.broadcast_to(samples, (*region_shape(region), samples.shape[-1]))


def _read_stored(read: Reader, source: Source, operand: Operand, region: Region) -> Array:
    """Return the samples of one input that a region of the result needs, on the input's own axes."""
    slices_by_axis = dict(zip(operand.axes, region, strict=False))
    stored_region = tuple(
        slices_by_axis.get(axis, slice(0, size)) if size > 1 else slice(0, size)
        for axis, size in enumerate(operand.stored_shape)
    )
    if len(stored_region) == len(source.header.spec.shape):
        return read(stored_region)

    # The operand has several axes before its rows, columns and channels, which the source flattens into pages.
    outer_slices, page_slices = stored_region[:-3], stored_region[-3:]
    outer_indices = product(*(range(part.start, part.stop) for part in outer_slices))
    pages = [flat_page_index(indices, operand.stored_shape[:-3]) for indices in outer_indices]
    samples = np.concatenate([read((slice(page, page + 1), *page_slices)) for page in pages])
    return samples.reshape(region_shape(stored_region))


def run_measurement(measurement: Measurement, sources: Sequence[Source], recipe: Recipe) -> Any:
    """Make one pass over the sources with one of the verifier's measurements, and return its merged accumulator."""
    reader = BlockReader(sources, recipe, measurement.halo)
    bands = split_region(full_region(recipe.shape[:-1]), reader.channels, _READ_SAMPLES)
    with np.errstate(all="ignore"):
        blocks = (block for band in bands for block in reader.read_blocks(band))
        return reduce(lambda a, b: a.merge(b), (measurement.accumulate(block, recipe) for block in blocks))


def redo_selections(source: Source) -> Source:
    """Return the source with each selection of pages and channels, as by --select, redone by the verifier's code."""
    selection = source.derived_from
    if not isinstance(selection, SourceSelection):
        return source
    return _ReferenceSelection(redo_selections(selection.source), selection, source.header)


class _ReferenceSelection(Source):
    """Some of a source's pages and channels, read one index of the first axis at a time."""

    def __init__(self, source: Source, selection: SourceSelection, header: Header) -> None:
        self.header = header  # taken from the selection being redone, because a further selection needs its axis names
        self._source = source
        spec = source.header.spec

        # For each stored axis, the source's indices in the order wanted.
        self._indices: list[Sequence[int]] = [range(size) for size in spec.shape]
        for name, axis in _selectable_axes(spec, selection.layout).items():
            if name in selection.kept:
                self._indices[axis] = selection.kept[name]
        if spec.is_image:
            lengths = [length for _, length in spec.outer_axes]
            outer_indices = [selection.kept.get(name, range(length)) for name, length in spec.outer_axes]
            self._indices[0] = [flat_page_index(indices, lengths) for indices in product(*outer_indices)]

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region of the selected samples from the underlying source."""
        read_source = self._source.reader()

        def read(region: Region) -> Array:
            first_axis, *other_axes = (indices[part] for indices, part in zip(self._indices, region, strict=True))
            # Along the other axes, read everything between the wanted indices, and then pick those.
            spans = [slice(min(indices), max(indices) + 1) for indices in other_axes]
            offsets = [np.subtract(indices, span.start) for indices, span in zip(other_axes, spans, strict=True)]
            picks = np.ix_(np.array([0]), *offsets)
            return np.concatenate([read_source((slice(index, index + 1), *spans))[picks] for index in first_axis])

        return read


def _selectable_axes(spec: ImageSpec, layout: str) -> dict[str, int]:
    """Return the stored axis of an image's channels, or of a tensor's pages and channels, by their --select names."""
    return {"c": 3} if spec.is_image else {"page": 0, "c": channel_axis(len(spec.shape), layout)}
