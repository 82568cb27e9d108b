"""The program's entry, and every exit code. Left alone, click and Python exit 1, which here means "different"."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from imgops.cli import terminal
from imgops.cli.signals import Interruption
from imgops.errors import ImgopsError, MismatchError
from imgops.resources import advice_on_failure, reuse_freed_memory

_ERROR, _MISMATCH, _INTERRUPTED = 2, 3, 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # the imports and a plan make many objects, and no garbage


def _complain(message: str) -> None:
    from imgops.cli.terminal import Terminal

    with suppress(OSError):
        Terminal().complain(message)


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
        error.show(terminal.messages)
    except click.UsageError as error:
        _complain(f"{error.format_message()} See {error.ctx.command_path if error.ctx else 'imgops'} --help.")
    return _ERROR


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted; the outputs that exist are whole", _INTERRUPTED
    if isinstance(error, ImgopsError):
        return str(error), _MISMATCH if isinstance(error, MismatchError) else _ERROR
    if isinstance(error, BrokenPipeError):
        return "standard output was closed before all was written", _ERROR
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error), _ERROR
    if isinstance(error, MemoryError):
        return "there is not enough memory", _ERROR
    return advice_on_failure(error), _ERROR


def run(arguments: list[str]) -> int:
    interruption = Interruption()
    try:
        interruption.install()
        code = _invoke(arguments)
        if sys.stdout:
            sys.stdout.flush()
        if interruption.happened:
            raise KeyboardInterrupt
        interruption.end()
    except SystemExit:  # shell completion
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        interruption.end()
        # A library may have turned the interruption into an error of its own.
        message, code = _explain(KeyboardInterrupt() if interruption.happened else error)
        _complain(message)
    return code


def main() -> NoReturn:
    # imgops spreads its own work over the cores, and starting BLAS's threads takes longer than a small job.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    reuse_freed_memory()
    terminal.take_over()
    code = run(sys.argv[1:])
    terminal.drop_unwritten()
    if code == _INTERRUPTED:
        os._exit(code)  # Python would wait for ever for a pool's thread whose start was cut short
    gc.freeze()  # Python need not search the libraries for garbage on its way out
    sys.exit(code)
