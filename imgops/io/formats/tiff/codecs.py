"""Decodes a TIFF's compressed chunks, which are its strips or tiles, for `rows.py`.

tifffile decodes most chunks, but would misread some in JPEG, WebP and LERC (Esri's compression for rasters). It also
cannot convert YCbCr to RGB if that is not JPEG, or is planar (each sample of a pixel has its own chunks). Such a page
goes to libtiff whole.

tifffile's `page.shaped` is (planes, depth, rows, columns, samples per pixel within a plane).
"""

from collections.abc import Callable
from functools import partial

import imagecodecs
import numpy as np
from tifffile import TIFF

from imgops.core.arrays import Array
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tiff.colour import RGB, YCBCR
from imgops.io.formats.tiff.directories import TiffDirectory
from imgops.io.formats.tiff.geotiff import is_geotiff
from imgops.io.formats.tiff.tags import TiffPage

# Takes a chunk's bytes and its index in the page, and returns an array of rows, columns and samples.
ChunkDecoder = Callable[[bytes, int], Array]

# Values of the Compression tag.
OLD_JPEG = 6
JPEG = 7
_LERC = 34887
_WEBP = 50001

# libjpeg converts nothing if its input and output colour spaces are the same. This gives one for each sample count.
_JPEG_COLOUR_SPACES = {1: "GRAYSCALE", 2: "UNKNOWN", 3: "RGB", 4: "CMYK"}


def chunk_decoder(request: ReadRequest, page: TiffPage) -> ChunkDecoder:
    """Return the function that decodes a page's strips or tiles. Raise a ReadError if its encoding is not supported."""
    try:
        page.decode(None, 0)  # this also builds tifffile's decoder, before several threads need it
    except (ValueError, NotImplementedError) as error:
        raise request.unsupported_error(f"this TIFF's encoding ({error})") from None

    is_big_endian = page.parent.byteorder == ">"
    if page.compression == _LERC and is_big_endian and page.dtype.itemsize > 1:
        from imgops.io.formats.unreadable import GDAL_ADVICE

        raise request.unsupported_error("LERC in a big-endian TIFF", GDAL_ADVICE)
    # GDAL stores 24-bit integers in the opposite byte order to the file's. Only GeoTIFF tags show that GDAL wrote it.
    if page.bitspersample == 24 and page.dtype.kind != "f":
        samples_are_little_endian = is_geotiff(page.parent.pages.first) == is_big_endian
        if samples_are_little_endian:
            advice = "save it with 32 bits from the program that made it"
            raise request.unsupported_error("this byte order for 24-bit integers", advice)

    decoders = {OLD_JPEG: _decode_old_jpeg, JPEG: _decode_jpeg, _WEBP: _decode_webp, _LERC: _decode_lerc}
    return partial(decoders.get(page.compression, _decode_with_tifffile), page)


def _decode_with_tifffile(page: TiffPage, data: bytes, index: int) -> Array:
    """Decode a strip or tile with tifffile, and drop its depth axis."""
    chunk, _, _ = page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    return chunk[0]


def _standalone_jpeg(page: TiffPage, data: bytes) -> bytes:
    """Return a strip or tile as a JPEG of its own. Raise if it lacks pixels, which the decoder would make up."""
    from imgops.io.formats.jpeg.decoding import repair_stream

    return repair_stream(data, page.jpegtables)


def _decode_jpeg(page: TiffPage, data: bytes, index: int) -> Array:
    """Decode a JPEG strip or tile. Its colours are converted only if the page is RGB or YCbCr with three samples."""
    if page.jpegheader:  # the tiles are pieces of one stream
        return _decode_with_tifffile(page, data, index)
    stream = _standalone_jpeg(page, data)
    samples = page.shaped[-1]
    if samples == 3 and page.photometric in (RGB, YCBCR):
        return _decode_with_tifffile(page, stream, index)
    colour_space = _JPEG_COLOUR_SPACES.get(samples, "UNKNOWN")
    return np.atleast_3d(imagecodecs.jpeg_decode(stream, colorspace=colour_space, outcolorspace=colour_space))


