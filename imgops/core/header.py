"""`Header`: all that is known of an input without reading its samples.

Every format's reader fills in these same types. Planning compares the operands' headers, and the writers copy to the
output whatever is still true of the result.
"""

from math import isclose, prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from imgops.core.dtypes import full_scale, itemsize

if TYPE_CHECKING:
    from imgops.core.wcs import Wcs

Shape = tuple[int, ...]
OUTER_AXES = ("p", "t", "z")  # stage positions, time and depth, outermost first
_DEEP_PHOTO_FORMATS = ("avif", "heic", "jxl")
_LONGEST_BIAS_EXPOSURE = 0.01  # in seconds; a shorter exposure counts as a bias frame


def channel_axis(rank: int, layout: str) -> int:
    """Return where an array of rank 3 or more has its channels. Under nchw they follow the batch, if there is one."""
    if layout == "nchw":
        return 0 if rank == 3 else 1
    return rank - 1


class Grid(NamedTuple):
    """Where a raster's pixels lie on the ground: its georeferencing."""

    transform: tuple[float, ...]  # six affine terms; or else the numbers of control points or of an RPC camera model
    # the GeoTIFF keys of its coordinate system, as (key, value); a key that only one file has is not compared
    keys: tuple[tuple[int, Any], ...]


class Placement(NamedTuple):
    """Where the pixels lie. A field that a file does not declare is None, and agrees with any value."""

    grid: Grid | None = None
    window: tuple[int, int] | None = None  # x and y of the top left corner of EXR's data window
    row_order: str | None = None  # "top-down" or "bottom-up"
    crop_corner: tuple[int, int] | None = None  # if the image was cropped: x and y of its first pixel in its file


class Scaling(NamedTuple):
    """How stored samples give real values: sample × scale + offset. Only scalings of one kind are compared."""

    kind: str  # "gdal" for every GeoTIFF, even one with scale 1; "pnm" for a scale of 1 / a PNM's maximum value
    scales: tuple[float, ...]  # one for each colour channel
    offsets: tuple[float, ...]

    @property
    def maximum(self) -> int:
        """For the kind "pnm": the sample value that means 1."""
        return round(1 / self.scales[0])

    def agrees_with(self, other: "Scaling") -> bool:
        """Return whether every channel has the same scale and offset in both, to the precision of float32."""
        for channel in range(max(len(self.scales), len(other.scales))):
            for first, second in ((self.scales, other.scales), (self.offsets, other.offsets)):
                if not isclose(first[channel % len(first)], second[channel % len(second)], rel_tol=1e-7):
                    return False
        return True


class ImageSpec(NamedTuple):
    """The part of a header that decides how an operation is carried out.

    It is hashable, so that files with equal specs can share one recipe.
    """

    shape: Shape  # for an image always (pages, rows, columns, channels); for a tensor its own
    dtype: str
    is_image: bool = True  # False for a tensor: a plain array whose axes have no declared meaning
    has_alpha: bool = False  # the last channel is alpha
    premultiplied: bool = False  # the colours are multiplied by that alpha
    alpha_is_doubtful: bool = False  # a TIFF's tags say RGBA, but its description says four slices
    # (name, length) of each axis that the pages lie along, in the order of OUTER_AXES; axes of length 1 are left out
    named_axes: tuple[tuple[str, int], ...] = ()
    # the lengths of the axes that the pages lie along, if there are several and they have no names
    unnamed_axis_lengths: Shape = ()
    channels_are_pages: bool = False  # the file stores each channel as a page
    # one for each channel, alpha included, with "" for an unnamed one; empty if none is named
    channel_names: tuple[str, ...] = ()
    # the names of the file's separate images, such as EXR's parts, that no option has ruled out; this spec describes
    # the first
    parts: tuple[str, ...] = ()
    has_coloured_palette: bool = False  # the samples were looked up in a palette that is not all grey
    lossy: bool = False  # the file is compressed with loss
    nodata: float | None = None  # the value that marks a missing sample
    has_mask: bool = False  # a separate mask marks the missing pixels; see `Source.mask`
    mask_is_coverage: bool = False  # that mask is not the file's, and only marks what --align left uncovered
    scaling: Scaling | None = None
    placement: Placement = Placement()
    shapeless: bool = False  # the input is a raw dump, and one-dimensional only because no shape was given
    # the bit depth that the file declares, if the samples are not stretched to fill their type: 12 for 0 to 4095
    bits: int | None = None
    # the unit of each colour channel's real values, with "" for none; empty if none has one
    unit_names: tuple[str, ...] = ()
    fits_extension_count: int = 1  # how many FITS extensions the pages come from; they may be the chips of one camera
    # the file's metadata confirms that the pages which it calls channels really are channels, and not frames
    has_marked_channels: bool = False
    has_unknown_axes: bool = False  # the pages interleave several axes, and the file does not say how
    is_boolean: bool = False  # the input is an array of bools, which are read as 0 and 255
    # FITS's BSCALE and BZERO are applied in float32, so different stored values may be read as equal samples
    merges_values: bool = False

    @property
    def nbytes(self) -> int:
        """The size of all the samples in memory."""
        return prod(self.shape) * itemsize(self.dtype)

    @property
    def colour_count(self) -> int:
        """The number of channels other than alpha."""
        return self.shape[-1] - self.has_alpha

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
        """Whether the input has a GDAL scale other than 1 or an offset other than 0."""
        if self.scaling is None or self.scaling.kind != "gdal":
            return False
        return set(self.scaling.scales) != {1} or any(self.scaling.offsets)

    @property
    def outer_axes(self) -> tuple[tuple[str, int], ...]:
        """The name and length of each outer axis of an image. Unnamed pages lie along the axis "page"."""
        if self.named_axes:
            return self.named_axes
        return (("page", self.shape[0]),) if self.shape[0] > 1 else ()

    @property
    def unfolded_shape(self) -> Shape:
        """The shape, with the page axis replaced by the named axes that the pages lie along."""
        return (*(length for _, length in self.named_axes), *self.shape[1:]) if self.named_axes else self.shape

    def describe(self) -> str:
        """Return its size in the words that messages use, such as "640×480, 3 channels and alpha"."""
        if not self.is_image:
            return f"a tensor of shape {self.shape}"
        pages, rows, columns, _ = self.shape
        parts = [f"{columns}×{rows}", "grey" if self.colour_count == 1 else f"{self.colour_count} channels"]
        if self.has_alpha:
            parts[-1] += " and alpha"
        if self.named_axes:
            parts += [f"{name} of {length}" for name, length in self.named_axes]
        elif pages > 1:
            parts.append("×".join(map(str, self.unnamed_axis_lengths or [pages])) + " pages")
        return ", ".join(parts)


