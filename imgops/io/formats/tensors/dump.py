"""Reads and writes raw dumps, which are little-endian samples and nothing else. --raw gives their type and shape."""

import os

from imgops.core.header import Shape
from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.identify import empty_file_error
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tensors.storage import StoredTensor, TensorEncoder, TensorLayout, little_endian


class _DumpSource(StoredTensor):
    """A dump whose samples must fill the file exactly. Without a shape it is flat, and can be given one later."""

    def __init__(self, request: ReadRequest, shape: Shape | None) -> None:
        assert request.options.raw
        self._request = request
        file_size = request.file.seek(0, os.SEEK_END)
        if not file_size:
            raise empty_file_error(request.name)

        dtype_name = request.options.raw.dtype
        dtype = little_endian(dtype_name)
        layout = TensorLayout(0, (file_size // dtype.itemsize,) if shape is None else shape, dtype)
        if layout.end != file_size:
            needed = f"a multiple of {dtype.itemsize}" if shape is None else f"{layout.end} in the shape {shape}"
            raise ReadError(
                f"{request.name}: has {file_size} bytes, but {dtype_name} samples take {needed}; "
                "give the right type and shape with --raw, or get a whole copy"
            )
        super().__init__(request, layout)
        self.header = self.header._replace(spec=self.header.spec._replace(shapeless=shape is None))

    def reshaped(self, shape: Shape) -> Source:
        """Open the dump again in this shape, which a dump without one takes from another operand."""
        return _DumpSource(self._request, tuple(shape))


def open_source(request: ReadRequest) -> Source:
    """Open a dump with the type that --raw gives, and its shape if it gives one."""
    assert request.options.raw  # without it, no file is identified as a dump
    return _DumpSource(request, request.options.raw.shape)


def encoder(request: WriteRequest) -> Encoder:
    """Return an encoder that writes the samples alone."""
    return TensorEncoder(request)
