"""ImageJ's description of a hyperstack, and its tag of labels and display tables."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import tifffile

from imgops.core.header import AxisSpacing, ImageSpec, Metadata, Scaling
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tiff.stack import Position, Stack, stored_along
from imgops.io.formats.tiff.tags import Tag

_COUNTS = {"c": "channels", "z": "slices", "t": "frames"}
_CALIBRATION = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "xorigin", "yorigin", "zorigin", "inverty")
_DISPLAY = ("fps", "loop", "mode")
_STRAIGHT_LINE, _NO_FUNCTION, _OPTICAL_DENSITY = 0, 20, 21  # values of cf; those below 20 have coefficients
_NO_VALUE_UNIT = "Gray Value"  # ImageJ's name for values without a unit
_SIGNED_SHIFT = 32768  # ImageJ holds int16 as uint16, this much higher
# Units as ImageJ's users type them, and as OME has them.
_LENGTHS = dict.fromkeys(("um", "µm", "μm", "micron", "microns", "micrometer"), "µm") | {"inch": "in"}
_LENGTHS |= {unit: unit for unit in ("pm", "Å", "nm", "mm", "cm", "m")}
_TIMES = {"sec": "s", "msec": "ms", "us": "µs", "hr": "h", "hour": "h"} | {
    unit: unit for unit in ("s", "ms", "min", "h")
}


def _unescaped(value: Any) -> Any:
    return (
        re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), value) if isinstance(value, str) else value
    )


def _escaped(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return re.sub(r"[^ -~]", lambda letter: f"\\u{ord(letter[0]):04X}", str(value))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def read(described: Mapping[str, Any], samples: int, count: int) -> Stack:
    lengths = {axis: described.get(key, 1) for axis, key in _COUNTS.items()}
    lengths = {axis: length if isinstance(length, int) else 0 for axis, length in lengths.items()}
    if lengths["c"] == samples and lengths["z"] * lengths["t"] == count:  # Bio-Formats counts R, G and B as channels
        lengths["c"] = 1
    order = str(described.get("order", "")).lower()  # innermost first
    order = order if sorted(order) == sorted(_COUNTS) else "czt"
    stack = stored_along("imagej", [(axis.upper(), lengths[axis]) for axis in reversed(order)], count)
    calibration = {key: _unescaped(described[key]) for key in (*_CALIBRATION, *_DISPLAY, "Info") if key in described}
    tables, labels = _as_list(described.get("LUTs", [])), _as_list(described.get("Labels", []))
    channels = (
        [{"LUT": table.tobytes()} for table in tables]
        if [np.shape(table) for table in tables] == [(3, 256)] * stack.lengths["c"]
        else []
    )
    labelled = zip(np.ndindex(stack.shape), stack.order, strict=True) if len(labels) == count else ()
    planes = {plane: {"Label": labels[page]} for plane, page in labelled}
    return stack._replace(positions=[Position(calibration, channels)], planes=planes)


def _function(described: Mapping[str, Any], dtype: str, samples: int) -> int | None:
    """Return the number of the calibration function that ImageJ applies: only to grey integers that have a unit."""
    function = described.get("cf")
    if not isinstance(function, int) or "vunit" not in described or "float" in dtype or samples > 1:
        return None
    has_coefficients = all(isinstance(described.get(key), int | float) for key in ("c0", "c1"))
    return function if function == _OPTICAL_DENSITY or (0 <= function < _NO_FUNCTION and has_coefficients) else None


def is_signed(described: Mapping[str, Any], page: Any) -> bool:
    """ImageJ stores int16 as uint16, with a calibration that takes 32768 off."""
    is_line = page.dtype == np.uint16 and _function(described, "uint16", page.samplesperpixel) == _STRAIGHT_LINE
    return is_line and (described["c0"], described["c1"]) == (-_SIGNED_SHIFT, 1)


def _with_value_unit(spec: ImageSpec, described: Mapping[str, Any]) -> ImageSpec:
    unit = str(_unescaped(described.get("vunit", ""))).strip()
    return spec if unit in ("", _NO_VALUE_UNIT) else spec._replace(unit_names=(unit,) * spec.colours)


def with_calibration(spec: ImageSpec, request: ReadRequest, described: Mapping[str, Any], page: Any) -> ImageSpec:
    """Return the form with what Analyze > Calibrate has set. A straight line is a scale and an offset, as in GDAL."""
    if "float" in spec.dtype or is_signed(described, page):  # these samples are the real values
        return _with_value_unit(spec, described)
    function = _function(described, spec.dtype, page.samplesperpixel)
    if function == _STRAIGHT_LINE:
        scale, offset = float(described["c1"]), float(described["c0"])
        if spec.dtype == "int16":
            offset += scale * _SIGNED_SHIFT
        if not (described.get("zeroclip") is True and offset):  # which gives 0 for 0, and so is no straight line
            units = Scaling("gdal", (scale,) * spec.colours, (offset,) * spec.colours)
            return _with_value_unit(spec._replace(scaling=units), described)
    if function is None or request.options.stored_values:
        return spec
    raise request.unsupported(
        "ImageJ's intensity calibration by a curve",
        "apply it by converting to 32-bit in ImageJ, or remove it there; in arithmetic, --mixed raw ignores it",
    )


def holds_units(spec: ImageSpec) -> bool:
    """Return whether ImageJ's description can state the result's scale, offset and unit."""
    one_for_all = not spec.scaling or len(set(zip(spec.scaling.scales, spec.scaling.offsets, strict=True))) == 1
    return one_for_all and len(set(spec.unit_names)) < 2 and not (spec.has_scale and "float" in spec.dtype)


def _intensity_entries(spec: ImageSpec) -> dict[str, Any]:
    """Return the entries that give the result's values their scale, offset and unit."""
    unit = spec.unit_names[0] if spec.unit_names else ""
    if "float" in spec.dtype or not (unit or spec.has_scale):
        return {"vunit": unit} if unit else {}
    scale, offset = (spec.scaling.scales[0], spec.scaling.offsets[0]) if spec.scaling and spec.has_scale else (1, 0)
    if spec.dtype == "int16":
        offset -= scale * _SIGNED_SHIFT
    return {"cf": _STRAIGHT_LINE, "c0": offset, "c1": scale, "vunit": unit or _NO_VALUE_UNIT}


