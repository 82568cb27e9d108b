"""`Recipe`: every decision about one result, as plain data that both the computation and --verify follow.

All work happens on the *working axes*: one or more outer axes, then rows, columns and channels. Every input is viewed
on those axes, and an axis of length 1 is broadcast.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import isfinite
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

from imgops.core.dtypes import INTEGER_RANGES, common_type, full_scale
from imgops.core.header import Header, ImageSpec, Scaling, Shape
from imgops.core.inputs import Role
from imgops.core.option_types import Quantization, Real
from imgops.core.params import (
    CombineMethod,
    OperationParams,
)

if TYPE_CHECKING:  # the standard TypeVar takes a default only from Python 3.13 on
    from typing_extensions import TypeVar

    P = TypeVar("P", bound="OperationParams", default="OperationParams", covariant=True)
else:
    from typing import TypeVar

    P = TypeVar("P", covariant=True)


# For each working axis: the index of the array's matching axis, or None if the array has no such axis.
AxisMap = tuple[int | None, ...]
Rounding = Literal["even", "up", "away", "zero", "floor"]


class Operand(NamedTuple):
    """How one input's samples enter the computation: their layout, and any conversion that comes first."""

    role: Role
    dtype: str
    stored_shape: Shape  # the input's own shape, with a stack's pages unfolded into their named axes
    axes: AxisMap
    shape: Shape  # its shape on the working axes, with 1 where it is broadcast
    colour_count: int  # how many of its channels are not alpha; those come first
    has_alpha: bool = False  # its last channel is alpha, and is not dropped
    nodata: float | None = None
    mask_index: int | None = None  # the index in `Recipe.operands` of this input's validity mask, if it has one
    quant: Quantization | None = None
    scaling: Scaling | None = None  # the scale and offset to apply; None to use the stored values
    needs_float64: bool = False  # apply `scaling` in float64, because float32 would merge adjacent values
    rescale_to: str | None = None  # convert the samples to this type, from full scale to full scale
    premultiply: bool = False  # multiply its colours by its alpha, because another operand's are premultiplied
    declared_full_scale: int | None = None  # the full scale that its file declares, if that is below its type's
    dequantize: bool = False  # compare its real values, even if both operands have the same quantization
    from_file: bool = False  # the input is a file, and not an array
    # The next three matter when the input is read as on or off, as under --mask or --ignore.
    # its channels are pages in its file, so each channel is on or off by itself
    channels_are_pages: bool = False
    lossy: bool = False  # it is compressed with loss, so a sample is on only from half of full scale upwards
    # it is black wherever it is visible, so its alpha says where it is on; a measuring pass sets this
    is_alpha_only_mask: bool = False
    # as a flat or a dark, it is multiplied by this to match A's full scale; a measuring pass sets this
    full_scale_factor: float = 1

    @property
    def converted_dtype(self) -> str:
        """The type of its samples after any conversion, unless it is quantized."""
        dtype = self.rescale_to or self.dtype
        if self.scaling or self.premultiply:
            return "float64" if dtype == "float64" or self.needs_float64 else "float32"
        return dtype

    @property
    def full_scale(self) -> int:
        """The stored value that means white. Alpha is always opaque at the type's own full scale."""
        return self.declared_full_scale or full_scale(self.dtype)

    @property
    def has_missing(self) -> bool:
        """Whether a nodata value or a mask can mark samples as missing."""
        return self.nodata is not None or self.mask_index is not None


def have_same_quantization(operands: Sequence[Operand]) -> bool:
    """Return whether two operands are quantized alike, so that their stored integers can be compared."""
    if len(operands) != 2:
        return False
    a, b = operands
    if a.quant is None or b.quant is None or a.dequantize or b.dequantize:
        return False
    is_same = a.quant._replace(files=()) == b.quant._replace(files=())
    return is_same and common_type(a.dtype, b.dtype) in INTEGER_RANGES


def are_stored_alike(operands: Sequence[Operand]) -> bool:
    """Return whether there are two operands, and equal stored samples have equal meanings in them."""
    encodings = [  # each operand without the fields that do not affect what a sample means
        operand._replace(from_file=False, channels_are_pages=False, lossy=False, axes=(), stored_shape=())
        for operand in operands
    ]
    return len(encodings) == 2 and encodings[0] == encodings[1]


def common_full_scale(operands: Sequence[Operand]) -> int | None:
    """Return the full scale of the operands after conversion, or None for floats and GDAL's real values."""
    a = operands[0]
    if a.dtype not in INTEGER_RANGES:
        return None
    if a.scaling:
        return 1 if a.scaling.kind == "pnm" else None
    if any(operand.rescale_to for operand in operands):
        return full_scale(a.rescale_to or a.dtype)
    declared = [operand.declared_full_scale for operand in operands if operand.declared_full_scale]
    common = common_type(*(operand.dtype for operand in operands if operand.dtype in INTEGER_RANGES))
    return max(declared) if declared else full_scale(common if common in INTEGER_RANGES else a.dtype)


