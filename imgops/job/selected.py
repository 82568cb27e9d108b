"""Some of a source's pages and channels, as a source."""

from typing import Any

from imgops.devices import device_of
from imgops.model import Array, Reader, Region, Selection, Source, page_numbers, read_pages
from imgops.resolve.selection import Kept, narrowed, tensor_axes


class _Selected(Source):
    def __init__(self, source: Source, kept: Kept, layout: str) -> None:
        self.header, self.made_from = narrowed(source.header, kept, layout), Selection(source, kept, layout)
        self.reads_like(source)
        self._source, form = source, source.header.form
        if form.picture:
            outer = dict(form.outer_axes) or {"page": 1}
            pages = page_numbers(
                [kept.get(name, range(length)) for name, length in outer.items()], tuple(outer.values())
            )
            self._indices = {0: tuple(pages)} | ({3: kept["c"]} if "c" in kept else {})
        else:
            self._indices = {tensor_axes(len(form.shape), layout)[name]: indices for name, indices in kept.items()}
        if source.on_device is not None:
            device: Any = device_of(source.on_device)
            self.on_device = device.taken(source.on_device, self._indices)

    def reader(self, threads: int = 1) -> Reader:
        read_all = self._source.reader(threads)

        def read(region: Region) -> Array:
            wanted = {axis: indices[region[axis]] for axis, indices in self._indices.items()}
            pages = wanted.pop(0, None)
            spans = [
                slice(min(wanted[i]), max(wanted[i]) + 1) if i in wanted else part for i, part in enumerate(region)
            ]
            samples = read_pages(read_all, pages, tuple(spans[1:])) if pages else read_all(tuple(spans))
            for axis, indices in wanted.items():
                if indices != tuple(range(spans[axis].start, spans[axis].stop)):
                    samples = samples.take([index - spans[axis].start for index in indices], axis)
            return samples

        return read


def select(source: Source, kept: Kept, layout: str) -> Source:
    """The source with only these indices along these axes. Its mask, if it has one, is narrowed with it."""
    if not kept:
        return source
    selected = _Selected(source, kept, layout)
    if source.mask:
        selected.mask = select(source.mask, {axis: kept[axis] for axis in kept if axis != "c"}, layout)
    return selected


def origin_of(source: Source) -> tuple[Source, Kept]:
    """The source that this one was narrowed from, perhaps in several steps, and what it keeps of that."""
    if not isinstance(source.made_from, Selection):
        return source, {}
    origin, earlier = origin_of(source.made_from.source)
    later = source.made_from.kept
    within = {axis: tuple(earlier[axis][index] for index in later[axis]) for axis in later if axis in earlier}
    return origin, {**earlier, **later, **within}
