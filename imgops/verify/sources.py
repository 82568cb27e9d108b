"""The inputs again, made from the files by the verifier's own code wherever the core derived them."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from typing import Any

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header, ImageSpec, channel_axis
from imgops.core.recipe import Reduction
from imgops.core.source import Source, SourceSelection
from imgops.verify.passes import page_number
from imgops.verify.reduction import reduced

Once = Callable[[object, Callable[[], Any]], Any]  # makes a thing once for the whole batch


def _places(spec: ImageSpec, layout: str) -> dict[str, int]:
    """The stored axis of a picture's channels, or of a tensor's channels and pages."""
    rank = len(spec.shape)
    return {"c": 3} if spec.is_image else {"page": 0, "c": channel_axis(rank, layout)}


class _Narrowed(Source):
    """Some of a source's pages and channels, read one index of the first axis at a time."""

    def __init__(self, source: Source, selection: SourceSelection, header: Header) -> None:
        self._source, spec, kept = source, source.header.spec, selection.kept
        self._indices = [list(range(size)) if size < 1 << 16 else range(size) for size in spec.shape]
        for name, axis in _places(spec, selection.layout).items():
            if name in kept:
                self._indices[axis] = list(kept[name])
        if spec.is_image:
            lengths = [length for _, length in spec.outer_axes]
            along = [kept.get(name, range(length)) for name, length in spec.outer_axes]
            self._indices[0] = [page_number(place, lengths) for place in product(*along)]
        self.header = header  # the core's, with its axes' names for any narrowing that follows

    def reader(self, threads: int = 1) -> Reader:
        read_all = self._source.reader()

        def read(region: Region) -> Array:
            first, *rest = (indices[part] for indices, part in zip(self._indices, region, strict=True))
            spans = [slice(min(indices), max(indices) + 1) for indices in rest]
            picks = np.ix_([0], *([index - span.start for index in own] for own, span in zip(rest, spans, strict=True)))
            return np.concatenate([read_all((slice(index, index + 1), *spans))[picks] for index in first])

        return read


def _selected_again(source: Source) -> Source:
    made = source.derived_from
    if not isinstance(made, SourceSelection):
        return source
    return _Narrowed(_selected_again(made.source), made, source.header)


class _Reduced(Source):
    """The verifier's own reduction of frames, in float64."""

    def __init__(self, reduction: Reduction, header: Header, files: ExitStack) -> None:
        self.header = header._replace(spec=header.spec._replace(dtype="float64"))
        self._samples = reduced(reduction, _selected_again, header.name, files)

    def reader(self, threads: int = 1) -> Reader:
        return self._samples.read


def made_again(source: Source, once: Once, files: ExitStack) -> Source:
    made = source.derived_from
    if isinstance(made, Reduction):
        return once(("verified", id(made)), lambda: _Reduced(made, source.header, files))
    return _selected_again(source)
