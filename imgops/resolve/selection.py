"""Narrowing an input along its named axes: for --select, --lag and frames."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from imgops.errors import OperandError
from imgops.spec.header import Form, Header, Metadata, channel_axis
from imgops.spec.naming import channel_names, indices_of
from imgops.spec.options import Options
from imgops.spec.values import Quant, Selection

Kept = Mapping[str, tuple[int, ...]]  # for each axis that is narrowed, its indices in the order wanted


def tensor_axes(rank: int, layout: str) -> dict[str, int]:
    """Where a tensor has the axes that have names."""
    channels = {"c": channel_axis(rank, layout)} if rank >= 3 else {}
    return ({"page": 0} if rank >= 4 else {}) | channels


def axis_lengths(form: Form, layout: str = "nhwc") -> dict[str, int]:
    """Its axes that are longer than 1, by name."""
    if form.picture:
        lengths = dict(form.outer_axes) | {"c": form.shape[-1]}
    else:
        lengths = {name: form.shape[axis] for name, axis in tensor_axes(len(form.shape), layout).items()}
    return {name: length for name, length in lengths.items() if length > 1}


def selected(header: Header, selections: Sequence[Selection], layout: str) -> Kept:
    """What --select keeps of the axes that this input has."""
    lengths, kept = axis_lengths(header.form, layout), {}
    for axis, items in (each for each in selections if each.axis in lengths):
        names = channel_names(header) if axis == "c" else ()
        found = [indices_of(which, lengths[axis], header if axis == "c" else None) for which in items]
        if not all(found):
            known = "".join(f", {name}" for name in names[:20] if name)
            raise OperandError(
                f"--select {axis}={items[found.index([])]}: {header.name} does not have that; "
                f"along {axis} it has 0 to {lengths[axis] - 1}{known}"
            )
        kept[axis] = tuple(index for indices in found for index in indices)
    return kept


def require_axes(headers: Sequence[Header], options: Options) -> None:
    """Refuse a --select or --page that no operand has any use for."""
    for axis, items in options["select"]:
        has = [axis in axis_lengths(each.form, layout) for each in headers for layout in options["layout"]]
        has.append(axis == "part" and any(each.form.parts or _is_only_image(each, items) for each in headers))
        has.append(axis in ("c", "part") and "flat" in options)  # the flats and darks may have it
        if axis == "c":
            has += [each.form.channel_names == items for each in headers]
            _refuse_another_channel(headers, items)
        if not any(has):
            own = ", ".join(
                [*axis_lengths(headers[0].form, options["layout"][0]), *["part"] * bool(headers[0].form.parts)]
            )
            raise OperandError(
                f"--select {axis}={','.join(items)}: no operand has that axis; "
                f"{headers[0].name} has {own or 'only rows and columns'}"
            )
    if options["page"] and all(each.page is None for each in headers):
        raise OperandError(f"--page {options['page']}: {headers[0].name} has only one page; leave --page out")


def _is_only_image(header: Header, items: Sequence[str]) -> bool:
    """Return whether --select part= asks for the unnamed image of a FITS file, so as to leave any tables out."""
    return header.metadata.tables is not None and all(which.upper() in ("0", "PRIMARY", "UNNAMED") for which in items)


def _refuse_another_channel(headers: Sequence[Header], items: Sequence[str]) -> None:
    """A file of one channel is not narrowed, so it must not be named as one that --select leaves out of another."""
    left_out: set[str] = set()
    for header in (each for each in headers if len(each.form.channel_names) > 1):
        names = header.form.channel_names
        kept = {names[index] for which in items for index in indices_of(which, len(names), header)}
        left_out |= {*names} - kept if kept else set()
    for header in headers:
        names = header.form.channel_names
        if len(names) == 1 and names[0] in left_out:
            raise OperandError(f"--select c={','.join(items)}: {header.name} has only {names[0]}; give another file")


def require_named_axes(header: Header) -> None:
    """Refuse to take pages for one series of frames where they lie along several axes that the file does not name."""
    form = header.form
    if form.page_axes or (form.unknown_axes and form.shape[0] > 1):
        which = "without names" if form.page_axes else "of which it holds or describes only a part"
        raise OperandError(
            f"{header.name} is {form.describe()}, along axes {which}; save it with their names, "
            "or use --along page to take all its pages as one series"
        )


def lagged(header: Header, options: Options) -> tuple[Kept, Kept]:
    """A stack's frames from the lag on, and the frames that many before them."""
    form, lag = header.form, options["lag"]
    lengths = axis_lengths(form, options["layout"][0])
    outer = [name for name in lengths if name != "c"]
    if "along" not in options:
        require_named_axes(header)
    axis = options["along"] or ("t" if "t" in outer else outer[0] if len(outer) == 1 else None)
    if axis is None and (outer or form.paged_channels):
        raise OperandError(f"{header.name} is {form.describe()}; say which axis --lag runs along with --along")
    frames = lengths.get(str(axis), 1) - (axis == "c" and form.alpha)
    if frames <= lag:
        advice = "give a folder or a longer stack" if form.picture else "a stack is a tensor of shape P×H×W×C"
        advice = f"it has the axes {', '.join(lengths)}" if axis and lengths and axis not in lengths else advice
        along = f" along {axis}" * ("along" in options)
        raise OperandError(f"{header.name} is {form.describe()}: too few frames{along} for --lag {lag}; {advice}")
    alpha = tuple(range(frames, lengths[str(axis)]))
    return {str(axis): (*range(lag, frames), *alpha)}, {str(axis): (*range(frames - lag), *alpha)}


