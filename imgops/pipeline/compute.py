"""The passes over a job's samples: first any that measure, then the one that computes the result.

`prepare_computation` makes the measuring passes that the operation asks for, and builds its kernel from what they find.
`compute_bands` then runs that kernel band by band, whether the result goes to a file or to an array.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region, T, from_working, numpy_type, region_shape
from imgops.core.dtypes import itemsize
from imgops.core.option_types import Real
from imgops.core.recipe import Recipe, Statistics
from imgops.core.results import ClipCause
from imgops.devices import HOST, Device
from imgops.engine.bands import Band, BandLayout, PassSettings, map_bands
from imgops.engine.blocks import Block, ResultBand
from imgops.engine.measurement import Accumulator, Measurement, Passes, run_passes
from imgops.kernels.evaluate import evaluate, numpy_runner
from imgops.ops.base import Kernel, Operation
from imgops.ops.output import OutputFormula
from imgops.pipeline.context import JobContext, device_for, tested_device_for


class Computation(NamedTuple):
    """Everything that is decided and measured before the result is computed."""

    context: JobContext
    recipe: Recipe
    statistics: Statistics
    kernel: Kernel | None  # None if the result has no samples
    settings: PassSettings


def prepare_computation(
    context: JobContext,
    recipe: Recipe,
    settings: PassSettings,
    marks_clipped: bool,
    shared_statistics: Statistics | None = None,
) -> Computation:
    """Make the measuring passes that the operation needs, build its kernel, and return both as a Computation.

    With `marks_clipped`, the kernel also marks clipped samples, so that `compute_bands` can count them.
    `shared_statistics`, from --shared, take the place of the job's own.
    """
    if not prod(recipe.shape):
        return Computation(context, recipe, Statistics({}), None, settings)
    operation = context.operation
    names = context.names
    verify = context.options.verify
    if verify:  # the verifier reads the inputs a second time
        context = context.cache_sources(settings.threads)

    # What the samples show can refine the recipe, as when a mask turns out to be drawn in its alpha.
    recipe, context = run_job_passes(operation.inspect_samples(recipe, names), context, recipe, settings)
    if shared_statistics:
        statistics = shared_statistics
    else:
        statistics, context = run_job_passes(operation.measure(recipe, names), context, recipe, settings)

    kernel = _build_kernel(operation, recipe, tuple(statistics.values_by_name.items()), marks_clipped or verify)
    if context.options.device:
        tested_device_for(kernel.formula, context)  # raises if the device computes the formula wrongly
    return Computation(context, recipe, statistics, kernel, settings)


@lru_cache(maxsize=64)
def _build_kernel(
    operation: Operation[Any],
    recipe: Recipe,
    statistics: tuple[tuple[str, tuple[Real, ...]], ...],
    marks_clipped: bool,
) -> Kernel:
    """Return the operation's kernel. The statistics come as pairs of name and values, so that they can be hashed."""
    return operation.build_kernel(recipe, dict(statistics), marks_clipped)


# The passes that measure


def run_job_passes(
    passes: Passes[T], context: JobContext, recipe: Recipe, settings: PassSettings
) -> tuple[T, JobContext]:
    """Run each measurement that the generator `passes` asks for on one job's inputs.

    Return what the generator returns, and a context that keeps the samples that were read for the next pass.
    """

    def make_pass(measurement: Measurement) -> Any:
        nonlocal context
        context = context.cache_sources(settings.threads, measurement.reads)
        return run_measurement(measurement, context, recipe, settings)

    outcome = run_passes(passes, make_pass)
    return outcome, context


