"""How the inputs' axes and channels line up: pictures meet by their axes' names, and tensors broadcast."""

from collections.abc import Sequence
from typing import NamedTuple

from imgops.core.channels import FEW
from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.header import Header, ImageSpec, Shape, channel_axis
from imgops.core.inputs import InputInfo
from imgops.core.options import Options
from imgops.core.recipe import Axes, Operand
from imgops.errors import Disagreement, OperandError
from imgops.ops.base import InputRequirements

_NO_RESIZING = "; nothing is padded, cropped or resized, so make them match"
_BY_NAME = "; stacks meet by their axes' names, so give the one with more axes first, or narrow one with --select"
_LARGER_FIRST = "; only B spreads over A, so give the larger one first"


class Geometry(NamedTuple):
    operands: tuple[Operand, ...]
    extent: Shape  # the working axes, less the channels
    colours: int
    order: Axes  # for each working axis, the axis of the result as an array
    layout: str
    is_image: bool  # all operands are pictures, so the result's array has a picture's rank

    def as_array(self, channels: int) -> tuple[Shape, Axes]:
        """The shape and axes of the result as an array, given how many channels it ends up with."""
        shape, order = (*self.extent, channels), self.order
        folded = channels == 1 and _rank(order) == 3 and any(each.shape[-1] > 1 for each in self.operands)
        gained_channels = channels > 1 and order[-1] is None
        if self.is_image or folded or gained_channels:
            order = _working_order(len(_picture_axes(shape, self.layout)), self.layout)
        return tuple(shape[order.index(axis)] for axis in range(_rank(order))), order


def mismatch(a: Header, b: Header, advice: str = "") -> Disagreement:
    return Disagreement(f"{a.name} is {a.spec.describe()} but {b.name} is {b.spec.describe()}{advice}")


def _rank(order: Axes) -> int:
    return len(order) - order.count(None)


def _sizes(shape: Shape, axes: Axes) -> Shape:
    return tuple([1 if axis is None else shape[axis] for axis in axes])


def _with_channels_moved(axes: Axes, old_layout: str, new_layout: str) -> Axes:
    """Return the axes of an array of rank 3 or more, in another layout."""
    moved = list(axes)
    channels = moved.pop(channel_axis(len(axes), old_layout))
    moved.insert(channel_axis(len(axes), new_layout), channels)
    return tuple(moved)


def _picture_axes(shape: Shape, layout: str) -> Axes:
    """Return the axes that a picture has as an array: H×W, or any outer axes and H×W with C where the layout has it."""
    *outer, rows, columns, channels = range(len(shape))
    outer = [axis for axis in outer if shape[axis] > 1]
    if not outer and shape[channels] == 1:
        return rows, columns
    return _with_channels_moved((*outer, rows, columns, channels), "nhwc", layout)


def array_axes(spec: ImageSpec, layout: str, own_layout: str | None = None) -> Axes:
    """Its stored axes in the order of an array of that layout. A tensor may have another layout of its own."""
    if spec.is_image:
        return _picture_axes(spec.unfolded, layout)
    axes = tuple(range(len(spec.shape)))
    return axes if len(axes) < 3 or own_layout is None else _with_channels_moved(axes, own_layout, layout)


def array_shape(spec: ImageSpec, layout: str = "nhwc", own_layout: str | None = None) -> Shape:
    return _sizes(spec.unfolded, array_axes(spec, layout, own_layout))


def _working_order(rank: int, layout: str, channels: bool = True) -> Axes:
    order: Axes = tuple(range(rank))
    order = _with_channels_moved(order, layout, "nhwc") if rank >= 3 and channels else (*order, None)
    return (None,) * (4 - len(order)) + order


def _by_broadcasting(
    specs: Sequence[ImageSpec], layouts: Sequence[str], channels: bool, requirements: InputRequirements
) -> tuple[list[Axes], Axes]:
    """Each input's working axes, by numpy's rule on their arrays, and the result's order.

    As a mask, beside a picture, or beside an operand whose channels are indexed, a plane is grey.
    """
    layout, indexed = layouts[0], bool(requirements.indexed)
    arrays = [array_axes(spec, layout, own) for spec, own in zip(specs, layouts, strict=True)]
    rank = max(map(len, arrays))
    order = _working_order(rank, layout, channels)
    if rank > 2 and layout == "nhwc" and (indexed or requirements.folded or any(spec.is_image for spec in specs)):
        wide = next(_sizes(spec.unfolded, axes) for spec, axes in zip(specs, arrays, strict=True) if len(axes) == rank)
        for i in [i for i, axes in enumerate(arrays) if len(axes) == 2]:
            sizes, plane = _sizes(specs[i].unfolded, arrays[i]), wide[-3:-1]
            spreads = specs[i].is_image and all(n in (1, m) for n, m in zip(sizes, plane, strict=True))
            if indexed or sizes == plane or (spreads and sizes != wide[-2:]):
                arrays[i] = (*arrays[i], None)  # grey, over the other's channels
            elif specs[i].is_image or (i in requirements.folded and sizes == wide[-2:]):
                order = _working_order(rank, layout, channels=False)  # the tensor is a pile of grey planes
    padded = [(None,) * (rank - len(axes)) + axes for axes in arrays]
    return [tuple(None if i is None else axes[i] for i in order) for axes in padded], order


