"""Aligns the inputs' axes and channels, so that every operation sees all its inputs on the same working axes.

The working axes are one or more outer axes, then rows, columns and channels. No samples are moved to get there. Each
input gets an `AxisMap`: a tuple that names, for each working axis, the stored axis behind it, or None if there is none.
For example, an operation that needs to know the channels aligns these three tensors, of the layout nchw, like this:

    input              stored shape       axes                 shape on the working axes
    a batch            (8, 3, 480, 640)   (0, 2, 3, 1)         (8, 480, 640, 3)
    channel means      (3, 1, 1)          (None, 1, 2, 0)      (1, 1, 1, 3)
    a grey plane       (480, 640)         (None, 0, 1, None)   (1, 480, 640, 1)

An input is broadcast along each working axis on which it has length 1. The axes are found by one of two rules:

- If all inputs are images, A's axes are the working axes, and the others' outer axes are matched with them by name. So
  a z-stack is broadcast over the time axis of a stack that has both t and z.
- If any input is a tensor, each image is taken as the array that it would be in A's layout, and numpy's rule applies.
  Where nothing needs to know the channels, all the stored axes stay in order, and one channel is appended.

The result has an `AxisMap` too, which maps the working axes to those of the array that the caller gets back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from imgops.core.channels import FEW_CHANNELS
from imgops.core.dtypes import INTEGER_RANGES, full_scale
from imgops.core.header import Header, ImageSpec, Shape, channel_axis
from imgops.core.inputs import CALIBRATION_ROLES, InputInfo
from imgops.core.options import Options
from imgops.core.recipe import AxisMap, Operand
from imgops.errors import OperandError
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan.shape_messages import shape_disagreement

_LEAST_WORKING_RANK = 4  # one outer axis, rows, columns and channels


class Alignment(NamedTuple):
    """The inputs on their common working axes, and the shape to which they are broadcast."""

    operands: tuple[Operand, ...]  # one for each input
    extent: Shape  # the lengths of all the working axes but the channels
    colours: int  # how many channels the inputs are broadcast to, not counting alpha
    result_axes: AxisMap  # for each working axis, the axis of the result as an array
    layout: str  # A's, and so the result's
    all_are_images: bool

    def result_as_array(self, channels: int) -> tuple[Shape, AxisMap]:
        """Return the shape and the axes of the result as an array, given how many channels it ends up with.

        The result of images has the rank that an image has as an array. The result of tensors keeps their rank, unless
        the operation adds a channel axis, or merges the channels of tensors of rank 3. Then it is shaped like an image.
        """
        shape = (*self.extent, channels)
        axes = self.result_axes
        lost_channels = channels == 1 and _rank(axes) == 3 and any(operand.shape[-1] > 1 for operand in self.operands)
        gained_channels = channels > 1 and axes[-1] is None
        if self.all_are_images or lost_channels or gained_channels:
            image_rank = len(_image_array_axes(shape, self.layout))
            axes = working_axes_of_array(image_rank, self.layout)
        return tuple(shape[axes.index(axis)] for axis in range(_rank(axes))), axes


def align_inputs(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> Alignment:
    """Put the inputs on common working axes, or raise an OperandError if their shapes do not fit each other."""
    specs = [info.header.spec for info in inputs]
    # Images that options name have A's layout.
    layouts = [options.layout_of(index if info.role == "operand" else 0) for index, info in enumerate(inputs)]
    if len(set(layouts)) > 1 and all(spec.shapeless for spec in specs):
        raise OperandError(
            f"{inputs[0].header.name} is a raw dump without a shape, so --layout cannot reorder its axes; "
            "give its shape, and the other operand's type, with --raw TYPE:SHAPE,TYPE"
        )
    images = [spec for spec in specs if spec.is_image]
    all_are_images = len(images) == len(specs)

    # A tensor does not declare alpha. Its last channel is alpha if it has one of these numbers of channels.
    counts_with_alpha = {spec.shape[-1] for spec in images if spec.has_alpha}
    if requirements.makes_alpha or options.is_given("alpha_channel"):
        counts_with_alpha |= {2, 4}

    if all_are_images:
        input_axes = _align_images(inputs, options, requirements)
        result_axes = input_axes[0]
    else:
        needs_channels = (
            requirements.needs_channel_axis
            or bool(images or counts_with_alpha)
            or _broadcasts_over_few_channels(specs, layouts)
        )
        input_axes, result_axes = _align_tensors(specs, layouts, needs_channels, requirements)

    operands = [
        _build_operand(info, axes, counts_with_alpha, options) for info, axes in zip(inputs, input_axes, strict=True)
    ]
    shape = _broadcast_shapes(operands, inputs, options, requirements)
    return Alignment(tuple(operands), shape[:-1], shape[-1], result_axes, layouts[0], all_are_images)


def _build_operand(info: InputInfo, axes: AxisMap, counts_with_alpha: set[int], options: Options) -> Operand:
    """Return the Operand of an input that lies on the working axes as `axes` says."""
    spec = info.header.spec
    stored_shape = spec.unfolded_shape
    shape = _lengths_along(stored_shape, axes)
    channels = shape[-1]
    has_alpha = spec.has_alpha if spec.is_image else channels in counts_with_alpha
    pages_serve_as_channels = axes[-1] != len(stored_shape) - 1
    return Operand(
        info.role,
        spec.dtype,
        stored_shape,
        axes,
        shape,
        colour_count=channels - has_alpha,
        has_alpha=has_alpha and options.alpha_channel != "drop",
        nodata=None if options.no_geo else spec.nodata,
        declared_full_scale=declared_maximum(spec),
        from_file=info.header.format is not None,
        channels_are_pages=spec.is_image and channels > 1 and (spec.channels_are_pages or pages_serve_as_channels),
        lossy=spec.lossy,
    )


def declared_maximum(spec: ImageSpec) -> int | None:
    """Return the full scale that an integer image's file declares, if that is below its type's."""
    return spec.full_scale if spec.dtype in INTEGER_RANGES and spec.full_scale < full_scale(spec.dtype) else None


def _broadcast_shapes(
    operands: Sequence[Operand], inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements
) -> Shape:
    """Return the shape, without alpha, to which the operands are broadcast, or raise a Disagreement if none fits.

    If A is an image, only its channels may be broadcast: the result must have its pages, rows and columns. A flat or
    dark never enlarges A, not even its channels, and not even if A is a tensor.
    """
    shapes = []
    for index, operand in enumerate(operands):
        # Two kinds of operand need not match the others' channels. One is a mask, whose channels are merged into one
        # unless they are pages. The other is an operand from which a formula only picks single channels, as in x[0].
        counts_as_grey = index in requirements.free_channel_operands and (
            index in requirements.indexed_operands or not operand.channels_are_pages
        )
        shapes.append((*operand.shape[:-1], 1 if counts_as_grey else operand.colour_count))

    a = inputs[0].header.spec
    common = shapes[0]
    for index, shape in enumerate(shapes[1:], start=1):
        if not _can_broadcast(common, shape):
            # Among several operands of a formula, the one that it conflicts with need not be A.
            earlier = next(other for other in range(index) if not _can_broadcast(shapes[other], shape))
            raise shape_disagreement(inputs[earlier], inputs[index], options, requirements)
        common = tuple(other if length == 1 else length for length, other in zip(common, shape, strict=True))

        adds_axes_to_image = a.is_image and len(common) > len(a.unfolded_shape)
        if inputs[index].role in CALIBRATION_ROLES:
            # By numpy's rule a stack of even one frame, 1×H×W, would turn the columns of an H×W array into channels.
            makes_channels_of_columns = len(a.shape) < 3 <= len(operands[index].stored_shape) and shapes[0][-1] > 1
            enlarges_a = common != shapes[0] or makes_channels_of_columns
        else:
            enlarges_a = a.is_image and common[:-1] != shapes[0][:-1]
        if enlarges_a or adds_axes_to_image:
            raise shape_disagreement(inputs[0], inputs[index], options, requirements)
    return common


def _can_broadcast(first: Shape, second: Shape) -> bool:
    """Return whether two shapes of one rank are equally long on every axis on which neither has length 1."""
    return all(length == other or 1 in (length, other) for length, other in zip(first, second, strict=True))


# Images, which are matched by the names of their axes


def _align_images(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> list[AxisMap]:
    """Return each image's axes. The working axes are the stored axes of the first, A."""
    # Channels that a formula only picks from are matched with nothing, so it does not matter if they are pages.
    a, *others = (
        info.header.spec._replace(channels_are_pages=False)
        if index in requirements.indexed_operands and index in requirements.free_channel_operands
        else info.header.spec
        for index, info in enumerate(inputs)
    )
    input_axes: list[AxisMap] = [tuple(range(len(a.unfolded_shape)))]
    for info, spec in zip(inputs[1:], others, strict=True):
        axes = _match_axes_by_name(a, spec)
        if axes is None:
            raise shape_disagreement(inputs[0], info, options, requirements)
        input_axes.append(axes)
    return input_axes


