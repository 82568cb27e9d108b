"""Decides which frames a file has, and checks that those of several files may be reduced to one image.

A file may be one frame, or hold many along some of its axes, such as time. Throughout, `along` names those axes, and is
empty for a file that is one frame.
"""

from collections.abc import Sequence
from math import prod
from shlex import quote
from typing import NamedTuple

from imgops.core.header import Header, ImageSpec, Placement
from imgops.core.inputs import InputInfo, Role
from imgops.core.keywords import flag
from imgops.core.options import Options
from imgops.core.recipe import Operand
from imgops.errors import OperandError
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan.broadcasting import declared_maximum
from imgops.pipeline.plan.conversions import plan_conversions
from imgops.pipeline.plan.metadata import require_same_metadata
from imgops.pipeline.plan.shape_messages import frame_disagreement, select_channel_for
from imgops.pipeline.plan.units import require_same_scale, same_unit
from imgops.pipeline.selection import axis_lengths, list_along_options, narrow_header, require_named_axes, tensor_axes

FrameAxes = tuple[str, ...]  # the names of the axes along which a file's frames lie


class FrameInfo(NamedTuple):
    """Describes the frames of one file. `check_frames` makes it, and `scan.py` builds the reduction from it."""

    spec: ImageSpec  # of each frame
    frame_count: int
    operand: Operand  # how the file's samples are converted. It has the file's channels, even if those are the frames.


# Which frames a file has


def find_axes_to_combine(header: Header, options: Options, is_single_file: bool) -> FrameAxes:
    """Return the one axis of a file along which `combine` finds frames, or () if the file is one frame.

    --along names the axis. Without that option, a single file is combined along its only outer axis, and each of
    several files is one frame.
    """
    spec, axis = header.spec, options.along
    lengths = axis_lengths(spec, options.layout[0])
    if not spec.is_image and spec.shape:
        lengths = lengths | {"page": spec.shape[0]}

    if axis is not None:
        if axis not in lengths:
            if any(selection.axis == axis for selection in options.select):
                return ()  # --select has left one frame of it
            advice = f"give {list_along_options(lengths)}" if lengths else "leave --along out"
            raise OperandError(f"--along {axis}: {header.name} is {spec.describe()}, without that axis; {advice}")
        if axis == "c" and not spec.is_image and options.is_given("alpha_channel") and options.alpha_channel != "data":
            raise OperandError(
                f"--along c leaves {header.name} no axis for an alpha; leave --alpha-channel out, and pick the "
                f"other channels with --select c=0:{lengths['c'] - 1}"
            )
        return (axis,)
    if not is_single_file:
        return ()

    require_named_axes(header)
    outer = tuple(name for name in lengths if name != "c")
    channels_may_be_frames = "c" in lengths and (
        spec.channels_are_pages or spec.alpha_is_doubtful or header.metadata.has_data_channels
    )
    if len(outer) > 1 or (not outer and channels_may_be_frames):
        raise OperandError(
            f"{header.name} is {spec.describe()}; say which axis to combine along, with {list_along_options(lengths)}"
        )
    return outer


def find_axes_to_average(header: Header, over_channels: bool) -> FrameAxes:
    """Return the axes along which a flat or dark is averaged: its outer axes, and with `over_channels` also "c".

    A file of several FITS extensions has none, because those may be the chips of one camera and not frames.
    """
    spec = header.spec
    if spec.has_unknown_axes and spec.shape[0] > 1:
        raise OperandError(
            f"{header.name} is {spec.describe()}, which may be of several channels; save it with named axes, "
            "or if they are all frames, average them first with imgops combine --along page"
        )
    if spec.fits_extension_count > 1:
        return ()
    return tuple(axis for axis in axis_lengths(spec) if axis != "c" or over_channels)


def tensor_frame_axis(spec: ImageSpec, axis: str, layout: str) -> int:
    """Return the position of the named axis along which a tensor's frames lie. At any rank, "page" is the first."""
    return 0 if axis == "page" else tensor_axes(len(spec.shape), layout)[axis]


def frame_spec(header: Header, along: FrameAxes, layout: str) -> ImageSpec:
    """Return the spec of each of a file's frames."""
    spec = header.spec
    if not along:
        return spec
    if not spec.is_image:
        axis = tensor_frame_axis(spec, along[0], layout)
        return spec._replace(shape=spec.shape[:axis] + spec.shape[axis + 1 :])

    # Describe the first frame. If the frames are channels, each is grey and has the file's alpha.
    last_channel = spec.shape[-1] - 1
    kept = {axis: (0, last_channel) if axis == "c" and spec.has_alpha else (0,) for axis in along}
    frame = narrow_header(header, kept, layout).spec
    if "c" in along:
        has_one_unit = len(set(spec.unit_names)) == 1
        frame = frame._replace(channel_names=(), unit_names=frame.unit_names if has_one_unit else ())
    return frame


