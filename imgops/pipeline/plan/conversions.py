"""What each operand's stored values are taken to mean: quantized, in real units, rescaled or premultiplied."""

from collections.abc import Sequence

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, depths_are_mixed, float32_keeps_distinct
from imgops.core.header import Header, ImageSpec, Scaling, Shape
from imgops.core.keywords import flag
from imgops.core.option_values import Quantization
from imgops.core.options import Options
from imgops.core.recipe import Axes, Operand
from imgops.errors import OperandError
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan.agreement import same_units
from imgops.pipeline.plan.broadcasting import array_axes


def with_meaning(
    operands: Sequence[Operand], headers: Sequence[Header], options: Options, requirements: InputRequirements
) -> list[Operand]:
    """The operands proper, with what is to be done to their samples before they meet."""
    if options.is_quantized:
        return [_quantized(operand, headers[index], index, options) for index, operand in enumerate(operands)]
    operands, meeting = list(operands), [index for index in range(len(operands)) if index not in requirements.weights]
    if options.mixed == "scale":
        scaled = _in_one_scale(
            [operands[index] for index in meeting], [headers[index] for index in meeting], requirements
        )
        for index, operand in zip(meeting, scaled, strict=True):
            operands[index] = operand
    a_is_exr = headers[0].format == "exr"
    if options.alpha_channel == "keep" and (a_is_exr or any(headers[index].spec.premultiplied for index in meeting)):
        for index in range(len(operands)) if a_is_exr and not options.mask else meeting:  # a weight too
            spec = headers[index].spec
            if spec.is_image and spec.alpha and not spec.premultiplied:
                operands[index] = operands[index]._replace(premultiply=True)
    if options.mask and operands[1].nodata == 0:  # as gdal_rasterize writes a mask: 0 is off, not unknown
        operands[1] = operands[1]._replace(nodata=None)
    return operands


def _in_one_scale(
    operands: Sequence[Operand], headers: Sequence[Header], requirements: InputRequirements
) -> list[Operand]:
    """--mixed scale: real values where the files state units, and otherwise full scale to full scale."""
    specs = [header.spec for header in headers]
    if len(specs) < 2 and requirements.stored_values and not requirements.weights:
        return list(operands)
    other_maximum = any(not same_units(specs[0].scaling, spec.scaling) for spec in specs)
    has_scale = any(spec.has_scale for spec in specs)
    if other_maximum or has_scale:
        fine = requirements.keeps_values_distinct and not all(map(_float32_tells_apart, specs))
        units = [spec.scaling if has_scale else _as_shares(spec) for spec in specs]
        return [operand._replace(scaling=own, needs_float64=fine) for operand, own in zip(operands, units, strict=True)]
    types = [operand.dtype for operand in operands]
    other_bit_depth = len({operand.maximum for operand in operands}) > 1
    if not other_bit_depth and not any(depths_are_mixed(first, second) for first in types for second in types):
        return list(operands)
    common = common_type(*types)
    target = common_type(common, "float32") if common in FLOAT_TYPES else common

    def is_rescaled(operand: Operand) -> bool:
        return operand.dtype in INTEGER_RANGES and (operand.dtype != target or operand.maximum is not None)

    return [each._replace(rescale=target) if is_rescaled(each) else each for each in operands]


def _as_shares(spec: ImageSpec) -> Scaling | None:
    """Return the units that turn integer samples into shares of full scale."""
    colours = spec.colours if spec.is_image else 1
    return Scaling("pnm", (1 / spec.full_scale,) * colours, (0,) * colours) if spec.dtype in INTEGER_RANGES else None


def _float32_tells_apart(spec: ImageSpec) -> bool:
    """Whether samples that differ still do as real values in float32."""
    if spec.dtype in FLOAT_TYPES or not spec.scaling:
        return not spec.has_scale
    reach = max(map(abs, INTEGER_RANGES[spec.dtype]))
    terms = zip(spec.scaling.scales, spec.scaling.offsets, strict=True)
    return all(float32_keeps_distinct(reach, scale, offset) for scale, offset in terms)


def along_axis(
    quant: Quantization, name: str, options: Options, array: Axes, working: Axes, shape: Shape
) -> Quantization:
    """A quantization with its working axis. `array` and `working` list stored axes, and `shape` is the working one."""
    if quant.length == 1:
        return quant
    axis = options.quant_axis
    assert axis is not None  # the option checks ask for it
    if not -len(array) <= axis < len(array):
        raise OperandError(f"--quant-axis {axis}: {name} has only the axes 0 to {len(array) - 1}")
    place = working.index(array[axis])
    if shape[place] != quant.length:
        raise OperandError(
            f"--quant-axis {axis}: {name} has {shape[place]} indices along it, but {quant} has {quant.length} values"
        )
    return quant._replace(axis=place - len(shape))


def _quantized(operand: Operand, header: Header, position: int, options: Options) -> Operand:
    option, quant = ("quant_b", options.quant_b) if position else ("quant_a", options.quant_a)
    if quant:
        if operand.dtype in FLOAT_TYPES:
            raise OperandError(f"{header.name} is {operand.dtype}, but {flag(option)} is for integers; leave it out")
        array = array_axes(header.spec, options.layout[0])
        quant = along_axis(quant, header.name, options, array, operand.axes, operand.shape)
        return operand._replace(quant=quant, dequantize=options.tolerance.unit == "real")
    if operand.dtype in INTEGER_RANGES and not (position and options.mask):
        raise OperandError(
            f"{header.name} holds plain integers, which cannot meet quantized values; "
            f"give {flag(option)} too (1,0 takes them as they are)"
        )
    return operand
