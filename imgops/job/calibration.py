"""Flats and darks: averaged over their files and pages, and measured once for all the frames."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

import numpy as np

from imgops.engine.regions import cut
from imgops.engine.stream import BAND_BYTES, Pace
from imgops.formats.shared.regions import SharedFile, read_region, write_region
from imgops.job.compute import Measured
from imgops.job.passes import conduct, measure
from imgops.model import Array, ArraySource, Reader, Region, Source, whole
from imgops.ops.measure import survey_flat
from imgops.spec.geometry import mismatch
from imgops.spec.header import Header
from imgops.spec.recipe import Recipe

_IN_MEMORY_BYTES = 96 << 20


class _Scratch(Source):
    """float64 samples in a temporary file."""

    streams = True

    def __init__(self, header: Header, file: BinaryIO) -> None:
        self.header, self._file = header, file
        file.truncate(header.form.nbytes)
        self._shared = SharedFile(file)

    def reader(self, threads: int = 1) -> Reader:
        return lambda region: read_region(self._shared, 0, self.header.form.shape, np.dtype(np.float64), region)

    def __setitem__(self, region: Region, samples: Array) -> None:
        write_region(self._file, 0, self.header.form.shape, region, samples)
        self._file.flush()


def _frame_header(header: Header) -> tuple[Header, int]:
    """The header of one frame, and how many there are. A tensor of rank 4 is a stack."""
    form = header.form
    frames = form.shape[0] if len(form.shape) == 4 else 1
    shape = (1, *form.shape[1:]) if len(form.shape) == 4 else form.shape
    return header._replace(form=form._replace(shape=shape)), frames


@np.errstate(all="ignore")
def averaged(
    name: str, openers: Sequence[Callable[[], Source]], files: ExitStack, arithmetic: Any, *, no_geo: bool
) -> Source:
    """The mean of all the frames, not rounded. `arithmetic` has add and divide; `files` keeps what must stay open."""
    with closing(openers[0]()) as source:
        first, frames = _frame_header(source.header)
    small = first.form.nbytes <= _IN_MEMORY_BYTES
    if len(openers) == frames == 1 and not small:
        return files.enter_context(closing(openers[0]()))
    header = first._replace(name=name, form=first.form._replace(dtype="float64", nodata=None))
    shape, count = header.form.shape, 0
    if header.form.nbytes <= _IN_MEMORY_BYTES:
        store: Any = np.zeros(shape)
        mean: Source = ArraySource(header, store)
    else:
        import tempfile

        store = mean = _Scratch(header, files.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
    padded = (1,) * (4 - len(shape)) + shape
    regions = [
        (*region, *whole(padded[-1:]))[len(padded) - len(shape) :]
        for region in cut(padded, BAND_BYTES // 8, whole_rows=True)
    ]
    totals = mean.reader()
    for opener in openers:
        with closing(opener()) as source:
            own, frames = _frame_header(source.header)
            if own.form[:4] != first.form[:4]:
                raise mismatch(first, own, f" ({first.form.dtype}, {own.form.dtype}); frames to average must be alike")
            read, count = source.reader(), count + frames
            nodata = None if no_geo else own.form.nodata
            if nodata is not None:  # any one frame may bring it
                mean.header = header._replace(form=header.form._replace(nodata=np.nan))
            for frame in range(frames):
                for region in regions:
                    samples = read((slice(frame, frame + 1), *region[1:]) if len(shape) == 4 else region)
                    if nodata is not None:
                        samples = np.where(samples == nodata, np.nan, samples)
                    store[region] = arithmetic.add(totals(region), samples)
    for region in regions:
        store[region] = arithmetic.divide(totals(region), count)
    return mean


def gain_recipe(recipe: Recipe) -> Recipe:
    """A recipe for a pass over the flat and the dark alone. The flat stands in for A."""
    fields = recipe.operands[1:]
    sizes = map(max, zip(*(operand.shape[:-1] for operand in fields), strict=True))
    return recipe._replace(operands=(fields[0], *fields), shape=(*sizes, recipe.shape[-1]))


def measure_gain(fields: Sequence[Source], witnessed: Sequence[Source] | None, recipe: Recipe, pace: Pace) -> Measured:
    """The mean gain. `witnessed` are the verifier's own averages, if it is to check."""
    statistics = conduct(
        survey_flat(fields[0].header.name), lambda probe: measure(probe, [fields[0], *fields], recipe, pace)
    )
    if witnessed:
        from imgops.job import witness

        witness.audit_statistics(statistics, [witnessed[0], *witnessed], recipe)
    return Measured(statistics)
