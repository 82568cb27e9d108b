"""--rules: a TOML file that sets a verdict's options for the pairs that match a glob."""

import os
import tomllib
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from imgops.batch.folders import matches
from imgops.batch.jobs import with_files
from imgops.batch.model import Job
from imgops.errors import ReadError, UsageError
from imgops.resolve import rules
from imgops.spec.options import Options

_KEYS = ("match", "tolerance", "rtol", "allow", "antialiasing", "ignore", "require", "quant_a", "quant_b")


class Rule(NamedTuple):
    glob: str
    options: Options
    turned_off: set[str]  # the switches that it sets to false


def _tables(path: str) -> list[dict[str, Any]]:
    try:
        with open(path, "rb") as file:
            document = tomllib.load(file)
    except OSError as error:
        raise ReadError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is not valid TOML: {error}") from None
    tables = document.pop("rule", [])
    if document:
        raise UsageError(f"{path}: {next(iter(document))} is outside any rule; start each rule with [[rule]]")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: start each rule with [[rule]], in double brackets")
    return tables


def _rule(table: dict[str, Any], folder: str, temporaries: ExitStack) -> Rule:
    if unknown := [key for key in table if key not in _KEYS]:
        raise UsageError(f"there is no key {unknown[0]}; the keys are {', '.join(_KEYS)}")
    if not isinstance(glob := table.pop("match", None), str):
        raise UsageError('it needs a glob, such as match = "home*"')
    _, options = rules.check("compare", table)
    if "ignore" in options:
        areas = options["ignore"]
        options["ignore"] = tuple(os.path.join(folder, each) if isinstance(each, str) else each for each in areas)
    return Rule(glob, with_files(options, temporaries), {key for key, value in table.items() if value is False})


def with_rules(jobs: list[Job], options: Options, temporaries: ExitStack) -> list[Job]:
    """The jobs, each with options of its own if a rule matches it."""
    path, found = options["rules"], []
    for number, table in enumerate(_tables(path), start=1):
        try:
            found.append(_rule(table, os.path.dirname(path), temporaries))
        except UsageError as error:
            raise UsageError(f"{path}, rule {number}: {error}") from None

    @cache
    def under(matching: tuple[int, ...]) -> Options | None:
        own = options
        for rule in (found[index] for index in matching):
            merged = rules.overridden(own, rule.options)
            own = Options({name: value for name, value in merged.items() if name not in rule.turned_off})
        return own if matching else None

    def ruled(job: Job) -> Job:
        matching = tuple(index for index, rule in enumerate(found) if matches(job.title, [rule.glob]))
        return job._replace(options=under(matching))

    return [job if job.known else ruled(job) for job in jobs]
