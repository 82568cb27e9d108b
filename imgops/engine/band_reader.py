"""One pass over a source, seen on the working axes."""

from imgops.core.arrays import Array, Region, full_region, page_numbers, read_pages, region_shape, to_working
from imgops.core.header import Shape
from imgops.core.recipe import Operand
from imgops.core.source import Source
from imgops.devices import HOST, Device, device_of
from imgops.engine.regions import spread, take

_KEPT_BYTES = 64 << 20  # an input that spreads over pages is read only once if it is no larger


class BandReader:
    def __init__(self, source: Source, operand: Operand, shape: Shape, threads: int, device: Device = HOST) -> None:
        """It gives numpy arrays, unless the source is on that device already."""
        self._operand, self._form = operand, source.header.spec
        self.kept: Array | None = None
        if source.device_array is not None and device_of(source.device_array) is device:
            self.kept = to_working(device.xp.reshape(source.device_array, operand.stored), operand.axes, device.xp)
        elif source.host_array is None:
            self._read = source.reader(threads)
            self._repeats = operand.shape[:-3] != shape[:-3] and self._form.nbytes <= _KEPT_BYTES
        else:
            self._keep(source.host_array)
        self.on_own_thread = self.kept is None and not source.holds_gil

    def _keep(self, samples: Array) -> None:
        stored = self._operand.stored
        self.kept = to_working(samples if samples.shape == stored else samples.reshape(stored), self._operand.axes)

    def __call__(self, region: Region) -> Array:
        """What lies under a region of the result."""
        if self.kept is None and self._repeats:
            self._keep(self._read(full_region(self._form.shape)))
        if self.kept is not None:
            return take(self.kept, region)
        stored = list(full_region(self._operand.stored))
        for axis, part in zip(self._operand.axes, spread(region, self._operand.shape), strict=False):
            if axis is not None:
                stored[axis] = part
        return to_working(self._read_stored(tuple(stored)), self._operand.axes)

    def _read_stored(self, region: Region) -> Array:
        if len(region) == len(self._form.shape):
            return self._read(region)
        # The file has one run of pages, which are unfolded here into their named axes.
        pages = page_numbers([range(part.start, part.stop) for part in region[:-3]], self._operand.stored[:-3])
        return read_pages(self._read, pages, region[-3:]).reshape(region_shape(region))
