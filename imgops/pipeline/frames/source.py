"""Frames, reduced to one picture as it is read: for `combine`, and for flats and darks.

A few files that can be read at random stay open, and each region is made straight from them. Other files are read in
turn: into running totals for a slab of the result or, for a median, into one temporary pile.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, numpy_type, region_shape, relative_region
from imgops.core.dtypes import INTEGER_RANGES, itemsize
from imgops.core.header import Header, Shape
from imgops.core.recipe import Reduction
from imgops.core.source import Source
from imgops.devices import HOST, Device, device_of
from imgops.devices.denormals import DenormalError
from imgops.io.formats.shared.temporary import Temporary
from imgops.pipeline.frames import reducers
from imgops.pipeline.frames.reading import FrameReader, Piece, in_turn, parts_of, pile_type

SLAB_BYTES = 128 << 20  # of running totals; or of the piles that all threads hold
_PART_BYTES = 1 << 20  # of running totals, so that they stay in the cache
_PILE_BYTES = 4 << 20
_DEVICE_SAMPLES = 1 << 24  # of a pile on a device, which bounds the temporaries
_LEAST_READ_BYTES = 256 << 10  # of each frame, where there are so many that the pile cannot be small
_MOST_THREADS = 8


def _ahead(region: Region, shape: Shape, samples: int) -> Region:
    """The region and what follows it, up to about so many samples."""
    for axis, size in enumerate(shape):
        inner = prod(shape[axis + 1 :])
        if inner <= samples or axis == len(shape) - 1:
            start = 0 if inner * size <= samples else region[axis].start
            stop = max(region[axis].stop, min(start + samples // inner, size))
            return (*region[:axis], slice(start, stop), *full_region(shape[axis + 1 :]))
    return region


def _covers(slab: Region, region: Region) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(slab, region, strict=True))


def _result_type(reduction: Reduction, dtype: str) -> str:
    """That of the piles if each result is one of their values, else float64."""
    has_a_middle = (
        reduction.method == "median" and reduction.frames % 2 == 1 and dtype in INTEGER_RANGES
    )  # no NaN is left out
    picks_one = reduction.clip is None and (reduction.method in ("min", "max") or has_a_middle)
    return dtype if picks_one else "float64"


def _alpha_in(region: Region, reduction: Reduction) -> tuple[Any, ...] | None:
    """The index of the alpha in an array of this region, if it has one that gets the smallest of the frames'."""
    axis = reduction.alpha_axis
    if axis is None or region[axis].stop < reduction.shape[axis]:
        return None
    return (*[slice(None)] * axis, slice(-1, None), ...)


def _from_pile(pile: Any, region: Region, reduction: Reduction) -> Any:
    """The result over a region, from all the frames there."""
    result = reducers.reduced(pile, reduction.method, reduction.clip, reduction.depth in INTEGER_RANGES)
    if (alpha := _alpha_in(region, reduction)) is None:
        return result
    device, least = device_of(pile), reducers.reduced(pile[(slice(None), *alpha)], "min")
    return device.assigned(result, alpha, device.astype(least, device.dtype_of(result)))


class _Totals:
    """The running reduction of a region, and of its alpha."""

    def __init__(self, region: Region, reduction: Reduction, dtype: str, frames: int) -> None:
        self.region, self._reduction = region, reduction
        self._samples = reducers.Running(reduction.method, region_shape(region), dtype, frames)
        self._least = (
            reducers.Running("min", region_shape(region), dtype, frames) if _alpha_in(region, reduction) else None
        )

    def add(self, piece: Piece) -> None:
        place = relative_region(piece.region, self.region)
        self._samples.add(piece.pile, place)
        if self._least:
            self._least.add(piece.pile, place)

    def result(self, region: Region) -> Array:
        place = relative_region(region, self.region)
        result = self._samples.result(place)
        if self._least and (alpha := _alpha_in(region, self._reduction)):
            result[alpha] = self._least.result(place)[alpha]
        return result