def _decode_old_jpeg(page: TiffPage, data: bytes, index: int) -> Array:
    """Decode a strip or tile of TIFF 6.0's obsolete kind of JPEG, after checking that it is complete."""
    return _decode_with_tifffile(page, _standalone_jpeg(page, data), index)


def _append_alpha(colours: Array, is_opaque: Array | bool) -> Array:
    """Return the colours with an alpha of 255 where `is_opaque` is true, and of 0 elsewhere."""
    alpha = np.where(np.broadcast_to(is_opaque, colours.shape[:2]), np.uint8(255), np.uint8(0))
    return np.dstack([colours, alpha])


def _decode_webp(page: TiffPage, data: bytes, index: int) -> Array:
    """Decode a WebP strip or tile, and restore the alpha that WebP leaves out if it is all opaque."""
    samples = imagecodecs.webp_decode(data)
    return _append_alpha(samples, True) if samples.shape[-1] == page.shaped[-1] - 1 else samples


def _decode_lerc(page: TiffPage, data: bytes, index: int) -> Array:
    """Decode a LERC strip or tile.

    LERC has a mask of valid pixels, in which libtiff stores NaN, or an alpha that is only 0 or 255.
    """
    samples, is_valid = imagecodecs.lerc_decode(data, masks=True)
    if is_valid is not None and is_valid.ndim == 3:  # there is a plane and a mask for each sample
        samples = np.moveaxis(samples, 0, -1)
        is_valid = np.moveaxis(is_valid, 0, -1)
    samples = np.atleast_3d(samples)
    if is_valid is not None:
        is_valid = np.atleast_3d(is_valid)
        samples = np.where(is_valid, samples, samples.dtype.type(np.nan if samples.dtype.kind == "f" else 0))
    if samples.dtype == np.uint8 and samples.shape[-1] == page.shaped[-1] - 1:
        return _append_alpha(samples, True if is_valid is None else is_valid[..., 0])
    return samples


def needs_libtiff(page: TiffPage) -> bool:
    """Return whether a page is YCbCr that tifffile cannot convert, because it is not JPEG or is planar."""
    return page.photometric == YCBCR and (page.compression not in (OLD_JPEG, JPEG) or page.shaped[0] > 1)


def decode_with_libtiff(file: SharedFile, directory: TiffDirectory) -> Array:
    """Decode a whole YCbCr page to RGB."""
    page = directory.page
    # libtiff's RGB reader carries on past a strip that it cannot decode, so each one is checked first.
    for index, (offset, count) in enumerate(zip(directory.offsets, directory.byte_counts, strict=True)):
        data = file.read(offset, count)
        if page.compression == JPEG:
            _standalone_jpeg(page, data)
        elif len(TIFF.DECOMPRESSORS[page.compression](data)) < _ycbcr_chunk_bytes(page, index):
            raise ValueError("a strip is shorter than its size needs")
    return imagecodecs.tiff_decode(file.read(0, file.size), directory.number, asrgb=True)[..., :3]


def _ycbcr_chunk_bytes(page: TiffPage, index: int) -> int:
    """Return the fewest bytes that a YCbCr strip or tile must have once it is decompressed."""
    if page.is_tiled:
        rows, columns = page.tilelength, page.tilewidth
    else:
        strip_tops = range(0, page.imagelength, page.rowsperstrip or page.imagelength)
        rows = min(strip_tops.step, page.imagelength - strip_tops[index % len(strip_tops)])
        columns = page.imagewidth

    # A block of `across` × `down` pixels has a Y for every pixel, and one Cb and one Cr for them all. A chunk of a
    # planar page has at least one byte for each block.
    across, down = page.subsampling or (2, 2)
    blocks = -(-rows // down) * -(-columns // across)  # both are rounded up
    return blocks * (across * down + 2) if page.shaped[0] == 1 else blocks