class StoreParams(NamedTuple):
    """How a computed value becomes a sample of the result."""

    dtype: str
    rounding: Rounding = "even"
    wraps: bool = False  # integers that do not fit wrap around, and do not saturate
    quant: Quantization | None = None
    nodata: float | None = None  # the value of missing samples, which no valid sample may have
    has_mask: bool = False  # the output has a separate mask that marks the missing pixels
    # multiply or divide the colours by alpha, to convert between straight and premultiplied for the output's format
    alpha_conversion: Literal["multiply", "divide"] | None = None
    # whether all or any of a pixel's samples must be missing for the mask to mark it
    masked_where: Literal["all", "any"] = "all"
    stretch_from: int | None = (
        None  # a 9- to 15-bit photo's full scale, which is stretched to the full scale of `dtype`
    )

    @property
    def before_alpha(self) -> "StoreParams":
        """How the formula's own values are stored: as float64 if an alpha conversion is still to come."""
        return StoreParams("float64") if self.alpha_conversion else self


class Recipe(NamedTuple, Generic[P]):
    """Every decision about one result. Planning makes it from the options and the headers."""

    params: P  # the operation's own parameters
    operands: tuple[Operand, ...]  # one for each input
    shape: Shape  # the result's shape on the working axes
    colour_count: int  # the number of colour channels that the operands are broadcast to
    alpha_mode: str | None  # "keep" or "data" as in --alpha-channel; None if no operand has an alpha that is used
    store: StoreParams
    spec: ImageSpec  # describes the result as an image if it can be one, and otherwise as a tensor
    array_shape: Shape  # the result's shape as an array
    array_axes: AxisMap  # how that array lies on the working axes
    # a percentage was converted as if the full scale of A's floats were 1, which a pass must confirm
    needs_peak_of_one: bool = False
    warning: str | None = None  # about a result that is right, but may not look as the user expects

    @property
    def channel_count(self) -> int:
        """How many channels go through the formula."""
        return self.colour_count + (self.alpha_mode == "data")

    def indices_with_role(self, role: Role) -> list[int]:
        """Return the indices of the inputs that have this role."""
        return [index for index, operand in enumerate(self.operands) if operand.role == role]

    def with_operand(self, index: int, operand: Operand) -> "Recipe[P]":
        """Return a copy in which the operand at this index is replaced."""
        operands = list(self.operands)
        operands[index] = operand
        return self._replace(operands=tuple(operands))


class Statistics(NamedTuple):
    """What the measuring passes found, before the result is computed."""

    # each statistic, such as "mean", has one value or one for each channel; NaN if there were no samples
    values_by_name: dict[str, tuple[Real, ...]]
    # for each channel or for all: the samples that percentiles are interpolated between, as {rank: value}, for --verify
    ranked: tuple[dict[int, float], ...] = ()
    # None until --verify has confirmed the statistics; then the samples' (low, high) ranges for lcn, and otherwise ()
    verified_ranges: tuple[tuple[float, float], ...] | None = None
    dead_samples: int = 0  # how many samples of a flat are not above its dark

    def as_plain_numbers(self) -> dict[str, Any]:
        """Return each statistic as an int or a float, or as a list with one of those for each channel."""

        def plain(value: Real) -> float:
            is_whole = isfinite(value) and value == int(value) and abs(float(value)) < 2**53
            return int(value) if is_whole else float(value)

        by_name = self.values_by_name.items()
        return {name: plain(values[0]) if len(values) == 1 else list(map(plain, values)) for name, values in by_name}


class FrameFile(NamedTuple):
    """A file or an array that holds one frame or several."""

    open: Callable[[], AbstractContextManager[Any]]  # returns a context manager that gives its Source
    header: Header
    along: tuple[str, ...]  # the names of the axes that its frames lie along; a tensor's first axis is "page"
    frame_count: int  # how many it holds
    operand: Operand  # describes its channels, and how its samples are converted


class Reduction(NamedTuple):
    """How frames are reduced to one image, as plain data that both the computation and --verify follow.

    A sample that is NaN or missing is left out. Where no frame has a value, the result is NaN.
    """

    files: Sequence[FrameFile]
    shape: Shape  # of each frame, and of the result
    layout: str  # "nhwc" or "nchw", which says where a tensor has its channels
    frame_dtype: str  # the type that holds all the frames; alpha is at that type's full scale
    method: CombineMethod
    clip: float | None  # drop the values that lie more than this many median absolute deviations from the median
    alpha_axis: int | None  # the channel axis, if its last channel is alpha and gets the frames' least alpha
    first_spec: ImageSpec  # the first file's spec, which the result's metadata refers to
    kept: Mapping[str, tuple[int, ...]]  # the indices that are kept along that file's axes, as in `WriteRequest.kept`

    @property
    def frame_count(self) -> int:
        """The number of frames in all the files."""
        return sum(file.frame_count for file in self.files)

    @property
    def needs_all_frames(self) -> bool:
        """Whether all of a sample's values are needed at once, as for a median."""
        return self.method == "median" or self.clip is not None
