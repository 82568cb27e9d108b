"""A TIFF's pages as a source of bands: its samples, or the mask of those that are missing."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isnan

import numpy as np

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header, ImageSpec
from imgops.core.source import Source
from imgops.io.formats.shared.protocol import row_reader
from imgops.io.formats.tiff.colour import Colour
from imgops.io.formats.tiff.rows import Page, PageRows

Pages = Sequence[Sequence[Page | None]]  # for each page of the source, the stored pages that are its channels
Convert = Callable[[Colour, Array], Array]


class TiffSource(Source):
    streams = True

    def __init__(self, header: Header, pages: Pages, convert: Convert = Colour.true) -> None:
        self.header, self._pages, self._convert = header, pages, convert
        layouts = [page.layout for page in pages[0] if page]
        self.buffer_bytes = sum(2 * each.held_rows * each.planes * each.row_bytes for each in layouts)

    def _join(self, parts: list[Array], rows: int) -> Array:
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def reader(self, threads: int = 1) -> Reader:
        current, passes = -1, list[tuple[Colour, PageRows]]()

        def read_rows(index: int, top: int, bottom: int) -> Array:
            nonlocal current, passes
            if current != index:
                current = index
                passes = [(page.layout.colour, PageRows(page, threads)) for page in self._pages[index] if page]
            return self._join([self._convert(colour, rows.read(top, bottom)) for colour, rows in passes], bottom - top)

        return row_reader(read_rows)


def premultiplied_source(header: Header, pages: Pages) -> Source:
    header = header._replace(spec=header.spec._replace(premultiplied=True))
    return TiffSource(header, pages, partial(Colour.true, premultiplied=True))


def mask_header(header: Header) -> Header:
    return Header(header.name, ImageSpec((*header.spec.shape[:3], 1), "uint8", axes=header.spec.axes), header.format)


def differs_from(samples: Array, values: Sequence[float]) -> Array:
    """Whether any of a pixel's first samples is other than its value. NaN is the same as NaN."""
    found = np.zeros((*samples.shape[:-1], 1), bool)
    for band, value in enumerate(values):
        sample = samples[..., band, None]
        found |= ~np.isnan(sample) if isnan(value) else sample != value
    return found


class MaskSource(TiffSource):
    """Pixels are missing where the stored samples are all those of `missing`. A page that is None has no gaps."""

    def __init__(self, header: Header, pages: Pages, missing: Sequence[float]) -> None:
        super().__init__(mask_header(header), pages, lambda colour, stored: differs_from(stored, missing))

    def _join(self, parts: list[Array], rows: int) -> Array:
        mask = np.full((rows, self.header.spec.shape[2], 1), 255, np.uint8)
        for shown in parts:
            mask *= shown
        return mask
