"""Writes EXIF into a TIFF. It is imported only for an output that has EXIF.

EXIF's descriptive texts, such as the artist, are ordinary tags of the first page. The camera's settings and the GPS
position each have a directory (a table of tags), which is appended after the samples. tifffile does not write the tags
that point to those directories, so placeholder tags are written and then overwritten.
"""

import os
import struct
from typing import BinaryIO

import tifffile

from imgops.core.header import Metadata
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.tags import ExtraTag
from imgops.io.metadata import exif
from imgops.io.metadata.exif_xmp import exif_for_output


def _placeholder_code(pointer_code: int) -> int:
    """Return the code of the tag that stands in for a pointer. Being just one lower, it sorts to the same place."""
    return pointer_code - 1


class TiffExifWriter:
    """Adds the EXIF that is still true of an output to its TIFF: first `first_page_tags`, then `append_directories`."""

    def __init__(self, metadata: Metadata) -> None:
        copied = exif_for_output(metadata)
        self._texts = {code: tag for code, tag in copied.main.items() if code in exif.DESCRIPTIVE_TAGS}
        directories = {exif.EXIF_POINTER: copied.camera, exif.GPS_POINTER: copied.gps}
        self._directories = {code: directory for code, directory in directories.items() if directory}

    def first_page_tags(self) -> list[ExtraTag]:
        """Return the tags to write with the first page: the texts, and a placeholder for each directory's pointer."""
        texts = [tags.text_tag(code, tag.data) for code, tag in self._texts.items()]
        return texts + [ExtraTag(_placeholder_code(code), tags.LONG, 1, 0) for code in self._directories]

    def append_directories(self, file: BinaryIO) -> None:
        """Append the directories to the finished TIFF, and replace each placeholder by the pointer to its directory."""
        if not self._directories:
            return
        tiff = tifffile.TiffFile(file, name="", offset=0, is_ome=False)
        entry_format, pointer_type = ("HHQQ", tags.LONG8) if tiff.is_bigtiff else ("HHII", tags.LONG)
        for code, directory in self._directories.items():
            if file.seek(0, os.SEEK_END) % 2:  # a directory must start at an even offset
                file.write(b"\0")
            offset = file.tell()
            file.write(exif.pack_directory(directory, offset, tiff.byteorder, tiff.is_bigtiff))
            file.seek(tiff.pages.first.tags[_placeholder_code(code)].offset)
            file.write(struct.pack(tiff.byteorder + entry_format, code, pointer_type, 1, offset))
