"""Regions of an uncompressed array in a file. They are read, not mapped: a mapping counts as resident memory,
and kills the process if the file shrinks."""

import io
import os
import threading
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import BinaryIO

import numpy as np

from imgops.core.arrays import Array, Region, region_shape
from imgops.core.header import Shape

_LONGEST_READ = 1 << 30  # macOS refuses to read 2 GiB or more in one call, where Linux reads a part


class SharedFile:
    """A file that several threads and forked processes may read, each at its own offsets."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self.size = file.seek(0, 2)
        self._bytes = memoryview(file.getvalue()) if isinstance(file, io.BytesIO) else None

    @property
    def in_memory(self) -> bool:
        return self._bytes is not None

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if self._bytes is not None:
            piece = self._bytes[offset : offset + len(buffer)]
            buffer[: len(piece)] = piece
            return len(piece)
        if hasattr(os, "preadv"):  # after a fork the file's position is shared, so it cannot be used
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer)  # type: ignore[attr-defined]

    def read_into(self, offset: int, out: Array) -> None:
        rest = out.reshape(-1).view(np.uint8).data
        while rest:
            if not (count := self._read_some(offset, rest[:_LONGEST_READ])):
                raise ValueError("it ends before its samples do")
            offset, rest = offset + count, rest[count:]

    def read(self, offset: int, count: int) -> bytes:
        self.read_into(offset, buffer := np.empty(count, np.uint8))
        return buffer.tobytes()


def _runs(shape: Shape, region: Region, array: Array) -> Iterator[tuple[int, Array]]:
    """Each stretch of the region that is contiguous in a C-ordered file: its byte offset and its samples."""
    if not shape or not array.size:
        yield 0, array
        return
    cut = max((axis for axis, size in enumerate(region_shape(region)) if size != shape[axis]), default=0)
    strides = [prod(shape[axis + 1 :]) * array.itemsize for axis in range(cut + 1)]
    outer = [
        range(part.start * stride, part.stop * stride, stride)
        for part, stride in zip(region[:cut], strides, strict=False)
    ]
    start = region[cut].start * strides[cut]
    for offsets, run in zip(product(*outer), array.reshape(prod(array.shape[:cut]), -1), strict=True):
        yield start + sum(offsets), run


def read_region(file: SharedFile, offset: int, shape: Shape, dtype: np.dtype[np.generic], region: Region) -> Array:
    out = np.empty(region_shape(region), dtype)
    for position, run in _runs(shape, region, out):
        file.read_into(offset + position, run)
    return out


def write_region(file: BinaryIO, offset: int, shape: Shape, region: Region, samples: Array) -> None:
    for position, run in _runs(shape, region, np.asarray(samples, order="C")):
        file.seek(offset + position)
        file.write(run.reshape(-1).view(np.uint8).data)
