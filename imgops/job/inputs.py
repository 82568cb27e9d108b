"""A job's inputs, opened and each with its role."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from imgops.errors import ReadError
from imgops.job.cache import Cache
from imgops.job.opening import Origin, open_frames, open_named, open_operands, options_for, require_one_part
from imgops.job.selected import origin_of
from imgops.model import Source, held
from imgops.operations.home import Home
from imgops.operations.homes import home_of
from imgops.resolve.frames import require_field_to_pair
from imgops.resolve.recipe import resolve
from imgops.resolve.selection import selected_quant
from imgops.spec.given import Constant, Frames, Given, TypedNumbers
from imgops.spec.header import Form, Header
from imgops.spec.options import IN_FLOAT64, WITH_TABLE_CELLS, Options
from imgops.spec.recipe import Recipe

if TYPE_CHECKING:
    from imgops.verify.verifier import Verifier

_SMALL_BYTES = 64 << 20


class Inputs(NamedTuple):
    verb: Any
    options: Options
    given: Sequence[Given]
    sources: Sequence[Source]  # one for each of `given`
    operands: Sequence[Origin | Frames | Constant]  # as they were given
    files: ExitStack
    cache: Cache

    @property
    def home(self) -> Home:
        return home_of(self.verb, self.options["method"])

    @property
    def names(self) -> list[str]:
        return [each.header.name for each in self.given]

    @property
    def numbers(self) -> TypedNumbers:
        return tuple([each.values if isinstance(each, Constant) else None for each in self.operands])

    @property
    def memory(self) -> int:
        """About how many bytes a job on them needs."""
        return sum(each.footprint + (0 if each.streams else each.header.form.nbytes) for each in self.sources)

    def recipe(self, extension: str | None = None, home: Home | None = None) -> Recipe:
        return resolve(home or self.home, self.options, self.given, self.numbers, extension)

    def verifier(self) -> "Verifier | None":
        """What checks the results, under --verify. Only then is OpenCV loaded."""
        if "verify" not in self.options:
            return None
        from imgops.verify.verifier import Verifier

        if self.verb == "combine":  # its reduction is this job's alone, so the batch must not keep it
            return Verifier(self.sources, self.files.enter_context(closing(Cache())).once, self.files)
        return Verifier(self.sources, self.cache.once, self.cache.files)

    def for_several_passes(self, threads: int = 1, only: Collection[int] | None = None) -> "Inputs":
        """The same inputs, or only these of them, each kept in memory unless it is large or as quick to read again."""

        def is_kept(source: Source) -> bool:
            return not source.streams or (source.footprint > 0 and source.header.form.nbytes <= _SMALL_BYTES)

        chosen = [source for index, source in enumerate(self.sources) if only is None or index in only]
        kept = {source: held(source, threads) for source in chosen if is_kept(source)}
        return self._replace(sources=[kept.get(source, source) for source in self.sources])

    def require_within_limit(self) -> None:
        """A file that streams escapes --max-pixels, unless the result is to be held whole."""
        source, limit = self.sources[0], self.options["max_pixels"]
        pixels = prod(source.header.form.shape[:3]) if source.header.form.picture else 0
        if source.streams and pixels > limit:
            raise ReadError(
                f"{source.header.name}: its {pixels} pixels would be held at once, and the limit is {limit}; "
                "write TIFF or NPY, which stream, or raise --max-pixels"
            )


def is_grey(form: Form) -> bool:
    return form.colours == 1 if form.picture else len(form.shape) < 3 or form.shape[-1] == 1


def _side_by_side(sources: list[Source]) -> list[Source]:
    """Of two files with the same bytes only one is decoded, which finds any damage in both."""
    if len(sources) == 2 and sources[0].content is not None:
        a, b = sources
        if a.content == b.content and a.header.form == b.header.form:
            return [a, a]
        a.pair_with(b)
    return sources


def _with_selected_scales(options: Options, sources: Sequence[Source]) -> Options:
    """Scales and zero points are those of the whole file, so they are narrowed with it."""
    narrowed = Options(options)
    for position, (name, source) in enumerate(zip(("quant_a", "quant_b"), sources, strict=False)):
        origin, kept = origin_of(source)
        if kept and name in options and options[name].length > 1:
            layout = options_for(options, position)["layout"][0]
            narrowed[name] = selected_quant(options[name], options["quant_axis"], origin.header, kept, layout)
    return narrowed


def _open_for_verdict(origins: Sequence[Origin], options: Options, files: ExitStack, cache: Cache) -> list[Source]:
    """Open the operands so that nothing in which they differ is left unread."""
    if not options.ignores("tables") and all(each.axis != "part" for each in options["select"]):
        options = Options(options | {WITH_TABLE_CELLS: True})
    sources = open_operands(origins, options, files, cache)
    # Against a file of floats, float32 is right: that is what a converted copy holds.
    if len(sources) > 1 and all(source.header.form.merges_values for source in sources):
        return open_operands(origins, Options(options | {IN_FLOAT64: True}), files, cache)
    return sources


def open_inputs(
    verb: str, options: Options, operands: Sequence[Origin | Frames | Constant], files: ExitStack, cache: Cache
) -> Inputs:
    """Read the headers. `files` keeps the files open. The options have been through `files.named.with_files`."""
    if isinstance(operands[0], Frames):
        frames, source = open_frames(operands[0], options, files)
        return Inputs(verb, options, [frames], [source], operands, files, cache)
    origins: list[Any] = [each for each in operands if not isinstance(each, Constant)]
    sources = (_open_for_verdict if verb == "verdict" else open_operands)(origins, options, files, cache)
    if "quant_axis" in options:
        options = _with_selected_scales(options, sources)
    given = [Given("operand", source.header) for source in sources]
    if verb not in ("verdict", "info"):
        for source in sources:
            require_one_part(source)
    masks = [source.mask for source in sources if source.mask] if not options["no_geo"] else []
    sources = _side_by_side(sources)
    if "ignore" in options or "flat" in options:
        for each, source in open_named(options, cache, is_grey(given[0].header.form)):
            if each.role != "ignore":
                require_field_to_pair(given[0].header, each)
            given, sources = [*given, each], [*sources, source]
    given += [Given("valid", Header(mask.header.name, mask.header.form)) for mask in masks]
    return Inputs(verb, options, given, sources + masks, operands, files, cache)
