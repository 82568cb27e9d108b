"""Arithmetic that would give an exact but useless result. It is refused until an option shows what is meant."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import floor, isclose, trunc
from shlex import quote

from imgops.core.dtypes import INTEGER_RANGES, full_scale, itemsize
from imgops.core.header import ImageSpec
from imgops.core.recipe import ArithmeticParams, Recipe, Rounding, StoreParams
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.ops.arithmetic.rule import ArithmeticRule
from imgops.ops.base import AlignedInputs
from imgops.ops.weights import TranslucencyProbe

_HALF = Fraction(1, 2)
_ROUNDED: dict[Rounding, Callable[[Fraction], int]] = {
    "even": round,
    "up": lambda x: floor(x + _HALF),
    "away": lambda x: trunc(x + (_HALF if x >= 0 else -_HALF)),
    "zero": trunc,
    "floor": floor,
}
_LARGEST_DENOMINATOR = 256  # of a scale under which every sample is tried. With a larger one, any number may matter.


def _states_other_units(weight: ImageSpec) -> bool:
    """Whether its file says that full scale does not mean 1."""
    if not (weight.scaling and weight.has_scale):
        return False
    shares = all(isclose(scale * weight.full_scale, 1, rel_tol=1e-4) for scale in weight.scaling.scales)
    return not shares or any(weight.scaling.offsets)


def refuse_likely_mistakes(rule: ArithmeticRule, aligned: AlignedInputs, is_weight: bool) -> None:
    """Refuse what the headers and the options show to be a mistake."""
    options, a = aligned.options, aligned.main_operands[0]
    # Between A and a weight or mask, --mixed raw has only one use: it keeps a deep photo from being stretched.
    is_idle = options.mixed == "raw" and not aligned.inputs[0].header.is_deep_photo
    if is_idle and (options.mask or options.to_alpha):
        other = "--mask" if options.mask else "--to-alpha"
        raise OperandError(f"{other} and --mixed cannot be used together on {aligned.name(0)}; leave one out")
    if is_weight and not options.is_given("scale"):
        if is_idle and not a.quant:
            raise OperandError(f"{aligned.name(1)} is a weight, which --mixed does not change; use --scale 1")
        if aligned.spec(1).coloured_palette:
            raise OperandError(
                f"{aligned.name(1)} has a palette with colours, so it looks like labels and not a weight; "
                "use --mask for on and off, or --scale 1/255 to multiply by its colours"
            )
    if is_weight and not options.mixed and _states_other_units(aligned.spec(1)):
        raise OperandError(
            f"{aligned.name(1)} has a scale or offset, so it is no plain weight; "
            "use --mixed scale for real values, or --mixed raw with --scale for values as stored"
        )
    if options.to_alpha and aligned.number is None and aligned.main_operands[1].paged:
        raise OperandError(
            f"{aligned.name(1)} has a page for each channel, but alpha is one; give a grey weight or mask"
        )
    plain_integers = a.dtype in INTEGER_RANGES and not a.quant
    shows_intent = options.dtype or options.rounding or options.is_given("scale")
    if rule.divides and plain_integers and not shows_intent:
        limit = 100 if itemsize(a.dtype) == 1 else 1000
        if large := [divisor for divisor in aligned.number or () if abs(float(divisor)) >= limit]:
            raise OperandError(
                f"{aligned.name(0)} is {a.dtype}, so dividing it by {float(large[0]):g} would leave next to nothing; "
                "use --dtype float32 to keep the fractions, or --rounding even if that is meant"
            )
    if options.to_alpha and len(aligned.number or ()) > 1:
        raise OperandError("--to-alpha takes one number, as alpha is one channel")


def refuse_idle_number(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs, store: StoreParams
) -> None:
    """Refuse adding a fraction that is always rounded away, such as 0.2 where 20% is meant."""
    numbers, scale, a = params.number or (), params.scale, aligned.main_operands[0]
    in_integers = params.work is None and store.dtype in INTEGER_RANGES and aligned.spec(0).is_image
    if not rule.sign_of_b or not in_integers or not any(numbers) or not scale:
        return
    shifts = [Fraction(number) * scale * rule.sign_of_b for number in numbers]
    if max(map(abs, shifts)) >= 1 or scale.denominator > _LARGEST_DENOMINATOR:
        return
    # The rounding repeats after twice the scale's denominator, on either side of zero.
    reach, rounded = 2 * scale.denominator, _ROUNDED[store.rounding]
    values = [sample * scale + params.offset for sample in range(max(-reach, INTEGER_RANGES[a.dtype][0]), reach + 1)]
    lowest = INTEGER_RANGES[store.dtype][0] if not store.wrap else -(2**63)
    if any(max(rounded(value + shift), lowest) != max(rounded(value), lowest) for value in values for shift in shifts):
        return
    typed = ",".join(f"{float(number):g}" for number in numbers)
    percent = ",".join(f"{float(100 * number):g}%" for number in numbers)
    raise OperandError(
        f"{aligned.name(0)} is {a.dtype}, so {typed} would be rounded away and change no sample; "
        f"give {percent} if that number is a share of full scale, or --dtype float32 to keep fractions"
    )


def may_be_an_overlay(rule: ArithmeticRule, aligned: AlignedInputs) -> bool:
    """Return whether B has straight alpha and is added to an A without, as one might try to place a logo."""
    if rule.sign_of_b != 1 or aligned.number is not None or aligned.options.is_given("alpha_channel"):
        return False
    a, b = aligned.main_operands
    return b.alpha and not a.alpha and not b.premultiply and not aligned.spec(1).premultiplied


def require_opaque_b(recipe: Recipe, names: Sequence[str]) -> Passes[None]:
    """Refuse a B with transparent pixels: their hidden colours would be added, and the result get holes."""
    a, b = recipe.operands[:2]
    if not (yield TranslucencyProbe(1, full_scale(b.dtype))).found:
        return
    formula = f"a + (b - a) * b[{b.colours}] / {full_scale(b.working_dtype)}"
    mixed = " --mixed scale" if a.rescale or b.rescale else " --mixed raw" if a.dtype != b.dtype else ""
    operands = " ".join(map(quote, (f"a={names[0]}", f"b={names[1]}")))
    raise OperandError(
        f"{names[1]} has transparent pixels but {names[0]} has no alpha; use --alpha-channel drop to add the colours "
        f"alone, or --alpha-channel keep to give the sum that alpha; to lay one over the other, use "
        f"imgops calc '{formula}' {operands} --alpha-channel drop --dtype {a.working_dtype}{mixed}"
    )
