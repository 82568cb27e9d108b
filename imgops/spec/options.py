"""Every option, once: its Python type, parser, default, help and the modes it applies to.

The API takes these groups as keywords and the command line builds its flags from them.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, NamedTuple, TypedDict

from imgops.errors import UsageError
from imgops.spec import values
from imgops.spec.dtypes import DTYPES
from imgops.spec.filetypes import WRITTEN_EXTENSIONS

Number = int | float | Fraction | str
Numbers = Number | Sequence[Number]
PathLike = str | os.PathLike[str]

# A mode is a verb, narrowed by --op or --method.
ARITHMETIC = ("absdiff", "subtract", "multiply", "add", "divide")
METHODS = ("minmax", "zscore", "l1", "l2", "max", "lrn", "lcn", "flatfield")
VERB_MODES = {verb: (verb,) for verb in (*ARITHMETIC, "info", "read", "write")} | {
    "compare": ("mask", "verdict"),
    "normalize": METHODS,
}
_COMPARE = ("mask", "verdict")
_PAIRS = (*ARITHMETIC, *_COMPARE)
_COMPUTE = (*_PAIRS, *METHODS)
_STORE = (*ARITHMETIC, *METHODS)
_READ = (*_COMPUTE, "info", "read")
_WRITE = (*_STORE, "mask")
_MEASURED = ("minmax", "zscore", "l1", "l2", "max", "lcn")
_LOCAL = ("lrn", "lcn")


class Option(NamedTuple):
    modes: tuple[str, ...]
    help: str
    parse: Callable[[Any], Any] = values.switch
    metavar: str | None = None  # None for a switch
    default: Any = None
    choices: tuple[str, ...] = ()
    short: str | None = None
    repeatable: bool = False


def _choice(modes: tuple[str, ...], help: str, choices: Sequence[str], default: str | None = None) -> Option:
    def parse(value: Any) -> str:
        # A numpy type names itself, so dtype=np.uint8 works.
        if (text := str(getattr(value, "__name__", value)).lower().lstrip(".")) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    metavar = "|".join(choices)
    if len(metavar) > 24:
        metavar, help = "NAME", f"{help} One of {', '.join(choices)}."
    return Option(modes, help, parse, metavar, default, tuple(choices))


def _quant(modes: tuple[str, ...], help: str) -> Option:
    return Option(modes, help, values.quant, "SCALE,ZERO")


# fmt: off
class LayoutOptions(TypedDict, total=False):
    layout: Annotated[str, _choice(
        (*_COMPUTE, "read", "write"), "Where an array's channels are.", ("nhwc", "nchw"), "nhwc")]
    alpha_channel: Annotated[str, _choice(
        (*_COMPUTE, "read", "write"), "Honour alpha, compute it as one more channel, or ignore it.",
        ("keep", "data", "drop"), "keep")]


class ReadOptions(LayoutOptions, total=False):
    page: Annotated[int, Option(
        _READ, "Use only this page, from 0, of each operand that has several.", values.whole(0), "N")]
    palette_index: Annotated[bool, Option(_READ, "Read a palette's indices, not its colours.")]
    no_orient: Annotated[bool, Option(_READ, "Do not apply EXIF orientation.")]
    max_pixels: Annotated[int, Option(
        _READ, "Refuse a file that must be decoded whole and is larger.", values.whole(1), "N", 2**30)]


class ComputeOptions(ReadOptions, total=False):
    verify: Annotated[bool, Option(_COMPUTE, "Recompute with OpenCV; on a mismatch write nothing and exit 3.")]
    mixed: Annotated[str, _choice(
        (*_PAIRS, "zscore"), "For mixed depths: values as stored, or full scale to full scale.", ("raw", "scale"))]
    quant_a: Annotated[Numbers, _quant((*_PAIRS, "lrn"), "A is quantized, with this scale and zero point.")]
    no_geo: Annotated[bool, Option(_COMPUTE, "Ignore GeoTIFF nodata, and grids that disagree.")]
    jobs: Annotated[int, Option(
        _COMPUTE, "Cores to use. By default, all that this process may.", values.whole(1), "N", short="j")]


class PairOptions(ComputeOptions, total=False):
    quant_b: Annotated[Numbers, _quant(_PAIRS, "B is quantized, with this scale and zero point.")]


class StoreOptions(TypedDict, total=False):
    dtype: Annotated[Any, _choice(_STORE, "The result's type; values are not rescaled.", DTYPES)]
    rounding: Annotated[str, _choice(
        _STORE, "By default even, or away when quantized.", ("even", "up", "away", "zero", "floor"))]
    overflow: Annotated[str, _choice(
        _STORE, "What becomes of a value that does not fit.", ("saturate", "wrap"), "saturate")]
    quant_out: Annotated[Numbers, _quant((*ARITHMETIC, "lrn"), "The result's quantization. By default, A's.")]


class ArithmeticOptions(PairOptions, StoreOptions, total=False):
    scale: Annotated[Number, Option(
        ARITHMETIC, "Multiply the result by this decimal or fraction.", values.fraction, "NUMBER", Fraction(1))]
    offset: Annotated[Number, Option(
        ARITHMETIC, "Add this after scaling.", values.fraction, "NUMBER", Fraction(0))]
    activation: Annotated[str, Option(
        ARITHMETIC, "Apply to the stored result: relu, bounded-relu:LO,HI, leaky-relu:A, linear:A,B, sigmoid, "
        "tanh[:A,B], soft-relu, elu[:A], hard-swish, abs, sqrt or square.", values.activation, "FUNCTION")]


class MultiplyOptions(ArithmeticOptions, total=False):
    mask: Annotated[bool, Option(("multiply",), "Read B as on or off, not as a weight.")]


class ToleranceOptions(PairOptions, total=False):
    tolerance: Annotated[Number, Option(
        _COMPARE, "Samples this close count as equal.", values.non_negative, "T", Fraction(0))]


class MaskOptions(ToleranceOptions, total=False):
    op: Annotated[str, _choice(
        ("mask",), "Write a mask of where A OP B holds, and give no verdict.", ("eq", "ne", "gt", "ge", "lt", "le"))]
    true_value: Annotated[int, Option(("mask",), "The mask's value for true.", values.whole(1, 255), "N", 255)]
    reduce: Annotated[str, _choice(("mask",), "Fold the mask's channels into one.", ("any", "all"))]


class VerdictOptions(ToleranceOptions, total=False):
    rtol: Annotated[Number, Option(
        ("verdict",), "Widen the tolerance by this share of |A|.", values.non_negative, "R", Fraction(0))]
    allow: Annotated[int | str, Option(
        ("verdict",), "So many differing pixels still pass.", values.allowance, "N|P%")]
    ignore: Annotated[Any, Option(
        ("verdict",), "Leave out a rectangle, or where a mask is not zero. Repeatable.", values.ignored_areas,
        "X,Y,W,H|MASK", repeatable=True)]


class NormalizeOptions(ComputeOptions, StoreOptions, total=False):
    method: Annotated[str, _choice(METHODS, "How to normalize.", METHODS, "minmax")]
    per_channel: Annotated[bool, Option(_MEASURED, "Take statistics of each channel alone.")]
    percentile: Annotated[Numbers, Option(
        ("minmax",), "minmax: stretch the range between these percentiles.", values.percentiles, "LO,HI")]
    from_: Annotated[Numbers, Option(("minmax",), "minmax: stretch this range.", values.interval, "LO,HI")]
    to: Annotated[Numbers, Option(
        ("minmax",), "minmax: onto this range. By default, 0 to full scale.", values.pair, "LO,HI")]
    mean: Annotated[Numbers, Option(
        ("zscore",), "zscore: use this mean, or one for each channel.", values.fractions, "M[,M...]")]
    std: Annotated[Numbers, Option(
        ("zscore",), "zscore: use this deviation, or one for each channel.", values.spreads, "S[,S...]")]
    region: Annotated[str, _choice(
        ("lrn",), "lrn: sum across channels, or within each.", ("across", "within"), "across")]
    size: Annotated[int, Option(_LOCAL, "The odd window size: 5 for lrn, 9 for lcn.", values.window, "N")]
    alpha: Annotated[Number, Option(
        ("lrn",), "lrn: the weight of the sum.", values.non_negative, "NUMBER", Fraction(1, 10000))]
    beta: Annotated[Number, Option(("lrn",), "lrn: the exponent.", values.fraction, "NUMBER", Fraction(3, 4))]
    k: Annotated[Number, Option(("lrn",), "lrn: the bias.", values.non_negative, "NUMBER", Fraction(2))]
    average: Annotated[bool, Option(("lrn",), "lrn: take the window's mean, as ONNX and PyTorch do.")]
    sigma: Annotated[Number, Option(
        ("lcn",), "lcn: the width of the Gaussian.", values.positive, "NUMBER", Fraction(2))]
    flat: Annotated[Any, Option(
        ("flatfield",), "flatfield: the flat, or a stack or folder to average.", values.picture, "PATH")]
    dark: Annotated[Any, Option(
        ("flatfield",), "flatfield: the dark, or a stack or folder to average.", values.picture, "PATH")]


class WriteOptions(LayoutOptions, total=False):
    overwrite: Annotated[bool, Option((*_COMPUTE, "write"), "Replace outputs that exist.", short="f")]
    format: Annotated[str, _choice(
        (*_WRITE, "write"), "The format in a folder or on standard output.", WRITTEN_EXTENSIONS)]
    quality: Annotated[int, Option(
        (*_WRITE, "write"), "For JPEG (95 by default) or lossy WebP.", values.whole(1, 100), "1-100")]
    compression: Annotated[str, _choice(
        (*_WRITE, "write"), "By default none for TIFF and fast for PNG.",
        ("none", "lzw", "deflate", "zstd", "fast", "small"))]


class BatchOptions(TypedDict, total=False):
    output: Annotated[PathLike, Option(
        _COMPUTE, "The file or folder to write; - for standard output.", values.path, "PATH", short="o")]
    skip_existing: Annotated[bool, Option(_WRITE, "Resume: leave outputs that exist as they are.")]
    suffix: Annotated[str | Sequence[str], Option(
        _PAIRS, "Set this ending of a name aside for pairing. Repeatable.", values.endings, "TEXT", (),
        repeatable=True)]
    unpaired: Annotated[str, _choice(_PAIRS, "What a file without a partner does.", ("fail", "skip"), "fail")]
    lag: Annotated[int, Option(
        _PAIRS, "Take no B: use the frame N before each one in a folder or stack.", values.whole(1), "N")]
    shared: Annotated[bool, Option(_MEASURED, "Take one set of statistics over all the files.")]
    report: Annotated[PathLike, Option(("verdict",), "Write an HTML report.", values.path, "PATH")]
    junit: Annotated[PathLike, Option(("verdict",), "Write a JUnit XML report.", values.path, "PATH")]
    dry_run: Annotated[bool, Option(_COMPUTE, "Check the headers and print the plan; compute nothing.")]
    scheduler: Annotated[str, Option(_COMPUTE, "Run the batch on this Dask cluster.", values.path, "ADDRESS")]


class TerminalOptions(TypedDict, total=False):
    json: Annotated[bool, Option((*_COMPUTE, "info"), "Print one JSON object a line for each result.")]
    quiet: Annotated[bool, Option(_COMPUTE, "Print only errors.", short="q")]
# fmt: on


class RunOptions(MultiplyOptions, MaskOptions, VerdictOptions, NormalizeOptions, WriteOptions, BatchOptions):
    """All that `imgops.run` takes."""


def options_of(*groups: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for group in groups for name, hint in group.__annotations__.items()}


OPTIONS = options_of(RunOptions, TerminalOptions)


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


class Options(dict[str, Any]):
    """Parsed options. `name in options` says whether one was given; indexing falls back on its default."""

    def __missing__(self, name: str) -> Any:
        return OPTIONS[name].default


def parse(given: Mapping[str, Any]) -> Options:
    """Parse each value. None, and False for a switch, mean "not given"."""
    options = Options()
    for name, value in given.items():
        if name not in OPTIONS:
            raise UsageError(f"there is no option {name!r}")
        if value is None:
            continue
        try:
            if (parsed := OPTIONS[name].parse(value)) is not False:
                options[name] = parsed
        except (ValueError, TypeError) as error:
            shown = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
            raise UsageError(f"{flag(name)} {shown}: {error}") from None
    return options
