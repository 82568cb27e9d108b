"""Decodes a JPEG strictly: a file with harmless oddities is read, and one that lacks any of its pixels is refused.

libjpeg only warns in both cases, and makes up what is missing. So here every warning is an error. A file that causes
a warning is rebuilt without the oddities that cameras are known for: odd header fields, zeros that pad the coded data,
and a missing end marker. If that copy causes no warning, its pixels are complete.

A JPEG stores each component (channel) as blocks of 8×8 samples, and each block as 64 frequency coefficients. A scan is
one pass over the image. In a progressive JPEG, each scan has only some of the coefficients, or some of their bits.
"Codes" are a scan's compressed (entropy-coded) bytes. Restart markers may divide them into intervals, each of which
holds a fixed number of minimum coded units (MCUs). An MCU is the blocks of all components for one small rectangle.
A trailer is whatever follows the image in its file. `segments` explains markers and segments.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import simplejpeg

from imgops.core.arrays import Array
from imgops.io.formats.jpeg import segments
from imgops.io.formats.jpeg.segments import END, START, FrameHeader, JpegSegment

_END_OF_SCAN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # any marker but a restart marker
_RESTART_MARKER = re.compile(rb"(\xff[\xd0-\xd7])")  # splitting at it gives intervals and markers in turn
_SEGMENT_AFTER_SCAN = re.compile(rb"\xff++[\xc4\xdb-\xef\xfe](?P<length>..)", re.DOTALL)
_FILL_BYTES = re.compile(rb"(?:\xff(?=\xff))*+")  # any number of 0xFF may come before a marker
_EMPTY_COMMENT = JpegSegment(segments.COMMENT, b"").to_bytes()
_DECODING_MARKERS = {  # of the segments that decoding needs
    segments.HUFFMAN_TABLES,
    segments.ARITHMETIC_TABLES,
    segments.QUANTIZATION_TABLES,
    segments.RESTART_INTERVAL,
    segments.SCAN,
    *segments.FRAMES,
}
_BLOCK_SIDE = 8
_BLOCK_COEFFICIENTS = 64
# A scan header ends with three bytes: the indices of its first and last coefficient, and a byte whose low half counts
# the low bits that it leaves to later scans. These three bytes declare all coefficients, with all their bits.
_ALL_COEFFICIENTS = b"\0\x3f\0"
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # by the number of components
_JUNK = bytes(range(0x35, 0xF5, 5))  # arbitrary codes, without zeros or markers

_MOST_SCANS = 500  # libjpeg-turbo's own limit, because each takes a pass over the image
_MOST_REPAIRED_SCANS = 32
# How many of the zero bytes that end an interval may be real codes, and not padding: 0, 1 or 2. Two are enough for the
# flat blocks that end an image. Allowing more would accept a cut file that was filled up with zeros. So a scan that
# needs more counts as complete only if it has no padding.
_CODE_ZERO_COUNTS = range(3)
_MOST_RUN_LENGTHS = 5  # how many lengths of the runs of zeros before restart markers are tried as the padding
_MOST_TRIMS = 3  # how often the bytes that libjpeg reports as unread are cut from the last scan

_SMALL_PIXELS = 1 << 16  # up to this many pixels, decoding finds a cut-off file as quickly as a check of its length
# Arithmetic coding, the rare alternative to Huffman coding, can put a blank image of any size into a few bytes. So no
# length proves such a file broken. But one that is both this large and this empty is far more likely broken than blank.
_LARGE_PIXELS = 1 << 24
_EMPTY_PIXELS_PER_BYTE = 8192


class _Scan(NamedTuple):
    """One scan, with the segments that lead up to it."""

    leading_segments: list[JpegSegment]  # those after the previous scan; the last is this scan's header
    data: bytes  # its codes and restart markers

    def to_bytes(self) -> bytes:
        """Return the segments and the data as they are stored."""
        return b"".join([*(segment.to_bytes() for segment in self.leading_segments), self.data])


def _scan_components(scan_header: bytes) -> bytes:
    """Return the identifiers of the components that a scan holds, given the body of its header."""
    return scan_header[1:-3:2]  # after their count, each has an identifier and a byte that selects its tables


def _least_scan_bits(frame: FrameHeader, scan_header: bytes) -> int:
    """Return how many bits a Huffman-coded scan needs at the very least. No code is shorter than one bit."""
    first_coefficient = scan_header[-3]
    if frame.is_progressive and first_coefficient:  # in such a scan, one code may stand for many empty blocks
        return 0
    components = _scan_components(scan_header)
    most_across, most_down = frame.largest_sampling
    samples = sum(
        frame.rows * frame.columns * (factors >> 4) * (factors & 15) // max(most_across * most_down, 1)
        for component, factors in zip(frame.components, frame.sampling, strict=True)
        if component in components
    )
    if frame.is_lossless:
        return samples
    codes_per_block = 1 if frame.is_progressive else 2  # one for a block's mean, and one that ends the block
    return samples // _BLOCK_COEFFICIENTS * codes_per_block


def _require_enough_codes(frame: FrameHeader, scan_header: bytes, length: int) -> None:
    """Raise ValueError if a scan of `length` bytes cannot cover the image, before memory is allocated for it."""
    if frame.rows * frame.columns <= _SMALL_PIXELS or frame.is_arithmetic:
        return
    if 8 * length < _least_scan_bits(frame, scan_header):
        raise ValueError(f"it is too short for the {frame.columns}×{frame.rows} pixels that its header claims")


def is_implausibly_short(frame: FrameHeader, length: int) -> bool:
    """Return whether an arithmetic-coded JPEG of `length` bytes is too short for its declared size to be trusted."""
    return frame.is_arithmetic and frame.rows * frame.columns > max(_LARGE_PIXELS, length * _EMPTY_PIXELS_PER_BYTE)


def _normalise_segments(leading_segments: list[JpegSegment], frame: FrameHeader) -> Iterator[JpegSegment]:
    """Yield the segments that affect the pixels. An odd field that libjpeg would warn of gets the value it assumes."""
    for segment in leading_segments:
        marker, body = segment
        if marker == segments.APP0 and body.startswith(segments.JFIF) and len(body) >= 14:
            yield segments.build_jfif_segment()
        elif marker == segments.APP14 and body.startswith(segments.ADOBE) and len(body) >= 12:
            colour_transform = body[11]  # 0 if the components are plain RGB or CMYK
            if colour_transform:
                colour_transform = 2 if len(frame.components) == 4 else 1  # YCCK or YCbCr
            yield JpegSegment(marker, body[:11] + bytes([colour_transform]))
        elif marker == segments.SCAN and not (frame.is_progressive or frame.is_lossless):
            yield JpegSegment(marker, body[:-3] + _ALL_COEFFICIENTS)
        elif marker in _DECODING_MARKERS:
            yield segment
        elif marker < segments.APP0:
            raise ValueError("a segment is of no known kind")


def _completed_coefficients(scan_header: bytes, frame: FrameHeader) -> set[tuple[int, int]]:
    """Return the component and index of each coefficient that a scan codes down to its last bit."""
    first, last, approximation = scan_header[-3:] if frame.is_progressive else _ALL_COEFFICIENTS
    if approximation & 15:  # some low bits are left to a later scan
        return set()
    return set(product(_scan_components(scan_header), range(first, last + 1)))


def _has_end_marker(data: bytes, position: int) -> bool:
    """Return whether the end marker comes next after the last scan, apart from comments and the like.

    If not, a trailer follows, or nothing. Raise ValueError if what follows looks like the rest of a broken scan.
    """
    while segment := _SEGMENT_AFTER_SCAN.match(data, position):
        position = segment.start("length") + int.from_bytes(segment["length"])
    position = _FILL_BYTES.match(data, position).end()  # type: ignore[union-attr]
    if data.startswith(END, position):
        return True
    # A trailer does not end in an end marker, unless it holds another image.
    if data.rstrip(b"\0").endswith(END) and data.find(segments.SIGNATURE, position) < 0:
        raise ValueError("its last scan is broken")
    return False


def _split_scans(data: bytes) -> tuple[FrameHeader, list[_Scan], bool]:
    """Return a JPEG's frame header, the scans that make up its image, and whether an end marker follows them.

    Raise ValueError if a scan is missing, which libjpeg would not notice.
    """
    file = io.BytesIO(data)
    file.seek(len(START))
    leading_segments = list(segments.read_segments_to_scan(file))
    frame = FrameHeader.find(leading_segments)
    missing_coefficients = set(product(frame.components, range(_BLOCK_COEFFICIENTS)))

    scans: list[_Scan] = []
    while len(scans) < _MOST_SCANS:
        scan_header = leading_segments[-1].body
        start = file.tell()
        next_marker = _END_OF_SCAN.search(data, start)
        end = file.seek(next_marker.start() if next_marker else len(data))
        _require_enough_codes(frame, scan_header, end - start)
        scans.append(_Scan(list(_normalise_segments(leading_segments, frame)), data[start:end]))

        missing_coefficients -= _completed_coefficients(scan_header, frame)
        if not missing_coefficients:
            has_end_marker = _has_end_marker(data, end)
            # In these kinds of JPEG, nothing else shows where the codes end.
            if not has_end_marker and (frame.is_arithmetic or not frame.suits_simplejpeg):
                raise ValueError("it has no end marker")
            return frame, scans, has_end_marker
        leading_segments = list(segments.read_segments_to_scan(file))
    raise NotImplementedError(f"it has more than {_MOST_SCANS} scans")


def _join_scans(scans: list[_Scan]) -> bytes:
    """Return a JPEG stream that consists of these scans."""
    return b"".join([START, *(scan.to_bytes() for scan in scans), END])


def _find_warning(scans: list[_Scan], frame: FrameHeader) -> str | None:
    """Decode these scans, and return libjpeg's first warning or error, or None if there is none."""
    colour_space = "CMYK" if len(frame.components) == 4 else "GRAY"
    try:
        # libjpeg reads every code even when it is asked for the smallest image that it can make.
        simplejpeg.decode_jpeg(_join_scans(scans), colour_space, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return None


def _strip_padding(interval: bytes) -> tuple[bytes, int]:
    """Return an interval without its trailing 0x00 and 0xFF bytes, and how many zeros the stripped part starts with."""
    size = len(interval.rstrip(b"\0\xff"))
    while interval.startswith(b"\xff\0", size):  # this is how the code 0xFF is stored
        size += 2
    padding = interval[size:]
    return interval[:size], len(padding) - len(padding.lstrip(b"\0"))


def _restore_zeros(codes: bytes, stripped_zeros: int) -> Iterator[bytes]:
    """Yield the codes with 0, 1 and 2 zero bytes appended, but never with more than `stripped_zeros`."""
    return (codes + bytes(count) for count in _CODE_ZERO_COUNTS[: stripped_zeros + 1])


def _mcu_size(frame: FrameHeader) -> tuple[int, int]:
    """Return the height and width of an MCU in pixels, in a scan that holds all the components."""
    if len(frame.sampling) == 1:
        return _BLOCK_SIDE, _BLOCK_SIDE
    most_across, most_down = frame.largest_sampling
    return _BLOCK_SIDE * most_down, _BLOCK_SIDE * most_across


def _count_interval_mcus(scan: _Scan, frame: FrameHeader) -> list[int]:
    """Return the number of MCUs in each interval of an image's only scan."""
    height, width = _mcu_size(frame)
    total = -(-frame.rows // height) * -(-frame.columns // width)
    declared = [int.from_bytes(body) for marker, body in scan.leading_segments if marker == segments.RESTART_INTERVAL]
    per_interval = declared[-1] if declared and declared[-1] else total
    return [min(per_interval, total - start) for start in range(0, total, per_interval)]


def _unpad_interval(interval: bytes, mcus: int, scan: _Scan, frame: FrameHeader) -> bytes:
    """Return one interval with only the trailing zeros that it needs, or unchanged if no number of them will do.

    Each number is tested by decoding the interval as an image of its own.
    """
    codes, zeros = _strip_padding(interval)
    if not zeros:
        return codes

    # Arrange the MCUs as a full rectangle that is no wider than libjpeg allows.
    height, width = _mcu_size(frame)
    most_across = min(mcus, segments.LONGEST_SIDE // width)
    across = next(count for count in range(most_across, 0, -1) if mcus % count == 0)
    test_frame = frame._replace(rows=min(mcus // across * height, segments.LONGEST_SIDE), columns=across * width)
    test_segments = [
        test_frame.to_segment(segment) if segment.marker in segments.FRAMES else segment
        for segment in scan.leading_segments
    ]
    for candidate in _restore_zeros(codes, zeros):
        if not _find_warning([_Scan(test_segments, candidate)], test_frame):
            return candidate
    return interval


def _guess_paddings(zero_counts: list[int]) -> list[int]:
    """Return the numbers of zeros that may pad every interval, given how many come before each restart marker."""
    zero_counts = sorted(zero_counts)
    # A longest run that occurs only once is more likely damage, unless there is no other.
    run_lengths = sorted(set(zero_counts[:-1] or zero_counts))[:_MOST_RUN_LENGTHS] or [0]
    paddings = (run - code_zeros for run, code_zeros in product(run_lengths, _CODE_ZERO_COUNTS) if code_zeros <= run)
    return list(dict.fromkeys(paddings))


def _candidates_without_padding(scan: _Scan, frame: FrameHeader, is_only_scan: bool) -> Iterator[bytes]:
    """Yield what a scan's data may have been before it was padded with zeros, the likeliest first."""
    pieces = _RESTART_MARKER.split(scan.data)
    intervals = pieces[::2]
    markers = [*pieces[1::2], b""]

    def join_with_markers(unpadded: list[bytes]) -> bytes:
        return b"".join(codes + marker for codes, marker in zip(unpadded, markers, strict=False))

    # First assume the same padding before each restart marker that has enough zeros, and any padding at the end.
    *inner_intervals, (last_codes, last_zeros) = map(_strip_padding, intervals)
    for padding in _guess_paddings([zeros for _, zeros in inner_intervals]):
        unpadded = [codes + bytes(zeros - padding if zeros >= padding else zeros) for codes, zeros in inner_intervals]
        for last_interval in _restore_zeros(last_codes, last_zeros):
            yield join_with_markers([*unpadded, last_interval])

    # Then work out the padding of each interval separately.
    if is_only_scan and inner_intervals:
        mcu_counts = _count_interval_mcus(scan, frame)
        unpadded = [
            _unpad_interval(interval, mcus, scan, frame) for interval, mcus in zip(intervals, mcu_counts, strict=False)
        ]
        yield join_with_markers(unpadded + intervals[len(unpadded) :])


def _candidates_without_trailer(earlier_scans: list[_Scan], scan: _Scan, frame: FrameHeader) -> Iterator[bytes]:
    """Return what the last scan's data may be without the bytes that follow it, in a file that has no end marker."""
    data = scan.data
    if not earlier_scans:  # a trailer may hold what looks like a restart marker
        interval_count = len(_count_interval_mcus(scan, frame))
        data = b"".join(_RESTART_MARKER.split(data)[: 2 * interval_count - 1])
    codes, zeros = _strip_padding(data)
    if zeros not in _CODE_ZERO_COUNTS:  # as in a cut file that was filled up with zeros
        data = codes

    # The count in libjpeg's warning is only a hint: the shortened stream must still decode without a warning.
    for _ in range(_MOST_TRIMS):
        warning = _find_warning([*earlier_scans, scan._replace(data=data)], frame)
        unread = re.search(r"(\d+) extraneous", warning or "")
        if not unread:
            break
        data = data[: -int(unread[1])]
    return _restore_zeros(*_strip_padding(data))


def _repair_scans(frame: FrameHeader, scans: list[_Scan], has_end_marker: bool) -> list[_Scan]:
    """Return the scans without padding or trailer, so that libjpeg does not warn. Raise ValueError if it still does."""
    warning = _find_warning(scans, frame) if has_end_marker else "it ends before its pixels do"
    if not warning:
        return scans
    if len(scans) > _MOST_REPAIRED_SCANS:
        raise ValueError(warning)

    repaired: list[_Scan] = []
    for scan in scans:
        is_last = scan is scans[-1]
        if is_last and not has_end_marker:
            candidates = _candidates_without_trailer(repaired, scan, frame)
        else:
            candidates = chain([scan.data], _candidates_without_padding(scan, frame, is_only_scan=len(scans) == 1))
        # libjpeg may not report stray bytes before a restart marker until it looks for a segment, so give it one.
        next_segment = b"" if is_last else _EMPTY_COMMENT
        for data in candidates:
            if not _find_warning([*repaired, scan._replace(data=data + next_segment)], frame):
                repaired.append(scan._replace(data=data))
                break
        else:
            raise ValueError(warning)
    return repaired


def _append_junk(scan: _Scan) -> _Scan:
    """Return the scan with arbitrary bytes after each of its intervals."""
    pieces = _RESTART_MARKER.split(scan.data)
    pieces[::2] = [interval.rstrip(b"\xff") + _JUNK for interval in pieces[::2]]
    return scan._replace(data=b"".join(pieces))


def _decode_with_imagecodecs(frame: FrameHeader, scans: list[_Scan]) -> Array:
    """Decode a kind of JPEG that simplejpeg cannot. Raise ValueError if its codes end early.

    imagecodecs ignores warnings, so the image is decoded again with junk after its codes. If they are complete, the
    junk is never read and the pixels are the same.
    """
    import imagecodecs

    try:
        samples = imagecodecs.jpeg8_decode(_join_scans(scans))
    except imagecodecs.Jpeg8Error as error:
        if str(error).startswith("Unsupported color conversion"):  # as in ffmpeg's lossless JPEG
            raise NotImplementedError("libjpeg cannot convert its colours") from None
        raise
    if not frame.is_arithmetic:  # arithmetic codes never run out, because zeros are implied after them
        with_junk = _join_scans([_append_junk(scan) for scan in scans])
        if not np.array_equal(samples, imagecodecs.jpeg8_decode(with_junk)):
            raise ValueError("its pixels end early")
    return samples


def repair_stream(data: bytes, tables: bytes | None = None) -> bytes:
    """Return a JPEG stream that any decoder reads completely. Raise ValueError if some of its pixels are missing.

    The TIFF reader calls this for JPEG strips and tiles. `tables` is a stream with the coding tables that they share.
    """
    stream = tables.removesuffix(END) + data.removeprefix(START) if tables else data
    frame, scans, has_end_marker = _split_scans(stream)
    if is_implausibly_short(frame, len(data)):
        raise NotImplementedError(f"a JPEG of {len(data)} bytes in it claims {frame.columns}×{frame.rows} pixels")
    if frame.suits_simplejpeg:
        return _join_scans(_repair_scans(frame, scans, has_end_marker))
    _decode_with_imagecodecs(frame, scans)  # only to check that the codes are complete
    return _join_scans(scans)


def decode_strictly(data: bytes, frame: FrameHeader, first_scan_header: JpegSegment) -> Array:
    """Return a JPEG's samples as grey, RGB or CMYK. Raise ValueError if some of its pixels are missing."""
    if not frame.suits_simplejpeg:
        frame, scans, _ = _split_scans(data)
        return _decode_with_imagecodecs(frame, scans)

    colour_space = _COLOUR_SPACES[len(frame.components)]
    components_in_first_scan = first_scan_header.body[0]
    if frame.is_progressive or components_in_first_scan < len(frame.components):  # so it needs several scans
        _split_scans(data)  # only to check that none of them is missing
    _require_enough_codes(frame, first_scan_header.body, len(data))
    with suppress(ValueError):
        return simplejpeg.decode_jpeg(data, colour_space, strict=True)
    repaired = _repair_scans(*_split_scans(data))
    return simplejpeg.decode_jpeg(_join_scans(repaired), colour_space, strict=True)
