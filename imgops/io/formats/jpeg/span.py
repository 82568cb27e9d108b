"""Finds where a JPEG ends in a file that may hold several, and which further images it lists as parts of itself.

`concatenated` uses this to find pages. Phones put a preview, a depth map or a gain map (for HDR screens) after a photo,
and list it in the photo's XMP or Multi-Picture Format (MPF) segment. Such images are not pages. `segments` explains
markers, segments and scans.
"""

import os
import re
import struct
from collections.abc import Sequence
from typing import BinaryIO

import stringzilla

from imgops.io.formats.jpeg import segments
from imgops.io.formats.jpeg.segments import END, START, FrameHeader, JpegSegment
from imgops.io.formats.shared.reading import ImageSpan

_SEARCH_BYTES = 256 << 10
_MPF = b"MPF\0"  # starts the segment in which MPO and Ultra HDR files list their images
_MP_ENTRIES_TAG = 0xB002  # the MPF tag that has an entry for each image
_CAMERA_MAKE_TAG = 271
_MP_ENTRY_BYTES = 16
_MULTI_FRAME_CLASS = 2  # the views of a stereo pair or a panorama, which are images in their own right
# Google's list in XMP, which gives gain maps, depth maps and videos by their lengths.
_ITEM_LENGTH = re.compile(rb"""Item:Length\s*(?:=\s*["']|>)\s*(\d{1,18})""")
# A start marker and the first bytes of a short segment. No quantization table looks like that, as none has a zero.
_START_OF_HEADER = re.compile(rb"\xff\xd8\xff[\xc0-\xfe]\0")
_START_OF_HEADER_BYTES = 5


def find_end(file: BinaryIO) -> tuple[int, bool]:
    """Return the offset at which the JPEG ends, and whether it has an end marker. The file must be at a scan's data.

    Without an end marker it ends where the next JPEG starts, or with the file. Neither marker can occur in a scan.
    """
    position = file.tell()
    while len(piece := file.read(_SEARCH_BYTES)) >= len(END):
        # Every JPEG is searched, and stringzilla takes a tenth of the time of bytes.find.
        end = stringzilla.find(piece, END)
        next_start = stringzilla.find(piece, START)
        if end >= 0 and not 0 <= next_start < end:
            return position + end + len(END), True
        if next_start >= 0:
            return position + next_start, False
        position = file.seek(position + len(piece) - 1)  # a marker may lie across two pieces
    return position + len(piece), False


def _parse_mpf_index(index: bytes) -> list[tuple[int, int]]:
    """Return the length and offset of each image that an MPF index lists as a part of the first."""
    from imgops.io.metadata import exif

    tags = exif.parse_block(index)  # it is laid out like EXIF
    entries = tags.main[_MP_ENTRIES_TAG].data if _MP_ENTRIES_TAG in tags.main else b""
    parts = []
    for start in range(0, len(entries) - _MP_ENTRY_BYTES + 1, _MP_ENTRY_BYTES):
        attributes, length, offset = struct.unpack_from(f"{tags.order}III", entries, start)
        is_first_image = offset == 0
        image_class = (attributes >> 16) & 0xFF
        if not is_first_image and image_class != _MULTI_FRAME_CLASS:
            parts.append((length, offset))
    return parts


def _has_camera_make(header_segments: Sequence[JpegSegment]) -> bool:
    """Return whether the EXIF block names the maker of a camera."""
    block = segments.find_exif(header_segments)
    if block is None:
        return False
    from imgops.io.metadata import exif

    return _CAMERA_MAKE_TAG in exif.parse_block(block).main


def _may_hold_thumbnail(segment: JpegSegment) -> bool:
    """Return whether a segment may rightly contain another JPEG, as any APP (metadata) segment but JFIF's may."""
    is_jfif = segment.marker == segments.APP0 and segment.body.startswith(segments.JFIF)
    return segments.APP0 <= segment.marker <= segments.APP15 and not is_jfif


def _require_no_other_jpeg(file: BinaryIO, start: int) -> None:
    """Raise ValueError if another JPEG starts between this offset and the file's position. The position is kept.

    A JPEG that is cut off inside its header would otherwise borrow the rest from the next JPEG.
    """
    end = file.tell()
    file.seek(start)
    match = _START_OF_HEADER.search(file.read(end - start + _START_OF_HEADER_BYTES - 1))
    file.seek(end)
    if match:
        raise ValueError("its header is broken off")


def _ends_inside_a_jpeg(file: BinaryIO, segment: JpegSegment) -> bool:
    """Return whether a JPEG starts in the segment that was just read and runs on past it, with no marker in between.

    A thumbnail ends within its segment, or goes on in the next one.
    """
    next_byte = file.read(1)
    file.seek(-len(next_byte), os.SEEK_CUR)
    return next_byte != b"\xff" and segment.body.rfind(segments.SIGNATURE) > segment.body.rfind(END)


def find_span(file: BinaryIO, start: int) -> ImageSpan:
    """Find the end and the listed parts of the JPEG at this offset. Raise ValueError if its header is invalid."""
    header_segments: list[JpegSegment] = []
    part_starts: set[int] = set()
    part_lengths: set[int] = set()

    segment_start = file.seek(start + len(START))
    for segment in segments.read_segments_to_scan(file):
        header_segments.append(segment)
        if not _may_hold_thumbnail(segment) or _ends_inside_a_jpeg(file, segment):
            _require_no_other_jpeg(file, segment_start)
        segment_start = file.tell()

        if segment.marker == segments.APP2 and segment.body.startswith(_MPF):
            index = segment.body.removeprefix(_MPF)
            index_start = file.tell() - len(index)  # its offsets count from here
            for length, offset in _parse_mpf_index(index):
                part_starts.add(index_start + offset)
                part_lengths.add(length)
        elif segment.marker == segments.APP1:
            part_lengths.update(map(int, _ITEM_LENGTH.findall(segment.body)))

    frame = FrameHeader.find(header_segments)
    end, has_end_marker = find_end(file)
    sample_count = frame.rows * frame.columns * len(frame.components)
    is_photo = bool(part_lengths) or _has_camera_make(header_segments)
    return ImageSpan(
        start, end, has_end_marker, sample_count, is_photo, frozenset(part_starts), frozenset(part_lengths)
    )
