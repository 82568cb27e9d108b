"""Frames, reduced to one picture as it is read: for `combine`, and for flats and darks.

A few files that can be read at random stay open, and each region is made straight from them. Other files are read in
turn: into running totals for a slab of the result or, for a median, into one temporary pile.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from math import prod

import numpy as np

from imgops.engine.regions import take
from imgops.errors import ReadError
from imgops.job.frames import FrameReader, Piece, parts_of, pile_type
from imgops.job.temporary import Temporary
from imgops.model import Array, Reader, Region, Source, extent, numpy_type, relative, whole
from imgops.operations import piles
from imgops.spec.dtypes import RANGES, itemsize
from imgops.spec.header import Header, Shape
from imgops.spec.options import Reducing
from imgops.spec.reduction import FramesFile, Reduction

SLAB_BYTES = 128 << 20  # of running totals; or of the piles that all threads hold
_PART_SAMPLES = 1 << 17  # of the result, for running totals that stay in the cache
_PILE_BYTES = 4 << 20
_LEAST_READ_BYTES = 256 << 10  # of each frame, where there are so many that the pile cannot be small
_MOST_THREADS = 8


def _ahead(region: Region, shape: Shape, samples: int) -> Region:
    """The region and what follows it, up to about so many samples."""
    for axis, size in enumerate(shape):
        inner = prod(shape[axis + 1 :])
        if inner <= samples or axis == len(shape) - 1:
            start = 0 if inner * size <= samples else region[axis].start
            stop = max(region[axis].stop, min(start + samples // inner, size))
            return (*region[:axis], slice(start, stop), *whole(shape[axis + 1 :]))
    return region


def _covers(slab: Region, region: Region) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(slab, region, strict=True))


class _Totals:
    """The running reduction of a region, and of its alpha."""

    def __init__(self, region: Region, reduction: Reduction, dtype: str, frames: int) -> None:
        self.region = region
        methods: list[Reducing] = [reduction.method] if reduction.alpha_axis is None else [reduction.method, "min"]
        self._running = [piles.Running(method, extent(region), numpy_type(dtype), frames) for method in methods]

    def add(self, piece: Piece) -> None:
        for running in self._running:
            running.add(piece.pile, relative(piece.region, self.region))

    def results(self, region: Region) -> list[Array]:
        return [running.result(relative(region, self.region)) for running in self._running]


class Reduced(Source):
    """The frames' reduction, unrounded. Nothing is computed until it is read."""

    streams = True
    holds_interpreter = True  # it has threads of its own, and a long read must be open to Ctrl-C
    band_bytes = 8 << 20
    progress: Callable[[float], None] | None = None  # told the share of the work that is done

    def __init__(
        self, header: Header, reduction: Reduction, opened: Sequence[Source], all_stream: bool, files: ExitStack
    ) -> None:
        """`opened` has the source of each file, if they stay open. `files` keeps a temporary one."""
        self.made_from = self._reduction = reduction
        self._files, self._frames, self._dtype = files, reduction.frames, pile_type(reduction)
        self._readers = [
            FrameReader(source, file, reduction, self._dtype)
            for source, file in zip(opened, reduction.files, strict=False)
        ]
        self._picture, self._samples, self._done = header.form.picture, prod(reduction.shape), 0
        odd = self._frames % 2 and self._dtype in RANGES
        picks_one = reduction.clip is None and (reduction.method in ("min", "max") or (reduction.ranks and odd))
        self.header = header._replace(form=header.form._replace(dtype=self._dtype if picks_one else "float64"))
        total_bytes = 24 if reduction.method == "std" else 8
        # A file that is decoded whole would be decoded again for each slab.
        self._slab_samples = SLAB_BYTES // total_bytes if all_stream else max(self._samples, 1)
        self.footprint = min(self._slab_samples, self._samples) * total_bytes
        self._slab: _Totals | None = None
        self._spilled: Temporary | None = None

    def reader(self, threads: int = 1) -> Reader:
        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            asked, shape = region, self._reduction.shape
            if self._picture:
                region = (*region[:3], slice(0, shape[3]))
            out = np.empty(extent(region), numpy_type(self.header.form.dtype))
            if out.size and (self._readers or self._reduction.ranks):
                self._fill_at_random(out, region, min(threads, _MOST_THREADS))
            elif out.size:
                self._store(out, region, self._slab_with(region, min(threads, _MOST_THREADS)).results(region))
            return out[..., asked[3]] if self._picture else out

        return read

    def _advance(self, samples: int) -> None:
        self._done += samples
        if self.progress:
            passes = 2 if self._reduction.ranks and not self._readers else 1
            self.progress(min(self._done / (passes * self._frames * self._samples), 1))

    def _store(self, out: Array, region: Region, results: Sequence[Array]) -> None:
        """The first of the results; but alpha, if the region has it, from the second."""
        out[...], axis = results[0], self._reduction.alpha_axis
        if axis is not None and region[axis].stop == self._reduction.shape[axis]:
            np.moveaxis(out, axis, 0)[-1] = np.moveaxis(results[1], axis, 0)[-1]

    def _fill_at_random(self, out: Array, region: Region, threads: int) -> None:
        samples = _PART_SAMPLES
        if self._reduction.ranks:
            if not self._readers and self._spilled is None:
                self._spilled = self._spill(threads)
            size = itemsize(self._dtype)
            pile_bytes = min(max(_PILE_BYTES, _LEAST_READ_BYTES * self._frames), SLAB_BYTES // 4)
            samples, threads = max(pile_bytes // (size * self._frames), 1), min(threads, SLAB_BYTES // pile_bytes)

        @np.errstate(all="ignore")
        def fill(part: Region) -> None:
            results = self._ranked(part) if self._reduction.ranks else self._totalled(part)
            self._store(take(out, relative(part, region)), part, results)

        parts = parts_of(region, samples, self._picture and bool(self._readers))
        if threads > 1 and len(parts) > 1:
            from imgops.engine.threads import shared_out

            list(shared_out(fill, parts, threads))
        else:
            for part in parts:
                fill(part)
        self._advance(out.size * self._frames)

    def _totalled(self, region: Region) -> list[Array]:
        totals = _Totals(region, self._reduction, self._dtype, self._frames)
        for reader in self._readers:
            for piece in reader.pieces(region):
                totals.add(piece)
        return totals.results(region)

    def _ranked(self, region: Region) -> list[Array]:
        reduction = self._reduction
        if self._spilled:
            pile = self._spilled.read((slice(0, self._frames), *region))
        else:
            pile, before = np.empty((self._frames, *extent(region)), numpy_type(self._dtype)), 0
            for reader, file in zip(self._readers, reduction.files, strict=True):
                for first, band, frames in reader.pieces(region):
                    pile[(slice(before + first, before + first + len(frames)), *relative(band, region))] = frames
                before += file.frames
        result = piles.reduced(pile, reduction.method, reduction.clip, reduction.depth in RANGES)
        return [result] if reduction.alpha_axis is None else [result, piles.reduced(pile, "min")]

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
        with closing(self._in_turn(whole(shape), threads)) as pieces:
            for first, region, pile in pieces:
                spilled.write((slice(first, first + len(pile)), *region), pile)
        return spilled

    def _pieces(self, file: FramesFile, region: Region, threads: int) -> Generator[Piece, None, None]:
        with file.open() as source:
            if source.header.form != file.header.form:
                raise ReadError(f"{file.header.name} changed while it was read; run the command again")
            yield from FrameReader(source, file, self._reduction, self._dtype).pieces(region, threads)

    def _in_turn(self, region: Region, threads: int) -> Generator[Piece, None, None]:
        """The pieces of each file in order, their frames counted over all files."""
        before = 0
        with closing(self._files_in_turn(region, threads)) as files:
            for file, pieces in zip(self._reduction.files, files, strict=True):
                for piece in pieces:
                    yield piece._replace(first=before + piece.first)
                    self._advance(piece.pile.size)
                before += file.frames

    def _files_in_turn(self, region: Region, threads: int) -> Generator[Iterable[Piece], None, None]:
        """Small files are decoded side by side. A large one has all the threads to itself."""
        files = self._reduction.files
        largest = max(file.frames for file in files) * prod(extent(region)) * itemsize(self._dtype)
        side_by_side = min(threads, len(files), SLAB_BYTES // 2 // largest)
        if side_by_side < 2:
            for file in files:
                with closing(self._pieces(file, region, threads)) as pieces:
                    yield pieces
            return
        from concurrent.futures import Future, ThreadPoolExecutor

        pending = deque[Future[list[Piece]]]()
        with ThreadPoolExecutor(side_by_side, "imgops") as pool:
            for file in files:
                pending.append(pool.submit(np.errstate(all="ignore")(list), self._pieces(file, region, 1)))
                if len(pending) > side_by_side:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
