"""Runs a command whose options have been parsed, prints its results and returns the exit code."""

import sys
from collections.abc import Sequence
from contextlib import closing

from imgops.cli.printer import Printer
from imgops.cli.terminal import Terminal
from imgops.commands.command import Command
from imgops.core.options import Options
from imgops.errors import ImgopsError


def execute(command: Command, arguments: Sequence[str], options: Options) -> int:
    """Run the command on its operands, and return the exit code."""
    with closing(Terminal()) as terminal:
        if command.run_class is None:
            return _print_info(terminal, command, arguments, options)
        progress = terminal.progress if terminal.is_interactive and not options.quiet else None
        fork = sys.platform == "linux"  # no thread has started yet, so workers can be forked with everything imported
        with command.run_class()(command, arguments, options, fork, progress) as run:
            printer = Printer(terminal, run)
            with closing(run.results()) as results:
                for job, result in zip(run.plan.jobs, results, strict=True):
                    printer.show(job, result)
    return printer.finish()


def _print_info(terminal: Terminal, command: Command, arguments: Sequence[str], options: Options) -> int:
    """Print what `info` finds in each file, and return the exit code."""
    from imgops.commands.info import describe_all
    from imgops.report import jsonl
    from imgops.report.info import info_lines

    code = 0
    for name, found in describe_all(command.operation(options), arguments, options):
        record = {"a": name, "b": None, "output": None}
        if isinstance(found, ImgopsError):
            code = 2
            terminal.complain(str(found))
            if options.json:
                terminal.say(jsonl.line(record | {"status": "error", "message": str(found)}))
        elif options.json:
            terminal.say(jsonl.line(record | {"status": "ok"} | found))
        else:
            for line in info_lines(name, found):
                terminal.say(line)
    return code
