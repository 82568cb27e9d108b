"""Opens a job's inputs: its operands, the frames that it combines, and the images that its options name.

`run.open_job` calls these functions. They apply the options that change what an input is: --page, --raw, --select and
--lag. An input that every job of a batch has, such as an --ignore mask or a flat, is opened once and kept in the
batch's cache. Unless it is large, it is also decoded at once.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from shlex import quote
from typing import TYPE_CHECKING, Any

from imgops.core.arrays import full_region
from imgops.core.cache import Cache
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import FrameSet, InputFile, InputInfo, Role
from imgops.core.option_types import Quantization
from imgops.core.options import Options, ReadOptions
from imgops.core.source import ArraySource, Source, cached_in_memory
from imgops.errors import OperandError, ReadError, UsageError
from imgops.io.formats import choose_page, open_source
from imgops.io.formats.shared.reading import UnlikePagesError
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

if TYPE_CHECKING:
    from imgops.pipeline.prepare.preparation import Preparation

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

    # For a verdict, the readers must keep all that could differ. That includes FITS tables, unless they are ruled out.
    if not options.ignores("tables") and all(selection.axis != "part" for selection in options.select):
        read_options = read_options._replace(hash_table_cells=True)
    sources = _open_and_select(origins, options, files, cache, read_options)
    # A FITS reader scales integers to float32, which may round different ones to one value. If that goes for every
    # file, open them again in float64. If one file has floats, float32 is right: it may be a converted copy of another.
    if len(sources) > 1 and all(source.header.spec.merges_values for source in sources):
        return _open_and_select(origins, options, files, cache, read_options._replace(scale_in_float64=True))
    return sources


def _open_and_select(
    origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache, read_options: ReadOptions
) -> list[Source]:
    """Open the operands, apply --select, and return their sources. Under --lag, one stack gives both A and B."""
    sources = []
    for position, origin in enumerate(origins):
        operand_options = read_options
        if position > 0 and options.raw:  # the first --raw is A's, and the last is that of the other operands
            operand_options = read_options._replace(raw=options.raw[-1])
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
        raise UsageError("--along is for a stack, but in a folder --lag runs along the files; leave --along out")
    return sources


def _reshape_raw_dumps(sources: Sequence[Source], options: Options) -> list[Source]:
    """Return the sources, with a shape for each --raw file that was given none.

    Such a file takes the shape of the first operand that has a shape, with the axes in the order of its own --layout.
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
    """Return what --select keeps of a source. If `axes` are named, selections along any other axis are skipped."""
    selections = [selection for selection in options.select if axes is None or selection.axis in axes]
    if not selections:
        return source
    layout = options.layout[0]
    return select(source, resolve_selections(source.header, selections, layout), layout)


def narrow_quantizations(options: Options, sources: Sequence[Source]) -> Options:
    """Return the options with --quant-a and --quant-b cut down to the indices that --select keeps of A and B.

    Under --quant-axis they list a scale and a zero point for each index that the operand had before the selection.
    """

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
            f"{source.header.name} has the parts {', '.join(parts)}, which are separate images; "
            f"pick one, as with --select {quote('part=' + parts[0])}"
        )


def share_decoding(sources: list[Source]) -> list[Source]:
    """Return the sources, with A's standing for both if two files have the same bytes.

    Decoding that one source finds any damage that either file has.
    """
    if len(sources) == 2 and sources[0].file_bytes is not None:
        a, b = sources
        if a.file_bytes == b.file_bytes and a.header.spec == b.header.spec:
            return [a, a]
    return sources


# Inputs that all the jobs of a batch share


def _open_origin(origin: Origin, options: ReadOptions) -> Source:
    """Return the source of a file or of samples in memory, with --page applied."""
    return open_source(origin, options) if isinstance(origin, InputFile) else choose_page(origin, options)


def _open_common_input(origin: Origin, options: ReadOptions, cache: Cache, before_workers: bool = False) -> Source:
    """Return the source of an input that every job has, opening it only the first time.

    A small file is read into memory at once, and a large file stays open. `before_workers` says that worker processes
    may yet be forked, which would share an open file's position. A file that cannot stream is then read at any size.
    """

    def open_once() -> Source:
        source = _open_origin(origin, options)
        if source.device_array is not None:
            return source
        if source.header.spec.nbytes > _KEPT_BYTES and (source.is_streamed or not before_workers):
            cache.files.callback(source.close)
            # `cached_in_memory` decodes only at the first read, and so after the job's memory has been estimated.
            return source if source.is_streamed else cached_in_memory(source, 1)
        with closing(source):
            return _read_into_memory(source)

    return cache.get_or_create((origin, options), open_once)


def _read_into_memory(source: Source) -> Source:
    """Return a copy in memory of a source, with any validity mask and premultiplied view, so its file can close."""
    copy = ArraySource(source.header, source.reader()(full_region(source.header.spec.shape)))
    if source.mask:
        copy.mask = _read_into_memory(source.mask)
    if source.premultiplied:
        copy.premultiplied = _read_into_memory(source.premultiplied)
    return copy


# Frames to combine


def open_frames(frames: FrameSet, options: Options, files: ExitStack) -> tuple[InputInfo, Source, "Preparation | None"]:
    """Open the frames that `combine` is given. Return their reduction as one input, and how they are prepared."""
    from imgops.pipeline.frames.scan import FrameOpener, open_combined_frames

    options = options.for_operand(0)
    openers: list[FrameOpener] = [partial(_open_frames_file, origin, options) for origin in frames.origins]
    is_single_file = len(openers) == 1 and not frames.is_list
    preparation = None
    if options.prepares_inputs:
        from imgops.pipeline.prepare.jobs import prepare_frames

        preparation, openers = prepare_frames(openers, is_single_file, options, files)
    return *open_combined_frames(frames.name, openers, is_single_file, options, files), preparation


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
    """Open the images that options name for a job on A, and refuse a flat or dark that does not fit A."""
    from imgops.pipeline.frames.agreement import require_calibration_to_pair

    opened = open_option_images(options, cache, _is_grey(a.spec))
    for info, _ in opened:
        if info.role != "ignore":
            require_calibration_to_pair(a, info)
    return opened


def open_option_images(options: Options, cache: Cache, a_is_grey: bool = False) -> list[OpenedInput]:
    """Open and return the --ignore masks, then the flat and the darks. Each is opened once for the whole batch."""
    opened = []
    for area in options.ignore:
        if isinstance(area, InputFile | Source):  # and not a rectangle
            whole_mask = _open_common_input(area, options.for_reading(), cache, before_workers=True)
            mask = _apply_select(whole_mask, options, axes=("p", "t", "z", "page"))  # but not its channels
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
        openers = [partial(_open_frames_file, origin, frame_options, axes=["c"]) for origin in frames.origins]
        try:
            return average_calibration_frames(role, frames.name, openers, over_channels, options, cache.files)
        except UnlikePagesError as error:  # its own advice is --page, which applies only to the operands
            cause = str(error).rpartition("; ")[0]
            raise ReadError(f"{cause}; save the page to use with imgops convert FILE --page N -o page.tif") from None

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
