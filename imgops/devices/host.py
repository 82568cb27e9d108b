"""`Device`, the interface to every array library, and its implementation for numpy on the host.

Other devices override these methods, so numpy's own shortcuts are safe here.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from imgops.core.arrays import Array, numpy_type

_MAX_NUMBERS_TO_FILL = 16  # more than this are copied to the device in one piece


class Device:
    """An array library together with the hardware that its arrays are on. This base class is numpy on the host.

    Types are passed by their numpy names. A device may be able to store a type but not to compute in it, as with
    PyTorch's uint16. It then computes in a wider *working type*.
    """

    xp: Any = np  # the Array API namespace
    native_device: Any = "cpu"  # what the library's functions take as `device=`
    name = "the host, in numpy"  # for messages
    holds_samples = True  # false for PyTorch's `meta`, whose arrays have only shapes and types

    # Types

    def dtype_of(self, array: Any) -> str:
        """Return the name of the array's type."""
        return array.dtype.name

    def stored_type(self, dtype: str) -> Any:
        """Return the library's type of that name. Raise an OperandError if the device lacks it."""
        return numpy_type(dtype)

    def astype(self, array: Any, dtype: str, copy: bool = False) -> Any:
        """Return the array cast to that type, or to its working type if the device cannot compute in it."""
        return array.astype(numpy_type(dtype), copy=copy)

    def to_working_type(self, array: Any) -> Any:
        """Return the array in a type that the device can compute in."""
        return array

    def to_stored_type(self, array: Any, dtype: str) -> Any:
        """Return an array of the working type of `dtype` in `dtype` itself."""
        return array

    # Making arrays, and moving them

    def full(self, shape: tuple[int, ...], value: float, dtype: str) -> Any:
        """Return an array that is filled with the value, in the working type of `dtype`."""
        return np.full(shape, value, numpy_type(dtype))

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Return an uninitialized array for a result: in that very type, even if the device cannot compute in it."""
        return np.empty(shape, numpy_type(dtype))

    def from_numbers(self, values: Sequence[float], dtype: str) -> Any:
        """Return Python numbers as a flat array in the working type of `dtype`.

        A few are filled in on the device, because copying to a device waits for its queued work.
        """
        with np.errstate(over="ignore"):
            rounded = np.array(values, numpy_type(dtype))
        if len(values) > _MAX_NUMBERS_TO_FILL:
            return self.to_working_type(self.from_host(rounded))
        return self.xp.concat([self.full((1,), value, dtype) for value in rounded.tolist()])

    def from_host(self, array: Any) -> Any:
        """Return a numpy array as an array on this device. One that is here already is returned as it is."""
        return array

    def to_host(self, array: Any) -> Array:
        """Wait for the device, and return its array as a numpy array, which may share the memory."""
        return array

    def number(self, array: Any) -> Any:
        """Return the only sample of an array as a Python number."""
        return self.to_host(array).item()

    def accept_array(self, array: Any, name: str) -> Any:
        """Return a user's array as imgops can use it, or raise an OperandError that calls it `name`."""
        return array

    def write_out(self, result: Any, out: Any) -> Any:
        """Copy the result into the user's `out=` array, and return that."""
        self.accept_array(out, "out=")[...] = result
        return out

    def wait(self) -> None:
        """Wait until all the work that this thread has queued on the device is done."""

    # Floating-point behaviour

    def ignore_float_errors(self) -> AbstractContextManager[Any]:
        """Return a context without the warnings of NaN and overflow that numpy, or a library built on it, gives."""
        return np.errstate(all="ignore")

    def flushes_denormals(self, dtype: str) -> bool:
        """Return whether this device's arithmetic treats denormals of that type as 0."""
        return False

    def denormal_masks(self, operands: Iterable[Any]) -> list[Any]:
        """Return, for each operand of a type that this device flushes, where its samples are too small for it."""
        return []

    def require_no_denormals(self, masks: Sequence[Any]) -> None:
        """Raise DenormalError if any of the masks is true anywhere. Unless there are none, it waits for the device."""

    # Updates. Each may change its first argument or return a new array, so use only what it returns.

    def set_at(self, array: Any, index: Any, values: Any) -> Any:
        """Return the array after `array[index] = values`."""
        array[index] = values
        return array

    def add_at(self, array: Any, index: Any, values: Any) -> Any:
        """Return the array after `array[index] += values`."""
        array[index] += values
        return array

    def zero_where(self, array: Any, where: Any) -> Any:
        """Return the array with 0 wherever the mask is true."""
        np.copyto(array, 0, where=where)
        return array

    def update_extreme(self, which: str, extreme: Any, frames: Any) -> Any:
        """Return a running "min" or "max" updated with frames that are stacked along the first axis, ignoring NaN."""
        function = np.fmin if which == "min" else np.fmax
        of_frames = frames[0] if len(frames) == 1 else function.reduce(frames, axis=0)
        return function(extreme, of_frames, out=extreme)

    # Layout

    def ravel(self, array: Any) -> Any:
        """Return all the samples along one axis, in whichever order is cheapest."""
        return array.ravel("K")

    def contiguous(self, array: Any) -> Any:
        """Return the array with its last axis innermost in memory, on a device where that matters for speed."""
        return np.ascontiguousarray(array)

    def take_indices(self, array: Any, indices: Mapping[int, Sequence[int]]) -> Any:
        """Return the array with only the listed indices along each of these axes. Consecutive ones give a view."""
        for axis, wanted in indices.items():
            start, stop = wanted[0], wanted[0] + len(wanted)
            if tuple(wanted) == tuple(range(start, stop)):
                earlier_axes = [slice(None)] * axis
                array = array[(*earlier_axes, slice(start, stop), ...)]
            else:
                taken = self.xp.take(self.to_working_type(array), self.from_numbers(wanted, "int32"), axis=axis)
                array = self.to_stored_type(taken, self.dtype_of(array))
        return array

    # Arithmetic and statistics

    def sqrt(self, array: Any) -> Any:
        """Return the square root of each sample."""
        return self.xp.sqrt(array)

    def bits(self, array: Any) -> Any:
        """Return the bit patterns of floats, as the signed integers of their size."""
        return array.view(f"i{array.itemsize}")

    def nan_mask(self, array: Any) -> Any:
        """Return where the array is NaN, or None if it is known to have no NaN."""
        return np.isnan(array) if array.dtype.kind == "f" and np.isnan(array.max()) else None

    def count(self, mask: Any) -> int:
        """Return how many samples of the mask are true."""
        return int(self.xp.count_nonzero(mask))

    def dot(self, x: Any, y: Any) -> Any:
        """Return the sums of products along the last axis."""
        return np.einsum("...i,...i->...", x, y)  # BLAS would start threads of its own

    def sums(self, array: Any) -> tuple[int, int]:
        """Return the exact sum of integers from 0 to 65535, and the exact sum of their squares."""
        import numkong

        total, squares = numkong.moments(self.ravel(array).view(f"u{array.itemsize}"))
        return int(total), int(squares)

    def histogram(self, indices: Any, length: int) -> Array:
        """Return, as a numpy array, how often each number from 0 to `length` − 1 occurs in a flat array."""
        return np.bincount(indices.astype(np.intp, copy=False), minlength=length)


HOST = Device()
