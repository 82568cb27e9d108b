"""Reads the canvas once, and keeps what a preview is made from.

That is a reduced 8-bit rendering of the whole canvas, for the overview, and the original samples of a few rectangles,
for the crops. Both have an array for each operand, by its index: 0 for A and 1 for B.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.report.images.canvas import NEITHER, ONLY_A, ONLY_B
from imgops.report.images.scene import Scene, max_pool
from imgops.report.preview_data import Box

_STRIPE_WIDTH = 8  # of the hatching, in pixels; it must be a power of two
_STRIPE_DARK, _STRIPE_LIGHT = np.uint8(150), np.uint8(165)


class Patch(NamedTuple):
    """A rectangle of the canvas, with each operand's samples and each pixel's state."""

    box: Box
    samples: dict[int, Array]
    states: Array

    def crop(self, box: Box) -> "Patch":
        """Return a copy of the part within `box`. Rows of the box that lie above or below this patch are left out."""
        top, left = box.y - self.box.y, box.x - self.box.x
        inside = np.s_[max(0, top) : top + box.height, left : left + box.width]
        samples = {index: array[inside].copy() for index, array in self.samples.items()}
        return Patch(box, samples, self.states[inside].copy())


class RenderedPatch(NamedTuple):
    """A rectangle of the canvas, with each operand's 8-bit image and each pixel's state."""

    images: dict[int, Array]
    states: Array
    has_nonfinite: bool  # some sample is NaN, infinite or missing
    translucent_operands: set[int]  # the indices of the operands whose images show transparency as a chequerboard

    def reduce(self, factor: int) -> "RenderedPatch":
        """Return the patch reduced by this factor. The images are averaged, and each square keeps its highest state."""
        if factor == 1:
            return self
        images = {index: _reduce_image(image, factor) for index, image in self.images.items()}
        return self._replace(images=images, states=max_pool(self.states, factor))


def read_overview_and_patches(scene: Scene, boxes: Sequence[Box], factor: int) -> tuple[RenderedPatch, list[Patch]]:
    """Return the whole canvas, rendered and reduced by `factor`, and a patch at full size for each box."""
    canvas = scene.canvas
    read_states = scene.changes.state_reader()
    sample_readers = scene.sample_readers()

    rendered_bands = []
    strips_by_box: list[list[Patch]] = [[] for _ in boxes]  # the part of each box that lies in each band
    for top, bottom in canvas.bands(factor):
        samples = {index: read(top, bottom) for index, read in sample_readers.items()}
        band = Patch(Box(0, top, canvas.columns, bottom - top), samples, read_states(top, bottom))
        rendered_bands.append(render_patch(scene, band).reduce(factor))
        for box, strips in zip(boxes, strips_by_box, strict=True):
            if box.y < bottom and top < box.y + box.height:
                strips.append(band.crop(box))

    patches = []
    for box, strips in zip(boxes, strips_by_box, strict=True):
        samples = _concatenate_bands([strip.samples for strip in strips])
        patches.append(Patch(box, samples, np.concatenate([strip.states for strip in strips])))
    overview = RenderedPatch(
        images=_concatenate_bands([band.images for band in rendered_bands]),
        states=np.concatenate([band.states for band in rendered_bands]),
        has_nonfinite=any(band.has_nonfinite for band in rendered_bands),
        translucent_operands={index for band in rendered_bands for index in band.translucent_operands},
    )
    return overview, patches


def render_patch(scene: Scene, patch: Patch) -> RenderedPatch:
    """Return the patch as 8-bit images. Where an operand has no pixel, its image is hatched."""
    images = {}
    any_nonfinite = False
    for index, view in scene.views.items():
        image, has_nonfinite = view.render(patch.samples[index], patch.box.y, patch.box.x)
        any_nonfinite |= has_nonfinite
        only_in_other = ONLY_B if index == 0 else ONLY_A
        absent = (patch.states == only_in_other) | (patch.states == NEITHER)
        images[index] = _hatch(image, absent, patch.box) if absent.any() else image
    translucent = {index for index, view in scene.views.items() if view.is_translucent(patch.samples[index])}
    return RenderedPatch(images, patch.states, any_nonfinite, translucent)


def _hatch(image: Array, absent: Array, box: Box) -> Array:
    """Return the image with diagonal grey stripes over the `absent` pixels. `box` is where it lies on the canvas."""
    rows, columns = np.ogrid[box.y : box.y + image.shape[0], box.x : box.x + image.shape[1]]
    diagonals = rows.astype(np.uint8) + columns.astype(np.uint8)
    stripes = np.where(diagonals & _STRIPE_WIDTH, _STRIPE_DARK, _STRIPE_LIGHT)
    return np.where(absent[..., None], stripes[..., None], image)


def _reduce_image(image: Array, factor: int) -> Array:
    """Return an 8-bit image with each factor × factor square averaged into one pixel."""
    from PIL import Image  # imported here, because most images are not reduced

    pillow_image = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
    return np.atleast_3d(np.asarray(pillow_image.reduce(factor)))


def _concatenate_bands(bands: Sequence[dict[int, Array]]) -> dict[int, Array]:
    """Join each operand's bands from top to bottom. Grey bands are broadcast to RGB if another band is RGB."""
    joined = {}
    for index in bands[0]:
        arrays = [band[index] for band in bands]
        channels = max(array.shape[-1] for array in arrays)
        joined[index] = np.concatenate([np.broadcast_to(array, (*array.shape[:2], channels)) for array in arrays])
    return joined
