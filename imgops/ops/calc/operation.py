"""`calc`: a formula from text, over any number of operands."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial
from math import isnan, nan
from typing import Literal

from imgops.core.channel_names import channel_names, indices_of
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, integer_type, real_type
from imgops.core.header import ImageSpec
from imgops.core.option_values import Real
from imgops.core.options import Options
from imgops.core.recipe import CONDITIONS, FRACTIONAL, CalcParams, Operand, Recipe, StoreParams, Term
from imgops.errors import OperandError
from imgops.kernels.expression import either, where
from imgops.kernels.float32_rewrite import as_float32
from imgops.kernels.storing import Stored, stored
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.calc.terms import FLOAT64_HOLDS, evaluated, reach
from imgops.ops.calc.units import unit_powers
from imgops.ops.output import finished, least_alpha, mask_store
from imgops.ops.samples import OperandSamples

_WIDEST_BITS = 256  # of a whole number on the way to an exact result


class CalcOperation(Operation[CalcParams]):
    is_slow = True

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        assert options.formula
        uses = [term for term in options.formula.terms if term.op == "operand"]
        indexed = {term.operand for term in uses if term.channel is not None}
        only_indexed = indexed - {term.operand for term in uses if term.channel is None}
        return InputRequirements(
            channels=bool(indexed),
            stored_values=False,
            any_channels=True,
            weights=tuple(index for index, spec in enumerate(specs) if spec.boolean),
            folded=(*only_indexed,),
            indexed=(*indexed,),
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[CalcParams]:
        assert aligned.options.formula
        terms = tuple(_with_index(term, aligned) for term in aligned.options.formula.terms)
        _refuse_equality_of_palette_colours(terms, aligned)
        terms = _with_truths_as_one(terms, aligned)
        unindexed = {term.operand for term in terms if term.op == "operand" and term.channel is None}
        with_alpha = aligned.alpha == "data" and bool(unindexed)
        params = CalcParams(terms, with_alpha, _with_kept_alpha(terms, aligned), None)
        if any(len(term.number) not in (0, 1, aligned.colours + with_alpha) for term in terms):
            raise OperandError("the formula gives one channel, so each number in it must be a single one")
        dtype, exact_to = _type_and_exactness(params, aligned)
        has_alpha = with_alpha or bool(params.alphas)
        colours = None if 0 in unindexed else aligned.colours  # None keeps A's channels, with their names
        if params.is_condition:
            store = mask_store(aligned.main_operands, aligned.format, aligned.options.dtype or "uint8")
            if aligned.options.nodata is not None:
                raise OperandError("--nodata does not apply to a condition, which is 0 where a sample is missing")
        else:
            store = aligned.store(dtype, has_alpha, makes_missing=_makes_missing(terms, aligned, exact_to is not None))
        params = params._replace(exact_to=exact_to)
        unit: Literal["scaled", "lost"] = "scaled" if _keeps_unit(terms, aligned) else "lost"
        return OperationPlan(params, store, has_alpha, colours, unit=unit, in_floats=exact_to is None)

    def build_kernel(
        self, recipe: Recipe[CalcParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        params = recipe.params
        store, sides = recipe.store.before_alpha, _sides(params, recipe.operands, recipe.colours)
        result = evaluated(params.terms, sides, params.exact_to or FLOAT64_HOLDS)
        value, missing = result.number, result.missing
        if params.is_condition:
            holds = result.truth if missing is None else result.truth & ~missing
            value, missing = holds * 255, missing if recipe.store.masked else None
        elif _marks_missing(recipe.store):
            missing = result.absent
        elif missing is not None and value.is_float:
            value, missing = where(missing, nan, value), None
        elif missing is not None and store.dtype in INTEGER_RANGES and not recipe.store.by_alpha:
            value, missing = where(missing, nan, value.astype("float64")), None  # which is stored as 0, and counted
        samples, clipped = stored(as_float32(value) if store.dtype == "float32" else value, store)
        alpha = least_alpha([sides[index] for index in params.alphas], recipe)
        return Kernel(finished(recipe, Stored(samples, either(clipped, result.by_zero)), alpha, missing, count))


def _refuse_equality_of_palette_colours(terms: Sequence[Term], aligned: AlignedInputs) -> None:
    """Refuse `x == 2` of a file of labels: it would test each of the palette's colours, and not the index."""
    if aligned.options.mixed == "raw":
        return
    palettes: list[int | None] = []  # for each term, an operand with a coloured palette that its value is made from
    for term in terms:
        is_palette = term.op == "operand" and term.channel is None and aligned.spec(term.operand).coloured_palette
        inherited = (palettes[arg] for arg in term.args if palettes[arg] is not None)
        palette = term.operand if is_palette else next(inherited, None)
        if palette is not None and term.op in ("eq", "ne"):
            raise OperandError(
                f"{aligned.name(palette)} has a palette with colours, which the formula tests for equality; "
                "use --palette-index for its indices, or --mixed raw for its colours"
            )
        palettes.append(None if term.op in CONDITIONS else palette)


