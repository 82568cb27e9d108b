"""Follows the operands' unit through a formula of `calc`: `a - b` is in that unit, and `a / b` has none."""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

from imgops.core.recipe import CONDITIONS, CalcOp, Term

# The power of the unit that a term has: 1 for an operand, 0 for a plain number, and None where it is not known.
Power = Fraction | int | None

# These set their arguments against each other, so all of them are in one unit.
_IN_ONE_UNIT: frozenset[CalcOp] = frozenset(
    {"+", "-", "%", "negative", "positive", "abs", "min", "max", "clip", "round", "floor", "where"}
)
_COMPARISONS: frozenset[CalcOp] = frozenset({"eq", "ne", "gt", "ge", "lt", "le"})
_SMALLEST_FULL_SCALE = 127


def _value_args(term: Term) -> tuple[int, ...]:
    return term.args[1:] if term.op == "where" else term.args


def _common_power(powers: Iterable[Power]) -> Power:
    """A plain number takes on the unit of what it is set against."""
    first, *others = {*powers} - {0} or {0}
    return None if others else first


def _power_of(term: Term, terms: Sequence[Term], powers: Sequence[Power]) -> Power:
    """Return the power of a term that is computed from earlier ones."""
    args = [powers[arg] for arg in _value_args(term)]
    if term.op in CONDITIONS or all(power == 0 for power in args):
        return 0
    if term.op in _IN_ONE_UNIT:
        return _common_power(args)
    first, last = args[0], args[-1]
    if first is None or last is None:
        return None
    match term.op, terms[term.args[-1]].number:
        case "*", _:
            return first + last
        case "/" | "//", _:
            return first - last
        case "sqrt", _:
            return Fraction(first, 2)
        case "**", (Fraction() as exponent,):
            return first * exponent
    return None


def unit_powers(terms: Sequence[Term], power_of_operand: Callable[[Term], Power]) -> list[Power]:
    """Return the power of the unit in each term."""
    powers: list[Power] = []
    for term in terms:
        powers.append(power_of_operand(term) if term.op == "operand" else _power_of(term, terms, powers))
    return powers


def _rescales(term: Term, terms: Sequence[Term]) -> bool:
    """Return whether a term divides by a number so large, or multiplies by one so small, that it may be full scale."""
    if term.op in ("/", "//"):
        return any(number >= _SMALLEST_FULL_SCALE for number in terms[term.args[1]].number)
    factors = (number for arg in term.args for number in terms[arg].number)
    return term.op == "*" and any(0 < factor <= 1 / _SMALLEST_FULL_SCALE for factor in factors)


def uses_as_sample_value(terms: Sequence[Term], operand: int, numbers: Sequence[int]) -> set[bool]:
    """Return, over all uses of a number, whether it is added to, compared with or written as an image's values.

    `numbers` are the places of all the operands that are numbers. In `a > 2 * t` and `where(a > 9, t, 0)`, t is such a
    value; in `(1 - k) * a` and `a / b > k`, k is not. In `a / 255 > t` there is no telling, so both answers are given.
    """
    powers = unit_powers(terms, lambda term: 0 if term.operand in numbers else 1)
    has_image, has_number, is_rescaled, uses = list[bool](), list[bool](), list[bool](), set[bool]()
    for term in terms:
        args, is_operand = _value_args(term), term.op == "operand"
        holds_image = (is_operand and term.operand not in numbers) or any(has_image[arg] for arg in args)
        holds_number = (is_operand and term.operand == operand) or any(has_number[arg] for arg in args)
        is_rescaled.append(holds_image and (_rescales(term, terms) or any(is_rescaled[arg] for arg in args)))
        if holds_number and holds_image:  # here the number first meets an image
            sets_against = term.op in _IN_ONE_UNIT or term.op in _COMPARISONS
            is_value = sets_against and _common_power(powers[arg] for arg in args) == 1
            uses |= {True, False} if is_value and is_rescaled[-1] else {is_value}
        is_plain_truth = term.op in CONDITIONS
        has_image.append(holds_image and not is_plain_truth)
        has_number.append(holds_number and not holds_image and not is_plain_truth)
    return uses | {True} if has_number[-1] else uses
