"""What is known of an image without its pixels: its size and type, and what its numbers mean.

Every format fills in this one vocabulary, `resolve/agreement.py` compares it, and the writers carry it over.
"""

from math import isclose, prod
from typing import Any, Literal, NamedTuple

from imgops.core.dtypes import full_scale, itemsize
from imgops.core.wcs import Wcs

Shape = tuple[int, ...]
OUTER_AXES = ("p", "t", "z")  # stage positions, time and depth, outermost first
_DISPLAY_FORMATS = ("avif", "heic", "jxl")
_LONGEST_BIAS = 0.01  # in seconds


def channel_axis(rank: int, layout: str) -> int:
    """Return where an array of rank 3 or more has its channels. Under nchw they follow the batch, if there is one."""
    if layout == "nchw":
        return 0 if rank == 3 else 1
    return rank - 1


class Grid(NamedTuple):
    """Where a raster's pixels lie on the ground."""

    transform: tuple[float, ...]  # six affine terms, or the control points where there is no affine map
    keys: tuple[tuple[int, Any], ...]  # what states the coordinate system; a key that only one side has agrees


class Placement(NamedTuple):
    """Where the pixels lie. What a file does not state is None, and agrees with anything."""

    grid: Grid | None = None
    window: tuple[int, int] | None = None  # x and y of the first pixel in the frame, as EXR's data window has it
    row_order: str | None = None  # "top-down" or "bottom-up"


class Scaling(NamedTuple):
    """A sample's real value is sample × scale + offset. Only units of one kind are compared."""

    kind: str  # "gdal" for every GeoTIFF, whether it states them or not; "pnm" for shares of the maximum value
    scales: tuple[float, ...]  # one for each colour channel
    offsets: tuple[float, ...]

    @property
    def maximum(self) -> int:
        """Of the kind "pnm": the value that means 1."""
        return round(1 / self.scales[0])

    def agrees_with(self, other: "Scaling") -> bool:
        """Return whether both give every band the same scale and offset. Some writers keep only float32 of them."""
        bands = range(max(len(self.scales), len(other.scales)))
        own, others = (
            [values[band % len(values)] for values in (units.scales, units.offsets) for band in bands]
            for units in (self, other)
        )
        return all(isclose(x, y, rel_tol=1e-7) for x, y in zip(own, others, strict=True))


class ImageSpec(NamedTuple):
    """The part of a header that decides how an operation is carried out. It is hashable, so recipes are cached."""

    shape: Shape  # a picture's is always pages, rows, columns, channels
    dtype: str
    is_image: bool = True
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
    scaling: Scaling | None = None
    place: Placement = Placement()
    shapeless: bool = False  # a raw dump that is flat only because no shape was given
    bits: int | None = None  # the bit depth that the file declares, if its samples are read with that many
    unit_names: tuple[str, ...] = ()  # of the real values, for each colour channel, if any is stated; "" if it is not
    extensions: int = 1  # how many FITS extensions the pages lie in. They may be the chips of one camera.
    marked_channels: bool = False  # colours or a display mode show that its paged channels are really channels
    unknown_axes: bool = False  # the pages interleave several axes, and the file does not say how
    boolean: bool = False  # an array of truth values, which are read as 0 and 255
    merges_values: bool = False  # it is read as float32 real values, which may be equal where the stored ones are not

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * itemsize(self.dtype)

    @property
    def colours(self) -> int:
        """The channels that are not alpha."""
        return self.shape[-1] - self.alpha

    @property
    def full_scale(self) -> int:
        """The value that means white: by the declared bit depth or maximum value, or else by the type."""
        if self.scaling and self.scaling.kind == "pnm":
            return self.scaling.maximum
        if self.bits:
            sign_bits = 1 if self.dtype.startswith("int") else 0
            return 2 ** (self.bits - sign_bits) - 1
        return full_scale(self.dtype)

    @property
    def has_scale(self) -> bool:
        """Whether GDAL says that its real values are not the stored ones."""
        units = self.scaling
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
        if not self.is_image:
            return f"a tensor of shape {self.shape}"
        pages, rows, columns, _ = self.shape
        kind = "grey" if self.colours == 1 else f"{self.colours} channels"
        count = "×".join(map(str, self.page_axes or [pages]))
        stack = "".join(f", {name} of {length}" for name, length in self.axes) or f", {count} pages" * (pages > 1)
        return f"{columns}×{rows}, {kind}" + " and alpha" * self.alpha + stack


