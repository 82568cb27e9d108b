"""Turns percentages into numbers: a share of the image's full scale, or as a factor a share of 1."""

from collections.abc import Sequence
from fractions import Fraction

from imgops.core.inputs import Constant, NumberOperands
from imgops.core.option_values import Percentage, Real
from imgops.core.options import Options
from imgops.core.recipe import Operand, common_full_scale
from imgops.errors import OperandError, UsageError
from imgops.ops.base import InputRequirements, ResolvedNumbers
from imgops.ops.calc.units import uses_as_sample_value


class Percentages:
    """Converts the percentages of one call. `sides` are the operands that have units, so no weight or mask."""

    def __init__(self, sides: Sequence[Operand], name: str, options: Options) -> None:
        self._sides, self._name, self._options = sides, name, options
        self.assumed_one = False  # A is a float image whose full scale was taken for 1, which its samples must confirm

    def _full_scale(self, percentage: Percentage) -> Fraction | int:
        a = self._sides[0]
        way_out = f"give a number in place of {percentage}"
        if any(side.quant for side in self._sides) or self._options.quant_out:
            raise OperandError(f"{self._name} is computed with quantized values, which have no full scale; {way_out}")
        if self._options.peak:
            return self._options.peak
        if a.scaling and a.scaling.kind == "gdal":
            raise OperandError(f"{self._name} is computed in real values, which have no full scale; {way_out}")
        full_scale = common_full_scale(self._sides)
        self.assumed_one |= full_scale is None
        return full_scale or 1

    def _converted(self, values: Sequence[Real | Percentage], is_factor: bool = False) -> tuple[Real, ...]:
        def converted(percentage: Percentage) -> Fraction:
            return percentage.of(1 if is_factor else self._full_scale(percentage))

        return tuple(converted(value) if isinstance(value, Percentage) else value for value in values)

    def _is_factor_in_formula(self, place: int, numbers: NumberOperands) -> bool:
        formula = self._options.formula
        assert formula
        uses = uses_as_sample_value(formula.terms, place, [index for index, each in enumerate(numbers) if each])
        if len(uses) > 1:
            raise UsageError(
                f"in this formula, the percentage {formula.names[place]} could be a share of 1 or of full scale; "
                "give a plain number"
            )
        return True not in uses

    def in_operands(self, numbers: NumberOperands, requirements: InputRequirements) -> ResolvedNumbers:
        """Return the operands' numbers without percentages."""
        converted: list[tuple[Real, ...] | None] = []
        for place, values in enumerate(numbers):
            is_factor = requirements.number_is_factor
            if self._options.formula and any(isinstance(value, Percentage) for value in values or ()):
                is_factor = self._is_factor_in_formula(place, numbers)
            converted.append(None if values is None else self._converted(values, is_factor))
        return tuple(converted)

    def in_options(self) -> Options:
        """Return the options without percentages."""
        options = self._options
        if isinstance(options.offset, Percentage):
            options = options._replace(offset=options.offset.of(self._full_scale(options.offset)))
        if options.tolerance.unit == "%":
            share = Percentage(options.tolerance.amount)
            options = options._replace(tolerance=options.tolerance._replace(amount=share.of(self._full_scale(share))))
        if isinstance(options.flat_dark, Constant):
            options = options._replace(flat_dark=Constant(self._converted(options.flat_dark.values)))
        return options
