"""--shared: one set of statistics over many files, whose passes the caller spreads over its workers."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

from imgops.engine.stream import PassSettings
from imgops.errors import OperandError
from imgops.job.inputs import Inputs
from imgops.job.passes import measure, over_inputs
from imgops.model import Probe, run_passes
from imgops.operations.homes import home_of
from imgops.resolve.agreement import same_units
from imgops.resolve.recipe import resolve
from imgops.spec.dtypes import common_type, depths_are_mixed, itemsize
from imgops.spec.given import Given
from imgops.spec.header import Form, Header, Units
from imgops.spec.options import Options
from imgops.spec.recipe import Statistics

Measurement = Callable[[Inputs, PassSettings], Any]  # pickles; gives one file's tally, or None if it has no samples


class Kind(NamedTuple):
    """What must agree between files that share statistics."""

    dtype: str
    channels: int
    units: Units | None = None
    channel_names: tuple[str, ...] = ()
    bits: int | None = None
    is_deep_photo: bool = False


def kind_of(inputs: Inputs) -> Kind:
    recipe, header = inputs.recipe(), inputs.given[0].header
    form = header.form
    return Kind(form.dtype, recipe.channels, form.units, form.channel_names, form.bits, header.is_deep_photo)


def tally_of(probe: Probe, inputs: Inputs, settings: PassSettings) -> Any:
    recipe = inputs.recipe()
    if not prod(recipe.shape):
        return None
    recipe, inputs = over_inputs(inputs.home.inspect(recipe, inputs.names), inputs, recipe, settings)
    return measure(probe, inputs, recipe, settings)


def _verifiers_tally(probe: Probe, inputs: Inputs, settings: PassSettings) -> Any:
    recipe, verifier = inputs.recipe(), inputs.verifier()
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
    if not same_units(first.units, second.units):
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
    return Kind(common_type(*(kind.dtype for kind in kinds)), first.channels, first.units, bits=bits)


def shared_statistics(
    options: Options, kinds: Mapping[Kind, str], over_all: Callable[[Measurement], Any]
) -> Statistics:
    """`over_all` makes a measurement of every file, and merges the tallies in order."""
    kind, home = common_kind(kinds, "per_channel" in options), home_of("normalize", options["method"])
    declared_maximum = kind.units if kind.units and kind.units.kind == "pnm" else None
    form = Form((1, 1, 1, kind.channels), kind.dtype, units=declared_maximum, bits=kind.bits)
    stand_in = Given("operand", Header(next(iter(kinds.values())), form))
    recipe = resolve(home, options, [stand_in])
    statistics = run_passes(home.measure(recipe, ["--shared"]), lambda probe: over_all(partial(tally_of, probe)))
    if "verify" not in options:
        return statistics
    from imgops.verify.statistics import confirmed

    passes = confirmed(statistics, recipe, "--shared")
    return run_passes(passes, lambda probe: over_all(partial(_verifiers_tally, probe)))
