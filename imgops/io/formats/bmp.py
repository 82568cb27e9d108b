"""BMP: palettes and run lengths by Pillow, bit masks by imagecodecs."""

import struct

import imagecodecs
import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.errors import WriteError
from imgops.io.formats.shared.colour import SRGB_CHUNKS, gamma_chunks
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest
from imgops.io.formats.shared.raster import RasterSource, StoredRows
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import Palette

_PLAIN, _RLE8, _RLE4, _MASKS = range(4)
_OS2_HEADER, _USUAL_HEADER, _ALPHA_HEADER, _V4_HEADER, _V5_HEADER = 12, 40, 56, 108, 124  # their sizes
_FILE_HEADER = 14  # comes before any of those
_BGRA_MASKS = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_D65 = (0.3127, 0.329)


def _indices(data: bytes, start: int, size: int) -> Array:
    from PIL.BmpImagePlugin import BmpImageFile

    from imgops.io.formats.shared import pillow

    # Pillow takes a grey palette to mean 8 bits a pixel, or 1, so it is shown a coloured one.
    with pillow.opened(data[:start] + (b"\1\2" * size)[:size] + data[start + size :], BmpImageFile) as image:
        return np.asarray(image)


def _direct(data: bytes, spec: ImageSpec, header_size: int, bits: int) -> Array:
    if header_size != _OS2_HEADER and (bits == 24 or spec.alpha or data[30] == _MASKS):
        return imagecodecs.bmp_decode(data)[..., : spec.shape[-1]]
    from PIL.BmpImagePlugin import BmpImageFile

    from imgops.io.formats.shared import pillow

    return pillow.decode_frames(data, BmpImageFile, spec)


def _with_colour(metadata: Metadata, data: bytes, header_size: int) -> Metadata:
    space = data[70:74] if header_size >= _V4_HEADER else None
    if space == b"BGRs":
        return metadata._replace(png_colour=SRGB_CHUNKS)
    if space == b"DEBM" and header_size >= _V5_HEADER:
        start, size = struct.unpack_from("<II", data, 126)
        return metadata._replace(icc=data[_FILE_HEADER + start :][:size] or None)
    if space == bytes(4):  # calibrated, but most writers leave the numbers 0
        primaries, gamma = np.frombuffer(data, "<i4", 9, 74).reshape(3, 3), int.from_bytes(data[114:118], "little")
        if gamma and primaries.sum(axis=1).all():
            points = primaries[:, :2] / primaries.sum(axis=1, keepdims=True)
            return metadata._replace(png_colour=gamma_chunks(gamma / 65536, (*_D65, *points.ravel())))
    return metadata


