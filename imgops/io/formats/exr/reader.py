"""Reads one part of an EXR file, and is the module that the format registry calls.

A part is one of the file's images. Its samples lie in chunks, each a tile or a few rows. Uncompressed and ZIP chunks
are decoded here, and all others by the OpenEXR library.
"""

import io
from collections.abc import Sequence

import numpy as np
import OpenEXR

from imgops.core.arrays import Array, region_shape
from imgops.core.dtypes import common_type, itemsize
from imgops.core.header import Header, ImageSpec, Placement
from imgops.core.source import LazySource, Source
from imgops.io.formats.exr import structure
from imgops.io.formats.exr.metadata import find_alpha, read_metadata, sort_channels
from imgops.io.formats.exr.structure import ExrChunk, ExrFile, ExrPart
from imgops.io.formats.exr.writer import ExrEncoder
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.reading import ReadRequest, select_parts

_MAX_CHUNK_BYTES = 2**31 - 1  # the format's limit


def open_source(request: ReadRequest) -> Source:
    """Open the first of the parts that --select and --page leave. The spec lists the names of them all."""
    data = request.read_all()
    file = ExrFile(data)
    if file.end:  # 0 if all parts are deep (with any number of samples in a pixel), which is refused below
        request.refuse_image_appended_at(file.end)
    index_by_name = {part.name: index for index, part in enumerate(file.parts)}
    if len(file.parts) > 1 and (len(index_by_name) < len(file.parts) or "" in index_by_name):
        raise ValueError("its parts have no names of their own")

    # Parts are never stacked, so they need not be alike: the lambda makes them all compare equal.
    part_names = request.select_pages(select_parts(request, list(index_by_name)), kind=lambda name: None)
    part_index = index_by_name[part_names[0]]
    header = _build_header(request, file.parts[part_index], part_names)
    return LazySource(header, lambda: _decode_part(file, part_index, header.spec), data)


def encoder(request: WriteRequest) -> Encoder:
    """Return an encoder for an EXR."""
    return ExrEncoder(request)


def _build_header(request: ReadRequest, part: ExrPart, part_names: Sequence[str]) -> Header:
    """Return a part's header. Raise a ReadError if it is of an unsupported kind, or exceeds --max-pixels."""
    if part.is_deep:
        raise request.unsupported_error(
            "deep EXR", "flatten it with OpenImageIO: oiiotool {file} --flatten -o {file}.exr"
        )
    if any(channel.sampling != (1, 1) for channel in part.channels):
        raise request.unsupported_error("EXR with subsampled chroma")
    if not all(channel.name.isprintable() for channel in part.channels):
        raise request.unsupported_error("an EXR channel name that is not printable UTF-8", "rename the channel")

    names = sort_channels([channel.name for channel in part.channels])
    has_alpha = find_alpha(names) is not None
    spec = ImageSpec(
        (1, part.rows, part.columns, len(names)),
        common_type(*{channel.dtype for channel in part.channels}),
        has_alpha=has_alpha,
        premultiplied=has_alpha,
        channel_names=names,
        parts=tuple(name for name in part_names if name),
        placement=Placement(window=(part.left, part.top)),
    )
    request.check_pixel_limit(spec.shape)
    return Header(request.name, spec, "exr", read_metadata(part, names[: spec.colour_count]))


def _decode_part(file: ExrFile, part_index: int, spec: ImageSpec) -> Array:
    """Decode a part at full size, without its mipmap levels, and with its channels in the spec's order and type."""
    part = file.parts[part_index]
    chunks = list(file.iter_chunks(part_index))
    _require_plausible_sizes(part, chunks)

    samples = np.empty(spec.shape, spec.dtype)
    planes = {name: samples[0, ..., index] for index, name in enumerate(spec.channel_names)}
    if part.compression in (structure.NO_COMPRESSION, structure.ZIPS, structure.ZIP):
        _decode_uncompressed_or_zip(part, chunks, planes)
    else:
        _decode_with_openexr(part, chunks, planes)
    return samples


def _require_plausible_sizes(part: ExrPart, chunks: Sequence[ExrChunk]) -> None:
    """Raise ValueError if a chunk has more bytes than its pixels take, or too few to hold them."""
    pixel_bytes = sum(itemsize(channel.dtype) for channel in part.channels)
    for chunk in chunks:
        height, width = region_shape((chunk.rows, chunk.columns))
        uncompressed_size = height * width * pixel_bytes
        least_size = uncompressed_size if part.compression == structure.NO_COMPRESSION else 1
        if not least_size <= len(chunk.data) <= uncompressed_size <= _MAX_CHUNK_BYTES:
            raise ValueError("a chunk's size does not fit its pixels")


def _decode_uncompressed_or_zip(part: ExrPart, chunks: Sequence[ExrChunk], planes: dict[str, Array]) -> None:
    """Decode chunks into `planes`, which has an array of rows and columns for each channel's name."""
    for chunk in chunks:
        height, width = region_shape((chunk.rows, chunk.columns))
        row_dtype = structure.row_dtype(part.channels, width)
        size = height * row_dtype.itemsize
        # A chunk that compression would not shrink is stored as it is.
        is_compressed = part.compression != structure.NO_COMPRESSION and len(chunk.data) < size
        uncompressed = structure.decompress_zip(chunk.data, size) if is_compressed else chunk.data
        rows = np.frombuffer(uncompressed, row_dtype, height)
        for name, plane in planes.items():
            plane[chunk.rows, chunk.columns] = rows[name]


def _decode_with_openexr(part: ExrPart, chunks: Sequence[ExrChunk], planes: dict[str, Array]) -> None:
    """Decode chunks of any compression into `planes`, with the library.

    The library is given a new file of only this part, so that it neither decodes the other parts nor fails on some
    attribute of the header.
    """
    bare_part = part._replace(attributes=structure.compression_attribute(part.compression), left=0, top=0)
    header = structure.pack_header(bare_part)
    packed_chunks = [structure.pack_chunk(bare_part, chunk) for chunk in chunks]
    table = structure.pack_offset_table(header, [len(chunk) for chunk in packed_chunks])
    file = io.BytesIO(b"".join([header, table, *packed_chunks]))

    # OpenEXR.File would print a failure on standard output, whereas InputFile raises it.
    decoded = OpenEXR.InputFile(file).channels([channel.name for channel in part.channels])
    for channel, samples in zip(part.channels, decoded, strict=True):
        planes[channel.name][...] = np.frombuffer(samples, channel.dtype).reshape(part.rows, part.columns)
