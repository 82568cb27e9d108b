"""The options as users give them: each one's Python type, parser and help text.

Each `...Keywords` class is a set of keywords that one or more functions or commands take. The command line's flags and
the text of `help()` are built from them. `commands/registry.py` says which command takes which options.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, partial
from numbers import Real
from typing import Annotated, Any, NamedTuple, TypedDict, get_args

from imgops.core import option_parsers as parsers
from imgops.core.dtypes import DTYPES
from imgops.core.filetypes import WRITTEN_EXTENSIONS
from imgops.core.inputs import Constant, FrameSet
from imgops.core.option_types import METADATA_KINDS, NumberLike, NumbersLike, PathLike
from imgops.core.options import NormalizeMethod, Options
from imgops.core.params import CombineMethod, Relation
from imgops.core.recipe import Rounding
from imgops.core.results import METRICS
from imgops.errors import UsageError

# The methods of normalize that take statistics of the samples.
_MEASURING_METHODS: tuple[NormalizeMethod, ...] = ("minmax", "zscore", "l1", "l2", "max", "lcn")
_LONGEST_METAVAR = 24  # a longer list of choices goes into the help text instead


class Option(NamedTuple):
    """How one option is parsed and described. Its default is that of its field in `Options`."""

    help: str
    parse: Callable[[Any], object] = parsers.parse_switch  # raises ValueError or TypeError for a bad value
    metavar: str | None = None  # the value's placeholder in --help; None for a switch, which takes no value
    choices: tuple[str, ...] = ()  # for shell completion
    short: str | None = None  # the letter of its short flag
    repeatable: bool = False
    methods: tuple[NormalizeMethod, ...] = ()  # the methods of normalize that accept it; empty for all
    field: str | None = None  # its field in `Options`, if that has another name than the keyword


def flag(name: str) -> str:
    """Return the command line's spelling of a keyword: --quant-a for quant_a."""
    return "--" + name.rstrip("_").replace("_", "-")


def shown_default(name: str, option: Option) -> str | None:
    """Return an option's default as help shows it, or None if it has none or its help text explains it."""
    default = Options._field_defaults[option.field or name]
    if default is None or isinstance(default, bool | tuple) or "By default" in option.help:
        return None
    return f"{float(default):g}" if isinstance(default, Fraction) else str(default)


def _choice(help: str, choices: Sequence[str], **details: Any) -> Option:
    """Declare an option whose value is one of these words."""

    def parse(value: Any) -> str:
        # A numpy type names itself, so dtype=np.uint8 works. PyTorch's puts "torch." before its name.
        text = str(getattr(value, "__name__", value)).lower().removeprefix("torch.").lstrip(".")
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    metavar = "|".join(choices)
    if len(metavar) > _LONGEST_METAVAR:
        metavar, help = "NAME", f"{help} One of {', '.join(choices)}."
    return Option(help, parse, metavar, tuple(choices), **details)


def _quantization(help: str) -> Option:
    """Declare an option whose value is a scale and a zero point. Of normalize's methods, only lrn accepts it."""
    return Option(help, parsers.parse_quantization, "SCALE,ZERO", methods=("lrn",))


def _for_method(
    method: NormalizeMethod,
    help: str,
    parse: Callable[[Any], object] = parsers.parse_switch,
    metavar: str | None = None,
) -> Option:
    """Declare an option that applies to one method of normalize."""
    return Option(f"{method}: {help}", parse, metavar, methods=(method,))


def _parse_calibration_frames(title: str, value: Any) -> FrameSet:
    """Parse a flat or a dark. Messages call it by its path, or by `title` if it is in memory."""
    if isinstance(value, tuple | list):
        raise TypeError("expected one image or a folder; average a list of frames first with imgops.combine")
    image = parsers.parse_image(value)
    return FrameSet(image if isinstance(image, str) else title, (image,))


def _parse_dark(title: str, value: Any) -> FrameSet | Constant:
    """Parse a dark, which may also be a number."""
    is_number = parsers.is_numbers(value) if isinstance(value, str) else isinstance(value, Real | tuple | list)
    if is_number:
        return Constant(parsers.parse_operand_numbers(value))
    return _parse_calibration_frames(title, value)


# fmt: off
# These options belong to several classes that do not inherit from each other.
_Tolerance = Annotated[NumberLike, Option(
    "Let values differ by up to this, such as 2 or 5%. A percentage is a share of full scale, 1step counts "
    "quantization steps, 0.01real "
    "dequantized values, 2ulp representable floats, and 2.3de a CIEDE2000 colour difference.",
    parsers.parse_tolerance, "T")]
