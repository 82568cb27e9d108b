"""What every format's module is given, and the parts of reading and writing that several share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgops.model import Array, Encoder, Reader, Region
from imgops.spec.header import Form, Metadata, Shape
from imgops.spec.options import Options


class Target(NamedTuple):
    """A file to write."""

    name: str
    format: str
    form: Form
    metadata: Metadata
    options: Options
    array_shape: Shape = ()  # the result as an array, for the formats of tensors
    array_axes: tuple[int | None, ...] = ()  # for each axis of a band, the axis of that array
    source: Form | None = None  # A's, of which the metadata speaks
    # For each axis of A that the result does not have whole ("p", "t", "z", "page" or "c"), the indices that it keeps,
    # in its own order. An axis that was reduced, or channels that are no longer A's, keep none.
    kept: Mapping[str, tuple[int, ...]] = {}
    others: Sequence[Metadata] = ()  # that of the further frames, if the result is combined from several files
    total: bool = False  # it is their sum
    frames: int | None = None  # how many frames it is combined from
    comment: str | None = None  # for PNG


class WholeEncoder(Encoder):
    """For a library that encodes only whole pictures."""

    holds_all = True

    def __init__(self, form: Form, encode: Callable[[Array], Sequence[Any]], least_size: int = 0) -> None:
        """`encode` gives the file in pieces."""
        self._form, self._encode, self.least_size = form, encode, least_size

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


def row_reader(read_rows: Callable[[int, int, int], Array]) -> Reader:
    """A Reader made of `read_rows(page, top, bottom)`. Rows that two regions in a row share are read once."""
    last: list[tuple[int, int, Array]] = []

    def rows(page: int, top: int, bottom: int) -> Array:
        kept = last[0][2][top - last[0][1] :] if last and last[0][0] == page and last[0][1] <= top else ()
        if len(kept) >= bottom - top:
            return last[0][2][top - last[0][1] : bottom - last[0][1]]
        fresh = read_rows(page, top + len(kept), bottom)
        last[:] = [(page, top, np.concatenate([kept, fresh]) if len(kept) else fresh)]
        return last[0][2]

    def read(region: Region) -> Array:
        pages = [rows(page, region[1].start, region[1].stop) for page in range(region[0].start, region[0].stop)]
        return (pages[0][None] if len(pages) == 1 else np.stack(pages))[:, :, region[2], region[3]]

    return read
