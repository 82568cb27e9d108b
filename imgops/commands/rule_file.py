"""--rules: a TOML file that sets a verdict's options for the pairs that match a glob."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

from imgops.batch.folders import first_unmatched, matches
from imgops.batch.gather import Gathered
from imgops.batch.jobs import Job
from imgops.commands import option_checks
from imgops.commands.command import Command
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.errors import ReadError, UsageError
from imgops.io.listing import Folder
from imgops.io.option_files import files_of, with_files

_KEYS = (
    *("match", "optional", "tolerance", "rtol", "allow", "antialiasing", "ignore", "ignore_metadata", "require"),
    *("quant_a", "quant_b"),
)


class Rule(NamedTuple):
    glob: str
    options: Options
    turned_off: set[str]  # by `antialiasing = false` or `require = []`
    optional: bool  # it need not match any file


def _tables(path: str) -> list[dict[str, Any]]:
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


def _beside(folder: str, quant: Any) -> Any:
    """A scale and zero point, with the path of any .npy file among them taken from the rules' folder."""
    parts = quant.split(",") if isinstance(quant, str) else quant
    if not isinstance(parts, list):
        return quant
    return [os.path.join(folder, each) if str(each).lower().endswith(".npy") else each for each in parts]


def _rule(table: dict[str, Any], folder: str, command: Command, flags: Options, temporaries: ExitStack) -> Rule:
    if unknown := [key for key in table if key not in _KEYS]:
        raise UsageError(f"there is no key {unknown[0]}; the keys are {', '.join(_KEYS)}")
    if not isinstance(glob := table.pop("match", None), str):
        raise UsageError('it needs a glob, such as match = "home*"')
    if not isinstance(optional := table.pop("optional", False), bool):
        raise UsageError("optional is true or false")
    quantized = {key: _beside(folder, table[key]) for key in ("quant_a", "quant_b") if key in table}
    axis = {"quant_axis": flags.quant_axis} if quantized else {}
    _, options = command.parse(table | quantized | axis)
    areas = tuple(os.path.join(folder, area) if isinstance(area, str) else area for area in options.ignore)
    options = options._replace(ignore=areas)
    turned_off = {key for key, value in table.items() if value in (False, []) and key in ("antialiasing", "require")}
    return Rule(glob, with_files(options, temporaries), turned_off, optional)


def _read_rules(path: str, command: Command, flags: Options, temporaries: ExitStack) -> list[Rule]:
    """Read and check the rules of a file. Paths in it are relative to its folder."""
    found = []
    for number, table in enumerate(_tables(path), start=1):
        try:
            found.append(_rule(table, os.path.dirname(path), command, flags, temporaries))
        except UsageError as error:
            raise UsageError(f"{path}, rule {number}: {error}") from None
    return found


def _overridden(options: Options, rule: Rule) -> Options:
    """Return the options with those of a rule, which outrank them. The areas and metadata to ignore add up."""
    changes: dict[str, Any] = {name: getattr(rule.options, name) for name in rule.options.given}
    changes["ignore"] = (*options.ignore, *rule.options.ignore)
    changes["ignore_metadata"] = (*options.ignore_metadata, *rule.options.ignore_metadata)
    changes |= {name: Options._field_defaults[name] for name in rule.turned_off}
    given = [name for name in dict.fromkeys([*options.given, *rule.options.given]) if name not in rule.turned_off]
    merged = options._replace(given=tuple(given), **changes)
    option_checks.check_combinations(merged)
    return merged


def _require_rules_to_match(path: str, found: Sequence[Rule], folders: Sequence[Folder]) -> None:
    """Refuse a rule that matches no file of the folders, as a misspelt or outdated one does."""
    if (glob := first_unmatched((rule.glob for rule in found if not rule.optional), folders)) is not None:
        raise UsageError(
            f"{path}: the rule for {glob} matches no file of {' or '.join(folder.name for folder in folders)}; "
            "correct or remove it, or give it optional = true"
        )


def _with_rules(jobs: list[Job], options: Options, found: list[Rule]) -> list[Job]:
    """The jobs, each with options of its own if a rule matches it."""

    @cache
    def under(matching: tuple[int, ...]) -> Options | None:
        own = options
        for rule in (found[index] for index in matching):
            own = _overridden(own, rule)
        return own if matching else None

    def ruled(job: Job) -> Job:
        matching = tuple(index for index, rule in enumerate(found) if matches(job.title, [rule.glob]))
        return job._replace(options=under(matching))

    return [job if job.early_result else ruled(job) for job in jobs]


def apply_rules(
    path: str, command: Command, options: Options, gathered: Gathered, temporaries: ExitStack, must_match: bool
) -> Gathered:
    """Read a file of rules, and return the jobs with their own options, and with the files that the rules name."""
    found = _read_rules(path, command, options, temporaries)
    if must_match and len(gathered.folders) == 2:
        _require_rules_to_match(path, found, gathered.folders)
    named = [InputFile(path, path), *(file for rule in found for file in files_of(rule.options))]
    return gathered._replace(jobs=_with_rules(gathered.jobs, options, found), named=[*gathered.named, *named])