def _picked(values: tuple[Any, ...], indices: Sequence[int]) -> tuple[Any, ...]:
    return tuple(values[index] for index in indices) if len(values) > 1 else values


def selected_quant(quant: Quant, axis: int, header: Header, kept: Kept, layout: str) -> Quant:
    """The scales and zero points of the indices that are kept along the quantization's axis."""
    form = header.form
    if form.picture:
        raise OperandError(f"{header.name} is a picture, whose axes --select renumbers; --quant-axis needs it whole")
    for name, position in tensor_axes(len(form.shape), layout).items():
        if name in kept and axis in (position, position - len(form.shape)) and form.shape[axis] == quant.length:
            return quant._replace(
                scales=_picked(quant.scales, kept[name]), zero_points=_picked(quant.zero_points, kept[name])
            )
    return quant


def narrowed(header: Header, kept: Kept, layout: str) -> Header:
    form = header.form
    if not form.picture:
        axes = tensor_axes(len(form.shape), layout)
        lengths = {axes[name]: len(indices) for name, indices in kept.items()}
        shape = tuple(lengths.get(axis, length) for axis, length in enumerate(form.shape))
        return header._replace(form=form._replace(shape=shape))
    outer = {name: len(kept[name]) if name in kept else length for name, length in form.outer_axes}
    named = tuple((name, length) for name, length in outer.items() if length > 1 and name != "page")
    form = form._replace(shape=(prod(outer.values()), *form.shape[1:]), axes=named)
    if "page" in kept:
        each_is_an_extension = form.extensions == header.form.shape[0]
        form = form._replace(page_axes=(), extensions=form.shape[0] if each_is_an_extension else 1)
    if "c" in kept:
        form = _with_channels(form, kept["c"], header.format == "exr")
    return header._replace(form=form, metadata=_narrowed_metadata(header.metadata, kept))


def _narrowed_metadata(metadata: Metadata, kept: Kept) -> Metadata:
    """Narrow what is stated for each page or stage position."""
    if "page" in kept:
        pages = kept["page"]
        metadata = metadata._replace(
            wcs=_picked(metadata.wcs, pages),
            page_unit_names=_picked(metadata.page_unit_names, pages),
            durations=_picked(metadata.durations, pages),
        )
    return metadata._replace(spacing=_picked(metadata.spacing, kept["p"])) if "p" in kept else metadata


def _with_channels(form: Form, channels: Sequence[int], layered: bool) -> Form:
    """Alpha stays alpha if it comes last, after others; so does the A of one layer that is picked from several."""
    names = tuple(form.channel_names[index] for index in channels) if form.channel_names else ()
    alpha = form.alpha and channels[-1] == form.shape[-1] - 1
    of_layer = layered and len({name.rpartition(".")[0] for name in names}) == 1 and names[-1].endswith(".A")
    alpha = (alpha or of_layer) and len(channels) > 1
    units = form.units
    if units:
        terms = [(*zip(units.scales, units.offsets, strict=True), (1.0, 0.0))[index] for index in channels]
        scales, offsets = zip(*terms[: len(channels) - alpha], strict=True)
        units = units._replace(scales=scales, offsets=offsets)
    colours = channels[: len(channels) - alpha]
    unit_names = tuple((*form.unit_names, "")[index] for index in colours) if form.unit_names else ()
    return form._replace(
        shape=(*form.shape[:-1], len(channels)),
        alpha=alpha,
        premultiplied=alpha and (form.premultiplied or of_layer),
        doubtful_alpha=alpha and form.doubtful_alpha,
        paged_channels=form.paged_channels and len(channels) > 1,
        channel_names=names,
        coloured_palette=form.coloured_palette and len(channels) - alpha == 3,
        units=units,
        unit_names=unit_names if any(unit_names) else (),
        bits=None if max(colours) >= form.colours else form.bits,  # alpha is read at the type's full scale
    )
