"""The numpy helpers that all layers share: sample types, regions, and views on the working axes.

The *working axes* are those on which every operation computes: any outer axes such as pages, then rows, columns and
channels. An array's *stored* axes are its own, in whatever order it has them.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from imgops.core.dtypes import DTYPES, INTEGER_RANGES
from imgops.core.header import ImageSpec, Shape
from imgops.core.recipe import AxisMap
from imgops.errors import OperandError

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]
Region = tuple[slice, ...]  # a box of samples: one slice for each axis, with an explicit start and stop
Reader = Callable[[Region], Array]  # returns a source's samples in a region
T = TypeVar("T")

# The sample type that an array is read as, by the kind and size of its own type. bool and int64 are converted.
_SAMPLE_TYPES = {("b", 1): "uint8", ("i", 8): "int32"} | {
    (np.dtype(name).kind, np.dtype(name).itemsize): name for name in DTYPES if name != "bfloat16"
}


def numpy_type(dtype: str) -> np.dtype[Any]:
    """Return numpy's type of that name."""
    if dtype == "bfloat16":  # numpy knows it only once ml_dtypes is imported
        import ml_dtypes  # noqa: F401
    return np.dtype(dtype)


def sample_type(dtype: np.dtype[Any], name: str) -> str:
    """Return the sample type that an array of this type is read as, or raise an OperandError that calls it `name`."""
    if supported := _SAMPLE_TYPES.get((dtype.kind, dtype.itemsize)):
        return supported
    if dtype.name == "bfloat16":
        return "bfloat16"
    raise unsupported_dtype(name, "Python objects, perhaps pickled" if dtype.hasobject else f"{dtype.name} samples")


def unsupported_dtype(name: str, kind: str) -> OperandError:
    """Return the error for an input whose samples are unsupported. `kind` names them, as in "complex64 samples"."""
    return OperandError(f"{name} holds {kind}, which are not supported; convert it to one of {', '.join(DTYPES)}")


def tensor_spec(shape: Shape, dtype: np.dtype[Any], name: str) -> ImageSpec:
    """Return the spec of a tensor that has this shape and is stored in this type."""
    return ImageSpec(shape, sample_type(dtype, name), is_image=False, is_boolean=dtype.kind == "b")


def require_int32(low: int, high: int, name: str) -> None:
    """Raise an OperandError unless int32 holds an input's int64 values, which range from `low` to `high`."""
    lowest, highest = INTEGER_RANGES["int32"]
    if low < lowest or high > highest:
        raise OperandError(f"{name} holds int64 values that do not fit int32; convert it to float64")


def as_samples(array: Array, name: str) -> Array:
    """Return the array in its sample type: in native byte order, with bool as 0 and 255, and int64 as int32."""
    dtype = sample_type(array.dtype, name)
    if array.dtype.kind == "b":
        return np.asarray((array.view(np.uint8) != 0) * np.uint8(255))
    if array.itemsize == 8 and dtype == "int32" and array.size:
        require_int32(array.min(), array.max(), name)
    return array.astype(numpy_type(dtype), copy=False)


def full_region(shape: Shape) -> Region:
    """Return the region that covers all of a shape."""
    return tuple([slice(0, size) for size in shape])


def region_shape(region: Region) -> Shape:
    """Return the length of a region along each axis."""
    return tuple([part.stop - part.start for part in region])


def relative_region(region: Region, outer: Region) -> Region:
    """Return the region counted from the corner of an outer region that contains it."""
    axes = zip(region, outer, strict=True)
    return tuple([slice(part.start - origin.start, part.stop - origin.start) for part, origin in axes])


def read_pages(read: Reader, pages: Sequence[int], rest: Region) -> Array:
    """Read these pages (indices along a source's first axis), with one read for each run of consecutive pages.

    `rest` is the region to read along the other axes.
    """
    runs = []
    start = stop = pages[0]
    for page in pages:
        if page != stop:
            runs.append(slice(start, stop))
            start = page
        stop = page + 1
    runs.append(slice(start, stop))

    parts = [read((run, *rest)) for run in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def page_numbers(indices: Sequence[Sequence[int]], lengths: Shape) -> list[int]:
    """Return the page number for each combination of indices along a stack's outer axes, such as time and depth.

    `indices` has the wanted indices along each axis, and `lengths` has each axis's full length.
    """
    return np.ravel_multi_index(np.ix_(*indices), lengths).ravel().tolist()


def to_working(array: Any, axes: AxisMap, xp: Any = np) -> Any:
    """Return a view of a stored array on the working axes.

    `axes` has the stored axis for each working axis, or None to insert one of length 1. The stored axes that it leaves
    out must have length 1. `xp` is the array's Array API namespace.
    """
    shape = [1 if axis is None else array.shape[axis] for axis in axes]
    order = [axis for axis in axes if axis is not None]
    if len(order) < array.ndim:
        order += [axis for axis in range(array.ndim) if axis not in order]
    if xp is np:  # numpy's methods are quicker than its functions
        return array.transpose(order).reshape(shape)
    return xp.reshape(xp.permute_dims(array, tuple(order)), tuple(shape))


def from_working(array: Any, axes: AxisMap, shape: Shape, xp: Any) -> Any:
    """Return an array on the working axes in its stored shape. This is the reverse of `to_working`."""
    order = sorted(range(len(axes)), key=lambda working_axis: axes[working_axis] or 0)
    return xp.reshape(xp.permute_dims(array, tuple(order)), shape)
