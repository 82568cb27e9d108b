"""Runs a command and prints its results."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from imgops.cli import lines
from imgops.cli.terminal import Terminal
from imgops.errors import ImgopsError
from imgops.files import listing
from imgops.report.info import info_lines
from imgops.runner import Run
from imgops.spec.options import Options
from imgops.spec.result import Result, exit_code


class Printer:
    """Results go to standard output, unless an image or JSON does; messages go to standard error."""

    def __init__(self, terminal: Terminal, verb: str, options: Options, many: bool) -> None:
        self._terminal, self._options, self._many, self._verdict = terminal, options, many, verb == "verdict"
        self._aside = options["output"] == "-" or "json" in options
        self._statuses, self._clipped = Counter[str](), Counter[str]()
        self._verified = self._clipped_files = 0

    def _tell(self, line: str | None) -> None:
        if line and "quiet" not in self._options:
            self._terminal.say(line, error=self._aside)

    def show(self, result: Result) -> None:
        self._statuses[result.status] += 1
        self._verified += bool(result.verified)
        if result.clipped:
            self._clipped[str(result.dtype)] += result.clipped
            self._clipped_files += 1
        if "json" in self._options:
            from imgops.report import jsonl

            self._terminal.say(jsonl.line(jsonl.record_of(result, "verify" in self._options)))
        if result.status in ("error", "mismatch"):
            self._terminal.complain(str(result.message))
        elif result.status == "unpaired" and not self._verdict:
            self._terminal.complain(f"unpaired: {result.message}; use --unpaired skip to let that pass")
        elif "json" not in self._options:
            for line in [lines.in_brief(result)] if self._many else lines.in_full(result):
                self._tell(line)

    def finish(self) -> int:
        """Print what concerns all the results, and give the exit code."""
        if self._clipped and not self._options.keys() & {"overflow", "quiet"}:
            files = self._clipped_files if self._many else None
            self._terminal.complain(lines.clipping(self._clipped.total(), " or ".join(self._clipped), files))
        if self._many:
            self._tell(lines.summary(self._statuses, self._verified, "dry_run" in self._options))
        if "report" in self._options and "dry_run" not in self._options:
            self._tell(f"report written to {self._options['report']}")
        return exit_code(self._statuses, self._verdict)


def execute(verb: str, given: Sequence[str], options: Options) -> int:
    with closing(Terminal()) as terminal, Run(verb, given, options) as run:
        printer = Printer(terminal, verb, options, run.plan.many)
        shows_progress = "quiet" not in options and sys.stderr is not None and sys.stderr.isatty()
        # No thread has started yet, so on Linux the workers can be forked with everything imported.
        with closing(run.results(sys.platform == "linux", terminal.progress if shows_progress else None)) as results:
            for result in results:
                printer.show(result)
        terminal.close()
        return printer.finish()


def _described(given: Sequence[str], options: Options) -> Iterator[tuple[str, dict[str, Any] | ImgopsError]]:
    from imgops.job.info import describe

    for argument in given:
        with ExitStack() as temporaries:
            try:
                files = listing.files_in(argument, temporaries)
            except ImgopsError as error:
                files = ()
                yield argument, error
            for file in files:
                try:
                    yield file.name, describe([file], options)
                except ImgopsError as error:
                    yield file.name, error


def info(given: Sequence[str], options: Options) -> int:
    from imgops.report import jsonl

    terminal, code = Terminal(), 0
    for name, found in _described(given, options):
        record = {"a": name, "b": None, "output": None}
        if isinstance(found, ImgopsError):
            terminal.complain(str(found))
            shown, code = [jsonl.line(record | {"status": "error", "message": str(found)})] * ("json" in options), 2
        else:
            shown = [jsonl.line(record | {"status": "ok"} | found)] if "json" in options else info_lines(name, found)
        for line in shown:
            terminal.say(line)
    return code
