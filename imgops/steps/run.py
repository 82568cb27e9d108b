"""Runs a formula on a block, with the library that its arrays belong to."""

from typing import Any

from imgops.model import Array, Block
from imgops.steps.formula import Formula
from imgops.steps.on_numpy import Runner

_FEWEST_FOR_A_TABLE = 1 << 14


def numpy_runner(formula: Formula) -> Runner:
    if "numpy" not in formula.prepared:
        steps, outputs = formula.steps, formula.outputs
        if formula.samples >= _FEWEST_FOR_A_TABLE:
            from imgops.steps.tables import with_tables

            steps, outputs = with_tables(formula)
        formula.prepared["numpy"] = Runner(steps, outputs)
    return formula.prepared["numpy"]


def run(formula: Formula, block: Block, out: Array | None = None) -> list[Any]:
    """Each output, of the block's shape with its halo. The first is put in `out` if that is given."""
    return numpy_runner(formula)(block, out)
