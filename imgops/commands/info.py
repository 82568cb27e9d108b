"""Runs `imgops info`, which describes files: their format, shape and type, their statistics and their metadata.

A description is a dict of plain values. It is printed as JSON, or as the lines that `report` makes of it.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.batch.folders import open_as_folder, require_includes_to_match
from imgops.batch.gather import abbreviate_paths, open_all_as_folders, require_all_files
from imgops.commands.arguments import expand_patterns
from imgops.core.arrays import Array
from imgops.core.cache import Cache
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import Header, ImageSpec, Metadata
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
from imgops.ops.samples import samples_of_input
from imgops.ops.statistics import RangeMeasurement, excluded_samples, measure_mean_and_std, rows_by_group
from imgops.pipeline.compute import merge_accumulators
from imgops.pipeline.plan.broadcasting import array_shape, declared_maximum
from imgops.pipeline.run import open_job
from imgops.pipeline.selection import axis_lengths
from imgops.pipeline.shared_statistics import common_sample_kind, find_sample_kind, measure_file
from imgops.resources import usable_cores

NamedDescription = tuple[str, dict[str, Any] | ImgopsError]  # a name, with its description or the error that it gave

_AFFINE_TERMS = 6  # how many numbers of a grid's transform are shown


def describe_all(operation: Operation[Any], arguments: Sequence[str], options: Options) -> Iterator[NamedDescription]:
    """Yield a description of each file that the arguments stand for, or under --shared one of all together.

    An argument or a file that cannot be read yields its error, and the others are still described.
    """
    if options.shared:
        describe_group, groups = _describe_together, [arguments]
    else:
        describe_group, groups = _describe_each, [[argument] for argument in arguments]
        if options.include:
            _require_includes_to_match_any(arguments, options)

    for group in groups:
        try:
            with ExitStack() as temporaries:
                yield from describe_group(operation, group, options, temporaries)
        except ImgopsError as error:
            yield abbreviate_paths(group), error


def _require_includes_to_match_any(arguments: Sequence[str], options: Options) -> None:
    """Raise a UsageError if an --include matches no file of any argument. Pipes are skipped, to be read only once."""
    other_names = tuple(name for name in options.given if name not in ("include", "exclude"))
    unfiltered = options._replace(given=other_names, include=(), exclude=())
    on_disk = [path for path in expand_patterns(arguments, options) if os.path.isdir(path) or os.path.isfile(path)]
    with ExitStack() as temporaries:
        require_includes_to_match([open_as_folder(path, unfiltered, temporaries) for path in on_disk], options)


def _describe_together(
    operation: Operation[Any], arguments: Sequence[str], options: Options, temporaries: ExitStack
) -> Iterator[NamedDescription]:
    """Yield one description for all the files that the arguments stand for."""
    folders = open_all_as_folders(expand_patterns(arguments, options), options, temporaries)
    yield abbreviate_paths(arguments), _describe_files(operation, require_all_files(folders), options)


def _describe_each(
    operation: Operation[Any], arguments: Sequence[str], options: Options, temporaries: ExitStack
) -> Iterator[NamedDescription]:
    """Yield a description or an error for each file that the arguments stand for."""
    for path in expand_patterns(arguments, options):
        folder = open_as_folder(path, options, temporaries)
        for relative, message in folder.faults.items():
            yield folder.input(relative).name, ReadError(message)
        for file in folder.files.values():
            try:
                yield file.name, _describe_files(operation, [file], options)
            except ImgopsError as error:
                yield file.name, error


def _describe_files(operation: Operation[Any], files: Sequence[InputFile], options: Options) -> dict[str, Any]:
    """Return the first file's format and shape, the type and statistics of all, and for a single file its metadata."""
    headers = []
    names_by_kind = {}
    for file in files:
        with ExitStack() as open_files:
            context = open_job(operation, options, [file], open_files, Cache())
            header = context.inputs[0].header
            headers.append(header)
            names_by_kind[find_sample_kind(context)] = header.name
    dtype = common_sample_kind(names_by_kind, options.per_channel).dtype
    statistics = _measure_statistics(operation, files, options, dtype)

    first = headers[0]
    is_one_file = len(files) == 1
    return {
        "format": FILE_TYPES[str(first.format)].title,
        "description": first.spec.describe() if is_one_file else f"{len(files)} files",
        "shape": list(array_shape(first.spec)),
        "axes": _describe_axes(first.spec),
        "dtype": dtype,
        "alpha": first.spec.has_alpha,
        **statistics,
        "metadata": _describe_metadata(first) if is_one_file else {},
    }


