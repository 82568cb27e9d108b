"""How the operands' axes and channels line up: pictures spread, tensors broadcast."""

from collections.abc import Sequence
from typing import NamedTuple

from imgops.errors import OperandError
from imgops.spec.header import Form, Header, Shape
from imgops.spec.options import Options
from imgops.spec.recipe import Axes, Operand

PAGES, ROWS, COLUMNS, CHANNELS = range(4)


class ShapeError(OperandError):
    """The operands' sizes disagree. To a verdict that is a difference, not an error."""


class Geometry(NamedTuple):
    operands: tuple[Operand, ...]
    extent: Shape  # the working axes, less the channels
    colours: int
    order: Axes  # for each working axis, the axis of the result as an array
    layout: str
    picture: bool  # all operands are pictures, so the result's array has a picture's rank

    def as_array(self, channels: int) -> tuple[Shape, Axes]:
        """The shape and axes of the result as an array, given how many channels it ends up with."""
        shape, order = (*self.extent, channels), self.order
        folded = channels == 1 and _rank(order) == 3 and any(each.shape[-1] > 1 for each in self.operands)
        if self.picture or folded:
            order = _working_order(len(picture_axes(shape, self.layout)), self.layout)
        return tuple(shape[order.index(axis)] for axis in range(_rank(order))), order


def _rank(order: Axes) -> int:
    return len(order) - order.count(None)


def picture_axes(shape: Shape, layout: str) -> Axes:
    """The axes that a picture has as an array: H×W, H×W×C or P×H×W×C, with C before H under nchw."""
    if shape[PAGES] == shape[CHANNELS] == 1:
        return ROWS, COLUMNS
    plane = (CHANNELS, ROWS, COLUMNS) if layout == "nchw" else (ROWS, COLUMNS, CHANNELS)
    return (PAGES, *plane) if shape[PAGES] > 1 else plane


def _sizes(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in axes)


def _array_axes(form: Form, layout: str) -> Axes:
    return picture_axes(form.shape, layout) if form.picture else tuple(range(len(form.shape)))


def array_shape(form: Form, layout: str = "nhwc") -> Shape:
    return _sizes(form.shape, _array_axes(form, layout))


def _working_order(rank: int, layout: str, channels: bool = True) -> Axes:
    order: Axes = tuple(range(rank))
    if rank < 3 or not channels:
        order = (*order, None)
    elif layout == "nchw":
        order = (*order[:-3], *order[-2:], order[-3])
    return (None,) * (4 - len(order)) + order


def _align(forms: Sequence[Form], layout: str, channels: bool) -> tuple[list[Axes], Axes]:
    """Each operand's working axes, by numpy's rule on their arrays, and the result's order."""
    arrays = [_array_axes(form, layout) for form in forms]
    rank = max(map(len, arrays))
    order = _working_order(rank, layout, channels)
    if rank > 2 and any(form.picture for form in forms):
        widest = next(i for i, axes in enumerate(arrays) if len(axes) == rank)
        wide = _sizes(forms[widest].shape, arrays[widest])
        plane = wide[-2:] if layout == "nchw" else wide[-3:-1]
        for i, axes in enumerate(arrays):
            if len(axes) != 2:
                continue
            sizes = _sizes(forms[i].shape, axes)
            spreads = forms[i].picture and all(n in (1, m) for n, m in zip(sizes, plane, strict=True))
            if layout == "nhwc" and (sizes == plane or (spreads and sizes != wide[-2:])):
                arrays[i] = (*axes, None)  # grey, over the other's channels
            elif layout == "nhwc" and forms[i].picture:
                order = _working_order(rank, layout, channels=False)  # the tensor is a pile of grey planes
    padded = [(None,) * (rank - len(axes)) + axes for axes in arrays]
    return [tuple(None if i is None else axes[i] for i in order) for axes in padded], order


