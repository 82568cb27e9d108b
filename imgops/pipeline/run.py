"""One job from start to end. Read this file first.

A job makes one result, as `imgops absdiff a.png b.png -o d.png` does. Its operands are called A, B and so on. A command
on folders is a batch of such jobs. Each job has four steps:

1. Open: `open_job` opens the inputs and reads their headers.
2. Plan: `JobContext.plan` checks that the headers agree. From them and the options it makes a recipe, which holds every
   decision about the result, such as its shape and type.
3. Compute: `prepare_computation` measures what the operation must know first, such as the samples' range, and builds
   the kernel, which does the arithmetic. `compute_bands` runs the kernel on one band (a strip of rows) after another.
4. Write: an encoder writes the bands to a temporary file, which gets the output's name only when it is complete.

Callers run `open_job`, and then `write_file` for steps 2 to 4. In place of `write_file`, they call
`arrays.compute_array` to get the result as an array, or `comparison.verdict.compare_operands` to compare A with B.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import Any, NamedTuple

from imgops.core.cache import Cache
from imgops.core.header import Header, Shape
from imgops.core.inputs import Constant, FrameSet, InputInfo
from imgops.core.options import Options
from imgops.core.recipe import Recipe, Reduction, Statistics
from imgops.core.results import ClipCause
from imgops.core.source import Source
from imgops.engine.bands import BandLayout, PassSettings
from imgops.errors import Disagreement
from imgops.io.publish import Output, open_output
from imgops.ops.base import Operation
from imgops.pipeline import opening
from imgops.pipeline.compute import compute_bands, prepare_computation
from imgops.pipeline.context import JobContext
from imgops.pipeline.encoding import EncoderInput, automatic_extension, plan_output
from imgops.pipeline.opening import Origin
from imgops.pipeline.selection import trace_selection


class Written(NamedTuple):
    """What is reported about an output file. Each field is copied, by name, into the job's `core.results.Result`."""

    shape: Shape
    axes: tuple[str, ...]
    dtype: str
    message: str | None = None  # a warning
    clipped: int | None = None  # how many samples did not fit the output's type; None in a dry run
    measured: dict[str, Any] | None = None  # the statistics that the operation used, such as a minimum and maximum
    checked: str | None = None  # what --verify covered, in words
    clipped_by_cause: Mapping[ClipCause, int] | None = None
    frames: int | None = None  # how many frames `combine` used
    averaged_frames: dict[str, int] | None = None  # how many frames went into the "flat", "dark" and "flat_dark"
    dead_samples: int = 0  # how many samples of the flat are not above its dark


def open_job(
    operation: Operation[Any],
    options: Options,
    operands: Sequence[Origin | FrameSet | Constant],
    files: ExitStack,
    cache: Cache,
) -> JobContext:
    """Open a job's inputs and read their headers.

    An operand is a file or an array (`Origin`), the frames of `combine` (`FrameSet`), or a number (`Constant`). The
    options must have been through `io.listing.resolve_option_files`.

    The job's own files stay open until `files` is closed, and their samples are read in step 3. Inputs that all the
    jobs of a batch share are opened only once, and kept in `cache`. Opening those does read samples: a flat or a dark
    is averaged, and an --ignore mask or an operand of every job is decoded unless it is large.
    """
    if isinstance(operands[0], FrameSet):  # `combine` has one input, whose source reduces all the frames to one image
        info, source, preparation = opening.open_frames(operands[0], options, files)
        return JobContext(operation, options, [info], [source], operands, files, cache, preparation)

    # Each input has an entry in `inputs` (its role and header) and in `sources` (its samples). The operands come first.
    origins = [operand for operand in operands if not isinstance(operand, Constant | FrameSet)]
    sources = opening.open_operands(operation, origins, options, files, cache)
    if options.quant_axis is not None:  # there is a scale for each index along that axis, and --select may drop some
        options = opening.narrow_quantizations(options, sources)
    if not operation.takes_several_parts:  # parts are the named images within one file, as in EXR
        for source in sources:
            opening.require_one_part(source)
    inputs = [InputInfo("operand", source.header) for source in sources]
    operand_count = len(sources)

    # Then come the images that options name: --ignore masks, the flat and the darks. A dark is given only with a flat.
    if options.ignore or options.flat:
        for info, source in opening.open_option_images_for(inputs[0].header, options, cache):
            inputs.append(info)
            sources.append(source)

    # --crop, --align and the like wrap those sources. A file of several parts is opened again for each part.
    preparation = disagreement = None
    if options.prepares_inputs and not (operation.detects_any_difference and _has_several_parts(sources)):
        from imgops.pipeline.prepare.jobs import prepare_inputs

        try:
            preparation, inputs, sources = prepare_inputs(
                inputs, sources, options, operation.detects_any_difference, cache
            )
            options = preparation.adapt_options()
        except Disagreement as error:  # for planning to raise, because to a verdict it means "different"
            disagreement = error

    # Last come the validity masks, with which some operands mark their missing pixels.
    masks = [each.mask for each in sources[:operand_count] if each.mask and options.uses_mask_of(each.header.spec)]
    inputs += [InputInfo("valid", Header(mask.header.name, mask.header.spec)) for mask in masks]
    sources = [*opening.share_decoding(sources[:operand_count]), *sources[operand_count:], *masks]
    return JobContext(operation, options, inputs, sources, operands, files, cache, preparation, disagreement)


