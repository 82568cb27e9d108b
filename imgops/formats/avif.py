"""Reading AVIF: the header by Pillow, the samples by libavif, which keeps 10 and 12 bits."""

import re

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from imgops.formats.shared import pillow
from imgops.formats.shared.protocol import Request
from imgops.formats.shared.samples import orient, upright
from imgops.model import Array, Decoded, Source
from imgops.spec.header import Form, Header


def _require_whole_boxes(data: bytes) -> None:
    position = 0
    while position + 8 <= len(data):
        size = int.from_bytes(data[position : position + 4])
        position += (
            int.from_bytes(data[position + 8 : position + 16]) or 16 if size == 1 else size or len(data) - position
        )
    if position > len(data):
        raise ValueError("it ends inside a box")


def open_source(request: Request) -> Source:
    data = request.read_all()
    _require_whole_boxes(data)
    with pillow.opened(data, AvifImageFile) as image:
        pages, (columns, rows), alpha = getattr(image, "n_frames", 1), image.size, image.mode.endswith("A")
        metadata = pillow.metadata_of(image)
    request.limit((pages, rows, columns))
    # The third byte of each codec configuration says: more than 8 bits, 12 bits, monochrome.
    flags = [match[1][0] for match in re.finditer(rb"av1C\x81.(.)", data[: 1 << 20], re.DOTALL)]
    bits = 8 if not flags[0] & 0x40 else 12 if flags[0] & 0x20 else 10
    colours = 1 if all(each & 0x10 for each in flags) else 3
    form = Form((pages, rows, columns, colours + alpha), "uint8" if bits == 8 else "uint16", alpha=alpha, lossy=True)
    header, orientation = upright(Header(request.name, form, "avif", metadata), not request.options["no_orient"])

    def decode() -> Array:
        samples = imagecodecs.avif_decode(data).reshape(pages, rows, columns, -1)
        if samples.shape[-1] > form.shape[-1]:  # grey that came as RGB
            samples = samples[..., 2:]
        if alpha and bits > 8:  # opaque is the type's full scale
            samples[..., -1] = np.rint(samples[..., -1] * (65535 / (2**bits - 1)))
        return orient(samples, orientation)

    return Decoded(header, decode, data)
