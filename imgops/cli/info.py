"""Runs `info`: a result for each file, or with --shared one for them all."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from imgops.batch.arguments import paths_of
from imgops.batch.gather import all_of, name_of_all
from imgops.cli.terminal import Terminal
from imgops.errors import ImgopsError
from imgops.job.info import describe
from imgops.report import jsonl
from imgops.report.info import info_lines
from imgops.spec.options import Options


def _described(arguments: Sequence[str], options: Options) -> Iterator[tuple[str, dict[str, Any] | ImgopsError]]:
    together = "shared" in options
    for group in [arguments] if together else [[argument] for argument in arguments]:
        with ExitStack() as temporaries:
            try:
                files, _ = all_of(paths_of(group, options), options, temporaries)
            except ImgopsError as error:
                yield name_of_all(group), error
                continue
            for name, some in [(name_of_all(group), files)] if together else [(file.name, [file]) for file in files]:
                try:
                    yield name, describe(some, options)
                except ImgopsError as error:
                    yield name, error


def info(arguments: Sequence[str], options: Options) -> int:
    terminal, code = Terminal(), 0
    for name, found in _described(arguments, options):
        record = {"a": name, "b": None, "output": None}
        if isinstance(found, ImgopsError):
            code = 2
            terminal.complain(str(found))
            if "json" in options:
                terminal.say(jsonl.line(record | {"status": "error", "message": str(found)}))
        elif "json" in options:
            terminal.say(jsonl.line(record | {"status": "ok"} | found))
        else:
            for line in info_lines(name, found):
                terminal.say(line)
    return code
