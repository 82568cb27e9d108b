"""Keeps libraries' warnings, log lines and prints from the user."""

import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

_global_state = threading.RLock()  # warning filters and file descriptors belong to the whole process
_this_thread = threading.local()


def _divert(record: logging.LogRecord) -> bool:
    records = getattr(_this_thread, "records", None)
    if records is not None:
        records.append(record)
    return records is None


for _library in ("tifffile", "imagecodecs", "PIL.TiffImagePlugin"):
    logging.getLogger(_library).addFilter(_divert)


@contextmanager
def captured_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect what the codec libraries log on this thread, in place of printing it."""
    outer, _this_thread.records = getattr(_this_thread, "records", None), []
    try:
        yield _this_thread.records
    finally:
        _this_thread.records = outer


@contextmanager
def no_warnings() -> Iterator[None]:
    with _global_state, warnings.catch_warnings(), captured_logs():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def muted() -> Iterator[None]:
    """Discard what native code prints to standard output and standard error."""
    with _global_state, open(os.devnull, "wb") as nowhere:
        saved = {}
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            with suppress(OSError, AttributeError, ValueError):  # it may be closed
                stream.flush()
                saved[descriptor] = os.dup(descriptor)
                os.dup2(nowhere.fileno(), descriptor)
        try:
            with redirect_stdout(io.StringIO()):  # OpenEXR prints through Python too
                yield
        finally:
            for descriptor, copy in saved.items():
                os.dup2(copy, descriptor)
                os.close(copy)
