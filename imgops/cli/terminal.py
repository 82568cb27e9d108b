"""Prints lines and a progress bar, and keeps standard error for imgops' own messages.

Libraries, native ones too, warn, log and print on standard error. So the program moves its own messages to a
duplicate of the file descriptor, and points the original at the null device.
"""

import os
import sys
from typing import Any, TextIO

from imgops.report.text import escape_unprintable

_BAR_FORMAT = "{desc}{percentage:3.0f}% |{bar}| {n:.0f}/{total} [{elapsed}, {rate_fmt}, {remaining} left]"
_ONE_FILE_BAR_FORMAT = "{desc}{percentage:3.0f}% |{bar}| [{elapsed}, {remaining} left]"
_BAR_DELAY_SECONDS = 0.3  # a quicker phase shows no bar

messages: TextIO | None = sys.stderr  # where imgops' own messages go; None if the process has no standard error


class Terminal:
    """Standard output and standard error, with a progress bar that is cleared before any line is printed."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._bar_phase: tuple[str, int] | None = None  # the phase that the bar shows, and its number of files

    @property
    def is_interactive(self) -> bool:
        """Whether standard error is a terminal."""
        return messages is not None and messages.isatty()

    def print_line(self, line: str, to_stderr: bool = False) -> None:
        """Print a line at once, with control characters escaped. Raise a BrokenPipeError if the stream is closed."""
        stream = messages if to_stderr else sys.stdout
        if stream is None:
            raise BrokenPipeError
        if self._bar is not None:
            self._bar.clear()
        stream.write(escape_unprintable(line) + "\n")
        stream.flush()

    def print_message(self, message: str) -> None:
        """Print an error or a warning on standard error, after the program's name."""
        self.print_line(f"imgops: {message}", to_stderr=True)

    def show_progress(self, phase: str, done: float, total: int) -> None:
        """Move the progress bar to `done` of `total` files. A new phase or a new pass starts a new bar."""
        if total == 1 and done == 1 and self._bar is None:
            return  # it was over before there was anything to show
        allowed_step_back = 1 if total > 1 else 0  # going back further means that a new pass has begun
        if self._bar_phase != (phase, total) or done < self._bar.n - allowed_step_back:
            self._start_bar(phase, total)
        self._bar.update(max(done - self._bar.n, 0))

    def _start_bar(self, phase: str, total: int) -> None:
        """Replace any progress bar by an empty one for this phase."""
        from tqdm import tqdm

        self.close()
        tqdm.monitor_interval = 0  # start no thread, as workers may yet be forked
        self._bar = tqdm(
            total=total,
            file=messages,
            dynamic_ncols=True,  # otherwise tqdm finds the terminal's width only for sys.stderr
            desc=f"{phase} " if phase else "",
            unit="file",
            bar_format=_BAR_FORMAT if total > 1 else _ONE_FILE_BAR_FORMAT,
            leave=False,
            delay=_BAR_DELAY_SECONDS,
            miniters=0,
        )
        self._bar_phase = (phase, total)

    def close(self) -> None:
        """Remove the progress bar, if there is one."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._bar_phase = None


def configure_streams() -> None:
    """Escape the characters that the streams cannot encode, and discard what libraries write to standard error.

    With any -X option, such as `python -X dev -m imgops`, nothing is discarded.
    """
    global messages
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stderr and not sys._xoptions:
        duplicate = os.dup(sys.stderr.fileno())
        messages = open(duplicate, "w", encoding=sys.stderr.encoding, errors="backslashreplace")  # noqa: SIM115
        _redirect_to_null(sys.stderr)


def flush_or_discard() -> None:
    """Flush both streams, and discard what cannot be written, as when a pipe's reader is gone.

    Python would otherwise fail to flush the stream at exit, and exit with the code 120.
    """
    for stream in filter(None, (sys.stdout, messages)):
        try:
            stream.flush()
        except OSError:
            _redirect_to_null(stream)


def _redirect_to_null(stream: TextIO) -> None:
    """Discard all that is written to the stream's file descriptor from now on."""
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())