def _has_alpha(data: bytes, offset: int, rows: int, columns: int, bits: int) -> bool:
    """Many writers state an alpha mask and leave its bits 0, so viewers take that for opaque."""
    size = bits // 8
    pixels = np.ndarray((rows, columns), f"<u{size}", data, offset, (-(-columns * size // 4) * 4, size))
    return bool(int(np.bitwise_or.reduce(pixels, axis=None)) & int.from_bytes(data[66:70], "little"))


def _in_bands(header: Header, file: SharedFile, stored: StoredRows) -> Source:
    """For 24 bits a pixel. Each band is decoded as a BMP of its own."""

    def decode(rows: Array) -> Array:
        offset, height = _FILE_HEADER + _USUAL_HEADER, len(rows) if stored.upwards else -len(rows)
        start = struct.pack("<2sI4xI", b"BM", offset + rows.size, offset)
        layout = struct.pack("<IiiHH24x", _USUAL_HEADER, header.spec.shape[2], height, 1, 24)
        return imagecodecs.bmp_decode(b"".join([start, layout, rows.data]))

    return RasterSource(header, file, stored, decode)


def open_source(request: ReadRequest) -> Source:
    file = SharedFile(request.file)
    data = file.read(0, min(file.size, _FILE_HEADER + _USUAL_HEADER))
    offset, header_size = struct.unpack_from("<II", data, 10)
    compression = across = down = used = 0
    if header_size == _OS2_HEADER:
        columns, rows, bits = struct.unpack_from("<HHxxH", data, 18)
    else:
        columns, rows, bits, compression, across, down, used = struct.unpack_from("<iixxHIxxxxiiI", data, 18)
    rows, upwards, row_bytes = abs(rows), rows > 0, -(-columns * bits // 32) * 4
    request.limit((1, rows, max(columns, 0)))
    if compression > _MASKS or bits not in (1, 4, 8, 16, 24, 32):
        raise request.unsupported(f"BMP of {bits} bits with compression {compression}")
    packed = compression in (_RLE8, _RLE4)
    stated_length = int.from_bytes(data[2:6], "little")  # many writers get it wrong
    end = stated_length if packed else offset + row_bytes * rows
    if file.size < end:
        raise ValueError("it is shorter than its header says")
    request.refuse_image_at(end)
    if stated_length > end:  # a profile may follow the pixels
        request.refuse_image_at(stated_length)
    metadata = Metadata((across / 100, down / 100), "cm") if min(across, down) > 0 else Metadata()
    if (header_size, bits, compression) == (_USUAL_HEADER, 24, _PLAIN) and offset >= len(data):
        header = Header(request.name, ImageSpec((1, rows, columns, 3), "uint8"), "bmp", metadata)
        return _in_bands(header, file, StoredRows(offset, row_bytes, upwards))
    data = request.read_all()
    metadata = _with_colour(metadata, data, header_size)
    if bits > 8:
        if (bits, compression) == (32, _PLAIN) and header_size >= _V4_HEADER and data[66:70] == _BGRA_MASKS[12:]:
            data, compression = data[:30] + bytes([_MASKS]) + data[31:54] + _BGRA_MASKS + data[70:], _MASKS
        masks = struct.unpack_from("<3I", data, 54) if compression == _MASKS else ()
        if any(mask.bit_count() > 8 for mask in masks):
            raise request.unsupported("BMP with more than 8 bits a channel")
        states_alpha = bool(masks) and header_size >= _ALPHA_HEADER and bits != 24
        alpha = states_alpha and _has_alpha(data, offset, rows, columns, bits)
        spec = ImageSpec((1, rows, columns, 3 + alpha), "uint8", alpha=alpha)
        return LazySource(Header(request.name, spec, "bmp", metadata), lambda: _direct(data, spec, header_size, bits))
    start, entry = _FILE_HEADER + header_size, 3 if header_size == _OS2_HEADER else 4
    size = min(used or 2**bits, (offset - start) // entry) * entry
    if request.options.palette_index:
        spec = ImageSpec((1, rows, columns, 1), "uint8")
        return LazySource(Header(request.name, spec, "bmp", metadata), lambda: _indices(data, start, size))
    palette = Palette.of(np.frombuffer(data, np.uint8, size, start).reshape(-1, entry)[:, 2::-1])
    header = Header(request.name, palette.spec(rows, columns), "bmp", metadata)
    return LazySource(header, lambda: palette.expand(_indices(data, start, size)))


def encoder(target: WriteRequest) -> Encoder:
    dpi = target.metadata.dpi or (0, 0)
    per_metre = [round(dots / 0.0254) if dots < 5e7 else 0 for dots in dpi]

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = pages[0]
        if target.spec.alpha and not samples[..., -1].any():
            raise WriteError(f"{target.name}: a wholly transparent BMP reads as opaque; write .png or .tif instead")
        if samples.shape[-1] == 2:  # BMP has alpha only with colour
            samples = np.ascontiguousarray(samples[..., [0, 0, 0, 1]])
        data = imagecodecs.bmp_encode(samples[..., 0] if samples.shape[-1] == 1 else samples)
        return [bytes(data[:38]), struct.pack("<ii", *per_metre), memoryview(data)[46:]]

    return WholeEncoder(target.spec, encode, target.spec.nbytes)
