"""A op B: activation(fit(round((A op B) × scale + offset))), in exact fractions or in floats."""

from collections.abc import Sequence
from fractions import Fraction
from math import nan
from typing import Any, Literal

from imgops.errors import OperandError
from imgops.model import Passes
from imgops.operations import masks, mistakes
from imgops.operations.activation import activated, activation_work, is_rational
from imgops.operations.home import Call, Decision, Home, Needs, Program
from imgops.operations.result import finished, least_alpha
from imgops.operations.samples import Samples
from imgops.operations.verbs import Verb, rule_of
from imgops.spec.dtypes import FLOATS, RANGES, common_type, full_scale
from imgops.spec.header import Form, Units
from imgops.spec.options import Options
from imgops.spec.recipe import Arithmetic, Operand, Recipe, Store
from imgops.spec.values import Real, is_finite
from imgops.steps.exact import Exact
from imgops.steps.expression import Value, constant, either, where
from imgops.steps.storing import Stored, stored


class ArithmeticHome(Home):
    def __init__(self, verb: Verb) -> None:
        self._verb, self._rule = verb, rule_of(verb)

    def _is_weight(self, options: Options, forms: Sequence[Form]) -> bool:
        plain_b = self._verb == "multiply" and len(forms) == 2 and not options.keys() & {"quant_b", "mask"}
        in_real_values = plain_b and options["mixed"] == "scale" and forms[1].has_scale
        return plain_b and forms[1].dtype in ("uint8", "uint16") and not in_real_values

    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        one_channel = bool(options.keys() & {"mask", "to_alpha"})
        return Needs(
            channels=one_channel,
            same_units=self._rule.same_units,
            offsets_cancel=self._rule.offsets_cancel,
            tells_apart=True,
            same_unit_names=self._rule.same_units,
            subtracts_b=self._verb == "subtract",
            number_is_factor=not self._rule.same_units,
            weights=(1,) if one_channel or self._is_weight(options, forms) else (),
            folded=(1,) if one_channel else (),
            alpha="to_alpha" in options,
        )

    def decide(self, call: Call) -> Decision:
        options, sides, number = call.options, call.sides, call.number
        mask, is_weight = "mask" in options, self._is_weight(options, [call.form(i) for i in range(len(sides))])
        mistakes.refuse_likely_mistakes(self._verb, call, is_weight)
        weight = is_weight and "scale" not in options
        operation = Arithmetic(
            self._verb,
            number,
            Fraction(1, call.form(1).full_scale) if weight else options["scale"],
            options["offset"],
            None,
            options["activation"],
            weight=weight,
            mask=mask,
            off_is_missing=mask and sides[0].has_missing and call.format == "tif" and "to_alpha" not in options,
            may_cover=is_weight and _is_premultiplied(call) and "to_alpha" not in options,
            colours_stay="to_alpha" in options and not _is_premultiplied(call),
            alpha=_alpha_rule(self._verb, call),
            needs_opaque_b=mistakes.may_be_an_overlay(self._verb, call),
        )
        keeps_alpha = call.alpha == "keep" and self._verb != "absdiff"
        has_alpha = keeps_alpha or call.alpha == "data" or "to_alpha" in options
        dtype = self._result_type(sides, takes_a=number is not None or is_weight or mask or "to_alpha" in options)
        passes_through = _passes_through(operation) and not sides[0].quant
        store = call.store(dtype, has_alpha, passes_through)
        operation = _with_working_types(operation, call, store.first)
        mistakes.refuse_idle_number(operation, call, store.first)
        return Decision(
            operation,
            store,
            has_alpha,
            same_units=passes_through,
            unit=_what_is_left_of_the_unit(operation, call),
            units=_scale_of_difference(self._verb, call),
            in_floats=bool(operation.work or operation.activation_work),
        )

    def _result_type(self, sides: Sequence[Operand], takes_a: bool) -> str:
        a = sides[0]
        if a.quant:
            return a.dtype
        types = list(map(_own_type, sides[:1] if takes_a else sides))
        if self._verb == "divide" and not takes_a and a.dtype in RANGES:
            return common_type(*(common_type(dtype, "float32") for dtype in types))
        return self._rule.result_type(common_type(*types))

    def inspect(self, recipe: Recipe, names: Sequence[str]) -> Passes[Recipe]:
        recipe = yield from super().inspect(recipe, names)
        operation: Arithmetic = recipe.operation
        if operation.needs_opaque_b:
            yield from mistakes.require_opaque_b(recipe, names)
        if operation.mask:
            return (yield from masks.inspect_mask(recipe, 1, names[1]))
        if operation.number is not None:
            return recipe
        b = recipe.operands[1]
        bright = operation.weight and b.from_file
        may_cover = operation.may_cover and recipe.alpha == "keep"
        checks_grey = (operation.alpha == "scaled" or may_cover) and b.colours > 1
        coloured = False
        if bright or checks_grey:
            coloured = (yield from masks.inspect_weight(recipe, 1, names[1], bright, checks_grey)).coloured
        if coloured and operation.alpha == "scaled":
            raise OperandError(f"{names[1]} has colours, but alpha is one channel; use --mask, or give a grey weight")
        if may_cover and not coloured:  # a coloured weight is a tint
            return recipe._replace(operation=operation._replace(alpha="scaled"))
        return recipe

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        operation: Arithmetic = recipe.operation
        sides = _sides(operation, recipe.operands, recipe.colours, recipe.alpha)
        missing = [side.missing for side in sides]
        if len(sides) > 1 and _b_is_one_channel(operation) and missing[1] is not None:
            missing[1] = missing[1] if sides[1].operand.paged else missing[1].fold("any")
        if operation.off_is_missing:
            missing.append(~masks.switched_on(sides[1]))
        result = _colours(operation, sides, recipe.store.first)
        return Program(finished(recipe, result, _alpha(operation, sides, recipe), either(*missing), count))


