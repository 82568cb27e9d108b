"""Words the refusal of two inputs whose shapes do not fit, and finds the way out that suits them.

`broadcasting.py` and `frames/agreement.py` decide whether shapes fit. This module runs only after they have said no. It
looks at the two headers again, so the advice depends on what is wrong and not on which check noticed it.
"""

from collections.abc import Sequence
from shlex import quote
from typing import NamedTuple

from imgops.core.channel_names import channel_names
from imgops.core.dtypes import may_differ_in_units
from imgops.core.header import Header, ImageSpec, Shape, channel_axis
from imgops.core.inputs import CALIBRATION_ROLES, InputInfo
from imgops.core.keywords import flag
from imgops.core.options import Options
from imgops.errors import Disagreement
from imgops.ops.base import InputRequirements

_ONE_LAYOUT = (("nchw",), ("nhwc",))
_TWO_LAYOUTS = (("nhwc", "nchw"), ("nchw", "nhwc"))


def shape_disagreement(a: InputInfo, b: InputInfo, options: Options, requirements: InputRequirements) -> Disagreement:
    """Return the error for an input B, which may be an operand, a flat, a dark or a mask, that does not fit A."""
    first, second = a.header, b.header
    if b.role == "operand":
        return _build_disagreement(first, second, options, _advise_on_operands(first, second, options, requirements))

    if b.role in CALIBRATION_ROLES:
        advice = _advise_on_calibration(first, second, options)
    else:
        advice = _advise_on_layout(first, second, _ONE_LAYOUT) if first.spec.is_image else None
    if advice is None:
        advice = f"give {flag(b.role)} an image of the size of {first.name}"
        # An --ignore mask never makes the compared area smaller, so its overlap with A is no way out.
        if fit := _advise_on_fit(first, second, options, may_overlap=b.role != "ignore"):
            advice += f", or {fit}"
    return _build_disagreement(first, second, options, advice)


def frame_disagreement(first: Header, second: Header, options: Options) -> Disagreement:
    """Return the error for two frames that cannot be reduced to one image, because their shapes differ."""
    a, b = first.spec, second.spec
    advice = None
    if a.is_image != b.is_image:
        advice = _advise_on_layout(first, second, _ONE_LAYOUT, is_exact=True)
    elif a.is_image and a.shape[1:3] == b.shape[1:3]:
        if a.has_alpha != b.has_alpha and a.colour_count == b.colour_count:
            advice = f"leave the alpha out with --select c=0:{a.colour_count}"
        elif a.shape[-1] == b.shape[-1] and (selections := _select_common_axes(first, second, is_exact=True)):
            advice = f"keep a part that fits, as with {selections}"
    advice = advice or _advise_on_fit(first, second, options) or "leave one out, or make them match first"
    return _build_disagreement(first, second, options, f"frames must all have one shape, so {advice}")


def select_channel_for(grey: Header, other: Header) -> str:
    """Return the --select that picks one of `other`'s channels: the one with `grey`'s name, or else N."""
    wanted = {name.casefold() for name in grey.spec.channel_names}
    matches = [name for name in channel_names(other) if name and name.casefold() in wanted]
    return f"--select {quote('c=' + matches[0]) if matches else 'c=N'}"


# What the two inputs are


def _build_disagreement(a: Header, b: Header, options: Options, advice: str) -> Disagreement:
    """Return the error that describes both inputs and ends in `advice`, unless their data windows are the cause."""
    if _data_windows_differ(a, b):
        return Disagreement(describe_data_windows(a, b))
    first, second = a.spec.describe(), b.spec.describe()
    # An image is described as width × height, which a tensor's shape has the other way round.
    if a.spec.is_image and not b.spec.is_image:
        first += f" ({_describe_as_array(a.spec, options.layout_of(1))})"
    if b.spec.is_image and not a.spec.is_image:
        second += f" ({_describe_as_array(b.spec, options.layout_of(0))})"
    return Disagreement(f"{a.name} is {first} but {b.name} is {second}; {advice}")