_MinArea = Annotated[int, Option(
    "Disregard connected regions of fewer than N pixels.", parsers.integer_parser(1), "N")]
_QuantOut = Annotated[Any, _quantization("The result's quantization. By default, A's.")]
_PerChannel = Annotated[bool, Option("Take the statistics of each channel separately.", methods=_MEASURING_METHODS)]


class LayoutKeywords(TypedDict, total=False):
    """How an array's channels and alpha are understood."""

    layout: Annotated[str | Sequence[str], Option(
        "Where an array's channels are: nhwc (the default) or nchw; or one for A and one for B.",
        parsers.parse_layouts, "LAYOUT[,LAYOUT]", parsers.LAYOUTS)]
    alpha_channel: Annotated[str, _choice(
        "Treat alpha as transparency (keep), compute it like any other channel (data), or ignore it (drop).", ("keep",
        "data", "drop"))]


class InputKeywords(TypedDict, total=False):
    """How input files are read, and which parts of them."""

    select: Annotated[Any, Option(
        "Use only part of an axis, as in c=G or t=0:10. It takes indices, ranges and names. Repeatable.",
        parsers.parse_selections, "AXIS=WHICH", repeatable=True)]
    page: Annotated[int, Option(
        "Use only this stored page, from 0, of each operand that has several.", parsers.integer_parser(0), "N")]
    crop: Annotated[int | str | Sequence[int], Option(
        "Use only this rectangle, or all but a border of N pixels.", parsers.parse_crop, "X,Y,W,H|N")]
    gray: Annotated[bool, Option("Turn RGB into grey first.")]
    raw: Annotated[str | Sequence[str], Option(
        "Read .bin, .raw and .dat files as dumps of this type, such as int8:1x3x224x224; or one for A and one for B.",
        parsers.parse_raw_formats, "TYPE[:SHAPE]")]
    palette_index: Annotated[bool, Option("Read a palette's indices, not its colours.")]
    no_orient: Annotated[bool, Option("Do not apply EXIF orientation.")]
    no_geo: Annotated[bool, Option("Ignore nodata, GDAL's masks, and places that disagree.")]
    ignore_metadata: Annotated[str | Sequence[str], Option(
        f"Do not check that these agree: some of {', '.join(METADATA_KINDS)}; or all.",
        parsers.parse_metadata_kinds, "KIND[,KIND]", (*METADATA_KINDS, "all"), repeatable=True)]
    max_pixels: Annotated[int, Option(
        "Refuse a file that must be decoded whole and is larger.", parsers.integer_parser(1), "N")]


class FitKeywords(TypedDict, total=False):
    """How inputs of different sizes are brought to one size."""

    fit: Annotated[str, _choice(
        "If sizes differ, use the shared area (overlap), or resample B to A's size smoothly (resize) or by its "
        "(nearest) pixels.", ("overlap", "resize", "nearest"))]


class AdjustKeywords(FitKeywords, total=False):
    """How the operands after the first are brought into line with it."""

    align: Annotated[str, _choice(
        "Move B onto A first. shift finds up to a quarter of the size, and rigid also a turn of up to 5°.",
        ("shift", "rigid"))]
    match: Annotated[str, _choice("Bring each channel of B to A's median first, by this.", ("gain", "offset"))]


class ReadKeywords(LayoutKeywords, InputKeywords):
    """The keywords of `imgops.read`."""


class InfoKeywords(InputKeywords, total=False):
    """The options of `imgops info`."""

    per_channel: _PerChannel


class ComputeKeywords(ReadKeywords, total=False):
    """The keywords that every function which computes takes."""

    verify: Annotated[bool, Option("Check the result against OpenCV. On a mismatch, write nothing and exit with 3.")]
    mixed: Annotated[str, _choice(
        "For inputs of different depths or scales, use the stored values (raw) or convert them to a common scale "
        "(scale).", ("raw", "scale"),
        methods=("zscore", "flatfield"))]
    jobs: Annotated[int, Option(
        "Cores to use. By default, all that this process may.", parsers.integer_parser(1), "N", short="j")]


class QuantKeywords(TypedDict, total=False):
    """How A is quantized."""

    quant_a: Annotated[Any, _quantization("A is quantized, with this scale and zero point.")]
    quant_axis: Annotated[int, Option(
        "The axis along which a scale or zero point that is an .npy file varies.", parsers.integer_parser(-32, 32), "N",
        methods=("lrn",))]


