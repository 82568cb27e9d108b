"""Reads PNGs or JPEGs that follow each other in one file as the pages of a stack.

Motion JPEG, ffmpeg's image2pipe and `cat` make such files. The pages, also called frames, are found without decoding
any, and are then decoded one at a time. Phones also put further images in a photo's trailer (the bytes after its end
marker): a preview, a depth map, or a gain map, which brightens it on HDR screens. Such images are not pages.

`open_stack`, which makes one source of separately opened images, also serves `avif` for a collection of images.
"""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, region_shape
from imgops.core.header import Header, Metadata
from imgops.core.source import Source
from imgops.io.formats.jpeg.segments import END as JPEG_END
from imgops.io.formats.jpeg.segments import SIGNATURE as JPEG_SIGNATURE
from imgops.io.formats.jpeg.span import find_span as find_jpeg_span
from imgops.io.formats.png.chunks import END as PNG_END
from imgops.io.formats.png.chunks import SIGNATURE as PNG_SIGNATURE
from imgops.io.formats.png.span import find_span as find_png_span
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ImageSpan, ReadRequest

_FORMAT_BY_SIGNATURE = {PNG_SIGNATURE: "png", JPEG_SIGNATURE: "jpg"}
_SPAN_FINDERS = {"png": find_png_span, "jpg": find_jpeg_span}
_END_MARKERS = (PNG_END, JPEG_END)
_VIDEO_BOX = b"ftyp"  # an MP4 video consists of boxes, each with a size and a type, and starts with this one
_BOX_SIZE_BYTES = 4  # a box's size comes before its type
_BOX_TYPE = re.compile(rb"[ -~]{4}")
_SIGNATURE_OR_VIDEO = re.compile(b"|".join(map(re.escape, [*_FORMAT_BY_SIGNATURE, _VIDEO_BOX])))
# What may lie between two frames: a repeated end marker, padding, or the text lines of a MIME multipart stream.
_SEPARATOR = re.compile(rb"(?:\xff\xd9|\xff(?!\xd8)|[\0\t\r\n -~]++)*+")
# Each block of Samsung's trailer starts with two zeros, its kind, the length of its name, and that name.
_SAMSUNG_BLOCK_START = re.compile(rb"\0\0..(?P<length>.)\0\0\0(?P<name>[A-Za-z][\w ]+)\Z", re.DOTALL)
_MAX_SEPARATOR_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 14  # how much is read at a time in searching for a signature
_LOOK_BACK_BYTES = 256  # how much of what comes before an image is examined


def open_pages(request: ReadRequest, open_image: Callable[[ReadRequest], Source]) -> Source:
    """Open a file that holds more than just one PNG or JPEG: as a stack, or as one image if it has only one page.

    `open_image` opens the image at the start of a request's file, in the request's format.
    """
    pages = _find_pages(request)
    file = SharedFile(request.file)

    def open_page(index: int) -> Source:
        page = pages[index]
        page_file = io.BytesIO(file.read(page.start, page.end - page.start))
        return open_image(request._replace(file=page_file, format=page.format))

    return open_page(0) if len(pages) == 1 else open_stack(request, len(pages), open_page)


def open_stack(request: ReadRequest, count: int, open_page: Callable[[int], Source]) -> Source:
    """Open `count` images as the pages of one source, or only the image that --page selects.

    They are concatenated PNGs or JPEGs, or the images of an AVIF collection. `open_page` opens an image by its index.
    """
    headers = list[Header]()
    for index in range(count):
        with _name_page_in_errors(index), closing(open_page(index)) as source:
            header = source.header
        if header.spec.shape[0] > 1:
            raise request.unsupported_error("an animated PNG among further images", "save each to a file of its own")
        if headers:  # only the first page's metadata is used, and each page may have a large colour profile
            header = header._replace(metadata=Metadata(orientation=header.metadata.orientation))
        headers.append(header)
    selected = request.select_pages(range(count), lambda index: _size_and_type(headers[index]))
    return open_page(selected[0]) if len(selected) == 1 else _PageStack(headers, open_page)


def _size_and_type(header: Header) -> object:
    """Return what all pages of a stack must have in common."""
    spec = header.spec
    return spec.shape, spec.dtype, spec.bits, spec.has_alpha, header.metadata.orientation


