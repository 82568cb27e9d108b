"""How the result is stored, and what its header says."""

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

from imgops.core.arrays import numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, nodata_value
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import Header, ImageSpec, Shape
from imgops.core.option_values import Quantization, Real
from imgops.core.options import Options
from imgops.core.recipe import Operand, Rounding, StoreParams
from imgops.errors import OperandError, UsageError
from imgops.ops.base import OperationPlan
from imgops.pipeline.plan.broadcasting import Geometry
from imgops.pipeline.plan.conversions import along_axis
from imgops.pipeline.plan.unit_names import same_unit


def _is_premultiplied(sides: Sequence[Operand], headers: Sequence[Header]) -> bool:
    """Whether the formula's colours are."""
    return (
        headers[0].spec.premultiplied
        or headers[0].format == "exr"
        or any(operand.premultiply for operand in sides)
        or (not sides[0].alpha and any(header.spec.premultiplied for header in headers[: len(sides)]))
    )


def _holds_only(kind: str | None) -> str | None:
    """The one kind of alpha that a format has. TIFF can say which it holds, and arrays have what they are given."""
    if kind is None or kind == "tif" or FILE_TYPES[kind].tensors:
        return None
    return "premultiplied" if kind == "exr" else "straight"


def _fits(value: Real, dtype: str) -> bool:
    if dtype in INTEGER_RANGES:
        return isfinite(value) and value % 1 == 0 and INTEGER_RANGES[dtype][0] <= value <= INTEGER_RANGES[dtype][1]
    return not isfinite(value) or abs(float(value)) <= {"float16": 65504, "float64": 1.79e308}.get(dtype, 3.4028235e38)


def _nodata(dtype: str, operands: Sequence[Operand], options: Options, passes_through: bool) -> float:
    if options.nodata is not None:
        if not _fits(value := options.nodata, dtype):
            raise OperandError(f"--nodata {float(value):g}: the result is {dtype}, which cannot hold that; use --dtype")
    elif passes_through and operands[0].nodata is not None and _fits(operands[0].nodata, dtype):
        value = operands[0].nodata
    else:
        return nodata_value(dtype)
    return int(value) if dtype in INTEGER_RANGES else float(numpy_type(dtype).type(float(value)))


def _quant(dtype: str, a: Operand, geometry: Geometry, options: Options) -> Quantization | None:
    if not options.quant_out:
        return a.quant if dtype in INTEGER_RANGES else None
    if dtype in FLOAT_TYPES:
        raise UsageError("--quant-out needs an integer result; name its type with --dtype")
    shape, axes = geometry.as_array(geometry.colours)
    working = (*geometry.extent, geometry.colours)
    return along_axis(options.quant_out, "the result", options, tuple(range(len(shape))), axes, working)


def store_for(
    operands: Sequence[Operand],
    headers: Sequence[Header],
    geometry: Geometry,
    options: Options,
    kind: str | None,
    dtype: str,
    has_alpha: bool,
    passes_through: bool = False,
    makes_missing: bool = False,
) -> StoreParams:
    """The last four are the operation's: its type unless --dtype gives one; whether the result has alpha; whether
    valid samples come out as they went in, so that A's nodata value still serves; and whether it makes any missing."""
    dtype = options.dtype or dtype
    quant = _quant(dtype, operands[0], geometry, options)
    rounding: Rounding = options.rounding or ("away" if quant else "even")
    store = StoreParams(dtype, rounding, options.overflow == "wrap" and dtype in INTEGER_RANGES, quant)
    by_value = any(each.nodata is not None for each in operands) or (makes_missing and kind in ("tif", "fits"))
    by_mask = any(each.valid is not None for each in operands)
    # A mask is of whole pixels, and GDAL obeys it alone. Samples that only some channels lack need a value.
    masked = by_mask and kind == "tif" and options.nodata is None and not (by_value and geometry.colours > 1)
    blacked_out = kind not in (None, "tif", "fits") and not FILE_TYPES[str(kind)].tensors  # as GDAL shows a mask
    if options.nodata is not None or (not masked and (by_value or (by_mask and not blacked_out))):
        store = store._replace(nodata=_nodata(dtype, operands, options, passes_through))
    store = store._replace(masked=masked)
    if has_alpha and headers[0].spec.is_image and options.alpha_channel != "data":
        premultiplied = _is_premultiplied([each for each in operands if each.role == "operand"], headers)
        if _holds_only(kind) == ("straight" if premultiplied else "premultiplied"):
            store = store._replace(by_alpha="divide" if premultiplied else "multiply")
    return store


