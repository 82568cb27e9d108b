"""Rewrites a command line that imgops does not take into one that it does, to be shown in the error.

People type what they know from ImageMagick, OpenCV and gdal_calc: `imgops convert a.png -negate out.png`. `explain`
sorts such a line into a verb, operands and options, replaces each word that `commands/other_tools.py` lists, and gives
the result with the user's own file names. Nothing is ever run on a guess. This module is loaded only after a mistake.
"""

import os
import re
import shlex
from collections import deque
from collections.abc import Sequence
from difflib import get_close_matches
from string import ascii_lowercase

from imgops.commands import other_tools
from imgops.commands.arguments import looks_like_output
from imgops.commands.command import Command
from imgops.commands.other_tools import Equivalent, lookup_key
from imgops.commands.registry import COMMANDS, find_verb
from imgops.core.inputs import InputFile
from imgops.core.keywords import ALL_OPTIONS, flag
from imgops.core.option_parsers import geometry_as_rectangle, is_numbers
from imgops.core.options import ReadOptions
from imgops.errors import ImgopsError
from imgops.io.formats import read_header

_NO_OUTPUT = "null:"  # ImageMagick's way to ask for none
_CHOOSERS = ("method", "op", "metrics")  # options whose values people also type as options
_SHORT_FLAGS = {f"-{option.short}": name for name, option in ALL_OPTIONS.items() if option.short}


class _NoEquivalent(Exception):
    """A word of the command line cannot be rewritten. The message says why."""


