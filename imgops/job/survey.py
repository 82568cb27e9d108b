"""Opens the frames of a reduction once, to see from their headers what it is to be. No pixel is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from math import nan
from typing import Any, NamedTuple

from imgops.errors import OperandError
from imgops.formats.shared.temporary import Temporary
from imgops.job.frames import PIECE_SAMPLES, parts_of
from imgops.job.reduce import Reduced
from imgops.job.selected import origin_of
from imgops.model import ArraySource, Decoded, Reader, Source, to_working, whole
from imgops.resolve import selection
from imgops.resolve.frames import Along, Frame, agreed_frames, along_for_averaging, along_for_combine, frame_form
from imgops.resolve.geometry import array_axes, array_shape, mismatch
from imgops.resolve.unit_names import same_unit
from imgops.spec.dtypes import FLOATS, common_type
from imgops.spec.given import Given, Role
from imgops.spec.header import Form, Header, Metadata, Place
from imgops.spec.options import Options
from imgops.spec.reduction import FramesFile, Reduction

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
    return isinstance(source, ArraySource) or source.on_device is not None


def _reads_at_random(source: Source) -> bool:
    return _is_in_memory(source) or (source.streams and not source.footprint)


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
        header, like = source.header, model.form
        if header.form.picture:
            yield source
            return
        if header.form.shape != array_shape(like, layout):
            raise mismatch(model, header, "; frames must all have one shape")
        stored = array_axes(like, layout)
        axes = tuple(stored.index(axis) if axis in stored else None for axis in range(len(like.unfolded)))
        form = Form(like.shape, header.form.dtype, alpha=like.alpha, premultiplied=like.premultiplied, axes=like.axes)
        yield Decoded(header._replace(form=form), lambda: to_working(source.reader()(whole(header.form.shape)), axes))


def _of_one_kind(openers: Sequence[Opener], along: Callable[[Header], Along], layout: str, files: ExitStack) -> _Survey:
    """The survey, in which the frames are all pictures or all tensors."""
    survey = _surveyed(openers, files)
    pictures = [header for header in survey.headers if header.form.picture]
    if len(pictures) in (0, len(openers)):
        return survey
    model = pictures[0]._replace(form=frame_form(pictures[0], along(pictures[0]), layout)[0])
    return _surveyed([partial(_as_picture, opener, model, layout) for opener in openers], files)


def _alpha_axis(form: Form, options: Options) -> int | None:
    """Where the alpha is that gets the smallest of the frames'. A premultiplied one is reduced as its colours are."""
    if options["alpha_channel"] != "keep" or options["method"] == "min":
        return None
    if form.picture:
        return 3 if form.alpha and (not form.premultiplied or options["method"] == "std") else None
    axis = selection.tensor_axes(len(form.shape), options["layout"][0]).get("c")
    return axis if "alpha_channel" in options and axis is not None and form.shape[axis] in (2, 4) else None


def _stated_place(frames: Sequence[Frame]) -> Place:
    """All that any frame states. They have been found to agree."""
    terms = zip(*(frame.form.place for frame in frames), strict=True)
    stated: list[Any] = [next(filter(None, each), None) for each in terms]
    return Place(*stated)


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


