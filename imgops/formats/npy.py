"""NumPy's .npy, streamed. Nothing is ever unpickled."""

from collections.abc import Iterable
from math import prod
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from imgops.errors import ReadError
from imgops.formats.shared.protocol import Request, Target
from imgops.formats.shared.quiet import no_warnings
from imgops.formats.shared.regions import SharedFile, read_region, write_region
from imgops.model import Array, Encoder, Reader, Region, Source, as_samples, extent, sample_type, whole
from imgops.spec.header import Form, Header


class NpySource(Source):
    streams = True

    def __init__(self, request: Request) -> None:
        old = npy_format.read_magic(request.file) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        with no_warnings():
            self._shape, self._transposed, self._stored = read_header(request.file)
        form = Form(self._shape, sample_type(self._stored, request.name), picture=False)
        self.header, self._offset = Header(request.name, form, "npy"), request.file.tell()
        self._file = SharedFile(request.file)
        spare = self._file.size - self._offset - prod(self._shape) * self._stored.itemsize
        if spare < 0 or min(self._shape, default=0) < 0:
            raise ValueError("it is shorter than its header says")
        if spare:
            raise ReadError(f"{request.name}: {spare} bytes follow its array; save each array to a file of its own")
        if self._transposed:  # a band of rows is then a short run in every column
            self.band_bytes = 16 << 20

    def reader(self, threads: int = 1) -> Reader:
        order = -1 if self._transposed else 1

        def read(region: Region) -> Array:
            samples = read_region(self._file, self._offset, self._shape[::order], self._stored, region[::order])
            return as_samples(samples.T if self._transposed else samples, self.header.name)

        return read


class NpyEncoder(Encoder):
    whole_rows = False
    takes_pages = False

    def __init__(self, target: Target) -> None:
        self._target = target
        self.least_size = target.form.nbytes
        self._order = [target.array_axes.index(axis) for axis in range(len(target.array_shape))]

    def pack(self, region: Region, band: Array) -> tuple[Region, Array]:
        region = (*region, *whole(band.shape[-1:]))
        stored = tuple(region[axis] for axis in self._order)
        rest = [axis for axis in range(band.ndim) if axis not in self._order]
        return stored, np.asarray(band.transpose(self._order + rest).reshape(extent(stored)), order="C")

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        shape, dtype = self._target.array_shape, np.dtype(self._target.form.dtype)
        npy_format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        offset = file.tell()
        for region, samples in packed:
            write_region(file, offset, shape, region, samples)


open_source, encoder = NpySource, NpyEncoder
