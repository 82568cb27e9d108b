"""`imgops info`: what a file holds."""

from contextlib import closing
from typing import Any

from imgops.engine.stream import Pace
from imgops.formats import open_source
from imgops.job.passes import measure
from imgops.ops.stats import Range, RangeProbe
from imgops.resources import usable_cores
from imgops.spec.filetypes import FILE_TYPES
from imgops.spec.geometry import array_shape
from imgops.spec.header import Header, Input
from imgops.spec.options import Options
from imgops.spec.resolve import resolve


def _metadata(header: Header) -> dict[str, Any]:
    metadata, form = header.metadata, header.form
    found: dict[str, Any] = {
        "dpi": metadata.dpi and [round(dots, 1) for dots in metadata.dpi],
        "colour profile": metadata.icc and f"{len(metadata.icc)} bytes",
        "exif": metadata.exif and f"{len(metadata.exif)} bytes",
        "orientation": metadata.orientation if metadata.orientation != 1 else None,
        "grid": form.place.grid and list(form.place.grid.transform[:6]),
        "nodata": form.nodata,
    }
    for own in (metadata.tiff, metadata.fits, metadata.exr):
        found |= own.describe() if own else {}
    return {key: value for key, value in found.items() if value is not None}


def describe(files: list[Input], options: Options) -> dict[str, Any]:
    """The format, shape, type, metadata, and the range of the finite colour samples."""
    with closing(open_source(files[0], options)) as source:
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
