"""`PageSource`: an image whose pages are computed whole, one at a time, as resizing, aligning and matching need."""

import threading
from collections.abc import Callable
from functools import lru_cache
from math import isnan, prod
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, numpy_type
from imgops.core.dtypes import INTEGER_RANGES, next_to_nodata
from imgops.core.header import Header, ImageSpec
from imgops.core.source import Source

_KEPT_BYTES = 32 << 20  # of the pages that were computed last, which a second reader will ask for next
_WORKING_BYTES = 24  # an estimate of the temporaries for each sample of a page


class Page(NamedTuple):
    """One page of an image. Each array has rows, columns and channels; the masks have one channel."""

    samples: Array
    mask: Array | None = None  # the file's validity mask, which is 0 where a pixel is missing
    covered: Array | None = None  # after --align: whether the image still has a pixel there; None for everywhere

    def valid_samples(self, spec: ImageSpec) -> Array | None:
        """Return which colour samples have a value: they are finite, and not missing. Return None if all have."""
        colours = self.samples[..., : spec.colour_count]
        conditions = [each != 0 for each in (self.mask, self.covered) if each is not None]
        if spec.dtype not in INTEGER_RANGES:
            conditions.append(np.isfinite(colours))
        if spec.nodata is not None and not isnan(spec.nodata):
            conditions.append(colours != colours.dtype.type(spec.nodata))
        conditions = [condition for condition in conditions if not condition.all()]
        if not conditions:
            return None
        return np.logical_and.reduce(np.broadcast_arrays(*conditions))


PageFunction = Callable[[int], Page]  # returns the page with this index


def page_reader(source: Source) -> PageFunction:
    """Return a function that reads whole pages of an image, with any validity mask, for one thread at a time."""
    if isinstance(source, PageSource):
        return source.page
    readers: dict[Source, Reader] = {}

    def read(part: Source, index: int) -> Array:
        if part not in readers:  # a reader may start to decode, which a dry run must not
            readers[part] = part.reader()
        return readers[part]((slice(index, index + 1), *full_region(part.header.spec.shape[1:])))[0]

    return lambda index: Page(read(source, index), read(source.mask, index) if source.mask else None)


def _keeping_recent(make_page: PageFunction, most_kept: int) -> PageFunction:
    """Return a function that any thread may call for a page, and that makes each of the last few pages only once."""
    cached, lock = lru_cache(most_kept)(make_page), threading.Lock()

    def page(index: int) -> Page:
        with lock, np.errstate(all="ignore"):
            return cached(index)

    return page


class PageSource(Source):
    """An image whose pages a function makes from those of `inner`. The last few are kept for other readers."""

    def __init__(self, inner: Source, header: Header, make_page: PageFunction) -> None:
        self.inner = inner
        self.header = header

        spec = header.spec
        pages = spec.shape[0]
        self.page = _keeping_recent(make_page, max(2, _KEPT_BYTES * pages // max(spec.nbytes, 1)))
        largest_page = max(prod(spec.shape[1:]), prod(inner.header.spec.shape[1:]))
        self.buffer_bytes = inner.buffer_bytes + largest_page * _WORKING_BYTES
        self.is_streamed = inner.is_streamed and pages > 1
        self.mask = self.view(_validity_mask) if spec.has_mask else None

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region from the pages."""
        return lambda region: _read_region(lambda index: self.page(index).samples, region)

    def view(self, make_plane: Callable[[Page], Array]) -> Source:
        """Return a source of one uint8 channel, which `make_plane` derives from each page."""
        return _PageView(self, make_plane)

    def close(self) -> None:
        self.inner.close()


class _PageView(Source):
    """A mask that is derived from the pages of a `PageSource`."""

    holds_gil = True  # so that it gets no thread, on which it could run pages ahead of the samples

    def __init__(self, pages: PageSource, make_plane: Callable[[Page], Array]) -> None:
        spec = pages.header.spec
        mask_spec = ImageSpec(
            (*spec.shape[:-1], 1), "uint8", named_axes=spec.named_axes, unnamed_axis_lengths=spec.unnamed_axis_lengths
        )
        self.header = Header(pages.header.name, mask_spec)
        self.is_streamed = pages.is_streamed
        self.buffer_bytes = prod(spec.shape[1:3])
        self._page = pages.page  # and not `pages`, as a reference cycle would keep its pages in memory
        self._make_plane = make_plane

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that derives a region of the mask, from just that region of each page."""

        def read(region: Region) -> Array:
            def plane(index: int) -> Array:
                arrays = (None if array is None else array[region[1:3]] for array in self._page(index))
                return self._make_plane(Page(*arrays))  # type: ignore[arg-type]

            return _read_region(plane, (region[0], slice(None), slice(None), slice(None)))

        return read


def _read_region(array_of_page: Callable[[int], Array], region: Region) -> Array:
    """Return a region of the arrays that a function gives for each page."""
    parts = [array_of_page(index)[region[1:]] for index in range(region[0].start, region[0].stop)]
    return parts[0][None] if len(parts) == 1 else np.stack(parts)


def _validity_mask(page: Page) -> Array:
    """Return a mask that is 0 where a page's pixel is missing in its file, or is no longer covered."""
    mask = np.ones((*page.samples.shape[:2], 1), np.uint8) if page.mask is None else page.mask
    return mask if page.covered is None else mask * page.covered


def store_as(values: Array, spec: ImageSpec, is_colour: bool = True) -> Array:
    """Return computed floats in an image's type: rounded, clipped to its range, and never equal to its nodata value."""
    if spec.dtype in INTEGER_RANGES:
        low, high = INTEGER_RANGES[spec.dtype]
        values = np.rint(values).clip(low, spec.full_scale if is_colour else high)
    samples = values.astype(numpy_type(spec.dtype))
    if is_colour and spec.nodata is not None and not isnan(spec.nodata):
        samples[samples == samples.dtype.type(spec.nodata)] = next_to_nodata(spec.nodata, spec.dtype)
    return samples
