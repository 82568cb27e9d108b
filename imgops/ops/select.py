"""From a Recipe to the kernel that computes it. The fast cases are listed here and nowhere else."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from imgops.model import Array, Block, Kernel
from imgops.ops import alpha, fast, local, normalize
from imgops.ops.activation import activated
from imgops.ops.arithmetic import integer_formula, real_formula
from imgops.ops.channels import apply, copy_channels, fold, formula_input, missing_in, packed_like, prepare
from imgops.ops.masks import mask_kernel
from imgops.ops.measure import gain_and_dark
from imgops.ops.samples import Formula, either, store_reals, widen
from imgops.spec.dtypes import RANGES, itemsize, nodata_value, unsigned
from imgops.spec.exact import integer_form
from imgops.spec.recipe import Arithmetic, Comparison, Copy, Lcn, Lrn, MinMax, Norm, Recipe, Statistics, ZScore
from imgops.spec.resolve import formula_types, integer_range
from imgops.spec.values import Real

Inputs = Callable[[Block, Array], tuple[list[Array], Array | None]]  # a formula's operands, and where nodata is


class Program(NamedTuple):
    kernel: Kernel
    sample_bytes: float  # the size of its temporaries' samples
    halo: int = 0
    lean: bool = False  # it makes so few calls and temporaries that the cache matters less than their length


class Choice(NamedTuple):
    """A formula, and what a fast case needs to know to replace it."""

    formula: Formula
    sample_bytes: int
    types: Sequence[str]  # of its operands
    recipe: Recipe
    counts: bool
    lean: bool = False

    def is_plain(self, verb: str) -> bool:
        """Whether it is this verb and nothing more, on two integer operands of one type."""
        operation, store = self.recipe.operation, self.recipe.store
        if not isinstance(operation, Arithmetic) or operation.verb != verb or operation.work or store.nodata:
            return False
        bare = operation.scale == 1 and operation.offset == 0 and not operation.activation
        return (
            bare and len(self.types) == 2 and self.types[0] == self.types[1] and store.dtype == unsigned(self.types[0])
        )

    def saturates_unsigned(self, verb: str) -> bool:
        return self.is_plain(verb) and self.types[0] == self.recipe.store.dtype and not self.recipe.store.wrap

    def is_worth_a_table(self) -> bool:
        """Whether the inputs are few, the formula is slower than a look-up, and the work repays the table."""
        if not all(dtype in RANGES for dtype in self.types):
            return False
        entries = 256 ** sum(map(itemsize, self.types))
        slow = self.sample_bytes >= (4 if entries == 256 else 8)
        return entries <= 65536 and slow and prod(self.recipe.shape) >= 4 * entries * self.recipe.channels


class FastCase(NamedTuple):
    applies: Callable[[Choice], bool]
    build: Callable[[Choice], Formula]
    lean: bool = True


FAST_CASES = {
    "absdiff": FastCase(lambda c: c.is_plain("absdiff"), lambda c: fast.absdiff),
    "subtract": FastCase(lambda c: c.saturates_unsigned("subtract"), lambda c: fast.saturating_subtract(c.counts)),
    "add": FastCase(lambda c: c.saturates_unsigned("add"), lambda c: fast.saturating_add(c.counts)),
    "table": FastCase(
        Choice.is_worth_a_table, lambda c: fast.tabulated(c.formula, c.types, c.recipe.store.dtype), lean=False
    ),
}


def _fastest(choice: Choice) -> Choice:
    for case in FAST_CASES.values():
        if case.applies(choice):
            return choice._replace(
                formula=case.build(choice), sample_bytes=max(map(itemsize, choice.types)), lean=case.lean
            )
    return choice


def _pixelwise(recipe: Recipe, choices: Sequence[Choice], inputs: Inputs, halo: int = 0) -> Program:
    """Put formulas into a kernel, with alpha and nodata handled around them."""
    choices = [_fastest(choice) for choice in choices]
    formulas, fill = [choice.formula for choice in choices], nodata_value(recipe.store.dtype)
    passes_alpha = recipe.alpha == "keep" and recipe.form.alpha
    sides = len(recipe.operands) if isinstance(recipe.operation, Arithmetic) and not recipe.operation.mask else 1

    def kernel(block: Block, out: Array) -> int:
        colour = np.empty_like(out[..., :-1]) if passes_alpha else out
        arrays, missing = inputs(block, colour)
        unfit = apply(formulas, arrays, colour, missing, fill)
        if passes_alpha:
            copy_channels(colour, out[..., :-1])
            alphas = [x[block.inner or ...] for x in block.arrays[:sides]]
            out[..., -1:] = alpha.least_alpha(alphas, recipe.operands[:sides], recipe.store.dtype)
        return unfit

    return Program(kernel, max(choice.sample_bytes for choice in choices), halo, choices[0].lean and not recipe.alpha)


def _arithmetic_choice(recipe: Recipe, operation: Arithmetic, number: Real | None, count: bool) -> Choice:
    types, store = formula_types(operation, recipe.operands, recipe.alpha), recipe.store
    if operation.work:
        formula, size = (real_formula(operation, recipe.operands, number, store, count), itemsize(operation.work))
        size *= 2 if store.quant else 1
    else:
        b = integer_range(types[1]) if number is None else Fraction(number)
        form = integer_form(operation.verb, integer_range(types[0]), b, operation.scale, operation.offset)
        assert form, "resolve chose exact integers"
        formula, size = integer_formula(form, store, count), itemsize(form.work)
    if operation.activation:
        formula, size = activated(formula, operation.activation, store, count), 8
    return Choice(
        formula, size, types, recipe, count, lean=not operation.activation and {*types, store.dtype} == {operation.work}
    )


def _arithmetic(recipe: Recipe, operation: Arithmetic, count: bool, silhouette: bool) -> Program:
    choices = [_arithmetic_choice(recipe, operation, number, count) for number in operation.number or (None,)]

    def inputs(block: Block, like: Array) -> tuple[list[Array], Array | None]:
        if operation.mask:
            return _masked(block, recipe, like, silhouette)
        arrays, missing = prepare(block.arrays, recipe, like)
        if recipe.alpha == "keep" and operation.verb == "absdiff" and len(arrays) == 2:
            arrays = alpha.farther_apart(arrays, block.arrays, recipe.operands)
        return arrays, missing

    return _pixelwise(recipe, choices, inputs)


def _masked(block: Block, recipe: Recipe, like: Array, silhouette: bool) -> tuple[list[Array], Array | None]:
    [a], missing = prepare(block.arrays[:1], recipe, like)
    mask, operand = block.arrays[1], recipe.operands[1]
    on = packed_like(alpha.switched_on(mask, operand, silhouette), like)
    if (gaps := missing_in(mask, operand, operand.colours)) is not None:
        missing = either(fold(np.logical_or, gaps), missing)
    return [np.where(on, a, 0) if a.dtype.kind == "f" else a, on], missing  # off means 0, for a NaN too


def _by_statistics(recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
    operation, dtype, store = recipe.operation, recipe.operands[0].dtype, recipe.store
    if isinstance(operation, MinMax):
        ends = zip(figures["low"], figures["high"], strict=True)
        formulas = [normalize.minmax(dtype, low, high, operation.target, store, count) for low, high in ends]
    else:
        means, divisors = figures.get("mean", (0,)), figures.get("std") or figures["norm"]
        formulas = [
            normalize.standardize(means[group % len(means)], divisors[group % len(divisors)], store, count)
            for group in range(max(len(means), len(divisors)))
        ]
    choices = [Choice(formula, 8, [dtype], recipe, count) for formula in formulas]
    return _pixelwise(recipe, choices, lambda block, like: prepare(block.arrays, recipe, like))


def _by_neighbours(recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
    """lrn, lcn and flatfield work out real values from more than the sample; the formula only stores them."""
    operation, operand = recipe.operation, recipe.operands[0]
    measured = np.array(next(iter(figures.values()), ()), np.float64)
    work = operation.work if isinstance(operation, Lrn) else "float64"

    def inputs(block: Block, like: Array) -> tuple[list[Array], Array | None]:
        x, inner = formula_input(block.arrays[0], operand, recipe), block.inner or ...
        missing = missing_in(x, operand, recipe.colours)
        if isinstance(operation, Lrn):
            reals = widen(x, work, operand.quant)
            values = local.lrn(reals if missing is None else np.where(missing, 0, reals), operation)[inner]
        elif isinstance(operation, Lcn):
            distance, deviation = local.contrast(block, recipe, operation)
            divisor = np.maximum(deviation, measured)
            values = distance / (divisor if measured.all() else np.where(divisor == 0, np.inf, divisor))
        else:
            mean_gain = packed_like(measured.reshape(1, -1), like)
            values = normalize.flatfield(packed_like(x, like), *gain_and_dark(block, recipe), mean_gain)
            if recipe.store.nodata:
                missing = either(np.isnan(values), missing)
        return [packed_like(values, like)], None if missing is None else missing[inner]

    choice = Choice(
        lambda values, out: store_reals(values, out, recipe.store, count), itemsize(work), [work], recipe, count
    )
    return _pixelwise(recipe, [choice], inputs, local.halo(operation) if isinstance(operation, Lrn | Lcn) else 0)


def _copy(block: Block, out: Array) -> int:
    out[...] = block.arrays[0][..., : out.shape[-1]]
    return 0


@lru_cache(maxsize=64)
def fixed_program(recipe: Recipe, count: bool, silhouette: bool = False) -> Program:
    """The program of an operation that measures nothing. With `count`, it counts what does not fit."""
    operation = recipe.operation
    if isinstance(operation, Arithmetic):
        return _arithmetic(recipe, operation, count, silhouette)
    if isinstance(operation, Comparison):
        plain = not operation.tolerance and not any(each.quant for each in recipe.operands)
        size = max(itemsize(each.seen_as) for each in recipe.operands) if plain else 8
        return Program(mask_kernel(recipe, operation), size, lean=plain)
    assert isinstance(operation, Copy)
    return Program(_copy, 1)


def measured_program(recipe: Recipe, statistics: Statistics, count: bool) -> Program:
    """The program of a normalization."""
    build = _by_statistics if isinstance(recipe.operation, MinMax | ZScore | Norm) else _by_neighbours
    return build(recipe, statistics.figures, count)
