"""Runs a formula on a block, with the library that its arrays belong to."""

from typing import TYPE_CHECKING, Any

from imgops.core.arrays import Array
from imgops.devices import HOST
from imgops.engine.blocks import Block
from imgops.kernels.formula import Formula
from imgops.kernels.on_numpy import Runner

if TYPE_CHECKING:
    from imgops.kernels.on_array_api import DeviceRunner

_FEWEST_FOR_A_TABLE = 1 << 14


def numpy_runner(formula: Formula) -> Runner:
    if "numpy" not in formula.prepared:
        steps, outputs = formula.steps, formula.outputs
        if formula.samples >= _FEWEST_FOR_A_TABLE:
            from imgops.kernels.tables import with_tables

            steps, outputs = with_tables(formula)
        formula.prepared["numpy"] = Runner(steps, outputs)
    return formula.prepared["numpy"]


def device_runner(formula: Formula, device: Any) -> "DeviceRunner":
    if device not in formula.prepared:
        from imgops.kernels.on_array_api import DeviceRunner

        formula.prepared[device] = DeviceRunner(formula.steps, formula.outputs, device)
    return formula.prepared[device]


def evaluate(formula: Formula, block: Block, out: Array | None = None) -> list[Any]:
    """Each output, of the block's shape with its halo. The first is put in `out`, a numpy array, if that is given."""
    if (device := block.device) is HOST:
        return numpy_runner(formula)(block, out)
    outputs = device_runner(formula, device)(block)
    if out is not None:
        out[...] = device.get(outputs[0])
    return outputs
