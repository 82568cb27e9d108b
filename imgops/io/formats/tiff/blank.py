"""Writes a blank TIFF: an uncompressed one with all its tags, and a gap where its samples will go.

`writer.py` then fills the gap. The outputs of a folder mostly have the same size, type and tags. So tifffile's writes
for the last blank are recorded, and are replayed for as long as the settings stay the same.
"""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import tifffile

from imgops.io.formats.shared.codec_warnings import capture_logs


@contextmanager
def open_tiff_writer(file: Any, bigtiff: bool) -> Iterator[Any]:
    """Yield a `tifffile.TiffWriter` on an open file, and close it unless there is an error.

    After an error the file is discarded, and closing the writer would only write more to it.
    """
    with capture_logs():
        writer = tifffile.TiffWriter(tifffile.FileHandle(file, name="", offset=0), bigtiff=bigtiff, ome=False)
        yield writer
        writer.close()


class BlankTiff(NamedTuple):
    """What tifffile wrote for one blank TIFF."""

    writes: list[tuple[int, bytes]]  # the offset and the bytes of each write
    samples_offset: int

    def write(self, file: BinaryIO) -> None:
        """Write all of the TIFF but its samples."""
        for offset, piece in self.writes:
            file.seek(offset)
            file.write(piece)


class _WriteRecorder(io.RawIOBase):
    """A file that only records what is written to it, so that the gap for the samples takes no memory."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self._position = 0
        self._size = 0

    def write(self, data: Any) -> int:
        piece = bytes(data)
        self.writes.append((self._position, piece))
        self._position += len(piece)
        self._size = max(self._size, self._position)
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position


_last_blank = b"", BlankTiff([], 0)  # with its settings, pickled so that arrays can be compared and 0.0 is not -0.0


def lay_out_blank(bigtiff: bool, settings: dict[str, Any]) -> BlankTiff:
    """Return the blank for these settings of `TiffWriter.write`. It is the last one again if they are the same."""
    global _last_blank
    last_settings, blank = _last_blank  # read once, because another thread may replace it
    pickled_settings = pickle.dumps((bigtiff, settings))
    if last_settings != pickled_settings:
        recorder = _WriteRecorder()
        with open_tiff_writer(recorder, bigtiff) as writer:
            samples_offset, _ = writer.write(returnoffset=True, **settings)
        blank = BlankTiff(recorder.writes, samples_offset)
        _last_blank = pickled_settings, blank
    return blank
