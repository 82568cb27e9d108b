"""Arithmetic that would give an exact but useless result. It is refused until an option shows what is meant."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import floor, isclose, trunc
from shlex import quote

from imgops.errors import OperandError
from imgops.model import Passes
from imgops.operations.home import Call
from imgops.operations.masks import TranslucencyProbe
from imgops.operations.verbs import Verb
from imgops.spec.dtypes import RANGES, full_scale, itemsize
from imgops.spec.header import Form
from imgops.spec.recipe import Arithmetic, Recipe, Rounding, Store

_HALF = Fraction(1, 2)
_ROUNDED: dict[Rounding, Callable[[Fraction], int]] = {
    "even": round,
    "up": lambda x: floor(x + _HALF),
    "away": lambda x: trunc(x + (_HALF if x >= 0 else -_HALF)),
    "zero": trunc,
    "floor": floor,
}
_LARGEST_DENOMINATOR = 256  # of a scale under which every sample is tried. With a larger one, any number may matter.


def _states_other_units(weight: Form) -> bool:
    """Whether its file says that full scale does not mean 1."""
    if not (weight.units and weight.has_scale):
        return False
    shares = all(isclose(scale * weight.full_scale, 1, rel_tol=1e-4) for scale in weight.units.scales)
    return not shares or any(weight.units.offsets)


def refuse_likely_mistakes(verb: Verb, call: Call, is_weight: bool) -> None:
    """Refuse what the headers and the options show to be a mistake."""
    options, a = call.options, call.sides[0]
    # Between A and a weight or mask, --mixed raw has only one use: it keeps a deep photo from being stretched.
    is_idle = options["mixed"] == "raw" and not call.given[0].header.is_deep_photo
    if is_idle and options.keys() & {"mask", "to_alpha"}:
        other = "--mask" if "mask" in options else "--to-alpha"
        raise OperandError(f"{other} and --mixed cannot be used together on {call.name(0)}; leave one out")
    if is_weight and "scale" not in options:
        if is_idle and not a.quant:
            raise OperandError(f"{call.name(1)} is a weight, which --mixed does not change; use --scale 1")
        if call.form(1).coloured_palette:
            raise OperandError(
                f"{call.name(1)} has a palette with colours, so it looks like labels and not a weight; "
                "use --mask for on and off, or --scale 1/255 to multiply by its colours"
            )
    if is_weight and "mixed" not in options and _states_other_units(call.form(1)):
        raise OperandError(
            f"{call.name(1)} has a scale or offset, so it is no plain weight; "
            "use --mixed scale for real values, or --mixed raw with --scale for values as stored"
        )
    if "to_alpha" in options and call.number is None and call.sides[1].paged:
        raise OperandError(f"{call.name(1)} has a page for each channel, but alpha is one; give a grey weight or mask")
    plain_integers = a.dtype in RANGES and not a.quant
    if verb == "divide" and plain_integers and not options.keys() & {"dtype", "rounding", "scale"}:
        limit = 100 if itemsize(a.dtype) == 1 else 1000
        if large := [divisor for divisor in call.number or () if abs(float(divisor)) >= limit]:
            raise OperandError(
                f"{call.name(0)} is {a.dtype}, so dividing it by {float(large[0]):g} would leave next to nothing; "
                "use --dtype float32 to keep the fractions, or --rounding even if that is meant"
            )
    if "to_alpha" in options and len(call.number or ()) > 1:
        raise OperandError("--to-alpha takes one number, as alpha is one channel")


def refuse_idle_number(operation: Arithmetic, call: Call, store: Store) -> None:
    """Refuse adding a fraction that is always rounded away, such as 0.2 where 20% is meant."""
    numbers, scale, a = operation.number or (), operation.scale, call.sides[0]
    in_integers = operation.work is None and store.dtype in RANGES and call.form(0).picture
    if operation.verb not in ("add", "subtract") or not in_integers or not any(numbers) or not scale:
        return
    shifts = [Fraction(number) * scale * (1 if operation.verb == "add" else -1) for number in numbers]
    if max(map(abs, shifts)) >= 1 or scale.denominator > _LARGEST_DENOMINATOR:
        return
    # The rounding repeats after twice the scale's denominator, on either side of zero.
    reach, rounded = 2 * scale.denominator, _ROUNDED[store.rounding]
    values = [sample * scale + operation.offset for sample in range(max(-reach, RANGES[a.dtype][0]), reach + 1)]
    lowest = RANGES[store.dtype][0] if not store.wrap else -(2**63)
    if any(max(rounded(value + shift), lowest) != max(rounded(value), lowest) for value in values for shift in shifts):
        return
    typed = ",".join(f"{float(number):g}" for number in numbers)
    percent = ",".join(f"{float(100 * number):g}%" for number in numbers)
    raise OperandError(
        f"{call.name(0)} is {a.dtype}, so {typed} would be rounded away and change no sample; "
        f"give {percent} if that number is a share of full scale, or --dtype float32 to keep fractions"
    )


def may_be_an_overlay(verb: Verb, call: Call) -> bool:
    """Return whether B has straight alpha and is added to an A without, as one might try to place a logo."""
    if verb != "add" or call.number is not None or "alpha_channel" in call.options:
        return False
    a, b = call.sides
    return b.alpha and not a.alpha and not b.premultiply and not call.form(1).premultiplied


def require_opaque_b(recipe: Recipe, names: Sequence[str]) -> Passes[None]:
    """Refuse a B with transparent pixels: their hidden colours would be added, and the result get holes."""
    a, b = recipe.operands[:2]
    if not (yield TranslucencyProbe(1, full_scale(b.dtype))).found:
        return
    formula = f"a + (b - a) * b[{b.colours}] / {full_scale(b.seen_as)}"
    mixed = " --mixed scale" if a.rescale or b.rescale else " --mixed raw" if a.dtype != b.dtype else ""
    operands = " ".join(map(quote, (f"a={names[0]}", f"b={names[1]}")))
    raise OperandError(
        f"{names[1]} has transparent pixels but {names[0]} has no alpha; use --alpha-channel drop to add the colours "
        f"alone, or --alpha-channel keep to give the sum that alpha; to lay one over the other, use "
        f"imgops calc '{formula}' {operands} --alpha-channel drop --dtype {a.seen_as}{mixed}"
    )
