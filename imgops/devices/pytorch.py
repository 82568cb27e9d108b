"""Where PyTorch departs from the Array API."""

import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import Any

from numpy.typing import NDArray

from imgops.core.dtypes import DTYPES
from imgops.devices.library import LibraryDevice
from imgops.errors import OperandError, UsageError

torch: Any = import_module("torch")  # by name, so that type checking neither needs nor reads it

# PyTorch makes these casts by way of float32, and so would round twice.
_ROUNDED_TWICE = {torch.float64: ("float16", "bfloat16"), torch.int32: ("bfloat16",), torch.int64: ("bfloat16",)}
_SAMPLES_FOR_A_THREAD = 32768  # on the CPU, PyTorch gives a thread no less of an elementwise operation
_THIRD_OF_THE_EXPONENTS = {torch.float32: 2.0**93, torch.float64: 2.0**700}  # from the smallest denormal to infinity


class TorchDevice(LibraryDevice):
    def __init__(self, where: Any) -> None:
        super().__init__(import_module("array_api_compat.torch"), where, f"PyTorch's {where}")
        self.holds_samples = where.type != "meta"
        self._of_this_thread = threading.local()

    def _find_types(self) -> dict[str, Any]:
        found = {}
        for name in ("bool", "int64", *DTYPES):
            with suppress(TypeError, RuntimeError):
                asked = getattr(torch, name)
                if torch.empty(0, dtype=asked, device=self.where).dtype == asked:
                    found[name] = asked
        return found

    def _computes_in(self, dtype: str) -> bool:
        return dtype in self._types and dtype not in ("uint16", "uint32")  # these it can only copy and cast

    def astype(self, x: Any, dtype: str, copy: bool = False) -> Any:
        if dtype in _ROUNDED_TWICE.get(x.dtype, ()):
            x = _rounded_to_odd(self.astype(x, "float64"))
        return x.to(self.working_type(dtype), copy=copy)

    def sqrt(self, x: Any) -> Any:
        if self.where.type == "cpu" and x.dtype == torch.float32:  # its own root is not always the nearest float
            return x.double().sqrt().float()
        return x.sqrt()

    def fmod(self, x: Any, y: Any) -> Any:
        if self.where.type == "cpu":
            # Its vector kernels give NaN where x / y overflows. Taking off multiples of y in three stages keeps
            # every quotient finite. A multiple that is infinite leaves x as it is.
            factor = _THIRD_OF_THE_EXPONENTS[x.dtype]
            large_multiple = y * factor
            x = torch.fmod(torch.fmod(x, large_multiple * factor), large_multiple)
        return torch.fmod(x, y)

    def flushes(self, dtype: str) -> bool:
        if torch.compiler.is_compiling():  # a graph cannot wait for the answer
            return False
        if self.where.type != "cpu":
            return super().flushes(dtype)
        # Each calling thread has its own pool of workers. A worker that was started while torch.set_flush_denormal
        # was on goes on flushing for good, so the test must be large enough to reach them all.
        known, workers = vars(self._of_this_thread).setdefault("flushes", {}), torch.get_num_threads()
        if (dtype, workers) not in known:
            known[dtype, workers] = self._loses_denormals(dtype, workers * _SAMPLES_FOR_A_THREAD)
        return known[dtype, workers]

    def adopted(self, x: Any, name: str) -> Any:
        if x.layout != torch.strided or x.is_nested:
            raise OperandError(f"{name} is a sparse or nested tensor; make it a dense one")
        return x.detach()

    def written(self, result: Any, out: Any) -> Any:
        if any(length > 1 and stride == 0 for length, stride in zip(out.shape, out.stride(), strict=True)):
            raise UsageError("out= is an expanded tensor, whose samples share their memory; give its clone()")
        return super().written(result, out)

    def quietly(self) -> AbstractContextManager[Any]:
        return nullcontext()  # which torch.compile can follow

    def queue(self) -> Hashable:
        backend: Any = getattr(torch, self.where.type, None)  # such as torch.cuda; torch.accelerator needs PyTorch 2.6
        return backend.current_stream(self.where) if hasattr(backend, "current_stream") else None

    def _require_samples(self) -> None:
        if not self.holds_samples:
            raise OperandError(f"this work has to read samples, and {self.name} holds none")

    def _to_numpy(self, x: Any) -> NDArray[Any]:
        self._require_samples()
        return x.numpy(force=True)

    def count(self, truths: Any) -> int:
        self._require_samples()
        return super().count(truths)

    def _unique_counts(self, places: Any) -> tuple[Any, Any]:
        self._require_samples()
        counts = torch.bincount(places)  # which need not sort
        values = counts.nonzero()[:, 0]
        return values, counts[values]


def _rounded_to_odd(x: Any) -> Any:
    """float64 as the float32 that rounds as it does to any narrower float."""
    near = x.to(torch.float32)
    back = near.to(torch.float64)
    towards_zero = near.view(torch.int32) - (back.abs() > x.abs()).to(torch.int32)
    return (towards_zero | (back != x).to(torch.int32)).view(torch.float32)