class Reduced(Source):
    """The frames' reduction, unrounded. Nothing is computed until it is read, unless they are on a device."""

    streams = True
    holds_gil = True  # it has threads of its own, and a long read must be open to Ctrl-C
    band_bytes = 8 << 20

    def __init__(
        self, header: Header, reduction: Reduction, opened: Sequence[Source], all_stream: bool, files: ExitStack
    ) -> None:
        """`opened` has the source of each file, if they stay open. `files` keeps a temporary one."""
        self.derived_from = self._reduction = reduction
        self._files, self._frames, self._dtype = files, reduction.frames, pile_type(reduction)
        self._readers = [
            FrameReader(source, file, reduction, self._dtype)
            for source, file in zip(opened, reduction.files, strict=False)
        ]
        self._picture, self._samples, self._done = header.spec.is_image, prod(reduction.shape), 0
        self.header = header._replace(spec=header.spec._replace(dtype=_result_type(reduction, self._dtype)))
        total_bytes = 24 if reduction.method == "std" else 8
        # A file that is decoded whole would be decoded again for each slab.
        self._slab_samples = SLAB_BYTES // total_bytes if all_stream else max(self._samples, 1)
        self.buffer_bytes = min(self._slab_samples, self._samples) * total_bytes
        self._slab: _Totals | None = None
        self._spilled: Temporary | None = None
        devices = {device_of(source.device_array) for source in opened}
        if len(devices) == 1 and HOST not in devices:
            self.device_array = self._computed_on(*devices)

    def reader(self, threads: int = 1) -> Reader:
        threads = min(threads, _MOST_THREADS)

        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            asked, shape = region, self._reduction.shape
            if self._picture:
                region = (*region[:3], slice(0, shape[3]))
            out = np.empty(region_shape(region), numpy_type(self.header.spec.dtype))
            if out.size and (self._readers or self._reduction.ranks):
                self._fill_at_random(out, region, threads)
            elif out.size:
                out[...] = self._slab_with(region, threads).result(region)
            return out[..., asked[3]] if self._picture else out

        return read

    def _advance(self, samples: int) -> None:
        self._done += samples
        if self.progress:
            passes = 2 if self._reduction.ranks and not self._readers else 1
            self.progress(min(self._done / (passes * self._frames * self._samples), 1))

    @np.errstate(all="ignore")
    def _computed_on(self, device: Device) -> Any:
        """The whole result, where the frames are. Only a part with denormals that it would flush goes to the host."""
        shape, dtype = self._reduction.shape, self.header.spec.dtype
        result = device.empty(shape, dtype)
        parts = (
            parts_of(full_region(shape), max(_DEVICE_SAMPLES // self._frames, 1), picture=False)
            if self._samples
            else []
        )
        for part in parts:
            try:
                of_each = [reader.pile_on_device(part) for reader in self._readers]
            except DenormalError:
                reduced = device.put(self.reader()(part))
            else:
                pile = of_each[0] if len(of_each) == 1 else device.xp.concat(of_each)
                reduced = device.narrowed(_from_pile(pile, part, self._reduction), dtype)
            result = device.assigned(result, (*part, ...), reduced)
        return result

    def _fill_at_random(self, out: Array, region: Region, threads: int) -> None:
        samples = _PART_BYTES // itemsize(self.header.spec.dtype)
        if self._reduction.ranks:
            if not self._readers and self._spilled is None:
                self._spilled = self._spill(threads)
            pile_bytes = min(max(_PILE_BYTES, _LEAST_READ_BYTES * self._frames), SLAB_BYTES // 4)
            samples = max(pile_bytes // (itemsize(self._dtype) * self._frames), 1)
            threads = min(threads, SLAB_BYTES // pile_bytes)

        @np.errstate(all="ignore")
        def fill(part: Region) -> None:
            out[relative_region(part, region)] = self._ranked(part) if self._reduction.ranks else self._totalled(part)

        parts = parts_of(region, samples, self._picture and bool(self._readers))
        if threads > 1 and len(parts) > 1:
            from imgops.engine.threads import shared_out

            list(shared_out(fill, parts, threads))
        else:
            for part in parts:
                fill(part)
        self._advance(out.size * self._frames)

    def _totalled(self, region: Region) -> Array:
        totals = _Totals(region, self._reduction, self._dtype, self._frames)
        for reader in self._readers:
            for piece in reader.pieces(region):
                totals.add(piece)
        return totals.result(region)

    def _ranked(self, region: Region) -> Array:
        reduction = self._reduction
        if self._spilled:
            pile = self._spilled.read((slice(0, self._frames), *region))
        else:
            pile, before = np.empty((self._frames, *region_shape(region)), numpy_type(self._dtype)), 0
            for reader, file in zip(self._readers, reduction.files, strict=True):
                for first, band, frames in reader.pieces(region):
                    pile[(slice(before + first, before + first + len(frames)), *relative_region(band, region))] = frames
                before += file.frames
        return _from_pile(pile, region, reduction)

    def _slab_with(self, region: Region, threads: int) -> _Totals:
        if self._slab is None or not _covers(self._slab.region, region):
            self._slab = None  # so that two are never held
            ahead = _ahead(region, self._reduction.shape, self._slab_samples)
            slab = _Totals(ahead, self._reduction, self._dtype, self._frames)
            with closing(self._in_turn(ahead, threads)) as pieces:
                for piece in pieces:
                    slab.add(piece)
            self._slab = slab
        return self._slab

    def _spill(self, threads: int) -> Temporary:
        shape = self._reduction.shape
        spilled = Temporary((self._frames, *shape), self._dtype, self._files, self.header.name)
        with closing(self._in_turn(full_region(shape), threads)) as pieces:
            for first, region, pile in pieces:
                spilled.write((slice(first, first + len(pile)), *region), pile)
        return spilled

    def _in_turn(self, region: Region, threads: int) -> Generator[Piece, None, None]:
        with closing(in_turn(self._reduction, self._dtype, region, threads)) as pieces:
            for piece in pieces:
                yield piece
                self._advance(piece.pile.size)