def run_measurement(measurement: Measurement, context: JobContext, recipe: Recipe, settings: PassSettings) -> Any:
    """Make one measuring pass over a job's inputs, and return its accumulator, or None if there are no samples.

    A pass that reads only images that options name, such as a flat, is made once for the whole batch.
    """
    device = tested_device_for(measurement.formula, context)
    if measurement.reads is None:  # it reads all the inputs
        return _accumulate_bands(measurement, context, recipe, settings, device)

    # Keep only the inputs that it reads and their validity masks, and cover only the pixels that those inputs have.
    operands = [recipe.operands[index] for index in measurement.reads]
    needed = {*measurement.reads, *(operand.mask_index for operand in operands)}
    sources: Any = [source if index in needed else None for index, source in enumerate(context.sources)]
    shapes_without_channels = [operand.shape[:-1] for operand in operands]
    extent = map(max, zip(*shapes_without_channels, strict=True))
    context = context._replace(sources=sources)
    recipe = recipe._replace(shape=(*extent, recipe.shape[-1]))

    if any(operand.role == "operand" for operand in operands):
        return _accumulate_bands(measurement, context, recipe, settings, device)
    # The key has all that the accumulator depends on, so that other jobs of the batch can reuse it.
    key = type(measurement), *vars(measurement).items(), *operands, *sources, recipe.colour_count, recipe.alpha_mode
    return context.cache.get_or_create(key, lambda: _accumulate_bands(measurement, context, recipe, settings, device))


def _accumulate_bands(
    measurement: Measurement, context: JobContext, recipe: Recipe, settings: PassSettings, device: Device
) -> Any:
    """Measure band after band and return the merged accumulator, stopping early once the measurement is settled."""

    def measure_band(band: Band) -> Any:
        blocks = band.blocks(measurement.sample_bytes)
        return merge_accumulators(measurement.accumulate(block, recipe) for _, block in blocks)

    # Sums depend on where the bands are cut, so the cuts must not depend on the number of threads. Arrays that lie
    # on a device are always measured by one thread, so their bands may have any size.
    arrays_on_device = device is not HOST and not context.options.device
    layout = BandLayout(
        measurement.halo,
        only_rows=measurement.rows,
        has_small_results=not measurement.has_large_accumulators,
        allows_any_size=arrays_on_device,
        skips_equal=measurement.skips_equal,
    )
    may_stop_early = type(measurement).is_settled is not Measurement.is_settled  # the subclass overrides it
    if may_stop_early:
        settings = PassSettings()  # one thread, and no progress reports
    elif arrays_on_device:  # even a pass that reads only a flat from the host belongs on the caller's CUDA stream
        settings = settings._replace(threads=1)

    total = None
    bands = map_bands(context.sources, recipe.operands, recipe.shape, measure_band, settings, layout, device)
    with closing(bands):
        for accumulator in bands:
            total = accumulator if total is None else total.merge(accumulator)
            if measurement.is_settled(total):
                break
    return total


def merge_accumulators(accumulators: Iterable[Accumulator]) -> Any:
    """Merge the accumulators in order and return the result, or None if there are none."""
    remaining: Any = iter(accumulators)
    first = next(remaining, None)
    return reduce(lambda total, accumulator: total.merge(accumulator), remaining, first)


# The pass that computes the result


