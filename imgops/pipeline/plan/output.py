"""Plans the result: how its values are stored as samples, and what its header says.

`choose_store` settles the type, the rounding, how missing pixels are marked and the kind of alpha. `build_result_spec`
then describes the result, keeping of A's spec only what is still true. Throughout, `file_format` is the output's, or
None if the result is an array.
"""

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

from imgops.core.arrays import numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, LARGEST_FLOATS, default_nodata, itemsize
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import Header, ImageSpec, Scaling, Shape
from imgops.core.inputs import InputInfo
from imgops.core.option_types import Quantization, Real
from imgops.core.options import Options
from imgops.core.recipe import Operand, Rounding, StoreParams
from imgops.errors import OperandError, UsageError
from imgops.ops.base import OperationPlan
from imgops.pipeline.plan.broadcasting import Alignment
from imgops.pipeline.plan.conversions import locate_quant_axis
from imgops.pipeline.plan.units import same_unit

_FORMATS_WITH_NODATA = ("tif", "fits")
_STRETCHED_FORMATS = ("png", "tif", "pgm", "ppm", "pam")  # those in which `stretch_deep_photo` applies


# How the result is stored


def choose_store(
    operands: Sequence[Operand],
    headers: Sequence[Header],
    alignment: Alignment,
    options: Options,
    file_format: str | None,
    dtype: str,
    has_alpha: bool,
    passes_through: bool = False,
    makes_missing: bool = False,
) -> StoreParams:
    """Return how the result's values become samples.

    `plan/recipe.py` binds the first five arguments, and the operation's `plan` gives the other four. `dtype` is the
    result's type unless --dtype names another. `passes_through` says that valid samples come out as they went in, and
    `makes_missing` that valid samples may become missing.
    """
    dtype = options.dtype or dtype
    quant = _choose_quantization(dtype, operands[0], alignment, options)
    rounding: Rounding = options.rounding or ("away" if quant else "even")
    wraps = options.overflow == "wrap" and dtype in INTEGER_RANGES

    uses_mask, uses_nodata = _choose_missing_markers(
        operands, headers, alignment.colours, options, file_format, makes_missing
    )
    nodata = _choose_nodata(dtype, operands[0], options, passes_through) if uses_nodata else None
    store = StoreParams(dtype, rounding, wraps, quant, nodata=nodata, has_mask=uses_mask)

    # Colours are either premultiplied by alpha or straight. If the format holds only the other kind, convert them.
    if has_alpha and headers[0].spec.is_image and options.alpha_channel != "data":
        main_operands = [operand for operand in operands if operand.role == "operand"]
        is_premultiplied = _computes_premultiplied(main_operands, headers)
        if _only_kind_of_alpha(file_format) == ("straight" if is_premultiplied else "premultiplied"):
            store = store._replace(alpha_conversion="divide" if is_premultiplied else "multiply")
    return store


def _choose_quantization(dtype: str, a: Operand, alignment: Alignment, options: Options) -> Quantization | None:
    """Return the result's quantization: that of --quant-out, or else A's if the result is of integers."""
    if not options.quant_out:
        return a.quant if dtype in INTEGER_RANGES else None
    if dtype in FLOAT_TYPES:
        raise UsageError("--quant-out needs an integer result; name its type, as in --dtype int8")
    array_shape, result_axes = alignment.result_as_array(alignment.colours)
    array_axes = tuple(range(len(array_shape)))
    working_shape = (*alignment.extent, alignment.colours)
    return locate_quant_axis(options.quant_out, "the result", options, array_axes, result_axes, working_shape)


def _choose_missing_markers(
    operands: Sequence[Operand],
    headers: Sequence[Header],
    colours: int,
    options: Options,
    file_format: str | None,
    makes_missing: bool,
) -> tuple[bool, bool]:
    """Return how the result marks what is missing, as (uses a validity mask, uses a nodata value)."""
    if options.nodata is not None:
        return False, True
    has_missing_samples = any(operand.nodata is not None for operand in operands) or (
        makes_missing and file_format in _FORMATS_WITH_NODATA
    )
    has_masked_pixels = any(operand.mask_index is not None for operand in operands)

    # A mask marks whole pixels, and GDAL obeys it alone. So samples that only some channels lack need a nodata value.
    if has_masked_pixels and file_format == "tif" and not (has_missing_samples and colours > 1):
        return True, False
    # In an image format that has neither marker, masked pixels are written as black, which is how GDAL shows them.
    is_blacked_out = _is_image_format(file_format) and file_format not in _FORMATS_WITH_NODATA
    # So is the edge that --align leaves in an array, where a nodata value could not be declared. Floats get NaN.
    if not _is_image_format(file_format):
        is_blacked_out = all(header.spec.mask_is_coverage for header in headers if header.spec.has_mask)
    return False, has_missing_samples or (has_masked_pixels and not is_blacked_out)


