"""Refuses options that do not go together. It looks only at the options and the output's name, and opens no file."""

import os

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES
from imgops.core.filetypes import FILE_TYPES, WRITTEN_EXTENSIONS, format_for_extension, has_image_extension
from imgops.core.keywords import ALL_OPTIONS, flag
from imgops.core.options import Options
from imgops.core.params import Relation
from imgops.errors import UsageError, WriteError

_MUTUALLY_EXCLUSIVE = [
    ("percentile", "from_"),
    ("from_", "shared"),
    ("from_", "per_channel"),
    ("overwrite", "skip_existing"),
    ("mask", "quant_b"),
    ("no_geo", "nodata"),
    *(("to_alpha", other) for other in ("offset", "activation", "quant_a", "quant_b", "quant_out")),
    *(("luma", other) for other in ("gray", "antialiasing", "quant_a", "quant_b")),
    *(("match", other) for other in ("quant_a", "quant_b", "palette_index")),
    ("align", "palette_index"),
    ("lag", "suffix"),
    ("lag", "unpaired"),
]
_MIRRORED_RELATIONS: dict[Relation, Relation] = {"eq": "eq", "ne": "ne", "gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
_COMPRESSIONS_BY_FORMAT = {"tif": ("none", "lzw", "deflate", "zstd"), "png": ("fast", "small")}


def check_normalize(options: Options) -> None:
    """Raise a UsageError for an option that the chosen --method does not take, or for flatfield without --flat."""
    for name in options.given:
        methods = ALL_OPTIONS[name].methods
        if methods and options.method not in methods:
            hint = f"; it is for --method {' and --method '.join(methods)}" if len(methods) < 3 else ""
            raise UsageError(f"{flag(name)} does not apply to --method {options.method}{hint}")
    if options.method == "flatfield" and not options.flat:
        raise UsageError("--method flatfield needs --flat, an image of an evenly lit field")


def check_combine(options: Options) -> None:
    """Raise a UsageError for sigma clipping of a sum."""
    if options.combine_method == "sum" and options.sigma_clip:
        raise UsageError(
            "--sigma-clip does not apply to --method sum, which would lack what it drops; use --method mean"
        )


def check_combinations(options: Options) -> None:
    """Raise a UsageError if two options contradict each other, or one has no effect because of another."""
    if not options.given:
        return
    for first, second in _MUTUALLY_EXCLUSIVE:
        if first in options.given and second in options.given:
            raise UsageError(f"{flag(first)} and {flag(second)} cannot be used together; leave one out")
    if options.mixed == "scale" and (options.mask or options.to_alpha):
        name = "--mask" if options.mask else "--to-alpha"
        raise UsageError(f"{name} and --mixed scale cannot be used together; leave one out")
    if options.is_given("tolerance") and options.op not in (None, "eq", "ne"):
        raise UsageError(f"--tolerance does not apply to --op {options.op}; it is for eq and ne")
    if options.overflow == "wrap" and options.is_quantized:
        raise UsageError("--overflow wrap does not apply to quantized values, which always saturate")
    if options.quant_out and options.dtype in FLOAT_TYPES:
        raise UsageError(f"--quant-out needs an integer result, but --dtype is {options.dtype}")
    if options.tolerance.unit == "ulp" and options.is_given("rtol"):
        raise UsageError("--rtol cannot widen a --tolerance in ulp, which is relative already; leave one out")
    if options.tolerance.unit == "de" and options.is_given("rtol"):
        raise UsageError("--rtol cannot widen a --tolerance in de, which is a colour difference; leave one out")
    if options.luma and options.needs_colour_differences:
        raise UsageError("--luma leaves no colours to take a colour difference of; leave one out")
    if options.to_alpha and options.alpha_channel == "data":
        raise UsageError("--to-alpha needs an alpha, which --alpha-channel data takes away; leave one out")
    _check_quant_axis(options)
    _check_mean_and_std(options)
    if options.overflow == "wrap" and options.dtype not in (None, *INTEGER_RANGES):
        raise UsageError(f"--overflow wrap needs an integer result, but --dtype is {options.dtype}")


def _check_mean_and_std(options: Options) -> None:
    """Raise a UsageError for options that --mean and --std make pointless, or for --mixed without either."""
    if options.mean and options.std:
        for name in ("shared", "per_channel"):
            if name in options.given:
                raise UsageError(f"{flag(name)} does not apply: with --mean and --std nothing is measured")
    elif options.method == "zscore" and options.mixed and not (options.mean or options.std):
        raise UsageError("--mixed gives the units of --mean and --std, so it needs one of them")


def _check_quant_axis(options: Options) -> None:
    """Raise a UsageError if a quantization has several scales, and --quant-axis is missing."""
    by_name = {"quant_a": options.quant_a, "quant_b": options.quant_b, "quant_out": options.quant_out}
    varying = [name for name, quantization in by_name.items() if quantization and quantization.length > 1]
    if varying and options.quant_axis is None:
        raise UsageError(f"{flag(varying[0])} has a value for each index of an axis; say which with --quant-axis")


def options_for_number(options: Options, is_a: bool) -> Options:
    """Return the options for a call in which A or B is a number. Raise a UsageError for one that needs two images.

    After a number, the image is the only input, so it gets B's layout, type and quantization in the place of A's.
    """
    operand = "A" if is_a else "B"
    second_quantization = "quant_b" if options.quant_a or not is_a else None
    for name in ("mask", second_quantization, "suffix", "unpaired", "align", "match"):
        if name and name in options.given:
            raise UsageError(f"{flag(name)} does not apply when {operand} is a number; leave it out")
    if options.mixed == "scale" and not options.op:
        raise UsageError(
            f"--mixed scale does not apply when {operand} is a number, which is in the image's own units; "
            "leave it out, and give a percentage such as 20% for a share of full scale"
        )
    if not is_a:
        return options
    return options.for_operand(1)._replace(
        number_is_a=True,
        op=options.op and _MIRRORED_RELATIONS[options.op],
        quant_a=options.quant_a or options.quant_b,
        quant_b=None,
    )


def check_encoding(options: Options, extension: str | None) -> None:
    """Raise a UsageError if --quality or --compression does not apply to the format that was requested, if any."""
    format_name = format_for_extension(extension) if extension else None
    if options.quality and format_name not in ("jpg", "webp"):
        raise UsageError("--quality applies only to JPEG and WebP; ask for one with -o or --format")
    if format_name and options.compression:
        choices = _COMPRESSIONS_BY_FORMAT.get(format_name, ())
        if options.compression not in choices:
            advice = f"; use {' or '.join(choices)}" if choices else ""
            title = FILE_TYPES[format_name].title
            raise UsageError(f"--compression {options.compression} does not apply to {title}{advice}")


def requested_extension(name: str | None, options: Options) -> str | None:
    """Return the extension of the format that an output file's name or --format requests, or None if neither does.

    Raise if imgops does not write the name's format, or if --format contradicts it.
    """
    if not name:
        return options.format
    extension = os.path.splitext(name)[1].removeprefix(".").lower()
    if extension not in WRITTEN_EXTENSIONS:
        if options.format and not has_image_extension(name):
            return options.format
        what = f".{extension}" if extension else "a file without an extension"
        raise WriteError(
            f"{name}: imgops does not write {what}; "
            "end the name in .png, .tif, .npy or another format's extension, or in / for a folder"
        )
    if options.format and not _is_same_format(extension, options.format):
        raise UsageError(f"--format {options.format} contradicts the name {name}; leave it out")
    return extension


def _is_same_format(first: str, second: str) -> bool:
    """Return whether two extensions belong to one file format, as tif and tiff do."""
    return any(first in file_type.extensions and second in file_type.extensions for file_type in FILE_TYPES.values())
