"""click's options, built from the definitions that the API uses too."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import click

from imgops.resolve.rules import options_of
from imgops.spec import values
from imgops.spec.option import Option, flag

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
    default = f"{float(option.default):g}" if isinstance(option.default, Fraction) else option.default
    shows_default = default is not None and not isinstance(default, tuple) and "By default" not in option.help
    help = f"{option.help}  [default: {default}]" if shows_default else option.help
    return click.Option(
        names, metavar=option.metavar, multiple=option.repeatable, help=help, shell_complete=_completion(option)
    )


class VerbCommand(click.Command):
    """A verb: it has every option that applies to it, and takes a negative number for an operand."""

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._has_options = False

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._has_options:  # only the verb that runs pays for building them
            self._has_options = True
            self.params += [_click_option(name, option) for name, option in options_of(str(self.name)).items()]
        return super().get_params(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        shielded = [_SHIELD + arg if arg[:1] == "-" and values.is_numbers(arg) else arg for arg in args]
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
