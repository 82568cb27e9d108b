"""Where a job is computed: on the device that --device names, or where its arrays are."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from imgops.devices import HOST, Device, device_of
from imgops.errors import MismatchError, OperandError
from imgops.job.inputs import Inputs
from imgops.model import ArraySource, Source
from imgops.spec.given import Frames
from imgops.spec.options import Options
from imgops.steps.expression import given
from imgops.steps.formula import Formula


@cache
def _tried(name: str) -> Device:
    from imgops.devices.find import named_device
    from imgops.steps.trial import try_device

    device = named_device(name)
    try_device(Formula(abs(given(0, "uint8", 1) - given(1, "uint8", 1))), device)
    return device


def require_device(options: Options) -> Device:
    """The device that --device names. It is refused if it is not there, or fails the simplest formula."""
    return _tried(options["device"])


def device_for(inputs: Inputs) -> Device:
    if "device" in inputs.options:
        return require_device(inputs.options)
    for each, source in zip(inputs.given, inputs.sources, strict=True):
        if source.on_device is not None and each.role == "operand":
            return device_of(source.on_device)
    return HOST


def tried_device(formula: Formula | None, inputs: Inputs) -> Device:
    """Return where a pass with this formula is made.

    A device that fails the trial could call different samples equal. So --device is refused, and arrays go to the host.
    """
    device = device_for(inputs)
    if formula and device is not HOST:
        from imgops.steps.trial import try_device

        try:
            try_device(formula, device)
        except MismatchError:
            if "device" in inputs.options:
                raise
            return HOST
    return device


def require_one_device(operands: Sequence[Any], options: Options) -> None:
    """Arrays are never moved behind the caller's back. Numbers, masks and single files go to where they are."""
    frames = operands[0].origins if isinstance(operands[0], Frames) else ()
    on_devices = [each for each in frames or operands if isinstance(each, Source) and each.on_device is not None]
    if not on_devices:
        return
    but_a_mask = operands[:1] if "mask" in options else operands
    on_host = [each for each in but_a_mask if isinstance(each, ArraySource)]
    names = {}
    for each in frames or [*on_devices, *on_host]:
        if isinstance(each, Source):
            names[device_of(each.on_device)] = each.header.name
        else:
            names[HOST] = each.name
    if len(names) > 1:
        first, second, *_ = (f"{name} is on {device.name}" for device, name in names.items())
        raise OperandError(f"{first} but {second}; move them to one library and device")
