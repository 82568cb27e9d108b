"""Reads safetensors files, which hold tensors by key. It needs `imgops[tensors]`.

A file has the length of its header, the header in JSON, and then the tensors' samples. The safetensors library is used
only to validate the file. The library does not expose the tensors' offsets, and it reads by memory mapping, which kills
the process if the file shrinks. So the header is parsed again here, and the samples are streamed from the open file.
"""

import json
import re
from typing import NamedTuple

import safetensors

from imgops.core.header import Shape
from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tensors.storage import StoredTensor, TensorLayout, find_entry, little_endian, load_index

_LENGTH_BYTES = 8
_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
}  # fmt: skip


class _Entry(NamedTuple):
    """What the header says about one tensor."""

    offset: int  # of its samples in the file
    shape: Shape
    type_name: str  # as safetensors spells it, such as F32


def list_keys(request: ReadRequest) -> list[str]:
    """Return the keys of the file's tensors, in the order of its header."""
    return list(load_index(request, _read_index))


def open_source(request: ReadRequest) -> Source:
    """Open the tensor that the request names, or the file's only one."""
    entry = find_entry(request, load_index(request, _read_index))
    if entry.type_name not in _DTYPES:
        raise _unsupported_type_error(request, entry.type_name)
    return StoredTensor(request, TensorLayout(entry.offset, entry.shape, little_endian(_DTYPES[entry.type_name])))


def _validate(request: ReadRequest) -> None:
    """Have the library check the file. A type that is newer than the library is unsupported, and not damage."""
    try:
        if request.path is None:
            safetensors.deserialize(request.read_all())  # type: ignore[no-untyped-call]
        else:
            safetensors.safe_open(request.path, "numpy")
    except safetensors.SafetensorError as error:
        if unknown_type := re.search(r"unknown variant `(\w+)`", str(error)):
            raise _unsupported_type_error(request, unknown_type[1]) from None
        raise


def _unsupported_type_error(request: ReadRequest, type_name: str) -> ReadError:
    """Return the error for a tensor of a type that imgops cannot read."""
    return request.unsupported_error(f"the type {type_name}", "convert the tensor to float32 before you save it")


def _read_index(request: ReadRequest) -> list[tuple[str, _Entry]]:
    """Validate the file, and return each tensor's key and entry."""
    _validate(request)
    request.file.seek(0)
    header_length = int.from_bytes(request.file.read(_LENGTH_BYTES), "little")
    tensors = json.loads(request.file.read(header_length))
    tensors.pop("__metadata__", None)
    data_offset = _LENGTH_BYTES + header_length
    return [
        (key, _Entry(data_offset + tensor["data_offsets"][0], tuple(tensor["shape"]), tensor["dtype"]))
        for key, tensor in tensors.items()
    ]
