"""Reads and writes NumPy's .npy files a region at a time, so that they may be larger than memory."""

import io
import os

from numpy.lib import format as npy_format

from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.shared.codec_warnings import suppress_warnings
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tensors.storage import StoredTensor, TensorEncoder, TensorLayout, little_endian

MAX_HEADER_BYTES = 1 << 14  # numpy itself accepts 10,000 bytes


def open_source(request: ReadRequest) -> Source:
    """Open an NPY file."""
    start = request.file.read(MAX_HEADER_BYTES)
    file_size = request.file.seek(0, os.SEEK_END)
    return StoredTensor(request, parse_layout(request, start, file_size))


def parse_layout(request: ReadRequest, start: bytes, file_size: int) -> TensorLayout:
    """Parse the header in `start`, an NPY's first MAX_HEADER_BYTES. Raise unless the array ends at `file_size`."""
    header = io.BytesIO(start)
    version = npy_format.read_magic(header)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise request.unsupported_error(f"NPY version {version[0]}.{version[1]}", "save it with numpy.save")
    read_header = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    try:
        with suppress_warnings():
            shape, fortran_order, dtype = read_header(header)
    except ValueError as error:  # numpy's message can be that of Python's parser, with an address in memory
        raise ValueError("its header cannot be parsed") from error

    if dtype == "V2":  # two opaque bytes, which is how numpy saves a foreign type such as bfloat16
        if not request.options.raw or request.options.raw.dtype != "bfloat16":
            raise ReadError(
                f"{request.name}: its header says only that a sample has two bytes; for bfloat16 give --raw bfloat16"
            )
        dtype = little_endian("bfloat16")

    layout = TensorLayout(header.tell(), shape, dtype, fortran_order)
    layout.build_header(request)  # refuse an unsupported type first, as the size of pickled objects is unknown
    if layout.end > file_size or min(shape, default=0) < 0:
        raise ValueError("it is shorter than its header says")
    if spare_bytes := file_size - layout.end:
        raise ReadError(f"{request.name}: {spare_bytes} bytes follow its array; save each array to a file of its own")
    return layout


def encoder(request: WriteRequest) -> Encoder:
    """Return an encoder for an NPY file of version 1.0."""
    header = io.BytesIO()
    fields = {"descr": little_endian(request.spec.dtype).str, "fortran_order": False, "shape": request.array_shape}
    npy_format.write_array_header_1_0(header, fields)
    return TensorEncoder(request, header.getvalue())
