"""numpy on the host. Other devices replace these methods, so numpy's own shortcuts are safe here."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imgops.core.arrays import numpy_type


class Device:
    """Types go by their numpy names."""

    xp: Any = np  # the Array API namespace
    name = "the host, in numpy"

    def dtype_of(self, x: Any) -> str:
        return x.dtype.name

    def astype(self, x: Any, dtype: str, copy: bool = False) -> Any:
        """x in that type; or in a wider one, if the device cannot compute in that."""
        return x.astype(numpy_type(dtype), copy=copy)

    def widened(self, x: Any) -> Any:
        """An operand's samples in a type that the device can compute in."""
        return x

    def narrowed(self, x: Any, dtype: str) -> Any:
        """Values in the type that they were widened from."""
        return x

    def full(self, shape: tuple[int, ...], value: float, dtype: str) -> Any:
        return np.full(shape, value, numpy_type(dtype))

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """For a result: in that very type, even if the device cannot compute in it."""
        return np.empty(shape, numpy_type(dtype))

    def put(self, x: Any) -> Any:
        """A numpy array on this device. One that is here already stays as it is."""
        return x

    def get(self, x: Any) -> NDArray[Any]:
        """An array of this device as numpy's, which may share its memory. It waits for the device."""
        return x

    def flushes(self, dtype: str) -> bool:
        """Return whether this device's arithmetic takes denormals of that type for 0."""
        return False

    def denormal_masks(self, operands: Iterable[Any]) -> list[Any]:
        """Return, for each operand of a type that this device flushes, where its samples are too small for it."""
        return []

    def require_no_denormals(self, masks: Sequence[Any]) -> None:
        """Raise DenormalError if any of the masks is true anywhere. Unless there are none, it waits for the device."""

    def count(self, truths: Any) -> int:
        return int(self.xp.count_nonzero(truths))

    def number(self, x: Any) -> Any:
        """The one sample of an array, as Python's."""
        return self.get(x).item()

    def assigned(self, x: Any, index: Any, values: Any) -> Any:
        """x after `x[index] = values`. x itself may be changed."""
        x[index] = values
        return x

    def added(self, x: Any, index: Any, values: Any) -> Any:
        """x after `x[index] += values`. x itself may be changed."""
        x[index] += values
        return x

    def zeroed(self, x: Any, where: Any) -> Any:
        """x with 0 in those places. x itself may be changed."""
        np.copyto(x, 0, where=where)
        return x

    def nans(self, x: Any) -> Any:
        """Where x is NaN; or None, if it is known to be nowhere."""
        return np.isnan(x) if x.dtype.kind == "f" and np.isnan(x.max()) else None

    def extreme(self, which: str, x: Any, pile: Any) -> Any:
        """The "min" or "max" of x and all along the pile's first axis, without NaN. x itself may be changed."""
        function = np.fmin if which == "min" else np.fmax
        return function(x, pile[0] if len(pile) == 1 else function.reduce(pile, axis=0), out=x)

    def flat(self, x: Any) -> Any:
        """All the samples along one axis, in whichever order is cheapest."""
        return x.ravel("K")

    def packed(self, x: Any) -> Any:
        """x with its last axis innermost in memory, where that matters."""
        return np.ascontiguousarray(x)

    def sqrt(self, x: Any) -> Any:
        return self.xp.sqrt(x)

    def dot(self, x: Any, y: Any) -> Any:
        """The sums of products along the last axis."""
        return np.einsum("...i,...i->...", x, y)  # BLAS would start threads of its own

    def sums(self, x: Any) -> tuple[int, int]:
        """The exact sum of integers from 0 to 65535, and that of their squares."""
        import numkong

        total, squares = numkong.moments(self.flat(x).view(f"u{x.itemsize}"))
        return int(total), int(squares)

    def bits(self, x: Any) -> Any:
        """The bits of floats, as the signed integers of their size."""
        return x.view(f"i{x.itemsize}")

    def histogram(self, places: Any, length: int) -> NDArray[Any]:
        """How often each number from 0 to `length` − 1 occurs in a flat array."""
        return np.bincount(places.astype(np.intp, copy=False), minlength=length)


HOST = Device()
