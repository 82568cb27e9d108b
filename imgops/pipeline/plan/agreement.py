"""Checks that the inputs' files say that their numbers mean the same."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

from imgops.core.dtypes import INTEGER_RANGES, depths_are_mixed
from imgops.core.header import Header, Scaling
from imgops.core.inputs import CALIBRATION_ROLES, InputInfo
from imgops.core.option_values import MetadataKind
from imgops.core.options import Options
from imgops.errors import Disagreement, OperandError
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan import metadata_differences

_MIXED = "use --mixed raw for values as stored, or --mixed scale"

# A kind of metadata as --ignore-metadata names it, and the function that compares a part of it.
Check = tuple[MetadataKind, Callable[[Header, Header], str | None]]


def _checks(first: InputInfo, second: InputInfo, options: Options, requirements: InputRequirements) -> Iterator[Check]:
    """Yield the checks that apply to two inputs of this operation."""
    roles = first.role, second.role
    both_operands, in_verdict = roles == ("operand", "operand"), requirements.same_metadata

    yield "place", metadata_differences.place
    if (
        first.role not in CALIBRATION_ROLES and second.role not in CALIBRATION_ROLES
    ):  # a flat or dark belongs to the camera, not the sky
        yield "place", metadata_differences.place_on_sky
    if second.role == "ignore":
        return

    yield "channels", metadata_differences.channel_order
    if not requirements.any_channels:
        yield "channels", metadata_differences.bayer_pattern
        is_strict = in_verdict or roles == ("flat", "flat")
        yield (
            "channels",
            metadata_differences.channel_names_in_full if is_strict else metadata_differences.several_channel_names,
        )
    if roles == ("operand", "flat"):
        yield "channels", metadata_differences.flat_channels

    dark_of_flat = "flat_dark" if options.flat_dark else "dark"
    b_is_subtracted = roles in (("operand", "dark"), ("flat", dark_of_flat))
    if b_is_subtracted or (first.role == second.role and requirements.same_unit_names):
        yield "units", metadata_differences.unit_names
    b_is_a_dark = requirements.subtracts_b and second.header.metadata.calibration_frame == "dark"
    if roles in (("operand", "dark"), ("dark", "dark")) or (both_operands and b_is_a_dark):
        yield "exposure", metadata_differences.dark_exposure

    if in_verdict:
        yield "place", metadata_differences.framing
        yield "place", metadata_differences.linear_axes
        yield "spacing", metadata_differences.spacing
        if not options.lag:  # which compares the frames of one animation with each other
            yield "spacing", metadata_differences.durations
        if options.mixed != "raw":
            yield "color", metadata_differences.colour_space
        if not any(each.axis == "part" for each in options.select):
            yield "tables", metadata_differences.tables


def require_same_metadata(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> None:
    """Raise Disagreement if two inputs differ in a kind of metadata that matters here and is not to be ignored."""
    images = [each for each in inputs if each.header.spec.is_image]  # tensors state nothing
    for first, second in combinations(images, 2):
        for kind, compare in _checks(first, second, options, requirements):
            if (difference := compare(first.header, second.header)) and not options.ignores(kind):
                raise Disagreement(f"{difference}, or use --ignore-metadata {kind}")


def require_same_scale(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> None:
    """Refuse inputs that differ in scale, offset or depth, unless --mixed says how they are to meet."""
    measured = [i for i, each in enumerate(inputs) if each.role == "operand" and i not in requirements.weights]
    is_quantized = options.is_quantized
    for (i, first), (j, second) in combinations(enumerate(inputs), 2):
        a, b = first.header, second.frames or second.header
        if i in measured and j in measured and not options.mixed:
            require_same_units(a, b, requirements.offsets_cancel)
            if requirements.same_units and not is_quantized:
                _require_same_depth(a, b)
            if not is_quantized:
                _require_same_bit_depth(a, b)
        if i in measured and second.role == "dark" and options.mixed != "raw":
            _require_dark_in_same_units(a, b)
    if not requirements.stored_values and not options.mixed:
        for header in (inputs[index].header for index in measured):
            if header.spec.has_scale:
                raise OperandError(f"{header.name} has {_describe(header.spec.scaling)}; {_MIXED} for real values")


def same_units(first: Scaling | None, second: Scaling | None) -> bool:
    return not (first and second) or first.kind != second.kind or first.agrees_with(second)


def _describe(units: Scaling | None) -> str:
    assert units
    if units.kind == "pnm":
        return f"the maximum value {units.maximum}"
    scales, offsets = (", ".join(f"{value:g}" for value in dict.fromkeys(values[:8])) for values in units[1:])
    return f"scale {scales} and offset {offsets}"


def require_same_units(a: Header, b: Header, offsets_cancel: bool = True) -> None:
    first, second = a.spec.scaling, b.spec.scaling
    if not same_units(first, second):
        real = "real values" if first and first.kind == "gdal" else "shares of the maximum"
        raise Disagreement(f"{a.name} has {_describe(first)} but {b.name} has {_describe(second)}; {_MIXED} for {real}")
    if first and second and first.kind == second.kind and any(first.offsets) and not offsets_cancel:
        raise OperandError(
            f"{a.name} and {b.name} have {_describe(first)}, and the offset would not cancel; {_MIXED} for real values"
        )


def _require_dark_in_same_units(a: Header, dark: Header) -> None:
    if not same_units(a.spec.scaling, dark.spec.scaling):
        raise OperandError(
            f"{a.name} has {_describe(a.spec.scaling)} but its dark has {_describe(dark.spec.scaling)}; "
            "convert both with imgops calc and --mixed scale, or use --mixed raw for values as stored"
        )


def _require_same_depth(a: Header, b: Header) -> None:
    if depths_are_mixed(a.spec.dtype, b.spec.dtype):
        raise OperandError(
            f"{a.name} is {a.spec.dtype} but {b.name} is {b.spec.dtype}, so their units may differ; "
            f"{_MIXED} to match full scales"
        )


def _require_same_bit_depth(a: Header, b: Header) -> None:
    """A 16-bit file may be a deep photo that was stretched, or one whose values were kept."""
    integer_images = all(each.spec.is_image and each.spec.dtype in INTEGER_RANGES for each in (a, b))
    if (a.is_deep_photo or b.is_deep_photo) and integer_images and a.spec.full_scale != b.spec.full_scale:
        raise OperandError(
            f"{a.name} is white at {a.spec.full_scale} but {b.name} at {b.spec.full_scale}; "
            f"{_MIXED} to match full scales"
        )
