"""Narrows an input to some indices along its named axes, for --select, --lag and the frames of a stack.

The named axes are "c" for the channels; "p", "t" and "z" for a stack's stage positions, time and depth; and "page" for
pages that have no other name. A selection is first resolved to indices, such as `{"t": (0, 2), "c": (1,)}`.
`narrow_header` then gives the header of what is kept, and `select` gives a source that reads it.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from shlex import quote
from typing import Any, TypeVar

from imgops.core.arrays import Array, Reader, Region, page_numbers, read_pages
from imgops.core.channel_names import channel_names, resolve_selection
from imgops.core.header import Header, ImageSpec, Metadata, Scaling, channel_axis
from imgops.core.option_types import AxisSelection, Quantization
from imgops.core.options import Options
from imgops.core.source import Prepared, Source, SourceSelection, SourceWrapper
from imgops.devices import device_of
from imgops.errors import OperandError

T = TypeVar("T")
KeptIndices = Mapping[str, tuple[int, ...]]  # for each axis that is narrowed, its indices in the order wanted

_MOST_LISTED_NAMES = 20  # of channels, in a message


# Named axes


def tensor_axes(rank: int, layout: str) -> dict[str, int]:
    """Return the positions of a tensor's named axes: it has "c" at rank 3 or more, and "page" at rank 4 or more."""
    positions = {}
    if rank >= 4:
        positions["page"] = 0
    if rank >= 3:
        positions["c"] = channel_axis(rank, layout)
    return positions


def axis_lengths(spec: ImageSpec, layout: str = "nhwc") -> dict[str, int]:
    """Return the length of each named axis that is longer than 1."""
    if spec.is_image:
        lengths = dict(spec.outer_axes) | {"c": spec.shape[-1]}
    else:
        lengths = {name: spec.shape[axis] for name, axis in tensor_axes(len(spec.shape), layout).items()}
    return {name: length for name, length in lengths.items() if length > 1}


def list_along_options(axes: Iterable[str]) -> str:
    """Return the choice among these axes for a message, such as "--along t or --along z"."""
    return " or ".join(f"--along {axis}" for axis in axes)


def require_named_axes(header: Header) -> None:
    """Raise an OperandError if a file's pages lie along several axes that it does not name, and so are not a series."""
    spec = header.spec
    if spec.unnamed_axis_lengths or (spec.has_unknown_axes and spec.shape[0] > 1):
        which = "without names" if spec.unnamed_axis_lengths else "of which it holds or describes only a part"
        raise OperandError(
            f"{header.name} is {spec.describe()}, along axes {which}; save it with their names, "
            "or use --along page to take all its pages as one series"
        )


# From options to indices


def resolve_selections(header: Header, selections: Sequence[AxisSelection], layout: str) -> KeptIndices:
    """Return the indices that --select keeps of an input. Selections along axes that it lacks are skipped."""
    lengths = axis_lengths(header.spec, layout)
    kept = {}
    for axis, items in selections:
        if axis not in lengths:
            continue
        indices: list[int] = []
        for item in items:
            matches = resolve_selection(item, lengths[axis], header if axis == "c" else None)
            if not matches:
                names = channel_names(header) if axis == "c" else ()
                listed_names = "".join(f", {name}" for name in names[:_MOST_LISTED_NAMES] if name)
                raise OperandError(
                    f"--select {axis}={item}: {header.name} does not have that; "
                    f"along {axis}, choose from 0 to {lengths[axis] - 1}{listed_names}"
                )
            indices += matches
        kept[axis] = tuple(indices)
    return kept


def require_selected_axes(headers: Sequence[Header], options: Options) -> None:
    """Raise an OperandError if a --select or --page applies to none of the operands."""
    a = headers[0]
    for axis, items in options.select:
        if axis == "c":
            _require_no_excluded_channel(headers, items)
        if not _selection_applies(axis, items, headers, options):
            axes = list(axis_lengths(a.spec, options.layout[0]))
            if a.spec.parts:
                axes.append("part")
            advice = "select along one of those, or leave it out" if axes else "leave it out"
            raise OperandError(
                f"--select {axis}={','.join(items)}: no operand has that axis, and "
                f"{a.name} has {', '.join(axes) or 'only rows and columns'}; {advice}"
            )
    if options.page and all(header.page is None for header in headers):
        raise OperandError(f"--page {options.page}: {a.name} has only one page; leave --page out")


