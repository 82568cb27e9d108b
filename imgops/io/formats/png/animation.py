"""Decodes an animated PNG (APNG). Each page is the whole canvas, as a player shows it during one frame.

The acTL (animation control) chunk counts the frames. An fcTL (frame control) chunk gives a frame's rectangle and
duration, whether it is blended over the canvas or replaces it, and how it is disposed of afterwards. Its pixels are in
the fdAT (frame data) chunks that follow. The default image, which is the ordinary PNG image in the IDAT chunks, is
either the first frame or not a part of the animation.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.png.chunks import INDEXED
from imgops.io.formats.png.rows import PngSampleConverter, decode_image
from imgops.io.formats.shared.reading import ReadRequest

# What happens to a frame's region afterwards: it stays, becomes transparent, or is restored to what it was before.
_KEEP, _CLEAR, _RESTORE = range(3)
_SEQUENCE_NUMBER_BYTES = 4  # at the start of each fcTL and fdAT


class _Frame(NamedTuple):
    """One frame of an animation."""

    region: tuple[slice, slice]  # its rows and columns on the canvas
    disposal: int  # _KEEP, _CLEAR or _RESTORE
    is_blended: bool  # drawn over the canvas by its alpha; otherwise it replaces its region
    duration: float  # in seconds
    compressed: list[memoryview]  # the data of its fdAT chunks; empty if it is the default image


def _parse_frame_control(fields: memoryview, rows: int, columns: int) -> _Frame:
    """Return the frame that an fcTL chunk describes, as yet without pixels, on a canvas of this size."""
    width, height, left, top, ticks, ticks_a_second, disposal, blend = struct.unpack(">IIIIHHBB", fields)
    if left + width > columns or top + height > rows or not width * height:
        raise ValueError("a frame lies outside the image")
    duration = ticks / (ticks_a_second or 100)  # the standard reads 0 as 100
    return _Frame(np.s_[top : top + height, left : left + width], disposal, bool(blend), duration, compressed=[])


def _parse_frames(chunks: list[tuple[bytes, memoryview | None]], count: int, rows: int, columns: int) -> list[_Frame]:
    """Group the fcTL and fdAT chunks into frames. Raise ValueError unless they are `count` whole frames in order."""
    frames: list[_Frame] = []
    numbered_chunks = [(kind, body) for kind, body in chunks if body is not None]
    for sequence_number, (kind, body) in enumerate(numbered_chunks):
        if int.from_bytes(body[:_SEQUENCE_NUMBER_BYTES]) != sequence_number:
            raise ValueError("its frames are out of order")
        if kind == b"fdAT":
            frames[-1].compressed.append(body[_SEQUENCE_NUMBER_BYTES:])
        else:
            frames.append(_parse_frame_control(body[_SEQUENCE_NUMBER_BYTES:], rows, columns))
    if len(frames) != count or not all(frame.compressed for frame in frames[1:]):
        raise ValueError("frames are missing")
    return frames


def _shows_empty_canvas(frames: list[_Frame], rows: int, columns: int) -> bool:
    """Return whether some page may show a part of the canvas that no frame covers, which is transparent."""
    if any(frame.disposal == _CLEAR for frame in frames[:-1]):
        return True
    return bool(frames) and (frames[0].disposal == _RESTORE or frames[0].region != np.s_[0:rows, 0:columns])


def _blend_over(foreground: Array, background: Array) -> Array:
    """Composite one image over another. Both have alpha as their last channel, and neither is premultiplied."""
    full_scale = np.iinfo(foreground.dtype).max
    front_weight = foreground[..., -1:] / full_scale
    back_weight = background[..., -1:] / full_scale
    back_weight *= 1 - front_weight
    alpha = front_weight + back_weight

    weighted_sum = foreground[..., :-1] * front_weight + background[..., :-1] * back_weight
    colour = weighted_sum / np.where(alpha == 0, 1, alpha)
    blended = np.rint(np.concatenate([colour, alpha * full_scale], axis=-1)).astype(foreground.dtype)
    return np.where(front_weight == 0, background, blended)


class Animation:
    """The pages of an APNG. Its `spec` and `durations` are known before any pixels are decoded."""

    def __init__(
        self,
        request: ReadRequest,
        converter: PngSampleConverter,
        animation_control: bytes,
        chunks: list[tuple[bytes, memoryview | None]],
        decode_default_image: Callable[[], Array],
    ) -> None:
        """Parse the frames. `animation_control` is the body of acTL, and `chunks` is `ChunkIndex.animation`."""
        self._converter = converter
        self._decode_default_image = decode_default_image
        _, rows, columns, channels = converter.spec.shape
        frame_count = int.from_bytes(animation_control[:4])
        self._frames = frames = _parse_frames(chunks, frame_count, rows, columns)

        # A default image that is not a part of the animation is a page too, because it is what other programs show.
        first_kind, _ = chunks[0]
        self._pages_before_frames = 1 if first_kind == b"IDAT" else 0
        self.durations = [0.0] * self._pages_before_frames + [frame.duration for frame in frames]  # in seconds

        shows_empty_canvas = _shows_empty_canvas(frames, rows, columns)
        reads_indices = request.options.palette_index and converter.layout.colour_type == INDEXED
        if reads_indices and (shows_empty_canvas or any(frame.is_blended for frame in frames[1:])):
            raise request.unsupported_error("--palette-index on frames that are blended", "leave it out")

        if shows_empty_canvas and not converter.spec.has_alpha:
            channels += 1
        shape = self._pages_before_frames + len(frames), rows, columns, channels
        request.check_pixel_limit(shape)
        self.spec = converter.spec._replace(shape=shape, has_alpha=converter.spec.has_alpha or shows_empty_canvas)

    def _add_missing_alpha(self, pixels: Array) -> Array:
        """Return the pixels with an opaque alpha channel added, if the pages have alpha and these pixels lack it."""
        if pixels.shape[-1] == self.spec.shape[-1]:
            return pixels
        opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
        return np.concatenate([pixels, opaque], axis=-1)

    def decode(self) -> Array:
        """Draw the frames on the canvas one after the other, and return all the pages."""
        pages = np.empty(self.spec.shape, self.spec.dtype)
        pages[0] = self._add_missing_alpha(self._decode_default_image()[0])
        canvas = np.zeros_like(pages[0])
        for page, frame in enumerate(self._frames, start=self._pages_before_frames):
            previous = canvas[frame.region].copy()
            if frame.compressed:
                layout = self._converter.layout._replace(height=previous.shape[0], width=previous.shape[1])
                pixels = self._add_missing_alpha(self._converter.convert(decode_image(layout, frame.compressed)))
            else:
                pixels = pages[0]

            canvas[frame.region] = _blend_over(pixels, previous) if frame.is_blended and self.spec.has_alpha else pixels
            pages[page] = canvas
            if frame.disposal != _KEEP:
                canvas[frame.region] = previous if frame.disposal == _RESTORE else 0
        return pages
