"""The seams between the layers: sources give regions, kernels see blocks, encoders take bands."""

import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from math import prod
from typing import Any, BinaryIO, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from imgops.devices import HOST, Device, device_of
from imgops.devices.host import numpy_type as numpy_type
from imgops.errors import OperandError
from imgops.spec.dtypes import DTYPES, RANGES
from imgops.spec.header import Form, Header, Shape
from imgops.spec.recipe import Axes, Recipe
from imgops.spec.reduction import Reduction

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
    on_device: Any = None  # all the samples, if they are an array of another library. Reading copies them to the host.
    footprint: int = 0  # about how many bytes a pass holds at once, besides its bands
    band_bytes: int = 0  # smaller regions than this are slow to read
    content: bytes | None = None  # the file's bytes, if it is read in one piece
    holds_interpreter: bool = False  # reading it on a thread of its own would only get in the others' way
    streams: bool = False  # it may be larger than memory; otherwise --max-pixels has bounded it
    mask: "Source | None" = None  # if its form is `masked`: uint8 of its pages, rows and columns; 0 where missing
    premultiplied: "Source | None" = None  # the samples as they are stored, if this source divides their alpha out
    made_from: "Selection | Reduction | None" = None  # how imgops derived it, so that the verifier can do that again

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

    def reads_like(self, other: "Source") -> None:
        """Take on the traits of the source that this one wraps."""
        self.footprint, self.band_bytes, self.streams = other.footprint, other.band_bytes, other.streams
        self.holds_interpreter = other.holds_interpreter

    def close(self) -> None:
        """Let go of the file, if there is one."""


class Selection(NamedTuple):
    """Some of a source's pages and channels."""

    source: Source
    kept: Mapping[str, tuple[int, ...]]  # for each axis that is narrowed, its indices in the order wanted
    layout: str  # where a tensor's channels are


class ArraySource(Source):
    def __init__(self, header: Header, samples: Array) -> None:
        self.header, self._samples = header, samples
        if samples.dtype == numpy_type(header.form.dtype):
            self.resident = samples

    @classmethod
    def of_tensor(cls, name: str, samples: Array) -> Self:
        return cls(Header(name, tensor_form(samples.shape, samples.dtype, name)), samples)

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
    """Return a source that is read once and then kept in memory. An array stays where it is, on any device."""
    if source.resident is not None or source.on_device is not None:
        return source
    kept = Decoded(source.header, lambda: source.reader(threads)(whole(source.header.form.shape)))
    kept.footprint = source.footprint + source.header.form.nbytes
    kept.holds_interpreter, kept.made_from = source.holds_interpreter, source.made_from
    kept.mask, kept.premultiplied = source.mask, source.premultiplied
    return kept


class Pages(Source):
    """Some of another source's pages."""

    def __init__(self, source: Source, start: int, stop: int) -> None:
        self._source, self._start = source, start
        self.reads_like(source)
        form = source.header.form
        self.header = source.header._replace(form=form._replace(shape=(stop - start, *form.shape[1:])))
        if source.on_device is not None:
            self.on_device = source.on_device[start:stop, ...]

    def reader(self, threads: int = 1) -> Reader:
        read, start = self._source.reader(threads), self._start
        return lambda region: read((slice(region[0].start + start, region[0].stop + start), *region[1:]))

    def close(self) -> None:
        self._source.close()


class Scratch:
    """Buffers for one thread's temporaries. New memory must be faulted in, which takes longer than arithmetic."""

    def __init__(self) -> None:
        self._buffers: dict[object, Array] = {}

    def array(self, name: object, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """An array whose samples last until that name is asked for again."""
        size = prod(shape) * dtype.itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[name])


class Block(NamedTuple):
    """A piece of every input, on the working axes. An axis of length 1 spreads."""

    region: Region  # of the result, less the channel axis
    arrays: list[Any]  # None for an input that the pass does not read
    halo: Region | None = None  # the region with its halo, if the arrays have one
    scratch: Any = None  # a Scratch, if temporaries are to be reused

    @property
    def frame(self) -> Region:
        """What the arrays cover."""
        return self.halo or self.region

    @property
    def extent(self) -> Shape:
        return extent(self.frame)

    @property
    def inner(self) -> Region:
        """Where the region lies in the arrays."""
        return relative(self.region, self.frame)

    @property
    def device(self) -> Device:
        """Where the arrays are."""
        for array in self.arrays:
            if array is not None:
                return HOST if type(array) is np.ndarray else device_of(array)
        return HOST

    def crop(self, x: Any) -> Any:
        """An array that covers the frame, less the halo."""
        return x[(*self.inner, ...)] if self.halo else x


class Computed(NamedTuple):
    """A band of the result."""

    region: Region
    samples: Array
    clipped: int
    gave_way: int  # valid samples that were moved off the nodata value
    missing: Array | None  # which pixels are, if the result has a mask
    packed: Any  # what the encoder made of it


class Tally(Protocol):
    """A statistic of some blocks. It pickles, and merging in order gives that of them all."""

    def merge(self, other: Self) -> Self: ...


