"""PyTorch's devices: the places where PyTorch departs from the Array API, or from numpy's results.

The public methods override those of `LibraryDevice` and `Device`, which say what each is for.
"""

import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import Any

from imgops.core.arrays import Array
from imgops.core.dtypes import DTYPES
from imgops.devices.library import LibraryDevice
from imgops.errors import OperandError, UsageError

torch: Any = import_module("torch")  # by name, so that type checking neither needs nor reads it

# For each source type: the types that PyTorch casts it to by way of float32, and so rounds twice.
_CASTS_THAT_ROUND_TWICE = {
    torch.float64: ("float16", "bfloat16"),
    torch.int32: ("bfloat16",),
    torch.int64: ("bfloat16",),
}
_MIN_SAMPLES_PER_THREAD = 32768  # PyTorch's grain size: the least that a CPU thread gets of an elementwise operation
# For `fmod`. Each factor spans a third of the exponents from the type's smallest denormal to infinity.
_FMOD_STAGE_FACTORS = {torch.float32: 2.0**93, torch.float64: 2.0**700}


class TorchDevice(LibraryDevice):
    """One of PyTorch's devices, such as `cpu` or `cuda:0`."""

    def __init__(self, native_device: Any) -> None:
        super().__init__(import_module("array_api_compat.torch"), native_device, f"PyTorch's {native_device}")
        self.holds_samples = native_device.type != "meta"
        self._thread_state = threading.local()

    def _find_types(self) -> dict[str, Any]:
        """Return the types in which an empty tensor can be made on this device, by name."""
        types = {}
        for name in ("bool", "int64", *DTYPES):
            with suppress(TypeError, RuntimeError):
                torch_type = getattr(torch, name)
                if torch.empty(0, dtype=torch_type, device=self.native_device).dtype == torch_type:
                    types[name] = torch_type
        return types

    def _can_compute_in(self, dtype: str) -> bool:
        """Return whether PyTorch has arithmetic for that type. It can only copy and cast uint16 and uint32."""
        return dtype in self._types_by_name and dtype not in ("uint16", "uint32")

    def astype(self, array: Any, dtype: str, copy: bool = False) -> Any:
        """Cast to the working type of `dtype`, and round only once, even where PyTorch's own cast would round twice."""
        if dtype in _CASTS_THAT_ROUND_TWICE.get(array.dtype, ()):
            array = _round_to_odd(self.astype(array, "float64"))
        return array.to(self.working_type(dtype), copy=copy)

    def sqrt(self, array: Any) -> Any:
        """Return square roots. On the CPU, float32 goes through float64, since PyTorch's own root may be misrounded."""
        if self.native_device.type == "cpu" and array.dtype == torch.float32:
            return array.double().sqrt().float()
        return array.sqrt()

    def fmod(self, x: Any, y: Any) -> Any:
        """Return C's exact remainder, even where x / y overflows."""
        if self.native_device.type == "cpu":
            # PyTorch's CPU kernels give NaN where x / y overflows. Taking off multiples of y in three stages keeps
            # every quotient finite. A multiple that is infinite leaves x as it is.
            factor = _FMOD_STAGE_FACTORS[x.dtype]
            large_multiple = y * factor
            x = torch.fmod(torch.fmod(x, large_multiple * factor), large_multiple)
        return torch.fmod(x, y)

    def flushes_denormals(self, dtype: str) -> bool:
        """Return whether denormals are flushed. On the CPU, the answer depends on the calling thread."""
        if torch.compiler.is_compiling():  # a graph cannot wait for the answer
            return False
        if self.native_device.type != "cpu":
            return super().flushes_denormals(dtype)
        # Each calling thread has its own pool of workers. A worker that was started while torch.set_flush_denormal
        # was on goes on flushing for good, so the test must be large enough to reach them all.
        answers = vars(self._thread_state).setdefault("flushes", {})
        workers = torch.get_num_threads()
        if (dtype, workers) not in answers:
            answers[dtype, workers] = self._loses_denormals(dtype, workers * _MIN_SAMPLES_PER_THREAD)
        return answers[dtype, workers]

    def checked_user_array(self, array: Any, name: str) -> Any:
        """Return a user's tensor detached from autograd. Raise an OperandError if it is sparse or nested."""
        if array.is_nested:
            raise OperandError(f"{name} is a nested tensor; pass each tensor of its unbind() in turn")
        if array.layout != torch.strided:
            raise OperandError(f"{name} is a sparse tensor; pass its to_dense()")
        return array.detach()

    def write_out(self, result: Any, out: Any) -> Any:
        """Copy the result into `out`, but refuse a tensor from `expand`, whose samples share their memory."""
        if any(length > 1 and stride == 0 for length, stride in zip(out.shape, out.stride(), strict=True)):
            raise UsageError("out= is an expanded tensor, whose samples share their memory; give its clone()")
        return super().write_out(result, out)

    def ignore_float_errors(self) -> AbstractContextManager[Any]:
        return nullcontext()  # PyTorch gives no such warnings, and torch.compile cannot trace np.errstate

    def current_stream(self) -> Hashable:
        """Return this thread's current stream on the device, or None if PyTorch has no streams for it."""
        # The backend is a module such as torch.cuda. torch.accelerator would need PyTorch 2.6.
        backend: Any = getattr(torch, self.native_device.type, None)
        return backend.current_stream(self.native_device) if hasattr(backend, "current_stream") else None

    def _require_samples(self) -> None:
        """Raise an OperandError if this is the `meta` device, which has no samples to read."""
        if not self.holds_samples:
            raise OperandError(f"this operation has to read samples, and {self.name} holds none")

    def _to_numpy(self, array: Any) -> Array:
        """Return the tensor as a numpy array, copying it to the host if need be."""
        self._require_samples()
        return array.numpy(force=True)

    def count(self, mask: Any) -> int:
        self._require_samples()
        return super().count(mask)

    def _unique_counts(self, indices: Any) -> tuple[Any, Any]:
        """Return the numbers that occur and their counts. Unlike `unique`, `bincount` need not sort."""
        self._require_samples()
        counts = torch.bincount(indices)
        values = counts.nonzero()[:, 0]
        return values, counts[values]


def _round_to_odd(doubles: Any) -> Any:
    """Return float64 as float32, truncated towards 0 and with the last bit set wherever that lost something.

    Rounding the result to a narrower float gives the same as rounding the float64 to it directly.
    """
    nearest = doubles.to(torch.float32)
    round_trip = nearest.to(torch.float64)
    truncated_bits = nearest.view(torch.int32) - (round_trip.abs() > doubles.abs()).to(torch.int32)
    return (truncated_bits | (round_trip != doubles).to(torch.int32)).view(torch.float32)
