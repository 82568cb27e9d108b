"""Builds click's commands and options from the registry, which the Python functions use too."""

import re
from collections.abc import Callable
from typing import Any

import click

from imgops.commands.command import Command, OperandSyntax
from imgops.commands.registry import COMMANDS
from imgops.core import option_values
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


_USAGE: dict[OperandSyntax, str] = {
    "a_and_b": "A... B",
    "only_a": "A...",
    "frames": "A...",
    "formula": "FORMULA NAME=OPERAND...",
    "two_folders": "BASELINE NEW",
    "files": "FILE...",
}
_SHIELD = "\0"  # no argument can hold one
_SECTIONS = {  # of --help. An option that is in none comes first, among those particular to the verb.
    "Output": "output overwrite skip_existing format compression quality strip nodata report junit verify json quiet",
    "Reading": "select page mixed ignore_metadata layout alpha_channel raw palette_index no_orient no_geo max_pixels",
    "Quantization": "quant_a quant_b quant_out quant_axis",
    "Folders": "include exclude suffix unpaired lag shared",
    "Running": "dry_run jobs device scheduler",
}


def _unshielded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unshielded, value))
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value


def complete_path(context: click.Context, parameter: click.Parameter, start: str) -> list[Any]:
    return click.Path().shell_complete(context, parameter, start)


def _completion(option: Option) -> Callable[[click.Context, click.Parameter, str], list[Any]]:
    choices = option.choices
    if not choices:
        return complete_path
    return lambda context, parameter, start: [choice for choice in choices if choice.startswith(start)]


def _click_option(name: str, option: Option) -> click.Option:
    names = [*([f"-{option.short}"] if option.short else []), flag(name), name]
    if option.metavar is None:
        return click.Option(names, is_flag=True, help=option.help)
    # Defaults are only shown: whether an option was given matters, so click must not fill them in.
    default = shown_default(name, option)
    help = option.help if default is None else f"{option.help}  [default: {default}]"
    return click.Option(
        names, metavar=option.metavar, multiple=option.repeatable, help=help, shell_complete=_completion(option)
    )


class VerbCommand(click.Command):
    """A verb: it has every option that applies to it, and takes a negative number for an operand."""

    def __init__(self, command: Command) -> None:
        operands = click.Argument(
            ["operands"], nargs=-1, required=True, metavar=_USAGE[command.operands], shell_complete=complete_path
        )
        super().__init__(command.name, params=[operands], callback=self._run, help=command.help, no_args_is_help=True)
        self._command = command
        self._has_options = False

    def _run(self, operands: tuple[str, ...], **arguments: Any) -> int:
        """Run the command with the values that click has collected, and return the exit code."""
        from imgops.cli.execute import execute  # late, to keep it out of --help

        command, options = self._command.parse(arguments)
        return execute(command, operands, options)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._has_options:  # only the verb that runs pays for building them
            self._has_options = True
            self.params += [_click_option(name, option) for name, option in self._command.options.items()]
        return super().get_params(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        shielded = [_SHIELD + arg if arg[:1] == "-" and option_values.is_numbers(arg) else arg for arg in args]
        rest = super().parse_args(ctx, shielded)
        ctx.params = {name: _unshielded(value) for name, value in ctx.params.items() if value not in (None, (), False)}
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        records = {each.name: record for each in options if (record := each.get_help_record(ctx))}
        sections = {
            title: [records.pop(name) for name in names.split() if name in records]
            for title, names in _SECTIONS.items()
        }
        for title, rows in ({"Options": list(records.values())} | sections).items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class FormulaCommand(VerbCommand):
    """Its first operand is a formula, which may start with a minus sign."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        values_taken = {name: 0 if each.is_flag else 1 for each in options for name in each.opts}
        place = 0
        while place < len(args) and args[place] != "--":
            if args[place] in values_taken:
                place += 1 + values_taken[args[place]]
            elif re.fullmatch(r"--[a-z][\w-]+(=.*)?|-[fq]*(j\d+)?", args[place]):  # a typo, or in a longer spelling
                place += 1
            else:
                return super().parse_args(ctx, [*args[:place], _SHIELD + args[place], *args[place + 1 :]])
        return super().parse_args(ctx, args)


for _command in COMMANDS.values():
    if _command.help:
        imgops.add_command((FormulaCommand if _command.operands == "formula" else VerbCommand)(_command))
