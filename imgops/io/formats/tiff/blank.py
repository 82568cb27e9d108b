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


class _RecordedBlank(NamedTuple):
    """What tifffile wrote for one blank TIFF."""

    settings: bytes  # pickled, so that arrays can be compared and 0.0 differs from -0.0
    writes: list[tuple[int, bytes]]  # the offset and the bytes of each write
    samples_offset: int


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


_last_blank = _RecordedBlank(b"", [], 0)


def write_blank(file: BinaryIO, bigtiff: bool, settings: dict[str, Any]) -> int:
    """Write all of a TIFF but its samples, and return their offset. The settings are for `TiffWriter.write`."""
    global _last_blank
    blank = _last_blank  # read once, because another thread may replace it
    pickled_settings = pickle.dumps((bigtiff, settings))
    if blank.settings != pickled_settings:
        recorder = _WriteRecorder()
        with open_tiff_writer(recorder, bigtiff) as writer:
            samples_offset, _ = writer.write(returnoffset=True, **settings)
        blank = _last_blank = _RecordedBlank(pickled_settings, recorder.writes, samples_offset)

    for offset, piece in blank.writes:
        file.seek(offset)
        file.write(piece)
    return blank.samples_offset
