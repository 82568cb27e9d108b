"""OpenEXR, with the extra `exr`."""

import io
from typing import Any, NamedTuple

import numpy as np
import OpenEXR

from imgops.formats.shared.protocol import Request, Target, WholeEncoder
from imgops.formats.shared.quiet import muted
from imgops.model import Array, Decoded, Encoder, Source
from imgops.spec.dtypes import common_type
from imgops.spec.header import Form, Header, Metadata

_TYPES = ("uint32", "float16", "float32")
_CHANNEL_LIST = b"channels\0chlist\0"


class Part(NamedTuple):
    number: int
    names: tuple[str, ...]  # colours first, alpha last
    form: Form


def _part(request: Request, number: int, header: dict[str, Any], channel_list: bytes) -> Part:
    if "deep" in str(header.get("type")):
        raise request.unsupported("deep EXR")
    if any(channel.xSampling != 1 or channel.ySampling != 1 for channel in header["channels"]):
        raise request.unsupported("EXR with subsampled chroma")
    # The library tells a channel's type only with its pixels; in the list it follows the name.
    types, position = {}, 4
    while (end := channel_list.index(b"\0", position)) > position:
        types[channel_list[position:end].decode()] = _TYPES[channel_list[end + 1]]
        position = end + 17
    rank = {"R": 0, "G": 1, "B": 2, "Y": 3, "A": 5}
    names = tuple(sorted(types, key=lambda name: (rank.get(name, 4), name)))
    (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
    shape = 1, bottom - top + 1, right - left + 1, len(names)
    return Part(number, names, Form(shape, common_type(*types.values()), alpha="A" in names and len(names) > 1))


def open_source(request: Request) -> Source:
    data = request.read_all()
    with muted():
        headers = [part.header for part in OpenEXR.File(io.BytesIO(data), True, header_only=True).parts]
    lists = data.split(_CHANNEL_LIST, len(headers))[1:]
    found = [_part(request, number, *each) for number, each in enumerate(zip(headers, lists, strict=True))]
    parts = request.pick(found, lambda part: part.form)
    form = parts[0].form._replace(shape=(len(parts), *parts[0].form.shape[1:]))
    request.limit(form.shape)

    def decode() -> Array:
        pages = np.empty(form.shape, form.dtype)
        with muted():
            decoded = OpenEXR.File(io.BytesIO(data), True).parts
            if len(decoded) != len(found):  # a part that fails is only left out
                raise ValueError("its pixels cannot be decoded")
            for page, part in zip(pages, parts, strict=True):
                for channel, name in enumerate(part.names):
                    page[..., channel] = decoded[part.number].channels[name].pixels
        return pages

    metadata = Metadata(bands=parts[0].names[:3] != ("R", "G", "B"))
    return Decoded(Header(request.name, form, "exr", metadata), decode, data)


def encoder(target: Target) -> Encoder:
    def encode(pages: Array) -> list[bytes | memoryview]:
        names = ("Y", "YA", "RGB", "RGBA")[pages.shape[-1] - 1]
        # The library takes every array for contiguous.
        channels = {name: np.ascontiguousarray(pages[0, ..., channel]) for channel, name in enumerate(names)}
        file = io.BytesIO()
        OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}, channels).write(file)
        return [file.getbuffer()]

    return WholeEncoder(target.form, encode)
