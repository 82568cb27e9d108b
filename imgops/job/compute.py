"""From inputs and a recipe to the result's bands. Arrays and files both come here."""

from collections.abc import Callable, Generator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.engine.stream import Band, Cuts, Pace, sweep
from imgops.job.inputs import Inputs
from imgops.job.passes import over_inputs
from imgops.model import Array, Block, Computed, Region, extent, numpy_type
from imgops.operations.home import Home, Program
from imgops.spec.recipe import Recipe, Statistics
from imgops.spec.values import Real
from imgops.steps.run import numpy_runner, run

_WINDOW_BYTES = 16  # about what a window's temporaries take for each sample


class Computation(NamedTuple):
    """All that is decided and measured before the result is computed."""

    inputs: Inputs
    recipe: Recipe
    statistics: Statistics
    program: Program | None  # None if the result has no samples
    pace: Pace


@lru_cache(maxsize=64)
def _program(home: Home, recipe: Recipe, figures: tuple[tuple[str, tuple[Real, ...]], ...], count: bool) -> Program:
    return home.program(recipe, dict(figures), count)


def prepare(inputs: Inputs, recipe: Recipe, pace: Pace, count: bool, shared: Statistics | None = None) -> Computation:
    """Make the passes that the recipe needs. With `count`, clipped samples will be counted."""
    if not prod(recipe.shape):
        return Computation(inputs, recipe, Statistics({}), None, pace)
    verify, home, names = "verify" in inputs.options, inputs.home, inputs.names
    if verify:
        inputs = inputs.for_several_passes(pace.threads)
    recipe, inputs = over_inputs(home.inspect(recipe, names), inputs, recipe, pace)
    statistics, inputs = (shared, inputs) if shared else over_inputs(home.measure(recipe, names), inputs, recipe, pace)
    program = _program(home, recipe, tuple(statistics.figures.items()), count or verify)
    return Computation(inputs, recipe, statistics, program, pace)


def compute_block(program: Program, block: Block, out: Array) -> list[Any]:
    """Fill `out`, and give the formula's other outputs."""
    if program.window:
        inner = block.inner
        arrays = [array[inner] for array in block.arrays] if block.halo else block.arrays
        block = Block(block.region, [*arrays, program.window(block)], None, block.scratch)
    return run(program.formula, block, out)[1:]


def bands(
    computation: Computation,
    cuts: Cuts = Cuts(),  # noqa: B008 - it cannot change
    pack: Callable[[Region, Array], Any] | None = None,
    into: Array | None = None,
) -> Generator[Computed, None, None]:
    """The result in order, checked under --verify. `pack` may run on any thread, and `into` takes the whole result."""
    inputs, recipe, statistics, program, pace = computation
    if program is None:
        return (band for band in list[Computed]())
    dtype = numpy_type(recipe.store.dtype)
    sample_bytes: float = _WINDOW_BYTES if program.window else numpy_runner(program.formula).sample_bytes

    def work(band: Band) -> Computed:
        region, clipped, gave_way = band.whole.region, 0, 0
        out = np.empty((*extent(region), recipe.shape[-1]), dtype) if into is None else into[region]
        missing = np.zeros((*extent(region), 1), bool) if recipe.store.masked else None
        for place, block in band.blocks(sample_bytes):
            unfit, moved, absent = compute_block(program, block, out[place])
            clipped += 0 if unfit is None else int(np.count_nonzero(unfit))
            gave_way += 0 if moved is None else int(np.count_nonzero(moved))
            if missing is not None and absent is not None:
                missing[place] = absent
        return Computed(region, out, clipped, gave_way, missing, pack and pack(region, out))

    in_place = into is not None
    cuts = cuts._replace(halo=program.halo, sample_bytes=dtype.itemsize, small_results=in_place, any_size=in_place)
    computed = sweep(inputs.sources, recipe.operands, recipe.shape, work, pace, cuts)
    verifier = inputs.verifier()
    return verifier.bands(computed, recipe, statistics) if verifier else computed
