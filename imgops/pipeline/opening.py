"""Opens a job's inputs: its operands, the frames that it combines, and the images that its options name.

Opening applies the options that change what an input is: --page, --raw, --select and --lag. An input that every job of
a batch has, such as a mask or a flat, is opened once and kept in the batch's cache.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

from imgops.core.arrays import full_region
from imgops.core.cache import Cache
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import FrameSet, InputFile, InputInfo, Role
from imgops.core.option_types import Quantization
from imgops.core.options import Options, ReadOptions
from imgops.core.source import ArraySource, Source, cached_in_memory
from imgops.errors import OperandError, UsageError
from imgops.io.formats import choose_page, open_source
from imgops.ops.base import Operation
from imgops.pipeline.plan.broadcasting import array_shape
from imgops.pipeline.selection import (
    find_lag_indices,
    narrow_quantization,
    require_selected_axes,
    resolve_selections,
    select,
    trace_selection,
)

Origin = InputFile | Source  # a file, or samples in memory
OpenedInput = tuple[InputInfo, Source]

_KEPT_BYTES = 96 << 20  # a common input that is larger than this and can stream is read again for each job


# Operands


def open_operands(
    operation: Operation[Any], origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache
) -> list[Source]:
    """Open the operands that are not numbers, in the way that the operation needs, and return their sources."""
    read_options = options.for_reading()
    if not operation.detects_any_difference:
        return _open_and_select(origins, options, files, cache, read_options)

    if not options.ignores("tables") and all(selection.axis != "part" for selection in options.select):
        read_options = read_options._replace(hash_table_cells=True)
    sources = _open_and_select(origins, options, files, cache, read_options)
    # If float32 could merge different values in every file, open them again to be scaled in float64. Against a file of
    # floats, float32 is right: that is what a converted copy holds.
    if len(sources) > 1 and all(source.header.spec.merges_values for source in sources):
        return _open_and_select(origins, options, files, cache, read_options._replace(scale_in_float64=True))
    return sources


def _open_and_select(
    origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache, read_options: ReadOptions
) -> list[Source]:
    """Open the operands, apply --select, and return their sources. Under --lag, one stack gives both A and B."""
    sources = []
    for position, origin in enumerate(origins):
        operand_options = read_options._replace(raw=options.raw[-1]) if position and options.raw else read_options
        if not isinstance(origin, InputFile):
            sources.append(choose_page(origin, operand_options))
        elif origin in cache.common and not options.raw:
            sources.append(_open_common_input(origin, operand_options, cache))
        else:
            sources.append(files.enter_context(closing(open_source(origin, operand_options))))

    if options.raw:
        sources = _reshape_raw_dumps(sources, options)
    sources = _prefer_premultiplied(sources, options)
    if options.select or options.page is not None:
        require_selected_axes([source.header for source in sources], options)
        sources = [_apply_select(source, options.for_operand(position)) for position, source in enumerate(sources)]

    if options.lag and len(sources) == 1:
        stack = sources[0]
        return [select(stack, kept, options.layout[0]) for kept in find_lag_indices(stack.header, options.lag, options)]
    if options.lag and options.along:
        raise UsageError("--along is for a stack; in a folder, --lag runs along the files")
    return sources


def _reshape_raw_dumps(sources: Sequence[Source], options: Options) -> list[Source]:
    """Return the sources, with each raw dump that has no shape given that of the first operand that has one.

    The dump keeps its own layout.
    """
    layouts = [options.layout_of(position) for position in range(len(sources))]
    model = next((position for position, source in enumerate(sources) if not source.header.spec.shapeless), None)
    if model is None:
        return list(sources)
    return [
        source.reshaped(array_shape(sources[model].header.spec, layout, layouts[model]))
        if source.header.spec.shapeless
        else source
        for source, layout in zip(sources, layouts, strict=True)
    ]


def _prefer_premultiplied(sources: Sequence[Source], options: Options) -> list[Source]:
    """Return the sources, with a TIFF's colours left premultiplied if it is combined with an EXR or written as one.

    Dividing the alpha out and multiplying it in again would round twice, and lose the colour under an alpha of 0.
    """
    involves_exr = options.format == "exr" or any(source.header.spec.premultiplied for source in sources)
    if options.alpha_channel == "keep" and involves_exr:
        return [source.premultiplied or source for source in sources]
    return list(sources)


def _apply_select(source: Source, options: Options, axes: Sequence[str] | None = None) -> Source:
    """Return the part of a source that --select keeps. If `axes` are given, it is narrowed only along those."""
    selections = [selection for selection in options.select if axes is None or selection.axis in axes]
    if not selections:
        return source
    layout = options.layout[0]
    return select(source, resolve_selections(source.header, selections, layout), layout)


def narrow_quantizations(options: Options, sources: Sequence[Source]) -> Options:
    """Return the options with only those scales and zero points that belong to the indices that --select keeps."""

    def narrow(quant: Quantization | None, position: int) -> Quantization | None:
        if quant is None or quant.length == 1 or options.quant_axis is None or position >= len(sources):
            return quant
        original, kept = trace_selection(sources[position])
        if not kept:
            return quant
        return narrow_quantization(quant, options.quant_axis, original.header, kept, options.layout_of(position))

    return options._replace(quant_a=narrow(options.quant_a, 0), quant_b=narrow(options.quant_b, 1))


def require_one_part(source: Source) -> None:
    """Raise an OperandError if a file has several named parts and no option has picked one."""
    parts = source.header.spec.parts
    if len(parts) > 1:
        raise OperandError(
            f"{source.header.name} has the parts {', '.join(parts)}, which are different things; "
            f"pick one with --select part={parts[0]} or --page"
        )


def share_decoding(sources: list[Source]) -> list[Source]:
    """Return the sources, set up so that what two files have in common is decoded only once.

    Of two files with the same bytes only the first is decoded, which still finds any damage in both.
    """
    if len(sources) == 2 and sources[0].file_bytes is not None:
        a, b = sources
        if a.file_bytes == b.file_bytes and a.header.spec == b.header.spec:
            return [a, a]
        a.pair_with(b)
    return sources


# Inputs that all the jobs of a batch share


def _open_origin(origin: Origin, options: ReadOptions) -> Source:
    """Return the source of a file or of samples in memory, with --page applied."""
    return open_source(origin, options) if isinstance(origin, InputFile) else choose_page(origin, options)


def _open_common_input(origin: Origin, options: ReadOptions, cache: Cache, before_workers: bool = False) -> Source:
    """Return the source of an input that every job has, opening it only the first time.

    A small one is read into memory at once, and a large one stays open. `before_workers` says that worker processes
    may yet be forked. They would share the file's position, so a file that cannot stream is then always read at once.
    """

    def open_once() -> Source:
        source = _open_origin(origin, options)
        if source.device_array is not None:
            return source
        if source.header.spec.nbytes > _KEPT_BYTES and (source.is_streamed or not before_workers):
            cache.files.callback(source.close)
            # The cache fills at the first read, so nothing is decoded before the job's memory has been estimated.
            return source if source.is_streamed else cached_in_memory(source, 1)
        with closing(source):
            return _read_into_memory(source)

    return cache.get_or_create((origin, options), open_once)


def _read_into_memory(source: Source) -> Source:
    """Return a copy in memory of a source, its mask and its premultiplied view, so that its file can be closed."""
    copy = ArraySource(source.header, source.reader()(full_region(source.header.spec.shape)))
    if source.mask:
        copy.mask = _read_into_memory(source.mask)
    if source.premultiplied:
        copy.premultiplied = _read_into_memory(source.premultiplied)
    return copy


# Frames to combine


def open_frames(frames: FrameSet, options: Options, files: ExitStack) -> OpenedInput:
    """Open the frames that `combine` is given, and return their reduction as one input."""
    from imgops.pipeline.frames.scan import open_combined_frames

    options = options.for_operand(0)
    openers = [partial(_open_frames_file, origin, options) for origin in frames.origins]
    is_single_file = len(openers) == 1 and not frames.is_list
    return open_combined_frames(frames.name, openers, is_single_file, options, files)


@contextmanager
def _open_frames_file(origin: Origin, options: Options, axes: Sequence[str] | None = None) -> Iterator[Source]:
    """Open one file or array of frames for the length of a `with` block. --select applies along `axes`, or all."""
    source = _open_origin(origin, options.for_reading())
    # A source in memory cannot be opened a second time, so it is not closed.
    with closing(source) if isinstance(origin, InputFile) else nullcontext():
        require_one_part(source)
        yield _apply_select(_prefer_premultiplied([source], options)[0], options, axes)


# Images that options name


def open_option_images_for(a: Header, options: Options, cache: Cache) -> list[OpenedInput]:
    """Open the images that options name for a job on A, and refuse a flat or dark that does not pair with A."""
    from imgops.pipeline.frames.agreement import require_calibration_to_pair

    opened = open_option_images(options, cache, _is_grey(a.spec))
    for info, _ in opened:
        if info.role != "ignore":
            require_calibration_to_pair(a, info)
    return opened


def open_option_images(options: Options, cache: Cache, a_is_grey: bool = False) -> list[OpenedInput]:
    """Open and return the masks of --ignore, then the flat and the darks. Each is read once for the whole batch."""
    opened = []
    for area in options.ignore:
        if isinstance(area, InputFile | Source):  # and not a rectangle
            whole_mask = _open_common_input(area, options.for_reading(), cache, before_workers=True)
            mask = _apply_select(whole_mask, options, ("p", "t", "z", "page"))
            opened.append((InputInfo("ignore", mask.header), mask))
    for role, frames in options.calibration_frames:
        opened.append(_open_calibration_frames(role, frames, options, cache, a_is_grey))
    return opened


def _open_calibration_frames(
    role: Role, frames: FrameSet, options: Options, cache: Cache, a_is_grey: bool
) -> OpenedInput:
    """Return the mean of the frames of a flat or dark as one input, computing it only the first time."""

    def average(over_channels: bool) -> OpenedInput:
        from imgops.pipeline.frames.scan import average_calibration_frames

        frame_options = options._replace(page=None, format=None)
        openers = [partial(_open_frames_file, origin, frame_options, ["c"]) for origin in frames.origins]
        return average_calibration_frames(role, frames.name, openers, over_channels, options, cache.files)

    info, mean = cache.get_or_create(role, partial(average, over_channels=False))
    # tifffile labels the pages of any ImageJ stack as channels. So if A is grey, and nothing else marks the pages as
    # channels, they are averaged as frames too.
    spec = info.header.spec
    if a_is_grey and spec.channels_are_pages and not any(spec.channel_names) and not spec.has_marked_channels:
        return cache.get_or_create((role, "grey"), partial(average, over_channels=True))
    return info, mean


def _is_grey(spec: ImageSpec) -> bool:
    """Return whether an image has one colour channel, or a tensor has no last axis that could hold several."""
    return spec.colour_count == 1 if spec.is_image else len(spec.shape) < 3 or spec.shape[-1] == 1
