"""Which frames a file has, and whether those of several files may be reduced to one picture."""

from collections.abc import Sequence
from math import prod
from shlex import quote
from typing import NamedTuple

from imgops.core.channel_names import channel_names
from imgops.core.header import Header, ImageSpec, Placement
from imgops.core.inputs import InputInfo, Role
from imgops.core.keywords import flag
from imgops.core.options import Options
from imgops.core.recipe import Operand
from imgops.errors import OperandError
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan.agreement import require_same_metadata, require_same_scale
from imgops.pipeline.plan.broadcasting import declared_maximum, mismatch
from imgops.pipeline.plan.conversions import with_meaning
from imgops.pipeline.plan.unit_names import same_unit
from imgops.pipeline.selection import axis_lengths, narrowed, require_named_axes, tensor_axes

Along = tuple[str, ...]


class Frame(NamedTuple):
    """What each frame of a file is."""

    spec: ImageSpec
    frames: int  # how many the file has
    operand: Operand  # with the file's own channels


def tensor_axis(spec: ImageSpec, axis: str, layout: str) -> int:
    return 0 if axis == "page" else tensor_axes(len(spec.shape), layout)[axis]


def along_for_combine(header: Header, options: Options, alone: bool) -> Along:
    """The axis that --along names; or else, of a file that is given `alone`, its only outer one."""
    spec, axis = header.spec, options.along
    lengths = axis_lengths(spec, options.layout[0])
    if not spec.is_image and spec.shape:
        lengths = lengths | {"page": spec.shape[0]}
    if axis is not None and axis not in lengths:
        if any(selected.axis == axis for selected in options.select):
            return ()  # --select has left one frame of it
        own = ", ".join(lengths) or "only rows and columns"
        raise OperandError(f"--along {axis}: {header.name} does not have that axis; it has {own}")
    if axis == "c" and not spec.is_image and options.is_given("alpha_channel") and options.alpha_channel != "data":
        raise OperandError(
            f"--along c leaves {header.name} no axis for an alpha; leave --alpha-channel out, and pick the channels "
            "with --select c="
        )
    if axis is not None or not alone:
        return (axis,) if axis else ()
    outer = tuple(name for name in lengths if name != "c")
    may_be_planes = "c" in lengths and (spec.paged_channels or spec.doubtful_alpha or header.metadata.bands)
    require_named_axes(header)
    if len(outer) > 1 or (not outer and may_be_planes):
        raise OperandError(
            f"{header.name} is {spec.describe()}; say which axis to combine along, with --along {' or '.join(lengths)}"
        )
    return outer


def along_for_averaging(header: Header, over_channels: bool) -> Along:
    """Return the axes along which a flat or dark is averaged: all its outer ones, unless they are FITS extensions."""
    spec = header.spec
    if spec.unknown_axes and spec.shape[0] > 1:
        raise OperandError(
            f"{header.name} is {spec.describe()}, which may be of several channels; save it with its axes' names, "
            "or if they are all frames, average them first with imgops combine --along page"
        )
    if spec.extensions > 1:
        return ()
    return tuple(axis for axis in axis_lengths(spec) if axis != "c" or over_channels)


def require_field_to_pair(a: Header, field: InputInfo) -> None:
    """Refuse a flat or dark whose channels or FITS extensions do not pair with A's. Those are never averaged."""
    own, name, option = field.header.spec, field.header.name, flag(field.role)
    if a.spec.is_image and a.spec.colours == 1 < own.colours and own.paged_channels:
        names = channel_names(field.header)
        namesakes = [each for each in names if each and each.casefold() in map(str.casefold, a.spec.channel_names)]
        raise OperandError(
            f"{name} has {own.colours} channels, which are never averaged, but {a.name} has one; pick the one for it "
            f"with --select {quote('c=' + namesakes[0]) if namesakes else 'c=N'}"
        )
    if (
        own.extensions > 1
        and a.spec.is_image
        and (a.spec.extensions, a.spec.shape[0]) != (own.extensions, own.shape[0])
    ):
        raise OperandError(
            f"{name} has {own.extensions} extensions, which are never averaged, and they do not pair with those of "
            f"{a.name}; give {option} the mean from imgops combine if they are frames, or if they are chips, the one "
            f"from imgops add {quote(name)} 0 --page N"
        )
    if own.extensions == 1 < a.spec.extensions and a.spec.extensions in field.pages_of_files:
        raise OperandError(
            f"{a.name} has {a.spec.extensions} extensions, and the pages of {name} may be those or frames; "
            "give it as FITS extensions too, or average its frames first with imgops combine"
        )


def frame_form(header: Header, along: Along, layout: str) -> tuple[ImageSpec, int]:
    """The form of each of a file's frames, and how many it has."""
    spec = header.spec
    if not along:
        return spec, 1
    if not spec.is_image:
        axis = tensor_axis(spec, along[0], layout)
        return spec._replace(shape=spec.shape[:axis] + spec.shape[axis + 1 :]), spec.shape[axis]
    kept = {axis: (0, spec.shape[-1] - 1) if axis == "c" and spec.alpha else (0,) for axis in along}
    frame = narrowed(header, kept, layout).spec
    lengths = dict(spec.outer_axes) | {"c": spec.colours}
    if "c" in along:
        in_one_unit = len(set(spec.unit_names)) == 1
        frame = frame._replace(channel_names=(), unit_names=frame.unit_names if in_one_unit else ())
    return frame, prod(lengths[axis] for axis in along)