def compute_bands(
    computation: Computation,
    layout: BandLayout = BandLayout(),  # noqa: B008 - it is immutable
    pack: Callable[[Region, Array], Any] | None = None,
    into: Array | None = None,
) -> Generator[ResultBand, None, None]:
    """Return a generator of the result's bands, in order. Under --verify each is checked before it is yielded.

    `pack` prepares a band for an encoder. It is called with the band's region and samples, on any thread, and what it
    returns becomes `ResultBand.packed`. If `into` is given, it is an array of the whole result on the working axes, and
    the bands are computed straight into it.
    """
    context, recipe, statistics, kernel, settings = computation
    if kernel is None:
        return (band for band in list[ResultBand]())  # an empty generator, which can be closed like any other
    dtype = numpy_type(recipe.store.dtype)
    device = device_for(context)
    temporary_bytes = kernel.window_sample_bytes
    if device is HOST and not kernel.window_function:
        # Even a formula without temporaries needs blocks, because each of its steps reads an input and the result.
        temporary_bytes = max(numpy_runner(kernel.formula).sample_bytes, 2 * dtype.itemsize)

    def compute_band(band: Band) -> ResultBand:
        region = band.block.region
        if kernel.skips_equal and into is None and (first_row := band.first_row_if_repeated()):
            result = compute_samples(first_row)
            repeats = region[-2].stop - region[-2].start
            samples = np.broadcast_to(result.samples, (*region_shape(region), recipe.shape[-1]))
            causes = Counter({cause: count * repeats for cause, count in result.clipped_by_cause.items()})
            result = ResultBand(region, samples, result.clipped * repeats, causes, None)
        else:
            result = compute_samples(band)
        return result._replace(packed=pack(region, result.samples)) if pack else result

    def compute_samples(band: Band) -> ResultBand:
        region = band.block.region
        out = np.empty((*region_shape(region), recipe.shape[-1]), dtype) if into is None else into[region]
        missing = np.zeros((*region_shape(region), 1), bool) if recipe.store.has_mask else None
        clipped = 0
        clipped_by_cause = Counter[ClipCause]()
        for position, block in band.blocks(temporary_bytes):
            block = _add_window_input(kernel, block)
            _, is_clipped, is_missing = compute_block(kernel, block, out[position])
            clipped_in_block = 0 if is_clipped is None else block.device.count(is_clipped)
            clipped += clipped_in_block
            if missing is not None and is_missing is not None:
                missing[position] = block.device.to_host(is_missing)
            if clipped_in_block:
                clipped_by_cause.update(_count_clip_causes(kernel, block))
        return ResultBand(region, out, clipped, clipped_by_cause, missing)

    fills_array = into is not None  # then the bands are views of that array, and take no memory of their own
    layout = layout._replace(
        halo=kernel.halo,
        sample_bytes=dtype.itemsize,
        has_small_results=fills_array,
        allows_any_size=fills_array and not kernel.halo,  # a window's rounding errors may depend on the cuts
        skips_equal=kernel.skips_equal,
    )
    bands = map_bands(context.sources, recipe.operands, recipe.shape, compute_band, settings, layout, device)
    verifier = context.make_verifier()
    return verifier.check_bands(bands, recipe, statistics) if verifier else bands


def compute_block(kernel: Kernel, block: Block, out: Array | None = None) -> list[Any]:
    """Run the kernel on one block, and return the outputs that `ops.output.OutputFormula` describes.

    The block comes from `_add_window_input`. The samples are written into `out`, if that is given.
    """
    return evaluate(kernel.formula, block, out)


def _add_window_input(kernel: Kernel, block: Block) -> Block:
    """Return the block as the kernel's formula takes it: for lrn and lcn, with their window's result as an input."""
    if not kernel.window_function:
        return block
    arrays = [block.crop(array) for array in block.arrays]
    return Block(block.region, [*arrays, kernel.window_function(block)], scratch=block.scratch)


def _count_clip_causes(kernel: Kernel, block: Block) -> dict[ClipCause, int]:
    """Return how many samples of a block were clipped for each cause. The block has any window's result."""
    assert isinstance(kernel.formula, OutputFormula)
    causes = kernel.formula.clip_causes
    return {cause: block.device.count(evaluate(formula, block)[0]) for cause, formula in causes.items()}


def compute_on_device(computation: Computation, device: Device) -> Any:
    """Compute the whole result, and return it as an array of that device."""
    context, recipe, _, kernel, settings = computation
    dtype = recipe.store.dtype
    if kernel is None:
        return device.empty(recipe.array_shape, dtype)

    def compute_band(band: Band) -> tuple[Region, Any]:
        block = band.block  # a block with denormals that the device would flush is on the host
        samples = block.device.to_stored_type(compute_block(kernel, _add_window_input(kernel, block))[0], dtype)
        return block.region, device.from_host(samples)

    layout = BandLayout(halo=kernel.halo, sample_bytes=itemsize(dtype), allows_any_size=True)
    bands = map_bands(context.sources, recipe.operands, recipe.shape, compute_band, settings, layout, device)
    result = None
    for region, samples in bands:
        if samples.shape == recipe.shape:  # the only band, which needs no copy
            result = samples
            continue
        if result is None:
            result = device.xp.empty(recipe.shape, dtype=samples.dtype, device=device.native_device)
        result = device.set_at(result, (*region, ...), samples)
    return from_working(result, recipe.array_axes, recipe.array_shape, device.xp)
