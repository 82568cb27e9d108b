"""Finds the rows and columns of a tensor, and presents the tensor as an image while it is prepared.

The steps that change samples are written once, for images of pages, rows, columns and channels. `TensorAsImage` turns
an array into such an image, and `ImageAsTensor` turns the prepared image back into an array with the original's axes.
"""

from math import prod
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Reader, Region, from_working, page_numbers, read_pages, region_shape, to_working
from imgops.core.header import ImageSpec
from imgops.core.recipe import AxisMap
from imgops.core.source import Source, SourceWrapper
from imgops.pipeline.plan.broadcasting import working_axes_of_array

ROWS, COLUMNS, CHANNELS = -3, -2, -1  # their positions in an AxisMap


def find_image_axes(spec: ImageSpec, layout: str, frame_axis: int | None = None) -> AxisMap | None:
    """Return an input's stored axes in the order of outer axes, rows, columns and channels, or None if it has no rows.

    `frame_axis` is the axis of a tensor along which `combine` finds its frames. The layout describes the other axes.
    """
    if spec.is_image:
        return 0, 1, 2, 3
    others = [axis for axis in range(len(spec.shape)) if axis != frame_axis]
    if len(others) < 2:
        return None
    axes = [None if axis is None else others[axis] for axis in working_axes_of_array(len(others), layout)]
    outer: list[int | None] = [axis for axis in (frame_axis, *axes[:ROWS]) if axis is not None]
    return *(outer or [None]), *axes[ROWS:]


def length_along(spec: ImageSpec, axis: int | None) -> int:
    """Return an input's length along a stored axis, or 1 for None."""
    return 1 if axis is None else spec.shape[axis]


class HostWrapper(SourceWrapper):
    """Base class for a wrapper that computes on the host. `preparation.py` refuses arrays on a device beforehand."""

    def wrap(self, related: Source) -> Source | None:
        """Drop the premultiplied view of a TIFF, because `opening.py` has already chosen between the two."""
        return None

    def wrap_device_array(self, array: Any) -> Any:
        raise AssertionError("arrays on a device are refused before they are wrapped")


class TensorAsImage(HostWrapper):
    """A tensor as an image, whose pages are all the indices of its outer axes."""

    def __init__(self, source: Source, axes: AxisMap, has_alpha: bool) -> None:
        spec = source.header.spec
        self._axes = axes
        *self._outer_lengths, rows, columns, channels = (length_along(spec, axis) for axis in axes)
        shape = prod(self._outer_lengths), rows, columns, channels
        super().__init__(
            source, source.header._replace(spec=spec._replace(shape=shape, is_image=True, has_alpha=has_alpha))
        )

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region of the image from the tensor, one page at a time."""
        read_tensor = self.inner.reader(threads)

        def read_page(page: int, within_page: Region) -> Array:
            outer = [slice(index, index + 1) for index in np.unravel_index(page, self._outer_lengths)]
            slices_by_axis = dict(zip(self._axes, (*outer, *within_page), strict=True))
            stored = read_tensor(tuple(slices_by_axis[axis] for axis in range(len(self.inner.header.spec.shape))))
            return to_working(stored, self._axes).reshape(1, *region_shape(within_page))

        def read(region: Region) -> Array:
            pages = [read_page(page, region[1:]) for page in range(region[0].start, region[0].stop)]
            return pages[0] if len(pages) == 1 else np.concatenate(pages)

        return read


class ImageAsTensor(HostWrapper):
    """An image as a tensor with the axes of `model`, from which it was made. `axes` is as `find_image_axes` gave it."""

    def __init__(self, image: Source, model: ImageSpec, axes: AxisMap, drops_channel_axis: bool) -> None:
        self._model = model
        self._model_axes = axes
        self._drops_channel_axis = drops_channel_axis
        self._outer_lengths = tuple(length_along(model, axis) for axis in axes[:ROWS])
        if drops_channel_axis and (dropped := axes[CHANNELS]) is not None:
            axes = (*(axis and axis - (axis > dropped) for axis in axes[:CHANNELS]), None)
        self._axes = axes

        spec = image.header.spec
        lengths_by_axis = dict(zip(axes, (*self._outer_lengths, *spec.shape[1:]), strict=True))
        shape = tuple(lengths_by_axis[axis] for axis in range(len(axes) - axes.count(None)))
        super().__init__(image, image.header._replace(spec=spec._replace(shape=shape, is_image=False, has_alpha=False)))

    def wrap_mask(self, mask: Source) -> Source:
        """Return the validity mask as a tensor with the same axes."""
        return self.wrap_alike(mask)

    def wrap_alike(self, image: Source) -> Source:
        """Return another image of the same pages, rows and columns as a tensor with the same axes."""
        return ImageAsTensor(image, self._model, self._model_axes, self._drops_channel_axis)

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region of the tensor from the image."""
        read_image = self.inner.reader(threads)

        def read(region: Region) -> Array:
            working = tuple(slice(0, 1) if axis is None else region[axis] for axis in self._axes)
            pages = page_numbers([range(span.start, span.stop) for span in working[:ROWS]], self._outer_lengths)
            samples = read_pages(read_image, pages, working[ROWS:]).reshape(region_shape(working))
            return from_working(samples, self._axes, region_shape(region), np)

        return read