def _operand(form: Form, axes: Axes, tensor_alpha: set[int], options: Options) -> Operand:
    shape = _sizes(form.shape, axes)
    alpha = form.alpha if form.picture else shape[-1] in tensor_alpha
    nodata = None if options["no_geo"] else form.nodata
    return Operand(form.dtype, axes, shape, shape[-1] - alpha, alpha and options["alpha_channel"] != "drop", nodata)


def mismatch(a: Header, b: Header, advice: str = "") -> ShapeError:
    return ShapeError(f"{a.name} is {a.form.describe()} but {b.name} is {b.form.describe()}{advice}")


def arrange(
    headers: Sequence[Header], options: Options, *, channels: bool, alpha_output: bool, folds_b: bool = False
) -> Geometry:
    """Line the operands up, or refuse.

    `channels` says that the operation or the output cares where a tensor's channels are; if not, a tensor is
    worked through in its stored order. With `folds_b`, B's channels become one and need not match A's.
    """
    forms, layout = [header.form for header in headers], options["layout"][0]
    pictures = [form for form in forms if form.picture]
    tensor_alpha = {form.shape[-1] for form in pictures if form.alpha}
    if alpha_output or "alpha_channel" in options:
        tensor_alpha |= {2, 4}
    if len(pictures) == len(forms):
        all_axes: list[Axes] = [(PAGES, ROWS, COLUMNS, CHANNELS)] * len(forms)
        order = all_axes[0]
    else:
        all_axes, order = _align(forms, layout, channels or bool(pictures or tensor_alpha))
    operands = [_operand(form, axes, tensor_alpha, options) for form, axes in zip(forms, all_axes, strict=True)]
    a = operands[0]
    sizes = (*a.shape[:-1], a.colours)
    for header, b in zip(headers[1:], operands[1:], strict=True):
        pairs = list(zip(sizes, (*b.shape[:-1], 1 if folds_b else b.colours), strict=True))
        if any(n != m and 1 not in (n, m) for n, m in pairs):
            raise mismatch(headers[0], header, "; nothing is padded, cropped or resized, so make them match")
        sizes = tuple(m if n == 1 else n for n, m in pairs)
        if forms[0].picture and (sizes[:-1] != a.shape[:-1] or len(sizes) > 4):
            raise mismatch(headers[0], header, "; only B spreads over A, so give the larger one first")
    return Geometry(tuple(operands), sizes[:-1], sizes[-1], order, layout, len(pictures) == len(forms))


def as_picture(form: Form, options: Options) -> Operand:
    """One image on its own working axes."""
    return arrange([Header("", form)], options, channels=True, alpha_output=False).operands[0]


def require_same_size(a: Header, b: Header, options: Options) -> None:
    """For a verdict nothing spreads, but for grey over a picture's channels."""
    if not (a.form.picture or b.form.picture):
        same = a.form.shape == b.form.shape
    else:
        extents = {as_picture(each.form, options).shape[:-1] for each in (a, b)}
        same = len(extents) == 1 and min(len(a.form.shape), len(b.form.shape)) >= 2
    if not same:
        raise mismatch(a, b)


def require_same_grid(a: Header, b: Header) -> None:
    first, second = a.form.place.grid, b.form.place.grid
    if first is None or second is None:
        return
    systems = dict(first.keys), dict(second.keys)
    # Writers differ in which keys they spell out, so only those that both have can disagree.
    if any(systems[0][key] != systems[1][key] for key in systems[0].keys() & systems[1].keys()):
        cause = "coordinate systems"
    elif not _same_transform(first.transform, second.transform, max(a.form.shape[1:3])):
        cause = "grids"
    else:
        return
    raise ShapeError(f"{a.name} and {b.name} are on different {cause}; resample one, or use --no-geo")


def _same_transform(first: tuple[float, ...], second: tuple[float, ...], side: int) -> bool:
    """Whether no pixel moves by more than about a thousandth of its size."""
    if len(first) != 6 or len(second) != 6:
        return first == second
    slack = max(abs(term) for term in (*first[:2], *first[3:5])) / 1000
    reaches = (side, side, 1) * 2
    return all(abs(x - y) * reach <= slack for x, y, reach in zip(first, second, reaches, strict=True))
