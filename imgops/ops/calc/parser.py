"""Parses the formula of `calc` from its text into a list of terms.

Python's `ast` module reads the text, and nothing ever executes it. Each node of the tree must be of a known kind, and
becomes a `Term` that refers to its arguments by their indices earlier in the list.
"""

import ast
import keyword
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import inf, nan
from typing import NoReturn

from imgops.core import option_parsers
from imgops.core.params import CalcFunction, CalcOp, ParsedFormula, Term
from imgops.errors import UsageError

_MAX_CHARACTERS = 4000
_MAX_NESTING = 100
_EXCERPT_LENGTH = 24  # how many characters of the formula a message shows

_FUNCTION_PARAMETERS: dict[CalcFunction, str] = {
    "abs": "x", "min": "a, b, ...", "max": "a, b, ...", "clip": "x, low, high", "where": "condition, then, otherwise",
    "round": "x", "floor": "x", "sqrt": "x", "exp": "x", "log": "x", "asinh": "x", "isnan": "x",
}  # fmt: skip
_VARIADIC_FUNCTIONS = ("min", "max")
_OPERATORS: dict[type, CalcOp] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.USub: "negative", ast.UAdd: "positive", ast.And: "and", ast.Or: "or", ast.Not: "not",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le",
}  # fmt: skip
_ADVICE_FOR_SYMBOL = {
    "&": "use and", "|": "use or", "~": "use not", "^": "use ** for a power", "?": "use where(condition, a, b)",
    "#": "a formula has no comments", "\\": "leave it out",
}  # fmt: skip
_STRING_OR_SYMBOL = re.compile(r"""".*?"|'.*?'|[^\w\s]""")  # strings match whole, so symbols inside them do not
_TOO_DEEP = f"it is nested more than {_MAX_NESTING} levels deep"


@lru_cache(maxsize=64)
def parse_formula(text: str, names: tuple[str, ...]) -> ParsedFormula:
    """Return the parsed formula, or raise a UsageError. The formula must use each operand in `names`."""
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name == "nan":
            raise UsageError(f"an operand cannot be called {name!r}; choose another name, such as x")
    if len(text) > _MAX_CHARACTERS:
        raise UsageError(f"the formula has {len(text)} characters, and the limit is {_MAX_CHARACTERS}")
    text = re.sub(r"\s", " ", text.strip())
    if not text or not text.isprintable():
        raise UsageError(f"expected a formula such as 'a - b', not {text[:40]!r}")

    terms = _FormulaParser(text, names).parse()

    used = {term.operand for term in terms if term.op == "operand"}
    for index, name in enumerate(names):
        if index not in used:
            raise UsageError(f"the formula does not use {name}; leave that operand out")
    return ParsedFormula(names, terms)