def _match_axes_by_name(a: ImageSpec, b: ImageSpec) -> AxisMap | None:
    """Return B's axes on the stored axes of A, or None if B has an axis that A lacks."""
    if a.unnamed_axis_lengths and b.unnamed_axis_lengths and a.unnamed_axis_lengths != b.unnamed_axis_lengths:
        return None
    if axes := _match_unnamed_pages(a, b):
        return axes

    names_in_a = [name for name, _ in a.outer_axes]
    position_in_b = {name: position for position, (name, _) in enumerate(b.outer_axes)}
    adds_paged_channels = b.channels_are_pages and b.shape[-1] > 1 and a.colour_count == 1
    if position_in_b.keys() - names_in_a or adds_paged_channels:
        return None

    outer = [position_in_b.get(name) for name in names_in_a] or [None]  # a single page still has one outer axis
    *_, rows, columns, channels = range(len(b.unfolded_shape))
    return (*outer, rows, columns, channels)


def _match_unnamed_pages(a: ImageSpec, b: ImageSpec) -> AxisMap | None:
    """Match one image's unnamed pages with the other's only axis of pages. Return B's axes, or None if they differ.

    The two axes must be equally long. Channels that are stored as pages match unnamed pages only if those are grey.
    """
    axes_of_a, axes_of_b = _paged_axes(a), _paged_axes(b)
    if len(axes_of_a) != 1 or len(axes_of_b) != 1:
        return None
    (name_in_a, length_in_a), (name_in_b, length_in_b) = axes_of_a[0], axes_of_b[0]
    if length_in_a != length_in_b:
        return None

    pages, rows, columns, channels = range(4)  # B's stored axes
    match name_in_a, name_in_b:
        case "c", "page":  # B's pages serve as channels
            return (None, rows, columns, pages) if b.shape[-1] == 1 else None
        case "page", "c":  # B's channels serve as pages
            return (channels, rows, columns, None) if a.shape[-1] == 1 else None
        case ("page", _) | (_, "page"):
            return pages, rows, columns, channels
    return None


