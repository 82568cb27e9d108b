"""A device of any Array API library."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import inf
from typing import Any

import numpy as np
from array_api_compat import is_writeable_array
from numpy.typing import NDArray

from imgops.core.arrays import numpy_type
from imgops.core.dtypes import FLOAT_TYPES, SIGNIFICAND_BITS, itemsize, real_type
from imgops.devices.denormals import SMALLEST_SAFE, DenormalError
from imgops.devices.host import Device
from imgops.errors import OperandError, UsageError

_WIDER = {"uint16": "int32", "uint32": "int64"}
_NOT_IN_THE_STANDARD = ("float16", "bfloat16")
_FEW_NUMBERS = 16


class LibraryDevice(Device):
    holds_samples = True  # PyTorch's `meta` has only shapes and types

    def __init__(self, xp: Any, where: Any, name: str) -> None:
        self.xp, self.where, self.name = xp, where, name
        self._types = self._find_types()
        self._names = {own: name for name, own in self._types.items()}
        self._flushes: dict[str, bool] = {}

    def _find_types(self) -> dict[str, Any]:
        halves = {name: getattr(self.xp, name) for name in _NOT_IN_THE_STANDARD if hasattr(self.xp, name)}
        return self.xp.__array_namespace_info__().dtypes(device=self.where) | halves

    def _computes_in(self, dtype: str) -> bool:
        return dtype in self._types

    def _lacks(self, dtype: str) -> OperandError:
        needed = "integers of more than 64 bits" if dtype == "object" else dtype
        return OperandError(
            f"this work needs {needed}, which {self.name} lacks; choose other types or constants, or compute with numpy"
        )

    def stored_type(self, dtype: str) -> Any:
        """The library's type of that name."""
        if dtype not in self._types:
            raise self._lacks(dtype)
        return self._types[dtype]

    def working_type(self, dtype: str) -> Any:
        """The library's type in which such values are computed. No step wraps, so a wider one gives the same."""
        for name in (dtype, _WIDER.get(dtype, dtype)):
            if self._computes_in(name):
                return self._types[name]
        raise self._lacks(dtype)

    def dtype_of(self, x: Any) -> str:
        return self._names.get(x.dtype) or str(x.dtype)

    def astype(self, x: Any, dtype: str, copy: bool = False) -> Any:
        return self.xp.astype(x, self.working_type(dtype), copy=copy)

    def widened(self, x: Any) -> Any:
        return self.astype(x, self.dtype_of(x))

    def narrowed(self, x: Any, dtype: str) -> Any:
        return self.xp.astype(x, self.stored_type(dtype), copy=False)

    def adopted(self, x: Any, name: str) -> Any:
        """The caller's array, as imgops may use it."""
        return x

    def written(self, result: Any, out: Any) -> Any:
        """The caller's `out`, with the result in it."""
        if not is_writeable_array(out):
            raise UsageError(f"out= is on {self.name}, whose arrays cannot be changed; use the result instead")
        self.adopted(out, "out=")[...] = result
        return out

    def quietly(self) -> AbstractContextManager[Any]:
        """Without warnings of NaN and overflow, which a library that is built on numpy would give."""
        return np.errstate(all="ignore")

    def wait(self) -> None:
        """Until all that this thread has queued is done."""
        if self.holds_samples:
            self.get(self.full((1,), 0, "uint8"))

    def queue(self) -> Hashable:
        """The stream on which work is being queued. What was made on one may not be ready on another."""
        return None

    def full(self, shape: tuple[int, ...], value: float, dtype: str) -> Any:
        return self.xp.full(shape, value, dtype=self.working_type(dtype), device=self.where)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.empty(shape, dtype=self.stored_type(dtype), device=self.where)

    def numbers(self, values: Sequence[float], dtype: str) -> Any:
        """A flat array of them. A few are filled in on the device, since copying to it waits for its queue."""
        with np.errstate(over="ignore"):
            rounded = np.array(values, numpy_type(dtype))
        if len(values) > _FEW_NUMBERS:
            return self.widened(self.put(rounded))
        return self.xp.concat([self.full((1,), value, dtype) for value in rounded.tolist()])

    def put(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        own = self.stored_type(x.dtype.name)
        if x.dtype.name == "bfloat16":
            # Libraries take numpy's own types only. It goes as bits, since a cast from float32 may flush denormals.
            return self.put(x.view(np.int16)).view(own)
        plain = x.astype(x.dtype)  # a copy: some libraries want an array that is writable and has plain strides
        return self.xp.astype(self.xp.asarray(plain, device=self.where), own, copy=False)

    def get(self, x: Any) -> NDArray[Any]:
        if self.dtype_of(x) == "bfloat16":
            return self._to_numpy(self.bits(x)).view(numpy_type("bfloat16"))
        return self._to_numpy(x)

    def _to_numpy(self, x: Any) -> NDArray[Any]:
        return np.from_dlpack(x, device="cpu")

    def flushes(self, dtype: str) -> bool:
        if dtype not in self._flushes:
            self._flushes[dtype] = self._loses_denormals(dtype, samples=64)
        return self._flushes[dtype]

    def _loses_denormals(self, dtype: str, samples: int) -> bool:
        """Triple so many copies of the type's smallest denormal, and return whether any comes out wrong."""
        if dtype not in FLOAT_TYPES or not self.holds_samples:
            return False
        smallest = np.ones(samples, f"int{8 * itemsize(dtype)}").view(numpy_type(dtype))
        x = self.astype(self.put(smallest), real_type(dtype))
        tripled = self.astype((x + x) * 1.5, dtype)
        return self.count(self.bits(tripled) != 3) > 0

    def near_denormal(self, x: Any) -> Any:
        """Return where floats are not 0 but below SMALLEST_SAFE, even if the device compares denormals as 0."""
        if not hasattr(x, "view"):  # without their bits, any zeros could be denormals
            return self.xp.abs(x) < SMALLEST_SAFE[self.dtype_of(x)]
        dtype = numpy_type(self.dtype_of(x))
        integer = np.dtype(f"int{8 * dtype.itemsize}")
        smallest_safe = int(np.array(SMALLEST_SAFE[dtype.name], dtype).view(integer))
        magnitude = self.bits(x) & int(np.iinfo(integer).max)
        return (magnitude > 0) & (magnitude < smallest_safe)

    def denormal_masks(self, operands: Iterable[Any]) -> list[Any]:
        return [self.near_denormal(x) for x in operands if self.flushes(self.dtype_of(x))]

    def require_no_denormals(self, masks: Sequence[Any]) -> None:
        if masks and self.count(self.xp.stack([self.xp.any(mask) for mask in masks])):
            raise DenormalError(f"{self.name} flushes denormals to 0, and this work has some; compute with numpy")

    def taken(self, x: Any, indices: Mapping[int, Sequence[int]]) -> Any:
        """Only these indices along these axes."""
        for axis, kept in indices.items():
            if tuple(kept) == tuple(range(kept[0], kept[0] + len(kept))):
                x = x[(*[slice(None)] * axis, slice(kept[0], kept[0] + len(kept)), ...)]
            else:
                wide = self.xp.take(self.widened(x), self.numbers(kept, "int32"), axis=axis)
                x = self.narrowed(wide, self.dtype_of(x))
        return x

    def assigned(self, x: Any, index: Any, values: Any) -> Any:
        if not is_writeable_array(x):  # as JAX's
            return x.at[index].set(values)
        x[index] = values
        return x

    def added(self, x: Any, index: Any, values: Any) -> Any:
        return self.assigned(x, index, x[index] + values)

    def zeroed(self, x: Any, where: Any) -> Any:
        return self.xp.where(where, 0, x)

    def nans(self, x: Any) -> Any:
        return self.xp.isnan(x) if self.dtype_of(x) in FLOAT_TYPES else None  # to know more would be to read

    def extreme(self, which: str, x: Any, pile: Any) -> Any:
        xp = self.xp
        of_two, of_all = (xp.minimum, xp.min) if which == "min" else (xp.maximum, xp.max)
        if (absent := self.nans(pile)) is None:
            return of_two(x, of_all(pile, axis=0))
        found = of_all(xp.where(absent, inf if which == "min" else -inf, pile), axis=0)
        return xp.where(xp.all(absent, axis=0), x, xp.where(xp.isnan(x), found, of_two(x, found)))

    def flat(self, x: Any) -> Any:
        return self.xp.reshape(x, (-1,))

    def packed(self, x: Any) -> Any:
        return x

    def fmod(self, x: Any, y: Any) -> Any:
        """Return C's exact remainder, which has the sign of x."""
        if hasattr(self.xp, "fmod"):  # it is not in the standard, but CuPy's `remainder` is not exact
            return self.xp.fmod(x, y)
        return self.xp.copysign(self.xp.remainder(self.xp.abs(x), self.xp.abs(y)), x)

    def dot(self, x: Any, y: Any) -> Any:
        return self.xp.sum(x * y, axis=-1)  # a matrix product may be taken in TF32 or less

    def sums(self, x: Any) -> tuple[int, int]:
        wide = self.astype(self.flat(x), "int64")
        return self.number(self.xp.sum(wide)), self.number(self.dot(wide, wide))

    def bits(self, x: Any) -> Any:
        dtype = self.dtype_of(x)
        integer = f"int{8 * itemsize(dtype)}"
        if hasattr(x, "view"):
            return x.view(self.stored_type(integer))
        # The standard has no way to see bits, so they are worked out: the exponent, then the steps above its power.
        xp, limits, fraction_bits = self.xp, np.finfo(dtype), SIGNIFICAND_BITS[dtype] - 1
        powers = self.put(np.ldexp(np.ones(1, dtype), np.arange(limits.minexp, limits.maxexp)))
        finite = xp.isfinite(x)
        size = self.flat(xp.where(finite, xp.abs(x), 0.0))
        exponents = xp.maximum(xp.searchsorted(powers, size, side="right") - 1, 0)
        steps = self.astype(size / xp.take(powers, exponents) * 2.0**fraction_bits, integer)
        bits = xp.reshape((self.astype(exponents, integer) << fraction_bits) + steps, x.shape)
        bits = xp.where(finite, bits, (powers.shape[0] + 1) << fraction_bits)
        return xp.where(xp.signbit(x), bits + int(np.iinfo(integer).min), bits)

    def histogram(self, places: Any, length: int) -> NDArray[Any]:
        # Most bins are empty, and all of them together can be larger than the picture. Only the others are copied.
        values, counts = (self.get(self.astype(x, "int32")) for x in self._unique_counts(places))
        histogram = np.zeros(length, np.intp)
        histogram[values] = counts
        return histogram

    def _unique_counts(self, places: Any) -> tuple[Any, Any]:
        """Return the numbers that occur in a flat array of small whole numbers, and how often each does."""
        return self.xp.unique_counts(places)


class CupyDevice(LibraryDevice):
    def queue(self) -> Hashable:
        import cupy  # type: ignore[import-not-found,unused-ignore]

        return cupy.cuda.get_current_stream().ptr

    def _to_numpy(self, x: Any) -> NDArray[Any]:
        return x.get()
