"""Writes an EXR, one band of rows at a time. Each band is cut into chunks of 16 rows, which are ZIP-compressed."""

import os
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.dtypes import common_type
from imgops.errors import WriteError
from imgops.io.formats.exr import structure
from imgops.io.formats.exr.metadata import attributes_to_write, channel_names_to_write
from imgops.io.formats.exr.structure import ExrChannel, ExrChunk, ExrPart
from imgops.io.formats.shared.encoder import Encoder, WriteRequest


class ExrEncoder(Encoder):
    """Compresses each band into chunks, and fills in the table of their offsets once all are written."""

    row_multiple = structure.CHUNK_ROWS[structure.ZIP]

    def __init__(self, request: WriteRequest) -> None:
        self._file_name = request.name
        self._channel_names = channel_names_to_write(request)  # in the order of a band's channels
        channel_types = _choose_channel_types(request, self._channel_names)
        channels = tuple(sorted(map(ExrChannel, self._channel_names, channel_types)))

        inherited = request.metadata.exr
        # The position of the data window, which is the rectangle of stored pixels.
        left, top = request.spec.placement.window or (inherited.window if inherited else (0, 0))
        attributes = {**attributes_to_write(request), **structure.compression_attribute(structure.ZIP)}
        _, rows, columns, _ = request.spec.shape
        self._part = ExrPart(attributes, channels, left, top, columns, rows, tile_size=None, is_deep=False)
        self._row_dtype = structure.row_dtype(channels, columns)

    def pack(self, region: Region, band: Array) -> list[bytes]:
        """Return a band's chunks, ready to be written."""
        rows = self._convert_rows(band[0])  # of the only page
        band_rows, columns = region[1:3]
        chunks = []
        for start in range(0, len(rows), self.row_multiple):
            chunk_rows = rows[start : start + self.row_multiple]
            top = band_rows.start + start
            chunk = ExrChunk(slice(top, top + len(chunk_rows)), columns, structure.compress_zip(chunk_rows))
            chunks.append(structure.pack_chunk(self._part, chunk))
        return chunks

    def _convert_rows(self, samples: Array) -> Array:
        """Return rows as a chunk stores them. Raise a WriteError if a channel's type cannot hold its samples."""
        rows = np.empty(len(samples), self._row_dtype)
        for index, name in enumerate(self._channel_names):
            with np.errstate(all="ignore"):
                rows[name] = samples[..., index]
            if not _survived_cast(rows[name], samples[..., index]):
                raise WriteError(
                    f"{self._file_name}: the channel {name} is {rows[name].dtype.name} and cannot hold its result; "
                    "give --dtype float32, or name only the other channels in --select c=NAME,NAME"
                )
        return rows

    def write(self, file: BinaryIO, packed: Iterable[list[bytes]]) -> None:
        """Write the header, room for the table of offsets, and the chunks. Then go back and fill the table in."""
        header = structure.pack_header(self._part)
        file.write(header)
        table_offset = file.tell()
        file.write(bytes(structure.OFFSET_BYTES * structure.count_chunks(self._part)))

        chunk_sizes = list[int]()
        for chunks in packed:
            file.writelines(chunks)
            chunk_sizes.extend(map(len, chunks))

        file.seek(table_offset)
        file.write(structure.pack_offset_table(header, chunk_sizes))
        file.seek(0, os.SEEK_END)


def _choose_channel_types(request: WriteRequest, names: tuple[str, ...]) -> list[str]:
    """Return the type in which to store each channel. Raise a WriteError if EXR cannot hold the result's type.

    If an input's channels have several types, they are computed in one common type, and each is stored in its own type
    again.
    """
    dtype = request.spec.dtype
    input_types = request.metadata.exr.channel_types if request.metadata.exr else {}
    if input_types and request.keeps_channel_types and dtype == common_type(*set(input_types.values())):
        default_type = dtype if dtype in structure.PIXEL_TYPES else "float32"
        return [input_types.get(name, default_type) for name in names]
    if dtype not in structure.PIXEL_TYPES:
        raise WriteError(f"{request.name}: EXR cannot hold {dtype} samples; write .tif or .npy instead")
    return [dtype] * len(names)


def _survived_cast(stored: Array, original: Array) -> bool:
    """Return whether a cast kept the samples. Integers must be exact. Floats may be rounded, but not to infinity."""
    if stored.dtype.kind == "u":
        return np.array_equal(stored, original)
    return stored.dtype == original.dtype or np.array_equal(np.isinf(stored), np.isinf(original))
