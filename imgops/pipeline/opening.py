"""Opens a job's inputs: its operands, and the pictures that its options name."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

from imgops.core.arrays import full_region
from imgops.core.cache import Cache
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import FrameSet, InputFile, InputInfo, Role
from imgops.core.option_values import Quantization
from imgops.core.options import Options, ReadOptions
from imgops.core.source import ArraySource, Source, cached_in_memory
from imgops.errors import OperandError, UsageError
from imgops.io.formats import choose_page, open_source
from imgops.ops.base import Operation
from imgops.pipeline.plan.broadcasting import array_shape
from imgops.pipeline.selection import lagged, origin_of, require_axes, select, selected, selected_quant

Origin = InputFile | Source  # a file, or samples in memory
Opened = tuple[InputInfo, Source]
_KEPT_BYTES = 96 << 20  # a common input that is larger and can stream is read anew for each job


def _open(origin: Origin, options: ReadOptions) -> Source:
    return open_source(origin, options) if isinstance(origin, InputFile) else choose_page(origin, options)


def _in_memory(source: Source) -> Source:
    """All that the source has, so that its file can be closed."""
    kept = ArraySource(source.header, source.reader()(full_region(source.header.spec.shape)))
    kept.mask, kept.premultiplied = (view and _in_memory(view) for view in (source.mask, source.premultiplied))
    return kept


def _kept(origin: Origin, options: ReadOptions, cache: Cache, before_workers: bool = False) -> Source:
    """An input that every job has."""

    def keep() -> Source:
        source = _open(origin, options)
        if source.device_array is not None:
            return source
        # Workers that are forked share a file's position, so they cannot each decode one that was opened before.
        if source.header.spec.nbytes > _KEPT_BYTES and (source.streams or not before_workers):
            cache.files.callback(source.close)
            return source if source.streams else cached_in_memory(source, 1)  # not decoded before its need is weighed
        with closing(source):
            return _in_memory(source)

    return cache.once((origin, options), keep)


def _narrowed(source: Source, options: Options, axes: Sequence[str] | None = None) -> Source:
    """What --select keeps of it, along any axis or only these."""
    selections = [each for each in options.select if axes is None or each.axis in axes]
    layout = options.layout[0]
    return select(source, selected(source.header, selections, layout), layout) if selections else source


def require_one_part(source: Source) -> None:
    if len(parts := source.header.spec.parts) > 1:
        raise OperandError(
            f"{source.header.name} has the parts {', '.join(parts)}, which are different things; "
            f"pick one with --select part={parts[0]} or --page"
        )


def _shaped(sources: Sequence[Source], options: Options) -> list[Source]:
    """A dump without a shape takes that of another operand, in its own layout."""
    layouts = [options.layout_of(position) for position in range(len(sources))]
    model = next((i for i, source in enumerate(sources) if not source.header.spec.shapeless), None)
    if model is None:
        return list(sources)
    return [
        source.reshaped(array_shape(sources[model].header.spec, layout, layouts[model]))
        if source.header.spec.shapeless
        else source
        for source, layout in zip(sources, layouts, strict=True)
    ]


def _with_stored_colours(sources: Sequence[Source], options: Options) -> list[Source]:
    """Leave a TIFF's associated alpha in its colours where it meets an EXR, or is written as one.

    Dividing it out and multiplying it in again would round twice, and lose the colour under an alpha of 0.
    """
    meets_exr = options.format == "exr" or any(source.header.spec.premultiplied for source in sources)
    if options.alpha_channel == "keep" and meets_exr:
        return [source.premultiplied or source for source in sources]
    return list(sources)


def _open_operands(
    origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache, read_options: ReadOptions
) -> list[Source]:
    """Open the operands that are not numbers, and apply --select. Under --lag, one stack gives both A and B."""
    sources = []
    for position, origin in enumerate(origins):
        own = read_options._replace(raw=options.raw[-1]) if position and options.raw else read_options
        if not isinstance(origin, InputFile):
            sources.append(choose_page(origin, own))
        elif origin in cache.common and not options.raw:
            sources.append(_kept(origin, own, cache))
        else:
            sources.append(files.enter_context(closing(open_source(origin, own))))
    if options.raw:
        sources = _shaped(sources, options)
    sources = _with_stored_colours(sources, options)
    if options.select or options.page is not None:
        require_axes([source.header for source in sources], options)
        sources = [_narrowed(source, options.for_operand(position)) for position, source in enumerate(sources)]
    if options.lag and len(sources) == 1:
        return [select(sources[0], kept, options.layout[0]) for kept in lagged(sources[0].header, options.lag, options)]
    if options.lag and options.along:
        raise UsageError("--along is for a stack; in a folder, --lag runs along the files")
    return sources


def open_operands(
    operation: Operation[Any], origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache
) -> list[Source]:
    """Open the operands that are not numbers, in the way that the operation needs, and return their sources."""
    read_options = options.for_reading()
    if not operation.detects_any_difference:
        sources = _open_operands(origins, options, files, cache, read_options)
    else:
        if not options.ignores("tables") and all(each.axis != "part" for each in options.select):
            read_options = read_options._replace(hash_table_cells=True)
        sources = _open_operands(origins, options, files, cache, read_options)
        # Against a file of floats, float32 is right: that is what a converted copy holds.
        if len(sources) > 1 and all(source.header.spec.merges_values for source in sources):
            sources = _open_operands(origins, options, files, cache, read_options._replace(scale_in_float64=True))
    return sources


def with_selected_quantization(options: Options, sources: Sequence[Source]) -> Options:
    """Return the options with only those scales and zero points that belong to the indices that --select keeps."""

    def selected_part(quant: Quantization | None, position: int) -> Quantization | None:
        if quant is None or quant.length == 1 or options.quant_axis is None or position >= len(sources):
            return quant
        origin, kept = origin_of(sources[position])
        return (
            selected_quant(quant, options.quant_axis, origin.header, kept, options.layout_of(position))
            if kept
            else quant
        )

    return options._replace(quant_a=selected_part(options.quant_a, 0), quant_b=selected_part(options.quant_b, 1))


def share_decoding(sources: list[Source]) -> list[Source]:
    """Of two files with the same bytes only one is decoded, which finds any damage in both."""
    if len(sources) == 2 and sources[0].file_bytes is not None:
        a, b = sources
        if a.file_bytes == b.file_bytes and a.header.spec == b.header.spec:
            return [a, a]
        a.pair_with(b)
    return sources


def is_grey(spec: ImageSpec) -> bool:
    return spec.colours == 1 if spec.is_image else len(spec.shape) < 3 or spec.shape[-1] == 1


@contextmanager
def _frames_file(origin: Origin, options: Options, axes: Sequence[str] | None = None) -> Iterator[Source]:
    source = _open(origin, options.for_reading())
    with closing(source) if isinstance(origin, InputFile) else nullcontext():  # what is in memory is opened only once
        require_one_part(source)
        yield _narrowed(_with_stored_colours([source], options)[0], options, axes)


def open_frames(frames: FrameSet, options: Options, files: ExitStack) -> Opened:
    """What `combine` is given, as one input."""
    from imgops.pipeline.frames.scan import combined

    options = options.for_operand(0)
    openers = [partial(_frames_file, origin, options) for origin in frames.origins]
    return combined(frames.name, openers, len(openers) == 1 and not frames.listed, options, files)


def _averaged(role: Role, frames: FrameSet, options: Options, cache: Cache, grey: bool) -> Opened:
    def average(over_channels: bool) -> Opened:
        from imgops.pipeline.frames.scan import averaged

        openers = [
            partial(_frames_file, origin, options._replace(page=None, format=None), ["c"]) for origin in frames.origins
        ]
        return averaged(role, frames.name, openers, over_channels, options, cache.files)

    given, mean = cache.once(role, partial(average, False))
    # tifffile calls the pages of any ImageJ stack channels, so beside a grey A unmarked ones are frames too.
    spec = given.header.spec
    if grey and spec.paged_channels and not any(spec.channel_names) and not spec.marked_channels:
        return cache.once((role, "grey"), partial(average, True))
    return given, mean


def open_option_images(options: Options, cache: Cache, grey: bool = False) -> list[Opened]:
    """The pictures that options name. `grey` says that A is."""
    masks = [
        _narrowed(_kept(area, options.for_reading(), cache, before_workers=True), options, ("p", "t", "z", "page"))
        for area in options.ignore
        if isinstance(area, InputFile | Source)
    ]
    fields = [_averaged(role, frames, options, cache, grey) for role, frames in options.calibration_frames]
    return [(InputInfo("ignore", mask.header), mask) for mask in masks] + fields


def open_option_images_for(a: Header, options: Options, cache: Cache) -> list[Opened]:
    """Open the images that options name for a job on A, and refuse a flat or dark that does not pair with A."""
    from imgops.pipeline.frames.agreement import require_field_to_pair

    opened = open_option_images(options, cache, is_grey(a.spec))
    for info, _ in opened:
        if info.role != "ignore":
            require_field_to_pair(a, info)
    return opened