class AxisSpacing(NamedTuple):
    """The distance from one sample to the next along an axis: a pixel size or a time step."""

    axis: str  # "x", "y", "z" or "t"
    size: float
    unit: str
    precision: float = 1e-4  # as a share of the size; files store few digits


class LinearAxis(NamedTuple):
    """The world coordinates along a FITS axis that is not celestial, such as a cube's wavelengths."""

    kind: str  # CTYPE
    unit: str
    first: float
    step: float
    length: int

    @property
    def last(self) -> float:
        return self.first + self.step * (self.length - 1)

    def describe(self) -> str:
        return f"{self.kind} {self.first:.10g} to {self.last:.10g} {self.unit}".rstrip()


class FitsTable(NamedTuple):
    """A FITS table. Its cells are only ever compared, by a hash."""

    columns: tuple[str, ...]  # each one's name, with its format, unit and scaling
    rows: int
    digest: bytes | None = None  # only a verdict reads the cells


class Metadata(NamedTuple):
    """What a file states besides its form. It is compared between operands, and carries over from A to the result."""

    resolution: tuple[float, float] | None = None  # pixels a unit, across and down
    unit: str = "inch"  # "inch", "cm" or "none"
    icc: bytes | None = None
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # the gAMA, cHRM, sRGB and cICP chunks
    exif: bytes | None = None
    xmp: bytes | None = None
    orientation: int = 1  # the EXIF orientation that has not been applied
    bands: bool = False  # the channels are bands of data, not red, green and blue
    exposure: float | None = None  # in seconds
    calibration_frame: Literal["bias", "dark", "flat"] | None = None  # by FITS's IMAGETYP
    bayer_pattern: str | None = None
    wcs: tuple[Wcs | None, ...] = ()  # one for all pages, or one for each
    page_unit_names: tuple[str, ...] = ()  # one for each page, if they differ, so that the form cannot state them
    linear_axes: tuple[LinearAxis | None, ...] = ()  # for each stored axis of each extension, if any is stated
    display_window: tuple[int, ...] | None = None  # EXR's: left, top, right and bottom
    pixel_aspect: float | None = None
    chromaticities: tuple[float, ...] | None = None  # EXR's: x and y of red, green, blue and white
    spacing: tuple[tuple[AxisSpacing, ...], ...] = ()  # for each stage position
    durations: tuple[float, ...] = ()  # of each page of an animation, in seconds
    tables: tuple[FitsTable, ...] | None = None  # None in a format that has no tables
    # What only the same format's writer understands. Each has describe(), which gives what `info` shows of it.
    tiff: Any = None
    fits: Any = None
    exr: Any = None

    @property
    def is_bias(self) -> bool:
        """Whether the frame holds only the camera's offset, so that it serves any exposure time."""
        return self.calibration_frame == "bias" or (self.exposure is not None and self.exposure < _LONGEST_BIAS)

    @property
    def dpi(self) -> tuple[float, float] | None:
        if self.resolution is None or self.unit == "none":
            return None
        per_inch = 2.54 if self.unit == "cm" else 1
        return self.resolution[0] * per_inch, self.resolution[1] * per_inch


class Header(NamedTuple):
    name: str  # as the user typed it
    spec: ImageSpec
    format: str | None = None  # a key of filetypes.FILE_TYPES; None for samples in memory
    metadata: Metadata = Metadata()
    page: int | None = None  # which of the file's several pages --page picked

    @property
    def is_deep_photo(self) -> bool:
        """Whether it has 9 to 15 bits in a format for display, whose viewers show its full scale as white."""
        return self.format in _DISPLAY_FORMATS and 8 < (self.spec.bits or 0) < 16
