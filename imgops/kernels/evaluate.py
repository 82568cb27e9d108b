"""Runs a formula on a block, with the library that the block's arrays belong to."""

from typing import TYPE_CHECKING, Any, cast

from imgops.core.arrays import Array
from imgops.devices import HOST, Device
from imgops.engine.blocks import Block
from imgops.kernels.formula import Formula
from imgops.kernels.numpy_backend import NumpyRunner

if TYPE_CHECKING:
    from imgops.devices.library import LibraryDevice
    from imgops.kernels.array_api_backend import DeviceRunner

_MIN_SAMPLES_FOR_TABLES = 1 << 14


def evaluate(formula: Formula, block: Block, out: Array | None = None) -> list[Any]:
    """Run the formula on the block, and return an array for each output, of the block's shape with its halo.

    An output that the formula has as None stays None. The first output is written to `out`, a numpy array, if passed.
    """
    device = block.device
    if device is HOST:
        return numpy_runner(formula)(block, out)
    outputs = device_runner(formula, device)(block)
    if out is not None:
        out[...] = device.to_host(outputs[0])
    return outputs


def numpy_runner(formula: Formula) -> NumpyRunner:
    """Return the formula's runner for numpy. It is built once, with look-up tables if there are enough samples."""
    if "numpy" not in formula.cache:
        steps = formula.steps
        if formula.sample_count >= _MIN_SAMPLES_FOR_TABLES:
            from imgops.kernels.tables import tabulate_costly_steps

            steps = tabulate_costly_steps(formula)
        formula.cache["numpy"] = NumpyRunner(steps, formula.outputs)
    return formula.cache["numpy"]


def device_runner(formula: Formula, device: Device) -> "DeviceRunner":
    """Return the formula's runner for a device other than the host. It is built once for each device."""
    if device not in formula.cache:
        from imgops.kernels.array_api_backend import DeviceRunner

        formula.cache[device] = DeviceRunner(formula.steps, formula.outputs, cast("LibraryDevice", device))
    return formula.cache[device]