class PairKeywords(ComputeKeywords, AdjustKeywords, QuantKeywords, total=False):
    """The keywords that every function of A and B takes."""

    quant_b: Annotated[Any, _quantization("B is quantized, with this scale and zero point.")]


class StoreKeywords(TypedDict, total=False):
    """How computed values are stored in the result."""

    dtype: Annotated[Any, _choice("The result's type. Values are not rescaled to it.", DTYPES)]
    rounding: Annotated[str, _choice(
        "How to round to integers. By default ties go to even, or away from zero when quantized.", get_args(Rounding))]
    overflow: Annotated[str, _choice(
        "What to do with a value that does not fit. By default it saturates, with a warning.", ("saturate", "wrap"))]
    nodata: Annotated[NumberLike, Option(
        "The value that marks a missing sample in the result.", parsers.parse_real, "VALUE")]


class ArithmeticKeywords(PairKeywords, StoreKeywords, total=False):
    """The keywords of `absdiff`, `subtract`, `add` and `divide`."""

    quant_out: _QuantOut
    scale: Annotated[NumberLike, Option(
        "Multiply the result by this, such as 2 or 1/2.", parsers.parse_factor, "NUMBER")]
    offset: Annotated[NumberLike, Option(
        "Add this after scaling, such as 128 or 50%.", parsers.parse_amount, "NUMBER")]
    activation: Annotated[str, Option(
        "Apply to the stored result: relu, bounded-relu:LO,HI, leaky-relu:A, linear:A,B, sigmoid, tanh[:A,B], "
        "soft-relu, elu[:A], hard-swish, abs, sqrt or square.",
        parsers.parse_activation, "FUNCTION", tuple(parsers.ACTIVATIONS))]


class MultiplyKeywords(ArithmeticKeywords, total=False):
    """The keywords of `multiply`."""

    scale: Annotated[NumberLike, Option(
        "Multiply the result by this, such as 2 or 1/2. By default a weight is divided by its full scale, such as 255, "
        "and any other product is not scaled.", parsers.parse_factor, "NUMBER")]
    mask: Annotated[bool, Option("Read B as on or off, not as a weight.")]
    to_alpha: Annotated[bool, Option("Multiply A's alpha, for a transparent cut-out.")]


class MaskKeywords(PairKeywords, total=False):
    """The keywords of `imgops.compare` and `compare --op`, whose result is a mask of where a relation holds."""

    op: Annotated[str, _choice("Write a mask of where A OP B holds.", get_args(Relation))]
    tolerance: _Tolerance
    min_area: _MinArea
    true_value: Annotated[int, Option("The mask's value for true.", parsers.integer_parser(1, 255), "N")]
    reduce: Annotated[str, _choice(
        "Merge the mask's channels into one, which is true if any or all of them are.", ("any", "all"))]


class VerdictKeywords(PairKeywords, total=False):
    """The keywords of `verdict`."""

    tolerance: _Tolerance
    rtol: Annotated[NumberLike, Option(
        "Widen the tolerance by this share of |A|.", parsers.parse_non_negative_factor, "R")]
    allow: Annotated[int | str, Option(
        "Pass a pair with up to this many differing pixels.", parsers.parse_allowance, "N|P%")]
    ignore: Annotated[Any, Option(
        "Leave out a rectangle, or where a mask is on. Repeatable.", parsers.parse_ignored_areas, "X,Y,W,H|MASK",
        repeatable=True)]
    antialiasing: Annotated[bool, Option(
        "Ignore differences in how edges and text are smoothed. That covers hinting and sub-pixel shifts too.")]
    regions: Annotated[bool, Option("List the connected regions of differing pixels, largest first.")]
    min_area: _MinArea
    luma: Annotated[bool, Option("Compare only BT.601's luma, from 16 to 235, as super-resolution papers do.")]
    metrics: Annotated[str | Sequence[str], Option(
        f"Also measure these. Choose from {', '.join(METRICS)}.", parsers.parse_metrics, "LIST", tuple(METRICS))]
    require: Annotated[str | Sequence[str], Option(
        "Pass a pair that meets this, such as 'sqnr>=30'. Pixels may then differ, unless --tolerance, --rtol or "
        "--allow limits them too. Repeatable.", parsers.parse_requirements, "METRIC>=X", repeatable=True)]
    peak: Annotated[NumberLike, Option("The peak of PSNR, and the range of SSIM.", parsers.parse_positive, "NUMBER")]


