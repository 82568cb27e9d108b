"""Opens the frames of a reduction once, to see from their headers what it is to be. No pixel is read."""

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
from imgops.core.recipe import FramesFile, Reduction
from imgops.core.source import ArraySource, LazySource, Source
from imgops.errors import OperandError
from imgops.io.formats.shared.temporary import Temporary
from imgops.pipeline import selection
from imgops.pipeline.frames.agreement import (
    Along,
    Frame,
    agreed_frames,
    along_for_averaging,
    along_for_combine,
    frame_form,
)
from imgops.pipeline.frames.reading import PIECE_SAMPLES, parts_of
from imgops.pipeline.frames.source import Reduced
from imgops.pipeline.plan.broadcasting import array_axes, array_shape, mismatch
from imgops.pipeline.plan.unit_names import same_unit
from imgops.pipeline.selection import origin_of

Opener = Callable[[], AbstractContextManager[Source]]
_NORMAL_SPREAD = Fraction("1.4826")  # a normal distribution's deviation, in median absolute deviations
_MOST_OPEN_FILES = 128


class _Survey(NamedTuple):
    openers: Sequence[Opener]
    headers: list[Header]
    unselected: list[Header]
    kept: selection.Kept  # of the first file
    opened: list[Source]  # all, if they stay open
    all_stream: bool


