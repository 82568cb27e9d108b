"""An uncompressed TIFF without its samples. A folder's results mostly have the same one, so it is laid out once."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import tifffile

from imgops.io.formats.shared.quiet import captured_logs


class _Blank(NamedTuple):
    settings: bytes  # pickled, which tells apart any two that differ: arrays, and 0.0 from -0.0
    pieces: list[tuple[int, bytes]]  # what is written, and where
    samples_offset: int


class _Recorder(io.RawIOBase):
    """A file that only notes what is written to it, so that gaps take no memory."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self._position = self._size = 0

    def write(self, data: Any) -> int:
        self.pieces.append((self._position, piece := bytes(data)))
        self._position += len(piece)
        self._size = max(self._size, self._position)
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position


_last = _Blank(b"", [], 0)


@contextmanager
def tiff_writer(file: Any, bigtiff: bool) -> Iterator[Any]:
    """After an error the writer is not closed, which would only write more to a file that is given up."""
    with captured_logs():
        writer = tifffile.TiffWriter(tifffile.FileHandle(file, name="", offset=0), bigtiff=bigtiff, ome=False)
        yield writer
        writer.close()


def write_blank(file: BinaryIO, bigtiff: bool, settings: dict[str, Any]) -> int:
    """Write all but the samples, and give their offset. The settings are for tifffile."""
    global _last
    blank, pickled = _last, pickle.dumps((bigtiff, settings))
    if blank.settings != pickled:
        with tiff_writer(recorder := _Recorder(), bigtiff) as writer:
            samples_offset, _ = writer.write(returnoffset=True, **settings)
        blank = _last = _Blank(pickled, recorder.pieces, samples_offset)
    for offset, piece in blank.pieces:
        file.seek(offset)
        file.write(piece)
    return blank.samples_offset
