"""Reading AVIF: the header by Pillow, the samples by libavif, which keeps 10 and 12 bits."""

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
from imgops.io.formats.shared import heif, pillow
from imgops.io.formats.shared.boxes import end_of_first_file, first_boxes, nested_box
from imgops.io.formats.shared.metadata import with_durations
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import declared_bits, orient, upright, with_plain_alpha
from imgops.io.formats.shared.threaded import DecodedOnThreads

_MORE_THAN_8_BITS, _12_BITS, _MONOCHROME = 0x40, 0x20, 0x10  # in the third byte of the codec's configuration
_PICTURES = (b"av01", b"grid")  # kinds of item
_LAYER_PROPERTIES = (b"a1lx", b"a1op", b"lsel")  # the sizes of a progressive picture's layers, and which to show
# libavif's words for a sound file that has a feature which it lacks, such as an overlay of several pictures.
_LACKS_FEATURE = re.compile(r"Not implemented|Missing or empty image item|Unsupported depth|No codec available")


@contextmanager
def _telling_unsupported_from_damaged(is_layered: bool) -> Iterator[None]:
    """Keep libavif's failures from being called damage where the file may well be sound."""
    try:
        yield
    except (RuntimeError, SyntaxError) as error:  # how imagecodecs and Pillow pass them on
        if lacking := _LACKS_FEATURE.search(str(error)):
            raise NotImplementedError(f"libavif says: {lacking[0]}") from None
        if is_layered and "Truncated data" not in str(error):
            raise NotImplementedError("it has layers that libavif cannot decode") from None
        raise


def _decode(data: bytes, stored: ImageSpec, is_layered: bool, threads: int) -> Array:
    """Decode all pages. A layered picture is decoded up to the layer that it selects, or to its last."""
    try:
        return imagecodecs.avif_decode(data, numthreads=threads)
    except imagecodecs.AvifError:
        # imagecodecs decodes by libaom and Pillow by dav1d, and each fails on some layered files that the other reads.
        if not is_layered or stored.dtype != "uint8":  # Pillow gives only 8 bits
            raise
        return pillow.decode_frames(data, AvifImageFile, stored)


def _bits_and_colours(data: bytes, properties: heif.Properties) -> tuple[int, int]:
    """Return the main picture's bit depth and number of colours. A thumbnail or gain map may have others."""
    own = dict(properties)
    if b"av1C" in own:
        flags = [own[b"av1C"][2]]
    elif b"pixi" in own:  # a grid of tiles
        colours, bits = own[b"pixi"][4:6]
        return bits, 1 if colours < 3 else 3
    else:  # a sequence has the codec's configuration in its tracks
        flags = [match[1][0] for match in re.finditer(rb"av1C\x81.(.)", data[: 1 << 20], re.DOTALL)]
    bits = 8 if not flags[0] & _MORE_THAN_8_BITS else 12 if flags[0] & _12_BITS else 10
    return bits, 1 if all(each & _MONOCHROME for each in flags) else 3


def _durations(data: bytes, pages: int) -> list[float]:
    """Return how many seconds each frame of a sequence is shown, by its first track's table of times."""
    media = nested_box(data, b"moov", b"trak", b"mdia")
    media_header, runs = nested_box(media, b"mdhd"), nested_box(media, b"minf", b"stbl", b"stts")[8:]
    has_long_dates = media_header[0] == 1
    [ticks_a_second] = struct.unpack_from(">I", media_header, 20 if has_long_dates else 12)
    ticks = chain.from_iterable(repeat(each, frames) for frames, each in struct.iter_unpack(">II", runs))
    seconds = [each / ticks_a_second for each in islice(ticks, pages)] if ticks_a_second else []
    return seconds if len(seconds) == pages else []


def _open_main_picture(request: ReadRequest, data: bytes) -> Source:
    properties = heif.primary_properties(data)
    is_layered = any(kind in _LAYER_PROPERTIES for kind, _ in heif.all_properties(data))
    with _telling_unsupported_from_damaged(is_layered), pillow.opened(data, AvifImageFile) as image:
        pages, (columns, rows), alpha = getattr(image, "n_frames", 1), image.size, image.mode.endswith("A")
        metadata = heif.with_colour(pillow.metadata_of(image), properties)
    request.limit((pages, rows, columns))
    if pages > 1:
        metadata = with_durations(metadata, _durations(data, pages))
    bits, colours = _bits_and_colours(data, [] if pages > 1 else properties)
    down, across = heif.clean_aperture(properties, rows, columns)
    shape = pages, down.stop - down.start, across.stop - across.start, colours + alpha
    dtype = "uint8" if bits == 8 else "uint16"
    spec = ImageSpec(shape, dtype, alpha=alpha, lossy=True, bits=declared_bits(bits, dtype))
    header, orientation = upright(Header(request.name, spec, "avif", metadata), not request.options.no_orient)

    def decode(threads: int) -> Array:
        with _telling_unsupported_from_damaged(is_layered):
            samples = _decode(data, spec._replace(shape=(pages, rows, columns, 3 + alpha)), is_layered, threads)
        samples = samples.reshape(pages, rows, columns, -1)[:, down, across]
        if samples.shape[-1] > spec.shape[-1]:  # grey that came as RGB
            samples = samples[..., 2:]
        return orient(with_plain_alpha(samples, bits) if alpha else samples, orientation)

    return DecodedOnThreads(header, decode, data)


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    request.refuse_image_at(end_of_first_file(data))
    is_sequence = b"moov" in first_boxes(data)  # whose items are only stills of it
    further = [] if is_sequence else heif.further_pictures(data, _PICTURES)
    if not further:
        return _open_main_picture(request, data)
    from imgops.io.formats.concatenated import open_stack

    def open_page(page: int) -> Source:
        # libavif decodes only the main picture, so each of a collection is made that in turn.
        return _open_main_picture(request, heif.with_primary_item(data, further[page - 1]) if page else data)

    return open_stack(request, 1 + len(further), open_page)
