"""Reads HEIC with libheif, through pillow-heif. The library itself crops and rotates an image as the file says.

`isobmff` explains the boxes, items and properties that such a file consists of.
"""

from typing import Any

import numpy as np
import pillow_heif

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared import isobmff
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import TRANSPOSING_ORIENTATIONS, apply_orientation, declared_bits, normalise_alpha
from imgops.io.metadata.exif_xmp import merge_exif

_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # every other EXIF orientation is its own inverse


def open_source(request: ReadRequest) -> Source:
    """Open a HEIC file, with each of its images as a page."""
    data = request.read_all()
    _require_whole_still_images(request, data)
    all_images = list(pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False))
    images = request.select_pages(all_images, lambda image: (image.size, image.mode, image.info["bit_depth"]))
    first = images[0]
    properties = isobmff.primary_properties(data)
    columns, rows = first.size
    request.check_pixel_limit((len(images), rows, columns))

    # HEIC's own properties give the orientation, and EXIF only repeats it. Under --no-orient, libheif's work is undone.
    unapplied_orientation = isobmff.exif_orientation(properties) if request.options.no_orient else 1
    if unapplied_orientation in TRANSPOSING_ORIENTATIONS:
        rows, columns = columns, rows

    info = first.info
    metadata = merge_exif(Metadata(icc=info.get("icc_profile"), xmp=info.get("xmp")), info["exif"])
    metadata = isobmff.add_colour_space(metadata, properties)._replace(orientation=unapplied_orientation)
    colours = 3 if first.mode.startswith("RGB") else 1
    shape = (len(images), rows, columns, colours + 1 if first.has_alpha else colours)
    dtype = "uint8" if info["bit_depth"] <= 8 else "uint16"
    spec = ImageSpec(shape, dtype, has_alpha=first.has_alpha, lossy=True, bits=declared_bits(info["bit_depth"], dtype))

    def decode() -> Array:
        pages = np.stack([_decode_image(image) for image in images])
        return apply_orientation(pages, _INVERSE_ORIENTATIONS.get(unapplied_orientation, unapplied_orientation))

    return LazySource(Header(request.name, spec, "heic", metadata), decode, data)


def _require_whole_still_images(request: ReadRequest, data: bytes) -> None:
    """Raise if the file is followed by another image, is a sequence (a video), or lacks the end of an image or tile."""
    request.refuse_image_appended_at(isobmff.end_of_first_file(data))
    if b"moov" in isobmff.boxes_by_type(data):
        raise request.unsupported_error("a HEIC sequence", "convert its frames to PNG or TIFF with another program")
    # libheif invents the pixels that it cannot decode. An hvc1 item is an image or tile coded with HEVC, whose data
    # ends with a bit of 1, and so never with a zero byte.
    if any(end > len(data) or not data[end - 1] for end in isobmff.item_end_offsets(data, b"hvc1")):
        raise ValueError("its pixels end early")


def _decode_image(image: Any) -> Array:
    """Decode one of pillow-heif's images to rows, columns and channels, with no premultiplied alpha."""
    try:
        samples = np.array(image, copy=True)
    except (SyntaxError, RuntimeError) as error:  # another codec, or one of libheif's limits
        raise NotImplementedError(str(error).strip()) from None
    samples = np.atleast_3d(samples)
    if not image.has_alpha:
        return samples
    return normalise_alpha(samples, image.info["bit_depth"], image.premultiplied_alpha)
