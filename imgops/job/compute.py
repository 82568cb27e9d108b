"""From inputs and a recipe to the result's bands. Arrays and files both come here."""

from collections.abc import Callable, Generator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.devices import HOST
from imgops.engine.stream import Band, Cuts, PassSettings, sweep
from imgops.job.device import device_for, tried_device
from imgops.job.inputs import Inputs
from imgops.job.passes import over_inputs
from imgops.model import Array, Block, Computed, Region, extent, from_working, numpy_type
from imgops.operations.home import Home, Program
from imgops.spec.dtypes import itemsize
from imgops.spec.recipe import Recipe, Statistics
from imgops.spec.values import Real
from imgops.steps.run import numpy_runner, run


class Computation(NamedTuple):
    """All that is decided and measured before the result is computed."""

    inputs: Inputs
    recipe: Recipe
    statistics: Statistics
    program: Program | None  # None if the result has no samples
    settings: PassSettings


@lru_cache(maxsize=64)
def _program(home: Home, recipe: Recipe, figures: tuple[tuple[str, tuple[Real, ...]], ...], count: bool) -> Program:
    return home.program(recipe, dict(figures), count)


def prepare(
    inputs: Inputs, recipe: Recipe, settings: PassSettings, count: bool, shared: Statistics | None = None
) -> Computation:
    """Make the passes that the recipe needs. With `count`, clipped samples will be counted."""
    if not prod(recipe.shape):
        return Computation(inputs, recipe, Statistics({}), None, settings)
    verify, home, names = "verify" in inputs.options, inputs.home, inputs.names
    if verify:
        inputs = inputs.for_several_passes(settings.threads)
    recipe, inputs = over_inputs(home.inspect(recipe, names), inputs, recipe, settings)
    statistics, inputs = (
        (shared, inputs) if shared else over_inputs(home.measure(recipe, names), inputs, recipe, settings)
    )
    program = _program(home, recipe, tuple(statistics.figures.items()), count or verify)
    if "device" in inputs.options:
        tried_device(program.formula, inputs)
    return Computation(inputs, recipe, statistics, program, settings)


def compute_block(program: Program, block: Block, out: Array | None = None) -> list[Any]:
    """The formula's outputs. The first is put in `out` if that is given."""
    if program.window:
        arrays = [block.crop(array) for array in block.arrays]
        block = Block(block.region, [*arrays, program.window(block)], None, block.scratch)
    return run(program.formula, block, out)


def bands(
    computation: Computation,
    cuts: Cuts = Cuts(),  # noqa: B008 - it cannot change
    pack: Callable[[Region, Array], Any] | None = None,
    into: Array | None = None,
) -> Generator[Computed, None, None]:
    """The result in order, checked under --verify. `pack` may run on any thread, and `into` takes the whole result."""
    inputs, recipe, statistics, program, settings = computation
    if program is None:
        return (band for band in list[Computed]())
    dtype, device = numpy_type(recipe.store.dtype), device_for(inputs)
    by_steps = device is HOST and not program.window
    sample_bytes = numpy_runner(program.formula).sample_bytes if by_steps else program.window_bytes

    def work(band: Band) -> Computed:
        region, clipped, gave_way = band.whole.region, 0, 0
        out = np.empty((*extent(region), recipe.shape[-1]), dtype) if into is None else into[region]
        missing = np.zeros((*extent(region), 1), bool) if recipe.store.masked else None
        for place, block in band.blocks(sample_bytes):
            _, unfit, moved, absent = compute_block(program, block, out[place])
            clipped += 0 if unfit is None else block.device.count(unfit)
            gave_way += 0 if moved is None else block.device.count(moved)
            if missing is not None and absent is not None:
                missing[place] = block.device.get(absent)
        return Computed(region, out, clipped, gave_way, missing, pack and pack(region, out))

    in_place = into is not None
    cuts = cuts._replace(halo=program.halo, sample_bytes=dtype.itemsize, small_results=in_place, any_size=in_place)
    computed = sweep(inputs.sources, recipe.operands, recipe.shape, work, settings, cuts, device)
    verifier = inputs.verifier()
    return verifier.bands(computed, recipe, statistics) if verifier else computed


def result_on_device(computation: Computation, device: Any) -> Any:
    """Return the whole result as an array of that device."""
    inputs, recipe, _, program, settings = computation
    xp, dtype = device.xp, recipe.store.dtype
    if program is None:
        return device.empty(recipe.array_shape, dtype)

    def work(band: Band) -> tuple[Region, Any]:
        block = band.whole  # which is on the host if it has denormals that the device would flush
        samples = block.device.narrowed(compute_block(program, block)[0], dtype)
        return block.region, device.put(samples)

    result = None
    cuts = Cuts(halo=program.halo, sample_bytes=itemsize(dtype), any_size=True)
    for region, samples in sweep(inputs.sources, recipe.operands, recipe.shape, work, settings, cuts, device):
        if samples.shape == recipe.shape:
            result = samples
            continue
        if result is None:
            result = xp.empty(recipe.shape, dtype=samples.dtype, device=device.where)
        result = device.assigned(result, (*region, ...), samples)
    return from_working(result, recipe.array_axes, recipe.array_shape, xp)
