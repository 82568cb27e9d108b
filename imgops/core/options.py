"""The options of a command after parsing: one typed object, and the parts of it that file formats are given.

`keywords.py` has each option's parser and help text.
"""

from fractions import Fraction
from typing import Literal, NamedTuple

from imgops.core.header import ImageSpec
from imgops.core.inputs import CALIBRATION_ROLES, Constant, FrameSet, Role
from imgops.core.option_types import (
    Activation,
    Allowance,
    AxisSelection,
    Border,
    MetadataKind,
    Percentage,
    Quantization,
    RawFormat,
    Real,
    Rectangle,
    Requirement,
    Tolerance,
)
from imgops.core.params import CombineMethod, ParsedFormula, Relation
from imgops.core.recipe import Rounding
from imgops.core.results import Metric

NormalizeMethod = Literal["minmax", "zscore", "l1", "l2", "max", "lrn", "lcn", "flatfield"]

# The options for which giving the default's value differs from leaving them out; see `Options.is_given`.
OptionWithDefault = Literal[
    "alpha_channel", "layout", "overflow", "scale", "offset", "tolerance", "rtol", "max_pixels", "include", "exclude"
]

DEFAULT_MAX_PIXELS = 2**30


class ReadOptions(NamedTuple):
    """What a format's reader needs to know of the options, for one input file. Most fields are as in `Options`."""

    page: int | None = None
    select: tuple[AxisSelection, ...] = ()
    raw: RawFormat | None = None
    palette_index: bool = False
    no_orient: bool = False
    no_geo: bool = False
    ignore_place: bool = False  # georeferencing that cannot be read is not an error
    max_pixels: int = DEFAULT_MAX_PIXELS
    trusts_size: bool = False  # --max-pixels was given, so a header may claim an unlikely number of pixels
    stored_values: bool = False  # --mixed raw was given, which asks for the values as they are stored
    may_be_mask: bool = False  # --mask or --ignore may read this file as a mask, so it matters whether it is lossy
    hash_table_cells: bool = False  # hash the cells of FITS tables, so that a verdict can compare them
    scale_in_float64: bool = False  # apply FITS's BSCALE and BZERO in float64, and not in float32


class WriteOptions(NamedTuple):
    """What a format's encoder needs to know of the options."""

    format: str | None = None
    quality: int | None = None
    compression: str | None = None
    strip: bool = False