class _Rewrite:
    """A command line while it is being rewritten."""

    def __init__(self, verb: str, arguments: Sequence[str]) -> None:
        self.command = find_verb(verb)
        self.equivalent: Equivalent | None = None  # what takes the verb's place, if that is another tool's word
        self.operands: list[str] = []
        self.options: list[tuple[str, str | None]] = []  # each keyword, with its value if it takes one
        self.causes: list[str] = []  # why the line as typed is refused
        self._operator_values: list[str] = []  # such as the 50% of -threshold 50%
        self._formula: str | None = None  # that of gdal_calc's --calc
        self._range: dict[str, str] = {}  # the values of --min and --max

        if self.command is None:
            self._replace_verb(verb)
        self._remaining = deque(arguments)
        while self._remaining:
            word = self._remaining.popleft()
            if word == "--":
                self.operands += self._remaining
                break
            if re.match(r"--?[A-Za-z]", word) and not is_numbers(word):
                self._read_option(word)
            elif word != _NO_OUTPUT:
                self.operands.append(word)
        self._find_output()

    def _replace_verb(self, verb: str) -> None:
        """Choose the command for a verb that imgops does not have."""
        key = lookup_key(verb)
        self.causes.append(f"there is no verb {verb}")
        if key in other_tools.OUT_OF_SCOPE:
            raise _NoEquivalent(f"there is no verb {verb}: {other_tools.OUT_OF_SCOPE[key]}")
        if key in other_tools.EQUIVALENTS:
            self._use(other_tools.EQUIVALENTS[key])
            return
        verbs = [name for name, command in COMMANDS.items() if command.help]
        if not (matches := get_close_matches(key, verbs, n=1, cutoff=0.75)):
            raise _NoEquivalent(f"there is no verb {verb}; choose from {', '.join(sorted(verbs))}")
        self.command = find_verb(matches[0])

    def _use(self, equivalent: Equivalent) -> None:
        """Make this the command that is suggested."""
        self.equivalent = equivalent
        self.command = find_verb(equivalent.command.split()[0])

    def _take_value(self, attached: str = "") -> str:
        """Return an option's value: the one after its "=", or else the next word."""
        return attached or (self._remaining.popleft() if self._remaining else "VALUE")

    def _read_option(self, word: str) -> None:
        """Record one option with its values, in imgops' words."""
        assert self.command
        spelling, _, attached = word.partition("=")
        own = _SHORT_FLAGS.get(spelling) or next(
            (name for name in self.command.options if flag(name) == spelling), None
        )
        if own:
            self._add_option(own, attached)
        elif re.fullmatch(r"-[fq]*(j\d+|o.*[./].*)?", word):  # short options that are written together, or with a value
            self.options.append((word, None))
        else:
            self.causes.append(f"there is no option {spelling}")
            self._replace_option(spelling, attached)

    def _replace_option(self, spelling: str, attached: str) -> None:
        """Record what imgops has in place of an option that it lacks, or raise _NoEquivalent."""
        assert self.command
        key, options = lookup_key(spelling), self.command.options
        if self._read_special_option(key, spelling, attached):
            return
        is_operator = key in other_tools.OPERATOR_VALUE_COUNTS
        if key in other_tools.NEEDLESS_OPTIONS:
            self.causes[-1] += ", and none is needed" if key in ("r", "recursive", "stats") else ""
            for _ in range(other_tools.NEEDLESS_OPTIONS[key]):
                self._take_value(attached)
        elif key in other_tools.OUT_OF_SCOPE:
            raise _NoEquivalent(f"there is no option {spelling}: {other_tools.OUT_OF_SCOPE[key]}")
        elif chooser := next((name for name in _CHOOSERS if name in options and key in options[name].choices), None):
            self.options.append((chooser, key))  # --median for --method median
        elif key in other_tools.OPTION_ADVICE and not (is_operator and self._template == other_tools.PLAIN_CONVERSION):
            raise _NoEquivalent(f"{self.command.name} has no option {spelling}; {other_tools.OPTION_ADVICE[key]}")
        elif ours := other_tools.find_our_option(spelling, options):
            self._add_option(ours, attached)
        elif is_operator:
            self._read_operator(key, spelling)
        else:
            verbs = [
                name for name, command in COMMANDS.items() if command.help and key in map(lookup_key, command.options)
            ]
            where = f", but {' and '.join(verbs)} has" if len(verbs) == 1 else ""
            name = self.command.name
            raise _NoEquivalent(f"{name} has no option {spelling}{where}; imgops {name} --help lists those that it has")

    def _add_option(self, name: str, attached: str) -> None:
        """Record one of imgops' options, and read its value if it takes one."""
        value = self._take_value(attached) if ALL_OPTIONS[name].metavar else None
        if name == "metrics" and value:
            value = other_tools.METRICS.get(value.lower(), value.lower())
            if value is None:
                return
        if name == "crop" and value:
            value = geometry_as_rectangle(value) or value
        if name == "dtype" and value:
            value = value.lower().replace("byte", "uint8")  # GDAL's names
        self.options.append((name, value))

    def _read_special_option(self, key: str, spelling: str, attached: str) -> bool:
        """Record an option that is more than another name for one of imgops'. Return whether it is such an option."""
        assert self.command
        options = self.command.options
        if self.command.operands == "formula" and re.fullmatch("-[A-Z]", spelling):  # gdal_calc's -A FILE
            self.operands.append(f"{spelling[1]}={self._take_value(attached)}")
        elif self.command.operands == "formula" and key == "calc":
            self._formula = self._take_value(attached)
        elif key in ("min", "max") and "to" in options:
            self._range[key] = self._take_value(attached)
        else:
            return False
        return True

    def _read_operator(self, key: str, spelling: str) -> None:
        """Choose the command for one of ImageMagick's operators, such as `-evaluate multiply 2`."""
        values = [self._take_value() for _ in range(other_tools.OPERATOR_VALUE_COUNTS[key])]
        if key in other_tools.OPERATORS_WITH_A_METHOD:
            spelling, key = f"{spelling} {values[0]}", lookup_key(values.pop(0))
        if self._template != other_tools.PLAIN_CONVERSION:
            raise _NoEquivalent(f"{spelling} would be a second operation; run a command for each, or use imgops calc")
        if key not in other_tools.EQUIVALENTS:
            raise _NoEquivalent(f"imgops has nothing like {spelling}; write it as a formula for imgops calc")
        self._use(other_tools.EQUIVALENTS[key])
        self._operator_values = values

    def _find_output(self) -> None:
        """Move an output that was given as the last operand to -o, or supply one if the command needs it."""
        assert self.command
        given = {name for name, _ in self.options}
        if "output" not in self.command.options or "output" in given or any(name.startswith("-o") for name in given):
            return
        least_inputs = 2 if self.equivalent is None and self.command.operands in ("a_and_b", "formula") else 1
        if len(self.operands) > least_inputs - ("lag" in given) and looks_like_output(self.operands[-1]):
            output = self.operands.pop()
            self.causes.append(f"{output} does not exist, and an output goes after -o")
            self.options.append(("output", output))
        elif (self.command.without_op is None or "op" in given or "--op" in self._template) and "dry_run" not in given:
            self.causes.append(
                f"{self.command.name} needs -o with the file or folder to write, or - for standard output"
            )
            self.options.append(("output", "out/"))

    @property
    def _template(self) -> str:
        """The command with placeholders for its operands."""
        assert self.command
        return self.equivalent.command if self.equivalent else f"{self.command.name} {{all}}"

    def words(self) -> list[str]:
        """Return the arguments of the suggested command."""
        operands = [*self.operands, *self._operator_values]
        if self.command and self.command.operands == "formula" and "{all}" in self._template:
            operands = _name_formula_operands(operands if self._formula is None else [self._formula, *operands])
        numbers = [word for word in operands if is_numbers(word) and not os.path.lexists(word)]
        files = [word for word in operands if word not in numbers]
        a, b, *_ = *files, *["a.png", "b.png"][len(files) :]
        numbers = _complete_numbers(numbers, self.equivalent.default_numbers if self.equivalent else ())

        lists = {"{all}": operands, "{files}": files or [a]}
        white = _full_scale(a) if "{white}" in self._template else None
        words = []
        for word in shlex.split(self._template):
            words += lists[word] if word in lists else [word.format(*numbers, a=a, b=b, white=white)]
        if self._range:
            words += ["--to", f"{self._range.get('min', 0)},{self._range.get('max', 255)}"]
        for name, value in self.options:
            words.append(_shortest_spelling(name))
            words += [] if value is None else [value]
        return words


