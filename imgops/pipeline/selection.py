"""Narrowing an input along its named axes: for --select, --lag and frames."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from imgops.core.arrays import Array, Reader, Region, page_numbers, read_pages
from imgops.core.channel_names import channel_names, indices_of
from imgops.core.header import Header, ImageSpec, Metadata, channel_axis
from imgops.core.option_values import AxisSelection, Quantization
from imgops.core.options import Options
from imgops.core.source import Source, SourceSelection, SourceWrapper
from imgops.devices import device_of
from imgops.errors import OperandError

Kept = Mapping[str, tuple[int, ...]]  # for each axis that is narrowed, its indices in the order wanted


def tensor_axes(rank: int, layout: str) -> dict[str, int]:
    """Where a tensor has the axes that have names."""
    channels = {"c": channel_axis(rank, layout)} if rank >= 3 else {}
    return ({"page": 0} if rank >= 4 else {}) | channels


def axis_lengths(spec: ImageSpec, layout: str = "nhwc") -> dict[str, int]:
    """Its axes that are longer than 1, by name."""
    if spec.is_image:
        lengths = dict(spec.outer_axes) | {"c": spec.shape[-1]}
    else:
        lengths = {name: spec.shape[axis] for name, axis in tensor_axes(len(spec.shape), layout).items()}
    return {name: length for name, length in lengths.items() if length > 1}


def selected(header: Header, selections: Sequence[AxisSelection], layout: str) -> Kept:
    """What --select keeps of the axes that this input has."""
    lengths, kept = axis_lengths(header.spec, layout), {}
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
    for axis, items in options.select:
        has = [axis in axis_lengths(each.spec, layout) for each in headers for layout in options.layout]
        has.append(axis == "part" and any(each.spec.parts or _is_only_image(each, items) for each in headers))
        has.append(axis in ("c", "part") and options.flat is not None)  # the flats and darks may have it
        if axis == "c":
            has += [each.spec.channel_names == items for each in headers]
            _refuse_another_channel(headers, items)
        if not any(has):
            own = ", ".join(
                [*axis_lengths(headers[0].spec, options.layout[0]), *["part"] * bool(headers[0].spec.parts)]
            )
            raise OperandError(
                f"--select {axis}={','.join(items)}: no operand has that axis; "
                f"{headers[0].name} has {own or 'only rows and columns'}"
            )
    if options.page and all(each.page is None for each in headers):
        raise OperandError(f"--page {options.page}: {headers[0].name} has only one page; leave --page out")


def _is_only_image(header: Header, items: Sequence[str]) -> bool:
    """Return whether --select part= asks for the unnamed image of a FITS file, so as to leave any tables out."""
    return header.metadata.tables is not None and all(which.upper() in ("0", "PRIMARY", "UNNAMED") for which in items)


def _refuse_another_channel(headers: Sequence[Header], items: Sequence[str]) -> None:
    """A file of one channel is not narrowed, so it must not be named as one that --select leaves out of another."""
    left_out: set[str] = set()
    for header in (each for each in headers if len(each.spec.channel_names) > 1):
        names = header.spec.channel_names
        kept = {names[index] for which in items for index in indices_of(which, len(names), header)}
        left_out |= {*names} - kept if kept else set()
    for header in headers:
        names = header.spec.channel_names
        if len(names) == 1 and names[0] in left_out:
            raise OperandError(f"--select c={','.join(items)}: {header.name} has only {names[0]}; give another file")


def require_named_axes(header: Header) -> None:
    """Refuse to take pages for one series of frames where they lie along several axes that the file does not name."""
    spec = header.spec
    if spec.page_axes or (spec.unknown_axes and spec.shape[0] > 1):
        which = "without names" if spec.page_axes else "of which it holds or describes only a part"
        raise OperandError(
            f"{header.name} is {spec.describe()}, along axes {which}; save it with their names, "
            "or use --along page to take all its pages as one series"
        )


def lagged(header: Header, lag: int, options: Options) -> tuple[Kept, Kept]:
    """A stack's frames from the lag on, and the frames that many before them."""
    spec = header.spec
    lengths = axis_lengths(spec, options.layout[0])
    outer = [name for name in lengths if name != "c"]
    if not options.along:
        require_named_axes(header)
    axis = options.along or ("t" if "t" in outer else outer[0] if len(outer) == 1 else None)
    if axis is None and (outer or spec.paged_channels):
        raise OperandError(f"{header.name} is {spec.describe()}; say which axis --lag runs along with --along")
    frames = lengths.get(str(axis), 1) - (axis == "c" and spec.alpha)
    if frames <= lag:
        advice = "give a folder or a longer stack" if spec.is_image else "a stack is a tensor of shape P×H×W×C"
        advice = f"it has the axes {', '.join(lengths)}" if axis and lengths and axis not in lengths else advice
        along = f" along {axis}" if options.along else ""
        raise OperandError(f"{header.name} is {spec.describe()}: too few frames{along} for --lag {lag}; {advice}")
    alpha = tuple(range(frames, lengths[str(axis)]))
    return {str(axis): (*range(lag, frames), *alpha)}, {str(axis): (*range(frames - lag), *alpha)}


def _picked(values: tuple[Any, ...], indices: Sequence[int]) -> tuple[Any, ...]:
    return tuple(values[index] for index in indices) if len(values) > 1 else values


