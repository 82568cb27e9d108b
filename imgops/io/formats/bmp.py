"""Reads and writes BMP.

A file has a file header of 14 bytes, an info header whose size tells its version, perhaps a palette, and the pixels.
Bit masks, if it declares them, say which bits of a pixel belong to each channel. The headers are parsed here.
imagecodecs writes, and decodes files with bit masks and most with 24 bits a pixel. Pillow decodes the other kinds.
"""

import struct
from typing import NamedTuple

import imagecodecs
import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.errors import WriteError
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import Palette
from imgops.io.formats.shared.sources import RasterSource, RowLayout
from imgops.io.metadata.colour_space import D65_WHITE, SRGB_CHUNKS, chunks_from_gamma

# The kinds of compression that are read. RLE is run-length encoding, and BITFIELDS is uncompressed with bit masks.
_UNCOMPRESSED, _RLE8, _RLE4, _BITFIELDS = range(4)

# The headers' sizes in bytes. Version 3 of the info header adds a bit mask for alpha, 4 a colour space, 5 a profile.
_FILE_HEADER = 14
_OS2_HEADER, _V1_HEADER, _V3_HEADER, _V4_HEADER, _V5_HEADER = 12, 40, 56, 108, 124

# Where the info header's fields lie in the file.
_COMPRESSION_OFFSET = 30
_RESOLUTION = slice(38, 46)
_MASKS = slice(54, 70)  # of red, green, blue and alpha
_ALPHA_MASK = slice(66, 70)
_COLOUR_SPACE_TYPE = slice(70, 74)
_ENDPOINTS_OFFSET = 74  # the CIE X, Y and Z of the red, green and blue primaries
_GREEN_GAMMA = slice(114, 118)
_PROFILE_OFFSET = 126  # the ICC profile's offset from the info header, and its size

_BGRA_MASKS = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)


class _Info(NamedTuple):
    """What the file header and the start of the info header say."""

    declared_file_size: int  # many writers get it wrong
    pixel_offset: int
    header_size: int  # of the info header
    columns: int
    rows: int
    is_bottom_up: bool
    bits: int  # for each pixel
    compression: int
    pixels_per_metre: tuple[int, int]  # across and down
    palette_length: int  # 0 if it has as many entries as the bits allow

    @property
    def row_bytes(self) -> int:
        """The size of an uncompressed row, which is padded to a multiple of 32 bits."""
        return (self.columns * self.bits + 31) // 32 * 4


def _parse_info(data: bytes) -> _Info:
    """Parse the headers from a file's first bytes."""
    pixel_offset, header_size = struct.unpack_from("<II", data, 10)
    compression = across = down = palette_length = 0
    if header_size == _OS2_HEADER:
        columns, height, bits = struct.unpack_from("<HHxxH", data, 18)
    else:
        columns, height, bits, compression, across, down, palette_length = struct.unpack_from(
            "<iixxHIxxxxiiI", data, 18
        )
    return _Info(
        declared_file_size=int.from_bytes(data[2:6], "little"),
        pixel_offset=pixel_offset,
        header_size=header_size,
        columns=columns,
        rows=abs(height),
        is_bottom_up=height > 0,
        bits=bits,
        compression=compression,
        pixels_per_metre=(across, down),
        palette_length=palette_length,
    )


def open_source(request: ReadRequest) -> Source:
    """Open a BMP. The usual kind, uncompressed with 24 bits a pixel, is streamed, and others are decoded whole."""
    file = SharedFile(request.file)
    start = file.read(0, min(file.size, _FILE_HEADER + _V1_HEADER))
    info = _parse_info(start)
    _require_readable(request, info, file.size)

    across, down = info.pixels_per_metre
    metadata = Metadata((across / 100, down / 100), "cm") if min(across, down) > 0 else Metadata()
    is_usual_kind = (info.header_size, info.bits, info.compression) == (_V1_HEADER, 24, _UNCOMPRESSED)
    if is_usual_kind and info.pixel_offset >= len(start):
        return _open_streamed(request, file, info, metadata)

    data = request.read_all()
    metadata = _add_colour_space(metadata, data, info.header_size)
    if info.bits > 8:
        return _open_direct_colour(request, data, info, metadata)
    return _open_indexed(request, data, info, metadata)


