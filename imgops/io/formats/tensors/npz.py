"""NumPy's .npz: a ZIP archive of NPY files. A tensor is read whole, as its checksum covers all of it."""

import struct
import zipfile
from math import prod

import numpy as np
from isal import isal_zlib

from imgops.core.arrays import Array, as_samples
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tensors import container, npy

_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field that follow it
_ENCRYPTED = 1
_BEST_DEFLATE_RATIO = 1032


def _entries(request: ReadRequest) -> list[tuple[str, zipfile.ZipInfo]]:
    with zipfile.ZipFile(request.file) as archive:
        files = [entry for entry in archive.infolist() if not entry.is_dir()]
        offsets = [entry.header_offset for entry in archive.infolist()]
    if offsets and min(offsets) > 0:  # of archives that follow each other, zipfile sees only the last
        raise request.unsupported("an NPZ file with other data before its archive", "save each to a file of its own")
    return [(entry.filename.removesuffix(".npy"), entry) for entry in files]


def members(request: ReadRequest) -> list[str]:
    return list(container.index_of(request, _entries))


def _content(file: SharedFile, entry: zipfile.ZipInfo, count: int) -> bytes | memoryview:
    """An entry's first bytes. zipfile's own reader would parse the archive's whole directory for each tensor."""
    name_length, extra_length = _LOCAL_HEADER.unpack(file.read(entry.header_offset, _LOCAL_HEADER.size))
    start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if start + entry.compress_size > file.size or entry.file_size > _BEST_DEFLATE_RATIO * entry.compress_size:
        raise ValueError("it is shorter than its directory says")
    if entry.compress_type == zipfile.ZIP_STORED:
        file.read_into(start, stored := np.empty(min(count, entry.compress_size), np.uint8))
        return stored.data
    enough = 2 * count + 1024  # noise grows a little when it is deflated
    deflated = file.read(start, min(enough, entry.compress_size))
    return isal_zlib.decompressobj(-isal_zlib.MAX_WBITS).decompress(deflated, count)


def open_source(request: ReadRequest) -> Source:
    entry: zipfile.ZipInfo = container.chosen(request, container.index_of(request, _entries))
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & _ENCRYPTED:
        raise request.unsupported("this compression or encryption", "save it with numpy.savez_compressed")
    if not entry.filename.endswith(".npy"):
        raise request.unsupported("an entry that is no NPY file", "save the arrays with numpy.savez")
    file = SharedFile(request.file)
    layout = npy.read_layout(request, bytes(_content(file, entry, npy.LONGEST_HEADER)), entry.file_size)
    request.limit((prod(layout.shape) or 1,))

    def decode() -> Array:
        content = _content(file, entry, entry.file_size + 1)
        if len(content) != entry.file_size or isal_zlib.crc32(content) != entry.CRC:
            raise ValueError("a tensor's length or checksum is not what the directory says")
        samples = np.ndarray(
            layout.shape, layout.dtype, content, layout.offset, order="F" if layout.transposed else "C"
        )
        return as_samples(samples, request.name)

    return LazySource(layout.header(request), decode)
