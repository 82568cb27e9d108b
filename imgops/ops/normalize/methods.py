"""Finds the operation for each method of `normalize`. Only the one that is used is imported."""

from functools import cache
from typing import Any, assert_never

from imgops.core.options import NormalizeMethod
from imgops.ops.base import Operation


@cache
def operation_for(method: NormalizeMethod) -> Operation[Any]:
    """Return the operation that carries out this method."""
    match method:
        case "minmax":
            from imgops.ops.normalize.minmax import MinMaxOperation

            return MinMaxOperation()
        case "zscore" | "l1" | "l2" | "max":
            from imgops.ops.normalize.standardize import NormOperation, ZScoreOperation

            return ZScoreOperation() if method == "zscore" else NormOperation(method)
        case "lrn":
            from imgops.ops.normalize.lrn import LrnOperation

            return LrnOperation()
        case "lcn":
            from imgops.ops.normalize.lcn import LcnOperation

            return LcnOperation()
        case "flatfield":
            from imgops.ops.normalize.flatfield import FlatfieldOperation

            return FlatfieldOperation()
    assert_never(method)
