"""The inputs again, made from the files by the verifier's own code wherever the core derived them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from math import prod
from typing import Any

import numpy as np

from imgops.model import Array, ArraySource, Reader, Reduction, Region, Selection, Source, whole
from imgops.spec.header import Form, Header
from imgops.verify import cv
from imgops.verify.passes import halves, page_number

Once = Callable[[object, Callable[[], Any]], Any]  # makes a thing once for the whole batch
_IN_MEMORY_BYTES = 96 << 20
_BAND_SAMPLES = 1 << 18


def _places(form: Form, layout: str) -> dict[str, int]:
    """The stored axis of a picture's channels, or of a tensor's channels and pages."""
    rank = len(form.shape)
    return {"c": 3} if form.picture else {"page": 0, "c": rank - 3 if layout == "nchw" else rank - 1}


class _Narrowed(Source):
    """Some of a source's pages and channels, read one index of the first axis at a time."""

    def __init__(self, source: Source, selection: Selection) -> None:
        self._source, form, kept = source, source.header.form, selection.kept
        self._indices = [list(range(size)) if size < 1 << 16 else range(size) for size in form.shape]
        for name, axis in _places(form, selection.layout).items():
            if name in kept:
                self._indices[axis] = list(kept[name])
        if form.picture:
            lengths = [length for _, length in form.outer_axes]
            along = [kept.get(name, range(length)) for name, length in form.outer_axes]
            self._indices[0] = [page_number(place, lengths) for place in product(*along)]
        self.header = Header(source.header.name, form._replace(shape=tuple(map(len, self._indices))))

    def reader(self, threads: int = 1) -> Reader:
        read_all = self._source.reader()

        def read(region: Region) -> Array:
            first, *rest = (indices[part] for indices, part in zip(self._indices, region, strict=True))
            spans = [slice(min(indices), max(indices) + 1) for indices in rest]
            picks = np.ix_([0], *([index - span.start for index in own] for own, span in zip(rest, spans, strict=True)))
            return np.concatenate([read_all((slice(index, index + 1), *spans))[picks] for index in first])

        return read


def _frames(reduction: Reduction) -> Iterator[tuple[Source, Source | None]]:
    """Each frame, and its mask."""
    layout = reduction.options["layout"][0]
    for opened in reduction.files:
        with opened() as given:
            form = given.header.form
            source, mask = _selected_again(given), given.mask and _selected_again(given.mask)
            lengths = dict(form.outer_axes if form.picture else ()) | {
                name: form.shape[axis] for name, axis in _places(form, layout).items() if len(form.shape) > 2
            }
            axes = reduction.along(form)
            for indices in product(*(range(lengths[axis]) for axis in axes)):
                kept = {axis: (index,) for axis, index in zip(axes, indices, strict=True)}
                pages = {axis: kept[axis] for axis in kept if axis != "c"}
                frame = _Narrowed(source, Selection(source, kept, layout)) if kept else source
                yield frame, mask and _Narrowed(mask, Selection(mask, pages, layout))


def _averaged(reduction: Reduction, header: Header, files: ExitStack) -> Source:
    shape, no_geo = header.form.shape, reduction.options["no_geo"]
    if header.form.nbytes <= _IN_MEMORY_BYTES:
        total = np.zeros(shape)
    else:
        import tempfile

        total = np.memmap(files.enter_context(tempfile.TemporaryFile()), np.float64, shape=shape)  # noqa: SIM115
    regions, count = list(halves(whole(shape), 1, _BAND_SAMPLES)) if prod(shape) else [], 0
    for frame, mask in _frames(reduction):
        read, read_mask, nodata, count = frame.reader(), mask and mask.reader(), frame.header.form.nodata, count + 1
        for region in regions:
            samples = read(region)
            absent = samples == nodata if nodata is not None and not no_geo else np.False_
            if read_mask and not no_geo:
                absent = absent | (read_mask((*region[:3], slice(0, 1))) == 0)
            total[region] = cv.add(total[region], np.where(absent, np.nan, samples))
    for region in regions:
        total[region] = cv.divide(total[region], count)
    return ArraySource(header, total)


def _selected_again(source: Source) -> Source:
    made = source.made_from
    if not isinstance(made, Selection):
        return source
    narrowed = _Narrowed(_selected_again(made.source), made)
    narrowed.header = source.header  # its axes' names, for any narrowing that follows
    return narrowed


def made_again(source: Source, once: Once, files: ExitStack) -> Source:
    made = source.made_from
    if isinstance(made, Reduction):
        return once(("verified", id(made)), lambda: _averaged(made, source.header, files))
    return _selected_again(source)
