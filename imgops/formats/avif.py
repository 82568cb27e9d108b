"""Reading AVIF: the header by Pillow, the samples by libavif, which keeps 10 and 12 bits."""

import re

import imagecodecs
from PIL.AvifImagePlugin import AvifImageFile

from imgops.formats.shared import heif, pillow
from imgops.formats.shared.request import Request
from imgops.formats.shared.samples import orient, upright, with_plain_alpha
from imgops.formats.shared.threaded import DecodedOnThreads
from imgops.model import Array, Source
from imgops.spec.header import Form, Header


def open_source(request: Request) -> Source:
    data = request.read_all()
    properties = heif.primary_properties(data)
    with pillow.opened(data, AvifImageFile) as image:
        pages, (columns, rows), alpha = getattr(image, "n_frames", 1), image.size, image.mode.endswith("A")
        metadata = heif.with_colour(pillow.metadata_of(image), properties)
    request.limit((pages, rows, columns))
    # The third byte of each codec configuration says: more than 8 bits, 12 bits, monochrome.
    flags = [match[1][0] for match in re.finditer(rb"av1C\x81.(.)", data[: 1 << 20], re.DOTALL)]
    bits = 8 if not flags[0] & 0x40 else 12 if flags[0] & 0x20 else 10
    colours = 1 if all(each & 0x10 for each in flags) else 3
    down, across = heif.clean_aperture(properties, rows, columns)
    shape = pages, down.stop - down.start, across.stop - across.start, colours + alpha
    form = Form(shape, "uint8" if bits == 8 else "uint16", alpha=alpha, lossy=True)
    header, orientation = upright(Header(request.name, form, "avif", metadata), not request.options["no_orient"])

    def decode(threads: int) -> Array:
        samples = imagecodecs.avif_decode(data, numthreads=threads).reshape(pages, rows, columns, -1)[:, down, across]
        if samples.shape[-1] > form.shape[-1]:  # grey that came as RGB
            samples = samples[..., 2:]
        return orient(with_plain_alpha(samples, bits) if alpha else samples, orientation)

    return DecodedOnThreads(header, decode, data)