def _require_one_shape(first: Header, second: Header) -> None:
    a, b = first.spec, second.spec
    pages_meet_one_axis = len(a.axes + b.axes) == 1  # the other's have no name
    pages_factor_alike = a.page_axes == b.page_axes or not (a.page_axes and b.page_axes)
    same_axes = (a.axes == b.axes or pages_meet_one_axis) and pages_factor_alike
    if (a.shape, a.is_image, a.alpha) != (b.shape, b.is_image, b.alpha) or not same_axes:
        raise mismatch(first, second, "; frames must all have one shape")


def _require_one_unit(header: Header) -> None:
    units = header.spec.scaling
    if units and len(set(zip(units.scales, units.offsets, strict=True))) > 1:
        raise OperandError(
            f"{header.name}'s bands have different scales or offsets; "
            "use --mixed raw for values as stored, or --mixed scale for real values"
        )


def _require_one_unit_name(header: Header) -> None:
    first, *others = [name for name in header.spec.unit_names if name] or [""]
    for other in others:
        if not same_unit(first, other):
            raise OperandError(
                f"{header.name} has bands in {first} and in {other}; pick some with --select c=, "
                "or use --ignore-metadata units"
            )


def _operand(spec: ImageSpec, options: Options) -> Operand:
    channels, has_gaps = spec.shape[-1] if spec.is_image else 1, not options.no_geo
    return Operand(
        "operand",
        spec.dtype,
        stored=(),
        axes=(),
        shape=(channels,),
        colours=channels - spec.alpha,
        alpha=spec.alpha,
        nodata=spec.nodata if has_gaps else None,
        valid=1 if spec.masked and has_gaps else None,
        maximum=declared_maximum(spec),
    )


def _stated_metadata(header: Header) -> tuple[bool, ...]:
    """Return which of the metadata that frames must agree in this one states."""
    metadata = header.metadata
    return any(metadata.wcs), any(metadata.page_unit_names), bool(metadata.bayer_pattern), metadata.exposure is not None


def _require_same_metadata(
    frames: Sequence[Header], role: Role, options: Options, requirements: InputRequirements
) -> None:
    require_same_metadata([InputInfo(role, frame) for frame in frames], options, requirements)


def _require_same_exposure(darks: Sequence[Header], options: Options, requirements: InputRequirements) -> None:
    """Hold the longest exposure against the shortest, as small steps from frame to frame may add up."""
    stated = sorted(
        (each for each in darks if each.metadata.exposure is not None), key=lambda x: x.metadata.exposure or 0
    )
    if stated:
        _require_same_metadata([stated[0], stated[-1]], "dark", options, requirements)


def _require_pages_to_agree(header: Header, options: Options, requirements: InputRequirements) -> None:
    """Refuse to reduce the extensions of a FITS file if each has another WCS or unit."""
    if len(header.metadata.wcs) < 2 and not header.metadata.page_unit_names:
        return
    first_of_kind: dict[object, Header] = {}
    for index in range(header.spec.shape[0]):
        page = narrowed(header, {"page": (index,)}, options.layout[0])
        page = page._replace(name=f"page {index} of {header.name}")
        first_of_kind.setdefault(_stated_metadata(page), page)
        for first in first_of_kind.values():
            _require_same_metadata([first, page], "operand", options, requirements)


def agreed_frames(files: Sequence[tuple[Header, Along]], options: Options, role: Role = "operand") -> list[Frame]:
    """Return what the frames of each file are. Files that disagree are refused."""
    anywhere = options.ignores("place")
    keys = [
        (header.spec._replace(place=Placement()) if anywhere else header.spec, _stated_metadata(header), along)
        for header, along in files
    ]
    kinds: dict[object, tuple[Header, Along]] = {}  # the first file of each kind stands for the rest
    for key, file in zip(keys, files, strict=True):
        kinds.setdefault(key, file)
    headers = [header for header, _ in kinds.values()]
    specs = [frame_form(header, along, options.layout[0]) for header, along in kinds.values()]
    frames = [header._replace(spec=spec) for header, (spec, _) in zip(headers, specs, strict=True)]
    for frame in frames:
        _require_one_shape(frames[0], frame)
    for header, along in kinds.values():
        if "c" in along and not options.mixed:
            _require_one_unit(header)
        if "c" in along and not options.ignores("units"):
            _require_one_unit_name(header)

    requirements = InputRequirements(stored_values=options.mixed != "scale", same_unit_names=True)
    _require_same_metadata(frames, role, options, requirements)
    for key, (header, along) in zip(keys, files, strict=True):
        if any(_stated_metadata(header)) and header is not kinds[key][0]:
            _require_same_metadata([kinds[key][0], header], role, options, requirements)
        if "page" in along and role == "operand":
            _require_pages_to_agree(header, options, requirements)
    makes_master_dark = role == "operand" and options.combine_method != "sum"
    if role == "dark" or (makes_master_dark and all(each.metadata.calibration_frame == "dark" for each, _ in files)):
        _require_same_exposure([header for header, _ in files], options, requirements)
    require_same_scale([InputInfo("operand", frame) for frame in frames], options, requirements)

    operands = with_meaning([_operand(header.spec, options) for header in headers], headers, options, requirements)
    found = {key: Frame(*spec, operand) for key, spec, operand in zip(kinds, specs, operands, strict=True)}
    return [found[key] for key in keys]
