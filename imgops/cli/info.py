"""Runs `info`: a result for each file, or with --shared one for them all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from imgops.batch.arguments import paths_of
from imgops.batch.folders import listed, require_includes_to_match
from imgops.batch.gather import all_files, name_of_all
from imgops.cli.terminal import Terminal
from imgops.errors import ImgopsError, ReadError
from imgops.job.info import describe
from imgops.report import jsonl
from imgops.report.info import info_lines
from imgops.spec.options import Options

Described = tuple[str, dict[str, Any] | ImgopsError]  # a name, and what was found


def _together(arguments: Sequence[str], options: Options, temporaries: ExitStack) -> Iterator[Described]:
    folders = [listed(path, options, temporaries) for path in paths_of(arguments, options)]
    require_includes_to_match(folders, options)
    yield name_of_all(arguments), describe(all_files(folders), options)


def _one_by_one(arguments: Sequence[str], options: Options, temporaries: ExitStack) -> Iterator[Described]:
    for path in paths_of(arguments, options):
        folder = listed(path, options, temporaries)
        for relative, message in folder.faults.items():
            yield folder.input(relative).name, ReadError(message)
        for file in folder.files.values():
            try:
                yield file.name, describe([file], options)
            except ImgopsError as error:
                yield file.name, error


def _described(arguments: Sequence[str], options: Options) -> Iterator[Described]:
    shared = "shared" in options
    if "include" in options and not shared:
        with ExitStack() as temporaries:
            on_disk = [path for path in paths_of(arguments, options) if os.path.isdir(path) or os.path.isfile(path)]
            require_includes_to_match(
                [listed(path, options.without("include", "exclude"), temporaries) for path in on_disk], options
            )
    for group in [arguments] if shared else [[argument] for argument in arguments]:
        try:
            with ExitStack() as temporaries:
                yield from (_together if shared else _one_by_one)(group, options, temporaries)
        except ImgopsError as error:
            yield name_of_all(group), error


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
