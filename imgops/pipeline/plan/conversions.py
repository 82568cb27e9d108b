"""Decides how the operands are brought into the units in which an operation computes.

Samples may have to be dequantized, scaled to real values (sample × scale + offset), rescaled to another type's full
scale, or premultiplied by alpha. `plan_conversions` records that in each Operand, and the kernel does it later. Numbers
may be percentages, which `PercentageConverter` turns into plain numbers at once.
"""

from collections.abc import Sequence
from fractions import Fraction

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, float32_keeps_distinct, may_differ_in_units
from imgops.core.header import Header, ImageSpec, Scaling, Shape
from imgops.core.inputs import Constant, NumberOperands
from imgops.core.keywords import flag
from imgops.core.option_types import Percentage, Quantization, Real
from imgops.core.options import Options
from imgops.core.recipe import AxisMap, Operand, common_full_scale
from imgops.errors import OperandError, UsageError
from imgops.ops.base import InputRequirements, ResolvedNumbers
from imgops.pipeline.plan.broadcasting import array_axes
from imgops.pipeline.plan.units import scalings_agree


def plan_conversions(
    operands: Sequence[Operand], headers: Sequence[Header], options: Options, requirements: InputRequirements
) -> list[Operand]:
    """Return the main operands, each marked with the conversions that its samples need before they are combined."""
    if options.is_quantized:
        return [_add_quantization(operands, index, headers[index], options) for index in range(len(operands))]
    operands = list(operands)
    with_units = [index for index in range(len(operands)) if index not in requirements.unitless_operands]

    if options.mixed == "scale":
        specs = [headers[index].spec for index in with_units]
        scaled = _match_scales([operands[index] for index in with_units], specs, requirements)
        for index, operand in zip(with_units, scaled, strict=True):
            operands[index] = operand

    # If one operand's colours are premultiplied by alpha, as an EXR's always are, the others' must be too. A weight is
    # premultiplied only if A is an EXR, and the operand of --mask never is.
    a_is_exr = headers[0].format == "exr"
    if options.alpha_channel == "keep" and (a_is_exr or any(headers[index].spec.premultiplied for index in with_units)):
        candidates = range(len(operands)) if a_is_exr and not options.mask else with_units
        for index in candidates:
            spec = headers[index].spec
            if spec.is_image and spec.has_alpha and not spec.premultiplied:
                operands[index] = operands[index]._replace(premultiply=True)

    if options.mask and operands[1].nodata == 0:  # as gdal_rasterize writes a mask: 0 is off, not unknown
        operands[1] = operands[1]._replace(nodata=None)
    return operands


# --mixed scale


def _match_scales(
    operands: Sequence[Operand], specs: Sequence[ImageSpec], requirements: InputRequirements
) -> list[Operand]:
    """Return the operands, marked with the conversions of --mixed scale.

    If a file declares a scale or offset, the samples become real values. If files declare different maximum values,
    they become fractions of full scale. Otherwise, integers of different depths are rescaled to a common type.
    """
    has_nothing_to_match = len(specs) < 2 and not requirements.unitless_operands
    if has_nothing_to_match and not requirements.refuses_scaled_files:
        return list(operands)

    has_scale = any(spec.has_scale for spec in specs)
    scalings_differ = any(not scalings_agree(specs[0].scaling, spec.scaling) for spec in specs)
    if has_scale or scalings_differ:
        needs_float64 = requirements.keeps_values_distinct and not all(map(_stays_distinct_in_float32, specs))
        return [
            operand._replace(scaling=spec.scaling if has_scale else _scaling_to_one(spec), needs_float64=needs_float64)
            for operand, spec in zip(operands, specs, strict=True)
        ]

    dtypes = [operand.dtype for operand in operands]
    bit_depths_differ = len({operand.declared_full_scale for operand in operands}) > 1
    if not bit_depths_differ and not any(may_differ_in_units(first, second) for first in dtypes for second in dtypes):
        return list(operands)
    common = common_type(*dtypes)
    target = common_type(common, "float32") if common in FLOAT_TYPES else common

    def needs_rescaling(operand: Operand) -> bool:
        return operand.dtype in INTEGER_RANGES and (operand.dtype != target or operand.declared_full_scale is not None)

    return [operand._replace(rescale_to=target) if needs_rescaling(operand) else operand for operand in operands]


