"""Decides which area of the operands is used, for --fit overlap and --crop, and cuts an input down to it.

Areas are given in the pixels of the whole A. Cropping only changes which regions are read, so a file keeps streaming.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header
from imgops.core.option_types import Border, Rectangle
from imgops.core.options import Options
from imgops.core.recipe import AxisMap
from imgops.core.source import Source, SourceWrapper
from imgops.errors import OperandError
from imgops.io.geo.grid import crop_transform, find_pixel, is_affine
from imgops.pipeline.plan.grids import describe_grid_difference, find_pixel_offset
from imgops.pipeline.prepare.arrays import COLUMNS, ROWS


class Size(NamedTuple):
    """The width and height of an input."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"


def locate_on_a(a: Header, other: Header, size: Size, options: Options) -> Rectangle:
    """Return where an input lies in A's pixels: by their grids or data windows, or else at the top left corner."""
    first, second = a.spec.placement, other.spec.placement
    x = y = 0
    if options.ignores("place"):
        pass
    elif first.window and second.window:
        x, y = second.window[0] - first.window[0], second.window[1] - first.window[1]
    elif first.grid and second.grid and is_affine(first.grid.transform) and is_affine(second.grid.transform):
        offset = find_pixel_offset(first.grid, second.grid, max(size))
        if offset is None:
            raise OperandError(
                f"--fit overlap: {a.name} and {other.name} are {_describe_misfit(a, other, max(size))}, "
                "as with gdalwarp, or use --ignore-metadata place to overlap them from their top left corners"
            )
        x, y = offset
    return Rectangle(x, y, *size)


def _describe_misfit(a: Header, other: Header, longest_side: int) -> str:
    """Return why two grids do not share their pixels, ending in the advice to resample one."""
    first, second = a.spec.placement.grid, other.spec.placement.grid
    assert first and second
    x, y = find_pixel(first.transform, second.transform)
    at_same_corner = first._replace(transform=crop_transform(first.transform, x, y))
    if describe_grid_difference(at_same_corner, second, longest_side):  # in the coordinate system or the pixel size
        return str(describe_grid_difference(first, second, longest_side))
    return f"{x:g} columns and {y:g} rows apart, which is not a whole number of pixels; resample one"


def intersect(areas: Sequence[Rectangle]) -> Rectangle | None:
    """Return the area that all these share, or None if there is none."""
    left, top = max(area.x for area in areas), max(area.y for area in areas)
    right, bottom = min(area.x + area.width for area in areas), min(area.y + area.height for area in areas)
    return Rectangle(left, top, right - left, bottom - top) if left < right and top < bottom else None


def apply_crop_option(area: Rectangle, crop: Rectangle | Border, name: str) -> Rectangle:
    """Return what --crop keeps of an area. Raise an OperandError if that reaches outside it, or is nothing."""
    extent = f"{area.width}×{area.height}" + (f" from x={area.x}, y={area.y}" if area.x or area.y else "")
    if isinstance(crop, Border):
        largest = (min(area.width, area.height) - 1) // 2
        if crop.width > largest:
            raise OperandError(f"--crop {crop.width} leaves nothing of {name}'s {extent}; give at most {largest}")
        return Rectangle(
            area.x + crop.width, area.y + crop.width, area.width - 2 * crop.width, area.height - 2 * crop.width
        )

    inside = intersect([area, crop])
    if inside != crop:
        example = ",".join(map(str, inside or area))
        raise OperandError(
            f"--crop {','.join(map(str, crop))} reaches outside {name}'s {extent}; "
            f"give X,Y,WIDTH,HEIGHT within that, such as --crop {example}"
        )
    return crop


class CroppedSource(SourceWrapper):
    """A rectangle of another source, given in that source's own pixels. Rows or columns that are broadcast stay."""

    def __init__(self, source: Source, axes: AxisMap, area: Rectangle) -> None:
        self._axes = axes
        self._area = area
        spec = source.header.spec
        spans = dict(zip((axes[ROWS], axes[COLUMNS]), area.slices(), strict=True))
        self._kept = tuple(
            spans[axis] if axis in spans and length > 1 else slice(0, length) for axis, length in enumerate(spec.shape)
        )
        shape = tuple(span.stop - span.start for span in self._kept)
        super().__init__(source, _move_place(source.header._replace(spec=spec._replace(shape=shape)), area.x, area.y))
        if source.host_array is not None:
            self.host_array = source.host_array.reshape(spec.shape)[self._kept]

    def wrap(self, related: Source) -> Source:
        """Return the same rectangle of the validity mask, or of another view of the image."""
        return CroppedSource(related, self._axes, self._area)

    def wrap_device_array(self, array: Any) -> Any:
        """Return a view of the rectangle, on the array's own device."""
        return array[(*self._kept, ...)]

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region of the rectangle from the inner source."""
        read_inner = self.inner.reader(threads)
        spec = self.inner.header.spec
        # A compressed file's checksum may come after its last row, so damage above that shows only once it is read.
        must_read_to_end = spec.is_image and not self.inner.is_streamed and self._kept[1].stop < spec.shape[1]

        def read(region: Region) -> Array:
            pairs = zip(region, self._kept, self.header.spec.shape, strict=True)
            inner_region = tuple(
                slice(kept.start + span.start, kept.start + (length if span.stop is None else span.stop))
                for span, kept, length in pairs
            )
            samples = read_inner(inner_region)
            if must_read_to_end and inner_region[1].stop == self._kept[1].stop:
                samples = samples.copy()  # the next read may reuse its memory
                pages = inner_region[0]
                read_inner(
                    (slice(pages.stop - 1, pages.stop), slice(spec.shape[1] - 1, spec.shape[1]), *inner_region[2:])
                )
            return samples

        return read


def _move_place(header: Header, x: int, y: int) -> Header:
    """Return the header of an image whose first `x` columns and `y` rows are gone, with its place still true."""
    metadata, placement = header.metadata, header.spec.placement
    if metadata.bayer_pattern and (x % 2 or y % 2):
        raise OperandError(
            f"{header.name} is a Bayer mosaic, whose colours would change places if it were cut at x={x}, y={y}; "
            "give --crop even numbers"
        )
    placement = placement._replace(
        grid=placement.grid and placement.grid._replace(transform=crop_transform(placement.grid.transform, x, y)),
        window=placement.window and (placement.window[0] + x, placement.window[1] + y),
        crop_corner=(x, y),
    )
    if metadata.wcs:
        metadata = metadata._replace(wcs=tuple(wcs and wcs.cropped(x, y) for wcs in metadata.wcs))
    return header._replace(spec=header.spec._replace(placement=placement), metadata=metadata)