def _require_readable(request: ReadRequest, info: _Info, file_size: int) -> None:
    """Raise if the image is too large, of an unsupported kind, cut off, or followed by another."""
    request.check_pixel_limit((1, info.rows, max(info.columns, 0)))
    if info.compression > _BITFIELDS or info.bits not in (1, 4, 8, 16, 24, 32):
        raise request.unsupported_error(f"BMP of {info.bits} bits with compression {info.compression}")

    has_run_lengths = info.compression in (_RLE8, _RLE4)
    end = info.declared_file_size if has_run_lengths else info.pixel_offset + info.row_bytes * info.rows
    if file_size < end:
        raise ValueError("it is shorter than its header says")
    request.refuse_image_appended_at(end)
    if info.declared_file_size > end:  # a profile may follow the pixels
        request.refuse_image_appended_at(info.declared_file_size)


def _add_colour_space(metadata: Metadata, data: bytes, header_size: int) -> Metadata:
    """Return the metadata with the colour space that the info header declares, if it declares one."""
    space_type = data[_COLOUR_SPACE_TYPE] if header_size >= _V4_HEADER else None  # its letters are stored in reverse
    if space_type == b"BGRs":  # sRGB
        return metadata._replace(png_colour=SRGB_CHUNKS)
    if space_type == b"DEBM" and header_size >= _V5_HEADER:  # "MBED": an embedded ICC profile
        offset, size = struct.unpack_from("<II", data, _PROFILE_OFFSET)
        return metadata._replace(icc=data[_FILE_HEADER + offset :][:size] or None)
    if space_type == bytes(4):  # calibrated RGB, but most writers leave its numbers 0
        endpoints = np.frombuffer(data, "<i4", 9, _ENDPOINTS_OFFSET).reshape(3, 3)
        gamma = int.from_bytes(data[_GREEN_GAMMA], "little") / 65536
        if gamma and endpoints.sum(axis=1).all():
            primaries = endpoints[:, :2] / endpoints.sum(axis=1, keepdims=True)
            return metadata._replace(png_colour=chunks_from_gamma(gamma, (*D65_WHITE, *primaries.ravel())))
    return metadata


def _open_streamed(request: ReadRequest, file: SharedFile, info: _Info, metadata: Metadata) -> Source:
    """Open an uncompressed image of 24 bits a pixel. Each strip of rows gets headers and is decoded as a small BMP."""

    def decode(rows: Array) -> Array:
        pixel_offset = _FILE_HEADER + _V1_HEADER
        height = len(rows) if info.is_bottom_up else -len(rows)
        file_header = struct.pack("<2sI4xI", b"BM", pixel_offset + rows.size, pixel_offset)
        info_header = struct.pack("<IiiHH24x", _V1_HEADER, info.columns, height, 1, 24)
        return imagecodecs.bmp_decode(b"".join([file_header, info_header, rows.data]))

    header = Header(request.name, ImageSpec((1, info.rows, info.columns, 3), "uint8"), "bmp", metadata)
    return RasterSource(header, file, RowLayout(info.pixel_offset, info.row_bytes, info.is_bottom_up), decode)


def _open_direct_colour(request: ReadRequest, data: bytes, info: _Info, metadata: Metadata) -> Source:
    """Open an image of 16, 24 or 32 bits a pixel, as RGB or RGBA."""
    is_plain_32_bits = (info.bits, info.compression) == (32, _UNCOMPRESSED)
    if is_plain_32_bits and info.header_size >= _V4_HEADER and data[_ALPHA_MASK] == _BGRA_MASKS[-4:]:
        data = _declare_bgra_masks(data)
        info = info._replace(compression=_BITFIELDS)

    has_masks = info.compression == _BITFIELDS
    if has_masks and any(mask.bit_count() > 8 for mask in struct.unpack_from("<3I", data, _MASKS.start)):
        raise request.unsupported_error("BMP with more than 8 bits a channel")
    has_alpha_mask = has_masks and info.header_size >= _V3_HEADER and info.bits != 24
    has_alpha = has_alpha_mask and _has_nonzero_alpha(data, info)
    spec = ImageSpec((1, info.rows, info.columns, 4 if has_alpha else 3), "uint8", has_alpha=has_alpha)

    def decode() -> Array:
        if info.header_size != _OS2_HEADER and (info.bits == 24 or has_masks):
            return imagecodecs.bmp_decode(data)[..., : spec.shape[-1]]
        from PIL.BmpImagePlugin import BmpImageFile

        from imgops.io.formats.shared import pillow

        return pillow.decode_frames(data, BmpImageFile, spec)

    return LazySource(Header(request.name, spec, "bmp", metadata), decode)


