"""Passes that measure: a probe over the inputs, and the generators that ask for them."""

from collections.abc import Iterable
from contextlib import closing
from functools import reduce
from typing import Any

from imgops.devices import HOST, Device
from imgops.engine.stream import Band, Cuts, PassSettings, sweep
from imgops.job.device import tried_device
from imgops.job.inputs import Inputs
from imgops.model import Passes, Probe, T, Tally, run_passes
from imgops.spec.recipe import Recipe


def merged(tallies: Iterable[Tally]) -> Any:
    """The tallies merged in order; None if there are none."""
    remaining: Any = iter(tallies)
    return reduce(lambda a, b: a.merge(b), remaining, next(remaining, None))


def measure(probe: Probe, inputs: Inputs, recipe: Recipe, settings: PassSettings) -> Any:
    """One pass. One that reads only what options name is made once for the whole batch."""
    device = tried_device(probe.formula, inputs)
    if probe.reads is None:
        return _measure(probe, inputs, recipe, settings, device)
    read = [recipe.operands[index] for index in probe.reads]
    needed = {*probe.reads, *(operand.valid for operand in read)}
    sources: Any = [source if index in needed else None for index, source in enumerate(inputs.sources)]
    extent = map(max, zip(*(operand.shape[:-1] for operand in read), strict=True))
    inputs, recipe = inputs._replace(sources=sources), recipe._replace(shape=(*extent, recipe.shape[-1]))
    if any(operand.role == "operand" for operand in read):
        return _measure(probe, inputs, recipe, settings, device)
    key = type(probe), *vars(probe).items(), *read, *sources, recipe.colours, recipe.alpha
    return inputs.cache.once(key, lambda: _measure(probe, inputs, recipe, settings, device))


def _measure(probe: Probe, inputs: Inputs, recipe: Recipe, settings: PassSettings, device: Device) -> Any:
    def work(band: Band) -> Any:
        return merged(probe.tally(block, recipe) for _, block in band.blocks(probe.sample_bytes))

    may_settle = type(probe).is_settled is not Probe.is_settled
    # Sums depend on the cuts, which must therefore not follow the threads. Arrays on a device have only one.
    on_device = device is not HOST and "device" not in inputs.options
    cuts = Cuts(probe.halo, only_rows=probe.rows, small_results=not probe.large_tallies, any_size=on_device)
    if may_settle:
        settings = PassSettings()
    elif on_device:  # even a pass that reads only a flat from the host belongs on the caller's stream
        settings = settings._replace(threads=1)
    tally = None
    with closing(sweep(inputs.sources, recipe.operands, recipe.shape, work, settings, cuts, device)) as bands:
        for found in bands:
            tally = found if tally is None else tally.merge(found)
            if probe.is_settled(tally):
                break
    return tally


def over_inputs(passes: Passes[T], inputs: Inputs, recipe: Recipe, settings: PassSettings) -> tuple[T, Inputs]:
    """What the passes find in one job's inputs; and those inputs, with what was read of them kept for the next pass."""

    def make_pass(probe: Probe) -> Any:
        nonlocal inputs
        inputs = inputs.for_several_passes(settings.threads, probe.reads)
        return measure(probe, inputs, recipe, settings)

    found = run_passes(passes, make_pass)
    return found, inputs
