"""The seams between the layers: sources give regions, kernels see blocks, encoders take bands."""

import threading
from collections.abc import Callable, Generator, Iterable
from math import prod
from typing import Any, BinaryIO, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from imgops.errors import OperandError
from imgops.spec.dtypes import DTYPES, RANGES
from imgops.spec.header import Form, Header, Shape
from imgops.spec.recipe import Axes, Recipe

Array = NDArray[Any]
Region = tuple[slice, ...]  # each slice has a start and a stop
Reader = Callable[[Region], Array]
T = TypeVar("T")

_SAMPLE_TYPES = {("b", 1): "uint8", ("i", 8): "int32"} | {
    (np.dtype(name).kind, np.dtype(name).itemsize): name for name in DTYPES if name != "bfloat16"
}


class Source:
    """Samples of `header.form.shape`, in native byte order. Nobody writes to the arrays it gives."""

    header: Header
    resident: Array | None = None  # all the samples, if they are in memory already
    footprint: int = 0  # about how many bytes a pass holds at once, besides its bands
    band_bytes: int = 0  # smaller regions than this are slow to read
    content: bytes | None = None  # the file's bytes, if it is read in one piece
    holds_interpreter: bool = False  # reading it on a thread of its own would only get in the others' way
    streams: bool = False  # it may be larger than memory; otherwise --max-pixels has bounded it
    mask: "Source | None" = None  # if its form is `masked`: uint8 of its pages, rows and columns; 0 where missing
    premultiplied: "Source | None" = None  # the samples as they are stored, if this source divides their alpha out

    def reader(self, threads: int = 1) -> Reader:
        """Start a pass. Regions come from one thread at a time, and are cheapest front to back."""
        raise NotImplementedError

    def pair_with(self, other: "Source") -> None:
        """The two are about to be read side by side, so what they have in common need be decoded only once."""

    def equal_rows(self, other: "Source") -> list[tuple[int, int]]:
        """Ranges of rows that are known, without decoding them, to be undamaged and the same in both."""
        return []

    def reads_like(self, other: "Source") -> None:
        """Take on the traits of the source that this one wraps."""
        self.footprint, self.band_bytes, self.streams = other.footprint, other.band_bytes, other.streams
        self.holds_interpreter = other.holds_interpreter

    def close(self) -> None:
        """Let go of the file, if there is one."""


class ArraySource(Source):
    def __init__(self, header: Header, samples: Array) -> None:
        self.header, self._samples = header, samples
        if samples.dtype == header.form.dtype:
            self.resident = samples

    @classmethod
    def of_tensor(cls, name: str, samples: Array) -> Self:
        return cls(Header(name, Form(samples.shape, sample_type(samples.dtype, name), picture=False)), samples)

    def reader(self, threads: int = 1) -> Reader:
        return lambda region: as_samples(np.asarray(self._samples[region]), self.header.name)


class Decoded(Source):
    """Samples that are decoded whole when they are first asked for, and then kept."""

    def __init__(self, header: Header, decode: Callable[[], Array], content: bytes | None = None) -> None:
        self.header, self._decode, self.content = header, decode, content
        self.footprint, self._lock = 3 * header.form.nbytes, threading.Lock()

    def reader(self, threads: int = 1) -> Reader:
        def read(region: Region) -> Array:
            with self._lock:
                if self.resident is None:
                    samples, form = self._decode(), self.header.form
                    if samples.dtype != form.dtype or samples.size != prod(form.shape):
                        raise ValueError("its samples do not match its header")
                    self.resident = samples.reshape(form.shape)
                    del self._decode  # and with it the file's bytes
            return np.asarray(self.resident[region])

        return read


def held(source: Source, threads: int) -> Source:
    """The source, read once and then kept in memory."""
    if source.resident is not None:
        return source
    kept = Decoded(source.header, lambda: source.reader(threads)(whole(source.header.form.shape)))
    kept.footprint = source.footprint + source.header.form.nbytes
    kept.holds_interpreter = source.holds_interpreter
    return kept


