"""Parses and builds the marker segments of a JPEG file: its frame header, its scan headers and its metadata.

A marker is 0xFF and one more byte. A segment is a marker, a length of two bytes, and a body. The frame header (SOF,
start of frame) declares the image's size and its components, which are its channels. The compressed pixels come in one
or more scans, each of which follows a scan header. APP segments hold metadata. The terms are those of ITU-T T.81.
"""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from imgops.core.header import Metadata
from imgops.io.metadata.exif_xmp import build_exif_block, build_xmp_packet, merge_exif

START, END = b"\xff\xd8", b"\xff\xd9"  # the markers SOI and EOI (start and end of image), which have no body
SIGNATURE = START + b"\xff"
LONGEST_SIDE = 65500  # in pixels, for libjpeg

# Markers, by the byte after 0xFF.
APP0, APP1, APP2, APP14, APP15 = 0xE0, 0xE1, 0xE2, 0xEE, 0xEF
SCAN, RESTART_INTERVAL, COMMENT = 0xDA, 0xDD, 0xFE
HUFFMAN_TABLES, ARITHMETIC_TABLES, QUANTIZATION_TABLES = 0xC4, 0xCC, 0xDB
FRAMES = set(range(0xC0, 0xD0)) - {HUFFMAN_TABLES, 0xC8, ARITHMETIC_TABLES}  # SOF0 to SOF15; 0xC8 is reserved
JPEG_LS_FRAME = 0xF7  # the frame header of JPEG-LS, a different format with the same signature

# The identifiers with which the bodies of APP segments start. JFIF's has the resolution, and Adobe's the colour model.
JFIF, ADOBE = b"JFIF\0", b"Adobe"
_ICC, _XMP = b"ICC_PROFILE\0", b"http://ns.adobe.com/xap/1.0/\0"

_MOST_BODY_BYTES = 65533
_ICC_NUMBERING_BYTES = 2  # each part of a profile starts with its number and the number of parts
_JFIF_UNITS = ("none", "inch", "cm")
_MARKER = re.compile(rb"\xff[^\0\1\xd0-\xd7\xff]")  # a marker that starts a segment, or START or END
_SEARCH_BYTES = 4096
# A component's sampling factors give its resolution relative to the others: 0x21 is 2 across and 1 down. simplejpeg
# accepts the usual ones for the first component if the next two have 0x11, and the rare ones for all three.
_USUAL_SAMPLING = (0x11, 0x21, 0x12, 0x22, 0x41, 0x14)
_RARE_SAMPLING = ((0x22, 0x12, 0x12), (0x22, 0x21, 0x21), (0x21, 0x21, 0x21), (0x12, 0x12, 0x12))


class JpegSegment(NamedTuple):
    """A marker segment."""

    marker: int  # the byte after 0xFF
    body: bytes

    def to_bytes(self) -> bytes:
        """Return the segment as it is stored, with its marker and length."""
        return struct.pack(">BBH", 0xFF, self.marker, len(self.body) + 2) + self.body


class FrameHeader(NamedTuple):
    """The SOF segment, which declares the image's size and components. Its marker says how they are coded."""

    marker: int
    precision: int  # the bits in a sample
    rows: int
    columns: int
    components: bytes  # the identifier of each
    sampling: bytes  # each component's sampling factors: across in the high four bits, down in the low

    @classmethod
    def find(cls, segments: list[JpegSegment]) -> "FrameHeader":
        """Parse the first SOF among these segments. Raise ValueError if there is none, or it is invalid."""
        for marker, body in segments:
            if marker in FRAMES:
                # Six bytes, of which the last counts the components, are followed by three for each component.
                if len(body) <= 6 or len(body) != 6 + 3 * body[5]:
                    raise ValueError("its header is invalid")
                precision, rows, columns = struct.unpack_from(">BHH", body)
                return cls(marker, precision, rows, columns, components=body[6::3], sampling=body[7::3])
        raise ValueError("it has no frame")

    def to_segment(self, original: JpegSegment) -> JpegSegment:
        """Return a SOF segment that has this header's size, and the components of the `original` SOF segment."""
        size = struct.pack(">BHH", self.precision, self.rows, self.columns)
        return JpegSegment(self.marker, size + original.body[len(size) :])

    @property
    def is_progressive(self) -> bool:
        """Whether each scan holds only some of the frequency coefficients, or some of their bits."""
        return self.marker & 3 == 2

    @property
    def is_lossless(self) -> bool:
        """Whether the samples are coded by prediction, and not by the lossy discrete cosine transform."""
        return self.marker & 3 == 3

    @property
    def is_hierarchical(self) -> bool:
        """Whether the frame holds differences from an earlier, coarser version of the image."""
        return bool(self.marker & 4)

    @property
    def is_arithmetic(self) -> bool:
        """Whether the scans are compressed by arithmetic coding, and not by the usual Huffman coding."""
        return bool(self.marker & 8)

    @property
    def largest_sampling(self) -> tuple[int, int]:
        """The largest sampling factors of any component, across and down."""
        return max(factors >> 4 for factors in self.sampling), max(factors & 15 for factors in self.sampling)

    @property
    def suits_simplejpeg(self) -> bool:
        """Whether simplejpeg can decode the image. Unlike imagecodecs, it can be made to stop at a warning."""
        if self.precision != 8 or self.is_lossless or len(self.components) not in (1, 3, 4):
            return False
        first, *others = self.sampling
        if not others:
            return True
        second, third, *black = others
        if black and black != [first]:
            return False
        return first in _USUAL_SAMPLING and (second == third == 0x11 or (first, second, third) in _RARE_SAMPLING)


