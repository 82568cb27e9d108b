"""--shared: one set of statistics over many files, whose passes the caller spreads over its workers."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

from imgops.core.dtypes import common_type, depths_are_mixed, itemsize
from imgops.core.header import Header, ImageSpec, Scaling
from imgops.core.inputs import InputInfo
from imgops.core.options import Options
from imgops.core.recipe import Statistics
from imgops.engine.bands import PassSettings
from imgops.engine.measurement import Measurement, run_passes
from imgops.errors import OperandError
from imgops.ops.base import Operation
from imgops.pipeline.context import JobContext
from imgops.pipeline.measure import measure, over_inputs
from imgops.pipeline.plan.agreement import same_units
from imgops.pipeline.plan.recipe import plan_recipe

FileMeasurement = Callable[
    [JobContext, PassSettings], Any
]  # pickles; gives one file's tally, or None if it has no samples


class Kind(NamedTuple):
    """What must agree between files that share statistics."""

    dtype: str
    channels: int
    scaling: Scaling | None = None
    channel_names: tuple[str, ...] = ()
    bits: int | None = None
    is_deep_photo: bool = False


def kind_of(context: JobContext) -> Kind:
    recipe, header = context.plan(), context.inputs[0].header
    spec = header.spec
    return Kind(spec.dtype, recipe.channels, spec.scaling, spec.channel_names, spec.bits, header.is_deep_photo)


def tally_of(probe: Measurement, context: JobContext, settings: PassSettings) -> Any:
    recipe = context.plan()
    if not prod(recipe.shape):
        return None
    recipe, context = over_inputs(context.operation.inspect_samples(recipe, context.names), context, recipe, settings)
    return measure(probe, context, recipe, settings)


def _verifiers_tally(probe: Measurement, context: JobContext, settings: PassSettings) -> Any:
    recipe, verifier = context.plan(), context.verifier()
    return verifier.measure(probe, recipe) if verifier and prod(recipe.shape) else None


def _obstacle(first: Kind, second: Kind, per_channel: bool) -> tuple[str, str, str] | None:
    """What each of two kinds is, and the way out, if they cannot share statistics."""
    if depths_are_mixed(first.dtype, second.dtype):
        return (
            f"is {first.dtype}",
            f"is {second.dtype}, so their units may differ",
            "use --shared on one type at a time",
        )
    if first.bits != second.bits and (first.is_deep_photo or second.is_deep_photo):
        own, other = (f"has {kind.bits or 8 * itemsize(kind.dtype)} bits" for kind in (first, second))
        return own, other, "use --shared on one bit depth at a time"
    if not same_units(first.scaling, second.scaling):
        return "has one scale, offset or maximum", "has another", "convert them to the same units first"
    if per_channel and first.channels != second.channels:
        return f"has {first.channels} channels", f"has {second.channels}", "--shared --per-channel needs as many in all"
    names = first.channel_names, second.channel_names
    if per_channel and names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
        return f"has the channels {', '.join(names[0])}", f"has {', '.join(names[1])}", "order them with --select c="
    return None


def common_kind(kinds: Mapping[Kind, str], per_channel: bool) -> Kind:
    """`kinds` names a file of each kind."""
    for first, name in kinds.items():
        for second, other in kinds.items():
            if obstacle := _obstacle(first, second, per_channel):
                raise OperandError("{} {} but {} {}; {}".format(name, obstacle[0], other, *obstacle[1:]))
    first = next(iter(kinds))
    bits = first.bits if all(kind.bits == first.bits for kind in kinds) else None
    return Kind(common_type(*(kind.dtype for kind in kinds)), first.channels, first.scaling, bits=bits)


def shared_statistics(
    operation: Operation[Any], options: Options, kinds: Mapping[Kind, str], over_all: Callable[[FileMeasurement], Any]
) -> Statistics:
    """`over_all` makes a measurement of every file, and merges the tallies in order."""
    kind = common_kind(kinds, options.per_channel)
    declared_maximum = kind.scaling if kind.scaling and kind.scaling.kind == "pnm" else None
    spec = ImageSpec((1, 1, 1, kind.channels), kind.dtype, scaling=declared_maximum, bits=kind.bits)
    stand_in = InputInfo("operand", Header(next(iter(kinds.values())), spec))
    recipe = plan_recipe(operation, options, [stand_in])
    statistics = run_passes(operation.measure(recipe, ["--shared"]), lambda probe: over_all(partial(tally_of, probe)))
    if not options.verify:
        return statistics
    from imgops.verify.statistics import confirmed

    passes = confirmed(statistics, recipe, "--shared")
    return run_passes(passes, lambda probe: over_all(partial(_verifiers_tally, probe)))
