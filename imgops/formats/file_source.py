"""The source that the rest of imgops gets for a file: a format's own, guarded, and narrowed by --page."""

from typing import BinaryIO

import numpy as np

from imgops.formats.shared.guard import Watch, reading
from imgops.formats.shared.request import asked_page
from imgops.model import Array, Pages, Reader, Region, Source
from imgops.spec.header import Header, Shape
from imgops.spec.options import Options


def _as_one_page(header: Header, page: int) -> Header:
    still = header.metadata._replace(durations=())
    return header._replace(form=header.form._replace(axes=()), metadata=still, page=page)


def _one_page(source: Source, page: int) -> Source:
    narrowed = Pages(source, page, page + 1)
    narrowed.header = _as_one_page(narrowed.header, page)
    narrowed.mask = source.mask and _one_page(source.mask, page)
    narrowed.premultiplied = source.premultiplied and _one_page(source.premultiplied, page)
    return narrowed


def choose_page(source: Source, options: Options) -> Source:
    shape = source.header.form.shape
    page = asked_page(source.header.name, shape[0] if len(shape) == 4 else 1, options)
    return source if page is None else _one_page(source, page)


class FileSource(Source):
    def __init__(self, source: Source, file: BinaryIO, title: str, watch: Watch | None, picked: int | None) -> None:
        """`picked` is the page that the format's own source has been narrowed to, if it has."""
        self._source, self._file, self._title = source, file, title
        self._watch = watch if source.content is None else None  # bytes that have been read can change no more
        self.header = source.header if picked is None else _as_one_page(source.header, picked)
        self.content = source.content
        self.reads_like(source)
        self.mask = source.mask and FileSource(source.mask, file, title, self._watch, picked)
        self.premultiplied = source.premultiplied and FileSource(source.premultiplied, file, title, self._watch, picked)

    def reader(self, threads: int = 1) -> Reader:
        with reading(self.header.name, self._title, self._watch):
            read = self._source.reader(threads)

        def guarded(region: Region) -> Array:
            with reading(self.header.name, self._title, self._watch), np.errstate(all="ignore"):
                return read(region)

        return guarded

    def pair_with(self, other: Source) -> None:
        with reading(self.header.name, self._title, self._watch):
            self._source.pair_with(_unwrapped(other))

    def equal_rows(self, other: Source) -> list[tuple[int, int]]:
        with reading(self.header.name, self._title, self._watch):
            return self._source.equal_rows(_unwrapped(other))

    def known_opaque(self) -> bool:
        with reading(self.header.name, self._title, self._watch):
            return self._source.known_opaque()

    def reshaped(self, shape: Shape) -> Source:
        """A dump that is `shapeless`, in this shape. It shares this source's file."""
        reshaped = self._source.reshaped(shape)
        return FileSource(reshaped, self._file, self._title, self._watch, None)

    def close(self) -> None:
        with self._file:
            self._source.close()


def _unwrapped(source: Source) -> Source:
    return source._source if isinstance(source, FileSource) else source
