"""What a verdict asks of its operands, and the defaults that depend on them."""

from collections.abc import Sequence

from imgops.errors import OperandError
from imgops.model import Passes
from imgops.operations.distance import check_tolerance
from imgops.operations.home import Call, Decision, Home, Needs
from imgops.operations.masks import inspect_mask
from imgops.spec.dtypes import FLOATS, RANGES, common_type
from imgops.spec.header import Form
from imgops.spec.options import Options
from imgops.spec.recipe import Judgement, Recipe, Store, common_full_scale, counts_steps


class VerdictHome(Home):
    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        return Needs(
            channels=True, same_size=True, tells_apart=True, same_unit_names=True, same_metadata=True, sure_alpha=False
        )

    def decide(self, call: Call) -> Decision:
        options = call.options
        check_tolerance(call)
        if options["antialiasing"] and (call.number or call.colours not in (1, 3) or any(s.quant for s in call.sides)):
            b = "a number" if call.number else call.name(1)
            raise OperandError(f"--antialiasing is for two grey or RGB pictures, which {call.name(0)} and {b} are not")
        tensors = not any(call.form(index).picture for index in range(len(call.sides)))
        peak = options["peak"] or _peak(call, tensors)
        assumes_peak = peak is None and not tensors
        operation = Judgement(
            call.number,
            options["tolerance"],
            options["rtol"],
            options["allow"],
            options["ignore"],
            1.0 if assumes_peak else peak and float(peak),
            counts_samples=tensors and not options["antialiasing"],
            antialiasing=bool(options["antialiasing"]),
            metrics=options.metrics,
            requirements=options["require"],
            limits_differing=not options["require"] or bool(options.keys() & {"tolerance", "rtol", "allow"}),
            assumes_peak=assumes_peak,
        )
        # A number says nothing about alpha, unless alpha is data.
        with_alpha = call.alpha == "data" or (call.alpha == "keep" and call.number is None)
        return Decision(operation, Store("uint8"), with_alpha)

    def inspect(self, recipe: Recipe, names: Sequence[str]) -> Passes[Recipe]:
        recipe = yield from super().inspect(recipe, names)
        for index in recipe.with_role("ignore"):
            recipe = yield from inspect_mask(recipe, index, names[index])
        return recipe


def _peak(call: Call, tensors: bool) -> float | None:
    """Return full scale in the units that are compared, or None where only the samples can tell."""
    a, common = call.sides[0], common_type(*(side.seen_as for side in call.sides))
    if a.quant:
        steps = RANGES[a.dtype][1] - RANGES[a.dtype][0]
        return steps if counts_steps(call.sides) else steps * max(a.quant.scales)
    if a.units and a.dtype in RANGES and a.units.kind == "gdal":
        return a.full_scale * max(map(abs, a.units.scales))
    return None if tensors and common in FLOATS else common_full_scale(call.sides)


VERDICT = VerdictHome()
