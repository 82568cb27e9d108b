"""Finds where a PNG ends in a file that may hold several, from the lengths of its chunks alone.

`concatenated` uses this to find pages. The IDAT chunks hold the pixels, and the IEND chunk ends a PNG.
"""

import os
from typing import BinaryIO

from imgops.io.formats.png.chunks import HEAD_BYTES, OVERHEAD_BYTES, SIGNATURE, START_BYTES, read_layout
from imgops.io.formats.shared.reading import ImageSpan


def _read_chunk_head(file: BinaryIO, position: int) -> tuple[bytes, int]:
    """Return the kind of the chunk at this offset, and its size including its length, kind and checksum."""
    file.seek(position)
    head = file.read(HEAD_BYTES)
    return head[4:], int.from_bytes(head[:4]) + OVERHEAD_BYTES


def find_span(file: BinaryIO, start: int) -> ImageSpan:
    """Find the end of the PNG that starts at this offset. Raise ValueError if its header is invalid."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(start)
    layout = read_layout(file.read(START_BYTES))

    position = start + START_BYTES
    has_iend = False
    while not has_iend:
        kind, chunk_bytes = _read_chunk_head(file, position)
        if not kind.isalpha() or position + chunk_bytes > file_size:
            break
        position += chunk_bytes
        has_iend = kind == b"IEND"
    return ImageSpan(start, position, has_iend, layout.height * layout.width * layout.channels)


def seems_single_png(file: BinaryIO) -> bool:
    """Return whether the first PNG ends where the file does, judging by only a few reads.

    Writers cut the pixels into chunks of one size, so this jumps to the last offset at which such a chunk could be. The
    answer is wrong only if another PNG happens to have a chunk of that size at that very offset.
    """
    file_size = file.seek(0, os.SEEK_END)
    position = len(SIGNATURE)
    while True:
        kind, chunk_bytes = _read_chunk_head(file, position)
        if not kind.isalpha() or kind == b"IEND":
            return position + chunk_bytes == file_size
        chunks_that_fit = (file_size - position) // chunk_bytes
        if kind == b"IDAT" and chunks_that_fit > 1:
            last_position = position + (chunks_that_fit - 1) * chunk_bytes
            if _read_chunk_head(file, last_position) == (kind, chunk_bytes):
                position = last_position
        position += chunk_bytes
