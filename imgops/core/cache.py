"""What the jobs of a batch share."""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any, TypeVar

from imgops.core.inputs import InputFile

T = TypeVar("T")


class Cache:
    """Keeps the `common` operands, the pictures that options name, and what was measured of those alone."""

    def __init__(self, common: Collection[InputFile] = ()) -> None:
        self.common = common
        self.files = ExitStack()
        self._kept: dict[object, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type["Cache"], tuple[Collection[InputFile]]]:
        return type(self), (self.common,)  # each worker keeps its own

    def once(self, key: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def close(self) -> None:
        self.files.close()
