"""Opens operands that are passed in from Python: arrays, Pillow images, bytes and open files."""

from typing import Any

import numpy as np

from imgops.core.arrays import Reader, require_int32, unsupported_dtype
from imgops.core.dtypes import DTYPES
from imgops.core.header import Header, ImageSpec
from imgops.core.options import ReadOptions
from imgops.core.source import ArraySource, Source
from imgops.devices import HOST, Device, device_of
from imgops.errors import UsageError
from imgops.io.formats import open_bytes


def memory_source(value: Any, name: str, options: ReadOptions) -> Source:
    """Return a source for a Python value. An array is a tensor, whose axes have no meaning. Bytes hold a whole file."""
    if type(value) is np.ndarray:
        return ArraySource.from_tensor(name, value)
    if isinstance(value, bytes | bytearray):
        return open_bytes(bytes(value), name, options)
    if hasattr(value, "read") and not hasattr(value, "__array__"):
        return open_bytes(_read_file_object(value, name), name, options)
    if hasattr(value, "getbands"):  # a Pillow image, recognised without importing Pillow
        from imgops.io.formats.shared.pillow import open_pillow_image

        return open_pillow_image(value, name, options)
    if hasattr(value, "filled"):  # a numpy.ma.MaskedArray
        # Without a value, filled() gives 1e20 for floats, and what is left of 999999 in an integer type.
        fill_value = "numpy.nan" if value.dtype.kind == "f" else "0"
        raise UsageError(f"{name} is a masked array, whose mask would be lost; pass its filled({fill_value}) instead")
    if (device := device_of(value)) is not HOST:
        return _DeviceSource(name, value, device)

    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not an array, path or Pillow image: {error}") from None
    return ArraySource.from_tensor(name, array)


def _read_file_object(file: Any, name: str) -> bytes:
    """Return the rest of an open file. Raise a UsageError if it is in text mode or at its end."""
    data = file.read()
    if not isinstance(data, bytes):
        raise UsageError(f"{name} is a file that was opened as text; open it with mode 'rb'")
    if not data:
        raise UsageError(f"{name} is a file with nothing left to read; call its seek(0) first")
    return data


class _DeviceSource(Source):
    """A non-numpy array, such as PyTorch's, left on its device. Booleans become 0 and 255, and int64 becomes int32."""

    def __init__(self, name: str, array: Any, device: Device) -> None:
        array = device.checked_user_array(array, name)
        dtype = device.dtype_of(array)
        is_boolean = dtype == "bool"
        if is_boolean:
            dtype = "uint8"
            array = device.astype(array, dtype) * 255
        elif dtype == "int64":
            if 0 not in array.shape:
                require_int32(device.number(device.xp.min(array)), device.number(device.xp.max(array)), name)
            dtype = "int32"
            array = device.astype(array, dtype)
        elif dtype not in DTYPES:
            raise unsupported_dtype(name, f"{dtype} samples")
        self.header = Header(name, ImageSpec(tuple(array.shape), dtype, is_image=False, is_boolean=is_boolean))
        self.device_array = array

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that copies a region from the device into a numpy array."""
        return lambda region: device_of(self.device_array).to_host(self.device_array[(*region, ...)])
