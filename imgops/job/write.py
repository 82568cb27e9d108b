"""One result, from its inputs to its file."""

from collections.abc import Sequence
from contextlib import closing
from math import isfinite, prod
from typing import Any, NamedTuple

from imgops.engine.stream import Pace
from imgops.files.publish import Output, publishing
from imgops.formats import open_encoder, read_header
from imgops.formats.shared.protocol import Target
from imgops.job.carry import carried_over
from imgops.job.compute import Computation
from imgops.job.inputs import Cache, Inputs, fields, once_if_identical, open_shared, require_within_limit
from imgops.spec.filetypes import automatic_format, require_fit, written_format
from imgops.spec.given import Constant, Frames
from imgops.spec.header import Input, Shape
from imgops.spec.options import Options
from imgops.spec.recipe import Recipe, Statistics


class Written(NamedTuple):
    """What is told of a result."""

    shape: Shape
    dtype: str
    clipped: int | None = None
    measured: dict[str, Any] | None = None
    checked: str | None = None  # what --verify covered
    gave_way: int = 0  # valid samples that were moved off the nodata value; they count as clipped too


def _figures(statistics: Statistics) -> dict[str, Any]:
    def plain(value: Any) -> float:
        return int(value) if isfinite(value) and value == int(value) and abs(value) < 2**53 else float(value)

    return {
        name: plain(each[0]) if len(each) == 1 else list(map(plain, each)) for name, each in statistics.figures.items()
    }


def result_format(
    verb: str, options: Options, operands: Sequence[Input | Frames | Constant], cache: Cache, quickly: bool
) -> str:
    """The format that a result gets if none is asked for. `quickly` is as for `read_header`."""
    headers = [
        cache.once(("header", each), lambda each=each: read_header(each, options))  # type: ignore[misc]
        if each in cache.common
        else read_header(each, options, quickly=quickly)
        for each in operands
        if isinstance(each, Input)
    ]
    number = next((each.values for each in operands if isinstance(each, Constant)), None)
    headers = headers * (2 if len(operands) == 1 and "lag" in options else 1)
    headers += [each.header for each in open_shared(options, cache)]
    return automatic_format(headers[0], Inputs(verb, options, [], number, cache).recipe(None, headers).form)


def _target(inputs: Inputs, recipe: Recipe, name: str, extension: str | None) -> Target:
    a = inputs.sources[0].header
    kind = written_format(extension, recipe.shape[-1]) if extension else automatic_format(a, recipe.form)
    require_fit(kind, recipe.form, name)
    metadata = carried_over(a, recipe, inputs.options)
    return Target(name, kind, recipe.form, metadata, inputs.options, recipe.array_shape, recipe.array_axes, a.form)


def check_result(inputs: Inputs, name: str | None, extension: str | None) -> Written:
    """--dry-run: all that the headers decide."""
    recipe = inputs.recipe(extension)
    if name:
        open_encoder(_target(inputs, recipe, name, extension))
    return Written(recipe.array_shape, recipe.store.dtype)


def computation_of(inputs: Inputs, recipe: Recipe, pace: Pace, count: bool, statistics: Any = None) -> Computation:
    verify = "verify" in inputs.options
    if "flat" not in inputs.options:
        return Computation(
            once_if_identical(inputs.sources), recipe, pace, verify=verify, count=count, measured=statistics
        )
    from imgops.job import calibration

    witnessed = fields(inputs.options, inputs.cache, witnessed=True) if verify else []
    own = calibration.gain_recipe(recipe)
    gain = inputs.cache.once(own, lambda: calibration.measure_gain(inputs.sources[1:], witnessed, own, pace))
    return Computation(inputs.sources, recipe, pace, verify=verify, count=count, measured=gain, witnessed=witnessed)


def write_result(inputs: Inputs, output: Output, extension: str | None, pace: Pace, statistics: Any = None) -> Written:
    """Compute, verify if asked, and publish. `statistics` are those of --shared."""
    recipe = inputs.recipe(extension)
    target = _target(inputs, recipe, output.name, extension)
    encoder = open_encoder(target)
    reads_back = target.format == "png" and "verify" in inputs.options
    if encoder.holds_all or reads_back:
        require_within_limit(inputs.sources[0], inputs.options)
    computation = computation_of(inputs, recipe, pace, True, statistics)
    if computation.checker and reads_back:
        computation.checker.keep_bands()
    with publishing(output, encoder.least_size) as file, closing(computation.bands(encoder)) as bands:
        encoder.write(file, bands)
        if computation.checker and reads_back:
            from imgops.job import witness

            witness.read_back(computation.checker, file)
    measured = _figures(computation.measured.statistics) if computation.measured else None
    covered = [
        f"every sample ({prod(recipe.shape)})",
        *["the statistics"] * bool(measured),
        *["the PNG as read back"] * reads_back,
    ]
    checked = " and ".join(covered) if "verify" in inputs.options else None
    return Written(recipe.array_shape, recipe.store.dtype, computation.clipped, measured, checked)
