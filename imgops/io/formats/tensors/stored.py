"""An array that lies uncompressed in a file, read and written region by region."""

from collections.abc import Iterable
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader, Region, as_samples, full_region, numpy_type, region_shape, tensor_spec
from imgops.core.header import Header, Shape
from imgops.core.source import Source
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.regions import SharedFile, read_region, write_region
from imgops.io.formats.shared.request import ReadRequest


class Layout(NamedTuple):
    offset: int  # of the first sample
    shape: Shape
    dtype: np.dtype[Any]
    transposed: bool = False  # the first axis varies fastest

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def header(self, request: ReadRequest) -> Header:
        return Header(request.name, tensor_spec(self.shape, self.dtype, request.name), request.format)


def little_endian(dtype: str) -> np.dtype[Any]:
    native = numpy_type(dtype)
    return native if np.little_endian else native.newbyteorder("<")


class StoredTensor(Source):
    streams = True

    def __init__(self, request: ReadRequest, layout: Layout) -> None:
        self.header, self._layout, self._file = layout.header(request), layout, SharedFile(request.file)
        if layout.transposed:  # a band of rows is then a short run in every column
            self.band_bytes = 16 << 20

    def reader(self, threads: int = 1) -> Reader:
        offset, shape, dtype, transposed = self._layout
        order = -1 if transposed else 1

        def read(region: Region) -> Array:
            samples = read_region(self._file, offset, shape[::order], dtype, region[::order])
            return as_samples(samples.T if transposed else samples, self.header.name)

        return read


class TensorEncoder(Encoder):
    """Writes the samples little-endian, the last axis varying fastest, after a header if there is one."""

    whole_rows = False
    takes_pages = False

    def __init__(self, target: WriteRequest, header: bytes = b"") -> None:
        self._shape, self._header, self._dtype = target.array_shape, header, little_endian(target.spec.dtype)
        self.least_size = target.spec.nbytes
        self._order = [target.array_axes.index(axis) for axis in range(len(target.array_shape))]

    def pack(self, region: Region, band: Array) -> tuple[Region, Array]:
        region = (*region, *full_region(band.shape[-1:]))
        stored = tuple(region[axis] for axis in self._order)
        rest = [axis for axis in range(band.ndim) if axis not in self._order]
        samples = band.transpose(self._order + rest).reshape(region_shape(stored))
        return stored, np.asarray(samples, self._dtype, order="C")

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        file.write(self._header)
        offset = file.tell()
        for region, samples in packed:
            write_region(file, offset, self._shape, region, samples)
