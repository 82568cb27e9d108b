"""`calc`: a formula from text, over any number of operands."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from math import isnan, nan
from typing import Literal

from imgops.errors import OperandError
from imgops.operations.calc_terms import FLOAT64_HOLDS, evaluated, reach
from imgops.operations.home import Call, Decision, Home, Needs, Program
from imgops.operations.result import finished, least_alpha, mask_store
from imgops.operations.samples import Samples
from imgops.spec.dtypes import FLOATS, RANGES, common_type, integer_type, real_type
from imgops.spec.formula_units import unit_powers
from imgops.spec.header import Form
from imgops.spec.naming import channel_names, indices_of
from imgops.spec.options import Options
from imgops.spec.recipe import CONDITIONS, FRACTIONAL, Calculation, Operand, Recipe, Store, Term
from imgops.spec.values import Real
from imgops.steps.expression import either, where
from imgops.steps.single import as_float32
from imgops.steps.storing import Stored, stored

_WIDEST_BITS = 256  # of a whole number on the way to an exact result


class CalcHome(Home):
    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        uses = [term for term in options["formula"].terms if term.op == "operand"]
        indexed = {term.operand for term in uses if term.channel is not None}
        only_indexed = indexed - {term.operand for term in uses if term.channel is None}
        return Needs(
            channels=bool(indexed),
            stored_values=False,
            any_channels=True,
            weights=tuple(index for index, form in enumerate(forms) if form.boolean),
            folded=(*only_indexed,),
            indexed=(*indexed,),
        )

    def decide(self, call: Call) -> Decision:
        terms = tuple(_with_index(term, call) for term in call.options["formula"].terms)
        _refuse_equality_of_palette_colours(terms, call)
        terms = _with_truths_as_one(terms, call)
        unindexed = {term.operand for term in terms if term.op == "operand" and term.channel is None}
        with_alpha = call.alpha == "data" and bool(unindexed)
        operation = Calculation(terms, with_alpha, _with_kept_alpha(terms, call), None)
        if any(len(term.number) not in (0, 1, call.colours + with_alpha) for term in terms):
            raise OperandError("the formula gives one channel, so each number in it must be a single one")
        dtype, exact_to = _type_and_exactness(operation, call)
        has_alpha = with_alpha or bool(operation.alphas)
        colours = None if 0 in unindexed else call.colours  # None keeps A's channels, with their names
        if operation.is_condition:
            store = mask_store(call.sides, call.format, call.options["dtype"] or "uint8")
            if "nodata" in call.options:
                raise OperandError("--nodata does not apply to a condition, which is 0 where a sample is missing")
        else:
            store = call.store(dtype, has_alpha, makes_missing=_makes_missing(terms, call, exact_to is not None))
        operation = operation._replace(exact_to=exact_to)
        unit: Literal["scaled", "lost"] = "scaled" if _keeps_unit(terms, call) else "lost"
        return Decision(operation, store, has_alpha, colours, unit=unit, in_floats=exact_to is None)

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        operation: Calculation = recipe.operation
        store, sides = recipe.store.first, _sides(operation, recipe.operands, recipe.colours)
        result = evaluated(operation.terms, sides, operation.exact_to or FLOAT64_HOLDS)
        value, missing = result.number, result.missing
        if operation.is_condition:
            holds = result.truth if missing is None else result.truth & ~missing
            value, missing = holds * 255, missing if recipe.store.masked else None
        elif _marks_missing(recipe.store):
            missing = result.absent
        elif missing is not None and value.is_float:
            value, missing = where(missing, nan, value), None
        elif missing is not None and store.dtype in RANGES and not recipe.store.by_alpha:
            value, missing = where(missing, nan, value.astype("float64")), None  # which is stored as 0, and counted
        samples, clipped = stored(as_float32(value) if store.dtype == "float32" else value, store)
        alpha = least_alpha([sides[index] for index in operation.alphas], recipe)
        return Program(finished(recipe, Stored(samples, either(clipped, result.by_zero)), alpha, missing, count))


def _refuse_equality_of_palette_colours(terms: Sequence[Term], call: Call) -> None:
    """Refuse `x == 2` of a file of labels: it would test each of the palette's colours, and not the index."""
    if call.options["mixed"] == "raw":
        return
    palettes: list[int | None] = []  # for each term, an operand with a coloured palette that its value is made from
    for term in terms:
        is_palette = term.op == "operand" and term.channel is None and call.form(term.operand).coloured_palette
        inherited = (palettes[arg] for arg in term.args if palettes[arg] is not None)
        palette = term.operand if is_palette else next(inherited, None)
        if palette is not None and term.op in ("eq", "ne"):
            raise OperandError(
                f"{call.name(palette)} has a palette with colours, which the formula tests for equality; "
                "use --palette-index for its indices, or --mixed raw for its colours"
            )
        palettes.append(None if term.op in CONDITIONS else palette)


