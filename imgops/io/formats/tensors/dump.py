"""Raw dumps: samples and nothing else. --raw gives their type, and perhaps their shape."""

from imgops.core.header import Shape
from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tensors.stored import Layout, StoredTensor, TensorEncoder, little_endian


class DumpSource(StoredTensor):
    def __init__(self, request: ReadRequest, shape: Shape | None) -> None:
        self._request = request
        assert request.options.raw
        dtype, size = request.options.raw.dtype, request.file.seek(0, 2)
        if not size:
            raise ReadError(f"{request.name}: is empty; get a whole copy")
        stored = little_endian(dtype)
        layout = Layout(0, (size // stored.itemsize,) if shape is None else shape, stored)
        if layout.end != size:
            needed = f"a multiple of {stored.itemsize}" if shape is None else f"{layout.end} in the shape {shape}"
            raise ReadError(
                f"{request.name}: has {size} bytes, but {dtype} samples take {needed}; "
                "give the right type and shape with --raw, or get a whole copy"
            )
        super().__init__(request, layout)
        self.header = self.header._replace(spec=self.header.spec._replace(shapeless=shape is None))

    def reshaped(self, shape: Shape) -> Source:
        return DumpSource(self._request, tuple(shape))


def open_source(request: ReadRequest) -> Source:
    assert request.options.raw  # without it, no file is taken for a dump
    return DumpSource(request, request.options.raw.shape)


def encoder(target: WriteRequest) -> Encoder:
    return TensorEncoder(target)
