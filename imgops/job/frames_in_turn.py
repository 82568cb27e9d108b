"""Reads the files of a reduction one after another, so that few are open however many there are."""

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing
from math import prod

import numpy as np

from imgops.errors import ReadError
from imgops.job.frames import FrameReader, Piece
from imgops.model import Region, extent
from imgops.spec.dtypes import itemsize
from imgops.spec.reduction import FramesFile, Reduction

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
            if source.header.form != file.header.form:
                raise ReadError(f"{file.header.name} changed while it was read; run the command again")
            yield from FrameReader(source, file, reduction, dtype).pieces(region, threads)

    @np.errstate(all="ignore")
    def decoded(file: FramesFile) -> list[Piece]:
        return list(pieces_of(file, 1))

    largest_bytes = max(file.frames for file in reduction.files) * prod(extent(region)) * itemsize(dtype)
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
