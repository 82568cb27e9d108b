"""Finds where a JPEG ends, and which further images it lists as parts of itself."""

import os
import re
import struct
from collections.abc import Sequence
from typing import BinaryIO

import stringzilla

from imgops.io.formats.jpeg import segments
from imgops.io.formats.jpeg.segments import END, START, Frame, Segment
from imgops.io.formats.shared.span import Span

_SEARCH_BYTES = 256 << 10
_MPF = b"MPF\0"  # the Multi-Picture Format, in which MPO and Ultra HDR files list their images
_MP_ENTRIES, _CAMERA_MAKE = 0xB002, 271  # tags
_MP_ENTRY_BYTES = 16
_MULTI_FRAME = 2  # the class of the views of a stereo pair or a panorama, which are pictures in their own right
# Google's container in XMP, which lists gain maps, depth maps and videos by their lengths.
_ITEM_LENGTH = re.compile(rb"""Item:Length\s*(?:=\s*["']|>)\s*(\d{1,18})""")
# A start marker and the head of a short segment. No quantization table looks like that, as none has a zero.
_START_OF_HEADER = re.compile(rb"\xff\xd8\xff[\xc0-\xfe]\0")
_START_OF_HEADER_BYTES = 5
_LAST_APP = 0xEF


def find_end(file: BinaryIO) -> tuple[int, bool]:
    """Search on from a scan's data. Return where the JPEG ends, and whether that is after an end marker.

    Without one it ends where the next JPEG starts, or with the file. Neither marker can occur among a scan's codes.
    """
    position = file.tell()
    while len(piece := file.read(_SEARCH_BYTES)) >= len(END):
        # Every JPEG is searched, and stringzilla takes a tenth of the time of bytes.find.
        end, next_start = stringzilla.find(piece, END), stringzilla.find(piece, START)
        if end >= 0 and not 0 <= next_start < end:
            return position + end + len(END), True
        if next_start >= 0:
            return position + next_start, False
        position = file.seek(position + len(piece) - 1)  # a marker may lie across two pieces
    return position + len(piece), False


def _listed_by_mpf(index: bytes) -> list[tuple[int, int]]:
    """Return the length and offset of each image that an MPF index lists as a part of the first."""
    from imgops.io.formats.shared import exif

    tags = exif.read(index)  # it is laid out like EXIF
    entries = tags.main[_MP_ENTRIES].data if _MP_ENTRIES in tags.main else b""
    starts = range(0, len(entries) - _MP_ENTRY_BYTES + 1, _MP_ENTRY_BYTES)
    listed = []
    for start in starts:
        attributes, length, offset = struct.unpack_from(f"{tags.order}III", entries, start)
        is_first, image_class = offset == 0, attributes >> 16 & 0xFF
        if not is_first and image_class != _MULTI_FRAME:
            listed.append((length, offset))
    return listed


def _names_a_camera(head: Sequence[Segment]) -> bool:
    block = segments.exif_among(head)
    if block is None:
        return False
    from imgops.io.formats.shared import exif

    return _CAMERA_MAKE in exif.read(block).main


def _may_hold_thumbnail(segment: Segment) -> bool:
    is_jfif = segment.marker == segments.APP0 and segment.body.startswith(segments.JFIF)
    return segments.APP0 <= segment.marker <= _LAST_APP and not is_jfif


def _require_own_bytes(file: BinaryIO, start: int) -> None:
    """Raise if another JPEG starts between this offset and the file's position, which is kept.

    A frame that is cut off inside its header would otherwise borrow the rest from the next frame.
    """
    end = file.tell()
    file.seek(start)
    found = _START_OF_HEADER.search(file.read(end - start + _START_OF_HEADER_BYTES - 1))
    file.seek(end)
    if found:
        raise ValueError("its header is broken off")


def _ends_inside_a_jpeg(file: BinaryIO, segment: Segment) -> bool:
    """Tell whether a JPEG starts in the segment that was just read and runs on past it, with no marker in between.

    A thumbnail ends within its segment, or goes on in the next one.
    """
    next_byte = file.read(1)
    file.seek(-len(next_byte), os.SEEK_CUR)
    return next_byte != b"\xff" and segment.body.rfind(segments.SIGNATURE) > segment.body.rfind(END)


def find_span(file: BinaryIO, start: int) -> Span:
    """Find the end of the JPEG that starts at this offset. Raise ValueError if its header is invalid."""
    segment_start = file.seek(start + len(START))
    head, starts, lengths = list[Segment](), set[int](), set[int]()
    for segment in segments.up_to_scan(file):
        head.append(segment)
        if not _may_hold_thumbnail(segment) or _ends_inside_a_jpeg(file, segment):
            _require_own_bytes(file, segment_start)
        segment_start = file.tell()
        if segment.marker == segments.APP2 and segment.body.startswith(_MPF):
            index = segment.body.removeprefix(_MPF)
            index_start = file.tell() - len(index)  # its offsets count from here
            for length, offset in _listed_by_mpf(index):
                starts.add(index_start + offset)
                lengths.add(length)
        elif segment.marker == segments.APP1:
            lengths.update(map(int, _ITEM_LENGTH.findall(segment.body)))
    frame = Frame.among(head)
    end, closed = find_end(file)
    samples = frame.rows * frame.columns * len(frame.components)
    is_photo = bool(lengths) or _names_a_camera(head)
    return Span(start, end, closed, samples, is_photo, frozenset(starts), frozenset(lengths))
