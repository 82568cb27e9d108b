"""Hands a result to a format's encoder: first a request that describes the file, then the bands.

The request has the result's spec, and those parts of A's metadata that are still true of the result.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.filetypes import automatic_format, format_for_extension, is_ome_name, require_format_to_hold
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.recipe import Recipe, Reduction
from imgops.core.results import ClipCause
from imgops.engine.blocks import ResultBand
from imgops.io.formats import open_encoder
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.pipeline.context import JobContext
from imgops.pipeline.selection import KeptIndices, trace_selection

_ICC_COLOUR_SPACE = slice(16, 20)  # where an ICC profile's header names the colour space of the data
_KNOWN_ICC_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab ", b"YCbr"}
_ICC_SPACE_BY_COLOURS = {1: b"GRAY", 3: b"RGB "}
_NO_CHANNEL_OF_FILE = ()  # the kept indices along "c" if the result's channels do not correspond to those of A's file


def automatic_extension(context: JobContext) -> str:
    """Return the output's file extension if the user chose none: A's if that format suits, or else png, tif or npy."""
    return context.once_for_these_headers(
        "extension", lambda: automatic_format(context.inputs[0].header, context.plan().spec)
    )


class OutputPlan(NamedTuple):
    """All that follows from a job's headers once its output's format is known."""

    recipe: Recipe
    request: WriteRequest
    encoder: Encoder


def plan_output(context: JobContext, name: str, extension: str) -> OutputPlan:
    """Check a job against its output's format, and return its recipe and its encoder. Nothing is written.

    The files of a folder mostly have the same headers, and so share one plan.
    """

    is_new = False

    def make_plan() -> OutputPlan:
        nonlocal is_new
        is_new = True
        recipe = context.plan(extension)
        request = _build_write_request(context, recipe, name, extension)
        return OutputPlan(recipe, request, open_encoder(request))

    if context.sources[0].derived_from:  # the request then depends on more than the header
        return make_plan()
    plan = context.once_for_these_headers(("output", extension, is_ome_name(name)), make_plan)
    if is_new or plan.encoder.is_reusable:
        return plan
    request = plan.request._replace(name=name)
    return OutputPlan(plan.recipe, request, open_encoder(request))


def _build_write_request(context: JobContext, recipe: Recipe, name: str, extension: str) -> WriteRequest:
    """Return the description of the output file for its encoder, or raise if the format cannot hold the result."""
    options = context.options
    channels = recipe.shape[-1]
    file_format = format_for_extension(extension, channels)
    require_format_to_hold(file_format, recipe.spec, name, partial(_advice_for_type, context, recipe))

    colours = channels - recipe.spec.has_alpha
    # An EXR's channels may differ in type. But --dtype, `calc`, sums and deviations give all the channels one type.
    has_one_type = options.dtype or options.formula or options.combine_method in ("sum", "std")
    request = WriteRequest(
        name,
        file_format,
        recipe.spec,
        Metadata(has_data_channels=colours > 4),
        options.for_writing(),
        recipe.array_shape,
        recipe.array_axes,
        keeps_channel_types=not has_one_type,
    )
    if not context.inputs[0].header.spec.is_image:  # a tensor has no metadata to copy
        return request
    return _add_metadata_of_a(request, context, recipe.spec)


def _advice_for_type(context: JobContext, recipe: Recipe, dtype: str) -> str:
    """Return how to get an image of this type to look at, when the output's format cannot hold the result's own."""
    if advice := context.operation.advice_for_type(recipe, context.options, dtype):
        return f"or {advice}"
    a = context.inputs[0].frame_header or context.inputs[0].header
    keeps_brightness = recipe.store.dtype == a.spec.dtype == "uint16"
    second_step = "convert --mixed scale" if keeps_brightness else "normalize"
    return f"and then use imgops {second_step} --dtype {dtype} on that for an image to look at"


def _add_metadata_of_a(request: WriteRequest, context: JobContext, result: ImageSpec) -> WriteRequest:
    """Return the request with A's metadata added.

    That metadata describes A's whole file. So the request also gets the file's spec and, in `kept`, the indices of the
    file's pages and channels that the result has.
    """
    a = context.inputs[0].header
    derivation = context.sources[0].derived_from
    if isinstance(derivation, Reduction):
        others = [file.header.metadata for file in derivation.files[1:]]
        request = request._replace(
            other_metadata=others, is_sum_of_frames=derivation.method == "sum", frame_count=derivation.frame_count
        )
        file_spec, kept = derivation.first_spec, derivation.kept
    else:
        original, kept = trace_selection(context.sources[0])
        file_spec = original.header.spec
    kept = {**kept, **_find_kept_channels(a.spec, result, selected=kept.get("c"))}

    file_colours = tuple(range(file_spec.colour_count))
    result_colours = kept.get("c", file_colours)[: result.colour_count]
    has_same_colours = context.operation.keeps_colour_space and result_colours == file_colours
    metadata = _drop_outdated_metadata(a, result, has_same_colours, context.options.strip)
    return request._replace(metadata=metadata, source_spec=file_spec, kept=kept)


def _find_kept_channels(a: ImageSpec, result: ImageSpec, selected: tuple[int, ...] | None) -> KeptIndices:
    """Return which channels of A's file the result has, as `{"c": indices}`, or `{}` if it has all of them in order.

    `selected` has the indices of the file's channels that A has, or is None if A has them all.
    """
    were_combined_as_frames = selected == _NO_CHANNEL_OF_FILE
    if were_combined_as_frames or result.colour_count != a.colour_count:
        return {"c": _NO_CHANNEL_OF_FILE}
    channels_of_a = selected or tuple(range(a.shape[-1]))
    kept = channels_of_a[: result.shape[-1]]  # the result may lack A's alpha
    return {} if selected is None and kept == channels_of_a else {"c": kept}


def _drop_outdated_metadata(a: Header, result: ImageSpec, has_same_colours: bool, strip: bool) -> Metadata:
    """Return A's metadata without what is no longer true of the result. With `strip`, EXIF and XMP go too."""
    metadata = a.metadata
    result_space = _ICC_SPACE_BY_COLOURS.get(result.colour_count)
    if not has_same_colours:
        metadata = metadata._replace(icc=None, png_colour=())
    elif metadata.icc and metadata.icc[_ICC_COLOUR_SPACE] in _KNOWN_ICC_SPACES - {result_space}:
        metadata = metadata._replace(icc=None)  # such as a CMYK profile, for a result that is RGB

    # Channels named R, G and B are colours, even if they were picked from many spectral bands.
    names_without_layer = [name.rpartition(".")[2] for name in result.channel_names[: result.colour_count]]
    if names_without_layer == ["R", "G", "B"]:
        metadata = metadata._replace(has_data_channels=result.channels_are_pages and metadata.has_data_channels)
    return metadata._replace(exif=None, xmp=None) if strip else metadata


