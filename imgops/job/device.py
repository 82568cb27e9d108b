"""Where a job is computed: on the device that --device names, or where its arrays are."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from imgops.devices import HOST, Device, device_of
from imgops.errors import OperandError
from imgops.job.inputs import Inputs
from imgops.model import ArraySource, Source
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
        if source and source.on_device is not None and each.role == "operand":
            return device_of(source.on_device)
    return HOST


def try_if_named(formula: Formula | None, inputs: Inputs) -> None:
    """Under --device, refuse a formula that the device computes otherwise than numpy."""
    if formula and "device" in inputs.options:
        from imgops.steps.trial import try_device

        try_device(formula, require_device(inputs.options))


def require_one_device(operands: Sequence[Any], options: Options) -> None:
    """Arrays are never moved behind the caller's back. Numbers, files and masks go to where they are."""
    on_devices = [each for each in operands if isinstance(each, Source) and each.on_device is not None]
    if not on_devices:
        return
    on_host = [each for each in operands[: 1 if "mask" in options else None] if isinstance(each, ArraySource)]
    places = {device_of(each.on_device): each for each in on_devices + on_host}
    if len(places) > 1:
        first, second, *_ = (f"{source.header.name} is on {device.name}" for device, source in places.items())
        raise OperandError(f"{first} but {second}; move them to one library and device")
