"""Every option, once: its Python type, parser, default, help and the verbs it applies to.

The API takes these groups as keywords and the command line builds its flags from them.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Annotated, Any, Literal, TypedDict, get_args

from imgops.errors import UsageError
from imgops.spec import values
from imgops.spec.batch_options import BatchOptions, TerminalOptions
from imgops.spec.dtypes import DTYPES
from imgops.spec.filetypes import WRITTEN_EXTENSIONS
from imgops.spec.given import Constant
from imgops.spec.option import (
    ARITHMETIC,
    COMPARING,
    COMPUTING,
    MEASURING_METHODS,
    PAIRING,
    READING,
    STORING,
    WRITING,
    Option,
    choice,
    flag,
)
from imgops.spec.values import Number, Numbers, Tolerance
from imgops.spec.verdict import METRICS

Method = Literal["minmax", "zscore", "l1", "l2", "max", "lrn", "lcn", "flatfield"]
Reducing = Literal["mean", "median", "min", "max", "sum", "std"]
# Keys that imgops adds to the options of a verdict. No flag sets them.
WITH_TABLE_CELLS = "with_table_cells"  # hash the cells of FITS tables
OF_SEVERAL_PARTS = "of_several_parts"  # this part is compared as one among others
IN_FLOAT64 = "in_float64"  # apply FITS's BSCALE and BZERO in float64

_NORMALIZE, _VERDICT = ("normalize",), ("verdict",)


def _quant(verbs: tuple[str, ...], help: str) -> Option:
    return Option(verbs, help, values.quant, "SCALE,ZERO", methods=("lrn",))


def _of_method(method: str, help: str, *details: Any) -> Option:
    return Option(_NORMALIZE, f"{method}: {help}", *details)._replace(methods=(method,))


def _picture_or_number(value: Any) -> Any:
    is_number = values.is_numbers(value) if isinstance(value, str) else isinstance(value, Real | tuple | list)
    return Constant(values.operand_numbers(value)) if is_number else values.picture(value)


# fmt: off
class LayoutOptions(TypedDict, total=False):
    layout: Annotated[str | Sequence[str], Option(
        (*COMPUTING, "read", "write"), "Where an array's channels are: nhwc (the default) or nchw; or one for A and "
        "one for B.", values.layouts, "LAYOUT[,LAYOUT]", ("nhwc",), values.LAYOUTS)]
    alpha_channel: Annotated[str, choice(
        (*COMPUTING, "read", "write"), "Honour alpha, compute it as one more channel, or ignore it.",
        ("keep", "data", "drop"), "keep")]


class ReadOptions(LayoutOptions, total=False):
    select: Annotated[Any, Option(
        READING, "Keep only these indices, ranges or names along an axis, such as t=0:10 or c=GFP. Repeatable.",
        values.selections, "AXIS=WHICH", (), repeatable=True)]
    page: Annotated[int, Option(
        READING, "Use only this stored page, from 0, of each operand that has several.", values.whole(0), "N")]
    raw: Annotated[str | Sequence[str], Option(
        READING, "Read .bin, .raw and .dat files as dumps of this type, such as int8:1x3x224x224; or one for A and "
        "one for B.", values.dumps, "TYPE[:SHAPE]")]
    palette_index: Annotated[bool, Option(READING, "Read a palette's indices, not its colours.")]
    no_orient: Annotated[bool, Option(READING, "Do not apply EXIF orientation.")]
    no_geo: Annotated[bool, Option(READING, "Ignore nodata, GDAL's masks, and places that disagree.")]
    ignore_metadata: Annotated[str | Sequence[str], Option(
        READING, f"Do not check that these agree: some of {', '.join(values.METADATA_KINDS)}; or all.",
        values.metadata_kinds, "KIND[,KIND]", (), (*values.METADATA_KINDS, "all"), repeatable=True)]
    max_pixels: Annotated[int, Option(
        READING, "Refuse a file that must be decoded whole and is larger.", values.whole(1), "N", 2**30)]


class ComputeOptions(ReadOptions, total=False):
    verify: Annotated[bool, Option(COMPUTING, "Recompute with OpenCV; on a mismatch write nothing and exit 3.")]
    mixed: Annotated[str, choice(
        COMPUTING, "Where depths or units differ: values as stored, or brought to one scale.", ("raw", "scale"),
        methods=("zscore", "flatfield"))]
    jobs: Annotated[int, Option(
        COMPUTING, "Cores to use. By default, all that this process may.", values.whole(1), "N", short="j")]


class QuantOptions(TypedDict, total=False):
    quant_a: Annotated[Any, _quant((*PAIRING, "normalize"), "A is quantized, with this scale and zero point.")]
    quant_axis: Annotated[int, Option(
        (*PAIRING, "normalize"), "The axis along which a scale or zero point that is an .npy file varies.",
        values.whole(-32, 32), "N", methods=("lrn",))]


class PairOptions(ComputeOptions, QuantOptions, total=False):
    quant_b: Annotated[Any, _quant(PAIRING, "B is quantized, with this scale and zero point.")]


class StoreOptions(TypedDict, total=False):
    dtype: Annotated[Any, choice(STORING, "The result's type; values are not rescaled.", DTYPES)]
    rounding: Annotated[str, choice(
        STORING, "By default even, or away when quantized.", ("even", "up", "away", "zero", "floor"))]
    overflow: Annotated[str, choice(
        STORING, "What becomes of a value that does not fit.", ("saturate", "wrap"), "saturate")]
    nodata: Annotated[Number, Option(
        STORING, "The value that marks a missing sample in the result.", values.real, "VALUE")]


class ArithmeticOptions(PairOptions, StoreOptions, total=False):
    quant_out: Annotated[Any, _quant((*ARITHMETIC, "normalize"), "The result's quantization. By default, A's.")]
    scale: Annotated[Number, Option(
        ARITHMETIC, "Multiply the result by this decimal, fraction or percentage.", values.factor, "NUMBER",
        Fraction(1))]
    offset: Annotated[Number, Option(
        ARITHMETIC, "Add this after scaling: a number, or a percentage of full scale.", values.amount, "NUMBER",
        Fraction(0))]
    activation: Annotated[str, Option(
        ARITHMETIC, "Apply to the stored result: relu, bounded-relu:LO,HI, leaky-relu:A, linear:A,B, sigmoid, "
        "tanh[:A,B], soft-relu, elu[:A], hard-swish, abs, sqrt or square.", values.activation, "FUNCTION",
        choices=tuple(values.ACTIVATIONS))]


class MultiplyOptions(ArithmeticOptions, total=False):
    scale: Annotated[Number, Option(
        ("multiply",), "Multiply the result by this decimal, fraction or percentage. By default 1/255 for an 8-bit B, "
        "1/65535 for a 16-bit one, and otherwise 1.", values.factor, "NUMBER", Fraction(1))]
    mask: Annotated[bool, Option(("multiply",), "Read B as on or off, not as a weight.")]
    to_alpha: Annotated[bool, Option(("multiply",), "Multiply A's alpha and not its colours: a transparent cut-out.")]


class MaskOptions(PairOptions, total=False):
    op: Annotated[str, choice(
        ("mask",), "Write a mask of where A OP B holds, and give no verdict.", ("eq", "ne", "gt", "ge", "lt", "le"))]
    tolerance: Annotated[Number, Option(
        COMPARING, "Samples this close count as equal. 5% is a share of full scale, 1step counts quantization steps, "
        "0.01real dequantized values, and 2ulp representable floats.", values.tolerance, "T", Tolerance(Fraction(0)))]
    true_value: Annotated[int, Option(("mask",), "The mask's value for true.", values.whole(1, 255), "N", 255)]
    reduce: Annotated[str, choice(("mask",), "Fold the mask's channels into one.", ("any", "all"))]


class VerdictOptions(PairOptions, total=False):
    tolerance: Number
    rtol: Annotated[Number, Option(
        _VERDICT, "Widen the tolerance by this share of |A|.", values.share, "R", Fraction(0))]
    allow: Annotated[int | str, Option(_VERDICT, "So many differing pixels still pass.", values.allowance, "N|P%")]
    ignore: Annotated[Any, Option(
        _VERDICT, "Leave out a rectangle, or where a mask is on. Repeatable.", values.ignored_areas,
        "X,Y,W,H|MASK", (), repeatable=True)]
    antialiasing: Annotated[bool, Option(
        _VERDICT, "Forgive what another rasterizer does to the same page: smoothing, hinting, sub-pixel shifts.")]
    metrics: Annotated[str | Sequence[str], Option(
        _VERDICT, f"Add these figures: some of {', '.join(METRICS)}.", values.metrics, "LIST", (), tuple(METRICS))]
    require: Annotated[str | Sequence[str], Option(
        _VERDICT, "Pass a pair that meets this, such as 'sqnr>=30'. Pixels may then differ, unless --tolerance, --rtol "
        "or --allow limits them too. Repeatable.", values.requirements, "METRIC>=X", (), repeatable=True)]
    peak: Annotated[Number, Option(_VERDICT, "The peak of PSNR, and the range of SSIM.", values.positive, "NUMBER")]


class NormalizeOptions(ComputeOptions, QuantOptions, StoreOptions, total=False):
    method: Annotated[str, choice(_NORMALIZE, "How to normalize.", get_args(Method), "minmax")]
    quant_out: Any
    per_channel: Annotated[bool, Option(
        ("normalize", "info"), "Take statistics of each channel alone.", methods=MEASURING_METHODS)]
    percentile: Annotated[Numbers, _of_method(
        "minmax", "stretch the range between these percentiles.", values.percentiles, "LO,HI")]
    from_: Annotated[Numbers, _of_method("minmax", "stretch this range.", values.interval, "LO,HI")]
    to: Annotated[Numbers, _of_method("minmax", "onto this range. By default, 0 to full scale.", values.pair, "LO,HI")]
    mean: Annotated[Numbers, _of_method(
        "zscore", "use this mean, or one for each channel.", values.fractions, "M[,M...]")]
    std: Annotated[Numbers, _of_method(
        "zscore", "use this deviation, or one for each channel.", values.spreads, "S[,S...]")]
    region: Annotated[str, choice(
        _NORMALIZE, "lrn: sum across channels, or within each.", ("across", "within"), "across", ("lrn",))]
    size: Annotated[int, Option(
        _NORMALIZE, "The odd window size: 5 for lrn, 9 for lcn.", values.window, "N", methods=("lrn", "lcn"))]
    alpha: Annotated[Number, _of_method(
        "lrn", "the weight of the sum.", values.non_negative, "NUMBER", Fraction(1, 10000))]
    beta: Annotated[Number, _of_method("lrn", "the exponent.", values.fraction, "NUMBER", Fraction(3, 4))]
    k: Annotated[Number, _of_method("lrn", "the bias.", values.non_negative, "NUMBER", Fraction(2))]
    average: Annotated[bool, _of_method("lrn", "take the window's mean, as ONNX and PyTorch do.")]
    sigma: Annotated[Number, _of_method("lcn", "the width of the Gaussian.", values.positive, "NUMBER", Fraction(2))]
    flat: Annotated[Any, _of_method("flatfield", "the flat, or a stack or folder to average.", values.picture, "PATH")]
    dark: Annotated[Any, _of_method("flatfield", "the dark, or a stack or folder to average.", values.picture, "PATH")]
    flat_dark: Annotated[Any, _of_method(
        "flatfield", "what is taken off the flat in place of --dark; 0 if it is calibrated.", _picture_or_number,
        "PATH|NUMBER")]


class CalcOptions(ComputeOptions, StoreOptions, total=False):
    pass


class AlongOptions(TypedDict, total=False):
    along: Annotated[str, choice(
        (*PAIRING, "combine"), "The axis of a stack to work along.", ("p", "t", "z", "c", "page"))]


class CombineOptions(ComputeOptions, StoreOptions, AlongOptions, total=False):
    method: Annotated[str, choice(("combine",), "How to reduce the frames.", get_args(Reducing), "mean")]
    sigma_clip: Annotated[Number, Option(
        ("combine",), "First drop the values that lie more than K robust deviations from their median.",
        values.positive, "K")]


class WriteOptions(LayoutOptions, total=False):
    overwrite: Annotated[bool, Option((*COMPUTING, "write"), "Replace outputs that exist.", short="f")]
    format: Annotated[str, choice(
        (*WRITING, "write"), "The format in a folder or on standard output.", WRITTEN_EXTENSIONS)]
    quality: Annotated[int, Option(
        (*WRITING, "write"), "For JPEG (95 by default) or lossy WebP.", values.whole(1, 100), "1-100")]
    compression: Annotated[str, choice(
        (*WRITING, "write"), "By default none for TIFF and fast for PNG.",
        ("none", "lzw", "deflate", "zstd", "fast", "small"))]
    strip: Annotated[bool, Option((*WRITING, "write"), "Write no EXIF or XMP, and so no GPS position.")]
# fmt: on


class DeviceOptions(TypedDict, total=False):
    device: Annotated[
        str,
        Option(COMPUTING, "Compute on this PyTorch device: cuda, cuda:1, mps, npu, xpu or cpu.", values.path, "NAME"),
    ]


class RunOptions(
    MultiplyOptions,
    MaskOptions,
    VerdictOptions,
    CombineOptions,
    NormalizeOptions,
    WriteOptions,
    DeviceOptions,
    BatchOptions,
):
    """All that `imgops.run` takes."""


def _declared(*groups: type) -> list[tuple[str, Option]]:
    """Each option of the groups, once. One that several groups have is annotated in only one."""
    hints = [item for group in groups for item in group.__annotations__.items()]
    return list(dict.fromkeys((name, hint.__metadata__[0]) for name, hint in hints if hasattr(hint, "__metadata__")))


OPTIONS = _declared(ArithmeticOptions, MaskOptions, CombineOptions, RunOptions, TerminalOptions)
_DEFAULTS = {name: option.default for name, option in OPTIONS}  # --method's is that of normalize


class Options(dict[str, Any]):
    """Parsed options. `name in options` says whether one was given; indexing falls back on its default."""

    def __missing__(self, name: str) -> Any:
        return _DEFAULTS[name]

    @property
    def metrics(self) -> tuple[str, ...]:
        """Those that are asked for or required."""
        return tuple(dict.fromkeys([*self["metrics"], *(requirement.metric for requirement in self["require"])]))

    def ignores(self, kind: str) -> bool:
        """Return whether this kind of metadata may disagree between the operands."""
        return kind in self["ignore_metadata"] or (kind == "place" and "no_geo" in self)

    def for_output(self, extension: str | None) -> "Options":
        """Return the options with the output's format if that is EXR, which decides how alpha is read."""
        return Options(self, format=extension) if extension == "exr" else self

    def without(self, *names: str) -> "Options":
        return Options({name: value for name, value in self.items() if name not in names})


def parse(given: Mapping[str, Any], known: Mapping[str, Option]) -> Options:
    """Parse each value. None, and False for a switch, mean "not given"."""
    options = Options()
    for name, value in given.items():
        if value is None:
            continue
        try:
            if (parsed := known[name].parse(value)) is not False:
                options[name] = parsed
        except (ValueError, TypeError) as error:
            shown = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
            raise UsageError(f"{flag(name)} {shown}: {error}") from None
    return options