def holds(spec: ImageSpec, stack: Stack) -> bool:
    if stack.lengths["p"] > 1:
        return False
    if stack.lengths["c"] == spec.shape[-1]:
        return spec.dtype in ("uint8", "uint16", "int16", "float32")
    return spec.dtype == "uint8" and spec.colours == 3


def description(stack: Stack, calibrated: ImageSpec | None) -> bytes:
    """Return the description of a stack. It states the scale, offset and unit of `calibrated`, if that is given."""
    entries: dict[str, Any] = {"ImageJ": "1.11a", "images": prod(stack.shape)}
    counts = {key: stack.lengths[axis] for axis, key in _COUNTS.items() if stack.named and stack.lengths[axis] > 1}
    entries |= counts | ({"hyperstack": True} if counts.keys() - {"slices"} else {})
    entries |= {key: value for key, value in stack.positions[0].calibration.items() if key != "Info"}
    if calibrated:
        entries |= _intensity_entries(calibrated)
    return "".join(f"{key}={_escaped(value)}\n" for key, value in entries.items()).encode()


def metadata_tags(stack: Stack, byte_order: Any) -> list[Tag]:
    [position] = stack.positions
    found = {
        "Info": position.calibration.get("Info"),
        "Labels": [stack.planes[plane]["Label"] for plane in sorted(stack.planes)],
        "LUTs": [np.frombuffer(channel["LUT"], np.uint8).reshape(3, 256) for channel in position.channels],
    }
    return [Tag(*tag) for tag in tifffile.imagej_metadata_tag({k: v for k, v in found.items() if v}, byte_order)]


def _as_precise_as_a_resolution(step: AxisSpacing) -> AxisSpacing:
    """ImageJ cuts a resolution off after six decimals, so that pixels of 650 nm come back as 650.2 nm."""
    return step._replace(precision=step.precision + min(step.size * 1e-6, 0.01))


def spacing(stack: Stack, metadata: Metadata) -> tuple[AxisSpacing, ...]:
    """Return the pixel sizes and the frame interval, in OME's spelling of each unit that OME has."""
    stated, steps = stack.positions[0].calibration, []
    across, down = metadata.resolution or (1, 1)
    # With this one spelling of the unit, ImageJ heeds a resolution that is given per centimetre.
    per_unit = 10_000 if stated.get("unit") == "um" and metadata.resolution and metadata.unit == "cm" else 1
    for axis, size in {"x": per_unit / across, "y": per_unit / down, "z": stated.get("spacing")}.items():
        unit = str(stated.get(f"{axis}unit", stated.get("unit", "")))
        if unit not in ("", "pixel", "pixels") and isinstance(size, int | float) and size:
            step = AxisSpacing(axis, abs(size), _LENGTHS.get(unit, unit))
            steps.append(step if axis == "z" else _as_precise_as_a_resolution(step))
    if isinstance(interval := stated.get("finterval"), int | float) and interval:
        unit = str(stated.get("tunit", "sec"))
        steps.append(AxisSpacing("t", interval, _TIMES.get(unit, unit)))
    return tuple(steps)


def as_ome(stack: Stack, metadata: Metadata) -> Stack:
    """Return the stack with its calibration under OME's keys."""
    found = dict[str, Any]()
    for axis, size, unit, _ in spacing(stack, metadata):
        key, known = ("TimeIncrement", _TIMES) if axis == "t" else (f"PhysicalSize{axis.upper()}", _LENGTHS)
        if unit in known.values():
            found |= {key: size, f"{key}Unit": unit}
    return stack._replace(positions=[Position(found)] * len(stack.positions), planes={})