def _has_several_parts(sources: Sequence[Source]) -> bool:
    """Return whether any of the sources is a file of several named parts."""
    return any(len(source.header.spec.parts) > 1 for source in sources)


def write_file(
    context: JobContext,
    output: Output,
    extension: str | None,
    settings: PassSettings,
    shared_statistics: Statistics | None = None,
) -> Written:
    """Plan an open job, compute its result and write that to `output`.

    `extension`, such as "png", names the file format. With None, the format is chosen from A's and from the result.
    `shared_statistics` were measured over the whole batch for --shared, and take the place of the job's own.
    """
    # Plan. Whatever the headers show to be wrong is refused before anything is computed or written.
    extension = extension or automatic_extension(context)
    recipe, request, encoder = plan_output(context, output.name, extension)
    # --verify checks the bands of any format in `compute_bands`. A PNG is also read back, and compared with its bands.
    png_verifier = context.make_verifier() if request.format == "png" else None
    if encoder.holds_all or png_verifier:  # either way, the whole result will be in memory
        context.require_within_max_pixels()

    # Compute. `bands` is a generator, so the bands are read and computed while the encoder writes, in the next step.
    if context.combines_frames:  # the source reports the progress, as it may do most of the work for the first band
        context.sources[0].progress = settings.progress
        settings = settings._replace(progress=None)
    computation = prepare_computation(
        context, recipe, settings, marks_clipped=True, shared_statistics=shared_statistics
    )
    encoder_input = EncoderInput(encoder, recipe, keeps_bands=png_verifier is not None)
    layout = BandLayout(row_multiple=encoder.row_multiple, needs_whole_rows=encoder.needs_whole_rows)
    bands = compute_bands(computation, layout, encoder_input.pack)

    # Write. After an error, or a mismatch under --verify, the temporary file is removed and no output appears.
    with open_output(output, encoder.least_size) as file, closing(bands):
        encoder.write(file, encoder_input.packed_bands(bands))
        if png_verifier:
            file.seek(0)
            png_verifier.check_png(file.read(), encoder_input.kept_bands, recipe)

    return _summarise(context, recipe, computation.statistics, encoder_input, was_read_back=png_verifier is not None)


def plan_file(context: JobContext, name: str | None, extension: str | None) -> Written:
    """Do only step 2 of `write_file`, for --dry-run, and return the shape and type that the result would have.

    `name` is the output file's, or None if the job has no output.
    """
    extension = extension or automatic_extension(context)
    recipe = plan_output(context, name, extension).recipe if name else context.plan(extension)
    return Written(recipe.array_shape, _axis_names(recipe), recipe.store.dtype)


def _axis_names(recipe: Recipe) -> tuple[str, ...]:
    """Return the name of each axis of the result's array if it is a stack, whose shape is unclear without them."""
    if not recipe.spec.is_image or not recipe.spec.outer_axes:
        return ()
    working_names = [*(name for name, _ in recipe.spec.outer_axes), "y", "x", "c"]
    if len(working_names) != len(recipe.array_axes):  # the pages lie along several axes that have no names
        return ()
    names_by_axis = dict(zip(recipe.array_axes, working_names, strict=True))
    return tuple(names_by_axis[axis] for axis in range(len(recipe.array_shape)))


def _summarise(
    context: JobContext, recipe: Recipe, statistics: Statistics, encoder_input: EncoderInput, was_read_back: bool
) -> Written:
    """Return what is reported about a file that has been written."""
    measured = statistics.as_plain_numbers() if context.operation.measures_statistics else None

    checked = None
    if context.options.verify:
        checked = f"every sample ({prod(recipe.shape)})"
        checked += " and the statistics" if measured else ""
        checked += " and the PNG as read back" if was_read_back else ""

    # The inputs that are reduced from frames are the operand of `combine`, a flat and darks.
    frames_by_role: dict[str, int] = {}
    for info, source in zip(context.inputs, context.sources, strict=True):
        reduction = source.derived_from and trace_selection(source)[0].derived_from
        if isinstance(reduction, Reduction):
            frames_by_role[info.role] = reduction.frame_count
    combined_frames = frames_by_role.pop("operand", None)

    clipped, clipped_by_cause = encoder_input.clipped, encoder_input.clipped_by_cause
    if preparation := context.preparation:
        measured = (measured or {}) | preparation.report() or None
        clipped += preparation.clipped or 0
        clipped_by_cause += Counter[ClipCause]({"matched": preparation.clipped or 0})
    return Written(
        shape=recipe.array_shape,
        axes=_axis_names(recipe),
        dtype=recipe.store.dtype,
        clipped=clipped,
        measured=measured,
        checked=checked,
        clipped_by_cause=clipped_by_cause or None,
        message=recipe.warning,
        frames=combined_frames,
        averaged_frames=frames_by_role or None,
        dead_samples=statistics.dead_samples,
    )