def _describe_as_array(image: ImageSpec, layout: str) -> str:
    """Return an image's shape as an array with the names of its axes, such as "T×H×W×C = 5×480×640×3"."""
    _, rows, columns, channels = image.shape
    axes = [("N" if name == "page" else name.upper(), length) for name, length in image.outer_axes]
    axes += [("H", rows), ("W", columns)]
    if image.outer_axes or channels > 1:
        axes.insert(channel_axis(len(axes) + 1, layout), ("C", channels))
    return f"{'×'.join(name for name, _ in axes)} = {'×'.join(str(length) for _, length in axes)}"


def _data_windows_differ(a: Header, b: Header) -> bool:
    """Return whether two EXRs of different sizes hold different parts of a frame, and are not just two resolutions."""
    corner, other_corner = a.spec.placement.window, b.spec.placement.window
    if corner is None or other_corner is None or a.spec.shape[1:3] == b.spec.shape[1:3]:
        return False
    return corner != other_corner or a.metadata.display_window == b.metadata.display_window


def describe_data_windows(a: Header, b: Header) -> str:
    """Return the message for two EXRs whose data windows differ, in their corners or their sizes."""

    def describe(spec: ImageSpec) -> str:
        assert spec.placement.window
        _, rows, columns, _ = spec.shape
        left, top = spec.placement.window
        return f"{columns}×{rows} at x={left}, y={top}"

    return (
        f"{a.name} and {b.name} have different data windows, {describe(a.spec)} and {describe(b.spec)}; "
        "use --fit overlap for the area that they share"
    )


# Ways out


def _advise_on_operands(a: Header, b: Header, options: Options, requirements: InputRequirements) -> str:
    """Return the way out for two operands."""
    is_exact = requirements.needs_same_size
    if a.spec.is_image and b.spec.is_image:
        return _advise_on_images(a, b, options, is_exact)

    if advice := _advise_on_layout(a, b, _ONE_LAYOUT + _TWO_LAYOUTS, is_exact):
        # A network's input is usually floats as well, which would be the next refusal.
        checks_depths = requirements.needs_same_depth and not (
            requirements.unitless_operands or options.mixed or options.is_quantized
        )
        if checks_depths and may_differ_in_units(a.spec.dtype, b.spec.dtype):
            advice += (
                " --mixed scale (which matches the full scales of their types; --mixed raw takes values as stored)"
            )
        return advice
    if a.spec.is_image and not is_exact and _is_stack_of(b.spec, a.spec, options.layout_of(1)):
        return _advise_on_order(a, b, options)
    if a.spec.is_image or b.spec.is_image or _differ_only_in_size(a, b, options):
        return _advise_on_fit(a, b, options) or "save them with the same channels and axes"
    return "reshape one to match" if is_exact else "reshape one, so that they broadcast as in numpy"


def _advise_on_images(a: Header, b: Header, options: Options, is_exact: bool) -> str:
    """Return the way out for two images. With `is_exact`, as in a verdict, neither may be broadcast."""
    first, second = a.spec, b.spec
    if not is_exact and _broadcasts_over(first, second):
        selections = _select_common_axes(a, b, is_exact) if first.shape[1:3] == second.shape[1:3] else None
        return _advise_on_order(a, b, options) + (f"; or keep part of it, as with {selections}" if selections else "")
    if not _lengths_fit(second.shape[1:3], first.shape[1:3], is_exact):
        return str(_advise_on_fit(a, b, options))
    if selections := _select_common_axes(a, b, is_exact):
        return f"axes are matched by name, so keep a part that fits, as with {selections}"
    return "save them with the same named axes"


