"""An ONNX TensorProto in a .pb file, with the extra `tensors`."""

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from imgops.errors import ReadError
from imgops.formats.shared.request import Request
from imgops.model import ArraySource, Source

_LARGEST_MESSAGE = 2**31 - 1  # protobuf's limit


def _parsed(request: Request) -> onnx.TensorProto | None:
    """Protobuf has no signature, so another kind of message shows only by what it lacks."""
    if request.file.seek(0, 2) > _LARGEST_MESSAGE:
        return None
    try:
        tensor = onnx.load_tensor_from_string(request.read_all())
    except DecodeError:
        return None
    has_type = tensor.data_type in onnx.helper.get_all_tensor_dtypes()
    return tensor if has_type and not tensor.HasField("segment") and min(tensor.dims, default=0) >= 0 else None


def open_source(request: Request) -> Source:
    if (tensor := _parsed(request)) is None:
        raise ReadError(f"{request.name}: is cut off, or no single ONNX tensor; save one with onnx.save_tensor")
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        raise request.unsupported("a tensor whose samples lie in another file", "read that file with --raw")
    if tensor.data_type == onnx.TensorProto.STRING:
        raise request.unsupported("a tensor of strings", "give one of numbers")
    source = ArraySource.of_tensor(request.name, onnx.numpy_helper.to_array(tensor))
    source.header = source.header._replace(format=request.format)
    return source
