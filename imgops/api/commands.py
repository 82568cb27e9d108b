"""`imgops.run`: a whole command, from Python."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Unpack

from imgops.api.calls import as_number, as_path, checked
from imgops.devices.denormals import keeping_denormals
from imgops.errors import UsageError
from imgops.runner import Run
from imgops.spec.options import RunOptions
from imgops.spec.result import Result
from imgops.spec.values import Numbers, PathLike


def _arguments(given: Sequence[Any]) -> Iterator[str]:
    for position, value in enumerate(given):
        if isinstance(value, str | os.PathLike):
            yield as_path(value)
        elif isinstance(value, Mapping):
            yield from (f"{name}={_one_argument(name, each)}" for name, each in value.items())
        elif position and (number := as_number(value)):
            text = ",".join(map(str, number.values))
            yield text if text.startswith("-") else f"+{text}"  # so that no file of that name gets in the way
        elif isinstance(value, list | tuple):
            yield from map(as_path, value)
        else:
            raise UsageError("imgops.run takes paths and numbers; the other functions take arrays")


def _one_argument(name: str, value: Any) -> str:
    _, *arguments = _arguments([name, value])
    if len(arguments) != 1:
        raise UsageError(f"{name} must be one path or number; for several files, give their folder or a pattern")
    return arguments[0]


@keeping_denormals
def run(
    verb: str,
    *operands: PathLike | Sequence[PathLike] | Numbers | Mapping[str, PathLike | Numbers],
    **options: Unpack[RunOptions],
) -> list[Result]:
    """Do what `imgops VERB OPERANDS...` does, and give a Result for each file or pair.

    `calc` takes its formula and then a mapping of names, as in run("calc", "a - b", {"a": "x/", "b": 5}, output="y/").
    A plan that is refused raises. A bad file does not: look at each result's `status`.
    """
    if verb in ("info", "read", "write"):
        raise UsageError(f"imgops.run has no verb {verb!r}")
    resolved, parsed = checked(verb, RunOptions, options)
    with (
        Run(verb if verb == "accept" else resolved, list(_arguments(operands)), parsed) as planned,
        closing(planned.results()) as results,
    ):
        return list(results)
