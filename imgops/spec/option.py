"""What an option is: its parser, default and help, and the verbs that it applies to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imgops.spec import values

# `compare` is the verb "mask" with --op, and otherwise "verdict". "arithmetic" stands for all the verbs of A op B.
ARITHMETIC = ("arithmetic",)
COMPARING = ("mask", "verdict")
PAIRING = (*ARITHMETIC, *COMPARING)
STORING = (*ARITHMETIC, "normalize", "combine", "calc")
WRITING = (*STORING, "mask")
COMPUTING = (*WRITING, "verdict")
READING = (*COMPUTING, "info", "read")
MEASURING_METHODS = ("minmax", "zscore", "l1", "l2", "max", "lcn")


class Option(NamedTuple):
    verbs: tuple[str, ...]
    help: str
    parse: Callable[[Any], Any] = values.switch
    metavar: str | None = None  # None for a switch
    default: Any = None
    choices: tuple[str, ...] = ()
    short: str | None = None
    repeatable: bool = False
    methods: tuple[str, ...] = ()  # if it applies to only some of normalize's


def choice(
    verbs: tuple[str, ...], help: str, choices: Sequence[str], default: str | None = None, methods: tuple[str, ...] = ()
) -> Option:
    def parse(value: Any) -> str:
        # A numpy type names itself, so dtype=np.uint8 works. PyTorch's puts "torch." before its name.
        text = str(getattr(value, "__name__", value)).lower().removeprefix("torch.").lstrip(".")
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    metavar = "|".join(choices)
    if len(metavar) > 24:
        metavar, help = "NAME", f"{help} One of {', '.join(choices)}."
    return Option(verbs, help, parse, metavar, default, tuple(choices), methods=methods)


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")
