"""Checks that the inputs' files say that their numbers mean the same."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

from imgops.errors import Disagreement, OperandError
from imgops.operations.home import Needs
from imgops.resolve import differences
from imgops.spec.dtypes import RANGES, depths_are_mixed
from imgops.spec.given import FIELDS, Given
from imgops.spec.header import Header, Units
from imgops.spec.options import Options

_MIXED = "use --mixed raw for values as stored, or --mixed scale"

# A kind of metadata as --ignore-metadata names it, and the function that compares a part of it.
Check = tuple[str, Callable[[Header, Header], str | None]]


def _checks(first: Given, second: Given, options: Options, needs: Needs) -> Iterator[Check]:
    """Yield the checks that apply to two inputs of this operation."""
    roles = first.role, second.role
    both_operands, in_verdict = roles == ("operand", "operand"), needs.same_metadata

    yield "place", differences.place
    if first.role not in FIELDS and second.role not in FIELDS:  # a flat or dark belongs to the camera, not the sky
        yield "place", differences.place_on_sky
    if second.role == "ignore":
        return

    yield "channels", differences.channel_order
    if not needs.any_channels:
        yield "channels", differences.bayer_pattern
        is_strict = in_verdict or roles == ("flat", "flat")
        yield "channels", differences.channel_names_in_full if is_strict else differences.several_channel_names
    if roles == ("operand", "flat"):
        yield "channels", differences.flat_channels

    dark_of_flat = "flat_dark" if "flat_dark" in options else "dark"
    b_is_subtracted = roles in (("operand", "dark"), ("flat", dark_of_flat))
    if b_is_subtracted or (first.role == second.role and needs.same_unit_names):
        yield "units", differences.unit_names
    b_is_a_dark = needs.subtracts_b and second.header.metadata.calibration_frame == "dark"
    if roles in (("operand", "dark"), ("dark", "dark")) or (both_operands and b_is_a_dark):
        yield "exposure", differences.dark_exposure

    if in_verdict:
        yield "place", differences.framing
        yield "place", differences.linear_axes
        yield "spacing", differences.spacing
        if "lag" not in options:  # which compares the frames of one animation with each other
            yield "spacing", differences.durations
        if options["mixed"] != "raw":
            yield "color", differences.colour_space
        if not any(each.axis == "part" for each in options["select"]):
            yield "tables", differences.tables


def require_same_metadata(inputs: Sequence[Given], options: Options, needs: Needs) -> None:
    """Raise Disagreement if two inputs differ in a kind of metadata that matters here and is not to be ignored."""
    images = [each for each in inputs if each.header.form.picture]  # tensors state nothing
    for first, second in combinations(images, 2):
        for kind, compare in _checks(first, second, options, needs):
            if (difference := compare(first.header, second.header)) and not options.ignores(kind):
                raise Disagreement(f"{difference}, or use --ignore-metadata {kind}")


def require_same_scale(inputs: Sequence[Given], options: Options, needs: Needs) -> None:
    """Refuse inputs that differ in scale, offset or depth, unless --mixed says how they are to meet."""
    measured = [i for i, each in enumerate(inputs) if each.role == "operand" and i not in needs.weights]
    is_quantized = bool(options.keys() & {"quant_a", "quant_b", "quant_out"})
    for (i, first), (j, second) in combinations(enumerate(inputs), 2):
        a, b = first.header, second.frames or second.header
        if i in measured and j in measured and "mixed" not in options:
            require_same_units(a, b, needs.offsets_cancel)
            if needs.same_units and not is_quantized:
                _require_same_depth(a, b)
            if not is_quantized:
                _require_same_bit_depth(a, b)
        if i in measured and second.role == "dark" and options["mixed"] != "raw":
            _require_dark_in_same_units(a, b)
    if not needs.stored_values and "mixed" not in options:
        for header in (inputs[index].header for index in measured):
            if header.form.has_scale:
                raise OperandError(f"{header.name} has {_describe(header.form.units)}; {_MIXED} for real values")


def same_units(first: Units | None, second: Units | None) -> bool:
    return not (first and second) or first.kind != second.kind or first.agrees_with(second)


def _describe(units: Units | None) -> str:
    assert units
    if units.kind == "pnm":
        return f"the maximum value {units.maximum}"
    scales, offsets = (", ".join(f"{value:g}" for value in dict.fromkeys(values[:8])) for values in units[1:])
    return f"scale {scales} and offset {offsets}"


def require_same_units(a: Header, b: Header, offsets_cancel: bool = True) -> None:
    first, second = a.form.units, b.form.units
    if not same_units(first, second):
        real = "real values" if first and first.kind == "gdal" else "shares of the maximum"
        raise Disagreement(f"{a.name} has {_describe(first)} but {b.name} has {_describe(second)}; {_MIXED} for {real}")
    if first and second and first.kind == second.kind and any(first.offsets) and not offsets_cancel:
        raise OperandError(
            f"{a.name} and {b.name} have {_describe(first)}, and the offset would not cancel; {_MIXED} for real values"
        )


def _require_dark_in_same_units(a: Header, dark: Header) -> None:
    if not same_units(a.form.units, dark.form.units):
        raise OperandError(
            f"{a.name} has {_describe(a.form.units)} but its dark has {_describe(dark.form.units)}; "
            "convert both with imgops calc and --mixed scale, or use --mixed raw for values as stored"
        )


def _require_same_depth(a: Header, b: Header) -> None:
    if depths_are_mixed(a.form.dtype, b.form.dtype):
        raise OperandError(
            f"{a.name} is {a.form.dtype} but {b.name} is {b.form.dtype}, so their units may differ; "
            f"{_MIXED} to match full scales"
        )


def _require_same_bit_depth(a: Header, b: Header) -> None:
    """A 16-bit file may be a deep photo that was stretched, or one whose values were kept."""
    integer_images = all(each.form.picture and each.form.dtype in RANGES for each in (a, b))
    if (a.is_deep_photo or b.is_deep_photo) and integer_images and a.form.full_scale != b.form.full_scale:
        raise OperandError(
            f"{a.name} is white at {a.form.full_scale} but {b.name} at {b.form.full_scale}; "
            f"{_MIXED} to match full scales"
        )