def _choose_nodata(dtype: str, a: Operand, options: Options, passes_through: bool) -> float:
    """Return the result's nodata value: that of --nodata, or A's if it still serves, or else the type's default."""
    if options.nodata is not None:
        value = options.nodata
        if not _type_can_hold(dtype, value):
            wider = "float32" if _type_can_hold("float32", value) and itemsize(dtype) <= 2 else "float64"
            raise OperandError(
                f"--nodata {float(value):g}: the result is {dtype}, which cannot hold that; "
                f"choose a value that it can, or give --dtype {wider}"
            )
    elif passes_through and a.nodata is not None and _type_can_hold(dtype, a.nodata):
        value = a.nodata
    else:
        return default_nodata(dtype)
    return int(value) if dtype in INTEGER_RANGES else float(numpy_type(dtype).type(float(value)))


def _type_can_hold(dtype: str, value: Real) -> bool:
    """Return whether a value is in a type's range. An integer type must hold it exactly; a float type may round it."""
    if dtype in INTEGER_RANGES:
        low, high = INTEGER_RANGES[dtype]
        return isfinite(value) and value % 1 == 0 and low <= value <= high
    return not isfinite(value) or abs(float(value)) <= LARGEST_FLOATS[dtype]


def _is_image_format(file_format: str | None) -> bool:
    """Return whether the result is written in a format for images, and not as a tensor file or an array."""
    return file_format is not None and not FILE_TYPES[file_format].holds_tensors


def _computes_premultiplied(main_operands: Sequence[Operand], headers: Sequence[Header]) -> bool:
    """Return whether the colours that the formula computes are premultiplied by alpha."""
    a = headers[0]
    if a.spec.premultiplied or a.format == "exr" or any(operand.premultiply for operand in main_operands):
        return True
    # If A has no alpha, the result's alpha is another operand's, and of that operand's kind.
    main_headers = headers[: len(main_operands)]
    return not main_operands[0].has_alpha and any(header.spec.premultiplied for header in main_headers)


def _only_kind_of_alpha(file_format: str | None) -> str | None:
    """Return "premultiplied" or "straight" if a format holds only that kind of alpha.

    Return None for TIFF, which can declare either, and for arrays and tensor files, which hold what they are given.
    """
    if file_format == "tif" or not _is_image_format(file_format):
        return None
    return "premultiplied" if file_format == "exr" else "straight"


def require_integers_for_wrap(plan: OperationPlan[Any], name: str) -> None:
    """Refuse --overflow wrap for values that are computed in floats, where a rounding error may wrap around."""
    if not (plan.store.wraps and plan.computes_in_floats):
        return
    dtype = plan.store.dtype
    low, high = INTEGER_RANGES[dtype]
    size = high - low + 1
    remainder = f"(round(x) + {-low}) % {size} - {-low}" if low else f"round(x) % {size}"
    raise OperandError(
        f"--overflow wrap is for whole numbers, but the result of {name} is computed in floats; leave it out, or "
        f"write the result as floats and take the remainder with imgops calc '{remainder}' x=FILE --dtype {dtype}"
    )


def stretch_deep_photo(
    plan: OperationPlan[Any], a: Header, operand: Operand, options: Options, file_format: str | None
) -> OperationPlan[Any]:
    """Return the plan, changed to stretch the result to 16 bits if it is in the units of a photo of 9 to 15 bits.

    A viewer would otherwise show it nearly black. `a` and `operand` both describe A.
    """
    uses_stored_values = not (operand.rescale_to or operand.scaling or operand.quant)
    is_in_photo_units = a.is_deep_photo and uses_stored_values and plan.unit != "lost" and plan.store.dtype == "uint16"
    if is_in_photo_units and file_format in _STRETCHED_FORMATS and options.mixed != "raw":
        return plan._replace(store=plan.store._replace(stretch_from=a.spec.full_scale))
    return plan


def warn_of_widening(
    plan: OperationPlan[Any], operands: Sequence[InputInfo], options: Options, file_format: str | None
) -> str | None:
    """Return a warning if 8-bit images give a 16-bit result in a format for viewing, where it will look black."""
    if options.dtype or plan.store.dtype != "uint16" or file_format is None or FILE_TYPES[file_format].holds_floats:
        return None
    if any(info.header.spec.dtype != "uint8" for info in operands):
        return None
    return (
        "the result was widened to 16 bits so that nothing is clipped, and viewers will show it darker; "
        "give --dtype uint8 to clip it to 8 bits, or stretch it with imgops normalize"
    )


