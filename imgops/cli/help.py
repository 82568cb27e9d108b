"""Lays out the two kinds of help: `-h`, which fits on one screen, and `--help`, which has every option."""

import click

from imgops.commands.command import Command
from imgops.core.keywords import Option, flag

_SHORT_WIDTH = 80
_MOST_CHOICES_LISTED = 10  # in -h
# The sections of --help, with the names of their options. All other options come first, under "Options".
_SECTIONS = {
    "Images that do not line up": "fit crop gray luma align match",
    "Masks": "op true_value reduce",
    "Output": "output overwrite skip_existing format compression quality strip nodata report junit verify json quiet",
    "Reading": "select page mixed ignore_metadata layout alpha_channel raw palette_index no_orient no_geo max_pixels",
    "Folders": "include exclude suffix unpaired lag shared",
    "Neural networks": "activation quant_a quant_b quant_out quant_axis",
    "Running": "dry_run jobs device scheduler",
}


def short_help(command: Command, usage: str) -> str:
    """Return the text of -h: what the verb does, its examples and its common options."""
    assert command.help
    formatter = click.HelpFormatter(width=_SHORT_WIDTH)
    formatter.write_usage(f"imgops {command.name}", f"[OPTIONS] {usage}")
    formatter.write_paragraph()
    formatter.write_text(command.help.summary)
    write_examples(command, formatter)
    with formatter.section("Common options"):
        formatter.write_dl([_short_row(name, command.options[name]) for name in command.help.common_options])
    formatter.write_paragraph()
    formatter.write_text(f"imgops {command.name} --help lists all the options.")
    return formatter.getvalue().rstrip()


def _short_row(name: str, option: Option) -> tuple[str, str]:
    """Return an option's spelling, and the first sentence of its help followed by any choices."""
    spelling = f"-{option.short}, {flag(name)}" if option.short else flag(name)
    if option.metavar:
        spelling += " NAME" if option.choices and "|" in option.metavar else f" {option.metavar}"
    text = option.help.partition(". ")[0].rstrip(".")
    names_its_choices = all(f"({choice})" in text for choice in option.choices)
    if not names_its_choices and len(option.choices) <= _MOST_CHOICES_LISTED:
        text += f": {', '.join(option.choices)}"
    return spelling, f"{text}."


def write_examples(command: Command, formatter: click.HelpFormatter) -> None:
    """Write the verb's examples. They are never wrapped, so that they can be copied."""
    assert command.help
    with formatter.section("Examples"):
        for purpose, arguments in command.help.examples:
            formatter.write(f"  # {purpose}\n  imgops {command.name} {arguments}\n")


def write_sections(rows_by_name: dict[str, tuple[str, str]], formatter: click.HelpFormatter) -> None:
    """Write the options of --help in sections, given each one's spelling and text by its keyword."""
    sections = {}
    for title, names in _SECTIONS.items():
        sections[title] = [rows_by_name.pop(name) for name in names.split() if name in rows_by_name]
    for title, rows in {"Options": list(rows_by_name.values()), **sections}.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
