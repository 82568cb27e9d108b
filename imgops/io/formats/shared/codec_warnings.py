"""Keeps the warnings and log lines of codec libraries from the user, without affecting the program's other threads."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _ThreadState(threading.local):
    """What is being silenced on the current thread."""

    log_records: list[logging.LogRecord] | None = None  # where log lines go inside `capture_logs`
    ignores_warnings = False


_thread_state = _ThreadState()


def _filter_log_record(record: logging.LogRecord) -> bool:
    """Collect a log record if this thread is inside `capture_logs`. Return whether to log it as usual instead."""
    if _thread_state.log_records is None:
        return True
    _thread_state.log_records.append(record)
    return False


for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(_filter_log_record)


@contextmanager
def capture_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect what tifffile and imagecodecs log on this thread in a list, in place of printing it."""
    previous_records = _thread_state.log_records
    _thread_state.log_records = []
    try:
        yield _thread_state.log_records
    finally:
        _thread_state.log_records = previous_records


class _MatchesByThread(type):
    """A metaclass whose classes count as everything's base class, but only while this thread ignores warnings.

    The `warnings` module matches a filter by `issubclass`, so this makes a filter depend on the thread.
    """

    def __subclasscheck__(cls, category: type) -> bool:
        return _thread_state.ignores_warnings


class _SuppressedWarning(Warning, metaclass=_MatchesByThread):
    """A filter category that matches every warning of a thread that is inside `suppress_warnings`, and no other."""


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore this thread's warnings, and discard its codecs' log lines.

    `warnings.catch_warnings` cannot do this, because it swaps the filters of all threads.
    """
    filters = warnings.filters
    assert isinstance(filters, list)
    ignore_filter = ("ignore", None, _SuppressedWarning, None, 0)
    was_ignoring = _thread_state.ignores_warnings
    _thread_state.ignores_warnings = True
    filters.insert(0, ignore_filter)
    try:
        with capture_logs():
            yield
    finally:
        _thread_state.ignores_warnings = was_ignoring
        with suppress(ValueError):  # the program may have reset its filters meanwhile
            filters.remove(ignore_filter)
