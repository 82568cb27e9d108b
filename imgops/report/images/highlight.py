"""Writes the highlight of a failing pair, a band of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from imgops.comparison.pair import DIFFERENT, FORGIVEN, IGNORED, SAME
from imgops.core.arrays import Array
from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import ImageSpec, Metadata
from imgops.core.options import WriteOptions
from imgops.core.results import Verdict
from imgops.errors import WriteError
from imgops.io.formats import open_encoder
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.io.publish import Output, publishing
from imgops.pipeline.context import JobContext
from imgops.report.images.canvas import ELSEWHERE, NEITHER, ONLY_A, ONLY_B
from imgops.report.images.scene import Scene
from imgops.report.preview_data import Box


def write_highlight(context: JobContext, verdict: Verdict, output: Output, mark: str | None) -> None:
    scene = Scene(context, verdict)
    canvas = scene.canvas
    rows, columns = size = canvas.rows, canvas.columns
    if max(size) > FILE_TYPES["png"].longest_side:
        raise WriteError(
            f"{output.name}: the pair differs, but {columns}×{rows} is too large to highlight; leave out -o"
        )
    spec = ImageSpec((1, rows, columns, 3), "uint8")
    encoder = open_encoder(WriteRequest(output.name, "png", spec, Metadata(), WriteOptions(), comment=mark))

    def packed_bands() -> Iterator[Any]:
        read_states = scene.changes.state_reader()
        readers = scene.sample_readers()
        for top, bottom in canvas.bands():
            states = read_states(top, bottom)
            sides = list(readers) if (states == ONLY_B).any() else [min(readers)]  # B shows only where A cannot
            pictures = {side: scene.views[side].picture(readers[side](top, bottom), top)[0] for side in sides}
            indices = highlight(pictures, states)
            draw_frames(indices, top, scene.changes.boxes, size)
            rgb = palette(canvas.lined_up).take(indices, axis=0)
            yield encoder.pack((slice(0, 1), slice(top, bottom)), rgb[None])

    with publishing(output) as file:
        encoder.write(file, packed_bands())


# MERGED:
# The colours of a highlight: each pixel's state, over a faded picture.


Colour = tuple[int, int, int]
_SHADES = 32  # with eight states, a pixel is one byte
_FRAME = NEITHER * _SHADES + 1  # a shade that no pixel has
_FRAME_COLOUR = (0, 90, 255)
_SMALLEST_FRAMED = 200  # in a smaller picture a red pixel is plain to see


class Ink(NamedTuple):
    meaning: str
    on_white: Colour
    on_black: Colour | None = None  # if the picture shows through


_PINK = (255, 140, 150), (185, 102, 110)
_INKS = {
    SAME: Ink("", (255, 255, 255), (192, 192, 192)),
    FORGIVEN: Ink("forgiven", (255, 200, 0)),
    IGNORED: Ink("ignored", (190, 215, 250), (130, 155, 195)),
    DIFFERENT: Ink("differs", (255, 0, 0)),
    ELSEWHERE: Ink("differs in another channel", (160, 0, 40)),
    ONLY_A: Ink("only in A", *_PINK),
    ONLY_B: Ink("only in B", *_PINK),
    NEITHER: Ink("", (255, 255, 255)),
}
_LINED_UP_INKS = _INKS | {ONLY_A: Ink("removed", *_PINK), ONLY_B: Ink("inserted", (140, 225, 165), (20, 105, 60))}


def inks(lined_up: bool) -> dict[int, Ink]:
    return _LINED_UP_INKS if lined_up else _INKS


@cache
def palette(lined_up: bool) -> Array:
    """256 colours: the shades of each state in turn."""
    ramps = [np.linspace(ink.on_black or ink.on_white, ink.on_white, _SHADES) for ink in inks(lined_up).values()]
    colours = np.concatenate(ramps).round().astype(np.uint8)
    colours[_FRAME] = _FRAME_COLOUR
    return colours


def _shades(picture: Array) -> Array:
    """Rough brightness, from 0 to 31."""
    if picture.shape[-1] == 1:
        return picture[..., 0] >> 3
    quarters = picture >> 2
    return (quarters[..., 0] + quarters[..., 1] + quarters[..., 1] + quarters[..., 2]) >> 3


def highlight(pictures: Mapping[int, Array], states: Array) -> Array:
    """Each pixel's place in the palette. A shows through, and B where there is no A."""
    shades = _shades(next(iter(pictures.values())))
    if len(pictures) > 1 and (only_b := states == ONLY_B).any():
        shades = np.where(only_b, _shades(pictures[1]), shades)
    for state, ink in _INKS.items():
        if not ink.on_black:  # one index for one colour, or it would not compress
            shades *= states != state
    return shades + states * np.uint8(_SHADES)


def draw_frames(indices: Array, top: int, boxes: Sequence[Box], canvas_size: tuple[int, int]) -> None:
    """Frame the changes on a band of a highlight, so that one pixel can be found."""
    if max(canvas_size) < _SMALLEST_FRAMED:
        return
    pen = max(1, isqrt(canvas_size[0] * canvas_size[1]) // 600)
    margin = 8 + 2 * pen
    for x, y, width, height in boxes:
        left, upper, right, lower = x - margin, y - margin - top, x + width + margin, y + height + margin - top
        edges = (
            (upper - pen, upper, left - pen, right + pen),
            (lower, lower + pen, left - pen, right + pen),
            (upper, lower, left - pen, left),
            (upper, lower, right, right + pen),
        )
        for edge in edges:
            first_row, last_row, first_column, last_column = (max(0, end) for end in edge)
            line = indices[first_row:last_row, first_column:last_column]
            line[line < _SHADES] = _FRAME  # over unmarked pixels only