def _selection_applies(axis: str, items: Sequence[str], headers: Sequence[Header], options: Options) -> bool:
    """Return whether some input has the axis that a --select names, or has just the channels that it names."""
    if any(axis in axis_lengths(header.spec, layout) for header in headers for layout in options.layout):
        return True
    if axis in ("c", "part") and options.flat is not None:  # the flats and darks may have it
        return True
    if axis == "part":
        return any(header.spec.parts or _selects_primary_image(header, items) for header in headers)
    return axis == "c" and any(header.spec.channel_names == items for header in headers)


def _selects_primary_image(header: Header, items: Sequence[str]) -> bool:
    """Return whether --select part= asks for the unnamed image of a FITS file, so as to leave any tables out."""
    return header.metadata.tables is not None and all(item.upper() in ("0", "PRIMARY", "UNNAMED") for item in items)


def _require_no_excluded_channel(headers: Sequence[Header], items: Sequence[str]) -> None:
    """Raise an OperandError if a file's only channel is one that --select c= leaves out of another file.

    A file of one channel is never narrowed, so it would otherwise be used in place of the channel that was asked for.
    """
    excluded: set[str] = set()
    for header in headers:
        names = header.spec.channel_names
        if len(names) > 1:
            selected = {names[index] for item in items for index in resolve_selection(item, len(names), header)}
            if selected:
                excluded |= set(names) - selected
    for header in headers:
        names = header.spec.channel_names
        if len(names) == 1 and names[0] in excluded:
            raise OperandError(f"--select c={','.join(items)}: {header.name} has only {names[0]}; give another file")


def find_lag_indices(header: Header, lag: int, options: Options) -> tuple[KeptIndices, KeptIndices]:
    """Return the indices that --lag takes from one stack: `frames[lag:]` as A, and `frames[:-lag]` as B."""
    spec = header.spec
    lengths = axis_lengths(spec, options.layout[0])
    axis = options.along or _default_lag_axis(header, lengths)

    frames = lengths.get(axis, 1) if axis else 1
    if axis == "c" and spec.has_alpha:
        frames -= 1
    if frames <= lag:
        advice = _advise_on_few_frames(spec, axis, lengths, lag)
        along = f" along {axis}" if options.along else ""
        raise OperandError(f"{header.name} is {spec.describe()}: too few frames{along} for --lag {lag}; {advice}")

    assert axis  # without an axis there is only one frame, which was refused above
    alpha = tuple(range(frames, lengths[axis]))  # if the frames are channels, A and B both keep any alpha
    return {axis: (*range(lag, frames), *alpha)}, {axis: (*range(frames - lag), *alpha)}


def _advise_on_few_frames(spec: ImageSpec, axis: str | None, lengths: Mapping[str, int], lag: int) -> str:
    """Return the way out for a stack that is too short for --lag along `axis`, or that lacks the axis."""
    if not spec.is_image and len(spec.shape) == 3 and spec.shape[0] > lag:
        # Rank 3 is taken for one image with channels, and only nchw makes its first axis one that has a name.
        return "if it is N×H×W, give --layout nchw --along c"
    long_enough = [name for name, length in lengths.items() if length > lag and name != "c"]
    if axis not in lengths and long_enough:
        return f"give {list_along_options(long_enough)}"
    if axis in lengths and lag > 1:
        return "give a smaller --lag or a longer stack"
    return "give a folder or a longer stack" if spec.is_image else "give a tensor of shape N×H×W×C"


def _default_lag_axis(header: Header, lengths: Mapping[str, int]) -> str | None:
    """Return the axis of --lag without --along: time, or else the only outer axis, or None for a single image."""
    require_named_axes(header)
    outer = [name for name in lengths if name != "c"]
    if "t" in outer:
        return "t"
    if len(outer) == 1:
        return outer[0]
    if outer or header.spec.channels_are_pages:
        raise OperandError(
            f"{header.name} is {header.spec.describe()}; "
            f"say which axis --lag runs along, with {list_along_options(lengths)}"
        )
    return None


# Narrowing what describes the samples


