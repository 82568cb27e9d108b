"""Reads and writes regions of uncompressed arrays in files, including temporary arrays too large for memory.

Files are never mapped into memory. A mapping counts as resident memory, and it kills the process with SIGBUS if the
file shrinks or the disk is full.
"""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import product
from math import prod
from typing import BinaryIO

import numpy as np

from imgops.core.arrays import Array, Region, numpy_type, region_shape
from imgops.core.header import Shape
from imgops.errors import WriteError

IN_MEMORY_BYTES = 96 << 20  # a TemporaryArray of up to this size needs no file
_MAX_READ_BYTES = 1 << 30  # macOS refuses to read 2 GiB or more in one call, where Linux reads a part


class SharedFile:
    """A file that several threads and forked processes may read, each at its own offsets."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        self.size = file.seek(0, os.SEEK_END)
        self._bytes = memoryview(file.getvalue()) if isinstance(file, io.BytesIO) else None

    @property
    def in_memory(self) -> bool:
        """Whether the file is a BytesIO, and not a file on disk."""
        return self._bytes is not None

    def read(self, offset: int, count: int) -> bytes:
        """Return exactly `count` bytes from `offset`. Raise ValueError if the file ends first."""
        if self._bytes is None and hasattr(os, "pread") and count <= _MAX_READ_BYTES:
            data = os.pread(self._file.fileno(), count, offset)
            if len(data) == count:  # as it nearly always is, and then no copy is needed
                return data
        buffer = np.empty(count, np.uint8)
        self.read_into(offset, buffer)
        return buffer.tobytes()

    def read_into(self, offset: int, out: Array) -> None:
        """Fill a contiguous array with the bytes from `offset`. Raise ValueError if the file ends first."""
        unfilled = out.reshape(-1).view(np.uint8).data
        while unfilled:
            count = self._read_once(offset, unfilled[:_MAX_READ_BYTES])
            if not count:
                raise ValueError("it ends before its samples do")
            offset += count
            unfilled = unfilled[count:]

    def _read_once(self, offset: int, buffer: memoryview) -> int:
        """Read into the buffer with one call, which may not fill it, and return the number of bytes read."""
        if self._bytes is not None:
            piece = self._bytes[offset : offset + len(buffer)]
            buffer[: len(piece)] = piece
            return len(piece)
        if hasattr(os, "preadv"):  # after a fork the file's position is shared, so it cannot be used
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer)  # type: ignore[attr-defined]


def read_region(file: SharedFile, offset: int, shape: Shape, dtype: np.dtype[np.generic], region: Region) -> Array:
    """Read a region of the C-ordered array of this shape and type that starts at `offset` in the file."""
    samples = np.empty(region_shape(region), dtype)
    for run_offset, run in _contiguous_runs(shape, region, samples):
        file.read_into(offset + run_offset, run)
    return samples


def write_region(file: BinaryIO, offset: int, shape: Shape, region: Region, samples: Array) -> None:
    """Write samples into a region of the C-ordered array of this shape that starts at `offset` in the file."""
    for run_offset, run in _contiguous_runs(shape, region, np.asarray(samples, order="C")):
        file.seek(offset + run_offset)
        file.write(run.reshape(-1).view(np.uint8).data)


def _contiguous_runs(shape: Shape, region: Region, samples: Array) -> Iterator[tuple[int, Array]]:
    """Split a region's samples into the runs that are contiguous in a C-ordered array of this shape.

    Yield each run's byte offset in that array, and a view of its samples.
    """
    if not shape or not samples.size:
        yield 0, samples
        return

    # Find the innermost axis that the region covers only in part. A run is that part, with all later axes whole.
    partial_axes = (axis for axis, length in enumerate(region_shape(region)) if length != shape[axis])
    run_axis = max(partial_axes, default=0)
    strides = [prod(shape[axis + 1 :]) * samples.itemsize for axis in range(run_axis + 1)]
    outer_offsets = [
        range(indices.start * stride, indices.stop * stride, stride)
        for indices, stride in zip(region[:run_axis], strides, strict=False)
    ]
    inner_offset = region[run_axis].start * strides[run_axis]
    runs = samples.reshape(prod(samples.shape[:run_axis]), -1)
    for offsets, run in zip(product(*outer_offsets), runs, strict=True):
        yield inner_offset + sum(offsets), run


class TemporaryArray:
    """An uninitialised array that is read and written by region: in memory if it is small, else in a temporary file."""

    def __init__(self, shape: Shape, dtype: str, files: ExitStack, name: str) -> None:
        """Make the array. Closing `files` removes any temporary file. `name` names the array's user in messages."""
        self._shape = shape
        self._dtype = numpy_type(dtype)
        self._name = name
        self._nbytes = prod(shape) * self._dtype.itemsize
        self.host_array = np.empty(shape, self._dtype) if self._nbytes <= IN_MEMORY_BYTES else None
        if self.host_array is None:
            self._create_file()
            files.callback(self._close_file)

    def write(self, region: Region, samples: Array) -> None:
        """Store samples that have the region's shape, cast to the array's type."""
        if self.host_array is not None:
            self.host_array[region] = samples
            return
        try:
            write_region(self._file, 0, self._shape, region, np.asarray(samples, self._dtype))
            self._file.flush()
        except OSError as error:
            raise self._no_room_error(f"writing it in {self._folder} failed: {error.strerror}") from None

    def read(self, region: Region) -> Array:
        """Return the samples of a region that has been written. They may be a view, so do not change them."""
        if self.host_array is not None:
            return np.asarray(self.host_array[region])
        return read_region(self._shared_file, 0, self._shape, self._dtype, region)

    def _create_file(self) -> None:
        """Create the temporary file. Raise a WriteError if that fails, or if its folder has too little room."""
        import shutil
        import tempfile

        try:
            self._folder = tempfile.gettempdir()
            if shutil.disk_usage(self._folder).free < self._nbytes:
                raise self._no_room_error(f"{self._folder} has less than that free")
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - `_close_file` closes it
        except OSError as error:
            raise self._no_room_error(f"creating it failed: {error.strerror}") from None
        self._shared_file = SharedFile(self._file)

    def _close_file(self) -> None:
        """Close the temporary file, which removes it."""
        # After a failed write, closing tries to flush again. That error would hide the one that names TMPDIR.
        with suppress(OSError):
            self._file.close()

    def _no_room_error(self, cause: str) -> WriteError:
        """Return the error for a temporary file that cannot be created or written."""
        return WriteError(
            f"{self._name} needs a temporary file of {self._nbytes / 1e6:,.0f} MB, but {cause}; "
            "set TMPDIR to a folder with more room"
        )
