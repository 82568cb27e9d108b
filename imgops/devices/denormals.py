"""Denormals are the floats between 0 and a type's smallest normal number. Some processors flush them to 0.

A CPU thread does that once a library has turned on its flush-to-zero mode, so imgops turns the mode off for the length
of a call. A GPU has no such switch, so the samples that it would get wrong are computed on the host.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from imgops.errors import OperandError, UsageError

SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}
# The difference of two samples of at least this magnitude is never a denormal. Nor is its square in float64, the type
# that statistics are computed in. float16 is computed in float32, so only its own denormals matter.
SMALLEST_SAFE = {"float16": 2.0**-14, "bfloat16": 2.0**-100, "float32": 2.0**-100, "float64": 2.0**-400}

_SMALLEST_PYTHON_NORMAL = sys.float_info.min
_FENV_BYTES = 128  # more than C's fenv_t takes
_FE_DFL_ENV = -1  # glibc's name for the default floating-point environment, on x86-64 and ARM64

P = ParamSpec("P")
R = TypeVar("R")


class DenormalError(OperandError):
    """A device would flush a denormal to 0. Callers catch this, and compute those samples on the host instead."""


def thread_flushes_denormals() -> bool:
    """Return whether this CPU thread is in flush-to-zero or denormals-are-zero mode."""
    return _SMALLEST_PYTHON_NORMAL / 2 == 0


def _stop_flushing() -> Callable[[], object]:
    """Turn this thread's flush-to-zero mode off, and return the function that turns it on again."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc" and platform.machine() in ("x86_64", "aarch64"):
        libm = ctypes.CDLL("libm.so.6")
        saved_environment = ctypes.create_string_buffer(_FENV_BYTES)
        libm.fegetenv(saved_environment)
        libm.fesetenv(ctypes.c_void_p(_FE_DFL_ENV))
        return partial(libm.fesetenv, saved_environment)

    torch = sys.modules.get("torch")
    if torch and torch.set_flush_denormal(False):
        return partial(torch.set_flush_denormal, True)
    raise UsageError(
        "a library has made this thread flush denormal floats to 0, so different samples could pass for equal; "
        "turn that mode off, or use the imgops command, which has a process of its own"
    )


def keeping_denormals(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that it runs with the calling thread's flush-to-zero mode turned off."""

    @wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> R:
        if not thread_flushes_denormals():
            return function(*args, **keywords)
        resume_flushing = _stop_flushing()
        try:
            return function(*args, **keywords)
        finally:
            resume_flushing()

    return call
