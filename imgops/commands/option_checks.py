"""Which options go together. Judged from the options alone, before any file is opened."""

import os

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES
from imgops.core.filetypes import FILE_TYPES, WRITTEN_EXTENSIONS, has_image_extension, written_format
from imgops.core.keywords import ALL_OPTIONS, flag
from imgops.core.options import Options
from imgops.errors import UsageError, WriteError

_EXCLUSIVE = [
    ("percentile", "from_"),
    ("from_", "shared"),
    ("from_", "per_channel"),
    ("overwrite", "skip_existing"),
    ("mask", "quant_b"),
    ("no_geo", "nodata"),
    *(("to_alpha", other) for other in ("offset", "activation", "quant_a", "quant_b", "quant_out")),
    ("lag", "suffix"),
    ("lag", "unpaired"),
]
_COMPRESSIONS = {"tif": ("none", "lzw", "deflate", "zstd"), "png": ("fast", "small")}


def check_normalize(options: Options) -> None:
    """Refuse the options that are for another method of `normalize`, and a flatfield without a flat."""
    for name in options.given:
        if (methods := ALL_OPTIONS[name].methods) and options.method not in methods:
            hint = f"; it is for --method {' and --method '.join(methods)}" if len(methods) < 3 else ""
            raise UsageError(f"{flag(name)} does not apply to --method {options.method}{hint}")
    if options.method == "flatfield" and not options.flat:
        raise UsageError("--method flatfield needs --flat, a picture of an evenly lit field")


def check_combine(options: Options) -> None:
    """Refuse sigma clipping of a sum."""
    if options.combine_method == "sum" and options.sigma_clip:
        raise UsageError("--sigma-clip does not apply to --method sum, which would lack what it drops; use mean")


def check_combinations(options: Options) -> None:
    if not options.given:
        return
    for first, second in _EXCLUSIVE:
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
    if options.to_alpha and options.alpha_channel == "data":
        raise UsageError("--to-alpha needs an alpha, which --alpha-channel data takes away; leave one out")
    _check_quant_axis(options)
    if options.mean and options.std:
        for name in ("shared", "per_channel"):
            if name in options.given:
                raise UsageError(f"{flag(name)} does not apply: with --mean and --std nothing is measured")
    elif options.method == "zscore" and options.mixed and not (options.mean or options.std):
        raise UsageError("--mixed gives the units of --mean and --std, so it needs one of them")
    if options.overflow == "wrap" and options.dtype not in (None, *INTEGER_RANGES):
        raise UsageError(f"--overflow wrap needs an integer result, but --dtype is {options.dtype}")


def _check_quant_axis(options: Options) -> None:
    by_name = {"quant_a": options.quant_a, "quant_b": options.quant_b, "quant_out": options.quant_out}
    varying = [name for name, quantization in by_name.items() if quantization and quantization.length > 1]
    if varying and options.quant_axis is None:
        raise UsageError(f"{flag(varying[0])} has a value for each index of an axis; say which with --quant-axis")


def check_number(options: Options) -> None:
    """Refuse the options that say how to read a B file, when B is a number."""
    for name in ("mask", "quant_b", "suffix", "unpaired"):
        if name in options.given:
            raise UsageError(f"{flag(name)} does not apply when B is a number")
    if options.mixed == "scale" and not options.op:
        raise UsageError("--mixed scale does not apply when B is a number, which is in A's own units")


def check_encoding(options: Options, extension: str | None) -> None:
    """Refuse encoder options that the format asked for, if any, does not have."""
    name = written_format(extension) if extension else None
    if options.quality and name not in ("jpg", "webp"):
        raise UsageError("--quality applies only to JPEG and WebP; ask for one with -o or --format")
    if name and options.compression and options.compression not in _COMPRESSIONS.get(name, ()):
        known = f"; use {' or '.join(_COMPRESSIONS[name])}" if name in _COMPRESSIONS else ""
        title = FILE_TYPES[name].title
        raise UsageError(f"--compression {options.compression} does not apply to {title}{known}")


# MERGED:
# The format that an output is asked to have.


def asked_extension(name: str | None, options: Options) -> str | None:
    """The format that an output file's name or --format asks for."""
    own = os.path.splitext(name)[1][1:].lower() if name else ""
    if name and own not in WRITTEN_EXTENSIONS:
        if options.format and not has_image_extension(name):
            return options.format
        raise WriteError(
            f"{name}: imgops does not write {f'.{own}' if own else 'a file without an extension'}; "
            "end the name in .png, .tif, .npy or another format's extension, or in / for a folder"
        )
    if own and options.format and not any({own, options.format} <= {*kind.extensions} for kind in FILE_TYPES.values()):
        raise UsageError(f"--format {options.format} contradicts the name {name}; leave it out")
    return own or options.format
