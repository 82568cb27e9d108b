"""Which options go together. Judged from the options alone, before any file is opened."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, get_args

from imgops.errors import UsageError
from imgops.operations.verbs import Verb
from imgops.spec.dtypes import FLOATS, RANGES
from imgops.spec.filetypes import FILE_TYPES, written_format
from imgops.spec.option import Option, flag
from imgops.spec.options import OPTIONS, Options, parse

_NOT_FOR_ACCEPT = ("output", "report", "junit", "overwrite", "lag", "along", "unpaired")
_NAMES = {name for name, _ in OPTIONS}
_OTHER_COMMANDS = ("normalize", "combine", "calc", "info", "read", "write")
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


@cache
def options_of(command: str) -> dict[str, Option]:
    """The options that a command takes, by name."""
    if command in get_args(Verb):
        verbs = {command, "arithmetic"}
    elif command == "compare":
        verbs = {"mask", "verdict"}
    elif command == "accept":
        verdicts = {name: option for name, option in OPTIONS if "verdict" in option.verbs}
        own = {name: option for name, option in OPTIONS if command in option.verbs}
        return {name: option for name, option in verdicts.items() if name not in _NOT_FOR_ACCEPT} | own
    elif command in _OTHER_COMMANDS:
        verbs = {command}
    else:
        raise UsageError(f"there is no verb {command!r}")
    return {name: option for name, option in OPTIONS if verbs.intersection(option.verbs)}


def check(command: str, given: Mapping[str, Any]) -> tuple[str, Options]:
    """Parse a command's options and refuse those that are idle or at odds. Give its verb too."""
    known = options_of(command)
    for name, value in given.items():
        if name not in _NAMES:
            raise UsageError(f"there is no option {name!r}")
        if name not in known and value is not None and value is not False:
            raise UsageError(f"{flag(name)} does not apply to {command}")
    options = parse({name: value for name, value in given.items() if name in known}, known)
    verb = "verdict" if command == "accept" else command
    if command == "compare":
        verb = "mask" if "op" in options else "verdict"
        _check_comparing(verb, options, known)
    elif command == "normalize":
        _check_method(options, known)
    elif command == "combine":
        options.setdefault("method", known["method"].default)
        if options["method"] == "sum" and "sigma_clip" in options:
            raise UsageError("--sigma-clip does not apply to --method sum, which would lack what it drops; use mean")
    if "along" in options and "lag" not in options and command != "combine":
        raise UsageError("--along says where --lag runs, so it needs --lag")
    if options:
        _check_combinations(options)
    return verb, options


def with_formula(options: Options, text: str, names: Sequence[str]) -> Options:
    """The options of `calc`, with its formula. `names` are those of the operands, in order."""
    from imgops.spec import calculation

    return Options(options, formula=calculation.parse(text, tuple(names)))


def overridden(options: Options, rule: Options) -> Options:
    """A verdict's options under a rule, which outranks them. The areas and metadata to ignore add up."""
    merged = Options(options | rule)
    for name in rule.keys() & {"ignore", "ignore_metadata"}:
        merged[name] = (*options[name], *rule[name])
    _check_combinations(merged)
    return merged


def _check_comparing(verb: str, options: Options, known: Mapping[str, Option]) -> None:
    this, other = ("compare --op", "compare without --op")[:: 1 if verb == "mask" else -1]
    for name in options:
        if verb not in known[name].verbs:
            raise UsageError(f"{flag(name)} does not apply to {this}; it is for {other}")


def _check_method(options: Options, known: Mapping[str, Option]) -> None:
    method = options["method"]
    for name in options:
        if (methods := known[name].methods) and method not in methods:
            hint = f"; it is for --method {' and --method '.join(methods)}" if len(methods) < 3 else ""
            raise UsageError(f"{flag(name)} does not apply to --method {method}{hint}")
    if method == "flatfield" and "flat" not in options:
        raise UsageError("--method flatfield needs --flat, a picture of an evenly lit field")


def _check_combinations(options: Options) -> None:
    for first, second in _EXCLUSIVE:
        if first in options and second in options:
            raise UsageError(f"{flag(first)} and {flag(second)} cannot be used together; leave one out")
    for name in options.keys() & {"mask", "to_alpha"}:
        if options["mixed"] == "scale":
            raise UsageError(f"{flag(name)} and --mixed scale cannot be used together; leave one out")
    if "tolerance" in options and options["op"] not in (None, "eq", "ne"):
        raise UsageError(f"--tolerance does not apply to --op {options['op']}; it is for eq and ne")
    if options["overflow"] == "wrap" and options.keys() & {"quant_a", "quant_b", "quant_out"}:
        raise UsageError("--overflow wrap does not apply to quantized values, which always saturate")
    if "quant_out" in options and options["dtype"] in FLOATS:
        raise UsageError(f"--quant-out needs an integer result, but --dtype is {options['dtype']}")
    if options["tolerance"].unit == "ulp" and "rtol" in options:
        raise UsageError("--rtol cannot widen a --tolerance in ulp, which is relative already; leave one out")
    if "to_alpha" in options and options["alpha_channel"] == "data":
        raise UsageError("--to-alpha needs an alpha, which --alpha-channel data takes away; leave one out")
    _check_quant_axis(options)
    if "mean" in options and "std" in options:
        for name in ("shared", "per_channel"):
            if name in options:
                raise UsageError(f"{flag(name)} does not apply: with --mean and --std nothing is measured")
    elif options["method"] == "zscore" and "mixed" in options and not options.keys() & {"mean", "std"}:
        raise UsageError("--mixed gives the units of --mean and --std, so it needs one of them")
    if options["overflow"] == "wrap" and options["dtype"] not in (None, *RANGES):
        raise UsageError(f"--overflow wrap needs an integer result, but --dtype is {options['dtype']}")


def _check_quant_axis(options: Options) -> None:
    varying = [name for name in ("quant_a", "quant_b", "quant_out") if name in options and options[name].length > 1]
    if varying and "quant_axis" not in options:
        raise UsageError(f"{flag(varying[0])} has a value for each index of an axis; say which with --quant-axis")


def check_number(options: Options) -> None:
    """Refuse the options that say how to read a B file, when B is a number."""
    for name in ("mask", "quant_b", "suffix", "unpaired"):
        if name in options:
            raise UsageError(f"{flag(name)} does not apply when B is a number")
    if options["mixed"] == "scale" and "op" not in options:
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