def _own_type(operand: Operand) -> str:
    if operand.quant or operand.units or operand.premultiply:
        return "float64" if operand.dtype == "float64" else "float32"
    return operand.dtype


def _what_is_left_of_the_unit(operation: Arithmetic, call: Call) -> Literal["kept", "scaled", "lost"]:
    if operation.colours_stay:
        return "kept"
    if operation.activation and operation.activation.name not in ("relu", "bounded-relu", "abs"):
        return "lost"
    if operation.verb in ("multiply", "divide") and not operation.mask:
        if operation.number is not None:
            return "kept" if set(operation.number) == {1} and operation.scale == 1 else "scaled"
        is_factor = operation.verb == "multiply" and not call.form(1).unit_names
        return "scaled" if is_factor else "lost"
    return "kept" if operation.scale == 1 else "scaled"


def _scale_of_difference(verb: Verb, call: Call) -> Units | None:
    """Return the scale that a difference of two rasters keeps if both have it. Their offsets cancel."""
    if verb not in ("subtract", "absdiff") or call.number is not None or call.options["mixed"] == "scale":
        return None
    if call.options.keys() & {"scale", "offset", "activation", "quant_a", "quant_b", "quant_out"}:
        return None
    a, b = call.form(0).units, call.form(1).units
    if not (a and b and a.kind == b.kind == "gdal" and a.agrees_with(b)):
        return None
    scales = tuple(map(abs, a.scales)) if verb == "absdiff" else a.scales
    return Units("gdal", scales, (0.0,) * len(scales))


def _is_premultiplied(call: Call) -> bool:
    """Whether A is. An EXR without alpha is opaque, and follows the same rules."""
    return call.form(0).premultiplied or call.given[0].header.format == "exr"


def _alpha_rule(verb: Verb, call: Call) -> Literal["least", "sum", "scaled", "difference"]:
    if "to_alpha" in call.options:
        return "scaled"
    if call.alpha != "keep" or call.number is not None:
        return "least"
    if verb == "absdiff":
        return "difference"
    if _is_premultiplied(call) and verb == "add":
        return "sum"
    return "scaled" if _is_premultiplied(call) and "mask" in call.options else "least"


def _passes_through(operation: Arithmetic) -> bool:
    """Whether valid samples come out as they went in."""
    adds_nothing = operation.verb in ("add", "subtract") and operation.number is not None and not any(operation.number)
    bare = operation.scale == 1 and not operation.offset and not operation.activation
    return operation.colours_stay or (bare and (operation.mask or adds_nothing))


def _with_working_types(operation: Arithmetic, call: Call, store: Store) -> Arithmetic:
    if activation := operation.activation:
        operation = operation._replace(activation_work=activation_work(activation, store))
    if store.quant or any(each.quant for each in call.sides):
        if operation.alpha == "difference":
            raise OperandError("a quantized absdiff has no unit for alpha; use --alpha-channel data or drop")
        return operation._replace(work="float32")
    operation = operation._replace(work=_working_type(operation, call, store))
    inexact = operation.work and all(each.seen_as in RANGES for each in call.sides)
    if store.wrap and (inexact or (activation and operation.activation_work and is_rational(activation))):
        raise OperandError(
            f"--overflow wrap needs exact integers, but with {call.name(0)}'s {call.sides[0].dtype} "
            "these constants could pass 64 bits; use simpler constants, or --overflow saturate"
        )
    return operation


