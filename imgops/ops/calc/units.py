"""Dimensional analysis of a `calc` formula: `a - b` is in the operands' unit, and `a / b` has none.

It decides whether the result keeps the unit's name, and whether a percentage is a share of full scale or of 1.
"""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

from imgops.core.params import CONDITIONS, CalcOp, Term

# The exponent of the operands' unit in a term: 1 in `a`, 2 in `a * a`, 0 in a plain number, and None if not known.
UnitPower = Fraction | int | None

# The arguments and the result of these are all in the same unit.
_SAME_UNIT_OPS: frozenset[CalcOp] = frozenset(
    {"+", "-", "%", "negative", "positive", "abs", "min", "max", "clip", "round", "floor", "where"}
)
_COMPARISONS: frozenset[CalcOp] = frozenset({"eq", "ne", "gt", "ge", "lt", "le"})
_SMALLEST_FULL_SCALE = 127  # that of int8


def unit_powers(terms: Sequence[Term], power_of_operand: Callable[[Term], UnitPower]) -> list[UnitPower]:
    """Return the power of the unit in each term. `power_of_operand` gives it for the terms that are operands."""
    powers: list[UnitPower] = []
    for term in terms:
        powers.append(power_of_operand(term) if term.op == "operand" else _derive_power(term, terms, powers))
    return powers


def uses_as_sample_value(terms: Sequence[Term], operand: int, numbers: Sequence[int]) -> set[bool]:
    """Return whether a number is used as a sample value: added to samples, compared with them or written as one.

    `operand` is that number's index, and `numbers` has the indices of all the operands that are numbers. The set has an
    answer for each use. In `a > 2 * t` and `where(a > 9, t, 0)`, t is a sample value; in `(1 - k) * a` and `a / b > k`,
    k is not. In `a / 255 > t` it is unclear, so the set has both True and False.
    """
    powers = unit_powers(terms, lambda term: 0 if term.operand in numbers else 1)
    answers: set[bool] = set()
    from_image: list[bool] = []  # for each term: its value comes from an image
    from_number: list[bool] = []  # its value comes from the number, and from no image
    is_rescaled: list[bool] = []  # its value comes from an image that may have been divided by its full scale
    for term in terms:
        args = _value_args(term)
        is_operand = term.op == "operand"
        uses_image = (is_operand and term.operand not in numbers) or any(from_image[arg] for arg in args)
        uses_number = (is_operand and term.operand == operand) or any(from_number[arg] for arg in args)
        uses_rescaled = uses_image and (_may_divide_by_full_scale(term, terms) or any(is_rescaled[arg] for arg in args))

        if uses_number and uses_image:  # here the number is first combined with an image
            needs_same_unit = term.op in _SAME_UNIT_OPS or term.op in _COMPARISONS
            is_sample_value = needs_same_unit and _common_power(powers[arg] for arg in args) == 1
            answers |= {True, False} if is_sample_value and uses_rescaled else {is_sample_value}

        is_condition = term.op in CONDITIONS
        from_image.append(uses_image and not is_condition)
        from_number.append(uses_number and not uses_image and not is_condition)
        is_rescaled.append(uses_rescaled)

    if from_number[-1]:  # the number itself is written to the result
        answers.add(True)
    return answers


def _value_args(term: Term) -> tuple[int, ...]:
    """Return the arguments that a term's value is made from, which leaves out the condition of `where`."""
    return term.args[1:] if term.op == "where" else term.args


def _common_power(powers: Iterable[UnitPower]) -> UnitPower:
    """Return the power that values in one unit share, or None if they differ. A plain number takes on any unit."""
    distinct = set(powers) - {0}
    if len(distinct) > 1:
        return None
    return distinct.pop() if distinct else 0


def _derive_power(term: Term, terms: Sequence[Term], powers: Sequence[UnitPower]) -> UnitPower:
    """Return the power of a term that is computed from earlier ones."""
    arg_powers = [powers[arg] for arg in _value_args(term)]
    if term.op in CONDITIONS or all(power == 0 for power in arg_powers):
        return 0
    if term.op in _SAME_UNIT_OPS:
        return _common_power(arg_powers)
    first, last = arg_powers[0], arg_powers[-1]
    if first is None or last is None:
        return None
    last_arg_number = terms[term.args[-1]].number  # empty unless that argument is a number
    match term.op, last_arg_number:
        case "*", _:
            return first + last
        case "/" | "//", _:
            return first - last
        case "sqrt", _:
            return Fraction(first, 2)
        case "**", (Fraction() as exponent,):
            return first * exponent
    return None


def _may_divide_by_full_scale(term: Term, terms: Sequence[Term]) -> bool:
    """Return whether a term divides by a number large enough to be a full scale, or multiplies by its inverse."""
    if term.op in ("/", "//"):
        return any(number >= _SMALLEST_FULL_SCALE for number in terms[term.args[1]].number)
    factors = (number for arg in term.args for number in terms[arg].number)
    return term.op == "*" and any(0 < factor <= 1 / _SMALLEST_FULL_SCALE for factor in factors)
