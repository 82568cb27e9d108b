"""Raw dumps: samples and nothing else. --raw gives their type, and perhaps their shape."""

from imgops.errors import ReadError
from imgops.formats.shared.protocol import Target
from imgops.formats.shared.request import Request
from imgops.formats.tensors.stored import Layout, StoredTensor, TensorEncoder, little_endian
from imgops.model import Encoder, Source
from imgops.spec.header import Shape


class DumpSource(StoredTensor):
    def __init__(self, request: Request, shape: Shape | None) -> None:
        self._request = request
        dtype, size = request.options["raw"][0].dtype, request.file.seek(0, 2)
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
        self.header = self.header._replace(form=self.header.form._replace(shapeless=shape is None))

    def reshaped(self, shape: Shape) -> Source:
        return DumpSource(self._request, tuple(shape))


def open_source(request: Request) -> Source:
    return DumpSource(request, request.options["raw"][0].shape)


def encoder(target: Target) -> Encoder:
    return TensorEncoder(target)