class NormalizeKeywords(ComputeKeywords, FitKeywords, QuantKeywords, StoreKeywords, total=False):
    """The keywords of `normalize`."""

    method: Annotated[str, _choice("How to normalize.", get_args(NormalizeMethod))]
    dtype: Annotated[Any, _choice("The result's type. By default minmax stretches to its full scale.", DTYPES)]
    quant_out: _QuantOut
    per_channel: _PerChannel
    percentile: Annotated[NumbersLike, _for_method(
        "minmax", "stretch between these percentiles.", parsers.parse_percentiles, "LO,HI")]
    from_: Annotated[NumbersLike, _for_method("minmax", "stretch this range.", parsers.parse_interval, "LO,HI")]
    to: Annotated[NumbersLike, _for_method(
        "minmax", "onto this range. By default, 0 to full scale.", parsers.parse_pair, "LO,HI")]
    mean: Annotated[NumbersLike, _for_method(
        "zscore", "use this mean, or one for each channel.", parsers.parse_numbers, "M[,M...]")]
    std: Annotated[NumbersLike, _for_method(
        "zscore", "use this deviation, or one for each channel.", parsers.parse_non_negatives, "S[,S...]")]
    region: Annotated[str, _choice("lrn: sum across channels, or within each.", ("across", "within"), methods=("lrn",))]
    size: Annotated[int, Option(
        "The odd window size: 5 for lrn, 9 for lcn.", parsers.parse_window_size, "N", methods=("lrn", "lcn"))]
    alpha: Annotated[NumberLike, _for_method("lrn", "the weight of the sum.", parsers.parse_non_negative, "NUMBER")]
    beta: Annotated[NumberLike, _for_method("lrn", "the exponent.", parsers.parse_number, "NUMBER")]
    k: Annotated[NumberLike, _for_method("lrn", "the bias.", parsers.parse_non_negative, "NUMBER")]
    average: Annotated[bool, _for_method("lrn", "take the window's mean, as ONNX and PyTorch do.")]
    sigma: Annotated[NumberLike, _for_method("lcn", "the width of the Gaussian.", parsers.parse_positive, "NUMBER")]
    flat: Annotated[Any, _for_method(
        "flatfield", "the flat, or a stack or folder to average.", partial(_parse_calibration_frames, "the flat"),
        "PATH")]
    dark: Annotated[Any, _for_method(
        "flatfield", "the dark, a stack or folder to average, or a constant.", partial(_parse_dark, "the dark"),
        "PATH|NUMBER")]
    flat_dark: Annotated[Any, _for_method(
        "flatfield", "what is taken off the flat in place of --dark; 0 if it is calibrated.",
        partial(_parse_dark, "the flat's dark"), "PATH|NUMBER")]


class CalcKeywords(ComputeKeywords, AdjustKeywords, StoreKeywords):
    """The keywords of `calc`."""


class CombineKeywords(ComputeKeywords, AdjustKeywords, StoreKeywords, total=False):
    """The keywords of `combine`."""

    along: Annotated[str, _choice("The axis of a stack to work along.", ("p", "t", "z", "c", "page"))]
    method: Annotated[str, _choice("How to reduce the frames.", get_args(CombineMethod), field="combine_method")]
    sigma_clip: Annotated[NumberLike, Option(
        "First drop outliers, such as cosmic rays. Those are the values more than K robust standard deviations from "
        "their median.", parsers.parse_positive, "K")]


class ConvertKeywords(ComputeKeywords, StoreKeywords, total=False):
    """The options of `convert`."""

    mixed: Annotated[str, _choice(
        "Keep the values (raw) or the brightness (scale). With scale, white stays white in the new type, and a "
        "raster's scale and offset are applied.", ("raw", "scale"))]
    overflow: Annotated[str, _choice(
        "What to do with a value that does not fit the new type. By default the file is refused.", ("saturate",
        "wrap"))]


class WriteKeywords(LayoutKeywords, total=False):
    """The keywords of `imgops.write`."""

    overwrite: Annotated[bool, Option("Replace outputs that exist.", short="f")]
    format: Annotated[str, _choice(
        "The format of a folder of results, such as png or jpg. It also applies to standard output.",
        WRITTEN_EXTENSIONS)]
    quality: Annotated[int, Option(
        "The quality of a JPEG or a lossy WebP. By default 95 for JPEG.", parsers.integer_parser(1, 100), "1-100")]
    compression: Annotated[str, _choice(
        "By default none for TIFF and fast for PNG.", ("none", "lzw", "deflate", "zstd", "fast", "small"))]
    strip: Annotated[bool, Option("Write no EXIF or XMP, and so no GPS position.")]


