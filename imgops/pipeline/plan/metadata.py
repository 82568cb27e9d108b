"""Checks that the inputs' metadata agree: their georeferencing, channels, units, exposure times and so on.

`_applicable_checks` decides which comparisons matter for two inputs of an operation. Each `_compare_` function returns
a sentence that names both files and both values, or None if the headers agree. What a file does not declare agrees
with anything.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from math import isclose
from shlex import quote
from typing import TypeVar

from imgops.core.channel_names import channel_names, resolve_selection
from imgops.core.header import AxisSpacing, FitsTable, Header, Metadata
from imgops.core.inputs import CALIBRATION_ROLES, InputInfo
from imgops.core.option_types import MetadataKind
from imgops.core.options import Options
from imgops.errors import Disagreement, list_values
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan.shape_messages import describe_data_windows
from imgops.pipeline.plan.units import same_unit, to_base_unit

T = TypeVar("T")
# A kind of metadata as --ignore-metadata names it, and the function that compares a part of it.
_Check = tuple[MetadataKind, Callable[[Header, Header], str | None]]

_DEFAULT_CHANNEL_NAME = r"(?i)[rgby]|c\d+|"  # R, G, B, Y, c0, c1 and so on, or empty
_LAYER_PREFIX = r"(?i)^.*\.(?=[a-z]\w*$)"  # such as "diffuse." in EXR's "diffuse.R"
_SHIFT_TOLERANCE = 0.501  # half a pixel, and a little for rounding errors
_DURATION_TOLERANCE = 0.000999  # just under a millisecond
_CHROMATICITY_TOLERANCE = 0.0005
_EXPOSURE_TOLERANCE = 0.100001  # a tenth, and a little because in floats 1.1 - 1 is more than that


def require_same_metadata(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> None:
    """Raise a Disagreement if two inputs differ in a kind of metadata that matters here and is not to be ignored."""
    images = [info for info in inputs if info.header.spec.is_image]  # tensors have no metadata
    for first, second in combinations(images, 2):
        for kind, compare in _applicable_checks(first, second, options, requirements):
            difference = compare(first.header, second.header)
            if difference and not options.ignores(kind):
                raise Disagreement(f"{difference}, or use --ignore-metadata {kind}")


def require_srgb(headers: Sequence[Header]) -> None:
    """Raise an OperandError if a file declares a colour space other than sRGB, which a colour difference assumes."""
    for header in headers:
        if header.metadata.icc or header.metadata.png_colour:
            from imgops.io.metadata.colour_space import colour_space_name, describe_colour_mismatch
            from imgops.ops.colour_difference import not_srgb_error

            if describe_colour_mismatch(header.metadata, Metadata(png_colour=((b"sRGB", b"\0"),))):
                raise not_srgb_error(f"{header.name} declares {colour_space_name(header.metadata)}")


def _applicable_checks(
    first: InputInfo, second: InputInfo, options: Options, requirements: InputRequirements
) -> Iterator[_Check]:
    """Yield the checks that apply to two inputs, given their roles and the operation."""
    roles = first.role, second.role
    is_verdict = requirements.needs_same_metadata

    yield "place", _compare_placement
    # A flat or dark belongs to the camera, and not to a part of the sky.
    if first.role not in CALIBRATION_ROLES and second.role not in CALIBRATION_ROLES:
        yield "place", _compare_sky_coordinates
    if second.role == "ignore":
        return

    yield "channels", _compare_channel_order
    if not requirements.ignores_channel_names:
        yield "channels", _compare_bayer_patterns
        is_strict = is_verdict or roles == ("flat", "flat")
        yield "channels", _compare_channel_names_strictly if is_strict else _compare_channel_names_loosely
    if roles == ("operand", "flat"):
        yield "channels", _compare_channels_with_flat

    dark_of_flat = "flat_dark" if options.flat_dark else "dark"  # the role of the dark that is subtracted from the flat
    second_is_subtracted = roles in (("operand", "dark"), ("flat", dark_of_flat))
    if second_is_subtracted or (first.role == second.role and requirements.needs_same_unit_names):
        yield "units", _compare_unit_names
    subtracts_a_dark = requirements.subtracts_b and second.header.metadata.calibration_frame == "dark"
    if roles in (("operand", "dark"), ("dark", "dark")) or (roles == ("operand", "operand") and subtracts_a_dark):
        yield "exposure", _compare_exposure_with_dark

    if is_verdict:
        yield "place", _compare_exr_framing
        yield "place", _compare_linear_axes
        yield "spacing", _compare_spacing
        if not options.lag:  # --lag compares the frames of one animation, whose durations may differ
            yield "spacing", _compare_durations
        if options.mixed != "raw":
            yield "color", _compare_colour_spaces
        if not any(selection.axis == "part" for selection in options.select):
            yield "tables", _compare_tables


def _pair_up(first: Sequence[T], second: Sequence[T]) -> Iterator[tuple[T, T]]:
    """Pair the values of two files' channels or pages. A single value is paired with each of the other's."""
    if len(first) == 1 or len(second) == 1:
        return product(first, second)
    return zip(first, second, strict=False)


def _contrast(a: Header, b: Header, what: str, in_a: str, in_b: str) -> str:
    """Return a clause such as "a.fits has the Bayer pattern RGGB but b.fits has GRBG"."""
    return f"{a.name} has {what} {in_a} but {b.name} has {in_b}"


# Where the pixels lie


def _compare_placement(a: Header, b: Header) -> str | None:
    """Compare the georeferencing, EXR's data windows and the row orders. Only one difference is reported."""
    first, second = a.spec.placement, b.spec.placement
    if first == second:
        return None
    if first.window and second.window and first.window != second.window:
        return describe_data_windows(a, b)
    cause = None
    if first.grid and second.grid:
        from imgops.pipeline.plan.grids import describe_grid_difference, find_pixel_offset

        _, rows, columns, _ = a.spec.shape
        cause = describe_grid_difference(first.grid, second.grid, longest_side=max(rows, columns))
        if cause and find_pixel_offset(first.grid, second.grid, longest_side=max(rows, columns)):
            cause += ", or use --fit overlap for the area that they share"
    if first.row_order and second.row_order and first.row_order != second.row_order:
        cause = f"in different row orders, {first.row_order} and {second.row_order}; flip one"
    return f"{a.name} and {b.name} are {cause}" if cause else None