class Pages(Source):
    """Some of another source's pages."""

    def __init__(self, source: Source, start: int, stop: int) -> None:
        self._source, self._start = source, start
        self.reads_like(source)
        form = source.header.form
        self.header = source.header._replace(form=form._replace(shape=(stop - start, *form.shape[1:])))

    def reader(self, threads: int = 1) -> Reader:
        read, start = self._source.reader(threads), self._start
        return lambda region: read((slice(region[0].start + start, region[0].stop + start), *region[1:]))

    def close(self) -> None:
        self._source.close()


class Block(NamedTuple):
    """A piece of every operand, on the working axes. An axis of length 1 spreads."""

    region: Region  # of the result, less the channel axis
    arrays: list[Array]
    inner: Region | None = None  # where the region lies in the arrays, if they have a halo


class Tally(Protocol):
    """A statistic of some blocks. It pickles, and merging in order gives that of them all."""

    def merge(self, other: Self) -> Self: ...


class Probe(Protocol):
    """One pass of a measurement. It pickles, so that workers can make it."""

    @property
    def halo(self) -> int: ...

    def tally(self, block: Block, recipe: Recipe) -> Tally: ...


Survey = Generator[Probe, Any, T]  # asks for passes, is sent each one's Tally, and returns the statistics
Kernel = Callable[[Block, Array], int]  # fills the array, and says how many samples did not fit


class Encoder:
    """Turns bands of the result into a file."""

    whole_rows = True  # a band may not end inside a row
    rows = 1  # each band but a page's last has a multiple of this many rows
    least_size = 0  # the file will have at least so many bytes
    holds_all = False  # the whole result stays in memory until it is written
    footprint = 0  # about how many bytes it needs, where that is more than the result
    takes_pages = True  # bands come as pages, rows, columns and channels; otherwise on the working axes

    def mark_missing(self, region: Region, missing: Array) -> None:
        """For a form that is `masked`: which pixels of a band are missing. It is told in order, before `write` is."""

    def pack(self, region: Region, band: Array) -> Any:
        """The part of the work that can run on any thread, in any order."""
        return region, band

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        """Write the file from what `pack` made of each band, in order."""
        raise NotImplementedError


def numpy_type(dtype: str) -> np.dtype[Any]:
    """numpy's type of that name. It knows bfloat16 only once ml_dtypes is imported."""
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401
    return np.dtype(dtype)


def sample_type(dtype: np.dtype[Any], name: str) -> str:
    """The sample type that an array's type is read as."""
    if known := _SAMPLE_TYPES.get((dtype.kind, dtype.itemsize)):
        return known
    if dtype.name == "bfloat16":
        return "bfloat16"
    kind = "pickled Python objects" if dtype.hasobject else f"{dtype.name} samples"
    raise OperandError(f"{name} holds {kind}, which are not supported; convert it to one of {', '.join(DTYPES)}")


def as_samples(array: Array, name: str) -> Array:
    """The array in its sample type: native, bool as 0 and 255, int64 as int32."""
    dtype = sample_type(array.dtype, name)
    if array.dtype.kind == "b":
        return np.asarray((array.view(np.uint8) != 0) * np.uint8(255))
    if array.itemsize == 8 and dtype == "int32" and array.size:
        low, high = RANGES[dtype]
        if array.min() < low or array.max() > high:
            raise OperandError(f"{name} holds int64 values that do not fit int32; convert it to float64")
    return array.astype(dtype, copy=False)


def whole(shape: Shape) -> Region:
    return tuple([slice(0, size) for size in shape])


def extent(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def to_working(array: Array, axes: Axes) -> Array:
    """A view of a stored array on the working axes. Stored axes that `axes` leaves out have length 1."""
    shape = [1 if axis is None else array.shape[axis] for axis in axes]
    order = [axis for axis in axes if axis is not None]
    if len(order) < array.ndim:
        order += [axis for axis in range(array.ndim) if axis not in order]
    return array.transpose(order).reshape(shape)
