"""`normalize --method flatfield`: (x − dark) / gain × mean(gain), where the gain is the flat less its dark."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import frexp, nan
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, depths_are_mixed, full_scale
from imgops.core.inputs import CALIBRATION_ROLES, Constant, Role
from imgops.core.option_values import Real
from imgops.core.recipe import FlatfieldParams, Recipe, Statistics
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, normalization_plan, normalized, require_finite
from imgops.ops.samples import samples_of
from imgops.ops.statistics import RangeProbe, Ranges, in_groups


class FlatfieldOperation(NormalizeOperation[FlatfieldParams]):
    by_neighbours = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[FlatfieldParams]:
        options, a = aligned.options, aligned.main_operands[0]
        if a.colours != aligned.colours:
            raise OperandError(
                f"{aligned.name(0)} is {aligned.spec(0).describe()} "
                f"but {aligned.name(1)} is {aligned.spec(1).describe()}; "
                "the flat and the dark must have A's size"
            )
        if options.dark and not options.flat_dark:
            _require_same_exposure(aligned)
        number: Any = options.flat_dark.values if isinstance(options.flat_dark, Constant) else None
        files = [each.frames or each.header for each in aligned.inputs]
        params = FlatfieldParams(
            number,
            depths=tuple(file.spec.dtype for file in files),
            full_scales=tuple(file.spec.full_scale for file in files),
            deep_photos=tuple(file.is_deep_photo for file in files),
            mixed=options.mixed,
        )
        return normalization_plan(aligned, params, a.dtype)._replace(unit="kept")

    def inspect_samples(self, recipe: Recipe[FlatfieldParams], names: Sequence[str]) -> Passes[Recipe[FlatfieldParams]]:
        """Refuse a dark of another depth than A's, or bring it and the flat to A's full scale."""
        recipe = yield from super().inspect_samples(recipe, names)
        params = recipe.params
        fields = _fields(recipe)
        if params.mixed == "raw" or len(fields) == 1:  # a flat's own scale cancels
            return recipe
        [flat] = recipe.with_role("flat")
        for index in recipe.with_role("flat_dark"):
            if params.mixed is None and (yield from _are_of_other_depths(recipe, flat, index)):
                raise _other_depths(recipe, names, flat, index)
        for index in fields:
            if not (yield from _are_of_other_depths(recipe, 0, index)):
                continue
            if params.mixed == "scale":
                recipe = recipe.with_operand(index, factor=params.full_scales[0] / params.full_scales[index])
            elif recipe.operands[index].role == "dark" or (index == flat and _takes_the_dark(recipe)):
                raise _other_depths(recipe, names, 0, index)
        return recipe

    def measure(self, recipe: Recipe[FlatfieldParams], names: Sequence[str]) -> Passes[Statistics]:
        size, total, dead = yield GainProbe(_fields(recipe))
        if 2 * dead.sum() > size.sum() or not size.any():
            raise OperandError(
                f"--flat {names[1]} is no brighter than the dark in most samples; "
                "check that the two are not swapped, and any --flat-dark"
            )
        require_finite(total.tolist(), "sum of the flat", names[1])
        return Statistics({"gain": tuple((total / size).tolist())}, dead_samples=int(dead.sum()))

    def build_kernel(
        self, recipe: Recipe[FlatfieldParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        x, dark, gain = samples_of(recipe, 0).stored.astype("float64"), _field(recipe, "dark"), _gain(recipe)
        means, divisor = statistics["gain"], gain
        if "float64" in recipe.params.depths:
            # A power of two near the mean cancels exactly, and keeps the product from overflowing or underflowing.
            units = tuple(2.0 ** min(frexp(mean)[1], 1023) for mean in means)
            means, divisor = tuple(mean / unit for mean, unit in zip(means, units, strict=True)), gain / units
        value = (x if dark is None else x - dark) * means / divisor  # dividing last keeps exact ties exact
        value = where(gain <= 0, nan if recipe.store.dtype in FLOAT_TYPES else 0, value)
        marks_missing = recipe.store.nodata is not None or recipe.store.masked
        return Kernel(normalized(recipe, value, count, value.test("isnan") if marks_missing else None))


def _require_same_exposure(aligned: AlignedInputs) -> None:
    flat, dark = (each.header for each in aligned.inputs if each.role in ("flat", "dark"))
    first, second = flat.metadata.exposure, dark.metadata.exposure
    if (
        first is not None
        and second is not None
        and not dark.metadata.is_bias
        and abs(first - second) > max(first, second) / 10
    ):
        raise OperandError(
            f"{flat.name} was exposed for {first:g} s but {dark.name} for {second:g} s, so that dark does not fit "
            "the flat; give the flat's own with --flat-dark, or --flat-dark 0 if the flat is calibrated already"
        )


def _fields(recipe: Recipe[FlatfieldParams]) -> tuple[int, ...]:
    return tuple(index for index, operand in enumerate(recipe.operands) if operand.role in CALIBRATION_ROLES)


def _takes_the_dark(recipe: Recipe[FlatfieldParams]) -> bool:
    """Whether the flat has no dark of its own."""
    return recipe.params.flat_dark is None and not recipe.with_role("flat_dark")


def _other_depths(recipe: Recipe[FlatfieldParams], names: Sequence[str], first: int, second: int) -> OperandError:
    def described(index: int) -> str:
        depth, white = recipe.params.depths[index], recipe.params.full_scales[index]
        if depth in FLOAT_TYPES:
            return "floats within 0 to 1"
        return depth if white == full_scale(depth) else f"white at {white}"

    a, b = described(first), described(second)
    return OperandError(
        f"{names[first]} is {a} but {names[second]} is {b}, so their units may differ; "
        "use --mixed raw for values as stored, or --mixed scale to match full scales"
    )


class _UnitRange(RangeProbe):
    """Whether an input lies wholly within 0 to 1."""

    def __init__(self, index: int) -> None:
        super().__init__(False, index)
        self.reads = (index,)

    def is_settled(self, tally: Ranges) -> bool:
        return tally.low[0] < 0 or tally.high[0] > 1


def _are_of_other_depths(recipe: Recipe[FlatfieldParams], first: int, second: int) -> Passes[bool]:
    params = recipe.params
    own, depth = params.depths[first], params.depths[second]
    if (own in INTEGER_RANGES) == (depth in INTEGER_RANGES):
        heeds_bit_depth = params.mixed == "scale" or params.deep_photos[first] or params.deep_photos[second]
        other_white = params.full_scales[first] != params.full_scales[second]
        return depths_are_mixed(own, depth) or (heeds_bit_depth and other_white)
    probe = _UnitRange(second if depth in FLOAT_TYPES else first)
    found = yield probe
    return not probe.is_settled(found) and found.high[0] > 0  # zeros are zeros in any unit


def _field(recipe: Recipe[FlatfieldParams], role: Role) -> Value | None:
    """In float64, with NaN where it is missing."""
    for index in recipe.with_role(role):
        samples = samples_of(recipe, index)
        x, factor = samples.stored.astype("float64"), samples.operand.factor
        x = x if factor == 1 else x * factor
        return x if samples.missing is None else where(samples.missing, nan, x)
    return None


def _gain(recipe: Recipe[FlatfieldParams]) -> Value:
    flat = _field(recipe, "flat")
    assert flat is not None
    taken_off = recipe.params.flat_dark or _field(recipe, "flat_dark") or _field(recipe, "dark")
    return flat if taken_off is None else flat - taken_off


class Gains(NamedTuple):
    """For each channel: how many samples of the gain are finite, their sum, and how many are not above 0."""

    size: Array
    total: Array
    dead: Array

    def merge(self, other: Self) -> Self:
        return type(self)(*map(np.add, self, other))


@lru_cache(maxsize=4)
def _gain_formula(recipe: Recipe[FlatfieldParams]) -> Formula:
    gain = _gain(recipe)
    finite = gain.test("isfinite")
    return Formula(where(finite, gain, 0), finite, finite & (gain <= 0))


class GainProbe(Measurement):
    def __init__(self, fields: tuple[int, ...]) -> None:
        self.reads = fields

    def accumulate(self, block: Block, recipe: Recipe[FlatfieldParams]) -> Gains:
        gain, finite, dead = (in_groups(x, True) for x in evaluate(_gain_formula(recipe), block))
        xp = block.device.xp
        sums = xp.count_nonzero(finite, axis=1), xp.sum(gain, axis=1), xp.count_nonzero(dead, axis=1)
        return Gains(*map(block.device.get, sums))
