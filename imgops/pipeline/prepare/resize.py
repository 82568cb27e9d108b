"""Resamples an input to A's size, for --fit resize and --fit nearest, after checking that both show the same area."""

from math import degrees, dist

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header
from imgops.core.options import Options
from imgops.core.source import Source
from imgops.errors import OperandError
from imgops.io.geo.grid import crop_transform, find_pixel, is_affine
from imgops.pipeline.plan.shape_messages import have_same_proportions
from imgops.pipeline.prepare.arrays import HostWrapper
from imgops.pipeline.prepare.crop import Size
from imgops.pipeline.prepare.interpolation import Resampling, resample_page
from imgops.pipeline.prepare.pages import PageSource, page_reader

_GRID_TOLERANCE = 0.01  # in A's pixels: how far apart the corners of two grids may be


def resize(source: Source, a: Header, size: Size, by_nearest: bool, options: Options) -> Source:
    """Return an image resampled to `size`, which is A's. Raise an OperandError if it does not show what A shows."""
    header = _resized_header(source.header, a, size, options)
    if by_nearest:
        return _NearestSource(source, header)
    from imgops.core.opencv import cv2

    _, rows, columns, _ = source.header.spec.shape
    shrinks = size.width * size.height < columns * rows
    method = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    row_indices, column_indices = _nearest_indices(rows, size.height), _nearest_indices(columns, size.width)
    resampling = Resampling(
        interpolate=lambda array: cv2.resize(array, size, interpolation=method),
        pick_nearest=lambda array: array.take(row_indices, 0).take(column_indices, 1),
        averages=shrinks,
    )
    read_page = page_reader(source)
    return PageSource(source, header, lambda index: resample_page(read_page(index), header.spec, resampling))


def _nearest_indices(old_length: int, new_length: int) -> Array:
    """Return, for each new pixel along an axis, the old one in which its centre lies."""
    return (2 * np.arange(new_length) + 1) * old_length // (2 * new_length)


class _NearestSource(HostWrapper):
    """An image at another size, by nearest neighbour. It reads only the rows that a region needs, and so streams."""

    def __init__(self, source: Source, header: Header) -> None:
        lengths = zip(source.header.spec.shape[1:3], header.spec.shape[1:3], strict=True)
        self._row_indices, self._column_indices = (_nearest_indices(old, new) for old, new in lengths)
        self._size = header.spec.shape[1:3]
        super().__init__(source, header)

    def wrap_mask(self, mask: Source) -> Source:
        """Return the validity mask at the same size."""
        spec = mask.header.spec
        return _NearestSource(mask, mask.header._replace(spec=spec._replace(shape=(spec.shape[0], *self._size, 1))))

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads the span of old pixels under a region, and picks from it."""
        read_inner = self.inner.reader(threads)

        def read(region: Region) -> Array:
            pages, row_span, column_span, channels = region
            rows, columns = self._row_indices[row_span], self._column_indices[column_span]
            spans = (slice(int(indices[0]), int(indices[-1]) + 1) for indices in (rows, columns))
            samples = read_inner((pages, *spans, channels))
            return samples.take(columns - columns[0], 2).take(rows - rows[0], 1)

        return read


def _resized_header(header: Header, a: Header, size: Size, options: Options) -> Header:
    """Return the header of an image at A's size. Where both say where they lie, and agree, it gets A's place."""
    spec, metadata = header.spec, header.metadata
    own_size = Size(spec.shape[2], spec.shape[1])
    if not have_same_proportions(own_size, size):
        raise OperandError(
            f"--fit {options.fit}: {a.name} is {size} but {header.name} is {own_size}, which has other proportions; "
            "use --fit overlap for the area that they share, or crop one first with imgops convert --crop"
        )
    if metadata.bayer_pattern:
        raise OperandError(f"{header.name} is a Bayer mosaic, whose colours resizing would mix; debayer it first")
    if not options.ignores("place") and not _cover_same_area(a, size, header, own_size):
        raise OperandError(
            f"--fit {options.fit}: {a.name} and {header.name} do not cover the same area; resample one onto the other, "
            "as with gdalwarp, or use --ignore-metadata place"
        )

    grid, grid_of_a = spec.placement.grid, a.spec.placement.grid
    placement = spec.placement._replace(
        grid=grid and grid_of_a and grid._replace(transform=grid_of_a.transform),  # its coordinate system must agree
        window=spec.placement.window and a.spec.placement.window,
    )
    factors = {"x": own_size.width / size.width, "y": own_size.height / size.height}
    spacing = tuple(
        tuple(
            step._replace(size=step.size * factors[step.axis], precision=1 / min(*own_size, *size))
            if step.axis in factors
            else step
            for step in steps
        )
        for steps in metadata.spacing
    )
    return header._replace(
        spec=spec._replace(shape=(spec.shape[0], size.height, size.width, spec.shape[3]), placement=placement),
        metadata=metadata._replace(wcs=(), linear_axes=(), display_window=None, spacing=spacing),
    )


def _cover_same_area(a: Header, size: Size, other: Header, other_size: Size) -> bool:
    """Return whether two images have their corners in the same places, by all the kinds of place that both declare."""
    corners = [(0, 0), (1, 0), (0, 1), (1, 1)]  # as shares of the width and the height
    first, second = a.spec.placement, other.spec.placement
    coarser_pixel = max(1, size.width / other_size.width)  # in A's pixels

    if first.grid and second.grid:
        if not (is_affine(first.grid.transform) and is_affine(second.grid.transform)):
            return False
        for x, y in corners:
            at_corner = crop_transform(second.grid.transform, x * other_size.width, y * other_size.height)
            if dist(find_pixel(first.grid.transform, at_corner), (x * size.width, y * size.height)) > _GRID_TOLERANCE:
                return False

    if first.window and second.window:
        edges = zip(_data_window_shares(a, size), _data_window_shares(other, other_size), strict=True)
        if any(abs(edge - other_edge) > coarser_pixel / min(size) for edge, other_edge in edges):
            return False

    for wcs, other_wcs in zip(a.metadata.wcs, other.metadata.wcs, strict=False):
        for x, y in corners if wcs and other_wcs else ():
            assert wcs and other_wcs
            here = wcs.direction(x * size.width + 0.5, y * size.height + 0.5)
            there = other_wcs.direction(x * other_size.width + 0.5, y * other_size.height + 0.5)
            if wcs.system != other_wcs.system or degrees(dist(here, there)) > wcs.pixel_size * coarser_pixel / 2:
                return False
    return True


def _data_window_shares(header: Header, size: Size) -> list[float]:
    """Return the left, top, right and bottom edges of an EXR's data window, as shares of its display window."""
    assert header.spec.placement.window
    x, y = header.spec.placement.window
    left, top, right, bottom = header.metadata.display_window or (x, y, x + size.width - 1, y + size.height - 1)
    width, height = right - left + 1, bottom - top + 1
    return [(x - left) / width, (y - top) / height, (x + size.width - left) / width, (y + size.height - top) / height]
