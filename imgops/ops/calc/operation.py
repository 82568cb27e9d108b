"""The operation of `calc`, which computes a user's formula over any number of operands.

The formula arrives from `parser` as a list of terms. Planning resolves its channel names and chooses the result's type,
and `terms.evaluate_terms` turns it into a kernel's steps.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial
from math import isnan, nan

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.channel_names import channel_names, resolve_selection
from imgops.core.dtypes import (
    FLOAT_TYPES,
    INTEGER_RANGES,
    common_type,
    float_result_type,
    full_scale,
    smallest_integer_type,
)
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import ImageSpec
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.params import CONDITIONS, FRACTIONAL, CalcParams, Term
from imgops.core.recipe import Operand, Recipe, StoreParams, common_full_scale
from imgops.engine.blocks import Block
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import where
from imgops.kernels.float32_rewrite import as_float32
from imgops.kernels.formula import Formula
from imgops.kernels.storing import OutputValue, to_output_type
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.calc.terms import FLOAT64_EXACT_LIMIT, evaluate_terms, max_magnitude
from imgops.ops.calc.units import unit_powers
from imgops.ops.output import build_output_formula, minimum_alpha, store_for_mask
from imgops.ops.samples import OperandSamples

_WIDEST_BITS = 256  # the most bits that an intermediate integer may have in an exact formula
_TRUE_SAMPLE = 255  # what a formula that is a condition gives where it holds
_MAX_NAMES_SHOWN = 20  # channel names in a message


class CalcOperation(Operation[CalcParams]):
    """Computes the formula in `options.formula`. A formula that is a condition gives a mask."""

    is_slow = True

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Let an operand have any channel count if it is used only as in x[0]. Boolean arrays have no units."""
        assert options.formula
        terms = options.formula.terms
        indexed = {term.operand for term in terms if term.op == "operand" and term.channel is not None}
        return InputRequirements(
            needs_channel_axis=bool(indexed),
            ignores_channel_names=True,
            free_channel_operands=tuple(indexed - _unindexed_operands(terms)),
            indexed_operands=tuple(indexed),
            refuses_scaled_files=True,
            unitless_operands=tuple(index for index, spec in enumerate(specs) if spec.is_boolean),
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[CalcParams]:
        """Fit the formula's terms to the operands, and choose the result's channels and type."""
        options = aligned.options
        assert options.formula
        terms = tuple(_resolve_channel(term, aligned) for term in options.formula.terms)
        _refuse_equality_of_palette_colours(terms, aligned)
        terms = _read_booleans_as_one(terms, aligned)

        unindexed = _unindexed_operands(terms)
        alpha_is_data = aligned.alpha_mode == "data" and bool(unindexed)
        channel_count = aligned.colour_count + alpha_is_data
        if any(term.number and len(term.number) not in (1, channel_count) for term in terms):
            raise OperandError("the formula gives one channel, so each number in it must be a single one")
        params = CalcParams(terms, alpha_is_data, _operands_with_kept_alpha(terms, aligned), exact_limit=None)
        dtype, exact_limit = _choose_type_and_exact_limit(params, aligned)
        is_exact = exact_limit is not None
        params = params._replace(exact_limit=exact_limit)
        image_type = _operands_type_if_needed(params, aligned, dtype)

        has_alpha = alpha_is_data or bool(params.alpha_operands)
        if params.is_condition:
            store = store_for_mask(aligned.main_operands, aligned.output_format, options.dtype or "uint8")
            if options.nodata is not None:
                raise OperandError("--nodata does not apply to a condition, which is 0 where a sample is missing")
        else:
            store = aligned.choose_store(
                image_type or dtype, has_alpha, makes_missing=_may_make_missing(terms, aligned, is_exact)
            )
        return OperationPlan(
            params,
            store,
            has_alpha,
            colour_count=None if 0 in unindexed else aligned.colour_count,  # None keeps A's channels, with their names
            # It is never "kept", because a constant in the formula may convert from one unit to another.
            unit="scaled" if image_type or _is_proportional_to_unit(terms, aligned) else "lost",
            computes_in_floats=not is_exact,
        )

    def build_kernel(
        self, recipe: Recipe[CalcParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel for the formula, with missing samples marked in the way that the output allows."""
        params = recipe.params
        store = recipe.store.before_alpha
        operands = _operand_samples(params, recipe.operands, recipe.colour_count)
        result = evaluate_terms(params.terms, operands, params.exact_limit or FLOAT64_EXACT_LIMIT)

        value, missing = result.as_number, result.missing
        if params.is_condition:
            holds = result.as_bool if missing is None else result.as_bool & ~missing
            value = holds * _TRUE_SAMPLE
            if not recipe.store.has_mask:
                missing = None
        elif _marks_missing_without_nan(recipe.store):
            missing = result.missing_or_nan
        elif missing is not None and value.is_float:
            value = where(missing, nan, value)
            missing = None
        elif missing is not None and store.dtype in INTEGER_RANGES and not recipe.store.alpha_conversion:
            value = where(missing, nan, value.astype("float64"))  # which is stored as 0, and counted as clipped
            missing = None

        colours = to_output_type(as_float32(value) if store.dtype == "float32" else value, store)
        colours = colours.after(OutputValue(value, clipped=result.divided_by_zero, undefined=result.divided_by_zero))
        alpha = minimum_alpha([operands[index] for index in params.alpha_operands], recipe)
        return Kernel(build_output_formula(recipe, colours, alpha, missing, marks_clipped))


def _operand_samples(params: CalcParams, operands: Sequence[Operand], colour_count: int) -> list[OperandSamples]:
    """Return the samples of each operand that the formula names."""
    operand_count = sum(operand.role == "operand" for operand in operands)
    return [OperandSamples(operands, index, colour_count, params.with_alpha) for index in range(operand_count)]


def _unindexed_operands(terms: Sequence[Term]) -> set[int]:
    """Return the indices of the operands that the formula uses somewhere with all their channels."""
    return {term.operand for term in terms if term.op == "operand" and term.channel is None}


def _resolve_channel(term: Term, aligned: AlignedInputs) -> Term:
    """Return the term with an index in place of the channel that was typed, as in x["nir"], or raise OperandError."""
    if term.channel is None:
        return term
    header = aligned.inputs[term.operand].header
    channels = aligned.operands[term.operand].shape[-1]
    if header.spec.is_image and channels != header.spec.shape[-1]:
        raise OperandError(f"{header.name}'s channels would meet the pages of another operand, so none can be picked")

    matches = resolve_selection(term.channel, channels, header)
    if len(matches) != 1:
        names = filter(None, channel_names(header)[:_MAX_NAMES_SHOWN])
        choices = [f"0 to {channels - 1}" if channels > 1 else "only 0", *names]
        raise OperandError(
            f"the formula picks the channel {term.channel!r}, but {header.name} has no one channel of that name or "
            f"index; it has {', '.join(choices)}"
        )
    return term._replace(channel=matches[0])


def _refuse_equality_of_palette_colours(terms: Sequence[Term], aligned: AlignedInputs) -> None:
    """Raise an OperandError for `x == 2` on a file of labels: it would test the palette's colours, not the index."""
    if aligned.options.mixed == "raw":
        return
    palettes: list[int | None] = []  # for each term: the index of a coloured-palette operand that it uses, if any
    for term in terms:
        is_palette = term.op == "operand" and term.channel is None and aligned.spec(term.operand).has_coloured_palette
        inherited = (palettes[arg] for arg in term.args if palettes[arg] is not None)
        palette = term.operand if is_palette else next(inherited, None)
        if palette is not None and term.op in ("eq", "ne"):
            raise OperandError(
                f"{aligned.name(palette)} has a palette with colours, which the formula tests for equality; "
                "use --palette-index for its indices, or --mixed raw for its colours"
            )
        palettes.append(None if term.op in CONDITIONS else palette)


def _read_booleans_as_one(terms: Sequence[Term], aligned: AlignedInputs) -> tuple[Term, ...]:
    """Return the terms with min(x, 1) in place of each boolean array x, whose true samples are read as 255."""
    rewritten: list[Term] = []
    new_indices: list[int] = []  # for each of `terms`, where its value is in `rewritten`
    for term in terms:
        rewritten.append(term._replace(args=tuple(new_indices[arg] for arg in term.args)))
        if term.op == "operand" and aligned.spec(term.operand).is_boolean:
            array_index = len(rewritten) - 1
            rewritten.append(Term("number", number=(Fraction(1),)))
            rewritten.append(Term("min", (array_index, array_index + 1)))
        new_indices.append(len(rewritten) - 1)
    return tuple(rewritten)


def _operands_with_kept_alpha(terms: Sequence[Term], aligned: AlignedInputs) -> tuple[int, ...]:
    """Return the indices of the operands whose smallest alpha becomes the result's alpha.

    An operand is left out if the formula picks only its alpha channel, because that alpha is then data.
    """
    if aligned.alpha_mode != "keep" or terms[-1].op in CONDITIONS:
        return ()
    indices = set()
    for term in terms:
        if term.op == "operand":
            operand = aligned.operands[term.operand]
            picks_alpha = term.channel == operand.colour_count
            if operand.has_alpha and not picks_alpha:
                indices.add(term.operand)
    return tuple(sorted(indices))


def _choose_type_and_exact_limit(params: CalcParams, aligned: AlignedInputs) -> tuple[str, int | None]:
    """Return the result's type and the limit on intermediate integers. The limit is None if floats are used.

    Raise an OperandError if a formula of integers cannot be kept exact, unless --dtype float64 allows rounding.
    """
    terms = params.terms
    numeric = [operand for index, operand in enumerate(aligned.main_operands) if not aligned.spec(index).is_boolean]
    dtypes = [operand.converted_dtype for operand in numeric] or ["uint8"]
    if any(map(_is_fractional, terms)) or any(dtype in FLOAT_TYPES for dtype in dtypes):
        return float_result_type(*dtypes), None

    exact_limit = 2**_WIDEST_BITS
    result = evaluate_terms(terms, _operand_samples(params, aligned.operands, aligned.colour_count), exact_limit)
    value = result.as_number
    if not result.is_inexact and max_magnitude(value) <= FLOAT64_EXACT_LIMIT:
        return _type_that_holds(value.low, value.high, common_type(*dtypes)), exact_limit
    if aligned.options.dtype != "float64":
        limit = f"2**{_WIDEST_BITS} on the way" if result.is_inexact else "2**53"
        raise OperandError(
            f"with {aligned.name(0)}'s {dtypes[0]} the formula could pass {limit}, and would not be exact; "
            f"use {aligned.advise_dtype('float64')} to let it be rounded"
        )
    return "float64", None


def _operands_type_if_needed(params: CalcParams, aligned: AlignedInputs, dtype: str) -> str | None:
    """Return the operands' integer type if the output's format needs it in place of `dtype`, and otherwise None.

    That type suits only a formula whose results span about the operands' own range, as a blend or a gamma does. A ratio
    would come out black. So the formula must give from half to twice full scale for white images, or for black ones.
    """
    if aligned.options.dtype or aligned.output_format is None or params.is_condition:
        return None
    kind = FILE_TYPES[aligned.output_format]
    numeric = [operand for index, operand in enumerate(aligned.main_operands) if not aligned.spec(index).is_boolean]
    if kind.holds_floats or dtype in kind.dtypes or not numeric:
        return None
    operands_type = common_type(*(operand.converted_dtype for operand in numeric))
    white = common_full_scale(numeric)
    if operands_type not in kind.dtypes or white is None:
        return None
    results = [_result_for_plain_images(params, aligned, are_white) for are_white in (True, False)]
    return operands_type if any(((white / 2 <= each) & (each <= 2 * white)).any() for each in results) else None


@np.errstate(all="ignore")
def _result_for_plain_images(params: CalcParams, aligned: AlignedInputs, are_white: bool) -> Array:
    """Return the formula's value in each channel if all the images are opaque and white, or opaque and black."""
    pixels = []
    for operand in aligned.operands:
        pixel = np.full((1, 1, 1, operand.shape[-1]), full_scale(operand.dtype), operand.dtype)
        if operand.role == "operand":
            pixel[..., : operand.colour_count] = operand.full_scale if are_white else 0
        pixels.append(pixel)
    operands = _operand_samples(params, aligned.operands, aligned.colour_count)
    value = evaluate_terms(params.terms, operands, params.exact_limit or FLOAT64_EXACT_LIMIT).as_number
    [result] = evaluate(Formula(value.astype("float64")), Block(full_region((1, 1, 1)), pixels))
    return np.asarray(result)[..., : aligned.colour_count]


def _is_fractional(term: Term) -> bool:
    """Return whether a term can give a value that is not an integer, even from integers."""
    return term.op in FRACTIONAL or any(number % 1 != 0 for number in term.number)


def _type_that_holds(low: int, high: int, preferred: str) -> str:
    """Return the preferred type if it holds the integers from low to high, and otherwise the smallest that does."""
    if preferred in FLOAT_TYPES:
        return preferred
    lowest, highest = INTEGER_RANGES[preferred]
    if lowest <= low and high <= highest:
        return preferred
    smallest = str(smallest_integer_type(low, high))
    return smallest if smallest in INTEGER_RANGES else "float64"


def _is_proportional_to_unit(terms: Sequence[Term], aligned: AlignedInputs) -> bool:
    """Return whether the result is a multiple of its operands' unit, as a difference is and a ratio is not."""

    def power_of_operand(term: Term, if_undeclared: int) -> int:
        spec = aligned.spec(term.operand)
        is_alpha = term.channel is not None and term.channel >= aligned.operands[term.operand].colour_count
        if is_alpha or spec.is_boolean:
            return 0
        return 1 if spec.unit_names else if_undeclared

    # If only some operands declare a unit, the others may have that unit or none. The answer must hold either way.
    any_is_declared = any(aligned.spec(index).unit_names for index in range(len(aligned.main_operands)))
    guesses = (0, 1) if any_is_declared else (1,)
    return all(unit_powers(terms, partial(power_of_operand, if_undeclared=guess))[-1] == 1 for guess in guesses)


def _may_make_missing(terms: Sequence[Term], aligned: AlignedInputs, is_exact: bool) -> bool:
    """Return whether the formula can change which samples are missing, or leave a pixel partly missing."""
    has_nan = any(isnan(number) for term in terms for number in term.number)
    has_floats_or_where = not is_exact or any(term.op == "where" for term in terms)
    return has_nan or (has_floats_or_where and any(operand.has_missing for operand in aligned.main_operands))


def _marks_missing_without_nan(store: StoreParams) -> bool:
    """Return whether the output marks missing samples by a validity mask, or by a nodata value other than NaN."""
    return store.has_mask or (store.nodata is not None and not isnan(store.nodata))
