"""What a format is given to write a file, and the base class of the encoders that do it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.arrays import numpy_type as numpy_type
from imgops.core.header import ImageSpec, Metadata, Shape
from imgops.core.options import WriteOptions


class WriteRequest(NamedTuple):
    """A file to write."""

    name: str
    format: str
    spec: ImageSpec
    metadata: Metadata
    options: WriteOptions
    array_shape: Shape = ()  # the result as an array, for the formats of tensors
    array_axes: tuple[int | None, ...] = ()  # for each axis of a band, the axis of that array
    source: ImageSpec | None = None  # A's, of which the metadata speaks
    # For each axis of A that the result does not have whole ("p", "t", "z", "page" or "c"), the indices that it keeps,
    # in its own order. An axis that was reduced, or channels that are no longer A's, keep none.
    kept: Mapping[str, tuple[int, ...]] = {}
    others: Sequence[Metadata] = ()  # that of the further frames, if the result is combined from several files
    total: bool = False  # it is their sum
    frames: int | None = None  # how many frames it is combined from
    comment: str | None = None  # for PNG
    keeps_channel_types: bool = True  # each channel of an EXR may go back to the type that it has in A


class Encoder:
    """Turns bands of the result into a file."""

    whole_rows = True  # a band may not end inside a row
    rows = 1  # each band but a page's last has a multiple of this many rows
    least_size = 0  # the file will have at least so many bytes
    holds_all = False  # the whole result stays in memory until it is written
    takes_pages = True  # bands come as pages, rows, columns and channels; otherwise on the working axes

    def mark_missing(self, region: Region, missing: Array) -> None:
        """For a form that is `masked`: which pixels of a band are missing. It is told in order, before `write` is."""

    def pack(self, region: Region, band: Array) -> Any:
        """The part of the work that can run on any thread, in any order."""
        return region, band

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        """Write the file from what `pack` made of each band, in order."""
        raise NotImplementedError


class WholeEncoder(Encoder):
    """For a library that encodes only whole pictures."""

    holds_all = True

    def __init__(self, spec: ImageSpec, encode: Callable[[Array], Sequence[Any]], least_size: int = 0) -> None:
        """`encode` gives the file in pieces."""
        self._form, self._encode, self.least_size = spec, encode, least_size

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        samples = None
        for region, band in packed:
            if band.shape == self._form.shape:
                samples = np.ascontiguousarray(band)
                continue
            if samples is None:
                samples = np.empty(self._form.shape, self._form.dtype)
            samples[region] = band
        assert samples is not None
        file.writelines(self._encode(samples))