def _compare_sky_coordinates(a: Header, b: Header) -> str | None:
    """Compare the celestial coordinates, to half a pixel."""
    for first, second in dict.fromkeys(_pair_up(a.metadata.wcs, b.metadata.wcs)):
        if first is None or second is None or first == second:
            continue
        _, rows, columns, _ = a.spec.shape
        if first.system != second.system:
            cause = "in different celestial coordinates"
        else:
            from imgops.core.wcs import largest_shift

            shift = largest_shift(first, second, columns, rows)
            if shift <= _SHIFT_TOLERANCE:
                continue
            cause = f"up to {round(shift, 2):g} pixels apart on the sky"
        both = f"({first.describe(columns, rows)}) and ({second.describe(columns, rows)})"
        return f"{a.name} and {b.name} are {cause}, {both}; use --align shift or --align rigid"
    return None


def _compare_linear_axes(a: Header, b: Header) -> str | None:
    """Compare the coordinates along FITS axes that are not celestial, to half a step."""
    for axis, other in zip(a.metadata.linear_axes, b.metadata.linear_axes, strict=False):
        # Axes of different lengths get here only after --select or --page, which say which planes belong together.
        if axis is None or other is None or axis.length != other.length:
            continue
        shift = max(abs(axis.first - other.first), abs(axis.last - other.last))
        is_same_quantity = axis.kind == other.kind and same_unit(axis.unit, other.unit)
        if not is_same_quantity or shift > _SHIFT_TOLERANCE * abs(axis.step):
            return f"{_contrast(a, b, 'the axis', axis.describe(), other.describe())}; resample one"
    return None


def _compare_exr_framing(a: Header, b: Header) -> str | None:
    """Compare the display windows and pixel aspects of two EXRs."""
    window, other_window = a.metadata.display_window, b.metadata.display_window
    if window and other_window and window != other_window:
        windows = f"({list_values(window)})", f"({list_values(other_window)})"
        return f"{_contrast(a, b, 'the display window', *windows)}; render them alike"
    aspect, other_aspect = a.metadata.pixel_aspect, b.metadata.pixel_aspect
    if aspect and other_aspect and not isclose(aspect, other_aspect, rel_tol=1e-6):
        aspects = f"{aspect:.7g}", f"{other_aspect:.7g}"
        return f"{_contrast(a, b, 'the pixel aspect', *aspects)}; render them alike"
    return None


# Pixel sizes and times


def _compare_spacing(a: Header, b: Header) -> str | None:
    """Compare the pixel sizes and time steps of two microscope images, at each stage position."""
    for steps_of_a, steps_of_b in _pair_up(a.metadata.spacing, b.metadata.spacing):
        for first, second in product(steps_of_a, steps_of_b):
            if first.axis == second.axis and not _is_same_spacing(first, second):
                what = "a time step of" if first.axis == "t" else f"a pixel size along {first.axis} of"
                sizes = f"{first.size:g} {first.unit}", f"{second.size:g} {second.unit}"
                return f"{_contrast(a, b, what, *sizes)}; correct one"
    return None