def _long_axes(spec: ImageSpec) -> list[tuple[str, int]]:
    """The axes along which a file has several pages."""
    return [*spec.outer_axes, *([("c", spec.shape[-1])] if spec.paged_channels and spec.shape[-1] > 1 else [])]


def _unnamed_pages(a: ImageSpec, b: ImageSpec) -> Axes | None:
    """B's working axes, where one has unnamed pages and they meet the only axis that the other has."""
    own, theirs = _long_axes(a), _long_axes(b)
    if len(own) != 1 or len(theirs) != 1 or own[0][1] != theirs[0][1]:
        return None
    pages, rows, columns, channels = range(4)
    match own[0][0], theirs[0][0]:
        case "c", "page":
            return (None, rows, columns, pages) if b.shape[-1] == 1 else None
        case "page", "c":
            return (channels, rows, columns, None) if a.shape[-1] == 1 else None
        case ("page", _) | (_, "page"):
            return pages, rows, columns, channels
    return None


def _by_name(a: Header, b: Header) -> Axes:
    """A picture's working axes, which are A's."""
    if a.spec.page_axes and b.spec.page_axes and a.spec.page_axes != b.spec.page_axes:
        raise mismatch(a, b, _NO_RESIZING)
    if axes := _unnamed_pages(a.spec, b.spec):
        return axes
    *outer, rows, columns, channels = range(len(b.spec.unfolded))
    where = dict(zip(dict(b.spec.outer_axes), outer, strict=False))
    if dict(b.spec.outer_axes).keys() - dict(a.spec.outer_axes).keys():
        has_stack = a.spec.shape[0] > 1 or a.spec.paged_channels
        raise mismatch(a, b, _BY_NAME if has_stack else _LARGER_FIRST)
    if b.spec.paged_channels and a.spec.colours == 1 < b.spec.shape[-1]:
        raise mismatch(
            a, b, "; grey does not spread over channels that are stored as pages, so pick one with --select c="
        )
    return (*(where.get(name) for name in dict(a.spec.outer_axes) or [""]), rows, columns, channels)


def _few_channels_spread(specs: Sequence[ImageSpec], layouts: Sequence[str]) -> bool:
    """Whether a tensor spreads over another's short last axis, which is quick only if that is taken for channels."""
    lengths = {spec.shape[-1] for spec in specs if spec.shape}
    return layouts[0] == "nhwc" and len(lengths) > 1 and max(lengths) <= FEW


def _interleaved(header: Header) -> Header:
    """Channels that are only picked from meet nothing, so it does not matter how they are stored."""
    return header._replace(spec=header.spec._replace(paged_channels=False))


def declared_maximum(spec: ImageSpec) -> int | None:
    """Return the full scale that an integer image's file declares, if that is below its type's."""
    return spec.full_scale if spec.dtype in INTEGER_RANGES and spec.full_scale < full_scale(spec.dtype) else None


def _operand(given: InputInfo, axes: Axes, tensor_alpha: set[int], options: Options) -> Operand:
    spec = given.header.spec
    shape = _sizes(spec.unfolded, axes)
    alpha = spec.alpha if spec.is_image else shape[-1] in tensor_alpha
    return Operand(
        given.role,
        spec.dtype,
        spec.unfolded,
        axes,
        shape,
        colours=shape[-1] - alpha,
        alpha=alpha and options.alpha_channel != "drop",
        nodata=None if options.no_geo else spec.nodata,
        maximum=declared_maximum(spec),
        from_file=given.header.format is not None,
        paged=spec.is_image and shape[-1] > 1 and (spec.paged_channels or axes[-1] != len(spec.unfolded) - 1),
        lossy=spec.lossy,
    )