@contextmanager
def _name_page_in_errors(index: int) -> Iterator[None]:
    """Put the page's index before the message of any ValueError, which reports damage."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"page {index}: {error}") from error


class _PageStack(Source):
    """Pages that are opened and decoded as they are asked for, so that memory does not grow with their number."""

    is_streamed = True

    def __init__(self, headers: Sequence[Header], open_page: Callable[[int], Source]) -> None:
        page_spec = headers[0].spec
        stack_spec = page_spec._replace(
            shape=(len(headers), *page_spec.shape[1:]),
            lossy=any(header.spec.lossy for header in headers),
            has_coloured_palette=any(header.spec.has_coloured_palette for header in headers),
        )
        self.header = headers[0]._replace(spec=stack_spec)
        self._open_page = open_page
        with closing(open_page(0)) as first_page:
            self.buffer_bytes = first_page.buffer_bytes + page_spec.nbytes
            self.holds_gil = first_page.holds_gil

    def reader(self, threads: int = 1) -> Reader:
        decoded: dict[int, Array] = {}  # only the page that was read last

        def decode_page(page: int) -> Array:
            if page not in decoded:
                decoded.clear()
                with _name_page_in_errors(page), closing(self._open_page(page)) as source:
                    decoded[page] = source.reader(threads)(full_region(source.header.spec.shape))
            return decoded[page]

        def read(region: Region) -> Array:
            pages = range(region[0].start, region[0].stop)
            within_page = (slice(None), *region[1:])
            if len(pages) == 1:
                return decode_page(pages[0])[within_page]
            samples = np.empty(region_shape(region), self.header.spec.dtype)
            for index, page in enumerate(pages):
                samples[index : index + 1] = decode_page(page)[within_page]
            return samples

        return read


class _Page(NamedTuple):
    """Where a page lies. It includes its trailer, up to the next page, and so is read just like a file of its own."""

    format: str
    start: int
    end: int


class _Gap(NamedTuple):
    """The bytes between one image and the next, or the end of the file."""

    page_index: int  # the index that a page lost in this gap would have, for messages
    start: int
    end: int


def _find_pages(request: ReadRequest) -> list[_Page]:
    """List the file's pages, of which there is at least one. Raise ValueError if a frame is broken."""
    file = request.file
    file_size = file.seek(0, os.SEEK_END)
    formats = list[str]()
    pages = list[ImageSpan]()
    gaps = list[_Gap]()
    previous: ImageSpan | None = None  # the last image, which need not be a page
    while True:
        with _name_page_in_errors(len(pages)):
            format_key, image = _find_next_image(file, previous) or ("", None)
            # What follows a photo is not checked, because a camera's trailer may hold anything.
            if previous and previous.has_end_marker and not pages[-1].is_photo:
                gaps.append(_Gap(len(pages), previous.end, image.start if image else file_size))
                if image is None:
                    _check_rest_of_file(request, previous.end)
        if image is None:
            break
        if previous is None or not _belongs_to_last_page(file, pages, previous, image):
            formats.append(format_key)
            pages.append(image)
        previous = image

    if len(pages) > 1:  # a lone image may have been saved over a longer file, whose leftover end is no lost frame
        for gap in gaps:
            with _name_page_in_errors(gap.page_index):
                _require_no_lost_frame(file, gap.start, gap.end)

    starts = [page.start for page in pages]
    ends = [*starts[1:], file_size]
    return list(map(_Page, formats, starts, ends))


def _find_next_image(file: BinaryIO, previous: ImageSpan | None) -> tuple[str, ImageSpan] | None:
    """Return the format and span of the image after `previous`, or of the first, or None if there is none."""
    for format_key, offset in _find_signatures(file, previous.end if previous else 0):
        try:
            return format_key, _SPAN_FINDERS[format_key](file, offset)
        except (ValueError, NotImplementedError):
            # Other data has a signature now and then by chance. But where a frame is expected, it is a broken frame.
            if _follows_directly(file, previous, offset):
                raise
    return None


