"""Replaces steps by look-up tables, where they are a function of at most 16 bits of integer samples.

The integer steps that index a table are its *origins*, and the steps from there to the replaced step are its *chain*.
The table is built by running the chain with numpy, once for every bit pattern of the origins. Tables have two uses:

- With numpy, a look-up is faster than a long or costly chain of steps (`tabulate_costly_steps`).
- On other devices, a look-up gives numpy's bits for functions such as `tanh`, whose last bits differ between
  libraries (`tabulate_inexact_steps`).
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.channels import FEW_CHANNELS
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, itemsize
from imgops.engine.blocks import Block
from imgops.kernels.expression import CROSS_CHANNEL_OPS, TRANSCENDENTAL_OPS, UNBOUNDED, ConstantNumbers
from imgops.kernels.formula import Formula, Step, needed_steps
from imgops.kernels.numpy_backend import NumpyRunner

Origins = tuple[int, ...]  # step numbers

_MAX_INDEX_BYTES = 2
_BUILDING_BYTES = 8 << 20  # the limit on temporaries while a table is built, for each of its rows
_NOT_ELEMENTWISE_OPS = ("input", *CROSS_CHANNEL_OPS)
_INEXACT_OPS = (*TRANSCENDENTAL_OPS, "sqrt")  # PyTorch's float64 root on the CPU is not always the nearest float

# What a step costs for each byte of a sample, in additions. A step that is not listed costs 1.
_STEP_COSTS = {"floor_divide": 4, "divide": 2, "sqrt": 2, "where": 3, "remainder": 20, "pow": 20, "constant": 0}
_STEP_COSTS |= dict.fromkeys(("asinh", "exp", "expm1", "log", "log1p", "tanh"), 8)
# What a look-up costs for each sample, with StringZilla's `translate` and with numpy's `take`.
_TRANSLATE_COST = 5
_TAKE_COST = 48
_MIN_USES_PER_ENTRY = 4  # building a table pays once each entry is looked up this often


def tabulate_costly_steps(formula: Formula) -> list[Step]:
    """Return the formula's steps for numpy, with a look-up wherever that is faster than computing.

    A step that is looked up has its origins as operands, and the function that does the look-up as its `detail`.
    """
    steps = list(formula.steps)
    for number, origins in _find_chain_ends(formula):
        step = steps[number]
        chain, rows = _isolate_chain(formula.steps, number, origins)
        entries = rows * prod(256 ** itemsize(steps[origin].dtype) for origin in origins)
        is_faster = _chain_cost(chain, number) > _look_up_cost(entries * itemsize(step.dtype), rows)
        if not is_faster or formula.sample_count < _MIN_USES_PER_ENTRY * entries or step.dtype == UNBOUNDED:
            continue

        table = _build_table(chain, number, origins)
        if step.dtype == "bool" and not table.any():
            steps[number] = Step("constant", (), "bool", step.channels, ConstantNumbers((False,), axis=-1))
        else:
            steps[number] = step._replace(args=origins, detail=_look_up_function(table))
    return steps


def tabulate_inexact_steps(steps: Sequence[Step]) -> tuple[list[Step], dict[int, Array]]:
    """Return the steps for a device, and by step number a flat table for each inexact step with a single origin.

    The origin becomes the step's only operand. This gives a quantized activation the same bits on every device.
    """
    all_origins = _find_origins(
        steps,
        is_origin=lambda step, _: step.dtype in INTEGER_RANGES and itemsize(step.dtype) <= _MAX_INDEX_BYTES,
        allows_constant=lambda numbers: len(numbers.values) == 1,
    )
    new_steps = list(steps)
    tables = {}
    for number, (step, origins) in enumerate(zip(steps, all_origins, strict=True)):
        if is_inexact(step) and origins and len(origins) == 1:
            chain, _ = _isolate_chain(steps, number, origins)
            new_steps[number] = step._replace(args=origins)
            tables[number] = _build_table(chain, number, origins).ravel()
    return new_steps, tables


def is_inexact(step: Step) -> bool:
    """Return whether the last bits of the step's result may differ from one library to another."""
    return step.op in _INEXACT_OPS and step.dtype in FLOAT_TYPES


def _find_origins(
    steps: Sequence[Step],
    is_origin: Callable[[Step, Sequence[Origins | None]], bool],
    allows_constant: Callable[[ConstantNumbers], bool],
) -> list[Origins | None]:
    """Return, for each step, the origins that it is a function of, or None if no table could replace it.

    `is_origin` is called with a step and the origins of its operands. An origin's entry is its own number.
    `allows_constant` says whether a constant can be built into a table. Such a constant's entry is empty.
    """
    all_origins: list[Origins | None] = []
    for number, step in enumerate(steps):
        operand_origins = [all_origins[arg] for arg in step.args]
        if step.op == "constant":
            all_origins.append(() if allows_constant(step.detail) else None)
        elif is_origin(step, operand_origins):
            all_origins.append((number,))
        elif None in operand_origins or step.op in _NOT_ELEMENTWISE_OPS:
            all_origins.append(None)
        else:
            union = {origin for origins in operand_origins for origin in origins or ()}
            index_bytes = sum(itemsize(steps[origin].dtype) for origin in union)
            all_origins.append(tuple(sorted(union)) if index_bytes <= _MAX_INDEX_BYTES else None)
    return all_origins


def _starts_chain(step: Step, operand_origins: Sequence[Origins | None]) -> bool:
    """Return whether a step is an origin for numpy: an integer input, or integers that are moved between channels."""
    broadcasts_an_origin = step.op == "broadcast" and operand_origins[0] == step.args
    return step.dtype in INTEGER_RANGES and (step.op in _NOT_ELEMENTWISE_OPS or broadcasts_an_origin)