def _is_same_spacing(first: AxisSpacing, second: AxisSpacing) -> bool:
    """Return whether two pixel sizes or time steps are equal in a common unit, to the coarser one's precision."""
    size, unit = to_base_unit(first.size, first.unit)
    other_size, other_unit = to_base_unit(second.size, second.unit)
    return unit == other_unit and isclose(size, other_size, rel_tol=max(first.precision, second.precision))


def _compare_durations(a: Header, b: Header) -> str | None:
    """Compare how long each frame of two animations is shown, to a millisecond."""
    first, second = a.metadata.durations, b.metadata.durations
    pages = a.spec.shape[0]
    if pages <= 1 or len(first) != pages or len(second) != pages:  # --page leaves a still image
        return None
    for page, (in_a, in_b) in enumerate(zip(first, second, strict=True)):
        if abs(in_a - in_b) > _DURATION_TOLERANCE:
            return f"{a.name} shows frame {page} for {in_a * 1000:g} ms but {b.name} for {in_b * 1000:g} ms; retime one"
    return None


def _compare_exposure_with_dark(a: Header, dark: Header) -> str | None:
    """Compare a dark's exposure time with A's or another dark's, to within 10%. A bias frame suits any exposure."""
    exposure, dark_exposure = a.metadata.exposure, dark.metadata.exposure
    if exposure is None or dark_exposure is None or dark.metadata.is_bias:
        return None
    if abs(exposure - dark_exposure) <= exposure * _EXPOSURE_TOLERANCE:
        return None
    return (
        f"{a.name} was exposed for {exposure:g} s but the dark {dark.name} for {dark_exposure:g} s; "
        "give darks of the same exposure time"
    )


# Channels


def _compare_channel_order(a: Header, b: Header) -> str | None:
    """Report two files that have the same channels in different orders."""
    if not (a.spec.channel_names or b.spec.channel_names):
        return None
    first = [name.casefold() for name in _colour_names(a)]
    second = [name.casefold() for name in _colour_names(b)]
    if first == second or not all(first) or sorted(first) != sorted(second):
        return None
    return f"{_contrast_channels(a, b)}; {_advise_on_channel_order(a, b)}"


def _advise_on_channel_order(a: Header, b: Header) -> str:
    """Return how to give two files that have the same channels one order: by --select, if that finds their names."""
    names = _colour_names(a)
    if a.spec.has_alpha and b.spec.has_alpha and channel_names(a)[-1] == channel_names(b)[-1]:
        names = channel_names(a)  # alpha would be dropped if it were not selected too

    def is_selectable(name: str, header: Header) -> bool:  # it is not if it is repeated, or reads as an index
        indices = resolve_selection(name, header.spec.shape[-1], header)
        return "," not in name and [channel_names(header)[index].casefold() for index in indices] == [name.casefold()]

    if all(is_selectable(name, header) for name in names for header in (a, b)):
        return f"put them in one order with --select {quote('c=' + ','.join(names))}"
    return "save them with their channels in one order"


def _compare_channel_names_strictly(a: Header, b: Header) -> str | None:
    """Compare the channels' full names, including any EXR layer, so that "diffuse.R" differs from "specular.R"."""
    if not (a.spec.channel_names and b.spec.channel_names):
        return None
    return _describe_other_channels(a, b) if _names_conflict(_declared_names(a), _declared_names(b)) else None


def _compare_channel_names_loosely(a: Header, b: Header) -> str | None:
    """Compare the names of the channels without their layers, and only if both files name several.

    Subtracting one channel from another, or dividing one layer by another, is ordinary arithmetic.
    """
    if not (a.spec.channel_names and b.spec.channel_names):
        return None
    first, second = _declared_names(a), _declared_names(b)
    if any(sum(map(bool, names)) < 2 for names in (first, second)):  # a channel without a name has ""
        return None
    first = [re.sub(_LAYER_PREFIX, "", name) for name in first]
    second = [re.sub(_LAYER_PREFIX, "", name) for name in second]
    return _describe_other_channels(a, b) if _names_conflict(first, second) else None


def _compare_channels_with_flat(a: Header, flat: Header) -> str | None:
    """Report a flat with a named channel that A lacks, if A names all of its own."""
    names_in_a = _declared_names(a)
    if names_in_a and all(names_in_a) and any(name and name not in names_in_a for name in _declared_names(flat)):
        return _describe_other_channels(a, flat)
    return None


