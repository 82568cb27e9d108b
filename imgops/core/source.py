"""`Source`, the interface through which all samples are read, and its general-purpose subclasses.

A source has a header, and hands out readers that return the samples of any region. Each file format adds a subclass of
its own, or uses `LazySource` if it can only be decoded whole.
"""

import threading
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array, Reader, Region, as_samples, full_region, numpy_type, tensor_spec
from imgops.core.header import Header, Shape
from imgops.core.recipe import Reduction


class Source:
    """An input's samples, of `header.spec.shape` and in native byte order. Never write to the arrays it returns."""

    header: Header

    # The samples, if they are in memory already. Reading from a `device_array` copies them to the host.
    host_array: Array | None = None  # as a numpy array
    device_array: Any = None  # as an array of another library

    # What reading costs.
    buffer_bytes: int = 0  # about how many bytes a pass holds at once, besides its bands
    band_bytes: int = 0  # regions of fewer bytes than this are slow to read, so bands are at least as large
    holds_gil: bool = False  # reading holds the GIL, so a thread of its own would only get in the others' way
    # the input is read piece by piece and may be larger than memory; otherwise --max-pixels limits its size
    is_streamed: bool = False

    # Other data of the same input.
    file_bytes: bytes | None = None  # the file's bytes, if it is read in one piece
    mask: "Source | None" = None  # if `spec.has_mask`: the validity mask, one uint8 a pixel, which is 0 where missing
    premultiplied: "Source | None" = None  # the samples as stored, if this source divides the colours by alpha

    # How imgops derived this source from others, so that the verifier can repeat that independently.
    derived_from: "SourceSelection | Prepared | Reduction | None" = None
    # A source that reduces frames calls this with the fraction of its work that is done.
    progress: Callable[[float], None] | None = None

    @property
    def allows_random_access(self) -> bool:
        """Whether any region is read straight from the file, so that each thread can have a reader of its own."""
        return self.is_streamed and not self.buffer_bytes

    def reader(self, threads: int = 1) -> Reader:
        """Start a pass, and return the function that reads its regions.

        Only one thread at a time may call that function. Regions are cheapest to read from front to back.
        """
        raise NotImplementedError

    def paired_readers(self, other: "Source", threads: int, skips_equal: bool) -> "PairedReaders | None":
        """Start a pass over this source and another of its size, if reading them together saves time. Else return None.

        With `skips_equal`, where both have the same opaque pixels, both readers may return white in their place.
        """
        return None

    def equal_rows(self, other: "Source") -> list[tuple[int, int]]:
        """Return (start, stop) for each range of rows that a verdict may skip.

        Those rows are known, without decoding them, to be undamaged and the same in this source and in `other`.
        """
        return []

    def is_known_opaque(self) -> bool:
        """Return whether every pixel is known, without decoding, to be fully opaque."""
        return False

    def reshaped(self, shape: Shape) -> "Source":
        """Return the same samples in this shape. Only a raw dump whose spec is `shapeless` can do that."""
        raise NotImplementedError

    def close(self) -> None:
        """Close the source's file, if it has one."""


class PairedReaders(NamedTuple):
    """The readers of two sources for one pass, in which both are asked for the same regions, from the top down."""

    a: Reader
    b: Reader
    share_work: bool  # so one thread must ask A and then B for each region; otherwise each should get a thread


class SourceSelection(NamedTuple):
    """Records which pages and channels were selected from a source, as the selection's `derived_from`."""

    source: Source
    kept: Mapping[str, tuple[int, ...]]  # by axis name, the selected indices in the order wanted; other axes are whole
    layout: str  # says which axis of a tensor has its channels, as "nchw" does


class Prepared(NamedTuple):
    """Records that a source is another one cropped, resampled or otherwise prepared, as its `derived_from`."""

    source: Source
    merges_channels: bool  # its colours were turned into one channel


class HeaderOnly(Source):
    """Stands in for a file when only its header is needed, as for choosing an output's format. It cannot be read."""

    def __init__(self, header: Header) -> None:
        self.header = header


class ArraySource(Source):
    """A numpy array as a source. If it is not in its sample type, each region is converted as it is read."""

    def __init__(self, header: Header, samples: Array) -> None:
        self.header = header
        self._samples = samples
        if samples.dtype == numpy_type(header.spec.dtype):
            self.host_array = samples

    @classmethod
    def from_tensor(cls, name: str, samples: Array) -> Self:
        """Return a source for an array that is not an image, with a header that has only its name, shape and type."""
        return cls(Header(name, tensor_spec(samples.shape, samples.dtype, name)), samples)

    def reader(self, threads: int = 1) -> Reader:
        return lambda region: as_samples(np.asarray(self._samples[region]), self.header.name)


class LazySource(Source):
    """Samples that are decoded whole when they are first asked for, and then kept."""

    def __init__(self, header: Header, decode: Callable[[], Array], file_bytes: bytes | None = None) -> None:
        """Keep `decode`, which returns all the samples, and `file_bytes`, the file's bytes if they were read whole."""
        self.header = header
        self.file_bytes = file_bytes
        self.buffer_bytes = 3 * header.spec.nbytes  # an estimate that allows for the decoder's copies
        self._decode = decode
        self._lock = threading.Lock()

    def reader(self, threads: int = 1) -> Reader:
        def read(region: Region) -> Array:
            with self._lock:
                if self.host_array is None:
                    samples = self._decode()
                    spec = self.header.spec
                    if samples.dtype != spec.dtype or samples.size != prod(spec.shape):
                        raise ValueError("its samples do not match its header")
                    self.host_array = samples.reshape(spec.shape)
                    del self._decode  # this frees whatever only the function holds
            return np.asarray(self.host_array[region])

        return read


class SourceWrapper(Source):
    """Base class for a source that reads from another one: to select from it, crop it, cache it or guard it.

    The inner source's `mask`, `premultiplied` and `device_array` must be changed in the same way as its samples, or
    they would no longer line up. `__init__` calls the three `wrap` methods for that, so a subclass must set the
    attributes that they use before it calls `__init__`. The reading costs are copied from the inner source.
    """

    def __init__(self, inner: Source, header: Header | None = None) -> None:
        self.inner = inner
        self.header = header or inner.header
        self.buffer_bytes = inner.buffer_bytes
        self.band_bytes = inner.band_bytes
        self.is_streamed = inner.is_streamed
        self.holds_gil = inner.holds_gil
        if inner.device_array is not None:
            self.device_array = self.wrap_device_array(inner.device_array)
        if inner.mask:
            self.mask = self.wrap_mask(inner.mask)
        if inner.premultiplied:
            self.premultiplied = self.wrap(inner.premultiplied)

    def wrap(self, related: Source) -> Source | None:
        """Return the inner source's `mask` or `premultiplied` source, wrapped in the way that the inner source is.

        For example, a wrapper that picks one page returns the same page of `related`. None drops `related`.
        """
        raise NotImplementedError

    def wrap_mask(self, mask: Source) -> Source | None:
        """Return this source's `mask`, given the inner source's. Override it if `wrap` does not suit a mask."""
        return self.wrap(mask)

    def wrap_device_array(self, array: Any) -> Any:
        """Return this source's `device_array`, given the inner source's.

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
        self.is_streamed = False
        self.band_bytes = 0

    def wrap(self, related: Source) -> Source:
        """Return the mask or the premultiplied source as it is, since only the main samples are cached."""
        return related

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
