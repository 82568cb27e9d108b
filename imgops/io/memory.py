"""Operands that are in memory already."""

from typing import Any

import numpy as np

from imgops.core.arrays import Reader, require_int32, unsupported_dtype
from imgops.core.dtypes import DTYPES
from imgops.core.header import Header, ImageSpec
from imgops.core.options import ReadOptions
from imgops.core.source import ArraySource, Source
from imgops.devices import HOST, device_of
from imgops.errors import UsageError
from imgops.io.formats import open_bytes


class _DeviceSource(Source):
    """An array of another library, in its sample type: bool as 0 and 255, int64 as int32."""

    def __init__(self, name: str, array: Any, device: Any) -> None:
        x, xp = device.adopted(array, name), device.xp
        dtype = device.dtype_of(x)
        if is_boolean := dtype == "bool":
            x, dtype = device.astype(x, "uint8") * 255, "uint8"
        elif dtype == "int64":
            if 0 not in x.shape:
                require_int32(device.number(xp.min(x)), device.number(xp.max(x)), name)
            x, dtype = device.astype(x, "int32"), "int32"
        elif dtype not in DTYPES:
            raise unsupported_dtype(name, f"{dtype} samples")
        self.header, self.device_array = (
            Header(name, ImageSpec(tuple(x.shape), dtype, is_image=False, boolean=is_boolean)),
            x,
        )

    def reader(self, threads: int = 1) -> Reader:
        return lambda region: device_of(self.device_array).get(self.device_array[(*region, ...)])


def memory_source(value: Any, name: str, options: ReadOptions) -> Source:
    """An array as a tensor, or a Pillow image or a file's bytes as a picture."""
    if type(value) is not np.ndarray:
        if isinstance(value, bytes | bytearray):
            return open_bytes(bytes(value), name, options)
        if hasattr(value, "read") and not hasattr(value, "__array__"):
            if not isinstance(data := value.read(), bytes):
                raise UsageError(f"{name} is a file that was opened as text; open it with mode 'rb'")
            if not data:
                raise UsageError(f"{name} is a file with nothing left to read; call its seek(0) first")
            return open_bytes(data, name, options)
        if hasattr(value, "getbands"):
            from imgops.io.formats.shared.pillow import image_source

            return image_source(value, name, options)
        if hasattr(value, "filled"):
            raise UsageError(f"{name} is a masked array, whose mask would be lost; pass its filled() instead")
        if (device := device_of(value)) is not HOST:
            return _DeviceSource(name, value, device)
        try:
            value = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name} is no array, path or Pillow image: {error}") from None
    return ArraySource.of_tensor(name, value)