# What the result's header says


def build_result_spec(
    shape: Shape,
    array_shape: Shape,
    plan: OperationPlan[Any],
    main_operands: Sequence[Operand],
    headers: Sequence[Header],
    file_format: str | None,
) -> ImageSpec:
    """Return the result's spec, given its `shape` on the working axes and its `array_shape`.

    The result of an image is an image. That of a tensor is one only if it is written in an image format.
    """
    a, store = headers[0].spec, plan.store
    *outer_lengths, rows, columns, channels = shape
    image_shape = (prod(outer_lengths), rows, columns, channels)
    if not a.is_image:
        is_image = _is_image_format(file_format) and 2 <= len(array_shape) <= 4
        result_shape = image_shape if is_image else array_shape
        return ImageSpec(result_shape, store.dtype, is_image, plan.has_alpha, nodata=store.nodata)

    specs = [header.spec for header in headers[: len(main_operands)]]
    colours = channels - plan.has_alpha
    has_channels_of_a = colours == a.colour_count and plan.colour_count is None
    scaling = _result_scaling(plan, a, main_operands[0]) if has_channels_of_a else None
    unit_names = _result_unit_names(plan, main_operands[0], specs, keeps_scaling=scaling is not None)
    if not has_channels_of_a:  # other channels can only inherit a unit that all of A's have
        unit_names = unit_names[:1] * colours if len(set(unit_names)) == 1 else ()
    is_premultiplied = _computes_premultiplied(main_operands, headers)
    if store.alpha_conversion:  # storing turns the one kind of colours into the other
        is_premultiplied = not is_premultiplied
    return ImageSpec(
        image_shape,
        store.dtype,
        has_alpha=plan.has_alpha,
        premultiplied=plan.has_alpha and is_premultiplied,
        named_axes=a.named_axes,
        unnamed_axis_lengths=a.unnamed_axis_lengths,
        channels_are_pages=a.channels_are_pages and has_channels_of_a and not plan.has_alpha,
        channel_names=_result_channel_names(plan, specs) if has_channels_of_a else (),
        nodata=store.nodata,
        has_mask=store.has_mask,
        scaling=scaling,
        placement=a.placement,
        unit_names=unit_names,
        fits_extension_count=a.fits_extension_count,
    )


def _result_scaling(plan: OperationPlan[Any], a: ImageSpec, operand: Operand) -> Scaling | None:
    """Return the scales and offsets of a result that has A's channels: the operation's own, or A's if they hold."""
    if plan.scaling:
        return plan.scaling
    is_in_stored_units = plan.keeps_scaling and not operand.scaling
    # A PNM's maximum value holds only for samples of the same type.
    if is_in_stored_units and a.scaling and (a.scaling.kind == "gdal" or plan.store.dtype == a.dtype):
        return a.scaling
    return None


def _result_unit_names(
    plan: OperationPlan[Any], operand: Operand, specs: Sequence[ImageSpec], keeps_scaling: bool
) -> tuple[str, ...]:
    """Return the names of A's units if they are still true of the result, and otherwise none. `operand` is A."""
    a = specs[0]
    if plan.unit == "lost" or not a.unit_names:
        return ()
    # GDAL's unit is that of the real values, so it does not hold for stored values that have lost their scale. Nor is
    # it kept if a raster is multiplied by a number, which is usually done to convert it to another unit.
    loses_scale = a.has_scale and not keeps_scaling and not operand.scaling
    if a.scaling and (plan.unit == "scaled" or loses_scale):
        return ()
    for other in specs[1:]:
        names = other.unit_names
        if names and not all(same_unit(unit, names[index % len(names)]) for index, unit in enumerate(a.unit_names)):
            return ()
    return a.unit_names


def _result_channel_names(plan: OperationPlan[Any], specs: Sequence[ImageSpec]) -> tuple[str, ...]:
    """Return the channel names of a result that has A's channels: A's names, unless it is a new quantity."""
    a = specs[0]
    if not a.channel_names or _is_new_quantity(plan, specs):
        return ()
    colour_names = a.channel_names[: a.colour_count]
    alpha_name = a.channel_names[a.colour_count :] or ("A",)
    return colour_names + alpha_name if plan.has_alpha else colour_names


def _is_new_quantity(plan: OperationPlan[Any], specs: Sequence[ImageSpec]) -> bool:
    """Return whether the result is derived from single channels of different names, as NDVI is from nir and red."""
    names = {spec.channel_names[0].casefold() for spec in specs if spec.colour_count == 1 and spec.channel_names} - {""}
    return plan.unit == "lost" and specs[0].colour_count == 1 and len(names) > 1
