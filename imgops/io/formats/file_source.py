"""The source that the rest of imgops gets for a file: a format's own, guarded, and narrowed by --page."""

from typing import Any, BinaryIO

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header, Shape
from imgops.core.options import ReadOptions
from imgops.core.source import Source, SourceWrapper
from imgops.io.formats.shared.guard import Watch, reading
from imgops.io.formats.shared.request import asked_page


def _as_one_page(header: Header, page: int) -> Header:
    still = header.metadata._replace(durations=())
    return header._replace(spec=header.spec._replace(axes=()), metadata=still, page=page)


class _OnePage(SourceWrapper):
    """The page of a stack that --page picks."""

    def __init__(self, inner: Source, page: int) -> None:
        self._page = page
        spec = inner.header.spec
        one_page = inner.header._replace(spec=spec._replace(shape=(1, *spec.shape[1:])))
        super().__init__(inner, _as_one_page(one_page, page))

    def wrap(self, view: Source) -> Source:
        return _OnePage(view, self._page)

    def apply_on_device(self, array: Any) -> Any:
        return array[self._page : self._page + 1, ...]

    def reader(self, threads: int = 1) -> Reader:
        read, page = self.inner.reader(threads), slice(self._page, self._page + 1)
        return lambda region: read((page, *region[1:]))


def choose_page(source: Source, options: ReadOptions) -> Source:
    shape = source.header.spec.shape
    page = asked_page(source.header.name, shape[0] if len(shape) == 4 else 1, options)
    return source if page is None else _OnePage(source, page)


class FileSource(SourceWrapper):
    def __init__(self, inner: Source, file: BinaryIO, title: str, watch: Watch | None, picked: int | None) -> None:
        """`picked` is the page that the format's own source has been narrowed to, if it has."""
        self._file, self._title, self._picked = file, title, picked
        self._watch = watch if inner.file_bytes is None else None  # bytes that have been read can change no more
        super().__init__(inner, None if picked is None else _as_one_page(inner.header, picked))
        self.file_bytes = inner.file_bytes

    def wrap(self, view: Source) -> Source:
        return FileSource(view, self._file, self._title, self._watch, self._picked)

    def reader(self, threads: int = 1) -> Reader:
        with reading(self.header.name, self._title, self._watch):
            read = self.inner.reader(threads)

        def guarded(region: Region) -> Array:
            with reading(self.header.name, self._title, self._watch), np.errstate(all="ignore"):
                return read(region)

        return guarded

    def pair_with(self, other: Source) -> None:
        with reading(self.header.name, self._title, self._watch):
            self.inner.pair_with(_unwrapped(other))

    def equal_rows(self, other: Source) -> list[tuple[int, int]]:
        with reading(self.header.name, self._title, self._watch):
            return self.inner.equal_rows(_unwrapped(other))

    def known_opaque(self) -> bool:
        with reading(self.header.name, self._title, self._watch):
            return self.inner.known_opaque()

    def reshaped(self, shape: Shape) -> Source:
        """A dump that is `shapeless`, in this shape. It shares this source's file."""
        reshaped = self.inner.reshaped(shape)
        return FileSource(reshaped, self._file, self._title, self._watch, None)

    def close(self) -> None:
        with self._file:
            self.inner.close()


def _unwrapped(source: Source) -> Source:
    return source.inner if isinstance(source, FileSource) else source
