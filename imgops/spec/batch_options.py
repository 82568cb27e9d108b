"""The options of commands on files and folders, which the array functions do not take."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from imgops.spec import values
from imgops.spec.option import COMPUTING, MEASURING_METHODS, PAIRING, WRITING, Option, choice
from imgops.spec.values import PathLike


# fmt: off
class BatchOptions(TypedDict, total=False):
    output: Annotated[PathLike, Option(
        COMPUTING, "The file or folder to write; - for standard output.", values.path, "PATH", short="o")]
    skip_existing: Annotated[bool, Option(WRITING, "Resume: keep the outputs that are whole and up to date.")]
    suffix: Annotated[str | Sequence[str], Option(
        (*PAIRING, "calc"), "Set this ending of a name aside for pairing. Repeatable.", values.texts, "TEXT", (),
        repeatable=True)]
    unpaired: Annotated[str, choice(
        (*PAIRING, "calc"), "What a file without a partner does. allow-added passes those of B in a verdict.",
        ("fail", "skip", "allow-added"), "fail")]
    include: Annotated[str | Sequence[str], Option(
        (*COMPUTING, "info"), "Take only the files whose relative path or name matches. Repeatable.", values.texts,
        "GLOB", (), repeatable=True)]
    exclude: Annotated[str | Sequence[str], Option(
        (*COMPUTING, "info"), "Leave out the files that match, even if included. Repeatable.", values.texts, "GLOB",
        (), repeatable=True)]
    rules: Annotated[PathLike, Option(
        ("verdict",), "Set options for some pairs by the rules in this TOML file.", values.path, "FILE")]
    prune: Annotated[bool, Option(("accept",), "Remove the baselines that NEW lacks.")]
    lag: Annotated[int, Option(
        PAIRING, "Take no B: use the frame N before each one in a folder or stack.", values.whole(1), "N")]
    shared: Annotated[bool, Option(
        ("normalize", "info"), "Take one set of statistics over all the files.", methods=MEASURING_METHODS)]
    report: Annotated[PathLike | Sequence[PathLike], Option(
        ("verdict",), "Write an HTML report, or Markdown if the name ends in .md. Repeatable.", values.texts, "PATH",
        (), repeatable=True)]
    junit: Annotated[PathLike, Option(("verdict",), "Write a JUnit XML report.", values.path, "PATH")]
    dry_run: Annotated[bool, Option(COMPUTING, "Print the plan, and write nothing.")]
    scheduler: Annotated[str, Option(COMPUTING, "Run the batch on this Dask cluster.", values.path, "ADDRESS")]


class TerminalOptions(TypedDict, total=False):
    json: Annotated[bool, Option((*COMPUTING, "info"), "Print one JSON object a line for each result.")]
    quiet: Annotated[bool, Option(COMPUTING, "Print only errors.", short="q")]
# fmt: on