class Options(NamedTuple):
    """Every option's value, or the default written here. The option's help in `keywords.py` says what each means."""

    # The names of the fields that the user set. A switch that was set to False is not listed, nor is `formula` or any
    # other field that imgops fills in itself.
    given: tuple[str, ...] = ()

    # Reading
    layout: tuple[str, ...] = ("nhwc",)  # one for all operands, or one for A and one for B
    alpha_channel: Literal["keep", "data", "drop"] = "keep"
    select: tuple[AxisSelection, ...] = ()
    page: int | None = None
    raw: tuple[RawFormat, ...] = ()  # like `layout`
    palette_index: bool = False
    no_orient: bool = False
    no_geo: bool = False
    ignore_metadata: tuple[MetadataKind, ...] = ()
    max_pixels: int = DEFAULT_MAX_PIXELS
    mixed: Literal["raw", "scale"] | None = None

    # Lining the operands up
    fit: Literal["overlap", "resize", "nearest"] | None = None
    crop: Rectangle | Border | None = None
    gray: bool = False
    luma: bool = False
    align: Literal["shift", "rigid"] | None = None
    match: Literal["gain", "offset"] | None = None

    # Quantization
    quant_a: Quantization | None = None
    quant_b: Quantization | None = None
    quant_out: Quantization | None = None
    quant_axis: int | None = None

    # The result's samples
    dtype: str | None = None
    rounding: Rounding | None = None
    overflow: Literal["saturate", "wrap"] = "saturate"
    nodata: Real | None = None

    # Arithmetic
    scale: Fraction = Fraction(1)
    offset: Fraction | Percentage = Fraction(0)
    activation: Activation | None = None
    mask: bool = False  # multiply reads B as on or off
    to_alpha: bool = False
    # set if the first operand is a number; the image after it is then A in all but the formula
    number_is_a: bool = False

    # compare
    op: Relation | None = None  # None asks for a verdict, and a relation for a mask of where it holds
    tolerance: Tolerance = Tolerance(Fraction(0))
    true_value: int = 255
    reduce: Literal["any", "all"] | None = None
    rtol: Fraction = Fraction(0)
    allow: Allowance | None = None
    ignore: tuple[object, ...] = ()  # rectangles and mask images; `io.listing` makes each image a file or a source
    antialiasing: bool = False
    regions: bool = False
    min_area: int | None = None
    metrics: tuple[Metric, ...] = ()
    require: tuple[Requirement, ...] = ()
    peak: Fraction | None = None
    is_one_of_several_parts: bool = False  # set by a verdict that compares a file part by part
    is_plane_of_operand: bool = False  # set when a report compares one page again, in order to draw it

    # normalize
    method: NormalizeMethod = "minmax"
    per_channel: bool = False
    percentile: tuple[Fraction, Fraction] | None = None
    from_: tuple[Fraction, Fraction] | None = None
    to: tuple[Fraction, Fraction] | None = None
    mean: tuple[Fraction, ...] = ()
    std: tuple[Fraction, ...] = ()
    region: Literal["across", "within"] = "across"
    size: int | None = None  # of the window of lrn or lcn; None for the method's default
    # The constants of lrn's x / (k + alpha × Σx²)^beta. For transparency, see `alpha_channel`.
    alpha: Fraction = Fraction(1, 10000)
    beta: Fraction = Fraction(3, 4)
    k: Fraction = Fraction(2)
    average: bool = False
    sigma: Fraction = Fraction(2)
    flat: FrameSet | None = None
    dark: FrameSet | Constant | None = None
    flat_dark: FrameSet | Constant | None = None

    # combine and calc
    combine_method: CombineMethod = "mean"  # --method
    sigma_clip: Fraction | None = None
    along: str | None = None
    formula: ParsedFormula | None = None  # the first argument of calc

    # Output files
    output: str | None = None
    overwrite: bool = False
    skip_existing: bool = False
    format: str | None = None
    quality: int | None = None
    compression: str | None = None
    strip: bool = False
    report: tuple[str, ...] = ()
    junit: str | None = None

    # Folders
    suffix: tuple[str, ...] = ()
    unpaired: Literal["fail", "skip", "allow-added"] = "fail"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rules: str | None = None
    prune: bool = False
    lag: int | None = None
    shared: bool = False

    # Running
    verify: bool = False
    jobs: int | None = None  # how many cores to use; None for all
    device: str | None = None
    dry_run: bool = False
    scheduler: str | None = None
    json: bool = False
    quiet: bool = False

    def __hash__(self) -> int:
        # Options are part of a cache key for every file, and hashing the default fractions too would be slow.
        return hash((self.formula, *[getattr(self, name) for name in self.given]))

    def is_given(self, name: OptionWithDefault) -> bool:
        """Return whether the user gave this option, whatever its value."""
        return name in self.given

    @property
    def is_quantized(self) -> bool:
        """Whether an operand or the result is quantized."""
        return bool(self.quant_a or self.quant_b or self.quant_out)

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        """The metrics that --metrics asks for, followed by the others that --require needs."""
        return tuple(dict.fromkeys([*self.metrics, *(requirement.metric for requirement in self.require)]))

    @property
    def ignored_rectangles(self) -> tuple[Rectangle, ...]:
        """The rectangles among the areas of --ignore."""
        return tuple(area for area in self.ignore if isinstance(area, Rectangle))

    @property
    def calibration_frames(self) -> list[tuple[Role, FrameSet]]:
        """The role and the frames of each of --flat, --dark and --flat-dark that was given as an image."""
        by_role = zip(CALIBRATION_ROLES, (self.flat, self.dark, self.flat_dark), strict=True)
        return [(role, frames) for role, frames in by_role if isinstance(frames, FrameSet)]

    def ignores(self, kind: MetadataKind) -> bool:
        """Return whether this kind of metadata may differ between the operands."""
        return kind in self.ignore_metadata or (kind == "place" and self.no_geo)

    @property
    def prepares_inputs(self) -> bool:
        """Whether any option crops, resamples or otherwise changes the inputs before the arithmetic."""
        return bool(self.fit or self.crop or self.gray or self.luma or self.align or self.match)

    @property
    def needs_colour_differences(self) -> bool:
        """Whether the tolerance or a metric is a CIEDE2000 difference."""
        return self.tolerance.unit == "de" or "deltae" in self.all_metrics

    def uses_mask_of(self, spec: ImageSpec) -> bool:
        """Return whether an input has a validity mask that counts. --no-geo turns off only a file's own."""
        return spec.has_mask and (spec.mask_is_coverage or not self.no_geo)

    def layout_of(self, position: int) -> str:
        """Return the layout of the operand at this position, where A is 0."""
        return self.layout[-1 if position else 0]

    def for_operand(self, position: int) -> "Options":
        """Return the options with only the --layout and --raw of the operand at this position, where A is 0."""
        if len(self.layout) < 2 and len(self.raw) < 2:
            return self
        return self._replace(layout=(self.layout_of(position),), raw=self.raw[-1:] if position else self.raw[:1])

    def for_output(self, extension: str | None) -> "Options":
        """Return the options for a job whose output has this extension. For EXR, `format` is set; otherwise nothing is.

        This affects how the inputs are read: for an EXR output, `pipeline/opening.py` leaves a TIFF's premultiplied
        colours as they are stored, and does not divide them by alpha.
        """
        return self._replace(format=extension) if extension == "exr" else self

    def for_reading(self, position: int = 0) -> ReadOptions:
        """Return what the reader of the operand at this position needs."""
        return ReadOptions(
            page=self.page,
            select=self.select,
            raw=self.raw[-1 if position else 0] if self.raw else None,
            palette_index=self.palette_index,
            no_orient=self.no_orient,
            no_geo=self.no_geo,
            ignore_place=self.ignores("place"),
            max_pixels=self.max_pixels,
            trusts_size=self.is_given("max_pixels"),
            stored_values=self.mixed == "raw",
            may_be_mask=self.mask or bool(self.ignore),
        )

    def for_writing(self) -> WriteOptions:
        """Return what an encoder needs."""
        return WriteOptions(self.format, self.quality, self.compression, self.strip)
