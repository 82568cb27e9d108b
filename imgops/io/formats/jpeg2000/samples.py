"""What a JPEG 2000's components mean: their order, alpha, a palette, inks or chroma."""

import struct

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import ImageSpec
from imgops.io.formats.jpeg2000.codestream import Codestream
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import Palette, cmyk_to_rgb, declared_bits, scale_bits, with_plain_alpha

UNKNOWN, CMYK, SRGB, GREY, SYCC = 0, 12, 16, 17, 18  # colour spaces
_COLOUR, _ALPHA, _PREMULTIPLIED = range(3)  # kinds of channel
_FROM_YCC = ((1, 1, 1), (0, -0.344136, 1.772), (1.402, -0.714136, 0))

Boxes = dict[bytes, memoryview]


def _channel_order(request: ReadRequest, header: Boxes, count: int) -> tuple[list[int], int]:
    """The components as colours in their order, then those of no stated kind, then alpha; and the last one's kind."""
    if b"cdef" not in header:
        return list(range(count)), _COLOUR
    stated = {index: (kind, colour) for index, kind, colour in struct.iter_unpack(">HHH", header[b"cdef"][2:])}
    alphas = [index for index, (kind, _) in stated.items() if kind in (_ALPHA, _PREMULTIPLIED)]
    colours = sorted((index for index, (kind, _) in stated.items() if kind == _COLOUR), key=lambda i: stated[i][1])
    if len(alphas) > 1:
        raise request.unsupported("JPEG 2000 with an alpha for each colour")
    if max(stated, default=0) >= count:
        raise ValueError("it describes a component that it lacks")
    others = sorted(set(range(count)) - {*colours, *alphas})
    return colours + others + alphas, stated[alphas[0]][0] if alphas and count > 1 else _COLOUR


def _palette(request: ReadRequest, header: Boxes, stream: Codestream) -> Palette:
    entries, count = struct.unpack_from(">HB", header[b"pclr"])
    mapping = list(struct.iter_unpack(">HBB", header.get(b"cmap", b"")))
    order, last = _channel_order(request, header, count)
    plain = mapping == [(0, 1, column) for column in range(count)] and set(header[b"pclr"][3 : 3 + count]) == {7}
    if not plain or stream.shape[-1] > 1 or stream.signed or last == _PREMULTIPLIED or count - last not in (1, 3):
        raise request.unsupported("this kind of JPEG 2000 palette", "use --palette-index")
    table = np.frombuffer(header[b"pclr"], np.uint8, entries * count, 3 + count).reshape(entries, count)[:, order]
    return Palette.of(table[:, : count - last], table[:, -1].tolist() if last else ())


class Samples:
    def __init__(self, request: ReadRequest, header: Boxes, space: int, stream: Codestream) -> None:
        if space not in (UNKNOWN, CMYK, SRGB, GREY, SYCC):
            raise request.unsupported(f"JPEG 2000's colour space {space}")
        rows, columns, count = stream.shape
        if count < {CMYK: 4, SYCC: 3}.get(space, 1):
            raise request.unsupported(f"JPEG 2000 in CMYK or sYCC with {count} components")
        self._space, self._stream, self._indexed = space, stream, b"pclr" in header
        self._order, self._last = _channel_order(request, {} if self._indexed else header, count)
        if stream.signed and (self._last or space in (CMYK, SYCC)):
            raise request.unsupported("signed JPEG 2000 with alpha, inks or chroma")
        expands = self._indexed and not request.options.palette_index
        self._palette = _palette(request, header, stream) if expands else None
        bits = None if self._indexed else declared_bits(stream.bits, stream.dtype)
        spec = ImageSpec((1, rows, columns, count - (space == CMYK)), stream.dtype, alpha=bool(self._last), bits=bits)
        self.spec = (self._palette.spec(rows, columns) if self._palette else spec)._replace(lossy=stream.lossy)

    def true(self, stored: Array) -> Array:
        if self._indexed:
            return self._palette.expand(stored[..., 0]) if self._palette else stored
        samples, bits = stored if self._order == sorted(self._order) else stored[..., self._order], self._stream.bits
        top = 2**bits - 1
        if self._space == CMYK:
            samples = np.concatenate([cmyk_to_rgb(samples, top), samples[..., 4:]], axis=-1)
        elif self._space == SYCC and not self._stream.subsampled:
            centred = samples[..., :3] - np.array([0, top // 2 + 1, top // 2 + 1], np.float32)
            samples[..., :3] = np.rint(centred @ np.array(_FROM_YCC, np.float32)).clip(0, top)
        if bits in (1, 2, 4) and not self._stream.signed:
            samples, bits = scale_bits(samples, bits), 8
        return with_plain_alpha(samples, bits, self._last == _PREMULTIPLIED) if self._last else samples
