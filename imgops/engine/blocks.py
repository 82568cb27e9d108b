"""TODO"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region, region_shape, relative_region
from imgops.core.arrays import numpy_type as numpy_type
from imgops.core.header import Shape
from imgops.devices import HOST, Device, device_of


class Scratch:
    """Buffers for one thread's temporaries. New memory must be faulted in, which takes longer than arithmetic."""

    def __init__(self) -> None:
        self._buffers: dict[object, Array] = {}

    def array(self, name: object, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """An array whose samples last until that name is asked for again."""
        size = prod(shape) * dtype.itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[name])


class Block(NamedTuple):
    """A piece of every input, on the working axes. An axis of length 1 spreads."""

    region: Region  # of the result, less the channel axis
    arrays: list[Any]  # None for an input that the pass does not read
    halo: Region | None = None  # the region with its halo, if the arrays have one
    scratch: Any = None  # a Scratch, if temporaries are to be reused

    @property
    def frame(self) -> Region:
        """What the arrays cover."""
        return self.halo or self.region

    @property
    def extent(self) -> Shape:
        return region_shape(self.frame)

    @property
    def inner(self) -> Region:
        """Where the region lies in the arrays."""
        return relative_region(self.region, self.frame)

    @property
    def device(self) -> Device:
        """Where the arrays are."""
        for array in self.arrays:
            if array is not None:
                return HOST if type(array) is np.ndarray else device_of(array)
        return HOST

    def crop(self, x: Any) -> Any:
        """An array that covers the frame, less the halo."""
        return x[(*self.inner, ...)] if self.halo else x


class ResultBand(NamedTuple):
    """A band of the result."""

    region: Region
    samples: Array
    clipped: int
    nodata_collisions: int  # valid samples that were moved off the nodata value
    missing: Array | None  # which pixels are, if the result has a mask
    packed: Any  # what the encoder made of it
