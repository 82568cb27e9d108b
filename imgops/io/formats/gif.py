"""Reads GIF, with each frame as a page. Its blocks are checked here, and Pillow decodes the frames.

After the header, a file is a series of blocks: an image block for each frame, extension blocks with further settings,
and last the trailer, which is one byte that marks the end.
"""

import struct
from typing import NamedTuple

import numpy as np
from PIL import ImageFile
from PIL.GifImagePlugin import GifImageFile

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared import pillow
from imgops.io.formats.shared.reading import ReadRequest, add_durations
from imgops.io.formats.shared.samples import has_colours

_IMAGE, _EXTENSION, _TRAILER = 0x2C, 0x21, 0x3B  # the first byte of each kind of block
_GRAPHIC_CONTROL = 0xF9  # the extension that gives the next frame's duration and transparency
_START_OF_FRAME = bytes([_EXTENSION, _GRAPHIC_CONTROL, 4])  # 4 is the length of that extension's data
_HEADER_BYTES, _IMAGE_DESCRIPTOR_BYTES = 13, 10  # the headers of the file and a frame; a palette may follow either


class _Summary(NamedTuple):
    """What a GIF's blocks say, without decoding any frame."""

    durations: list[float]  # of each frame, in seconds
    has_transparency: bool
    has_coloured_palette: bool
    rows: int  # of the canvas, enlarged to hold every frame
    columns: int
    end: int  # the offset after the trailer


def open_source(request: ReadRequest) -> Source:
    """Open a GIF as RGB or RGBA pages, or under --palette-index as the indices of its only frame."""
    data = request.read_all()
    summary = _scan_blocks(data)
    frames = len(summary.durations)
    size = (frames, summary.rows, summary.columns)
    if data.startswith(_START_OF_FRAME, summary.end):  # ffmpeg's image2pipe puts a trailer after each frame
        raise request.several_images_error()
    request.refuse_image_appended_at(summary.end)
    request.check_pixel_limit(size)
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        # The host program has made Pillow accept broken streams, so another decoder must check this one.
        import imagecodecs

        imagecodecs.gif_decode(data, asrgb=False)

    if request.options.palette_index:
        if frames > 1:
            raise request.unsupported_error("--palette-index on an animated GIF", "leave it out")
        header = Header(request.name, ImageSpec((*size, 1), "uint8"), "gif")
        return LazySource(header, lambda: _decode_indices(data), data)

    has_alpha = summary.has_transparency
    shape = (*size, 4 if has_alpha else 3)
    spec = ImageSpec(shape, "uint8", has_alpha=has_alpha, has_coloured_palette=summary.has_coloured_palette)
    header = Header(request.name, spec, "gif", add_durations(Metadata(), summary.durations))
    return LazySource(header, lambda: pillow.decode_frames(data, GifImageFile, spec), data)


def _decode_indices(data: bytes) -> Array:
    """Decode the palette indices of the first frame."""
    with pillow.open_image(data, GifImageFile) as image:
        return np.asarray(image)


def _scan_blocks(data: bytes) -> _Summary:
    """Walk a GIF's blocks up to its trailer, and raise ValueError if that is missing.

    Pillow would take a file that is cut off between two frames for a shorter animation.
    """
    columns, rows = struct.unpack_from("<HH", data, 6)
    durations = list[float]()
    next_duration = 0.0
    has_transparency = False
    try:
        palette = _read_palette(data, _HEADER_BYTES, flags=data[10])
        has_coloured_palette = has_colours(palette)
        position = _HEADER_BYTES + len(palette)
        while (block_type := data[position]) != _TRAILER:
            if block_type == _IMAGE:
                left, top, width, height, flags = struct.unpack_from("<HHHHB", data, position + 1)
                rows = max(rows, top + height)
                columns = max(columns, left + width)
                durations.append(next_duration)
                next_duration = 0.0
                palette = _read_palette(data, position + _IMAGE_DESCRIPTOR_BYTES, flags)
                has_coloured_palette = has_coloured_palette or has_colours(palette)
                position += _IMAGE_DESCRIPTOR_BYTES + len(palette) + 1  # one more byte sets up the LZW decoder
            elif block_type == _EXTENSION:
                if data[position + 1] == _GRAPHIC_CONTROL:
                    flags, hundredths = struct.unpack_from("<BH", data, position + 3)
                    has_transparency = has_transparency or bool(flags & 1)
                    next_duration = hundredths / 100
                position += 2
            elif block_type:  # a stray zero byte is skipped below
                raise ValueError("a block is of no known kind")

            # Skip the block's data. It comes in pieces that each start with their length, and ends with an empty one.
            while data[position]:
                position += data[position] + 1
            position += 1
    except (IndexError, struct.error):
        raise ValueError("it ends before its trailer") from None
    return _Summary(durations, has_transparency, has_coloured_palette, rows, columns, position + 1)


def _read_palette(data: bytes, offset: int, flags: int) -> bytes:
    """Return the RGB triples of the palette at this offset. `flags` say whether there is one, and how long it is."""
    entries = 2 << (flags & 7) if flags & 0x80 else 0
    return data[offset : offset + 3 * entries]