def _with_truths_as_one(terms: Sequence[Term], aligned: AlignedInputs) -> tuple[Term, ...]:
    """Put min(x, 1) in the place of each boolean array, whose true samples are read as 255."""
    rewritten, places = list[Term](), list[int]()
    for term in terms:
        rewritten.append(term._replace(args=tuple(places[arg] for arg in term.args)))
        if term.op == "operand" and aligned.spec(term.operand).boolean:
            array = len(rewritten) - 1
            rewritten += Term("number", number=(Fraction(1),)), Term("min", (array, array + 1))
        places.append(len(rewritten) - 1)
    return tuple(rewritten)


def _keeps_unit(terms: Sequence[Term], aligned: AlignedInputs) -> bool:
    """Return whether the result is in its operands' unit, as a difference is and a ratio is not."""

    def power(term: Term, if_not_stated: int) -> int:
        spec = aligned.spec(term.operand)
        is_alpha = term.channel is not None and term.channel >= aligned.operands[term.operand].colours
        return 0 if is_alpha or spec.boolean else 1 if spec.unit_names else if_not_stated

    # Beside an operand that states a unit, one that states none may be in that unit, or in none.
    any_is_stated = any(aligned.spec(index).unit_names for index in range(len(aligned.main_operands)))
    guesses = (0, 1) if any_is_stated else (1,)
    return all(unit_powers(terms, partial(power, if_not_stated=guess))[-1] == 1 for guess in guesses)


def _makes_missing(terms: Sequence[Term], aligned: AlignedInputs, exact: bool) -> bool:
    """Whether a sample can be missing in other places than its operands are: in just one channel, for example."""
    chooses = not exact or any(term.op == "where" for term in terms)
    has_nan = any(isnan(number) for term in terms for number in term.number)
    return has_nan or (chooses and any(each.has_missing for each in aligned.main_operands))


def _marks_missing(store: StoreParams) -> bool:
    """Whether something other than NaN is to stand for a missing sample."""
    return store.masked or (store.nodata is not None and not isnan(store.nodata))


def _with_index(term: Term, aligned: AlignedInputs) -> Term:
    if term.channel is None:
        return term
    header, channels = aligned.inputs[term.operand].header, aligned.operands[term.operand].shape[-1]
    names = channel_names(header)
    if header.spec.is_image and channels != header.spec.shape[-1]:
        raise OperandError(f"{header.name}'s channels would meet the pages of another operand, so none can be picked")
    if len(found := indices_of(term.channel, channels, header)) != 1:
        known = [f"0 to {channels - 1}" if channels > 1 else "only 0", *filter(None, names[:20])]
        raise OperandError(
            f"the formula picks the channel {term.channel!r}, but {header.name} has no one channel of that name or "
            f"index; it has {', '.join(known)}"
        )
    return term._replace(channel=found[0])


def _with_kept_alpha(terms: Sequence[Term], aligned: AlignedInputs) -> tuple[int, ...]:
    """The operands whose alpha limits the result's. One of which only the alpha is picked is data."""
    if aligned.alpha != "keep" or terms[-1].op in CONDITIONS:
        return ()
    uses = [(term, aligned.operands[term.operand]) for term in terms if term.op == "operand"]
    return (*sorted({term.operand for term, each in uses if each.alpha and term.channel != each.colours}),)


def _sides(params: CalcParams, operands: Sequence[Operand], colours: int) -> list[OperandSamples]:
    count = sum(each.role == "operand" for each in operands)
    return [OperandSamples(operands, index, colours, params.with_alpha) for index in range(count)]


def _type_that_holds(low: int, high: int, common: str) -> str:
    """The operands' common type if it will do, else the smallest that does."""
    if common in FLOAT_TYPES or (INTEGER_RANGES[common][0] <= low and high <= INTEGER_RANGES[common][1]):
        return common
    smallest = str(integer_type(low, high))
    return smallest if smallest in INTEGER_RANGES else "float64"


def _type_and_exactness(params: CalcParams, aligned: AlignedInputs) -> tuple[str, int | None]:
    """The result's type; and, if the formula is exact, how large a whole number may grow on the way."""
    terms = params.terms
    types = [
        each.working_dtype for index, each in enumerate(aligned.main_operands) if not aligned.spec(index).boolean
    ] or ["uint8"]
    fractions = any(term.op in FRACTIONAL or any(number % 1 != 0 for number in term.number) for term in terms)
    if fractions or any(dtype in FLOAT_TYPES for dtype in types):
        return real_type(*types), None
    widest = 2**_WIDEST_BITS
    result = evaluated(terms, _sides(params, aligned.operands, aligned.colours), widest)
    if not result.inexact and reach(result.number) <= FLOAT64_HOLDS:
        return _type_that_holds(result.number.low, result.number.high, common_type(*types)), widest
    if aligned.options.dtype != "float64":
        limit = f"2**{_WIDEST_BITS} on the way" if result.inexact else "2**53"
        raise OperandError(
            f"with {aligned.name(0)}'s {types[0]} the formula could pass {limit}, and would not be exact; "
            "use --dtype float64 to let it be rounded"
        )
    return "float64", None