def _colour_names(header: Header) -> tuple[str, ...]:
    """Return the names of an image's channels, without alpha. Default names such as R, G and B are included."""
    return channel_names(header)[: header.spec.colour_count] if header.spec.is_image else ()


def _declared_names(header: Header) -> list[str]:
    """Return each colour channel's name in lower case, or "" where it has only a default one."""
    return ["" if re.fullmatch(_DEFAULT_CHANNEL_NAME, name) else name.casefold() for name in _colour_names(header)]


def _names_conflict(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether some channel has a name in both lists, and the two names differ."""
    return any(name and other and name != other for name, other in _pair_up(first, second))


def _contrast_channels(a: Header, b: Header) -> str:
    """Return a clause that lists the channels of both files."""
    return _contrast(a, b, "the channels", list_values(_colour_names(a)), list_values(_colour_names(b)))


def _describe_other_channels(a: Header, b: Header) -> str:
    """Return the message for two files that have different channels."""
    return f"{_contrast_channels(a, b)}; give files with the same channels"


def _compare_bayer_patterns(a: Header, b: Header) -> str | None:
    """Compare the colour filter patterns of two raw frames."""
    first, second = a.metadata.bayer_pattern, b.metadata.bayer_pattern
    if first and second and first != second:
        return f"{_contrast(a, b, 'the Bayer pattern', first, second)}; give frames from one camera and readout"
    return None


# What the samples stand for


def _compare_unit_names(a: Header, b: Header) -> str | None:
    """Compare the names of the units of the samples, channel by channel or page by page."""
    units_of_a = a.spec.unit_names or a.metadata.page_unit_names
    units_of_b = b.spec.unit_names or b.metadata.page_unit_names
    for first, second in _pair_up(units_of_a, units_of_b):
        if not same_unit(first, second):
            return f"{a.name} is in {first} but {b.name} is in {second}; convert one"
    return None


def _compare_colour_spaces(a: Header, b: Header) -> str | None:
    """Compare the colour profiles and gammas, or the chromaticities of two EXRs."""
    first, second = a.metadata, b.metadata
    if first.chromaticities and second.chromaticities:
        pairs = zip(first.chromaticities, second.chromaticities, strict=True)
        if all(abs(value - other) <= _CHROMATICITY_TOLERANCE for value, other in pairs):
            return None
        in_a = " ".join(f"{value:.4g}" for value in first.chromaticities)
        in_b = " ".join(f"{value:.4g}" for value in second.chromaticities)
        return f"{_contrast(a, b, 'the chromaticities', in_a, in_b)}; convert one"

    declared_by_a, declared_by_b = (first.icc, first.png_colour), (second.icc, second.png_colour)
    if declared_by_a == declared_by_b or not (any(declared_by_a) and any(declared_by_b)):
        return None
    from imgops.io.metadata.colour_space import describe_colour_mismatch

    spaces = describe_colour_mismatch(first, second)
    return f"{a.name} and {b.name} declare different colour spaces, {spaces}; convert one" if spaces else None


# FITS tables


def _compare_tables(a: Header, b: Header) -> str | None:
    """Compare the tables of two FITS files, in their order."""
    first, second = a.metadata.tables, b.metadata.tables
    if first is None or second is None:
        return None
    have_same_parts = a.spec.parts and set(a.spec.parts) == set(b.spec.parts)
    parts = a.spec.parts if have_same_parts else ["0"]  # part 0 is the primary image
    advice = f"compare only the images with --select {quote('part=' + ','.join(parts))}"
    if len(first) != len(second):
        noun = "table" if len(first) == 1 else "tables"
        return f"{a.name} has {len(first)} {noun} but {b.name} has {len(second)}; {advice}"
    for number, (table, other) in enumerate(zip(first, second, strict=True), start=1):
        if cause := _describe_table_difference(table, other):
            return f"{a.name} and {b.name} differ in table {number}, which has {cause}; {advice}"
    return None


def _describe_table_difference(first: FitsTable, second: FitsTable) -> str | None:
    """Return how two tables differ in their columns, rows or cells, or None if they do not."""
    if len(first.columns) != len(second.columns):
        return f"the columns {list_values(first.columns)} against {list_values(second.columns)}"
    for column, other in zip(first.columns, second.columns, strict=True):
        if column != other:
            return f"the column {column} against {other}"
    if first.rows != second.rows:
        return f"{first.rows} rows against {second.rows}"
    return "other values in its cells" if first.digest != second.digest else None
