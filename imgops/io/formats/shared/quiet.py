"""Keeps the warnings and log lines of codec libraries from the user, on the calling thread only."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _ThisThread(threading.local):
    records: list[logging.LogRecord] | None = None
    ignores_warnings = False


_this_thread = _ThisThread()


def _divert(record: logging.LogRecord) -> bool:
    if _this_thread.records is None:
        return True
    _this_thread.records.append(record)
    return False


for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(_divert)


@contextmanager
def captured_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect what the codec libraries log on this thread, in place of printing it."""
    outer, _this_thread.records = _this_thread.records, []
    try:
        yield _this_thread.records
    finally:
        _this_thread.records = outer


class _MatchesByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _this_thread.ignores_warnings


class _Ignored(Warning, metaclass=_MatchesByThread):
    """As a filter's category: every warning of a thread that is inside `no_warnings`, and no other."""


@contextmanager
def no_warnings() -> Iterator[None]:
    """Ignore this thread's warnings. `warnings.catch_warnings` would swap the filters of all threads."""
    filters, entry = warnings.filters, ("ignore", None, _Ignored, None, 0)
    assert isinstance(filters, list)
    outer, _this_thread.ignores_warnings = _this_thread.ignores_warnings, True
    filters.insert(0, entry)
    try:
        with captured_logs():
            yield
    finally:
        _this_thread.ignores_warnings = outer
        with suppress(ValueError):  # the program may have reset its filters meanwhile
            filters.remove(entry)
