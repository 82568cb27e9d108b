"""--shared: one set of statistics over many files, whose passes the caller spreads over its workers."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

from imgops.engine.stream import Pace
from imgops.errors import OperandError
from imgops.job.compute import Measured, with_floors
from imgops.job.inputs import Inputs
from imgops.job.passes import conduct, measure
from imgops.ops.measure import survey
from imgops.spec.dtypes import common_type, depths_are_mixed
from imgops.spec.header import Form, Header
from imgops.spec.options import Options
from imgops.spec.resolve import resolve

Measurement = Callable[[Inputs, Pace], Any]  # pickles; gives one file's tally, or None if it has no samples


class Kind(NamedTuple):
    """What must agree between files that share statistics."""

    dtype: str
    channels: int


def kind_of(inputs: Inputs) -> Kind:
    recipe = inputs.recipe()
    return Kind(recipe.operands[0].dtype, recipe.channels)


def _tally(probe: Any, witnessed: bool, inputs: Inputs, pace: Pace) -> Any:
    recipe = inputs.recipe()
    if not prod(recipe.shape):
        return None
    if witnessed:
        from imgops.job import witness

        return witness.measure(probe, inputs.sources, recipe)
    return measure(probe, *with_floors(inputs.sources, recipe, pace), pace)


def _common_kind(kinds: Mapping[Kind, str], per_channel: bool) -> Kind:
    for (dtype, channels), name in kinds.items():
        for (other_type, other_channels), other in kinds.items():
            if depths_are_mixed(dtype, other_type):
                raise OperandError(
                    f"{name} is {dtype} but {other} is {other_type}, so their units may differ; "
                    "use --shared on one type at a time"
                )
            if per_channel and channels != other_channels:
                raise OperandError(
                    f"{name} and {other} have {channels} and {other_channels} channels; "
                    "--shared --per-channel needs as many in all"
                )
    return Kind(common_type(*(dtype for dtype, _ in kinds)), next(iter(kinds)).channels)


def shared_statistics(options: Options, kinds: Mapping[Kind, str], over_all: Callable[[Measurement], Any]) -> Any:
    """`kinds` names a file of each kind. `over_all` makes a measurement of every file, and merges them in order."""
    dtype, channels = _common_kind(kinds, "per_channel" in options)
    stand_in = Header(next(iter(kinds.values())), Form((1, 1, 1, channels), dtype))
    operation = resolve(options["method"], options, [stand_in]).operation
    statistics = conduct(survey(operation, dtype, channels), lambda probe: over_all(partial(_tally, probe, False)))
    span = 0.0
    if "verify" in options:
        from imgops.job.witness import audit

        span = conduct(audit(operation, statistics, "--shared"), lambda probe: over_all(partial(_tally, probe, True)))
    return Measured(statistics, span)
