"""safetensors, with the extra `tensors`. Its library checks the header; the samples stream from the open file."""

import json
from typing import Any

import safetensors

from imgops.core.source import Source
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tensors import container
from imgops.io.formats.tensors.stored import Layout, StoredTensor, little_endian

_LENGTH_BYTES = 8
_TYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
}  # fmt: skip


def _entries(request: ReadRequest) -> list[tuple[str, dict[str, Any]]]:
    if request.path is None:
        safetensors.deserialize(request.read_all())  # type: ignore[no-untyped-call]
    else:
        safetensors.safe_open(request.path, "numpy")
    # The library tells no offsets, and its own reading maps the file, which kills the process if that shrinks.
    request.file.seek(0)
    length = int.from_bytes(request.file.read(_LENGTH_BYTES), "little")
    tensors = json.loads(request.file.read(length))
    tensors.pop("__metadata__", None)
    start = _LENGTH_BYTES + length
    return [(key, tensor | {"offset": start + tensor["data_offsets"][0]}) for key, tensor in tensors.items()]


def members(request: ReadRequest) -> list[str]:
    return list(container.index_of(request, _entries))


def open_source(request: ReadRequest) -> Source:
    tensor = container.chosen(request, container.index_of(request, _entries))
    if tensor["dtype"] not in _TYPES:
        raise request.unsupported(f"the type {tensor['dtype']}", "convert the tensor to float32")
    dtype = little_endian(_TYPES[tensor["dtype"]])
    return StoredTensor(request, Layout(tensor["offset"], tuple(tensor["shape"]), dtype))
