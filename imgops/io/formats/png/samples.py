"""What a PNG's stored samples mean: palette indices, a transparent colour, or fewer bits than 8."""

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import ImageSpec
from imgops.io.formats.png.chunks import Layout, palette_of, transparency_key
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import Palette, key_as_alpha, scale_bits


class Samples:
    def __init__(self, request: ReadRequest, layout: Layout, chunks: dict[bytes, bytes]) -> None:
        request.limit((1, layout.height, layout.width))
        self.layout, self._key, self._palette = layout, transparency_key(layout, chunks), None
        shape = 1, layout.height, layout.width, layout.channels + bool(self._key)
        self.spec = ImageSpec(shape, "uint16" if layout.depth == 16 else "uint8", alpha=shape[-1] in (2, 4))
        if layout.colour_type == 3 and not request.options.palette_index:
            colours = np.frombuffer(palette_of(chunks), np.uint8).reshape(-1, 3)
            self._palette = Palette.of(colours, chunks.get(b"tRNS", b""))
            self.spec = self._palette.spec(layout.height, layout.width)

    def true(self, stored: Array) -> Array:
        if self.layout.colour_type == 3:
            return self._palette.expand(stored[..., 0]) if self._palette else stored
        if self._key:
            stored = key_as_alpha(stored, self._key, 2**self.layout.depth - 1)
        return scale_bits(stored, self.layout.depth)

    def alike(self, other: "Samples") -> bool:
        """Whether the same stored bytes are the same valid samples in both. An index may lie past its palette."""
        return (self.layout, self._key) == (other.layout, other._key) and not (self._palette or other._palette)