def _declare_bgra_masks(data: bytes) -> bytes:
    """Return a copy of an uncompressed 32-bit file that declares bit masks for its channels, so that alpha is read."""
    before_masks = data[:_COMPRESSION_OFFSET] + bytes([_BITFIELDS]) + data[_COMPRESSION_OFFSET + 1 : _MASKS.start]
    return before_masks + _BGRA_MASKS + data[_MASKS.stop :]


def _has_nonzero_alpha(data: bytes, info: _Info) -> bool:
    """Return whether any pixel has a bit of the alpha mask set.

    Many writers declare an alpha mask and leave its bits 0, so viewers show such an image as opaque.
    """
    pixel_bytes = info.bits // 8
    strides = (info.row_bytes, pixel_bytes)
    pixels = np.ndarray((info.rows, info.columns), f"<u{pixel_bytes}", data, info.pixel_offset, strides)
    used_bits = int(np.bitwise_or.reduce(pixels, axis=None))
    return bool(used_bits & int.from_bytes(data[_ALPHA_MASK], "little"))


def _open_indexed(request: ReadRequest, data: bytes, info: _Info, metadata: Metadata) -> Source:
    """Open an image that has a palette: as its colours, or under --palette-index as its indices."""
    palette_offset = _FILE_HEADER + info.header_size
    entry_bytes = 3 if info.header_size == _OS2_HEADER else 4
    entries = min(info.palette_length or 2**info.bits, (info.pixel_offset - palette_offset) // entry_bytes)
    palette_bytes = entries * entry_bytes

    def decode_indices() -> Array:
        from PIL.BmpImagePlugin import BmpImageFile

        from imgops.io.formats.shared import pillow

        # Pillow takes a grey palette to mean 8 bits a pixel, or 1, so it is given a coloured one instead.
        coloured_palette = (b"\1\2" * palette_bytes)[:palette_bytes]
        patched = data[:palette_offset] + coloured_palette + data[palette_offset + palette_bytes :]
        with pillow.open_image(patched, BmpImageFile) as image:
            return np.asarray(image)

    if request.options.palette_index:
        spec = ImageSpec((1, info.rows, info.columns, 1), "uint8")
        return LazySource(Header(request.name, spec, "bmp", metadata), decode_indices)
    bgr_entries = np.frombuffer(data, np.uint8, palette_bytes, palette_offset).reshape(-1, entry_bytes)
    palette = Palette.of(bgr_entries[:, 2::-1])
    header = Header(request.name, palette.spec(info.rows, info.columns), "bmp", metadata)
    return LazySource(header, lambda: palette.expand(decode_indices()))


def encoder(request: WriteRequest) -> Encoder:
    """Return an encoder for an uncompressed BMP with the result's resolution."""
    dpi = request.metadata.dpi or (0, 0)
    pixels_per_metre = [round(dots / 0.0254) if dots < 5e7 else 0 for dots in dpi]  # it must fit into 31 bits

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = pages[0]
        if request.spec.has_alpha and not samples[..., -1].any():
            raise WriteError(f"{request.name}: a wholly transparent BMP reads as opaque; write .png or .tif instead")
        if samples.shape[-1] == 2:  # BMP has alpha only with colour
            samples = np.ascontiguousarray(samples[..., [0, 0, 0, 1]])
        data = imagecodecs.bmp_encode(samples[..., 0] if samples.shape[-1] == 1 else samples)
        resolution = struct.pack("<ii", *pixels_per_metre)
        return [bytes(data[: _RESOLUTION.start]), resolution, memoryview(data)[_RESOLUTION.stop :]]

    return WholeEncoder(request.spec, encode, request.spec.nbytes)
