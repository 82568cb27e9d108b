"""Turns files of frames into one input of a job: that of `combine`, or a flat or dark.

`opening.py` calls the first two functions. They read and check every file's header before any samples, and merge the
headers into one that stands for all the frames. The input's source is the frames' reduction, such as their mean. For
`combine` on files it is computed as the job reads it. A flat or dark is averaged at once, as every job needs it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from math import nan
from typing import Any, NamedTuple

from imgops.core.arrays import Reader, full_region, to_working
from imgops.core.dtypes import FLOAT_TYPES, common_type
from imgops.core.header import Header, ImageSpec, Metadata, Placement
from imgops.core.inputs import InputInfo, Role
from imgops.core.options import Options
from imgops.core.recipe import FrameFile, Reduction
from imgops.core.source import ArraySource, LazySource, Prepared, Source
from imgops.errors import OperandError
from imgops.io.formats.shared.file_arrays import TemporaryArray
from imgops.pipeline.frames.agreement import (
    FrameAxes,
    FrameInfo,
    check_frames,
    find_axes_to_average,
    find_axes_to_combine,
    frame_spec,
)
from imgops.pipeline.frames.reading import CHUNK_SAMPLES, split_region
from imgops.pipeline.frames.source import ReducedSource
from imgops.pipeline.plan.broadcasting import array_axes, array_shape
from imgops.pipeline.plan.shape_messages import frame_disagreement
from imgops.pipeline.plan.units import require_frames_stored_alike, same_unit
from imgops.pipeline.selection import KeptIndices, require_selected_axes, tensor_axes, trace_selection

FrameOpener = Callable[[], AbstractContextManager[Source]]  # opens one file, and may be called again later
_AxesFinder = Callable[[Header], FrameAxes]  # returns the axes along which a file's frames lie

_SIGMA_IN_MADS = Fraction("1.4826")  # a normal distribution's standard deviation, in median absolute deviations
_MOST_OPEN_FILES = 128


class _HeaderScan(NamedTuple):
    """What opening each file once has shown."""

    openers: Sequence[FrameOpener]
    headers: list[Header]
    original_headers: list[Header]  # as they were before --select
    kept: KeptIndices  # what --select keeps of the first file
    open_sources: list[Source]  # every file's if they stay open, and otherwise none
    all_are_streamed: bool  # every file can be read in parts


def open_combined_frames(
    name: str, openers: Sequence[FrameOpener], is_single_file: bool, options: Options, files: ExitStack
) -> tuple[InputInfo, Source]:
    """Return the input of `combine`. `is_single_file` says that one file was given, and not a folder or a list."""
    find_axes = partial(find_axes_to_combine, options=options, is_single_file=is_single_file)
    scan = _scan_as_one_kind(openers, find_axes, options, files)
    require_selected_axes(scan.original_headers, options)
    frames_header, source = _build_reduction("operand", name, scan, find_axes, options, files)
    return InputInfo("operand", source.header, frames_header), source


def average_calibration_frames(
    role: Role, name: str, openers: Sequence[FrameOpener], over_channels: bool, options: Options, files: ExitStack
) -> tuple[InputInfo, Source]:
    """Compute the mean of a flat's or dark's frames, and return it as an input.

    A GDAL scale or offset is not applied. With `over_channels`, each channel counts as a frame too.
    """
    mean_options = Options(
        layout=options.layout,
        no_geo=options.no_geo,
        ignore_metadata=options.ignore_metadata,
        combine_method="mean",
        alpha_channel="data",
        mixed="raw" if options.mixed == "raw" else None,
    )
    find_axes = partial(find_axes_to_average, over_channels=over_channels)
    with ExitStack() as frame_files:
        scan = _scan_as_one_kind(openers, find_axes, options, frame_files)
        first, *others = scan.headers
        for other in others:
            require_frames_stored_alike(first, other, name, options)

        frames_header, source = _build_reduction(role, name, scan, find_axes, mean_options, frame_files)
        shapes = [header.spec.shape for header in scan.headers]
        page_counts = frozenset(shape[0] for shape in shapes if len(shape) >= 4)  # images, and P×H×W×C tensors
        info = InputInfo(role, source.header, frames_header, page_counts)
        if source.device_array is not None:  # it has been computed already
            return info, source
        return info, _PrecomputedSource(source, files)


class _PrecomputedSource(Source):
    """A copy of another source, in memory or in a temporary file, which all the jobs of a batch can read."""

    def __init__(self, source: Source, files: ExitStack) -> None:
        self.header = source.header
        self.derived_from = source.derived_from
        spec = source.header.spec
        self._samples = TemporaryArray(spec.shape, spec.dtype, files, source.header.name)
        read = source.reader()
        for part in split_region(full_region(spec.shape), CHUNK_SAMPLES, needs_whole_rows=spec.is_image):
            self._samples.write(part, read(part))
        self.host_array = self._samples.host_array
        self.is_streamed = self.host_array is None

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads regions of the copy."""
        return self._samples.read


