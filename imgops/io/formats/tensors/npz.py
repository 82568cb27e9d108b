"""Reads NumPy's .npz, a ZIP archive of NPY files. A tensor is read whole, because its checksum covers all of it."""

import struct
import zipfile
from math import prod

import numpy as np
from isal import isal_zlib

from imgops.core.arrays import Array, as_samples
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tensors import npy, storage

# The header before each entry's data. It ends with the lengths of the name and the extra field that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED_FLAG = 1
_MAX_DEFLATE_RATIO = 1032  # no data can be compressed further


def list_keys(request: ReadRequest) -> list[str]:
    """Return the keys of the archive's tensors, in stored order."""
    return list(storage.load_index(request, _read_index))


def open_source(request: ReadRequest) -> Source:
    """Open the tensor that the request names, or the archive's only one."""
    entry = storage.find_entry(request, storage.load_index(request, _read_index))
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & _ENCRYPTED_FLAG:
        raise request.unsupported_error("this compression or encryption", "save it with numpy.savez_compressed")
    if not entry.filename.endswith(".npy"):
        raise request.unsupported_error("an entry that is not an NPY file", "save the arrays with numpy.savez")

    file = SharedFile(request.file)
    layout = npy.parse_layout(request, bytes(_read_entry(file, entry, npy.MAX_HEADER_BYTES)), entry.file_size)
    request.check_pixel_limit((prod(layout.shape) or 1,))  # an empty tensor is not a damaged one

    def decode() -> Array:
        content = _read_entry(file, entry, entry.file_size + 1)  # one byte more shows whether it is too long
        if len(content) != entry.file_size or isal_zlib.crc32(content) != entry.CRC:
            raise ValueError("a tensor's length or checksum is not what the directory says")
        samples = np.ndarray(
            layout.shape, layout.dtype, content, layout.offset, order="F" if layout.fortran_order else "C"
        )
        return as_samples(samples, request.name)

    return LazySource(layout.build_header(request), decode)


def _read_index(request: ReadRequest) -> list[tuple[str, zipfile.ZipInfo]]:
    """Return the key of each file in the archive, with its entry in the archive's directory (its list of files)."""
    with zipfile.ZipFile(request.file) as archive:
        entries = archive.infolist()
    first_offset = min((entry.header_offset for entry in entries), default=0)
    if first_offset > 0:  # if archives are concatenated, zipfile would see only the last
        raise request.unsupported_error(
            "an NPZ file with other data before its archive", "save each to a file of its own"
        )
    return [(entry.filename.removesuffix(".npy"), entry) for entry in entries if not entry.is_dir()]


def _read_entry(file: SharedFile, entry: zipfile.ZipInfo, count: int) -> bytes | memoryview:
    """Return up to `count` bytes from the start of an entry, decompressed.

    zipfile's own reader would parse the archive's whole directory for each tensor.
    """
    name_length, extra_length = _LOCAL_HEADER.unpack(file.read(entry.header_offset, _LOCAL_HEADER.size))
    start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if start + entry.compress_size > file.size or entry.file_size > _MAX_DEFLATE_RATIO * entry.compress_size:
        raise ValueError("it is shorter than its directory says")

    if entry.compress_type == zipfile.ZIP_STORED:
        stored = np.empty(min(count, entry.compress_size), np.uint8)
        file.read_into(start, stored)
        return stored.data
    enough_deflated_bytes = 2 * count + 1024  # random data grows a little when it is deflated
    deflated = file.read(start, min(enough_deflated_bytes, entry.compress_size))
    return isal_zlib.decompressobj(-isal_zlib.MAX_WBITS).decompress(deflated, count)  # negative: it has no zlib header
