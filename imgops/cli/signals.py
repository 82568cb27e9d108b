"""Makes Ctrl-C, SIGTERM and SIGHUP raise KeyboardInterrupt, so that everything is cleaned up on the way out."""

import signal
import sys

_REPEAT_INTERRUPT_SECONDS = 0.1
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interruption:
    """The handler that raises KeyboardInterrupt for the signals that stop the program.

    An exception can get lost in a finalizer or a library, so a timer raises it again until `disable` is called.
    """

    def __init__(self) -> None:
        self.was_interrupted = False
        self._is_disabled = False

    def install(self) -> None:
        """Handle the stop signals from now on, except any that the process ignores, as it does under nohup."""
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)

    def disable(self) -> None:
        """Stop the timer, and ignore any further signal."""
        self._is_disabled = True
        if self.was_interrupted and sys.platform != "win32":
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _handle(self, number: int, frame: object) -> None:
        """Start the timer on the first signal, and raise KeyboardInterrupt unless one is being handled already."""
        if self._is_disabled:
            return
        if not self.was_interrupted and sys.platform != "win32":
            signal.signal(signal.SIGALRM, self._handle)
            signal.setitimer(signal.ITIMER_REAL, _REPEAT_INTERRUPT_SECONDS, _REPEAT_INTERRUPT_SECONDS)
        self.was_interrupted = True
        if not _is_handling_interrupt():  # a second exception would cut the clean-up short
            raise KeyboardInterrupt


def _is_handling_interrupt() -> bool:
    """Return whether the exception that is being handled is a KeyboardInterrupt, or was raised during one."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
