"""Reading GIF, by Pillow."""

import struct
from typing import NamedTuple

import numpy as np
from PIL import ImageFile
from PIL.GifImagePlugin import GifImageFile

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import LazySource, Source
from imgops.io.formats.shared import pillow
from imgops.io.formats.shared.metadata import with_durations
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import has_colours

_IMAGE, _EXTENSION, _TRAILER, _GRAPHIC_CONTROL = 0x2C, 0x21, 0x3B, 0xF9
_START_OF_FRAME = bytes([_EXTENSION, _GRAPHIC_CONTROL, 4])


class Outline(NamedTuple):
    durations: list[float]  # of each frame, in seconds
    transparent: bool
    coloured: bool
    rows: int
    columns: int
    end: int  # the offset after the trailer


def _outline(data: bytes) -> Outline:
    """Walk the blocks to the trailer. Pillow would take a file cut between frames for a shorter one."""
    durations, next_duration, transparent, coloured = list[float](), 0.0, False, False
    columns, rows = struct.unpack_from("<HH", data, 6)

    def past_palette(position: int, flags: int) -> int:
        nonlocal coloured
        palette = data[position : position + (6 << (flags & 7) if flags & 0x80 else 0)]
        coloured = coloured or has_colours(palette)
        return position + len(palette)

    try:
        position = past_palette(13, data[10])
        while (kind := data[position]) != _TRAILER:
            if kind == _IMAGE:
                left, top, width, height, flags = struct.unpack_from("<HHHHB", data, position + 1)
                rows, columns = max(rows, top + height), max(columns, left + width)
                durations.append(next_duration)
                next_duration = 0.0
                position = past_palette(position + 10, flags) + 1
            elif kind == _EXTENSION:
                if data[position + 1] == _GRAPHIC_CONTROL:  # it describes the next frame
                    flags, hundredths = struct.unpack_from("<BH", data, position + 3)
                    transparent, next_duration = transparent or bool(flags & 1), hundredths / 100
                position += 2
            elif kind:
                raise ValueError("a block is of no known kind")
            while data[position]:
                position += data[position] + 1
            position += 1
    except (IndexError, struct.error):
        raise ValueError("it ends before its trailer") from None
    return Outline(durations, transparent, coloured, rows, columns, position + 1)


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    durations, alpha, coloured, rows, columns, end = _outline(data)
    frames = len(durations)
    if data.startswith(_START_OF_FRAME, end):  # ffmpeg's image2pipe puts a trailer after each frame
        raise request.several_images()
    request.refuse_image_at(end)
    request.limit((frames, rows, columns))
    if ImageFile.LOAD_TRUNCATED_IMAGES:  # the host program has told Pillow to pass over a broken stream
        import imagecodecs

        imagecodecs.gif_decode(data, asrgb=False)
    if not request.options.palette_index:
        spec = ImageSpec((frames, rows, columns, 3 + alpha), "uint8", alpha=alpha, coloured_palette=coloured)
        header = Header(request.name, spec, "gif", with_durations(Metadata(), durations))
        return LazySource(header, lambda: pillow.decode_frames(data, GifImageFile, spec), data)
    if frames > 1:
        raise request.unsupported("--palette-index on an animated GIF", "leave it out")

    def indices() -> Array:
        with pillow.opened(data, GifImageFile) as image:
            return np.asarray(image)

    return LazySource(Header(request.name, ImageSpec((1, rows, columns, 1), "uint8"), "gif"), indices, data)