def _stated_form(frames: Sequence[Frame], options: Options) -> Form:
    """One form for all the frames. Only where the first's samples are missing can the result's be."""
    operands, first = [frame.operand for frame in frames], frames[0]
    values = [each.nodata for each in operands if each.nodata is not None]
    has_gaps = first.operand.has_missing
    converted = any(each.units or each.rescale for each in operands)
    one_unit = len({frame.form.units for frame in frames}) == 1  # under --mixed raw they may differ
    has_one_scale = converted or one_unit or not any(frame.form.has_scale for frame in frames)
    one_bit_depth = len({frame.form.bits for frame in frames} - {None}) == 1
    return first.form._replace(
        dtype=common_type(*{each.seen_as for each in operands}),
        nodata=values[0] if values and has_gaps else None,
        masked=has_gaps and any(each.valid for each in operands),
        units=first.form.units if one_unit and not converted else None,
        premultiplied=first.form.premultiplied or first.operand.premultiply,
        place=first.form.place if options.ignores("place") else _stated_place(frames),
        bits=first.form.bits if one_bit_depth and not converted else None,
        unit_names=_common_names((frame.form.unit_names for frame in frames), same_unit) if has_one_scale else (),
        channel_names=_common_names((frame.form.channel_names for frame in frames), _same_channel),
        marked_channels=any(frame.form.marked_channels for frame in frames),
        extensions=max(frame.form.extensions for frame in frames),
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
    stated = survey.headers[0]._replace(form=_stated_form(frames, options), metadata=metadata)
    each_file = zip(survey.openers, survey.headers, alongs, frames, strict=True)
    reduction = Reduction(
        [FramesFile(opener, header, axes, frame.frames, frame.operand) for opener, header, axes, frame in each_file],
        stated.form.shape,
        options["layout"][0],
        stated.form.dtype,
        options["method"],
        float(options["sigma_clip"] * _NORMAL_SPREAD) if "sigma_clip" in options else None,
        _alpha_axis(stated.form, options),
        survey.unselected[0].form,
        {**survey.kept, **dict.fromkeys(alongs[0], ())},
    )
    header = stated._replace(name=name, form=stated.form._replace(nodata=None, masked=False))
    source = Reduced(header, reduction, survey.opened, survey.all_stream, files)
    form = source.header.form
    if form.dtype in FLOATS and ("nodata" in options or frames[0].operand.has_missing):
        source.header = header._replace(form=form._replace(nodata=nan))
    return stated, source


def combined(
    name: str, openers: Sequence[Opener], alone: bool, options: Options, files: ExitStack
) -> tuple[Given, Source]:
    """The input of `combine`. `alone` says that one file was given, and not a folder or a list."""
    along = partial(along_for_combine, options=options, alone=alone)
    survey = _of_one_kind(openers, along, options["layout"][0], files)
    selection.require_axes(survey.unselected, options)
    stated, source = _reduced("operand", name, survey, along, options, files)
    return Given("operand", source.header, stated), source


class _Kept(Source):
    """A source that has been read once, for all the jobs of a batch."""

    def __init__(self, source: Source, files: ExitStack) -> None:
        self.header, self.made_from, form = source.header, source.made_from, source.header.form
        self._samples, read = Temporary(form.shape, form.dtype, files, source.header.name), source.reader()
        for part in parts_of(whole(form.shape), PIECE_SAMPLES, form.picture):
            self._samples.write(part, read(part))
        self.resident, self.streams = self._samples.resident, self._samples.resident is None

    def reader(self, threads: int = 1) -> Reader:
        return self._samples.read


def averaged(
    role: Role, name: str, openers: Sequence[Opener], over_channels: bool, options: Options, files: ExitStack
) -> tuple[Given, Source]:
    """A flat or a dark: the mean of all its frames, as they are stored."""
    own = Options({key: options[key] for key in ("layout", "no_geo", "ignore_metadata") if key in options})
    own |= {"method": "mean", "alpha_channel": "data"}
    if options["mixed"] == "raw":
        own["mixed"] = "raw"
    along = partial(along_for_averaging, over_channels=over_channels)
    with ExitStack() as frames:
        survey = _of_one_kind(openers, along, options["layout"][0], frames)
        first, *others = survey.headers
        for other in others:
            if other.form.dtype != first.form.dtype:
                raise mismatch(
                    first, other, f" ({first.form.dtype}, {other.form.dtype}); frames to average must be alike"
                )
        stated, source = _reduced(role, name, survey, along, own, frames)
        forms = [each.form for each in survey.headers]
        page_counts = frozenset(form.shape[0] for form in forms if len(form.shape) > 3)  # of tensors too
        given = Given(role, source.header, stated, page_counts)
        return given, source if source.on_device is not None else _Kept(source, files)