def require_whole_numbers(plan: OperationPlan[Any], name: str) -> None:
    """Refuse --overflow wrap for values that are computed in floats, where a rounding error may wrap around."""
    if not (plan.store.wrap and plan.in_floats):
        return
    dtype = plan.store.dtype
    low, high = INTEGER_RANGES[dtype]
    size = high - low + 1
    remainder = f"(round(x) + {-low}) % {size} - {-low}" if low else f"round(x) % {size}"
    raise OperandError(
        f"--overflow wrap is for whole numbers, but the result of {name} is computed in floats; leave it out, or "
        f"write the result as floats and take the remainder with imgops calc '{remainder}' x=FILE --dtype {dtype}"
    )


def with_stretch(
    plan: OperationPlan[Any], a: Header, operand: Operand, options: Options, kind: str | None
) -> OperationPlan[Any]:
    """Stretch a result in a deep photo's units to 16 bits, where a viewer would otherwise show it nearly black."""
    as_stored = not (operand.rescale or operand.scaling or operand.quant)
    in_its_units = a.is_deep_photo and as_stored and plan.unit != "lost" and plan.store.dtype == "uint16"
    if in_its_units and kind in ("png", "tif", "pgm", "ppm", "pam") and options.mixed != "raw":
        return plan._replace(store=plan.store._replace(stretch_from=a.spec.full_scale))
    return plan


def _unit_names(
    plan: OperationPlan[Any], sides: Sequence[Operand], specs: Sequence[ImageSpec], keeps_scale: bool
) -> tuple[str, ...]:
    """Return the names of the result's unit: A's if that is still true of it, and otherwise none."""
    a = specs[0]
    if plan.unit == "lost" or not a.unit_names:
        return ()
    # GDAL's unit is that of the real values, and a raster is multiplied by a number to give it another.
    if a.scaling and (plan.unit == "scaled" or (a.has_scale and not keeps_scale and not sides[0].scaling)):
        return ()
    others = [spec.unit_names for spec in specs[1:] if spec.unit_names]
    agree = all(same_unit(own, names[band % len(names)]) for names in others for band, own in enumerate(a.unit_names))
    return a.unit_names if agree else ()


def _is_ratio_of_bands(plan: OperationPlan[Any], specs: Sequence[ImageSpec]) -> bool:
    """Return whether the result is a new quantity from single bands of other names, as NDVI is from nir and red."""
    names = {spec.channel_names[0].casefold() for spec in specs if spec.colours == 1 and spec.channel_names} - {""}
    return plan.unit == "lost" and specs[0].colours == 1 and len(names) > 1


def form_of(
    shape: Shape,
    array_shape: Shape,
    plan: OperationPlan[Any],
    sides: Sequence[Operand],
    headers: Sequence[Header],
    kind: str | None,
) -> ImageSpec:
    """The result as a picture if it can be one, else as a tensor; with what of A's form is still true of it."""
    a, store = headers[0].spec, plan.store
    as_picture = (prod(shape[:-3]), *shape[-3:])
    if not a.is_image:
        picture = kind is not None and not FILE_TYPES[kind].tensors and 2 <= len(array_shape) <= 4
        return ImageSpec(as_picture if picture else array_shape, store.dtype, picture, plan.alpha, nodata=store.nodata)
    colours = shape[-1] - plan.alpha
    has_own_colours = colours == a.shape[-1] - a.alpha and plan.colours is None
    names = a.channel_names[:colours] + (a.channel_names[colours:] or ("A",)) * plan.alpha
    keeps_units = plan.same_units and has_own_colours and not sides[0].scaling
    units = a.scaling if keeps_units and a.scaling and (a.scaling.kind == "gdal" or store.dtype == a.dtype) else None
    units = plan.scaling if has_own_colours and plan.scaling else units
    specs = [header.spec for header in headers[: len(sides)]]
    unit_names = _unit_names(plan, sides, specs, units is not None)
    keeps_names = bool(a.channel_names) and has_own_colours and not _is_ratio_of_bands(plan, specs)
    if not has_own_colours:
        unit_names = unit_names[:1] * colours if len(set(unit_names)) == 1 else ()
    return ImageSpec(
        as_picture,
        store.dtype,
        alpha=plan.alpha,
        premultiplied=plan.alpha and _is_premultiplied(sides, headers) != bool(store.by_alpha),
        axes=a.axes,
        page_axes=a.page_axes,
        paged_channels=a.paged_channels and has_own_colours and not plan.alpha,
        channel_names=names if keeps_names else (),
        nodata=store.nodata,
        masked=store.masked,
        scaling=units,
        place=a.place,
        unit_names=unit_names,
        extensions=a.extensions,
    )
