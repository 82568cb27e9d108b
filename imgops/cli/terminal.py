"""Lines and progress on the terminal."""

import sys
from typing import Any

from imgops.cli import streams
from imgops.report.text import printable

_BAR = "{desc}{percentage:3.0f}% |{bar}| {n:.0f}/{total} [{elapsed}, {rate_fmt}, {remaining} left]"
_ONE_FILE_BAR = "{desc}{percentage:3.0f}% |{bar}| [{elapsed}, {remaining} left]"


class Terminal:
    def __init__(self) -> None:
        self._bar: Any = None
        self._phase: tuple[str, int] | None = None

    @property
    def is_interactive(self) -> bool:
        return streams.messages is not None and streams.messages.isatty()

    def say(self, line: str, error: bool = False) -> None:
        stream = streams.messages if error else sys.stdout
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
                file=streams.messages,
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
