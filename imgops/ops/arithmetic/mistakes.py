"""Refuses arithmetic that would give an exact but useless result, until an option shows what is meant.

Examples are dividing uint8 by 255, adding 0.2 to integers, and adding a transparent logo to a photo.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import floor, isclose, trunc
from shlex import quote

from imgops.core.dtypes import INTEGER_RANGES, full_scale, itemsize
from imgops.core.header import ImageSpec
from imgops.core.params import ArithmeticParams
from imgops.core.recipe import Recipe, Rounding, StoreParams
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.ops.arithmetic.rule import ArithmeticRule
from imgops.ops.base import AlignedInputs
from imgops.ops.weights import TranslucencyMeasurement

_HALF = Fraction(1, 2)
_ROUNDING_FUNCTIONS: dict[Rounding, Callable[[Fraction], int]] = {
    "even": round,
    "up": lambda x: floor(x + _HALF),
    "away": lambda x: trunc(x + (_HALF if x >= 0 else -_HALF)),
    "zero": trunc,
    "floor": floor,
}
_LARGEST_DENOMINATOR = 256  # if --scale has a larger denominator, any number is assumed to have an effect


def refuse_likely_mistakes(rule: ArithmeticRule, aligned: AlignedInputs, b_is_weight: bool) -> None:
    """Raise an OperandError for what the headers and the options show to be a mistake."""
    options = aligned.options
    # With a weight or mask, --mixed raw has only one use: a 9- to 15-bit photo is then not stretched.
    has_needless_raw = options.mixed == "raw" and not aligned.inputs[0].header.is_deep_photo
    if has_needless_raw and (options.mask or options.to_alpha):
        option = "--mask" if options.mask else "--to-alpha"
        raise OperandError(f"{option} and --mixed cannot be used together on {aligned.name(0)}; leave one out")
    if b_is_weight:
        _refuse_doubtful_weight(aligned, has_needless_raw)
    if options.to_alpha and aligned.number is None and aligned.main_operands[1].channels_are_pages:
        raise OperandError(
            f"{aligned.name(1)} has a page for each channel, but alpha is one; give a grey weight or mask"
        )
    if rule.divides and not options.number_is_a:
        _refuse_large_divisor(aligned)
    if options.to_alpha and len(aligned.number or ()) > 1:
        raise OperandError("--to-alpha takes one number, as alpha is one channel")


def _refuse_doubtful_weight(aligned: AlignedInputs, has_needless_raw: bool) -> None:
    """Raise an OperandError if B would be used as a weight, but the options or its header suggest otherwise."""
    options = aligned.options
    if not options.is_given("scale"):
        if has_needless_raw and not aligned.main_operands[0].quant:
            raise OperandError(f"{aligned.name(1)} is a weight, which --mixed does not change; use --scale 1")
        if aligned.spec(1).has_coloured_palette:
            raise OperandError(
                f"{aligned.name(1)} has a palette with colours, so it looks like labels and not a weight; "
                "use --mask for on and off, or --scale 1/255 to multiply by its colours"
            )
    if not options.mixed and _declares_other_units(aligned.spec(1)):
        raise OperandError(
            f"{aligned.name(1)} has a scale or offset, so it is no plain weight; "
            "use --mixed scale for real values, or --mixed raw with --scale for values as stored"
        )


def _declares_other_units(weight: ImageSpec) -> bool:
    """Return whether a weight's scale and offset say that its samples do not run from 0 to 1."""
    if not (weight.scaling and weight.has_scale):
        return False
    full_scale_is_one = all(isclose(scale * weight.full_scale, 1, rel_tol=1e-4) for scale in weight.scaling.scales)
    return not full_scale_is_one or any(weight.scaling.offsets)


def _refuse_large_divisor(aligned: AlignedInputs) -> None:
    """Raise an OperandError if integers are divided by a number so large that rounding would leave next to nothing."""
    options = aligned.options
    a = aligned.main_operands[0]
    is_deliberate = options.dtype or options.rounding or options.is_given("scale")
    if a.dtype not in INTEGER_RANGES or a.quant or is_deliberate:
        return
    limit = 100 if itemsize(a.dtype) == 1 else 1000
    for divisor in aligned.number or ():
        if abs(float(divisor)) >= limit:
            raise OperandError(
                f"{aligned.name(0)} is {a.dtype}, so dividing it by {float(divisor):g} would leave next to nothing; "
                f"use {aligned.advise_dtype('float32')} to keep the fractions, or --rounding even if that is meant"
            )


