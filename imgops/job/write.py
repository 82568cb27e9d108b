"""One result, from its inputs to its file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from imgops.engine.stream import Cuts, PassSettings
from imgops.files.publish import Output, publishing
from imgops.formats import open_encoder, read_header
from imgops.job.cache import Cache
from imgops.job.carry import target_for
from imgops.job.compute import bands, prepare
from imgops.job.inputs import Inputs, open_inputs
from imgops.model import Array, Computed, Encoder, Region, Source
from imgops.spec.filetypes import automatic_format
from imgops.spec.given import Constant, Frames
from imgops.spec.header import Header, Input, Shape
from imgops.spec.options import Options
from imgops.spec.recipe import Recipe, Statistics
from imgops.spec.reduction import Reduction


class Written(NamedTuple):
    """What is told of a result."""

    shape: Shape
    dtype: str
    clipped: int | None = None
    measured: dict[str, Any] | None = None
    checked: str | None = None  # what --verify covered
    gave_way: int = 0  # valid samples that were moved off the nodata value; they count as clipped too
    frames: int | None = None
    averaged_frames: dict[str, int] | None = None
    dead_samples: int = 0


def plain_figures(figures: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    """Each as a number, or as a list with one for each channel."""

    def plain(value: Any) -> float:
        return int(value) if isfinite(value) and value == int(value) and abs(value) < 2**53 else float(value)

    return {name: plain(each[0]) if len(each) == 1 else list(map(plain, each)) for name, each in figures.items()}


class _HeaderOnly(Source):
    def __init__(self, header: Header) -> None:
        self.header = header


def result_format(
    verb: str, options: Options, operands: Sequence[Input | Frames | Constant], cache: Cache, quickly: bool
) -> str:
    """The format that a result gets if none is asked for. `quickly` is as for `read_header`."""

    def peeked(operand: Input | Frames | Constant) -> Any:
        if not isinstance(operand, Input) or options.keys() & {"page", "raw"}:
            return operand
        if operand in cache.common:
            return cache.once(("header", operand), lambda: _HeaderOnly(read_header(operand, options)))
        return _HeaderOnly(read_header(operand, options, quickly=quickly))

    with ExitStack() as files:
        return _automatic(open_inputs(verb, options, list(map(peeked, operands)), files, cache))


def _automatic(inputs: Inputs) -> str:
    return automatic_format(inputs.given[0].header, inputs.recipe().form)


def check_result(inputs: Inputs, name: str | None, extension: str | None) -> Written:
    """--dry-run: all that the headers decide."""
    extension = extension or _automatic(inputs)
    recipe = inputs.recipe(extension)
    if name:
        open_encoder(target_for(inputs, recipe, name, extension))
    return Written(recipe.array_shape, recipe.store.dtype)


def _as_pages(region: Region, samples: Array, recipe: Recipe) -> tuple[Region, Array]:
    """A band with its outer axes folded into one run of pages, as a file has them."""
    if samples.ndim == 4:
        return region, samples
    first = int(np.ravel_multi_index([part.start for part in region[:-2]], recipe.shape[:-3]))
    pages = samples.reshape(-1, *samples.shape[-3:])
    return (slice(first, first + len(pages)), *region[-2:]), pages


class _Bands:
    """The bands on their way to an encoder, and what they add up to."""

    def __init__(self, encoder: Encoder, recipe: Recipe, keeps: bool) -> None:
        self._encoder, self._recipe, self._keeps = encoder, recipe, keeps
        self.clipped = self.gave_way = 0
        self.kept: list[Computed] = []

    def pack(self, region: Region, samples: Array) -> Any:
        takes_pages = self._encoder.takes_pages
        return self._encoder.pack(*(_as_pages(region, samples, self._recipe) if takes_pages else (region, samples)))

    def packed(self, computed: Iterator[Computed]) -> Iterator[Any]:
        for band in computed:
            self.clipped, self.gave_way = self.clipped + band.clipped, self.gave_way + band.gave_way
            if band.missing is not None:
                self._encoder.mark_missing(*_as_pages(band.region, band.missing, self._recipe))
            if self._keeps:
                self.kept.append(band)
            yield band.packed


def _frames_used(inputs: Inputs) -> dict[str, int]:
    """Return how many frames each input was reduced from, by its role."""
    reductions = ((each.role, source.made_from) for each, source in zip(inputs.given, inputs.sources, strict=True))
    return {role: reduction.frames for role, reduction in reductions if isinstance(reduction, Reduction)}


def write_result(
    inputs: Inputs, output: Output, extension: str | None, settings: PassSettings, statistics: Statistics | None = None
) -> Written:
    """Compute, verify if asked, and publish. `statistics` are those of --shared."""
    extension = extension or _automatic(inputs)
    recipe = inputs.recipe(extension)
    target = target_for(inputs, recipe, output.name, extension)
    encoder = open_encoder(target)
    png_verifier = inputs.verifier() if target.format == "png" else None
    if encoder.holds_all or png_verifier:
        inputs.require_within_limit()
    if inputs.verb == "combine":  # its source does the work, much of which may go into the first band
        inputs.sources[0].progress, settings = settings.progress, settings._replace(progress=None)  # type: ignore[attr-defined]
    computation = prepare(inputs, recipe, settings, True, statistics)
    sent = _Bands(encoder, recipe, keeps=png_verifier is not None)
    computed = bands(computation, Cuts(rows=encoder.rows, whole_rows=encoder.whole_rows), sent.pack)
    with publishing(output, encoder.least_size) as file, closing(computed):
        encoder.write(file, sent.packed(computed))
        if png_verifier:
            file.seek(0)
            png_verifier.png(file.read(), sent.kept, recipe)
    measured = plain_figures(computation.statistics.figures) if inputs.verb == "normalize" else None
    covered = [
        f"every sample ({prod(recipe.shape)})",
        measured and "the statistics",
        png_verifier and "the PNG as read back",
    ]
    checked = " and ".join(filter(None, covered)) if "verify" in inputs.options else None  # type: ignore[arg-type]
    frames = _frames_used(inputs)
    return Written(
        recipe.array_shape,
        recipe.store.dtype,
        sent.clipped,
        measured,
        checked,
        sent.gave_way,
        frames=frames.pop("operand", None),
        averaged_frames=frames or None,
        dead_samples=computation.statistics.dead_samples,
    )
