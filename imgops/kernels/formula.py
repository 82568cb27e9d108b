"""A formula: the steps that lead to some values, flattened into a list that a backend can run from first to last.

A step's *number* is its index in that list. Steps refer to their operands, and formulas to their outputs, by number.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from imgops.kernels.expression import Op, Value


class Step(NamedTuple):
    """One operation of a formula."""

    op: Op
    args: tuple[int, ...]  # the numbers of its operands, which are earlier steps
    dtype: str
    channels: int
    detail: Any = None  # an input's index, a constant's ConstantNumbers, a slice's first channel, or a table look-up


class Formula:
    """The steps that compute some values, which are the formula's outputs. Equal steps are listed only once.

    `outputs` has the number of each value's step. None may be passed for an output that is not wanted, and stays None.
    """

    def __init__(self, *values: Value | None, sample_count: int = 0) -> None:
        """List the values' steps. `sample_count` estimates the work to come, to tell if look-up tables will pay."""
        self.sample_count = sample_count
        self.steps: list[Step] = []
        self.cache: dict[object, Any] = {}  # the runners that were built for it, and the self-tests that it passed
        numbers_by_id = self._add_steps([value for value in values if value is not None])
        self.outputs = [None if value is None else numbers_by_id[id(value)] for value in values]

    def _add_steps(self, pending: list[Value]) -> dict[int, int]:
        """Append the steps behind these values, operands first. Return each value's step number by its `id`.

        The first value is listed as late as possible, because it may be written over an input that other steps read.
        """
        numbers_by_id: dict[int, int] = {}
        numbers_by_step: dict[Step, int] = {}
        while pending:  # not by recursion, because a formula from text may be thousands of steps deep
            value = pending[-1]
            if unlisted := [arg for arg in value.args if id(arg) not in numbers_by_id]:
                pending += reversed(unlisted)
                continue
            pending.pop()
            args = tuple(numbers_by_id[id(arg)] for arg in value.args)
            step = Step(value.op, args, value.dtype, value.channels, value.detail)
            if step not in numbers_by_step:
                numbers_by_step[step] = len(self.steps)
                self.steps.append(step)
            numbers_by_id[id(value)] = numbers_by_step[step]
        return numbers_by_id


def needed_steps(steps: Sequence[Step], outputs: Sequence[int | None]) -> list[int]:
    """Return the numbers of these outputs and of all the steps that they depend on, in order."""
    needed = {output for output in outputs if output is not None}
    for number in reversed(range(len(steps))):
        if number in needed:
            needed.update(steps[number].args)
    return sorted(needed)


def last_uses(steps: Sequence[Step], order: Sequence[int]) -> dict[int, int]:
    """Return, for each step that is an operand, the number of the last step that reads it, of those in `order`."""
    return {arg: number for number in order for arg in steps[number].args}