def arrange(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> Geometry:
    """Line the inputs up, or refuse. Where nothing needs its channels, a tensor is worked through as it is stored."""
    headers = [each.header for each in inputs]
    specs = [header.spec for header in headers]
    layouts = [options.layout[-1 if index and each.role == "operand" else 0] for index, each in enumerate(inputs)]
    if len(set(layouts)) > 1 and all(spec.shapeless for spec in specs):
        raise OperandError(f"{headers[0].name} is flat, so it has no layout; give its shape with --raw TYPE:SHAPE")
    pictures = [spec for spec in specs if spec.is_image]
    tensor_alpha = {spec.shape[-1] for spec in pictures if spec.alpha}
    if requirements.alpha or options.is_given("alpha_channel"):
        tensor_alpha |= {2, 4}
    if len(pictures) == len(specs):
        order: Axes = tuple(range(len(specs[0].unfolded)))
        a, *others = (
            _interleaved(header) if index in requirements.indexed and index in requirements.folded else header
            for index, header in enumerate(headers)
        )
        all_axes = [order, *(_by_name(a, header) for header in others)]
    else:
        channels = requirements.channels or bool(pictures or tensor_alpha) or _few_channels_spread(specs, layouts)
        all_axes, order = _by_broadcasting(specs, layouts, channels, requirements)
    operands = [_operand(each, axes, tensor_alpha, options) for each, axes in zip(inputs, all_axes, strict=True)]
    folded = {
        i
        for i, each in enumerate(operands)
        if i in requirements.folded and (i in requirements.indexed or not each.paged)
    }
    all_sizes = [(*each.shape[:-1], 1 if i in folded else each.colours) for i, each in enumerate(operands)]
    sizes = all_sizes[0]
    for header, own in zip(headers[1:], all_sizes[1:], strict=True):
        if any(n != m and 1 not in (n, m) for n, m in zip(sizes, own, strict=True)):
            raise mismatch(headers[0], header, _NO_RESIZING)
        sizes = tuple(m if n == 1 else n for n, m in zip(sizes, own, strict=True))
        if specs[0].is_image and (sizes[:-1] != all_sizes[0][:-1] or len(sizes) > len(specs[0].unfolded)):
            raise mismatch(headers[0], header, _LARGER_FIRST)
    return Geometry(tuple(operands), sizes[:-1], sizes[-1], order, layouts[0], len(pictures) == len(specs))


def as_picture(given: InputInfo, options: Options) -> Operand:
    """One input on its own working axes."""
    return arrange([given], options, InputRequirements(channels=True)).operands[0]


def require_same_size(a: InputInfo, b: InputInfo, options: Options) -> None:
    """Nothing spreads, but for grey over a picture's channels."""
    first, second = a.header.spec, b.header.spec
    layout, own = options.layout[0], options.layout[-1]
    if not (first.is_image or second.is_image):
        same = first.shape == array_shape(second, layout, own)
    elif first.is_image and second.is_image:
        same = _sizes(second.unfolded, _by_name(a.header, b.header))[:-1] == first.unfolded[:-1]
    else:
        extents = [as_picture(a, options).shape[:-1], as_picture(b, options._replace(layout=(own,))).shape[:-1]]
        same = extents[0] == extents[1] and min(len(first.shape), len(second.shape)) >= 2
    if not same:
        raise mismatch(a.header, b.header)


def as_ignored(mask: InputInfo, geometry: Geometry, a: Header) -> Operand:
    """A mask of --ignore, which may spread over pages but over nothing else."""
    options = Options(layout=(geometry.layout,))
    own = as_picture(mask, options)
    if a.spec.is_image and mask.header.spec.is_image and mask.header.spec.outer_axes:
        own = arrange([InputInfo("operand", a), mask], options, InputRequirements(folded=(1,))).operands[1]
    if own.paged:
        raise OperandError(
            f"--ignore {mask.header.name} has a page for each channel, but a pixel is ignored whole; "
            "give a mask of one channel"
        )
    missing = len(geometry.extent) + 1 - len(own.shape)
    own = own._replace(axes=(None,) * missing + own.axes, shape=(1,) * missing + own.shape)
    sizes = list(zip(own.shape, geometry.extent, strict=False))
    if missing < 0 or any(n != m for n, m in sizes[-2:]) or any(n not in (1, m) for n, m in sizes):
        raise OperandError(
            f"--ignore {mask.header.name} is {mask.header.spec.describe()} but {a.name} is {a.spec.describe()}; "
            "a mask must have the pictures' size"
        )
    return own


def as_valid(mask: InputInfo, owner: Operand) -> Operand:
    """The mask that a file keeps beside its samples, which lies as they do."""
    stored = (*owner.stored[:-1], 1)
    return Operand("valid", mask.header.spec.dtype, stored, owner.axes, _sizes(stored, owner.axes), 1)
