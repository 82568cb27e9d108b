"""What is known of an image without its pixels."""

from math import prod
from typing import Any, NamedTuple

from imgops.spec.dtypes import itemsize

Shape = tuple[int, ...]


class Stack(NamedTuple):
    """What ImageJ or OME metadata says of a TIFF's pages."""

    kind: str  # "imagej" or "ome"
    axes: tuple[tuple[str, int], ...]  # outermost first, such as (("T", 2), ("Z", 5)); empty if unknown
    calibration: dict[str, Any]


class Grid(NamedTuple):
    """Where a GeoTIFF's pixels lie on the ground."""

    transform: tuple[float, ...]  # six affine terms, or the control points where there is no affine map
    keys: tuple[tuple[int, Any], ...]  # the coordinate system's keys, less their free-text names


class Metadata(NamedTuple):
    """What carries over from A to the result."""

    resolution: tuple[float, float] | None = None  # pixels a unit, across and down
    unit: str = "inch"  # "inch", "cm" or "none"
    icc: bytes | None = None
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # the gAMA, cHRM, sRGB and cICP chunks
    exif: bytes | None = None
    orientation: int = 1  # the EXIF orientation that has not been applied
    bands: bool = False  # the channels are bands of data, not red, green and blue
    stack: Stack | None = None
    geotags: tuple[tuple[int, int, int, Any], ...] = ()  # TIFF tags: code, type, count, value

    @property
    def dpi(self) -> tuple[float, float] | None:
        if self.resolution is None or self.unit == "none":
            return None
        per_inch = 2.54 if self.unit == "cm" else 1
        return self.resolution[0] * per_inch, self.resolution[1] * per_inch


class Form(NamedTuple):
    """The part of a header that decides how an operation is carried out."""

    shape: Shape  # a picture's is always pages, rows, columns, channels
    dtype: str
    picture: bool = True
    alpha: bool = False  # the last channel is alpha
    coloured_palette: bool = False
    nodata: float | None = None
    grid: Grid | None = None

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * itemsize(self.dtype)

    def describe(self) -> str:
        if not self.picture:
            return f"a tensor of shape {self.shape}"
        pages, rows, columns, channels = self.shape
        colours = channels - self.alpha
        kind = "grey" if colours == 1 else f"{colours} channels"
        return f"{columns}×{rows}, {kind}" + " and alpha" * self.alpha + f", {pages} pages" * (pages > 1)


class Header(NamedTuple):
    name: str  # as the user typed it
    form: Form
    format: str | None = None  # a key of filetypes.FILE_TYPES; None for samples in memory
    metadata: Metadata = Metadata()
    lossy: bool = False
