"""An array that is read and written in regions: in memory if it is small, else in a temporary file."""

from contextlib import ExitStack, suppress
from math import prod

import numpy as np

from imgops.core.arrays import Array, Region, numpy_type
from imgops.core.header import Shape
from imgops.errors import WriteError
from imgops.io.formats.shared.regions import SharedFile, read_region, write_region

IN_MEMORY_BYTES = 96 << 20


class Temporary:
    """An uninitialized array. Its file is never mapped, so a full disk raises a WriteError and not SIGBUS."""

    def __init__(self, shape: Shape, dtype: str, files: ExitStack, name: str) -> None:
        """Make the array. Closing `files` removes its file, and `name` says in messages what needs it."""
        self._shape, self._dtype, self._name = shape, numpy_type(dtype), name
        self._size = prod(shape) * self._dtype.itemsize
        self.host_array = np.empty(shape, self._dtype) if self._size <= IN_MEMORY_BYTES else None
        if self.host_array is None:
            self._open()
            files.callback(self._close)

    def _open(self) -> None:
        import shutil
        import tempfile

        try:
            folder = tempfile.gettempdir()
            if shutil.disk_usage(folder).free < self._size:
                raise self._no_room(f"{folder} has less than that free")
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - `_close` does
        except OSError as error:
            raise self._no_room(f"creating it failed: {error.strerror}") from None
        self._folder, self._shared = folder, SharedFile(self._file)

    def _close(self) -> None:
        # After a failed write, closing tries to flush again. That error would hide the one that names TMPDIR.
        with suppress(OSError):
            self._file.close()

    def _no_room(self, cause: str) -> WriteError:
        return WriteError(
            f"{self._name} needs a temporary file of {self._size / 1e6:,.0f} MB, but {cause}; "
            "set TMPDIR to a folder with more room"
        )

    def write(self, region: Region, samples: Array) -> None:
        """Store samples that have the region's shape, cast to the array's type."""
        if self.host_array is not None:
            self.host_array[region] = samples
            return
        try:
            write_region(self._file, 0, self._shape, region, np.asarray(samples, self._dtype))
            self._file.flush()
        except OSError as error:
            raise self._no_room(f"writing it in {self._folder} failed: {error.strerror}") from None

    def read(self, region: Region) -> Array:
        """Return the samples of a region that has been written. They may be a view, so do not change them."""
        if self.host_array is not None:
            return np.asarray(self.host_array[region])
        return read_region(self._shared, 0, self._shape, self._dtype, region)