def _paged_axes(spec: ImageSpec) -> list[tuple[str, int]]:
    """Return the name and length of each axis along which a file has several pages."""
    axes = list(spec.outer_axes)
    if spec.channels_are_pages and spec.shape[-1] > 1:
        axes.append(("c", spec.shape[-1]))
    return axes


# Tensors, which are broadcast by numpy's rule


def _align_tensors(
    specs: Sequence[ImageSpec], layouts: Sequence[str], needs_channels: bool, requirements: InputRequirements
) -> tuple[list[AxisMap], AxisMap]:
    """Return each input's axes, and then the result's, where at least one input is a tensor."""
    # 1. Take each input as an array in A's layout. Each of `arrays` lists stored axes in the order of that array.
    layout = layouts[0]
    arrays = [array_axes(spec, layout, own_layout) for spec, own_layout in zip(specs, layouts, strict=True)]
    rank = max(map(len, arrays))

    # 2. With channels last, numpy would match an H×W plane with the W×C of an H×W×C array. That is not what is meant
    # if there is an image or a mask among the inputs, or if a formula picks channels. Then the plane is taken as grey.
    may_have_grey_planes = (
        requirements.indexed_operands or requirements.free_channel_operands or any(spec.is_image for spec in specs)
    )
    if rank > 2 and layout == "nhwc" and may_have_grey_planes:
        shapes = [_lengths_along(spec.unfolded_shape, axes) for spec, axes in zip(specs, arrays, strict=True)]
        full_shape = next(shape for shape in shapes if len(shape) == rank)
        for index, (spec, shape) in enumerate(zip(specs, shapes, strict=True)):
            if len(shape) != 2:
                continue
            if requirements.indexed_operands or _fits_rows_and_columns(shape, full_shape, spec.is_image):
                arrays[index] = (*arrays[index], None)  # one channel, which is broadcast over the other's
            elif spec.is_image or (index in requirements.free_channel_operands and shape == full_shape[-2:]):
                needs_channels = False  # the larger array is not H×W×C but a stack of grey planes, N×H×W

    # 3. Pad the arrays on the left to one rank, as numpy does, and put their axes in the order of the working axes.
    result_axes = working_axes_of_array(rank, layout, needs_channels)
    input_axes = []
    for axes in arrays:
        padded = (None,) * (rank - len(axes)) + axes
        input_axes.append(tuple(None if axis is None else padded[axis] for axis in result_axes))
    return input_axes, result_axes


