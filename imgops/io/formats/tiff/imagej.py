"""Reads and builds ImageJ's description of a TIFF's pages, and its tag of labels and colour lookup tables (LUTs).

The description is lines of key=value, called its entries here. They give the pixel sizes, and the axes of a hyperstack:
channels, slices (depth) and frames (time). They also give the intensity calibration: a function (cf) with coefficients
(c0, c1) that turns stored samples into values of a unit (vunit).
"""

import re
from collections.abc import Mapping
from math import prod
from typing import Any, Literal

import numpy as np
import tifffile

from imgops.core.header import AxisSpacing, ImageSpec, Metadata, Scaling
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.tiff.stack import PageStack, StagePosition, stack_from_axes
from imgops.io.formats.tiff.tags import ExtraTag, TiffPage

ImageJEntries = Mapping[str, Any]  # the description's entries and the tag's, as tifffile parses them

_LENGTH_KEYS = {"c": "channels", "z": "slices", "t": "frames"}
# The entries that are copied to the output.
_SPATIAL_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "xorigin", "yorigin", "zorigin", "inverty")
_COPIED_KEYS = (*_SPATIAL_KEYS, "fps", "loop", "mode", "Info")
_LUT_SHAPE = (3, 256)  # red, green and blue

# Values of cf. The functions with a lower number than _NO_FUNCTION have coefficients.
_STRAIGHT_LINE = 0
_NO_FUNCTION = 20
_OPTICAL_DENSITY = 21
_NO_VALUE_UNIT = "Gray Value"  # ImageJ's name for values without a unit
_SIGNED_SHIFT = 32768  # ImageJ holds int16 as uint16, this much higher

# From each unit as ImageJ's users type it to its name in OME-XML, the other microscopy format.
_LENGTH_UNITS = {
    **dict.fromkeys(("um", "µm", "μm", "micron", "microns", "micrometer"), "µm"),
    "inch": "in",
    **{unit: unit for unit in ("pm", "Å", "nm", "mm", "cm", "m")},
}
_TIME_UNITS = {
    "sec": "s",
    "msec": "ms",
    "us": "µs",
    "hr": "h",
    "hour": "h",
    **{unit: unit for unit in ("s", "ms", "min", "h")},
}


def _unescape(value: Any) -> Any:
    """Return a text with Java's Unicode escapes decoded, and any other value as it is."""
    if not isinstance(value, str):
        return value
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), value)


def _escape(value: object) -> str:
    """Return a value as ImageJ writes it: in printable ASCII, with Java's Unicode escapes and booleans."""
    if isinstance(value, bool):
        return str(value).lower()
    return re.sub(r"[^ -~]", lambda match: f"\\u{ord(match[0]):04X}", str(value))


