"""Frames, reduced to one picture: their mean, unrounded."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from typing import Any, BinaryIO

import numpy as np

from imgops.engine.regions import cut
from imgops.engine.stream import BAND_BYTES
from imgops.formats.shared.regions import SharedFile, read_region, write_region
from imgops.job.selected import select
from imgops.model import Array, ArraySource, Reader, Reduction, Region, Source, whole
from imgops.resolve.agreement import require_same_channels, require_same_place
from imgops.resolve.geometry import mismatch
from imgops.resolve.selection import axis_lengths
from imgops.spec.header import Header

_IN_MEMORY_BYTES = 96 << 20


class _OnDisk(Source):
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


def _frames(reduction: Reduction) -> Iterator[Source]:
    """Each frame of each file. A file is open only while its frames are."""
    layout = reduction.options["layout"][0]
    for opened in reduction.files:
        with opened() as source:
            lengths, axes = axis_lengths(source.header.form, layout), reduction.along(source.header.form)
            for indices in product(*(range(lengths[axis]) for axis in axes)):
                yield select(source, {axis: (index,) for axis, index in zip(axes, indices, strict=True)}, layout)


@np.errstate(all="ignore")
def reduced(name: str, reduction: Reduction, files: ExitStack) -> tuple[Source, Header]:
    """The mean, and the first frame's header. `files` keeps what must stay open."""
    count, no_geo, missing = 0, reduction.options["no_geo"], False
    for frame in _frames(reduction):
        form = frame.header.form
        if not count:
            first = frame.header
            header = first._replace(name=name, form=form._replace(dtype="float64", nodata=None, masked=False))
            if header.form.nbytes <= _IN_MEMORY_BYTES:
                store: Any = np.zeros(form.shape)
                mean: Source = ArraySource(header, store)
            else:
                import tempfile

                store = mean = _OnDisk(header, files.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            padded = (1,) * (4 - len(form.shape)) + form.shape
            regions = [
                (*region, *whole(padded[-1:]))[len(padded) - len(form.shape) :]
                for region in cut(padded, BAND_BYTES // 8, whole_rows=True)
            ]
            totals = mean.reader()
        if form[:4] != first.form[:4]:
            raise mismatch(first, frame.header, f" ({first.form.dtype}, {form.dtype}); frames to average must be alike")
        require_same_channels(first, frame.header)
        if not no_geo:
            require_same_place(first, frame.header)
        read, valid = frame.reader(), frame.mask.reader() if frame.mask and not no_geo else None
        nodata, count = None if no_geo else form.nodata, count + 1
        missing = missing or nodata is not None or valid is not None
        for region in regions:
            samples = read(region)
            if nodata is not None:
                samples = np.where(samples == nodata, np.nan, samples)
            if valid:
                samples = np.where(valid((*region[:3], slice(0, 1))) == 0, np.nan, samples)
            store[region] = totals(region) + samples
    for region in regions:
        store[region] = totals(region) / count
    mean.header = header._replace(form=header.form._replace(nodata=np.nan if missing else None))
    mean.made_from = reduction
    return mean, first
