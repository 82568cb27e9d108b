"""Reads a .pb file that holds one ONNX tensor, as the protobuf message TensorProto. It needs `imgops[tensors]`.

The samples are either bytes in the field `raw_data`, or a list of numbers in a field such as `int32_data`.
"""

import os

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from imgops.core.arrays import Array
from imgops.core.source import ArraySource, Source
from imgops.errors import ReadError
from imgops.io.formats.shared.reading import ReadRequest

_MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's limit
# The types whose samples are listed in a field of a wider type, each with its lowest and highest valid value.
# A 16-bit float is listed as its bits, which some writers take for a signed number.
_NARROW_TYPES: dict[int, tuple[int, int]] = {
    onnx.TensorProto.BOOL: (0, 1),
    onnx.TensorProto.UINT8: (0, 2**8 - 1),
    onnx.TensorProto.INT8: (-(2**7), 2**7 - 1),
    onnx.TensorProto.UINT16: (0, 2**16 - 1),
    onnx.TensorProto.INT16: (-(2**15), 2**15 - 1),
    onnx.TensorProto.FLOAT16: (-(2**15), 2**16 - 1),
    onnx.TensorProto.BFLOAT16: (-(2**15), 2**16 - 1),
    onnx.TensorProto.UINT32: (0, 2**32 - 1),
}


def _parse_tensor(request: ReadRequest) -> onnx.TensorProto | None:
    """Parse the file as a TensorProto, or return None if it is not a whole one.

    Protobuf has no signature, so another kind of message can be recognised only by its fields not making sense.
    """
    if request.file.seek(0, os.SEEK_END) > _MAX_MESSAGE_BYTES:
        return None
    try:
        tensor = onnx.load_tensor_from_string(request.read_all())
    except DecodeError:
        return None
    has_type = tensor.data_type in onnx.helper.get_all_tensor_dtypes()
    has_valid_shape = min(tensor.dims, default=0) >= 0
    is_whole = not tensor.HasField("segment")  # a segment is a piece of a larger tensor
    return tensor if has_type and has_valid_shape and is_whole else None


def _require_values_in_range(request: ReadRequest, tensor: onnx.TensorProto) -> None:
    """Raise a ReadError if the tensor lists a value that its type cannot hold. onnx would keep only its low bits."""
    if tensor.data_type not in _NARROW_TYPES or tensor.HasField("raw_data"):
        return
    lowest, highest = _NARROW_TYPES[tensor.data_type]
    field = onnx.helper.tensor_dtype_to_field(tensor.data_type)
    values: Array = np.asarray(getattr(tensor, field), np.uint64 if field == "uint64_data" else np.int32)
    outside = values[(values < lowest) | (values > highest)]
    if outside.size:
        type_name = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
        raise ReadError(
            f"{request.name}: lists the value {outside[0]}, which its type {type_name} cannot hold; "
            "save it again with onnx.numpy_helper.from_array"
        )


def open_source(request: ReadRequest) -> Source:
    """Read the file's tensor into memory, and return its source."""
    tensor = _parse_tensor(request)
    if tensor is None:
        raise ReadError(f"{request.name}: is cut off, or is not one ONNX tensor; save one with onnx.save_tensor")
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        advice = "read it with onnx.numpy_helper.to_array(tensor, base_dir), and save that with numpy.save"
        raise request.unsupported_error("a tensor whose samples are in another file", advice)
    if tensor.data_type == onnx.TensorProto.STRING:
        raise request.unsupported_error("a tensor of strings", "give one of numbers")
    _require_values_in_range(request, tensor)

    source = ArraySource.from_tensor(request.name, onnx.numpy_helper.to_array(tensor))
    source.header = source.header._replace(format=request.format)
    return source
