"""Builds click's commands and options from the registry, which the Python functions use too.

Click takes every argument that starts with a minus sign for an option. So a negative number or a formula is escaped
with a prefix before click parses it, and the prefix is removed afterwards.
"""

import re
from collections.abc import Callable
from typing import Any

import click

from imgops.commands.command import Command, OperandSyntax
from imgops.commands.registry import COMMANDS
from imgops.core import option_parsers
from imgops.core.keywords import Option, flag, shown_default
from imgops.version import VERSION


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="imgops", message="%(prog)s %(version)s")
def imgops() -> None:
    """Exact, fast image arithmetic.

    A is a file, several files, a pattern, a folder or - for standard input. B is a file, a folder or a number.

    \b
      imgops absdiff before.png after.png -o diff.png --verify
      imgops subtract lights/ dark.tif -o clean/
      imgops compare expected/ actual/ --report report.html
      imgops calc '(n - r) / (n + r)' n=nir.tif r=red.tif -o ndvi.tif

    Exit codes: 0 done or equal, 1 different, 2 error, 3 --verify found a mismatch, 130 interrupted.
    """


# How each syntax's operands are shown in the usage line.
_USAGE: dict[OperandSyntax, str] = {
    "a_and_b": "A... B",
    "only_a": "A...",
    "frames": "A...",
    "formula": "FORMULA NAME=OPERAND...",
    "two_folders": "BASELINE NEW",
    "files": "FILE...",
}
_ESCAPE = "\0"  # no real argument can contain this character
# The sections of --help, with the names of their options. All other options come first, under "Options".
_HELP_SECTIONS = {
    "Output": "output overwrite skip_existing format compression quality strip nodata report junit verify json quiet",
    "Reading": "select page mixed ignore_metadata layout alpha_channel raw palette_index no_orient no_geo max_pixels",
    "Quantization": "quant_a quant_b quant_out quant_axis",
    "Folders": "include exclude suffix unpaired lag shared",
    "Running": "dry_run jobs device scheduler",
}
# What still counts as an option and not as a formula: a long option that is misspelt or has its value attached, or
# short options written together, such as -fj4.
_OPTION_PATTERN = r"--[a-z][\w-]+(=.*)?|-[fq]*(j\d+)?"


class VerbCommand(click.Command):
    """The click command for one verb, with every option that applies. It accepts a negative number as an operand."""

    def __init__(self, command: Command) -> None:
        operands = click.Argument(
            ["operands"], nargs=-1, required=True, metavar=_USAGE[command.operands], shell_complete=_complete_path
        )
        super().__init__(command.name, params=[operands], callback=self._run, help=command.help, no_args_is_help=True)
        self._command = command
        self._has_options = False

    def _run(self, operands: tuple[str, ...], **arguments: Any) -> int:
        """Run the command with the values that click has collected, and return the exit code."""
        from imgops.cli.execute import execute  # imported here, so that --help does not load it

        command, options = self._command.parse(arguments)  # `compare` without --op comes back as the verdict
        return execute(command, operands, options)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Return the parameters. The options are built on the first call, so only the verb that runs pays for that."""
        if not self._has_options:
            self._has_options = True
            self.params += [_build_option(name, option) for name, option in self._command.options.items()]
        return super().get_params(ctx)

    def _click_options(self, ctx: click.Context) -> list[click.Option]:
        """Return the parameters that are options, --help among them."""
        return [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments with negative numbers escaped, and keep only the options that were given."""
        escaped = [_ESCAPE + arg if arg.startswith("-") and option_parsers.is_numbers(arg) else arg for arg in args]
        remaining = super().parse_args(ctx, escaped)
        ctx.params = {name: _unescape(value) for name, value in ctx.params.items() if value not in (None, (), False)}
        return remaining

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options of --help in sections."""
        rows_by_name = {option.name: row for option in self._click_options(ctx) if (row := option.get_help_record(ctx))}
        sections = {}
        for title, names in _HELP_SECTIONS.items():
            sections[title] = [rows_by_name.pop(name) for name in names.split() if name in rows_by_name]

        for title, rows in {"Options": list(rows_by_name.values()), **sections}.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class FormulaCommand(VerbCommand):
    """The click command for a verb whose first operand is a formula, which may start with a minus sign."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse with the formula escaped: the first argument that is neither an option nor an option's value."""
        is_flag_by_spelling = {
            spelling: option.is_flag for option in self._click_options(ctx) for spelling in option.opts
        }
        index = 0
        while index < len(args) and args[index] != "--":
            argument = args[index]
            if argument in is_flag_by_spelling:
                index += 1 if is_flag_by_spelling[argument] else 2  # the 2 skips the value too
            elif re.fullmatch(_OPTION_PATTERN, argument):
                index += 1
            else:
                return super().parse_args(ctx, [*args[:index], _ESCAPE + argument, *args[index + 1 :]])
        return super().parse_args(ctx, args)


def _unescape(value: Any) -> Any:
    """Return a parsed value, or a tuple of them, without the escape prefix."""
    if isinstance(value, tuple):
        return tuple(map(_unescape, value))
    return value.removeprefix(_ESCAPE) if isinstance(value, str) else value


def _build_option(name: str, option: Option) -> click.Option:
    """Return the click option for the declaration of a keyword."""
    spellings = [flag(name), name]
    if option.short:
        spellings.insert(0, f"-{option.short}")
    if option.metavar is None:  # it takes no value
        return click.Option(spellings, is_flag=True, help=option.help)
    # Defaults are only shown. Whether an option was given matters, so click must not fill them in.
    default = shown_default(name, option)
    help = option.help if default is None else f"{option.help}  [default: {default}]"
    return click.Option(
        spellings, metavar=option.metavar, multiple=option.repeatable, help=help, shell_complete=_completer_for(option)
    )


def _completer_for(option: Option) -> Callable[[click.Context, click.Parameter, str], list[Any]]:
    """Return the function that completes an option's value in the shell: from its choices, or else as a path."""
    choices = option.choices
    if not choices:
        return _complete_path
    return lambda context, parameter, prefix: [choice for choice in choices if choice.startswith(prefix)]


def _complete_path(context: click.Context, parameter: click.Parameter, prefix: str) -> list[Any]:
    """Return the completion that tells the shell to complete a path."""
    return click.Path().shell_complete(context, parameter, prefix)


def _add_verbs(group: click.Group) -> None:
    """Add a click command for each command of the registry that is on the command line."""
    for command in COMMANDS.values():
        if command.help:
            command_class = FormulaCommand if command.operands == "formula" else VerbCommand
            group.add_command(command_class(command))


_add_verbs(imgops)
