"""How tensors are stored in files: as an uncompressed array at some offset, and by key in a container of several.

NPY, raw dumps and safetensors all hold uncompressed arrays, which are read and written region by region. NPZ and
safetensors are containers, whose index says where the tensor with each key is.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from imgops.core.arrays import Array, Reader, Region, as_samples, full_region, numpy_type, region_shape, tensor_spec
from imgops.core.header import Header, Shape
from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.file_arrays import SharedFile, read_region, write_region
from imgops.io.formats.shared.reading import ReadRequest

EntryT = TypeVar("EntryT")  # what a container's format needs to find one tensor
IndexReader = Callable[[ReadRequest], Sequence[tuple[str, EntryT]]]  # returns each tensor's key and entry

_FORTRAN_BAND_BYTES = 16 << 20
_SETTLED_SECONDS = 2  # the coarsest resolution that a file system has for a file's times
_MAX_KEYS_SHOWN = 5


class TensorLayout(NamedTuple):
    """Where and how an uncompressed array is stored."""

    offset: int  # of the first sample
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool = False  # the first axis varies fastest

    @property
    def end(self) -> int:
        """The offset after the last sample."""
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def build_header(self, request: ReadRequest) -> Header:
        """Return the tensor's header. Raise if imgops does not support its type."""
        return Header(request.name, tensor_spec(self.shape, self.dtype, request.name), request.format)


def little_endian(dtype: str) -> np.dtype[Any]:
    """Return the little-endian numpy type of this name."""
    native = numpy_type(dtype)
    return native if np.little_endian else native.newbyteorder("<")


class StoredTensor(Source):
    """An uncompressed array in a file, of which only the regions asked for are read."""

    is_streamed = True

    def __init__(self, request: ReadRequest, layout: TensorLayout) -> None:
        self.header = layout.build_header(request)
        self._layout = layout
        self._file = SharedFile(request.file)
        if layout.fortran_order:  # a few rows then take a short read in every column, so read many rows at once
            self.band_bytes = _FORTRAN_BAND_BYTES

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads each region straight from the file."""
        offset, shape, dtype, fortran_order = self._layout

        def read(region: Region) -> Array:
            if fortran_order:  # the file holds the transposed array in C order
                samples = read_region(self._file, offset, shape[::-1], dtype, region[::-1]).T
            else:
                samples = read_region(self._file, offset, shape, dtype, region)
            return as_samples(samples, self.header.name)

        return read


class TensorEncoder(Encoder):
    """Writes a result's samples little-endian and in C order, after any `header`, such as an NPY's.

    The samples arrive in bands, the pieces that imgops computes at once, whose last axis is the channels.
    """

    needs_whole_rows = False
    takes_pages = False

    def __init__(self, request: WriteRequest, header: bytes = b"") -> None:
        self._shape = request.array_shape
        self._header = header
        self._dtype = little_endian(request.spec.dtype)
        self.least_size = request.spec.nbytes
        # For each axis of the stored array, the axis of a band that it comes from.
        self._band_axes = [request.array_axes.index(axis) for axis in range(len(request.array_shape))]

    def pack(self, region: Region, band: Array) -> tuple[Region, Array]:
        """Return a band's region and samples with the stored array's axes and type."""
        band_region = (*region, *full_region(band.shape[-1:]))  # a band always has all channels
        stored_region = tuple(band_region[axis] for axis in self._band_axes)
        dropped_axes = [axis for axis in range(band.ndim) if axis not in self._band_axes]  # these have length 1
        samples = band.transpose(self._band_axes + dropped_axes).reshape(region_shape(stored_region))
        return stored_region, np.asarray(samples, self._dtype, order="C")

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        """Write the header, and then each band at its position in the array."""
        file.write(self._header)
        offset = file.tell()
        for region, samples in packed:
            write_region(file, offset, self._shape, region, samples)


def load_index(request: ReadRequest, read_index: IndexReader[EntryT]) -> dict[str, EntryT]:
    """Return a container's entries by key, from a cache or else from its format's `read_index`.

    Each tensor opens its container anew, so the index is cached under the file's size and times. A file that has just
    changed is not cached, because a further change could leave its times the same.
    """
    if request.path is None:
        return _read_valid_index(request, read_index)
    status = os.fstat(request.file.fileno())
    if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_SECONDS:
        return _read_valid_index(request, read_index)
    index = _cached_index(request.path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if not index:
        index.update(_read_valid_index(request, read_index))
    return index


@lru_cache(maxsize=4)
def _cached_index(*file_version: object) -> dict[str, Any]:
    """Return the dictionary that caches the index of one version of a file. It is empty until the caller fills it."""
    return {}


def _read_valid_index(request: ReadRequest, read_index: IndexReader[EntryT]) -> dict[str, EntryT]:
    """Read a container's entries by key. Raise a ReadError if it has none, or if a key occurs twice."""
    entries = read_index(request)
    if not entries:
        raise ReadError(f"{request.name}: holds no tensor")
    for key, count in Counter(key for key, _ in entries).items():
        if count > 1:
            raise ReadError(
                f"{request.name}: holds {count} tensors under the key {key!r}; save it again with a key for each"
            )
    return dict(entries)


def find_entry(request: ReadRequest, index: dict[str, EntryT]) -> EntryT:
    """Return the entry of the tensor that the request names, or of the only one. Raise a ReadError otherwise."""
    if request.member is None and len(index) == 1:
        return next(iter(index.values()))
    if request.member is not None and request.member in index:
        return index[request.member]

    keys = ", ".join(list(index)[:_MAX_KEYS_SHOWN])
    if len(index) > _MAX_KEYS_SHOWN:
        keys += ", …"
    if request.member is None:
        advice = f"name one, as in {request.name}/{next(iter(index))}" if request.path else "save that one alone"
        raise ReadError(f"{request.name}: holds {len(index)} tensors ({keys}) where one is needed; {advice}")
    raise ReadError(f"{request.name}: there is no such tensor; the keys are {keys}")
