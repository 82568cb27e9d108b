"""A failing pair's pictures, as they travel to the report."""

from typing import NamedTuple


class Box(NamedTuple):
    """An area of the canvas on which both sides lie."""

    x: int
    y: int
    width: int
    height: int


class Picture(NamedTuple):
    media_type: str
    data: bytes


class Values(NamedTuple):
    """An area's samples, for when its picture's pixels are not those: little-endian and deflated."""

    dtype: str
    stored: bytes
    compared: bytes | None  # float32, where the verdict reads something else into them


class Area(NamedTuple):
    box: Box
    pictures: dict[str, Picture]  # by pane: "a", "b" and "highlight", as far as there are such
    sharp: bool  # neither reduced nor JPEG
    values: dict[str, Values]  # by pane

    @property
    def nbytes(self) -> int:
        values = sum(len(each.stored) + len(each.compared or b"") for each in self.values.values())
        return values + sum(len(picture.data) for picture in self.pictures.values())


class Side(NamedTuple):
    columns: int
    length: int | None  # if it is one long row that was folded
    channels: tuple[str, ...]  # the names of those that are shown
    plain: bool  # the pixels of a sharp overview are its samples, as are those of any crop that has no Values


class Preview(NamedTuple):
    """A failing pair, or a file without a partner."""

    overview: Area  # the whole canvas
    reduction: int  # of the overview
    crops: tuple[Area, ...]  # sharp, around changes
    changes: tuple[Box, ...]  # from top to bottom
    crop_of: tuple[int | None, ...]  # for each change, if there was room
    sides: dict[str, Side]  # by pane
    runs: tuple[tuple[int | None, int | None, int], ...]  # the canvas's rows: y in A, y in B, and how many
    legend: tuple[tuple[str, tuple[int, int, int]], ...]  # what the colours in use mean
    stretch: tuple[float, float] | None  # the values that are black and white
    plane: str  # which of several is shown
    other_planes: tuple[tuple[str, int], ...]  # some that differ too, and in how many pixels
    unlisted_planes: int  # how many more do
    unsearched_pages: int

    @property
    def nbytes(self) -> int:
        return sum(area.nbytes for area in (self.overview, *self.crops))
