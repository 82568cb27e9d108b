"""A op B: activation(fit(round((A op B) × scale + offset))), in exact fractions or in floats."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import nan
from typing import Any, Literal

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, full_scale
from imgops.core.header import ImageSpec, Scaling
from imgops.core.option_values import Real, is_finite
from imgops.core.options import Options
from imgops.core.recipe import ArithmeticParams, Operand, Recipe, StoreParams
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, constant, either, where
from imgops.kernels.storing import Stored, stored
from imgops.ops import weights
from imgops.ops.arithmetic import mistakes
from imgops.ops.arithmetic.activation import activated, activation_work, is_rational
from imgops.ops.arithmetic.rule import ArithmeticRule
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.output import finished, least_alpha
from imgops.ops.samples import OperandSamples


class ArithmeticOperation(Operation[ArithmeticParams]):
    def __init__(self, rule: ArithmeticRule) -> None:
        self._rule = rule

    def _is_weight(self, options: Options, specs: Sequence[ImageSpec]) -> bool:
        plain_b = self._rule.b_may_be_weight and len(specs) == 2 and not (options.quant_b or options.mask)
        in_real_values = plain_b and options.mixed == "scale" and specs[1].has_scale
        return plain_b and specs[1].dtype in ("uint8", "uint16") and not in_real_values

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        one_channel = options.mask or options.to_alpha
        return InputRequirements(
            channels=one_channel,
            same_units=not self._rule.b_is_factor,
            offsets_cancel=self._rule.is_difference,
            keeps_values_distinct=True,
            same_unit_names=not self._rule.b_is_factor,
            subtracts_b=self._rule.sign_of_b == -1,
            number_is_factor=self._rule.b_is_factor,
            weights=(1,) if one_channel or self._is_weight(options, specs) else (),
            folded=(1,) if one_channel else (),
            alpha=options.to_alpha,
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[ArithmeticParams]:
        options, sides, number = aligned.options, aligned.main_operands, aligned.number
        mask, is_weight = options.mask, self._is_weight(options, [aligned.spec(i) for i in range(len(sides))])
        mistakes.refuse_likely_mistakes(self._rule, aligned, is_weight)
        weight = is_weight and not options.is_given("scale")
        assert isinstance(options.offset, Fraction)  # a percentage has been converted by now
        params = ArithmeticParams(
            self._rule.verb,
            number,
            Fraction(1, aligned.spec(1).full_scale) if weight else options.scale,
            options.offset,
            None,
            options.activation,
            weight=weight,
            mask=mask,
            off_is_missing=mask and sides[0].has_missing and aligned.format == "tif" and not options.to_alpha,
            may_cover=is_weight and _is_premultiplied(aligned) and not options.to_alpha,
            colours_stay=options.to_alpha and not _is_premultiplied(aligned),
            alpha=_alpha_rule(self._rule, aligned),
            needs_opaque_b=mistakes.may_be_an_overlay(self._rule, aligned),
        )
        keeps_alpha = aligned.alpha == "keep" and self._rule.alpha != "difference"
        has_alpha = keeps_alpha or aligned.alpha == "data" or options.to_alpha
        dtype = self._result_type(sides, takes_a=number is not None or is_weight or mask or options.to_alpha)
        passes_through = _passes_through(self._rule, params) and not sides[0].quant
        store = aligned.store(dtype, has_alpha, passes_through)
        params = _with_working_types(self._rule, params, aligned, store.before_alpha)
        mistakes.refuse_idle_number(self._rule, params, aligned, store.before_alpha)
        return OperationPlan(
            params,
            store,
            has_alpha,
            same_units=passes_through,
            unit=_what_is_left_of_the_unit(self._rule, params, aligned),
            scaling=_scale_of_difference(self._rule, aligned),
            in_floats=bool(params.work or params.activation_work),
        )

    def _result_type(self, sides: Sequence[Operand], takes_a: bool) -> str:
        a = sides[0]
        if a.quant:
            return a.dtype
        types = list(map(_own_type, sides[:1] if takes_a else sides))
        if self._rule.divides and not takes_a and a.dtype in INTEGER_RANGES:
            return common_type(*(common_type(dtype, "float32") for dtype in types))
        return self._rule.result_type(common_type(*types))

    def inspect_samples(
        self, recipe: Recipe[ArithmeticParams], names: Sequence[str]
    ) -> Passes[Recipe[ArithmeticParams]]:
        recipe = yield from super().inspect_samples(recipe, names)
        params = recipe.params
        if params.needs_opaque_b:
            yield from mistakes.require_opaque_b(recipe, names)
        if params.mask:
            return (yield from weights.inspect_mask(recipe, 1, names[1]))
        if params.number is not None:
            return recipe
        b = recipe.operands[1]
        bright = params.weight and b.from_file
        may_cover = params.may_cover and recipe.alpha == "keep"
        checks_grey = (params.alpha == "scaled" or may_cover) and b.colours > 1
        coloured = False
        if bright or checks_grey:
            coloured = (yield from weights.inspect_weight(recipe, 1, names[1], bright, checks_grey)).coloured
        if coloured and params.alpha == "scaled":
            raise OperandError(f"{names[1]} has colours, but alpha is one channel; use --mask, or give a grey weight")
        if may_cover and not coloured:  # a coloured weight is a tint
            return recipe._replace(params=params._replace(alpha="scaled"))
        return recipe

    def build_kernel(
        self, recipe: Recipe[ArithmeticParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        params = recipe.params
        sides = _sides(params, recipe.operands, recipe.colours, recipe.alpha)
        missing = [side.missing for side in sides]
        if len(sides) > 1 and _b_is_one_channel(params) and missing[1] is not None:
            missing[1] = missing[1] if sides[1].operand.paged else missing[1].fold("any")
        if params.off_is_missing:
            missing.append(~weights.switched_on(sides[1]))
        result = _colours(self._rule, params, sides, recipe.store.before_alpha)
        return Kernel(finished(recipe, result, _alpha(params, sides, recipe), either(*missing), count))


def _own_type(operand: Operand) -> str:
    if operand.quant or operand.scaling or operand.premultiply:
        return "float64" if operand.dtype == "float64" else "float32"
    return operand.dtype


def _what_is_left_of_the_unit(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs
) -> Literal["kept", "scaled", "lost"]:
    if params.colours_stay:
        return "kept"
    if params.activation and params.activation.name not in ("relu", "bounded-relu", "abs"):
        return "lost"
    if rule.b_is_factor and not params.mask:
        if params.number is not None:
            return "kept" if set(params.number) == {1} and params.scale == 1 else "scaled"
        is_factor = not rule.divides and not aligned.spec(1).unit_names
        return "scaled" if is_factor else "lost"
    return "kept" if params.scale == 1 else "scaled"


def _scale_of_difference(rule: ArithmeticRule, aligned: AlignedInputs) -> Scaling | None:
    """Return the scale that a difference of two rasters keeps if both have it. Their offsets cancel."""
    if not rule.is_difference or aligned.number is not None or aligned.options.mixed == "scale":
        return None
    options = aligned.options
    if options.is_given("scale") or options.is_given("offset") or options.activation or options.is_quantized:
        return None
    a, b = aligned.spec(0).scaling, aligned.spec(1).scaling
    if not (a and b and a.kind == b.kind == "gdal" and a.agrees_with(b)):
        return None
    scales = tuple(rule.formula(scale, 0) for scale in a.scales)  # an absolute difference has no negative scale
    return Scaling("gdal", scales, (0.0,) * len(scales))


def _is_premultiplied(aligned: AlignedInputs) -> bool:
    """Whether A is. An EXR without alpha is opaque, and follows the same rules."""
    return aligned.spec(0).premultiplied or aligned.inputs[0].header.format == "exr"


def _alpha_rule(rule: ArithmeticRule, aligned: AlignedInputs) -> Literal["least", "sum", "scaled", "difference"]:
    if aligned.options.to_alpha:
        return "scaled"
    if aligned.alpha != "keep" or aligned.number is not None:
        return "least"
    if rule.alpha == "difference":
        return "difference"
    if _is_premultiplied(aligned) and rule.alpha == "sum":
        return "sum"
    return "scaled" if _is_premultiplied(aligned) and aligned.options.mask else "least"


def _passes_through(rule: ArithmeticRule, params: ArithmeticParams) -> bool:
    """Whether valid samples come out as they went in."""
    adds_nothing = rule.sign_of_b != 0 and params.number is not None and not any(params.number)
    bare = params.scale == 1 and not params.offset and not params.activation
    return params.colours_stay or (bare and (params.mask or adds_nothing))


def _with_working_types(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs, store: StoreParams
) -> ArithmeticParams:
    if activation := params.activation:
        params = params._replace(activation_work=activation_work(activation, store))
    if store.quant or any(each.quant for each in aligned.main_operands):
        if params.alpha == "difference":
            raise OperandError("a quantized absdiff has no unit for alpha; use --alpha-channel data or drop")
        return params._replace(work="float32")
    params = params._replace(work=_working_type(rule, params, aligned, store))
    inexact = params.work and all(each.working_dtype in INTEGER_RANGES for each in aligned.main_operands)
    if store.wrap and (inexact or (activation and params.activation_work and is_rational(activation))):
        raise OperandError(
            f"--overflow wrap needs exact integers, but with {aligned.name(0)}'s {aligned.main_operands[0].dtype} "
            "these constants could pass 64 bits; use simpler constants, or --overflow saturate"
        )
    return params


def _working_type(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs, store: StoreParams
) -> str | None:
    """A float type; or None, for exact fractions, where there are only integers and 64 bits are enough."""
    constants = (*(params.number or ()), params.scale, params.offset)
    types = [each.working_dtype for each in (aligned.main_operands[:1] if params.mask else aligned.main_operands)]
    if params.alpha == "difference":  # the alphas meet in one type
        types = [common_type(*types)]
    if any(dtype in FLOAT_TYPES for dtype in types):
        fit_float32 = all(c == 0 or not is_finite(c) or 1e-37 < abs(float(c)) < 1e38 for c in constants)
        return common_type(*types, store.dtype, "float32") if fit_float32 and store.dtype in FLOAT_TYPES else "float64"
    if not all(map(is_finite, constants)):
        return "float64"
    sides = _sides(params, aligned.operands, aligned.colours, aligned.alpha)
    return "float64" if _colours(rule, params._replace(activation=None), sides, store).samples.too_wide else None


def _b_is_one_channel(params: ArithmeticParams) -> bool:
    return params.mask or params.alpha == "scaled"


def _sides(
    params: ArithmeticParams, operands: Sequence[Operand], colours: int, alpha: str | None
) -> list[OperandSamples]:
    a = OperandSamples(operands, 0, colours, alpha == "data")
    if params.number is not None:
        return [a]
    if _b_is_one_channel(params):
        return [a, weights.own_samples(operands, 1)]
    return [a, OperandSamples(operands, 1, colours, alpha == "data")]


def _colours(
    rule: ArithmeticRule, params: ArithmeticParams, sides: Sequence[OperandSamples], store: StoreParams
) -> Stored:
    work = params.work

    def number(x: Value) -> Any:
        return x.astype(work) if work else Exact(x)

    a = sides[0].real(work) if work else sides[0].converted()
    if params.colours_stay:
        return stored(number(a), store)
    if params.number is not None:
        b: Any = params.number
    elif params.mask:
        b = number(on := weights.switched_on(sides[1]))
        a = where(on, a, 0) if work else a  # off means 0, for a NaN too
    else:
        x = sides[1].real(work) if work else sides[1].converted()
        b = number(x.pick(0, 1) if _b_is_one_channel(params) else x)
    if params.weight:
        b = b / params.scale.denominator  # first, so that a full weight leaves A as it is
    value = rule.formula(number(a), b)
    if params.alpha == "difference":
        common = common_type(*(side.operand.working_dtype for side in sides))
        value = value.maximum(abs(number(sides[0].alpha_as(common)) - number(sides[1].alpha_as(common))))
    if params.scale != 1 and not params.weight:
        value = value * params.scale
    if params.offset:
        value = value + params.offset
    quantized = store.quant or any(side.operand.quant for side in sides)
    if rule.divides and work and store.dtype in INTEGER_RANGES and not quantized:
        divisor = b if isinstance(b, Value) else constant(b, work)
        value = where(divisor.compare("equal", 0), nan, value)  # which is stored as 0, and counted
    result = stored(value, store)
    if params.activation:
        return activated(result, params.activation, params.activation_work, store)
    return result


def _alpha(params: ArithmeticParams, sides: Sequence[OperandSamples], recipe: Recipe[ArithmeticParams]) -> Value | None:
    dtype = recipe.store.before_alpha.dtype
    in_the_weight = params.alpha == "scaled" and sides[-1].operand.premultiply  # B's alpha is, already
    own = least_alpha(sides[:1] if params.mask or in_the_weight else sides, recipe)
    if own is None or params.alpha == "least":
        return own
    if params.alpha == "sum":
        value = sides[0].alpha_as("float64") + sides[1].alpha_as("float64")
        value = value * full_scale(dtype)
    elif params.mask:
        return where(weights.switched_on(sides[1]).fold("any"), own, 0)
    else:
        b = params.number or sides[1].converted().pick(0, 1).astype("float64")
        value = own.astype("float64") * b
        value = value / params.scale.denominator if params.weight else value * params.scale
    return stored(value.clip(0, full_scale(dtype)), StoreParams(dtype)).samples
