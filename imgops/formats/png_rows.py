"""PNG's rows, decoded front to back in bounded memory.

No fast library decodes a PNG in bands, so the two steps are taken apart: libdeflate or ISA-L inflates, and
kornia-rs undoes the filters of a band that is handed to it as a small uncompressed PNG.
"""

import struct
from collections.abc import Iterable
from weakref import WeakSet, WeakValueDictionary

import imagecodecs
import kornia_rs
import numpy as np
from isal import igzip_lib

from imgops.formats.png_chunks import END, Layout, chunk_parts
from imgops.formats.samples import unpack_bits
from imgops.model import Array

_STORED_BLOCK = 65535
_RECENT_PIECES = 24
_PIECE_BYTES = 512 << 10  # what is inflated and unfiltered at a time stays in the cache
_ONE_SHOT_BYTES = 4 << 20  # libdeflate is the faster, but cannot stop part way
# A filter depends only on the bytes in a pixel, so every layout has a twin that kornia-rs knows.
_TWINS = {
    1: (8, 0, "mono"),
    2: (16, 0, "mono"),
    3: (8, 2, "rgb"),
    4: (8, 6, "rgba"),
    6: (16, 2, "rgb"),
    8: (16, 6, "rgba"),
}


def _unfilter(layout: Layout, above: bytes, filtered: bytes) -> Array:
    """Filtered rows as their stored bytes, or as 16-bit samples. `above` is the row before them, if any."""
    pixel_bytes = max(1, layout.channels * layout.depth // 8)
    depth, colour_type, mode = _TWINS[pixel_bytes]
    shape = len(filtered) // (layout.row_bytes + 1) + bool(above), layout.row_bytes // pixel_bytes
    stream: list[bytes | memoryview] = [b"\x78\x01"]
    for rows in map(memoryview, (b"\0" + above, filtered) if above else (filtered,)):
        for start in range(0, len(rows), _STORED_BLOCK):
            block = rows[start : start + _STORED_BLOCK]
            stream += struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block
    stream.append(b"\x01\0\0\xff\xff\0\0\0\0")  # kornia-rs reads no Adler-32; the inflater checked the file's own
    twin = b"".join([Layout(shape[1], shape[0], depth, colour_type).start(), *chunk_parts(b"IDAT", *stream), END])
    decode = kornia_rs.io.decode_image_png_u16 if depth == 16 else kornia_rs.io.decode_image_png_u8
    return np.asarray(decode(twin, shape, mode)).reshape(shape[0], -1)[bool(above) :]


class _Recent(dict[int, tuple[bytes, bytes, Array]]):
    """The last pieces unfiltered, by their first row, shared by the passes over pictures of one layout.

    Two screenshots are mostly the same bytes, and the second pass then need not unfilter them again.
    """

    def __init__(self) -> None:
        self.passes: WeakSet[Rows] = WeakSet()

    def unfilter(self, layout: Layout, top: int, above: bytes, filtered: bytes) -> Array:
        if (known := self.pop(top, None)) and known[:2] == (above, filtered):
            return known[2]
        rows = _unfilter(layout, above, filtered)
        if not known and len(self.passes) > 1 and len(rows) < layout.height:
            self[top] = above, filtered, rows
            for old in list(self)[:-_RECENT_PIECES]:
                self.pop(old, None)
        return rows


_recent: WeakValueDictionary[Layout, _Recent] = WeakValueDictionary()


def _big_endian(rows: Array) -> Array:
    return rows.astype(">u2").view(np.uint8) if rows.itemsize == 2 else rows


class Rows:
    """One pass over a PNG that is not interlaced. Samples come as stored: not scaled, not looked up."""

    def __init__(self, layout: Layout, compressed: Iterable[memoryview]) -> None:
        self._layout, self._compressed = layout, iter(compressed)
        self._inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        self._above = b""
        self.position = 0
        self._recent = _recent.setdefault(layout, _Recent())
        self._recent.passes.add(self)

    def _inflate(self, size: int) -> bytes:
        """So many more bytes, or fewer where the stream ends."""
        parts = []
        while size and not self._inflater.eof:
            more = next(self._compressed, None) if self._inflater.needs_input else b""
            parts.append(self._inflater.decompress(more or b"", size))
            if more is None and not parts[-1] and not self._inflater.eof:
                raise ValueError("its pixels end early")
            size -= len(parts[-1])
        return b"".join(parts)

    def _filtered(self, count: int) -> bytes:
        size, last = count * (self._layout.row_bytes + 1), self.position + count == self._layout.height
        if last and not self.position and size <= _ONE_SHOT_BYTES:
            stream = b"".join(self._compressed)
            try:
                return imagecodecs.deflate_decode(stream, out=size)  # type: ignore[return-value]
            except imagecodecs.DeflateError:
                self._compressed = iter([memoryview(stream)])  # ISA-L says why, or passes over surplus bytes
        filtered = self._inflate(size)
        if last:
            while self._inflate(_PIECE_BYTES):  # on to the stream's checksum
                pass
            list(self._compressed)  # and those of any chunks after it
        return filtered

    def _piece(self, count: int) -> Array:
        layout, filtered = self._layout, self._filtered(count)
        if len(filtered) != count * (layout.row_bytes + 1):
            raise ValueError("its pixels end early")
        rows = self._recent.unfilter(layout, self.position, self._above, filtered)
        self._above, self.position = _big_endian(rows[-1]).tobytes(), self.position + count
        if layout.depth < 8:
            rows = unpack_bits(rows, layout.depth, layout.width)
        elif rows.itemsize * 8 != layout.depth:
            rows = _big_endian(rows) if layout.depth == 8 else rows.view(">u2").astype(np.uint16)
        return rows.reshape(count, layout.width, layout.channels)

    def read(self, count: int) -> Array:
        """The next rows."""
        layout = self._layout
        if count * layout.row_bytes <= (_ONE_SHOT_BYTES if count == layout.height else _PIECE_BYTES):
            return self._piece(count)
        out = np.empty((count, layout.width, layout.channels), np.uint16 if layout.depth == 16 else np.uint8)
        step = max(1, _PIECE_BYTES // layout.row_bytes)
        for top in range(0, count, step):
            out[top : top + step] = self._piece(min(step, count - top))
        return out


def decode_whole(layout: Layout, compressed: Iterable[memoryview]) -> Array:
    """All the rows, as stored. libpng takes over where they are interlaced."""
    if not layout.interlaced:
        return Rows(layout, compressed).read(layout.height)
    from imgops.formats.quiet import captured_logs

    plain = layout._replace(colour_type=0) if layout.colour_type == 3 else layout
    with captured_logs() as warnings:
        rows = imagecodecs.png_decode(b"".join([plain.start(), *chunk_parts(b"IDAT", *compressed), END]))
    if any("data check" in record.getMessage() for record in warnings):
        raise ValueError("a checksum does not match")
    if layout.depth < 8:  # libpng has scaled them
        rows //= 255 // (2**layout.depth - 1)
    return rows.reshape(layout.height, layout.width, layout.channels)
