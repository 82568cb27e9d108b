"""`Source`, through which all samples are read, and the general kinds of it. File formats add their own."""

import threading
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array, Reader, Region, as_samples, full_region, tensor_spec
from imgops.core.arrays import numpy_type as numpy_type
from imgops.core.header import Header, Shape
from imgops.core.recipe import Reduction


class Source:
    """Samples of `header.form.shape`, in native byte order. Nobody writes to the arrays it gives."""

    header: Header
    host_array: Array | None = None  # all the samples, if they are in memory already
    device_array: Any = (
        None  # all the samples, if they are an array of another library. Reading copies them to the host.
    )
    buffer_bytes: int = 0  # about how many bytes a pass holds at once, besides its bands
    band_bytes: int = 0  # smaller regions than this are slow to read
    file_bytes: bytes | None = None  # the file's bytes, if it is read in one piece
    holds_gil: bool = False  # reading it on a thread of its own would only get in the others' way
    streams: bool = False  # it may be larger than memory; otherwise --max-pixels has bounded it
    mask: "Source | None" = None  # if its form is `masked`: uint8 of its pages, rows and columns; 0 where missing
    premultiplied: "Source | None" = None  # the samples as they are stored, if this source divides their alpha out
    derived_from: "SourceSelection | Reduction | None" = (
        None  # how imgops derived it, so that the verifier can do that again
    )

    progress: Callable[[float], None] | None = None  # a source that reduces frames tells this the share that is done

    def reader(self, threads: int = 1) -> Reader:
        """Start a pass. Regions come from one thread at a time, and are cheapest front to back."""
        raise NotImplementedError

    def pair_with(self, other: "Source") -> None:
        """The two are about to be read side by side, so what they have in common need be decoded only once."""

    def equal_rows(self, other: "Source") -> list[tuple[int, int]]:
        """Ranges of rows that are known, without decoding them, to be undamaged and the same in both."""
        return []

    def known_opaque(self) -> bool:
        """Whether every alpha is known, without decoding, to be full."""
        return False

    def reshaped(self, shape: Shape) -> "Source":
        """For a form that is `shapeless`: the same samples in this shape."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of the file, if there is one."""


class SourceSelection(NamedTuple):
    """Some of a source's pages and channels."""

    source: Source
    kept: Mapping[str, tuple[int, ...]]  # for each axis that is narrowed, its indices in the order wanted
    layout: str  # where a tensor's channels are


class HeaderOnly(Source):
    """Stands in for a file when only its header is needed, as for choosing an output's format. It cannot be read."""

    def __init__(self, header: Header) -> None:
        self.header = header


class ArraySource(Source):
    def __init__(self, header: Header, samples: Array) -> None:
        self.header, self._samples = header, samples
        if samples.dtype == numpy_type(header.spec.dtype):
            self.host_array = samples

    @classmethod
    def of_tensor(cls, name: str, samples: Array) -> Self:
        return cls(Header(name, tensor_spec(samples.shape, samples.dtype, name)), samples)

    def reader(self, threads: int = 1) -> Reader:
        return lambda region: as_samples(np.asarray(self._samples[region]), self.header.name)


class LazySource(Source):
    """Samples that are decoded whole when they are first asked for, and then kept."""

    def __init__(self, header: Header, decode: Callable[[], Array], content: bytes | None = None) -> None:
        self.header, self._decode, self.file_bytes = header, decode, content
        self.buffer_bytes, self._lock = 3 * header.spec.nbytes, threading.Lock()

    def reader(self, threads: int = 1) -> Reader:
        def read(region: Region) -> Array:
            with self._lock:
                if self.host_array is None:
                    samples, spec = self._decode(), self.header.spec
                    if samples.dtype != spec.dtype or samples.size != prod(spec.shape):
                        raise ValueError("its samples do not match its header")
                    self.host_array = samples.reshape(spec.shape)
                    del self._decode  # and with it the file's bytes
            return np.asarray(self.host_array[region])

        return read


class SourceWrapper(Source):
    """Base class for a source that reads from another one: to select from it, crop it, cache it or guard it.

    It takes on the inner source's traits, and applies itself to that source's mask, its premultiplied view and its
    array on a device. So a subclass must set what `wrap` and `apply_on_device` need before it calls this constructor.
    """

    def __init__(self, inner: Source, header: Header | None = None) -> None:
        self.inner = inner
        self.header = header or inner.header
        self.buffer_bytes = inner.buffer_bytes
        self.band_bytes = inner.band_bytes
        self.streams = inner.streams
        self.holds_gil = inner.holds_gil
        if inner.device_array is not None:
            self.device_array = self.apply_on_device(inner.device_array)
        if inner.mask:
            self.mask = self.wrap_mask(inner.mask)
        if inner.premultiplied:
            self.premultiplied = self.wrap(inner.premultiplied)

    def wrap(self, view: Source) -> Source | None:
        """Return another view of the same image, changed as this wrapper changes the inner source."""
        raise NotImplementedError

    def wrap_mask(self, mask: Source) -> Source | None:
        """Return the inner source's mask, changed to match this source."""
        return self.wrap(mask)

    def apply_on_device(self, array: Any) -> Any:
        """Return this source's samples, given the inner source's as an array of another library.

        There is no default, because falling back on `reader` would silently copy a GPU's tensors to the host.
        """
        raise NotImplementedError

    def reader(self, threads: int = 1) -> Reader:
        return self.inner.reader(threads)

    def close(self) -> None:
        self.inner.close()


class _CachedSource(SourceWrapper):
    """Reads all of the inner source when its first region is asked for, and keeps the samples."""

    def __init__(self, inner: Source, threads: int) -> None:
        super().__init__(inner)
        self._threads = threads
        self._lock = threading.Lock()
        self.derived_from = inner.derived_from
        self.buffer_bytes += inner.header.spec.nbytes
        self.streams, self.band_bytes = False, 0

    def wrap(self, view: Source) -> Source:
        return view

    def reader(self, threads: int = 1) -> Reader:
        def read(region: Region) -> Array:
            with self._lock:
                if self.host_array is None:
                    self.host_array = self.inner.reader(self._threads)(full_region(self.header.spec.shape))
            return np.asarray(self.host_array[region])

        return read


def cached_in_memory(source: Source, threads: int) -> Source:
    """Return a source that is read once and then kept in memory. An array stays where it is, on any device."""
    if source.host_array is not None or source.device_array is not None:
        return source
    return _CachedSource(source, threads)
