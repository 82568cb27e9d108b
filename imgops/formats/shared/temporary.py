"""An array that is written once and then read: in memory if it is small, else in a temporary file."""

from contextlib import ExitStack
from math import prod

import numpy as np

from imgops.errors import WriteError
from imgops.formats.shared.regions import SharedFile, read_region, write_region
from imgops.model import Array, Region, numpy_type
from imgops.spec.header import Shape

IN_MEMORY_BYTES = 96 << 20


class Temporary:
    def __init__(self, shape: Shape, dtype: str, files: ExitStack, name: str) -> None:
        """`files` keeps its file, which has no name and goes when that is closed. `name` is for messages."""
        self._shape, self._dtype, self._name = shape, numpy_type(dtype), name
        self._size = prod(shape) * self._dtype.itemsize
        self.resident = np.empty(shape, self._dtype) if self._size <= IN_MEMORY_BYTES else None
        if self.resident is None:
            import shutil
            import tempfile

            self._folder = tempfile.gettempdir()
            if shutil.disk_usage(self._folder).free < self._size:
                raise self._no_room("it has less than that free")
            self._file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._shared = SharedFile(self._file)

    def _no_room(self, cause: str | None) -> WriteError:
        return WriteError(
            f"{self._name} needs a temporary file of {self._size / 1e6:,.0f} MB in {self._folder}, but {cause}; "
            "set TMPDIR to a folder with more room"
        )

    def write(self, region: Region, samples: Array) -> None:
        if self.resident is not None:
            self.resident[region] = samples
            return
        try:
            write_region(self._file, 0, self._shape, region, samples)
            self._file.flush()
        except OSError as error:
            raise self._no_room(f"writing it failed: {error.strerror}") from None

    def read(self, region: Region) -> Array:
        if self.resident is not None:
            return self.resident[region]
        return read_region(self._shared, 0, self._shape, self._dtype, region)