def _as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value in a list of its own."""
    return value if isinstance(value, list) else [value]


# Reading


def parse_stack(entries: ImageJEntries, samples: int, page_count: int) -> PageStack:
    """Return the stack that the entries describe, with its calibration, LUTs and labels."""
    lengths = {}
    for axis, key in _LENGTH_KEYS.items():
        length = entries.get(key, 1)
        lengths[axis] = length if isinstance(length, int) else 0  # 0 fits no page count
    if lengths["c"] == samples and lengths["z"] * lengths["t"] == page_count:
        lengths["c"] = 1  # Bio-Formats counts R, G and B as channels
    axis_order = str(entries.get("order", "")).lower()  # innermost first
    if sorted(axis_order) != sorted(_LENGTH_KEYS):
        axis_order = "czt"
    stack = stack_from_axes("imagej", [(axis.upper(), lengths[axis]) for axis in reversed(axis_order)], page_count)

    calibration = {key: _unescape(entries[key]) for key in _COPIED_KEYS if key in entries}
    luts = _as_list(entries.get("LUTs", []))
    has_lut_per_channel = [np.shape(lut) for lut in luts] == [_LUT_SHAPE] * stack.lengths["c"]
    channels = [{"LUT": lut.tobytes()} for lut in luts] if has_lut_per_channel else []

    labels = _as_list(entries.get("Labels", []))
    planes = {}
    if len(labels) == page_count:
        for plane, page in zip(np.ndindex(stack.shape), stack.stored_pages, strict=True):
            planes[plane] = {"Label": labels[page]}
    return stack._replace(positions=[StagePosition(calibration, channels)], planes=planes)


def _calibration_function(entries: ImageJEntries, dtype: str, samples: int) -> int | None:
    """Return the value of cf, or None unless ImageJ applies it, which it does only to grey integers with a unit."""
    function = entries.get("cf")
    if not isinstance(function, int) or "vunit" not in entries or "float" in dtype or samples > 1:
        return None
    has_coefficients = all(isinstance(entries.get(key), int | float) for key in ("c0", "c1"))
    return function if function == _OPTICAL_DENSITY or (0 <= function < _NO_FUNCTION and has_coefficients) else None


def is_shifted_int16(entries: ImageJEntries, page: TiffPage) -> bool:
    """Return whether a page holds int16 as ImageJ stores it: as uint16, with a calibration that subtracts 32768."""
    if page.dtype != np.uint16 or _calibration_function(entries, "uint16", page.samplesperpixel) != _STRAIGHT_LINE:
        return False
    return (entries["c0"], entries["c1"]) == (-_SIGNED_SHIFT, 1)


def _add_value_unit(spec: ImageSpec, entries: ImageJEntries) -> ImageSpec:
    """Return the spec with the unit of the calibrated values, if the entries give one."""
    unit = str(_unescape(entries.get("vunit", ""))).strip()
    return spec if unit in ("", _NO_VALUE_UNIT) else spec._replace(unit_names=(unit,) * spec.colour_count)


def add_intensity_calibration(
    spec: ImageSpec, request: ReadRequest, entries: ImageJEntries, page: TiffPage
) -> ImageSpec:
    """Return the spec with the scale, offset and unit that ImageJ's Analyze > Calibrate has set.

    Only a straight line is a scale and an offset. Any other function raises a ReadError, unless stored values are asked
    for.
    """
    if "float" in spec.dtype or is_shifted_int16(entries, page):  # these samples are the real values
        return _add_value_unit(spec, entries)

    function = _calibration_function(entries, spec.dtype, page.samplesperpixel)
    if function == _STRAIGHT_LINE:
        scale, offset = float(entries["c1"]), float(entries["c0"])
        if spec.dtype == "int16":
            offset += scale * _SIGNED_SHIFT
        # With zeroclip a sample of 0 has the value 0, which is not on a line that has an offset.
        is_clipped = entries.get("zeroclip") is True and offset != 0
        if not is_clipped:
            scaling = Scaling("gdal", (scale,) * spec.colour_count, (offset,) * spec.colour_count)
            return _add_value_unit(spec._replace(scaling=scaling), entries)

    if function is None or request.options.stored_values:
        return spec
    raise request.unsupported_error(
        "ImageJ's intensity calibration by a curve",
        "apply it by converting the image to 32-bit in ImageJ, "
        "or use the stored values with --mixed raw (which info and imgops.read lack)",
    )


def axis_spacings(stack: PageStack, metadata: Metadata) -> tuple[AxisSpacing, ...]:
    """Return the pixel sizes and the frame interval, in OME's spelling of each unit that OME has."""
    calibration = stack.positions[0].calibration
    across, down = metadata.resolution or (1, 1)
    # With this one spelling of the unit, ImageJ converts a resolution that is given per centimetre.
    is_per_centimetre = calibration.get("unit") == "um" and metadata.resolution and metadata.resolution_unit == "cm"
    unit_length = 10_000 if is_per_centimetre else 1
    sizes = {"x": unit_length / across, "y": unit_length / down, "z": calibration.get("spacing")}

    spacings = []
    for axis, size in sizes.items():
        unit = str(calibration.get(f"{axis}unit", calibration.get("unit", "")))
        if unit not in ("", "pixel", "pixels") and isinstance(size, int | float) and size:
            spacing = AxisSpacing(axis, abs(size), _LENGTH_UNITS.get(unit, unit))
            spacings.append(spacing if axis == "z" else _allow_for_truncation(spacing))

    interval = calibration.get("finterval")
    if isinstance(interval, int | float) and interval:
        unit = str(calibration.get("tunit", "sec"))
        spacings.append(AxisSpacing("t", interval, _TIME_UNITS.get(unit, unit)))
    return tuple(spacings)


def _allow_for_truncation(spacing: AxisSpacing) -> AxisSpacing:
    """Return a pixel size with a wider tolerance, because ImageJ cuts a resolution off after six decimals.

    For example, pixels of 650 nm come back as 650.2 nm.
    """
    return spacing._replace(precision=spacing.precision + min(spacing.size * 1e-6, 0.01))


