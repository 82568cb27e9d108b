"""Draws the highlight of a failing pair: each pixel in the colour of its state, over a faded copy of the image.

A highlight is first drawn as indices into a palette of 256 colours, which has 32 shades for each of the 8 states.
`write_highlight` writes it as an RGB PNG, a band of rows at a time, with a blue outline around each change in all but
the smallest images. The HTML report embeds it as a palette PNG, without the outlines.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from imgops.comparison.planes import DIFFERENT, FORGIVEN, IGNORED, SAME
from imgops.core.arrays import Array
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import ImageSpec, Metadata
from imgops.core.options import WriteOptions
from imgops.core.results import Verdict
from imgops.errors import WriteError
from imgops.io.formats import open_encoder
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.io.publish import Output, open_output
from imgops.pipeline.context import JobContext
from imgops.report.images.canvas import IN_OTHER_CHANNEL, NEITHER, ONLY_A, ONLY_B
from imgops.report.images.scene import Scene
from imgops.report.preview_data import Box

RgbColour = tuple[int, int, int]

_SHADES = 32  # a pixel's index in the palette is its state × _SHADES + its brightness
_OUTLINE_INDEX = NEITHER * _SHADES + 1  # this entry is free, because NEITHER uses only its first shade
_OUTLINE_COLOUR = (0, 90, 255)
_SMALLEST_OUTLINED = 200  # if the canvas is shorter than this on both axes, a red pixel is easy to see anyway
_PIXELS_PER_THICKNESS = 600  # an outline's thickness is √(the canvas's area) divided by this


class StateStyle(NamedTuple):
    """How the pixels of one state are coloured."""

    meaning: str  # the text in the legend, or "" to leave it out
    on_white: RgbColour  # where the image is white
    on_black: RgbColour | None = None  # where the image is black; None for a solid colour that hides the image


_PINK = (255, 140, 150), (185, 102, 110)  # on white, and on black
_GREEN = (140, 225, 165), (20, 105, 60)
_STYLES = {  # in the order of the states' values, which the palette relies on
    SAME: StateStyle("", (255, 255, 255), (192, 192, 192)),
    FORGIVEN: StateStyle("forgiven", (255, 200, 0)),
    IGNORED: StateStyle("ignored", (190, 215, 250), (130, 155, 195)),
    DIFFERENT: StateStyle("differs", (255, 0, 0)),
    IN_OTHER_CHANNEL: StateStyle("differs in another channel", (160, 0, 40)),
    ONLY_A: StateStyle("only in A", *_PINK),
    ONLY_B: StateStyle("only in B", *_PINK),
    NEITHER: StateStyle("", (255, 255, 255)),
}
_ALIGNED_STYLES = _STYLES | {ONLY_A: StateStyle("removed", *_PINK), ONLY_B: StateStyle("inserted", *_GREEN)}


def write_highlight(context: JobContext, verdict: Verdict, output: Output, ownership_mark: str | None) -> None:
    """Write a failing pair's highlight as a PNG, with the comment `ownership_mark`, which lets a rerun replace it."""
    scene = Scene(context, verdict)
    rows, columns = scene.canvas.rows, scene.canvas.columns
    if max(rows, columns) > FILE_TYPES["png"].longest_side:
        raise WriteError(
            f"{output.name}: the pair differs, but {columns}×{rows} is too large to highlight; leave out -o"
        )
    spec = ImageSpec((1, rows, columns, 3), "uint8")
    encoder = open_encoder(WriteRequest(output.name, "png", spec, Metadata(), WriteOptions(), comment=ownership_mark))

    def packed_bands() -> Iterator[Any]:
        for band_rows, rgb in _draw_bands(scene):
            yield encoder.pack((slice(0, 1), band_rows), rgb[None])

    with open_output(output) as file:
        encoder.write(file, packed_bands())


def _draw_bands(scene: Scene) -> Iterator[tuple[slice, Array]]:
    """Yield the rows and the RGB pixels of each band of the highlight, with the changes outlined."""
    canvas = scene.canvas
    palette = build_palette(canvas.rows_are_aligned)
    read_states = scene.changes.state_reader()
    sample_readers = scene.sample_readers()
    for top, bottom in canvas.bands():
        states = read_states(top, bottom)
        # B shows only where A has no pixel, so most bands need only the first operand.
        needed = list(sample_readers) if (states == ONLY_B).any() else [min(sample_readers)]
        images = {}
        for index in needed:
            images[index], _ = scene.views[index].render(sample_readers[index](top, bottom), top)

        indices = palette_indices(images, states)
        _draw_outlines(indices, top, scene.changes.boxes, canvas.box)
        yield slice(top, bottom), palette.take(indices, axis=0)


def state_styles(rows_are_aligned: bool) -> dict[int, StateStyle]:
    """Return each state's style. If rows are aligned, a row that one operand lacks is "removed" or "inserted"."""
    return _ALIGNED_STYLES if rows_are_aligned else _STYLES


@cache
def build_palette(rows_are_aligned: bool) -> Array:
    """Return the palette as 256 × 3 uint8: for each state in turn, its shades from dark to light."""
    ramps = [
        np.linspace(style.on_black or style.on_white, style.on_white, _SHADES)
        for style in state_styles(rows_are_aligned).values()
    ]
    palette = np.concatenate(ramps).round().astype(np.uint8)
    palette[_OUTLINE_INDEX] = _OUTLINE_COLOUR
    return palette


def palette_indices(images: Mapping[int, Array], states: Array) -> Array:
    """Return each pixel's index in the palette, from its state and its brightness in A, or in B where A has no pixel.

    `images` holds the 8-bit image of A, of B or of both, by the operand's index.
    """
    shades = _brightness(next(iter(images.values())))
    if len(images) > 1:
        only_in_b = states == ONLY_B
        if only_in_b.any():
            shades = np.where(only_in_b, _brightness(images[1]), shades)
    for state, style in _STYLES.items():
        if not style.on_black:  # a solid colour gets a single index, because 32 would compress badly
            shades *= states != state
    return shades + states * np.uint8(_SHADES)


def _brightness(image: Array) -> Array:
    """Return each pixel's rough brightness, from 0 to 31. For RGB it is based on (R + 2G + B) / 4."""
    if image.shape[-1] == 1:
        return image[..., 0] >> 3
    quarters = image >> 2
    return (quarters[..., 0] + quarters[..., 1] + quarters[..., 1] + quarters[..., 2]) >> 3


def _draw_outlines(indices: Array, band_top: int, changes: Sequence[Box], canvas: Box) -> None:
    """Draw an outline around each change into a band of palette indices, so that even a single pixel can be found."""
    if max(canvas.width, canvas.height) < _SMALLEST_OUTLINED:
        return
    thickness = max(1, isqrt(canvas.width * canvas.height) // _PIXELS_PER_THICKNESS)
    margin = 8 + 2 * thickness
    for x, y, width, height in changes:
        # The inside of the outline, in the band's coordinates.
        left, right = x - margin, x + width + margin
        top, bottom = y - margin - band_top, y + height + margin - band_top
        edges = (  # above, below, left and right
            (top - thickness, top, left - thickness, right + thickness),
            (bottom, bottom + thickness, left - thickness, right + thickness),
            (top, bottom, left - thickness, left),
            (top, bottom, right, right + thickness),
        )
        for edge in edges:
            row_start, row_stop, column_start, column_stop = (max(0, limit) for limit in edge)
            line = indices[row_start:row_stop, column_start:column_stop]
            line[line < _SHADES] = _OUTLINE_INDEX  # only over pixels in the state SAME