# Reading the headers


def _scan_as_one_kind(
    openers: Sequence[FrameOpener], find_axes: _AxesFinder, options: Options, files: ExitStack
) -> _HeaderScan:
    """Read every header. If images and tensors are mixed, scan again with each tensor opened as an image."""
    scan = _scan_headers(openers, files)
    images = [header for header in scan.headers if header.spec.is_image]
    if len(images) in (0, len(openers)):
        return scan
    first = images[0]
    model = first._replace(spec=frame_spec(first, find_axes(first), options.layout[0]))
    return _scan_headers([partial(_open_as_image, opener, model, options) for opener in openers], files)


def _scan_headers(openers: Sequence[FrameOpener], files: ExitStack) -> _HeaderScan:
    """Read every header. The files stay open in `files` if they are few and all allow random access."""
    headers: list[Header] = []
    original_headers: list[Header] = []
    open_sources: list[Source] = []
    open_files = files.enter_context(ExitStack())
    files_allowed = _most_open_files()
    all_are_streamed = stay_open = True

    for opener in openers:
        source = open_files.enter_context(opener())
        original, kept = trace_selection(source)
        if headers:
            headers.append(_drop_bulky_metadata(source.header))
            original_headers.append(_drop_bulky_metadata(original.header))
        else:  # the first file
            headers.append(source.header)
            original_headers.append(original.header)
            kept_of_first = kept

        if isinstance(source.derived_from, Prepared):  # which may have to hold whole pages, however its file is read
            original = source
        if not _is_in_memory(original):
            files_allowed -= 1
            all_are_streamed = all_are_streamed and original.is_streamed
        stay_open = stay_open and files_allowed >= 0 and _allows_random_access(original)
        if stay_open and original.mask:
            stay_open = _allows_random_access(original.mask)
        if stay_open:
            open_sources.append(source)
        else:
            open_sources = []
            open_files.close()
    return _HeaderScan(openers, headers, original_headers, kept_of_first, open_sources, all_are_streamed)