def narrow_header(header: Header, kept: KeptIndices, layout: str) -> Header:
    """Return the header of an input that has only the kept indices."""
    spec = header.spec
    if not spec.is_image:
        positions = tensor_axes(len(spec.shape), layout)
        new_lengths = {positions[name]: len(indices) for name, indices in kept.items()}
        shape = tuple(new_lengths.get(axis, length) for axis, length in enumerate(spec.shape))
        return header._replace(spec=spec._replace(shape=shape))

    outer_lengths = {name: len(kept[name]) if name in kept else length for name, length in spec.outer_axes}
    pages = prod(outer_lengths.values())
    named_axes = tuple((name, length) for name, length in outer_lengths.items() if length > 1 and name != "page")
    spec = spec._replace(shape=(pages, *spec.shape[1:]), named_axes=named_axes)
    if "page" in kept:
        pages_are_extensions = spec.fits_extension_count == header.spec.shape[0]
        spec = spec._replace(unnamed_axis_lengths=(), fits_extension_count=pages if pages_are_extensions else 1)
    if "c" in kept:
        spec = _narrow_channels(spec, kept["c"], has_layers=header.format == "exr")
    return header._replace(spec=spec, metadata=_narrow_metadata(header.metadata, kept))


def _narrow_channels(spec: ImageSpec, channels: Sequence[int], has_layers: bool) -> ImageSpec:
    """Return the spec of an image that has only these channels.

    If several channels are kept, the last is alpha if it was the image's alpha. It is alpha too if all the channels
    belong to one EXR layer, as "diffuse.R" and "diffuse.A" do, and it is that layer's A.
    """
    names = tuple(spec.channel_names[index] for index in channels) if spec.channel_names else ()
    ends_in_image_alpha = spec.has_alpha and channels[-1] == spec.shape[-1] - 1
    is_one_layer = has_layers and len({name.rpartition(".")[0] for name in names}) == 1
    ends_in_layer_alpha = is_one_layer and names[-1].endswith(".A")
    has_alpha = (ends_in_image_alpha or ends_in_layer_alpha) and len(channels) > 1
    colours = channels[:-1] if has_alpha else channels

    # The image's alpha may be selected as a colour. It has no unit, and it is read at the type's full scale.
    unit_names = tuple((*spec.unit_names, "")[index] for index in colours) if spec.unit_names else ()
    has_alpha_as_colour = max(colours) >= spec.colour_count
    return spec._replace(
        shape=(*spec.shape[:-1], len(channels)),
        has_alpha=has_alpha,
        premultiplied=has_alpha and (spec.premultiplied or ends_in_layer_alpha),
        alpha_is_doubtful=has_alpha and spec.alpha_is_doubtful,
        channels_are_pages=spec.channels_are_pages and len(channels) > 1,
        channel_names=names,
        has_coloured_palette=spec.has_coloured_palette and len(colours) == 3,
        scaling=_narrow_scaling(spec.scaling, colours) if spec.scaling else None,
        unit_names=unit_names if any(unit_names) else (),
        bits=None if has_alpha_as_colour else spec.bits,
    )


def _narrow_scaling(scaling: Scaling, channels: Sequence[int]) -> Scaling:
    """Return the scales and offsets of these channels. The alpha, which follows the colours, has 1 and 0."""
    scales, offsets = (*scaling.scales, 1.0), (*scaling.offsets, 0.0)
    return scaling._replace(
        scales=tuple(scales[index] for index in channels), offsets=tuple(offsets[index] for index in channels)
    )


def _narrow_metadata(metadata: Metadata, kept: KeptIndices) -> Metadata:
    """Return the metadata with only the entries of the kept pages and stage positions."""
    if "page" in kept:
        pages = kept["page"]
        metadata = metadata._replace(
            wcs=_take(metadata.wcs, pages),
            page_unit_names=_take(metadata.page_unit_names, pages),
            durations=_take(metadata.durations, pages),
        )
    if "p" in kept:
        metadata = metadata._replace(spacing=_take(metadata.spacing, kept["p"]))
    return metadata


def narrow_quantization(quant: Quantization, axis: int, header: Header, kept: KeptIndices, layout: str) -> Quantization:
    """Return the scales and zero points of the indices that are kept along `axis`, the value of --quant-axis."""
    spec = header.spec
    if spec.is_image:
        raise OperandError(
            f"{header.name} is an image, whose axes --select renumbers, so --quant-axis cannot follow them; "
            f"leave --select out, or first make it a tensor with imgops convert {quote(header.name)} -o image.npy"
        )
    rank = len(spec.shape)
    for name, position in tensor_axes(rank, layout).items():
        is_quant_axis = axis in (position, position - rank)  # it may be counted from the end
        if name in kept and is_quant_axis and spec.shape[axis] == quant.length:
            indices = kept[name]
            return quant._replace(scales=_take(quant.scales, indices), zero_points=_take(quant.zero_points, indices))
    return quant


