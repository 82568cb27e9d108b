"""Builds click's commands and options from the registry, which the Python functions use too.

Click takes every argument that starts with a minus sign for an option. So a negative number or a formula is escaped
with a prefix before click parses it, and the prefix is removed afterwards.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from imgops.cli import help as help_layout
from imgops.commands.command import Command, OperandSyntax
from imgops.commands.registry import COMMANDS, find_verb
from imgops.core import option_parsers
from imgops.core.keywords import Option, flag, shown_default
from imgops.errors import SyntaxMistake, UsageError
from imgops.version import VERSION


class NoArguments(Exception):
    """A verb was given without arguments. The message is its short help."""


class VerbGroup(click.Group):
    """The program's own click command. It knows `help VERB`, and other names of verbs."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Return the verb's name, its click command and its arguments. Raise a UsageError if there is no such verb."""
        verb, *arguments = args
        if verb == "help" and not ctx.resilient_parsing:
            if not arguments:
                _print_and_exit(ctx, ctx.get_help())
            verb, arguments = arguments[0], ["--help"]
        if command := find_verb(verb):
            return super().resolve_command(ctx, [command.name, *arguments])
        if not ctx.resilient_parsing:  # that is how click parses for shell completion
            _refuse_with_suggestion(verb, [argument for argument in arguments if argument != "--help"])
        return super().resolve_command(ctx, args)


@click.group(cls=VerbGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="imgops", message="%(prog)s %(version)s")
def imgops() -> None:
    """Compare images and do arithmetic on them, one file or whole folders at a time.

    \b
      imgops compare before.png after.png -o diff.png
      imgops multiply photos/ 1.2 -o brighter/
      imgops combine frames/ --method median -o background.png

    `imgops VERB -h` shows a verb's examples and common options.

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
# What still counts as an option and not as a formula: a long option that is misspelt or has its value attached, or
# short options written together, such as -fj4.
_OPTION_PATTERN = r"--[a-z][\w-]+(=.*)?|-[fq]*(j\d+)?"


class VerbCommand(click.Command):
    """The click command for one verb, with every option that applies. It accepts a negative number as an operand."""

    def __init__(self, command: Command) -> None:
        operands = click.Argument(
            ["operands"], nargs=-1, required=True, metavar=_USAGE[command.operands], shell_complete=_complete_path
        )
        assert command.help
        super().__init__(
            command.name,
            params=[operands],
            callback=self._run,
            help=f"{command.help.summary}\n\n{command.help.details}",
            context_settings={"help_option_names": ["--help"]},
        )
        self._command = command
        self._has_options = False
        self._typed: Sequence[str] = ()  # the arguments, for a suggestion after a mistake

    def _run(self, operands: tuple[str, ...], **arguments: Any) -> int:
        """Run the command with the values that click has collected, and return the exit code."""
        from imgops.cli.execute import execute  # imported here, so that --help does not load it
        from imgops.commands.arguments import looks_like_output

        command, options = self._command.parse(arguments)  # `compare` without --op comes back as the verdict
        if len(operands) > 2 and not options.output and looks_like_output(operands[-1]):
            _refuse_with_suggestion(self._command.name, self._typed)
        try:
            return execute(command, operands, options)
        except SyntaxMistake as mistake:
            _refuse_with_suggestion(self._command.name, self._typed, str(mistake))
            raise

    def _short_help(self) -> str:
        """Return the text of -h."""
        return help_layout.short_help(self._command, _USAGE[self._command.operands])

    def _print_short_help(self, ctx: click.Context, parameter: click.Parameter, is_given: bool) -> None:
        """Print the short help and exit, if -h was given."""
        if is_given and not ctx.resilient_parsing:
            _print_and_exit(ctx, self._short_help())

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Return the parameters. The options are built on the first call, so only the verb that runs pays for that."""
        if not self._has_options:
            self._has_options = True
            self.params += [_build_option(name, option) for name, option in self._command.options.items()]
            self.params.append(
                click.Option(
                    ["-h"],
                    is_flag=True,
                    is_eager=True,
                    expose_value=False,
                    callback=self._print_short_help,
                    help="Show only the examples and the common options.",
                )
            )
        return super().get_params(ctx)

    def _click_options(self, ctx: click.Context) -> list[click.Option]:
        """Return the parameters that are options, --help among them."""
        return [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments with negative numbers escaped, and keep only the options that were given."""
        escaped = [_ESCAPE + arg if arg.startswith("-") and option_parsers.is_numbers(arg) else arg for arg in args]
        self._typed = args
        if not ctx.resilient_parsing:
            if not args:
                raise NoArguments(self._short_help())
            self._refuse_long_options_with_one_dash(escaped)
        try:
            remaining = super().parse_args(ctx, escaped)
        except click.NoSuchOption:
            _refuse_with_suggestion(self._command.name, self._typed)
            raise
        ctx.params = {name: _unescape(value) for name, value in ctx.params.items() if value not in (None, (), False)}
        return remaining

    def _refuse_long_options_with_one_dash(self, args: Sequence[str]) -> None:
        """Refuse ImageMagick's spelling of an option. Click would read -format as -f -o rmat, and overwrite a file."""
        options = args[: args.index("--")] if "--" in args else args
        if words := [word for word in options if re.fullmatch(r"-[a-z][a-z-]{2,}", word)]:
            from imgops.cli.suggestions import is_other_tools_option

            if any(is_other_tools_option(word, self._command) for word in words):
                _refuse_with_suggestion(self._command.name, self._typed)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the examples of --help, and then its options in sections."""
        help_layout.write_examples(self._command, formatter)
        rows_by_name = {option.name: row for option in self._click_options(ctx) if (row := option.get_help_record(ctx))}
        help_layout.write_sections(rows_by_name, formatter)


class FormulaCommand(VerbCommand):
    """The click command for a verb whose first operand is a formula, which may start with a minus sign."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse with the formula escaped: the first argument that is neither an option nor an option's value."""
        if any(argument.partition("=")[0] == "--calc" for argument in args):  # as for gdal_calc, where -A is an option
            return super().parse_args(ctx, args)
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


def _refuse_with_suggestion(verb: str, arguments: Sequence[str], cause: str | None = None) -> None:
    """Raise a UsageError that shows the command which was meant. Return if no fault can be found in this one."""
    from imgops.cli.suggestions import explain

    if message := explain(verb, arguments, cause):
        raise UsageError(message.replace(_ESCAPE, "")) from None


def _print_and_exit(ctx: click.Context, text: str) -> None:
    """Print a help text, and end the program with success."""
    click.echo(text)
    ctx.exit()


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
