"""The program's entry point. It turns every error and signal into one line of text and an exit code.

Left alone, click and Python exit with 1 after an error, and for imgops that code means "different".
"""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

from imgops.cli import terminal
from imgops.cli.signals import Interruption
from imgops.errors import ImgopsError, MismatchError
from imgops.resources import describe_unexpected_error, reuse_freed_memory

_EXIT_ERROR = 2
_EXIT_MISMATCH = 3
_EXIT_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # the garbage collector's threshold; imports and planning make little garbage


def main() -> NoReturn:
    """Set up the process, run the command line in `sys.argv`, and exit with its code."""
    # imgops divides its own work among the cores, and starting BLAS's threads takes longer than a small job.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    reuse_freed_memory()
    terminal.configure_streams()

    # Python would free every module and object on its way out, which takes longer than a small job. Exit handlers run
    # in reverse order, so this one ends the process only after those that libraries register later.
    code = _EXIT_ERROR
    atexit.register(lambda: os._exit(code))
    try:
        code = run(sys.argv[1:])
    except SystemExit as request:  # shell completion ends this way
        code = int(request.code or 0)

    terminal.flush_or_discard()
    if code == _EXIT_INTERRUPTED:
        os._exit(code)  # a normal exit could wait for ever on a thread that was interrupted while it started
    sys.exit(code)


def run(arguments: list[str]) -> int:
    """Run one command line, print any error or interruption, and return the exit code."""
    interruption = Interruption()
    try:
        interruption.install()
        code = _invoke_click(arguments)
        if sys.stdout:
            sys.stdout.flush()
        if interruption.was_interrupted:
            raise KeyboardInterrupt
        interruption.disable()
    except SystemExit:  # shell completion ends this way
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        interruption.disable()
        # A library may have turned the interruption into an error of its own.
        message, code = _message_and_code(KeyboardInterrupt() if interruption.was_interrupted else error)
        _print_error(message)
    return code


def _invoke_click(arguments: list[str]) -> int:
    """Have click parse the arguments and run the command, and return the exit code. Print click's own errors."""
    import click

    from imgops.cli.commands import NoArguments, imgops

    if "_IMGOPS_COMPLETE" in os.environ:  # the shell asks for completions, and click exits after printing them
        imgops.main(arguments, "imgops")
    try:
        with imgops.make_context("imgops", arguments) as context:
            return int(imgops.invoke(context))
    except click.exceptions.Exit as request:
        return request.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show(terminal.messages)
    except NoArguments as error:
        click.echo(error, terminal.messages)
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else "imgops"
        _print_error(f"{error.format_message()} See {command_path} -h.")
    return _EXIT_ERROR


def _message_and_code(error: BaseException) -> tuple[str, int]:
    """Return the message to print and the exit code for an exception that ended the command."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted; the outputs that exist are whole", _EXIT_INTERRUPTED
    if isinstance(error, MismatchError):
        return str(error), _EXIT_MISMATCH
    if isinstance(error, ImgopsError):
        return str(error), _EXIT_ERROR
    if isinstance(error, BrokenPipeError):
        return "standard output was closed before all was written", _EXIT_ERROR
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error), _EXIT_ERROR
    if isinstance(error, MemoryError):
        return "there is not enough memory", _EXIT_ERROR
    return describe_unexpected_error(error), _EXIT_ERROR


def _print_error(message: str) -> None:
    """Print a message on standard error, if that can still be written."""
    with suppress(OSError):
        terminal.Terminal().print_message(message)