def _scaling_to_one(spec: ImageSpec) -> Scaling | None:
    """Return the scaling that turns integer samples into shares of full scale, or None for floats."""
    if spec.dtype not in INTEGER_RANGES:
        return None
    colours = spec.colour_count if spec.is_image else 1
    return Scaling("pnm", (1 / spec.full_scale,) * colours, (0,) * colours)


def _stays_distinct_in_float32(spec: ImageSpec) -> bool:
    """Return whether different samples are sure to give different real values in float32."""
    if spec.dtype in FLOAT_TYPES or not spec.scaling:
        return not spec.has_scale
    largest = max(map(abs, INTEGER_RANGES[spec.dtype]))
    pairs = zip(spec.scaling.scales, spec.scaling.offsets, strict=True)
    return all(float32_keeps_distinct(largest, scale, offset) for scale, offset in pairs)


# Quantization


def _add_quantization(operands: Sequence[Operand], position: int, header: Header, options: Options) -> Operand:
    """Return an operand with its --quant-a or --quant-b, which integers need (except as --mask) and floats refuse."""
    operand = operands[position]
    is_b = position > 0
    option = "quant_b" if is_b else "quant_a"
    quant = options.quant_b if is_b else options.quant_a
    if quant:
        if operand.dtype in FLOAT_TYPES:
            advice = "leave it out"
            if any(other.dtype in INTEGER_RANGES for other in operands) and not (options.quant_a and options.quant_b):
                advice = f"for the other operand, give {flag('quant_a' if is_b else 'quant_b')} in its place"
            raise OperandError(f"{header.name} is {operand.dtype}, but {flag(option)} is for integers; {advice}")
        axes_as_array = array_axes(header.spec, options.layout[0])
        quant = locate_quant_axis(quant, header.name, options, axes_as_array, operand.axes, operand.shape)
        return operand._replace(quant=quant, dequantize=options.tolerance.unit == "real")
    # If the other operand is floats and has the option, that is the mistake to report.
    is_misplaced = not is_b and options.quant_b and operands[-1].dtype in FLOAT_TYPES
    if operand.dtype in INTEGER_RANGES and not (is_b and options.mask) and not is_misplaced:
        raise OperandError(
            f"{header.name} holds plain integers, which cannot be combined with quantized values; "
            f"give {flag(option)} SCALE,ZERO_POINT too, or {flag(option)} 1,0 to take them as they are"
        )
    return operand


def locate_quant_axis(
    quant: Quantization,
    name: str,
    options: Options,
    axes_as_array: AxisMap,
    working_axes: AxisMap,
    working_shape: Shape,
) -> Quantization:
    """Return `quant` with its `axis` set to the working axis that --quant-axis refers to, as a negative index.

    --quant-axis counts the axes of an array. `axes_as_array` has the stored axis behind each of those, and
    `working_axes` the stored axis behind each working axis. A quantization of one value needs no axis.
    """
    if quant.length == 1:
        return quant
    axis = options.quant_axis
    assert axis is not None  # the option checks ask for it
    working_positions = [working_axes.index(stored_axis) for stored_axis in axes_as_array]
    shape = tuple(working_shape[position] for position in working_positions)
    if -len(shape) <= axis < len(shape) and shape[axis] == quant.length:
        return quant._replace(axis=working_positions[axis] - len(working_shape))

    fitting = [f"--quant-axis {other}" for other, length in enumerate(shape) if length == quant.length]
    advice = " or ".join(fitting) or "one value for each index of an axis"
    raise OperandError(
        f"--quant-axis {axis}: {name} has the shape {shape} as an array, but {quant} has {quant.length} values; "
        f"give {advice}"
    )


