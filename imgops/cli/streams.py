"""Standard error is for imgops' own messages. What libraries warn of, log or print there is dropped."""

import os
import sys
from typing import TextIO

messages: TextIO | None = sys.stderr


def _discard(stream: TextIO) -> None:
    """All that is written to the stream's descriptor from now on."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def take_over() -> None:
    """With any -X option, such as `python -X dev -m imgops`, nothing is dropped."""
    global messages
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stderr and not sys._xoptions:
        own = os.dup(sys.stderr.fileno())
        messages = open(own, "w", encoding=sys.stderr.encoding, errors="backslashreplace")  # noqa: SIM115
        _discard(sys.stderr)


def drop_unwritten() -> None:
    """Python exits 120 if it cannot flush a stream at the end, as when a pipe's reader is gone."""
    for stream in filter(None, (sys.stdout, messages)):
        try:
            stream.flush()
        except OSError:
            _discard(stream)
