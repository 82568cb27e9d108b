"""Writes an EXR of ZIP scan lines, band by band."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.dtypes import common_type
from imgops.errors import WriteError
from imgops.io.formats.exr import deflate, meaning, structure
from imgops.io.formats.exr.structure import Channel, Chunk, Part
from imgops.io.formats.shared.encoder import Encoder, WriteRequest


def _channel_types(target: WriteRequest, names: tuple[str, ...]) -> list[str]:
    """Channels of several types are computed in their common one, and each goes back to its own."""
    dtype, own = target.spec.dtype, target.metadata.exr.types if target.metadata.exr else {}
    if own and target.keeps_channel_types and dtype == common_type(*set(own.values())):
        return [own.get(name, dtype if dtype in structure.TYPES else "float32") for name in names]
    if dtype not in structure.TYPES:
        raise WriteError(f"{target.name}: EXR cannot hold {dtype} samples; write .tif or .npy instead")
    return [dtype] * len(names)


def _holds(stored: Array, result: Array) -> bool:
    """Floats may be rounded, but not to infinity."""
    if stored.dtype.kind == "u":
        return np.array_equal(stored, result)
    return stored.dtype == result.dtype or np.array_equal(np.isinf(stored), np.isinf(result))


class ExrEncoder(Encoder):
    rows = structure.CHUNK_ROWS[structure.ZIP]

    def __init__(self, target: WriteRequest) -> None:
        self._target, self._names = target, meaning.names_to_write(target)
        channels = tuple(sorted(map(Channel, self._names, _channel_types(target, self._names))))
        left, top = target.spec.place.window or (target.metadata.exr.window if target.metadata.exr else (0, 0))
        attributes = {**meaning.attributes_to_write(target), **structure.compression_attribute(structure.ZIP)}
        _, rows, columns, _ = target.spec.shape
        self._part = Part(attributes, channels, left, top, columns, rows, tile=None, deep=False)
        self._row = deflate.row_type(channels, columns)

    def _stored_rows(self, band: Array) -> Array:
        rows = np.empty(len(band), self._row)
        for index, name in enumerate(self._names):
            with np.errstate(all="ignore"):
                rows[name] = band[..., index]
            if not _holds(rows[name], band[..., index]):
                raise WriteError(
                    f"{self._target.name}: the channel {name} is {rows[name].dtype.name} and cannot hold its result; "
                    "give --dtype float32, or leave it out with --select c="
                )
        return rows

    def pack(self, region: Region, band: Array) -> list[bytes]:
        rows, chunks = self._stored_rows(band[0]), []
        for start in range(0, len(rows), self.rows):
            some, top = rows[start : start + self.rows], region[1].start + start
            chunk = Chunk(slice(top, top + len(some)), region[2], deflate.compress(some))
            chunks.append(structure.packed_chunk(self._part, chunk))
        return chunks

    def write(self, file: BinaryIO, packed: Iterable[list[bytes]]) -> None:
        header, sizes = structure.packed_header(self._part), list[int]()
        file.write(header)
        table_offset = file.tell()
        file.write(bytes(8 * -(-self._part.rows // self.rows)))
        for chunks in packed:
            file.writelines(chunks)
            sizes.extend(map(len, chunks))
        file.seek(table_offset)
        file.write(structure.packed_table(header, sizes))
        file.seek(0, 2)
