"""Gathers in one pass what a preview is made from: a reduced picture of the canvas, and some areas as they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.report.images.canvas import NEITHER, ONLY_A, ONLY_B
from imgops.report.images.changes import pooled
from imgops.report.images.scene import Scene
from imgops.report.preview_data import Box

_STRIPE = 8


class Patch(NamedTuple):
    """The samples of an area of the canvas."""

    box: Box
    samples: dict[int, Array]  # by side
    states: Array

    def cut(self, box: Box) -> "Patch":
        """A copy of the rows that it has of the box."""
        top, left = box.y - self.box.y, box.x - self.box.x
        at = np.s_[max(0, top) : top + box.height, left : left + box.width]
        return Patch(box, {side: samples[at].copy() for side, samples in self.samples.items()}, self.states[at].copy())


class Painted(NamedTuple):
    """An area of the canvas in 8 bits."""

    pictures: dict[int, Array]  # by side
    states: Array
    not_finite: bool  # some sample is
    translucent: set[int]  # the sides whose pictures have a chequerboard mixed in

    def reduced(self, factor: int) -> "Painted":
        if factor == 1:
            return self
        pictures = {side: _reduced(picture, factor) for side, picture in self.pictures.items()}
        return self._replace(pictures=pictures, states=pooled(self.states, factor))


def _reduced(picture: Array, factor: int) -> Array:
    from PIL import Image  # most pictures are not reduced

    image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
    return np.atleast_3d(np.asarray(image.reduce(factor)))


def _hatched(picture: Array, absent: Array, box: Box) -> Array:
    rows, columns = np.ogrid[box.y : box.y + picture.shape[0], box.x : box.x + picture.shape[1]]
    diagonals = rows.astype(np.uint8) + columns.astype(np.uint8)
    stripes = np.where(diagonals & _STRIPE, np.uint8(150), np.uint8(165))
    return np.where(absent[..., None], stripes[..., None], picture)


def painted(scene: Scene, patch: Patch) -> Painted:
    """Where a side has no pixel, its picture is hatched."""
    pictures, any_not_finite = {}, False
    for side, view in scene.views.items():
        picture, not_finite = view.picture(patch.samples[side], patch.box.y, patch.box.x)
        any_not_finite |= not_finite
        absent = (patch.states == (ONLY_A if side else ONLY_B)) | (patch.states == NEITHER)
        pictures[side] = _hatched(picture, absent, patch.box) if absent.any() else picture
    translucent = {side for side, view in scene.views.items() if view.is_translucent(patch.samples[side])}
    return Painted(pictures, patch.states, any_not_finite, translucent)


def _stacked(bands: Sequence[dict[int, Array]]) -> dict[int, Array]:
    """Each side's bands as one array. Grey ones take on the channels of those that are not."""
    stacked = {}
    for side in bands[0]:
        parts = [band[side] for band in bands]
        channels = max(part.shape[-1] for part in parts)
        stacked[side] = np.concatenate([np.broadcast_to(part, (*part.shape[:2], channels)) for part in parts])
    return stacked


def gather(scene: Scene, boxes: Sequence[Box], factor: int) -> tuple[Painted, list[Patch]]:
    """The whole canvas, reduced by the factor, and a patch for each box."""
    canvas, read_states = scene.canvas, scene.changes.state_reader()
    readers = scene.sample_readers()
    bands, pieces = [], [list[Patch]() for _ in boxes]
    for top, bottom in canvas.bands(factor):
        samples = {side: read(top, bottom) for side, read in readers.items()}
        band = Patch(Box(0, top, canvas.columns, bottom - top), samples, read_states(top, bottom))
        bands.append(painted(scene, band).reduced(factor))
        for box, gathered in zip(boxes, pieces, strict=True):
            if box.y < bottom and top < box.y + box.height:
                gathered.append(band.cut(box))
    patches = [
        Patch(box, _stacked([part.samples for part in parts]), np.concatenate([part.states for part in parts]))
        for box, parts in zip(boxes, pieces, strict=True)
    ]
    pictures, states = _stacked([band.pictures for band in bands]), np.concatenate([band.states for band in bands])
    translucent = {side for band in bands for side in band.translucent}
    return Painted(pictures, states, any(band.not_finite for band in bands), translucent), patches
