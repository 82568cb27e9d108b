"""OpenCV's arithmetic on float64, the one type in which it is plain IEEE in every version."""

from collections.abc import Callable
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.errors import UsageError

try:
    import cv2

    cv2.sepFilter2D  # noqa: B018 - removing one of two OpenCV packages leaves an empty cv2 behind
except (ImportError, AttributeError) as error:
    raise UsageError(
        f"--verify needs OpenCV, but cv2 is missing or broken ({error}); uninstall every opencv package, "
        "then install just one, such as opencv-python-headless"
    ) from None

_SHORTEST = 5  # OpenCV takes a shorter array for a scalar


def _row(x: Array) -> Array:
    row = np.ascontiguousarray(x, np.float64).reshape(1, -1)
    return row if row.size >= _SHORTEST else np.pad(row, ((0, 0), (0, _SHORTEST)), mode="wrap")


def _on_rows(function: Callable[..., Any]) -> Callable[..., Array]:
    def call(*operands: Any) -> Array:
        arrays = np.broadcast_arrays(*(x if isinstance(x, np.ndarray) else float(x) for x in operands))
        return function(*map(_row, arrays))[0, : arrays[0].size].reshape(arrays[0].shape)

    return call


add, subtract, absdiff = _on_rows(cv2.add), _on_rows(cv2.subtract), _on_rows(cv2.absdiff)
multiply, divide = _on_rows(cv2.multiply), _on_rows(cv2.divide)
sqrt, log, exp = _on_rows(cv2.sqrt), _on_rows(cv2.log), _on_rows(cv2.exp)
_COMPARISONS = {"eq": cv2.CMP_EQ, "gt": cv2.CMP_GT, "ge": cv2.CMP_GE, "lt": cv2.CMP_LT, "le": cv2.CMP_LE}


def compare(op: str, a: Any, b: Any) -> Array:
    """With a NaN only ne holds. OpenCV 4 is not consistent about that, so it is not asked."""
    if op == "ne":
        return ~compare("eq", a, b)
    holds = _on_rows(lambda x, y: cv2.compare(x, y, _COMPARISONS[op]))(a, b)
    return (holds != 0) & ~(np.isnan(a) | np.isnan(b))


def total(x: Array) -> float:
    return float(cv2.sumElems(np.ascontiguousarray(x, np.float64).reshape(1, -1))[0]) if x.size else 0.0


def extremes(x: Array) -> tuple[float, float]:
    """The least and the greatest of finite samples."""
    least, greatest, _, _ = cv2.minMaxLoc(_row(x))
    return least, greatest


def sorted_columns(x: Array) -> Array:
    """Each column of a matrix without NaNs, in rising order."""
    return cv2.sort(np.ascontiguousarray(x.T, np.float64), cv2.SORT_EVERY_ROW | cv2.SORT_ASCENDING).T


def filter_rows(x: Array, taps: Array) -> Array:
    """Weighted sums along the last axis, with zeros beyond its ends."""
    rows = np.ascontiguousarray(x, np.float64).reshape(-1, x.shape[-1])
    return cv2.sepFilter2D(rows, cv2.CV_64F, taps, np.ones(1), borderType=cv2.BORDER_CONSTANT).reshape(x.shape)


def filter_planes(x: Array, taps: Array) -> Array:
    """Weighted sums over a square of rows and columns, in each channel."""
    for axis in (-3, -2):
        x = filter_rows(x.swapaxes(axis, -1), taps).swapaxes(axis, -1)
    return x


def decode_png(data: bytes) -> Array | None:
    """It is not shown the colour profile, of which libpng would print its opinion."""
    kept, position = [data[:8]], 8
    while position < len(data):
        end = position + 12 + int.from_bytes(data[position : position + 4])
        if data[position + 4 : position + 8] != b"iCCP":
            kept.append(data[position:end])
        position = end
    return cv2.imdecode(np.frombuffer(b"".join(kept), np.uint8), cv2.IMREAD_UNCHANGED)