def selected_quant(quant: Quantization, axis: int, header: Header, kept: Kept, layout: str) -> Quantization:
    """The scales and zero points of the indices that are kept along the quantization's axis."""
    spec = header.spec
    if spec.is_image:
        raise OperandError(f"{header.name} is a picture, whose axes --select renumbers; --quant-axis needs it whole")
    for name, position in tensor_axes(len(spec.shape), layout).items():
        if name in kept and axis in (position, position - len(spec.shape)) and spec.shape[axis] == quant.length:
            return quant._replace(
                scales=_picked(quant.scales, kept[name]), zero_points=_picked(quant.zero_points, kept[name])
            )
    return quant


def narrowed(header: Header, kept: Kept, layout: str) -> Header:
    spec = header.spec
    if not spec.is_image:
        axes = tensor_axes(len(spec.shape), layout)
        lengths = {axes[name]: len(indices) for name, indices in kept.items()}
        shape = tuple(lengths.get(axis, length) for axis, length in enumerate(spec.shape))
        return header._replace(spec=spec._replace(shape=shape))
    outer = {name: len(kept[name]) if name in kept else length for name, length in spec.outer_axes}
    named = tuple((name, length) for name, length in outer.items() if length > 1 and name != "page")
    spec = spec._replace(shape=(prod(outer.values()), *spec.shape[1:]), axes=named)
    if "page" in kept:
        each_is_an_extension = spec.extensions == header.spec.shape[0]
        spec = spec._replace(page_axes=(), extensions=spec.shape[0] if each_is_an_extension else 1)
    if "c" in kept:
        spec = _with_channels(spec, kept["c"], header.format == "exr")
    return header._replace(spec=spec, metadata=_narrowed_metadata(header.metadata, kept))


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


def _with_channels(spec: ImageSpec, channels: Sequence[int], layered: bool) -> ImageSpec:
    """Alpha stays alpha if it comes last, after others; so does the A of one layer that is picked from several."""
    names = tuple(spec.channel_names[index] for index in channels) if spec.channel_names else ()
    alpha = spec.alpha and channels[-1] == spec.shape[-1] - 1
    of_layer = layered and len({name.rpartition(".")[0] for name in names}) == 1 and names[-1].endswith(".A")
    alpha = (alpha or of_layer) and len(channels) > 1
    units = spec.scaling
    if units:
        terms = [(*zip(units.scales, units.offsets, strict=True), (1.0, 0.0))[index] for index in channels]
        scales, offsets = zip(*terms[: len(channels) - alpha], strict=True)
        units = units._replace(scales=scales, offsets=offsets)
    colours = channels[: len(channels) - alpha]
    unit_names = tuple((*spec.unit_names, "")[index] for index in colours) if spec.unit_names else ()
    return spec._replace(
        shape=(*spec.shape[:-1], len(channels)),
        alpha=alpha,
        premultiplied=alpha and (spec.premultiplied or of_layer),
        doubtful_alpha=alpha and spec.doubtful_alpha,
        paged_channels=spec.paged_channels and len(channels) > 1,
        channel_names=names,
        coloured_palette=spec.coloured_palette and len(channels) - alpha == 3,
        scaling=units,
        unit_names=unit_names if any(unit_names) else (),
        bits=None if max(colours) >= spec.colours else spec.bits,  # alpha is read at the type's full scale
    )


# MERGED:
# Some of a source's pages and channels, as a source.


class _Selected(SourceWrapper):
    """Some of another source's pages and channels."""

    def __init__(self, source: Source, kept: Kept, layout: str) -> None:
        self._kept, self._layout = kept, layout
        spec = source.header.spec
        if spec.is_image:
            outer = dict(spec.outer_axes) or {"page": 1}
            pages = page_numbers(
                [kept.get(name, range(length)) for name, length in outer.items()], tuple(outer.values())
            )
            self._indices = {0: tuple(pages)} | ({3: kept["c"]} if "c" in kept else {})
        else:
            self._indices = {tensor_axes(len(spec.shape), layout)[name]: indices for name, indices in kept.items()}
        super().__init__(source, narrowed(source.header, kept, layout))
        self.derived_from = SourceSelection(source, kept, layout)

    def wrap(self, view: Source) -> Source:
        return _Selected(view, self._kept, self._layout)

    def wrap_mask(self, mask: Source) -> Source:
        # A mask has one channel, for the whole pixel.
        return select(mask, {axis: indices for axis, indices in self._kept.items() if axis != "c"}, self._layout)

    def apply_on_device(self, array: Any) -> Any:
        device: Any = device_of(array)
        return device.taken(array, self._indices)

    def reader(self, threads: int = 1) -> Reader:
        read_all = self.inner.reader(threads)

        def read(region: Region) -> Array:
            wanted = {axis: indices[region[axis]] for axis, indices in self._indices.items()}
            pages = wanted.pop(0, None)
            spans = [
                slice(min(wanted[i]), max(wanted[i]) + 1) if i in wanted else part for i, part in enumerate(region)
            ]
            samples = read_pages(read_all, pages, tuple(spans[1:])) if pages else read_all(tuple(spans))
            for axis, indices in wanted.items():
                if indices != tuple(range(spans[axis].start, spans[axis].stop)):
                    samples = samples.take([index - spans[axis].start for index in indices], axis)
            return samples

        return read


def select(source: Source, kept: Kept, layout: str) -> Source:
    """The source with only these indices along these axes. Its mask, if it has one, is narrowed with it."""
    return _Selected(source, kept, layout) if kept else source


def origin_of(source: Source) -> tuple[Source, Kept]:
    """The source that this one was narrowed from, perhaps in several steps, and what it keeps of that."""
    if not isinstance(source.derived_from, SourceSelection):
        return source, {}
    origin, earlier = origin_of(source.derived_from.source)
    later = source.derived_from.kept
    within = {axis: tuple(earlier[axis][index] for index in later[axis]) for axis in later if axis in earlier}
    return origin, {**earlier, **later, **within}
