"""Reads AVIF: the header with Pillow, and the samples with imagecodecs, which keeps 10 and 12 bits.

Both use libavif. A file has a primary image, which viewers show. It may also be a sequence (an animation) or a
collection (several still images), whose frames or images are read as pages. `isobmff` explains boxes and items.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat

import imagecodecs
from PIL.AvifImagePlugin import AvifImageFile

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec
from imgops.core.source import Source
from imgops.io.formats.shared import isobmff, pillow
from imgops.io.formats.shared.reading import ReadRequest, add_durations
from imgops.io.formats.shared.samples import apply_orientation, declared_bits, normalise_alpha, orient_header
from imgops.io.formats.shared.sources import ThreadedLazySource

_HIGH_BIT_DEPTH, _TWELVE_BITS, _MONOCHROME = 0x40, 0x20, 0x10  # flags in the third byte of av1C, AV1's settings box
_AV1C_FLAGS = rb"av1C\x81.(.)"  # finds that byte
_AV1C_SEARCH_BYTES = 1 << 20
_IMAGE_ITEM_TYPES = (b"av01", b"grid")  # an image coded with AV1, and one put together from tiles
# A layered image is coded in several steps of rising quality. These give the layers' sizes, and which layer to show.
_LAYER_PROPERTIES = (b"a1lx", b"a1op", b"lsel")
# libavif's messages for a valid file with a feature that it lacks, such as an overlay of several images.
_MISSING_FEATURE = re.compile(r"Not implemented|Missing or empty image item|Unsupported depth|No codec available")


def open_source(request: ReadRequest) -> Source:
    """Open an AVIF still image, sequence or collection of images."""
    data = request.read_all()
    request.refuse_image_appended_at(isobmff.end_of_first_file(data))
    is_sequence = b"moov" in isobmff.boxes_by_type(data)  # a sequence's items are only stills from the animation
    further_ids = [] if is_sequence else isobmff.find_further_images(data, _IMAGE_ITEM_TYPES)
    if not further_ids:
        return _open_primary_image(request, data)
    from imgops.io.formats.concatenated import open_stack

    def open_page(page: int) -> Source:
        # libavif decodes only the primary image, so each image of a collection is made the primary one in turn.
        page_data = isobmff.replace_primary_item(data, further_ids[page - 1]) if page else data
        return _open_primary_image(request, page_data)

    return open_stack(request, 1 + len(further_ids), open_page)


def _open_primary_image(request: ReadRequest, data: bytes) -> Source:
    """Open a file's primary image or its sequence, cropped to the clean aperture (the area without padding)."""
    properties = isobmff.primary_properties(data)
    is_layered = any(box_type in _LAYER_PROPERTIES for box_type, _ in isobmff.all_properties(data))
    with _report_missing_features(is_layered), pillow.open_image(data, AvifImageFile) as image:
        pages = getattr(image, "n_frames", 1)
        columns, rows = image.size
        has_alpha = image.mode.endswith("A")
        metadata = isobmff.add_colour_space(pillow.read_metadata(image), properties)
    request.check_pixel_limit((pages, rows, columns))
    if pages > 1:
        metadata = add_durations(metadata, _read_durations(data, pages))

    bits, colours = _read_depth_and_colours(data, [] if pages > 1 else properties)
    dtype = "uint8" if bits == 8 else "uint16"
    row_crop, column_crop = isobmff.clean_aperture(properties, rows, columns)
    channels = colours + 1 if has_alpha else colours
    shape = (pages, row_crop.stop - row_crop.start, column_crop.stop - column_crop.start, channels)
    spec = ImageSpec(shape, dtype, has_alpha=has_alpha, lossy=True, bits=declared_bits(bits, dtype))
    header, orientation = orient_header(Header(request.name, spec, "avif", metadata), not request.options.no_orient)

    def decode(threads: int) -> Array:
        uncropped_rgb = spec._replace(shape=(pages, rows, columns, 4 if has_alpha else 3))
        with _report_missing_features(is_layered):
            samples = _decode_pages(data, uncropped_rgb, is_layered, threads)
        samples = samples.reshape(pages, rows, columns, -1)[:, row_crop, column_crop]
        if samples.shape[-1] > channels:  # grey was decoded as RGB, so drop two of its three copies
            samples = samples[..., 2:]
        if has_alpha:
            samples = normalise_alpha(samples, bits)
        return apply_orientation(samples, orientation)

    return ThreadedLazySource(header, decode, data)


@contextmanager
def _report_missing_features(is_layered: bool) -> Iterator[None]:
    """Turn libavif's errors into NotImplementedError where the file may well be valid, so it is not called damaged."""
    try:
        yield
    except (RuntimeError, SyntaxError) as error:  # how imagecodecs and Pillow pass them on
        if missing := _MISSING_FEATURE.search(str(error)):
            raise NotImplementedError(f"libavif says: {missing[0]}") from None
        if is_layered and "Truncated data" not in str(error):
            raise NotImplementedError("it has layers that libavif cannot decode") from None
        raise


def _decode_pages(data: bytes, uncropped_rgb: ImageSpec, is_layered: bool, threads: int) -> Array:
    """Decode all pages. A layered image is decoded up to the layer that it selects, or to its last."""
    try:
        return imagecodecs.avif_decode(data, numthreads=threads)
    except imagecodecs.AvifError:
        # imagecodecs decodes by libaom and Pillow by dav1d, and each fails on some layered files that the other reads.
        if not is_layered or uncropped_rgb.dtype != "uint8":  # Pillow gives only 8 bits
            raise
        return pillow.decode_frames(data, AvifImageFile, uncropped_rgb)


def _read_depth_and_colours(data: bytes, properties: isobmff.ItemProperties) -> tuple[int, int]:
    """Return the bit depth and number of colour channels of the image that has these properties, or of a sequence."""
    by_type = dict(properties)
    if b"av1C" in by_type:
        codec_flags = [by_type[b"av1C"][2]]
    elif b"pixi" in by_type:  # a grid of tiles has no av1C of its own
        channels, bits = by_type[b"pixi"][4:6]  # the pixel information box: its channel count, and the first's depth
        return bits, 1 if channels < 3 else 3
    else:  # a sequence has an av1C in each of its tracks
        codec_flags = [match[1][0] for match in re.finditer(_AV1C_FLAGS, data[:_AV1C_SEARCH_BYTES], re.DOTALL)]

    bits = 8
    if codec_flags[0] & _HIGH_BIT_DEPTH:
        bits = 12 if codec_flags[0] & _TWELVE_BITS else 10
    is_grey = all(flags & _MONOCHROME for flags in codec_flags)
    return bits, 1 if is_grey else 3


def _read_durations(data: bytes, pages: int) -> list[float]:
    """Return each frame's duration in seconds, or nothing if the sequence's first track does not time them all."""
    media = isobmff.nested_box(data, b"moov", b"trak", b"mdia")
    media_header = isobmff.nested_box(media, b"mdhd")
    time_table = isobmff.nested_box(media, b"minf", b"stbl", b"stts")[8:]  # after its version and count
    has_long_dates = media_header[0] == 1
    [ticks_per_second] = struct.unpack_from(">I", media_header, 20 if has_long_dates else 12)

    runs = struct.iter_unpack(">II", time_table)  # a number of frames, and the ticks for which each is shown
    if not ticks_per_second:
        return []
    ticks_by_frame = chain.from_iterable(repeat(ticks, frames) for frames, ticks in runs)
    seconds = [ticks / ticks_per_second for ticks in islice(ticks_by_frame, pages)]
    return seconds if len(seconds) == pages else []