def refuse_number_without_effect(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs, store: StoreParams
) -> None:
    """Raise an OperandError for adding or subtracting a fraction that is always rounded away, such as 0.2 for 20%."""
    numbers = params.number or ()
    a = aligned.main_operands[0]
    is_integer_image = params.float_dtype is None and store.dtype in INTEGER_RANGES and aligned.spec(0).is_image
    if not rule.sign_of_b or not is_integer_image or not any(numbers) or not params.scale:
        return
    sign_of_image, sign_of_number = (rule.sign_of_b, 1) if params.number_is_a else (1, rule.sign_of_b)
    shifts = [Fraction(number) * params.scale * sign_of_number for number in numbers]
    if _may_change_a_sample(shifts, params._replace(scale=params.scale * sign_of_image), a.dtype, store):
        return

    typed = ",".join(f"{float(number):g}" for number in numbers)
    percent = ",".join(f"{float(100 * number):g}%" for number in numbers)
    raise OperandError(
        f"{aligned.name(0)} is {a.dtype}, so {typed} would be rounded away and change no sample; "
        f"give {percent} if that number is a share of full scale, "
        f"or {aligned.advise_dtype('float32')} to keep fractions"
    )


def _may_change_a_sample(shifts: Sequence[Fraction], params: ArithmeticParams, a_type: str, store: StoreParams) -> bool:
    """Return whether adding any of the shifts to sample × scale + offset may change the integer that is stored."""
    if max(map(abs, shifts)) >= 1 or params.scale.denominator > _LARGEST_DENOMINATOR:
        return True
    lowest = -(2**63) if store.wraps else INTEGER_RANGES[store.dtype][0]
    round_value = _ROUNDING_FUNCTIONS[store.rounding]

    def as_stored(value: Fraction) -> int:
        return max(round_value(value), lowest)

    # The rounding repeats after twice the scale's denominator, on either side of zero.
    period = 2 * params.scale.denominator
    samples = range(max(-period, INTEGER_RANGES[a_type][0]), period + 1)
    values = [sample * params.scale + params.offset for sample in samples]
    return any(as_stored(value + shift) != as_stored(value) for value in values for shift in shifts)


def may_be_an_overlay(rule: ArithmeticRule, aligned: AlignedInputs) -> bool:
    """Return whether a B with straight alpha is added to an A without alpha, as in an attempt to place a logo."""
    if rule.sign_of_b != 1 or aligned.number is not None or aligned.options.is_given("alpha_channel"):
        return False
    a, b = aligned.main_operands
    return b.has_alpha and not a.has_alpha and not b.premultiply and not aligned.spec(1).premultiplied


def require_opaque_b(recipe: Recipe, names: Sequence[str]) -> Passes[None]:
    """Raise an OperandError if B has transparent pixels, which would add hidden colours and put holes in the result."""
    a, b = recipe.operands[:2]
    translucency = yield TranslucencyMeasurement(1, full_scale(b.dtype))
    if not translucency.found:
        return

    formula = f"a + (b - a) * b[{b.colour_count}] / {full_scale(b.converted_dtype)}"
    operands = " ".join(map(quote, (f"a={names[0]}", f"b={names[1]}")))
    mixed_option = ""
    if a.rescale_to or b.rescale_to:
        mixed_option = " --mixed scale"
    elif a.dtype != b.dtype:
        mixed_option = " --mixed raw"
    raise OperandError(
        f"{names[1]} has transparent pixels but {names[0]} has no alpha; use --alpha-channel drop to add the colours "
        f"alone, or --alpha-channel keep to give the sum that alpha; to lay one over the other, use "
        f"imgops calc '{formula}' {operands} --alpha-channel drop --dtype {a.converted_dtype}{mixed_option}"
    )
