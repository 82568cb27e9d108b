"""Finds where a PNG ends, from the lengths of its chunks alone."""

import os
from typing import BinaryIO

from imgops.io.formats.png.chunks import FRAME_BYTES, HEAD_BYTES, SIGNATURE, START_BYTES, read_layout
from imgops.io.formats.shared.span import Span


def _chunk_at(file: BinaryIO, position: int) -> tuple[bytes, int]:
    """Return the kind of the chunk at this offset, and its size with its length, kind and checksum."""
    file.seek(position)
    head = file.read(HEAD_BYTES)
    return head[4:], int.from_bytes(head[:4]) + FRAME_BYTES


def find_span(file: BinaryIO, start: int) -> Span:
    """Find the end of the PNG that starts at this offset. Raise ValueError if its header is invalid."""
    size = file.seek(0, os.SEEK_END)
    file.seek(start)
    layout = read_layout(file.read(START_BYTES))
    position, closed = start + START_BYTES, False
    while not closed:
        kind, chunk_bytes = _chunk_at(file, position)
        if not kind.isalpha() or position + chunk_bytes > size:
            break
        position, closed = position + chunk_bytes, kind == b"IEND"
    return Span(start, position, closed, layout.height * layout.width * layout.channels)


def seems_alone(file: BinaryIO) -> bool:
    """Tell, with a few reads, whether the first PNG ends where the file does.

    Writers cut the pixels into chunks of one size, so this jumps to the last place where such a chunk could be. The
    answer is wrong only if another PNG happens to have a chunk of that size at that very offset.
    """
    size, position = file.seek(0, os.SEEK_END), len(SIGNATURE)
    while True:
        kind, chunk_bytes = _chunk_at(file, position)
        if not kind.isalpha() or kind == b"IEND":
            return position + chunk_bytes == size
        if kind == b"IDAT" and (fitting := (size - position) // chunk_bytes) > 1:
            last = position + (fitting - 1) * chunk_bytes
            if _chunk_at(file, last) == (kind, chunk_bytes):
                position = last
        position += chunk_bytes
