"""`imgops info`: what a file holds."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.batch.folders import listed, require_includes_to_match
from imgops.batch.gather import all_files, name_of_all
from imgops.commands.arguments import paths_of
from imgops.core.arrays import Array
from imgops.core.cache import Cache
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import Header
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.recipe import Recipe, Statistics
from imgops.engine.bands import PassSettings
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes, run_passes
from imgops.errors import ImgopsError, ReadError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.formula import Formula
from imgops.ops.base import Operation
from imgops.ops.samples import samples_of
from imgops.ops.statistics import RangeProbe, in_groups, left_out, mean_and_std
from imgops.pipeline.measure import merged
from imgops.pipeline.plan.broadcasting import array_shape, declared_maximum
from imgops.pipeline.run import open_job
from imgops.pipeline.selection import axis_lengths
from imgops.pipeline.shared_statistics import common_kind, kind_of, tally_of
from imgops.resources import usable_cores


class _Counts(NamedTuple):
    counts: Array

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)


@lru_cache(maxsize=4)
def _nonfinite_formula(recipe: Recipe) -> Formula:
    a = samples_of(recipe, 0)
    odd, excluded = ~a.stored.astype("float64").test("isfinite"), left_out(a, recipe.alpha == "keep")
    return Formula(odd if excluded is None else odd & ~excluded)


class _NonFinite(Measurement):
    """How many samples are NaN or infinite, and neither missing nor fully transparent."""

    def __init__(self, per_channel: bool) -> None:
        self._per_channel = per_channel

    def accumulate(self, block: Block, recipe: Recipe) -> _Counts:
        [found] = evaluate(_nonfinite_formula(recipe), block)
        return _Counts(in_groups(found, self._per_channel).sum(axis=1))


def _figures(dtype: str, per_channel: bool) -> Passes[dict[str, tuple[Any, ...]]]:
    mean, std = yield from mean_and_std(dtype, per_channel)
    nonfinite = (yield _NonFinite(per_channel)).counts.tolist() if dtype in FLOAT_TYPES else [0] * len(mean)
    return {"mean": mean, "std": std, "nonfinite": tuple(nonfinite)}


def _coordinate_system(header: Header) -> str | None:
    if not (grid := header.spec.place.grid):
        return None
    from imgops.io.formats.tiff.crs import name_of

    return name_of(grid.keys)


def _meaning(header: Header) -> dict[str, Any]:
    metadata, spec, place = header.metadata, header.spec, header.spec.place
    declares_colour = metadata.icc or metadata.png_colour
    if declares_colour:
        from imgops.io.formats.shared.colour import colour_space_name
    is_pnm = spec.scaling and spec.scaling.kind == "pnm"
    _, rows, columns, _ = spec.shape if spec.is_image else (1, 1, 1, 1)
    unit_names = spec.unit_names if len(set(spec.unit_names)) > 1 else spec.unit_names[:1]
    unit_names = unit_names or metadata.page_unit_names
    steps = dict.fromkeys(step for position in metadata.spacing for step in position)
    tables = [f"{table.rows} rows of {', '.join(table.columns)}" for table in metadata.tables or ()]
    found: dict[str, Any] = {
        "channels": list(spec.channel_names) or None,
        "parts": list(spec.parts) or None,
        "palette": "colours; --palette-index reads its indices" if spec.coloured_palette else None,
        "alpha": "premultiplied" if spec.premultiplied else None,
        "nodata": spec.nodata,
        "mask": "some pixels may be missing" if spec.masked else None,
        "units": spec.scaling
        and spec.has_scale
        and {"scale": [*spec.scaling.scales], "offset": [*spec.scaling.offsets]},
        "maximum value": spec.scaling and is_pnm and spec.scaling.maximum,
        "bit depth": spec.bits and declared_maximum(spec) and f"{spec.bits} bits, so full scale is {spec.full_scale}",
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


def describe(operation: Operation[Any], files: Sequence[InputFile], options: Options) -> dict[str, Any]:
    """The format, shape, type and metadata of the first file, and the figures of the finite colour samples of all."""
    per_channel, settings = options.per_channel, PassSettings(usable_cores())

    def of_each(function: Any) -> Any:
        for file in files:
            with ExitStack() as opened:
                yield function(open_job(operation, options, [file], opened, Cache()))

    def over_all(probe: Measurement) -> Any:
        return merged(each for each in of_each(lambda context: tally_of(probe, context, settings)) if each is not None)

    headers, kinds = zip(*of_each(lambda context: (context.inputs[0].header, kind_of(context))), strict=True)
    kind = common_kind({kind: header.name for kind, header in zip(kinds, headers, strict=True)}, per_channel)
    header, spec = headers[0], headers[0].spec
    ranges = over_all(RangeProbe(per_channel))
    figures: dict[str, Any] = dict.fromkeys(("min", "max", "mean", "std", "nonfinite"))
    if ranges is not None:
        ends = {"min": ranges.low, "max": ranges.high}
        found = {name: tuple(np.where(ranges.low <= ranges.high, end, np.nan).tolist()) for name, end in ends.items()}
        figures = Statistics(found | run_passes(_figures(kind.dtype, per_channel), over_all)).as_plain_numbers()
    return {
        "format": FILE_TYPES[str(header.format)].title,
        "description": spec.describe() if len(files) == 1 else f"{len(files)} files",
        "shape": list(array_shape(spec)),
        "axes": axis_lengths(spec) | ({"part": len(spec.parts)} if len(spec.parts) > 1 else {})
        if spec.is_image
        else {},
        "dtype": kind.dtype,
        "alpha": spec.alpha,
        **figures,
        "metadata": _meaning(header) if len(files) == 1 else {},
    }


Described = tuple[str, dict[str, Any] | ImgopsError]  # a name, and what was found


def _together(
    operation: Operation[Any], arguments: Sequence[str], options: Options, temporaries: ExitStack
) -> Iterator[Described]:
    folders = [listed(path, options, temporaries) for path in paths_of(arguments, options)]
    require_includes_to_match(folders, options)
    yield name_of_all(arguments), describe(operation, all_files(folders), options)


def _one_by_one(
    operation: Operation[Any], arguments: Sequence[str], options: Options, temporaries: ExitStack
) -> Iterator[Described]:
    for path in paths_of(arguments, options):
        folder = listed(path, options, temporaries)
        for relative, message in folder.faults.items():
            yield folder.input(relative).name, ReadError(message)
        for file in folder.files.values():
            try:
                yield file.name, describe(operation, [file], options)
            except ImgopsError as error:
                yield file.name, error


def describe_all(operation: Operation[Any], arguments: Sequence[str], options: Options) -> Iterator[Described]:
    shared = options.shared
    if options.include and not shared:
        given = tuple(name for name in options.given if name not in ("include", "exclude"))
        unfiltered = options._replace(given=given, include=(), exclude=())
        with ExitStack() as temporaries:
            on_disk = [path for path in paths_of(arguments, options) if os.path.isdir(path) or os.path.isfile(path)]
            require_includes_to_match([listed(path, unfiltered, temporaries) for path in on_disk], options)
    for group in [arguments] if shared else [[argument] for argument in arguments]:
        try:
            with ExitStack() as temporaries:
                yield from (_together if shared else _one_by_one)(operation, group, options, temporaries)
        except ImgopsError as error:
            yield name_of_all(group), error
