"""Reads the TOML file of --rules, which sets a verdict's options for the pairs whose path matches a glob.

Each [[rule]] has a glob under `match`, and options under the names of their keywords. All the rules that match a pair
apply to it in the file's order, on top of the command's options. Paths in the file are relative to its folder.
"""

import os
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from imgops.batch.folders import find_unmatched_glob, matches_any
from imgops.batch.gather import GatheredJobs
from imgops.batch.jobs import Job
from imgops.commands import option_checks
from imgops.commands.command import Command
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.errors import ReadError, UsageError
from imgops.io.listing import FolderListing, option_input_files, resolve_option_files

_KEYS = (
    "match",
    "optional",
    "tolerance",
    "rtol",
    "allow",
    "antialiasing",
    "min_area",
    "ignore",
    "ignore_metadata",
    "require",
    "quant_a",
    "quant_b",
)


class _Rule(NamedTuple):
    """One [[rule]] of the file, parsed."""

    glob: str
    options: Options  # what the rule sets; `options.given` has their names
    turned_off: set[str]  # the options that the rule resets, with `antialiasing = false` or `require = []`
    is_optional: bool  # the rule need not match any file


def apply_rules(
    path: str, command: Command, options: Options, gathered: GatheredJobs, temporaries: ExitStack, must_match: bool
) -> GatheredJobs:
    """Read a file of rules, give each job the options of the rules that match it, and return the updated `gathered`.

    The rule file and the files that it names are added to `option_files`, so that no output replaces them. With
    `must_match`, a rule that matches no file of two compared folders is refused unless it is optional; `accept` does
    not ask for that. `temporaries` keeps the copies that are made of pipes.
    """
    rules = _read_rules(path, command, options, temporaries)
    if must_match and len(gathered.folders) == 2:
        _require_rules_to_match(path, rules, gathered.folders)

    option_files = [*gathered.option_files, InputFile(path, path)]
    for rule in rules:
        option_files += option_input_files(rule.options)
    return gathered._replace(jobs=_apply_to_jobs(rules, gathered.jobs, options), option_files=option_files)


def _read_rules(path: str, command: Command, options: Options, temporaries: ExitStack) -> list[_Rule]:
    """Read and parse the rules of a file. The error for an invalid rule gives its number."""
    rules = []
    for number, table in enumerate(_read_tables(path), start=1):
        try:
            rules.append(_parse_rule(table, os.path.dirname(path), command, options, temporaries))
        except UsageError as error:
            raise UsageError(f"{path}, rule {number}: {error}") from None
    return rules


def _read_tables(path: str) -> list[dict[str, Any]]:
    """Return the [[rule]] tables of a TOML file. Raise a UsageError if it has anything else."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = tomllib.loads(file.read())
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


def _parse_rule(
    table: dict[str, Any], folder: str, command: Command, command_options: Options, temporaries: ExitStack
) -> _Rule:
    """Return the rule for one TOML table, whose paths are relative to `folder`."""
    for key in table:
        if key not in _KEYS:
            raise UsageError(f"there is no key {key}; the keys are {', '.join(_KEYS)}")
    glob = table.pop("match", None)
    if not isinstance(glob, str):
        raise UsageError('it needs a glob, such as match = "home*"')
    is_optional = table.pop("optional", False)
    if not isinstance(is_optional, bool):
        raise UsageError("optional is true or false")

    keywords = dict(table)
    for key in ("quant_a", "quant_b"):
        if key in table:
            keywords[key] = _resolve_npy_paths(table[key], folder)
            keywords["quant_axis"] = command_options.quant_axis
    _, options = command.parse(keywords)

    # Each area of `ignore` is a rectangle or a mask's path.
    areas = tuple(os.path.join(folder, area) if isinstance(area, str) else area for area in options.ignore)
    options = resolve_option_files(options._replace(ignore=areas), temporaries)
    turned_off = {key for key in ("antialiasing", "require") if table.get(key) in (False, [])}
    return _Rule(glob, options, turned_off, is_optional)


def _resolve_npy_paths(quantization: Any, folder: str) -> Any:
    """Return a "scale,zero point" value with `folder` put in front of each part that is the path of an .npy file."""
    parts = quantization.split(",") if isinstance(quantization, str) else quantization
    if not isinstance(parts, list):
        return quantization
    return [os.path.join(folder, part) if str(part).lower().endswith(".npy") else part for part in parts]


def _require_rules_to_match(path: str, rules: Sequence[_Rule], folders: Sequence[FolderListing]) -> None:
    """Raise a UsageError if a rule that is not optional matches no file, as a misspelt or outdated one does."""
    glob = find_unmatched_glob((rule.glob for rule in rules if not rule.is_optional), folders)
    if glob is not None:
        raise UsageError(
            f"{path}: the rule for {glob} matches no file of {' or '.join(folder.name for folder in folders)}; "
            "correct or remove it, or give it optional = true"
        )


def _apply_to_jobs(rules: list[_Rule], jobs: list[Job], options: Options) -> list[Job]:
    """Return the jobs, each with options of its own if it is yet to be run and any rule matches its title."""

    @cache  # many jobs match the same rules
    def options_under(rule_indices: tuple[int, ...]) -> Options:
        overridden = options
        for index in rule_indices:
            overridden = _override_options(overridden, rules[index])
        return overridden

    def apply_to(job: Job) -> Job:
        rule_indices = tuple(index for index, rule in enumerate(rules) if matches_any(job.title, [rule.glob]))
        return job._replace(options=options_under(rule_indices) if rule_indices else None)

    return [job if job.early_result else apply_to(job) for job in jobs]


def _override_options(options: Options, rule: _Rule) -> Options:
    """Return the options overridden by a rule. For --ignore and --ignore-metadata, the rule's values are appended."""
    changes: dict[str, Any] = {name: getattr(rule.options, name) for name in rule.options.given}
    changes["ignore"] = (*options.ignore, *rule.options.ignore)
    changes["ignore_metadata"] = (*options.ignore_metadata, *rule.options.ignore_metadata)
    changes |= {name: Options._field_defaults[name] for name in rule.turned_off}

    all_names = dict.fromkeys([*options.given, *rule.options.given])
    given_names = tuple(name for name in all_names if name not in rule.turned_off)
    overridden = options._replace(given=given_names, **changes)
    option_checks.check_combinations(overridden)
    return overridden