def _count_frames(spec: ImageSpec, along: FrameAxes, layout: str) -> int:
    """Return how many frames a file has."""
    if not along:
        return 1
    if not spec.is_image:
        return spec.shape[tensor_frame_axis(spec, along[0], layout)]
    lengths = dict(spec.outer_axes) | {"c": spec.colour_count}
    return prod(lengths[axis] for axis in along)


# Whether the frames agree


def check_frames(files: Sequence[tuple[Header, FrameAxes]], options: Options, role: Role) -> list[FrameInfo]:
    """Return a FrameInfo for each file, or raise an OperandError if the files' frames disagree.

    There may be thousands of files, so they are grouped into kinds by `_kind_of_file`. The first file of a kind is its
    example. The examples are compared with each other, and any further file only with the example of its kind.
    """
    layout = options.layout[0]
    ignores_place = options.ignores("place")
    kinds = [_kind_of_file(header, along, ignores_place) for header, along in files]
    first_of_kind: dict[object, tuple[Header, FrameAxes]] = {}
    for kind, file in zip(kinds, files, strict=True):
        first_of_kind.setdefault(kind, file)
    examples = list(first_of_kind.values())

    # Shapes, and the units of channels that serve as frames.
    frames = [header._replace(spec=frame_spec(header, along, layout)) for header, along in examples]
    for frame in frames:
        _require_same_shape(frames[0], frame, options)
    for header, along in examples:
        if "c" in along and not options.mixed:
            _require_one_scale(header)
        if "c" in along and not options.ignores("units"):
            _require_one_unit_name(header)

    # Metadata and scales.
    requirements = InputRequirements(refuses_scaled_files=options.mixed == "scale", needs_same_unit_names=True)
    _require_same_frame_metadata(frames, role, options, requirements)
    for kind, (header, along) in zip(kinds, files, strict=True):
        example, _ = first_of_kind[kind]
        if header is not example and any(_declared_metadata_flags(header)):
            _require_same_frame_metadata([example, header], role, options, requirements)
        if "page" in along and role == "operand":
            _require_pages_to_agree(header, options, requirements)
    all_headers = [header for header, _ in files]
    if _makes_a_dark(all_headers, role, options):
        _require_same_exposure(all_headers, options, requirements)
    require_same_scale([InputInfo("operand", frame) for frame in frames], options, requirements, are_frames=True)

    # How each kind's samples are converted.
    headers = [header for header, _ in examples]
    unconverted = [_build_file_operand(header.spec, options) for header in headers]
    operands = plan_conversions(unconverted, headers, options, requirements)
    info_by_kind = {}
    for (kind, (header, along)), frame, operand in zip(first_of_kind.items(), frames, operands, strict=True):
        info_by_kind[kind] = FrameInfo(frame.spec, _count_frames(header.spec, along, layout), operand)
    return [info_by_kind[kind] for kind in kinds]


def _kind_of_file(header: Header, along: FrameAxes, ignores_place: bool) -> object:
    """Return a key for grouping files: by their spec, the sorts of metadata that they declare, and their frame axes."""
    spec = header.spec._replace(placement=Placement()) if ignores_place else header.spec
    return spec, _declared_metadata_flags(header), along


def _declared_metadata_flags(header: Header) -> tuple[bool, ...]:
    """Return whether a file declares each of these: a WCS, units for its pages, a Bayer pattern, an exposure time."""
    metadata = header.metadata
    return any(metadata.wcs), any(metadata.page_unit_names), bool(metadata.bayer_pattern), metadata.exposure is not None


def _build_file_operand(spec: ImageSpec, options: Options) -> Operand:
    """Return the Operand by which a file's samples are converted. It has their channels, but no other axes."""
    channels = spec.shape[-1] if spec.is_image else 1
    honours_missing = not options.no_geo
    return Operand(
        "operand",
        spec.dtype,
        stored_shape=(),
        axes=(),
        shape=(channels,),
        colour_count=channels - spec.has_alpha,
        has_alpha=spec.has_alpha,
        nodata=spec.nodata if honours_missing else None,
        mask_index=1 if options.uses_mask_of(spec) else None,  # the mask is the second input of the conversion
        declared_full_scale=declared_maximum(spec),
    )


def _require_same_shape(first: Header, second: Header, options: Options) -> None:
    """Raise a Disagreement if two frames differ in shape, alpha or axes. Unnamed pages match any one named axis."""
    a, b = first.spec, second.spec
    only_one_names_its_axis = len(a.named_axes) + len(b.named_axes) == 1
    page_axes_agree = a.unnamed_axis_lengths == b.unnamed_axis_lengths or not (
        a.unnamed_axis_lengths and b.unnamed_axis_lengths
    )
    has_same_axes = (a.named_axes == b.named_axes or only_one_names_its_axis) and page_axes_agree
    if (a.shape, a.is_image, a.has_alpha) != (b.shape, b.is_image, b.has_alpha) or not has_same_axes:
        raise frame_disagreement(first, second, options)


