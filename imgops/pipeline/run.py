"""One job from start to end. Read this file first: every command and Python function goes this way.

1. Open: `open_job` reads the inputs' headers, and no samples.
2. Plan: `JobContext.plan` checks that the headers agree, and turns them and the options into a recipe.
3. Compute: `prepare_computation` makes any passes that measure and builds the kernel. `compute_bands` runs it.
4. Write: an encoder turns the bands into a temporary file, which gets its name only when it is whole.

`write_file` has steps 2 to 4. A result in memory takes `arrays.compute_array` in its place, and a verdict takes
`comparison.verdict.compare_operands`.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import Any, NamedTuple

from imgops.core.cache import Cache
from imgops.core.header import Header, Shape
from imgops.core.inputs import Constant, FrameSet, InputInfo
from imgops.core.options import Options
from imgops.core.recipe import Recipe, Reduction, Statistics
from imgops.engine.bands import BandLayout, PassSettings
from imgops.io.formats import open_encoder
from imgops.io.publish import Output, open_output
from imgops.ops.base import Operation
from imgops.pipeline import opening
from imgops.pipeline.compute import compute_bands, prepare_computation
from imgops.pipeline.context import JobContext
from imgops.pipeline.encoding import EncoderInput, automatic_extension, build_write_request
from imgops.pipeline.opening import Origin


class Written(NamedTuple):
    """What is reported about an output file. `core.results.Result` has the same fields."""

    shape: Shape
    dtype: str
    clipped: int | None = None
    measured: dict[str, Any] | None = None
    checked: str | None = None
    nodata_collisions: int = 0
    frames: int | None = None
    averaged_frames: dict[str, int] | None = None
    dead_samples: int = 0


def open_job(
    operation: Operation[Any],
    options: Options,
    operands: Sequence[Origin | FrameSet | Constant],
    files: ExitStack,
    cache: Cache,
) -> JobContext:
    """Open a job's inputs and read their headers.

    The inputs are the operands that are not numbers, then the images that options name, then the masks that mark the
    operands' missing pixels. They stay open until `files` is closed. The options must have been through
    `io.listing.resolve_option_files`.
    """
    if isinstance(operands[0], FrameSet):
        frames, source = opening.open_frames(operands[0], options, files)
        return JobContext(operation, options, [frames], [source], operands, files, cache)

    origins = [operand for operand in operands if not isinstance(operand, Constant | FrameSet)]
    sources = opening.open_operands(operation, origins, options, files, cache)
    if options.quant_axis is not None:
        options = opening.narrow_quantizations(options, sources)
    if not operation.takes_several_parts:
        for source in sources:
            opening.require_one_part(source)
    inputs = [InputInfo("operand", source.header) for source in sources]
    masks = [] if options.no_geo else [source.mask for source in sources if source.mask]
    sources = opening.share_decoding(sources)

    if options.ignore or options.flat:
        for info, source in opening.open_option_images_for(inputs[0].header, options, cache):
            inputs.append(info)
            sources.append(source)

    inputs += [InputInfo("valid", Header(mask.header.name, mask.header.spec)) for mask in masks]
    return JobContext(operation, options, inputs, sources + masks, operands, files, cache)


def write_file(
    context: JobContext,
    output: Output,
    extension: str | None,
    settings: PassSettings,
    shared_statistics: Statistics | None = None,
) -> Written:
    """Compute an open job's result and write it. Without an `extension`, the format follows from A's."""
    # Plan. Everything that the headers can show to be wrong is refused here.
    extension = extension or automatic_extension(context)
    recipe = context.plan(extension)
    request = build_write_request(context, recipe, output.name, extension)
    encoder = open_encoder(request)
    png_verifier = context.make_verifier() if request.format == "png" else None
    if encoder.holds_all or png_verifier:
        context.require_within_max_pixels()

    # Compute. `bands` is a generator, so each band is read and computed only when the encoder asks for it.
    if context.combines_frames:  # the source does the work, and much of it may go into the first band
        context.sources[0].progress = settings.progress
        settings = settings._replace(progress=None)
    computation = prepare_computation(context, recipe, settings, count=True, shared=shared_statistics)
    encoder_input = EncoderInput(encoder, recipe, keeps_bands=png_verifier is not None)
    layout = BandLayout(rows=encoder.rows, whole_rows=encoder.whole_rows)
    bands = compute_bands(computation, layout, encoder_input.pack)

    # Write. After an error, or a mismatch under --verify, the temporary file is removed and nothing is published.
    with open_output(output, encoder.least_size) as file, closing(bands):
        encoder.write(file, encoder_input.packed_bands(bands))
        if png_verifier:
            file.seek(0)
            png_verifier.check_png(file.read(), encoder_input.kept_bands, recipe)

    return _summary(context, recipe, computation.statistics, encoder_input, read_back=png_verifier is not None)


def check_file(context: JobContext, name: str | None, extension: str | None) -> Written:
    """Plan an open job without computing it, as --dry-run does, and return the result's shape and type."""
    extension = extension or automatic_extension(context)
    recipe = context.plan(extension)
    if name:
        open_encoder(build_write_request(context, recipe, name, extension))
    return Written(recipe.array_shape, recipe.store.dtype)


def _summary(
    context: JobContext, recipe: Recipe, statistics: Statistics, encoded: EncoderInput, read_back: bool
) -> Written:
    """Return what is reported about a file that has been written."""
    measured = statistics.as_plain_numbers() if context.operation.measures_statistics else None

    checked = None
    if context.options.verify:
        checked = f"every sample ({prod(recipe.shape)})"
        checked += " and the statistics" if measured else ""
        checked += " and the PNG as read back" if read_back else ""

    frames_by_role: dict[str, int] = {
        info.role: source.derived_from.frame_count
        for info, source in zip(context.inputs, context.sources, strict=True)
        if isinstance(source.derived_from, Reduction)
    }
    return Written(
        recipe.array_shape,
        recipe.store.dtype,
        encoded.clipped,
        measured,
        checked,
        encoded.nodata_collisions,
        frames=frames_by_role.pop("operand", None),
        averaged_frames=frames_by_role or None,
        dead_samples=statistics.dead_samples,
    )
