"""Reads a file's frames as piles: arrays with the frames along the first axis, and NaN for what is missing."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from math import nan, prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, read_pages, region_shape
from imgops.core.dtypes import INTEGER_RANGES, common_type, itemsize
from imgops.core.recipe import FramesFile, Operand, Reduction
from imgops.core.source import Source
from imgops.devices import device_of
from imgops.engine.blocks import Block
from imgops.engine.regions import cut
from imgops.errors import ReadError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import where
from imgops.kernels.formula import Formula
from imgops.ops.samples import OperandSamples
from imgops.pipeline.frames.agreement import tensor_axis

PIECE_SAMPLES = 1 << 19


class Piece(NamedTuple):
    first: int  # the number of its first frame in the file
    region: Region
    pile: Array


def pile_type(reduction: Reduction) -> str:
    operands = {file.operand for file in reduction.files}
    if any(each.scaling or each.premultiply for each in operands):
        return "float64"
    whole_numbers = reduction.depth in INTEGER_RANGES and not any(each.has_missing for each in operands)
    return reduction.depth if whole_numbers else common_type(reduction.depth, "float32")


def parts_of(region: Region, samples: int, picture: bool) -> list[Region]:
    """The region in order, in parts of about so many samples. A picture's have whole rows."""
    sizes = region_shape(region)
    if prod(sizes) <= samples:
        return [region]
    if picture:
        places = [(*place, slice(0, sizes[-1])) for place in cut(sizes, samples, whole_rows=True)]
    else:
        places = [place[2:] for place in cut((1, 1, *sizes, 1), samples)]
    return [
        tuple([slice(part.start + own.start, part.stop + own.start) for part, own in zip(place, region, strict=True)])
        for place in places
    ]


@lru_cache(maxsize=16)
def _conversion(operand: Operand, dtype: str, depth: str) -> Formula | None:
    """From a file's samples, and its mask, to those of a pile; unless they are the same."""
    is_converted = operand.scaling or operand.rescale or operand.premultiply
    if operand.dtype == dtype and not (operand.has_missing or is_converted):
        return None
    samples = OperandSamples([operand], 0, operand.colours, operand.alpha)
    x = samples.converted(dtype, alpha_type=depth)
    return Formula(x if samples.missing is None else where(samples.missing, nan, x))