def _most_open_files() -> int:
    """Return how many files of frames may stay open: at most an eighth of what the system allows the process."""
    try:
        import resource
    except ImportError:  # Windows has no such limit
        return _MOST_OPEN_FILES
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(soft_limit // 8, _MOST_OPEN_FILES) if soft_limit > 0 else _MOST_OPEN_FILES


def _is_in_memory(source: Source) -> bool:
    """Return whether a source is an array, on the host or on a device, and so holds no file open."""
    return isinstance(source, ArraySource) or source.device_array is not None


def _allows_random_access(source: Source) -> bool:
    """Return whether any region of a source can be read cheaply: it is in memory, or streams without a buffer."""
    return _is_in_memory(source) or source.allows_random_access


def _drop_bulky_metadata(header: Header) -> Header:
    """Return a header without the large parts of its metadata, which are needed only from the first file."""
    return header._replace(metadata=header.metadata._replace(icc=None, exif=None, xmp=None, tiff=None))


@contextmanager
def _open_as_image(opener: FrameOpener, model: Header, options: Options) -> Iterator[Source]:
    """Open a file as an image. A tensor must have the shape that `model` has as an array, and gets `model`'s axes."""
    with opener() as source:
        header = source.header
        if header.spec.is_image:
            yield source
            return
        image, layout = model.spec, options.layout[0]
        if header.spec.shape != array_shape(image, layout):
            raise frame_disagreement(model, header, options)

        # For each of the image's axes, find the tensor's axis that holds it.
        image_axes = array_axes(image, layout)
        axes = tuple(
            image_axes.index(axis) if axis in image_axes else None for axis in range(len(image.unfolded_shape))
        )
        spec = ImageSpec(
            image.shape,
            header.spec.dtype,
            has_alpha=image.has_alpha,
            premultiplied=image.premultiplied,
            named_axes=image.named_axes,
        )
        yield LazySource(
            header._replace(spec=spec), lambda: to_working(source.reader()(full_region(header.spec.shape)), axes)
        )


# From the headers to the reduction


def _build_reduction(
    role: Role, name: str, scan: _HeaderScan, find_axes: _AxesFinder, options: Options, files: ExitStack
) -> tuple[Header, ReducedSource]:
    """Check that the frames agree. Return one header that stands for them all, and the source of their reduction."""
    axes_of_files = [find_axes(header) for header in scan.headers]
    infos = check_frames(list(zip(scan.headers, axes_of_files, strict=True)), options, role)
    if not infos[0].frame_count:
        raise OperandError(f"{name} has no frames; give at least one")
    metadata = _merge_metadata(scan.headers, infos)
    spec = _merge_specs(infos, options)
    frames_header = scan.headers[0]._replace(spec=spec, metadata=metadata)

    frames_files = [
        FrameFile(opener, header, along, info.frame_count, info.operand)
        for opener, header, along, info in zip(scan.openers, scan.headers, axes_of_files, infos, strict=True)
    ]
    reduced_axes = dict.fromkeys(axes_of_files[0], ())  # the result has none of the first file's indices along these
    # The mean of a flat or dark of one frame equals its maximum, which keeps the frame's type and so takes less room.
    is_single_calibration_frame = role != "operand" and sum(info.frame_count for info in infos) == 1
    reduction = Reduction(
        files=frames_files,
        shape=spec.shape,
        layout=options.layout[0],
        frame_dtype=spec.dtype,
        method="max" if is_single_calibration_frame else options.combine_method,
        clip=float(options.sigma_clip * _SIGMA_IN_MADS) if options.sigma_clip else None,
        alpha_axis=_find_alpha_axis(spec, options),
        first_spec=scan.original_headers[0].spec,
        kept={**scan.kept, **reduced_axes},
    )

    # The reduction marks missing samples with NaN, and not as the files do.
    header = frames_header._replace(name=name, spec=spec._replace(nodata=None, has_mask=False))
    source = ReducedSource(header, reduction, scan.open_sources, scan.all_are_streamed, files)
    result_spec = source.header.spec
    if result_spec.dtype in FLOAT_TYPES and (options.nodata is not None or spec.nodata is not None or spec.has_mask):
        source.header = header._replace(spec=result_spec._replace(nodata=nan))
    return frames_header, source


def _find_alpha_axis(spec: ImageSpec, options: Options) -> int | None:
    """Return the axis of an alpha that is to be reduced by its minimum, or None if all channels are reduced alike.

    A premultiplied alpha is reduced as its colours are, except in a standard deviation.
    """
    if options.alpha_channel != "keep" or options.combine_method == "min":
        return None
    if spec.is_image:
        takes_minimum = spec.has_alpha and (not spec.premultiplied or options.combine_method == "std")
        return len(spec.shape) - 1 if takes_minimum else None
    axis = tensor_axes(len(spec.shape), options.layout[0]).get("c")
    has_alpha = options.is_given("alpha_channel") and axis is not None and spec.shape[axis] in (2, 4)
    return axis if has_alpha else None


def _merge_specs(infos: Sequence[FrameInfo], options: Options) -> ImageSpec:
    """Return one spec for all the frames, after their conversion.

    It has a nodata value or a validity mask only if the first file can have missing samples. That is enough, because a
    sample of the result is missing only if it is missing in every frame.
    """
    first = infos[0]
    specs = [info.spec for info in infos]
    operands = [info.operand for info in infos]
    nodata_values = [operand.nodata for operand in operands if operand.nodata is not None]
    # --align never moves the first frame, so that covers every pixel.
    has_own_mask = [bool(info.operand.mask_index) and not info.spec.mask_is_coverage for info in infos]
    may_be_missing = first.operand.nodata is not None or has_own_mask[0]
    is_converted = any(operand.scaling or operand.rescale_to for operand in operands)
    has_one_scaling = len({spec.scaling for spec in specs}) == 1  # under --mixed raw they may differ
    units_still_hold = is_converted or has_one_scaling or not any(spec.has_scale for spec in specs)
    has_one_bit_depth = len({spec.bits for spec in specs} - {None}) == 1
    return first.spec._replace(
        dtype=common_type(*{operand.converted_dtype for operand in operands}),
        nodata=nodata_values[0] if nodata_values and may_be_missing else None,
        has_mask=may_be_missing and any(has_own_mask),
        mask_is_coverage=False,
        scaling=first.spec.scaling if has_one_scaling and not is_converted else None,
        premultiplied=first.spec.premultiplied or first.operand.premultiply,
        placement=first.spec.placement if options.ignores("place") else _merge_placements(specs),
        bits=first.spec.bits if has_one_bit_depth and not is_converted else None,
        unit_names=_merge_names((spec.unit_names for spec in specs), same_unit) if units_still_hold else (),
        channel_names=_merge_names((spec.channel_names for spec in specs), _is_same_channel),
        has_marked_channels=any(spec.has_marked_channels for spec in specs),
        fits_extension_count=max(spec.fits_extension_count for spec in specs),
    )


def _merge_placements(specs: Sequence[ImageSpec]) -> Placement:
    """Return a placement that has each field from the first frame that declares it. The frames are known to agree."""
    values_by_field = zip(*(spec.placement for spec in specs), strict=True)
    declared: list[Any] = [next(filter(None, values), None) for values in values_by_field]
    return Placement(*declared)


def _merge_names(names_of_files: Iterable[tuple[str, ...]], agree: Callable[[str, str], bool]) -> tuple[str, ...]:
    """Return the channel or unit names of the first file that declares any, or () if another file contradicts them."""
    distinct = [names for names in dict.fromkeys(names_of_files) if names]
    if not distinct:
        return ()
    first, *others = distinct
    return first if all(all(map(agree, first, names)) for names in others) else ()


def _is_same_channel(first: str, second: str) -> bool:
    """Return whether two channel names agree, ignoring case. An empty name agrees with any."""
    return not first or not second or first.casefold() == second.casefold()


def _merge_metadata(headers: Sequence[Header], infos: Sequence[FrameInfo]) -> Metadata:
    """Return the first file's metadata, with three fields that are drawn from all the files that declare them.

    Those are the mean exposure time, the kind of calibration frame if the files agree, and the first Bayer pattern.
    """
    kinds = {header.metadata.calibration_frame for header in headers} - {None}
    return headers[0].metadata._replace(
        exposure=_mean_exposure(headers, infos),
        calibration_frame=kinds.pop() if len(kinds) == 1 else None,
        bayer_pattern=next(filter(None, (header.metadata.bayer_pattern for header in headers)), None),
    )


def _mean_exposure(headers: Sequence[Header], infos: Sequence[FrameInfo]) -> float | None:
    """Return the mean exposure time of the frames that declare one, which is the exposure time of their mean."""
    timed = [
        (header.metadata.exposure, info.frame_count)
        for header, info in zip(headers, infos, strict=True)
        if header.metadata.exposure is not None
    ]
    if not timed:
        return None
    return sum(seconds * count for seconds, count in timed) / sum(count for _, count in timed)
