"""What a writer is given: the result's form, and what of A's metadata is still true of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.filetypes import automatic_format, require_fit, written_format
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.recipe import Recipe, Reduction
from imgops.engine.blocks import ResultBand
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.pipeline.context import JobContext
from imgops.pipeline.selection import Kept, origin_of

_PROFILE_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab ", b"YCbr"}


def _kept_channels(a: ImageSpec, result: ImageSpec, selected: tuple[int, ...] | None) -> Kept:
    """Which of its file's channels the result's are, unless they are all of them in order."""
    own = selected or tuple(range(a.shape[-1]))
    if selected == () or result.shape[-1] - result.alpha != a.shape[-1] - a.alpha:
        return {"c": ()}
    kept = own[: result.shape[-1]]
    return {} if selected is None and kept == own else {"c": kept}


def _still_true(a: Header, result: ImageSpec, same_colours: bool, strip: bool) -> Metadata:
    metadata, colours = a.metadata, result.shape[-1] - result.alpha
    space = {1: b"GRAY", 3: b"RGB "}.get(colours)
    if not same_colours:
        metadata = metadata._replace(icc=None, png_colour=())
    elif metadata.icc and metadata.icc[16:20] in _PROFILE_SPACES - {space}:
        metadata = metadata._replace(icc=None)
    if [name.rpartition(".")[2] for name in result.channel_names[:colours]] == ["R", "G", "B"]:
        metadata = metadata._replace(bands=result.paged_channels and metadata.bands)  # picked from many, they are RGB
    return metadata._replace(exif=None, xmp=None) if strip else metadata


def write_request(context: JobContext, recipe: Recipe, name: str, extension: str) -> WriteRequest:
    """Refuses a format that cannot hold the result."""
    kind = written_format(extension, recipe.shape[-1])
    require_fit(kind, recipe.spec, name)
    a, result = context.inputs[0].header, recipe.spec
    bands = Metadata(bands=recipe.shape[-1] - result.alpha > 4)
    options = context.options
    # --dtype, `calc`, sums and deviations give all the channels one type.
    has_one_type = options.dtype or options.formula or options.combine_method in ("sum", "std")
    target = WriteRequest(
        name,
        kind,
        result,
        bands,
        options.for_writing(),
        recipe.array_shape,
        recipe.array_axes,
        keeps_channel_types=not has_one_type,
    )
    if not a.spec.is_image:
        return target
    if isinstance(reduction := context.sources[0].derived_from, Reduction):
        others = [file.header.metadata for file in reduction.files[1:]]
        target = target._replace(others=others, total=reduction.method == "sum", frames=reduction.frames)
        source, kept = reduction.first, reduction.kept
    else:
        origin, kept = origin_of(context.sources[0])
        source = origin.header.spec
    kept = {**kept, **_kept_channels(a.spec, result, kept.get("c"))}
    own = tuple(range(source.shape[-1] - source.alpha))
    same_colours = context.operation.keeps_colour_space and kept.get("c", own)[: result.shape[-1] - result.alpha] == own
    metadata = _still_true(a, result, same_colours, context.options.strip)
    return target._replace(metadata=metadata, source=source, kept=kept)


def automatic_extension(context: JobContext) -> str:
    """Return the format that a result gets if none is asked for."""
    return automatic_format(context.inputs[0].header, context.plan().spec)


def _as_pages(region: Region, samples: Array, recipe: Recipe) -> tuple[Region, Array]:
    """A band with its outer axes folded into one run of pages, as a file has them."""
    if samples.ndim == 4:
        return region, samples
    first = int(np.ravel_multi_index([part.start for part in region[:-2]], recipe.shape[:-3]))
    pages = samples.reshape(-1, *samples.shape[-3:])
    return (slice(first, first + len(pages)), *region[-2:]), pages


class EncoderInput:
    """The bands on their way to an encoder, and what they add up to."""

    def __init__(self, encoder: Encoder, recipe: Recipe, keeps: bool) -> None:
        self._encoder, self._recipe, self._keeps = encoder, recipe, keeps
        self.clipped = self.nodata_collisions = 0
        self.kept: list[ResultBand] = []

    def pack(self, region: Region, samples: Array) -> Any:
        takes_pages = self._encoder.takes_pages
        return self._encoder.pack(*(_as_pages(region, samples, self._recipe) if takes_pages else (region, samples)))

    def packed(self, computed: Iterator[ResultBand]) -> Iterator[Any]:
        for band in computed:
            self.clipped, self.nodata_collisions = (
                self.clipped + band.clipped,
                self.nodata_collisions + band.nodata_collisions,
            )
            if band.missing is not None:
                self._encoder.mark_missing(*_as_pages(band.region, band.missing, self._recipe))
            if self._keeps:
                self.kept.append(band)
            yield band.packed