def _require_one_scale(header: Header) -> None:
    """Raise an OperandError if a file's channels have different scales or offsets."""
    scaling = header.spec.scaling
    if scaling and len(set(zip(scaling.scales, scaling.offsets, strict=True))) > 1:
        raise OperandError(
            f"the channels of {header.name} have different scales or offsets; "
            "use --mixed raw for values as stored, or --mixed scale for real values"
        )


def _require_one_unit_name(header: Header) -> None:
    """Raise an OperandError if a file's channels name different units."""
    names = [name for name in header.spec.unit_names if name]
    for other in names[1:]:
        if not same_unit(names[0], other):
            alike = [str(index) for index, name in enumerate(header.spec.unit_names) if same_unit(names[0], name)]
            raise OperandError(
                f"{header.name} has channels in {names[0]} and in {other}; pick those in one unit, as with "
                f"--select c={','.join(alike)}, or use --ignore-metadata units"
            )


def _require_same_frame_metadata(
    frames: Sequence[Header], role: Role, options: Options, requirements: InputRequirements
) -> None:
    """Raise a Disagreement if frames that all have this role disagree in their metadata."""
    require_same_metadata([InputInfo(role, frame) for frame in frames], options, requirements)


def _require_pages_to_agree(header: Header, options: Options, requirements: InputRequirements) -> None:
    """Raise a Disagreement if the extensions of a FITS file, which are to be reduced, differ in their WCS or unit."""
    if len(header.metadata.wcs) < 2 and not header.metadata.page_unit_names:
        return
    first_of_kind: dict[object, Header] = {}
    for index in range(header.spec.shape[0]):
        page = narrow_header(header, {"page": (index,)}, options.layout[0])
        page = page._replace(name=f"page {index} of {header.name}")
        first_of_kind.setdefault(_declared_metadata_flags(page), page)
        for first in first_of_kind.values():
            _require_same_frame_metadata([first, page], "operand", options, requirements)


def _makes_a_dark(headers: Sequence[Header], role: Role, options: Options) -> bool:
    """Return whether the result is a dark: that of --dark, or what `combine` makes of darks, unless it sums them."""
    if role == "operand" and options.combine_method != "sum":
        return all(header.metadata.calibration_frame == "dark" for header in headers)
    return role == "dark"


def _require_same_exposure(darks: Sequence[Header], options: Options, requirements: InputRequirements) -> None:
    """Raise a Disagreement if the shortest and the longest exposure differ. All the others lie between those two."""
    timed = [dark for dark in darks if dark.metadata.exposure is not None]
    timed.sort(key=lambda dark: dark.metadata.exposure or 0)
    if timed:
        _require_same_frame_metadata([timed[0], timed[-1]], "dark", options, requirements)


# Whether a flat or dark fits A


def require_calibration_to_pair(a: Header, calibration: InputInfo) -> None:
    """Raise an OperandError if a flat's or dark's paged channels or FITS extensions do not match A's one to one.

    Unlike its frames, those have not been averaged.
    """
    spec, name = calibration.header.spec, calibration.header.name
    if a.spec.is_image and a.spec.colour_count == 1 and spec.colour_count > 1 and spec.channels_are_pages:
        raise OperandError(
            f"{name} has {spec.colour_count} channels, which are never averaged, but {a.name} has one; "
            f"pick the one for it with {select_channel_for(a, calibration.header)}"
        )

    extensions, extensions_of_a = spec.fits_extension_count, a.spec.fits_extension_count
    if extensions > 1 and a.spec.is_image and (extensions != extensions_of_a or spec.shape[0] != a.spec.shape[0]):
        raise OperandError(
            f"{name} has {extensions} extensions, which are never averaged, and they do not pair with "
            f"those of {a.name}; if they are frames, give {flag(calibration.role)} their mean from "
            f"imgops combine {quote(name)} --along page, or if they are chips, "
            f"the right one from imgops convert {quote(name)} --page N"
        )
    # Its pages were averaged as frames. If a file had as many pages as A has extensions, they may have been chips.
    if extensions == 1 and extensions_of_a > 1 and extensions_of_a in calibration.pages_of_files:
        raise OperandError(
            f"{a.name} has {extensions_of_a} extensions, and the pages of {name} may be those or frames; "
            f"save it as FITS extensions too, or average its frames first with "
            f"imgops combine {quote(name)} --along page"
        )