class Probe:
    """One pass of a measurement. It pickles, so that workers can make it."""

    halo = 0
    reads: tuple[int, ...] | None = None  # the inputs that it needs, if not all
    rows: Sequence[tuple[int, int]] | None = None  # the ranges of rows that it needs, if not all
    sample_bytes: float = 8  # what its temporaries take for each sample, which sets the size of a block
    large_tallies = False  # too large to keep one for each band
    formula: Any = None  # its Formula, if a device is to be tried on that first

    def tally(self, block: Block, recipe: Recipe) -> Any:
        raise NotImplementedError

    def is_settled(self, tally: Any) -> bool:
        """Whether the rest of the pass could not change what is made of the tally."""
        return False


Passes = Generator[Probe, Any, T]  # asks for passes, is sent each one's Tally, and returns what they found


def run_passes(passes: Passes[T], make_pass: Callable[[Probe], Any]) -> T:
    """Make each pass that a generator asks for, and give what it returns."""
    tally = None
    with np.errstate(all="ignore"):
        while True:
            try:
                probe = passes.send(tally)
            except StopIteration as end:
                return end.value
            tally = make_pass(probe)


class Encoder:
    """Turns bands of the result into a file."""

    whole_rows = True  # a band may not end inside a row
    rows = 1  # each band but a page's last has a multiple of this many rows
    least_size = 0  # the file will have at least so many bytes
    holds_all = False  # the whole result stays in memory until it is written
    takes_pages = True  # bands come as pages, rows, columns and channels; otherwise on the working axes

    def mark_missing(self, region: Region, missing: Array) -> None:
        """For a form that is `masked`: which pixels of a band are missing. It is told in order, before `write` is."""

    def pack(self, region: Region, band: Array) -> Any:
        """The part of the work that can run on any thread, in any order."""
        return region, band

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        """Write the file from what `pack` made of each band, in order."""
        raise NotImplementedError


def sample_type(dtype: np.dtype[Any], name: str) -> str:
    """The sample type that an array's type is read as."""
    if known := _SAMPLE_TYPES.get((dtype.kind, dtype.itemsize)):
        return known
    if dtype.name == "bfloat16":
        return "bfloat16"
    raise unsupported(name, "Python objects, perhaps pickled" if dtype.hasobject else f"{dtype.name} samples")


def tensor_form(shape: Shape, dtype: np.dtype[Any], name: str) -> Form:
    """Describe an array of this shape and stored type."""
    return Form(shape, sample_type(dtype, name), picture=False, boolean=dtype.kind == "b")


def unsupported(name: str, kind: str) -> OperandError:
    return OperandError(f"{name} holds {kind}, which are not supported; convert it to one of {', '.join(DTYPES)}")


def require_int32(low: int, high: int, name: str) -> None:
    """Refuse 64-bit integers that reach so far."""
    if low < RANGES["int32"][0] or high > RANGES["int32"][1]:
        raise OperandError(f"{name} holds int64 values that do not fit int32; convert it to float64")


def as_samples(array: Array, name: str) -> Array:
    """The array in its sample type: native, bool as 0 and 255, int64 as int32."""
    dtype = sample_type(array.dtype, name)
    if array.dtype.kind == "b":
        return np.asarray((array.view(np.uint8) != 0) * np.uint8(255))
    if array.itemsize == 8 and dtype == "int32" and array.size:
        require_int32(array.min(), array.max(), name)
    return array.astype(numpy_type(dtype), copy=False)


def whole(shape: Shape) -> Region:
    return tuple([slice(0, size) for size in shape])


def extent(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def relative(region: Region, frame: Region) -> Region:
    """The region, counted from the corner of another that contains it."""
    return tuple([slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, frame, strict=True)])


def read_pages(read: Reader, pages: Sequence[int], rest: Region) -> Array:
    """These indices along a source's first axis, with one read for each run of them."""
    runs = [[pages[0], pages[0]]]
    for page in pages:
        if page != runs[-1][1]:
            runs.append([page, page])
        runs[-1][1] += 1
    parts = [read((slice(start, stop), *rest)) for start, stop in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def page_numbers(indices: Sequence[Sequence[int]], lengths: Shape) -> list[int]:
    """The pages at these indices along each of a stack's outer axes."""
    return np.ravel_multi_index(np.ix_(*indices), lengths).ravel().tolist()


def to_working(array: Any, axes: Axes, xp: Any = np) -> Any:
    """A view of a stored array on the working axes. Stored axes that `axes` leaves out have length 1."""
    shape = [1 if axis is None else array.shape[axis] for axis in axes]
    order = [axis for axis in axes if axis is not None]
    if len(order) < array.ndim:
        order += [axis for axis in range(array.ndim) if axis not in order]
    if xp is np:  # its methods are quicker than its functions
        return array.transpose(order).reshape(shape)
    return xp.reshape(xp.permute_dims(array, tuple(order)), tuple(shape))


def from_working(array: Any, axes: Axes, shape: Shape, xp: Any) -> Any:
    """The reverse of `to_working`: an array of the stored shape."""
    order = sorted(range(len(axes)), key=lambda working: axes[working] or 0)
    return xp.reshape(xp.permute_dims(array, tuple(order)), shape)
