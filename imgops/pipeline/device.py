"""Where a job is computed: on the device that --device names, or where its arrays are."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from imgops.core.inputs import FrameSet
from imgops.core.options import Options
from imgops.core.source import ArraySource, Source
from imgops.devices import HOST, Device, device_of
from imgops.errors import MismatchError, OperandError
from imgops.kernels.expression import input_value
from imgops.kernels.formula import Formula
from imgops.pipeline.context import JobContext


@cache
def _tried(name: str) -> Device:
    from imgops.devices.find import named_device
    from imgops.kernels.self_test import self_test_device

    device = named_device(name)
    self_test_device(Formula(abs(input_value(0, "uint8", 1) - input_value(1, "uint8", 1))), device)
    return device


def require_device(options: Options) -> Device:
    """The device that --device names. It is refused if it is not there, or fails the simplest formula."""
    return _tried(options.device)


def device_for(context: JobContext) -> Device:
    if context.options.device:
        return require_device(context.options)
    for each, source in zip(context.inputs, context.sources, strict=True):
        if source.device_array is not None and each.role == "operand":
            return device_of(source.device_array)
    return HOST


def tried_device(formula: Formula | None, context: JobContext) -> Device:
    """Return where a pass with this formula is made.

    A device that fails the trial could call different samples equal. So --device is refused, and arrays go to the host.
    """
    device = device_for(context)
    if formula and device is not HOST:
        from imgops.kernels.self_test import self_test_device

        try:
            self_test_device(formula, device)
        except MismatchError:
            if context.options.device:
                raise
            return HOST
    return device


def require_one_device(operands: Sequence[Any], options: Options) -> None:
    """Arrays are never moved behind the caller's back. Numbers, masks and single files go to where they are."""
    frames = operands[0].origins if isinstance(operands[0], FrameSet) else ()
    on_devices = [each for each in frames or operands if isinstance(each, Source) and each.device_array is not None]
    if not on_devices:
        return
    but_a_mask = operands[:1] if options.mask else operands
    on_host = [each for each in but_a_mask if isinstance(each, ArraySource)]
    names = {}
    for each in frames or [*on_devices, *on_host]:
        if isinstance(each, Source):
            names[device_of(each.device_array)] = each.header.name
        else:
            names[HOST] = each.name
    if len(names) > 1:
        first, second, *_ = (f"{name} is on {device.name}" for device, name in names.items())
        raise OperandError(f"{first} but {second}; move them to one library and device")