def _fits_rows_and_columns(plane: Shape, full_shape: Shape, is_image: bool) -> bool:
    """Return whether a plane has the rows and columns of an array whose channels come last.

    An image of one row or one column fits too, by broadcasting, unless its shape is that of the array's last two axes.
    """
    *_, rows, columns, channels = full_shape
    rows_and_columns = rows, columns
    if plane == rows_and_columns:
        return True
    can_broadcast = all(length in (1, full) for length, full in zip(plane, rows_and_columns, strict=True))
    return is_image and can_broadcast and plane != (columns, channels)


def _broadcasts_over_few_channels(specs: Sequence[ImageSpec], layouts: Sequence[str]) -> bool:
    """Return whether a tensor is broadcast along a short last axis, which is quick only as the channel axis."""
    last_lengths = {spec.shape[-1] for spec in specs if spec.shape}
    return layouts[0] == "nhwc" and len(last_lengths) > 1 and max(last_lengths) <= FEW_CHANNELS


# Inputs and results as arrays


def array_shape(spec: ImageSpec, layout: str = "nhwc", own_layout: str | None = None) -> Shape:
    """Return the shape that an input has as an array in `layout`. A tensor may be stored in its `own_layout`."""
    return _lengths_along(spec.unfolded_shape, array_axes(spec, layout, own_layout))


def array_axes(spec: ImageSpec, layout: str, own_layout: str | None = None) -> AxisMap:
    """Return an input's stored axes in the order of an array in `layout`. A tensor may be stored in `own_layout`."""
    if spec.is_image:
        return _image_array_axes(spec.unfolded_shape, layout)
    axes = tuple(range(len(spec.shape)))
    if len(axes) < 3 or own_layout is None:
        return axes
    return _move_channel_axis(axes, own_layout, layout)


def _image_array_axes(shape: Shape, layout: str) -> AxisMap:
    """Return the stored axes that an image keeps when it becomes an array in `layout`, in that array's order.

    Outer axes of length 1 are left out. A single grey page is H×W; any other image has a channel axis too.
    """
    *outer, rows, columns, channels = range(len(shape))
    outer = [axis for axis in outer if shape[axis] > 1]
    if not outer and shape[channels] == 1:
        return rows, columns
    return _move_channel_axis((*outer, rows, columns, channels), "nhwc", layout)


def working_axes_of_array(rank: int, layout: str, has_channels: bool = True) -> AxisMap:
    """Return, for each working axis, the axis of an array of this rank and layout that lies behind it.

    For rank 3 and nchw that is (None, 1, 2, 0). Without `has_channels`, it is (0, 1, 2, None) in either layout.
    """
    axes: AxisMap = tuple(range(rank))
    axes = _move_channel_axis(axes, layout, "nhwc") if rank >= 3 and has_channels else (*axes, None)
    return (None,) * (_LEAST_WORKING_RANK - len(axes)) + axes


