"""Passes that measure: probes over sources, and the surveys that ask for them."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from imgops.engine.stream import BLOCK_BYTES, Band, Pace, sweep
from imgops.model import Probe, Source, Survey, T, held
from imgops.ops.alpha import Coverage
from imgops.spec.dtypes import itemsize
from imgops.spec.recipe import Operand, Recipe

_SMALL_BYTES = 64 << 20
_PIXELS_A_GROUP = 8192


def merged(tallies: Iterable[Any]) -> Any:
    """The tallies merged in order; None if there are none."""
    remaining = iter(tallies)
    return reduce(lambda a, b: a.merge(b), remaining, next(remaining, None))


def measure(probe: Probe, sources: Sequence[Source], recipe: Recipe, pace: Pace) -> Any:
    """One pass of one of the core's probes."""
    sample_bytes: float = max(itemsize(operand.dtype) for operand in recipe.operands)
    if probe.halo:
        sample_bytes = 8
    elif getattr(probe, "per_channel", False):  # each channel is a call of its own, which needs enough to do
        sample_bytes = min(sample_bytes, BLOCK_BYTES / (_PIXELS_A_GROUP * recipe.channels))

    def work(band: Band) -> Any:
        return merged(probe.tally(block, recipe) for _, block in band.blocks(recipe.shape, sample_bytes, probe.halo))

    return merged(sweep(sources, recipe, work, pace, halo=probe.halo, light=not getattr(probe, "bulky", False)))


def conduct(survey: Survey[T], make_pass: Callable[[Probe], Any]) -> T:
    """Make each pass that a survey asks for, and give its outcome."""
    tally = None
    while True:
        try:
            with np.errstate(all="ignore"):
                probe = survey.send(tally)
        except StopIteration as end:
            return end.value
        tally = make_pass(probe)


def for_several_passes(sources: Sequence[Source], threads: int = 1) -> list[Source]:
    """The sources, each kept in memory unless it is large, or as quick to read again."""

    def is_kept(source: Source) -> bool:
        return not source.streams or (source.footprint > 0 and source.header.form.nbytes <= _SMALL_BYTES)

    kept = {source: held(source, threads) if is_kept(source) else source for source in sources}
    return [kept[source] for source in sources]


def alone(recipe: Recipe, operand: Operand) -> Recipe:
    """A recipe for a pass over just one of the operands."""
    return recipe._replace(operands=(operand,), shape=operand.shape)


def is_silhouette(mask: Source, operand: Operand, recipe: Recipe, pace: Pace) -> bool:
    return operand.alpha and measure(Coverage(), [mask], alone(recipe, operand), pace).silhouette
