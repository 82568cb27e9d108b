"""From sources and a recipe to the result's bands. Arrays and files both come here."""

from collections.abc import Generator, Sequence
from contextlib import closing
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from imgops.engine.stream import Band, Pace, sweep
from imgops.errors import OperandError
from imgops.job.passes import conduct, for_several_passes, is_silhouette, measure
from imgops.model import Array, ArraySource, Encoder, Region, Source, extent, whole
from imgops.ops import select
from imgops.ops.channels import missing_in
from imgops.ops.local import FloorProbe
from imgops.ops.measure import survey
from imgops.spec.dtypes import full_scale
from imgops.spec.header import Form, Header
from imgops.spec.recipe import Arithmetic, Comparison, Copy, Lcn, Lrn, Operand, Recipe, Statistics

if TYPE_CHECKING:
    from imgops.verify.check import Checker

_NO_ENCODER = Encoder()
_NO_ENCODER.whole_rows = False


class Measured(NamedTuple):
    statistics: Statistics
    span: float = 0.0  # what the verifier found the samples to span


def with_floors(sources: Sequence[Source], recipe: Recipe, pace: Pace) -> tuple[Sequence[Source], Recipe]:
    """For lcn, add each page's smallest sample as a second operand."""
    if not isinstance(recipe.operation, Lcn):
        return sources, recipe

    floors = measure(FloorProbe(recipe.operation.per_channel), sources, recipe, pace).as_array(recipe)
    operand = Operand("float64", tuple(range(floors.ndim)), floors.shape, floors.shape[-1])
    source = ArraySource(Header("", Form(floors.shape, "float64", picture=False)), floors)
    return [*sources, source], recipe._replace(operands=(*recipe.operands, operand))


class Computation:
    """Measures what the recipe needs, then streams the result once."""

    def __init__(
        self,
        sources: Sequence[Source],
        recipe: Recipe,
        pace: Pace,
        *,
        verify: bool = False,
        count: bool = False,
        measured: Measured | None = None,
        witnessed: Sequence[Source] = (),
    ) -> None:
        """`witnessed` are the verifier's own flat and dark. With `count`, `clipped` is counted."""
        operation = recipe.operation
        fixed = isinstance(operation, Arithmetic | Comparison | Copy)
        masked = isinstance(operation, Arithmetic) and operation.mask and recipe.operands[1].alpha
        if verify or masked or not (fixed or measured or isinstance(operation, Lrn)):
            sources = for_several_passes(sources, pace.threads)
        self._sources, self._recipe, self._pace = sources, recipe, pace
        self._weighs_a_file = isinstance(operation, Arithmetic) and operation.weight and sources[1].header.format
        self.clipped, self.measured = 0, measured
        self.checker: Checker | None = None
        if not prod(recipe.shape):
            self._program = select.fixed_program(recipe._replace(operation=Copy()), count)
            return
        if fixed:
            silhouette = masked and is_silhouette(sources[1], recipe.operands[1], recipe, pace)
            self._program = select.fixed_program(recipe, count, silhouette)
        else:
            self._sources, self._recipe = with_floors(sources, recipe, pace)
            self.measured = measured or self._measure(sources, recipe, verify)
            self._program = select.measured_program(self._recipe, self.measured.statistics, count)
        if verify:
            from imgops.job import witness

            silhouette = masked and witness.is_silhouette(sources[1], recipe.operands[1], recipe)
            theirs = [sources[0], *witnessed] if witnessed else sources
            statistics, span = self.measured or (None, 0.0)
            self.checker = witness.Checker(theirs, recipe, statistics, span, silhouette)

    def _measure(self, sources: Sequence[Source], recipe: Recipe, verify: bool) -> Measured:
        passes = survey(recipe.operation, recipe.operands[0].dtype, recipe.channels)
        statistics = conduct(passes, lambda probe: measure(probe, self._sources, self._recipe, self._pace))
        if not verify:
            return Measured(statistics)
        from imgops.job import witness

        return Measured(statistics, witness.audit_statistics(statistics, sources, recipe))

    def _largest_weight(self, band: Band) -> int:
        operand = self._recipe.operands[1]
        colours = band.arrays[1][..., : operand.colours]
        missing = missing_in(colours, operand, operand.colours)
        return int(colours.max() if missing is None else colours.max(where=~missing, initial=0))

    def bands(
        self, encoder: Encoder = _NO_ENCODER, into: Array | None = None, buffered: bool = False
    ) -> Generator[Any, None, None]:
        """What the encoder packs of each band. `into` takes the whole result, on the working axes.

        With `buffered`, a block is finished before it is stored, so `into` may be one of the inputs.
        """
        recipe, (kernel, sample_bytes, halo, lean) = self._recipe, self._program
        if self._pace.threads > 1:  # threads queue for the interpreter between calls, so they want longer ones
            sample_bytes /= 2 if into is None or buffered else 32 if lean else 4

        def work(band: Band) -> tuple[Region, Array, Any, int, int]:
            shape, clipped = (*extent(band.region), recipe.shape[-1]), 0
            out = np.empty(shape, recipe.store.dtype) if into is None else into[band.region]
            for place, block in band.blocks(recipe.shape, sample_bytes, halo):
                target = np.empty_like(out[place]) if buffered else out[place]
                clipped += kernel(block, target)
                if buffered:
                    out[place] = target
            weight = self._largest_weight(band) if self._weighs_a_file else 0
            return band.region, out, encoder.pack(band.region, out), clipped, weight

        largest_weight = 0
        swept = sweep(
            self._sources,
            recipe,
            work,
            self._pace,
            halo=halo,
            rows=encoder.rows,
            whole_rows=encoder.whole_rows,
            light=into is not None,
            any_cut=into is not None,
        )
        with closing(swept):
            for region, out, packed, clipped, weight in swept:
                self.clipped, largest_weight = self.clipped + clipped, max(largest_weight, weight)
                if self.checker:
                    self.checker.check(region, out)
                yield packed
        if self.checker:
            self.checker.finish()
        if largest_weight:
            _require_a_weight(self._sources[1].header, largest_weight)


def _require_a_weight(header: Header, largest: int) -> None:
    full = full_scale(header.form.dtype)
    if largest * 8 < full:
        raise OperandError(
            f"{header.name} reaches only {largest} of {full}, so it looks like labels or shallower data and not a "
            f"weight; use --mask for on and off, or --scale to say what a step is worth (1/{full} for a weight)"
        )


def read_whole(source: Source) -> Source:
    """The source's samples in memory, so that its file can be closed."""
    return ArraySource(source.header, source.reader()(whole(source.header.form.shape)))