def _read_next_marker(file: BinaryIO) -> int:
    """Return the next marker, and leave the file after it. Like libjpeg, skip any stray bytes before it."""
    piece = file.read(2)
    while not (match := _MARKER.search(piece)):
        next_piece = file.read(_SEARCH_BYTES)
        if not next_piece:
            raise ValueError("it ends before its pixels do")
        piece = piece[-1:] + next_piece  # a marker may lie across two pieces
    file.seek(match.end() - len(piece), os.SEEK_CUR)
    return match[0][1]


def read_segments_to_scan(file: BinaryIO) -> Iterator[JpegSegment]:
    """Yield the segments from the file's position through the next scan header, and leave the file at its data."""
    marker = None
    while marker != SCAN:
        marker = _read_next_marker(file)
        if marker == END[1]:
            raise ValueError("a scan is missing")
        size = int.from_bytes(file.read(2)) - 2  # the length includes its own two bytes
        if marker == START[1] or size < 0 or len(body := file.read(size)) < size:
            raise ValueError("its header is broken off")
        yield JpegSegment(marker, body)


def find_exif(segments: Sequence[JpegSegment]) -> bytes | None:
    """Return the first EXIF block, if there is one."""
    return next((body for marker, body in segments if marker == APP1 and body.startswith(b"Exif\0")), None)


def read_metadata(segments: list[JpegSegment]) -> Metadata:
    """Return the resolution, ICC profile, XMP and EXIF that these segments hold."""
    return _parse_metadata(tuple([segment for segment in segments if APP0 <= segment.marker <= APP2]))


@lru_cache(maxsize=4)
def _parse_metadata(segments: tuple[JpegSegment, ...]) -> Metadata:
    """Return the metadata in these segments. Files with the same segments get one object, and so share their plan."""
    metadata = Metadata()
    profile_parts = []
    for marker, body in segments:
        if marker == APP0 and body.startswith(JFIF) and len(body) >= 12:
            unit, across, down = struct.unpack_from(">BHH", body, 7)  # after the identifier and the version
            says_only_square_pixels = not unit and across == down
            if across and down and unit < len(_JFIF_UNITS) and not says_only_square_pixels:
                metadata = metadata._replace(resolution=(across, down), resolution_unit=_JFIF_UNITS[unit])
        elif marker == APP1 and body.startswith(_XMP) and not metadata.xmp:
            metadata = metadata._replace(xmp=body.removeprefix(_XMP))
        elif marker == APP2 and body.startswith(_ICC):
            profile_parts.append(body.removeprefix(_ICC))

    profile_parts.sort(key=lambda part: part[:1])  # by number. Parts that all have one number stay in the file's order.
    profile = b"".join(part[_ICC_NUMBERING_BYTES:] for part in profile_parts)
    return merge_exif(metadata._replace(icc=profile or None), find_exif(segments))


def build_jfif_segment(dpi: tuple[float, float] | None = None) -> JpegSegment:
    """Return a JFIF 1.1 segment without a thumbnail. It declares square pixels if `dpi` is None or does not fit it."""
    densities = [round(dots) for dots in dpi or ()]
    if densities and min(densities) > 0 and max(densities) <= 0xFFFF:
        unit = _JFIF_UNITS.index("inch")
    else:
        unit, densities = _JFIF_UNITS.index("none"), [1, 1]
    return JpegSegment(APP0, JFIF + b"\1\1" + struct.pack(">BHHH", unit, *densities, 0))


def _build_profile_segments(profile: bytes) -> list[JpegSegment]:
    """Split an ICC profile into numbered segments. Return none if it would need more than one byte can count."""
    part_bytes = _MOST_BODY_BYTES - len(_ICC) - _ICC_NUMBERING_BYTES
    parts = [profile[start : start + part_bytes] for start in range(0, len(profile), part_bytes)]
    if len(parts) > 255:
        return []
    return [JpegSegment(APP2, _ICC + bytes([number, len(parts)]) + part) for number, part in enumerate(parts, start=1)]


def build_metadata_segments(metadata: Metadata) -> bytes:
    """Return the segments that follow the start marker. Metadata that is too large for them is left out."""
    segments = [build_jfif_segment(metadata.dpi)]
    if exif := build_exif_block(metadata):
        segments.append(JpegSegment(APP1, exif))
    if xmp := build_xmp_packet(metadata):
        segments.append(JpegSegment(APP1, _XMP + xmp))
    segments += _build_profile_segments(metadata.icc or b"")
    return b"".join(segment.to_bytes() for segment in segments if len(segment.body) <= _MOST_BODY_BYTES)
