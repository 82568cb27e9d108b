"""Recognises a file whose header has been parsed before, in another file.

The frames of a folder often have the same header, byte for byte. A parser that is given a `RecordingFile` leaves a
record of every byte that it looked at. If another file has the same size and the same bytes in those places, parsing it
would make the same checks and give the same result, so that result can be used again.
"""

import io
import os
from typing import Any, BinaryIO, NamedTuple

from imgops.io.formats.shared.file_arrays import SharedFile


class HeaderBytes(NamedTuple):
    """The parts of a file that a parser has read."""

    file_size: int
    pieces: list[tuple[int, bytes]]  # each with its offset

    def are_in(self, file: SharedFile) -> bool:
        """Return whether another file has the same size, and the same bytes in these places."""
        if file.size != self.file_size:
            return False
        return all(file.read(offset, len(piece)) == piece for offset, piece in self.pieces)


class RecordingFile(io.RawIOBase):
    """Reads from an open file, and keeps what was read. It has no `fileno`, so no read can get past it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._reads: list[tuple[int, bytes]] = []
        self.name = file.name  # tifffile looks at the extension

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the file's position, and record that."""
        view = memoryview(buffer).cast("B")
        piece = self.read(len(view))
        view[: len(piece)] = piece
        return len(piece)

    def read(self, size: int | None = -1) -> bytes:
        """Read up to `size` bytes from the file's position, and record them."""
        offset = self._file.tell()
        piece = self._file.read(-1 if size is None else size)
        if piece:
            self._reads.append((offset, piece))
        return piece

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def header_bytes(self) -> HeaderBytes:
        """Return what has been read so far, with the pieces that touch or overlap joined into one."""
        pieces: list[tuple[int, bytearray]] = []
        end = -1  # of the last of `pieces`
        for offset, piece in sorted(self._reads):
            if offset > end:
                pieces.append((offset, bytearray(piece)))
            else:
                pieces[-1][1].extend(piece[end - offset :])
            end = max(end, offset + len(piece))
        return HeaderBytes(self.seek(0, os.SEEK_END), [(offset, bytes(piece)) for offset, piece in pieces])
