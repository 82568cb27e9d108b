"""YCbCr outside JPEG, or in planes, which tifffile cannot convert. libtiff reads such a page whole."""

from typing import Any

import imagecodecs
from tifffile import TIFF

from imgops.core.arrays import Array
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.tiff.codecs import JPEG, OLD_JPEG, whole_jpeg
from imgops.io.formats.tiff.colour import YCBCR
from imgops.io.formats.tiff.directories import Directory


def needs_libtiff(page: Any) -> bool:
    return page.photometric == YCBCR and (page.compression not in (OLD_JPEG, JPEG) or page.shaped[0] > 1)


def _least_bytes(page: Any, index: int) -> int:
    """The size of a strip or tile once it is decompressed."""
    if page.is_tiled:
        rows, columns = page.tilelength, page.tilewidth
    else:
        tops = range(0, page.imagelength, page.rowsperstrip or page.imagelength)
        rows, columns = min(tops.step, page.imagelength - tops[index % len(tops)]), page.imagewidth
    across, down = page.subsampling or (2, 2)
    blocks = -(-rows // down) * -(-columns // across)
    return blocks * (across * down + 2) if page.shaped[0] == 1 else blocks


def decode(file: SharedFile, directory: Directory) -> Array:
    page = directory.page
    # libtiff's RGB reader goes on past a strip that it cannot decode.
    for index, (offset, count) in enumerate(zip(directory.offsets, directory.counts, strict=True)):
        data = file.read(offset, count)
        if page.compression == JPEG:
            whole_jpeg(page, data)
        elif len(TIFF.DECOMPRESSORS[page.compression](data)) < _least_bytes(page, index):
            raise ValueError("a strip is shorter than its size needs")
    return imagecodecs.tiff_decode(file.read(0, file.size), directory.number, asrgb=True)[..., :3]