def _advise_on_fit(a: Header, b: Header, options: Options, may_overlap: bool = True) -> str | None:
    """Return the values of --fit that could suit two inputs, or None if their rows and columns are not the cause."""
    first, second = (_split_shape(header.spec, options.layout_of(index)) for index, header in enumerate((a, b)))
    if not (first and second) or first.size == second.size:
        return None
    overlap, resize = "--fit overlap for the area that they share", "--fit resize, or --fit nearest for labels"
    if not have_same_proportions(first.size, second.size):
        return f"use {overlap}" if may_overlap else None
    if not may_overlap:
        return "use --fit nearest"
    grid, other_grid = a.spec.placement.grid, b.spec.placement.grid
    if not (grid and other_grid):
        return f"if they show the same view use {resize}; or else {overlap}"
    from imgops.pipeline.plan.grids import find_pixel_offset

    return f"use {overlap if find_pixel_offset(grid, other_grid, max(first.size)) else resize}"


def have_same_proportions(size: Sequence[int], other: Sequence[int]) -> bool:
    """Return whether one size is the other scaled, with each side of the smaller one rounded up or down."""
    return abs(size[0] * other[1] - size[1] * other[0]) < max(*size, *other)


def _advise_on_order(a: Header, b: Header, options: Options) -> str:
    """Return the way out for an A that would have to be broadcast over B."""
    advice = f"the first operand sets the result's size, so give {b.name} first"
    if options.formula:  # its operands have names, so their order does not change the values
        return advice
    return f"{advice}, or where the order matters use a formula: imgops calc a-b b={quote(b.name)} a={quote(a.name)}"


def _advise_on_calibration(a: Header, frame: Header, options: Options) -> str | None:
    """Return the way out for a flat or dark, or None if it simply has another size."""
    if not frame.spec.is_image and frame.spec.shape[1:] in _shapes_as_array(a.spec, options.layout[0]):
        command = f"imgops combine {quote(frame.name)}" if frame.format else "imgops.combine"
        return f"if it is a stack of frames, average them first with {command}"
    planes, frame_planes = (_split_shape(header.spec, options.layout[0]) for header in (a, frame))
    if planes and frame_planes and planes.size == frame_planes.size and planes.colours == 1 < frame_planes.colours:
        return f"pick one of its channels with {select_channel_for(a, frame)}"
    return _advise_on_layout(a, frame, _ONE_LAYOUT)


def _advise_on_layout(
    a: Header, b: Header, candidates: Sequence[tuple[str, ...]], is_exact: bool = False
) -> str | None:
    """Return advice to give the --layout under which a tensor matches the other input, or None if none would help."""
    fitting = [layouts for layouts in candidates if _match_under(a.spec, b.spec, layouts, is_exact)]
    # If they match under either single layout, the channel axis is not what is wrong.
    if not fitting or all(layouts in fitting for layouts in _ONE_LAYOUT):
        return None
    layouts = fitting[0]
    with_channels = [
        f"{header.name} has its channels {'first' if layout == 'nchw' else 'last'}"
        for header, layout in ((a, layouts[0]), (b, layouts[-1]))
        if not header.spec.is_image and len(header.spec.shape) > 2
    ]
    return f"if {' and '.join(with_channels)}, give --layout {','.join(layouts)}"


def _select_common_axes(a: Header, b: Header, is_exact: bool) -> str:
    """Return the --select options that cut two images down to axes that fit, or "" if no selection would."""
    in_a, in_b = dict(a.spec.outer_axes), dict(b.spec.outer_axes)
    selections = []
    if len(in_a) == len(in_b) == 1 and "page" in in_a | in_b:  # unnamed pages match any one axis of their length
        (_, shortest), (name, longest) = sorted([*in_a.items(), *in_b.items()], key=lambda axis: axis[1])
        if shortest < longest:
            selections.append(f"--select {name}=0:{shortest}")
    else:
        for name in in_a | in_b:
            if name not in in_a or (is_exact and name not in in_b):
                selections.append(f"--select {name}=0")
            elif name in in_b and in_a[name] != in_b[name]:
                selections.append(f"--select {name}=0:{min(in_a[name], in_b[name])}")

    fewest, most = sorted([a.spec.colour_count, b.spec.colour_count])
    if 1 < fewest < most:
        selections.append(f"--select c=0:{fewest}")
    elif a.spec.colour_count == 1 < most and b.spec.channels_are_pages:  # grey is not broadcast over such channels
        selections.append(select_channel_for(a, b))
    return " ".join(selections)