def _find_signatures(file: BinaryIO, position: int) -> Iterator[tuple[str, int]]:
    """Yield the format and offset of each signature from this offset on, except those inside a video."""
    while piece := _read_at(file, position, _SEARCH_BYTES):
        match = _SIGNATURE_OR_VIDEO.search(piece)
        if not match:
            position += _SEARCH_BYTES - len(PNG_SIGNATURE)  # a signature may lie across two pieces
            continue
        offset = position + match.start()
        position = offset + 1
        if match[0] in _FORMAT_BY_SIGNATURE:
            yield _FORMAT_BY_SIGNATURE[match[0]], offset
        elif offset >= _BOX_SIZE_BYTES:
            position = max(position, _skip_video(file, offset - _BOX_SIZE_BYTES))


def _skip_video(file: BinaryIO, position: int) -> int:
    """Return the offset after the MP4 boxes that start here, which are the clip that a phone adds to a photo."""
    file_size = file.seek(0, os.SEEK_END)
    while True:
        box_header = _read_at(file, position, 16)
        box_size = int.from_bytes(box_header[:4])
        if box_size == 1:  # the true size follows the type, in 64 bits
            box_size = int.from_bytes(box_header[8:])
        if not _BOX_TYPE.fullmatch(box_header[4:8]) or not 8 <= box_size <= file_size - position:
            return position
        position += box_size


def _belongs_to_last_page(file: BinaryIO, pages: Sequence[ImageSpan], previous: ImageSpan, image: ImageSpan) -> bool:
    """Return whether an image is a part of the last page, such as its gain map, and so is not a page itself."""
    page = pages[-1]
    # A photo's header may list the images that belong to it, by their offsets or their lengths.
    is_listed = image.start in page.listed_offsets or image.end - image.start in page.listed_lengths
    # When an editor drops the listed images, the list stays and points at whatever comes next. An image that has a list
    # of its own is therefore taken to be the next photo.
    if is_listed and not image.listed_offsets:
        return True

    # Without an end marker it is unknown where the previous image stops and its trailer starts.
    trailer_start = previous.end if previous.has_end_marker else previous.start
    samsung_block = _SAMSUNG_BLOCK_START.search(_read_tail(file, trailer_start, image.start))
    if samsung_block and ord(samsung_block["length"]) == len(samsung_block["name"]):
        return True

    looks_like_preview = image.sample_count < page.sample_count and not image.is_photo
    lies_in_trailer = len(pages) == 1 and not _follows_directly(file, previous, image.start)
    return looks_like_preview and (page.is_photo or lies_in_trailer)


def _require_no_lost_frame(file: BinaryIO, start: int, end: int) -> None:
    """Raise ValueError if the bytes between two frames end as an image does, and so are a frame without its start."""
    if _is_separator(file, start, end) or _read_at(file, start + _BOX_SIZE_BYTES, len(_VIDEO_BOX)) == _VIDEO_BOX:
        return
    tail = _read_tail(file, start, end)
    for end_marker in _END_MARKERS:
        _, marker, rest = tail.rpartition(end_marker)
        if marker and _SEPARATOR.fullmatch(rest):
            raise ValueError("its start is missing")


def _check_rest_of_file(request: ReadRequest, position: int) -> None:
    """Raise if the last image is followed by one of another format, or by a frame that is cut off in its signature."""
    request.refuse_image_appended_at(position)
    rest = _read_at(request.file, position, _MAX_SEPARATOR_BYTES)
    separator = _SEPARATOR.match(rest)
    after_separator = rest[separator.end() :] if separator else rest
    if after_separator and any(signature.startswith(after_separator) for signature in _FORMAT_BY_SIGNATURE):
        raise ValueError("it ends in its signature")


def _follows_directly(file: BinaryIO, previous: ImageSpan | None, position: int) -> bool:
    """Return whether a frame is expected at this offset: none came before, or only a separator follows `previous`."""
    return previous is None or (previous.has_end_marker and _is_separator(file, previous.end, position))


def _is_separator(file: BinaryIO, start: int, end: int) -> bool:
    """Return whether the bytes from `start` to `end` are only what may lie between two frames."""
    return end - start <= _MAX_SEPARATOR_BYTES and bool(_SEPARATOR.fullmatch(_read_at(file, start, end - start)))


def _read_tail(file: BinaryIO, start: int, end: int) -> bytes:
    """Read the last few of the bytes from `start` to `end`."""
    count = min(end - start, _LOOK_BACK_BYTES)
    return _read_at(file, end - count, count)


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    """Read up to `count` bytes from an offset."""
    file.seek(offset)
    return file.read(count)
