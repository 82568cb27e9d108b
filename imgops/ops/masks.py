"""`compare --op`: a mask, sample by sample."""

from fractions import Fraction
from math import ceil, floor
from typing import Any

import numpy as np

from imgops.model import Array, Block, Kernel
from imgops.ops.channels import apply, fold, prepare
from imgops.ops.distance import Distance, number_like
from imgops.ops.samples import Formula, Unfit, widen
from imgops.spec.dtypes import RANGES
from imgops.spec.recipe import Comparison, Operand, Recipe
from imgops.spec.values import Real

_UFUNCS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}


def _threshold(op: str, number: Real, a: Operand) -> Any:
    """What A's samples are compared with, in place of the number."""
    if a.quant or a.dtype not in RANGES or not isinstance(number, Fraction):
        value = number_like(number, a)
        return value if abs(value) < 3e38 and a.dtype not in RANGES else np.float64(value)
    if op in ("eq", "ne"):
        return int(number) if number.denominator == 1 else 2**40  # which no sample equals
    return floor(number) if op in ("gt", "le") else ceil(number)


def _ordering(recipe: Recipe, op: str, number: Real | None) -> Formula:
    threshold = None if number is None else _threshold(op, number, recipe.operands[0])

    def formula(*arrays: Array) -> Unfit:
        sides = [
            widen(x, "float32", each.quant) if each.quant or x.dtype == np.float16 else x
            for x, each in zip(arrays[:-1], recipe.operands, strict=True)
        ]
        _UFUNCS[op](sides[0], sides[1] if threshold is None else threshold, out=arrays[-1])
        return None

    return formula


def _nearness(recipe: Recipe, operation: Comparison, number: Real | None) -> Formula:
    distance = Distance(recipe, None if number is None else (number,), operation.tolerance, Fraction(0))

    def formula(*arrays: Array) -> Unfit:
        a, b = distance.values([np.atleast_2d(x.T).T for x in arrays[:-1]])
        apart = distance.exceeds(distance.between(a, b), a)
        if not distance.exact:
            apart |= np.isnan(a)  # in a mask, not even NaN equals NaN
        np.not_equal(apart.reshape(arrays[-1].shape), operation.op == "eq", out=arrays[-1])
        return None

    return formula


def mask_kernel(recipe: Recipe, operation: Comparison) -> Kernel:
    formulas = [
        _nearness(recipe, operation, number) if operation.tolerance else _ordering(recipe, operation.op, number)
        for number in operation.number or (None,)
    ]

    def kernel(block: Block, out: Array) -> int:
        truth = np.empty((*out.shape[:-1], recipe.channels), bool) if operation.reduce else out.view(bool)
        inputs, missing = prepare(block.arrays, recipe, truth)
        apply(formulas, inputs, truth, missing, False)
        ones = out
        if operation.reduce:
            ones = fold(np.logical_or if operation.reduce == "any" else np.logical_and, truth).view(np.uint8)
        if operation.true_value == 255:
            np.negative(ones, out=out)  # faster than multiplying bytes
        else:
            np.multiply(ones, operation.true_value, out=out)
        return 0

    return kernel