def _most_open_files() -> int:
    try:
        import resource
    except ImportError:  # Windows has no such limit
        return _MOST_OPEN_FILES
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(limit // 8, _MOST_OPEN_FILES) if limit > 0 else _MOST_OPEN_FILES


def _is_in_memory(source: Source) -> bool:
    return isinstance(source, ArraySource) or source.device_array is not None


def _reads_at_random(source: Source) -> bool:
    return _is_in_memory(source) or (source.streams and not source.buffer_bytes)


def _slim(header: Header) -> Header:
    """Drop the large parts of a further frame's metadata, which are not compared with the first's."""
    return header._replace(metadata=header.metadata._replace(icc=None, exif=None, xmp=None, tiff=None))


def _surveyed(openers: Sequence[Opener], files: ExitStack) -> _Survey:
    """Read each header. The files stay open in `files` if they are few, and can all be read at random."""
    headers, unselected, opened = list[Header](), list[Header](), list[Source]()
    held, all_stream = files.enter_context(ExitStack()), True
    room = _most_open_files()  # below 0 once they are to be opened in turn
    for opener in openers:
        source = held.enter_context(opener())
        origin, kept = origin_of(source)
        if not headers:
            first_kept = kept
        unselected.append(_slim(origin.header) if headers else origin.header)
        headers.append(_slim(source.header) if headers else source.header)
        all_stream = all_stream and (origin.streams or _is_in_memory(origin))
        if not _is_in_memory(origin):
            room -= 1
        if room >= 0 and _reads_at_random(origin) and (not origin.mask or _reads_at_random(origin.mask)):
            opened.append(source)
        else:
            room, opened = -1, []
            held.close()
    return _Survey(openers, headers, unselected, first_kept, opened, all_stream)


@contextmanager
def _as_picture(opener: Opener, model: Header, layout: str) -> Iterator[Source]:
    """A tensor among pictures, as one of their shape."""
    with opener() as source:
        header, like = source.header, model.spec
        if header.spec.is_image:
            yield source
            return
        if header.spec.shape != array_shape(like, layout):
            raise mismatch(model, header, "; frames must all have one shape")
        stored = array_axes(like, layout)
        axes = tuple(stored.index(axis) if axis in stored else None for axis in range(len(like.unfolded)))
        spec = ImageSpec(
            like.shape, header.spec.dtype, alpha=like.alpha, premultiplied=like.premultiplied, axes=like.axes
        )
        yield LazySource(
            header._replace(spec=spec), lambda: to_working(source.reader()(full_region(header.spec.shape)), axes)
        )


def _of_one_kind(openers: Sequence[Opener], along: Callable[[Header], Along], layout: str, files: ExitStack) -> _Survey:
    """The survey, in which the frames are all pictures or all tensors."""
    survey = _surveyed(openers, files)
    pictures = [header for header in survey.headers if header.spec.is_image]
    if len(pictures) in (0, len(openers)):
        return survey
    model = pictures[0]._replace(spec=frame_form(pictures[0], along(pictures[0]), layout)[0])
    return _surveyed([partial(_as_picture, opener, model, layout) for opener in openers], files)


def _alpha_axis(spec: ImageSpec, options: Options) -> int | None:
    """Where the alpha is that gets the smallest of the frames'. A premultiplied one is reduced as its colours are."""
    if options.alpha_channel != "keep" or options.combine_method == "min":
        return None
    if spec.is_image:
        return 3 if spec.alpha and (not spec.premultiplied or options.combine_method == "std") else None
    axis = selection.tensor_axes(len(spec.shape), options.layout[0]).get("c")
    return axis if options.is_given("alpha_channel") and axis is not None and spec.shape[axis] in (2, 4) else None


def _stated_place(frames: Sequence[Frame]) -> Placement:
    """All that any frame states. They have been found to agree."""
    terms = zip(*(frame.spec.place for frame in frames), strict=True)
    stated: list[Any] = [next(filter(None, each), None) for each in terms]
    return Placement(*stated)


def _mean_exposure(headers: Sequence[Header], frames: Sequence[Frame]) -> float | None:
    """Over the frames that state one. It is the exposure of their mean."""
    pairs = [(header.metadata.exposure, frame.frames) for header, frame in zip(headers, frames, strict=True)]
    stated = [(seconds, count) for seconds, count in pairs if seconds is not None]
    return sum(seconds * count for seconds, count in stated) / sum(count for _, count in stated) if stated else None


def _stated_metadata(headers: Sequence[Header], frames: Sequence[Frame]) -> Metadata:
    """Return the first frame's metadata, with what the frames state together of their exposure and camera."""
    kinds = {header.metadata.calibration_frame for header in headers} - {None}
    return headers[0].metadata._replace(
        exposure=_mean_exposure(headers, frames),
        calibration_frame=kinds.pop() if len(kinds) == 1 else None,
        bayer_pattern=next(filter(None, (header.metadata.bayer_pattern for header in headers)), None),
    )


def _common_names(of_frames: Iterable[tuple[str, ...]], agree: Callable[[str, str], bool]) -> tuple[str, ...]:
    """Return the first names of channels or units that a frame states, or none if another frame contradicts them."""
    first, *others = [names for names in dict.fromkeys(of_frames) if names] or [()]
    return first if all(all(map(agree, first, names)) for names in others) else ()


def _same_channel(first: str, second: str) -> bool:
    return not first or not second or first.casefold() == second.casefold()


def _stated_form(frames: Sequence[Frame], options: Options) -> ImageSpec:
    """One form for all the frames. Only where the first's samples are missing can the result's be."""
    operands, first = [frame.operand for frame in frames], frames[0]
    values = [each.nodata for each in operands if each.nodata is not None]
    has_gaps = first.operand.has_missing
    converted = any(each.scaling or each.rescale for each in operands)
    one_unit = len({frame.spec.scaling for frame in frames}) == 1  # under --mixed raw they may differ
    has_one_scale = converted or one_unit or not any(frame.spec.has_scale for frame in frames)
    one_bit_depth = len({frame.spec.bits for frame in frames} - {None}) == 1
    return first.spec._replace(
        dtype=common_type(*{each.working_dtype for each in operands}),
        nodata=values[0] if values and has_gaps else None,
        masked=has_gaps and any(each.valid for each in operands),
        scaling=first.spec.scaling if one_unit and not converted else None,
        premultiplied=first.spec.premultiplied or first.operand.premultiply,
        place=first.spec.place if options.ignores("place") else _stated_place(frames),
        bits=first.spec.bits if one_bit_depth and not converted else None,
        unit_names=_common_names((frame.spec.unit_names for frame in frames), same_unit) if has_one_scale else (),
        channel_names=_common_names((frame.spec.channel_names for frame in frames), _same_channel),
        marked_channels=any(frame.spec.marked_channels for frame in frames),
        extensions=max(frame.spec.extensions for frame in frames),
    )


def _reduced(
    role: Role, name: str, survey: _Survey, along: Callable[[Header], Along], options: Options, files: ExitStack
) -> tuple[Header, Reduced]:
    """One header for all the frames, and their reduction."""
    alongs = list(map(along, survey.headers))
    frames = agreed_frames(list(zip(survey.headers, alongs, strict=True)), options, role)
    if not frames[0].frames:
        raise OperandError(f"{name} has no frames")
    metadata = _stated_metadata(survey.headers, frames)
    stated = survey.headers[0]._replace(spec=_stated_form(frames, options), metadata=metadata)
    each_file = zip(survey.openers, survey.headers, alongs, frames, strict=True)
    reduction = Reduction(
        [FramesFile(opener, header, axes, frame.frames, frame.operand) for opener, header, axes, frame in each_file],
        stated.spec.shape,
        options.layout[0],
        stated.spec.dtype,
        options.combine_method,
        float(options.sigma_clip * _NORMAL_SPREAD) if options.sigma_clip else None,
        _alpha_axis(stated.spec, options),
        survey.unselected[0].spec,
        {**survey.kept, **dict.fromkeys(alongs[0], ())},
    )
    header = stated._replace(name=name, spec=stated.spec._replace(nodata=None, masked=False))
    source = Reduced(header, reduction, survey.opened, survey.all_stream, files)
    spec = source.header.spec
    if spec.dtype in FLOAT_TYPES and (options.nodata is not None or frames[0].operand.has_missing):
        source.header = header._replace(spec=spec._replace(nodata=nan))
    return stated, source


def combined(
    name: str, openers: Sequence[Opener], alone: bool, options: Options, files: ExitStack
) -> tuple[InputInfo, Source]:
    """The input of `combine`. `alone` says that one file was given, and not a folder or a list."""
    along = partial(along_for_combine, options=options, alone=alone)
    survey = _of_one_kind(openers, along, options.layout[0], files)
    selection.require_axes(survey.unselected, options)
    stated, source = _reduced("operand", name, survey, along, options, files)
    return InputInfo("operand", source.header, stated), source


class _Kept(Source):
    """A source that has been read once, for all the jobs of a batch."""

    def __init__(self, source: Source, files: ExitStack) -> None:
        self.header, self.derived_from, spec = source.header, source.derived_from, source.header.spec
        self._samples, read = Temporary(spec.shape, spec.dtype, files, source.header.name), source.reader()
        for part in parts_of(full_region(spec.shape), PIECE_SAMPLES, spec.is_image):
            self._samples.write(part, read(part))
        self.host_array, self.streams = self._samples.host_array, self._samples.host_array is None

    def reader(self, threads: int = 1) -> Reader:
        return self._samples.read


def averaged(
    role: Role, name: str, openers: Sequence[Opener], over_channels: bool, options: Options, files: ExitStack
) -> tuple[InputInfo, Source]:
    """A flat or a dark: the mean of all its frames, as they are stored."""
    own = Options(
        layout=options.layout,
        no_geo=options.no_geo,
        ignore_metadata=options.ignore_metadata,
        combine_method="mean",
        alpha_channel="data",
        mixed="raw" if options.mixed == "raw" else None,
    )
    along = partial(along_for_averaging, over_channels=over_channels)
    with ExitStack() as frames:
        survey = _of_one_kind(openers, along, options.layout[0], frames)
        first, *others = survey.headers
        for other in others:
            if other.spec.dtype != first.spec.dtype:
                raise mismatch(
                    first, other, f" ({first.spec.dtype}, {other.spec.dtype}); frames to average must be alike"
                )
        stated, source = _reduced(role, name, survey, along, own, frames)
        specs = [each.spec for each in survey.headers]
        page_counts = frozenset(spec.shape[0] for spec in specs if len(spec.shape) > 3)  # of tensors too
        given = InputInfo(role, source.header, stated, page_counts)
        return given, source if source.device_array is not None else _Kept(source, files)
