"""What is known of an image without its pixels: its size and type, and what its numbers mean.

Every format fills in this one vocabulary, `resolve/agreement.py` compares it, and the writers carry it over.
"""

from math import prod
from typing import Any, NamedTuple

from imgops.spec.dtypes import itemsize

Shape = tuple[int, ...]
OUTER_AXES = ("p", "t", "z")  # stage positions, time and depth, outermost first


class Input(NamedTuple):
    """A file to read."""

    name: str  # as it was typed
    path: str
    member: str | None = None  # the key of one tensor in a container


class Grid(NamedTuple):
    """Where a raster's pixels lie on the ground."""

    transform: tuple[float, ...]  # six affine terms, or the control points where there is no affine map
    keys: tuple[tuple[int, Any], ...]  # what states the coordinate system; a key that only one side has agrees


class Place(NamedTuple):
    """Where the pixels lie. What a file does not state is None, and agrees with anything."""

    grid: Grid | None = None
    window: tuple[int, int] | None = None  # x and y of the first pixel in the frame, as EXR's data window has it
    row_order: str | None = None  # "top-down" or "bottom-up"


class Units(NamedTuple):
    """A sample's real value is sample × scale + offset. Only units of one kind are compared."""

    kind: str  # "gdal" for every GeoTIFF, whether it states them or not; "pnm" for shares of the maximum value
    scales: tuple[float, ...]  # one for each colour channel
    offsets: tuple[float, ...]

    @property
    def maximum(self) -> int:
        """Of the kind "pnm": the value that means 1."""
        return round(1 / self.scales[0])


class Form(NamedTuple):
    """The part of a header that decides how an operation is carried out. It is hashable, so recipes are cached."""

    shape: Shape  # a picture's is always pages, rows, columns, channels
    dtype: str
    picture: bool = True
    alpha: bool = False  # the last channel is alpha
    premultiplied: bool = False  # the colours are multiplied by that alpha
    doubtful_alpha: bool = False  # the file's tags say alpha, but its description says four slices
    axes: tuple[tuple[str, int], ...] = ()  # the pages' names and lengths above 1, in the order of OUTER_AXES
    page_axes: Shape = ()  # the lengths of the unnamed axes that the pages lie along, if there are several
    paged_channels: bool = False  # the file stores each channel as a page
    channel_names: tuple[str, ...] = ()  # one for each channel, alpha too, if the file names any; "" if unnamed
    parts: tuple[str, ...] = ()  # the file's named parts that no option has ruled out; this form is the first's
    coloured_palette: bool = False
    lossy: bool = False
    nodata: float | None = None
    masked: bool = False  # a mask beside the samples says which pixels are missing
    units: Units | None = None
    place: Place = Place()
    shapeless: bool = False  # a raw dump that is flat only because no shape was given

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * itemsize(self.dtype)

    @property
    def colours(self) -> int:
        """The channels that are not alpha."""
        return self.shape[-1] - self.alpha

    @property
    def has_scale(self) -> bool:
        """Whether GDAL says that its real values are not the stored ones."""
        units = self.units
        return units is not None and units.kind == "gdal" and (set(units.scales) != {1} or any(units.offsets))

    @property
    def outer_axes(self) -> tuple[tuple[str, int], ...]:
        """A picture's outer axes that are longer than 1. Pages that have no names lie along "page"."""
        return self.axes or ((("page", self.shape[0]),) if self.shape[0] > 1 else ())

    @property
    def unfolded(self) -> Shape:
        """The shape, with a stack's pages unfolded into their named axes."""
        return (*(length for _, length in self.axes), *self.shape[1:]) if self.axes else self.shape

    def describe(self) -> str:
        if not self.picture:
            return f"a tensor of shape {self.shape}"
        pages, rows, columns, _ = self.shape
        kind = "grey" if self.colours == 1 else f"{self.colours} channels"
        count = "×".join(map(str, self.page_axes or [pages]))
        stack = "".join(f", {name} of {length}" for name, length in self.axes) or f", {count} pages" * (pages > 1)
        return f"{columns}×{rows}, {kind}" + " and alpha" * self.alpha + stack


class Metadata(NamedTuple):
    """What carries over from A to the result."""

    resolution: tuple[float, float] | None = None  # pixels a unit, across and down
    unit: str = "inch"  # "inch", "cm" or "none"
    icc: bytes | None = None
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # the gAMA, cHRM, sRGB and cICP chunks
    exif: bytes | None = None
    xmp: bytes | None = None
    orientation: int = 1  # the EXIF orientation that has not been applied
    bands: bool = False  # the channels are bands of data, not red, green and blue
    exposure: float | None = None  # in seconds
    # What only the same format's writer understands. Each has describe(), which gives what `info` shows of it.
    tiff: Any = None
    fits: Any = None
    exr: Any = None

    @property
    def dpi(self) -> tuple[float, float] | None:
        if self.resolution is None or self.unit == "none":
            return None
        per_inch = 2.54 if self.unit == "cm" else 1
        return self.resolution[0] * per_inch, self.resolution[1] * per_inch


class Header(NamedTuple):
    name: str  # as the user typed it
    form: Form
    format: str | None = None  # a key of filetypes.FILE_TYPES; None for samples in memory
    metadata: Metadata = Metadata()
    page: int | None = None  # which of the file's several pages --page picked
