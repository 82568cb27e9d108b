"""Passes that measure: a probe over the inputs, and the generators that ask for them."""

from collections.abc import Iterable
from contextlib import closing
from functools import reduce
from typing import Any

from imgops.core.arrays import T
from imgops.core.recipe import Recipe
from imgops.devices import HOST, Device
from imgops.engine.bands import Band, BandLayout, PassSettings, map_bands
from imgops.engine.measurement import Accumulator, Measurement, Passes, run_passes
from imgops.pipeline.context import JobContext
from imgops.pipeline.device import tried_device


def merged(tallies: Iterable[Accumulator]) -> Any:
    """The tallies merged in order; None if there are none."""
    remaining: Any = iter(tallies)
    return reduce(lambda a, b: a.merge(b), remaining, next(remaining, None))


def measure(probe: Measurement, context: JobContext, recipe: Recipe, settings: PassSettings) -> Any:
    """One pass. One that reads only what options name is made once for the whole batch."""
    device = tried_device(probe.formula, context)
    if probe.reads is None:
        return _measure(probe, context, recipe, settings, device)
    read = [recipe.operands[index] for index in probe.reads]
    needed = {*probe.reads, *(operand.valid for operand in read)}
    sources: Any = [source if index in needed else None for index, source in enumerate(context.sources)]
    extent = map(max, zip(*(operand.shape[:-1] for operand in read), strict=True))
    context, recipe = context._replace(sources=sources), recipe._replace(shape=(*extent, recipe.shape[-1]))
    if any(operand.role == "operand" for operand in read):
        return _measure(probe, context, recipe, settings, device)
    key = type(probe), *vars(probe).items(), *read, *sources, recipe.colours, recipe.alpha
    return context.cache.once(key, lambda: _measure(probe, context, recipe, settings, device))


def _measure(probe: Measurement, context: JobContext, recipe: Recipe, settings: PassSettings, device: Device) -> Any:
    def work(band: Band) -> Any:
        return merged(probe.accumulate(block, recipe) for _, block in band.blocks(probe.sample_bytes))

    may_settle = type(probe).is_settled is not Measurement.is_settled
    # Sums depend on the cuts, which must therefore not follow the threads. Arrays on a device have only one.
    on_device = device is not HOST and not context.options.device
    cuts = BandLayout(
        probe.halo, only_rows=probe.rows, small_results=not probe.has_large_accumulators, any_size=on_device
    )
    if may_settle:
        settings = PassSettings()
    elif on_device:  # even a pass that reads only a flat from the host belongs on the caller's stream
        settings = settings._replace(threads=1)
    tally = None
    with closing(map_bands(context.sources, recipe.operands, recipe.shape, work, settings, cuts, device)) as bands:
        for found in bands:
            tally = found if tally is None else tally.merge(found)
            if probe.is_settled(tally):
                break
    return tally


def over_inputs(passes: Passes[T], context: JobContext, recipe: Recipe, settings: PassSettings) -> tuple[T, JobContext]:
    """What the passes find in one job's inputs; and those inputs, with what was read of them kept for the next pass."""

    def make_pass(probe: Measurement) -> Any:
        nonlocal context
        context = context.for_several_passes(settings.threads, probe.reads)
        return measure(probe, context, recipe, settings)

    found = run_passes(passes, make_pass)
    return found, context