class AxisSpacing(NamedTuple):
    """The distance from one sample to the next along an axis: a pixel size or a time step."""

    axis: str  # "x", "y", "z" or "t"
    size: float
    unit: str
    precision: float = 1e-4  # the relative tolerance for comparing sizes, because files store few digits


class LinearAxis(NamedTuple):
    """The world coordinates along a FITS axis that is not celestial, such as a cube's wavelengths."""

    kind: str  # FITS's CTYPE
    unit: str
    first: float  # the coordinate of the first plane
    step: float  # from one plane to the next
    length: int

    @property
    def last(self) -> float:
        """The coordinate of the last plane."""
        return self.first + self.step * (self.length - 1)

    def describe(self) -> str:
        """Return its kind and range for a message."""
        return f"{self.kind} {self.first:.10g} to {self.last:.10g} {self.unit}".rstrip()


class FitsTable(NamedTuple):
    """A FITS table, as far as a verdict compares it."""

    columns: tuple[str, ...]  # each one's name, with its format, unit and scaling
    rows: int
    digest: bytes | None = None  # a hash of its cells; None unless `ReadOptions.hash_table_cells` asks for it


class Metadata(NamedTuple):
    """What a file declares other than its spec. Planning checks that operands agree in some of it; outputs get A's."""

    resolution: tuple[float, float] | None = None  # pixels per `resolution_unit`, across and down
    resolution_unit: str = "inch"  # of the resolution: "inch", "cm" or "none"
    icc: bytes | None = None
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # (type, data) of the gAMA, cHRM, sRGB and cICP chunks
    exif: bytes | None = None
    xmp: bytes | None = None
    orientation: int = 1  # the EXIF orientation that has not been applied
    has_data_channels: bool = False  # the channels hold data such as spectral bands, not red, green and blue
    exposure: float | None = None  # in seconds
    calibration_frame: Literal["bias", "dark", "flat"] | None = None  # from FITS's IMAGETYP
    bayer_pattern: str | None = None
    wcs: tuple["Wcs | None", ...] = ()  # where the image lies on the sky: one for all pages, or one for each
    page_unit_names: tuple[str, ...] = ()  # the unit of each page, if they differ, which the spec cannot express
    # one for each stored axis of each FITS extension, if any has world coordinates
    linear_axes: tuple[LinearAxis | None, ...] = ()
    display_window: tuple[int, ...] | None = None  # EXR's: left, top, right and bottom
    pixel_aspect: float | None = None
    chromaticities: tuple[float, ...] | None = None  # EXR's: x and y of red, green, blue and white
    # a microscope's pixel sizes and time step, for each stage position
    spacing: tuple[tuple[AxisSpacing, ...], ...] = ()
    durations: tuple[float, ...] = ()  # of each page of an animation, in seconds
    tables: tuple[FitsTable, ...] | None = None  # None in a format that has no tables
    # Metadata that only the same format's writer understands. Each has a method describe(), which returns what `info`
    # shows of it.
    tiff: Any = None
    fits: Any = None
    exr: Any = None

    @property
    def is_bias(self) -> bool:
        """Whether the frame holds only the camera's offset, so that it serves for any exposure time."""
        if self.calibration_frame == "bias":
            return True
        return self.exposure is not None and self.exposure < _LONGEST_BIAS_EXPOSURE

    @property
    def dpi(self) -> tuple[float, float] | None:
        """The resolution in pixels per inch, if it is in a unit of length."""
        if self.resolution is None or self.resolution_unit == "none":
            return None
        per_inch = 2.54 if self.resolution_unit == "cm" else 1
        return self.resolution[0] * per_inch, self.resolution[1] * per_inch


class Header(NamedTuple):
    """The description of one input: its name, format, spec and metadata."""

    name: str  # as the user typed it
    spec: ImageSpec
    format: str | None = None  # a key of filetypes.FILE_TYPES; None for samples in memory
    metadata: Metadata = Metadata()
    page: int | None = None  # which of the file's several pages --page picked

    @property
    def is_deep_photo(self) -> bool:
        """Whether the file is an AVIF, HEIC or JPEG XL of 9 to 15 bits.

        Viewers show such a file's full scale, such as 1023, as white. In a 16-bit PNG the same values would look black.
        """
        return self.format in _DEEP_PHOTO_FORMATS and 8 < (self.spec.bits or 0) < 16