def _take(values: tuple[T, ...], indices: Sequence[int]) -> tuple[T, ...]:
    """Return the values at these indices. A single value holds for all indices, and is returned as it is."""
    return tuple(values[index] for index in indices) if len(values) > 1 else values


# Narrowing the samples


def select(source: Source, kept: KeptIndices, layout: str) -> Source:
    """Return a source that has only the kept indices. Its validity mask, if any, is narrowed too."""
    return _SelectedSource(source, kept, layout) if kept else source


def trace_selection(source: Source) -> tuple[Source, KeptIndices]:
    """Undo every `select` and preparation: return the original source, and which of its indices `source` has."""
    if isinstance(source.derived_from, Prepared):
        original, kept = trace_selection(source.derived_from.source)
        return original, {**kept, "c": ()} if source.derived_from.merges_channels else kept
    if not isinstance(source.derived_from, SourceSelection):
        return source, {}
    original, earlier = trace_selection(source.derived_from.source)
    later = source.derived_from.kept
    composed = {axis: tuple(earlier[axis][index] for index in later[axis]) for axis in later if axis in earlier}
    return original, {**earlier, **later, **composed}


class _SelectedSource(SourceWrapper):
    """A source that reads some of another source's pages and channels."""

    def __init__(self, source: Source, kept: KeptIndices, layout: str) -> None:
        self._kept = kept
        self._layout = layout
        self._indices_by_axis = _indices_by_stored_axis(source.header.spec, kept, layout)
        super().__init__(source, narrow_header(source.header, kept, layout))
        self.derived_from = SourceSelection(source, kept, layout)

    def wrap(self, related: Source) -> Source:
        """Return the same selection from another view of the image, such as the premultiplied one."""
        return _SelectedSource(related, self._kept, self._layout)

    def wrap_mask(self, mask: Source) -> Source:
        """Return the same pages of the validity mask. It has one channel for the whole pixel, so "c" is skipped."""
        return select(mask, {axis: indices for axis, indices in self._kept.items() if axis != "c"}, self._layout)

    def wrap_device_array(self, array: Any) -> Any:
        """Return the selection from an array of another library, without moving it off its device."""
        device = device_of(array)
        return device.take_indices(array, self._indices_by_axis)

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region of the selection from the inner source."""
        read_inner = self.inner.reader(threads)

        def read(region: Region) -> Array:
            # Along the first axis only the wanted pages are read. Along any other, the span from the lowest to the
            # highest wanted index is read, and the wanted ones are taken from that.
            wanted = {axis: indices[region[axis]] for axis, indices in self._indices_by_axis.items()}
            pages = wanted.pop(0, None)
            spans = [
                slice(min(wanted[axis]), max(wanted[axis]) + 1) if axis in wanted else span
                for axis, span in enumerate(region)
            ]
            samples = read_pages(read_inner, pages, tuple(spans[1:])) if pages else read_inner(tuple(spans))
            for axis, indices in wanted.items():
                if indices != tuple(range(spans[axis].start, spans[axis].stop)):
                    samples = samples.take([index - spans[axis].start for index in indices], axis)
            return samples

        return read


def _indices_by_stored_axis(spec: ImageSpec, kept: KeptIndices, layout: str) -> dict[int, tuple[int, ...]]:
    """Return the kept indices by the position of their axis. An image's outer axes become one list of page numbers."""
    if not spec.is_image:
        positions = tensor_axes(len(spec.shape), layout)
        return {positions[name]: indices for name, indices in kept.items()}

    page_axis, channels_axis = 0, 3
    outer_lengths = dict(spec.outer_axes) or {"page": 1}
    outer_indices = [kept.get(name, range(length)) for name, length in outer_lengths.items()]
    indices_by_axis = {page_axis: tuple(page_numbers(outer_indices, tuple(outer_lengths.values())))}
    if "c" in kept:
        indices_by_axis[channels_axis] = kept["c"]
    return indices_by_axis
