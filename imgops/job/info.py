"""`imgops info`: what a file holds."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.engine.stream import PassSettings
from imgops.job.cache import Cache
from imgops.job.inputs import open_inputs
from imgops.job.passes import merged
from imgops.job.shared import common_kind, kind_of, tally_of
from imgops.job.write import plain_figures
from imgops.model import Array, Block, Passes, Probe, run_passes
from imgops.operations.samples import samples_of
from imgops.operations.statistics import RangeProbe, in_groups, left_out, mean_and_std
from imgops.resolve.geometry import array_shape, declared_maximum
from imgops.resolve.selection import axis_lengths
from imgops.resources import usable_cores
from imgops.spec.dtypes import FLOATS
from imgops.spec.filetypes import FILE_TYPES
from imgops.spec.header import Header, Input
from imgops.spec.options import Options
from imgops.spec.recipe import Recipe
from imgops.steps.formula import Formula
from imgops.steps.run import run


class _Counts(NamedTuple):
    counts: Array

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)


@lru_cache(maxsize=4)
def _nonfinite_formula(recipe: Recipe) -> Formula:
    a = samples_of(recipe, 0)
    odd, excluded = ~a.stored.astype("float64").test("isfinite"), left_out(a, recipe.alpha == "keep")
    return Formula(odd if excluded is None else odd & ~excluded)


class _NonFinite(Probe):
    """How many samples are NaN or infinite, and neither missing nor fully transparent."""

    def __init__(self, per_channel: bool) -> None:
        self._per_channel = per_channel

    def tally(self, block: Block, recipe: Recipe) -> _Counts:
        [found] = run(_nonfinite_formula(recipe), block)
        return _Counts(in_groups(found, self._per_channel).sum(axis=1))


def _figures(dtype: str, per_channel: bool) -> Passes[dict[str, tuple[Any, ...]]]:
    mean, std = yield from mean_and_std(dtype, per_channel)
    nonfinite = (yield _NonFinite(per_channel)).counts.tolist() if dtype in FLOATS else [0] * len(mean)
    return {"mean": mean, "std": std, "nonfinite": tuple(nonfinite)}


def _coordinate_system(header: Header) -> str | None:
    if not (grid := header.form.place.grid):
        return None
    from imgops.formats.tiff.crs import name_of

    return name_of(grid.keys)


def _meaning(header: Header) -> dict[str, Any]:
    metadata, form, place = header.metadata, header.form, header.form.place
    declares_colour = metadata.icc or metadata.png_colour
    if declares_colour:
        from imgops.formats.shared.colour import colour_space_name
    is_pnm = form.units and form.units.kind == "pnm"
    _, rows, columns, _ = form.shape if form.picture else (1, 1, 1, 1)
    unit_names = form.unit_names if len(set(form.unit_names)) > 1 else form.unit_names[:1]
    unit_names = unit_names or metadata.page_unit_names
    steps = dict.fromkeys(step for position in metadata.spacing for step in position)
    tables = [f"{table.rows} rows of {', '.join(table.columns)}" for table in metadata.tables or ()]
    found: dict[str, Any] = {
        "channels": list(form.channel_names) or None,
        "parts": list(form.parts) or None,
        "palette": "colours; --palette-index reads its indices" if form.coloured_palette else None,
        "alpha": "premultiplied" if form.premultiplied else None,
        "nodata": form.nodata,
        "mask": "some pixels may be missing" if form.masked else None,
        "units": form.units and form.has_scale and {"scale": [*form.units.scales], "offset": [*form.units.offsets]},
        "maximum value": form.units and is_pnm and form.units.maximum,
        "bit depth": form.bits and declared_maximum(form) and f"{form.bits} bits, so full scale is {form.full_scale}",
        "unit": ", ".join(name or "none" for name in unit_names),
        "grid": place.grid and list(place.grid.transform[:6]),
        "coordinate system": _coordinate_system(header),
        "window": place.window and list(place.window),
        "display window": metadata.display_window and list(metadata.display_window),
        "pixel aspect": metadata.pixel_aspect,
        "row order": place.row_order,
        "wcs": "; ".join(wcs.describe(columns, rows) for wcs in dict.fromkeys(metadata.wcs) if wcs),
        "world axes": "; ".join(axis.describe() for axis in dict.fromkeys(metadata.linear_axes) if axis),
        "spacing": [f"{step.axis} {step.size:g} {step.unit}" for step in steps],
        "frame durations": [f"{seconds * 1000:g} ms" for seconds in dict.fromkeys(metadata.durations)],
        "bayer pattern": metadata.bayer_pattern,
        "exposure": metadata.exposure is not None and f"{metadata.exposure:g} s",
        "calibration frame": metadata.calibration_frame,
        "tables": "; ".join(tables),
        "chromaticities": metadata.chromaticities and [round(value, 5) for value in metadata.chromaticities],
        "colour space": declares_colour and colour_space_name(metadata),
        "colour profile": metadata.icc and f"{len(metadata.icc)} bytes",
        "dpi": metadata.dpi and [round(dots, 1) for dots in metadata.dpi],
        "exif": metadata.exif and f"{len(metadata.exif)} bytes",
        "xmp": metadata.xmp and f"{len(metadata.xmp)} bytes",
        "orientation": metadata.orientation if metadata.orientation != 1 else None,
    }
    for own in (metadata.tiff, metadata.fits, metadata.exr):
        found |= own.describe() if own else {}
    return {key: value for key, value in found.items() if value or (key == "nodata" and value is not None)}


def describe(files: Sequence[Input], options: Options) -> dict[str, Any]:
    """The format, shape, type and metadata of the first file, and the figures of the finite colour samples of all."""
    per_channel, settings = "per_channel" in options, PassSettings(usable_cores())

    def of_each(function: Any) -> Any:
        for file in files:
            with ExitStack() as opened:
                yield function(open_inputs("info", options, [file], opened, Cache()))

    def over_all(probe: Probe) -> Any:
        return merged(each for each in of_each(lambda inputs: tally_of(probe, inputs, settings)) if each is not None)

    headers, kinds = zip(*of_each(lambda inputs: (inputs.given[0].header, kind_of(inputs))), strict=True)
    kind = common_kind({kind: header.name for kind, header in zip(kinds, headers, strict=True)}, per_channel)
    header, form = headers[0], headers[0].form
    ranges = over_all(RangeProbe(per_channel))
    figures: dict[str, Any] = dict.fromkeys(("min", "max", "mean", "std", "nonfinite"))
    if ranges is not None:
        ends = {"min": ranges.low, "max": ranges.high}
        found = {name: tuple(np.where(ranges.low <= ranges.high, end, np.nan).tolist()) for name, end in ends.items()}
        figures = plain_figures(found | run_passes(_figures(kind.dtype, per_channel), over_all))
    return {
        "format": FILE_TYPES[str(header.format)].title,
        "description": form.describe() if len(files) == 1 else f"{len(files)} files",
        "shape": list(array_shape(form)),
        "axes": axis_lengths(form) | ({"part": len(form.parts)} if len(form.parts) > 1 else {}) if form.picture else {},
        "dtype": kind.dtype,
        "alpha": form.alpha,
        **figures,
        "metadata": _meaning(header) if len(files) == 1 else {},
    }
