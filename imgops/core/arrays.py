"""The seams between the layers: sources give regions, kernels see blocks, encoders take bands."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from imgops.core.dtypes import DTYPES, INTEGER_RANGES
from imgops.core.header import ImageSpec, Shape
from imgops.core.recipe import Axes
from imgops.errors import OperandError

Array = NDArray[Any]
Region = tuple[slice, ...]  # each slice has a start and a stop
Reader = Callable[[Region], Array]
T = TypeVar("T")

_SAMPLE_TYPES = {("b", 1): "uint8", ("i", 8): "int32"} | {
    (np.dtype(name).kind, np.dtype(name).itemsize): name for name in DTYPES if name != "bfloat16"
}


def sample_type(dtype: np.dtype[Any], name: str) -> str:
    """The sample type that an array's type is read as."""
    if known := _SAMPLE_TYPES.get((dtype.kind, dtype.itemsize)):
        return known
    if dtype.name == "bfloat16":
        return "bfloat16"
    raise unsupported_dtype(name, "Python objects, perhaps pickled" if dtype.hasobject else f"{dtype.name} samples")


def tensor_spec(shape: Shape, dtype: np.dtype[Any], name: str) -> ImageSpec:
    """Describe an array of this shape and stored type."""
    return ImageSpec(shape, sample_type(dtype, name), is_image=False, boolean=dtype.kind == "b")


def unsupported_dtype(name: str, kind: str) -> OperandError:
    return OperandError(f"{name} holds {kind}, which are not supported; convert it to one of {', '.join(DTYPES)}")


def require_int32(low: int, high: int, name: str) -> None:
    """Refuse 64-bit integers that reach so far."""
    if low < INTEGER_RANGES["int32"][0] or high > INTEGER_RANGES["int32"][1]:
        raise OperandError(f"{name} holds int64 values that do not fit int32; convert it to float64")


def as_samples(array: Array, name: str) -> Array:
    """The array in its sample type: native, bool as 0 and 255, int64 as int32."""
    dtype = sample_type(array.dtype, name)
    if array.dtype.kind == "b":
        return np.asarray((array.view(np.uint8) != 0) * np.uint8(255))
    if array.itemsize == 8 and dtype == "int32" and array.size:
        require_int32(array.min(), array.max(), name)
    return array.astype(numpy_type(dtype), copy=False)


def full_region(shape: Shape) -> Region:
    return tuple([slice(0, size) for size in shape])


def region_shape(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def relative_region(region: Region, frame: Region) -> Region:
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


def numpy_type(dtype: str) -> np.dtype[Any]:
    """numpy's type of that name. It knows bfloat16 only once ml_dtypes is imported."""
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401
    return np.dtype(dtype)
