"""Opens a job's inputs: its operands, and the pictures that its options name."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial

from imgops.errors import OperandError, UsageError
from imgops.formats import choose_page, open_source
from imgops.job.cache import Cache
from imgops.job.selected import select
from imgops.model import ArraySource, Source, held, whole
from imgops.resolve import selection
from imgops.resolve.geometry import array_shape
from imgops.spec.given import FIELDS, Frames, Given, Role
from imgops.spec.header import Input
from imgops.spec.options import IN_FLOAT64, WITH_TABLE_CELLS, Options
from imgops.spec.values import Rectangle

Origin = Input | Source  # a file, or samples in memory
Opened = tuple[Given, Source]
_KEPT_BYTES = 96 << 20  # a common input that is larger and can stream is read anew for each job


def options_for(options: Options, position: int) -> Options:
    """The options with only this operand's --raw and --layout, of which A and B may have one each."""
    own = {name: options[name][-1 if position else 0 :][:1] for name in ("raw", "layout") if name in options}
    return Options(options | own) if own else options


def _open(origin: Origin, options: Options) -> Source:
    return open_source(origin, options) if isinstance(origin, Input) else choose_page(origin, options)


def _in_memory(source: Source) -> Source:
    """All that the source has, so that its file can be closed."""
    kept = ArraySource(source.header, source.reader()(whole(source.header.form.shape)))
    kept.mask, kept.premultiplied = (view and _in_memory(view) for view in (source.mask, source.premultiplied))
    return kept


def _kept(origin: Origin, options: Options, cache: Cache, before_workers: bool = False) -> Source:
    """An input that every job has."""

    def keep() -> Source:
        source = _open(origin, options)
        if source.on_device is not None:
            return source
        # Workers that are forked share a file's position, so they cannot each decode one that was opened before.
        if source.header.form.nbytes > _KEPT_BYTES and (source.streams or not before_workers):
            cache.files.callback(source.close)
            return source if source.streams else held(source, 1)  # not decoded before its need is weighed
        with closing(source):
            return _in_memory(source)

    how_it_is_read = options["select"], options["raw"], IN_FLOAT64 in options, WITH_TABLE_CELLS in options
    return cache.once((origin, *how_it_is_read), keep)


def _narrowed(source: Source, options: Options, axes: Sequence[str] | None = None) -> Source:
    """What --select keeps of it, along any axis or only these."""
    selections = [each for each in options["select"] if axes is None or each.axis in axes]
    layout = options["layout"][0]
    return select(source, selection.selected(source.header, selections, layout), layout) if selections else source


def require_one_part(source: Source) -> None:
    if len(parts := source.header.form.parts) > 1:
        raise OperandError(
            f"{source.header.name} has the parts {', '.join(parts)}, which are different things; "
            f"pick one with --select part={parts[0]} or --page"
        )


def _shaped(sources: Sequence[Source], options: Options) -> list[Source]:
    """A dump without a shape takes that of another operand, in its own layout."""
    layouts = [options["layout"][-1 if position else 0] for position in range(len(sources))]
    model = next((i for i, source in enumerate(sources) if not source.header.form.shapeless), None)
    if model is None:
        return list(sources)
    return [
        source.reshaped(array_shape(sources[model].header.form, layout, layouts[model]))
        if source.header.form.shapeless
        else source
        for source, layout in zip(sources, layouts, strict=True)
    ]


def _with_stored_colours(sources: Sequence[Source], options: Options) -> list[Source]:
    """Leave a TIFF's associated alpha in its colours where it meets an EXR, or is written as one.

    Dividing it out and multiplying it in again would round twice, and lose the colour under an alpha of 0.
    """
    meets_exr = options["format"] == "exr" or any(source.header.form.premultiplied for source in sources)
    if options["alpha_channel"] == "keep" and meets_exr:
        return [source.premultiplied or source for source in sources]
    return list(sources)


def open_operands(origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache) -> list[Source]:
    """The operands that are no numbers, narrowed; and under --lag, a stack as both A and B."""
    sources = []
    for position, origin in enumerate(origins):
        own = options_for(options, position)
        if not isinstance(origin, Input):
            sources.append(choose_page(origin, own))
        elif origin in cache.common and "raw" not in options:
            sources.append(_kept(origin, own, cache))
        else:
            sources.append(files.enter_context(closing(open_source(origin, own))))
    if "raw" in options:
        sources = _shaped(sources, options)
    sources = _with_stored_colours(sources, options)
    if "select" in options or "page" in options:
        selection.require_axes([source.header for source in sources], options)
        sources = [_narrowed(source, options_for(options, position)) for position, source in enumerate(sources)]
    if "lag" in options and len(sources) == 1:
        return [select(sources[0], kept, options["layout"][0]) for kept in selection.lagged(sources[0].header, options)]
    if "lag" in options and "along" in options:
        raise UsageError("--along is for a stack; in a folder, --lag runs along the files")
    return sources


@contextmanager
def _frames_file(origin: Origin, options: Options, axes: Sequence[str] | None = None) -> Iterator[Source]:
    source = _open(origin, options)
    with closing(source) if isinstance(origin, Input) else nullcontext():  # what is in memory is opened only once
        require_one_part(source)
        yield _narrowed(_with_stored_colours([source], options)[0], options, axes)


def open_frames(frames: Frames, options: Options, files: ExitStack) -> Opened:
    """What `combine` is given, as one input."""
    from imgops.job.survey import combined

    options = options_for(options, 0)
    openers = [partial(_frames_file, origin, options) for origin in frames.origins]
    return combined(frames.name, openers, len(openers) == 1 and not frames.listed, options, files)


def _averaged(role: Role, frames: Frames, options: Options, cache: Cache, grey: bool) -> Opened:
    def average(over_channels: bool) -> Opened:
        from imgops.job.survey import averaged

        openers = [partial(_frames_file, origin, options.without("page", "format"), ["c"]) for origin in frames.origins]
        return averaged(role, frames.name, openers, over_channels, options, cache.files)

    given, mean = cache.once(role, partial(average, False))
    # tifffile calls the pages of any ImageJ stack channels, so beside a grey A unmarked ones are frames too.
    form = given.header.form
    if grey and form.paged_channels and not any(form.channel_names) and not form.marked_channels:
        return cache.once((role, "grey"), partial(average, True))
    return given, mean


def open_named(options: Options, cache: Cache, grey: bool = False) -> list[Opened]:
    """The pictures that options name. `grey` says that A is."""
    masks = [
        _narrowed(_kept(area, options, cache, before_workers=True), options, ("p", "t", "z", "page"))
        for area in options["ignore"]
        if not isinstance(area, Rectangle)
    ]
    fields = [
        _averaged(role, options[role], options, cache, grey) for role in FIELDS if isinstance(options[role], Frames)
    ]
    return [(Given("ignore", mask.header), mask) for mask in masks] + fields
