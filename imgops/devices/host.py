"""`Device`, the interface to every array library, and its implementation for numpy on the host.

`LibraryDevice` overrides most of the methods, so those may use numpy's own shortcuts. It inherits others, such as
`from_numbers`, `take_indices` and `count`, which must therefore work on any library's arrays.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from imgops.core.arrays import Array, numpy_type

COMPUTE_ON_HOST = "leave --device out, or in Python pass numpy arrays"  # the advice if a device cannot do something

_DOT_LENGTH = 256
_MAX_NUMBERS_TO_FILL = 16  # `from_numbers` copies a longer list to the device in one piece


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
        """Return the array cast to that type, or to the working type if the device cannot compute in that type."""
        return array.astype(numpy_type(dtype), copy=copy)

    def to_working_type(self, array: Any) -> Any:
        """Return the array in a type that the device can compute in."""
        return array

    def to_stored_type(self, array: Any, dtype: str) -> Any:
        """Cast an array from the working type of `dtype` back to `dtype` itself, and return it."""
        return array

    # Making arrays, and moving them

    def full(self, shape: tuple[int, ...], value: float, dtype: str) -> Any:
        """Return an array that is filled with the value, in the working type of `dtype`."""
        return np.full(shape, value, numpy_type(dtype))

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Return an uninitialized array for a result: in `dtype` itself, and not in its working type."""
        return np.empty(shape, numpy_type(dtype))

    def from_numbers(self, values: Sequence[float], dtype: str) -> Any:
        """Return Python numbers as a flat array in the working type of `dtype`.

        A short list is built on the device with `full`, because a copy from the host would wait for the queued work.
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

    def checked_user_array(self, array: Any, name: str) -> Any:
        """Check an array that a user passed in, and return it ready to be read or written.

        Only PyTorch overrides this, to detach a tensor or to refuse it. `name` is the array's name in that error.
        """
        return array

    def write_out(self, result: Any, out: Any) -> Any:
        """Copy the result into the user's `out=` array, and return that."""
        self.checked_user_array(out, "out=")[...] = result
        return out

    def wait(self) -> None:
        """Wait until all the work that this thread has queued on the device is done."""

    # Floating-point behaviour

    def ignore_float_errors(self) -> AbstractContextManager[Any]:
        """Return a context manager that silences the NaN and overflow warnings of numpy and libraries built on it."""
        return np.errstate(all="ignore")

    def flushes_denormals(self, dtype: str) -> bool:
        """Return whether this device's arithmetic treats denormals of that type as 0."""
        return False

    def near_denormal_masks(self, operands: Iterable[Any]) -> list[Any]:
        """Return boolean arrays for `require_no_denormals`: one for each operand whose type this device flushes to 0.

        They mark every sample that is not 0 but is smaller in magnitude than `denormals.SMALLEST_SAFE`. That includes
        small normal numbers, because their differences can be denormals.
        """
        return []

    def require_no_denormals(self, masks: Sequence[Any]) -> None:
        """Raise DenormalError if any of the masks is true anywhere. Checking a mask waits for the device."""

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
        """Return the array with 0 wherever `where` is true."""
        np.copyto(array, 0, where=where)
        return array

    def update_extreme(self, which: str, extreme: Any, frames: Any) -> Any:
        """Return `extreme`, a running minimum or maximum, updated with more frames. NaN is ignored.

        `which` is "min" or "max", and the frames are stacked along their first axis.
        """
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
        """Return the array with only the indices that `indices` lists for an axis. Consecutive indices give a view."""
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
        """Reinterpret floats as signed integers of the same width, such as float32 as int32, without converting them.

        Integers can be sorted, compared and copied exactly even on a device that flushes denormals.
        """
        return array.view(f"i{array.itemsize}")

    def nan_mask(self, array: Any) -> Any:
        """Return where the array is NaN, or None if it is known to have no NaN."""
        return np.isnan(array) if array.dtype.kind == "f" and np.isnan(array.max()) else None

    def count(self, mask: Any) -> int:
        """Return how many samples of the mask are true."""
        return int(self.xp.count_nonzero(mask))

    def dot(self, x: Any, y: Any) -> Any:
        """Return the sums of products along the last axis."""
        # The vectors are cut into short pieces for two reasons. BLAS would divide a long one among threads of its own,
        # and round differently for each number of them. And numpy lets other threads run only if there are many pieces.
        whole = x.shape[-1] // _DOT_LENGTH * _DOT_LENGTH
        pieces_shape = (*x.shape[:-1], whole // _DOT_LENGTH, _DOT_LENGTH)
        of_pieces = np.vecdot(x[..., :whole].reshape(pieces_shape), y[..., :whole].reshape(pieces_shape))
        return of_pieces.sum(axis=-1) + np.vecdot(x[..., whole:], y[..., whole:])

    def sums(self, array: Any) -> tuple[int, int]:
        """Return the exact sum of the samples and of their squares. The samples must be integers from 0 to 65535."""
        import numkong

        total, squares = numkong.moments(self.ravel(array).view(f"u{array.itemsize}"))
        return int(total), int(squares)

    def histogram(self, indices: Any, length: int) -> Array:
        """Return, as a numpy array, how often each number from 0 to `length` − 1 occurs in a flat array."""
        return np.bincount(indices.astype(np.intp, copy=False), minlength=length)


HOST = Device()