class RunKeywords(
    MultiplyKeywords, MaskKeywords, VerdictKeywords, CombineKeywords, NormalizeKeywords, WriteKeywords, total=False
):
    """Everything that `imgops.run` takes: the keywords of the array functions, and those for files and folders."""

    device: Annotated[str, Option(
        "Compute on this PyTorch device: cuda, cuda:1, mps, npu, xpu or cpu.", parsers.parse_path, "NAME")]
    output: Annotated[PathLike, Option(
        "The file or folder to write, or - for a pipe.", parsers.parse_path, "PATH", short="o")]
    skip_existing: Annotated[bool, Option("Resume: keep the outputs that are whole and up to date.")]
    suffix: Annotated[str | Sequence[str], Option(
        "Ignore this ending of a name when pairing files. Repeatable.", parsers.parse_strings, "TEXT", repeatable=True)]
    unpaired: Annotated[str, _choice("What to do about a file without a partner.", ("fail", "skip"))]
    include: Annotated[str | Sequence[str], Option(
        "Use only the files whose path or name matches. Repeatable.",
        parsers.parse_strings, "GLOB", repeatable=True)]
    exclude: Annotated[str | Sequence[str], Option(
        "Leave out the files that match. This overrides --include. Repeatable.",
        parsers.parse_strings, "GLOB", repeatable=True)]
    rules: Annotated[PathLike, Option(
        "Set options for some pairs from a TOML file.", parsers.parse_path, "FILE")]
    prune: Annotated[bool, Option("Remove the baselines that NEW lacks.")]
    lag: Annotated[int, Option(
        "In place of B, use the frame that comes N before each frame of a folder or stack.",
        parsers.integer_parser(1), "N")]
    shared: Annotated[bool, Option("Take one set of statistics over all the files.", methods=_MEASURING_METHODS)]
    report: Annotated[PathLike | Sequence[PathLike], Option(
        "Write a report, as .html, .md or .csv. Repeatable.", parsers.parse_strings, "PATH",
        repeatable=True)]
    junit: Annotated[PathLike, Option("Write a JUnit XML report.", parsers.parse_path, "PATH")]
    dry_run: Annotated[bool, Option("Print the plan, and write nothing.")]
    scheduler: Annotated[str, Option("Run the batch on this Dask cluster.", parsers.parse_path, "ADDRESS")]


class VerdictFileKeywords(TypedDict, total=False):
    """The options for files that mean something else in a verdict."""

    output: Annotated[PathLike, Option(
        "Write a PNG with the differences in red; for several pairs, a folder. With --op, write the mask.",
        parsers.parse_path, "PATH", short="o")]
    unpaired: Annotated[str, _choice(
        "What to do about a file without a partner. Without --op, allow-added passes those that only B has.",
        ("fail", "skip", "allow-added"))]


class CommandLineKeywords(RunKeywords, total=False):
    """Every option there is. The last two exist only on the command line."""

    json: Annotated[bool, Option("Print one JSON object a line for each result.")]
    quiet: Annotated[bool, Option("Print only errors.", short="q")]
# fmt: on


@cache
def declared_options(keywords: type) -> dict[str, Option]:
    """Return the options of one of the classes above, by keyword."""
    return {name: hint.__metadata__[0] for name, hint in keywords.__annotations__.items()}


ALL_OPTIONS = declared_options(CommandLineKeywords)


def parse_options(arguments: Mapping[str, Any], declared: Mapping[str, Option]) -> Options:
    """Parse the values that a user gave, by keyword. None, and False for a switch, count as not given."""
    fields: dict[str, Any] = {}
    for name, value in arguments.items():
        if value is None:
            continue
        option = declared[name]
        try:
            parsed = option.parse(value)
        except (ValueError, TypeError) as error:
            raise UsageError(f"{flag(name)} {_describe_value(value)}: {error}") from None
        if parsed is not False:
            fields[option.field or name] = parsed
    return Options(given=tuple(fields), **fields)


def _describe_value(value: Any) -> str:
    """Return an option's value as a message shows it: as it would be typed, but an array only by its shape."""
    if isinstance(value, tuple | list):
        return ",".join(map(_describe_value, value))
    shape = getattr(value, "shape", ())
    return f"<an array of shape {tuple(shape)}>" if shape else str(value)
