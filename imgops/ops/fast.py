"""Shorter ways to the exact path's result. `select.FAST_CASES` says when each applies."""

from collections.abc import Sequence

import numpy as np

from imgops.model import Array
from imgops.ops.samples import Formula, Unfit


def absdiff(a: Array, b: Array, out: Array) -> Unfit:
    span = out.view(a.dtype)  # a signed difference wraps into the right unsigned bits
    np.subtract(np.maximum(a, b, out=span), np.minimum(a, b), out=span)
    return None


def saturating_subtract(count: bool) -> Formula:
    def formula(a: Array, b: Array, out: Array) -> Unfit:
        np.subtract(np.maximum(a, b, out=out), b, out=out)
        return a < b if count else None

    return formula


def saturating_add(count: bool) -> Formula:
    def formula(a: Array, b: Array, out: Array) -> Unfit:
        room = ~b
        np.add(np.minimum(a, room, out=out), b, out=out)
        return a > room if count else None

    return formula


def _look_up(table: Array, index: Array, out: Array) -> Array:
    if table.nbytes == 256 and index.itemsize == 1 and index.flags.c_contiguous:
        # Twice as fast as numpy's take, which first widens every index to 64 bits.
        translated = bytearray(index.data).translate(table.tobytes())
        out[...] = np.frombuffer(translated, table.dtype).reshape(index.shape)
        return out
    return table.take(index, out=out, mode="wrap")


def tabulated(exact: Formula, dtypes: Sequence[str], result: str) -> Formula:
    """A table of what the exact formula gives for every input, for operands of at most 16 bits in all."""
    codes = [np.dtype(f"u{np.dtype(dtype).itemsize}") for dtype in dtypes]
    grids = np.meshgrid(*(np.arange(256**code.itemsize).astype(code) for code in codes), indexing="ij")
    table = np.empty(grids[0].size, result)
    with np.errstate(all="ignore"):
        unfit = exact(*(grid.ravel().view(dtype) for grid, dtype in zip(grids, dtypes, strict=True)), table)
    flags = unfit if unfit is not None and unfit.any() else None

    def formula(*arrays: Array) -> Unfit:
        index, out = arrays[0].view(codes[0]), arrays[-1]
        if len(codes) == 2:
            index = index * np.uint16(256) + arrays[1].view(codes[1])
        _look_up(table, index, out)
        return None if flags is None else _look_up(flags, index, np.empty(index.shape, bool))

    return formula
