"""What a format's writer is called with, and the base classes of the encoders that write files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.header import ImageSpec, Metadata, Shape
from imgops.core.options import WriteOptions


class WriteRequest(NamedTuple):
    """A file to write: everything about it but its samples. "A" is the first operand, whose metadata it inherits."""

    name: str  # as it is shown in messages. Only `is_ome_name` of it may affect the file, as plans are shared.
    format: str  # a key of FILE_TYPES
    spec: ImageSpec
    metadata: Metadata
    options: WriteOptions
    array_shape: Shape = ()  # the result's shape as an array, for the tensor formats
    array_axes: tuple[int | None, ...] = ()  # for each axis of a band, its axis in that array, or None if it has none
    source_spec: ImageSpec | None = None  # A's spec, which is what the metadata describes
    # For each axis of A that the result does not have whole ("p", "t", "z", "page" or "c"), the indices of A that the
    # result keeps, in the result's order. The tuple is empty for a reduced axis, and for channels that are not A's.
    kept: Mapping[str, tuple[int, ...]] = {}
    other_metadata: Sequence[Metadata] = ()  # of the files after the first, if the result combines several
    is_sum_of_frames: bool = False  # the result is a sum of frames, so A's exposure time is not the result's
    frame_count: int | None = None  # how many frames the result is combined from
    comment: str | None = None  # text to store in a PNG
    keeps_channel_types: bool = True  # each channel of an EXR may go back to the type that it has in A


class Encoder:
    """Turns a result's bands (strips of rows) into a file: `pack` prepares each, and `write` writes them in order.

    The attributes tell `pipeline` how to cut the bands, and what writing needs.
    """

    needs_whole_rows = True  # a band may not end inside a row
    row_multiple = 1  # each band but a page's last has a multiple of this many rows
    least_size = 0  # the file will have at least this many bytes, which may be reserved on the disk
    holds_all = False  # the whole result stays in memory until it is written
    is_reusable = False  # it can write a second file, of another name: it keeps no state, and raises no error by name
    takes_pages = True  # bands come as pages, rows, columns and channels; otherwise on the working axes

    def mark_missing(self, region: Region, missing: Array) -> None:
        """Note which pixels of a band are missing, if the spec has `has_mask`.

        It is called for each band in order, before `write` receives that band.
        """

    def pack(self, region: Region, band: Array) -> Any:
        """Prepare a band for `write`, for example by compressing it. This may run on any thread, in any order."""
        return region, band

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        """Write the file from what `pack` returned for each band, in order."""
        raise NotImplementedError


class WholeEncoder(Encoder):
    """Gathers all bands into one array, for a library that encodes only whole images."""

    holds_all = True

    def __init__(self, spec: ImageSpec, encode: Callable[[Array], Sequence[Any]], least_size: int = 0) -> None:
        """Make the encoder. `encode` takes all the samples, and returns the file's bytes in pieces."""
        self._spec = spec
        self._encode = encode
        self.least_size = least_size

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        """Gather the bands, and then encode and write the whole image."""
        samples = None
        for region, band in packed:
            if band.shape == self._spec.shape:  # the only band need not be copied
                samples = np.ascontiguousarray(band)
                continue
            if samples is None:
                samples = np.empty(self._spec.shape, self._spec.dtype)
            samples[region] = band
        assert samples is not None
        file.writelines(self._encode(samples))
