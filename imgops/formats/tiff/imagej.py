"""ImageJ's description of a hyperstack, and its tag of labels and display tables."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import tifffile

from imgops.formats.shared.request import Request
from imgops.formats.tiff.stack import Position, Stack, stored_along
from imgops.formats.tiff.tags import Tag
from imgops.spec.header import Form, Metadata, Units

_COUNTS = {"c": "channels", "z": "slices", "t": "frames"}
_CALIBRATION = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "xorigin", "yorigin", "zorigin")
_DISPLAY = ("fps", "loop", "mode")
_STRAIGHT_LINE = 0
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


def is_signed(described: Mapping[str, Any], page: Any) -> bool:
    """ImageJ stores int16 as uint16, with a calibration that takes 32768 off."""
    return page.dtype == np.uint16 and [described.get(key) for key in ("cf", "c0", "c1")] == [_STRAIGHT_LINE, -32768, 1]


def intensity_units(request: Request, described: Mapping[str, Any], colours: int) -> Units | None:
    """What Analyze > Calibrate has set. A straight line is a scale and an offset, as GDAL has them."""
    if "cf" not in described:
        return None
    if described["cf"] == _STRAIGHT_LINE:
        return Units("gdal", (float(described.get("c1", 1)),) * colours, (float(described.get("c0", 0)),) * colours)
    if request.options.get("mixed") == "raw":
        return None
    raise request.unsupported(
        "ImageJ's intensity calibration by a curve",
        "apply it by converting to 32-bit in ImageJ, or remove it there; in arithmetic, --mixed raw ignores it",
    )


def holds(form: Form, stack: Stack) -> bool:
    if stack.lengths["p"] > 1:
        return False
    if stack.lengths["c"] == form.shape[-1]:
        return form.dtype in ("uint8", "uint16", "int16", "float32")
    return form.dtype == "uint8" and form.colours == 3


def description(stack: Stack, units: Units | None) -> bytes:
    entries: dict[str, Any] = {"ImageJ": "1.11a", "images": prod(stack.shape)}
    counts = {key: stack.lengths[axis] for axis, key in _COUNTS.items() if stack.named and stack.lengths[axis] > 1}
    entries |= counts | ({"hyperstack": True} if counts.keys() - {"slices"} else {})
    entries |= {key: value for key, value in stack.positions[0].calibration.items() if key != "Info"}
    if units and (units.scales[0], units.offsets[0]) != (1, 0):
        entries |= {"cf": _STRAIGHT_LINE, "c0": units.offsets[0], "c1": units.scales[0]}
    return "".join(f"{key}={_escaped(value)}\n" for key, value in entries.items()).encode()


def metadata_tags(stack: Stack, byte_order: Any) -> list[Tag]:
    [position] = stack.positions
    found = {
        "Info": position.calibration.get("Info"),
        "Labels": [stack.planes[plane]["Label"] for plane in sorted(stack.planes)],
        "LUTs": [np.frombuffer(channel["LUT"], np.uint8).reshape(3, 256) for channel in position.channels],
    }
    return [Tag(*tag) for tag in tifffile.imagej_metadata_tag({k: v for k, v in found.items() if v}, byte_order)]


def as_ome(stack: Stack, metadata: Metadata) -> Stack:
    """The stack with its calibration under OME's keys."""
    stated, found = stack.positions[0].calibration, dict[str, Any]()
    across, down = metadata.resolution or (1, 1)
    steps = {"X": 1 / across, "Y": 1 / down, "Z": stated.get("spacing")}
    for letter, step in steps.items():
        unit = _LENGTHS.get(stated.get(f"{letter.lower()}unit", stated.get("unit")))
        if unit and isinstance(step, int | float) and step:
            found |= {f"PhysicalSize{letter}": abs(step), f"PhysicalSize{letter}Unit": unit}
    if stated.get("finterval") and (unit := _TIMES.get(stated.get("tunit", "sec"))):
        found |= {"TimeIncrement": stated["finterval"], "TimeIncrementUnit": unit}
    return stack._replace(positions=[Position(found)] * len(stack.positions), planes={})