# Percentages


class PercentageConverter:
    """Turns one job's percentages into numbers: a share of the images' full scale or, as a factor, a share of 1."""

    def __init__(self, operands: Sequence[Operand], name: str, options: Options) -> None:
        """`operands` are those that have units, so no weight or mask. `name` is A's, for messages."""
        self._operands = operands
        self._name = name
        self._options = options
        self.assumed_full_scale_of_one = False  # set if A has floats; a pass over its samples must then confirm it

    def convert_operands(self, numbers: NumberOperands, requirements: InputRequirements) -> ResolvedNumbers:
        """Return the operands' numbers without percentages."""
        converted: list[tuple[Real, ...] | None] = []
        for position, values in enumerate(numbers):
            if values is None:
                converted.append(None)
                continue
            is_factor = requirements.number_is_factor
            if self._options.formula and any(isinstance(value, Percentage) for value in values):
                is_factor = self._is_factor_in_formula(position, numbers)
            converted.append(self._convert_values(values, is_factor))
        return tuple(converted)

    def convert_options(self) -> Options:
        """Return the options without percentages."""
        options = self._options
        if isinstance(options.offset, Percentage):
            options = options._replace(offset=self._share_of_full_scale(options.offset))
        if options.tolerance.unit == "%":
            if options.is_quantized:  # a plain number would be refused too, if the operands are quantized differently
                raise OperandError(
                    f"{self._name} is compared as quantized values, which have no full scale; give --tolerance in "
                    "steps or real values, such as --tolerance 1step or --tolerance 0.01real"
                )
            amount = self._share_of_full_scale(Percentage(options.tolerance.amount))
            options = options._replace(tolerance=options.tolerance._replace(amount=amount))
        if isinstance(options.dark, Constant):
            options = options._replace(dark=Constant(self._convert_values(options.dark.values)))
        if isinstance(options.flat_dark, Constant):
            options = options._replace(flat_dark=Constant(self._convert_values(options.flat_dark.values)))
        return options

    def _convert_values(self, values: Sequence[Real | Percentage], is_factor: bool = False) -> tuple[Real, ...]:
        """Return the values with each percentage taken of full scale, or of 1 if they are factors."""

        def convert(percentage: Percentage) -> Fraction:
            return percentage.of(1) if is_factor else self._share_of_full_scale(percentage)

        return tuple(convert(value) if isinstance(value, Percentage) else value for value in values)

    def _share_of_full_scale(self, percentage: Percentage) -> Fraction:
        """Return a percentage of --peak or of the operands' full scale, or raise an OperandError if they have none."""
        a = self._operands[0]
        advice = f"give a number in place of {percentage}"
        if any(operand.quant for operand in self._operands) or self._options.quant_out:
            raise OperandError(f"{self._name} is computed with quantized values, which have no full scale; {advice}")
        if self._options.peak:
            return percentage.of(self._options.peak)
        if a.scaling and a.scaling.kind == "gdal":
            raise OperandError(f"{self._name} is computed in real values, which have no full scale; {advice}")
        full_scale = common_full_scale(self._operands)
        if full_scale is None:
            self.assumed_full_scale_of_one = True
        return percentage.of(full_scale or 1)

    def _is_factor_in_formula(self, position: int, numbers: NumberOperands) -> bool:
        """Return whether the formula uses a number as a factor and not as a sample value. Raise if it may be either."""
        from imgops.ops.calc.units import uses_as_sample_value

        formula = self._options.formula
        assert formula
        number_positions = [index for index, values in enumerate(numbers) if values]
        answers = uses_as_sample_value(formula.terms, position, number_positions)  # a set of True, False or both
        if len(answers) > 1:
            raise UsageError(
                f"in this formula, the percentage {formula.names[position]} could be a fraction of 1 or of full scale; "
                "give a plain number"
            )
        return True not in answers
