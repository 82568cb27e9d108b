"""Lines and progress on the terminal."""

import os
import sys
from typing import Any, TextIO

from imgops.report.text import printable

_BAR = "{desc}{percentage:3.0f}% |{bar}| {n:.0f}/{total} [{elapsed}, {rate_fmt}, {remaining} left]"
_ONE_FILE_BAR = "{desc}{percentage:3.0f}% |{bar}| [{elapsed}, {remaining} left]"


class Terminal:
    def __init__(self) -> None:
        self._bar: Any = None
        self._phase: tuple[str, int] | None = None

    @property
    def is_interactive(self) -> bool:
        return messages is not None and messages.isatty()

    def say(self, line: str, error: bool = False) -> None:
        stream = messages if error else sys.stdout
        if stream is None:
            raise BrokenPipeError
        if self._bar is not None:
            self._bar.clear()
        stream.write(printable(line) + "\n")
        stream.flush()

    def complain(self, message: str) -> None:
        self.say(f"imgops: {message}", error=True)

    def progress(self, phase: str, done: float, total: int) -> None:
        if total == 1 and done == 1 and self._bar is None:
            return  # it was over before there was anything to show
        if self._phase != (phase, total) or done < self._bar.n - (total > 1):  # a new pass
            from tqdm import tqdm

            self.close()
            tqdm.monitor_interval = 0  # no thread, as workers may yet be forked
            layout = _BAR if total > 1 else _ONE_FILE_BAR
            self._bar = tqdm(
                total=total,
                file=messages,
                dynamic_ncols=True,  # or tqdm takes the width only for sys.stderr
                desc=phase and f"{phase} ",
                unit="file",
                bar_format=layout,
                leave=False,
                delay=0.3,
                miniters=0,
            )
            self._phase = phase, total
        self._bar.update(max(done - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = self._phase = None


# MERGED:
# Standard error is for imgops' own messages. What libraries warn of, log or print there is dropped.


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
