"""Ctrl-C, SIGTERM and SIGHUP raise KeyboardInterrupt, so that everything is cleaned up on the way out."""

import signal
import sys

_INSIST_SECONDS = 0.1
_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _is_cleaning_up() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


class Interruption:
    """The handler. An exception can get lost, in a finalizer or a library, so a timer repeats it until `end`."""

    def __init__(self) -> None:
        self.happened = False
        self._ended = False

    def install(self) -> None:
        for number in _STOPPING:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        if self._ended:
            return
        if not self.happened and sys.platform != "win32":
            signal.signal(signal.SIGALRM, self._handle)
            signal.setitimer(signal.ITIMER_REAL, _INSIST_SECONDS, _INSIST_SECONDS)
        self.happened = True
        if not _is_cleaning_up():  # a second exception would cut that short
            raise KeyboardInterrupt

    def end(self) -> None:
        self._ended = True
        if self.happened and sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)