# Writing


def can_hold_stack(spec: ImageSpec, stack: PageStack) -> bool:
    """Return whether ImageJ's format can hold an output: one stage position, in 8-bit RGB or a grey type it knows."""
    if stack.lengths["p"] > 1:
        return False
    if stack.lengths["c"] == spec.shape[-1]:
        return spec.dtype in ("uint8", "uint16", "int16", "float32")
    return spec.dtype == "uint8" and spec.colour_count == 3


def can_hold_scaling(spec: ImageSpec) -> bool:
    """Return whether the description can hold an output's scale, offset and unit, which all channels must share."""
    has_one_scaling = not spec.scaling or len(set(zip(spec.scaling.scales, spec.scaling.offsets, strict=True))) == 1
    has_one_unit = len(set(spec.unit_names)) < 2
    return has_one_scaling and has_one_unit and not (spec.has_scale and "float" in spec.dtype)


def _intensity_entries(spec: ImageSpec) -> dict[str, Any]:
    """Return the entries that give an output's values their scale, offset and unit."""
    unit = spec.unit_names[0] if spec.unit_names else ""
    if "float" in spec.dtype or not (unit or spec.has_scale):
        return {"vunit": unit} if unit else {}
    scale, offset = (spec.scaling.scales[0], spec.scaling.offsets[0]) if spec.scaling and spec.has_scale else (1, 0)
    if spec.dtype == "int16":
        offset -= scale * _SIGNED_SHIFT
    return {"cf": _STRAIGHT_LINE, "c0": offset, "c1": scale, "vunit": unit or _NO_VALUE_UNIT}


def build_description(stack: PageStack, calibrated: ImageSpec | None) -> bytes:
    """Return the description of a stack. It declares the scale, offset and unit of `calibrated`, if that is given."""
    entries: dict[str, Any] = {"ImageJ": "1.11a", "images": prod(stack.shape)}
    if stack.has_named_axes:
        entries |= {key: stack.lengths[axis] for axis, key in _LENGTH_KEYS.items() if stack.lengths[axis] > 1}
    if "channels" in entries or "frames" in entries:
        entries["hyperstack"] = True
    entries |= {key: value for key, value in stack.positions[0].calibration.items() if key != "Info"}
    if calibrated:
        entries |= _intensity_entries(calibrated)
    return "".join(f"{key}={_escape(value)}\n" for key, value in entries.items()).encode()


def crop_position(position: StagePosition, x: int, y: int) -> StagePosition:
    """Return the metadata of an image without its first `x` columns and `y` rows. Any origin stays on its pixel."""
    calibration = dict(position.calibration)
    for key, offset in (("xorigin", x), ("yorigin", y)):
        if isinstance(calibration.get(key), int | float):
            calibration[key] -= offset
    return position._replace(calibration=calibration)


def build_metadata_tags(stack: PageStack, byte_order: Literal["<", ">"]) -> list[ExtraTag]:
    """Return ImageJ's binary tags with the stack's info text, labels and LUTs, if it has any."""
    [position] = stack.positions
    entries = {
        "Info": position.calibration.get("Info"),
        "Labels": [stack.planes[plane]["Label"] for plane in sorted(stack.planes)],
        "LUTs": [np.frombuffer(channel["LUT"], np.uint8).reshape(_LUT_SHAPE) for channel in position.channels],
    }
    entries = {key: value for key, value in entries.items() if value}
    return [ExtraTag(*tag) for tag in tifffile.imagej_metadata_tag(entries, byte_order)]


def to_ome_stack(stack: PageStack, metadata: Metadata) -> PageStack:
    """Return the stack with its spacings under OME's keys, without LUTs, labels or spacings in units OME lacks."""
    calibration: dict[str, Any] = {}
    for spacing in axis_spacings(stack, metadata):
        if spacing.axis == "t":
            key, units = "TimeIncrement", _TIME_UNITS
        else:
            key, units = f"PhysicalSize{spacing.axis.upper()}", _LENGTH_UNITS
        if spacing.unit in units.values():
            calibration |= {key: spacing.size, f"{key}Unit": spacing.unit}
    return stack._replace(positions=[StagePosition(calibration)] * len(stack.positions), planes={})
