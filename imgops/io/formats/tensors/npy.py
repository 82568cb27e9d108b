"""NumPy's .npy, streamed."""

import io

from numpy.lib import format as npy_format

from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.quiet import no_warnings
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tensors.stored import Layout, StoredTensor, TensorEncoder, little_endian

LONGEST_HEADER = 1 << 14  # numpy itself takes 10,000 bytes


def read_layout(request: ReadRequest, start: bytes, size: int) -> Layout:
    """What an NPY of this size says in its first LONGEST_HEADER bytes."""
    header = io.BytesIO(start)
    version = npy_format.read_magic(header)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise request.unsupported(f"NPY version {version[0]}.{version[1]}", "save it with numpy.save")
    read_header = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    with no_warnings():
        shape, transposed, dtype = read_header(header)
    if dtype == "V2":  # how numpy saves any type of two bytes that is not its own
        if not request.options.raw or request.options.raw.dtype != "bfloat16":
            raise ReadError(
                f"{request.name}: its header says only that a sample has two bytes; for bfloat16 give --raw bfloat16"
            )
        dtype = little_endian("bfloat16")
    layout = Layout(header.tell(), shape, dtype, transposed)
    layout.header(request)  # a type that is refused, such as pickled objects, says nothing of the size
    if layout.end > size or min(shape, default=0) < 0:
        raise ValueError("it is shorter than its header says")
    if spare := size - layout.end:
        raise ReadError(f"{request.name}: {spare} bytes follow its array; save each array to a file of its own")
    return layout


def open_source(request: ReadRequest) -> Source:
    start = request.file.read(LONGEST_HEADER)
    return StoredTensor(request, read_layout(request, start, request.file.seek(0, 2)))


def encoder(target: WriteRequest) -> Encoder:
    header, dtype = io.BytesIO(), little_endian(target.spec.dtype)
    npy_format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": target.array_shape})
    return TensorEncoder(target, header.getvalue())
