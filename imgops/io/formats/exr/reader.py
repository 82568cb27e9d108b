"""Reads one part of an EXR file."""

import io
from collections.abc import Sequence

import numpy as np
import OpenEXR

from imgops.core.arrays import Array, region_shape
from imgops.core.dtypes import common_type, itemsize
from imgops.core.header import Header, ImageSpec, Placement
from imgops.core.source import LazySource, Source
from imgops.io.formats.exr import deflate, meaning, structure
from imgops.io.formats.exr.structure import Chunk, Part, Structure
from imgops.io.formats.exr.writer import ExrEncoder
from imgops.io.formats.shared.parts import selected_parts
from imgops.io.formats.shared.request import ReadRequest

_LARGEST_CHUNK = 2**31 - 1  # the format's limit, in bytes


def _decode_plain_or_zip(part: Part, chunks: Sequence[Chunk], planes: dict[str, Array]) -> None:
    for chunk in chunks:
        height, width = region_shape((chunk.rows, chunk.columns))
        row = deflate.row_type(part.channels, width)
        size = height * row.itemsize
        is_compressed = part.compression != structure.NO_COMPRESSION and len(chunk.data) < size
        rows = np.frombuffer(deflate.decompress(chunk.data, size) if is_compressed else chunk.data, row, height)
        for name, plane in planes.items():
            plane[chunk.rows, chunk.columns] = rows[name]


def _decode_by_library(part: Part, chunks: Sequence[Chunk], planes: dict[str, Array]) -> None:
    """The library gets a file of this part alone, so it neither decodes the others nor trips over an attribute."""
    alone = part._replace(attributes=structure.compression_attribute(part.compression), left=0, top=0)
    header, packed = structure.packed_header(alone), [structure.packed_chunk(alone, chunk) for chunk in chunks]
    file = io.BytesIO(b"".join([header, structure.packed_table(header, list(map(len, packed))), *packed]))
    # OpenEXR.File would print a failure on standard output; this class raises it.
    decoded = OpenEXR.InputFile(file).channels([channel.name for channel in part.channels])
    for channel, samples in zip(part.channels, decoded, strict=True):
        planes[channel.name][...] = np.frombuffer(samples, channel.dtype).reshape(part.rows, part.columns)


def _decode(file: Structure, number: int, spec: ImageSpec) -> Array:
    part, chunks = file.parts[number], list(file.chunks(number))
    pixel_bytes = sum(itemsize(channel.dtype) for channel in part.channels)
    for chunk in chunks:
        height, width = region_shape((chunk.rows, chunk.columns))
        size = height * width * pixel_bytes
        least = size if part.compression == structure.NO_COMPRESSION else 1
        if not least <= len(chunk.data) <= size <= _LARGEST_CHUNK:
            raise ValueError("a chunk's size does not fit its pixels")
    samples = np.empty(spec.shape, spec.dtype)
    planes = {name: samples[0, ..., index] for index, name in enumerate(spec.channel_names)}
    is_simple = part.compression in (structure.NO_COMPRESSION, structure.ZIPS, structure.ZIP)
    (_decode_plain_or_zip if is_simple else _decode_by_library)(part, chunks, planes)
    return samples


def _header(request: ReadRequest, part: Part, parts: Sequence[str]) -> Header:
    if part.deep:
        raise request.unsupported("deep EXR", "flatten it")
    if any(channel.sampling != (1, 1) for channel in part.channels):
        raise request.unsupported("EXR with subsampled chroma")
    if not all(channel.name.isprintable() for channel in part.channels):
        raise request.unsupported("an EXR channel name that is no printable UTF-8", "rename the channel")
    names = meaning.in_order([channel.name for channel in part.channels])
    alpha = meaning.alpha_among(names) is not None
    spec = ImageSpec(
        (1, part.rows, part.columns, len(names)),
        common_type(*{channel.dtype for channel in part.channels}),
        alpha=alpha,
        premultiplied=alpha,
        channel_names=names,
        parts=tuple(filter(None, parts)),
        place=Placement(window=(part.left, part.top)),
    )
    request.limit(spec.shape)
    return Header(request.name, spec, "exr", meaning.read_metadata(part, names[: spec.colours]))


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    file = Structure(data)
    if file.end:  # a file of deep parts alone has none, and is refused below
        request.refuse_image_at(file.end)
    numbers = {part.name: number for number, part in enumerate(file.parts)}
    if len(file.parts) > 1 and (len(numbers) < len(file.parts) or "" in numbers):
        raise ValueError("its parts have no names of their own")
    names = request.pick(selected_parts(request, list(numbers)), lambda name: None)
    number = numbers[names[0]]
    header = _header(request, file.parts[number], names)
    return LazySource(header, lambda: _decode(file, number, header.spec), data)


encoder = ExrEncoder
