"""Operands that are in memory already."""

from typing import Any

import numpy as np

from imgops.errors import UsageError
from imgops.formats import open_bytes
from imgops.model import ArraySource, Source
from imgops.spec.options import Options


def memory_source(value: Any, name: str, options: Options) -> Source:
    """An array as a tensor, or a Pillow image or a file's bytes as a picture."""
    if type(value) is not np.ndarray:
        if isinstance(value, bytes | bytearray):
            return open_bytes(bytes(value), name, options)
        if hasattr(value, "read") and not hasattr(value, "__array__"):
            if not isinstance(data := value.read(), bytes):
                raise UsageError(f"{name} is a file that was opened as text; open it with mode 'rb'")
            return open_bytes(data, name, options)
        if hasattr(value, "getbands"):
            from imgops.formats.shared.pillow import image_source

            return image_source(value, name, options)
        if hasattr(value, "filled"):
            raise UsageError(f"{name} is a masked array, whose mask would be lost; pass its filled() instead")
        try:
            value = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name} is no array, path or Pillow image: {error}") from None
    return ArraySource.of_tensor(name, value)
