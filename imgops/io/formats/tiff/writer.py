"""Writing TIFF in strips. tifffile lays the file out; the bands fill it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from math import prod
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from imgops.core.arrays import Array, Region
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.regions import write_region
from imgops.io.formats.tiff.blank import tiff_writer, write_blank
from imgops.io.formats.tiff.carry import page_settings, paged_channels
from imgops.io.formats.tiff.spool import Spool

_STRIP_BYTES = 256 << 10
_CLASSIC_LIMIT = 2**32 - 2**25
_PAGE_OVERHEAD = 512
_BYTE_ORDER = "<" if sys.byteorder == "little" else ">"
_CODECS = {
    "lzw": ("lzw_encode", {}),
    "deflate": ("deflate_encode", {"level": 1}),
    "zstd": ("zstd_encode", {"level": 1}),
}
_MASK = {"dtype": bool, "photometric": "mask", "subfiletype": 4, "compression": "deflate"}


def _differences(samples: Array) -> Array:
    """TIFF's horizontal predictor."""
    out = np.empty(samples.shape, samples.dtype)
    out[..., :1, :] = samples[..., :1, :]
    np.subtract(samples[..., 1:, :], samples[..., :-1, :], out=out[..., 1:, :])
    return out


class TiffEncoder(Encoder):
    def __init__(self, target: WriteRequest) -> None:
        self._form = spec = target.spec
        self._paged, self._settings = paged_channels(target), page_settings(target, _BYTE_ORDER)
        self._codec = target.options.compression if target.options.compression in _CODECS else None
        # Differences of neighbours compress far better. Floats would need another predictor.
        self._predicted = bool(self._codec) and np.dtype(spec.dtype).kind != "f"
        row_bytes = spec.nbytes // prod(spec.shape[:2])
        self._strip_rows = max(1, min(spec.shape[1], _STRIP_BYTES // row_bytes))
        self.rows = self._strip_rows if self._codec or spec.masked else 1
        self.least_size = 0 if self._codec else spec.nbytes
        self._masks, self._camera = Spool(), None
        if target.metadata.exif:
            from imgops.io.formats.tiff.camera import CameraTags

            self._camera = CameraTags(target.metadata)
            self._settings["extratags"] += self._camera.of_first_page()

    def _needs_bigtiff(self) -> bool:
        spec = self._form
        samples = spec.nbytes * (1.5 if self._codec else 1.001)
        masks = prod(spec.shape) // 7 if spec.masked else 0
        directories = spec.shape[0] * self._paged * (_PAGE_OVERHEAD + 8 * spec.shape[1] // self._strip_rows)
        return samples + masks + directories * (1 + spec.masked) > _CLASSIC_LIMIT

    def _strips(self, page: Array, codec: str) -> list[bytes]:
        function, settings = _CODECS[codec]
        encode, step = getattr(imagecodecs, function), self._strip_rows
        return [bytes(encode(page[top : top + step], **settings)) for top in range(0, len(page), step)]

    def mark_missing(self, region: Region, missing: Array) -> None:
        for number, page in enumerate(np.packbits(~missing[..., 0], axis=-1), start=region[0].start):
            self._masks.add(number, self._strips(page, "deflate"))

    def pack(self, region: Region, band: Array) -> tuple[Region, Any]:
        # Pages, the stored pages that each becomes, rows, columns and samples.
        stored = np.moveaxis(band, -1, 1)[..., None] if self._paged > 1 else band[:, None]
        stored = _differences(stored) if self._predicted else np.ascontiguousarray(stored)
        if not self._codec:
            return region, stored
        return region, [[self._strips(channel, self._codec) for channel in page] for page in stored]

    def _in_stored_order(self, packed: Iterable[tuple[Region, Any]]) -> Iterator[bytes]:
        """A band has rows of every channel, so the strips of the later ones wait until the page is whole."""
        waiting = Spool()
        try:
            for region, pages in packed:
                for first, *later in pages:
                    yield from first
                    for channel, strips in enumerate(later):
                        waiting.add(channel, strips)
                    if region[1].stop == self._form.shape[1]:
                        for channel in range(len(later)):
                            yield from waiting.strips(channel)
                        waiting.close()
                        waiting = Spool()
        finally:
            waiting.close()

    def _fill(self, file: BinaryIO, offset: int, packed: Iterable[tuple[Region, Array]]) -> None:
        pages, rows, columns, channels = self._form.shape
        shape = pages, self._paged, rows, columns * channels // self._paged
        for region, stored in packed:
            place = region[0], slice(0, shape[1]), region[1], slice(0, shape[3])
            write_region(file, offset, shape, place, stored.reshape(*stored.shape[:3], -1))
        file.seek(0, 2)

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        common = {"rowsperstrip": self._strip_rows, "software": False, "metadata": None}
        if self._codec or self._form.masked:
            self._write_by_tifffile(file, packed, common)
        else:
            self._fill(file, write_blank(file, self._needs_bigtiff(), common | self._settings), packed)
        if self._camera:
            self._camera.append_directories(file)

    def _write_by_tifffile(self, file: BinaryIO, packed: Iterable[Any], common: dict[str, Any]) -> None:
        with closing(self._masks), tiff_writer(file, self._needs_bigtiff()) as writer:
            if self._codec:
                strips = self._in_stored_order(packed)
                writer.write(strips, compression=self._codec, predictor=self._predicted, **common, **self._settings)
                next(strips, None)  # tifffile stops at the last strip, and the bands' source has yet to finish
            else:
                offset, _ = writer.write(returnoffset=True, **common, **self._settings)
                self._fill(file, offset, packed)
            if self._form.masked:
                count, rows, columns = self._settings["shape"][:3]
                strips = (strip for page in range(count) for strip in self._masks.strips(page // self._paged))
                writer.write(strips, shape=(count, rows, columns), **common, **_MASK)