def _with_truths_as_one(terms: Sequence[Term], call: Call) -> tuple[Term, ...]:
    """Put min(x, 1) in the place of each boolean array, whose true samples are read as 255."""
    rewritten, places = list[Term](), list[int]()
    for term in terms:
        rewritten.append(term._replace(args=tuple(places[arg] for arg in term.args)))
        if term.op == "operand" and call.form(term.operand).boolean:
            array = len(rewritten) - 1
            rewritten += Term("number", number=(Fraction(1),)), Term("min", (array, array + 1))
        places.append(len(rewritten) - 1)
    return tuple(rewritten)


def _keeps_unit(terms: Sequence[Term], call: Call) -> bool:
    """Return whether the result is in its operands' unit, as a difference is and a ratio is not."""

    def power(term: Term, if_not_stated: int) -> int:
        form = call.form(term.operand)
        is_alpha = term.channel is not None and term.channel >= call.operands[term.operand].colours
        return 0 if is_alpha or form.boolean else 1 if form.unit_names else if_not_stated

    # Beside an operand that states a unit, one that states none may be in that unit, or in none.
    any_is_stated = any(call.form(index).unit_names for index in range(len(call.sides)))
    guesses = (0, 1) if any_is_stated else (1,)
    return all(unit_powers(terms, partial(power, if_not_stated=guess))[-1] == 1 for guess in guesses)


def _makes_missing(terms: Sequence[Term], call: Call, exact: bool) -> bool:
    """Whether a sample can be missing in other places than its operands are: in just one channel, for example."""
    chooses = not exact or any(term.op == "where" for term in terms)
    has_nan = any(isnan(number) for term in terms for number in term.number)
    return has_nan or (chooses and any(each.has_missing for each in call.sides))


def _marks_missing(store: Store) -> bool:
    """Whether something other than NaN is to stand for a missing sample."""
    return store.masked or (store.nodata is not None and not isnan(store.nodata))


def _with_index(term: Term, call: Call) -> Term:
    if term.channel is None:
        return term
    header, channels = call.given[term.operand].header, call.operands[term.operand].shape[-1]
    names = channel_names(header)
    if header.form.picture and channels != header.form.shape[-1]:
        raise OperandError(f"{header.name}'s channels would meet the pages of another operand, so none can be picked")
    if len(found := indices_of(term.channel, channels, header)) != 1:
        known = [f"0 to {channels - 1}" if channels > 1 else "only 0", *filter(None, names[:20])]
        raise OperandError(
            f"the formula picks the channel {term.channel!r}, but {header.name} has no one channel of that name or "
            f"index; it has {', '.join(known)}"
        )
    return term._replace(channel=found[0])


def _with_kept_alpha(terms: Sequence[Term], call: Call) -> tuple[int, ...]:
    """The operands whose alpha limits the result's. One of which only the alpha is picked is data."""
    if call.alpha != "keep" or terms[-1].op in CONDITIONS:
        return ()
    uses = [(term, call.operands[term.operand]) for term in terms if term.op == "operand"]
    return (*sorted({term.operand for term, each in uses if each.alpha and term.channel != each.colours}),)


def _sides(operation: Calculation, operands: Sequence[Operand], colours: int) -> list[Samples]:
    count = sum(each.role == "operand" for each in operands)
    return [Samples(operands, index, colours, operation.with_alpha) for index in range(count)]


def _type_that_holds(low: int, high: int, common: str) -> str:
    """The operands' common type if it will do, else the smallest that does."""
    if common in FLOATS or (RANGES[common][0] <= low and high <= RANGES[common][1]):
        return common
    smallest = str(integer_type(low, high))
    return smallest if smallest in RANGES else "float64"


def _type_and_exactness(operation: Calculation, call: Call) -> tuple[str, int | None]:
    """The result's type; and, if the formula is exact, how large a whole number may grow on the way."""
    terms = operation.terms
    types = [each.seen_as for index, each in enumerate(call.sides) if not call.form(index).boolean] or ["uint8"]
    fractions = any(term.op in FRACTIONAL or any(number % 1 != 0 for number in term.number) for term in terms)
    if fractions or any(dtype in FLOATS for dtype in types):
        return real_type(*types), None
    widest = 2**_WIDEST_BITS
    result = evaluated(terms, _sides(operation, call.operands, call.colours), widest)
    if not result.inexact and reach(result.number) <= FLOAT64_HOLDS:
        return _type_that_holds(result.number.low, result.number.high, common_type(*types)), widest
    if call.options["dtype"] != "float64":
        limit = f"2**{_WIDEST_BITS} on the way" if result.inexact else "2**53"
        raise OperandError(
            f"with {call.name(0)}'s {types[0]} the formula could pass {limit}, and would not be exact; "
            "use --dtype float64 to let it be rounded"
        )
    return "float64", None