def _working_type(operation: Arithmetic, call: Call, store: Store) -> str | None:
    """A float type; or None, for exact fractions, where there are only integers and 64 bits are enough."""
    constants = (*(operation.number or ()), operation.scale, operation.offset)
    types = [each.seen_as for each in (call.sides[:1] if operation.mask else call.sides)]
    if operation.alpha == "difference":  # the alphas meet in one type
        types = [common_type(*types)]
    if any(dtype in FLOATS for dtype in types):
        fit_float32 = all(c == 0 or not is_finite(c) or 1e-37 < abs(float(c)) < 1e38 for c in constants)
        return common_type(*types, store.dtype, "float32") if fit_float32 and store.dtype in FLOATS else "float64"
    if not all(map(is_finite, constants)):
        return "float64"
    sides = _sides(operation, call.operands, call.colours, call.alpha)
    return "float64" if _colours(operation._replace(activation=None), sides, store).samples.too_wide else None


def _b_is_one_channel(operation: Arithmetic) -> bool:
    return operation.mask or operation.alpha == "scaled"


def _sides(operation: Arithmetic, operands: Sequence[Operand], colours: int, alpha: str | None) -> list[Samples]:
    a = Samples(operands, 0, colours, alpha == "data")
    if operation.number is not None:
        return [a]
    if _b_is_one_channel(operation):
        return [a, masks.own_samples(operands, 1)]
    return [a, Samples(operands, 1, colours, alpha == "data")]


def _colours(operation: Arithmetic, sides: Sequence[Samples], store: Store) -> Stored:
    work = operation.work

    def number(x: Value) -> Any:
        return x.astype(work) if work else Exact(x)

    a = sides[0].real(work) if work else sides[0].converted()
    if operation.colours_stay:
        return stored(number(a), store)
    if operation.number is not None:
        b: Any = operation.number
    elif operation.mask:
        b = number(on := masks.switched_on(sides[1]))
        a = where(on, a, 0) if work else a  # off means 0, for a NaN too
    else:
        x = sides[1].real(work) if work else sides[1].converted()
        b = number(x.pick(0, 1) if _b_is_one_channel(operation) else x)
    if operation.weight:
        b = b / operation.scale.denominator  # first, so that a full weight leaves A as it is
    value = rule_of(operation.verb).formula(number(a), b)
    if operation.alpha == "difference":
        common = common_type(*(side.operand.seen_as for side in sides))
        value = value.maximum(abs(number(sides[0].alpha_as(common)) - number(sides[1].alpha_as(common))))
    if operation.scale != 1 and not operation.weight:
        value = value * operation.scale
    if operation.offset:
        value = value + operation.offset
    quantized = store.quant or any(side.operand.quant for side in sides)
    if operation.verb == "divide" and work and store.dtype in RANGES and not quantized:
        divisor = b if isinstance(b, Value) else constant(b, work)
        value = where(divisor.compare("equal", 0), nan, value)  # which is stored as 0, and counted
    result = stored(value, store)
    if operation.activation:
        return activated(result, operation.activation, operation.activation_work, store)
    return result


def _alpha(operation: Arithmetic, sides: Sequence[Samples], recipe: Recipe) -> Value | None:
    dtype = recipe.store.first.dtype
    in_the_weight = operation.alpha == "scaled" and sides[-1].operand.premultiply  # B's alpha is, already
    own = least_alpha(sides[:1] if operation.mask or in_the_weight else sides, recipe)
    if own is None or operation.alpha == "least":
        return own
    if operation.alpha == "sum":
        value = sides[0].alpha_as("float64") + sides[1].alpha_as("float64")
        value = value * full_scale(dtype)
    elif operation.mask:
        return where(masks.switched_on(sides[1]).fold("any"), own, 0)
    else:
        b = operation.number or sides[1].converted().pick(0, 1).astype("float64")
        value = own.astype("float64") * b
        value = value / operation.scale.denominator if operation.weight else value * operation.scale
    return stored(value.clip(0, full_scale(dtype)), Store(dtype)).samples
