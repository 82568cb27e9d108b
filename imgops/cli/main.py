"""The program's entry, and every exit code. Left alone, click and Python exit 1, which here means "different"."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from imgops.errors import ImgopsError, MismatchError

_ERROR, _MISMATCH, _INTERRUPTED = 2, 3, 130


def _complain(message: str) -> None:
    from imgops.cli.terminal import Terminal

    with suppress(OSError):
        Terminal().complain(message)


def _interrupt(number: int, frame: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)  # a second one would cut the clean-up short
    raise KeyboardInterrupt


def _invoke(arguments: list[str]) -> int:
    import click

    from imgops.cli.commands import imgops

    if "_IMGOPS_COMPLETE" in os.environ:
        imgops.main(arguments, "imgops")
    try:
        with imgops.make_context("imgops", arguments) as context:
            return int(imgops.invoke(context))
    except click.exceptions.Exit as request:
        return request.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        _complain(f"{error.format_message()} See {error.ctx.command_path if error.ctx else 'imgops'} --help.")
    return _ERROR


def _explain(error: BaseException) -> tuple[str, int]:
    # A library may turn an interruption into an error of its own, but the handler leaves its trace.
    if isinstance(error, KeyboardInterrupt) or signal.getsignal(signal.SIGTERM) is signal.SIG_IGN:
        return "interrupted; the outputs that exist are whole", _INTERRUPTED
    if isinstance(error, ImgopsError):
        return str(error), _MISMATCH if isinstance(error, MismatchError) else _ERROR
    if isinstance(error, BrokenPipeError):
        return "standard output was closed before all was written", _ERROR
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error), _ERROR
    return f"imgops failed ({type(error).__name__}: {error}); please report this", _ERROR


def run(arguments: list[str]) -> int:
    try:
        code = _invoke(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except SystemExit:  # shell completion
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        message, code = _explain(error)
        _complain(message)
    return code


def main() -> NoReturn:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    # imgops spreads its own work over the cores, and starting BLAS's threads takes longer than a small job.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()  # until the imports are done: they make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # CPython keeps frames in 16 kB chunks, and maps and unmaps one for each call that crosses an end: thousands of
    # times during the imports. A frame of over 128 kB gets a chunk of 256, which leaves room for all the others.
    run.__code__ = run.__code__.replace(co_stacksize=17_000)
    code = run(sys.argv[1:])
    # Everything is closed and flushed, and unloading the libraries one by one would only take time.
    import atexit

    atexit._run_exitfuncs()
    os._exit(code)
