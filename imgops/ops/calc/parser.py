"""The formula of `calc`, from its text to a list of terms. Python's parser reads it; nothing ever executes it."""

import ast
import keyword
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import inf, nan
from typing import NoReturn

from imgops.core import option_values
from imgops.core.recipe import CalcFunction, CalcOp, ParsedFormula, Term
from imgops.errors import UsageError

MOST_CHARACTERS, MOST_LEVELS = 4000, 100

_FUNCTIONS: dict[CalcFunction, str] = {
    "abs": "x", "min": "a, b, ...", "max": "a, b, ...", "clip": "x, low, high", "where": "condition, then, otherwise",
    "round": "x", "floor": "x", "sqrt": "x", "exp": "x", "log": "x", "asinh": "x", "isnan": "x",
}  # fmt: skip
_OPERATORS: dict[type, CalcOp] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.USub: "negative", ast.UAdd: "positive", ast.And: "and", ast.Or: "or", ast.Not: "not",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le",
}  # fmt: skip
_INSTEAD = {
    "&": "use and", "|": "use or", "~": "use not", "^": "use ** for a power", "?": "use where(condition, a, b)",
    "#": "a formula has no comments", "\\": "leave it out",
}  # fmt: skip
_TEXT_OR_SIGN = re.compile(r"""".*?"|'.*?'|[^\w\s]""")
_TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep"


class _Reader:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._text, self._bytes, self._names = text, text.encode(), names
        self.terms: list[Term] = []

    def refuse(self, position: int, cause: str) -> NoReturn:
        shown = self._text[position:][:24] + "..." * (len(self._text) - position > 24)
        place = f"at character {position + 1}, {shown!r}" if shown else "at its end"
        raise UsageError(f"the formula, {place}: {cause}")

    def _refuse_node(self, node: ast.expr, cause: str) -> NoReturn:
        self.refuse(len(self._bytes[: node.col_offset].decode()), cause)

    def _typed(self, node: ast.expr) -> str:
        return self._bytes[node.col_offset : node.end_col_offset].decode()

    def _check_signs(self) -> None:
        level = 0
        for sign in _TEXT_OR_SIGN.finditer(self._text):
            level += (sign[0] == "(") - (sign[0] == ")")
            if level > MOST_LEVELS:
                self.refuse(sign.start(), _TOO_DEEP)
            if sign[0] in _INSTEAD:
                self.refuse(sign.start(), f"there is no {sign[0]}; {_INSTEAD[sign[0]]}")
        if signs := re.search(rf"(?:[-+] *|not +){{{MOST_LEVELS + 2}}}", self._text):
            self.refuse(signs.start(), _TOO_DEEP)

    def _tree(self) -> ast.expr:
        try:
            return ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            position = error.offset - 1 if error.offset and error.lineno == 1 else len(self._text)
            if self._text[position:].startswith("="):
                self.refuse(position, "use == to compare")
            self.refuse(position, re.split(r"[.;] ", error.msg)[0])  # Python's advice is about Python
        except (RecursionError, MemoryError):
            self.refuse(0, _TOO_DEEP)

    def read(self) -> None:
        """Not by recursion: a sum of many terms is a deep tree."""
        self._check_signs()
        pending, numbers = [self._tree()], dict[ast.expr, int]()
        while pending:
            node = pending[-1]
            parts = self._parts(node)
            if waiting := [part for part in parts if part not in numbers]:
                pending += reversed(waiting)
            else:
                numbers[pending.pop()] = self._add_node(node, [numbers[part] for part in parts])

    def _parts(self, node: ast.expr) -> Sequence[ast.expr]:  # noqa: RET503 - a refusal raises
        """What a node is computed from. Whatever is not listed here is refused."""
        match node:
            case ast.Constant() | ast.Name() | ast.Subscript():
                return []
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return [node.operand]
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return [node.left, node.right]
            case ast.BoolOp():
                return node.values
            case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
                return [node.left, *node.comparators]
            case ast.Call():
                self._function(node)
                return node.args
            case ast.IfExp():
                self._refuse_node(node, "there is no if; use where(condition, a, b)")
            case _:
                self._refuse_node(node, "expected only numbers, names, + - * / // % **, conditions and functions")

    def _function(self, call: ast.Call) -> CalcFunction:
        typed = self._typed(call.func)
        if not (name := next((known for known in _FUNCTIONS if known == typed), None)):
            self._refuse_node(call, f"there is no such function; there are {', '.join(_FUNCTIONS)}")
        count = len(call.args)
        if call.keywords or not (count >= 2 if name in ("min", "max") else count == len(_FUNCTIONS[name].split())):
            self._refuse_node(call, f"write it as {name}({_FUNCTIONS[name]})")
        return name

    def _add(self, term: Term) -> int:
        self.terms.append(term)
        return len(self.terms) - 1

    def _add_chain(self, op: CalcOp, args: Sequence[int]) -> int:
        """(a op b) op c, and so on."""
        result = args[0]
        for arg in args[1:]:
            result = self._add(Term(op, (result, arg)))
        return result

    def _add_node(self, node: ast.expr, args: Sequence[int]) -> int:
        match node:
            case ast.UnaryOp() | ast.BinOp():
                return self._add(Term(_OPERATORS[type(node.op)], tuple(args)))
            case ast.BoolOp():
                return self._add_chain(_OPERATORS[type(node.op)], args)
            case ast.Compare():
                links = zip(node.ops, pairwise(args), strict=True)
                return self._add_chain("and", [self._add(Term(_OPERATORS[type(op)], pair)) for op, pair in links])
            case ast.Call():
                name = self._function(node)
                return self._add_chain(name, args) if name in ("min", "max") else self._add(Term(name, tuple(args)))
        return self._add(self._leaf(node))

    def _leaf(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id="nan"):
                return Term("number", number=(nan,))
            case ast.Name():
                return Term("operand", operand=self._operand(node))
            case ast.Subscript(ast.Name() as name, ast.Constant(int() | str() as channel)):
                return Term("operand", operand=self._operand(name), channel=str(channel))
            case ast.Subscript():
                self._refuse_node(node, 'pick one channel of an operand, by its name or index: x[3], x["nir"]')
            case ast.Constant(value) if value == inf:
                self._refuse_node(node, "the number is too large")
        try:
            return Term("number", number=(option_values.fraction(self._typed(node)),))
        except ValueError as error:
            self._refuse_node(node, str(error))

    def _operand(self, node: ast.Name) -> int:
        if (name := self._typed(node)) not in self._names:
            self._refuse_node(node, f"no operand is called {name}; the operands are {', '.join(self._names)}")
        return self._names.index(name)


@lru_cache(maxsize=64)
def parse_formula(text: str, names: tuple[str, ...]) -> ParsedFormula:
    """`names` are those of the operands, each of which the formula must use."""
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name == "nan":
            raise UsageError(f"an operand cannot be called {name!r}; choose another name, such as x")
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"the formula has {len(text)} characters, and the limit is {MOST_CHARACTERS}")
    text = re.sub(r"\s", " ", text.strip())
    if not text or not text.isprintable():
        raise UsageError(f"expected a formula such as 'a - b', not {text[:40]!r}")
    reader = _Reader(text, names)
    reader.read()
    used = {term.operand for term in reader.terms if term.op == "operand"}
    if unused := [name for place, name in enumerate(names) if place not in used]:
        raise UsageError(f"the formula does not use {unused[0]}; leave that operand out")
    return ParsedFormula(names, tuple(reader.terms))
