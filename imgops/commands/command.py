"""`Command`: all that imgops knows about one verb. `registry.py` lists the commands."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from imgops.commands import option_checks
from imgops.commands.help_texts import Help
from imgops.core.keywords import ALL_OPTIONS, Option, declared_options, flag, parse_options
from imgops.core.options import Options
from imgops.core.params import ArithmeticVerb
from imgops.errors import UsageError

if TYPE_CHECKING:
    from imgops.commands.run import Run
    from imgops.ops.base import Operation

CommandName = (
    ArithmeticVerb
    | Literal["compare", "verdict", "accept", "combine", "calc", "normalize", "convert", "info", "read", "write"]
)

# The positional arguments that a command takes.
OperandSyntax = Literal[
    "a_and_b",  # one of them may be a number
    "only_a",
    "frames",  # many images that give one result
    "formula",  # followed by its operands, by name
    "two_folders",
    "files",
]


class Command:
    """A verb of the command line, of the Python API, or of both."""

    def __init__(
        self,
        name: CommandName,
        operands: OperandSyntax,
        keywords: type,
        load_operation: Callable[[Options], "Operation[Any]"],
        *,
        file_options: tuple[str, ...] = (),
        check: Callable[[Options], None] | None = None,
        load_run_class: Callable[[], type["Run"]] | None = None,
        without_op: "Command | None" = None,
        can_preload: bool = True,
        takes_number_as_a: bool = True,
        option_variants: type | None = None,
        help: Help | None = None,
    ) -> None:
        self.name = name
        self.operands = operands
        self.keywords = keywords  # the class in `core.keywords` that lists the options of its Python function
        self.load_operation = load_operation  # a function that imports and returns the Operation for the given options
        self.file_options = file_options  # the further options that only the command line and `imgops.run` take
        self.check = check  # refuses combinations of options that only this command has
        self.load_run_class = (
            load_run_class  # a function that imports and returns its Run class; None for info, read and write
        )
        self.without_op = without_op  # what runs in its place when --op is not given: for `compare`, the verdict
        self.can_preload = can_preload  # `imgops.preload` takes this verb
        self.takes_number_as_a = takes_number_as_a
        # a class in `core.keywords` that declares some of `file_options` in another way than other commands have them
        self.option_variants = option_variants
        self.help = help  # a command without help is not on the command line

    @cached_property
    def own_options(self) -> dict[str, Option]:
        """The declarations of the options that apply to this command, by keyword."""
        options = declared_options(self.keywords) | {name: ALL_OPTIONS[name] for name in self.file_options}
        return options | declared_options(self.option_variants) if self.option_variants else options

    @cached_property
    def options(self) -> dict[str, Option]:
        """The declarations of all the options that can be given: its own, and those of `without_op`."""
        return self.own_options | (self.without_op.own_options if self.without_op else {})

    def require_number_as_a(self) -> None:
        """Raise a UsageError unless A may be a number."""
        if not self.takes_number_as_a:
            raise UsageError("A is the reference of a verdict, so it must be an image; put the number last")

    def parse(self, arguments: Mapping[str, Any]) -> tuple["Command", Options]:
        """Parse the options, and refuse those that do not apply or do not go together.

        Return the command to run and the parsed options. The command is `without_op` if there is one and --op is not
        given, and otherwise this one.
        """
        for name, value in arguments.items():
            if name not in self.options and value is not None and value is not False:
                raise UsageError(f"{flag(name)} does not apply to {self.name}")
        options = parse_options({name: arguments[name] for name in arguments if name in self.options}, self.options)

        meant = self
        if self.without_op:
            meant = self if options.op else self.without_op
            for name in options.given:
                if name not in meant.own_options:
                    with_op, without_op = f"{self.name} --op", f"{self.name} without --op"
                    this, other = (with_op, without_op) if options.op else (without_op, with_op)
                    raise UsageError(f"{flag(name)} does not apply to {this}; it is for {other}")
        if self.check:
            self.check(options)
        if options.along and not options.lag and "lag" in self.options:
            raise UsageError("--along says where --lag runs, so it needs --lag")
        option_checks.check_combinations(options)
        return meant, options