# Comparing shapes


class _Planes(NamedTuple):
    """An input's shape, divided by what its axes mean."""

    outer: Shape  # without the axes of length 1
    size: Shape  # rows and columns
    channels: int
    colours: int  # the channels that are not known to be alpha


def _split_shape(spec: ImageSpec, layout: str) -> _Planes | None:
    """Return what an input's axes are under a layout, or None for a tensor with too few axes to be an image."""
    lengths = list(spec.unfolded_shape)
    if len(lengths) < 2:
        return None
    channels = 1
    if len(lengths) > 2:
        channels = lengths.pop(channel_axis(len(lengths), "nhwc" if spec.is_image else layout))
    outer = tuple(length for length in lengths[:-2] if length > 1)
    return _Planes(outer, tuple(lengths[-2:]), channels, channels - spec.has_alpha)


def _differ_only_in_size(a: Header, b: Header, options: Options) -> bool:
    """Return whether two tensors would have one shape if they had the same numbers of rows and columns."""
    first, second = (_split_shape(header.spec, options.layout_of(index)) for index, header in enumerate((a, b)))
    return bool(first and second and first.size != second.size and first._replace(size=second.size) == second)


def _match_under(a: ImageSpec, b: ImageSpec, layouts: Sequence[str], is_exact: bool) -> bool:
    """Return whether two inputs have one size and matching channels under a value of --layout."""
    first, second = _split_shape(a, layouts[0]), _split_shape(b, layouts[-1])
    if first is None or second is None or first.size != second.size:
        return False
    channels_match = first.channels == second.channels or first.colours == second.colours
    if not is_exact:
        return (channels_match or second.colours == 1) and second.outer in (first.outer, ())
    ranks_match = a.is_image or b.is_image or len(a.shape) == len(b.shape)
    return channels_match and ranks_match and first.outer == second.outer


def _shapes_as_array(spec: ImageSpec, layout: str) -> list[Shape]:
    """Return the shapes that an array of one frame like this input may have."""
    if not spec.is_image:
        return [spec.shape]
    _, rows, columns, channels = spec.shape
    with_channels = (channels, rows, columns) if layout == "nchw" else (rows, columns, channels)
    return [with_channels, (rows, columns)] if channels == 1 else [with_channels]


def _is_stack_of(tensor: ImageSpec, image: ImageSpec, layout: str) -> bool:
    """Return whether a tensor is several frames like a single image."""
    return image.shape[0] == 1 and tensor.shape[1:] in _shapes_as_array(image, layout)


def _broadcasts_over(small: ImageSpec, large: ImageSpec) -> bool:
    """Return whether one image could be broadcast over another, if that were A."""
    has_no_other_axes = set(small.outer_axes) <= set(large.outer_axes)
    page_axes_agree = small.unnamed_axis_lengths in ((), large.unnamed_axis_lengths)
    is_grey_over_colour = large.colour_count == 1 and not small.channels_are_pages
    channels_fit = small.colour_count in (1, large.colour_count) or is_grey_over_colour
    size_fits = _lengths_fit(small.shape[1:3], large.shape[1:3], is_exact=False)
    return has_no_other_axes and page_axes_agree and channels_fit and size_fits


def _lengths_fit(small: Shape, large: Shape, is_exact: bool) -> bool:
    """Return whether each length equals the other's or, without `is_exact`, is 1."""
    return all(length == full or (length == 1 and not is_exact) for length, full in zip(small, large, strict=True))