class FrameReader:
    """One open file. Several threads may each go through pieces of it, if its source can be read at random."""

    def __init__(self, source: Source, file: FramesFile, reduction: Reduction, dtype: str) -> None:
        self._source, self._file, self._form = source, file, source.header.spec
        self._conversion = _conversion(file.operand, dtype, reduction.depth)
        self._over_channels = self._form.is_image and "c" in file.along
        if self._form.is_image:
            outer = dict(self._form.outer_axes)
            reduced = [place for place, axis in enumerate(outer) if axis in file.along]
            numbers = np.arange(self._form.shape[0]).reshape(tuple(outer.values()))
            # For each run of frames, the page behind each of the result's.
            self._pages = np.moveaxis(numbers, reduced, range(len(reduced))).reshape(-1, reduction.shape[0])
            self._length = len(self._pages)
        else:
            self._axis = tensor_axis(self._form, file.along[0], reduction.layout) if file.along else None
            self._length = file.frames

    def pieces(self, region: Region, threads: int = 1) -> Iterator[Piece]:
        """All its frames over a region, in the order in which the file is cheapest to read."""
        read = self._source.reader(threads)
        read_mask = self._source.mask.reader() if self._source.mask and self._file.operand.valid else None
        frames_a_page = self._file.frames // self._length  # a page whose channels are frames gives several at once
        bands = parts_of(region, max(PIECE_SAMPLES // frames_a_page, 1), self._form.is_image)
        for _, group in groupby(bands, lambda band: band[:1]):
            page = list(group)  # its bands. If it is only one, a piece may have room for that of several frames.
            samples = frames_a_page * prod(region_shape(page[0]))
            step = max(PIECE_SAMPLES // samples, 1) if len(page) == 1 else 1
            for start in range(0, self._length, step):
                frames = slice(start, min(start + step, self._length))
                for band in page:
                    if self._form.is_image:
                        yield Piece(start * frames_a_page, band, self._of_picture(read, read_mask, frames, band))
                    else:
                        yield Piece(start, band, self._of_tensor(read, frames, band))

    def pile_on_device(self, region: Region) -> Any:
        """All the frames of another library's array over a region, where they are."""
        device = device_of(self._source.device_array)

        def read(part: Region) -> Any:
            samples = self._source.device_array[(*part, ...)]
            device.require_no_denormals(device.denormal_masks([samples]))
            return samples

        return device.widened(self._of_tensor(read, slice(0, self._length), region))

    def _converted(self, *arrays: Array) -> Array:
        if self._conversion is None:
            return arrays[0]
        return evaluate(self._conversion, Block(full_region(arrays[0].shape[:-1]), list(arrays)))[0]

    def _of_tensor(self, read: Reader, frames: slice, band: Region) -> Array:
        axis = self._axis
        pile = read(band)[None, ...] if axis is None else read((*band[:axis], frames, *band[axis:]))
        xp = device_of(pile).xp
        pile = xp.moveaxis(pile, axis, 0) if axis else pile
        return xp.reshape(self._converted(xp.reshape(pile, (1, 1, -1, 1))), pile.shape) if self._conversion else pile

    def _of_picture(self, read: Reader, read_mask: Reader | None, frames: slice, band: Region) -> Array:
        pages = self._pages[frames, band[0]].ravel().tolist()
        arrays = [read_pages(read, pages, (*band[1:3], slice(0, self._form.shape[-1])))]
        if read_mask:
            arrays.append(read_pages(read_mask, pages, (*band[1:3], slice(0, 1))))
        pile = self._converted(*arrays).reshape(-1, *region_shape(band[:3]), self._form.shape[-1])
        return self._with_channels_as_frames(pile, band) if self._over_channels else pile

    def _with_channels_as_frames(self, pile: Array, band: Region) -> Array:
        """Each colour as a grey frame, with the alpha of its pixel."""
        colours = self._file.operand.colours
        planes = np.moveaxis(pile[..., :colours], -1, 1)[..., None]
        if self._form.alpha:
            planes = np.concatenate([planes, np.broadcast_to(pile[:, None, ..., colours:], planes.shape)], axis=-1)
        return planes.reshape(-1, *region_shape(band))


# MERGED:
# Reads the files of a reduction one after another, so that few are open however many there are.


_DECODED_AHEAD_BYTES = 64 << 20


def in_turn(reduction: Reduction, dtype: str, region: Region, threads: int) -> Generator[Piece, None, None]:
    """The pieces of each file in order, their frames counted over all files."""
    before = 0
    with closing(_each_file(reduction, dtype, region, threads)) as files:
        for file, pieces in zip(reduction.files, files, strict=True):
            for piece in pieces:
                yield piece._replace(first=before + piece.first)
            before += file.frames


def _each_file(
    reduction: Reduction, dtype: str, region: Region, threads: int
) -> Generator[Iterable[Piece], None, None]:
    """Small files are decoded side by side. A large one has all the threads to itself."""

    def pieces_of(file: FramesFile, threads: int) -> Generator[Piece, None, None]:
        with file.open() as source:
            if source.header.spec != file.header.spec:
                raise ReadError(f"{file.header.name} changed while it was read; run the command again")
            yield from FrameReader(source, file, reduction, dtype).pieces(region, threads)

    @np.errstate(all="ignore")
    def decoded(file: FramesFile) -> list[Piece]:
        return list(pieces_of(file, 1))

    largest_bytes = max(file.frames for file in reduction.files) * prod(region_shape(region)) * itemsize(dtype)
    side_by_side = min(threads, len(reduction.files), _DECODED_AHEAD_BYTES // largest_bytes)
    if side_by_side < 2:
        for file in reduction.files:
            with closing(pieces_of(file, threads)) as pieces:
                yield pieces
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pending = deque[Future[list[Piece]]]()
    with ThreadPoolExecutor(side_by_side, "imgops") as pool:
        for file in reduction.files:
            pending.append(pool.submit(decoded, file))
            if len(pending) > side_by_side:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