def _find_chain_ends(formula: Formula) -> list[tuple[int, Origins]]:
    """Return the number and the origins of the last step of each chain that a table could replace.

    A chain ends at an output, or at a step that is read by a step which no table could replace.
    """
    all_origins = _find_origins(formula.steps, _starts_chain, allows_constant=lambda numbers: numbers.axis == -1)
    in_chains = {number: origins for number, origins in enumerate(all_origins) if origins and origins != (number,)}
    read_outside = {arg for number, step in enumerate(formula.steps) if number not in in_chains for arg in step.args}
    return [
        (number, origins)
        for number, origins in in_chains.items()
        if number in read_outside or number in formula.outputs
    ]


def _isolate_chain(steps: Sequence[Step], end: int, origins: Origins) -> tuple[list[Step], int]:
    """Return the steps up to `end` with the origins turned into inputs, and the number of rows that its table needs.

    A table has one row, or one for each channel if a constant in the chain differs between channels.
    """
    chain = list(steps[: end + 1])
    for index, origin in enumerate(origins):
        chain[origin] = Step("input", (), steps[origin].dtype, channels=1, detail=index)
    constants = [chain[number] for number in needed_steps(chain, [end]) if chain[number].op == "constant"]
    rows = max((constant.channels for constant in constants), default=1)
    return [step if step.op in ("input", "constant") else step._replace(channels=rows) for step in chain], rows


def _build_table(chain: Sequence[Step], end: int, origins: Origins) -> Array:
    """Run an isolated chain on every bit pattern of its origins, and return the results as rows × entries."""
    dtypes = [chain[origin].dtype for origin in origins]
    bit_patterns = [np.arange(256 ** itemsize(dtype)).astype(f"u{itemsize(dtype)}") for dtype in dtypes]
    grids = np.meshgrid(*bit_patterns, indexing="ij")
    inputs = [grid.reshape(1, 1, -1, 1).view(dtype) for grid, dtype in zip(grids, dtypes, strict=True)]

    runner = NumpyRunner(chain, [end])
    part_size = _BUILDING_BYTES // max(runner.sample_bytes, 1)  # a long formula may need hundreds of temporaries
    parts = []
    for start in range(0, grids[0].size, part_size):
        arrays = [samples[:, :, start : start + part_size] for samples in inputs]
        with np.errstate(all="ignore"):
            [part] = runner(Block(full_region(arrays[0].shape[:-1]), arrays))
        parts.append(part[0, 0].T)
    return np.ascontiguousarray(np.concatenate(parts, axis=-1))


def _chain_cost(chain: Sequence[Step], end: int) -> int:
    """Return what it costs, in additions, to compute one sample by an isolated chain's steps."""
    return sum(_step_cost(chain[number], chain) for number in needed_steps(chain, [end]) if chain[number].op != "input")


def _step_cost(step: Step, steps: Sequence[Step]) -> int:
    """Return what one step costs for each sample, in additions."""
    cost = _STEP_COSTS.get(step.op, 1)
    if step.op == "floor_divide":
        divisor = steps[step.args[-1]]
        if divisor.op != "constant" or divisor.channels > 1:  # numpy vectorizes only division by a single number
            cost = _STEP_COSTS["remainder"]
    return cost * itemsize(step.dtype)


def _look_up_cost(table_bytes: int, rows: int) -> int:
    """Return what it costs, in additions, to look one sample up in a table of that size."""
    maps_bytes_to_bytes = table_bytes == 256 * rows
    return min(_TRANSLATE_COST * rows**2, _TAKE_COST) if maps_bytes_to_bytes else _TAKE_COST


def _look_up_function(table: Array) -> Callable[..., None]:
    """Return a function that takes the origins' samples and writes their entries of the table to `out`."""
    rows, entries = table.shape
    maps_bytes_to_bytes = entries * table.itemsize == 256
    row_starts = np.arange(0, table.size, entries)

    def look_up(*origins: Array, out: Array) -> None:
        index, *other_origins = (samples.view(f"u{samples.itemsize}") for samples in origins)
        if other_origins:  # then there are two origins of one byte each
            index = index * np.uint16(256) + other_origins[0]
        if maps_bytes_to_bytes and rows == 1 and out.flags.c_contiguous:
            _translate(index, table, out)
        elif maps_bytes_to_bytes and 1 < rows <= FEW_CHANNELS:
            _translate_channels(index, table, out)
        else:
            if rows > 1:  # a few channels are tiled along the columns, because numpy is slow on so short an axis
                index = index + np.tile(row_starts, (out.shape[-2] if rows <= FEW_CHANNELS else 1, 1))
            table.take(np.broadcast_to(index, out.shape), out=out, mode="wrap")

    return look_up


def _translate(index: Array, table: Array, out: Array) -> Array:
    """Look bytes up in a table of bytes, many times faster than numpy does. Return the contiguous `out` as uint8."""
    import stringzilla

    samples = out.view(np.uint8)
    samples[...] = index
    stringzilla.translate(samples.reshape(-1).data, table.tobytes(), inplace=True)
    return samples


def _translate_channels(index: Array, tables: Array, out: Array) -> None:
    """Look each channel's bytes up in that channel's own table, and write them to `out`.

    Each table is applied to all channels, and a bit mask keeps the right one. Separating the channels takes longer.
    """
    channel_masks = np.tile(np.eye(len(tables), dtype=np.uint8) * 255, out.shape[-2]).reshape(-1, *out.shape[-2:])
    merged = np.zeros(out.shape, np.uint8)
    scratch = np.empty(out.shape, np.uint8)
    for table, mask in zip(tables, channel_masks, strict=True):
        merged |= np.bitwise_and(_translate(index, table, scratch), mask, out=scratch)
    out.view(np.uint8)[...] = merged
