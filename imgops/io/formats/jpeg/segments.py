"""JPEG's container: segments, the frame's layout, and the metadata in them."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from imgops.core.header import Metadata
from imgops.io.formats.shared.metadata import exif_block, with_exif, xmp_packet

START, END = b"\xff\xd8", b"\xff\xd9"
SIGNATURE = START + b"\xff"
APP0, APP1, APP2, APP14, SCAN, RESTART_INTERVAL = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA, 0xDD
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
JPEG_LS_FRAME = 0xF7
JFIF, ADOBE = b"JFIF\0", b"Adobe"
_ICC, _XMP = b"ICC_PROFILE\0", b"http://ns.adobe.com/xap/1.0/\0"
LONGEST_SIDE = 65500  # for libjpeg
_SEGMENT_BYTES = 65533
_UNITS = ("none", "inch", "cm")
_MARKER = re.compile(rb"\xff[^\0\1\xd0-\xd7\xff]")  # one that a length follows, or the start or the end
_SEARCH_BYTES = 4096
_USUAL_SAMPLING = (0x11, 0x21, 0x12, 0x22, 0x41, 0x14)
_RARE_SAMPLING = ((0x22, 0x12, 0x12), (0x22, 0x21, 0x21), (0x21,) * 3, (0x12,) * 3)


class Segment(NamedTuple):
    marker: int
    body: bytes

    def to_bytes(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.body) + 2) + self.body


class Frame(NamedTuple):
    """The SOF segment."""

    marker: int
    precision: int
    rows: int
    columns: int
    components: bytes  # the number of each
    sampling: bytes  # each one's blocks in a unit of coding: across in the high four bits, down in the low

    @classmethod
    def among(cls, segments: list[Segment]) -> "Frame":
        for marker, body in segments:
            if marker in FRAMES:
                if len(body) <= 6 or len(body) != 6 + 3 * body[5]:  # three bytes for each component
                    raise ValueError("its header is invalid")
                precision, rows, columns = struct.unpack_from(">BHH", body)
                return cls(marker, precision, rows, columns, body[6::3], body[7::3])
        raise ValueError("it has no frame")

    def to_segment(self, like: Segment) -> Segment:
        return Segment(self.marker, struct.pack(">BHH", self.precision, self.rows, self.columns) + like.body[5:])

    @property
    def progressive(self) -> bool:
        return self.marker & 3 == 2

    @property
    def lossless(self) -> bool:
        return self.marker & 3 == 3

    @property
    def hierarchical(self) -> bool:
        return bool(self.marker & 4)

    @property
    def arithmetic(self) -> bool:
        return bool(self.marker & 8)

    @property
    def ordinary(self) -> bool:
        """Whether simplejpeg decodes it. That is the one decoder that can be told to stop at a warning."""
        first, *others = self.sampling
        named_sampling = not others or (
            first in _USUAL_SAMPLING and (others[:2] == [0x11] * 2 or (first, *others[:2]) in _RARE_SAMPLING)
        )
        black_like_first = len(others) != 3 or others[2] == first
        count_fits = len(self.components) in (1, 3, 4)
        return self.precision == 8 and not self.lossless and count_fits and named_sampling and black_like_first


def _next_marker(file: BinaryIO) -> int:
    """Like libjpeg, pass over stray bytes."""
    piece = file.read(2)
    while not (found := _MARKER.search(piece)):
        if not (more := file.read(_SEARCH_BYTES)):
            raise ValueError("it ends before its pixels do")
        piece = piece[-1:] + more
    file.seek(found.end() - len(piece), 1)
    return found[0][1]


def up_to_scan(file: BinaryIO) -> Iterator[Segment]:
    """The segments from the file's position on. The last is a scan's header, and the file is left at its data."""
    marker = None
    while marker != SCAN:
        marker = _next_marker(file)
        if marker == END[1]:
            raise ValueError("a scan is missing")
        size = int.from_bytes(file.read(2)) - 2
        if marker == START[1] or size < 0 or len(body := file.read(size)) < size:
            raise ValueError("its header is broken off")
        yield Segment(marker, body)


def exif_among(segments: Sequence[Segment]) -> bytes | None:
    """Return the first EXIF block, if there is one."""
    return next((body for marker, body in segments if marker == APP1 and body.startswith(b"Exif\0")), None)


def read_metadata(segments: list[Segment]) -> Metadata:
    metadata, profile = Metadata(), []
    for marker, body in segments:
        if marker == APP0 and body.startswith(JFIF) and len(body) >= 12:
            unit, across, down = struct.unpack_from(">BHH", body, 7)
            if across and down and unit < 3 and (unit or across != down):
                metadata = metadata._replace(resolution=(across, down), unit=_UNITS[unit])
        elif marker == APP1 and body.startswith(_XMP) and not metadata.xmp:
            metadata = metadata._replace(xmp=body.removeprefix(_XMP))
        elif marker == APP2 and body.startswith(_ICC):
            profile.append(body.removeprefix(_ICC))
    profile.sort(key=lambda part: part[:1])  # parts that all have one number stay in the file's order
    return with_exif(metadata._replace(icc=b"".join(part[2:] for part in profile) or None), exif_among(segments))


def jfif_segment(dpi: tuple[float, float] | None = None) -> Segment:
    dots = [round(each) for each in dpi or ()]
    density = (1, *dots) if dots and min(dots) > 0 and max(dots) < 65536 else (0, 1, 1)
    return Segment(APP0, JFIF + b"\1\1" + struct.pack(">BHHH", *density, 0))


def metadata_segments(metadata: Metadata) -> bytes:
    """The segments that follow the start marker. What is too large for them is left out."""
    segments = [jfif_segment(metadata.dpi)]
    if exif := exif_block(metadata):
        segments.append(Segment(APP1, exif))
    if xmp := xmp_packet(metadata):
        segments.append(Segment(APP1, _XMP + xmp))
    room, profile = _SEGMENT_BYTES - len(_ICC) - 2, metadata.icc or b""
    parts = [profile[start : start + room] for start in range(0, len(profile), room)]
    if len(parts) < 256:
        segments += [Segment(APP2, _ICC + bytes([n, len(parts)]) + part) for n, part in enumerate(parts, start=1)]
    return b"".join(each.to_bytes() for each in segments if len(each.body) <= _SEGMENT_BYTES)
