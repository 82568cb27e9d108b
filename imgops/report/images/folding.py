"""Folds one very long row, such as a dump without a shape, into a picture that can be shown."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from imgops.comparison.pair import Pair, Plane
from imgops.core.arrays import Array, Reader, Region
from imgops.core.source import Source
from imgops.report.images.canvas import NEITHER

_LONGEST_ROW = 16000


class FoldedPlane(Plane):
    """Its last row is filled up with its last sample."""

    def __init__(self, plane: Plane, columns: int) -> None:
        self._plane, self.length = plane, plane.columns
        self.rows, self.columns = ceil(self.length / columns), columns
        self.header = plane.header._replace(spec=plane.header.spec._replace(shape=(1, self.rows, columns, 1)))

    @property
    def needs_region(self) -> bool:
        return False

    def cropped(self, size: Sequence[int]) -> Plane:
        assert tuple(size) == (self.rows, self.columns), "pictures of one width are lined up, not cropped"
        return self

    def as_compared(self, samples: Array, region: Region | None = None) -> Array:
        return self._plane.as_compared(samples)

    def reader(self, threads: int = 1) -> Reader:
        read_row = self._plane.reader(threads)

        def read(region: Region) -> Array:
            start, stop = region[1].start * self.columns, region[1].stop * self.columns
            samples = read_row((slice(0, 1), slice(0, 1), slice(start, min(stop, self.length)))).ravel()
            filled = np.pad(samples, (0, stop - start - len(samples)), mode="edge")
            return filled.reshape(1, -1, self.columns, 1)[:, :, region[2]]

        return read


class FoldedPair(Pair):
    columns = 1000  # so that an index can be read off x and y

    def plane(self, side: int, page: int) -> FoldedPlane | None:
        plane = super().plane(side, page)
        return FoldedPlane(plane, self.columns) if plane else None

    def changes(self, planes: Sequence[Source], page: int) -> Reader | None:
        a = planes[0]
        assert isinstance(a, FoldedPlane)
        if not (read_states := super().changes(planes, page)):
            return None

        def read(region: Region) -> Array:
            states = read_states(region).copy()
            if region[1].stop == a.rows:
                states[0, -1, a.length - (a.rows - 1) * a.columns :] = NEITHER
            return states

        return read


def should_fold(planes: Sequence[Plane]) -> bool:
    """Only where nothing depends on a sample's place."""
    plain_rows = all(
        plane.rows == plane.header.spec.shape[-1] == 1 and plane.columns and not (plane.mask or plane.needs_region)
        for plane in planes
    )
    return plain_rows and max(plane.columns for plane in planes) > _LONGEST_ROW
