"""A device of any Array API library other than numpy, such as JAX or CuPy.

The methods keep to the Array API standard, except where a comment or a `hasattr` check shows otherwise. A method with
no docstring overrides one that is documented in `Device`, in `host.py`.
"""

from collections.abc import Hashable, Iterable, Sequence
from math import inf
from typing import Any

import numpy as np
from array_api_compat import is_writeable_array

from imgops.core.arrays import Array, numpy_type
from imgops.core.dtypes import FLOAT_TYPES, SIGNIFICAND_BITS, float_result_type, itemsize
from imgops.devices.denormals import SMALLEST_SAFE, DenormalError
from imgops.devices.host import COMPUTE_ON_HOST, Device
from imgops.errors import OperandError, UsageError

_WIDER_TYPES = {"uint16": "int32", "uint32": "int64"}  # the working types, where a device cannot compute in these
_NON_STANDARD_TYPES = ("float16", "bfloat16")


class LibraryDevice(Device):
    """One device of an Array API library."""

    def __init__(self, xp: Any, native_device: Any, name: str) -> None:
        self.xp = xp
        self.native_device = native_device
        self.name = name
        self._types_by_name = self._find_types()
        self._names_by_type = {library_type: name for name, library_type in self._types_by_name.items()}
        self._flushes_by_type: dict[str, bool] = {}

    # Types

    def _find_types(self) -> dict[str, Any]:
        """Return the library's types that this device can store, by name."""
        half_floats = {name: getattr(self.xp, name) for name in _NON_STANDARD_TYPES if hasattr(self.xp, name)}
        return self.xp.__array_namespace_info__().dtypes(device=self.native_device) | half_floats

    def _can_compute_in(self, dtype: str) -> bool:
        """Return whether the device has arithmetic for that type."""
        return dtype in self._types_by_name

    def _missing_type_error(self, dtype: str) -> OperandError:
        """Return the error for work that needs a type which the device lacks."""
        needed = "integers of more than 64 bits" if dtype == "object" else dtype
        return OperandError(f"this operation needs {needed}, which {self.name} lacks; {COMPUTE_ON_HOST}")

    def dtype_of(self, array: Any) -> str:
        return self._names_by_type.get(array.dtype) or str(array.dtype)

    def stored_type(self, dtype: str) -> Any:
        if dtype not in self._types_by_name:
            raise self._missing_type_error(dtype)
        return self._types_by_name[dtype]

    def working_type(self, dtype: str) -> Any:
        """Return the library's type in which to compute `dtype`, or raise an OperandError if the device has none.

        It may be wider than `dtype`. That gives the same results, because no step of a formula overflows its type.
        """
        for name in (dtype, _WIDER_TYPES.get(dtype, dtype)):
            if self._can_compute_in(name):
                return self._types_by_name[name]
        raise self._missing_type_error(dtype)

    def astype(self, array: Any, dtype: str, copy: bool = False) -> Any:
        return self.xp.astype(array, self.working_type(dtype), copy=copy)

    def to_working_type(self, array: Any) -> Any:
        return self.astype(array, self.dtype_of(array))

    def to_stored_type(self, array: Any, dtype: str) -> Any:
        return self.xp.astype(array, self.stored_type(dtype), copy=False)

    # Making arrays, and moving them

    def full(self, shape: tuple[int, ...], value: float, dtype: str) -> Any:
        return self.xp.full(shape, value, dtype=self.working_type(dtype), device=self.native_device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.empty(shape, dtype=self.stored_type(dtype), device=self.native_device)

    def from_host(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        library_type = self.stored_type(array.dtype.name)
        if array.dtype.name == "bfloat16":
            # Libraries take numpy's own types only. So copy the bits, since a cast from float32 may flush denormals.
            return self.from_host(array.view(np.int16)).view(library_type)
        copy = array.astype(array.dtype)  # some libraries want an array that is writable and has plain strides
        return self.xp.astype(self.xp.asarray(copy, device=self.native_device), library_type, copy=False)

    def to_host(self, array: Any) -> Array:
        if self.dtype_of(array) == "bfloat16":
            return self._to_numpy(self.bits(array)).view(numpy_type("bfloat16"))
        return self._to_numpy(array)

    def _to_numpy(self, array: Any) -> Array:
        """Convert an array to numpy. Its type must be built into numpy, which bfloat16 is not."""
        return np.from_dlpack(array, device="cpu")

    def write_out(self, result: Any, out: Any) -> Any:
        if not is_writeable_array(out):
            raise UsageError(f"out= is on {self.name}, whose arrays cannot be changed; use the result instead")
        return super().write_out(result, out)

    def wait(self) -> None:
        if self.holds_samples:
            self.to_host(self.full((1,), 0, "uint8"))  # the copy is queued behind all earlier work

    def current_stream(self) -> Hashable:
        """Return a key for the GPU stream (work queue) that this thread uses, or None if no streams are known.

        Kernels cache their constants by this key, because an array made on one stream may not be ready on another.
        """
        return None

    # Floating-point behaviour

    def flushes_denormals(self, dtype: str) -> bool:
        if dtype not in self._flushes_by_type:
            self._flushes_by_type[dtype] = self._loses_denormals(dtype, samples=64)
        return self._flushes_by_type[dtype]

    def _loses_denormals(self, dtype: str, samples: int) -> bool:
        """Test the device: triple `samples` copies of the smallest denormal, and return whether any comes out wrong."""
        if dtype not in FLOAT_TYPES or not self.holds_samples:
            return False
        # The smallest denormal has the bit pattern 1, and three times it has the pattern 3.
        on_host = np.ones(samples, f"int{8 * itemsize(dtype)}").view(numpy_type(dtype))
        smallest = self.astype(self.from_host(on_host), float_result_type(dtype))
        tripled = self.astype((smallest + smallest) * 1.5, dtype)
        return self.count(self.bits(tripled) != 3) > 0

    def near_denormal(self, array: Any) -> Any:
        """Return where 0 < |x| < SMALLEST_SAFE. It compares bit patterns, since the device may take denormals for 0."""
        if not hasattr(array, "view"):  # without the bit patterns, a 0 could be a denormal, so 0 is marked too
            return self.xp.abs(array) < SMALLEST_SAFE[self.dtype_of(array)]
        dtype = numpy_type(self.dtype_of(array))
        integer_type = np.dtype(f"int{8 * dtype.itemsize}")
        smallest_safe_bits = int(np.array(SMALLEST_SAFE[dtype.name], dtype).view(integer_type))
        magnitude_bits = self.bits(array) & int(np.iinfo(integer_type).max)
        return (magnitude_bits > 0) & (magnitude_bits < smallest_safe_bits)

    def near_denormal_masks(self, operands: Iterable[Any]) -> list[Any]:
        return [self.near_denormal(array) for array in operands if self.flushes_denormals(self.dtype_of(array))]

    def require_no_denormals(self, masks: Sequence[Any]) -> None:
        if masks and self.count(self.xp.stack([self.xp.any(mask) for mask in masks])):
            raise DenormalError(f"{self.name} flushes denormals to 0, and this operation has some; {COMPUTE_ON_HOST}")

    # Updates

    def set_at(self, array: Any, index: Any, values: Any) -> Any:
        if not is_writeable_array(array):  # as in JAX
            return array.at[index].set(values)
        array[index] = values
        return array

    def add_at(self, array: Any, index: Any, values: Any) -> Any:
        return self.set_at(array, index, array[index] + values)

    def zero_where(self, array: Any, where: Any) -> Any:
        return self.xp.where(where, 0, array)

    def update_extreme(self, which: str, extreme: Any, frames: Any) -> Any:
        xp = self.xp
        pairwise, reduce = (xp.minimum, xp.min) if which == "min" else (xp.maximum, xp.max)
        is_nan = self.nan_mask(frames)
        if is_nan is None:
            return pairwise(extreme, reduce(frames, axis=0))
        neutral = inf if which == "min" else -inf
        of_frames = reduce(xp.where(is_nan, neutral, frames), axis=0)
        updated = xp.where(xp.isnan(extreme), of_frames, pairwise(extreme, of_frames))
        return xp.where(xp.all(is_nan, axis=0), extreme, updated)

    # Layout

    def ravel(self, array: Any) -> Any:
        return self.xp.reshape(array, (-1,))

    def contiguous(self, array: Any) -> Any:
        return array

    # Arithmetic and statistics

    def fmod(self, x: Any, y: Any) -> Any:
        """Return C's exact remainder, which has the sign of x."""
        if hasattr(self.xp, "fmod"):  # it is not in the standard, but CuPy's `remainder` is not exact
            return self.xp.fmod(x, y)
        return self.xp.copysign(self.xp.remainder(self.xp.abs(x), self.xp.abs(y)), x)

    def bits(self, array: Any) -> Any:
        dtype = self.dtype_of(array)
        integer_type = f"int{8 * itemsize(dtype)}"
        if hasattr(array, "view"):
            return array.view(self.stored_type(integer_type))
        return self._compute_bits(array, dtype, integer_type)

    def _compute_bits(self, array: Any, dtype: str, integer_type: str) -> Any:
        """Work out the bit patterns of floats by arithmetic, since the standard has no way to view them.

        NaN gets the pattern of an infinity.
        """
        xp = self.xp
        limits = np.finfo(dtype)
        fraction_bits = SIGNIFICAND_BITS[dtype] - 1
        powers_of_two = self.from_host(np.ldexp(np.ones(1, dtype), np.arange(limits.minexp, limits.maxexp)))

        is_finite = xp.isfinite(array)
        magnitudes = self.ravel(xp.where(is_finite, xp.abs(array), 0.0))
        exponents = xp.maximum(xp.searchsorted(powers_of_two, magnitudes, side="right") - 1, 0)
        # A normal number's significand includes its leading 1, which adds 1 to the exponent field.
        significands = self.astype(magnitudes / xp.take(powers_of_two, exponents) * 2.0**fraction_bits, integer_type)
        bits = xp.reshape((self.astype(exponents, integer_type) << fraction_bits) + significands, array.shape)

        infinity_bits = (powers_of_two.shape[0] + 1) << fraction_bits
        bits = xp.where(is_finite, bits, infinity_bits)
        return xp.where(xp.signbit(array), bits + int(np.iinfo(integer_type).min), bits)

    def nan_mask(self, array: Any) -> Any:
        # Finding out whether floats have any NaN would mean reading from the device.
        return self.xp.isnan(array) if self.dtype_of(array) in FLOAT_TYPES else None

    def dot(self, x: Any, y: Any) -> Any:
        return self.xp.sum(x * y, axis=-1)  # a matrix product may be computed in TF32 or less

    def sums(self, array: Any) -> tuple[int, int]:
        samples = self.astype(self.ravel(array), "int64")
        return self.number(self.xp.sum(samples)), self.number(self.dot(samples, samples))

    def histogram(self, indices: Any, length: int) -> Array:
        # Only the bins that are not empty are copied to the host, since the whole histogram can outsize the image.
        values, counts = (self.to_host(self.astype(array, "int32")) for array in self._unique_counts(indices))
        histogram = np.zeros(length, np.intp)
        histogram[values] = counts
        return histogram

    def _unique_counts(self, indices: Any) -> tuple[Any, Any]:
        """Return the numbers that occur in a flat array of small integers, and how often each does."""
        return self.xp.unique_counts(indices)


class CupyDevice(LibraryDevice):
    """A GPU that is used through CuPy."""

    def current_stream(self) -> Hashable:
        """Return the address of this thread's current CUDA stream."""
        import cupy  # type: ignore[import-not-found,unused-ignore]

        return cupy.cuda.get_current_stream().ptr

    def _to_numpy(self, array: Any) -> Array:
        """Copy the array to the host."""
        return array.get()