def _move_channel_axis(axes: AxisMap, old_layout: str, new_layout: str) -> AxisMap:
    """Return the axes of an array of rank 3 or more, with its channel axis moved to where another layout has it."""
    moved = list(axes)
    channels = moved.pop(channel_axis(len(axes), old_layout))
    moved.insert(channel_axis(len(axes), new_layout), channels)
    return tuple(moved)


def _lengths_along(shape: Shape, axes: AxisMap) -> Shape:
    """Return a shape's length along each of these axes, and 1 for each None."""
    return tuple([1 if axis is None else shape[axis] for axis in axes])


def _rank(axes: AxisMap) -> int:
    """Return the rank of the array that lies behind these working axes."""
    return len(axes) - axes.count(None)


# Single inputs and masks


def align_alone(info: InputInfo, options: Options) -> Operand:
    """Return the Operand of one input that is aligned with no other, with its channels on the last working axis."""
    return align_inputs([info], options, InputRequirements(needs_channel_axis=True)).operands[0]


def require_same_size(a: InputInfo, b: InputInfo, options: Options) -> None:
    """Raise a Disagreement if A or B would have to be broadcast, other than grey over the channels of an image."""
    a_spec, b_spec = a.header.spec, b.header.spec
    a_layout, b_layout = options.layout_of(0), options.layout_of(1)
    if not (a_spec.is_image or b_spec.is_image):
        is_same = a_spec.shape == array_shape(b_spec, a_layout, b_layout)
    elif a_spec.is_image and b_spec.is_image:
        axes = _match_axes_by_name(a_spec, b_spec)
        is_same = axes is not None and _lengths_along(b_spec.unfolded_shape, axes[:-1]) == a_spec.unfolded_shape[:-1]
    else:
        a_shape = align_alone(a, options).shape
        b_shape = align_alone(b, options._replace(layout=(b_layout,))).shape
        is_same = a_shape[:-1] == b_shape[:-1] and min(len(a_spec.shape), len(b_spec.shape)) >= 2
    if not is_same:
        raise shape_disagreement(a, b, options, InputRequirements(needs_same_size=True))


def align_ignore_mask(mask: InputInfo, alignment: Alignment, a: Header) -> Operand:
    """Return a mask of --ignore on the working axes. It may be broadcast over pages, but not over rows or columns."""
    options = Options(layout=(alignment.layout,))
    operand = align_alone(mask, options)
    if a.spec.is_image and mask.header.spec.is_image and mask.header.spec.outer_axes:
        # A stack of masks is matched with A by the names of its axes, whatever channels it has.
        operand = align_inputs(
            [InputInfo("operand", a), mask], options, InputRequirements(free_channel_operands=(1,))
        ).operands[1]
    if operand.channels_are_pages:
        raise OperandError(
            f"--ignore {mask.header.name} has a page for each channel, but a pixel is ignored whole; "
            "give a mask of one channel"
        )

    working_rank = len(alignment.extent) + 1
    axes_to_add = working_rank - len(operand.shape)  # outer axes; negative if the mask has too many
    operand = operand._replace(axes=(None,) * axes_to_add + operand.axes, shape=(1,) * axes_to_add + operand.shape)
    *_, rows, columns, _channels = operand.shape
    fits = (
        axes_to_add >= 0
        and (rows, columns) == alignment.extent[-2:]
        and all(length in (1, full) for length, full in zip(operand.shape[:-1], alignment.extent, strict=True))
    )
    if not fits:
        raise shape_disagreement(InputInfo("operand", a), mask, options, InputRequirements())
    return operand


def align_valid_mask(mask: InputInfo, owner: Operand) -> Operand:
    """Return the Operand of the validity mask that marks `owner`'s missing pixels: the same axes, but one channel."""
    spec = mask.header.spec
    stored_shape = (*owner.stored_shape[:-1], 1) if spec.is_image else spec.shape
    shape = _lengths_along(stored_shape, owner.axes)
    return Operand("valid", spec.dtype, stored_shape, owner.axes, shape, colour_count=1)
