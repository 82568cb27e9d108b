"""A cache for what all the jobs of a batch share, such as one dark frame for a folder of images."""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any, TypeVar

from imgops.core.inputs import InputFile

T = TypeVar("T")

_MOST_RECENT = 16


class Cache:
    """Keeps any value that the jobs of a batch share, such as a file that they all read, or its statistics.

    `common` lists the files that are an operand of every job. Callers enter the files that they cache into the
    ExitStack `files`, which keeps them open until the cache is closed.
    """

    def __init__(self, common: Collection[InputFile] = ()) -> None:
        self.common = common
        self.files = ExitStack()
        self._values: dict[object, Any] = {}
        self._recent: dict[object, Any] = {}  # the oldest first
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type["Cache"], tuple[Collection[InputFile]]]:
        return type(self), (self.common,)  # open files cannot be pickled, so each worker starts empty

    def get_or_create(self, key: object, make: Callable[[], T]) -> T:
        """Return the value that is stored under `key`, calling `make` for it the first time."""
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            return self._values[key]

    def get_recent_or_create(self, key: object, make: Callable[[], T]) -> T:
        """Do as `get_or_create` for keys of which every job may bring a new one. Only the latest few are kept."""
        value = self._recent.get(key)
        if value is None:
            value = make()
            with self._lock:
                self._recent[key] = value
                if len(self._recent) > _MOST_RECENT:
                    del self._recent[next(iter(self._recent))]
        return value

    def close(self) -> None:
        """Close the cached files."""
        self.files.close()
