"""Look-up tables for numpy: where many steps depend on at most 16 bits, they are run once for every input."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.channels import FEW
from imgops.core.dtypes import INTEGER_RANGES, itemsize
from imgops.engine.blocks import Block
from imgops.kernels.expression import UNBOUNDED, Numbers
from imgops.kernels.formula import Formula, Step, needed
from imgops.kernels.on_numpy import Runner

_ACROSS_CHANNELS = ("input", "channels", "concat", "any", "all")
# What a step costs for each byte of a sample, in additions; and what a look-up costs for each sample.
_COSTS = {"floor_divide": 4, "divide": 2, "sqrt": 2, "where": 3, "remainder": 20, "pow": 20, "constant": 0}
_COSTS |= dict.fromkeys(("asinh", "exp", "expm1", "log", "log1p", "tanh"), 8)
_TRANSLATING, _TAKING = 5, 48
_USES_AN_ENTRY = 4  # a table pays once each entry is looked up so often
_BUILDING_BYTES = 8 << 20  # of temporaries for each row of a table


def _cost(step: Step, steps: Sequence[Step]) -> int:
    divisor = steps[step.args[-1]] if step.op == "floor_divide" else None
    by_many = divisor and (divisor.op != "constant" or divisor.channels > 1)  # only one divisor is vectorized
    return _COSTS.get("remainder" if by_many else step.op, 1) * itemsize(step.dtype)


def _origins(steps: Sequence[Step]) -> list[tuple[int, ...] | None]:
    """For each step, the samples that it is a function of, if a table could stand in for it."""
    origins: list[tuple[int, ...] | None] = []
    for number, step in enumerate(steps):
        found = [origins[arg] for arg in step.args]
        if step.op in _ACROSS_CHANNELS or (step.op == "spread" and found[0] == step.args):
            origins.append((number,) if step.dtype in INTEGER_RANGES else None)
        elif None in found or (step.op == "constant" and step.detail.axis != -1):
            origins.append(None)
        else:
            joined = tuple(sorted({origin for each in found for origin in each or ()}))
            origins.append(joined if sum(itemsize(steps[origin].dtype) for origin in joined) <= 2 else None)
    return origins


def _alone(steps: Sequence[Step], number: int, origins: Sequence[int]) -> tuple[list[Step], int]:
    """The steps with the origins as their inputs, and how many rows the table needs: one, or one for each channel."""
    own = list(steps[: number + 1])
    for index, origin in enumerate(origins):
        own[origin] = Step("input", (), steps[origin].dtype, 1, index)
    rows = max([1, *(own[each].channels for each in needed(own, [number]) if own[each].op == "constant")])
    return [step if step.op in ("input", "constant") else step._replace(channels=rows) for step in own], rows


def _table(steps: Sequence[Step], number: int, origins: Sequence[Step]) -> Array:
    codes = [np.arange(256 ** itemsize(each.dtype)).astype(f"u{itemsize(each.dtype)}") for each in origins]
    grids = np.meshgrid(*codes, indexing="ij")
    arrays = [grid.reshape(1, 1, -1, 1).view(each.dtype) for grid, each in zip(grids, origins, strict=True)]
    runner, parts = Runner(steps, [number]), []
    entries = _BUILDING_BYTES // max(runner.sample_bytes, 1)  # a long formula may need hundreds of temporaries
    for start in range(0, grids[0].size, entries):
        inputs = [x[:, :, start : start + entries] for x in arrays]
        with np.errstate(all="ignore"):
            [part] = runner(Block(full_region(inputs[0].shape[:-1]), inputs))
        parts.append(part[0, 0].T)
    return np.ascontiguousarray(np.concatenate(parts, axis=-1))


def _translate(index: Array, table: Array, out: Array) -> Array:
    """Look bytes up in a table of bytes, many times faster than numpy does. `out` is contiguous."""
    import stringzilla

    samples = out.view(np.uint8)
    samples[...] = index
    stringzilla.translate(samples.reshape(-1).data, table.tobytes(), inplace=True)
    return samples


def _translate_channels(index: Array, tables: Array, out: Array) -> None:
    """Each table is applied to all the channels and kept for its own, as picking channels apart takes longer."""
    own = np.tile(np.eye(len(tables), dtype=np.uint8) * 255, out.shape[-2]).reshape(-1, *out.shape[-2:])
    joined, part = np.zeros(out.shape, np.uint8), np.empty(out.shape, np.uint8)
    for table, lanes in zip(tables, own, strict=True):
        joined |= np.bitwise_and(_translate(index, table, part), lanes, out=part)
    out.view(np.uint8)[...] = joined


def _looking_up(table: Array) -> Callable[..., None]:
    rows, entries = table.shape
    of_bytes, starts = entries * table.itemsize == 256, np.arange(0, table.size, entries)

    def look_up(*origins: Array, out: Array) -> None:
        index, *second = (x.view(f"u{x.itemsize}") for x in origins)
        if second:
            index = index * np.uint16(256) + second[0]
        if of_bytes and rows == 1 and out.flags.c_contiguous:
            _translate(index, table, out)
        elif of_bytes and 1 < rows <= FEW:
            _translate_channels(index, table, out)
        else:
            index = index + np.tile(starts, (out.shape[-2] if rows <= FEW else 1, 1)) if rows > 1 else index
            table.take(np.broadcast_to(index, out.shape), out=out, mode="wrap")

    return look_up


def with_tables(formula: Formula) -> tuple[list[Step], list[int | None]]:
    """The formula's steps and outputs, with look-ups wherever they pay."""
    steps, origins = list(formula.steps), _origins(formula.steps)
    is_function = [bool(found) and found != (number,) for number, found in enumerate(origins)]
    # Only the last step of such a chain gets a table: one that is an output, or that a step of another kind uses.
    used = {arg for step, inner in zip(steps, is_function, strict=True) if not inner for arg in step.args}
    for number in [
        each for each in range(len(steps)) if is_function[each] and (each in used or each in formula.outputs)
    ]:
        step, sources = steps[number], origins[number] or ()
        own, rows = _alone(formula.steps, number, sources)
        entries = rows * prod(256 ** itemsize(steps[origin].dtype) for origin in sources)
        chain = [own[each] for each in needed(own, [number]) if own[each].op != "input"]
        cost = sum(_cost(each, own) for each in chain)
        look_up = _TRANSLATING * rows**2 if entries * itemsize(step.dtype) == 256 * rows else _TAKING
        if cost > min(look_up, _TAKING) and formula.samples >= _USES_AN_ENTRY * entries and step.dtype != UNBOUNDED:
            table = _table(own, number, [steps[origin] for origin in sources])
            if step.dtype == "bool" and not table.any():
                steps[number] = Step("constant", (), "bool", step.channels, Numbers((False,), -1))
            else:
                steps[number] = step._replace(args=sources, detail=_looking_up(table))
    return steps, formula.outputs
