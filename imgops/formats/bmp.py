"""BMP: palettes and run lengths by Pillow, bit masks by imagecodecs."""

import struct

import imagecodecs
import numpy as np

from imgops.formats.shared.protocol import Request, Target, WholeEncoder
from imgops.formats.shared.samples import Palette
from imgops.model import Array, Decoded, Encoder, Source
from imgops.spec.header import Form, Header, Metadata

_PLAIN, _RLE8, _RLE4, _MASKS = range(4)
_OS2_HEADER = 12


def _indices(data: bytes, start: int, size: int) -> Array:
    from PIL.BmpImagePlugin import BmpImageFile

    from imgops.formats.shared import pillow

    # Pillow takes a grey palette to mean 8 bits a pixel, or 1, so it is shown a coloured one.
    with pillow.opened(data[:start] + (b"\1\2" * size)[:size] + data[start + size :], BmpImageFile) as image:
        return np.asarray(image)


def _direct(data: bytes, form: Form, header_size: int, bits: int) -> Array:
    if header_size != _OS2_HEADER and (bits == 24 or form.alpha or data[30] == _MASKS):
        return imagecodecs.bmp_decode(data)[..., : form.shape[-1]]
    from PIL.BmpImagePlugin import BmpImageFile

    from imgops.formats.shared import pillow

    return pillow.decode_frames(data, BmpImageFile, form)


def open_source(request: Request) -> Source:
    data = request.read_all()
    offset, header_size = struct.unpack_from("<II", data, 10)
    compression = across = down = used = 0
    if header_size == _OS2_HEADER:
        columns, rows, bits = struct.unpack_from("<HHxxH", data, 18)
    else:
        columns, rows, bits, compression, across, down, used = struct.unpack_from("<iixxHIxxxxiiI", data, 18)
    rows = abs(rows)
    request.limit((1, rows, max(columns, 0)))
    if compression > _MASKS or bits not in (1, 4, 8, 16, 24, 32):
        raise request.unsupported(f"BMP of {bits} bits with compression {compression}")
    packed = compression in (_RLE8, _RLE4)
    if len(data) < (int.from_bytes(data[2:6], "little") if packed else offset + -(-columns * bits // 32) * 4 * rows):
        raise ValueError("it is shorter than its header says")
    metadata = Metadata((across / 100, down / 100), "cm") if min(across, down) > 0 else Metadata()
    if bits > 8:
        alpha = compression == _MASKS and header_size >= 56 and any(data[66:70])
        form = Form((1, rows, columns, 3 + alpha), "uint8", alpha=alpha)
        return Decoded(Header(request.name, form, "bmp", metadata), lambda: _direct(data, form, header_size, bits))
    start, entry = 14 + header_size, 3 if header_size == _OS2_HEADER else 4
    size = min(used or 2**bits, (offset - start) // entry) * entry
    if request.options["palette_index"]:
        form = Form((1, rows, columns, 1), "uint8")
        return Decoded(Header(request.name, form, "bmp", metadata), lambda: _indices(data, start, size))
    palette = Palette.of(np.frombuffer(data, np.uint8, size, start).reshape(-1, entry)[:, 2::-1])
    header = Header(request.name, palette.form(rows, columns), "bmp", metadata)
    return Decoded(header, lambda: palette.expand(_indices(data, start, size)))


def encoder(target: Target) -> Encoder:
    dpi = target.metadata.dpi or (0, 0)
    per_metre = [round(dots / 0.0254) if dots < 5e7 else 0 for dots in dpi]

    def encode(pages: Array) -> list[bytes | memoryview]:
        samples = pages[0]
        if samples.shape[-1] == 2:  # BMP has alpha only with colour
            samples = np.ascontiguousarray(samples[..., [0, 0, 0, 1]])
        data = imagecodecs.bmp_encode(samples[..., 0] if samples.shape[-1] == 1 else samples)
        return [bytes(data[:38]), struct.pack("<ii", *per_metre), memoryview(data)[46:]]

    return WholeEncoder(target.form, encode, target.form.nbytes)