def _describe_axes(spec: ImageSpec) -> dict[str, int]:
    """Return the length of each named axis of an image. Several parts count as an axis too. A tensor has no names."""
    if not spec.is_image:
        return {}
    parts = {"part": len(spec.parts)} if len(spec.parts) > 1 else {}
    return axis_lengths(spec) | parts


# Statistics


def _measure_statistics(
    operation: Operation[Any], files: Sequence[InputFile], options: Options, dtype: str
) -> dict[str, Any]:
    """Return the min, max, mean and std of the files' finite colour samples, and how many are not finite.

    All five are None if the files have no samples.
    """
    measure_files = partial(_measure_files, operation, files, options)
    ranges = measure_files(RangeMeasurement(options.per_channel))
    if ranges is None:
        return dict.fromkeys(("min", "max", "mean", "std", "nonfinite"))

    has_finite_samples = ranges.low <= ranges.high
    values = {
        "min": tuple(np.where(has_finite_samples, ranges.low, np.nan).tolist()),
        "max": tuple(np.where(has_finite_samples, ranges.high, np.nan).tolist()),
    }
    values |= run_passes(_moment_and_count_passes(dtype, options.per_channel), measure_files)
    return Statistics(values).as_plain_numbers()


def _measure_files(
    operation: Operation[Any], files: Sequence[InputFile], options: Options, measurement: Measurement
) -> Any:
    """Make one pass over every file, and return the merged accumulator, or None if no file has samples."""
    settings = PassSettings(usable_cores())

    def measure_one(file: InputFile) -> Any:
        with ExitStack() as open_files:
            return measure_file(measurement, open_job(operation, options, [file], open_files, Cache()), settings)

    return merge_accumulators(accumulator for accumulator in map(measure_one, files) if accumulator is not None)


def _moment_and_count_passes(dtype: str, per_channel: bool) -> Passes[dict[str, tuple[Any, ...]]]:
    """Measure "mean", "std" and "nonfinite", and return those values by name.

    `run_passes` drives this generator: it makes a pass for each measurement yielded, and sends back the accumulator.
    """
    mean, std = yield from measure_mean_and_std(dtype, per_channel)
    if dtype in FLOAT_TYPES:
        accumulator = yield _NonFiniteMeasurement(per_channel)
        nonfinite = accumulator.counts.tolist()
    else:
        nonfinite = [0] * len(mean)
    return {"mean": mean, "std": std, "nonfinite": tuple(nonfinite)}


class _NonFiniteCounts(NamedTuple):
    """How many samples are not finite: one count for each channel, or one for all."""

    counts: Array

    def merge(self, other: Self) -> Self:
        """Return the counts of two blocks or files together."""
        return type(self)(self.counts + other.counts)


class _NonFiniteMeasurement(Measurement):
    """Counts the samples that are NaN or infinite, and neither missing nor fully transparent."""

    def __init__(self, per_channel: bool) -> None:
        self._per_channel = per_channel

    def accumulate(self, block: Block, recipe: Recipe) -> _NonFiniteCounts:
        """Return the counts for one block."""
        [is_nonfinite] = evaluate(_nonfinite_formula(recipe), block)
        return _NonFiniteCounts(rows_by_group(is_nonfinite, self._per_channel).sum(axis=1))


@lru_cache(maxsize=4)
def _nonfinite_formula(recipe: Recipe) -> Formula:
    """Return a formula that is true for the samples that `_NonFiniteMeasurement` counts."""
    samples = samples_of_input(recipe, 0)
    is_nonfinite = ~samples.stored.astype("float64").test("isfinite")
    is_excluded = excluded_samples(samples, recipe.alpha_mode == "keep")
    return Formula(is_nonfinite if is_excluded is None else is_nonfinite & ~is_excluded)


# Metadata. Each helper returns all of its keys. `_describe_metadata` drops those whose value is None or empty.


def _describe_metadata(header: Header) -> dict[str, Any]:
    """Return the metadata that a file declares, under the labels that `info` shows and in that order."""
    metadata = header.metadata
    entries = (
        _describe_sample_meaning(header)
        | _describe_geometry(header)
        | _describe_acquisition(metadata)
        | _describe_display(metadata)
    )
    for format_metadata in (metadata.tiff, metadata.fits, metadata.exr):
        if format_metadata:
            entries |= format_metadata.describe()
    # A nodata value of 0 is false, but is kept.
    return {key: value for key, value in entries.items() if value or (key == "nodata" and value is not None)}


