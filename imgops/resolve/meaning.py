"""What each operand's stored values are taken to mean: quantized, in real units, rescaled or premultiplied."""

from collections.abc import Sequence

from imgops.errors import OperandError
from imgops.operations.home import Needs
from imgops.resolve.agreement import same_units
from imgops.resolve.geometry import array_axes
from imgops.spec.dtypes import FLOATS, RANGES, common_type, depths_are_mixed, float32_tells_apart
from imgops.spec.header import Form, Header, Shape, Units
from imgops.spec.option import flag
from imgops.spec.options import Options
from imgops.spec.recipe import Axes, Operand
from imgops.spec.values import Quant


def with_meaning(
    operands: Sequence[Operand], headers: Sequence[Header], options: Options, needs: Needs
) -> list[Operand]:
    """The operands proper, with what is to be done to their samples before they meet."""
    if options.keys() & {"quant_a", "quant_b", "quant_out"}:
        return list(map(_quantized, operands, headers, ("quant_a", "quant_b"), [options] * 2))
    operands, meeting = list(operands), [index for index in range(len(operands)) if index not in needs.weights]
    if options["mixed"] == "scale":
        scaled = _in_one_scale([operands[index] for index in meeting], [headers[index] for index in meeting], needs)
        for index, operand in zip(meeting, scaled, strict=True):
            operands[index] = operand
    a_is_exr = headers[0].format == "exr"
    if options["alpha_channel"] == "keep" and (a_is_exr or any(headers[index].form.premultiplied for index in meeting)):
        for index in range(len(operands)) if a_is_exr and "mask" not in options else meeting:  # a weight too
            form = headers[index].form
            if form.picture and form.alpha and not form.premultiplied:
                operands[index] = operands[index]._replace(premultiply=True)
    if "mask" in options and operands[1].nodata == 0:  # as gdal_rasterize writes a mask: 0 is off, not unknown
        operands[1] = operands[1]._replace(nodata=None)
    return operands


def _in_one_scale(operands: Sequence[Operand], headers: Sequence[Header], needs: Needs) -> list[Operand]:
    """--mixed scale: real values where the files state units, and otherwise full scale to full scale."""
    forms = [header.form for header in headers]
    if len(forms) < 2 and needs.stored_values and not needs.weights:
        return list(operands)
    other_maximum = any(not same_units(forms[0].units, form.units) for form in forms)
    has_scale = any(form.has_scale for form in forms)
    if other_maximum or has_scale:
        fine = needs.tells_apart and not all(map(_float32_tells_apart, forms))
        units = [form.units if has_scale else _as_shares(form) for form in forms]
        return [operand._replace(units=own, fine=fine) for operand, own in zip(operands, units, strict=True)]
    types = [operand.dtype for operand in operands]
    other_bit_depth = len({operand.maximum for operand in operands}) > 1
    if not other_bit_depth and not any(depths_are_mixed(first, second) for first in types for second in types):
        return list(operands)
    common = common_type(*types)
    target = common_type(common, "float32") if common in FLOATS else common

    def is_rescaled(operand: Operand) -> bool:
        return operand.dtype in RANGES and (operand.dtype != target or operand.maximum is not None)

    return [each._replace(rescale=target) if is_rescaled(each) else each for each in operands]


def _as_shares(form: Form) -> Units | None:
    """Return the units that turn integer samples into shares of full scale."""
    colours = form.colours if form.picture else 1
    return Units("pnm", (1 / form.full_scale,) * colours, (0,) * colours) if form.dtype in RANGES else None


def _float32_tells_apart(form: Form) -> bool:
    """Whether samples that differ still do as real values in float32."""
    if form.dtype in FLOATS or not form.units:
        return not form.has_scale
    reach = max(map(abs, RANGES[form.dtype]))
    terms = zip(form.units.scales, form.units.offsets, strict=True)
    return all(float32_tells_apart(reach, scale, offset) for scale, offset in terms)


def along_axis(quant: Quant, name: str, options: Options, array: Axes, working: Axes, shape: Shape) -> Quant:
    """A quantization with its working axis. `array` and `working` list stored axes, and `shape` is the working one."""
    if quant.length == 1:
        return quant
    axis = options["quant_axis"]
    if not -len(array) <= axis < len(array):
        raise OperandError(f"--quant-axis {axis}: {name} has only the axes 0 to {len(array) - 1}")
    place = working.index(array[axis])
    if shape[place] != quant.length:
        raise OperandError(
            f"--quant-axis {axis}: {name} has {shape[place]} indices along it, but {quant} has {quant.length} values"
        )
    return quant._replace(axis=place - len(shape))


def _quantized(operand: Operand, header: Header, option: str, options: Options) -> Operand:
    if option in options:
        if operand.dtype in FLOATS:
            raise OperandError(f"{header.name} is {operand.dtype}, but {flag(option)} is for integers; leave it out")
        array = array_axes(header.form, options["layout"][0])
        quant = along_axis(options[option], header.name, options, array, operand.axes, operand.shape)
        return operand._replace(quant=quant, dequantize=options["tolerance"].unit == "real")
    if operand.dtype in RANGES and not (option == "quant_b" and "mask" in options):
        raise OperandError(
            f"{header.name} holds plain integers, which cannot meet quantized values; "
            f"give {flag(option)} too (1,0 takes them as they are)"
        )
    return operand
