"""Undoes PNG's row filters. kornia-rs does it fastest, so rows are handed to it as a small uncompressed PNG."""

import struct

import imagecodecs
import kornia_rs
import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.png.chunks import END, Layout, chunk_parts

NONE, SUB, UP, AVERAGE, PAETH = range(5)
_STORED_BLOCK = 65535
# A filter depends only on the bytes in a pixel, so every layout has a twin that kornia-rs knows.
_TWINS = {
    1: (8, 0, "mono"),
    2: (16, 0, "mono"),
    3: (8, 2, "rgb"),
    4: (8, 6, "rgba"),
    6: (16, 2, "rgb"),
    8: (16, 6, "rgba"),
}


def _stored(*stretches: memoryview) -> list[bytes | memoryview]:
    """A zlib stream that holds these bytes uncompressed, in pieces."""
    stream: list[bytes | memoryview] = [b"\x78\x01"]
    adler = 1
    for stretch in stretches:
        adler = imagecodecs.deflate_adler32(stretch, adler)  # type: ignore[arg-type]
        for start in range(0, len(stretch), _STORED_BLOCK):
            block = stretch[start : start + _STORED_BLOCK]
            stream += struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block
    return [*stream, b"\x01\0\0\xff\xff", adler.to_bytes(4)]  # an empty last block


def unfilter(filtered: Array, above: bytes, pixel_bytes: int) -> Array:
    """Rows of bytes, each led by its filter's number, as the bytes they stand for. `above` is the row before."""
    depth, colour_type, mode = _TWINS[pixel_bytes]
    lead = [memoryview(b"\0" + above)] if above else []
    shape = len(filtered) + len(lead), (filtered.shape[1] - 1) // pixel_bytes
    pixels = chunk_parts(b"IDAT", *_stored(*lead, filtered.reshape(-1).data))
    twin = b"".join([Layout(*shape[::-1], depth, colour_type).start(), *pixels, END])
    if depth == 16:
        samples = kornia_rs.io.decode_image_png_u16(twin, shape, mode).astype(">u2").view(np.uint8)
    else:
        samples = kornia_rs.io.decode_image_png_u8(twin, shape, mode)
    return samples.reshape(shape[0], -1)[len(lead) :]
