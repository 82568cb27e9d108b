"""A failing pair's pictures, as they travel to the report."""

from typing import NamedTuple


class Picture(NamedTuple):
    """An encoded picture, and the area of the original that it shows."""

    media_type: str
    data: bytes
    x: int
    y: int
    width: int
    height: int


class Preview(NamedTuple):
    """A failing pair, for the report."""

    width: int
    height: int
    focus: tuple[int, int, int, int]
    layers: tuple[tuple[Picture, ...], ...]  # for A, B and the highlight: an overview, and perhaps an exact detail
    exact: bool  # the overviews have every pixel

    @property
    def nbytes(self) -> int:
        return sum(len(picture.data) for layer in self.layers for picture in layer)