def _full_scale(path: str) -> int:
    """Return the value that means white in a file. For a folder, or a file that cannot be read, assume 8 bits."""
    try:
        return read_header(InputFile(path, path), ReadOptions()).spec.full_scale
    except ImgopsError:
        return 255


def _shortest_spelling(name: str) -> str:
    """Return how an option is typed, given its keyword. A word that is typed already is returned as it is."""
    if name.startswith("-"):
        return name
    short = ALL_OPTIONS[name].short
    return f"-{short}" if short else flag(name)


def _complete_numbers(numbers: Sequence[str], defaults: Sequence[str]) -> list[str]:
    """Return the numbers for a template. Of a blend's two weights, the second is what the first leaves."""
    if len(defaults) == 2 and numbers:
        weights = [f"{float(text[:-1]) / 100:g}" if re.fullmatch(r"[\d.]+%", text) else text for text in numbers]
        return [*weights, f"(1 - {weights[0]})"]
    return [*numbers, *defaults[len(numbers) :]]


def _name_formula_operands(arguments: Sequence[str]) -> list[str]:
    """Return a formula and its operands, with the formula's own names for those that were given without one."""
    formula, *operands = arguments or [""]
    if not formula or not all(
        "=" in operand or is_numbers(operand) or os.path.lexists(operand) for operand in operands
    ):
        raise _NoEquivalent(
            "give one formula in quotes, and then its operands: imgops calc 'a - b' a=one.png b=two.png -o out.tif"
        )
    variables = dict.fromkeys(re.findall(r"(?<![\w.\"'])([A-Za-z_]\w*)\b(?!\s*\()", formula))
    taken = {operand.partition("=")[0] for operand in operands} | {"and", "or", "not", "nan"}
    free = [name for name in variables if name not in taken]
    names = iter([*(sorted(free) if all(len(name) == 1 for name in free) else free), *ascii_lowercase])
    return [formula, *(operand if "=" in operand else f"{next(names, 'x')}={operand}" for operand in operands)]


def explain(verb: str, arguments: Sequence[str], cause: str | None = None) -> str | None:
    """Return why a command line is refused, with the command that does what was meant, or None if it finds no fault.

    `cause` is a fault that the caller has found. It is given if this function finds no other.
    """
    try:
        rewrite = _Rewrite(verb, arguments)
        first_cause = next(iter(rewrite.causes), cause)
        return first_cause and f"{first_cause}; try: imgops {shlex.join(rewrite.words())}"
    except _NoEquivalent as error:
        return f"{cause}; {error}" if cause else str(error)


def is_other_tools_option(word: str, command: Command) -> bool:
    """Return whether a word with one dash, such as -format, is a long option and not several short ones."""
    key = lookup_key(word)
    tables = (other_tools.OPERATOR_VALUE_COUNTS, other_tools.NEEDLESS_OPTIONS, other_tools.OUT_OF_SCOPE)
    return any(key in table for table in tables) or other_tools.find_our_option(word, command.options) is not None
