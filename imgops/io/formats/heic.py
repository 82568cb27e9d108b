"""Reading HEIC, by libheif through pillow-heif. It crops and turns a picture as the file says."""

from typing import Any

import numpy as np
import pillow_heif

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared import heif
from imgops.io.formats.shared.boxes import end_of_first_file, first_boxes
from imgops.io.formats.shared.metadata import with_exif
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import declared_bits, orient, with_plain_alpha

_UNDOING = {6: 8, 8: 6}  # every other orientation undoes itself


def _samples(image: Any) -> Array:
    try:
        samples = np.array(image, copy=True)
    except (SyntaxError, RuntimeError) as error:  # another codec, or one of libheif's limits
        raise NotImplementedError(str(error).strip()) from None
    samples = np.atleast_3d(samples)
    if not image.has_alpha:
        return samples
    return with_plain_alpha(samples, image.info["bit_depth"], image.premultiplied_alpha)


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    request.refuse_image_at(end_of_first_file(data))
    if b"moov" in first_boxes(data):
        raise request.unsupported("a HEIC sequence", "convert its frames to PNG or TIFF")
    # libheif makes up the tiles that it cannot decode. A whole one ends in a stop bit, so never in a zero byte.
    if any(end > len(data) or not data[end - 1] for end in heif.item_ends(data, b"hvc1")):
        raise ValueError("its pixels end early")
    every = list(pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False))
    images = request.pick(every, lambda image: (image.size, image.mode, image.info["bit_depth"]))
    first, properties = images[0], heif.primary_properties(data)
    (columns, rows), info = first.size, first.info
    request.limit((len(images), rows, columns))
    # HEIC's own boxes turn the picture. EXIF's orientation only repeats them.
    kept = heif.orientation(properties) if request.options.no_orient else 1
    if kept > 4:
        rows, columns = columns, rows
    metadata = with_exif(Metadata(icc=info.get("icc_profile"), xmp=info.get("xmp")), info["exif"])
    metadata = heif.with_colour(metadata, properties)._replace(orientation=kept)
    channels = (3 if first.mode.startswith("RGB") else 1) + first.has_alpha
    dtype = "uint8" if info["bit_depth"] <= 8 else "uint16"
    bits = declared_bits(info["bit_depth"], dtype)
    spec = ImageSpec((len(images), rows, columns, channels), dtype, alpha=first.has_alpha, lossy=True, bits=bits)

    def decode() -> Array:
        return orient(np.stack([_samples(image) for image in images]), _UNDOING.get(kept, kept))

    return LazySource(Header(request.name, spec, "heic", metadata), decode, data)
