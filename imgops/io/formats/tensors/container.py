"""What the containers share: an index of tensors by key, and the choice of one."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from imgops.errors import ReadError
from imgops.io.formats.shared.request import ReadRequest

Index = dict[str, Any]  # each tensor's key, and what its format needs to find it
IndexReader = Callable[[ReadRequest], Sequence[tuple[str, Any]]]

_SETTLED_SECONDS = 2  # the coarsest file times that are in use


def _checked_index(request: ReadRequest, read: IndexReader) -> Index:
    entries = read(request)
    if not entries:
        raise ReadError(f"{request.name}: holds no tensor")
    for key, count in Counter(key for key, _ in entries).items():
        if count > 1:
            raise ReadError(f"{request.name}: holds {count} tensors under the key {key!r}; save it anew")
    return dict(entries)


@lru_cache(maxsize=4)
def _remembered(*version: object) -> Index:
    """The place for the index of one version of a file."""
    return {}


def index_of(request: ReadRequest, read: IndexReader) -> Index:
    """Each tensor opens its container anew, so the index is remembered once the file's times can show any change."""
    if request.path is None:
        return _checked_index(request, read)
    status = os.fstat(request.file.fileno())
    if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_SECONDS:
        return _checked_index(request, read)
    index = _remembered(request.path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if not index:
        index.update(_checked_index(request, read))
    return index


def chosen(request: ReadRequest, index: Index) -> Any:
    """The entry of the tensor that was asked for, or of the only one."""
    if request.member is None and len(index) == 1:
        return next(iter(index.values()))
    if request.member not in index:
        keys = ", ".join(list(index)[:5]) + ", …" * (len(index) > 5)
        if request.member is None:
            raise ReadError(f"{request.name}: holds {len(index)} tensors ({keys}) where one is needed; save it alone")
        raise ReadError(f"{request.name}: there is no such tensor; the keys are {keys}")
    return index[request.member]
