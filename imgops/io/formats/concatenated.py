"""Reads PNGs or JPEGs that follow each other in one file as a stack, decoding one page at a time."""

import io
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, region_shape
from imgops.core.header import Header, Metadata
from imgops.core.source import Source
from imgops.io.formats.find_pages import find_pages, naming_page
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest


class _Stack(Source):
    """Pages that are opened and decoded as they are asked for, so that memory does not grow with their number."""

    streams = True

    def __init__(self, headers: Sequence[Header], open_page: Callable[[int], Source]) -> None:
        specs = [header.spec for header in headers]
        spec = specs[0]._replace(
            shape=(len(specs), *specs[0].shape[1:]),
            lossy=any(each.lossy for each in specs),
            coloured_palette=any(each.coloured_palette for each in specs),
        )
        self.header, self._open_page = headers[0]._replace(spec=spec), open_page
        with closing(open_page(0)) as first:
            self.buffer_bytes, self.holds_gil = first.buffer_bytes + specs[0].nbytes, first.holds_gil

    def reader(self, threads: int = 1) -> Reader:
        decoded: dict[int, Array] = {}  # only the page that was read last

        def samples_of(page: int) -> Array:
            if page not in decoded:
                decoded.clear()
                with naming_page(page), closing(self._open_page(page)) as source:
                    decoded[page] = source.reader(threads)(full_region(source.header.spec.shape))
            return decoded[page]

        def read(region: Region) -> Array:
            pages, within_page = range(region[0].start, region[0].stop), (slice(None), *region[1:])
            if len(pages) == 1:
                return samples_of(pages[0])[within_page]
            samples = np.empty(region_shape(region), self.header.spec.dtype)
            for index, page in enumerate(pages):
                samples[index : index + 1] = samples_of(page)[within_page]
            return samples

        return read


def _size_and_type(header: Header) -> object:
    spec = header.spec
    return spec.shape, spec.dtype, spec.bits, spec.alpha, header.metadata.orientation


def open_pages(request: ReadRequest, open_image: Callable[[ReadRequest], Source]) -> Source:
    """Open a file that holds more than one PNG or JPEG alone: as a stack, or as one image if that is its only page.

    `open_image` opens the image at the start of a request's file, in the request's format.
    """
    pages, file = find_pages(request), SharedFile(request.file)

    def open_page(number: int) -> Source:
        name, start, end = pages[number]
        return open_image(request._replace(file=io.BytesIO(file.read(start, end - start)), format=name))

    return open_page(0) if len(pages) == 1 else open_stack(request, len(pages), open_page)


def open_stack(request: ReadRequest, count: int, open_page: Callable[[int], Source]) -> Source:
    """Open so many images as a stack, or the one that --page picks."""
    headers = list[Header]()
    for number in range(count):
        with naming_page(number), closing(open_page(number)) as source:
            header = source.header
        if header.spec.shape[0] > 1:
            raise request.unsupported("an animated PNG among further images", "save each to a file of its own")
        if headers:  # only the first page's metadata carries over, and each page may have a large profile
            header = header._replace(metadata=Metadata(orientation=header.metadata.orientation))
        headers.append(header)
    picked = request.pick(range(count), lambda number: _size_and_type(headers[number]))
    return open_page(picked[0]) if len(picked) == 1 else _Stack(headers, open_page)
