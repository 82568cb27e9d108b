"""EXIF in a TIFF result: text among the first page's tags, and the camera's and GPS directories after the samples."""

import struct
from typing import BinaryIO

import tifffile

from imgops.core.header import Metadata
from imgops.io.formats.shared import exif
from imgops.io.formats.shared.metadata import carried_exif
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.tags import Tag

_LONG8 = 16


def _stand_in(pointer: int) -> int:
    """tifffile writes no pointer to an EXIF directory, so the tag before it keeps its place."""
    return pointer - 1


class CameraTags:
    def __init__(self, metadata: Metadata) -> None:
        carried = carried_exif(metadata)
        self._texts = {code: tag for code, tag in carried.main.items() if code in exif.DESCRIPTIVE}
        directories = {exif.CAMERA: carried.camera, exif.GPS: carried.gps}
        self._directories = {pointer: directory for pointer, directory in directories.items() if directory}

    def of_first_page(self) -> list[Tag]:
        texts = [tags.text_tag(code, tag.data) for code, tag in self._texts.items()]
        return texts + [Tag(_stand_in(pointer), tags.LONG, 1, 0) for pointer in self._directories]

    def append_directories(self, file: BinaryIO) -> None:
        if not self._directories:
            return
        tiff = tifffile.TiffFile(file, name="", offset=0, is_ome=False)
        layout, kind = ("HHQQ", _LONG8) if tiff.is_bigtiff else ("HHII", tags.LONG)
        for pointer, directory in self._directories.items():
            file.write(bytes(file.seek(0, 2) % 2))
            offset = file.tell()
            file.write(exif.directory_bytes(directory, offset, tiff.byteorder, tiff.is_bigtiff))
            file.seek(tiff.pages.first.tags[_stand_in(pointer)].offset)
            file.write(struct.pack(tiff.byteorder + layout, pointer, kind, 1, offset))