class EncoderInput:
    """Passes the result's bands on to an encoder, and adds up their clipped samples."""

    def __init__(self, encoder: Encoder, recipe: Recipe, keeps_bands: bool) -> None:
        self._encoder = encoder
        self._recipe = recipe
        self._keeps_bands = keeps_bands
        self.clipped = 0
        self.clipped_by_cause = Counter[ClipCause]()
        self.kept_bands: list[ResultBand] = []  # with `keeps_bands`, all of them, to compare with the written file

    def pack(self, region: Region, samples: Array) -> Any:
        """Return what the encoder's `pack` makes of one band. This may run on any thread."""
        if self._encoder.takes_pages:
            region, samples = _flatten_outer_axes(region, samples, self._recipe)
        return self._encoder.pack(region, samples)

    def packed_bands(self, bands: Iterator[ResultBand]) -> Iterator[Any]:
        """Yield each band in its packed form, after counting it and showing the encoder its missing pixels."""
        for band in bands:
            self.clipped += band.clipped
            self.clipped_by_cause += band.clipped_by_cause
            if band.missing is not None:
                self._encoder.mark_missing(*_flatten_outer_axes(band.region, band.missing, self._recipe))
            if self._keeps_bands:
                self.kept_bands.append(band)
            yield band.packed


def _flatten_outer_axes(region: Region, samples: Array, recipe: Recipe) -> tuple[Region, Array]:
    """Return a band's region and samples with the outer axes flattened into one axis of pages, as a file has them."""
    if samples.ndim == 4:  # pages, rows, columns and channels already
        return region, samples
    *outer_spans, row_span, column_span = region
    *_, rows, columns, channels = samples.shape
    outer_lengths = recipe.shape[: len(outer_spans)]
    first_page = int(np.ravel_multi_index([span.start for span in outer_spans], outer_lengths))
    pages = samples.reshape(-1, rows, columns, channels)
    return (slice(first_page, first_page + len(pages)), row_span, column_span), pages
