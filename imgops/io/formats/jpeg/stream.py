"""Tells a JPEG whose pixels are whole from a damaged one.

libjpeg only warns of both, and makes up what is missing. So here every warning is an error, and a file that draws
one is rebuilt without the oddities that cameras are known for. If that copy draws none, its pixels are whole.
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
from imgops.io.formats.jpeg import claims, segments
from imgops.io.formats.jpeg.segments import END, START, Frame, Segment

_END_OF_SCAN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
_RESTART = re.compile(rb"(\xff[\xd0-\xd7])")
_SEGMENT_AFTER_SCAN = re.compile(rb"\xff++[\xc4\xdb-\xef\xfe](..)", re.DOTALL)
_FILL = re.compile(rb"(?:\xff(?=\xff))*+")
_EMPTY_COMMENT = Segment(0xFE, b"").to_bytes()
_TABLES = {0xC4, 0xCC, 0xDB, segments.RESTART_INTERVAL}
_MOST_SCANS = 500  # libjpeg-turbo's own limit: each takes a pass over the picture
_MOST_MENDED_SCANS = 32
# Zeros at the end of a scan may be codes, but they may also stand where a cut file's codes were. Two are enough for
# the flat blocks that end a picture. A scan that needs more is whole only if it has no padding.
_OWN_ZEROS = range(3)
_MOST_RUNS = 5  # the lengths of zeros before restart markers that are tried as padding, the shortest first

_JUNK = bytes(range(0x35, 0xF5, 5))


class _Scan(NamedTuple):
    head: list[Segment]  # what comes between the scan before and this one's data, its own header last
    data: bytes

    def to_bytes(self) -> bytes:
        return b"".join([*(segment.to_bytes() for segment in self.head), self.data])


def _deciding(head: list[Segment], frame: Frame) -> Iterator[Segment]:
    """The segments that decide the pixels, with what libjpeg assumes in place of values that it does not know."""
    for segment in head:
        marker, body = segment
        if marker == segments.APP0 and body.startswith(segments.JFIF) and len(body) >= 14:
            yield segments.jfif_segment()
        elif marker == segments.APP14 and body.startswith(segments.ADOBE) and len(body) >= 12:
            transform = 0 if not body[11] else 2 if len(frame.components) == 4 else 1
            yield Segment(marker, body[:11] + bytes([transform]))
        elif marker == segments.SCAN and not (frame.progressive or frame.lossless):
            yield Segment(marker, body[:-3] + b"\0\x3f\0")
        elif marker in (*_TABLES, *segments.FRAMES, segments.SCAN):
            yield segment
        elif marker < segments.APP0:
            raise ValueError("a segment is of no known kind")


def _finished_by(header: bytes, frame: Frame) -> set[tuple[int, int]]:
    """The coefficients, by component, that a scan gives to their last bit."""
    first, last, bits = header[-3:] if frame.progressive else (0, 63, 0)
    return set() if bits & 15 else set(product(header[1:-3:2], range(first, last + 1)))


def _scans(data: bytes) -> tuple[Frame, list[_Scan], bool]:
    """The scans that make up the picture, and whether an end marker follows. libjpeg does not miss a missing one."""
    file, scans = io.BytesIO(data), list[_Scan]()
    file.seek(len(START))
    head = list(segments.up_to_scan(file))
    frame = Frame.among(head)
    awaited = set(product(frame.components, range(64)))
    while len(scans) < _MOST_SCANS:
        start = file.tell()
        marker = _END_OF_SCAN.search(data, start)
        end = file.seek(marker.start() if marker else len(data))
        claims.require_enough_codes(frame, head[-1].body, end - start)
        scans.append(_Scan(list(_deciding(head, frame)), data[start:end]))
        awaited -= _finished_by(head[-1].body, frame)
        if not awaited:
            closed = _is_closed(data, end)
            if not closed and (frame.arithmetic or not frame.ordinary):  # nothing else shows where their codes end
                raise ValueError("it has no end marker")
            return frame, scans, closed
        head = list(segments.up_to_scan(file))
    raise NotImplementedError(f"it has more than {_MOST_SCANS} scans")


def _is_closed(data: bytes, position: int) -> bool:
    """Whether the end marker comes next, but for comments and the like. If not, a trailer does, or nothing."""
    while found := _SEGMENT_AFTER_SCAN.match(data, position):
        position = found.end() - 2 + int.from_bytes(found[1])
    position = _FILL.match(data, position).end()  # type: ignore[union-attr]
    if data.startswith(END, position):
        return True
    # A trailer does not end in an end marker, unless it holds another picture.
    if data.rstrip(b"\0").endswith(END) and data.find(START + b"\xff", position) < 0:
        raise ValueError("its last scan is broken")
    return False


def _stream(scans: list[_Scan]) -> bytes:
    return b"".join([START, *(scan.to_bytes() for scan in scans), END])


def _complaint(scans: list[_Scan], frame: Frame) -> str | None:
    """libjpeg's first warning or error. It reads every code even for the smallest picture that it can make."""
    space = "CMYK" if len(frame.components) == 4 else "GRAY"
    try:
        simplejpeg.decode_jpeg(_stream(scans), space, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return None


def _unpadded(codes: bytes) -> tuple[bytes, int]:
    """Codes less the zeros and fill bytes after them, and how many zeros came first."""
    size = len(codes.rstrip(b"\0\xff"))
    while codes.startswith(b"\xff\0", size):  # the code 0xFF
        size += 2
    rest = codes[size:]
    return codes[:size], len(rest) - len(rest.lstrip(b"\0"))


def _unit(frame: Frame) -> tuple[int, int]:
    """The rows and columns of a unit of coding, in a scan of all components."""
    if len(frame.sampling) == 1:
        return 8, 8
    return 8 * max(each & 15 for each in frame.sampling), 8 * max(each >> 4 for each in frame.sampling)


def _interval_units(scan: _Scan, frame: Frame) -> list[int]:
    """How many units lie between one restart marker and the next, if this is the picture's only scan."""
    height, width = _unit(frame)
    units = -(-frame.rows // height) * -(-frame.columns // width)
    stated = [int.from_bytes(body) for marker, body in scan.head if marker == segments.RESTART_INTERVAL]
    step = stated[-1] if stated and stated[-1] else units
    return [min(step, units - start) for start in range(0, units, step)]


def _fitted_alone(padded: bytes, units: int, scan: _Scan, frame: Frame) -> bytes:
    """One interval's codes with the zeros that they need, found by decoding them as a picture of their own."""
    codes, zeros = _unpadded(padded)
    if not zeros:
        return codes
    height, width = _unit(frame)
    across = next(count for count in range(min(units, segments.LONGEST_SIDE // width), 0, -1) if units % count == 0)
    alone = frame._replace(rows=min(units // across * height, segments.LONGEST_SIDE), columns=across * width)
    head = [alone.to_segment(each) if each.marker in segments.FRAMES else each for each in scan.head]
    tries = (codes + bytes(own) for own in _OWN_ZEROS if own <= zeros)
    return next((each for each in tries if not _complaint([_Scan(head, each)], alone)), padded)


def _less_padding(scan: _Scan, frame: Frame, only: bool) -> Iterator[bytes]:
    """The scan's data as it may have been before it was padded, the likeliest first."""
    pieces = _RESTART.split(scan.data)
    intervals, markers = pieces[::2], [*pieces[1::2], b""]

    def joined(fitted: list[bytes]) -> bytes:
        return b"".join(codes + marker for codes, marker in zip(fitted, markers, strict=False))

    *inner, (last, last_zeros) = map(_unpadded, intervals)
    # The same padding before each restart marker that has so many zeros, and any at the end.
    # A longest run that stands alone is more likely damage.
    lengths = sorted(zeros for _, zeros in inner)
    runs = sorted(set(lengths[:-1] or lengths))[:_MOST_RUNS] or [0]
    paddings = dict.fromkeys(run - own for run in runs for own in _OWN_ZEROS if own <= run)
    for padding, last_own in product(paddings, _OWN_ZEROS[: last_zeros + 1]):
        fitted = [codes + bytes(zeros - padding if zeros >= padding else zeros) for codes, zeros in inner]
        yield joined([*fitted, last + bytes(last_own)])
    if only and inner:
        counts = _interval_units(scan, frame)
        fitted = [_fitted_alone(*each, scan, frame) for each in zip(intervals, counts, strict=False)]
        yield joined(fitted + intervals[len(fitted) :])


def _less_trailer(before: list[_Scan], scan: _Scan, frame: Frame) -> Iterator[bytes]:
    """The last scan's data as it may be without what follows it, where no end marker says how far it goes."""
    data = scan.data
    if not before:  # a trailer may hold what looks like a restart marker
        data = b"".join(_RESTART.split(data)[: 2 * len(_interval_units(scan, frame)) - 1])
    codes, zeros = _unpadded(data)
    if zeros not in _OWN_ZEROS:  # as in a cut file that was filled up
        data = codes
    # The count in libjpeg's warning is only a hint: the shortened stream has to pass by itself.
    for _ in range(3):
        unread = re.search(r"(\d+) extraneous", _complaint([*before, scan._replace(data=data)], frame) or "")
        if not unread:
            break
        data = data[: -int(unread[1])]
    codes, zeros = _unpadded(data)
    return (codes + bytes(own) for own in _OWN_ZEROS[: zeros + 1])


def _mended(frame: Frame, scans: list[_Scan], closed: bool) -> list[_Scan]:
    """The scans as libjpeg reads them without a warning."""
    complaint = _complaint(scans, frame) if closed else "it ends before its pixels do"
    if not complaint:
        return scans
    if len(scans) > _MOST_MENDED_SCANS:
        raise ValueError(complaint)
    done: list[_Scan] = []
    for scan in scans:
        if not closed and scan is scans[-1]:
            tries = _less_trailer(done, scan, frame)
        else:
            tries = chain([scan.data], _less_padding(scan, frame, only=len(scans) == 1))
        # libjpeg may tell of bytes before a restart marker only when it next looks for a segment.
        after = b"" if scan is scans[-1] else _EMPTY_COMMENT
        for data in tries:
            if not _complaint([*done, scan._replace(data=data + after)], frame):
                done.append(scan._replace(data=data))
                break
        else:
            raise ValueError(complaint)
    return done


def _decode_unusual(frame: Frame, scans: list[_Scan]) -> Array:
    """This decoder passes over warnings. If the codes run out, though, other bytes after them give other pixels."""
    import imagecodecs

    def lengthened(scan: _Scan) -> _Scan:
        pieces = _RESTART.split(scan.data)
        pieces[::2] = [codes.rstrip(b"\xff") + _JUNK for codes in pieces[::2]]
        return scan._replace(data=b"".join(pieces))

    try:
        samples = imagecodecs.jpeg8_decode(_stream(scans))
    except imagecodecs.Jpeg8Error as error:
        if str(error).startswith("Unsupported color conversion"):  # as in ffmpeg's lossless JPEG
            raise NotImplementedError("libjpeg cannot convert its colours") from None
        raise
    if not frame.arithmetic:  # whose codes never run out: zeros are implied after them
        longer = _stream([lengthened(scan) for scan in scans])
        if not np.array_equal(samples, imagecodecs.jpeg8_decode(longer)):
            raise ValueError("its pixels end early")
    return samples


def whole_stream(data: bytes, tables: bytes | None = None) -> bytes:
    """A stream that any decoder reads whole, or ValueError. TIFF keeps a strip's `tables` apart."""
    frame, scans, closed = _scans(tables.removesuffix(END) + data.removeprefix(START) if tables else data)
    if claims.is_implausible(frame, len(data)):
        raise NotImplementedError(f"a JPEG of {len(data)} bytes in it claims {frame.columns}×{frame.rows} pixels")
    if frame.ordinary:
        return _stream(_mended(frame, scans, closed))
    _decode_unusual(frame, scans)
    return _stream(scans)


def decode(data: bytes, frame: Frame, first_scan: Segment) -> Array:
    """The samples as grey, RGB or CMYK, if they are whole."""
    if not frame.ordinary:
        return _decode_unusual(*_scans(data)[:2])
    space = {1: "GRAY", 3: "RGB", 4: "CMYK"}[len(frame.components)]
    if frame.progressive or first_scan.body[0] < len(frame.components):
        _scans(data)  # for its check that none is missing
    claims.require_enough_codes(frame, first_scan.body, len(data))
    with suppress(ValueError):
        return simplejpeg.decode_jpeg(data, space, strict=True)
    return simplejpeg.decode_jpeg(_stream(_mended(*_scans(data))), space, strict=True)
