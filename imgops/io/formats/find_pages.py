"""Finds the pages of a file in which PNGs or JPEGs follow each other, without decoding any.

Motion JPEG, ffmpeg's image2pipe and `cat` make such files. Phones also put further images after a photo: a gain map,
a depth map or a preview. Those belong to the photo, and are not pages.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from imgops.io.formats.jpeg import segments
from imgops.io.formats.jpeg import span as jpeg_span
from imgops.io.formats.png import chunks
from imgops.io.formats.png import span as png_span
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.span import Span

_FORMATS = {chunks.SIGNATURE: "png", segments.SIGNATURE: "jpg"}
_FIND_SPAN = {"png": png_span.find_span, "jpg": jpeg_span.find_span}
_ENDINGS = (chunks.END, segments.END)
_VIDEO_BOX = b"ftyp"  # the name of an MP4's first box
_SIGNATURE_OR_VIDEO = re.compile(b"|".join(map(re.escape, [*_FORMATS, _VIDEO_BOX])))
_BOX_NAME = re.compile(rb"[ -~]{4}")
# What may lie between two frames: a repeated end marker, padding, or the boundary and headers of a multipart stream.
_SEPARATOR = re.compile(rb"(?:\xff\xd9|\xff(?!\xd8)|[\0\t\r\n -~]++)*+")
# Each block of Samsung's trailer starts with two zeros, its kind, the length of its name, and that name.
_SAMSUNG_BLOCK_START = re.compile(rb"\0\0..(?P<length>.)\0\0\0(?P<name>[A-Za-z][\w ]+)\Z", re.DOTALL)
_LONGEST_SEPARATOR = 1 << 20
_SEARCH_BYTES = 1 << 14
_LOOK_BACK_BYTES = 256


class Page(NamedTuple):
    """One page's bytes. They reach to the next page, so that it is read just as a file of its own would be."""

    format: str
    start: int
    end: int


@contextmanager
def naming_page(number: int) -> Iterator[None]:
    """Add the page's number to the cause of any damage that is found."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"page {number}: {error}") from error


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)


def _last_bytes(file: BinaryIO, start: int, end: int) -> bytes:
    """Read the last few of the bytes from `start` to `end`."""
    count = min(end - start, _LOOK_BACK_BYTES)
    return _read(file, end - count, count)


def _is_separator(file: BinaryIO, start: int, end: int) -> bool:
    return end - start <= _LONGEST_SEPARATOR and bool(_SEPARATOR.fullmatch(_read(file, start, end - start)))


def _follows_directly(file: BinaryIO, previous: Span | None, position: int) -> bool:
    """Tell whether this offset is where a frame is due, and not somewhere inside other data."""
    return previous is None or (previous.closed and _is_separator(file, previous.end, position))


def _skip_video(file: BinaryIO, position: int) -> int:
    """Return the offset after the MP4 boxes that start here, which are a motion photo's video."""
    file_size = file.seek(0, os.SEEK_END)
    while True:
        head = _read(file, position, 16)
        box_size = int.from_bytes(head[:4])
        if box_size == 1:  # the true size has 64 bits
            box_size = int.from_bytes(head[8:])
        if not _BOX_NAME.fullmatch(head[4:8]) or not 8 <= box_size <= file_size - position:
            return position
        position += box_size


def _signatures(file: BinaryIO, position: int) -> Iterator[tuple[str, int]]:
    """Yield the format and offset of each signature from this offset on, except those inside a video."""
    while piece := _read(file, position, _SEARCH_BYTES):
        found = _SIGNATURE_OR_VIDEO.search(piece)
        if not found:
            position += _SEARCH_BYTES - len(chunks.SIGNATURE)  # a signature may lie across two pieces
            continue
        offset = position + found.start()
        position = offset + 1
        if found[0] in _FORMATS:
            yield _FORMATS[found[0]], offset
        elif offset >= 4:  # a box's size comes before its name
            position = max(position, _skip_video(file, offset - 4))


def _next_image(file: BinaryIO, previous: Span | None) -> tuple[str, Span] | None:
    """Find the format and place of the image after this one, or of the first."""
    for name, offset in _signatures(file, previous.end if previous else 0):
        try:
            return name, _FIND_SPAN[name](file, offset)
        except (ValueError, NotImplementedError):
            # Other data has a signature now and then by chance. Where a frame is due, it is a broken frame.
            if _follows_directly(file, previous, offset):
                raise
    return None


def _belongs_to_last_page(file: BinaryIO, pages: Sequence[Span], previous: Span, image: Span) -> bool:
    """Tell whether the image is a part of the last page, such as its gain map, and so is no page itself."""
    page = pages[-1]
    is_listed = image.start in page.further_starts or image.end - image.start in page.further_lengths
    # A list outlives its images when an editor drops them, and then points at whatever comes next.
    if is_listed and not image.further_starts:
        return True
    # Without an end marker there is no telling where the previous image stops and its trailer starts.
    trailer_start = previous.end if previous.closed else previous.start
    block = _SAMSUNG_BLOCK_START.search(_last_bytes(file, trailer_start, image.start))
    if block and ord(block["length"]) == len(block["name"]):
        return True
    looks_like_preview = image.samples < page.samples and not image.is_photo
    lies_in_trailer = len(pages) == 1 and not _follows_directly(file, previous, image.start)
    return looks_like_preview and (page.is_photo or lies_in_trailer)


def _require_no_lost_frame(file: BinaryIO, start: int, end: int) -> None:
    """Raise if the bytes between two frames end as an image does. They are then a frame whose start is broken."""
    if _is_separator(file, start, end) or _read(file, start + 4, len(_VIDEO_BOX)) == _VIDEO_BOX:
        return
    last_bytes = _last_bytes(file, start, end)
    for ending in _ENDINGS:
        _, found, rest = last_bytes.rpartition(ending)
        if found and _SEPARATOR.fullmatch(rest):
            raise ValueError("its start is missing")


def _check_rest_of_file(request: ReadRequest, position: int) -> None:
    """Raise if the last image is followed by one of another format, or by a frame that is cut off in its signature."""
    request.refuse_image_at(position)
    rest = _read(request.file, position, _LONGEST_SEPARATOR)
    separator = _SEPARATOR.match(rest)
    after_separator = rest[separator.end() :] if separator else rest
    if after_separator and any(signature.startswith(after_separator) for signature in _FORMATS):
        raise ValueError("it ends in its signature")


def find_pages(request: ReadRequest) -> list[Page]:
    """List the file's pages. There is at least one."""
    file, file_size = request.file, request.file.seek(0, os.SEEK_END)
    names, pages = list[str](), list[Span]()
    gaps = list[tuple[int, int, int]]()  # the number of the page that could be missing there, their start and their end
    previous: Span | None = None
    while True:
        with naming_page(len(pages)):
            found = _next_image(file, previous)
            # A camera's trailer may hold anything.
            if previous and previous.closed and not pages[-1].is_photo:
                gaps.append((len(pages), previous.end, found[1].start if found else file_size))
                if not found:
                    _check_rest_of_file(request, previous.end)
        if not found:
            break
        name, image = found
        if previous is None or not _belongs_to_last_page(file, pages, previous, image):
            names.append(name)
            pages.append(image)
        previous = image
    if len(pages) > 1:  # a single image that was saved over a longer one is whole, though the end of that one follows
        for number, start, end in gaps:
            with naming_page(number):
                _require_no_lost_frame(file, start, end)
    starts = [page.start for page in pages]
    return list(map(Page, names, starts, [*starts[1:], file_size]))
