"""A formula: the steps that lead to some values, in an order in which they can be run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from imgops.kernels.expression import Op, Value


class Step(NamedTuple):
    op: Op
    args: tuple[int, ...]  # earlier steps
    dtype: str
    channels: int
    detail: Any = None  # an input's number, a constant's Numbers, or the first channel that is picked


class Formula:
    """`outputs` numbers the step behind each value; one given as None stays None. Equal steps are made once."""

    def __init__(self, *values: Value | None, samples: int = 0) -> None:
        """`samples` says about how many it will be run on in all, and so how much preparing pays."""
        self.samples = samples
        self.steps: list[Step] = []
        self.prepared: dict[object, Any] = {}  # what those who run it have made of it
        numbers: dict[int, int] = {}
        # The first value comes last, so that no input is read once it is written: its array may be an input's.
        self._record([value for value in values if value is not None], numbers)
        self.outputs = [None if value is None else numbers[id(value)] for value in values]

    def _record(self, pending: list[Value], numbers: dict[int, int]) -> None:
        known: dict[Step, int] = {}
        while pending:  # not by recursion: a formula from text may be thousands of steps deep
            value = pending[-1]
            if waiting := [arg for arg in value.args if id(arg) not in numbers]:
                pending += reversed(waiting)
                continue
            pending.pop()
            args = tuple(numbers[id(arg)] for arg in value.args)
            step = Step(value.op, args, value.dtype, value.channels, value.detail)
            if step not in known:
                known[step] = len(self.steps)
                self.steps.append(step)
            numbers[id(value)] = known[step]


def needed(steps: Sequence[Step], outputs: Sequence[int | None]) -> list[int]:
    """The steps that these outputs depend on, in order."""
    found = {output for output in outputs if output is not None}
    for number in reversed(range(len(steps))):
        if number in found:
            found.update(steps[number].args)
    return sorted(found)
