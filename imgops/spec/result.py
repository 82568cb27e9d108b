"""What a job comes to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from imgops.spec.header import Shape

MARK = "Written by imgops compare; a rerun may replace this file"


class Sample(NamedTuple):
    """One sample's place, and its value in each operand as stored. Nodata is None."""

    x: int
    y: int
    channel: int
    page: tuple[int, ...]  # the page, or a tensor's outer indices
    a: float | None
    b: float | None
    tensor_index: tuple[int, ...] | None = None


class Verdict(NamedTuple):
    """Whether B equals A, and the figures. They are None where they have no value, as when sizes differ."""

    equal: bool
    pixels: int | None = None
    differing: int | None = None
    max: float | None = None  # infinite where a NaN, an infinity or nodata meets something else
    bbox: tuple[int, int, int, int] | None = None  # x, y, width, height
    mae: float | None = None
    rmse: float | None = None
    psnr: float | None = None
    worst: Sample | None = None
    message: str | None = None

    def __bool__(self) -> bool:
        # A tuple is always true, which would make `assert verdict(a, b)` a false "equal".
        return self.equal


class Result(NamedTuple):
    """The outcome for one file or pair. Paths are as they were typed."""

    a: str | None
    b: str | None
    output: str | None
    status: str  # ok, equal, different, unpaired, skipped, error or mismatch
    message: str | None = None
    verified: bool | None = None
    checked: str | None = None  # what verification covered
    shape: Shape | None = None
    dtype: str | None = None
    clipped: int | None = None
    measured: dict[str, Any] | None = None
    verdict: Verdict | None = None


def exit_code(statuses: Iterable[str], verdict: bool) -> int:
    """The gravest of them: a mismatch outranks an error, which outranks a difference."""
    codes = {"different": 1, "unpaired": 1 if verdict else 2, "error": 2, "mismatch": 3}
    return max((codes.get(status, 0) for status in statuses), default=0)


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
