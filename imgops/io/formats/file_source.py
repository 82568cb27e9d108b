"""The wrappers around a format's own source: one that selects the page for --page, and one that guards every read."""

from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header, Shape
from imgops.core.options import ReadOptions
from imgops.core.source import PairedReaders, Source, SourceWrapper
from imgops.io.formats.shared.reading import ChangeDetector, guard_reading, requested_page


def choose_page(source: Source, options: ReadOptions) -> Source:
    """Return the page that --page selects. Return the source itself without --page, or if it has only one page."""
    shape = source.header.spec.shape
    page_count = shape[0] if len(shape) == 4 else 1
    page = requested_page(source.header.name, page_count, options)
    return source if page is None else _OnePage(source, page)


def _single_page_header(header: Header, page: int) -> Header:
    """Return a header that records which page was selected, and has no stack axes or frame durations."""
    spec = header.spec._replace(named_axes=())
    metadata = header.metadata._replace(durations=())
    return header._replace(spec=spec, metadata=metadata, page=page)


class _OnePage(SourceWrapper):
    """Presents one page of a source that has several, as a source with only that page."""

    def __init__(self, inner: Source, page: int) -> None:
        self._page = page
        spec = inner.header.spec
        header = inner.header._replace(spec=spec._replace(shape=(1, *spec.shape[1:])))
        super().__init__(inner, _single_page_header(header, page))

    def wrap(self, related: Source) -> Source:
        """Select the same page from the inner source's validity mask or premultiplied view."""
        return _OnePage(related, self._page)

    def wrap_device_array(self, array: Any) -> Any:
        """Select the page from the inner source's samples, which are an array of another library."""
        return array[self._page : self._page + 1, ...]

    def reader(self, threads: int = 1) -> Reader:
        read = self.inner.reader(threads)
        page = slice(self._page, self._page + 1)
        return lambda region: read((page, *region[1:]))


class FileSource(SourceWrapper):
    """The source that the rest of imgops gets for a file. It owns the file, and runs all reads in `guard_reading`."""

    def __init__(
        self, inner: Source, file: BinaryIO, title: str, detector: ChangeDetector | None, selected_page: int | None
    ) -> None:
        """Wrap a format's source. `title` names the format. `selected_page` is set if its reader applied --page."""
        self._file = file
        self._title = title
        self._selected_page = selected_page
        self._detector = detector if inner.file_bytes is None else None  # bytes that were read can no longer change
        super().__init__(inner, None if selected_page is None else _single_page_header(inner.header, selected_page))
        self.file_bytes = inner.file_bytes

    def _guard(self) -> AbstractContextManager[None]:
        """Return the context in which the inner source may touch the file."""
        return guard_reading(self.header.name, self._title, self._detector)

    def wrap(self, related: Source) -> Source:
        """Guard the reads of the inner source's validity mask or premultiplied view too."""
        return FileSource(related, self._file, self._title, self._detector, self._selected_page)

    def reader(self, threads: int = 1) -> Reader:
        with self._guard():
            return self._guarded(self.inner.reader(threads))

    def _guarded(self, read: Reader) -> Reader:
        """Return a reader that calls `read` within the guard."""

        def guarded_read(region: Region) -> Array:
            with guard_reading(self.header.name, self._title, self._detector), np.errstate(all="ignore"):
                return read(region)

        return guarded_read

    def paired_readers(self, other: Source, threads: int, skips_equal: bool) -> PairedReaders | None:
        if not isinstance(other, FileSource):
            return None
        readers = self.inner.paired_readers(other.inner, threads, skips_equal)
        return readers and readers._replace(a=self._guarded(readers.a), b=other._guarded(readers.b))

    def equal_rows(self, other: Source) -> list[tuple[int, int]]:
        with self._guard():
            return self.inner.equal_rows(_unwrap(other))

    def is_known_opaque(self) -> bool:
        with self._guard():
            return self.inner.is_known_opaque()

    def reshaped(self, shape: Shape) -> Source:
        """Give this shape to a --raw file that was opened without a shape. The new source shares the open file."""
        return FileSource(self.inner.reshaped(shape), self._file, self._title, self._detector, None)

    def close(self) -> None:
        with self._file:
            self.inner.close()


def _unwrap(source: Source) -> Source:
    """Return the format's own source inside a FileSource, and any other source as it is."""
    return source.inner if isinstance(source, FileSource) else source
