"""Runs a command that has a plan, which is every one but `info`."""

import sys
from collections.abc import Sequence
from contextlib import closing

from imgops.cli.printer import Printer
from imgops.cli.terminal import Terminal
from imgops.runner import Run
from imgops.spec.options import Options


def execute(verb: str, arguments: Sequence[str], options: Options) -> int:
    terminal = Terminal()
    progress = terminal.progress if "quiet" not in options and terminal.is_interactive else None
    # No thread has started yet, so on Linux the workers can be forked with everything imported.
    with closing(terminal), Run(verb, arguments, options, sys.platform == "linux", progress) as run:
        printer = Printer(terminal, verb, run.plan)
        with closing(run.results()) as results:
            for job, result in zip(run.plan.jobs, results, strict=True):
                printer.show(job, result)
    return printer.finish()