class _FormulaParser:
    """Turns one line of text into terms, and says where in the text any mistake is."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._text = text
        self._utf8 = text.encode()  # the column offsets of `ast` count bytes
        self._names = names
        self._terms: list[Term] = []

    def parse(self) -> tuple[Term, ...]:
        """Return the terms, each after its arguments, so that the last is the result."""
        self._check_symbols_and_nesting()
        term_indices: dict[ast.expr, int] = {}
        pending = [self._parse_tree()]
        while pending:  # not by recursion, because a sum of many terms is a deep tree
            node = pending[-1]
            children = self._children_of(node)
            if unvisited := [child for child in children if child not in term_indices]:
                pending += reversed(unvisited)
            else:
                pending.pop()
                term_indices[node] = self._add_node(node, [term_indices[child] for child in children])
        return tuple(self._terms)

    def _check_symbols_and_nesting(self) -> None:
        """Raise a UsageError for a symbol that formulas do not have, or for too many nested brackets or signs."""
        depth = 0
        for match in _STRING_OR_SYMBOL.finditer(self._text):
            symbol = match[0]
            if symbol == "(":
                depth += 1
            elif symbol == ")":
                depth -= 1
            if depth > _MAX_NESTING:
                self._refuse_at(match.start(), _TOO_DEEP)
            if symbol in _ADVICE_FOR_SYMBOL:
                self._refuse_at(match.start(), f"there is no {symbol}; {_ADVICE_FOR_SYMBOL[symbol]}")
        if unary_operators := re.search(rf"(?:[-+] *|not +){{{_MAX_NESTING + 2}}}", self._text):
            self._refuse_at(unary_operators.start(), _TOO_DEEP)

    def _parse_tree(self) -> ast.expr:
        """Return Python's syntax tree of the text, or raise a UsageError."""
        try:
            return ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            position = error.offset - 1 if error.offset and error.lineno == 1 else len(self._text)
            if self._text[position:].startswith("="):
                self._refuse_at(position, "use == to compare")
            first_clause = re.split(r"[.;] ", error.msg)[0]  # the rest is advice about Python
            self._refuse_at(position, first_clause)
        except (RecursionError, MemoryError):
            self._refuse_at(0, _TOO_DEEP)

    def _children_of(self, node: ast.expr) -> Sequence[ast.expr]:  # noqa: RET503 - a refusal raises
        """Return the nodes that a node is computed from. Raise a UsageError for any kind that is not listed here."""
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
                self._check_call(node)
                return node.args
            case ast.IfExp():
                self._refuse_node(node, "there is no if; use where(condition, a, b)")
            case _:
                self._refuse_node(node, "expected only numbers, names, + - * / // % **, conditions and functions")

    def _check_call(self, call: ast.Call) -> CalcFunction:
        """Return the name of the function that is called. Raise a UsageError if it is unknown or called wrongly."""
        typed = self._text_of(call.func)
        name = next((known for known in _FUNCTION_PARAMETERS if known == typed), None)
        if name is None:
            self._refuse_node(call, f"there is no such function; there are {', '.join(_FUNCTION_PARAMETERS)}")

        parameters = _FUNCTION_PARAMETERS[name]
        count = len(call.args)
        count_is_right = count >= 2 if name in _VARIADIC_FUNCTIONS else count == len(parameters.split())
        if call.keywords or not count_is_right:
            self._refuse_node(call, f"write it as {name}({parameters})")
        return name

    def _add_node(self, node: ast.expr, args: Sequence[int]) -> int:
        """Append the terms of a node whose children are the terms `args`, and return the index of its result."""
        match node:
            case ast.UnaryOp() | ast.BinOp():
                return self._add_term(Term(_OPERATORS[type(node.op)], tuple(args)))
            case ast.BoolOp():
                return self._add_chain(_OPERATORS[type(node.op)], args)
            case ast.Compare():  # a < b < c means a < b and b < c
                links = zip(node.ops, pairwise(args), strict=True)
                comparisons = [self._add_term(Term(_OPERATORS[type(op)], pair)) for op, pair in links]
                return self._add_chain("and", comparisons)
            case ast.Call():
                name = self._check_call(node)
                if name in _VARIADIC_FUNCTIONS:
                    return self._add_chain(name, args)
                return self._add_term(Term(name, tuple(args)))
        return self._add_term(self._parse_leaf(node))

    def _add_term(self, term: Term) -> int:
        """Append a term and return its index."""
        self._terms.append(term)
        return len(self._terms) - 1

    def _add_chain(self, op: CalcOp, args: Sequence[int]) -> int:
        """Append the terms of (a op b) op c and so on, and return the index of the result."""
        result = args[0]
        for arg in args[1:]:
            result = self._add_term(Term(op, (result, arg)))
        return result

    def _parse_leaf(self, node: ast.expr) -> Term:
        """Return the term for a number, an operand or one channel of an operand."""
        match node:
            case ast.Name(id="nan"):
                return Term("number", number=(nan,))
            case ast.Name():
                return Term("operand", operand=self._operand_index(node))
            case ast.Subscript(ast.Name() as name, ast.Constant(int() | str() as channel)):
                return Term("operand", operand=self._operand_index(name), channel=str(channel))
            case ast.Subscript():
                self._refuse_node(node, 'pick one channel of an operand, by its name or index: x[3], x["nir"]')
            case ast.Constant(value) if value == inf:
                self._refuse_node(node, "the number is too large")
        try:  # from the text, so that 0.1 is exactly a tenth
            return Term("number", number=(option_parsers.parse_number(self._text_of(node)),))
        except ValueError as error:
            self._refuse_node(node, str(error))

    def _operand_index(self, node: ast.Name) -> int:
        """Return the index of the operand with this name, or raise a UsageError."""
        name = self._text_of(node)
        if name not in self._names:
            self._refuse_node(node, f"no operand is called {name}; the operands are {', '.join(self._names)}")
        return self._names.index(name)

    def _text_of(self, node: ast.expr) -> str:
        """Return a node's text as it was typed."""
        return self._utf8[node.col_offset : node.end_col_offset].decode()

    def _refuse_node(self, node: ast.expr, cause: str) -> NoReturn:
        """Raise a UsageError that points at the start of a node."""
        self._refuse_at(len(self._utf8[: node.col_offset].decode()), cause)

    def _refuse_at(self, position: int, cause: str) -> NoReturn:
        """Raise a UsageError that points at a character, and shows the text from there on."""
        excerpt = self._text[position:]
        if len(excerpt) > _EXCERPT_LENGTH:
            excerpt = excerpt[:_EXCERPT_LENGTH] + "..."
        location = f"at character {position + 1}, {excerpt!r}" if excerpt else "at its end"
        raise UsageError(f"the formula, {location}: {cause}")
