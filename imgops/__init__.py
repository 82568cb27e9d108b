"""Exact, fast image arithmetic. The functions load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imgops.errors import ImgopsError, MismatchError, OperandError, ReadError, UsageError, WorkerError, WriteError
from imgops.version import VERSION

if TYPE_CHECKING:
    from imgops import testing
    from imgops.api.arrays import absdiff, add, compare, divide, multiply, normalize, subtract, verdict
    from imgops.api.commands import run
    from imgops.api.files import read, write
    from imgops.api.many import calc, combine
    from imgops.api.preload import preload
    from imgops.spec.result import Result
    from imgops.spec.verdict import Verdict

__version__ = VERSION
__all__ = [
    "ImgopsError",
    "MismatchError",
    "OperandError",
    "ReadError",
    "Result",
    "UsageError",
    "Verdict",
    "WorkerError",
    "WriteError",
    "absdiff",
    "add",
    "calc",
    "combine",
    "compare",
    "divide",
    "multiply",
    "normalize",
    "preload",
    "read",
    "run",
    "subtract",
    "testing",
    "verdict",
    "write",
]


_MODULES = {"run": "api.commands", "read": "api.files", "write": "api.files"}  # the rest are in api.arrays
_MODULES |= {"calc": "api.many", "combine": "api.many", "preload": "api.preload"}
_MODULES |= {"Result": "spec.result", "Verdict": "spec.verdict", "testing": "testing"}


def _load(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'imgops' has no attribute {name!r}")
    module = import_module(f"imgops.{_MODULES.get(name, 'api.arrays')}")
    globals()[name] = module if name == "testing" else getattr(module, name)
    return globals()[name]


if not TYPE_CHECKING:  # a type checker would take every name for valid
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
