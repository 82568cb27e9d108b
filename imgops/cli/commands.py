"""One thin function for each verb: it declares, and hands over."""

from collections.abc import Callable
from typing import Any

import click

from imgops.cli.params import FormulaCommand, VerbCommand, complete_path
from imgops.resolve import rules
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


def _verb(metavar: str, kind: type[VerbCommand] = VerbCommand) -> Callable[[Callable[..., int]], click.Command]:
    operands = click.argument("operands", nargs=-1, required=True, metavar=metavar, shell_complete=complete_path)
    return lambda function: imgops.command(cls=kind, no_args_is_help=True)(operands(function))


def _run(command: str, operands: tuple[str, ...], given: dict[str, Any]) -> int:
    from imgops.cli.execute import execute  # late, to keep it out of --help

    verb, options = rules.check(command, given)
    return execute(command if command == "accept" else verb, operands, options)


@_verb("A... B")
def absdiff(operands: tuple[str, ...], **given: Any) -> int:
    """The absolute difference of A and B.

    \b
    Example:
      imgops absdiff before.png after.png -o diff.png --verify
    """
    return _run("absdiff", operands, given)


@_verb("A... B")
def subtract(operands: tuple[str, ...], **given: Any) -> int:
    """Subtract B from A.

    \b
    Examples:
      imgops subtract lights/ dark.tif -o clean/
      imgops subtract a.png b.png --dtype int16 -o signed.tif
    """
    return _run("subtract", operands, given)


@_verb("A... B")
def multiply(operands: tuple[str, ...], **given: Any) -> int:
    """Multiply A by a weight, a mask or a number.

    An 8- or 16-bit B is a weight, whose white means 1. Use --scale 1 for the plain product.

    \b
    Examples:
      imgops multiply photos/ masks/ --suffix _mask -o cutouts/
      imgops multiply photo.png 1.1,1,0.9 -o warmer.png
    """
    return _run("multiply", operands, given)


@_verb("A... B")
def add(operands: tuple[str, ...], **given: Any) -> int:
    """Add B to A.

    \b
    Example:
      imgops add a.png b.png --scale 1/2 -o mean.png
    """
    return _run("add", operands, given)


@_verb("A... B")
def divide(operands: tuple[str, ...], **given: Any) -> int:
    """Divide A by B.

    Integers give floats, unless B is a number.

    \b
    Example:
      imgops divide red.tif green.tif -o ratio.tif
    """
    return _run("divide", operands, given)


@_verb("A... B")
def compare(operands: tuple[str, ...], **given: Any) -> int:
    """Say whether B equals A, or write a mask with --op.

    A verdict exits 0 for equal and 1 for different, and -o writes a highlight of each pair that fails.

    \b
    Examples:
      imgops compare expected/ actual/ --report report.html
      imgops compare frame.tif 1200 --op gt -o mask.png
    """
    return _run("compare", operands, given)


@_verb("BASELINE NEW")
def accept(operands: tuple[str, ...], **given: Any) -> int:
    """Make the new pictures the baselines.

    Each file of the folder NEW that is added or fails the verdict is copied into the folder BASELINE. It takes the
    options of compare, and is the one command that replaces an input.

    \b
    Examples:
      imgops accept baseline/ shots/ --include 'billing*'
      imgops accept baseline/ shots/ --prune --dry-run
    """
    return _run("accept", operands, given)


@_verb("A...")
def combine(operands: tuple[str, ...], **given: Any) -> int:
    """Make one picture of many, sample by sample.

    It reduces all the files to one; with --along, or given one stack, it reduces each along an axis.

    \b
    Examples:
      imgops combine darks/ --method median -o master.fits
      imgops combine stacks/ --method max --along z -o projections/
    """
    return _run("combine", operands, given)


@_verb("FORMULA NAME=OPERAND...", FormulaCommand)
def calc(operands: tuple[str, ...], **given: Any) -> int:
    """Compute a formula over files, folders and numbers.

    The formula has + - * / // % **, comparisons, and, or, not, x[3] or x["nir"] for a channel, the constant nan, and
    abs, min, max, clip, where, round, floor, sqrt, exp, log, asinh and isnan. Nothing wraps on the way. The first
    operand that is no number gives the metadata and the outputs' names.

    \b
    Examples:
      imgops calc '(n - r) / (n + r)' n=B08.tif r=B04.tif -o ndvi.tif
      imgops calc 'where(abs(f - bg) > 25, f, 0)' f=frames/ bg=background.png -o moving/
    """
    return _run("calc", operands, given)


@_verb("A...")
def normalize(operands: tuple[str, ...], **given: Any) -> int:
    """Stretch, standardize or correct A.

    \b
    Examples:
      imgops normalize frames/ --percentile 1,99 --shared --dtype uint8 -o view/
      imgops normalize act.npy --method lrn --layout nchw -o out.npy
    """
    return _run("normalize", operands, given)


@_verb("FILE...")
def info(operands: tuple[str, ...], **given: Any) -> int:
    """Show each file's format, shape, type, range and metadata.

    \b
    Example:
      imgops info frame.tif
    """
    from imgops.cli.info import info

    return info(operands, rules.check("info", given)[1])
