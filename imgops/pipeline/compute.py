"""From inputs and a recipe to the result's bands. Arrays and files both come here."""

from collections.abc import Callable, Generator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region, from_working, numpy_type, region_shape
from imgops.core.dtypes import itemsize
from imgops.core.option_values import Real
from imgops.core.recipe import Recipe, Statistics
from imgops.devices import HOST
from imgops.engine.bands import Band, BandLayout, PassSettings, map_bands
from imgops.engine.blocks import Block, ResultBand
from imgops.kernels.evaluate import evaluate, numpy_runner
from imgops.ops.base import Kernel, Operation
from imgops.pipeline.context import JobContext
from imgops.pipeline.device import device_for, tried_device
from imgops.pipeline.measure import over_inputs


class Computation(NamedTuple):
    """All that is decided and measured before the result is computed."""

    context: JobContext
    recipe: Recipe
    statistics: Statistics
    kernel: Kernel | None  # None if the result has no samples
    settings: PassSettings


@lru_cache(maxsize=64)
def _program(
    operation: Operation[Any], recipe: Recipe, figures: tuple[tuple[str, tuple[Real, ...]], ...], count: bool
) -> Kernel:
    return operation.build_kernel(recipe, dict(figures), count)


def prepare(
    context: JobContext, recipe: Recipe, settings: PassSettings, count: bool, shared: Statistics | None = None
) -> Computation:
    """Make the passes that the recipe needs. With `count`, clipped samples will be counted."""
    if not prod(recipe.shape):
        return Computation(context, recipe, Statistics({}), None, settings)
    verify, operation, names = context.options.verify, context.operation, context.names
    if verify:
        context = context.for_several_passes(settings.threads)
    recipe, context = over_inputs(operation.inspect_samples(recipe, names), context, recipe, settings)
    statistics, context = (
        (shared, context) if shared else over_inputs(operation.measure(recipe, names), context, recipe, settings)
    )
    kernel = _program(operation, recipe, tuple(statistics.values_by_name.items()), count or verify)
    if context.options.device:
        tried_device(kernel.formula, context)
    return Computation(context, recipe, statistics, kernel, settings)


def compute_block(kernel: Kernel, block: Block, out: Array | None = None) -> list[Any]:
    """The formula's outputs. The first is put in `out` if that is given."""
    if kernel.window:
        arrays = [block.crop(array) for array in block.arrays]
        block = Block(block.region, [*arrays, kernel.window(block)], None, block.scratch)
    return evaluate(kernel.formula, block, out)


def compute_bands(
    computation: Computation,
    cuts: BandLayout = BandLayout(),  # noqa: B008 - it cannot change
    pack: Callable[[Region, Array], Any] | None = None,
    into: Array | None = None,
) -> Generator[ResultBand, None, None]:
    """The result in order, checked under --verify. `pack` may run on any thread, and `into` takes the whole result."""
    context, recipe, statistics, kernel, settings = computation
    if kernel is None:
        return (band for band in list[ResultBand]())
    dtype, device = numpy_type(recipe.store.dtype), device_for(context)
    by_steps = device is HOST and not kernel.window
    sample_bytes = numpy_runner(kernel.formula).sample_bytes if by_steps else kernel.window_bytes

    def work(band: Band) -> ResultBand:
        region, clipped, nodata_collisions = band.whole.region, 0, 0
        out = np.empty((*region_shape(region), recipe.shape[-1]), dtype) if into is None else into[region]
        missing = np.zeros((*region_shape(region), 1), bool) if recipe.store.masked else None
        for place, block in band.blocks(sample_bytes):
            _, unfit, moved, absent = compute_block(kernel, block, out[place])
            clipped += 0 if unfit is None else block.device.count(unfit)
            nodata_collisions += 0 if moved is None else block.device.count(moved)
            if missing is not None and absent is not None:
                missing[place] = block.device.get(absent)
        return ResultBand(region, out, clipped, nodata_collisions, missing, pack and pack(region, out))

    in_place = into is not None
    cuts = cuts._replace(halo=kernel.halo, sample_bytes=dtype.itemsize, small_results=in_place, any_size=in_place)
    computed = map_bands(context.sources, recipe.operands, recipe.shape, work, settings, cuts, device)
    verifier = context.verifier()
    return verifier.bands(computed, recipe, statistics) if verifier else computed


def result_on_device(computation: Computation, device: Any) -> Any:
    """Return the whole result as an array of that device."""
    context, recipe, _, kernel, settings = computation
    xp, dtype = device.xp, recipe.store.dtype
    if kernel is None:
        return device.empty(recipe.array_shape, dtype)

    def work(band: Band) -> tuple[Region, Any]:
        block = band.whole  # which is on the host if it has denormals that the device would flush
        samples = block.device.narrowed(compute_block(kernel, block)[0], dtype)
        return block.region, device.put(samples)

    result = None
    cuts = BandLayout(halo=kernel.halo, sample_bytes=itemsize(dtype), any_size=True)
    for region, samples in map_bands(context.sources, recipe.operands, recipe.shape, work, settings, cuts, device):
        if samples.shape == recipe.shape:
            result = samples
            continue
        if result is None:
            result = xp.empty(recipe.shape, dtype=samples.dtype, device=device.where)
        result = device.assigned(result, (*region, ...), samples)
    return from_working(result, recipe.array_axes, recipe.array_shape, xp)
