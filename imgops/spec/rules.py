"""Which options go together. Judged from the options alone, before any file is opened."""

from collections.abc import Mapping
from typing import Any

from imgops.errors import UsageError
from imgops.spec.dtypes import FLOATS, RANGES
from imgops.spec.filetypes import FILE_TYPES, written_format
from imgops.spec.options import METHODS, OPTIONS, VERB_MODES, Options, flag, parse

_EXCLUSIVE = [
    ("percentile", "from_"),
    ("from_", "shared"),
    ("from_", "per_channel"),
    ("overwrite", "skip_existing"),
    ("mask", "quant_b"),
    ("mask", "mixed"),
    ("lag", "suffix"),
    ("lag", "unpaired"),
]
_COMPRESSIONS = {"tif": ("none", "lzw", "deflate", "zstd"), "png": ("fast", "small")}


def mode_of(verb: str, options: Options) -> str:
    if verb == "compare":
        return "mask" if "op" in options else "verdict"
    return options["method"] if verb == "normalize" else verb


def _describe(mode: str) -> str:
    if mode in METHODS:
        return f"--method {mode}"
    return {"mask": "compare --op", "verdict": "compare without --op"}.get(mode, mode)


def check(verb: str, given: Mapping[str, Any]) -> tuple[str, Options]:
    """Parse a verb's options and refuse those that are idle or at odds. Give its mode too."""
    if verb not in VERB_MODES:
        raise UsageError(f"there is no verb {verb!r}")
    options = parse(given)
    mode = mode_of(verb, options)
    for name in options:
        if mode not in (modes := OPTIONS[name].modes):
            homes = [_describe(other) for other in VERB_MODES[verb] if other in modes]
            hint = f"; it is for {' and '.join(homes)}" if 0 < len(homes) < 3 else ""
            raise UsageError(f"{flag(name)} does not apply to {_describe(mode)}{hint}")
    if len(options) > 1:
        _check_combinations(options)
    if mode == "flatfield" and "flat" not in options:
        raise UsageError("--method flatfield needs --flat, a picture of an evenly lit field")
    return mode, options


def _check_combinations(options: Options) -> None:
    for first, second in _EXCLUSIVE:
        if first in options and second in options:
            raise UsageError(f"{flag(first)} and {flag(second)} cannot be used together; leave one out")
    if "tolerance" in options and options["op"] not in (None, "eq", "ne"):
        raise UsageError(f"--tolerance does not apply to --op {options['op']}; it is for eq and ne")
    if options["overflow"] == "wrap" and options.keys() & {"quant_a", "quant_b", "quant_out"}:
        raise UsageError("--overflow wrap does not apply to quantized values, which always saturate")
    if "quant_out" in options and options["dtype"] in FLOATS:
        raise UsageError(f"--quant-out needs an integer result, but --dtype is {options['dtype']}")
    if "mean" in options and "std" in options:
        for name in ("shared", "per_channel"):
            if name in options:
                raise UsageError(f"{flag(name)} does not apply: with --mean and --std nothing is measured")
    elif options["method"] == "zscore" and "mixed" in options and not options.keys() & {"mean", "std"}:
        raise UsageError("--mixed gives the units of --mean and --std, so it needs one of them")
    if options["overflow"] == "wrap" and options["dtype"] not in (None, *RANGES):
        raise UsageError(f"--overflow wrap needs an integer result, but --dtype is {options['dtype']}")


def check_number(options: Options) -> None:
    """Refuse the options that say how to read a B file, when B is a number."""
    for name in ("mask", "quant_b", "suffix", "unpaired"):
        if name in options:
            raise UsageError(f"{flag(name)} does not apply when B is a number")
    if options["mixed"] == "scale":
        raise UsageError("--mixed scale does not apply when B is a number, which is in A's own units")


def check_encoding(options: Options, extension: str | None) -> None:
    """Refuse encoder options that the format asked for, if any, does not have."""
    name = written_format(extension) if extension else None
    if "quality" in options and name not in ("jpg", "webp"):
        raise UsageError("--quality applies only to JPEG and WebP; ask for one with -o or --format")
    if name and "compression" in options and options["compression"] not in _COMPRESSIONS.get(name, ()):
        known = f"; use {' or '.join(_COMPRESSIONS[name])}" if name in _COMPRESSIONS else ""
        title = FILE_TYPES[name].title
        raise UsageError(f"--compression {options['compression']} does not apply to {title}{known}")
