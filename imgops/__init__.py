"""Exact, fast image arithmetic. The functions load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imgops.errors import ImgopsError, MismatchError, OperandError, ReadError, UsageError, WorkerError, WriteError
from imgops.version import VERSION

if TYPE_CHECKING:
    from imgops import testing
    from imgops.api.arrays import absdiff, add, calc, combine, compare, divide, multiply, normalize, subtract, verdict
    from imgops.api.files import read, run, write
    from imgops.api.preload import preload
    from imgops.core.results import Result, Verdict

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


# The module that defines each public name. Any name that is not listed is in api.arrays.
_MODULES = {
    "read": "api.files",
    "write": "api.files",
    "run": "api.files",
    "preload": "api.preload",
    "Result": "core.results",
    "Verdict": "core.results",
    "testing": "testing",
}


def _import_public_name(name: str) -> Any:
    """Import and return a public name. The value is stored in this module, so each name is imported once."""
    if name not in __all__:
        raise AttributeError(f"module 'imgops' has no attribute {name!r}")
    module = import_module(f"imgops.{_MODULES.get(name, 'api.arrays')}")
    globals()[name] = module if name == "testing" else getattr(module, name)
    return globals()[name]


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept misspelt names
    __getattr__ = _import_public_name


def __dir__() -> list[str]:
    """Return the public names, including those that have not been imported yet."""
    return __all__
