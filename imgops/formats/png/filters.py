"""Undoes PNG's row filters. kornia-rs does it fastest, so rows are handed to it as a small uncompressed PNG.

The Paeth filter is serial and takes most of the time, so what a screenshot merely repeats is never handed over.
"""

import struct

import imagecodecs
import kornia_rs
import numpy as np

from imgops.formats.png.chunks import END, Layout, chunk_parts
from imgops.model import Array

NONE, SUB, UP, AVERAGE, PAETH = range(5)
_STORED_BLOCK = 65535
_CELL_PIXELS = 16
_MOST_RUNS = 24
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


def _by_library(filtered: Array, above: Array | None, pixel_bytes: int) -> Array:
    depth, colour_type, mode = _TWINS[pixel_bytes]
    lead = [] if above is None else [memoryview(b"\0" + above.tobytes())]
    shape = len(filtered) + len(lead), (filtered.shape[1] - 1) // pixel_bytes
    pixels = chunk_parts(b"IDAT", *_stored(*lead, filtered.reshape(-1).data))
    twin = b"".join([Layout(*shape[::-1], depth, colour_type).start(), *pixels, END])
    if depth == 16:
        samples = kornia_rs.io.decode_image_png_u16(twin, shape, mode).astype(">u2").view(np.uint8)
    else:
        samples = kornia_rs.io.decode_image_png_u8(twin, shape, mode)
    return samples.reshape(shape[0], -1)[len(lead) :]


def _busy_runs(filtered: Array, above: Array, pixel_bytes: int) -> list[list[int]]:
    """The stretches of bytes in which something happens, each ending in one cell where nothing does.

    Where the row above is of one colour and all residuals are 0, every filter but Average repeats the pixel to
    the left, so all that follows such a cell is a copy of it.
    """
    busy = filtered[:, 1:].max(axis=0) > 0
    busy[pixel_bytes:] |= above[pixel_bytes:] != above[:-pixel_bytes]
    cell = _CELL_PIXELS * pixel_bytes
    while True:
        cells = np.logical_or.reduceat(busy, np.arange(0, busy.size, cell))
        kept = np.concatenate([[False, True], cells[1:] | cells[:-1], [False]])
        edges = np.flatnonzero(kept[1:] != kept[:-1]) * cell
        if len(edges) <= 2 * _MOST_RUNS:
            return np.minimum(edges, busy.size).reshape(-1, 2).tolist()
        cell *= 2


def _without_flat_columns(filtered: Array, above: Array, pixel_bytes: int, out: Array) -> None:
    runs = [[0, above.size]] if (filtered[:, 0] == AVERAGE).any() else _busy_runs(filtered, above, pixel_bytes)
    narrow = np.concatenate([filtered[:, :1], *(filtered[:, 1 + start : 1 + end] for start, end in runs)], axis=1)
    decoded = _by_library(narrow, np.concatenate([above[start:end] for start, end in runs]), pixel_bytes)
    for (start, end), (following, _) in zip(runs, [*runs[1:], [above.size, 0]], strict=True):
        out[:, start:end], decoded = decoded[:, : end - start], decoded[:, end - start :]
        flat = end - _CELL_PIXELS * pixel_bytes
        while end < following:  # double the flat stretch until the gap is full
            size = min(end - flat, following - end)
            out[:, end : end + size] = out[:, flat : flat + size].copy()
            end += size


def unfilter(filtered: Array, above: Array | None, pixel_bytes: int, out: Array | None = None) -> Array:
    """Rows of bytes, each led by its filter's number, as the bytes they stand for. `above` is the row before."""
    if above is None or 4 * np.count_nonzero(glimpse := filtered[::16]) > glimpse.size:
        rows = _by_library(filtered, above, pixel_bytes)
        if out is None:
            return rows
        out[...] = rows
        return out
    # Under Up and Paeth, a row of zeros is the row above.
    kinds = filtered[:, 0]
    new = (filtered[:, 1:].max(axis=1) > 0) | ((kinds != UP) & (kinds != PAETH))
    distinct = np.empty((1 + np.count_nonzero(new), above.size), np.uint8)
    distinct[0] = above
    if len(distinct) > 1:
        _without_flat_columns(filtered[new], above, pixel_bytes, distinct[1:])
    return distinct.take(np.cumsum(new), axis=0, out=out, mode="clip")
