"""APNG's frames, each as the whole canvas that a player shows."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.png.rows import decode_whole
from imgops.io.formats.png.samples import Samples
from imgops.io.formats.shared.request import ReadRequest

_KEEP, _CLEAR, _RESTORE = range(3)


class Frame(NamedTuple):
    area: tuple[slice, slice]
    disposal: int
    blends: bool
    compressed: list[memoryview]  # empty for the still picture


def _over(top: Array, under: Array) -> Array:
    full = np.iinfo(top.dtype).max
    upper, lower = top[..., -1:] / full, under[..., -1:] / full
    lower *= 1 - upper
    cover = upper + lower
    colour = (top[..., :-1] * upper + under[..., :-1] * lower) / np.where(cover == 0, 1, cover)
    blended = np.rint(np.concatenate([colour, cover * full], axis=-1)).astype(top.dtype)
    return np.where(upper == 0, under, blended)


class Animation:
    def __init__(
        self,
        request: ReadRequest,
        samples: Samples,
        control: bytes,
        chunks: list[tuple[bytes, memoryview | None]],
        still: Callable[[], Array],
    ) -> None:
        self._samples, self._still = samples, still
        self._frames: list[Frame] = []
        self.durations: list[float] = []  # of each page, in seconds
        _, rows, columns, channels = samples.spec.shape
        for number, (kind, body) in enumerate(each for each in chunks if each[1] is not None):
            assert body is not None
            if int.from_bytes(body[:4]) != number:
                raise ValueError("its frames are out of order")
            if kind == b"fdAT":
                self._frames[-1].compressed.append(body[4:])
                continue
            width, height, x, y, ticks, ticks_a_second, disposal, blend = struct.unpack(">IIIIHHBB", body[4:])
            if x + width > columns or y + height > rows or not width * height:
                raise ValueError("a frame lies outside the picture")
            self._frames.append(Frame(np.s_[y : y + height, x : x + width], disposal, bool(blend), []))
            self.durations.append(ticks / (ticks_a_second or 100))  # the standard reads 0 as 100
        if len(self._frames) != int.from_bytes(control[:4]) or not all(each.compressed for each in self._frames[1:]):
            raise ValueError("frames are missing")
        # A still picture that is no part of the animation is a page too: it is what other programs show.
        self._apart = chunks[0][0] == b"IDAT"
        if self._apart:
            self.durations.insert(0, 0.0)
        uncovered = any(each.disposal == _CLEAR for each in self._frames[:-1]) or any(
            each.disposal == _RESTORE or each.area != np.s_[0:rows, 0:columns] for each in self._frames[:1]
        )
        indices = request.options.palette_index and samples.layout.colour_type == 3
        if indices and (uncovered or any(each.blends for each in self._frames[1:])):
            raise request.unsupported("--palette-index on frames that are blended", "leave it out")
        alpha = samples.spec.alpha or uncovered
        shape = len(self._frames) + self._apart, rows, columns, channels + (alpha and not samples.spec.alpha)
        request.limit(shape)
        self.spec = samples.spec._replace(shape=shape, alpha=alpha)

    def _with_alpha(self, x: Array) -> Array:
        if x.shape[-1] == self.spec.shape[-1]:
            return x
        return np.concatenate([x, np.full_like(x[..., :1], np.iinfo(x.dtype).max)], axis=-1)

    def decode(self) -> Array:
        pages = np.empty(self.spec.shape, self.spec.dtype)
        pages[0] = self._with_alpha(self._still()[0])
        canvas = np.zeros_like(pages[0])
        for page, (area, disposal, blends, compressed) in enumerate(self._frames, start=self._apart):
            before = canvas[area].copy()
            pixels = pages[0]
            if compressed:
                layout = self._samples.layout._replace(height=before.shape[0], width=before.shape[1])
                pixels = self._with_alpha(self._samples.true(decode_whole(layout, compressed)))
            canvas[area] = _over(pixels, before) if blends and self.spec.alpha else pixels
            pages[page] = canvas
            if disposal != _KEEP:
                canvas[area] = before if disposal == _RESTORE else 0
        return pages
