"""`imgops info`: what a file holds."""

from contextlib import closing
from typing import Any

from imgops.engine.stream import Pace
from imgops.formats import Input, open_source
from imgops.job.passes import measure
from imgops.job.resources import usable_cores
from imgops.ops.stats import Range, RangeProbe
from imgops.spec.filetypes import FILE_TYPES
from imgops.spec.geometry import array_shape
from imgops.spec.header import Header
from imgops.spec.options import Options
from imgops.spec.resolve import resolve


def _metadata(header: Header) -> dict[str, Any]:
    metadata, form = header.metadata, header.form
    found: dict[str, Any] = {
        "dpi": metadata.dpi and [round(dots, 1) for dots in metadata.dpi],
        "colour profile": metadata.icc and f"{len(metadata.icc)} bytes",
        "exif": metadata.exif and f"{len(metadata.exif)} bytes",
        "orientation": metadata.orientation if metadata.orientation != 1 else None,
        "grid": form.grid and list(form.grid.transform[:6]),
        "nodata": form.nodata,
    }
    if stack := metadata.stack:
        plain = {
            key: value
            for key, value in stack.calibration.items()
            if key not in ("UUID", "Info", "Labels", "LUTs", "Channel")
        }
        found[stack.kind] = dict(stack.axes) | plain
    return {key: value for key, value in found.items() if value is not None}


def describe(file: Input, options: Options) -> dict[str, Any]:
    """The format, shape, type, metadata, and the range of the finite colour samples."""
    with closing(open_source(file, options)) as source:
        header = source.header
        recipe = resolve("max", Options(options, alpha_channel="drop") if header.form.alpha else options, [header])
        tally = measure(RangeProbe(False), [source], recipe, Pace(usable_cores()))
    found = tally.tallies[0] if tally else Range()
    return {
        "format": FILE_TYPES[str(header.format)].title,
        "description": header.form.describe(),
        "shape": list(array_shape(header.form)),
        "dtype": header.form.dtype,
        "alpha": header.form.alpha,
        "min": None if found.empty else found.low,
        "max": None if found.empty else found.high,
        "metadata": _metadata(header),
    }
