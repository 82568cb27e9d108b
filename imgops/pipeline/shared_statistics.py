"""Measures one set of statistics over many files, for --shared.

The files must hold the same kind of samples. The operation is planned for a one-pixel image of that kind, and each pass
that it asks for is made over all the files. The caller, `batch.shared_statistics`, divides the files among its workers.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from math import prod
from shlex import quote
from typing import Any, NamedTuple

from imgops.core.dtypes import common_type, itemsize, may_differ_in_units
from imgops.core.header import Header, ImageSpec, Scaling
from imgops.core.inputs import InputInfo
from imgops.core.options import Options
from imgops.core.recipe import Statistics
from imgops.engine.bands import PassSettings
from imgops.engine.measurement import Measurement, run_passes
from imgops.errors import OperandError
from imgops.ops.base import Operation
from imgops.pipeline.compute import run_job_passes, run_measurement
from imgops.pipeline.context import JobContext
from imgops.pipeline.plan.recipe import plan_recipe
from imgops.pipeline.plan.units import TO_REAL_VALUES, scalings_agree

# Measures one file and returns its accumulator, or None if it has no samples. It can be pickled for a worker.
FileMeasurement = Callable[[JobContext, PassSettings], Any]


class SampleKind(NamedTuple):
    """The properties of a file's samples that decide whether it can share statistics with another file."""

    dtype: str
    channels: int  # how many are measured: the colours, and alpha only under --alpha-channel data
    scaling: Scaling | None = None
    channel_names: tuple[str, ...] = ()
    bits: int | None = None  # the bit depth that the file declares
    is_deep_photo: bool = False  # the file is an AVIF, HEIC or JPEG XL of 9 to 15 bits


def measure_shared_statistics(
    operation: Operation[Any],
    options: Options,
    kinds: Mapping[SampleKind, str],
    measure_all: Callable[[FileMeasurement], Any],
) -> Statistics:
    """Return the operation's statistics over all the files. Under --verify they are confirmed by further passes.

    `kinds` maps each kind of samples to the name of a file that has it. `measure_all` applies a function to every
    file, and returns the accumulators merged in order.
    """
    kind = common_sample_kind(kinds, options.per_channel)
    pnm_scaling = kind.scaling if kind.scaling and kind.scaling.kind == "pnm" else None  # it sets the full scale
    spec = ImageSpec((1, 1, 1, kind.channels), kind.dtype, scaling=pnm_scaling, bits=kind.bits)
    first_name = next(iter(kinds.values()))
    recipe = plan_recipe(operation, options, [InputInfo("operand", Header(first_name, spec))])

    passes = operation.measure(recipe, ["--shared"])
    statistics = run_passes(passes, lambda measurement: measure_all(partial(measure_file, measurement)))
    if not options.verify:
        return statistics
    from imgops.verify.statistics import confirm_statistics

    passes = confirm_statistics(statistics, recipe, "--shared")
    return run_passes(passes, lambda measurement: measure_all(partial(_measure_file_with_verifier, measurement)))


def measure_file(measurement: Measurement, context: JobContext, settings: PassSettings) -> Any:
    """Plan an open job and measure its file. Return the accumulator, or None if the file has no samples."""
    recipe = context.plan()
    if not prod(recipe.shape):
        return None
    inspection = context.operation.inspect_samples(recipe, context.names)
    recipe, context = run_job_passes(inspection, context, recipe, settings)
    return run_measurement(measurement, context, recipe, settings)


def _measure_file_with_verifier(measurement: Measurement, context: JobContext, settings: PassSettings) -> Any:
    """Make one of the verifier's measurements of a file. Return the accumulator, or None if there are no samples."""
    recipe = context.plan()
    verifier = context.make_verifier()
    return verifier.measure(measurement, recipe) if verifier and prod(recipe.shape) else None


def find_sample_kind(context: JobContext) -> SampleKind:
    """Plan an open job, and return the kind of samples that its file has."""
    recipe = context.plan()
    header = context.inputs[0].header
    spec = header.spec
    return SampleKind(
        spec.dtype, recipe.channel_count, spec.scaling, spec.channel_names, spec.bits, header.is_deep_photo
    )


def common_sample_kind(kinds: Mapping[SampleKind, str], per_channel: bool) -> SampleKind:
    """Return one kind that stands for all these, or raise an OperandError if two cannot share statistics.

    `kinds` maps each kind to the name of a file that has it.
    """
    for (kind, name), (other_kind, other_name) in product(kinds.items(), repeat=2):
        if conflict := _describe_conflict(kind, name, other_kind, other_name, per_channel):
            raise OperandError(conflict)
    first = next(iter(kinds))
    bits = first.bits if all(kind.bits == first.bits for kind in kinds) else None
    return SampleKind(common_type(*(kind.dtype for kind in kinds)), first.channels, first.scaling, bits=bits)


def _describe_conflict(a: SampleKind, a_name: str, b: SampleKind, b_name: str, per_channel: bool) -> str | None:
    """Return a message that says why two files cannot share statistics, or None if they can."""
    if may_differ_in_units(a.dtype, b.dtype):
        return (
            f"{a_name} is {a.dtype} but {b_name} is {b.dtype}, so their units may differ; "
            "use --shared on one type at a time"
        )
    if a.bits != b.bits and (a.is_deep_photo or b.is_deep_photo):
        a_bits, b_bits = (kind.bits or 8 * itemsize(kind.dtype) for kind in (a, b))
        return f"{a_name} has {a_bits} bits but {b_name} has {b_bits} bits; use --shared on one bit depth at a time"
    if not scalings_agree(a.scaling, b.scaling):
        if a.scaling and a.scaling.kind == "pnm":
            return f"{a_name} and {b_name} have different maximum values; use --shared on one bit depth at a time"
        return (
            f"{a_name} and {b_name} have different scales or offsets; "
            f"first convert each file to real values with {TO_REAL_VALUES}"
        )
    if per_channel and a.channels != b.channels:
        return (
            f"{a_name} has {a.channels} channels but {b_name} has {b.channels}; "
            "leave --per-channel out, or use --shared on files with the same channels"
        )
    if per_channel and a.channel_names != b.channel_names and sorted(a.channel_names) == sorted(b.channel_names):
        return (
            f"{a_name} has the channels {', '.join(a.channel_names)} but {b_name} has {', '.join(b.channel_names)}; "
            f"put them in one order with --select {quote('c=' + ','.join(a.channel_names))}"
        )
    return None