def _describe_sample_meaning(header: Header) -> dict[str, Any]:
    """Return the entries about what the channels and the sample values stand for."""
    spec = header.spec
    scaling = spec.scaling
    has_bit_depth = spec.bits and declared_maximum(spec)
    distinct_units = spec.unit_names if len(set(spec.unit_names)) > 1 else spec.unit_names[:1]
    unit_names = distinct_units or header.metadata.page_unit_names
    return {
        "channels": list(spec.channel_names),
        "parts": list(spec.parts),
        "palette": "colours; --palette-index reads its indices" if spec.has_coloured_palette else None,
        "alpha": "premultiplied" if spec.premultiplied else None,
        "nodata": spec.nodata,
        "mask": "some pixels may be missing" if spec.has_mask else None,
        "units": {"scale": [*scaling.scales], "offset": [*scaling.offsets]} if scaling and spec.has_scale else None,
        "maximum value": scaling.maximum if scaling and scaling.kind == "pnm" else None,
        "bit depth": f"{spec.bits} bits, so full scale is {spec.full_scale}" if has_bit_depth else None,
        "unit": ", ".join(name or "none" for name in unit_names),
    }


def _describe_geometry(header: Header) -> dict[str, Any]:
    """Return the entries about where the pixels lie: georeferencing, FITS's WCS, EXR's windows and pixel sizes."""
    spec, metadata = header.spec, header.metadata
    placement = spec.placement
    _, rows, columns, _ = spec.shape if spec.is_image else (1, 1, 1, 1)
    spacings = dict.fromkeys(spacing for stage_position in metadata.spacing for spacing in stage_position)
    return {
        "grid": list(placement.grid.transform[:_AFFINE_TERMS]) if placement.grid else None,
        "coordinate system": _coordinate_system_name(header),
        "window": list(placement.window or ()),
        "display window": list(metadata.display_window or ()),
        "pixel aspect": metadata.pixel_aspect,
        "row order": placement.row_order,
        "wcs": "; ".join(wcs.describe(columns, rows) for wcs in dict.fromkeys(metadata.wcs) if wcs),
        "world axes": "; ".join(axis.describe() for axis in dict.fromkeys(metadata.linear_axes) if axis),
        "spacing": [f"{spacing.axis} {spacing.size:g} {spacing.unit}" for spacing in spacings],
    }


def _describe_acquisition(metadata: Metadata) -> dict[str, Any]:
    """Return the entries about timing and the camera, and about any FITS tables."""
    return {
        "frame durations": [f"{seconds * 1000:g} ms" for seconds in dict.fromkeys(metadata.durations)],
        "bayer pattern": metadata.bayer_pattern,
        "exposure": None if metadata.exposure is None else f"{metadata.exposure:g} s",
        "calibration frame": metadata.calibration_frame,
        "tables": "; ".join(f"{table.rows} rows of {', '.join(table.columns)}" for table in metadata.tables or ()),
    }


def _describe_display(metadata: Metadata) -> dict[str, Any]:
    """Return the entries about colour, resolution and orientation, and the sizes of the embedded blocks."""
    return {
        "chromaticities": [round(value, 5) for value in metadata.chromaticities or ()],
        "colour space": _declared_colour_space(metadata),
        "colour profile": _describe_size(metadata.icc),
        "dpi": [round(dots, 1) for dots in metadata.dpi or ()],
        "exif": _describe_size(metadata.exif),
        "xmp": _describe_size(metadata.xmp),
        "orientation": metadata.orientation if metadata.orientation != 1 else None,
    }


def _coordinate_system_name(header: Header) -> str | None:
    """Return the name of a georeferenced image's coordinate system, or None."""
    grid = header.spec.placement.grid
    if not grid:
        return None
    from imgops.io.geo.crs import crs_name

    return crs_name(grid.keys)


def _declared_colour_space(metadata: Metadata) -> str | None:
    """Return the name of the colour space that an ICC profile or a PNG's chunks declare, or None."""
    if not metadata.icc and not metadata.png_colour:
        return None
    from imgops.io.metadata.colour_space import colour_space_name

    return colour_space_name(metadata)


def _describe_size(data: bytes | None) -> str | None:
    """Return the length of an embedded block as text, or None if there is no such block."""
    return f"{len(data)} bytes" if data else None
